"""The files of a corpus, and the patterns that their names follow."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile

import numpy as np
import pandas as pd
from upath import UPath

from voicestore.archives import IN_ZIP
from voicestore.errors import InputError, tolerating
from voicestore.files import (
    EXPORT_RECORD,
    files_and_members,
    locate,
    map_files,
    read_text,
    stamps,
    zip_fault,
    zip_members,
)
from voicestore.inputs.audio import file_of, is_audio, path_of
from voicestore.inputs.tables import Mask, among, batches, each, per_value, text_column

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

AUDIO_FOLDER = re.compile(r"(wavs?|audios?|clips|data|flac|mp3|recordings)(\d\d)?", re.IGNORECASE)
SUBSET_FOLDER = re.compile(
    r"(train(ing)?|test(ing)?|dev|val(id(ation)?)?|eval(uation)?|fold[_ -]?\d+)"
    r"([_ -](clean|other|set|data|\d+))*",
    re.IGNORECASE,
)
_NUMBERED = r"(week|wk|batch|delivery|upload)[_ -]?\d+"
_DATE = r"(19|20)\d\d[_.-](W\d\d|\d\d[_.-]\d\d)"
# The name of a folder that holds one delivery, and is no speaker's: `week2`, `batch_03_final`, `retakes`.
SURE_DELIVERY = re.compile(rf"{_NUMBERED}([_ -].*)?|deliver(y|ies)|retakes?|pickups?", re.IGNORECASE)
# Also the names that a speaker's folder may have too: `2027-01-04`, `north_week2`.
DELIVERY = re.compile(rf"{SURE_DELIVERY.pattern}|(.*[_ -])?({_NUMBERED}|{_DATE})([_ -].*)?", re.IGNORECASE)
# The end of a zip file's name within a path, with what only says when it was sent.
_ZIP_ENDING = re.compile(rf"( ?\(\d+\)|[_ -](v\d+|retakes?|{_NUMBERED}|{_DATE}))*\.zip(?=/|$)", re.IGNORECASE)

# The main file of each format that `export` writes.
_EXPORTED = r"manifest\.\w+|wav\.scp|supervisions\.jsonl\.gz"


class Pattern:
    """A `--pattern` such as `{speaker}/{prompt}`.

    It matches the end of a path, with or without its extension.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._expression = compile_pattern(text)

    @property
    def names(self) -> list[str]:
        """The names of the pattern's fields."""
        return list(self._expression.groupindex)

    def fields(self, path: str) -> dict[str, str] | None:
        """Return the value of each field in a path, or None if the path does not match."""
        path = path if ".zip" in self.text.lower() else unzipped(path)
        match = self._expression.fullmatch(path.rpartition(".")[0]) or self._expression.fullmatch(path)
        return match.groupdict() if match else None

    def columns(self, paths: Iterable[str]) -> dict[str, pd.Series]:
        """Return a column for each field, with a row for each path. A path that does not match gives ""."""
        names = self.names
        found: dict[str, list[pd.Series]] = {name: [text_column([])] for name in names}
        for batch in batches(map(self.fields, paths)):
            for name in names:
                found[name].append(text_column(fields[name] if fields else "" for fields in batch))
        return {name: pd.concat(parts, ignore_index=True) for name, parts in found.items()}


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a pattern with `{fields}` and wildcards to a regular expression for the end of a path.

    Each field matches as little as it can, from the left, and never a slash.

    `*` and `?` match within one name, and `**` across folders. A repeated field must repeat its value, and
    case is ignored. A pattern without a field, or with a field whose name is no identifier, raises an
    InputError.
    """
    fields: set[str] = set()
    pieces = []
    for token in re.split(r"(\{[^}]*\}|\*\*/?|[*?])", pattern):
        if not token.startswith("{"):
            pieces.append(_WILDCARDS.get(token, re.escape(token)))
        elif (name := token[1:-1]).isidentifier():
            pieces.append(f"(?P={name})" if name in fields else f"(?P<{name}>[^/]+?)")
            fields.add(name)
        else:
            raise InputError(f"--pattern: {token} is not a field. Name it in one word, as in {{speaker}}.")
    if not fields:
        raise InputError(f"--pattern '{pattern}' has no {{speaker}}. Add it where the speaker's id stands.")
    return re.compile("(?:.*?/)??" + "".join(pieces), re.IGNORECASE)


def other_patterns(paths: Sequence[str], speakers: Sequence[str] | None = None) -> dict[str, list[str]]:
    """Suggest other patterns that match all the paths, each with the speaker that it gives every path.

    No two patterns group the paths alike. None groups them as `speakers` does, which by default are the
    paths' folders. Patterns that only subdivide the current speakers come first, in order of their number of
    ids.

    The candidates take the speaker from one level of folders, from one part of the file name between `_`, `-`
    or spaces, or from the whole name. Each must give at least two speakers.
    """
    present = pd.factorize(np.array(speakers or [p.rpartition("/")[0] for p in paths], object))[0]
    texts = ["{speaker}/" + "*/" * k + "{prompt}" for k in range(min(path.count("/") for path in paths))]
    for mark in "_- ":
        parts = min(path.rpartition("/")[2].count(mark) for path in paths)
        texts += [f"*{mark}" * k + "{speaker}" + f"{mark}*" * (parts - k) for k in range(parts + 1) if parts]
    seen = {present.tobytes()}
    found = []
    for text in [*texts, "{speaker}"]:
        ids = Pattern(text).columns(paths)["speaker"]
        codes, distinct = ids.factorize()
        if len(distinct) > 1 and ids.ne("").all() and codes.tobytes() not in seen:
            seen.add(codes.tobytes())
            mixes = len(np.unique(codes * len(paths) + present)) > len(distinct)
            found.append((mixes, len(distinct), text, ids.tolist()))
    return {text: ids for *_, text, ids in sorted(found)}


def compile_glob(glob: str, flag: str = "--ignore") -> re.Pattern[str]:
    """Compile the glob of a `flag` to a regular expression for the files that it covers.

    It matches a file, or a folder above the file, at any depth. With a leading `/` or `./`, it matches only
    at the top of the corpus.
    """
    anchor = re.match(r"\.?/", glob)
    pieces = ["/?" if anchor else "(?:.*/)?"]
    for token in re.split(r"(\[[^]/]+\]|\*\*/?|[*?])", glob[anchor.end() if anchor else 0 :].rstrip("/")):
        if re.fullmatch(r"\[!?(\w-\w|\w)+\]", token):
            pieces.append(token.replace("!", "^/"))
        else:
            pieces.append(_WILDCARDS.get(token, re.escape(token)))
    try:
        return re.compile("".join(pieces) + "(?:/.*)?", re.IGNORECASE | re.DOTALL)
    except re.error as error:
        raise InputError(f"{flag} '{glob}': {error.msg}. Use *, ?, ** and ranges such as [a-z].") from error


@dataclass(frozen=True)
class ReadingOptions:
    """The options for reading corpora. `tables` are the speaker and prompt tables, which list no takes."""

    pattern: str | None = None
    layout: str | None = None
    encoding: str | None = None
    ignore: Sequence[str] = ()
    tables: Sequence[str] = ()
    need_speakers: bool = True
    will_cut: bool = False


class CorpusFiles:
    """The files of a corpus that is given as a folder, a listing or a DataFrame.

    Paths are full, with forward slashes.

    Attributes:
        audio: The paths of the folder's audio files, in no order until `sort_audio` is called.
        others: Its other files, in order; or the one listing that was given.
        ignored: The files that `--ignore` leaves out.
        listings: Every file whose text was read.
    """

    def __init__(self, given: UPath | pd.DataFrame, options: ReadingOptions) -> None:
        self.frame = given if isinstance(given, pd.DataFrame) else None
        path = locate("DataFrame") if isinstance(given, pd.DataFrame) else given
        text = posix_path(path)
        is_file = not path.is_dir() and bool(stamps([text])[0])
        # A zip file counts as a folder.
        is_zipped = zip_members([f"{text}/"]) and (
            any(files_and_members(text)) or text[-4:].lower() == ".zip"
        )
        if self.frame is None and not (is_file or is_zipped or path.exists()):
            raise InputError(f"{path}: no such file or folder.")
        if fault := zip_fault(text):
            raise InputError(f"{path} is {fault}.")
        self.path = path
        self.tables = options.tables
        self.encoding = options.encoding
        self.need_speakers = options.need_speakers
        self.will_cut = options.will_cut
        self.pattern = Pattern(options.pattern) if options.pattern is not None else None
        self.layout = options.layout
        self.is_folder = self.frame is None and bool(is_zipped or path.is_dir())
        self.root = path if self.is_folder else path.parent
        self.prefix = posix_path(self.root).rstrip("/") + "/"
        self.globs = {g: compile_glob(posix_path(g).removeprefix(self.prefix[:-1])) for g in options.ignore}
        self.used_globs: set[str] = set()
        self.listings: list[str] = []
        self.ignored: list[str] = []
        self.others = [] if self.is_folder or self.frame is not None else [posix_path(path)]
        self.audio = text_column(self._walk(options.tables) if self.is_folder else [])
        self.others.sort()
        if self.is_folder:
            self._skip_exports()

    def _walk(self, tables: Sequence[str]) -> Iterator[str]:
        """Yield the folder's audio files, and append its other files to `ignored` or `others`.

        Audio that `--ignore` matches goes to `ignored` too. The files in `tables` are not added to `others`.
        """
        for name in files_and_members(self.prefix[:-1] or "/"):
            file = self.prefix + name
            if self.globs and self.ignores(file):
                self.ignored.append(file)
            elif is_audio(name):
                yield file
            elif file not in tables:
                self.others.append(file)

    def _skip_exports(self) -> None:
        """Drop from `audio` and `others` the files that `export` wrote inside this corpus.

        An export that stands alone is kept, since it is the corpus.

        Exports are known by their hidden records of files. In an export that stands alone, only the listings
        under `foldN/train` are dropped, since they repeat the other folds.
        """
        places = {folder_of(file) for file in filter_names(self.others, _EXPORTED)}
        places |= {folder_of(place) for place in places if place.startswith(self.prefix)}
        records = [f"{place}/{EXPORT_RECORD}" for place in sorted(places)]
        records = [record for record, stamp in zip(records, stamps(records), strict=True) if stamp]
        lines = ((record, line) for record in records for line in read_text(record, "utf_8").split("\n"))
        written = {folder_of(record) + "/" + line.partition("\t")[0] for record, line in lines}
        if not written:
            return
        audio = self.audio[~among(self.audio, text_column(written))].reset_index(drop=True)
        others = [file for file in self.others if file not in written]
        if len(audio) or filter_names(others, rf"{_EXPORTED}|.*\.parquet"):
            self.audio = audio
            self.others = others
        else:
            # A fold's `train` lists the other folds' takes again.
            again = {file for file in written if re.match(r"(.*/)?fold\d+/train/", self.relative(file))}
            self.others = [file for file in self.others if file not in again]

    def sort_audio(self) -> None:
        """Sort `audio` by path. Only layouts that are read from file names need this, and it costs memory."""
        self.audio = self.audio.sort_values(ignore_index=True)

    @cached_property
    def nearby_audio(self) -> pd.Series:
        """The audio files in the corpus or under the listing's folder, for finding files by name."""
        if self.is_folder or self.frame is not None:
            return self.audio
        return text_column(
            self.prefix + name for name in files_and_members(self.prefix[:-1]) if is_audio(name)
        )

    def ignores(self, path: str) -> bool:
        """Return whether an `--ignore` glob matches the path, and record the globs that do."""
        name = path.removeprefix(self.prefix)
        matching = {glob for glob, expression in self.globs.items() if expression.fullmatch(name)}
        self.used_globs |= matching
        return bool(matching)

    def relative(self, file: str) -> str:
        """Return a path relative to the corpus's folder."""
        return file.removeprefix(self.prefix).removeprefix(path_of(self.prefix))

    def is_delivered(self, folder: str) -> bool:
        """Return whether a folder lies in a zip file or in a delivery, such as `week2`."""
        names = self.relative(f"{folder}/").split("/")
        return bool(IN_ZIP.search(f"{folder}/")) or any(map(DELIVERY.fullmatch, names))

    def text(self, file: str) -> str:
        """Read a text file, and record it in `listings`."""
        self.listings.append(file)
        return read_text(file, self.encoding)

    def texts(self, files: Sequence[str]) -> dict[str, str]:
        """Return the text of each file, and record the files in `listings`.

        Remote files are read in parallel.
        """
        self.listings += files
        texts = map_files(lambda file: read_text(file, self.encoding), files, self.prefix)
        return dict(zip(files, texts, strict=True))


def files_exist(paths: pd.Series) -> Mask:
    """Return a mask of the paths whose files exist.

    Each folder is listed once, which is quicker than asking for each file.

    For audio inside Parquet, only the Parquet file is checked, and not the row.
    """
    paths = per_value(paths, lambda path: path_of(file_of(path)[0]), paths.str.endswith("]"))
    found = among(paths, chain.from_iterable(map(files_in, folders_of(paths))))
    # Some disks take a name in any case, and some folders can be entered and not listed.
    found[~found] = np.fromiter(
        (
            bool(stamp)
            for batch in batches(each(paths[~found]))
            for stamp in stamps(file_of(p)[0] for p in batch)
        ),
        bool,
    )
    return found


def folders_of(paths: pd.Series) -> list[str]:
    """Return the distinct parent folders of the paths, sorted."""
    return sorted({path.rpartition("/")[0] for path in each(paths)})


def files_in(folder: str, suffixes: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the full paths of the files directly in a folder, or nothing if it cannot be listed.

    If lower-case `suffixes` are given, only files that end in one of them are yielded.
    """
    with tolerating(OSError, ValueError):
        if found := zip_members([f"{folder}/"]):
            ((archive, start),) = found.values()
            names = iter(archive.folders.get(start[:-1], []))
        elif "://" in folder:
            place = locate(folder)
            names = (name_of(name) for name in place.fs.ls(place.path, detail=False))
        else:
            names = (entry.name for entry in os.scandir(file_of(folder)[0]) if entry.is_file())
        yield from (f"{folder}/{name}" for name in names if name.lower().endswith(suffixes or ""))


def posix_path(path: UPath | str) -> str:
    """Return a path as text with forward slashes."""
    return str(path).replace(os.sep, "/")


def unzipped(path: str) -> str:
    """Return a path with each zip file in it named as a folder: `ann (1).zip/a.wav` gives `ann/a.wav`."""
    return _ZIP_ENDING.sub("", path) if ".zip" in path.lower() else path


def natural_key(path: str) -> str:
    """Return a key that sorts `week9` before `week10`, and `week9.zip` before `week9 (1).zip`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path).replace(".", "\1")


def shared_start(sequences: Iterable[Sequence[str]]) -> int:
    """Return the length of the longest prefix that all the sequences share."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False)))


def folder_of(file: str) -> str:
    """Return the part of a path before its last slash."""
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    """Return the part of a path after its last slash."""
    return file.rpartition("/")[2]


def filter_names(files: Sequence[str], expression: str) -> list[str]:
    """Return the files whose base name fully matches a regular expression, in any case."""
    match = re.compile(expression, re.IGNORECASE).fullmatch
    return [file for file in files if match(file, file.rfind("/") + 1)]
