"""A Kaldi data directory, sorted as Kaldi's scripts require."""

import re
from collections.abc import Iterable, Iterator, Sequence

from voicestore.errors import InputError, some
from voicestore.outputs.manifests.base import Format, Manifest, ffmpeg_command, plain, portable, unique
from voicestore.outputs.tables import csv_bytes

_NAMES = (
    *("wav.scp", "segments", "text", "utt2spk", "spk2utt", "spk2gender", "reco2dur", "utt2dur"),
    # What Kaldi has no place for: prompts, the names that its ids stand for, and attributes.
    *("utt2prompt", "utt2name", "spk2name", "speakers.csv"),
)
# Kaldi's scripts give these `utt2` files meanings of their own.
_OWN_TABLES = ("spk", "dur", "name", "prompt", "flag", "num_frames", "uniq", "warp", "lang")
# What its validator refuses in `text`: its own symbols, and control characters.
_ILLEGAL = re.compile(r"</?s>|(?<!\w)#0(?!\w)|[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")


def _files(manifest: Manifest) -> dict[str, bytes]:
    takes = manifest.takes.assign(path=manifest.files, gender=manifest.genders)
    takes["spk"] = takes.speaker.map(_speaker_ids(sorted(takes.speaker.unique())))
    takes["utt"] = unique([f"{s}-{plain(name)}" for s, name in zip(takes.spk, takes["name"], strict=True)])
    takes["text"] = [_ILLEGAL.sub(" ", text) for text in takes.text.tolist()]
    speakers, has_text = takes.drop_duplicates("spk"), takes.text.str.strip() != ""
    spoken = takes.sort_values("utt").groupby("spk").utt.agg(" ".join)
    files = {"spk2utt": _lines(spoken.index, spoken), "spk2name": _lines(speakers.spk, speakers.speaker)}
    if (speakers.gender != "").all():
        files["spk2gender"] = _lines(speakers.spk, speakers.gender)
    if len(manifest.speaker_columns.columns):
        attributes = manifest.speaker_columns.loc[speakers.index]
        files["speakers.csv"] = csv_bytes(
            speakers[["speaker"]].join(attributes.rename(columns={"speaker": "speaker_"}))
        )

    names = [
        f"take_{name}" if name in _OWN_TABLES else name for name in map(plain, manifest.take_columns.columns)
    ]
    own = dict(
        zip(
            portable(names, _OWN_TABLES), (values for _, values in manifest.take_columns.items()), strict=True
        )
    )
    fixed = {
        "spk": takes.spk,
        "dur": takes.duration,
        **{name: takes[name] for name in ("name", "prompt", "flag")},
    }
    for name, values in (fixed | own).items():
        if (known := values.notna() & (values != "")).any():
            files[f"utt2{name}"] = _lines(takes.utt[known].tolist(), values[known].tolist())

    recordings = takes.assign(reco=takes.utt)
    # Lhotse reads an empty text only beside `segments`, and there it needs the file.
    if not manifest.is_whole.all() or has_text.any() != has_text.all():
        recordings = takes.drop_duplicates(["recording", "channel"])
        sides = recordings.recording + ("-" + recordings.channel.astype("str")).where(
            recordings.channels > 1, ""
        )
        recordings = recordings.assign(reco=unique(list(map(plain, sides))))
        reco = takes.merge(recordings[["recording", "channel", "reco"]], "left").reco
        times = zip(reco, map(_time, takes.start), map(_time, takes.start + takes.duration), strict=True)
        files["segments"] = _lines(takes.utt, map(" ".join, times))
    if "segments" in files or has_text.any():
        files["text"] = _lines(takes.utt, takes.text)
    sources = map(
        _source, *(recordings[name].tolist() for name in ("path", "rate", "channel", "channels", "access"))
    )
    files["wav.scp"] = _lines(recordings.reco, sources, exact=True)
    files["reco2dur"] = _lines(recordings.reco, recordings.samples / recordings.rate)
    return files


def _speaker_ids(speakers: Sequence[str]) -> dict[str, str]:
    """Utterances must sort as their speakers do. That fails if `a-b` is a speaker as well as `a`."""
    ids = [plain(speaker) for speaker in speakers]
    beginnings = {name[: dash.start()] for name in ids for dash in re.finditer("-", name)}
    if not beginnings.isdisjoint(ids) or len(set(ids)) < len(ids):
        ids = [name.replace("-", "_") for name in ids]
    return dict(zip(speakers, unique(ids), strict=True))


def _time(seconds: float) -> str:
    return f"{seconds:.9f}".rstrip("0").rstrip(".")


def _source(file: str, rate: int, channel: int, channels: int, access: str) -> str:
    """Kaldi itself reads only one channel of 16-bit WAV, so FFmpeg decodes anything else."""
    if access == "wav" and file.lower().endswith(".wav"):
        return file
    return ffmpeg_command(file, rate, channel if channels > 1 else None) + " |"


def _lines(keys: Iterable[str], values: Iterable[object], *, exact: bool = False) -> bytes:
    """A table sorted by its keys. Unless `exact`, any white space in a value becomes one space."""
    words = ([str(value)] if exact else str(value).split() for value in values)
    lines = sorted(" ".join([key, *own]) + "\n" for key, own in zip(keys, words, strict=True))
    return "".join(lines).encode("utf-8", "surrogateescape")


def _notes(manifest: Manifest) -> Iterator[str]:
    paths = manifest.takes.path[manifest.takes.file == ""]
    if len(unfit := paths[paths.str.contains(r"://|[\n\r]")]):
        raise InputError(
            f"{unfit.iloc[0]!r} cannot stand in a Kaldi directory. Add --copy, or use another format."
        )
    if (manifest.takes.access != "wav").any():
        yield "Kaldi reads only mono 16-bit WAV, so wav.scp has ffmpeg decode the rest."
    if found := {symbol for text in manifest.takes.text.unique() for symbol in _ILLEGAL.findall(text)}:
        yield f"Kaldi refuses {some(map(repr, sorted(found)))} in a text, so those were taken out."


FORMAT = Format(_files, _NAMES, notes=_notes, audio="wav")
