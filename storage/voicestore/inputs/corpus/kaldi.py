"""A Kaldi data directory: `wav.scp` and `utt2spk`, and perhaps `segments`, `text` and `spk2gender`."""

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import read_text
from voicestore.inputs.corpus.commands import decoded_file
from voicestore.inputs.corpus.utterances import Corpus, Utterance, resolver, span


def read(path: UPath, encoding: str | None) -> Corpus | None:
    folder = path.parent if path.name == "wav.scp" else path
    if not (folder / "wav.scp").is_file():
        return None
    if not (folder / "utt2spk").is_file():
        raise InputError(f"{folder} has a wav.scp but no utt2spk, which must name each utterance's speaker.")
    recordings, speakers, segments, texts, genders = (
        _entries(folder / name, encoding) for name in ("wav.scp", "utt2spk", "segments", "text", "spk2gender")
    )
    sources = {
        name: decoded_file(entry) if entry.endswith("|") else (entry, None)
        for name, (_, entry) in recordings.items()
    }
    resolve = resolver([source[0] for source in sources.values() if source], folder)
    corpus = Corpus("Kaldi", folder)
    if genders:
        corpus.attributes["gender"] = {speaker: gender for speaker, (_, gender) in genders.items()}
    for name, (line, entry) in (segments or {name: (0, name) for name in recordings}).items():
        recording, start, end, *_ = [*entry.split(), "", "", ""]
        speaker = speakers.get(name, (0, ""))[1]
        listed = Utterance(speaker, f"{folder}/wav.scp: {recording}", name)
        if recording not in sources:
            corpus.rejected.append((listed, f"not in wav.scp: segments, line {line}"))
        elif (source := sources[recording]) is None:
            reason = f"a command, which is never run: wav.scp, line {recordings[recording][0]}"
            corpus.rejected.append((listed, reason))
        elif not speaker:
            corpus.rejected.append((listed, f"no speaker: utt2spk lacks {name}"))
        else:
            times = span(start, end, f"{folder}/segments, line {line}")
            text = texts.get(name, (0, ""))[1]
            corpus.utterances.append(
                Utterance(speaker, resolve(source[0]), name, "", text, source[1], *times)
            )
    return corpus


def _entries(path: UPath, encoding: str | None) -> dict[str, tuple[int, str]]:
    """Each line's number and value, by its first word."""
    entries: dict[str, tuple[int, str]] = {}
    for line, text in enumerate(read_text(path, encoding).split("\n") if path.is_file() else [], 1):
        if text.strip():
            key, value, *_ = [*text.strip().split(maxsplit=1), ""]
            if entries.setdefault(key, (line, value))[1] != value:
                raise InputError(f"{path}: {key} is on lines {entries[key][0]} and {line}. Keep one.")
    return entries
