"""The tables and summaries in which commands give their results, and how each kind of result is reported."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace import commands
from voicestore.store.schema import MADE_BY


@dataclass(frozen=True)
class Table:
    """A table for the terminal, the report or a CSV file. A column named `X ±` holds column X's margins."""

    name: str
    title: str
    frame: pd.DataFrame
    digits: int = 1

    def shown(self, most: int) -> pd.DataFrame:
        """Return the first `most` rows as formatted text, with each margin joined to its value."""
        cells = self.frame.head(most).map(self._text)
        for column in [str(name) for name in cells.columns if str(name).endswith(" ±")]:
            margins = cells.pop(column)
            cells[column[:-2]] += margins.map(lambda text: "" if text == "–" else f" ± {text}")
        return cells

    @property
    def numeric(self) -> list[bool]:
        """Whether each displayed column is numeric."""
        return [pd.api.types.is_numeric_dtype(self.frame[column]) for column in self.shown(1)]

    def _text(self, cell: Any) -> str:
        """Format one cell: a float to the table's digits, or a dash if it is not finite."""
        if isinstance(cell, float):
            return f"{cell:.{self.digits}f}" if np.isfinite(cell) else "–"
        return str(cell)


def marked(title: str, result: xr.Dataset) -> str:
    """Return the title, with "(synthetic)" added if the result comes from a synthetic corpus."""
    return f"{title} (synthetic)" if result.attrs.get("synthetic") else title


def ruled_columns(result: xr.Dataset) -> list[str]:
    """Return the columns that a split or selection matches, balances or has a quota for."""
    options = result.attrs["options"]
    limited = (quota[0] for _, quota in stored_quotas(result))
    return [*(options.get("match") or ()), *(options.get("balance") or ()), *limited]


def stored_quotas(result: xr.Dataset) -> list[tuple[str, list[Any]]]:
    """Return each quota of a split or selection: its panel, or "" for all, and the fields of `Quota`."""
    quotas = result.attrs["options"].get("quotas") or ()
    return [each if result.attrs["kind"] == "split" else ("", each) for each in quotas]


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    """Return a DataFrame of these columns, ignoring any index or coordinates that they have."""
    return pd.DataFrame({name: np.asarray(column) for name, column in columns.items()})


# As a next step, this stands for the command that the workspace's contents call for.
NEXT_JOB = "NEXT_JOB"


class Remark(str):
    """A note of something that voicespace did by itself. `run` lists it as a detail."""


@dataclass(frozen=True)
class Summary:
    """What a command prints about its result. Without the details, it fits one screen.

    Attributes:
        answer: What was asked for, in a few lines.
        attention: What the reader should check. Warnings that the stage logged are added to these.
        next_step: Usually a command, in which WORKSPACE stands for the workspace's path.
        details: The rest, for `--verbose`.
        data: The answer as plain values or arrays, for `--json`.
        status: The exit status, for a command whose finding should fail a script.
    """

    answer: Sequence[str | Table]
    attention: Sequence[str] = ()
    next_step: str = ""
    details: Sequence[str | Table] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    status: int = 0


class Excerpt(NamedTuple):
    """A part of a take to play: the take's position in `features`, and times in seconds from its start.

    The part is limited to the take. Then `margin` seconds of the take's file are added on both sides.
    """

    take: int
    start: float
    end: float
    margin: float = 0


class Question(NamedTuple):
    """Something for a person to listen to and decide.

    Attributes:
        rows: The positions of the table's rows that the answer goes into.
        what: What is suspected, and of whom. Speakers' ids in it lead to their cards.
        action: What the answer "yes" does.
        takes: What to listen to, with captions. A take's position in `features` means its first words.
    """

    rows: Sequence[int]
    what: str
    action: str
    takes: Sequence[tuple[str, int | Excerpt]]


class Questions(NamedTuple):
    """The questions of a result, which a person answers with yes, no or maybe.

    Attributes:
        table: The table that the command writes.
        corrections: The same rows, under the headers of a table of corrections.
        asked: The questions, the most urgent first.
    """

    table: Table
    corrections: pd.DataFrame
    asked: Sequence[Question]


@dataclass(frozen=True)
class Kind:
    """How a kind of result is reported and exported. Each function is given one stored result.

    Attributes:
        name: As in the schema.
        title: The heading of its section of the report. Without one, it has none.
        place: The section's position in the report. The call sheet is at 10 and conversion at 70.
        template: The section's body. The usual one shows the summary, its tables and the questions.
        headline: A sentence for the top of the report. By default, the first of the summary.
        tables: What `report --tables` writes. By default, the tables of the summary.
        questions: What a person can decide in the report.
        colours: Values by which the map can be coloured, each indexed by speaker.
    """

    name: str
    title: str = ""
    place: int = 50
    template: str = "result.html"
    headline: Callable[[xr.Dataset], str] | None = None
    tables: Callable[[xr.Dataset], Iterable[Table]] | None = None
    questions: Callable[[xr.Dataset], Questions] | None = None
    colours: Callable[[xr.Dataset], Mapping[str, pd.Series]] | None = None

    def summary(self, result: xr.Dataset) -> Summary:
        """Return the summary of a result, as the command that made it would print it."""
        summary: Summary = commands.summariser(MADE_BY.get(self.name, self.name))(result)
        return summary

    def all_tables(self, result: xr.Dataset) -> list[Table]:
        """Return the tables that `report --tables` writes for a result.

        They come from `tables` if that is set. Otherwise they are the summary's tables, and of several with
        one name only the last is kept.
        """
        if self.tables:
            return list(self.tables(result))
        summary = self.summary(result)
        # A table of the answer may be a part of one among the details.
        return list({t.name: t for t in (*summary.answer, *summary.details) if isinstance(t, Table)}.values())


@cache
def kinds() -> dict[str, Kind]:
    """Return every registered kind of result by name, in the order of the report."""
    return {kind.name: kind for kind in sorted(commands.reported_kinds(), key=lambda kind: kind.place)}
