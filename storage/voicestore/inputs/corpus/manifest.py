"""A table with a row for each utterance, in any file format and under the headers that tools give it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicestore.errors import InputError, some
from voicestore.files import locate, read_text
from voicestore.inputs.audio import is_audio
from voicestore.inputs.columns import among, each, per_value, release_memory, text_column, tidied
from voicestore.inputs.corpus import records
from voicestore.inputs.corpus.paths import resolve
from voicestore.inputs.corpus.placing import CHANNEL, places_audio, pop_channels, pop_spans
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, name_of, named, slashed
from voicestore.inputs.corpus.subsets import mark_subsets, subset_of_listing
from voicestore.inputs.corpus.utterances import Listing, stem, take_frame
from voicestore.inputs.speakers import SPEAKER_HEADERS
from voicestore.inputs.tables import Table, fold, read_table

PATH = (
    *("path", "audio_path", "audio_filepath", "file_path", "wav_path", "audio_file", "wav_file", "file_name"),
    *("audio_filename", "wav_filename", "file", "audio", "wav"),
)
PROMPT = ("prompt", "prompt_id")
TEXT = (
    *(
        "text",
        "sentence",
        "transcript",
        "transcription",
        "wrd",
        "words",
        "normalized_text",
        "text_normalized",
    ),
    "raw_text",
)
NAME = ("utterance", "utterance_id", "utterance_name", "utt_id", "utt", "segment_id")
FILES = rf".*(\.(csv|tsv|txt|xlsx|lst|list|psv|parquet)|{records.JSON})"

# The first of these to list anything is used. A delta release may have nothing validated yet.
_COMMON_VOICE = (r"validated\.tsv", r"ss-corpus-.*\.tsv", r"(train|dev|test)\.tsv", r"other\.tsv")
# What `export` writes. In a table that has all of these, no other column is taken for one of them.
_OWN_FIELDS = {"path", "speaker", "utterance", "prompt", "text", "channel", "start", "end"}
_KNOWN = {fold(name) for name in (*PATH, *SPEAKER_HEADERS, *PROMPT, *TEXT, *NAME, *CHANNEL, "label")}
_HEAD_BYTES = 2**14


class NoPaths(InputError):
    """A table does not say which file each row is."""


class NoSpeakers(InputError):
    """A table of files does not say who speaks in them."""


def is_reserved(header: str) -> bool:
    """Whether a column of this name may be read as a take's file, speaker, text or place in the file."""
    return fold(header) in _KNOWN or places_audio(header)


def read_named(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """The file that was given, or the one called `manifest` in each folder."""
    if not source.is_folder:
        if not named(files, FILES):
            raise InputError(
                f"{source.path} is a file, and no manifest. Give the folder that holds the corpus."
            )
        return [read(source, files[0])]
    first_in: dict[str, str] = {}
    for file in named(files, r"manifest\.(csv|tsv|xlsx)") + named(files, r"manifest\.jsonl"):
        first_in.setdefault(folder_of(file), file)
    return [read(source, file) for file in first_in.values()]


def head_of(file: str) -> str:
    """The start of a text file, near enough to tell what it is."""
    with locate(file).open("rb") as stream:
        return str(stream.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="replace"))


def read(source: CorpusFiles, file: str) -> Listing:
    """Read one manifest, in any file format."""
    source.listings.append(file)
    is_delimited = not named([file], rf".*(\.xlsx|\.parquet|{records.JSON})")
    if is_delimited and "|" in head_of(file).lstrip().partition("\n")[0]:
        text = read_text(file, source.encoding)
        if table := records.fleurs_table(file, text):
            return from_table(source, table, "FLEURS")
        if table := records.bar_table(file, text):
            return from_table(source, table, "file list")
    layout = "Parquet" if file.lower().endswith(".parquet") else ""
    return from_table(source, records.read_any_table(file, source.encoding, PATH), layout)


def from_table(
    source: CorpusFiles, table: Table, layout: str = "", *, prompt: Sequence[str] = PROMPT
) -> Listing:
    """Return the takes that a table lists. The layout is by default the tool whose headers it has."""
    file, headers = slashed(table.name), table.headers
    table.exact = set(map(fold, headers)) >= _OWN_FIELDS
    marks = {"audio_filepath": "NeMo", "file_name": "Hugging Face audiofolder", "spk_id": "SpeechBrain"}
    layout = layout or next(
        (marks[name] for name in marks if name in headers and not table.exact), "manifest"
    )
    if (column := table.find(PATH)) is None:
        if any(map(is_audio, headers)):
            raise NoPaths(
                f"{file} has no header. Add a first row that names its columns, such as path and speaker."
            )
        raise NoPaths(f"{file}: no column is headed path. Its columns are {some(headers, 12)}.")
    if (turns := table.find(["rttm_filepath"])) and table.cells[turns].ne("").any():
        raise NoSpeakers(
            f"{file}: rttm_filepath places its speakers. Give the folder of the RTTM files and the audio."
        )
    folder = folder_of(file) or source.prefix[:-1]
    release_memory()
    paths = resolve(_listed_paths(table, column), folder, source)
    release_memory()
    fields = source.pattern.columns(map(source.relative, each(paths))) if source.pattern else {}
    fields = {name: tidied(cells) for name, cells in fields.items()}
    speakers = (
        fields.pop("speaker")
        if "speaker" in fields
        else _pop_speakers(table, is_nemo=fold(column) == "audiofilepath")
    )
    if speakers is None and source.need_speakers:
        cause = (
            "FLEURS names no speakers"
            if layout == "FLEURS"
            else f"no column is headed speaker. Its columns are {some(headers, 12)}"
        )
        raise NoSpeakers(
            f"{file}: {cause}. Add a column of them, say how the paths tell them, as in "
            "--pattern '{speaker}/*', or let `voicespace group` find them."
        )
    # SpeechBrain's `ID` names the utterance, where other tables may only count their rows.
    names = table.pop((*NAME, "id") if layout == "SpeechBrain" else NAME)
    if names is None or names.eq("").any():
        stems = tidied(text_column(map(stem, each(paths))))
        names = stems if names is None else names.where(names != "", stems)
    start, end = pop_spans(table, paths, is_speechbrain="wav" in map(fold, headers))
    said = {"prompt": table.pop(prompt), "text": table.pop(TEXT)}
    said = {name: fields.pop(name, None) if cells is None else cells for name, cells in said.items()}
    channels = pop_channels(table)
    release_memory()
    own = {header: tidied(table.cells.pop(header)) for header in table.headers} | fields
    takes = take_frame(
        own, speaker=speakers, path=paths, name=names, channel=channels, start=start, end=end, **said
    )
    corpus = Listing(layout, locate(folder), takes, subset=subset_of_listing(source.relative(file)))

    has_path = takes.path != ""
    if (lacking := ~has_path | ((takes.speaker == "") & source.need_speakers)).any():
        lines = ", line " + pd.Series(table.lines)[lacking].astype("str")
        takes["path"] = takes.path.where(has_path, text_column([file])[0] + lines)
        what = has_path[lacking].map({True: "no speaker: ", False: "no path: "})
        corpus.leave_out(lacking, what + text_column([name_of(file)])[0] + lines)
    return corpus


class Row(NamedTuple):
    """A take as a toolkit's listing gives it.

    Attributes:
        reason: Why the take is left out, if it is.
        entry: Where the take is listed. It stands for the path of a take that has no file.
    """

    name: str
    speaker: str = ""
    prompt: str = ""
    text: str = ""
    path: str = ""
    channel: int = -1
    start: float = 0.0
    end: float = math.nan
    reason: str = ""
    entry: str = ""


def from_rows(
    source: CorpusFiles, layout: str, file: str, rows: Sequence[Row], own: Mapping[str, pd.Series]
) -> Listing:
    """Return the takes that `file` lists in these rows, with the user's `own` columns."""
    columns: dict[str, Any] = {name: [row[k] for row in rows] for k, name in enumerate(Row._fields)}
    takes = take_frame({name: tidied(cells) for name, cells in own.items()}, **columns)
    takes[["name", "text"]] = takes[["name", "text"]].apply(tidied)
    takes["path"] = resolve(takes.path, folder_of(file)).where(
        takes.path != "", text_column(columns["entry"])
    )
    corpus = Listing(layout, locate(folder_of(file)), takes, subset=subset_of_listing(source.relative(file)))
    reasons = text_column(columns["reason"])
    corpus.leave_out(reasons != "", reasons)
    return corpus


def _listed_paths(table: Table, column: str) -> pd.Series:
    listed = table.cells.pop(column)
    if table.find(["client_id"]) is None:
        return listed
    # The first releases of Common Voice list their clips without an extension.
    return per_value(listed, lambda name: f"{name}.mp3", listed.str.fullmatch("[^.]+"))


def _pop_speakers(table: Table, *, is_nemo: bool) -> pd.Series | None:
    speakers = table.pop(SPEAKER_HEADERS)
    # NeMo keeps the speaker under `label`, as it does the class of a sound.
    if is_nemo and (label := table.find(["label"])):
        labels = tidied(table.cells[label])
        if speakers is None and not labels.isin(["infer", "speech", "background"]).any():
            speakers = labels
        if speakers is not None and speakers.equals(labels):
            del table.cells[label]
    return speakers


def read_common_voice(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """A folder for each language, with its clips and several tables that overlap."""
    folders = defaultdict(list)
    for file in named(files, "|".join(_COMMON_VOICE)):
        if name_of(file) == "validated.tsv" or "client_id" in head_of(file).partition("\n")[0].lower():
            folders[folder_of(file)].append(file)
    corpora: list[Listing] = []
    for own in folders.values():
        # Read first, so that their other columns are gone before the largest table comes.
        parts = {
            subset_of_listing(name_of(file)): _clip_names(source, file)
            for file in named(own, _COMMON_VOICE[2]) * bool(named(own, _COMMON_VOICE[0]))
        }
        for choice in _COMMON_VOICE:
            tables = [table for file in named(own, choice) if len((table := _clip_table(source, file)).lines)]
            # In Spontaneous Speech a prompt is a question to answer, and no text to read.
            corpora += [from_table(source, table, "Common Voice", prompt=()) for table in tables]
            if tables and parts and choice == _COMMON_VOICE[0]:
                inside = [among(corpora[-1].takes.name, names) for names in parts.values()]
                which = np.select(inside, range(len(parts)), len(parts))
                mark_subsets(corpora[-1], text_column([*parts, ""]).take(which).reset_index(drop=True))
            if tables:
                break
    return corpora


def _clip_table(source: CorpusFiles, file: str) -> Table:
    source.listings.append(file)
    return read_table(locate(file), source.encoding, expect=PATH, may_be_empty=True)


def _clip_names(source: CorpusFiles, file: str) -> pd.Series:
    paths = _clip_table(source, file).pop(PATH)
    return text_column([] if paths is None else map(stem, each(paths)))
