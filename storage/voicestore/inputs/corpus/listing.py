"""A corpus's list of takes, and the subsets that it comes in."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import key
from voicestore.inputs.corpus.source import CorpusFiles, unzipped
from voicestore.inputs.speakers import Cells
from voicestore.inputs.tables import (
    Mask,
    each,
    name_key,
    number,
    per_value,
    release_memory,
    repeat_text,
    text_column,
)

# Each column that every listing has, and its default value.
_DEFAULTS: dict[str, str | np.generic] = {
    "speaker": "",
    "path": "",
    "name": "",
    "prompt": "",
    "text": "",
    "channel": np.int16(-1),
    "start": np.float64(0),
    "end": np.float64("nan"),
    # With several corpora, the name of the take's corpus.
    "corpus": "",
    # The speaker's id in the corpus's own files, if `speaker` has since been changed.
    "filed_as": "",
}
TAKE_COLUMNS = tuple(_DEFAULTS)

_Texts = pd.Series | Iterable[str]

SUBSET = "subset"

# Each group captures what the spellings of one role have in common.
_ROLE = (
    r"(train)(?:ing)?|(test)(?:ing)?|(dev)(?:el(?:opment)?)?|(val)(?:id(?:ation)?)?|(eval)(?:uation)?"
    r"|fold[_ -]?(\d+)"
)
_IN_NAME = re.compile(rf"(?<![a-z])(?:{_ROLE})(?:[_-](?:clean|other)(?:-\d+)?)?(?![a-z])", re.IGNORECASE)


def take_frame(
    own: Mapping[str, _Texts] | None = None, /, **columns: _Texts | ArrayLike | None
) -> pd.DataFrame:
    """Build a table of takes from some of `TAKE_COLUMNS`, followed by the user's `own` columns of text.

    Columns that are not given get default values.

    A take is one span of one channel by one speaker. See `Clip` for the path, the channel and the times.

    `path` sets the number of rows, and keywords outside `TAKE_COLUMNS` are ignored. An own column gets a
    trailing `_` if its name is taken or is `reason`.
    """

    def text(values: _Texts) -> pd.Series:
        return values.reset_index(drop=True) if isinstance(values, pd.Series) else text_column(values)

    frame = {"path": text(columns.get("path", []))}  # type: ignore[arg-type]
    for name, default in _DEFAULTS.items():
        values = columns.get(name)
        count = len(frame["path"])
        if name in frame:
            continue
        if isinstance(default, str):
            frame[name] = repeat_text(default, count) if values is None else text(values)  # type: ignore[arg-type]
        else:
            frame[name] = pd.Series(np.full(count, default if values is None else values, default.dtype))
    frame = {name: frame[name] for name in TAKE_COLUMNS}
    for header, cells in (own or {}).items():
        frame[header + "_" * (header in frame or header == "reason")] = text(cells)
    return pd.DataFrame(frame, copy=False)


def stack_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the rows of tables. A column that a table lacks is filled with ""."""
    names = list(dict.fromkeys(name for frame in frames for name in frame.columns))
    filled = [f.assign(**{name: repeat_text("", len(f)) for name in names if name not in f}) for f in frames]
    return pd.concat(filled, ignore_index=True)[names]


@dataclass
class Listing:
    """The takes and speaker attributes that a corpus's files list, before any audio is read.

    Attributes:
        takes: `TAKE_COLUMNS`, and then the user's own columns.
        left_out: The takes that the listing alone rules out: `TAKE_COLUMNS` and the `reason`.
        dropped: The paths of the takes that a person has dropped. It is no error if they cannot be read.
        skipped: Files that are not meant to be used, by the reason. Unlike `left_out`, they are no failures.
        attributes: The speaker table.
        absent: The ids in the user's speaker tables that have no file in the corpus.
        listings: Every listing, text and table that was read.
        roots: The folder of each corpus, by its name in the column `corpus`.
        subset: For one part of a corpus, its name, such as `train`.
        doubts: If long recordings were cut, why each take's cut is doubtful, or "".
    """

    layout: str
    root: UPath
    takes: pd.DataFrame = field(default_factory=take_frame)
    left_out: pd.DataFrame = field(default_factory=lambda: take_frame().assign(reason=text_column([])))
    dropped: pd.Series = field(default_factory=lambda: text_column([]))
    skipped: dict[str, pd.Series] = field(default_factory=dict)
    attributes: Cells = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)
    listings: list[str] = field(default_factory=list)
    roots: dict[str, UPath] = field(default_factory=dict)
    subset: str = ""
    doubts: pd.Series | None = None

    @property
    def speakers(self) -> list[str]:
        """The distinct speaker ids, sorted."""
        return sorted(self.takes.speaker.unique().tolist())

    @property
    def columns(self) -> list[str]:
        """The names of the user's own columns."""
        return [name for name in self.takes.columns if name not in TAKE_COLUMNS]

    def keep(self, rows: NDArray[np.intp]) -> None:
        """Keep only the takes at these positions, in this order.

        One column is copied at a time, so that memory use does not double.
        """
        before = self.takes.copy(deep=False)
        self.takes = take_frame()
        kept = {}
        # The paths and speakers, which are the largest, come last.
        for name in before.columns[::-1]:
            column = before.pop(name).array
            places = rows
            if name == "speaker":
                # An id may be a hash of 128 letters, so ids are copied from the distinct values.
                codes, column = column.factorize()
                places = codes[rows]
            elif column.dtype == "str":
                # Arrow would join the chunks itself, but then hold three copies at once.
                column = pd.array(pa.chunked_array(pa.array(column)).combine_chunks(), "str")
            release_memory()
            kept[name] = column.take(places)
        self.takes = pd.DataFrame(dict(reversed(kept.items())), copy=False)

    def remove(self, which: Mask | pd.Series) -> None:
        """Remove the marked takes."""
        if np.any(which):
            self.keep(np.flatnonzero(~which))

    def leave_out(self, which: Mask | pd.Series, reason: str | pd.Series) -> None:
        """Move the marked takes to `left_out`, with a reason.

        A Series of reasons has the index of `takes`.
        """
        if (which := np.asarray(which)).any():
            gone = self.takes.loc[which, list(TAKE_COLUMNS)].assign(reason=reason)
            self.left_out = pd.concat([self.left_out, gone], ignore_index=True)
            self.remove(which)

    def sort(self) -> None:
        """Sort the takes in place by speaker, path, start, channel and name."""
        takes = self.takes
        keys = {"speaker": takes.speaker.factorize(sort=True)[0], "path": takes.path, "start": takes.start}
        keys |= {"channel": takes.channel.clip(0), "name": takes.name}
        order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
        del takes, keys
        self.keep(order.to_numpy().astype(np.intp))

    def add_texts(self, texts: pd.Series) -> None:
        """Fill in the text of each take that has none, from a column with a row for each take."""
        self.takes["text"] = self.takes.text.where(self.takes.text != "", texts)

    def name_prompts(self) -> None:
        """Give each take without a prompt its normalised text as its prompt."""
        unnamed = self.takes.prompt == ""
        named = per_value(self.takes.text, words, unnamed)
        self.takes["prompt"] = named if unnamed.all() else named.where(unnamed, self.takes.prompt)

    def describe(self, cells: Cells) -> list[str]:
        """Merge columns into the speaker attributes. New values replace old ones, unless they are empty.

        Headers are matched in any case, and the column takes the new spelling. Return the speaker and the
        header of each value that was replaced.
        """
        replaced = []
        for header, column in cells.items():
            earlier = next((name for name in self.attributes if name_key(name) == name_key(header)), header)
            known = self.attributes.pop(earlier, {})
            merged = self.attributes[header] = (
                column | known | {name: cell for name, cell in column.items() if cell}
            )
            replaced += [
                f"{name} {header}" for name, cell in known.items() if key(cell) not in ("", key(merged[name]))
            ]
        return replaced

    def skip(self, reason: str, paths: pd.Series) -> None:
        """Record these paths in `skipped` under the reason. The takes are not changed."""
        if len(paths):
            self.skipped[reason] = pd.concat([self.skipped.get(reason), paths], ignore_index=True)


def stem(path: str) -> str:
    """Return a path's file name without its extension. Either kind of slash separates folders."""
    name = path.rpartition("/")[2].rpartition("\\")[2]
    return name.rpartition(".")[0] or name


class _Spacing(dict[int, str]):
    """A table for `str.translate` that keeps letters and digits, drops apostrophes, and blanks the rest."""

    def __missing__(self, code: int) -> str:
        kept = unicodedata.category(chr(code))[0] in "LMN"
        return self.setdefault(code, chr(code) if kept else "" if chr(code) in "'’" else " ")


_SPACING = _Spacing()
_ASCII_SPACING = bytes(ord(_SPACING[code].lower() or " ") for code in range(128)) * 2


def words(text: str) -> str:
    """Return a text in lower case and without punctuation, with single spaces between its words."""
    if text.isascii():
        return " ".join(text.encode().translate(_ASCII_SPACING, b"'").decode().split())
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_SPACING).split())


def span(start: str, end: str, where: str) -> tuple[float, float]:
    """Parse the start and end cells of a span as seconds.

    A blank start is 0. A blank end, or -1, is NaN, which stands for the end of the file.

    A negative start, or an end that is not after the start, raises an InputError that begins with `where`.
    """
    first, last = time_of(start or "0", where), time_of(end or "-1", where)
    if first < 0 or (last <= first and last != -1):
        raise InputError(f"{where}: a span cannot run from {start} to {end} s.")
    return first, math.nan if last == -1 else last


def time_of(cell: str, where: str) -> float:
    """Parse a cell as seconds. It may be a number, or hours:minutes:seconds.

    `minutes:seconds` is accepted too. Anything else raises an InputError that begins with `where`.
    """
    if cell.replace(".", "", 1).isdecimal() and len(cell) < 30:
        return float(cell)
    parts = [number(part) for part in cell.split(":")]
    if None in parts or len(parts) > 3 or math.inf in parts:
        raise InputError(f"{where}: {cell} is not a time. Give seconds, or hours:minutes:seconds.")
    return sum((part or 0) * 60**power for power, part in enumerate(reversed(parts)))


def is_subset(folder: str) -> bool:
    """Return whether a folder's name is that of a subset, such as `train`, `dev-clean` or `test_eval92`.

    The name must contain train, test, dev, val, eval, a longer form such as `validation`, or `fold` and a
    number, as a word of its own and in any case.
    """
    return bool(_IN_NAME.search(folder))


def subset_of_listing(relative: str) -> str:
    """Return the subset, such as `train`, in a listing's file name or nearest folder name, or else "".

    The file name is tried first. The result is in lower case, and is the whole name if it comes from a
    folder.
    """
    *folders, name = unzipped(relative).split("/")
    if matches := list(_IN_NAME.finditer(name)):
        return name[matches[0].start() : matches[-1].end()].lower()
    return next(filter(is_subset, reversed(folders)), "").lower()


def mark_subsets(corpus: Listing, subsets: pd.Series) -> None:
    """Add a `subset` column to the takes, if there are several subsets and no such column yet."""
    if len(set(subsets.unique()) - {""}) > 1 and SUBSET not in map(name_key, corpus.columns):
        corpus.takes[SUBSET] = subsets


def mark_subset_folders(corpus: Listing, source: CorpusFiles) -> None:
    """Add a `subset` column from folder names such as `train`, if every take lies under such a folder.

    A take's subset is the outermost such folder inside the corpus, in lower case. A folder that is named as
    the take's speaker does not count. Nothing is added if there is only one subset, or if the column exists.
    """
    found = []
    for path, speaker in zip(each(corpus.takes.path), each(corpus.takes.speaker), strict=True):
        folders = (name for name in unzipped(source.relative(path)).split("/")[:-1] if name != speaker)
        if not (folder := next(filter(is_subset, folders), "")):
            return
        found.append(folder.lower())
    mark_subsets(corpus, text_column(found))


def join_parts(source: CorpusFiles, parts: Sequence[Listing]) -> Listing:
    """Concatenate the listings of one corpus's parts, and mark each take's subset.

    A take that several parts list is kept once, unless the parts have different roles, such as train and
    test. That is a leak, which `audit` can report only if it sees both rows.

    Such repeats get a warning. Left-out takes and speaker attributes are merged too. A single part is
    returned with only its root changed.
    """
    if len(parts) == 1:
        return replace(parts[0], root=source.root)
    # `all.csv` beside `train.csv` and `test.csv` adds only what they lack.
    parts = sorted(parts, key=lambda part: not part.subset)
    corpus = Listing(" + ".join(dict.fromkeys(part.layout for part in parts)), source.root)
    corpus.takes = stack_frames([part.takes for part in parts])
    corpus.left_out = stack_frames([part.left_out for part in parts])
    for part in parts:
        corpus.describe(part.attributes)
        corpus.notices += part.notices

    takes = corpus.takes
    sizes = [len(part.takes) for part in parts]
    roles = [_role(part.subset) for part in parts]
    rows = takes[["speaker", "path", "start", "end"]].assign(
        channel=takes.channel.clip(0), part=np.repeat(range(len(parts)), sizes), role=np.repeat(roles, sizes)
    )[takes.path.duplicated(keep=False)]
    place = ["speaker", "path", "channel", "start", "end"]
    in_any, in_role = (
        rows.part != rows.groupby(by, dropna=False).part.transform("first")
        for by in (place, [*place, "role"])
    )
    again = in_role | (in_any & (rows.role == ""))
    if len(leaked := rows.path[in_any & ~again]):
        names = some(map(source.relative, leaked), 3)
        corpus.notices.append(f"These recordings are listed in more than one subset: {names}.")
    kept = np.flatnonzero(~takes.index.isin(rows.index[again]))
    del takes
    corpus.keep(kept)
    subsets = text_column(part.subset for part in parts).take(np.repeat(range(len(parts)), sizes)[kept])
    mark_subsets(corpus, subsets.reset_index(drop=True))
    return corpus


def _role(subset: str) -> str:
    """Return what a subset is for: `train` for both `training` and `train-clean-100`, or "" if unknown."""
    return " ".join("".join(groups) for groups in _IN_NAME.findall(subset.lower()))
