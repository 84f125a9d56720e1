"""The speaker table's columns, as groups and sets of speakers."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers, Mask
from voicespace.engine.checks import known
from voicespace.engine.options import is_path
from voicespace.stages.shared.panels import classes, holds_numbers
from voicespace.stages.shared.speakers import speaker_frame
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.speakers import join_speakers, read_speakers, speaker_dataset
from voicestore.inputs.tables import number

log = logging.getLogger("voicespace")

UNKNOWN = "(unknown)"
MOST_GROUPS = 40


class Group(NamedTuple):
    attribute: str
    value: str
    inside: Mask


def grouped(
    column: "pd.Series[Any]", edges: Sequence[float] | None = None, speaker: Integers | None = None
) -> tuple[Integers, list[str]]:
    """Return the `classes` of a column, with a last class for the rows that have no value."""
    if edges and not holds_numbers(column):
        raise InputError(f"--match {column.name}: only a column of numbers can be cut into bands.")
    codes, names = classes(column, edges, speaker)
    return np.where(codes < 0, len(names), codes), names + [UNKNOWN] * bool((codes < 0).any())


def all_groups(speakers: xr.Dataset, edges: Mapping[str, Sequence[float]]) -> list[Group]:
    """Return the groups of every column of a speaker table that has few enough to show."""
    groups = []
    for name, column in speaker_frame(speakers).items():
        codes, values = grouped(column, edges.get(str(name)))
        if len(values) <= MOST_GROUPS:
            groups += [Group(str(name), value, codes == code) for code, value in enumerate(values)]
    return groups


def holders(option: str, column: "pd.Series[Any]", value: str) -> Mask:
    """Who has a value; in a column of numbers, it may be a range such as `60..` or `18..30`."""
    if holds_numbers(column):
        ends = re.split(r"\.\.", value, maxsplit=1)
        low, high = number(ends[0]) if ends[0] else -np.inf, number(ends[-1]) if ends[-1] else np.inf
        if low is None or high is None:
            raise InputError(f"{option} {column.name}: {value} is not a number, or a range such as 18..30.")
        return column.between(low, high).to_numpy()
    codes, names = grouped(column)
    return np.asarray(codes == names.index(known(f"{option} {column.name}", [value], names)[0]))


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """Return the column that a name means. A column with a stored variable's name has an underscore."""
    find = Ids(table.columns)
    return find(f"{name}_") or find(name)


def meeting(option: str, conditions: Sequence[str], table: pd.DataFrame, row: str = "speaker") -> Mask:
    """Return which rows meet conditions written as COLUMN=VALUE: at least one for each column."""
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
    """A speaker table from a file, or from a DataFrame indexed by speaker or with a `speaker` column."""
    if is_path(source):
        cells, notices = read_speakers(locate(source), pool, None)
        for notice in notices:
            log.warning("%s", notice)
        return speaker_dataset(pool, cells)
    frame, find = pd.DataFrame(source), Ids(pool)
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
    """Join the speaker table. A column with the name of one of the result's variables gets an underscore."""
    taken = {*result.variables, *result.dims}
    names = {name: f"{name}_" if name in taken else name for name in speakers.attrs["speaker_columns"]}
    return join_speakers(result, speakers.rename(names).assign_attrs(speaker_columns=list(names.values())))
