"""A Kaldi data directory: `wav.scp` and `utt2spk`, and perhaps `segments`, `text` and `spk2gender`."""

import re

from voicestore.errors import InputError
from voicestore.files import is_litter, locate
from voicestore.ids import tidy
from voicestore.inputs.columns import text_column
from voicestore.inputs.corpus.commands import decoded_file
from voicestore.inputs.corpus.manifest import Row, from_rows
from voicestore.inputs.corpus.placing import channel_of
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, name_of, named
from voicestore.inputs.corpus.utterances import Listing, span

_FILES = re.compile(r"wav\.scp|segments|text|utt2(?!dur$|num_frames$)\w+|spk2(?!utt$)\w+")


def read(source: CorpusFiles, files: list[str]) -> list[Listing]:
    # `split4/1` and the like repeat the directory above them.
    return [
        _read(source, folder_of(file))
        for file in named(files, r"wav\.scp")
        if not re.search(r"/split\d+(utt)?/\d+/wav.scp$", source.relative(file))
    ]


def _read(source: CorpusFiles, folder: str) -> Listing:
    """Read one directory. A further `spk2NAME` is a column of the speakers, and `utt2NAME` of the takes."""
    names = sorted(file.name for file in locate(folder).iterdir() if not is_litter(file.name))
    lines = {name: _lines(source, f"{folder}/{name}") for name in names if _FILES.fullmatch(name)}
    if "utt2spk" not in lines and source.need_speakers:
        raise InputError(f"{folder} has a wav.scp but no utt2spk, which must name each utterance's speaker.")
    values = {name: {key: value for key, (_, value) in entries.items()} for name, entries in lines.items()}
    speakers, texts, prompts, utterance_names, speaker_names = (
        values.pop(name, {}) for name in ("utt2spk", "text", "utt2prompt", "utt2name", "spk2name")
    )
    # An id cannot hold a space, so an export gives the true ones in `spk2name`.
    if len(set(speaker_names.values())) < len(speaker_names):
        speaker_names = {}
    sounds = {name: _sound(entry, line) for name, (line, entry) in lines["wav.scp"].items()}
    segments = lines.get("segments") or {name: (0, name) for name in sounds}
    ids = [*segments, *sorted(speakers.keys() - segments.keys())]

    def row_of(name: str) -> Row:
        speaker = speakers.get(name, "")
        said = (
            utterance_names.get(name, name),
            speaker_names.get(speaker, speaker),
            prompts.get(name, ""),
            texts.get(name, ""),
        )
        if name not in segments:
            listing = "segments" if lines.get("segments") else "wav.scp"
            reason = f"not in {listing}: utt2spk, line {lines['utt2spk'][name][0]}"
            return Row(*said, reason=reason, entry=f"{folder}/utt2spk: {name}")
        line, entry = segments[name]
        recording, start, end, channel, *_ = [*entry.split(), "", "", "", ""]
        if isinstance(sound := sounds.get(recording, f"not in wav.scp: segments, line {line}"), str):
            return Row(*said, reason=sound, entry=f"{folder}/wav.scp: {recording}")
        where = f"{folder}/segments, line {line}"
        reason = "" if speaker or not source.need_speakers else f"no speaker: utt2spk lacks {name}"
        side = channel_of(channel, where) if sound[1] is None else sound[1]
        return Row(*said, sound[0], side, *span(start, end, where), reason)

    own = {
        file[4:]: text_column(cells.get(name, "") for name in ids)
        for file, cells in values.items()
        if file.startswith("utt2")
    }
    corpus = from_rows(source, "Kaldi", f"{folder}/wav.scp", list(map(row_of, ids)), own)
    for file, cells in values.items():
        if file.startswith("spk2"):
            corpus.describe({file[4:]: {speaker_names.get(key, key): tidy(cells[key]) for key in cells}})
    return corpus


def _sound(entry: str, line: int) -> tuple[str, int | None] | str:
    """Return the file and channel of an entry in `wav.scp`, or the reason why it has none."""
    if entry.endswith("|"):
        return decoded_file(entry) or f"a command, which is never run: wav.scp, line {line}"
    if not entry or re.search(r":\d+$", name_of(entry)):
        return f"not a file of its own: wav.scp, line {line}"
    return entry, None


def _lines(source: CorpusFiles, file: str) -> dict[str, tuple[int, str]]:
    """Return each line's number and value, by its first word."""
    entries: dict[str, tuple[int, str]] = {}
    for line, text in enumerate(source.text(file).split("\n"), 1):
        if text.strip():
            key, value, *_ = [*text.strip().split(maxsplit=1), ""]
            if entries.setdefault(tidy(key), (line, value))[1] != value:
                raise InputError(f"{file}: {key} is on lines {entries[tidy(key)][0]} and {line}. Keep one.")
    return entries
