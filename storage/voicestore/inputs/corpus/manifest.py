"""Read a manifest: a table or JSON file with a row for each take."""

import math
import os
import posixpath
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from voicestore.errors import AccessRefused, InputError, some
from voicestore.files import locate, open_bytes, read_text, stamps
from voicestore.ids import tidy
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip, file_of, is_audio, path_of
from voicestore.inputs.corpus import records
from voicestore.inputs.corpus.listing import (
    Listing,
    mark_subsets,
    stem,
    subset_of_listing,
    take_frame,
    time_of,
)
from voicestore.inputs.corpus.source import (
    AUDIO_FOLDER,
    SUBSET_FOLDER,
    SURE_DELIVERY,
    CorpusFiles,
    filter_names,
    folder_of,
    folders_of,
    name_of,
    posix_path,
    shared_start,
    unzipped,
)
from voicestore.inputs.speakers import SPEAKER_HEADERS
from voicestore.inputs.tables import (
    Table,
    among,
    each,
    name_key,
    number,
    parse_numbers,
    per_value,
    read_table,
    release_memory,
    repeat_text,
    sample,
    text_column,
    tidy_column,
)

_AUDIO_FOLDERS = ("clips", "audios", "audio", "wavs", "wav")
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# A path that needs no normalising: ASCII names with one slash between them, none of them `.`, `..` or `~`.
_NAME = r"[\w+@#%=(-](?:[\w .,+@#%=()\[\]-]*[\w)\]])?"
_PLAIN = rf"/?{_NAME}(?:/{_NAME})*".replace(r"\w", "0-9A-Za-z_")

CHANNEL = ("channel", "channel_id", "channel_index", "channel_selector", "chan", "side")

_ROLES = {
    "start": "start|begin|beg|onset|from|tmin|xmin",
    "offset": "offset",
    "end": "end|stop|to|tmax|xmax",
    "duration": "duration|dur|length",
}
_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "samples": "samples?",
    "other": "frames?|min|minutes?|us|idx|index|bytes?",
}
_TIME_HEADER = re.compile(
    rf"(?:segment|seg|utterance|utt|speech|audio|clip|time|t|(?P<leading>sample))?"
    rf"(?:{'|'.join(f'(?P<{role}>{names})' for role, names in _ROLES.items())})(?:time|timestamp)?"
    rf"(?:(?:in)?(?:{'|'.join(f'(?P<{unit}>{names})' for unit, names in _UNITS.items())}))?"
)
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_FILES_LOOKED_AT = 200
_LONGEST_USUAL_SECONDS = 600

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
VOICE_LAYOUTS = ("ljspeech", "piper")
VOICE_LISTS = r"metadata.*\.(csv|txt)"

# The first of these to list anything is used. A delta release may have nothing validated yet.
_COMMON_VOICE = (r"validated\.tsv", r"ss-corpus-.*\.tsv", r"(train|dev|test)\.tsv", r"other\.tsv")
# What `export` writes. In a table that has all of these, no other column is taken for one of them.
_OWN_FIELDS = {"path", "speaker", "utterance", "prompt", "text", "channel", "start", "end"}
_KNOWN = {name_key(name) for name in (*PATH, *SPEAKER_HEADERS, *PROMPT, *TEXT, *NAME, *CHANNEL, "label")}
_HEAD_BYTES = 2**14


class NoPaths(InputError):
    """A table does not say which file each row is."""


class NoSpeakers(InputError):
    """A table of files does not say who speaks in them."""


def is_reserved(header: str) -> bool:
    """Return whether a header is one that manifests use for a path, speaker, name, text, channel or time."""
    return name_key(header) in _KNOWN or is_time_header(header)


def read_named(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Read the manifest that the user gave, or else the file called `manifest` in each folder.

    In a folder, CSV, TSV and `.xlsx` are preferred to `.jsonl`, and only one is read. A given file whose
    extension is no manifest's raises an InputError.
    """
    if not source.is_folder:
        if not filter_names(files, FILES):
            raise InputError(
                f"{source.path} is a file, but not a manifest. Give the folder that holds the corpus."
            )
        return [read(source, files[0])]
    first_in: dict[str, str] = {}
    for file in filter_names(files, r"manifest\.(csv|tsv|xlsx)") + filter_names(files, r"manifest\.jsonl"):
        first_in.setdefault(folder_of(file), file)
    return [read(source, file) for file in first_in.values()]


def head_of(file: str) -> str:
    """Return the first 16 KiB of a text file, decoded roughly, for recognising its format."""
    with open_bytes(file) as stream:
        return str(stream.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="replace"))


def read(source: CorpusFiles, file: str) -> Listing:
    """Read one manifest, in any file format.

    Return its listing of takes, and record the file in `source.listings`. Headerless FLEURS tables and lines
    such as `path|speaker|text` are recognised too.
    """
    source.listings.append(file)
    is_delimited = not filter_names([file], rf".*(\.xlsx|\.parquet|{records.JSON})")
    if is_delimited and "|" in (top := head_of(file).lstrip().partition("\n")[0]):
        text = read_text(file, source.encoding)
        if table := records.fleurs_table(file, text):
            return from_table(source, table, "FLEURS")
        if not re.search("[\t;,]", top.partition("|")[0]) or is_audio(top.partition("|")[0]):
            return _read_bars(source, file, text)
    layout = "Parquet" if file.lower().endswith(".parquet") else ""
    return from_table(source, records.read_any_table(file, source.encoding, PATH), layout)


def _read_bars(source: CorpusFiles, file: str, text: str) -> Listing:
    """Read a list whose columns are separated by bars, with or without a header.

    A `metadata.csv` is in the layout of LJ Speech or Piper. If it names no speakers, it is one voice.
    """
    named = name_key(source.layout or "")
    first, *others = text.lstrip().partition("\n")[0].replace('"', "").split("|")
    has_header = not (is_audio(first) or re.search(r"[\d/]", first)) and any(
        map(is_reserved, [first, *others])
    )
    table = read_table(locate(file), source.encoding, expect=PATH) if has_header else None
    table = table or records.bar_table(file, text, named)
    layout = "" if has_header else "file list"
    if named in VOICE_LAYOUTS or filter_names([file], VOICE_LISTS):
        layout = "LJ Speech" if table.find(["written"]) else "Piper"
        table.cells = table.cells.rename(columns={} if table.find(PATH) else {table.headers[0]: "path"})
    is_reordered = layout == "Piper" and not has_header and table.headers[-1] == "speaker"
    corpus = from_table(source, table, layout)
    if is_reordered:
        corpus.notices.append(f"{file}: its last column is read as the speaker. If it is not, add a header.")
    if corpus.takes.text.str.contains("|", regex=False).mean() > 0.5:
        corpus.notices.append(f"{file}: most texts hold a bar. If it starts another column, add a header.")
    return corpus


def _name_voice(paths: pd.Series) -> pd.Series | None:
    """Name the speaker of one voice's files after their folder. Return None if they are in several folders.

    A name such as `wavs`, `train` or `week2` gives way to the folder above it.
    """
    if len(folders := folders_of(paths[paths.map(is_audio)]) or folders_of(paths)) > 1:
        return None
    names = [tidy(name) for name in reversed(unzipped(folders[0]).split("/"))]
    kinds = (AUDIO_FOLDER, SUBSET_FOLDER, SURE_DELIVERY)
    telling = (name for name in names if not any(kind.fullmatch(name) for kind in kinds))
    return repeat_text(next(telling, "") or "voice", len(paths))


def from_table(
    source: CorpusFiles, table: Table, layout: str = "", *, prompt: Sequence[str] = PROMPT
) -> Listing:
    """Convert a manifest's table to a listing of takes. Rows without a path or a speaker are left out.

    By default, the layout is named after the tool whose headers the table has.

    `prompt` lists the headers that the prompt column may have. A `{speaker}` in the source's pattern
    overrides the speaker column. A take without a name is named after its file. The table's columns are
    consumed, and unknown columns become the user's own. Raise `NoPaths` without a path column, and
    `NoSpeakers` if needed speakers are missing or the table points to RTTM files.
    """
    file = posix_path(table.name)
    headers = table.headers
    table.exact = set(map(name_key, headers)) >= _OWN_FIELDS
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
            f"{file}: its speakers are in RTTM files. Give the folder of the RTTM files and the audio."
        )
    folder = folder_of(file) or source.prefix[:-1]
    release_memory()
    paths = resolve(_listed_paths(table, column), folder, source)
    release_memory()
    fields = source.pattern.columns(map(source.relative, each(paths))) if source.pattern else {}
    fields = {name: tidy_column(cells) for name, cells in fields.items()}
    speakers = (
        fields.pop("speaker")
        if "speaker" in fields
        else _pop_speakers(table, is_nemo=name_key(column) == "audiofilepath")
    )
    if speakers is None and source.need_speakers and name_key(layout) in VOICE_LAYOUTS:
        speakers = _name_voice(paths)
    if speakers is None and source.need_speakers:
        cause = (
            "FLEURS names no speakers"
            if layout == "FLEURS"
            else f"no column is headed speaker. Its columns are {some(headers, 12)}"
        )
        raise NoSpeakers(
            f"{file}: {cause}. Add a speaker column, read the speakers from the paths, as in "
            "--pattern '{speaker}/*', or let `voicespace group` find them."
        )
    # SpeechBrain's `ID` names the utterance, where other tables may only count their rows.
    names = table.pop((*NAME, "id") if layout == "SpeechBrain" else NAME)
    if names is None or names.eq("").any():
        stems = tidy_column(text_column(map(stem, each(paths))))
        names = stems if names is None else names.where(names != "", stems)
    start, end = pop_spans(table, paths, is_speechbrain="wav" in map(name_key, headers))
    said = {"prompt": table.pop(prompt), "text": table.pop(TEXT)}
    said = {name: fields.pop(name, None) if cells is None else cells for name, cells in said.items()}
    channels = pop_channels(table)
    release_memory()
    own = {header: tidy_column(table.cells.pop(header)) for header in table.headers} | fields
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
    """Build a listing from the rows that were parsed from `file`, with the user's `own` columns.

    Rows that have a `reason` are left out.

    Paths are resolved from the folder of `file`, and the subset comes from its path.
    """
    columns: dict[str, Any] = {name: [row[k] for row in rows] for k, name in enumerate(Row._fields)}
    takes = take_frame({name: tidy_column(cells) for name, cells in own.items()}, **columns)
    takes[["name", "text"]] = takes[["name", "text"]].apply(tidy_column)
    takes["path"] = resolve(takes.path, folder_of(file)).where(
        takes.path != "", text_column(columns["entry"])
    )
    corpus = Listing(layout, locate(folder_of(file)), takes, subset=subset_of_listing(source.relative(file)))
    reasons = text_column(columns["reason"])
    corpus.leave_out(reasons != "", reasons)
    return corpus


def _listed_paths(table: Table, column: str) -> pd.Series:
    """Remove the column of paths from the table and return it. Bare Common Voice names get `.mp3`."""
    listed = table.cells.pop(column)
    if table.find(["client_id"]) is None:
        return listed
    # The first releases of Common Voice list their clips without an extension.
    return per_value(listed, lambda name: f"{name}.mp3", listed.str.fullmatch("[^.]+"))


def _pop_speakers(table: Table, *, is_nemo: bool) -> pd.Series | None:
    """Remove the speaker column from the table and return it, or None. NeMo's `label` may serve as one.

    It does so if `is_nemo`, there is no speaker column, and no label is `infer`, `speech` or `background`. A
    `label` column that equals the speakers is removed too.
    """
    speakers = table.pop(SPEAKER_HEADERS)
    # NeMo keeps the speaker under `label`, as it does the class of a sound.
    if is_nemo and (label := table.find(["label"])):
        labels = tidy_column(table.cells[label])
        if speakers is None and not labels.isin(["infer", "speech", "background"]).any():
            speakers = labels
        if speakers is not None and speakers.equals(labels):
            del table.cells[label]
    return speakers


def read_common_voice(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Return the listings of a Common Voice release, which has a folder for each language.

    A folder's tables overlap, so only the first kind in `_COMMON_VOICE` that has rows is used.

    The order is validated, Spontaneous Speech, train with dev and test, and other. Validated clips get their
    subset from the train, dev and test tables.
    """
    folders = defaultdict(list)
    for file in filter_names(files, "|".join(_COMMON_VOICE)):
        if name_of(file) == "validated.tsv" or "client_id" in head_of(file).partition("\n")[0].lower():
            folders[folder_of(file)].append(file)
    corpora: list[Listing] = []
    for own in folders.values():
        # Read first, so that their other columns are gone before the largest table comes.
        parts = {
            subset_of_listing(name_of(file)): _clip_names(source, file)
            for file in filter_names(own, _COMMON_VOICE[2]) * bool(filter_names(own, _COMMON_VOICE[0]))
        }
        for choice in _COMMON_VOICE:
            tables = [
                table for file in filter_names(own, choice) if len((table := _clip_table(source, file)).lines)
            ]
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
    """Read one Common Voice table, which may be empty, and record it in the source's listings."""
    source.listings.append(file)
    return read_table(locate(file), source.encoding, expect=PATH, may_be_empty=True)


def _clip_names(source: CorpusFiles, file: str) -> pd.Series:
    """Return the names, without extensions, of the clips in a Common Voice table."""
    paths = _clip_table(source, file).pop(PATH)
    return text_column([] if paths is None else map(stem, each(paths)))


def resolve(listed: pd.Series, folder: str, source: CorpusFiles | None = None) -> pd.Series:
    """Convert the paths that a listing in `folder` gives to full paths. A blank stays blank.

    Tools write paths relative to the listing, to an audio folder beside it, or to a folder above where a
    recipe is run. The base that holds the most files of a sample is used for all. If no base holds any, the
    corpus has moved or the names lack their extensions, and the files are found by the ends of their paths.

    The search by endings looks among the audio of `source`, and is skipped without it. A path that is not
    found is still returned, joined to the base.
    """
    paths = per_value(listed, lambda path: path.strip().replace("\\", "/"), ~listed.str.fullmatch(_PLAIN))
    given = paths[paths != ""] if paths.eq("").any() else paths
    examples = sorted(set(sample(given, 20)))

    def held(base: str, cut: int = 0) -> int:
        """Count the sampled paths that exist under `base`, without their first `cut` characters."""
        # A folder above the listing may lie outside what the keys allow.
        with suppress(AccessRefused):
            return sum(map(bool, stamps(file_of(_join(base, path[cut:]))[0] for path in examples)))
        return 0

    near = [folder, *(f"{folder}/{name}" for name in _AUDIO_FOLDERS)]
    above = [posix_path(parent) for parent in list(locate(folder or "/").parents)[:3]]
    base = max([*near, *above, *([] if "://" in folder else [posix_path(os.getcwd())])], key=held)
    cut = 0
    if examples and not held(base):
        # Only folders that all the paths share are dropped, so that no two become one.
        shared = given.min()[: shared_start([given.min(), given.max()])]
        cuts = [slash.end() for slash in re.finditer("/+", shared)]
        moved = ((place, cut) for cut in cuts for place in near if 2 * held(place, cut) > len(examples))
        base, cut = next(moved, (base, 0))
        if not cut and source and len(audio := source.nearby_audio):
            places = _find_files(paths.str.removeprefix("./"), audio, path_of(f"{folder}/"))
            if (is_found := pd.Series(places >= 0, paths.index)).any():
                joined = per_value(paths, lambda path: path and _join(base, path), ~is_found)
                return joined.mask(is_found, audio.take(places).set_axis(paths.index))
    paths = paths.str.slice(cut) if cut else paths
    is_plain = paths.str.fullmatch(_PLAIN)
    is_relative = ~paths.str.startswith("/")
    if (is_plain & is_relative).any():
        full = _join(base, "_")[:-1] + paths
        paths = full if (is_plain & is_relative).all() else full.where(is_plain & is_relative, paths)
    return per_value(paths, lambda path: path and _join(base, path), ~is_plain)


def path_endings(paths: pd.Series, depth: int) -> pd.Series:
    """Return the last `depth` names of each path."""
    return paths.str.replace(rf"^.*/((?:[^/]*/){{{depth - 1}}}[^/]*)$", r"\1", regex=True)


def find_unique(wanted: pd.Series, known: pd.Series) -> np.ndarray:
    """Return the position of each wanted value among the known ones, or -1 unless it is there just once."""
    alone = np.flatnonzero(~known.duplicated(keep=False))
    places = pd.Index(known.iloc[alone]).get_indexer(pd.Index(wanted))
    return np.asarray(np.append(alone, -1)[places])


def _find_files(names: pd.Series, files: pd.Series, folder: str) -> np.ndarray:
    """Return the position of the only file that ends in each name, with or without its extension, or -1.

    The files in the audio folder of `folder` are searched first, then all those under `folder`, and then the
    rest. The search ends where most names are found, so a missing file is not taken from another speaker.
    """
    found = np.full(len(names), -1)
    files = files.reset_index(drop=True)
    for start in (tuple(f"{folder}{name}/" for name in _AUDIO_FOLDERS), folder, ""):
        near = files[files.str.startswith(start)]
        for depth in names.str.count("/").unique() + 1:
            endings = path_endings(near, depth)
            known = pd.concat([endings, endings.str.replace(r"\.[^.]*$", "", regex=True)])
            missing = found < 0
            found[missing] = np.append(known.index, -1)[find_unique(names[missing], known)]
        if (found >= 0).all() or (start == folder and (found >= 0).mean() >= 0.5):
            break
    return found


def _join(base: str, path: str) -> str:
    """Return a listed path as a normalised full path or URL. A relative path is joined to `base`."""
    if "://" in path:
        return posix_path(locate(path))
    if path.startswith("~/"):
        path = posix_path(os.path.expanduser(path))
    if "://" in base and not _ABSOLUTE.match(path):
        scheme, _, rest = base.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(rest, path))}"
    path = posixpath.normpath(path if _ABSOLUTE.match(path) else f"{base}/{path}")
    if not path.isascii() and not os.path.exists(path):
        # A file copied from a Mac may have its accents decomposed, and its listing not, or the reverse.
        folder = base if path.startswith(base) else ""
        others = (folder + unicodedata.normalize(form, path[len(folder) :]) for form in _FORMS)
        path = next(filter(os.path.exists, others), path)
    return path_of(path)


class _Column(NamedTuple):
    """A column of times, with the unit that its header names, or ""."""

    header: str
    unit: str
    values: NDArray[np.float64]  # NaN for an empty cell.


def is_time_header(header: str) -> bool:
    """Return whether a header names a start, end, offset or duration."""
    return bool(_TIME_HEADER.fullmatch(_letters(header)))


def channel_of(cell: str, where: str) -> int:
    """Parse a cell such as `1`, `B` or `left` as a channel counted from 0. An empty cell gives -1.

    `A`, `L` and `left` are 0, and `B`, `R` and `right` are 1. A whole number is kept as it is. Anything else
    raises an InputError that begins with `where`.
    """
    if not cell:
        return -1
    value = _SIDES.get(cell.lower(), number(cell))
    if value is None or not 0 <= value < 2**15 or value % 1 != 0:
        raise InputError(f"{where}: {cell} is not one channel. Count channels from 0.")
    return int(value)


def pop_channels(table: Table) -> NDArray[np.int_] | None:
    """Remove the table's channel column and return each row's channel, or None if there is no such column.

    Cells are parsed by `channel_of`, so an empty cell gives -1.
    """
    if (cells := table.pop(CHANNEL)) is None:
        return None
    codes, distinct = cells.factorize()
    firsts = np.unique(codes, return_index=True)[1]
    channels = [channel_of(cell, table.location(row)) for cell, row in zip(distinct, firsts, strict=True)]
    return np.array(channels, int).take(codes)


def pop_spans(
    table: Table, paths: pd.Series, *, is_speechbrain: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Remove the table's time columns, and return each row's start and end in seconds.

    The columns may have any usual header and unit. An end of NaN stands for the end of the file.

    A missing start is 0. Without an end column, the end is the start plus the duration. A duration alone is
    used only if it is shorter than the audio in `paths`. `is_speechbrain` makes an unclear `stop` column
    count samples. An impossible span raises an InputError.
    """
    columns = _time_columns(table)
    start, end, duration = (columns.get(role) for role in ("start", "end", "duration"))
    if duration and not start and not end and not _cuts_short(duration, paths):
        duration = None
    if start and end and duration:
        _check_thousands(table, start, end, duration, paths)
    unit = _infer_unit(table, start, end, duration, paths, is_speechbrain)
    used = [column.header for column in (start, end or duration) if column]
    spent = [
        header
        for header in table.cells.columns
        if header in used or name_key(header) in ("start", "end", "duration")
    ]
    table.cells = table.cells.drop(columns=spent)

    def seconds(column: _Column | None) -> NDArray[np.float64]:
        """Convert a column to seconds, with NaN for an empty cell, for -1, or for no column."""
        if column is None:
            return np.full(len(paths), math.nan)
        values = np.where(column.values == -1, math.nan, column.values)
        if (column.unit or unit) == "samples":
            codes, files = paths.factorize()
            return np.asarray(values / np.array([_rate(file) for file in files], int)[codes])
        return values / 1000 if (column.unit or unit) == "ms" else values

    first, last = np.nan_to_num(seconds(start)), seconds(end)
    if end and end.header.lower() == "stop":
        # To SpeechBrain, a stop that equals the start is the file's end.
        last[last == first] = math.nan
    elif duration and not end:
        length = seconds(duration)
        last = np.where(length == 0, math.nan, np.round(first + length, 9))
    for k in np.flatnonzero((first < 0) | (last <= first))[:1]:
        raise InputError(f"{table.location(k)}: a span cannot run from {first[k]:g} to {last[k]:g} s.")
    return first, last


def _letters(header: str) -> str:
    """Return a header in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", header.lower())


def _time_columns(table: Table) -> dict[str, _Column]:
    """Find and parse the table's columns of times, and return them as `start`, `end` and `duration`.

    Only the roles that are found are keys. An offset is the start, or the end if there is an onset. Of
    several columns for one role, seconds are preferred, then milliseconds, then samples. Two columns in the
    same unit, or an unknown unit, raise an InputError, except for a duration that the span does not need.
    """
    found: dict[str, list[tuple[str, str]]] = {}
    for header in table.cells.columns:
        if not (match := _TIME_HEADER.fullmatch(_letters(header))) or (
            table.exact and name_key(header) not in ("start", "end")
        ):
            continue
        cells = table.cells[header] = tidy_column(table.cells[header])
        # `from` may as well be a town.
        if cells.ne("").any() and (header.lower() not in ("from", "to") or cells.iloc[0][:1].isdigit()):
            role = next(role for role in _ROLES if match[role])
            unit = "samples" if match["leading"] else next((unit for unit in _UNITS if match[unit]), "")
            found.setdefault(role, []).append((header, unit))
    # An offset is where an utterance starts, except to phoneticians, for whom it follows the onset.
    if offsets := found.pop("offset", None):
        follows = any("onset" in header.lower() for header, _ in found.get("start", []))
        found.setdefault("end" if follows else "start", []).extend(offsets)
    columns = {}
    for role, candidates in found.items():
        header, unit = min(candidates, key=lambda each: ["s", "ms", "samples", "", "other"].index(each[1]))
        only_describes = role == "duration" and ("start" not in found or "end" in found)
        cells = table.cells[header]
        values = parse_numbers(cells)
        others = cells[np.isnan(values) & cells.ne("") | np.isinf(values)]
        if only_describes and (unit == "other" or len(others)):
            continue
        if len(twins := [name for name, other in candidates if other == unit]) > 1 and not only_describes:
            raise InputError(f"{table.name}: both {twins[0]} and {twins[1]} give the {role}. Rename one.")
        if unit == "other":
            raise InputError(f"{table.name}: {header} is in an unknown unit. Give seconds, as {role}.")
        for k, cell in zip(others.index, others, strict=True):
            values[k] = time_of(cell, f"{table.name}, column {header}, line {table.lines[k]}")
        columns[role] = _Column(header, unit, values)
    return columns


def _sample_rows(paths: pd.Series) -> range:
    """Return at most 200 evenly spaced row indices."""
    return range(0, len(paths), len(paths) // _FILES_LOOKED_AT + 1)


def _row_times(k: int, *columns: _Column | None) -> list[float]:
    """Return the value of each column in row `k`, with 0 for a missing column or value."""
    return [float(np.nan_to_num(column.values[k])) if column else 0.0 for column in columns]


def _rate(path: str) -> int:
    """Return an audio file's sample rate in Hz, or 16000 if it cannot be read."""
    try:
        return audio.probe(Clip(path, end=0.0)).rate
    except BadAudio:
        return 16000  # The file will be left out, for its own reason, when it is read.


def _cuts_short(duration: _Column, paths: pd.Series) -> bool:
    """Return whether any sampled duration is shorter than its file by more than rounding explains.

    If so, the durations select a part of each file, and do not merely describe it.

    Rounding explains 1 s for a whole number of seconds, and otherwise 0.1 s. The answer is False for a column
    in samples, or whose header does not start with `dur`.
    """
    if duration.unit == "samples" or not re.match("dur", duration.header, re.IGNORECASE):
        return False
    for k in _sample_rows(paths):
        if (value := float(duration.values[k])) > 0 and (whole := audio.stated_seconds(paths[k])):
            stated = value / 1000 if duration.unit == "ms" else value
            if stated < whole - (1.0 if stated.is_integer() else 0.1):
                return True
    return False


def _check_thousands(table: Table, start: _Column, end: _Column, duration: _Column, paths: pd.Series) -> None:
    """Raise an InputError if the first row's times seem to be samples written with thousands marks.

    A spreadsheet shows sample 16000 as 16,000 or 16.000, which would be read as 16. The duration reveals
    this.
    """
    first, last, said = _row_times(0, start, end, duration)
    cell = table.cells[end.header].iloc[0]
    if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) or math.isclose(last - first, said, rel_tol=0.02):
        return
    if math.isclose(1000 * (last - first) / _rate(paths[0]), said, rel_tol=0.02):
        raise InputError(
            f"{table.location(0)}: in {cell}, the mark may be for decimals or thousands. "
            f"Write {start.header} and {end.header} without thousands marks."
        )


def _infer_unit(
    table: Table,
    start: _Column | None,
    end: _Column | None,
    duration: _Column | None,
    paths: pd.Series,
    is_speechbrain: bool,
) -> str:
    """Return `s`, `ms` or `samples` as the unit of the time columns whose headers name no unit.

    The unit is seconds, unless the values are large whole numbers. Then it is the unit that fits the files.

    Large means a median of 100 or more. A unit in the header of the start or end is then preferred to the
    sampled files' vote. If nothing decides, SpeechBrain's `stop` counts samples, and any other column raises
    an InputError.
    """
    until = end or duration
    plain = [column for column in (start, until) if column and not column.unit]
    values = np.concatenate([[], *(column.values[column.values > 0] for column in plain)])
    if not len(values) or (values % 1).any() or np.median(values) < 100:
        return "s"
    if stated := next((column.unit for column in (start, end) if column and column.unit), ""):
        return stated
    votes = []
    for k in _sample_rows(paths):
        first, last, said = _row_times(k, start, end, duration)
        votes.append(_guess_unit(paths[k], first, last or first + said, said if last else 0.0))
    if decided := [vote for vote in votes if vote]:
        return statistics.mode(decided)
    # SpeechBrain's own columns count samples.
    if end and end.header.lower() == "stop" and is_speechbrain:
        return "samples"
    names = " and ".join(column.header for column in plain)
    raise InputError(
        f"{table.name}: {names} are too large to be seconds. Put the unit in the header, as in "
        f"{plain[0].header}_ms or {plain[0].header}_samples."
    )


def _guess_unit(path: str, first: float, last: float, duration: float) -> str:
    """Return the unit in which one span fits its file and matches its duration, or "" if that is unclear.

    `first` and `last` are in the unknown unit, and `duration` is in seconds and must match within 2%. Without
    such a match, the first of `s`, `ms` and `samples` that fits is returned, or `s` if none fits. It is
    unclear if `last` is 0, or if just `ms` and `samples` fit.
    """
    per_second = {"s": 1, "ms": 1000, "samples": _rate(path)}
    whole = audio.stated_seconds(path)
    fitting = [
        unit
        for unit, count in per_second.items()
        if (last / count <= whole + 0.5 if whole else (last - first) / count <= _LONGEST_USUAL_SECONDS)
    ]
    for unit in fitting:
        if math.isclose((last - first) / per_second[unit], duration, rel_tol=0.02):
            return unit
    if not last or fitting == ["ms", "samples"]:
        return ""
    return fitting[0] if fitting else "s"
