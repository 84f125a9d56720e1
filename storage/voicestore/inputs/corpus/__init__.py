"""A corpus on disk, in any layout, as one table of utterances."""

from dataclasses import replace

from upath import UPath

from voicestore.errors import InputError
from voicestore.inputs.corpus import arctic, folders, kaldi, lhotse, manifest
from voicestore.inputs.corpus.utterances import Corpus, Utterance, words

__all__ = ["Corpus", "Utterance", "read_corpus"]


def read_corpus(path: UPath, *, pattern: str | None = None, encoding: str | None = None) -> Corpus:
    """Recognise the layout and list the utterances, by speaker and then by file. No audio is opened."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if pattern is not None:
        corpus = folders.read_pattern(path, pattern)
    else:
        found = (layout.read(path, encoding) for layout in (kaldi, lhotse, manifest, arctic))
        corpus = next(filter(None, found), None) or folders.read(path)
    if not corpus.utterances and not corpus.rejected:
        raise InputError(f"{path}: no audio is listed.")
    named = (u if u.prompt else replace(u, prompt=words(u.text)) for u in corpus.utterances)
    corpus.utterances = sorted(named, key=lambda u: (u.speaker, u.path, u.start, u.channel or 0, u.name))
    return corpus
