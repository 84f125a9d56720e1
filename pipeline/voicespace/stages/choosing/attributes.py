"""The speaker table's columns, as groups, sets of speakers and amounts."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.engine.checks import known
from voicespace.engine.options import is_path
from voicespace.stages.shared.corpus import measure_names
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.speakers import join_speakers, read_speakers, speaker_dataset
from voicestore.inputs.tables import number

log = logging.getLogger("voicespace")

UNKNOWN = "(unknown)"
# Under this attribute a table may have a set, which collects the columns that options name.
USED = "used_columns"
# Under this one it may list the columns that `ingest` measured. A result shows only those that options name.
TRAITS = "traits"

_BANDS, _MOST_CODES, _MOST_GROUPS = 4, 20, 40
_LARGEST_AMOUNT = 1e30


class Group(NamedTuple):
    attribute: str
    value: str
    inside: Mask


def with_traits(table: pd.DataFrame, traits: pd.DataFrame) -> pd.DataFrame:
    """The user's columns and then the traits. A trait whose name the user has taken is `measured_NAME`."""
    own = Ids(table.columns)
    traits = traits.rename(columns=lambda name: f"measured_{name}" if own(name) or own(f"{name}_") else name)
    table = table.join(traits)
    table.attrs[TRAITS] = list(traits)
    return table


def shown_columns(table: pd.DataFrame) -> list[str]:
    hidden = set(table.attrs.get(TRAITS, ())) - table.attrs.get(USED, set())
    return [name for name in table.columns if name not in hidden]


def column_named(option: str, name: str, table: pd.DataFrame) -> str:
    find = Ids(table.columns)
    # A column that has the name of a stored variable was given an underscore.
    found = find(f"{name}_") or find(name)
    if not found and name in measure_names():
        raise InputError(f"{option} {name} needs the traits of the speakers. Run `voicespace ingest` first.")
    if not found and set(table.columns) <= set(traits := table.attrs.get(TRAITS, [])):
        instead = f" Without one, there are the traits: {', '.join(traits)}." if traits else ""
        raise InputError(f"{option} {name} needs a speaker table. Give one with --speakers.{instead}")
    name = found or known(option, [name], list(table.columns))[0]
    table.attrs.get(USED, set()).add(name)
    return name


def grouped(column: "pd.Series[Any]", edges: Sequence[float] | None = None) -> tuple[Integers, list[str]]:
    """Each speaker's group, and the groups' names. Numbers go in bands, unless they are few, like codes."""
    if not _holds_numbers(column):
        if edges:
            raise InputError(f"--match {column.name}: only a column of numbers can be cut into bands.")
        codes, values = pd.factorize(column.mask(column == ""), sort=True)
        names = list(map(str, values))
    else:
        given = column.dropna()
        if not edges and given.nunique() > max(_BANDS, min(_MOST_CODES, len(given) // 3)):
            edges = given.quantile(np.arange(1, _BANDS) / _BANDS, interpolation="higher").tolist()
        bands = column.where(column.isna(), np.digitize(column, sorted(edges))) if edges else column
        codes, _ = pd.factorize(bands, sort=True)
        extent = column[codes >= 0].groupby(codes[codes >= 0]).agg(["min", "max"]).to_numpy()
        names = [f"{low:g}" if low == high else f"{_brief(low)}..{_brief(high)}" for low, high in extent]
    return np.where(codes < 0, len(names), codes), names + [UNKNOWN] * bool((codes < 0).any())


def all_groups(table: pd.DataFrame, edges: Mapping[str, Sequence[float]]) -> list[Group]:
    """The groups of every column that has few enough to show."""
    groups = []
    for name, column in table[shown_columns(table)].items():
        codes, values = grouped(column, edges.get(str(name)))
        if len(values) <= _MOST_GROUPS:
            groups += [Group(str(name), value, codes == code) for code, value in enumerate(values)]
    return groups


def holders(option: str, column: "pd.Series[Any]", value: str) -> Mask:
    """Who has a value; in a column of numbers, it may be a range such as `60..` or `18..30`."""
    if _holds_numbers(column):
        ends = re.split(r"\.\.", value, maxsplit=1)
        low, high = number(ends[0]) if ends[0] else -np.inf, number(ends[-1]) if ends[-1] else np.inf
        if low is None or high is None:
            raise InputError(f"{option} {column.name}: {value} is not a number, or a range such as 18..30.")
        return column.between(low, high).to_numpy()
    codes, names = grouped(column)
    return np.asarray(codes == names.index(known(f"{option} {column.name}", [value], names)[0]))


def meeting(option: str, conditions: Sequence[str], table: pd.DataFrame, row: str = "speaker") -> Mask:
    """Who meets conditions written as COLUMN=VALUE: one for each column that they name."""
    by_column: dict[str, Mask] = {}
    for condition in conditions:
        name, _, value = condition.partition("=")
        name = column_named(option, name, table)
        by_column[name] = by_column.get(name, False) | holders(option, table[name], value)
    inside = np.all([np.ones(len(table), bool), *by_column.values()], axis=0)
    if not inside.any():
        raise InputError(f"{option}: no {row} has {' and '.join(conditions)}.")
    return np.asarray(inside)


def amounts(option: str, source: Any, table: pd.DataFrame, needed: Mask) -> Floats:
    """A number for each speaker, from a column's name or from values. It is 0 where not `needed`."""
    if isinstance(source, str):
        given = table[column_named(option, source, table)]
    elif isinstance(source, pd.Series | Mapping):
        find = Ids(table.index)
        given = pd.Series({find(str(name)): value for name, value in source.items()}).reindex(table.index)
    else:
        given = pd.Series(np.ravel(source))
    values = pd.to_numeric(given, errors="coerce").to_numpy(np.float64)
    if len(values) != len(table):
        raise InputError(f"{option} has {len(values)} values for {len(table)} speakers.")
    usable = (values == 0) | ((values >= 1 / _LARGEST_AMOUNT) & (values <= _LARGEST_AMOUNT))
    if (bad := needed & ~usable).any():
        raise InputError(
            f"{option}: there is no usable {option.lstrip('-')} for {some(table.index[bad])}. "
            "Give each a plain number, 0 or more."
        )
    return np.where(needed, values, 0.0)


def _brief(value: float) -> str:
    """A measured value has more digits than mean anything."""
    return f"{value:g}" if abs(value) >= 1000 else f"{value:.4g}"


def _holds_numbers(column: "pd.Series[Any]") -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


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
