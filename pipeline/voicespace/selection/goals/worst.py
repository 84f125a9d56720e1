"""`worst`: the speaker who is farthest from any member is as near as can be. This is the p-centre problem.

Within a given radius, each speaker is either served or not. That is `cover` with distances of 0 and 1,
so the same search finds a list that serves everyone, or proves that none does. Bisection finds the radius.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals.cover import Cover
from voicespace.selection.neighbours import Graph
from voicespace.selection.optimal import TOLERANCE, Solution, optimal_list, root_bound
from voicespace.selection.quality import SpeakerPool
from voicespace.selection.swaps import polished

_MOST_RADII = 40
# Bisection ends within this share of a radius that could be neither met nor ruled out.
_PRECISION = 0.002
# At each radius: how often the unserved are given more weight, and the distances that this may read.
_MOST_ROUNDS, _ROUND_READS = 400, 6e6
_BRANCHING_EFFORT = 0.1


class Worst(Cover):
    methods = ("optimal",)

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        return pool.farthest(lists)

    def scale(self, random: Floats, metric_weight: Floats) -> Floats:
        """In a maximum, a slightly lighter metric would have no say, so half a weight counts in full."""
        return super().scale(random, np.minimum(2 * metric_weight, 1))

    def objective(self, scale: Floats, measures: Floats) -> Floats:
        return np.asarray((scale[:, None] * measures).max(axis=0))

    def of_terms(self, terms: Floats) -> float:
        return float(terms.max())

    def search(
        self, graph: Graph, constraints: Constraints, start: Integers, rng: np.random.Generator, effort: float
    ) -> Solution:
        radii = _Radii(graph, constraints)
        members = polished(graph, constraints, start)[1]
        reached, proven = radii.of(members), radii.least
        # Under `given_up`, no list was found, though not every radius was ruled out.
        given_up = proven
        for _ in range(_MOST_RADII):
            if given_up >= reached * (1 - (_PRECISION if given_up > proven else 0)):
                break
            radius = min((given_up + reached) / 2, np.nextafter(reached, 0))
            found = radii.serve_all(radius, members, rng, effort)
            if radii.of(found.members) <= radius:
                members, reached = found.members, radii.of(found.members)
            else:
                given_up = radii.next_above(radius)
                proven = given_up if found.lower_bound > 0 else proven
        proven = radii.raise_bound(proven, min(given_up, reached))
        return Solution(np.sort(radii.least_total(reached, members)), proven * (1 - TOLERANCE))

    def bound_on(self, graph: Graph, constraints: Constraints, reached: float) -> float:
        radii = _Radii(graph, constraints)
        return radii.raise_bound(radii.least, reached) * (1 - TOLERANCE)

    def swapped(
        self, graph: Graph, first: Floats, second: Floats, clusters: Sequence[Integers]
    ) -> Iterator[Floats]:
        """Many swaps tie, so a trace of Q is added."""
        added = _largest(graph, np.arange(len(first)), first)
        trace = TOLERANCE * self.of_terms(graph.weight * first) / (graph.weight @ first or 1)
        for rows, total in zip(clusters, super().swapped(graph, first, second, clusters), strict=True):
            yield np.maximum(added, _largest(graph, rows, second)) + trace * total


def _largest(graph: Graph, rows: Integers, now: Floats) -> Floats:
    """For each speaker, the largest term of some rows once they join a list that is `now` from them."""
    rows = rows[np.argsort(-graph.weight[rows] * now[rows], kind="stable")]
    # A speaker helps so many of the worst rows. The first that they do not help outweighs all the later ones.
    helped, largest = np.zeros(len(graph.starts) - 1, int), np.zeros(len(graph.starts) - 1)
    for count, i in enumerate(rows):
        helps = (graph.cost[i] < now[i]) & (helped[graph.order[i]] == count)
        if not len(helpers := graph.order[i, helps]):
            break
        helped[helpers] += 1
        largest[helpers] = np.maximum(largest[helpers], graph.weight[i] * graph.cost[i, helps])
    return np.asarray(np.maximum(largest, np.append(graph.weight[rows] * now[rows], 0)[helped]))


class _Radii:
    """The questions about one radius. A radius applies to a row's distance times its weight."""

    def __init__(self, graph: Graph, constraints: Constraints) -> None:
        self.graph, self.constraints = graph, constraints
        self._cost = np.empty_like(graph.cost)
        # No list does better than that of all who are allowed.
        self.least = self.of(np.flatnonzero(constraints.allowed))

    def of(self, members: Integers) -> float:
        return float(self._terms(members).max())

    def next_above(self, radius: float) -> float:
        """The least radius above this one that a list could have."""
        return _next_above(self.graph.cost, self.graph.weight, radius)

    def serve_all(self, radius: float, start: Integers, rng: np.random.Generator, effort: float) -> Solution:
        """A list within the radius if one is found. A bound above 0 proves that there is none."""
        unserved = self._unserved(radius)
        # Swaps soon stall on distances of 0 and 1, so those who stay unserved count for more and more.
        urgency = unserved.weight.copy()
        urgent, members = unserved._replace(weight=urgency), start
        rounds = min(
            _MOST_ROUNDS, _ROUND_READS * self.constraints.n / (len(urgency) * self.constraints.allowed.sum())
        )
        for _ in range(max(10, int(effort * rounds))):
            left, members = polished(urgent, self.constraints, members)
            if left == 0:
                return Solution(members, 0.0)
            urgency += self._terms(members) > radius
        effort *= _BRANCHING_EFFORT
        return optimal_list(self._unserved(radius), self.constraints, members, rng, effort=effort, under=1)

    def raise_bound(self, proven: float, doubtful: float) -> float:
        """The highest radius between the two that the relaxation alone shows no list to beat."""
        while proven < doubtful * (1 - _PRECISION):
            radius = (proven + doubtful) / 2
            if root_bound(self._unserved(radius), self.constraints, 1) > 0:
                proven = self.next_above(radius)
            else:
                doubtful = radius
        return proven

    def least_total(self, radius: float, members: Integers) -> Integers:
        """Many lists share a radius. Swap toward the least Q among them."""
        cost, weight = self.graph.cost, self.graph.weight
        _charge(cost, weight, radius, 1 / (radius or 1), len(cost) / weight[weight > 0].min(), self._cost)
        better = polished(self.graph._replace(cost=self._cost), self.constraints, members)[1]
        return better if self.of(better) <= radius else members

    def _unserved(self, radius: float) -> Graph:
        """The graph whose Q is the number that a list leaves beyond the radius. The next call reuses it."""
        _charge(self.graph.cost, self.graph.weight, radius, 0.0, 1.0, self._cost)
        return self.graph._replace(cost=self._cost, weight=(self.graph.weight > 0).astype(np.float64))

    def _terms(self, members: Integers) -> Floats:
        return _terms(*self.graph[:3], np.bincount(members, minlength=len(self.constraints.allowed)))


@kernel
def _terms(order: Integers, cost: Floats, weight: Floats, chosen: Integers) -> Floats:
    """Each row's weighted distance to its nearest member."""
    terms = np.empty(len(order))
    for i in range(len(order)):
        k = 0
        while k < order.shape[1] - 1 and not chosen[order[i, k]]:
            k += 1
        terms[i] = weight[i] * cost[i, k]
    return terms


@kernel
def _charge(cost: Floats, weight: Floats, radius: float, within: float, beyond: float, out: Floats) -> None:
    """Multiply each distance within the radius by `within`, and put `beyond` in place of the others."""
    for i in range(len(cost)):
        for k in range(cost.shape[1]):
            out[i, k] = within * cost[i, k] if weight[i] * cost[i, k] <= radius else beyond


@kernel
def _next_above(cost: Floats, weight: Floats, radius: float) -> float:
    least = np.inf
    for i in range(len(cost)):
        for k in range(cost.shape[1]):
            if weight[i] * cost[i, k] > radius:
                least = min(least, weight[i] * cost[i, k])
                break
    return least
