"""The constraints on a selection, and random selections that meet them.

Where the feasible selections can be counted, draws are exact and independent. Otherwise they come from a
Markov chain. With several columns, no single swap may lead from one feasible selection to another. So the
chain makes excursions: Metropolis swaps that may violate the constraints, at a penalty, until the selection
is feasible again. An excursion is as likely as its reverse, so in the long run every feasible selection is
equally likely.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from voicespace.acoustics.arrays import Floats, Integers, Mask, join_columns, kernel, starts_of, subkernel

# Under a minimum cost, the solver considers the cheapest and dearest cells and about `_SPREAD` others, and
# explores at most `_MOST_NODES` branches.
_SPREAD = 2000
_MOST_NODES = 2000

# Counting is abandoned if its table would hold more numbers than this.
_MOST_NUMBERS = 2e7
_FEWEST_EXCURSIONS_PER_DRAW = 40
_BURN_IN_DRAWS = 500
# During the burn-in, the penalty is tuned so that an excursion takes about this many proposals.
_USUAL_PROPOSALS = 4
# An excursion that is still infeasible after this many proposals is undone.
_MOST_PROPOSALS = 2000


class Column(NamedTuple):
    """Bounds on group counts: speaker i is in `group[i]`, and group g gets `low[g]` to `high[g]` members."""

    group: Integers
    low: Integers
    high: Integers


def proportional(group: Integers, n: int, among: Mask | None = None, fewest: int | None = None) -> Column:
    """Return bounds that keep each group's proportion, within rounding, in a selection of size n.

    The proportions are those `among` some speakers, or among all. With `fewest`, the bounds allow any size
    from `fewest` to n.
    """
    sizes = np.bincount(group if among is None else group[among], minlength=group.max() + 1)
    return Column(group, sizes * (fewest or n) // sizes.sum(), -(-sizes * n // sizes.sum()))


def quota(inside: Mask, least: int, most: int | None) -> Column:
    """Return bounds that require between `least` and `most` of the speakers marked `inside`.

    These speakers are group 1. Everyone else is in group 0, which is unconstrained. A `most` of None means no
    maximum.
    """
    everyone = len(inside)
    high = everyone if most is None else min(most, everyone)
    return Column(inside.astype(int), np.array([0, min(least, everyone + 1)]), np.array([everyone, high]))


def one_of_each(sets: Sequence[Integers], required: Mask) -> Column:
    """Return bounds that allow one speaker from each disjoint set, or as many as are `required` in it.

    These are maxima: a set need not be represented. Speakers in no set are unconstrained.
    """
    group = np.zeros(len(required), int)
    for number, speakers in enumerate(sets, 1):
        group[speakers] = number
    high = [len(required), *(max(1, required[speakers].sum()) for speakers in sets)]
    return Column(group, np.zeros(len(high), int), np.array(high))


def merge_columns(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Return equivalent but fewer columns, by merging quotas whose speakers do not overlap."""

    def is_quota(column: Column) -> bool:
        """Return whether group 0, which holds everyone else, is unconstrained."""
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
    """Each speaker's cost, in money or seconds of audio, and the maximum and minimum total cost."""

    speaker_cost: Floats
    limit: float
    least: float = 0.0


class Cells(NamedTuple):
    """The speakers who are allowed but not required, in cells that have the same groups and cost.

    `speakers` is sorted by cell. `size`, `group` and `speaker_cost` have a row for each cell. `wanted`,
    `low`, `high`, `limit` and `least` are what remains once the required speakers are counted.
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
    """The constraints on a selection of n speakers: who must or may be in it, group counts and a budget.

    With `fewest`, any size from `fewest` to n is allowed. Such constraints serve only to bound a goal and to
    test feasibility.
    """

    n: int
    required: Mask
    allowed: Mask
    columns: tuple[Column, ...] = ()
    budget: Budget | None = None
    fewest: int | None = None

    @classmethod
    def none(cls, n: int, speakers: int) -> "Constraints":
        """Return constraints that allow any n of the speakers."""
        return cls(n, np.zeros(speakers, bool), np.ones(speakers, bool))

    @cached_property
    def groups(self) -> Column:
        """All columns as one, with consecutive group numbers. Its `group` has shape (speakers, columns).

        With no columns, there is one group of everyone, which bounds only the size.
        """
        everyone = proportional(np.zeros(len(self.allowed), int), self.n, fewest=self.fewest)
        group, low, high = zip(*(self.columns or [everyone]), strict=True)
        return Column(
            np.column_stack(group) + starts_of(np.array([len(x) for x in low])),
            np.hstack(low),
            np.minimum(np.hstack(high), self.n),
        )

    @cached_property
    def spending(self) -> Budget:
        """The budget, rescaled so that its limit is n. A cost then weighs about as much as a count.

        Without a budget, all costs and limits are 0.
        """
        if self.budget is None:
            return Budget(np.zeros(len(self.allowed)), 0.0)
        unit = self.budget.limit / self.n or self.budget.speaker_cost.max() or 1.0
        # The margin lets 0.1 + 0.2 fit a budget of 0.3.
        speaker_cost, limit, least = self.budget
        return Budget(speaker_cost / unit, limit / unit * (1 + 1e-11), least / unit)

    @cached_property
    def cells(self) -> Cells:
        """The speakers who remain to choose from, grouped into interchangeable `Cells`."""
        free = np.flatnonzero(self.allowed & ~self.required)
        speaker_cost, limit, least = self.spending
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
        """Return how many of these speakers are in each group."""
        return np.bincount(self.groups.group[members].ravel(), minlength=len(self.groups.low))

    def met_by(self, members: Integers) -> bool:
        """Return whether a selection meets all the constraints."""
        counts = self.counts(members)
        return bool(
            (self.fewest or self.n) <= len(np.unique(members)) == len(members) <= self.n
            and self.allowed[members].all()
            and self.required[members].sum() == self.required.sum()
            and np.all((self.groups.low <= counts) & (counts <= self.groups.high))
            and self.spending.least <= self.spending.speaker_cost[members].sum() <= self.spending.limit
        )

    def replacements(self, members: Integers, leaving: int) -> Mask:
        """Return which speakers could replace the member `leaving` within the group bounds and budget.

        Only allowed speakers who are not already members are marked. Whether `leaving` is required is not
        checked.
        """
        group, low, high = self.groups
        speaker_cost, limit, least = self.spending
        staying = members[members != leaving]
        counts = self.counts(staying)
        short = counts < low
        fits = (counts < high)[group].all(axis=1) & (short[group].sum(axis=1) == short.sum())
        fits[members] = False
        spent = speaker_cost + speaker_cost[staying].sum()
        return np.asarray(fits & self.allowed & (least <= spent) & (spent <= limit))

    @property
    def can_be_met(self) -> bool:
        """Whether any selection meets the constraints."""
        return self._feasible_counts is not None

    def feasible_selection(self, rng: np.random.Generator) -> Integers:
        """Return one selection that meets the constraints. It is random only within each cell.

        The required speakers come first. The constraints must be feasible: see `can_be_met`.
        """
        assert self._feasible_counts is not None
        cell = np.arange(len(self.cells.size)).repeat(self.cells.size)
        shuffled = self.cells.speakers[np.lexsort((rng.random(len(cell)), cell))]
        position = np.arange(len(cell)) - starts_of(self.cells.size)[cell]
        return np.concatenate(
            [np.flatnonzero(self.required), shuffled[position < self._feasible_counts[cell]]]
        )

    @cached_property
    def _feasible_counts(self) -> Integers | None:
        """How many speakers one feasible selection takes from each cell, or None if there is none."""
        cells = self.cells
        fewest = max(0, cells.wanted - (self.n - (self.fewest or self.n)))
        if (self.required & ~self.allowed).any() or cells.wanted < 0 or fewest > len(cells.speakers):
            return None
        if not len(cells.size):
            return np.zeros(0, np.int64) if self.met_by(np.flatnonzero(self.required)) else None
        if (cells.low > cells.high).any():
            return None
        # With no columns, the cells are sorted by cost, so take the cheapest.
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
    """Return how many speakers the cheapest feasible selection takes from each cell, or None.

    This solves an integer programme. Under a minimum cost, any feasible selection is accepted.
    """
    from scipy.sparse import csr_array

    tried = _worth_trying(cells)
    has_least = cells.least > 0
    size = cells.size[tried]
    group = cells.group[tried]
    speaker_cost = cells.speaker_cost[tried]
    if not len(tried):
        return np.zeros_like(cells.size) if fewest == 0 and not cells.low.any() else None
    positions = group.ravel(), np.arange(len(size)).repeat(group.shape[1])
    membership = csr_array((np.ones(group.size), positions), shape=(len(cells.low), len(size)))
    rules: list[Any] = [(membership, cells.low, cells.high), (np.ones(len(size)), fewest, cells.wanted)]
    # Stay inside the limits by more than the solver's tolerance.
    rules += [(speaker_cost, cells.least + 1e-5, cells.limit - 1e-5)] * has_least
    # The solver's presolve takes minutes on 20,000 different costs.
    options = {"mip_rel_gap": 0, "presolve": False} | ({"node_limit": _MOST_NODES} if has_least else {})
    found = solve_in_integers(speaker_cost * (not has_least), rules, size, **options)
    if found is None:
        return None
    counts = np.zeros_like(cells.size)
    counts[tried] = found
    return counts


def _worth_trying(cells: Cells) -> Integers:
    """Return the indices of the cells that the integer programme needs to consider.

    Among cells with the same groups, these are the cheapest, as many as a selection has room for. Under a
    minimum cost, as many of the dearest are added, and a sample of the rest.
    """
    # Cells with the same groups are adjacent, and sorted by cost.
    kind = np.append(0, np.cumsum((cells.group[1:] != cells.group[:-1]).any(axis=1)))
    total = np.bincount(kind, cells.size)
    room = np.minimum(cells.high[cells.group].min(axis=1), cells.wanted)
    cheaper = starts_of(cells.size) - (total.cumsum() - total)[kind]
    is_worth = cheaper < room
    if cells.least > 0:
        is_worth |= total[kind] - cheaper - cells.size < room
        is_worth[:: len(kind) // _SPREAD + 1] = True
    return np.flatnonzero(is_worth)


def random_lists(constraints: Constraints, count: int, rng: np.random.Generator) -> Integers:
    """Draw `count` selections uniformly from all that meet the constraints. Shape (count, n).

    The required speakers are in the last columns. Draws are independent if the feasible selections can be
    counted, and otherwise come from a Markov chain.
    """
    cells = constraints.cells
    lists = np.empty((count, constraints.n), np.int32)
    lists[:, cells.wanted :] = np.flatnonzero(constraints.required)
    if not cells.wanted:
        return lists
    if table := counting_table(cells):
        drawn = _walk_back(*table, np.empty((count, cells.wanted), np.int32), rng)
    else:
        drawn = _sample_by_chain(cells, constraints.feasible_selection(rng)[-cells.wanted :], count, rng)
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
    """Fill `lists` with distinct random speakers from the cells in `drawn`, by partial shuffles."""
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
    """The transitions of the dynamic programme that counts selections.

    A transition takes `taken` speakers from one `cell`, and comes from the state `source`. The transitions
    into state s run from `first[s]` to `first[s + 1]`. Their `odds` sum to 1, in proportion to the selections
    that use each. State 0 is the start, and the last state is the end.
    """

    first: Integers
    source: Integers
    cell: Integers
    taken: Integers
    odds: Floats


def counting_table(cells: Cells) -> CountingTable | None:
    """Count the feasible selections cell by cell, and return the table from which to sample them.

    Return None if there are too many states, or a minimum cost. A state holds all that later cells need to
    know: how many speakers were taken, their cost, and the counts of the groups that are not yet complete.
    """
    if cells.least > 0:
        return None
    # The last column counts everyone. Cells of one group of the finest column come together.
    everyone = len(cells.low)
    group = np.column_stack([cells.group, np.full(len(cells.size), everyone)])
    low = np.append(cells.low, cells.wanted)
    high = np.append(cells.high, cells.wanted)
    fineness = np.argsort([len(np.unique(column)) for column in cells.group.T], kind="stable")
    order = np.lexsort(cells.group.T[fineness]).tolist()
    to_come = np.bincount(group.ravel(), cells.size.repeat(group.shape[1]), len(low)).astype(np.int64)
    # States are told apart by a 64-bit hash.
    mixing = np.random.default_rng(0).integers(2**63, size=len(low)) | 1

    counts = np.zeros((1, len(low)), np.int16)
    spent = np.zeros(1)
    log_ways = np.zeros(1)
    layers = []
    states_before = 0
    numbers = 0
    for cell in order:
        own = group[cell]
        size = cells.size[cell]
        speaker_cost = cells.speaker_cost[cell]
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
        counts = counts[source]
        spent = (spent[source] + taken * speaker_cost) * (cell != order[-1])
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
        counts = counts[by_state[first]]
        spent = spent[by_state[first]]
        log_ways = merged
    if not layers:
        return None
    steps, *rest = join_columns(layers)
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
    """Fill each row of `drawn` with the cells of a uniformly random selection, and return `drawn`.

    Each draw walks a `CountingTable` from its last state back to its first.
    """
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
    """Draw selections by the Markov chain, and return each member's cell: (count, cells.wanted).

    `start` holds the members of a feasible selection, without the required speakers.
    """
    cell = np.arange(len(cells.size)).repeat(cells.size)
    group = cells.group[cell]
    # A speaker has several kinds of swap partners: the speakers who share all groups but one, the speakers
    # who share all groups, and everyone.
    columns = range(group.shape[1])
    shared = [*(np.delete(group, column, axis=1) for column in columns), group, group[:, :0]]
    partners = np.array([np.unique(traits, axis=0, return_inverse=True)[1].ravel() for traits in shared])
    sizes = [np.bincount(row) for row in partners]
    unit = cells.speaker_cost.std() or 1
    drawn = _walk(
        np.flatnonzero(np.isin(cells.speakers, start)),
        group,
        cells.low,
        cells.high,
        cells.speaker_cost[cell] / unit,
        cells.limit / unit,
        cells.least / unit if cells.least > 0 else -np.inf,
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
    """Run the Markov chain from `members`, fill each row of `drawn` with a selection, and return `drawn`.

    For each kind of swap partner, `by_partners` lists the speakers, and `first_partner` and `partner_count`
    locate each speaker's partners in it. `chosen`, `counts` and `history` are work space.
    """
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
                # One random number gives the position, the kind of partner, and the partner.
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
            # A failed excursion is long and rare, so it may raise the penalty more than a short one lowers
            # it.
            excess = min(proposals / (excursions * _USUAL_PROPOSALS) - 1, 12.0)
            penalty = max(0.5, penalty + 0.05 * excess)
        for position in range(len(members)):
            drawn[max(draw, 0), position] = members[position]
    return drawn


@subkernel
def _swap(
    members: Integers, chosen: Mask, counts: Integers, group: Integers, position: int, new: int
) -> None:
    """Replace the member at `position` by the speaker `new`, and update `chosen` and the group `counts`."""
    old = members[position]
    for c in range(group.shape[1]):
        counts[group[old, c]] -= 1
        counts[group[new, c]] += 1
    chosen[old], chosen[new], members[position] = False, True, new
