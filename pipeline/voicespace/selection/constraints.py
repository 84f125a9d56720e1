"""Which lists are allowed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, starts_of


class Column(NamedTuple):
    """Speaker i is in group `group[i]`, and a list has from `low[g]` to `high[g]` members of group g."""

    group: Integers
    low: Integers
    high: Integers


def proportional(group: Integers, n: int, among: Mask | None = None, fewest: int | None = None) -> Column:
    """Keep the groups' proportions `among` some speakers, within rounding, in a list of `fewest` to n."""
    sizes = np.bincount(group if among is None else group[among], minlength=group.max() + 1)
    return Column(group, sizes * (fewest or n) // sizes.sum(), -(-sizes * n // sizes.sum()))


def quota(inside: Mask, least: int, most: int | None) -> Column:
    everyone = len(inside)
    high = everyone if most is None else min(most, everyone)
    return Column(inside.astype(int), np.array([0, min(least, everyone + 1)]), np.array([everyone, high]))


def one_of_each(sets: Sequence[Integers], required: Mask) -> Column:
    """At most one speaker from each of some disjoint sets, unless more of them are required."""
    group = np.zeros(len(required), int)
    for number, speakers in enumerate(sets, 1):
        group[speakers] = number
    high = [len(required), *(max(1, required[speakers].sum()) for speakers in sets)]
    return Column(group, np.zeros(len(high), int), np.array(high))


def merged(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Fewer columns that say the same: quotas on speakers who do not overlap share one."""

    def is_quota(column: Column) -> bool:
        return bool(column.low[0] == 0 and column.high[0] >= len(column.group))

    kept: list[Column] = []
    for column in columns:
        for k, other in enumerate(kept):
            if is_quota(column) and is_quota(other) and not other.group[column.group > 0].any():
                group = np.where(column.group > 0, column.group + len(other.low) - 1, other.group)
                kept[k] = Column(
                    group, np.append(other.low, column.low[1:]), np.append(other.high, column.high[1:])
                )
                break
        else:
            kept.append(column)
    return tuple(kept)


class Budget(NamedTuple):
    """What each speaker costs, and the most that a list may cost."""

    fee: Floats
    limit: float


class Cells(NamedTuple):
    """The speakers who are neither required nor ruled out, in cells that share every group and a fee.

    `wanted`, `low`, `high` and `limit` are what is left once the required speakers are counted.
    """

    speakers: Integers
    size: Integers
    group: Integers
    fee: Floats
    wanted: int
    low: Integers
    high: Integers
    limit: float


@dataclass(frozen=True)
class Constraints:
    """Lists of n speakers.

    With `fewest`, lists of any size from that to n. Such constraints serve only to bound a goal and to
    ask whether any list exists.
    """

    n: int
    required: Mask
    allowed: Mask
    columns: tuple[Column, ...] = ()
    budget: Budget | None = None
    fewest: int | None = None

    @classmethod
    def none(cls, n: int, speakers: int) -> "Constraints":
        return cls(n, np.zeros(speakers, bool), np.ones(speakers, bool))

    @cached_property
    def groups(self) -> Column:
        """All columns at once, with their groups numbered through: `group` has shape (speakers, columns)."""
        everyone = proportional(np.zeros(len(self.allowed), int), self.n, fewest=self.fewest)
        group, low, high = zip(*(self.columns or [everyone]), strict=True)
        return Column(
            np.column_stack(group) + starts_of(np.array([len(x) for x in low])),
            np.hstack(low),
            np.minimum(np.hstack(high), self.n),
        )

    @cached_property
    def spending(self) -> Budget:
        """The budget in units of a fair share of it, so that a fee weighs about as much as a place."""
        if self.budget is None:
            return Budget(np.zeros(len(self.allowed)), 0.0)
        unit = self.budget.limit / self.n or self.budget.fee.max() or 1.0
        # The margin lets 0.1 + 0.2 fit a budget of 0.3.
        return Budget(self.budget.fee / unit, self.budget.limit / unit * (1 + 1e-11))

    @cached_property
    def cells(self) -> Cells:
        free, (fee, limit) = np.flatnonzero(self.allowed & ~self.required), self.spending
        traits = np.column_stack([self.groups.group, fee])[free]
        kinds, cell, size = np.unique(traits, axis=0, return_inverse=True, return_counts=True)
        taken = self.counts(np.flatnonzero(self.required))
        return Cells(
            free[np.argsort(cell.ravel(), kind="stable")],
            size,
            kinds[:, :-1].astype(np.int64),
            kinds[:, -1].copy(),
            self.n - int(self.required.sum()),
            np.maximum(self.groups.low - taken, 0),
            self.groups.high - taken,
            float(limit - fee[self.required].sum()),
        )

    def counts(self, members: Integers) -> Integers:
        return np.bincount(self.groups.group[members].ravel(), minlength=len(self.groups.low))

    def met_by(self, members: Integers) -> bool:
        counts = self.counts(members)
        return bool(
            (self.fewest or self.n) <= len(np.unique(members)) == len(members) <= self.n
            and self.allowed[members].all()
            and self.required[members].sum() == self.required.sum()
            and np.all((self.groups.low <= counts) & (counts <= self.groups.high))
            and self.spending.fee[members].sum() <= self.spending.limit
        )

    def stand_ins(self, members: Integers, leaving: int) -> Mask:
        """Who could take one member's place and keep the groups and the budget."""
        (group, low, high), (fee, limit) = self.groups, self.spending
        staying = members[members != leaving]
        counts = self.counts(staying)
        short = counts < low
        fits = (counts < high)[group].all(axis=1) & (short[group].sum(axis=1) == short.sum())
        fits[members] = False
        return np.asarray(fits & self.allowed & (fee <= limit - fee[staying].sum()))

    @property
    def can_be_met(self) -> bool:
        return self._cheapest_counts is not None

    def some_list(self, rng: np.random.Generator) -> Integers:
        """One of the cheapest lists."""
        assert self._cheapest_counts is not None
        cell = np.arange(len(self.cells.size)).repeat(self.cells.size)
        shuffled = self.cells.speakers[np.lexsort((rng.random(len(cell)), cell))]
        place = np.arange(len(cell)) - starts_of(self.cells.size)[cell]
        return np.concatenate([np.flatnonzero(self.required), shuffled[place < self._cheapest_counts[cell]]])

    @cached_property
    def _cheapest_counts(self) -> Integers | None:
        """How many the cheapest list takes from each cell; None if no list is allowed."""
        cells = self.cells
        fewest = max(0, cells.wanted - (self.n - (self.fewest or self.n)))
        if (self.required & ~self.allowed).any() or cells.wanted < 0 or fewest > len(cells.speakers):
            return None
        if not len(cells.size):
            return np.zeros(0, np.int64) if self.met_by(np.flatnonzero(self.required)) else None
        if (cells.low > cells.high).any():
            return None
        # With no columns, the cells are in the order of their fees.
        counts = (
            _cheapest(cells, fewest)
            if self.columns
            else np.clip(fewest - starts_of(cells.size), 0, cells.size)
        )
        return counts if counts is not None and counts @ cells.fee <= cells.limit else None


def _cheapest(cells: Cells, fewest: int) -> Integers | None:
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import csr_array

    places = cells.group.ravel(), np.arange(len(cells.size)).repeat(cells.group.shape[1])
    membership = csr_array((np.ones(cells.group.size), places), shape=(len(cells.low), len(cells.size)))
    total = LinearConstraint(np.ones(len(cells.size)), fewest, cells.wanted)
    solution = milp(
        cells.fee,
        constraints=[LinearConstraint(membership, cells.low, cells.high), total],
        integrality=1,
        bounds=Bounds(0, cells.size),
        options={"mip_rel_gap": 0},
    )
    return np.rint(solution.x).astype(np.int64) if solution.success else None
