"""A Kaldi data directory, sorted as Kaldi's scripts require."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd
import soundfile

from voicestore.errors import InputError
from voicestore.outputs.manifests.entries import Attributes, Format, ManifestRow, gender_of, unique
from voicestore.outputs.tables import csv_bytes

_NAMES = (
    *("wav.scp", "segments", "text", "utt2spk", "spk2utt", "spk2gender", "reco2dur", "utt2dur"),
    # What Kaldi has no place for: prompts, the names that its ids stand for, and attributes.
    *("utt2prompt", "utt2name", "spk2name", "speakers.csv"),
)


def _files(entries: Sequence[ManifestRow], attributes: Attributes) -> dict[str, bytes]:
    speakers = _speaker_ids(list(attributes))
    ids = unique([f"{speakers[entry.speaker]}-{_plain(entry.name)}" for entry in entries])
    utterances = dict(sorted(zip(ids, entries, strict=True), key=lambda item: item[0]))
    own = defaultdict(list)
    for name, entry in utterances.items():
        own[entry.speaker].append(name)
    tables = {
        "utt2spk": {name: speakers[entry.speaker] for name, entry in utterances.items()},
        "spk2utt": {speakers[speaker]: " ".join(names) for speaker, names in own.items()},
        "spk2name": {speakers[speaker]: speaker for speaker in own},
        "utt2dur": {name: str(entry.duration) for name, entry in utterances.items()},
        "utt2name": {name: entry.name for name, entry in utterances.items()},
        "utt2prompt": {name: entry.prompt for name, entry in utterances.items() if entry.prompt},
    }
    genders = {speakers[speaker]: gender_of(attributes[speaker]) for speaker in own}
    tables["spk2gender"] = genders if all(genders.values()) else {}

    recordings, texts = utterances, {name: entry.text for name, entry in utterances.items()}
    # Lhotse reads an empty text only beside `segments`, and there it needs the file.
    if not all(entry.is_whole for entry in entries) or any(texts.values()) != all(texts.values()):
        channels = {(entry.recording, entry.channel): entry for entry in entries}
        names = (_plain(e.recording) + f"-{e.channel}" * (e.sound.channels > 1) for e in channels.values())
        name_of = dict(zip(channels, unique(list(names)), strict=True))
        recordings = {name_of[channel]: entry for channel, entry in channels.items()}
        tables["segments"] = {
            name: f"{name_of[e.recording, e.channel]} {_time(e.clip.start)} {_time(e.end)}"
            for name, e in utterances.items()
        }
    tables["text"] = texts if "segments" in tables or any(texts.values()) else {}
    tables["wav.scp"] = {name: _source(entry) for name, entry in recordings.items()}
    tables["reco2dur"] = {name: str(entry.sound.seconds) for name, entry in recordings.items()}
    files = {name: _lines(table) for name, table in tables.items() if table}
    if any(attributes[speaker] for speaker in own):
        files["speakers.csv"] = csv_bytes(pd.DataFrame([{"speaker": s, **attributes[s]} for s in own]))
    return files


def _speaker_ids(speakers: Sequence[str]) -> dict[str, str]:
    """Utterances must sort as their speakers do. That fails if `a-b` is a speaker as well as `a`."""
    plain = [_plain(speaker) for speaker in speakers]
    beginnings = {name[: dash.start()] for name in plain for dash in re.finditer("-", name)}
    if not beginnings.isdisjoint(plain) or len(set(plain)) < len(plain):
        plain = [name.replace("-", "_") for name in plain]
    return dict(zip(speakers, unique(plain), strict=True))


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


def _time(seconds: float) -> str:
    return f"{seconds:.9f}".rstrip("0").rstrip(".")


def _source(entry: ManifestRow) -> str:
    """Kaldi itself reads only one channel of 16-bit WAV, so FFmpeg decodes anything else."""
    file = entry.file
    if "://" in file or re.search(r"[\n\r]", file):
        raise InputError(f"{file!r} cannot stand in a Kaldi directory. Use --format lhotse or csv.")
    if entry.sound.channels == 1 and file.lower().endswith(".wav") and _is_pcm16(file):
        return file
    channel = f" -af 'pan=mono|c0=c{entry.channel}'" if entry.sound.channels > 1 else ""
    quoted = "'" + file.replace("'", r"'\''") + "'"
    return f"ffmpeg -nostdin -v error -i {quoted}{channel} -f wav - |"


def _is_pcm16(file: str) -> bool:
    try:
        with open(file, "rb") as opened, soundfile.SoundFile(opened) as sound:
            return bool(sound.format in ("WAV", "WAVEX") and sound.subtype == "PCM_16")
    except soundfile.LibsndfileError:
        return False


def _lines(table: Mapping[str, str]) -> bytes:
    lines = (f"{key} {table[key]}".rstrip() + "\n" for key in sorted(table))
    return "".join(lines).encode("utf-8", "surrogateescape")


FORMAT = Format(_files, _NAMES)
