"""The goals of a selection: `cover`, `mirror` and `worst`.

Within a given radius, each speaker is either served or not. That is `cover` with distances of 0 and 1,
so the same search finds a list that serves everyone, or proves that none does. Bisection finds the radius.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel
from voicespace.selection.constraints import Column, Constraints, Sampler, proportional
from voicespace.selection.energy import BLOCK, ExactEnergy, mean_distances, mean_within
from voicespace.selection.panels import LinearConstraint, PartitionProblem
from voicespace.selection.pmedian import TOLERANCE, Solution, improve_by_swaps, optimal_list, root_bound
from voicespace.selection.quality import REACH, Graph, SpeakerPool


class Goal(ABC):
    """A measure of a list under each metric, lower being better, and a way to minimise it.

    `scale` is what each metric's measure is multiplied by in the objective.
    """

    # The names of the methods that can propose a list. The first is that of `solve`.
    methods: tuple[str, ...] = ("optimal",)

    @abstractmethod
    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        """Of lists of shape (lists, members). Shape (metrics, lists). The members' order changes no bit."""

    @abstractmethod
    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        """The best list that can be found. `effort` scales the work spent on the last small gains."""

    @abstractmethod
    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """For each member, the objective once each speaker has taken their place, but for a constant."""

    def estimator(self, pool: SpeakerPool) -> Callable[[Integers], Floats]:
        """`measure` for many lists, as a function that a task can take. In a large pool it may estimate."""
        return partial(self.measure, pool.sample)

    def scale(self, random: Floats, metric_weight: Floats) -> Floats:
        """From the measures of some random lists, and weights of which the largest is 1."""
        mean = random.mean(axis=1)
        return np.ones(1) if len(mean) == 1 else metric_weight / np.where(mean > 0, mean, 1)

    def objective(self, scale: Floats, measures: Floats) -> Floats:
        """One value for each list, from measures of shape (metrics, lists)."""
        return np.asarray((scale[:, None] * measures).sum(axis=0))

    def bound(self, pool: SpeakerPool, scale: Floats, constraints: Constraints, reached: float) -> float:
        """An objective that no list of any allowed size can beat, given one that some list reaches."""
        return np.nan

    def most_draws(self, n: int) -> int:
        """How many random lists of n can be measured in a few seconds."""
        return 100_000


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
        pool = pool.replace(candidates=constraints.allowed)
        graph = pool.weighted(pool.graph(constraints.n), scale)
        found, bound = self.search(graph, constraints, constraints.feasible_selection(rng), rng, effort)

        def better(*lists: Integers) -> Integers:
            return lists[self.objective(scale, self.measure(pool, np.array(lists))).argmin()]

        best = found
        while self._misjudges(pool, graph, found):
            found = self.search(_with_true_ends(pool, graph, found), constraints, found, rng, 0).members
            best = better(best, found)
            if not (fewer := self._narrow_candidates(pool, graph, found, best)):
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
        graph = pool.replace(candidates=constraints.allowed).graph(constraints.n)
        return self.bound_on(pool.weighted(graph, scale), constraints, reached)

    def bound_on(self, graph: Graph, constraints: Constraints, reached: float) -> float:
        return root_bound(graph, constraints, reached)

    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """The objective after each swap. A newcomer is credited only with the rows that they are in."""
        pool = pool.replace(candidates=pool.candidates | np.isin(np.arange(len(pool)), members))
        graph = pool.weighted(pool.graph(len(members)), scale)
        while fewer := Cover()._narrow_candidates(pool, graph, members, members):
            pool, graph = fewer, fewer.weighted(fewer.graph(len(members)), scale)
        nearest_members = pool.nearest_members(members)
        position = nearest_members.position[:, pool.counted].ravel()
        first, second = (
            each[:, pool.counted].ravel() for each in (nearest_members.first, nearest_members.second)
        )
        # A list of one has no second member.
        second = np.where(np.isinf(second), np.maximum(graph.cost[:, -1], first), second)
        by_position = np.argsort(position, kind="stable")
        clusters = np.split(by_position, position[by_position].searchsorted(np.arange(len(members))))[1:]
        return self.swap_objectives(graph, first, second, clusters)

    def swap_objectives(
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
        first = pool.nearest_members(members).first[:, pool.counted].ravel()
        judged = self.of_terms(graph.weight * first.clip(0, graph.cost[:, -1]))
        return self.of_terms(graph.weight * first) > judged * (1 + _MISJUDGED)

    def _narrow_candidates(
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
        first = pool.nearest_members(found).first[:, pool.counted].ravel()
        by_distance = graph.order[np.argsort(graph.weight * first, kind="stable"), 0]
        hubs = np.argsort(-np.diff(graph.starts), kind="stable")[: len(graph.speakers)]
        sources = hubs, by_distance[::-1], by_distance, np.random.default_rng(0).permutation(candidates)
        turn = np.full(len(pool), np.inf)
        for source in sources:
            np.minimum.at(turn, source, np.arange(len(source)))
        turn[members] = -1
        return pool.with_candidates(np.isin(np.arange(len(pool)), np.argsort(turn, kind="stable")[:size]))

    def of_terms(self, terms: Floats) -> float:
        """The objective, from each row's weighted distance to the list."""
        return float(terms.sum())


def _with_true_ends(pool: SpeakerPool, graph: Graph, members: Integers) -> Graph:
    """The graph, with each row ending at the distance of the member who would serve it from beyond its end.

    A tight group of speakers can fill its own rows, and would otherwise seem to need no member.
    """
    _, first, second = (each[:, pool.counted].ravel() for each in pool.nearest_members(members))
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


# Swaps start from several random lists: as many as this many distances a sweep allow, within limits.
_READS, _FEWEST_STARTS, _MOST_STARTS = 2e7, 3, 300
_READS_OF_RANDOM_LISTS = 1e9


class Mirror(Goal):
    methods = ("swaps",)

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        lists, energies = np.sort(lists, axis=1).astype(np.int32), []
        for metric, to_pool in enumerate(_to_pool(pool)):
            within_pool = np.average(to_pool, weights=pool.weights[metric])
            energies.append(2 * to_pool[lists].mean(axis=1) - mean_within(pool, metric, lists) - within_pool)
        return np.array(energies)

    def estimator(self, pool: SpeakerPool) -> Callable[[Integers], Floats]:
        _to_pool(pool)
        return partial(self.measure, pool.detached)

    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        n, speakers = constraints.n, len(pool.weight)
        starts = max(_FEWEST_STARTS, int(effort * min(_MOST_STARTS, _READS / (n * speakers))))
        lists = Sampler(constraints).lists(starts if speakers <= BLOCK else 1, rng)
        # The list is panel 0 of a division, and the others are in none.
        assignments = np.ones((len(lists), speakers), int)
        np.put_along_axis(assignments, lists, 0, axis=1)
        columns: list[Column] = [proportional(np.zeros(speakers, int), n), *constraints.columns]
        speaker_cost, limit, least = constraints.spending
        bounds = [
            *(LinearConstraint.of_groups([column]) for column in columns),
            LinearConstraint.of_amount(speaker_cost, least or -np.inf, limit),
        ]
        fixed = constraints.required | ~constraints.allowed
        problem = PartitionProblem(np.array([n]), np.arange(speakers), assignments[0], fixed, bounds)
        (best,) = pool.run("swaps", [partial(problem.search, assignments, _energy(pool, scale), rng)])
        return Solution(np.flatnonzero(best["assignment"] == 0), np.nan)

    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """The energy after each swap, but for a constant."""
        energy, everyone = _energy(pool, scale), np.arange(len(pool.weight))
        bands = np.array_split(members, -(-len(members) * len(everyone) // BLOCK**2))
        to_list = sum(energy.between(some, everyone).sum(axis=0, dtype=np.float64) for some in bands)
        to_list += energy.diagonal() / 2
        for some in bands:
            for row in energy.between(some, everyone):
                yield 2 * (scale @ pool.usual) / len(members) ** 2 * (to_list - row)

    def most_draws(self, n: int) -> int:
        return int(np.clip(round(_READS_OF_RANDOM_LISTS / n**2, -2), 100, 100_000))


def _to_pool(pool: SpeakerPool) -> Floats:
    """Each speaker's mean distance to the pool. Shape (metrics, speakers)."""
    # It is dear, so it is kept on the pool, and goes with it to the workers.
    if "to_pool" not in vars(pool):
        shares = enumerate(pool.weights / pool.weights.sum(axis=1, keepdims=True))
        vars(pool)["to_pool"] = np.hstack([mean_distances(pool, m, each[:, None]) for m, each in shares]).T
    return np.asarray(vars(pool)["to_pool"])


def _energy(pool: SpeakerPool, scale: Floats) -> ExactEnergy:
    to_pool = _to_pool(pool)
    return ExactEnergy(pool.detached, scale / (scale @ pool.usual), to_pool)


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
        members = improve_by_swaps(graph, constraints, start)[1]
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

    def swap_objectives(
        self, graph: Graph, first: Floats, second: Floats, clusters: Sequence[Integers]
    ) -> Iterator[Floats]:
        """Many swaps tie, so a trace of Q is added."""
        added = _largest(graph, np.arange(len(first)), first)
        trace = TOLERANCE * self.of_terms(graph.weight * first) / (graph.weight @ first or 1)
        for rows, total in zip(
            clusters, super().swap_objectives(graph, first, second, clusters), strict=True
        ):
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
            left, members = improve_by_swaps(urgent, self.constraints, members)
            if left == 0:
                return Solution(members, 0.0)
            urgency += self._terms(members) > radius
        effort *= _BRANCHING_EFFORT
        return optimal_list(self._unserved(radius), self.constraints, members, rng, effort=effort, under=1)

    def raise_bound(self, proven: float, unproven: float) -> float:
        """The highest radius between the two that the relaxation alone shows no list to beat."""
        while proven < unproven * (1 - _PRECISION):
            radius = (proven + unproven) / 2
            if root_bound(self._unserved(radius), self.constraints, 1) > 0:
                proven = self.next_above(radius)
            else:
                unproven = radius
        return proven

    def least_total(self, radius: float, members: Integers) -> Integers:
        """Many lists share a radius. Swap toward the least Q among them."""
        cost, weight = self.graph.cost, self.graph.weight
        _threshold_costs(
            cost, weight, radius, 1 / (radius or 1), len(cost) / weight[weight > 0].min(), self._cost
        )
        better = improve_by_swaps(self.graph._replace(cost=self._cost), self.constraints, members)[1]
        return better if self.of(better) <= radius else members

    def _unserved(self, radius: float) -> Graph:
        """The graph whose Q is the number that a list leaves beyond the radius. The next call reuses it."""
        _threshold_costs(self.graph.cost, self.graph.weight, radius, 0.0, 1.0, self._cost)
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
def _threshold_costs(
    cost: Floats, weight: Floats, radius: float, within: float, beyond: float, out: Floats
) -> None:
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


__all__ = ["GOALS", "Goal"]

GOALS: dict[str, Goal] = {
    "cover": Cover(),
    "mirror": Mirror(),
    "worst": Worst(),
}
