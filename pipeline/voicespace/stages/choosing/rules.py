"""A recording campaign's rules, in the user's words, as constraints on the list."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.engine.checks import known, several
from voicespace.selection.constraints import Column, Constraints, merged, proportional
from voicestore.errors import InputError, some
from voicestore.inputs.tables import number

UNKNOWN = "(unknown)"
# A speaker with less than this share of the median speaker's data looks like the average voice.
LITTLE_DATA = 0.25

_BANDS, _MOST_CODES = 4, 20


def grouped(column: "pd.Series[Any]", edges: Sequence[float] | None = None) -> tuple[Integers, list[str]]:
    """Each speaker's group, and the groups' names. Numbers go in bands, unless they are few, like codes."""
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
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
        names = [f"{low:g}" if low == high else f"{low:g}..{high:g}" for low, high in extent]
    return np.where(codes < 0, len(names), codes), names + [UNKNOWN] * bool((codes < 0).any())


def little_data(usable_frames: Integers) -> Floats:
    """Each speaker's data as a share of the median's, under the metric where it is least."""
    shares = [row / np.median(row[row > 0]) for row in usable_frames if (row > 0).any()]
    return np.asarray(np.min([np.ones(usable_frames.shape[1]), *shares], axis=0))


@dataclass(frozen=True)
class Rules:
    """The options, checked against the speaker table and in one spelling, so that they can key a result."""

    include: list[str]
    exclude: list[str]
    match: dict[str, list[float]]
    # Column, value, least and most.
    quotas: list[tuple[str, str, int, int | None]]
    table: pd.DataFrame = field(repr=False)

    @classmethod
    def of(
        cls, table: pd.DataFrame, include: Any, exclude: Any, match: Any, quotas: Mapping[str, Any] | None
    ) -> "Rules":
        speakers = list(table.index)
        bands = match if isinstance(match, Mapping) else dict.fromkeys(several(match))
        return cls(
            sorted(known("--include", several(include), speakers)),
            sorted(known("--exclude", several(exclude), speakers)),
            {
                column_named("--match", name, table): [float(edge) for edge in edges or []]
                for name, edges in bands.items()
            },
            [
                _quota(column_named("--quota", name, table), *item)
                for name, each in (quotas or {}).items()
                for item in each.items()
            ],
            table,
        )

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("include", "exclude", "match", "quotas")}

    def constraints(self, n: int, data: Floats) -> Constraints:
        """`data` is from `little_data`. Rules that cannot be met together are an error that names them."""
        speakers = self.table.index
        if n > len(speakers):
            raise InputError(f"-n is {n}, and the pool has {len(speakers)} speakers. Ask for fewer.")
        required, excluded = speakers.isin(self.include), speakers.isin(self.exclude)
        thin = np.flatnonzero((data < LITTLE_DATA) & ~required & ~excluded)
        # Where the list cannot be filled without them, those with most data are let in.
        spare = max(0, len(speakers) - int(excluded.sum()) - n)
        thin = thin[np.argsort(data[thin], kind="stable")][:spare]
        free = Constraints.none(n, len(speakers))
        rules = {
            f"including {some(self.include)}": replace(free, required=required),
            f"excluding {some(self.exclude)}": replace(free, allowed=~excluded),
            f"passing over {some(speakers[thin])}, who have too little data": replace(
                free, allowed=~speakers.isin(speakers[thin])
            ),
        }
        for name, edges in self.match.items():
            rules[f"matching {name}"] = replace(
                free, columns=(proportional(grouped(self.table[name], edges)[0], n),)
            )
        for name, value, least, most in self.quotas:
            inside = _holders(self.table[name], value)
            column = Column(
                inside.astype(int), np.array([0, least]), np.array([n, n if most is None else most])
            )
            amount = f"at least {least}" if most is None else f"{least} to {most}"
            rules[f"{amount} with {name} {value} (the pool has {inside.sum()})"] = replace(
                free, columns=(column,)
            )
        if (together := _together(free, list(rules.values()))).feasible_counts is not None:
            return together
        # Drop each rule that the conflict does not need.
        for name in list(rules):
            others = [rule for other, rule in rules.items() if other != name]
            if _together(free, others).feasible_counts is None:
                del rules[name]
        raise InputError(
            f"No list of {n} can meet {'these together' if len(rules) > 1 else 'this'}: {'; '.join(rules)}."
        )


def column_named(option: str, name: str, table: pd.DataFrame) -> str:
    if table.columns.empty:
        raise InputError(f"{option} {name} needs a speaker table. Give one with --speakers.")
    return known(option, [name], list(table.columns))[0]


def weights(weight: Any, table: pd.DataFrame) -> Floats:
    """From a column's name, or a value for each speaker."""
    if weight is None:
        return np.ones(len(table))
    given = (
        table[column_named("--weight", weight, table)]
        if isinstance(weight, str)
        else pd.Series(np.ravel(weight))
    )
    if isinstance(weight, pd.Series | Mapping):
        given = pd.Series(weight).rename(str).reindex(table.index)
    values = pd.to_numeric(given, errors="coerce").to_numpy(np.float64, copy=True)
    if len(values) != len(table):
        raise InputError(f"weight has {len(values)} values for {len(table)} speakers.")
    if (bad := ~(np.isfinite(values) & (values >= 0))).any() or not values.any():
        who = some(table.index[bad]) if bad.any() else "anyone"
        raise InputError(
            f"--weight: there is no usable weight for {who}. Give numbers, 0 or more and not all 0."
        )
    return values


def _quota(column: str, value: Any, amount: Any) -> tuple[str, str, int, int | None]:
    if isinstance(value, tuple):
        value = "..".join("" if end is None else str(end) for end in value)
    ends = list(amount) if isinstance(amount, tuple | list) else [amount, amount]
    if len(ends) != 2 or not all(
        end is None or (isinstance(end, int | np.integer) and end >= 0) for end in ends
    ):
        raise InputError(
            f"The quota for {column} {value} is {amount}. Give a count, or the least and the most."
        )
    return column, str(value), int(ends[0] or 0), None if ends[1] is None else int(ends[1])


def _holders(column: "pd.Series[Any]", value: str) -> Mask:
    """Who has a value; in a column of numbers, it may be a range such as `60..` or `18..30`."""
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        ends = re.split(r"\.\.", value, maxsplit=1)
        low, high = number(ends[0]) if ends[0] else -np.inf, number(ends[-1]) if ends[-1] else np.inf
        if low is None or high is None:
            raise InputError(f"--quota {column.name}: {value} is not a number, or a range such as 18..30.")
        return column.between(low, high).to_numpy()
    codes, names = grouped(column)
    return np.asarray(codes == names.index(known(f"--quota {column.name}", [value], names)[0]))


def _together(free: Constraints, rules: Sequence[Constraints]) -> Constraints:
    return Constraints(
        free.n,
        np.any([free.required, *(rule.required for rule in rules)], axis=0),
        np.all([free.allowed, *(rule.allowed for rule in rules)], axis=0),
        merged([column for rule in rules for column in rule.columns], free.n),
    )
