"""How a kind of result is shown and exported. Each is declared in `KINDS`, beside its command's summary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import pandas as pd
import xarray as xr

from voicespace import commands
from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import Table
from voicestore.store.schema import MADE_BY


class Question(NamedTuple):
    """Something for a person to listen to and decide.

    Attributes:
        rows: The positions of the table's rows that the answer goes into.
        what: What is suspected, and of whom. Speakers' ids in it lead to their cards.
        action: What the answer "yes" does.
        takes: What to hear: each take's caption, and its position in `features`.
    """

    rows: Sequence[int]
    what: str
    action: str
    takes: Sequence[tuple[str, int]]


class Questions(NamedTuple):
    """A table that a person answers with yes, no or maybe, and that a command then reads.

    Attributes:
        table: The very table that the command writes and reads.
        answer: Its column for the answers.
        asked: The most urgent first.
        then: The command that applies the saved file, which is named for the table.
    """

    table: Table
    answer: str
    asked: Sequence[Question]
    then: str


@dataclass(frozen=True)
class Kind:
    """A kind of result, as users meet it. Each function is given one stored result.

    Attributes:
        name: As in the schema.
        title: The heading of its section of the report. Without one, it has none.
        place: Where that section stands. The call sheet is at 10 and conversion at 70.
        template: The section's body. The usual one shows the summary, its tables and the questions.
        headline: A sentence for the top of the report. By default, the first of the summary.
        tables: What `report --tables` writes. By default, the tables of the summary.
        members: For `export`: the panel of each speaker who is exported, indexed by id. "" is the only panel.
        questions: What a person can decide in the report.
        colours: Values by which the map can be coloured, each indexed by speaker.
    """

    name: str
    title: str = ""
    place: int = 50
    template: str = "result.html"
    headline: Callable[[xr.Dataset], str] | None = None
    tables: Callable[[xr.Dataset], Iterable[Table]] | None = None
    members: Callable[[xr.Dataset], pd.Series] | None = None
    questions: Callable[[xr.Dataset], Questions] | None = None
    colours: Callable[[xr.Dataset], Mapping[str, pd.Series]] | None = None

    def summary(self, result: xr.Dataset) -> Summary:
        """What the command that made the result says of it."""
        said: Summary = commands.summariser(MADE_BY.get(self.name, self.name))(result)
        return said

    def all_tables(self, result: xr.Dataset) -> list[Table]:
        if self.tables:
            return list(self.tables(result))
        said = self.summary(result)
        # A table of the answer may be a part of one among the details.
        return list({t.name: t for t in (*said.answer, *said.details) if isinstance(t, Table)}.values())


@cache
def kinds() -> dict[str, Kind]:
    """Every registered kind by name, in the order of the report."""
    return {kind.name: kind for kind in sorted(commands.reported_kinds(), key=lambda kind: kind.place)}
