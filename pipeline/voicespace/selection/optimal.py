"""The list of least Q, with a certificate: branch and bound on the Lagrangian relaxation.

The search is bounded by iterations and never by the clock, so it repeats exactly. Where it stops
early, the bound is that of the most promising branch left.
"""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.selection.constraints import Constraints
from voicespace.selection.lagrangian import Relaxation
from voicespace.selection.quality import Rows
from voicespace.selection.swaps import Swapper

_ROOT_STEPS, _BRANCH_STEPS, _TREE_STEPS = 1500, 100, 6000
# A large problem gets fewer steps in the tree: at most so many rows, and distances, are read in all.
_TREE_ROWS, _TREE_READS = 6e6, 1e9
_STEPS_BETWEEN_LISTS = 40
_TOLERANCE = 1e-7


class Solution(NamedTuple):
    members: Integers
    lower_bound: float


class _Branch(NamedTuple):
    bound: float
    required: Mask
    allowed: Mask
    multipliers: Floats


def optimal_list(rows: Rows, constraints: Constraints, rng: np.random.Generator) -> Solution:
    return _Search(rows, constraints, rng).run()


class _Search:
    def __init__(self, rows: Rows, constraints: Constraints, rng: np.random.Generator) -> None:
        self.rows, self.constraints, self.rng = rows, constraints, rng
        self.polish = Swapper(rows, constraints)
        self.upper, self.members = self.polish(constraints.some_list(rng))
        self.steps = 0
        self.whole = all(
            np.array_equal(row, np.rint(row)) for row in itertools.chain([rows.weight], rows.cost)
        )

    def run(self) -> Solution:
        rows, constraints = self.rows, self.constraints
        speakers = rows.order.shape[1]
        reach = min(speakers // constraints.n, speakers - 1)
        start = np.concatenate([rows.cost[:, reach], np.zeros(len(constraints.groups.low))])
        root = _Branch(0.0, constraints.required, constraints.allowed, start)
        ticket = itertools.count()
        waiting = [(b.bound, next(ticket), b) for b in self._explore(root, _ROOT_STEPS, 0.5)]
        budget = self.steps + min(_TREE_STEPS, min(_TREE_ROWS, _TREE_READS / (reach + 1)) / len(rows.order))
        while waiting and self.steps < budget and not self._closed(waiting[0][0]):
            for branch in self._explore(heapq.heappop(waiting)[2], _BRANCH_STEPS, 0.3):
                heapq.heappush(waiting, (branch.bound, next(ticket), branch))
        bound = min(
            self._certain(waiting[0][0]) if waiting else np.inf, self._certain(self.upper * (1 - _TOLERANCE))
        )
        return Solution(np.sort(self.members), bound)

    def _explore(self, branch: _Branch, steps: int, step: float) -> Iterator[_Branch]:
        """Bound a branch, try the lists that this suggests, and yield what is left of it."""
        self.steps += 1
        if not self._possible(branch.required, branch.allowed):
            return
        relaxation = Relaxation(
            self.rows, self.constraints, branch.required, branch.allowed, branch.multipliers
        )
        for _ in itertools.islice(relaxation.ascend(lambda: self.upper, step), steps):
            if self._closed(relaxation.best.bound):
                return
            self.steps += 1
            if self.steps % _STEPS_BETWEEN_LISTS == 0:
                # The relaxation's favourites, shaken, and drawn more or less toward the best list so far.
                merit = relaxation.share + 0.3 * self.rng.random(len(relaxation.share))
                merit[self.members] += 0.3 * self.rng.random()
                self._try(relaxation.top(merit))
        self._try(relaxation.top(relaxation.share))
        self._try(relaxation.best.members)
        bound = max(branch.bound, relaxation.best.bound)
        if self._closed(bound):
            return
        required, allowed = self._fix(relaxation)
        if not len(free := np.flatnonzero(allowed & ~required)):
            return
        split = np.arange(len(allowed)) == free[np.abs(relaxation.share[free] - 0.5).argmin()]
        yield _Branch(bound, required | split, allowed, relaxation.best.multipliers)
        yield _Branch(bound, required, allowed & ~split, relaxation.best.multipliers)

    def _fix(self, relaxation: Relaxation) -> tuple[Mask, Mask]:
        """Settle each speaker for whom reversing the relaxation's choice could not beat the best list."""
        best, required, allowed = relaxation.best, relaxation.required, relaxation.allowed
        chosen = np.isin(np.arange(len(allowed)), best.members)
        inside, outside = chosen & ~required, allowed & ~chosen
        if not inside.any() or not outside.any():
            return chosen, chosen
        slack = self.upper - best.bound
        stays = inside & (best.net_cost[outside].min() - best.net_cost > slack)
        barred = outside & (best.net_cost - best.net_cost[inside].max() > slack)
        return required | stays, allowed & ~barred

    def _possible(self, required: Mask, allowed: Mask) -> bool:
        constraints = self.constraints
        fewest, most = (constraints.counts(np.flatnonzero(mask)) for mask in (required, allowed))
        fits = (fewest <= constraints.groups.high).all() and (most >= constraints.groups.low).all()
        return bool(fits and required.sum() <= constraints.n <= allowed.sum())

    def _try(self, members: Integers) -> None:
        cost, members = self.polish(members)
        if cost < self.upper:
            self.upper, self.members = cost, members

    def _certain(self, bound: float) -> float:
        """The bound less its rounding error. With whole distances, Q is whole too."""
        bound -= 1e-9 * abs(bound)
        return float(np.ceil(bound)) if self.whole else bound

    def _closed(self, bound: float) -> bool:
        return self._certain(bound) >= self.upper * (1 - _TOLERANCE)
