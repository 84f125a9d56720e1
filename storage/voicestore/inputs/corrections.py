"""Read tables of corrections, written by `check`, by `audit` or by hand, and find each row's takes."""

import hashlib
import json
import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import Ids, key, tidy
from voicestore.inputs.corpus.listing import span
from voicestore.inputs.tables import Table, number, per_value, read_table, truth

# For each action, the cells that it needs: at least one of each group.
_NEEDS: dict[str, list[tuple[str, ...]]] = {
    "merge": [("speaker",), ("to",)],
    "move": [("path",), ("to",)],
    "cut": [("path",), ("prompt",), ("start",), ("end",)],
    **{action: [("path", "speaker", "id")] for action in ("drop", "keep", "retake")},
}
_ANSWERS = {True: "yes", False: "no", None: ""}
# A spreadsheet may round a time to two decimals.
SAME_TIME = 0.0051
# Release 0.3 wrote this after the id of a row that had been overruled.
OVERRULED_MARK = "-no"


@dataclass(frozen=True)
class Correction:
    """One row of a table of answers.

    Attributes:
        apply: `yes`, `no`, or "" while the row is unanswered.
        action: `merge` gives all takes of `speaker` to `to`, and `move` gives it one take. `drop` leaves a
            take out, `retake` asks for it to be recorded again, and `keep` accepts it. `cut` gives the
            `start` and `end` of a `prompt` in a long recording.
        path: The take's audio file, or the end of its path.
        start: With `end` and `channel`, which take of the file. None stands for all.
        score: The score of the audit that suggested the row. A row that a person added has none.
        prompt: With `speaker` and no `path`, the prompt that the row is about.
        decided: The answer that was in force when voicespace wrote the table.
        id: Links a row that voicespace wrote to its audio, even if the file is renamed.
        answered: When the answer was given in the report, in nanoseconds since 1970.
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
    prompt: str = ""
    decided: str = ""
    id: str = ""
    answered: int | None = None

    @property
    def finding(self) -> tuple[str, str]:
        """The parts of the id of a row of `check`: its take's `finding_id`, and its kind of fault or ""."""
        take, _, fault = self.id.partition("-")
        return take.removesuffix("s"), fault

    @property
    def wording(self) -> str:
        """A hash by which the row is recognised in a later table, whatever its answer.

        It covers the action, speaker, target, path, times to two decimals, channel, note and prompt.
        """
        times = [None if time is None else round(time, 2) for time in (self.start, self.end)]
        cells = [self.action, self.speaker, self.to, self.path, *times, self.channel, self.note]
        return _hash(json.dumps(cells + [self.prompt] * bool(self.prompt)))[:16]


def finding_id(*parts: str) -> str:
    """Return the id of a row of `check`. It begins with a letter, so no spreadsheet takes it for a number.

    The id is `r` and 12 hexadecimal digits of a hash of the parts.
    """
    return f"r{_hash(' '.join(parts))[:12]}"


def without_fault(row_id: str) -> str:
    """Return the `finding_id` in the id of a row of `check`, which may end in `-FAULT` or in `s`."""
    return row_id.partition("-")[0].removesuffix("s")


def anchor(cell: str, take: str) -> str:
    """Return the part of an `audit` row's id that ties one cell, a path or a speaker, to a take's id.

    It is `a`, four hexadecimal digits of a hash of the normalised cell, and `take`. An empty `take` gives "".
    """
    return f"a{_hash(key(cell))[:4]}{take}" if take else ""


def anchored_take(row: Correction, cell: str) -> str:
    """Return the take id that a row's id ties to this cell, or "" if the cell has been edited."""
    prefix = anchor(cell, " ").strip()
    return next((part.removeprefix(prefix) for part in row.id.split() if part.startswith(prefix)), "")


def _hash(text: str) -> str:
    """Return the SHA-256 of the text, in hexadecimal."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True)
class AnswerTable:
    """A file of corrections.

    The keys of `rows` are the file and line. `saved` is the modification time, in nanoseconds since 1970.
    """

    path: UPath
    saved: int
    rows: dict[str, Correction]


def read_answers(path: UPath, encoding: str | None = None) -> AnswerTable:
    """Read a table of corrections, a table of retakes, or rows typed by hand.

    A table with `action` and no `apply` column is answered with yes throughout.

    A table with `retake` and no `action` column is one of retakes, and that column holds its answers. A
    blank, `maybe` or `?` leaves a row unanswered. Raise an InputError if neither column exists, if a row is
    invalid, or if a table with a `suggestion` column has lost its column of answers.
    """
    table = read_table(path, encoding, expect=("action", "retake"), may_be_empty=True)
    if not table.find(["action", "retake"]):
        raise InputError(
            f"{path}: no column is headed action or retake. Its columns are {some(table.headers, 12)}."
        )
    is_retakes = not table.find(["action"])
    answer_column = "retake" if is_retakes else "apply"
    if table.find(["suggestion"]):
        table.require([answer_column])
    columns = {name: table.text([name], "") for name in Correction.__annotations__}
    columns["path"] = table.text(["path", "file"], "")
    columns["apply"] = [_ANSWERS[answer] for answer in table.booleans(answer_column, ("maybe", "?"), "yes")]
    if is_retakes:
        columns |= _retake_columns(table, columns)
    rows = {}
    for row, where in enumerate(map(table.location, range(len(table.lines)))):
        rows[where] = _parse_row({name: cells[row] for name, cells in columns.items()}, where)
    return AnswerTable(path, round(path.stat().st_mtime * 1e6) * 1000, rows)


def _retake_columns(table: Table, columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the columns in which a table of retakes differs from a table of corrections.

    Every action is `retake`, `why` comes from `reason`, and a blank prompt from `text`. In a table of release
    0.3, the yes that voicespace wrote counts as unanswered.
    """
    texts = table.text(["text"], "")
    changed = {
        "action": ["retake"] * len(texts),
        "why": table.text(["reason"], ""),
        "prompt": [prompt or text for prompt, text in zip(columns["prompt"], texts, strict=True)],
        "id": [cell.removesuffix(OVERRULED_MARK) for cell in columns["id"]],
    }
    if table.find(["new"]) and not table.find(["suggestion", "decided"]):
        # Release 0.3 wrote yes in every row, so that yes is not a user's answer.
        changed["decided"] = ["no" * cell.endswith(OVERRULED_MARK) for cell in columns["id"]]
        rows = zip(table.text(["retake"]), columns["apply"], columns["id"], changed["decided"], strict=True)
        changed["apply"] = [
            "" if cell == "yes" and row_id and not was else answer for cell, answer, row_id, was in rows
        ]
    return changed


def _parse_row(cells: dict[str, str], where: str) -> Correction:
    """Check the cells of one row, and return them as a correction.

    A row that is unanswered or names nothing keeps only its action, id and `decided`, and is not checked. An
    unknown action, a bad span or channel, or a yes without the cells in `_NEEDS` raises an InputError that
    begins with `where`.
    """
    answer = cells["apply"]
    action = cells["action"].casefold()
    if not answer or not (action or cells["id"] or cells["path"] or cells["speaker"]):
        return Correction("", action, id=cells["id"], decided=cells["decided"])
    if action not in _NEEDS:
        raise InputError(
            f"{where}: the action is {cells['action'] or 'blank'}. "
            "Write merge, move, drop, keep, retake or cut."
        )
    blank = [" or ".join(names[:2]) for names in _NEEDS[action] if not any(cells[name] for name in names)]
    if answer == "yes" and blank:
        raise InputError(f"{where}: a {action} needs a cell under {' and one under '.join(blank)}.")
    start, end = span(cells["start"], cells["end"], where)
    channel = number(cells["channel"])
    if cells["channel"] and (channel is None or channel < 0 or not channel.is_integer()):
        raise InputError(f"{where}: {cells['channel']} is not a channel. Count channels from 0.")
    return Correction(
        answer,
        action,
        path=cells["path"].replace("\\", "/"),
        start=start if cells["start"] else None,
        end=None if math.isnan(end) else end,
        channel=None if channel is None else int(channel),
        score=number(cells["score"]),
        decided=_ANSWERS[truth(cells["decided"])],
        answered=_nanoseconds(cells["answered"]),
        **{name: cells[name] for name in ("speaker", "to", "why", "note", "prompt", "id")},
    )


def _nanoseconds(cell: str) -> int | None:
    """Return an ISO time with a zone in nanoseconds since 1970, or None if the cell holds anything else."""
    with suppress(ValueError):
        if (time := datetime.fromisoformat(cell)).tzinfo:
            return round(time.timestamp() * 1e6) * 1000
    return None


class TakeFinder:
    """Finds the takes that a row names. Paths are matched by their ends, so a corpus may move.

    Args:
        takes: With the columns `path`, `speaker`, `channel`, `start` and `end`.
        root: A path that matches in full from this folder is preferred to others with the same ending.
    """

    def __init__(self, takes: pd.DataFrame, root: str) -> None:
        self._takes = takes
        self._root = tidy(root).rstrip("/")
        self._channel, self._start, self._end = takes[["channel", "start", "end"]].to_numpy(float).T
        # Reversed and sorted, the paths that share an ending are adjacent.
        paths = per_value(takes.path, _reverse_path).reset_index(drop=True).sort_values()
        self._paths = paths.tolist()
        self._order = paths.index.to_numpy()

    def __call__(self, row: Correction) -> list[int]:
        """Return the positions of a row's takes. They are of several files only if its path is ambiguous.

        The row's start and end, where given, must match within `SAME_TIME`, and its channel must match unless
        the take names none. Of several takes, those of the row's speaker are kept, if there are any. No match
        gives an empty list.
        """
        tail = re.sub(r"^(\.{0,2}/)+", "", row.path)
        found = self._find(f"{self._root}/{tail}", row, "\0") or self._find(tail, row, "\U0010ffff")
        if len(found) > 1 and row.speaker:
            speakers = self._takes.speaker.iloc[found].tolist()
            meant = Ids(speakers).candidates(row.speaker)
            found = [k for k, speaker in zip(found, speakers, strict=True) if speaker in meant] or found
        return found

    def _find(self, ending: str, row: Correction, limit: str) -> list[int]:
        """Return the positions of the takes that match the row's times and channel, and this path ending.

        `limit` bounds the search among the sorted, reversed paths. NUL matches only the whole path, and the
        highest code point matches any path with this ending.
        """
        first, last = (bisect_left(self._paths, _reverse_path(ending) + rest) for rest in ("", limit))
        found = self._order[first:last]
        for times, time in ((self._start, row.start), (self._end, row.end)):
            if time is not None:
                found = found[np.abs(times[found] - time) < SAME_TIME]
        if row.channel is not None:
            found = found[(self._channel[found] < 0) | (self._channel[found] == row.channel)]
        return sorted(found.tolist())


def _reverse_path(path: str) -> str:
    """Return a tidied path backwards, with a final slash, so that endings can be searched as prefixes."""
    return tidy(path).lstrip("/")[::-1] + "/"


def merged_ids(merges: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Map each merged id to its final id, given pairs of (speaker, target).

    Chains of merges are followed. A merge that would close a cycle is ignored.
    """
    under: dict[str, str] = {}

    def final(name: str) -> str:
        while name in under:
            name = under[name]
        return name

    for speaker, to in merges:
        if (old := final(speaker)) != (new := final(to)):
            under[old] = new
    return {name: final(name) for name in under}
