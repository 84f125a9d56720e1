"""Solve the p-median problem by swaps and branch and bound, with a Lagrangian lower bound.

The constraint that each row is served exactly once is relaxed with a Lagrange multiplier, and so are the
group bounds and the budget. The relaxed problem is to take the n speakers of lowest net cost. Its value is a
lower bound on Q at any multipliers, and the volume algorithm raises it.

The search is limited by its work and never by the clock, so it repeats exactly. If it stops early, the bound
is that of the most promising branch left.
"""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, subkernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.quality import Graph
from voicespace.selection.volume import ROUNDING, Point, ascend

# A swap that repairs a violated constraint is the best among this many members of the selection.
_REPAIR_POSITIONS = 64

_ROOT_STEPS = 1500
_BRANCH_STEPS = 100
_TREE_STEPS = 6000
# A large problem gets fewer steps. These limit the distances read, and the rows visited in the tree.
_ROOT_READS = 4e8
_TREE_READS = 2e8
_TREE_ROWS = 6e6
# Above this many rows, the root's limit on reads grows with the rows, since it needs as many steps.
_ROWS = 10_000
# The root gets at least this many steps, however slow, so that its bound is useful.
_FEWEST_ROOT_STEPS = 120
_STEPS_BETWEEN_LISTS = 40
# The search ends when the bound is within this fraction of the best objective.
TOLERANCE = 1e-7


def improve_by_swaps(graph: Graph, constraints: Constraints, members: Integers) -> tuple[float, Integers]:
    """Swap members in and out until no swap lowers the cost, and return the cost and the members.

    The cost is infinite if the swaps did not reach a selection that meets the constraints. Violated group
    bounds and budgets are repaired first. Required members never leave, and the given array is not changed.
    """
    members = members.astype(np.int64)
    rules = constraints.required, constraints.allowed, *constraints.groups, *constraints.spending
    speakers = len(constraints.allowed)
    chosen = np.zeros(speakers, bool)
    counts = np.zeros(len(constraints.groups.low), np.int64)
    ranks = np.zeros((2, len(graph.order)), np.int64)
    savings = np.zeros((2, speakers))
    refunded = np.empty(speakers, np.int64)
    return _interchange(members, graph, *rules, chosen, counts, ranks, savings, refunded), members


@kernel
def _interchange(
    members: Integers,
    graph: Graph,
    required: Mask,
    allowed: Mask,
    group: Integers,
    low: Integers,
    high: Integers,
    speaker_cost: Floats,
    limit: float,
    least: float,
    chosen: Mask,
    counts: Integers,
    ranks: Integers,
    savings: Floats,
    refunded: Integers,
) -> float:
    """Swap `members` in place until no swap helps, and return the cost, or infinity if still infeasible.

    Violated constraints are repaired first. Swapping j in for a member changes the cost by loss − gain[j] −
    refund[j]. The loss is that of the rows which the member serves, and the refund applies where j is nearer
    to such a row than its second member. The last five arrays are work space.
    """
    order, cost, weight, entries, starts = graph
    (rows, depth), speakers = order.shape, len(allowed)
    for member in members:
        chosen[member] = True
        for g in group[member]:
            counts[g] += 1
    # The ranks of each row's two nearest members, and what each speaker would save by joining.
    first, second = ranks[0], ranks[1]
    gain, refund = savings[0], savings[1]
    total, peak, position = 0.0, np.inf, 0
    while True:
        if total < 1e-3 * peak:
            # Recompute at the start, and whenever the rounding of much larger sums could hide what is left.
            first[:], gain[:] = 0, 0
            for i in range(rows):
                _update(graph, i, chosen, first, second, gain)
            total = peak = _cost(graph, first)
        spent, miscounted, top = 0.0, False, -np.inf
        for j in range(speakers):
            top = max(top, gain[j])
        for member in members:
            spent += speaker_cost[member]
        for g in range(len(low)):
            miscounted |= not low[g] <= counts[g] <= high[g]
        excess = max(spent - limit, least - spent, 0.0)
        broken, swapped, left, real = miscounted or excess > 0, False, -1, 0.0

        best, leaving, entering = np.inf if broken else -1e-9 * total, -1, -1
        for seen in range(1, len(members) + 1):
            member, loss, count = members[position], 0.0, 0
            for entry in entries[starts[member] : starts[member + 1 - required[member]]]:
                i, rank = divmod(np.int64(entry), depth)
                if rank == first[i] and weight[i]:
                    next_best = np.float64(cost[i, second[i]])
                    loss += weight[i] * (next_best - cost[i, rank])
                    for k in range(second[i]):
                        near, amount = np.uint32(order[i, k]), weight[i] * (next_best - cost[i, max(k, rank)])
                        refunded[count] = near
                        count += (amount > 0) & (refund[near] == 0) & (near != member)
                        refund[near] += amount
            # A speaker with no refund can help only if the largest gain outweighs the loss.
            try_all = (broken or loss - top < best) and not required[member]
            for t in range(speakers if try_all else count):
                j = t if try_all else refunded[t]
                change = loss - gain[j] - refund[j]
                if not broken and change >= best:
                    continue
                after = spent - speaker_cost[member] + speaker_cost[j]
                saved = excess - max(after - limit, least - after if least > 0 else 0.0, 0.0)
                if broken and saved < 1e-12 * spent:
                    # Rounding can make a swap of equal costs seem to save money, and so be repeated forever.
                    saved = 0.0
                if broken and not miscounted and saved > 0:
                    # Outside the budget, take the swap that loses least for each unit of money that it saves.
                    change /= saved
                if change < best and allowed[j] and not chosen[j]:
                    violation = 0
                    for c in range(group.shape[1]):
                        old, new = group[member, c], group[j, c]
                        if old != new:
                            violation += int(counts[old] <= low[old]) - int(counts[old] > high[old])
                            violation += int(counts[new] >= high[new]) - int(counts[new] < low[new])
                    if violation < 0 or (
                        violation == 0 and not miscounted and (saved > 0 if broken else saved == 0)
                    ):
                        best, leaving, entering = change, position, j
            refund[member] = 0
            for j in refunded[:count]:
                refund[j] = 0
            position = (position + 1) % len(members)
            if leaving >= 0 and (not broken or seen >= min(_REPAIR_POSITIONS, len(members))):
                left = members[leaving]
                real = _swap(graph, left, entering, chosen, first, second, gain)
                if broken or real < -1e-12 * total:
                    swapped = True
                    break
                # Among distances of very different sizes, rounding made this swap look like a gain.
                _swap(graph, entering, left, chosen, first, second, gain)
                best, leaving = -1e-9 * total, -1
        if not swapped:
            return np.inf if broken else _cost(graph, first)
        for c in range(group.shape[1]):
            counts[group[left, c]] -= 1
            counts[group[entering, c]] += 1
        members[leaving] = entering
        total += real
        if total > peak:
            peak = total


@subkernel
def _cost(graph: Graph, first: Integers) -> float:
    """Return the weighted total of each row's distance at the rank `first`, that of its nearest member."""
    total = 0.0
    for i in range(len(first)):
        total += graph.weight[i] * graph.cost[i, first[i]]
    return total


@subkernel
def _swap(
    graph: Graph, leaving: int, entering: int, chosen: Mask, first: Integers, second: Integers, gain: Floats
) -> float:
    """Swap one speaker for another, update the affected rows, and return the change in the cost."""
    chosen[leaving], chosen[entering], change = False, True, 0.0
    for speaker in (leaving, entering):
        for entry in graph.entries[graph.starts[speaker] : graph.starts[speaker + 1]]:
            i, rank = divmod(np.int64(entry), graph.order.shape[1])
            if rank <= second[i]:
                change += _update(graph, i, chosen, first, second, gain)
    return change


@subkernel
def _update(graph: Graph, i: int, chosen: Mask, first: Integers, second: Integers, gain: Floats) -> float:
    """Find the two nearest members of row i, update `gain`, and return the change in the row's cost."""
    order, cost, weight, last = graph.order, graph.cost, graph.weight[i], graph.order.shape[1] - 1
    if not weight:
        return 0.0
    a = 0
    while a < last and not chosen[np.uint32(order[i, a])]:
        a += 1
    b = min(a + 1, last)
    while b < last and not chosen[np.uint32(order[i, b])]:
        b += 1
    before, after = np.float64(cost[i, first[i]]), np.float64(cost[i, a])
    for k in range(max(a, first[i]) if after != before else 0):
        gain[np.uint32(order[i, k])] += weight * (max(after, cost[i, k]) - max(before, cost[i, k]))
    first[i], second[i] = a, b
    return float(weight * (after - before))


class Relaxation:
    """The Lagrangian relaxation of the p-median problem, with some speakers required and some ruled out.

    There is a multiplier for each row, then for each group, and last for the budget. In the same order, a
    point's `usage` is 1 minus how often each row is served, each group's count, and the total cost.
    """

    def __init__(
        self, graph: Graph, constraints: Constraints, required: Mask, allowed: Mask, start: Floats | None
    ) -> None:
        self.graph = graph
        self.constraints = constraints
        self.required = required
        self.allowed = allowed
        self._fixed = np.where(required, -np.inf, np.where(allowed, 0, np.inf))
        self._low = np.append(constraints.groups.low, constraints.spending.least)
        self._high = np.append(constraints.groups.high, constraints.spending.limit)
        # The graph omits speakers beyond a row's last distance, so no multiplier may exceed that distance.
        self._caps = graph.cost[:, -1].astype(np.float64)
        # How many distances have been read: the measure of work.
        self.reads = 0
        self.best = self._initial_point() if start is None else self.at(start)
        # A moving average of how often each speaker was chosen. It estimates the linear programme's solution.
        self.share: Floats = np.bincount(self.best.members, minlength=len(allowed)).astype(np.float64)

    def _initial_point(self) -> Point:
        """Return the relaxation's solution at the starting multipliers.

        Each row's multiplier is its distance to the edge of a cluster of the mean size. That size is halved
        while the bound improves: in many dimensions a few speakers are near to very many, and far lower
        multipliers are better.
        """
        cost = self.graph.cost
        zeros = np.zeros(len(self._low))
        rank = min(self.constraints.allowed.sum() // self.constraints.n, cost.shape[1] - 1)
        best = self.at(np.concatenate([cost[:, rank], zeros]))
        while (rank := rank // 2) and (nearer := self.at(np.append(cost[:, rank], zeros))).bound > best.bound:
            best = nearer
        return best

    def take_step(self, usage: Floats, length: float) -> Floats:
        """Return the best multipliers after a subgradient step, or an empty array if they cannot move."""
        limits = self._caps, self._low, self._high
        return _step(self.best.multipliers, usage.copy(), self.graph.weight, *limits, length)

    def top(self, merit: Floats) -> Integers:
        """Return the n speakers of highest merit, with all required speakers and only allowed ones."""
        n = self.constraints.n
        return (self._fixed - merit).argpartition(n - 1)[:n]

    def at(self, multipliers: Floats) -> Point:
        """Solve the relaxation at these multipliers, and return its bound, members and usage."""
        group = self.constraints.groups.group
        speaker_cost = self.constraints.spending.speaker_cost
        net_cost = np.empty(len(speaker_cost))
        reach = np.empty(len(self._caps), np.int64)
        self.reads += _net_costs(*self.graph[:3], multipliers, group, speaker_cost, net_cost, reach)
        members = self.top(-net_cost)
        if fewest := self.constraints.fewest:
            # Where the size is free, speakers beyond the minimum are taken only if their net cost is
            # negative.
            merit = (self._fixed + net_cost)[members]
            members = members[merit.argsort()[: max(fewest, np.sum(merit < 0))]]
        usage = np.zeros(len(multipliers))
        _count_usage(
            self.graph.order, reach, members, group, speaker_cost, np.zeros(len(speaker_cost), np.int8), usage
        )
        bound = _value(self.graph.weight, multipliers, net_cost, members, self._low, self._high)
        return Point(multipliers, bound, net_cost, members, usage)


@kernel
def _step(
    multipliers: Floats,
    direction: Floats,
    weight: Floats,
    caps: Floats,
    low: Floats,
    high: Floats,
    length: float,
) -> Floats:
    """Return the multipliers after one subgradient step, or an empty array if the subgradient is zero.

    `direction` holds the averaged usage, and is overwritten with the result.
    """
    rows = len(weight)
    # A row's multiplier is in units of distance, and a group's is in units of weighted distance.
    norm = usual = 0.0
    for i in range(rows):
        if multipliers[i] >= caps[i] and direction[i] > 0:
            direction[i] = 0
        norm += weight[i] * direction[i] ** 2
        usual += weight[i] / rows
    for g in range(len(low)):
        multiplier, count = multipliers[rows + g], direction[rows + g]
        excess = count - (
            high[g] if multiplier > 0 else low[g] if multiplier < 0 else min(max(count, low[g]), high[g])
        )
        direction[rows + g] = usual * excess
        norm += usual * excess**2
    if norm == 0:
        return direction[:0]
    for k in range(len(direction)):
        direction[k] = multipliers[k] + length / norm * direction[k]
    for i in range(rows):
        direction[i] = min(direction[i], caps[i])
    for g in range(len(low)):
        # The bound has a kink where a group's multiplier changes sign, so stop there.
        if direction[rows + g] * multipliers[rows + g] < 0 and low[g] < high[g]:
            direction[rows + g] = 0
    return direction


@kernel
def _net_costs(
    order: Integers,
    cost: Floats,
    weight: Floats,
    multipliers: Floats,
    group: Integers,
    speaker_cost: Floats,
    net_cost: Floats,
    reach: Integers,
) -> int:
    """Fill `net_cost` with each speaker's reduced cost, and return the number of distances read.

    `reach` is filled with the number of speakers who are nearer to each row than its multiplier.
    """
    reads = len(order)
    for j in range(len(speaker_cost)):
        net_cost[j] = multipliers[-1] * speaker_cost[j]
        for c in range(group.shape[1]):
            net_cost[j] += multipliers[len(order) + group[j, c]]
    for i in range(len(order)):
        k, multiplier, own = 0, multipliers[i], weight[i]
        while own and cost[i, k] < multiplier:
            net_cost[np.uint32(order[i, k])] += own * (cost[i, k] - multiplier)
            k += 1
        reach[i], reads = k, reads + k
    return reads


@kernel
def _count_usage(
    order: Integers,
    reach: Integers,
    members: Integers,
    group: Integers,
    speaker_cost: Floats,
    chosen: Integers,
    usage: Floats,
) -> None:
    """Fill `usage` with 1 minus how often `members` serve each row, their group counts and their cost."""
    for member in members:
        chosen[member] = 1
        usage[-1] += speaker_cost[member]
        for c in range(group.shape[1]):
            usage[len(order) + group[member, c]] += 1
    for i in range(len(order)):
        served = 0
        for k in range(reach[i]):
            served += chosen[np.uint32(order[i, k])]
        usage[i] = 1 - served


@kernel
def _value(
    weight: Floats, multipliers: Floats, net_cost: Floats, members: Integers, low: Floats, high: Floats
) -> float:
    """Return the relaxation's value for these members, lowered slightly to allow for rounding."""
    value = size = 0.0
    for i in range(len(weight)):
        value, size = value + weight[i] * multipliers[i], size + weight[i] * abs(multipliers[i])
    for member in members:
        value, size = value + net_cost[member], size + abs(net_cost[member])
    for g in range(len(low)):
        multiplier = multipliers[len(weight) + g]
        value, size = value - max(multiplier * low[g], multiplier * high[g]), size + abs(multiplier * high[g])
    return value - ROUNDING * size


class Solution(NamedTuple):
    """A selection, and a lower bound on any selection's objective, which is NaN if none is proven."""

    members: Integers
    lower_bound: float


class _Branch(NamedTuple):
    """A node of the branch-and-bound tree, with its parent's bound and multipliers."""

    bound: float
    required: Mask
    allowed: Mask
    multipliers: Floats | None


def optimal_list(
    graph: Graph,
    constraints: Constraints,
    start: Integers,
    rng: np.random.Generator,
    *,
    effort: float = 1.0,
    under: float = np.inf,
) -> Solution:
    """Return the selection of lowest Q that branch and bound finds, with a lower bound.

    `start` is a feasible selection, and `effort` scales the work. With `under`, only selections of a smaller
    Q are sought, and the bound goes no higher than that. If none is found, the result is `start` improved by
    swaps. The members are sorted.
    """
    return _Search(graph, constraints, start, rng, under).run(effort)


def root_bound(graph: Graph, constraints: Constraints, target: float) -> float:
    """Return a lower bound on Q without branching. It is also valid where the size is free.

    The bound is raised no further than `target`. It is at least 0. The work is limited to `_ROOT_STEPS`
    steps, or fewer in a large problem.
    """
    relaxation = Relaxation(graph, constraints, constraints.required, constraints.allowed, None)
    for steps, _ in zip(range(_ROOT_STEPS), ascend(relaxation, lambda: target, 0.5), strict=False):
        if relaxation.best.bound >= target * (1 - TOLERANCE) or _is_spent(relaxation, steps):
            break
    return max(relaxation.best.bound * (1 - TOLERANCE), 0.0)


def _is_spent(relaxation: Relaxation, steps: int) -> bool:
    """Return whether a relaxation has had its minimum number of steps and used up its distance reads."""
    most = _ROOT_READS * max(1, len(relaxation.graph.order) / _ROWS)
    return steps >= _FEWEST_ROOT_STEPS and relaxation.reads > most


class _Search:
    """A branch-and-bound search. `members` is the best selection so far, and `upper` the Q to beat."""

    def __init__(
        self, graph: Graph, constraints: Constraints, start: Integers, rng: np.random.Generator, under: float
    ) -> None:
        self.graph = graph
        self.constraints = constraints
        self.rng = rng
        cost, self.members = improve_by_swaps(graph, constraints, start)
        self.upper = min(cost, under)
        self.steps = self.reads = 0
        # With integer distances and weights Q is an integer too, as long as a float can count that far.
        self.whole = self.upper < 1 / TOLERANCE and all(
            np.array_equal(some, np.rint(some))
            for some in (graph.weight, *np.array_split(graph.cost, len(graph.cost) // 256 + 1))
        )

    def run(self, effort: float) -> Solution:
        """Explore branches, lowest bound first, until done or out of work. Return the best selection and
        bound.
        """
        root = _Branch(0.0, self.constraints.required, self.constraints.allowed, None)
        ticket = itertools.count()
        root_steps = int(_ROOT_STEPS * max(effort, 0.2))
        waiting = [(b.bound, next(ticket), b) for b in self._explore(root, root_steps, 0.5)]
        steps = self.steps + effort * min(_TREE_STEPS, _TREE_ROWS / len(self.graph.order))
        reads = effort * _TREE_READS + min(self.reads, _ROOT_READS / 2)
        while waiting and self.steps < steps and self.reads < reads and not self._is_pruned(waiting[0][0]):
            for branch in self._explore(heapq.heappop(waiting)[2], _BRANCH_STEPS, 0.3):
                heapq.heappush(waiting, (branch.bound, next(ticket), branch))
        # Every pruned branch is known to hold no selection below this.
        closed = self.upper * (1 - TOLERANCE)
        bound = min(waiting[0][0], closed) if waiting else closed
        return Solution(np.sort(self.members), self._round_up(bound * (1 - TOLERANCE * (not self.whole))))

    def _explore(self, branch: _Branch, steps: int, step: float) -> Iterator[_Branch]:
        """Bound a branch, try the selections that its relaxation suggests, and yield its two children.

        Nothing is yielded if the branch can be pruned. Otherwise the first child requires, and the second
        forbids, the free speaker whom the relaxation chooses closest to half of the time. If no speaker is
        free, there are no children. `steps` limits the subgradient steps, and `step` is their initial size.
        """
        self.steps += 1
        if self._is_pruned(branch.bound) or not self._is_possible(branch.required, branch.allowed):
            return
        relaxation = Relaxation(
            self.graph, self.constraints, branch.required, branch.allowed, branch.multipliers
        )
        for taken, _ in zip(range(steps), ascend(relaxation, lambda: self.upper, step), strict=False):
            if self._is_pruned(relaxation.best.bound) or _is_spent(relaxation, taken):
                break
            self.steps += 1
            if self.steps % _STEPS_BETWEEN_LISTS == 0:
                # Try the speakers whom the relaxation chooses most, with noise and a bias toward the best
                # selection.
                merit = relaxation.share + 0.3 * self.rng.random(len(relaxation.share))
                merit[self.members] += 0.3 * self.rng.random()
                self._try(relaxation.top(merit))
        self.reads += relaxation.reads
        bound = max(branch.bound, relaxation.best.bound)
        for members in (relaxation.top(relaxation.share), relaxation.best.members):
            if not self._is_pruned(bound):
                self._try(members)
        if self._is_pruned(bound):
            return
        required, allowed = self._fix(relaxation)
        if not len(free := np.flatnonzero(allowed & ~required)):
            return
        split = np.arange(len(allowed)) == free[np.abs(relaxation.share[free] - 0.5).argmin()]
        yield _Branch(bound, required | split, allowed, relaxation.best.multipliers)
        yield _Branch(bound, required, allowed & ~split, relaxation.best.multipliers)

    def _fix(self, relaxation: Relaxation) -> tuple[Mask, Mask]:
        """Return the required and allowed masks after fixing speakers by their reduced costs.

        A speaker is fixed if reversing the relaxation's choice could not beat the best selection.
        """
        best = relaxation.best
        required = relaxation.required
        allowed = relaxation.allowed
        chosen = np.bincount(best.members, minlength=len(allowed)) > 0
        inside = chosen & ~required
        outside = allowed & ~chosen
        if not inside.any() or not outside.any():
            return chosen, chosen
        slack = self.upper - best.bound
        stays = inside & (best.net_cost[outside].min() - best.net_cost > slack)
        barred = outside & (best.net_cost - best.net_cost[inside].max() > slack)
        return required | stays, allowed & ~barred

    def _is_possible(self, required: Mask, allowed: Mask) -> bool:
        """Return whether a branch passes quick necessary checks on the group counts, size and budget."""
        constraints = self.constraints
        speaker_cost, limit, least = self.constraints.spending
        fewest, most = (constraints.counts(np.flatnonzero(mask)) for mask in (required, allowed))
        speaker_costs = np.sort(speaker_cost[allowed & ~required])
        positions = constraints.n - required.sum()
        return bool(
            (fewest <= constraints.groups.high).all()
            and (most >= constraints.groups.low).all()
            and required.sum() <= constraints.n <= allowed.sum()
            and speaker_cost[required].sum() + speaker_costs[:positions].sum() <= limit
            and speaker_cost[required].sum() + speaker_costs[::-1][:positions].sum() >= least
        )

    def _try(self, members: Integers) -> None:
        """Improve a selection by swaps, and keep it if it is the best so far."""
        cost, members = improve_by_swaps(self.graph, self.constraints, members)
        if cost < self.upper:
            self.upper = cost
            self.members = members

    def _round_up(self, bound: float) -> float:
        """Round a bound up if Q is known to be an integer."""
        return float(np.ceil(bound)) if self.whole else bound

    def _is_pruned(self, bound: float) -> bool:
        """Return whether a branch with this lower bound cannot beat the best selection."""
        return self._round_up(bound) >= self.upper * (1 - TOLERANCE)
