"""Divide speakers into panels, such as train, dev and test, that each resemble the whole corpus.

A unit is one speaker, or several who must stay together. An assignment gives each unit's panel, with one
extra panel for the units that are in none. Arrays of `assignments` have shape (assignments, units).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, kernel, starts_of, stream, subkernel
from voicespace.selection.constraints import Column, solve_in_integers
from voicespace.selection.energy import EmbeddedEnergy, Energy
from voicespace.selection.quality import Run

_MOST_SWEEPS = 30
# A smaller change in the constraint violation is rounding error.
_NO_VIOLATION = 1e-6

# The weights with which squared relative errors are added to a panel's energy distance. The label weight was
# chosen on folds of speechocean762, where a larger one gains little balance.
_AMOUNT_WEIGHT = 20.0
_LABEL_WEIGHT = 50.0
# A class that is rarer than this fraction of the mean class is weighted as if it had that size.
_RARE = 0.25

# The penalty for violating a hard constraint. It outweighs any violation of the soft constraints.
FIRM = 1e12

# A large pool is searched in batches: `_BATCH` units in turn, plus `_SAMPLE` drawn from all panels.
_BATCH = 1024
_SAMPLE = 512
# A round has `_ROUND` batches. The search ends when a round gains less than the given fraction of a random
# panel's score.
_ROUND = 6
_MOST_ROUNDS = 40
_LEAST_GAIN_OF_A_ROUND = 0.002
# Swaps try to meet the constraints for this many batches, before an integer programme is solved.
_REPAIR_BATCHES = 3
# The search restarts as often as `_PAIRS` pairs of units allow, up to `_MOST_STARTS` times.
_PAIRS = 4e6
_MOST_STARTS = 40
_MOST_TASKS = 4


def exchange(
    panel: Integers,
    gram: Floats,
    pull: Floats,
    curve: Floats,
    adds: Floats,
    held: Floats,
    limits: Floats,
    least_gain: float,
) -> None:
    """Swap units between panels until no swap helps. `panel`, `pull` and `held` are updated in place.

    A swap helps if it lowers the constraint violation, or leaves it unchanged and lowers the sum over the
    panels of `curve[p]` × the total of `gram` over all pairs of p's members. The last units, one for each
    panel, are empty slots that never move. A swap with an empty slot moves a single unit. It stops after
    `_MOST_SWEEPS` sweeps in any case. A gain below `least_gain` does not count.

    Args:
        pull: The total of `gram` between a unit and all of a panel's members, of shape (panels, units).
        adds: What a unit adds to each amount that its panel has `held`, of shape (units, amounts).
        limits: The minimum, the maximum and the penalty per unit of violation: (panels, amounts, 3).
    """
    own = gram.diagonal().astype(np.float64)
    is_broken = np.empty(len(curve), bool)
    # Every exchange has a side outside the largest panel, so its members need no turn.
    _exchange(panel, gram, pull, curve, adds, held, limits, least_gain, own, is_broken, int(curve.argmin()))


@kernel
def _exchange(
    panel: Integers,
    gram: Floats,
    pull: Floats,
    curve: Floats,
    adds: Floats,
    held: Floats,
    limits: Floats,
    least_gain: float,
    own: Floats,
    is_broken: Mask,
    largest: int,
) -> None:
    """Run the sweeps of `exchange`. `own` is the diagonal of `gram`, and `is_broken` is work space."""
    units = len(panel) - len(curve)
    for p in range(len(curve)):
        is_broken[p] = _is_broken(held, limits, p)
    for _ in range(_MOST_SWEEPS):
        changed = False
        for i in range(len(panel)):
            p = panel[i]
            if p == largest and i < units:
                continue
            partner, best, least_violation = -1, -least_gain, 0.0
            for j in range(len(panel) if i < units else units):
                q = panel[j]
                change = 2 * (curve[p] * (pull[p, j] - pull[p, i]) + curve[q] * (pull[q, i] - pull[q, j]))
                change += (curve[p] + curve[q]) * (own[i] + own[j] - 2.0 * gram[i, j])
                may_repair = is_broken[p] or is_broken[q]
                if q == p or not (change < best or may_repair):
                    continue
                violation = 0.0
                for k in range(adds.shape[1]):
                    step = adds[j, k] - adds[i, k]
                    if step != 0:
                        violation += _violation_change(held, limits, p, k, step) + _violation_change(
                            held, limits, q, k, -step
                        )
                        if violation > _NO_VIOLATION and not may_repair:
                            break
                if violation < least_violation + (_NO_VIOLATION if change < best else -_NO_VIOLATION):
                    partner, best, least_violation = j, change, violation
            if partner >= 0:
                changed, q = True, panel[partner]
                for r, leaving, joining in ((p, i, partner), (q, partner, i)):
                    if joining < units:
                        panel[joining] = r
                    for k in range(adds.shape[1]):
                        held[r, k] += adds[joining, k] - adds[leaving, k]
                    is_broken[r] = _is_broken(held, limits, r)
                    for j in range(len(panel)):
                        pull[r, j] += np.float64(gram[joining, j]) - gram[leaving, j]
        if not changed:
            break


@subkernel
def _violation_change(held: Floats, limits: Floats, p: int, k: int, step: float) -> float:
    """Return the change in the penalty of panel p if its amount k changes by `step`."""
    under, over = limits[p, k, 0] - held[p, k], held[p, k] - limits[p, k, 1]
    return float(limits[p, k, 2] * (max(under - step, over + step, 0.0) - max(under, over, 0.0)))


@subkernel
def _is_broken(held: Floats, limits: Floats, p: int) -> bool:
    """Return whether any amount of panel p is outside its limits."""
    outside = False
    for k in range(held.shape[1]):
        outside |= held[p, k] < limits[p, k, 0] or held[p, k] > limits[p, k, 1]
    return outside


def amount_points(amount: Floats) -> Floats:
    """Return an extra coordinate, (speakers, 1), that balances an amount such as duration across panels.

    Its mean over a panel is proportional to the panel's relative error in that amount.
    """
    return np.asarray(np.sqrt(_AMOUNT_WEIGHT) * (amount - amount.mean())[:, None] / (amount.mean() or 1))


def label_points(counts: Floats) -> Floats:
    """Return extra coordinates, (speakers, classes), that balance one label's classes across panels.

    `counts` is each speaker's number of takes in each class. The mean over a panel is proportional to the
    panel's relative error in each class.
    """
    takes = counts.sum(axis=1)
    classes = counts.shape[1]
    share = counts.sum(axis=0) / (takes.sum() or 1)
    usual = (takes.mean() or 1) * np.maximum(share, _RARE / classes)
    return np.asarray(np.sqrt(_LABEL_WEIGHT / classes) * (counts - np.outer(takes, share)) / usual)


def share_prompts(speech: Floats, shares: Floats, settled: Integers) -> Integers:
    """Assign each prompt to one panel, which alone keeps its takes, and return each prompt's panel.

    `speech[t, p]` is panel p's amount of prompt t. The search maximises the sum over the panels of `shares`
    times the log of the speech kept. That leaves no panel empty if it can be avoided, and drops nothing that
    only one panel has. Where everyone reads everything, the prompts are divided about as the speakers are.
    `settled` is the panel in which a prompt must stay, or -1.
    """
    floor = 1e-9 * speech.sum() or 1.0
    owner = np.where(settled >= 0, settled, speech.argmax(axis=1))
    contested = np.flatnonzero(((speech > 0).sum(axis=1) > 1) & (settled < 0))
    kept = np.bincount(owner, speech[np.arange(len(owner)), owner], len(shares)) + floor
    # Try first the prompts that are worth most to another panel, relative to what their owner loses.
    runner_up = np.sort(speech[contested], axis=1)[:, -2:] if len(contested) else np.ones((0, 2))
    contested = contested[np.argsort(-runner_up[:, 0] / runner_up[:, 1], kind="stable")]
    moved = True
    while moved:
        moved = False
        for prompt in contested:
            own = speech[prompt]
            now = owner[prompt]
            without = kept.copy()
            without[now] = max(kept[now] - own[now], floor)
            gain = shares * np.log1p(own / without)
            if gain.max() > gain[now] * (1 + 1e-9):
                owner[prompt] = gain.argmax()
                moved = True
                kept = without
                kept[owner[prompt]] += own[owner[prompt]]
    return np.asarray(owner)


def deal_takes(
    unit: Integers,
    speaker: Integers,
    stratum: Integers,
    amounts: Floats,
    targets: Floats,
    previous: Integers,
    may_move: bool,
    rng: np.random.Generator,
) -> Integers:
    """Assign units of takes to panels by stratified sampling, and return each unit's panel, or -1.

    Each panel first gets a unit of every speaker whom it lacks, if one is free, preferring units with many
    speakers. The last panel chooses first.
    The panels are then filled in order, each with about the same share of every stratum.

    Args:
        unit: Each take's unit. Likewise, `speaker` and `stratum` are numbers for each take.
        amounts: What each unit adds to each panel's size, of shape (panels, units).
        targets: Each panel's size. The panels with NaN come last, and share the rest equally.
        previous: Each unit's earlier panel, or -1. With `may_move`, a unit stays only if there is room.
    """
    panel = np.where(may_move, -1, previous)
    # A unit counts for the rarest stratum among its takes.
    rarest_first = np.lexsort((stratum, np.bincount(stratum)[stratum]))
    group = stratum[rarest_first][np.unique(unit[rarest_first], return_index=True)[1]]
    units_of = sparse.csr_array((np.ones(len(unit)), (speaker, unit)))
    # A panel prefers its own earlier units, then new units, then those of the last panel.
    last = len(targets) - 1
    claim = np.array(
        [np.select([previous == p, previous < 0, previous == last], [0, 1, 2], 3) for p in range(last + 1)]
    )
    chance = rng.random(len(panel))
    readers = np.bincount(units_of.indices)
    for own in sorted(np.split(units_of.indices, units_of.indptr[1:-1]), key=len):
        for p in reversed(range(len(targets))):
            if len(free := own[panel[own] < 0]) and p not in panel[own]:
                is_too_large = amounts[p, free] > targets[p]
                panel[free[np.lexsort((chance[free], -readers[free], is_too_large, claim[p, free]))[0]]] = p

    for p, target in enumerate(targets):
        amount = amounts[p]
        if np.isnan(target):
            target = amount[(panel < 0) | (panel >= p)].sum() / (len(targets) - p)
        free = np.flatnonzero(panel < 0)
        free = free[np.lexsort((chance[free], claim[p, free], group[free]))]
        # A unit's turn is the share of its stratum that the panel would have before it, randomly offset.
        held = np.bincount(group, panel == p) + rng.random(group.max() + 1)
        rank = np.arange(len(free)) - np.searchsorted(group[free], group[free])
        turn = (held[group[free]] + rank) / np.bincount(group)[group[free]]
        room = target - amount[panel == p].sum()
        for k in free[np.lexsort((turn, claim[p, free]))]:
            if amount[k] <= room * (1 + 1e-9):
                panel[k] = p
                room -= amount[k]
        # One more unit is added if that brings the panel nearer to its size.
        if len(free := free[panel[free] < 0]) and amount[free].min() < 2 * room:
            panel[free[amount[free].argmin()]] = p
    return panel


class LinearConstraint(NamedTuple):
    """Bounds on amounts that are summed over each panel's speakers.

    Attributes:
        adds: What each speaker adds to each amount. Sparse, of shape (speakers, amounts).
        low: The lower bounds. Like `high`, they broadcast to shape (panels, amounts).
        cost: The penalty per unit of violation.
    """

    adds: sparse.csr_array
    low: ArrayLike
    high: ArrayLike
    cost: float = FIRM

    @classmethod
    def of_groups(cls, columns: Sequence[Column], cost: float = FIRM) -> "LinearConstraint":
        """Return a constraint on group counts, from one `Column` for each panel. All have the same groups."""
        groups, low, high = zip(*columns, strict=True)
        return cls(one_hot(groups[0], len(low[0])), np.array(low), np.array(high), cost)

    @classmethod
    def of_amount(
        cls, amount: ArrayLike, low: ArrayLike, high: ArrayLike, cost: float = FIRM
    ) -> "LinearConstraint":
        """Return a constraint on one amount, from each speaker's value and each panel's bounds."""
        amount, low, high = (np.reshape(each, (-1, 1)).astype(float) for each in (amount, low, high))
        return cls(sparse.csr_array(amount), low, high, cost)


def one_hot(group: Integers, groups: int) -> sparse.csr_array:
    """Return the sparse indicator matrix of shape (items, groups). An item of group -1 has a row of zeros."""
    inside = np.flatnonzero(group >= 0)
    return sparse.csr_array((np.ones(len(inside)), (inside, group[inside])), shape=(len(group), groups))


def apportion(shares: Floats | Integers, total: int) -> Integers:
    """Divide `total` into integers in proportion to `shares`, by the largest remainder method.

    Ties go to the earlier share.
    """
    exact = shares * total / (shares.sum() or 1)
    counts = np.floor(exact + 1e-9).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


@dataclass(frozen=True)
class PartitionProblem:
    """The problem of assigning units of speakers to panels under linear constraints.

    Attributes:
        sizes: About how many speakers each panel gets. Only the constraints enforce sizes.
        unit: Each speaker's unit, numbered from 0, or -1 for a speaker who is in no panel.
        start_panel: For each unit, the panel in which it starts, or -1 for any.
        fixed: The units that must stay in their start panel.
    """

    sizes: Integers
    unit: Integers
    start_panel: Integers
    fixed: Mask
    constraints: Sequence[LinearConstraint]

    @cached_property
    def members(self) -> sparse.csr_array:
        """The indicator matrix of each unit's speakers, of shape (units, speakers)."""
        return one_hot(self.unit, len(self.start_panel)).T.tocsr()

    @cached_property
    def adds(self) -> sparse.csr_array:
        """What each unit adds to each constrained amount, of shape (units, amounts)."""
        return self.members @ sparse.hstack([constraint.adds for constraint in self.constraints], "csr")

    @cached_property
    def limits(self) -> Floats:
        """The minimum, maximum and penalty of each amount, of shape (panels + 1, amounts, 3)."""
        shapes = [(len(self.sizes), constraint.adds.shape[1]) for constraint in self.constraints]
        each = zip(self.constraints, shapes, strict=True)
        limits = np.hstack(
            [np.dstack([np.full(shape, x, float) for x in constraint[1:]]) for constraint, shape in each]
        )
        return np.vstack([limits, np.full(limits[:1].shape, [-np.inf, np.inf, 0])])

    @cached_property
    def kinds(self) -> Integers:
        """A number for each unit, shared by units that count alike toward every hard constraint."""
        mixing = np.random.default_rng(0).random(self.adds.shape[1]) * (self.limits[0, :, 2] == FIRM)
        return np.unique((self.adds @ mixing).round(12), return_inverse=True)[1]

    @cached_property
    def feasible_assignment(self) -> Integers | None:
        """An assignment that meets the hard constraints, or None if there is none."""
        firm = replace(
            self, constraints=[constraint for constraint in self.constraints if constraint.cost == FIRM]
        )
        rng = np.random.default_rng(0)
        nothing = EmbeddedEnergy(np.zeros((len(self.start_panel), 0), np.float32))
        assignments = firm.random_assignment(rng)[None]
        for batch in islice(firm._batches(assignments[0], nothing, rng), _REPAIR_BATCHES):
            if firm.violation(assignments).any():
                firm._improve(assignments, nothing, [batch])
        return (
            _solve_assignment(firm, assignments[0], rng)
            if firm.violation(assignments).any()
            else assignments[0]
        )

    @property
    def takes_everyone(self) -> bool:
        """Whether the panels together are large enough for the speakers of all units."""
        return bool(self.sizes.sum() >= self.members.nnz)

    def panel_of_speakers(self, assignment: Integers) -> Integers:
        """Convert an assignment of units to each speaker's panel, or -1 for none."""
        return np.append(np.where(assignment < len(self.sizes), assignment, -1), -1)[self.unit]

    def inside(self, assignments: Integers) -> sparse.csr_array:
        """Return the indicator matrix of each panel's units: (assignments × (panels + 1), units)."""
        rows = len(self.sizes) + 1
        assignment, unit = np.nonzero((assignments >= 0) & (assignments < len(self.sizes)))
        positions = assignment * rows + assignments[assignment, unit], unit
        return sparse.csr_array(
            (np.ones(len(assignment)), positions), shape=(len(assignments) * rows, len(self.start_panel))
        )

    def held(self, assignments: Integers) -> Floats:
        """Return each panel's total of each amount, of shape (assignments, panels + 1, amounts)."""
        return np.reshape(
            (self.inside(assignments) @ self.adds).toarray(), (len(assignments), *self.limits.shape[:2])
        )

    def violation(self, assignments: Integers) -> Floats:
        """Return each assignment's total penalty for violated constraints."""
        held = self.held(assignments)
        low, high, cost = np.moveaxis(self.limits, 2, 0)
        return np.asarray((cost * np.maximum(low - held, held - high).clip(0)).sum(axis=(1, 2)).round(6))

    def random_assignment(self, rng: np.random.Generator) -> Integers:
        """Return a random assignment that gives each panel about its size, and its share of each kind.

        Units that have a `start_panel` stay in it. The constraints need not be met.
        """
        assignment = self.start_panel.copy()
        size = np.diff(self.members.indptr)
        wanted = np.append(self.sizes, max(size.sum() - self.sizes.sum(), 0))
        # Single speakers go last, to fill what the sets leave.
        for units in (np.flatnonzero((assignment < 0) & among) for among in (size > 1, size == 1)):
            lacking = (
                wanted - np.bincount(assignment[assignment >= 0], size[assignment >= 0], len(wanted))
            ).clip(0)
            counts = apportion(lacking, len(units))
            panel = np.arange(len(counts)).repeat(counts)
            turn = np.arange(len(panel)) - (starts_of(counts) - rng.random(len(counts)))[panel]
            in_order = units[np.lexsort((rng.random(len(units)), self.kinds[units]))]
            assignment[in_order] = panel[np.argsort(turn / counts[panel])]
        return assignment

    def search(self, assignments: Integers, energy: Energy, rng: np.random.Generator) -> Arrays:
        """Improve the assignments in place by swaps, and return the best `assignment` and its `score`.

        The score is the constraint violation, followed by the sum over the panels of size × energy distance.
        If the units need several batches, there must be only one assignment. Fixed units never move, and the
        best assignment may still violate constraints.
        """
        score = np.full(2, np.inf)
        batches = self._batches(assignments[0], energy, rng)
        for _ in range(1 if np.count_nonzero(~self.fixed) <= energy.most_in_batch else _MOST_ROUNDS):
            self._improve(assignments, energy, islice(batches, _ROUND))
            totals = energy.totals(self.inside(assignments)).reshape(len(assignments), -1)[:, :-1] @ (
                1 / self.sizes
            )
            best = np.lexsort((totals, violation := self.violation(assignments)))[0]
            before = score
            score = np.array([violation[best], totals[best]])
            if score[0] == before[0] and before[1] - score[1] < _LEAST_GAIN_OF_A_ROUND:
                break
        return {"assignment": assignments[best], "score": score}

    def _batches(self, assignment: Integers, energy: Energy, rng: np.random.Generator) -> Iterator[Integers]:
        """Yield the units that may move: all at once, or in endless batches with members of every panel.

        They come all at once if there are at most `energy.most_in_batch`. Each batch is an array of unit
        indices.
        """
        free = rng.permutation(np.flatnonzero(~self.fixed))
        if len(free) <= energy.most_in_batch:
            yield free
            return
        while True:
            for batch in np.array_split(rng.permutation(free), -(-len(free) // _BATCH)):
                panels = [free[assignment[free] == p] for p in range(len(self.sizes) + 1)]
                sample = [rng.choice(x, min(_SAMPLE // len(panels), len(x)), False) for x in panels]
                yield np.union1d(batch, np.hstack(sample))

    def _improve(self, assignments: Integers, energy: Energy, batches: Iterable[Integers]) -> None:
        """Improve the assignments in place, by swapping units within each batch."""
        # If the panels take everyone, the extra panel of unassigned units gets no empty slot.
        curve = np.append(1 / self.sizes, [0] * (not self.takes_everyone))
        inside = self.inside(assignments)
        held = self.held(assignments)
        sums = energy.sums(inside)
        empty_slots = (0, len(curve))
        for batch in filter(len, batches):
            used = np.unique((adds := self.adds[batch]).indices)
            adds = np.pad(adds[:, used].toarray(), [empty_slots, (0, 0)])
            limits = self.limits.take(used, 1)
            gram = np.pad(energy.gram(batch), empty_slots)
            pulls = np.pad(energy.pull(sums, batch), [(0, 0), empty_slots])
            least_gain = 1e-6 * float(np.abs(gram.diagonal()).mean() * curve.max())
            for assignment, pull, all_held in zip(
                assignments, np.split(pulls, len(assignments)), held, strict=True
            ):
                panel = np.append(assignment[batch], np.arange(len(curve)))
                own = all_held[:, used].copy()
                exchange(panel, gram, pull, curve, adds, own, limits, least_gain)
                assignment[batch] = panel[: len(batch)]
                all_held[:, used] = own
            before = inside
            inside = self.inside(assignments)
            sums = sums + energy.sums(inside - before)


def divide(problem: PartitionProblem, points: Floats, seed: int, run: Run, step: str) -> Integers:
    """Solve the problem from several random starts, and return each speaker's panel, or -1.

    `points` are the speakers' coordinates for `EmbeddedEnergy`. `step` names the tasks. The problem must be
    feasible. The best result has the least violation, and then the least energy. If it violates a hard
    constraint, the search is repeated from `feasible_assignment`.
    """
    assert problem.feasible_assignment is not None
    energy = EmbeddedEnergy(problem.members.astype(np.float32) @ points)
    rng = stream(seed, "split")
    starts = int(np.clip(_PAIRS / len(problem.start_panel) ** 2, 1, _MOST_STARTS))
    assignments = np.array([problem.random_assignment(rng) for _ in range(starts)])
    tasks = enumerate(np.array_split(assignments, min(starts, _MOST_TASKS)))
    calls = [partial(problem.search, some, energy, stream(seed, "split", k)) for k, some in tasks]
    # A single start runs here, because the pool may be large and its points costly to send.
    best = min(run(step, calls) if starts > 1 else [calls[0]()], key=lambda each: tuple(each["score"]))
    if best["score"][0] >= FIRM:
        best = problem.search(problem.feasible_assignment[None].copy(), energy, rng)
    return problem.panel_of_speakers(best["assignment"])


def _solve_assignment(problem: PartitionProblem, near: Integers, rng: np.random.Generator) -> Integers | None:
    """Return an assignment that meets all constraints and resembles `near`, or None if none is found.

    This solves an integer programme over the kinds of units. Fixed units keep their start panel. The result
    is also None if every unit is fixed.
    """
    free = np.flatnonzero(~problem.fixed)
    panels = len(problem.sizes)
    if not len(free):
        return None
    _, first, kind, available = np.unique(problem.kinds[free], True, True, True)
    held = problem.held(np.where(problem.fixed, problem.start_panel, -1)[None])[0]
    low, high = ((problem.limits[..., end] - held)[:-1].ravel() for end in (0, 1))
    target = np.bincount(near[free] * len(first) + kind, minlength=(panels + 1) * len(first))[: -len(first)]
    by_panel = sparse.kron(sparse.eye_array(panels), problem.adds[free[first]].T)
    by_kind = sparse.kron(np.ones((1, panels)), sparse.eye_array(len(first)))
    # Each count has two parts: a rewarded part up to the count in `near`, and the part beyond it.
    rules = [
        (sparse.hstack([by_panel, by_panel]), low, high),
        (sparse.hstack([by_kind, by_kind]), available * problem.takes_everyone, available),
    ]
    most = np.concatenate([target, np.tile(available, panels)])
    solution = solve_in_integers(np.repeat([-1.0, 0.0], len(target)), rules, most, mip_rel_gap=0.1)
    if solution is None:
        return None
    counts = solution.reshape(2, panels, -1).sum(axis=0)
    counts = np.vstack([counts, available - counts.sum(axis=0)]).T
    assignment = problem.start_panel.copy()
    assignment[free[np.lexsort((rng.random(len(kind)), kind))]] = np.indices(counts.shape)[1].repeat(
        counts.ravel()
    )
    return assignment
