"""A lower bound on Q, by Lagrangian relaxation of the p-median problem.

Each row is paid a price for being served, and then need not be served exactly once. Each quota
becomes a toll on its group's speakers, and the budget a toll on fees. What is left is to take the n
speakers of lowest net cost, and its value bounds Q from below at any prices. The volume algorithm
raises it.
"""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.neighbours import Graph
from voicespace.selection.volume import ROUNDING, Point


class Relaxation:
    """The relaxed problem with some speakers fixed in the list and some out of it.

    The multipliers are the rows' prices, the groups' tolls, and the toll on fees. A point's `usage` is how
    often each row is served short of once, how many members each group has, and their fees.
    """

    def __init__(
        self, graph: Graph, constraints: Constraints, required: Mask, allowed: Mask, start: Floats | None
    ) -> None:
        self.graph, self.constraints, self.required, self.allowed = graph, constraints, required, allowed
        self._fixed = np.where(required, -np.inf, np.where(allowed, 0, np.inf))
        self._low = np.append(constraints.groups.low, constraints.spending.least)
        self._high = np.append(constraints.groups.high, constraints.spending.limit)
        # Beyond a row's last distance lie speakers whom the graph does not show, so no price may pass it.
        self._caps = graph.cost[:, -1].astype(np.float64)
        # How many distances have been read: the measure of work.
        self.reads = 0
        self.best = self._first() if start is None else self.at(start)
        # How often each speaker has been chosen of late: an estimate of the linear programme's solution.
        self.share: Floats = np.bincount(self.best.members, minlength=len(allowed)).astype(np.float64)

    def _first(self) -> Point:
        """Each row's price starts at its distance to the edge of a cluster of the mean size, or of less.

        In many dimensions a few speakers are near to very many, and far lower prices give the better bound.
        """
        cost, tolls = self.graph.cost, np.zeros(len(self._low))
        rank = min(self.constraints.allowed.sum() // self.constraints.n, cost.shape[1] - 1)
        best = self.at(np.concatenate([cost[:, rank], tolls]))
        while (rank := rank // 2) and (nearer := self.at(np.append(cost[:, rank], tolls))).bound > best.bound:
            best = nearer
        return best

    def stepped(self, usage: Floats, length: float) -> Floats:
        limits = self._caps, self._low, self._high
        return _step(self.best.multipliers, usage.copy(), self.graph.weight, *limits, length)

    def top(self, merit: Floats) -> Integers:
        """The n speakers of highest merit, as far as the fixed ones allow."""
        n = self.constraints.n
        return (self._fixed - merit).argpartition(n - 1)[:n]

    def at(self, multipliers: Floats) -> Point:
        group, fee = self.constraints.groups.group, self.constraints.spending.fee
        net_cost, reach = np.empty(len(fee)), np.empty(len(self._caps), np.int64)
        self.reads += _net_costs(*self.graph[:3], multipliers, group, fee, net_cost, reach)
        members = self.top(-net_cost)
        if fewest := self.constraints.fewest:
            # Where the size is free, a speaker beyond the fewest is taken only at a gain.
            merit = (self._fixed + net_cost)[members]
            members = members[merit.argsort()[: max(fewest, np.sum(merit < 0))]]
        usage = np.zeros(len(multipliers))
        _count_usage(self.graph.order, reach, members, group, fee, np.zeros(len(fee), np.int8), usage)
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
    """Turn the averaged usage into the multipliers after a step, and return them; none if it is zero."""
    rows = len(weight)
    # A price is in units of distance, and a toll in units of weighted distance.
    norm = usual = 0.0
    for i in range(rows):
        if multipliers[i] >= caps[i] and direction[i] > 0:
            direction[i] = 0
        norm += weight[i] * direction[i] ** 2
        usual += weight[i] / rows
    for g in range(len(low)):
        toll, count = multipliers[rows + g], direction[rows + g]
        excess = count - (high[g] if toll > 0 else low[g] if toll < 0 else min(max(count, low[g]), high[g]))
        direction[rows + g] = usual * excess
        norm += usual * excess**2
    if norm == 0:
        return direction[:0]
    for k in range(len(direction)):
        direction[k] = multipliers[k] + length / norm * direction[k]
    for i in range(rows):
        direction[i] = min(direction[i], caps[i])
    for g in range(len(low)):
        # The bound has a kink where a toll changes sign, so stop there.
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
    fee: Floats,
    net_cost: Floats,
    reach: Integers,
) -> int:
    """Find each speaker's net cost, and how many are nearer to each row than its price. Return the reads."""
    reads = len(order)
    for j in range(len(fee)):
        net_cost[j] = multipliers[-1] * fee[j]
        for c in range(group.shape[1]):
            net_cost[j] += multipliers[len(order) + group[j, c]]
    for i in range(len(order)):
        k, price, own = 0, multipliers[i], weight[i]
        while own and cost[i, k] < price:
            net_cost[np.uint32(order[i, k])] += own * (cost[i, k] - price)
            k += 1
        reach[i], reads = k, reads + k
    return reads


@kernel
def _count_usage(
    order: Integers,
    reach: Integers,
    members: Integers,
    group: Integers,
    fee: Floats,
    chosen: Integers,
    usage: Floats,
) -> None:
    for member in members:
        chosen[member] = 1
        usage[-1] += fee[member]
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
    value = size = 0.0
    for i in range(len(weight)):
        value, size = value + weight[i] * multipliers[i], size + weight[i] * abs(multipliers[i])
    for member in members:
        value, size = value + net_cost[member], size + abs(net_cost[member])
    for g in range(len(low)):
        toll = multipliers[len(weight) + g]
        value, size = value - max(toll * low[g], toll * high[g]), size + abs(toll * high[g])
    return value - ROUNDING * size
