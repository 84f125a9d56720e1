"""The speakers whom the report names: what their cards say, and where they are on the map."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting import voice_space
from voicespace.reporting.contents import Contents
from voicespace.reporting.kinds import kinds

_MAP_SIZE, _MAP_MARGIN = np.array([1000, 640]), 24
_SHORT_DESCRIPTION = 3
# A column with more values than this, such as a name, cannot be told apart by colour.
_MOST_COLOURS = 40
# The spaces and marks between which an id stands in a sentence.
_BETWEEN_WORDS = re.compile(r"([\s,;:()=]+|\.(?:\s|$))")


class Person(NamedTuple):
    """A speaker's card.

    Attributes:
        facts: Each known column's name and value, the user's own first.
        role: Their part in the list. Empty where there is no list.
        reserve_for: The chosen whose first reserve they are.
    """

    speaker: str
    facts: list[str]
    role: str = ""
    is_chosen: bool = False
    reference: str = ""
    stands_for: int = 0
    reserves: Iterable[str] = ()
    reserve_for: Iterable[str] = ()
    doubt: str = ""

    @property
    def about(self) -> str:
        return " · ".join(self.facts[:_SHORT_DESCRIPTION])


class People:
    """Makes each card when the page first names its speaker, so that a large pool costs little more."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._selection = contents, contents.first("selection")
        # The user's columns come last in the table, and say more of who a speaker is.
        first = (self._selection or contents.first("distances") or xr.Dataset()).attrs.get(
            "speaker_columns", []
        )
        names = sorted(contents.speakers.columns, key=lambda name: name not in first)
        self._columns = {name: contents.speakers[name].to_numpy() for name in names}
        self.named: dict[str, Person] = {}

    def __contains__(self, speaker: object) -> bool:
        return speaker in self._contents.speakers.index

    def __getitem__(self, speaker: str) -> Person:
        if speaker not in self.named:
            row = self._contents.speakers.index.get_loc(speaker)
            values = ((name, _text(column[row])) for name, column in self._columns.items())
            facts = [f"{name} {value}" for name, value in values if value]
            self.named[speaker] = person = Person(speaker, facts, **self._place_in_list(speaker))
            for other in filter(None, (person.reference, *person.reserves)):
                self[other]
        return self.named[speaker]

    def words(self, sentence: str, *, after_colon: bool = True) -> list[str]:
        """A sentence in pieces, of which every second is a speaker's id.

        Summaries list ids after a colon. Before it, a number is a count even where it could be an id.
        """
        pieces, may_be_id = [""], not after_colon
        for word in _BETWEEN_WORDS.split(sentence):
            if may_be_id and word in self:
                pieces += [word, ""]
            else:
                pieces[-1] += word
                may_be_id = ":" in word or (may_be_id and not (after_colon and word.startswith(". ")))
        return pieces

    @cached_property
    def points(self) -> dict[str, list[float]]:
        """The map's speakers, from left to right, in the units of its picture."""
        if (distances := self._contents.first("distances")) is None:
            return {}
        shown, points = voice_space.layout(distances, self._selection)
        extent = np.ptp(points, axis=0)
        scale = np.min((_MAP_SIZE - 2 * _MAP_MARGIN) / np.maximum(extent, 1e-9))
        places = _MAP_SIZE / 2 + (points - points.min(axis=0) - extent / 2) * scale
        pairs = sorted(zip(places.round(1).tolist(), shown.speaker.values, strict=True))
        return {self[speaker].speaker: place for place, speaker in pairs}

    @cached_property
    def colours(self) -> dict[str, list[Any]]:
        """By the name of a column, trait or score: its number or word for each of the `points`, or None."""
        columns = {str(name): column for name, column in self._contents.speakers.items()}
        for kind in kinds().values():
            for result in self._contents.results.get(kind.name, ()) if kind.colours else ():
                columns |= kind.colours(result) if kind.colours else {}
        found = {}
        for name, column in columns.items():
            values = column.reindex(list(self.points))
            is_number = pd.api.types.is_any_real_numeric_dtype(values)
            cells = [float(f"{v:.4g}") if is_number and _text(v) else _text(v) or None for v in values]
            if 1 < len(set(cells)) <= (len(cells) if is_number else _MOST_COLOURS):
                found[name] = cells
        return found

    @cached_property
    def _list(self) -> pd.DataFrame:
        assert self._selection is not None
        names = ["selected", "overall_reference", "worth_a_listen", "in_population"]
        table = pd.DataFrame({name: self._selection[name].values for name in names})
        table["reserves"] = list(self._selection.reserve.values)
        table.index = self._selection.get_index("speaker")
        served = table.overall_reference[table.in_population].value_counts()
        return table.assign(stands_for=served.reindex(table.index, fill_value=0))

    @cached_property
    def _first_reserves(self) -> dict[str, list[str]]:
        places: dict[str, list[str]] = {}
        for speaker, reserves in self._list.reserves[self._list.selected].items():
            places.setdefault(next(iter(reserves), ""), []).append(str(speaker))
        return places

    def _place_in_list(self, speaker: str) -> dict[str, Any]:
        if self._selection is None or speaker not in self._list.index:
            return {}
        row: Any = self._list.loc[speaker]
        reference = row.overall_reference if row.in_population or row.selected else ""
        others = (
            "Nobody on the list stands for them." if row.in_population else "Not among those to represent."
        )
        return {
            "role": "Chosen." if row.selected else "" if reference else others,
            "is_chosen": bool(row.selected),
            "reference": reference,
            "stands_for": int(row.stands_for),
            "reserves": [each for each in row.reserves if each and row.selected],
            "reserve_for": self._first_reserves.get(speaker, []),
            "doubt": row.worth_a_listen,
        }


def _text(value: Any) -> str:
    if pd.isna(value):
        return ""
    is_real = isinstance(value, float | np.floating)
    return (f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}") if is_real else str(value)
