"""`cover`: everyone is near a member, on average. This is the paper's Q, and the p-median problem."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals.base import Goal
from voicespace.selection.neighbours import Graph
from voicespace.selection.optimal import Solution, optimal_list, root_bound
from voicespace.selection.quality import REACH, SpeakerPool

# A graph judges a list well enough if it misses no more than this share of its objective.
_MISJUDGED = 1e-3


class Cover(Goal):
    methods: tuple[str, ...] = ("optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools")

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        return pool.quality(lists)

    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        """Search the graph of all who are allowed, which gives the bound.

        Its rows may be too short to judge the list that it gave. Then search again with each row's true cost
        in place of its last distance, and if that is not enough, among fewer candidates.
        """
        pool = pool.but(candidates=constraints.allowed)
        graph = pool.weighted(pool.graph(constraints.n), scale)
        found, bound = self.search(graph, constraints, constraints.some_list(rng), rng, effort)

        def better(*lists: Integers) -> Integers:
            return lists[self.objective(scale, self.measure(pool, np.array(lists))).argmin()]

        best = found
        while self._misjudges(pool, graph, found):
            found = self.search(_with_true_ends(pool, graph, found), constraints, found, rng, 0).members
            best = better(best, found)
            if not (fewer := self._narrowed(pool, graph, found, best)):
                break
            del graph
            pool, graph = fewer, fewer.weighted(fewer.graph(constraints.n), scale)
            constraints = replace(constraints, allowed=pool.candidates)
            found = self.search(graph, constraints, best, rng, effort).members
            best = better(best, found)
        return Solution(best, bound)

    def search(
        self, graph: Graph, constraints: Constraints, start: Integers, rng: np.random.Generator, effort: float
    ) -> Solution:
        """The best list that can be found on a graph, from an allowed one."""
        return optimal_list(graph, constraints, start, rng, effort=effort)

    def bound(self, pool: SpeakerPool, scale: Floats, constraints: Constraints, reached: float) -> float:
        graph = pool.but(candidates=constraints.allowed).graph(constraints.n)
        return self.bound_on(pool.weighted(graph, scale), constraints, reached)

    def bound_on(self, graph: Graph, constraints: Constraints, reached: float) -> float:
        return root_bound(graph, constraints, reached)

    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """The objective after each swap. A newcomer is credited only with the rows that they are in."""
        pool = pool.but(candidates=pool.candidates | np.isin(np.arange(len(pool)), members))
        graph = pool.weighted(pool.graph(len(members)), scale)
        while fewer := Cover()._narrowed(pool, graph, members, members):
            pool, graph = fewer, fewer.weighted(fewer.graph(len(members)), scale)
        service = pool.service(members)
        place = service.place[:, pool.counted].ravel()
        first, second = (each[:, pool.counted].ravel() for each in (service.first, service.second))
        # A list of one has no second member.
        second = np.where(np.isinf(second), np.maximum(graph.cost[:, -1], first), second)
        by_place = np.argsort(place, kind="stable")
        clusters = np.split(by_place, place[by_place].searchsorted(np.arange(len(members))))[1:]
        return self.swapped(graph, first, second, clusters)

    def swapped(
        self, graph: Graph, first: Floats, second: Floats, clusters: Sequence[Integers]
    ) -> Iterator[Floats]:
        """`after_swaps`, from each row's distances to its two nearest members, and each member's rows."""
        # Add each speaker to the list, and then take away one member, which only their cluster notices.
        added = _total(graph, np.arange(len(first)), first)
        return (added + _total(graph, rows, second) - _total(graph, rows, first) for rows in clusters)

    def _misjudges(self, pool: SpeakerPool, graph: Graph, members: Integers) -> bool:
        """Whether the graph misses too much of a list's objective, in rows that hold no member."""
        if graph.order.shape[1] == pool.candidates.sum():
            return False
        first = pool.service(members).first[:, pool.counted].ravel()
        judged = self.of_terms(graph.weight * first.clip(0, graph.cost[:, -1]))
        return self.of_terms(graph.weight * first) > judged * (1 + _MISJUDGED)

    def _narrowed(
        self, pool: SpeakerPool, graph: Graph, found: Integers, members: Integers
    ) -> SpeakerPool | None:
        """The pool with fewer candidates, whose rows reach farther; None if the graph judges `found` well.

        The `members` stay. The others come in turn from those in most rows, those nearest to the worst-served
        and to the best-served speakers, and anyone.
        """
        candidates, depth = np.flatnonzero(pool.candidates), graph.order.shape[1]
        size = max(min(len(candidates), depth * len(members)) // REACH, depth, 2 * len(members))
        if size >= len(candidates) or not self._misjudges(pool, graph, found):
            return None
        first = pool.service(found).first[:, pool.counted].ravel()
        by_service = graph.order[np.argsort(graph.weight * first, kind="stable"), 0]
        hubs = np.argsort(-np.diff(graph.starts), kind="stable")[: len(graph.speakers)]
        sources = hubs, by_service[::-1], by_service, np.random.default_rng(0).permutation(candidates)
        turn = np.full(len(pool), np.inf)
        for source in sources:
            np.minimum.at(turn, source, np.arange(len(source)))
        turn[members] = -1
        return pool.apart(np.isin(np.arange(len(pool)), np.argsort(turn, kind="stable")[:size]))

    def of_terms(self, terms: Floats) -> float:
        """The objective, from each row's weighted distance to the list."""
        return float(terms.sum())


def _with_true_ends(pool: SpeakerPool, graph: Graph, members: Integers) -> Graph:
    """The graph, with each row ending at the distance of the member who would serve it from beyond its end.

    A tight group of speakers can fill its own rows, and would otherwise seem to need no member.
    """
    _, first, second = (each[:, pool.counted].ravel() for each in pool.service(members))
    cost = graph.cost.copy()
    cost[:, -1] = np.maximum(cost[:, -1], np.where((first > cost[:, -1]) | np.isinf(second), first, second))
    return graph._replace(cost=cost)


def _total(graph: Graph, rows: Integers, now: Floats) -> Floats:
    """For each speaker, the cost of some rows once that speaker joins a list that is `now` from them."""
    saved = np.zeros(len(graph.starts) - 1)
    return _add_savings(graph, rows, now, saved) - saved


@kernel
def _add_savings(graph: Graph, rows: Integers, now: Floats, saved: Floats) -> float:
    """Add what each speaker would save on some rows, and return the rows' present cost."""
    total = 0.0
    for i in rows:
        total += graph.weight[i] * now[i]
        for k in range(graph.order.shape[1]):
            if graph.cost[i, k] >= now[i]:
                break
            saved[graph.order[i, k]] += graph.weight[i] * (now[i] - graph.cost[i, k])
    return total
