"""Find the columns, speakers and amounts that the options of choosing name."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.acoustics.arrays import Floats, Mask
from voicespace.engine.checks import known
from voicespace.stages.choosing.attributes import find_column, meeting
from voicespace.stages.shared.corpus import Corpus, measure_names
from voicespace.stages.shared.panels import holds_numbers
from voicespace.stages.shared.speakers import speaker_frame
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.id_lists import read_ids
from voicestore.inputs.speakers import SAME_PERSON
from voicestore.store.schema import SCHEMA

log = logging.getLogger("voicespace")

_LARGEST_AMOUNT = 1e30


class Naming:
    """Resolves the names in options, and records what it read, since a result depends on only that.

    Attributes:
        described: The user's speaker table, over the whole pool.
        table: Its columns, then the traits, then the columns of the takes that options have named. A trait
            whose name the user has taken is `measured_NAME`.
        columns: The columns of `table` that options have named.
        files: The files of ids that were read.
        reads_takes: Whether one of the user's columns of the takes was read.
    """

    def __init__(self, described: xr.Dataset, corpus: Corpus | None) -> None:
        own = speaker_frame(described)
        is_taken = Ids(own.columns)
        traits = (corpus.traits if corpus else pd.DataFrame()).rename(
            columns=lambda name: f"measured_{name}" if is_taken(name) or is_taken(f"{name}_") else name
        )
        self.described = described
        self.table = own.join(traits)
        self.find = Ids(own.index)
        self.columns = {SAME_PERSON}
        self.files: list[UPath] = []
        self.reads_takes = False
        self._corpus = corpus
        self._traits = list(traits.columns)

    def shown(self) -> xr.Dataset:
        """Return the speaker table as a result shows it: the user's columns, and those that options named."""
        own = self.described.attrs["speaker_columns"]
        named = [name for name in self.table if name in self.columns and name not in own]
        speakers = self.described.assign_attrs(speaker_columns=[*own, *named])
        for name in named:
            trait = (SCHEMA["measures"] | SCHEMA["uncertainty"]).get(name.removeprefix("measured_"))
            attrs = trait.attrs if trait and name in self._traits else {"units": "1"}
            speakers.coords[name] = "speaker", self.table[name].to_numpy(), attrs | {"long_name": name}
        return speakers

    def column(self, option: str, name: str) -> str:
        """Return the name in `table` of a column of the speakers or of the takes."""
        found = find_column(self.table, name) or self._add_take_column(name)
        if not found and name in measure_names():
            raise InputError(
                f"{option} {name} needs the traits of the speakers. Run `voicespace ingest` first."
            )
        if not found and not self.described.attrs["speaker_columns"] and self._take_columns.empty:
            others = ", ".join(self._traits)
            instead = f" Without one, there are the traits: {others}." if others else ""
            raise InputError(f"{option} {name} needs a speaker table. Give one with --speakers.{instead}")
        found = (
            found
            or known(option, [name], list(dict.fromkeys([*self.table.columns, *self._take_columns.columns])))[
                0
            ]
        )
        self.columns.add(found)
        return found

    def take_column(self, name: str) -> "pd.Series[Any] | None":
        """Return the user's column of the takes with this name, if there is one. An empty cell is NaN."""
        if not (found := Ids(self._take_columns.columns)(name)):
            return None
        self.reads_takes = True
        return self._take_columns[found].replace("", np.nan)

    def varies_by_take(self, name: str) -> bool:
        """Say whether this is a column of the takes that does not give each speaker one value."""
        if self._corpus is None or find_column(self.table, name):
            return False
        if (values := self.take_column(name)) is None:
            return bool(Ids(self._corpus.public_takes().columns)(name))
        return bool(values.groupby(self._corpus.takes.speaker).nunique().max() > 1)

    @cached_property
    def _take_columns(self) -> pd.DataFrame:
        columns = self._corpus.own_columns if self._corpus else pd.DataFrame()
        return columns.rename(columns=lambda name: name.replace("/", "_"))

    def _add_take_column(self, name: str) -> str | None:
        """Give each speaker the median or commonest value of their takes, and return the column's name."""
        if self._corpus is None or (values := self.take_column(name)) is None:
            return None
        by_speaker = values.groupby(self._corpus.takes.speaker)
        if self.varies_by_take(name):
            log.warning("%s varies within a speaker, so each speaker has their most typical value.", name)
        if holds_numbers(values):
            typical = by_speaker.median()
        else:
            typical = (
                by_speaker.value_counts().reset_index(level=1).groupby(level=0)[str(values.name)].first()
            )
            typical = typical.reindex(self.table.index, fill_value="")
        self.table[values.name] = typical
        return str(values.name)

    def meeting(self, option: str, conditions: Sequence[str]) -> Mask:
        """Return who meets conditions written as COLUMN=VALUE."""
        for condition in conditions:
            self.column(option, condition.partition("=")[0])
        return meeting(option, conditions, self.table)

    def amounts(self, option: str, source: Any, needed: Mask) -> Floats:
        """Return a number for each speaker, from a column's name or from values. It is 0 unless `needed`."""
        ids = self.table.index
        if isinstance(source, str):
            given = self.table[self.column(option, source)]
        elif isinstance(source, pd.Series | Mapping):
            given = pd.Series({self.find(str(name)): value for name, value in source.items()}).reindex(ids)
        else:
            given = pd.Series(np.ravel(source))
        values = pd.to_numeric(given, errors="coerce").to_numpy(np.float64)
        if len(values) != len(ids):
            raise InputError(f"{option} has {len(values)} values for {len(ids)} speakers.")
        usable = (values == 0) | ((values >= 1 / _LARGEST_AMOUNT) & (values <= _LARGEST_AMOUNT))
        if (bad := needed & ~usable).any():
            raise InputError(
                f"{option}: there is no usable {option.lstrip('-')} for {some(ids[bad])}. "
                "Give each a plain number, 0 or more."
            )
        return np.where(needed, values, 0.0)

    def speakers(self, option: str, entries: Iterable[str], panel: str = "") -> list[str]:
        """Return the sorted ids that ids, files or COLUMN=VALUE name. A split's table gives its `panel`."""
        found: set[str] = set()
        for entry in entries:
            if speaker := self.find(entry):
                found.add(speaker)
            elif is_file(entry):
                found.update(known(f"{option} {entry}", self.read(entry, panel), list(self.table.index)))
            elif "=" in entry:
                found.update(self.table.index[self.meeting(option, [entry])])
            elif len(meanings := self.find.candidates(entry)) > 1:
                raise InputError(f"{option}: {entry} could be {some(meanings)}. Give one of those.")
            else:
                found.update(known(option, filter(None, entry.split(",")), list(self.table.index)))
        return sorted(found)

    def read(self, file: Any, panel: str = "") -> list[str]:
        self.files.append(locate(file))
        ids, notices = read_ids(locate(file), self.find, panel)
        for notice in notices:
            log.warning("%s", notice)
        return ids


def is_file(entry: str) -> bool:
    try:
        return locate(entry).is_file()
    except (OSError, ValueError):
        return False
