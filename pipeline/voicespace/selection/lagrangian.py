"""A lower bound on Q, by Lagrangian relaxation of the p-median problem.

Each row is paid a price for being served, and then need not be served exactly once. Each quota
becomes a toll on its group's speakers. What is left is to take the n speakers of lowest net cost,
and its value bounds Q from below at any prices. The volume algorithm (Barahona and Anbil, 2000), a
subgradient method on averaged directions, raises it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.quality import Rows

_AVERAGING = 0.08
_PATIENCE = 10
_SMALLEST_STEP = 2e-4


class Point(NamedTuple):
    """The relaxation at some multipliers: the rows' prices, then the groups' tolls."""

    multipliers: Floats
    bound: float
    net_cost: Floats
    members: Integers
    # How often each row is served short of once, then how many members each group has.
    usage: Floats


class Relaxation:
    """The relaxed problem with some speakers fixed in the list and some out of it."""

    def __init__(
        self, rows: Rows, constraints: Constraints, required: Mask, allowed: Mask, start: Floats
    ) -> None:
        self.rows, self.constraints, self.required, self.allowed = rows, constraints, required, allowed
        self._fixed = np.where(required, -np.inf, np.where(allowed, 0, np.inf))
        self.best = self._at(start)
        # How often each speaker has been chosen of late: an estimate of the linear programme's solution.
        self.share = np.bincount(self.best.members, minlength=len(allowed)).astype(np.float64)

    def ascend(self, target: Callable[[], float], step: float) -> Iterator[None]:
        """Take a step toward `target` for each item drawn, until the steps have shrunk to nothing."""
        weight, (_, low, high) = self.rows.weight, self.constraints.groups
        rows = len(weight)
        # A price is in units of distance, and a toll in units of weighted distance.
        metric = np.concatenate([weight, np.full(len(low), weight.mean())])
        stride = np.concatenate([np.ones(rows), metric[rows:]])
        usage, failures = self.best.usage.copy(), 0
        while step > _SMALLEST_STEP:
            tolls, counts = self.best.multipliers[rows:], usage[rows:]
            direction = usage.copy()
            direction[rows:] -= np.where(
                tolls > 0, high, np.where(tolls < 0, low, np.clip(counts, low, high))
            )
            norm = float(metric @ direction**2)
            if norm == 0:
                return
            multipliers = (
                self.best.multipliers + step * (target() - self.best.bound) / norm * stride * direction
            )
            # The bound has a kink where a toll changes sign, so stop there.
            multipliers[rows:][(multipliers[rows:] * tolls < 0) & (low < high)] = 0
            point = self._at(multipliers)
            usage += _AVERAGING * (point.usage - usage)
            self.share *= 1 - _AVERAGING
            self.share[point.members] += _AVERAGING
            if point.bound > self.best.bound:
                self.best, failures, step = point, 0, min(2.0, 1.1 * step)
            elif (failures := failures + 1) == _PATIENCE:
                failures, step = 0, 0.66 * step
            yield

    def top(self, merit: Floats) -> Integers:
        """The n speakers of highest merit, as far as the fixed ones allow."""
        n = self.constraints.n
        return np.argpartition(self._fixed - merit, n - 1)[:n]

    def _at(self, multipliers: Floats) -> Point:
        group, low, high = self.constraints.groups
        prices, tolls = multipliers[: len(self.rows.weight)], multipliers[len(self.rows.weight) :]
        net_cost, reach = _net_costs(*self.rows, prices, group, tolls)
        members = self.top(-net_cost)
        bound = (
            self.rows.weight @ prices + net_cost[members].sum() - np.maximum(tolls * low, tolls * high).sum()
        )
        return Point(
            multipliers,
            float(bound),
            net_cost,
            members,
            _usage(self.rows.order, reach, members, group, len(low)),
        )


@kernel
def _net_costs(
    order: Integers, cost: Floats, weight: Floats, prices: Floats, group: Integers, tolls: Floats
) -> tuple[Floats, Integers]:
    """Each speaker's tolls less their earnings, and how many are nearer to each row than its price."""
    net_cost, reach = np.zeros(order.shape[1]), np.empty(len(order), np.int64)
    for j in range(len(group)):
        for c in range(group.shape[1]):
            net_cost[j] += tolls[group[j, c]]
    for i in range(len(order)):
        k = 0
        while k < order.shape[1] and cost[i, k] < prices[i]:
            net_cost[order[i, k]] += weight[i] * (cost[i, k] - prices[i])
            k += 1
        reach[i] = k
    return net_cost, reach


@kernel
def _usage(order: Integers, reach: Integers, members: Integers, group: Integers, groups: int) -> Floats:
    chosen, usage = np.zeros(order.shape[1], np.int32), np.zeros(len(order) + groups)
    for member in members:
        chosen[member] = 1
        for c in range(group.shape[1]):
            usage[len(order) + group[member, c]] += 1
    for i in range(len(order)):
        served = 0
        for k in range(reach[i]):
            served += chosen[order[i, k]]
        usage[i] = 1 - served
    return usage
