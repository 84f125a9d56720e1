"""Which lists are allowed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, starts_of

# A list with a least cost is sought among so many speakers and the extremes, and in so many branches.
_SPREAD, _MOST_NODES = 2000, 2000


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
    """What each speaker costs, in money or in audio, and the most and the least that a list may cost."""

    fee: Floats
    limit: float
    least: float = 0.0


class Cells(NamedTuple):
    """The speakers who are neither required nor ruled out, in cells that share every group and a fee.

    `wanted`, `low`, `high`, `limit` and `least` are what is left once the required speakers are counted.
    """

    speakers: Integers
    size: Integers
    group: Integers
    fee: Floats
    wanted: int
    low: Integers
    high: Integers
    limit: float
    least: float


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
        fee, limit, least = self.budget
        return Budget(fee / unit, limit / unit * (1 + 1e-11), least / unit)

    @cached_property
    def cells(self) -> Cells:
        free, (fee, limit, least) = np.flatnonzero(self.allowed & ~self.required), self.spending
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
            float(least - fee[self.required].sum()),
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
            and self.spending.least <= self.spending.fee[members].sum() <= self.spending.limit
        )

    def stand_ins(self, members: Integers, leaving: int) -> Mask:
        """Who could take one member's place and keep the groups and the budget."""
        (group, low, high), (fee, limit, least) = self.groups, self.spending
        staying = members[members != leaving]
        counts = self.counts(staying)
        short = counts < low
        fits = (counts < high)[group].all(axis=1) & (short[group].sum(axis=1) == short.sum())
        fits[members] = False
        spent = fee + fee[staying].sum()
        return np.asarray(fits & self.allowed & (least <= spent) & (spent <= limit))

    @property
    def can_be_met(self) -> bool:
        return self._some_counts is not None

    def some_list(self, rng: np.random.Generator) -> Integers:
        """An allowed list."""
        assert self._some_counts is not None
        cell = np.arange(len(self.cells.size)).repeat(self.cells.size)
        shuffled = self.cells.speakers[np.lexsort((rng.random(len(cell)), cell))]
        place = np.arange(len(cell)) - starts_of(self.cells.size)[cell]
        return np.concatenate([np.flatnonzero(self.required), shuffled[place < self._some_counts[cell]]])

    @cached_property
    def _some_counts(self) -> Integers | None:
        """How many an allowed list takes from each cell; None if no list is allowed."""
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
            _solved(cells, fewest)
            if self.columns or cells.least > 0
            else np.clip(fewest - starts_of(cells.size), 0, cells.size)
        )
        return counts if counts is not None and cells.least <= counts @ cells.fee <= cells.limit else None


def solve_in_integers(cost: Floats, rules: Sequence[Any], most: Integers, **options: Any) -> Integers | None:
    """Minimise `cost @ x` over integers from 0 to `most`, or return None if no solution is found.

    A rule `(matrix, low, high)` bounds `matrix @ x`. The options are those of SciPy's `milp`.
    """
    from scipy.optimize import LinearConstraint, milp

    constraints = [LinearConstraint(*rule) for rule in rules]
    found = milp(cost, constraints=constraints, integrality=1, bounds=(0, most), options=options)
    return np.rint(found.x).astype(int) if found.success else None


def _solved(cells: Cells, fewest: int) -> Integers | None:
    """The counts of the cheapest list or, where a list has a least cost, of any that is allowed."""
    from scipy.sparse import csr_array

    tried, has_least = _worth_trying(cells), cells.least > 0
    size, group, fee = cells.size[tried], cells.group[tried], cells.fee[tried]
    if not len(tried):
        return np.zeros_like(cells.size) if fewest == 0 and not cells.low.any() else None
    places = group.ravel(), np.arange(len(size)).repeat(group.shape[1])
    membership = csr_array((np.ones(group.size), places), shape=(len(cells.low), len(size)))
    rules: list[Any] = [(membership, cells.low, cells.high), (np.ones(len(size)), fewest, cells.wanted)]
    # Inside the limits by more than the solver's tolerance.
    rules += [(fee, cells.least + 1e-5, cells.limit - 1e-5)] * has_least
    # The solver's presolving takes minutes on 20,000 different fees.
    options = {"mip_rel_gap": 0, "presolve": False} | ({"node_limit": _MOST_NODES} if has_least else {})
    found = solve_in_integers(fee * (not has_least), rules, size, **options)
    if found is None:
        return None
    counts = np.zeros_like(cells.size)
    counts[tried] = found
    return counts


def _worth_trying(cells: Cells) -> Integers:
    """Of the cells that share every group, as many of the cheapest as a list has room for.

    Where a list has a least cost, as many of the dearest too, and some in between.
    """
    # Such cells stand together, in the order of their fees.
    kind = np.append(0, np.cumsum((cells.group[1:] != cells.group[:-1]).any(axis=1)))
    total, room = np.bincount(kind, cells.size), np.minimum(cells.high[cells.group].min(axis=1), cells.wanted)
    cheaper = starts_of(cells.size) - (total.cumsum() - total)[kind]
    is_worth = cheaper < room
    if cells.least > 0:
        is_worth |= total[kind] - cheaper - cells.size < room
        is_worth[:: len(kind) // _SPREAD + 1] = True
    return np.flatnonzero(is_worth)
