"""CMU ARCTIC: `cmu_us_NAME_arctic/wav`, with the texts in `etc/txt.done.data`."""

import re

from upath import UPath

from voicestore.files import read_text, walk
from voicestore.inputs.audio import is_audio
from voicestore.inputs.corpus.utterances import Corpus, Utterance, stem

_VOICE = re.compile(r"cmu_[a-z]+_(\w+)_arctic")
_PROMPT = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')


def read(path: UPath, encoding: str | None) -> Corpus | None:
    """One voice's folder, or a folder of them."""
    folders = [path, *path.iterdir()] if path.is_dir() else []
    voices = {match[1]: folder for folder in folders if (match := _VOICE.fullmatch(folder.name))}
    if not voices:
        return None
    corpus = Corpus("ARCTIC", path)
    for speaker, folder in voices.items():
        listing = folder / "etc" / "txt.done.data"
        texts = dict(_PROMPT.findall(read_text(listing, encoding))) if listing.exists() else {}
        for file in filter(is_audio, walk(folder / "wav")):
            name = stem(file)
            corpus.utterances.append(
                Utterance(speaker, f"{folder}/wav/{file}", name, name, texts.get(name, ""))
            )
    return corpus
