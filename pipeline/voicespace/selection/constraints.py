"""The constraints on a selection, and random selections that meet them.

Where the allowed lists can be counted, draws are exact and independent. Elsewhere they come from a Markov
chain. Under several columns, no single swap may lead from one allowed list to another. So the chain makes
excursions: Metropolis swaps that may break the constraints, at a penalty, until the list is allowed
again. An excursion is as likely as its reverse, so in the long run every allowed list is equally likely.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, starts_of, subkernel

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


def merge_columns(columns: Sequence[Column]) -> tuple[Column, ...]:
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

    speaker_cost: Floats
    limit: float
    least: float = 0.0


class Cells(NamedTuple):
    """The speakers who are neither required nor ruled out, in cells that share every group and a fee.

    `wanted`, `low`, `high`, `limit` and `least` are what is left once the required speakers are counted.
    """

    speakers: Integers
    size: Integers
    group: Integers
    speaker_cost: Floats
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
        unit = self.budget.limit / self.n or self.budget.speaker_cost.max() or 1.0
        # The margin lets 0.1 + 0.2 fit a budget of 0.3.
        speaker_cost, limit, least = self.budget
        return Budget(speaker_cost / unit, limit / unit * (1 + 1e-11), least / unit)

    @cached_property
    def cells(self) -> Cells:
        free, (speaker_cost, limit, least) = np.flatnonzero(self.allowed & ~self.required), self.spending
        traits = np.column_stack([self.groups.group, speaker_cost])[free]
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
            float(limit - speaker_cost[self.required].sum()),
            float(least - speaker_cost[self.required].sum()),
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
            and self.spending.least <= self.spending.speaker_cost[members].sum() <= self.spending.limit
        )

    def replacements(self, members: Integers, leaving: int) -> Mask:
        """Who could take one member's place and keep the groups and the budget."""
        (group, low, high), (speaker_cost, limit, least) = self.groups, self.spending
        staying = members[members != leaving]
        counts = self.counts(staying)
        short = counts < low
        fits = (counts < high)[group].all(axis=1) & (short[group].sum(axis=1) == short.sum())
        fits[members] = False
        spent = speaker_cost + speaker_cost[staying].sum()
        return np.asarray(fits & self.allowed & (least <= spent) & (spent <= limit))

    @property
    def can_be_met(self) -> bool:
        return self._feasible_counts is not None

    def feasible_selection(self, rng: np.random.Generator) -> Integers:
        """An allowed list."""
        assert self._feasible_counts is not None
        cell = np.arange(len(self.cells.size)).repeat(self.cells.size)
        shuffled = self.cells.speakers[np.lexsort((rng.random(len(cell)), cell))]
        position = np.arange(len(cell)) - starts_of(self.cells.size)[cell]
        return np.concatenate(
            [np.flatnonzero(self.required), shuffled[position < self._feasible_counts[cell]]]
        )

    @cached_property
    def _feasible_counts(self) -> Integers | None:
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
            _solve_counts(cells, fewest)
            if self.columns or cells.least > 0
            else np.clip(fewest - starts_of(cells.size), 0, cells.size)
        )
        return (
            counts
            if counts is not None and cells.least <= counts @ cells.speaker_cost <= cells.limit
            else None
        )


def solve_in_integers(cost: Floats, rules: Sequence[Any], most: Integers, **options: Any) -> Integers | None:
    """Minimise `cost @ x` over integers from 0 to `most`, or return None if no solution is found.

    A rule `(matrix, low, high)` bounds `matrix @ x`. The options are those of SciPy's `milp`.
    """
    from scipy.optimize import LinearConstraint, milp

    constraints = [LinearConstraint(*rule) for rule in rules]
    found = milp(cost, constraints=constraints, integrality=1, bounds=(0, most), options=options)
    return np.rint(found.x).astype(int) if found.success else None


def _solve_counts(cells: Cells, fewest: int) -> Integers | None:
    """The counts of the cheapest list or, where a list has a least cost, of any that is allowed."""
    from scipy.sparse import csr_array

    tried, has_least = _worth_trying(cells), cells.least > 0
    size, group, speaker_cost = cells.size[tried], cells.group[tried], cells.speaker_cost[tried]
    if not len(tried):
        return np.zeros_like(cells.size) if fewest == 0 and not cells.low.any() else None
    positions = group.ravel(), np.arange(len(size)).repeat(group.shape[1])
    membership = csr_array((np.ones(group.size), positions), shape=(len(cells.low), len(size)))
    rules: list[Any] = [(membership, cells.low, cells.high), (np.ones(len(size)), fewest, cells.wanted)]
    # Inside the limits by more than the solver's tolerance.
    rules += [(speaker_cost, cells.least + 1e-5, cells.limit - 1e-5)] * has_least
    # The solver's presolving takes minutes on 20,000 different fees.
    options = {"mip_rel_gap": 0, "presolve": False} | ({"node_limit": _MOST_NODES} if has_least else {})
    found = solve_in_integers(speaker_cost * (not has_least), rules, size, **options)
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


# Counting is given up once the steps of all the cells would hold more numbers than this.
_MOST_NUMBERS = 2e7
_FEWEST_EXCURSIONS_PER_DRAW = 40
_BURN_IN_DRAWS = 500
# During the burn-in, the penalty is tuned so that an excursion takes about this many proposals.
_USUAL_PROPOSALS = 4
# An excursion that has not come back after this many is undone.
_MOST_PROPOSALS = 2000


class Sampler:
    def __init__(self, constraints: Constraints) -> None:
        self.constraints = constraints
        self._counting_table = counting_table(constraints.cells)

    def lists(self, count: int, rng: np.random.Generator) -> Integers:
        """Shape (count, n)."""
        constraints, cells = self.constraints, self.constraints.cells
        lists = np.empty((count, constraints.n), np.int32)
        lists[:, cells.wanted :] = np.flatnonzero(constraints.required)
        if not cells.wanted:
            return lists
        if self._counting_table is None:
            drawn = _sample_by_chain(cells, constraints.feasible_selection(rng)[-cells.wanted :], count, rng)
        else:
            drawn = _walk_back(*self._counting_table, np.empty((count, cells.wanted), np.int32), rng)
        taken = np.zeros(len(cells.size), np.int64)
        _fill(drawn, cells.speakers.copy(), starts_of(cells.size), cells.size, taken, lists, rng)
        return lists


@kernel
def _fill(
    drawn: Integers,
    speakers: Integers,
    start: Integers,
    size: Integers,
    taken: Integers,
    lists: Integers,
    rng: np.random.Generator,
) -> None:
    """Give each place on each list to another speaker of its cell, by a partial shuffle of the cell."""
    for row in range(len(drawn)):
        for position, cell in enumerate(drawn[row]):
            here = start[cell] + taken[cell]
            there = here + int(rng.random() * (size[cell] - taken[cell]))
            speakers[here], speakers[there] = speakers[there], speakers[here]
            lists[row, position] = speakers[here]
            taken[cell] += 1
        for cell in drawn[row]:
            taken[cell] = 0


class CountingTable(NamedTuple):
    """The steps between states. A step takes some speakers from one cell.

    The steps into state s run from `first[s]` to `first[s + 1]`. `odds` sums to 1 along them, each
    in proportion to the lists that come that way. State 0 is the start, and the last one is the end.
    """

    first: Integers
    source: Integers
    cell: Integers
    taken: Integers
    odds: Floats


def counting_table(cells: Cells) -> CountingTable | None:
    """Count the allowed lists, one cell after another. None if there are too many states, or a least cost.

    A state is all that the later cells need to know of the earlier ones: how many were taken, what they
    cost, and the counts of the groups that are not yet complete.
    """
    if cells.least > 0:
        return None
    # The last column counts everyone. Cells of one group of the finest column come together.
    everyone = len(cells.low)
    group = np.column_stack([cells.group, np.full(len(cells.size), everyone)])
    low, high = np.append(cells.low, cells.wanted), np.append(cells.high, cells.wanted)
    fineness = np.argsort([len(np.unique(column)) for column in cells.group.T], kind="stable")
    order = np.lexsort(cells.group.T[fineness]).tolist()
    to_come = np.bincount(group.ravel(), cells.size.repeat(group.shape[1]), len(low)).astype(np.int64)
    # States are told apart by a 64-bit hash.
    mixing = np.random.default_rng(0).integers(2**63, size=len(low)) | 1

    counts, spent, log_ways = np.zeros((1, len(low)), np.int16), np.zeros(1), np.zeros(1)
    layers, states_before, numbers = [], 0, 0
    for cell in order:
        own, size, speaker_cost = group[cell], cells.size[cell], cells.speaker_cost[cell]
        to_come[own] -= size
        least = np.maximum((low[own] - to_come[own] - counts[:, own]).max(axis=1), 0)
        most = np.minimum((high[own] - counts[:, own]).min(axis=1), size)
        if speaker_cost:
            most = np.minimum(most, np.minimum((cells.limit - spent) / speaker_cost, size).astype(np.int64))
        choices = np.maximum(most - least + 1, 0)
        if (numbers := numbers + choices.sum() * (len(low) + 20)) > _MOST_NUMBERS or not choices.any():
            return None
        source = np.arange(len(counts)).repeat(choices)
        taken = np.arange(len(source)) - (starts_of(choices) - least)[source]
        counts, spent = counts[source], (spent[source] + taken * speaker_cost) * (cell != order[-1])
        counts[:, own] += taken[:, None].astype(np.int16)
        counts[:, own[to_come[own] == 0]] = 0
        log_ways = log_ways[source] - gammaln(taken + 1) - gammaln(size - taken + 1)

        state = counts @ mixing + spent.round(12).view(np.int64)
        by_state = np.argsort(state, kind="stable")
        _, first, steps = np.unique(state[by_state], return_index=True, return_counts=True)
        merged = np.logaddexp.reduceat(log_ways[by_state], first)
        odds = np.exp(log_ways[by_state] - merged.repeat(steps))
        layers.append(
            (steps, states_before + source[by_state], np.full(len(odds), cell), taken[by_state], odds)
        )
        states_before += len(choices)
        counts, spent, log_ways = counts[by_state[first]], spent[by_state[first]], merged
    if not layers:
        return None
    steps, *rest = map(np.concatenate, zip(*layers, strict=True))
    return CountingTable(np.concatenate([[0, 0], np.cumsum(steps)]), *rest)


@kernel
def _walk_back(
    first: Integers,
    source: Integers,
    cell: Integers,
    taken: Integers,
    odds: Floats,
    drawn: Integers,
    rng: np.random.Generator,
) -> Integers:
    """Fill each row of `drawn` with the cells of a uniform list's members."""
    for row in range(len(drawn)):
        state, filled = len(first) - 2, 0
        while state:
            step, uniform = first[state], rng.random()
            while step < first[state + 1] - 1 and uniform >= odds[step]:
                uniform -= odds[step]
                step += 1
            for _ in range(taken[step]):
                drawn[row, filled] = cell[step]
                filled += 1
            state = source[step]
    return drawn


def _sample_by_chain(cells: Cells, start: Integers, count: int, rng: np.random.Generator) -> Integers:
    """For each of `count` lists, the cell of each member. `start` are the members of one such list."""
    cell = np.arange(len(cells.size)).repeat(cells.size)
    group = cells.group[cell]
    # A speaker's kin share all their groups but one, or else all, or are simply everyone.
    columns = range(group.shape[1])
    shared = [*(np.delete(group, column, axis=1) for column in columns), group, group[:, :0]]
    partners = np.array([np.unique(traits, axis=0, return_inverse=True)[1].ravel() for traits in shared])
    sizes = [np.bincount(row) for row in partners]
    drawn = _walk(
        np.flatnonzero(np.isin(cells.speakers, start)),
        group,
        cells.low,
        cells.high,
        cells.speaker_cost[cell] / (cells.speaker_cost.std() or 1),
        cells.limit / (cells.speaker_cost.std() or 1),
        cells.least / (cells.speaker_cost.std() or 1) if cells.least > 0 else -np.inf,
        np.argsort(partners, axis=1, kind="stable"),
        np.array([starts_of(size)[row] for size, row in zip(sizes, partners, strict=True)]),
        np.array([size[row] for size, row in zip(sizes, partners, strict=True)]),
        np.zeros(len(group), bool),
        np.zeros(len(cells.low), np.int64),
        np.empty((2, _MOST_PROPOSALS), np.int64),
        np.empty((count, cells.wanted), np.int32),
        rng,
    )
    return cell.astype(np.int32)[drawn]


@kernel
def _walk(
    members: Integers,
    group: Integers,
    low: Integers,
    high: Integers,
    speaker_cost: Floats,
    limit: float,
    least: float,
    by_partners: Integers,
    first_partner: Integers,
    partner_count: Integers,
    chosen: Mask,
    counts: Integers,
    history: Integers,
    drawn: Integers,
    rng: np.random.Generator,
) -> Integers:
    spent = 0.0
    for member in members:
        chosen[member], spent = True, spent + speaker_cost[member]
        for g in group[member]:
            counts[g] += 1
    limit, least = max(limit, spent), min(least, spent)
    positions, replaced = history[0], history[1]
    penalty, excursions = 4.0, max(_FEWEST_EXCURSIONS_PER_DRAW, len(members) // 4)
    for draw in range(-_BURN_IN_DRAWS, len(drawn)):
        proposals = 0
        for _ in range(excursions):
            broken, swaps, spent_before = 0, 0, spent
            for _ in range(_MOST_PROPOSALS):
                proposals += 1
                # One random number gives the place, the kind of kin, and the one among them.
                uniform = rng.random() * len(members)
                position = int(uniform)
                uniform = (uniform - position) * len(by_partners)
                kind, old = int(uniform), members[position]
                new = by_partners[
                    kind, first_partner[kind, old] + int((uniform - kind) * partner_count[kind, old])
                ]
                if not chosen[new]:
                    violation, cost = 0, spent + speaker_cost[new] - speaker_cost[old]
                    for c in range(group.shape[1]):
                        a, b = group[old, c], group[new, c]
                        if a != b:
                            violation += int(counts[a] <= low[a]) - int(counts[a] > high[a])
                            violation += int(counts[b] >= high[b]) - int(counts[b] < low[b])
                    worse = (
                        violation + max(cost - limit, least - cost, 0) - max(spent - limit, least - spent, 0)
                    )
                    if worse <= 0 or rng.standard_exponential() > penalty * worse:
                        positions[swaps], replaced[swaps] = position, old
                        swaps, broken, spent = swaps + 1, broken + violation, cost
                        _swap(members, chosen, counts, group, position, new)
                if not broken and least <= spent <= limit:
                    break
            if broken or not least <= spent <= limit:
                spent = spent_before
                for k in range(swaps - 1, -1, -1):
                    _swap(members, chosen, counts, group, positions[k], replaced[k])
        if draw < 0:
            # An excursion that fails is long, and rare, so it counts for more than one step down.
            excess = min(proposals / (excursions * _USUAL_PROPOSALS) - 1, 12.0)
            penalty = max(0.5, penalty + 0.05 * excess)
        for position in range(len(members)):
            drawn[max(draw, 0), position] = members[position]
    return drawn


@subkernel
def _swap(
    members: Integers, chosen: Mask, counts: Integers, group: Integers, position: int, new: int
) -> None:
    old = members[position]
    for c in range(group.shape[1]):
        counts[group[old, c]] -= 1
        counts[group[new, c]] += 1
    chosen[old], chosen[new], members[position] = False, True, new
