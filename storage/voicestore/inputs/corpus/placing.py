"""The columns of a manifest that say where in its file an utterance is: its times and its channel."""

import math
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from voicestore.errors import InputError
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.inputs.corpus.utterances import time_of
from voicestore.inputs.tables import TextTable, number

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
    values: list[float | None]


def places_audio(header: str) -> bool:
    return bool(_HEADER.fullmatch(_letters(header)))


def channel_of(cell: str, where: str) -> int | None:
    if not cell:
        return None
    value = _SIDES.get(cell.lower(), number(cell))
    if value is None or value < 0 or value % 1 != 0:
        raise InputError(f"{where}: {cell} is not one channel. Count channels from 0.")
    return int(value)


def spans(table: TextTable, paths: Sequence[str]) -> list[tuple[float, float]]:
    """Each row's start and end in seconds, whatever the table calls them and in whatever unit."""
    columns = _columns(table)
    start, end, duration = (columns.get(role) for role in ("start", "end", "duration"))
    if duration and not start and not end and not _cuts_short(duration, paths):
        duration = None
    if not (start or end or duration):
        return [(0.0, math.nan)] * len(paths)
    if start and end and duration:
        _check_thousands(table, start, end, duration, paths)
    unit = _unit(table, start, end, duration, paths)
    rates: dict[str, int] = {}

    def seconds(column: _Column | None, k: int, unit: str) -> float | None:
        if column is None or (value := column.values[k]) is None or value == -1:
            return None
        if (column.unit or unit) == "samples":
            return value / (rates.get(paths[k]) or rates.setdefault(paths[k], _rate(paths[k])))
        return value / 1000 if (column.unit or unit) == "ms" else value

    found = []
    for k, line in enumerate(table.lines):
        first, last = seconds(start, k, unit) or 0.0, seconds(end, k, unit)
        # To SpeechBrain, a stop that equals the start is the file's end.
        if last == first and end and end.header.lower() == "stop":
            last = None
        elif last is None and not end and (length := seconds(duration, k, unit)):
            last = round(first + length, 9)
        if first < 0 or (last is not None and last <= first):
            raise InputError(f"{table.path}, line {line}: a span cannot run from {first:g} to {last} s.")
        found.append((first, math.nan if last is None else last))
    return found


def _letters(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _columns(table: TextTable) -> dict[str, _Column]:
    """The columns of times, by their role."""
    found: dict[str, list[tuple[int, str]]] = {}
    for k, header in enumerate(table.header):
        # `from` may as well be a town.
        is_time = header.lower() not in ("from", "to") or table.rows[0][k][:1].isdigit()
        if (match := _HEADER.fullmatch(_letters(header))) and is_time and any(row[k] for row in table.rows):
            role = next(role for role in _ROLES if match[role])
            unit = "samples" if match["leading"] else next((unit for unit in _UNITS if match[unit]), "")
            found.setdefault(role, []).append((k, unit))
    # An offset is where an utterance starts, except to phoneticians, for whom it follows the onset.
    if offsets := found.pop("offset", None):
        follows = any("onset" in table.header[k].lower() for k, _ in found.get("start", []))
        found.setdefault("end" if follows else "start", []).extend(offsets)
    columns = {}
    for role, candidates in found.items():
        k, unit = min(
            candidates, key=lambda candidate: ["s", "ms", "samples", "", "other"].index(candidate[1])
        )
        only_describes = role == "duration" and ("start" not in found or "end" in found)
        cells = [row[k] for row in table.rows]
        if only_describes and (unit == "other" or any(cell and number(cell) is None for cell in cells)):
            continue
        if (
            len(twins := [table.header[j] for j, other in candidates if other == unit]) > 1
            and not only_describes
        ):
            raise InputError(f"{table.path}: both {twins[0]} and {twins[1]} give the {role}. Rename one.")
        if unit == "other":
            raise InputError(
                f"{table.path}: {table.header[k]} is in an unknown unit. Give seconds, as {role}."
            )
        where = f"{table.path}, column {table.header[k]}, line"
        values = [
            time_of(cell, f"{where} {n}") if cell else None
            for cell, n in zip(cells, table.lines, strict=True)
        ]
        columns[role] = _Column(table.header[k], unit, values)
    return columns


def _sample(paths: Sequence[str]) -> range:
    return range(0, len(paths), len(paths) // _FILES_LOOKED_AT + 1)


def _rate(path: str) -> int:
    try:
        return audio.probe(Clip(path, end=0.0)).rate
    except BadAudio:
        return 16000  # The file will be left out, for its own reason, when it is read.


def _cuts_short(duration: _Column, paths: Sequence[str]) -> bool:
    """Whether durations without a start are less than their files', and not just those, rounded."""
    if duration.unit == "samples" or not re.match("dur", duration.header, re.IGNORECASE):
        return False
    for k in _sample(paths):
        if (value := duration.values[k]) and (whole := audio.stated_seconds(paths[k])):
            stated = value / 1000 if duration.unit == "ms" else value
            if stated < whole - (1.0 if stated.is_integer() else 0.1):
                return True
    return False


def _check_thousands(
    table: TextTable, start: _Column, end: _Column, duration: _Column, paths: Sequence[str]
) -> None:
    """A spreadsheet shows sample 16000 as 16,000 or 16.000, which read as 16. The duration tells."""
    first, last, said = (column.values[0] or 0.0 for column in (start, end, duration))
    cell = table.require([end.header])[0]
    if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) or math.isclose(last - first, said, rel_tol=0.02):
        return
    if math.isclose(1000 * (last - first) / _rate(paths[0]), said, rel_tol=0.02):
        raise InputError(
            f"{table.path}, line {table.lines[0]}: in {cell}, the mark may be for decimals or thousands. "
            f"Write {start.header} and {end.header} without thousands marks."
        )


def _unit(
    table: TextTable,
    start: _Column | None,
    end: _Column | None,
    duration: _Column | None,
    paths: Sequence[str],
) -> str:
    """The unit of the columns that name none: seconds, unless they hold whole numbers too large for that."""
    until = end or duration
    plain = [column for column in (start, until) if column and not column.unit]
    values = [value for column in plain for value in column.values if value and value > 0]
    if not values or not all(value.is_integer() for value in values) or statistics.median(values) < 100:
        return "s"
    if stated := next((column.unit for column in (start, end) if column and column.unit), ""):
        return stated
    votes = []
    for k in _sample(paths):
        first, last, said = ((column and column.values[k]) or 0.0 for column in (start, end, duration))
        votes.append(_vote(paths[k], first, last or first + said, said if last else 0.0))
    if decided := [vote for vote in votes if vote]:
        return statistics.mode(decided)
    # SpeechBrain's own columns count samples.
    if end and end.header.lower() == "stop" and table.find(["wav"]) is not None:
        return "samples"
    names = " and ".join(column.header for column in plain)
    raise InputError(
        f"{table.path}: {names} are too large to be seconds. Put the unit in the header, as in "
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
