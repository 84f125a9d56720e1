"""What a workspace has to show in its report."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr

from voicespace.reporting.kinds import Questions, kinds
from voicespace.reporting.tables import choosing
from voicespace.reporting.tables.base import Table

# So many questions of one table are put in the page, with their clips. The saved table has all its rows.
MOST_QUESTIONS = 150


@dataclass
class Contents:
    """Sounds are MP3.

    Attributes:
        results: The current ones, by kind, with the one last asked for first. The metrics are joined as one.
        changed: By kind, the splits and selections that were made for an earlier corpus, as they stand now.
        speakers: What is known of each speaker, indexed by id.
        curve: The selections that differ from the first only in size, joined along `n`.
        voices: For a speaker, the position of the take to play.
        clips: By the position of their take.
        conversions: For each model's name, sounds by their captions.
        withheld: The user's columns that are left out.
    """

    title: str
    results: dict[str, list[xr.Dataset]] = field(default_factory=dict)
    changed: dict[str, list[xr.Dataset]] = field(default_factory=dict)
    speakers: pd.DataFrame = field(default_factory=pd.DataFrame)
    curve: xr.Dataset | None = None
    voices: Mapping[str, int] = field(default_factory=dict)
    clips: dict[int, bytes] = field(default_factory=dict)
    conversions: dict[str, Mapping[str, bytes]] = field(default_factory=dict)
    provenance: list[dict[str, Any]] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)

    def first(self, kind: str) -> xr.Dataset | None:
        return next(iter(self.results.get(kind, ())), None)

    @cached_property
    def questions(self) -> dict[str, Questions]:
        """By the name of their result."""
        return {
            result.attrs["name"]: kind.questions(result)
            for kind in kinds().values()
            for result in self.results.get(kind.name, ())
            if kind.questions
        }

    def sounds(self) -> Iterator[bytes]:
        yield from self.clips.values()
        for example in self.conversions.values():
            yield from example.values()

    def exports(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Every table, with a name for its file."""
        for kind in kinds().values():
            for result in self.results.get(kind.name, ()):
                yield from ((self.file_name(result, each), each.frame) for each in kind.all_tables(result))
            for result in self.changed.get(kind.name, ()):
                yield self.file_name(result, table := self.members_table(result)), table.frame
        if self.curve:
            yield "coverage.csv", choosing.curve(self.curve).frame

    def members_table(self, result: xr.Dataset) -> Table:
        """Return every speaker of a `changed` result, with their panel or whether they are selected."""
        name = "panel" if result.attrs["kind"] == "split" else "selected"
        return Table("", "", result[name].to_series().reset_index())

    def file_name(self, result: xr.Dataset, table: Table) -> str:
        """A table has its result's name before its own, unless that is the study's main one of its kind."""
        kind = result.attrs["kind"]
        is_main = kind in ("features", "distances", "audit", "selection") and (
            result is self.curve
            or any(result is each for each in (self.results.get(kind) or self.changed[kind])[:1])
        )
        parts = [table.name or kind] if is_main else [result.attrs["name"], table.name]
        return re.sub(r"[^\w-]", "-", "-".join(filter(None, parts)))[-200:] + ".csv"
