"""Write manifests: JSON lines, CSV, NeMo, Kaldi, Lhotse and LJ Speech."""

import gzip
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pandas as pd
from pandas.util import hash_pandas_object

from voicestore.errors import InputError, some
from voicestore.inputs.audio import Access, file_of
from voicestore.inputs.corpus.manifest import is_reserved
from voicestore.outputs.tables import csv_bytes, is_formula

_ROWS_AT_ONCE = 10_000
# Windows treats these names as devices, whatever extension follows.
_DEVICE = re.compile(r"(?i)^(con|prn|aux|nul|(com|lpt)[0-9¹²³])(?= *(\.|$))")
_GENDERS = {
    **dict.fromkeys(("m", "male", "man", "male_masculine"), "m"),
    **dict.fromkeys(("f", "female", "woman", "female_feminine"), "f"),
}

# `ingest` finds audio that is inside Parquet or has no header, so JSON lines and CSV can point to it.
_READS: tuple[Access, ...] = ("wav", "libsndfile", "ffmpeg", "embedded")

_KALDI_NAMES = (
    *("wav.scp", "segments", "text", "utt2spk", "spk2utt", "spk2gender", "reco2dur", "utt2dur"),
    # What Kaldi has no place for: prompts, the names that its ids stand for, and attributes.
    *("utt2prompt", "utt2name", "spk2name", "speakers.csv"),
)
# Kaldi's scripts give these `utt2` files meanings of their own.
_KALDI_RESERVED = ("spk", "dur", "name", "prompt", "flag", "num_frames", "uniq", "warp", "lang")
# What Kaldi's validator refuses in `text`: its own symbols, and control characters.
_KALDI_ILLEGAL = re.compile(r"</?s>|(?<!\w)#0(?!\w)|[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")

_LJSPEECH_ILLEGAL = re.compile(r"[|\0]")

_LHOTSE_NAMES = ("recordings.jsonl.gz", "supervisions.jsonl.gz")


@dataclass(frozen=True)
class Manifest:
    """The takes of an export, or of one of its folders. The three tables have the same rows.

    Attributes:
        takes: `speaker`, `name`, `prompt`, `text`, `language` and `flag`; `path`, `channel`, `start`, `end`
            and `duration`, with an `end` of NaN for the file's end; the file's `rate`, `channels`, `samples`
            and `access`; and `id` and `recording`, which are unique in the whole corpus.
        take_columns: The columns that the user's listing had.
        speaker_columns: The attributes of each take's speaker.
        has_channels: Whether any file of the whole export has several channels.
        has_speakers: Whether the whole export has several speakers.
    """

    takes: pd.DataFrame
    take_columns: pd.DataFrame
    speaker_columns: pd.DataFrame
    has_channels: bool = False
    has_speakers: bool = True

    def part(self, takes: pd.DataFrame) -> Self:
        """Return the manifest of these takes, which are some rows of `self.takes`."""
        own = self.take_columns.loc[takes.index]
        speakers = self.speaker_columns.loc[takes.index]
        return replace(self, takes=takes, take_columns=own, speaker_columns=speakers)

    def digest(self) -> str:
        """Return a fingerprint of the three tables' headers and contents."""
        tables = (each for each in (self.takes, self.take_columns, self.speaker_columns) if each.shape[1])
        return " ".join(f"{list(each)} {hash_pandas_object(each, categorize=False).sum()}" for each in tables)

    def beside(
        self, fields: pd.DataFrame, is_reserved: Callable[[str], bool] = lambda name: False
    ) -> pd.DataFrame:
        """Return a format's `fields`, followed by the flag and the user's take and speaker columns.

        A user's column gets the prefix `take_` or `speaker_` if its name is reserved or already in use.
        """
        table = fields.assign(flag=self.takes.flag)
        for prefix, columns in (("take_", self.take_columns), ("speaker_", self.speaker_columns)):
            for header, values in columns.items():
                name = prefix * is_reserved(str(header)) + str(header)
                while name.casefold() in table.columns.str.casefold():
                    name = prefix + name
                table[name] = values
        return table

    @property
    def files(self) -> pd.Series:
        """Each take's file as the system names it, which may not be UTF-8."""
        names = {path: "#".join(filter(None, file_of(path))) for path in self.takes.path.unique()}
        return pd.Series([names[path] for path in self.takes.path.tolist()], self.takes.index, object)

    @property
    def is_whole(self) -> pd.Series:
        """Whether each take is its whole file."""
        return (self.takes.start == 0) & self.takes.end.isna()

    @property
    def genders(self) -> pd.Series:
        """Each take's speaker's gender as `m` or `f`, or "" where the attributes say neither."""
        found = pd.Series(None, self.takes.index, object)
        for _, values in self.speaker_columns.filter(regex="(?i)^(sex|gender)$").items():
            found = found.where(found.notna(), values.astype("str").str.casefold().map(_GENDERS))
        return found.where(found.notna(), "")


class Format(NamedTuple):
    """A format of manifest.

    Attributes:
        files: Gives the bytes of one folder's files, by name.
        names: The names of the files that it writes in a folder, the main one first.
        reads: The kinds of audio file that its readers can be pointed to. Takes in others are copied out.
        notes: Gives the warnings for a whole export, and raises if it cannot be written.
        audio: The format of copied audio, unless another is asked for. If it is WAV, it has 16 bits.
        folder: The folder of copied audio.
        is_for_voice: Whether it lists only a text and a name for each take, as text-to-speech trainers want.
            Each take then needs a text, and a WAV copy in the manifest's own folder.
    """

    files: Callable[[Manifest], dict[str, bytes]]
    names: tuple[str, ...]
    reads: Collection[Access] = ("wav", "libsndfile", "ffmpeg")
    notes: Callable[[Manifest], Iterable[str]] = lambda manifest: ()
    audio: str = "flac"
    folder: str = "audio"
    is_for_voice: bool = False


def unique(*choices: Sequence[str]) -> list[str]:
    """Return the first of these lists without repeated names, or else the last with its repeats numbered.

    The first occurrence of a name is unchanged, and later ones get `_2`, `_3` and so on, skipping names that
    are in use.
    """
    for names in choices:
        if len(set(names)) == len(names):
            return list(names)
    taken = set(names)
    seen = Counter[str]()
    found = []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        found.append(f"{name}_{seen[name]}" if seen[name] > 1 else name)
        taken.add(found[-1])
    return found


def portable(names: Iterable[str], reserved: Sequence[str] = ()) -> list[str]:
    """Return file names that Windows allows, and that differ from each other and from the `reserved` ones.

    Windows and macOS ignore case, and macOS ignores the Unicode form. Names that would clash are numbered.

    A device name such as `con` gets a trailing `_`. Other characters are not changed: see `plain`. The result
    has one name for each of `names`, in order.
    """
    allowed = [*reserved, *(_DEVICE.sub(r"\1_", name) for name in names)]
    keys = [unicodedata.normalize("NFKD", name).upper().casefold() for name in allowed]
    numbered = zip(allowed, keys, unique(keys), strict=True)
    return [name + distinct.removeprefix(key) for name, key, distinct in numbered][len(reserved) :]


def plain(name: str) -> str:
    """Return a name with `_` for each character that is not a letter, a digit, a dot or a dash."""
    return re.sub(r"[^\w.-]", "_", name)


def ffmpeg_command(file: str, rate: int, channel: int | None = None) -> str:
    """Return a shell command that decodes a file, or one of its channels, to WAV on standard output.

    The rate is stated, since FFmpeg would otherwise decode Opus at 48 kHz.
    """
    quoted = "'" + file.replace("'", r"'\''") + "'"
    pan = "" if channel is None else f" -af 'pan=mono|c0=c{channel}'"
    return f"ffmpeg -nostdin -v error -i {quoted}{pan} -ar {rate} -f wav -"


def records(table: pd.DataFrame, *, always: Collection[str] | None = None) -> Iterator[dict[str, object]]:
    """Yield each row as a dict of plain Python values, with None for a missing value.

    If `always` is given, empty cells are omitted, except in the columns that it names.
    """
    names = list(map(str, table))
    for first in range(0, len(table), _ROWS_AT_ONCE):
        part = table.iloc[first : first + _ROWS_AT_ONCE]
        columns = [values.astype(object).where(values.notna(), None).tolist() for _, values in part.items()]
        for row in zip(*columns, strict=True):
            cells = zip(names, row, strict=True)
            yield (
                dict(cells)
                if always is None
                else {k: v for k, v in cells if v not in (None, "") or k in always}
            )


def json_lines(rows: Iterable[Mapping[str, object]]) -> bytes:
    """Encode rows as JSON lines in UTF-8.

    A value that JSON has no type for is written as its `str`. Unicode's line separators are escaped.
    """
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    lines = io.BytesIO()
    # A byte of a file name that is not UTF-8 stays an escape, which Python's readers turn back into it.
    lines.writelines(f"{encode(row)}\n".encode("utf-8", "backslashreplace") for row in rows)
    data = lines.getvalue()
    # Some readers end a line at these too.
    for sign in "\x85\u2028\u2029":
        data = data.replace(sign.encode(), json.dumps(sign)[1:-1].encode())
    return data


def _table(manifest: Manifest) -> pd.DataFrame:
    """Return the table that the CSV and JSON lines formats write, with a row for each take.

    The columns are path, speaker, utterance, prompt, text, channel, start, end and duration, then the flag
    and the user's columns. A whole file has neither start nor end.
    """
    names = ["path", "speaker", "name", "prompt", "text", "channel", "start", "end", "duration"]
    fields = manifest.takes[names].rename(columns={"name": "utterance"})
    return manifest.beside(fields.assign(start=fields.start.mask(manifest.is_whole)))


def _jsonl(manifest: Manifest) -> dict[str, bytes]:
    """Return the bytes of `manifest.jsonl`, under that name."""
    return {"manifest.jsonl": json_lines(records(_table(manifest).assign(path=manifest.files)))}


def _csv(manifest: Manifest) -> dict[str, bytes]:
    """Return the bytes of `manifest.csv`, under that name."""
    return {"manifest.csv": csv_bytes(_table(manifest))}


def _csv_notes(manifest: Manifest) -> Iterator[str]:
    """Yield a warning if any cells get an apostrophe to keep a spreadsheet from running them as formulas."""
    if count := int(_table(manifest).select_dtypes(exclude="number").map(is_formula).to_numpy().sum()):
        yield (
            f"{count:,} cells start with =, +, - or @, and were changed: an apostrophe before each keeps a "
            "spreadsheet from running it. To train on the exact text, use --format jsonl."
        )


def _nemo(manifest: Manifest) -> dict[str, bytes]:
    """Return the bytes of NeMo's `manifest.json`, under that name.

    NeMo's speaker models read `label`, and its other models `speaker`.

    Each take is a JSON line, with its speaker under both. Empty fields other than `text` and `prompt` are
    omitted. A whole file has no `offset`, and `channel_selector` is written only if some file of the export
    has several channels.
    """
    takes = manifest.takes
    fields = {
        "audio_filepath": manifest.files,
        "offset": takes.start.mask(manifest.is_whole),
        "duration": takes.duration,
        # The loader that reads this raises on a row without it.
        "channel_selector": takes.channel if manifest.has_channels else None,
        "text": takes.text,
        "speaker": takes.speaker,
        "label": takes.speaker,
        "utterance": takes["name"],
        "prompt": takes.prompt,
    }
    table = manifest.beside(pd.DataFrame(fields), is_reserved)
    return {"manifest.json": json_lines(records(table, always=("text", "prompt")))}


def _nemo_notes(manifest: Manifest) -> Iterator[str]:
    """Yield a warning about NeMo's channel settings if any file has several channels."""
    if manifest.has_channels:
        yield (
            "Some files have several channels. NeMo picks each take's own only with use_lhotse=true and "
            "channel_selector=channel_selector. With --copy, every take is a mono file."
        )


def _kaldi(manifest: Manifest) -> dict[str, bytes]:
    """Return the files of a Kaldi data directory, as bytes by name.

    `segments` is written if any take is part of a file or only some takes have text. `text` is written with
    it, or if any take has text, and loses the symbols that Kaldi refuses. `spk2gender` needs every speaker's
    gender. Ids are made safe for Kaldi, with the true names in `spk2name` and `utt2name`. The user's columns
    become `utt2NAME` files and `speakers.csv`.
    """
    takes = manifest.takes.assign(path=manifest.files, gender=manifest.genders)
    takes["spk"] = takes.speaker.map(_kaldi_speaker_ids(sorted(takes.speaker.unique())))
    takes["utt"] = unique([f"{s}-{plain(name)}" for s, name in zip(takes.spk, takes["name"], strict=True)])
    takes["text"] = [_KALDI_ILLEGAL.sub(" ", text) for text in takes.text.tolist()]
    speakers = takes.drop_duplicates("spk")
    has_text = takes.text.str.strip() != ""
    spoken = takes.sort_values("utt").groupby("spk").utt.agg(" ".join)
    files = {
        "spk2utt": _kaldi_table(spoken.index, spoken),
        "spk2name": _kaldi_table(speakers.spk, speakers.speaker),
    }
    if (speakers.gender != "").all():
        files["spk2gender"] = _kaldi_table(speakers.spk, speakers.gender)
    if len(manifest.speaker_columns.columns):
        attributes = manifest.speaker_columns.loc[speakers.index]
        files["speakers.csv"] = csv_bytes(
            speakers[["speaker"]].join(attributes.rename(columns={"speaker": "speaker_"}))
        )

    names = [
        f"take_{name}" if name in _KALDI_RESERVED else name
        for name in map(plain, manifest.take_columns.columns)
    ]
    own = dict(
        zip(
            portable(names, _KALDI_RESERVED),
            (values for _, values in manifest.take_columns.items()),
            strict=True,
        )
    )
    fixed = {
        "spk": takes.spk,
        "dur": takes.duration,
        **{name: takes[name] for name in ("name", "prompt", "flag")},
    }
    for name, values in (fixed | own).items():
        if (known := values.notna() & (values != "")).any():
            files[f"utt2{name}"] = _kaldi_table(takes.utt[known].tolist(), values[known].tolist())

    recordings = takes.assign(reco=takes.utt)
    # Lhotse reads an empty text only beside `segments`, and there it needs the file.
    if not manifest.is_whole.all() or has_text.any() != has_text.all():
        recordings = takes.drop_duplicates(["recording", "channel"])
        sides = recordings.recording + ("-" + recordings.channel.astype("str")).where(
            recordings.channels > 1, ""
        )
        recordings = recordings.assign(reco=unique(list(map(plain, sides))))
        reco = takes.merge(recordings[["recording", "channel", "reco"]], "left").reco
        times = zip(
            reco,
            map(_format_seconds, takes.start),
            map(_format_seconds, takes.start + takes.duration),
            strict=True,
        )
        files["segments"] = _kaldi_table(takes.utt, map(" ".join, times))
    if "segments" in files or has_text.any():
        files["text"] = _kaldi_table(takes.utt, takes.text)
    sources = map(
        _wav_scp_entry,
        *(recordings[name].tolist() for name in ("path", "rate", "channel", "channels", "access")),
    )
    files["wav.scp"] = _kaldi_table(recordings.reco, sources, exact=True)
    files["reco2dur"] = _kaldi_table(recordings.reco, recordings.samples / recordings.rate)
    return files


def _kaldi_speaker_ids(speakers: Sequence[str]) -> dict[str, str]:
    """Map each speaker to a distinct id that is safe for Kaldi.

    Utterances must sort as their speakers do. That fails if both `a` and `a-b` are speakers, so dashes then
    become underscores.

    Unsafe characters become `_`, as in `plain`, and ids that still clash are numbered.
    """
    ids = [plain(speaker) for speaker in speakers]
    beginnings = {name[: dash.start()] for name in ids for dash in re.finditer("-", name)}
    if not beginnings.isdisjoint(ids) or len(set(ids)) < len(ids):
        ids = [name.replace("-", "_") for name in ids]
    return dict(zip(speakers, unique(ids), strict=True))


def _format_seconds(seconds: float) -> str:
    """Format seconds with up to nine decimals and no trailing zeros."""
    return f"{seconds:.9f}".rstrip("0").rstrip(".")


def _wav_scp_entry(file: str, rate: int, channel: int, channels: int, access: str) -> str:
    """Return a recording's entry in `wav.scp`: its path, or an FFmpeg pipe that decodes it.

    Kaldi itself reads only mono 16-bit WAV.

    The path is used if `access` is `wav` and the name ends in `.wav`. The pipe picks `channel` only if the
    file has several.
    """
    if access == "wav" and file.lower().endswith(".wav"):
        return file
    return ffmpeg_command(file, rate, channel if channels > 1 else None) + " |"


def _kaldi_table(keys: Iterable[str], values: Iterable[object], *, exact: bool = False) -> bytes:
    """Encode sorted lines of `key value`. Unless `exact`, any white space in a value becomes one space."""
    words = ([str(value)] if exact else str(value).split() for value in values)
    lines = sorted(" ".join([key, *own]) + "\n" for key, own in zip(keys, words, strict=True))
    return "".join(lines).encode("utf-8", "surrogateescape")


def _kaldi_notes(manifest: Manifest) -> Iterator[str]:
    """Yield warnings about audio that needs FFmpeg and about symbols removed from texts.

    Raise an InputError if a path is a URL or has a line break, which Kaldi cannot read.
    """
    paths = manifest.takes.path[manifest.takes.file == ""]
    if len(unfit := paths[paths.str.contains(r"://|[\n\r]")]):
        raise InputError(
            f"{unfit.iloc[0]!r} cannot be listed in a Kaldi directory. Add --copy, or use another format."
        )
    if (manifest.takes.access != "wav").any():
        yield "Kaldi reads only mono 16-bit WAV, so wav.scp has ffmpeg decode the rest."
    if found := {symbol for text in manifest.takes.text.unique() for symbol in _KALDI_ILLEGAL.findall(text)}:
        yield f"Kaldi refuses {some(map(repr, sorted(found)))} in a text, so those were taken out."


def _lhotse(manifest: Manifest) -> dict[str, bytes]:
    """Return Lhotse's gzipped manifests of recordings and supervisions, as bytes by name."""
    # With no time in them, the same export has the same bytes.
    packed = (gzip.compress(json_lines(rows(manifest)), 6, mtime=0) for rows in (_recordings, _supervisions))
    return dict(zip(_LHOTSE_NAMES, packed, strict=True))


def _recordings(manifest: Manifest) -> Iterator[dict[str, object]]:
    """Yield a Lhotse recording for each audio file.

    A file that libsndfile cannot read gets an FFmpeg command.
    """
    files = manifest.takes.assign(path=manifest.files).drop_duplicates("recording")
    columns = (
        files[name].tolist() for name in ("recording", "path", "rate", "channels", "samples", "access")
    )
    for recording, source, rate, count, samples, access in zip(*columns, strict=True):
        channels = [*range(count)]
        kind = "url" if "://" in source else "file"
        if kind == "file" and access == "ffmpeg":
            kind = "command"
            source = ffmpeg_command(source, rate)
        yield {
            "id": recording,
            "sources": [{"type": kind, "channels": channels, "source": source}],
            "sampling_rate": rate,
            "num_samples": samples,
            "duration": samples / rate,
            "channel_ids": channels,
        }


def _supervisions(manifest: Manifest) -> Iterator[dict[str, object]]:
    """Yield a Lhotse supervision for each take, with the other columns under `custom`."""
    takes = manifest.takes
    fields = takes[["id", "recording", "start", "duration", "channel", "speaker", "text", "language"]]
    fields = fields.rename(columns={"recording": "recording_id"}).assign(gender=manifest.genders)
    custom = manifest.beside(pd.DataFrame({"utterance": takes["name"], "prompt": takes.prompt}))
    for row, own in zip(records(fields, always=()), records(custom, always=["prompt"]), strict=True):
        yield row | {"custom": own}


def _lhotse_notes(manifest: Manifest) -> Iterator[str]:
    """Yield a warning if Lhotse will need FFmpeg to decode any takes."""
    if count := int((manifest.takes.access == "ffmpeg").sum()):
        yield f"Lhotse will need ffmpeg to decode {count:,} takes. With --copy it needs none."


def _ljspeech(manifest: Manifest) -> dict[str, bytes]:
    """Return the bytes of `metadata.csv`: `id|written|text` for one voice, or Piper's `id|speaker|text`.

    Its readers know no escapes, so bars and line breaks become spaces.
    """
    takes = manifest.takes
    written = manifest.take_columns.get("written", takes.text).astype("str").fillna("")
    middle = takes.speaker if manifest.has_speakers else written.mask(written == "", takes.text)
    lines = []
    for row in zip(takes.file.str.replace(r".*/|\.wav$", "", regex=True), middle, takes.text, strict=True):
        cells = (" ".join(_LJSPEECH_ILLEGAL.sub(" ", cell).split()) for cell in row)
        # Piper's CSV reader would join the next lines to a cell that starts with a quote.
        lines.append("|".join(cells).replace('|"', '| "') + "\n")
    return {"metadata.csv": "".join(lines).encode()}


def _ljspeech_notes(manifest: Manifest) -> Iterator[str]:
    """Yield warnings about several speakers, and about bars that were removed from texts."""
    if manifest.takes.speaker.nunique() > 1:
        yield (
            "metadata.csv has Piper's id|speaker|text. Coqui takes that for one voice, and Lhotse and "
            "torchaudio read the speaker as the text. For them, export one voice with --where speaker=ID."
        )
    if count := int(manifest.takes.text.str.contains("|", regex=False).sum()):
        yield f"{count:,} texts have a bar, which separates the columns of metadata.csv. It became a space."


FORMATS: dict[str, Format] = {
    "jsonl": Format(_jsonl, ("manifest.jsonl",), _READS),
    "csv": Format(_csv, ("manifest.csv",), _READS, _csv_notes),
    "kaldi": Format(_kaldi, _KALDI_NAMES, notes=_kaldi_notes, audio="wav"),
    "lhotse": Format(_lhotse, _LHOTSE_NAMES, notes=_lhotse_notes),
    "ljspeech": Format(
        _ljspeech, ("metadata.csv",), (), _ljspeech_notes, audio="wav", folder="wavs", is_for_voice=True
    ),
    "nemo": Format(_nemo, ("manifest.json",), notes=_nemo_notes),
}
