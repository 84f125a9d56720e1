"""Which lists are allowed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Integers, Mask, starts_of


class Column(NamedTuple):
    """Speaker i is in group `group[i]`, and a list has from `low[g]` to `high[g]` members of group g."""

    group: Integers
    low: Integers
    high: Integers


def proportional(group: Integers, n: int) -> Column:
    """Keep the pool's proportions, within rounding."""
    shares = np.bincount(group) * n
    return Column(group, shares // len(group), -(-shares // len(group)))


def merged(columns: Sequence[Column], n: int) -> tuple[Column, ...]:
    """Fewer columns that say the same, since with one the random lists are exact.

    A quota joins an earlier column if its speakers are all in that column's group 0, and nothing binds that.
    """

    def is_loose(column: Column) -> bool:
        return bool(column.low[0] == 0 and column.high[0] >= n)

    kept: list[Column] = []
    for column in columns:
        is_quota = len(column.low) == 2 and is_loose(column)
        for k, other in enumerate(kept):
            if is_quota and is_loose(other) and not other.group[column.group == 1].any():
                group = np.where(column.group == 1, len(other.low), other.group)
                kept[k] = Column(
                    group, np.append(other.low, column.low[1]), np.append(other.high, column.high[1])
                )
                break
        else:
            kept.append(column)
    return tuple(kept)


class Cells(NamedTuple):
    """The speakers who are neither required nor ruled out, sorted into cells that share every group.

    `wanted`, `low` and `high` are what is left to choose once the required speakers are counted.
    """

    speakers: Integers
    size: Integers
    group: Integers
    wanted: int
    low: Integers
    high: Integers


@dataclass(frozen=True)
class Constraints:
    n: int
    required: Mask
    allowed: Mask
    columns: tuple[Column, ...] = ()

    @classmethod
    def none(cls, n: int, speakers: int) -> "Constraints":
        return cls(n, np.zeros(speakers, bool), np.ones(speakers, bool))

    @cached_property
    def groups(self) -> Column:
        """All columns at once, with their groups numbered through: `group` has shape (speakers, columns)."""
        columns = self.columns or (
            Column(np.zeros(len(self.allowed), int), np.array([self.n]), np.array([self.n])),
        )
        group, low, high = zip(*columns, strict=True)
        return Column(
            np.column_stack(group) + starts_of(np.array([len(x) for x in low])),
            np.hstack(low),
            np.hstack(high),
        )

    @cached_property
    def cells(self) -> Cells:
        free = np.flatnonzero(self.allowed & ~self.required)
        group, cell, size = np.unique(
            self.groups.group[free], axis=0, return_inverse=True, return_counts=True
        )
        taken = self.counts(np.flatnonzero(self.required))
        speakers = free[np.argsort(cell.ravel(), kind="stable")]
        wanted = self.n - int(self.required.sum())
        return Cells(
            speakers, size, group, wanted, np.maximum(self.groups.low - taken, 0), self.groups.high - taken
        )

    def counts(self, members: Integers) -> Integers:
        return np.bincount(self.groups.group[members].ravel(), minlength=len(self.groups.low))

    def met_by(self, members: Integers) -> bool:
        counts = self.counts(members)
        return bool(
            len(np.unique(members)) == len(members) == self.n
            and self.allowed[members].all()
            and self.required[members].sum() == self.required.sum()
            and np.all((self.groups.low <= counts) & (counts <= self.groups.high))
        )

    @cached_property
    def feasible_counts(self) -> Integers | None:
        """How many to take from each cell for some list that is allowed; None if none is."""
        cells = self.cells
        if (self.required & ~self.allowed).any() or not 0 <= cells.wanted <= len(cells.speakers):
            return None
        if cells.wanted == 0:
            return np.zeros_like(cells.size) if self.met_by(np.flatnonzero(self.required)) else None
        if not self.columns:
            return np.array([cells.wanted])
        if (cells.low > cells.high).any():
            return None
        places = cells.group.ravel(), np.arange(len(cells.size)).repeat(len(self.columns))
        membership = csr_array((np.ones(cells.group.size), places), shape=(len(cells.low), len(cells.size)))
        total = LinearConstraint(np.ones(len(cells.size)), cells.wanted, cells.wanted)
        solution = milp(
            np.zeros(len(cells.size)),
            constraints=[LinearConstraint(membership, cells.low, cells.high), total],
            integrality=1,
            bounds=Bounds(0, cells.size),
        )
        return np.rint(solution.x).astype(np.int64) if solution.success else None

    def some_list(self, rng: np.random.Generator) -> Integers:
        assert self.feasible_counts is not None
        cells = np.split(self.cells.speakers, starts_of(self.cells.size)[1:])
        drawn = (
            rng.permutation(cell)[:count] for cell, count in zip(cells, self.feasible_counts, strict=False)
        )
        return np.concatenate([np.flatnonzero(self.required), *drawn])
