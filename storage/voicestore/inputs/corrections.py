"""The table of corrections that `audit` suggests and a person edits, and how its rows name takes."""

import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError
from voicestore.ids import Ids, key, tidy
from voicestore.inputs.corpus.utterances import span
from voicestore.inputs.tables import number, read_table

_NEEDS = {"merge": ("speaker", "to"), "move": ("path", "to"), "drop": ("path",)}
# A spreadsheet may turn the answers into booleans.
ANSWERS = {
    **dict.fromkeys(("yes", "y", "x", "true", "1"), "yes"),
    **dict.fromkeys(("no", "n", "false", "0"), "no"),
    **dict.fromkeys(("maybe", "?"), "maybe"),
}
# A spreadsheet may round a time to two decimals.
_SAME_TIME = 0.0051


@dataclass(frozen=True)
class Correction:
    """One row of the table. The fields are its columns, in order.

    Attributes:
        apply: `yes`; `no`, which `audit` remembers; or `maybe`, which does nothing.
        action: `merge` gives all takes of `speaker` to `to`, `move` gives it one take, `drop` leaves one out.
        path: The take's audio file, relative to the corpus.
        start: With `end` and `channel`, which take of the file. None stands for all.
        score: That of the audit which suggested the row. A row that a person added has none.
    """

    apply: str
    action: str
    speaker: str = ""
    to: str = ""
    path: str = ""
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    score: float | None = None
    why: str = ""
    note: str = ""


def read_corrections(path: UPath, encoding: str | None = None) -> dict[str, Correction]:
    """The table's rows, each under its file and line. Without an `apply` column, every row applies."""
    table = read_table(path, encoding, expect=("action",), may_be_empty=True)
    table.require(["action"])
    columns = {
        name: table.column([name]) or ["yes" if name == "apply" else ""] * len(table.rows)
        for name in Correction.__annotations__
    }
    places = [f"{path}, line {line}" for line in table.lines]
    return {
        where: _row({name: _unguarded(cells[k]) for name, cells in columns.items()}, where)
        for k, where in enumerate(places)
    }


def _unguarded(cell: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from reading it as a formula or a number."""
    return re.sub(r"^'(?=[-=+@\d])", "", cell)


def _row(cells: dict[str, str], where: str) -> Correction:
    answer, action = ANSWERS.get(key(cells["apply"])), cells["action"].casefold()
    if answer is None:
        raise InputError(f"{where}: apply is {cells['apply'] or 'blank'}. Write yes, no or maybe.")
    if action not in _NEEDS:
        raise InputError(f"{where}: the action is {cells['action'] or 'blank'}. Write merge, move or drop.")
    if answer == "yes" and (blank := [name for name in _NEEDS[action] if not cells[name]]):
        raise InputError(f"{where}: a {action} needs a cell under {' and one under '.join(blank)}.")
    start, end = span(cells["start"], cells["end"], where)
    channel = number(cells["channel"])
    if cells["channel"] and (channel is None or channel < 0 or not channel.is_integer()):
        raise InputError(f"{where}: {cells['channel']} is not a channel. Count channels from 0.")
    return Correction(
        answer,
        action,
        cells["speaker"],
        cells["to"],
        cells["path"].replace("\\", "/"),
        start if cells["start"] else None,
        None if math.isnan(end) else end,
        None if channel is None else int(channel),
        number(cells["score"]),
        cells["why"],
        cells["note"],
    )


class TakeFinder:
    """Finds the takes that a row names. Paths are matched by their ends, so a corpus may move.

    Args:
        takes: With the columns `path`, `speaker`, `channel`, `start` and `end`.
        root: A path that is whole from this folder on is preferred to any other with that end.
    """

    def __init__(self, takes: pd.DataFrame, root: str) -> None:
        self._takes, self._root = takes, tidy(root).rstrip("/")
        self._channel, start, self._end = (takes[name].to_numpy() for name in ("channel", "start", "end"))
        # Written backwards and sorted, the paths that have one end stand together.
        file, paths = takes.path.factorize()
        rank, files = pd.Series(map(_backwards, paths)).factorize(sort=True)
        self._files = list(map(str, files.tolist()))
        self._order = np.lexsort((start, rank[file]))
        self._bounds = np.searchsorted(rank[file][self._order], np.arange(len(files) + 1))
        self._starts = start[self._order]

    def __call__(self, row: Correction) -> list[int]:
        """Positions among the takes. They are of several files only if the row's path is ambiguous."""
        tail = re.sub(r"^(\.{0,2}/)+", "", row.path)
        at_root = bisect_left(self._files, whole := _backwards(f"{self._root}/{tail}"))
        found = self._in_file(at_root, row) if self._files[at_root : at_root + 1] == [whole] else []
        first, last = (bisect_left(self._files, _backwards(tail) + rest) for rest in ("", "\U0010ffff"))
        found = found or [k for file in range(first, last) for k in self._in_file(file, row)]
        if len(found) > 1 and row.speaker:
            speakers = self._takes.speaker.iloc[found].tolist()
            meant = Ids(speakers).candidates(row.speaker)
            found = [k for k, speaker in zip(found, speakers, strict=True) if speaker in meant] or found
        return sorted(found)

    def _in_file(self, file: int, row: Correction) -> list[int]:
        first, last = self._bounds[file : file + 2]
        if row.start is not None:
            near = [row.start - _SAME_TIME, row.start + _SAME_TIME]
            first, last = first + np.searchsorted(self._starts[first:last], near)
        found: NDArray[np.intp] = self._order[first:last]
        if row.end is not None:
            found = found[np.abs(self._end[found] - row.end) < _SAME_TIME]
        if row.channel is not None:
            found = found[(self._channel[found] < 0) | (self._channel[found] == row.channel)]
        return list(found.tolist())


def _backwards(path: str) -> str:
    return tidy(path).lstrip("/")[::-1] + "/"


def merged_ids(merges: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The id that each merged id ends under, through chains and whatever circles they make."""
    under: dict[str, str] = {}

    def final(name: str) -> str:
        while name in under:
            name = under[name]
        return name

    for speaker, to in merges:
        if (old := final(speaker)) != (new := final(to)):
            under[old] = new
    return {name: final(name) for name in under}
