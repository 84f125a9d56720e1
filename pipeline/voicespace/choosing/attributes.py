"""Parse the options that name columns, values and speakers."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.data.corpus import Corpus, measure_names
from voicespace.data.panels import classes, holds_numbers
from voicespace.data.speakers import speaker_frame
from voicespace.engine.options import is_path, known, several
from voicestore.errors import InputError, StoreError, some
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.speakers import SAME_PERSON, join_speakers, read_ids, read_speakers, speaker_dataset
from voicestore.inputs.tables import number
from voicestore.store.schema import SCHEMA

log = logging.getLogger("voicespace")

UNKNOWN = "(unknown)"
MOST_GROUPS = 40

_LARGEST_AMOUNT = 1e30


def match(entries: list[str]) -> dict[str, list[float]]:
    """Parse `--match` entries such as Age=30,45 into each column's band edges. Repeats are joined."""
    bands: dict[str, list[float]] = {}
    for entry in entries:
        column, _, edges = entry.partition("=")
        try:
            bands.setdefault(column, []).extend(float(edge) for edge in edges.split(",") if edge)
        except ValueError:
            raise InputError(
                f"--match {entry}: give a column, or its band edges as in Age=30,45,60."
            ) from None
    return bands


def quotas(entries: list[str]) -> dict[str, dict[str, tuple[int, int | None]]]:
    """Parse `--quota` entries such as Sex=Female:90-110 into {column: {value: (least, most)}}.

    Two quotas for one value both apply. `most` is None if there is no maximum. `90-` sets only a minimum,
    `-110` only a maximum, and `100` an exact count. A malformed entry, or a minimum above the maximum, raises
    InputError.
    """
    quotas: dict[str, dict[str, tuple[int, int | None]]] = {}
    for entry in entries:
        if not (found := re.fullmatch(r"([^=]+)=(.+):(?=-?\d)(\d*)(-?)(\d*)", entry)):
            raise InputError(
                f"--quota {entry}: write it as in Sex=Female:90-110, Sex=Female:90- or Sex=Female:100."
            )
        column, value, least, dash, most = found.groups()
        low, high = quotas.setdefault(column, {}).get(value, (0, None))
        highs = [int(each) for each in (high, most if dash else least) if each not in (None, "")]
        low = max(low, int(least or 0))
        high = min(highs, default=None)
        if high is not None and low > high:
            raise InputError(f"--quota {column}={value}: no selection has at least {low} and at most {high}.")
        quotas[column][value] = low, high
    return quotas


def by_name(entries: list[str]) -> dict[str, str]:
    """Parse [NAME=]FILE entries into files by name. The default name is the file's stem.

    An entry that is an existing path is never split at "=". A repeated name raises InputError.
    """
    named = {}
    for entry in entries:
        name, _, file = entry.partition("=")
        if not file or os.path.exists(entry):
            name = os.path.splitext(os.path.basename(entry.rstrip("/")))[0]
            file = entry
        if name in named:
            raise InputError(f"Two metrics would be called {name}. Name each, as NAME=FILE.")
        named[name] = file
    return named


def pairs(entries: list[str]) -> dict[str, str]:
    """Parse NAME=SIZE entries, such as `train=67`, into each panel's size as text.

    A missing or repeated name raises InputError. The sizes are not validated.
    """
    named = {}
    for entry in entries:
        name, _, size = entry.rpartition("=")
        if not name or name in named:
            raise InputError(
                f"{entry}: give each panel once, with its size, as in train=80% dev=10% test=10%."
            )
        named[name] = size
    return named


def pins(entries: list[str]) -> dict[str, list[str]]:
    """Parse PANEL=SPEAKERS entries of `--pin` into each panel's list of unresolved speaker entries.

    Entries for the same panel accumulate. An entry without speakers raises InputError.
    """
    pinned: dict[str, list[str]] = {}
    for entry in entries:
        panel, _, speakers = entry.partition("=")
        if not speakers:
            raise InputError(f"--pin {entry}: write it as in test=1001,1002 or test=ids.txt.")
        pinned.setdefault(panel, []).append(speakers)
    return pinned


def conditions(value: Any) -> list[str]:
    """Return a list of COLUMN=VALUE strings, from one, several, or a dict of each column's values.

    A string that lacks a column, an "=" or a value raises ValueError.
    """
    if isinstance(value, Mapping):
        return [f"{column}={each}" for column, values in value.items() for each in several(values)]
    if odd := [entry for entry in several(value) if not all(entry.partition("="))]:
        raise ValueError(f"Write {odd[0]} as COLUMN=VALUE, such as corpus=vctk or Age=60.")
    return several(value)


def plain_name(name: str) -> str:
    """Return the name of a result or panel, or raise ValueError if it is unsafe as a folder name.

    A name has 1 to 60 letters, digits, spaces and the signs - + . _. It starts with a letter, digit or
    underscore, and does not end in a space or a dot.
    """
    if not re.fullmatch(r"\w[\w .+-]{0,59}", name) or name[-1] in " .":
        raise ValueError("A name has up to 60 letters, digits, spaces and - + . _, and starts with no sign")
    return name


class Group(NamedTuple):
    """The speakers, marked `inside`, who have one value or band of a column."""

    attribute: str
    value: str
    inside: Mask


def group_codes(
    column: "pd.Series[Any]", edges: Sequence[float] | None = None, speaker: Integers | None = None
) -> tuple[Integers, list[str]]:
    """Return each row's class number and the class names. Rows with no value form a last, unknown class.

    `edges` cut a column of numbers into bands, as in `classes`. The unknown class, `UNKNOWN`, exists only if
    a value is missing. Edges for a column that does not hold numbers raise InputError. If the rows are takes,
    `speaker` gives each row's speaker, and is passed to `classes`.
    """
    if edges and not holds_numbers(column):
        raise InputError(f"--match {column.name}: only a column of numbers can be cut into bands.")
    codes, names = classes(column, edges, speaker)
    return np.where(codes < 0, len(names), codes), names + [UNKNOWN] * bool((codes < 0).any())


def group_variables(groups: Sequence[Group], population: Mask) -> dict[str, Any]:
    """Return a result's variables that name each group, and count its speakers in the population."""
    return {
        "group_attribute": [group.attribute for group in groups],
        "group_value": [group.value for group in groups],
        "group_pool": [(group.inside & population).sum() for group in groups],
    }


def all_groups(speakers: xr.Dataset, edges: Mapping[str, Sequence[float]]) -> list[Group]:
    """Return the groups of every column of a speaker table that has few enough to show.

    A column may have at most `MOST_GROUPS` classes, counting the unknown class. `edges` gives the band edges
    of columns of numbers, by name.
    """
    groups = []
    for name, column in speaker_frame(speakers).items():
        codes, values = group_codes(column, edges.get(str(name)))
        if len(values) <= MOST_GROUPS:
            groups += [Group(str(name), value, codes == code) for code, value in enumerate(values)]
    return groups


def holders(option: str, column: "pd.Series[Any]", value: str) -> Mask:
    """Return which rows of a column have this value. For numbers it may be a range: `60..` or `18..30`.

    A range includes both ends. InputError, naming `option`, is raised for a value that a column of text does
    not have, or for a value that is no number or range in a column of numbers.
    """
    if holds_numbers(column):
        ends = re.split(r"\.\.", value, maxsplit=1)
        low = number(ends[0]) if ends[0] else -np.inf
        high = number(ends[-1]) if ends[-1] else np.inf
        if low is None or high is None:
            raise InputError(f"{option} {column.name}: {value} is not a number, or a range such as 18..30.")
        return column.between(low, high).to_numpy()
    codes, names = group_codes(column)
    return np.asarray(codes == names.index(known(f"{option} {column.name}", [value], names)[0]))


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """Return the column that a name means. A column with a stored variable's name has an underscore.

    `NAME_` is therefore tried before `NAME`. The result is None if neither exists.
    """
    find = Ids(table.columns)
    return find(f"{name}_") or find(name)


def rows_matching(option: str, conditions: Sequence[str], table: pd.DataFrame, row: str = "speaker") -> Mask:
    """Return which rows meet conditions written as COLUMN=VALUE: at least one for each column.

    With no conditions, every row matches. InputError is raised for an unknown column, or if no row matches.
    `option` and the noun `row` are used only in messages.
    """
    by_column: dict[str, Mask] = {}
    for condition in conditions:
        name, _, value = condition.partition("=")
        name = find_column(table, name) or known(option, [name], list(table.columns))[0]
        by_column[name] = by_column.get(name, False) | holders(option, table[name], value)
    inside = np.all([np.ones(len(table), bool), *by_column.values()], axis=0)
    if not inside.any():
        raise InputError(f"{option}: no {row} has {' and '.join(conditions)}.")
    return np.asarray(inside)


def given_table(source: Any, pool: list[str]) -> xr.Dataset:
    """Return the user's speaker table as a dataset over the speakers in `pool`.

    `source` is a file, or a DataFrame that is indexed by speaker or has a `speaker` column. Rows of other
    speakers are dropped, and a file's warnings are logged. A DataFrame raises InputError if it has no speaker
    of the pool, or has a speaker twice.
    """
    if is_path(source):
        cells, notices, _ = read_speakers(locate(source), pool, None)
        for notice in notices:
            log.warning("%s", notice)
        return speaker_dataset(pool, cells)
    frame = pd.DataFrame(source)
    find = Ids(pool)
    frame = frame.set_index("speaker") if "speaker" in frame else frame
    frame = frame.set_axis([find(str(name)) for name in frame.index])
    frame = frame[frame.index.notna()]
    if not len(frame) or frame.index.has_duplicates:
        raise InputError("The speaker table must have one row a speaker, indexed by speaker id.")
    return speaker_dataset(
        pool,
        {str(name): {str(k): str(v) for k, v in column.dropna().items()} for name, column in frame.items()},
    )


def with_columns(result: xr.Dataset, speakers: xr.Dataset) -> xr.Dataset:
    """Return the result with the speaker table's columns added. A name that clashes gets an underscore."""
    taken = {*result.variables, *result.dims}
    names = {name: f"{name}_" if name in taken else name for name in speakers.attrs["speaker_columns"]}
    return join_speakers(result, speakers.rename(names).assign_attrs(speaker_columns=list(names.values())))


class NameResolver:
    """Resolves the columns and speakers that options name, and records what it read for a result's key.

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

    def result_table(self) -> xr.Dataset:
        """Return the speaker table for a result: the user's columns, and the columns that options named."""
        own = self.described.attrs["speaker_columns"]
        named = [name for name in self.table if name in self.columns and name not in own]
        speakers = self.described.assign_attrs(speaker_columns=[*own, *named])
        for name in named:
            trait = (SCHEMA["measures"] | SCHEMA["uncertainty"]).get(name.removeprefix("measured_"))
            attrs = trait.attrs if trait and name in self._traits else {"units": "1"}
            speakers.coords[name] = "speaker", self.table[name].to_numpy(), attrs | {"long_name": name}
        return speakers

    def column(self, option: str, name: str) -> str:
        """Return the name in `table` of the column that an option names, and record its use.

        A column of the takes is summarised by speaker and added to `table`. An unknown name raises
        InputError.
        """
        found = find_column(self.table, name) or self._add_take_column(name)
        if not found and name in measure_names():
            raise InputError(
                f"{option} {name} needs the traits of the speakers. Run `voicespace ingest` first."
            )
        if not found and not self.described.attrs["speaker_columns"] and self._take_columns.empty:
            others = ", ".join(self._traits)
            instead = f" Without one, there are the traits: {others}." if others else ""
            raise InputError(f"{option} {name} needs a speaker table. Give one with --speakers.{instead}")
        if not found:
            names = list(dict.fromkeys([*self.table.columns, *self._take_columns.columns]))
            found = known(option, [name], names)[0]
        self.columns.add(found)
        return found

    def take_column(self, name: str) -> "pd.Series[Any] | None":
        """Return the user's column of the takes with this name, if there is one. An empty cell is NaN.

        Otherwise return None. Finding the column sets `reads_takes`.
        """
        if not (found := Ids(self._take_columns.columns)(name)):
            return None
        self.reads_takes = True
        return self._take_columns[found].replace("", np.nan)

    def varies_by_take(self, name: str) -> bool:
        """Return whether this is a column of the takes that does not give each speaker one value.

        The answer is False without a corpus, or if `table` has the column. A built-in column of the takes
        always counts as varying. A user's column varies if any speaker has two values.
        """
        if self._corpus is None or find_column(self.table, name):
            return False
        if (values := self.take_column(name)) is None:
            return bool(Ids(self._corpus.public_takes().columns)(name))
        return bool(values.groupby(self._corpus.takes.speaker).nunique().max() > 1)

    @cached_property
    def _take_columns(self) -> pd.DataFrame:
        """The user's columns of the takes, with underscores for the slashes in their names."""
        columns = self._corpus.own_columns if self._corpus else pd.DataFrame()
        return columns.rename(columns=lambda name: name.replace("/", "_"))

    def _add_take_column(self, name: str) -> str | None:
        """Add each speaker's median or commonest value of a column of the takes to `table`.

        Return the column's name, or None if the takes have no such column. The median is for a column of
        numbers. A warning is logged if the column varies within a speaker.
        """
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

    def rows_matching(self, option: str, conditions: Sequence[str]) -> Mask:
        """Return which speakers meet conditions written as COLUMN=VALUE, and record the columns' use.

        Conditions on one column are alternatives, and every column must be met. With no conditions, everyone
        matches. InputError is raised if nobody does.
        """
        for condition in conditions:
            self.column(option, condition.partition("=")[0])
        return rows_matching(option, conditions, self.table)

    def amounts(self, option: str, source: Any, needed: Mask) -> Floats:
        """Return a number for each speaker, from a column's name or from values. It is 0 unless `needed`.

        A Series or mapping is matched by speaker id, and any other sequence by position. InputError is raised
        for the wrong number of values, or if a needed value is missing, negative, or beyond `_LARGEST_AMOUNT`
        or its reciprocal. 0 is allowed.
        """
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
        """Return the sorted speaker ids that the entries name. An entry is ids, a file or COLUMN=VALUE.

        If a file is a split's table, only the speakers of `panel` are read. The result is the union over the
        entries. Each is tried as one id, a file, a condition, and then comma-separated ids. An unknown or
        ambiguous id raises InputError.
        """
        found: set[str] = set()
        for entry in entries:
            if speaker := self.find(entry):
                found.add(speaker)
            elif is_file(entry):
                found.update(known(f"{option} {entry}", self.read(entry, panel), list(self.table.index)))
            elif "=" in entry:
                found.update(self.table.index[self.rows_matching(option, [entry])])
            elif len(meanings := self.find.candidates(entry)) > 1:
                raise InputError(f"{option}: {entry} could be {some(meanings)}. Give one of those.")
            else:
                found.update(known(option, filter(None, entry.split(",")), list(self.table.index)))
        return sorted(found)

    def read(self, file: Any, panel: str = "") -> list[str]:
        """Return the speaker ids in a file, and record the file. In a split's table, read only `panel`."""
        self.files.append(locate(file))
        ids, notices = read_ids(locate(file), self.find, panel)
        for notice in notices:
            log.warning("%s", notice)
        return ids


def is_file(entry: str) -> bool:
    """Return whether an entry is the path of an existing file. An invalid path gives False."""
    try:
        return locate(entry).is_file()
    except StoreError:
        raise
    except (OSError, ValueError):
        return False
