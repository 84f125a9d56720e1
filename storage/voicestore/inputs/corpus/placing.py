"""The columns of a manifest that say where in its file an utterance is: its times and its channel."""

import math
import re
import statistics
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from voicestore.errors import InputError
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.inputs.columns import tidied
from voicestore.inputs.corpus.utterances import time_of
from voicestore.inputs.tables import Table, fold, number, parse_numbers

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
_HEADER = re.compile(
    rf"(?:segment|seg|utterance|utt|speech|audio|clip|time|t|(?P<leading>sample))?"
    rf"(?:{'|'.join(f'(?P<{role}>{names})' for role, names in _ROLES.items())})(?:time|timestamp)?"
    rf"(?:(?:in)?(?:{'|'.join(f'(?P<{unit}>{names})' for unit, names in _UNITS.items())}))?"
)
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_FILES_LOOKED_AT = 200
_LONGEST_USUAL_SECONDS = 600


class _Column(NamedTuple):
    header: str
    unit: str
    values: NDArray[np.float64]  # NaN for an empty cell.


def places_audio(header: str) -> bool:
    return bool(_HEADER.fullmatch(_letters(header)))


def channel_of(cell: str, where: str) -> int:
    """Counted from 0; -1 for an empty cell."""
    if not cell:
        return -1
    value = _SIDES.get(cell.lower(), number(cell))
    if value is None or not 0 <= value < 2**15 or value % 1 != 0:
        raise InputError(f"{where}: {cell} is not one channel. Count channels from 0.")
    return int(value)


def pop_channels(table: Table) -> NDArray[np.int_] | None:
    if (cells := table.pop(CHANNEL)) is None:
        return None
    codes, distinct = cells.factorize()
    firsts = np.unique(codes, return_index=True)[1]
    return np.array([channel_of(c, table.place(k)) for c, k in zip(distinct, firsts, strict=True)], int).take(
        codes
    )


def pop_spans(
    table: Table, paths: pd.Series, *, is_speechbrain: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each row's start and end in seconds, whatever the table calls them and in whatever unit."""
    columns = _time_columns(table)
    start, end, duration = (columns.get(role) for role in ("start", "end", "duration"))
    if duration and not start and not end and not _cuts_short(duration, paths):
        duration = None
    if start and end and duration:
        _check_thousands(table, start, end, duration, paths)
    unit = _unit(table, start, end, duration, paths, is_speechbrain)
    used = [column.header for column in (start, end or duration) if column]
    spent = [
        header
        for header in table.cells.columns
        if header in used or fold(header) in ("start", "end", "duration")
    ]
    table.cells = table.cells.drop(columns=spent)

    def seconds(column: _Column | None) -> NDArray[np.float64]:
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
        raise InputError(f"{table.place(k)}: a span cannot run from {first[k]:g} to {last[k]:g} s.")
    return first, last


def _letters(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _time_columns(table: Table) -> dict[str, _Column]:
    """Return the columns of times, by their role."""
    found: dict[str, list[tuple[str, str]]] = {}
    for header in table.cells.columns:
        if not (match := _HEADER.fullmatch(_letters(header))) or (
            table.exact and fold(header) not in ("start", "end")
        ):
            continue
        cells = table.cells[header] = tidied(table.cells[header])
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


def _sample(paths: pd.Series) -> range:
    return range(0, len(paths), len(paths) // _FILES_LOOKED_AT + 1)


def _row(k: int, *columns: _Column | None) -> list[float]:
    """The values of one row, with 0 for those that are missing."""
    return [float(np.nan_to_num(column.values[k])) if column else 0.0 for column in columns]


def _rate(path: str) -> int:
    try:
        return audio.probe(Clip(path, end=0.0)).rate
    except BadAudio:
        return 16000  # The file will be left out, for its own reason, when it is read.


def _cuts_short(duration: _Column, paths: pd.Series) -> bool:
    """Whether durations without a start are less than their files', and not just those, rounded."""
    if duration.unit == "samples" or not re.match("dur", duration.header, re.IGNORECASE):
        return False
    for k in _sample(paths):
        if (value := float(duration.values[k])) > 0 and (whole := audio.stated_seconds(paths[k])):
            stated = value / 1000 if duration.unit == "ms" else value
            if stated < whole - (1.0 if stated.is_integer() else 0.1):
                return True
    return False


def _check_thousands(table: Table, start: _Column, end: _Column, duration: _Column, paths: pd.Series) -> None:
    """A spreadsheet shows sample 16000 as 16,000 or 16.000, which read as 16. The duration tells."""
    first, last, said = _row(0, start, end, duration)
    cell = table.cells[end.header].iloc[0]
    if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) or math.isclose(last - first, said, rel_tol=0.02):
        return
    if math.isclose(1000 * (last - first) / _rate(paths[0]), said, rel_tol=0.02):
        raise InputError(
            f"{table.place(0)}: in {cell}, the mark may be for decimals or thousands. "
            f"Write {start.header} and {end.header} without thousands marks."
        )


def _unit(
    table: Table,
    start: _Column | None,
    end: _Column | None,
    duration: _Column | None,
    paths: pd.Series,
    is_speechbrain: bool,
) -> str:
    """The unit of the columns that name none: seconds, unless they hold whole numbers too large for that."""
    until = end or duration
    plain = [column for column in (start, until) if column and not column.unit]
    values = np.concatenate([[], *(column.values[column.values > 0] for column in plain)])
    if not len(values) or (values % 1).any() or np.median(values) < 100:
        return "s"
    if stated := next((column.unit for column in (start, end) if column and column.unit), ""):
        return stated
    votes = []
    for k in _sample(paths):
        first, last, said = _row(k, start, end, duration)
        votes.append(_vote(paths[k], first, last or first + said, said if last else 0.0))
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


def _vote(path: str, first: float, last: float, duration: float) -> str:
    """The unit in which one span fits its file and lasts its duration; "" if that leaves it open."""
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
