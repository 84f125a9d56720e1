"""The list of least Q, with a certificate: branch and bound on the Lagrangian relaxation.

The search is bounded by its work and never by the clock, so it repeats exactly. Where it stops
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
from voicespace.selection.neighbours import Graph
from voicespace.selection.swaps import polished
from voicespace.selection.volume import ascend

_ROOT_STEPS, _BRANCH_STEPS, _TREE_STEPS = 1500, 100, 6000
# A large problem gets fewer steps: at most so many distances are read, and in the tree so many rows.
_ROOT_READS, _TREE_READS, _TREE_ROWS = 4e8, 2e8, 6e6
# Above so many rows, the root's reads grow with the rows, since it needs as many steps as before.
_ROWS = 10_000
# However long its steps, the root has enough of them for a useful bound.
_FEWEST_ROOT_STEPS = 120
_STEPS_BETWEEN_LISTS = 40
# A bound this near to the best list ends the search.
TOLERANCE = 1e-7


class Solution(NamedTuple):
    """The bound is NaN where none is proven."""

    members: Integers
    lower_bound: float


class _Branch(NamedTuple):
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
    """Search from an allowed list. `effort` scales the work.

    With `under`, only lists of a smaller Q are sought, and the bound goes no higher than that.
    """
    return _Search(graph, constraints, start, rng, under).run(effort)


def root_bound(graph: Graph, constraints: Constraints, target: float) -> float:
    """A bound with no branching, which also holds where the size is free. It stops rising at `target`."""
    relaxation = Relaxation(graph, constraints, constraints.required, constraints.allowed, None)
    for steps, _ in zip(range(_ROOT_STEPS), ascend(relaxation, lambda: target, 0.5), strict=False):
        if relaxation.best.bound >= target * (1 - TOLERANCE) or _is_spent(relaxation, steps):
            break
    return max(relaxation.best.bound * (1 - TOLERANCE), 0.0)


def _is_spent(relaxation: Relaxation, steps: int) -> bool:
    most = _ROOT_READS * max(1, len(relaxation.graph.order) / _ROWS)
    return steps >= _FEWEST_ROOT_STEPS and relaxation.reads > most


class _Search:
    def __init__(
        self, graph: Graph, constraints: Constraints, start: Integers, rng: np.random.Generator, under: float
    ) -> None:
        self.graph, self.constraints, self.rng = graph, constraints, rng
        cost, self.members = polished(graph, constraints, start)
        self.upper = min(cost, under)
        self.steps = self.reads = 0
        # With whole distances Q is whole too, as long as a float can count that far.
        self.whole = self.upper < 1 / TOLERANCE and all(
            np.array_equal(some, np.rint(some))
            for some in (graph.weight, *np.array_split(graph.cost, len(graph.cost) // 256 + 1))
        )

    def run(self, effort: float) -> Solution:
        root = _Branch(0.0, self.constraints.required, self.constraints.allowed, None)
        ticket, root_steps = itertools.count(), int(_ROOT_STEPS * max(effort, 0.2))
        waiting = [(b.bound, next(ticket), b) for b in self._explore(root, root_steps, 0.5)]
        steps = self.steps + effort * min(_TREE_STEPS, _TREE_ROWS / len(self.graph.order))
        reads = effort * _TREE_READS + min(self.reads, _ROOT_READS / 2)
        while waiting and self.steps < steps and self.reads < reads and not self._closed(waiting[0][0]):
            for branch in self._explore(heapq.heappop(waiting)[2], _BRANCH_STEPS, 0.3):
                heapq.heappush(waiting, (branch.bound, next(ticket), branch))
        # Every branch that was closed is known to hold nothing under this.
        closed = self.upper * (1 - TOLERANCE)
        bound = min(waiting[0][0], closed) if waiting else closed
        return Solution(np.sort(self.members), self._certain(bound * (1 - TOLERANCE * (not self.whole))))

    def _explore(self, branch: _Branch, steps: int, step: float) -> Iterator[_Branch]:
        """Bound a branch, try the lists that this suggests, and yield what is left of it."""
        self.steps += 1
        if self._closed(branch.bound) or not self._possible(branch.required, branch.allowed):
            return
        relaxation = Relaxation(
            self.graph, self.constraints, branch.required, branch.allowed, branch.multipliers
        )
        for taken, _ in zip(range(steps), ascend(relaxation, lambda: self.upper, step), strict=False):
            if self._closed(relaxation.best.bound) or _is_spent(relaxation, taken):
                break
            self.steps += 1
            if self.steps % _STEPS_BETWEEN_LISTS == 0:
                # The relaxation's favourites, shaken, and drawn more or less toward the best list so far.
                merit = relaxation.share + 0.3 * self.rng.random(len(relaxation.share))
                merit[self.members] += 0.3 * self.rng.random()
                self._try(relaxation.top(merit))
        self.reads += relaxation.reads
        bound = max(branch.bound, relaxation.best.bound)
        for members in (relaxation.top(relaxation.share), relaxation.best.members):
            if not self._closed(bound):
                self._try(members)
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
        chosen = np.bincount(best.members, minlength=len(allowed)) > 0
        inside, outside = chosen & ~required, allowed & ~chosen
        if not inside.any() or not outside.any():
            return chosen, chosen
        slack = self.upper - best.bound
        stays = inside & (best.net_cost[outside].min() - best.net_cost > slack)
        barred = outside & (best.net_cost - best.net_cost[inside].max() > slack)
        return required | stays, allowed & ~barred

    def _possible(self, required: Mask, allowed: Mask) -> bool:
        constraints, (fee, limit, least) = self.constraints, self.constraints.spending
        fewest, most = (constraints.counts(np.flatnonzero(mask)) for mask in (required, allowed))
        fees, places = np.sort(fee[allowed & ~required]), constraints.n - required.sum()
        return bool(
            (fewest <= constraints.groups.high).all()
            and (most >= constraints.groups.low).all()
            and required.sum() <= constraints.n <= allowed.sum()
            and fee[required].sum() + fees[:places].sum() <= limit
            and fee[required].sum() + fees[::-1][:places].sum() >= least
        )

    def _try(self, members: Integers) -> None:
        cost, members = polished(self.graph, self.constraints, members)
        if cost < self.upper:
            self.upper, self.members = cost, members

    def _certain(self, bound: float) -> float:
        return float(np.ceil(bound)) if self.whole else bound

    def _closed(self, bound: float) -> bool:
        return self._certain(bound) >= self.upper * (1 - TOLERANCE)
