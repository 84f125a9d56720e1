"""The goals of a selection: `cover`, `mirror` and `worst`.

`cover` minimises Q, the total distance from all speakers to their nearest selected speaker. `mirror`
minimises the energy distance to the pool. `worst` minimises the largest distance to a nearest selected
speaker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel
from voicespace.selection.constraints import Constraints, proportional, random_lists
from voicespace.selection.energy import BLOCK, ExactEnergy, mean_distances, mean_within
from voicespace.selection.panels import LinearConstraint, PartitionProblem
from voicespace.selection.pmedian import TOLERANCE, Solution, improve_by_swaps, optimal_list, root_bound
from voicespace.selection.quality import REACH, Graph, SpeakerPool

# A neighbour graph is accurate enough if it underestimates an objective by at most this fraction.
_MISJUDGED = 1e-3

# Swaps start from several random selections: as many as `_READS` distances per sweep allow, within limits.
_READS = 2e7
_FEWEST_STARTS = 3
_MOST_STARTS = 300
_READS_OF_RANDOM_LISTS = 1e9

_MOST_RADII = 40
# Bisection ends within this fraction of a radius that could be neither reached nor ruled out.
_PRECISION = 0.002
# At each radius: the most rounds of reweighting the unserved speakers, and the most distances to read.
_MOST_ROUNDS = 400
_ROUND_READS = 6e6
_BRANCHING_EFFORT = 0.1


class Goal(ABC):
    """A measure of a selection under each metric, where lower is better, and a search that minimises it.

    `scale` is what each metric's measure is multiplied by in the objective.
    """

    # The methods that can propose a selection. The first names what `solve` does.
    methods: tuple[str, ...] = ("optimal",)
    # Combines the scaled measures of the metrics, or the weighted distances of the rows, into the objective.
    combining: np.ufunc = np.add

    @abstractmethod
    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        """Return the measures, (metrics, selections), of `lists` of shape (selections, members).

        The order of the members has no effect, even on rounding.
        """

    @abstractmethod
    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        """Return the best selection found, with a lower bound. `effort` scales the work on small gains."""

    @abstractmethod
    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """Yield, for each member, the objective if each speaker replaced that member, up to a constant."""

    def estimator(self, pool: SpeakerPool) -> Callable[[Integers], Floats]:
        """Return a picklable function like `measure` for many selections. In a large pool it may estimate."""
        return partial(self.measure, pool.sample)

    def scale(self, random: Floats, metric_weight: Floats) -> Floats:
        """Return each metric's factor in the objective: its weight over the mean measure of random
        selections.

        `random` has shape (metrics, draws). The largest weight must be 1. A single metric has factor 1.
        """
        mean = random.mean(axis=1)
        return np.ones(1) if len(mean) == 1 else metric_weight / np.where(mean > 0, mean, 1)

    def objective(self, scale: Floats, measures: Floats) -> Floats:
        """Return each selection's objective from its `measures`, which have shape (metrics, selections)."""
        return np.asarray(self.combining.reduce(scale[:, None] * measures))

    def bound(self, pool: SpeakerPool, scale: Floats, constraints: Constraints, reached: float) -> float:
        """Return a lower bound on the objective at any allowed size, or NaN if the goal has none.

        `reached` is the objective of a known selection.
        """
        return np.nan

    def most_draws(self, n: int) -> int:
        """Return how many random selections of size n can be measured in a few seconds."""
        return 100_000


class Cover(Goal):
    """The goal of minimising Q, the total distance to the nearest selected speaker (the p-median problem)."""

    methods: tuple[str, ...] = ("optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools")

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        """Return Q for each selection, of shape (metrics, selections)."""
        return pool.quality(lists)

    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        """Return the best selection found on the neighbour graph of the allowed speakers, with its bound.

        The graph's rows may be too short to measure that selection accurately. The search is then repeated
        with each row's true cost as its last distance and, if that is not enough, among fewer candidates.
        """
        pool = pool.replace(candidates=constraints.allowed)
        graph = pool.weighted(pool.graph(constraints.n), scale)
        found, bound = self.search(graph, constraints, constraints.feasible_selection(rng), rng, effort)

        def better(*lists: Integers) -> Integers:
            """Return the selection with the lowest true objective."""
            return lists[self.objective(scale, self.measure(pool, np.array(lists))).argmin()]

        best = found
        while self._misjudges(pool, graph, found):
            found = self.search(_with_true_ends(pool, graph, found), constraints, found, rng, 0).members
            best = better(best, found)
            if not (fewer := self._narrow_candidates(pool, graph, found, best)):
                break
            del graph
            pool = fewer
            graph = fewer.weighted(fewer.graph(constraints.n), scale)
            constraints = replace(constraints, allowed=pool.candidates)
            found = self.search(graph, constraints, best, rng, effort).members
            best = better(best, found)
        return Solution(best, bound)

    def search(
        self, graph: Graph, constraints: Constraints, start: Integers, rng: np.random.Generator, effort: float
    ) -> Solution:
        """Return the best selection found on a neighbour graph, from the feasible selection `start`."""
        return optimal_list(graph, constraints, start, rng, effort=effort)

    def bound(self, pool: SpeakerPool, scale: Floats, constraints: Constraints, reached: float) -> float:
        """Return a lower bound on the objective at any allowed size, given an objective that is `reached`."""
        graph = pool.replace(candidates=constraints.allowed).graph(constraints.n)
        return self.bound_on(pool.weighted(graph, scale), constraints, reached)

    def bound_on(self, graph: Graph, constraints: Constraints, reached: float) -> float:
        """Return a lower bound on the objective on a weighted neighbour graph, without branching."""
        return root_bound(graph, constraints, reached)

    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """Yield, for each member, the objective if each speaker replaced that member.

        A new member is credited only with the rows of the neighbour graph that contain them. Each array has a
        value for every speaker of the pool, and the arrays come in the order of `members`.
        """
        pool = pool.replace(candidates=pool.candidates | np.isin(np.arange(len(pool)), members))
        graph = pool.weighted(pool.graph(len(members)), scale)
        while fewer := Cover()._narrow_candidates(pool, graph, members, members):
            pool = fewer
            graph = fewer.weighted(fewer.graph(len(members)), scale)
        nearest_members = pool.nearest_members(members)
        position = nearest_members.position[:, pool.counted].ravel()
        first, second = (
            each[:, pool.counted].ravel() for each in (nearest_members.first, nearest_members.second)
        )
        # A selection of one speaker has no second nearest member.
        second = np.where(np.isinf(second), np.maximum(graph.cost[:, -1], first), second)
        by_position = np.argsort(position, kind="stable")
        clusters = np.split(by_position, position[by_position].searchsorted(np.arange(len(members))))[1:]
        return self.swap_objectives(graph, first, second, clusters)

    def swap_objectives(
        self, graph: Graph, first: Floats, second: Floats, clusters: Sequence[Integers]
    ) -> Iterator[Floats]:
        """Yield, for each member, the total cost on the graph if each speaker replaced that member.

        `first` and `second` are each row's distances to its two nearest members. `clusters` holds the rows
        that each member serves.
        """
        # Add each speaker to the selection. Removing a member then affects only that member's cluster.
        added = _total(graph, np.arange(len(first)), first)
        return (added + _total(graph, rows, second) - _total(graph, rows, first) for rows in clusters)

    def _misjudges(self, pool: SpeakerPool, graph: Graph, members: Integers) -> bool:
        """Return whether the graph underestimates a selection's objective by more than `_MISJUDGED`.

        That happens when rows are too short to contain a member.
        """
        if graph.order.shape[1] == pool.candidates.sum():
            return False
        first = pool.nearest_members(members).first[:, pool.counted].ravel()
        judged = self.combining.reduce(graph.weight * first.clip(0, graph.cost[:, -1]))
        return bool(self.combining.reduce(graph.weight * first) > judged * (1 + _MISJUDGED))

    def _narrow_candidates(
        self, pool: SpeakerPool, graph: Graph, found: Integers, members: Integers
    ) -> SpeakerPool | None:
        """Return the pool with fewer candidates, so that the rows of its graph reach farther.

        Return None if the graph measures `found` accurately, or if the candidates cannot be reduced. The
        `members` remain candidates. The others are taken in turn from the speakers in most rows, the
        neighbours of the worst-served and of the best-served speakers, and a random order.
        """
        candidates = np.flatnonzero(pool.candidates)
        depth = graph.order.shape[1]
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


def _with_true_ends(pool: SpeakerPool, graph: Graph, members: Integers) -> Graph:
    """Return the graph with each row's last distance raised to that of the nearest member beyond the row.

    A tight group of speakers can fill its own rows, and would otherwise seem to need no member.
    """
    _, first, second = (each[:, pool.counted].ravel() for each in pool.nearest_members(members))
    cost = graph.cost.copy()
    cost[:, -1] = np.maximum(cost[:, -1], np.where((first > cost[:, -1]) | np.isinf(second), first, second))
    return graph._replace(cost=cost)


def _total(graph: Graph, rows: Integers, now: Floats) -> Floats:
    """Return, for each speaker, the cost of `rows` if that speaker joined the selection.

    `now` is each row's current distance to the selection.
    """
    saved = np.zeros(len(graph.starts) - 1)
    return _add_savings(graph, rows, now, saved) - saved


@kernel
def _add_savings(graph: Graph, rows: Integers, now: Floats, saved: Floats) -> float:
    """Add to `saved` what each speaker would save on `rows` by joining, and return the rows' current cost."""
    total = 0.0
    for i in rows:
        total += graph.weight[i] * now[i]
        for k in range(graph.order.shape[1]):
            if graph.cost[i, k] >= now[i]:
                break
            saved[graph.order[i, k]] += graph.weight[i] * (now[i] - graph.cost[i, k])
    return total


class Mirror(Goal):
    """The goal of minimising the energy distance, so that the selection is distributed like the pool."""

    methods = ("swaps",)

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        """Return each selection's energy distance to the pool, of shape (metrics, selections)."""
        lists = np.sort(lists, axis=1).astype(np.int32)
        energies = []
        for metric, to_pool in enumerate(_to_pool(pool)):
            within_pool = np.average(to_pool, weights=pool.weights[metric])
            energies.append(2 * to_pool[lists].mean(axis=1) - mean_within(pool, metric, lists) - within_pool)
        return np.array(energies)

    def estimator(self, pool: SpeakerPool) -> Callable[[Integers], Floats]:
        """Return `measure` as a picklable function, with the mean distances to the pool already computed."""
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
        """Return the best selection that swaps reach from several random starts. There is no lower bound.

        `effort` scales the number of starts. A pool of more than `BLOCK` speakers gets only one.
        """
        n = constraints.n
        speakers = len(pool.weight)
        starts = max(_FEWEST_STARTS, int(effort * min(_MOST_STARTS, _READS / (n * speakers))))
        lists = random_lists(constraints, starts if speakers <= BLOCK else 1, rng)
        # The selection is panel 0 of a partition problem, and the other speakers are in no panel.
        assignments = np.ones((len(lists), speakers), int)
        np.put_along_axis(assignments, lists, 0, axis=1)
        columns = [proportional(np.zeros(speakers, int), n), *constraints.columns]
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
        """Yield, for each member, the energy if each speaker replaced that member, up to a constant."""
        energy = _energy(pool, scale)
        everyone = np.arange(len(pool.weight))
        bands = np.array_split(members, -(-len(members) * len(everyone) // BLOCK**2))
        to_list = sum(energy.between(some, everyone).sum(axis=0, dtype=np.float64) for some in bands)
        to_list += energy.diagonal() / 2
        for some in bands:
            for row in energy.between(some, everyone):
                yield 2 * (scale @ pool.usual) / len(members) ** 2 * (to_list - row)

    def most_draws(self, n: int) -> int:
        """Return how many random selections of size n to measure. Each takes n² distances.

        It is about `_READS_OF_RANDOM_LISTS` / n², between 100 and 100,000.
        """
        return int(np.clip(round(_READS_OF_RANDOM_LISTS / n**2, -2), 100, 100_000))


def _to_pool(pool: SpeakerPool) -> Floats:
    """Return each speaker's mean distance to the pool, of shape (metrics, speakers)."""
    # This is slow to compute, so it is cached on the pool, and is sent with it to the workers.
    if "to_pool" not in vars(pool):
        shares = enumerate(pool.weights / pool.weights.sum(axis=1, keepdims=True))
        vars(pool)["to_pool"] = np.hstack([mean_distances(pool, m, each[:, None]) for m, each in shares]).T
    return np.asarray(vars(pool)["to_pool"])


def _energy(pool: SpeakerPool, scale: Floats) -> ExactEnergy:
    """Return the pool's `ExactEnergy`, scaled so that the mean distance is 1."""
    to_pool = _to_pool(pool)
    return ExactEnergy(pool.detached, scale / (scale @ pool.usual), to_pool)


class Worst(Cover):
    """The goal of minimising the largest distance to the nearest selected speaker (the p-centre problem).

    Within a given radius, each speaker is either served or not. That is `Cover` with distances of 0 and 1, so
    the same search finds a selection that serves everyone, or proves that none does. Bisection finds the
    radius.
    """

    methods = ("optimal",)
    combining = np.maximum

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        """Return the largest weighted distance to each selection, of shape (metrics, selections)."""
        return pool.farthest(lists)

    def scale(self, random: Floats, metric_weight: Floats) -> Floats:
        """Return each metric's factor as `Goal.scale` does, with each weight doubled and capped at 1.

        In a maximum, a slightly lighter metric would otherwise have no effect.
        """
        return super().scale(random, np.minimum(2 * metric_weight, 1))

    def search(
        self, graph: Graph, constraints: Constraints, start: Integers, rng: np.random.Generator, effort: float
    ) -> Solution:
        """Return the selection with the smallest radius that bisection finds, with a lower bound.

        At most `_MOST_RADII` radii are tried, beginning from the selection `start`. Final swaps then lower Q
        without raising the radius. The members are sorted.
        """
        radii = _Radii(graph, constraints)
        members = improve_by_swaps(graph, constraints, start)[1]
        reached = radii.of(members)
        proven = radii.least
        # No selection was found below `given_up`, although not every such radius was ruled out.
        given_up = proven
        for _ in range(_MOST_RADII):
            if given_up >= reached * (1 - (_PRECISION if given_up > proven else 0)):
                break
            radius = min((given_up + reached) / 2, np.nextafter(reached, 0))
            found = radii.serve_all(radius, members, rng, effort)
            if radii.of(found.members) <= radius:
                members = found.members
                reached = radii.of(found.members)
            else:
                given_up = radii.next_above(radius)
                proven = given_up if found.lower_bound > 0 else proven
        proven = radii.raise_bound(proven, min(given_up, reached))
        return Solution(np.sort(radii.least_total(reached, members)), proven * (1 - TOLERANCE))

    def bound_on(self, graph: Graph, constraints: Constraints, reached: float) -> float:
        """Return a lower bound on the radius on a weighted neighbour graph, without branching."""
        radii = _Radii(graph, constraints)
        return radii.raise_bound(radii.least, reached) * (1 - TOLERANCE)

    def swap_objectives(
        self, graph: Graph, first: Floats, second: Floats, clusters: Sequence[Integers]
    ) -> Iterator[Floats]:
        """Yield, for each member, the radius if each speaker replaced that member.

        Many swaps tie, so a tiny multiple of Q is added.
        """
        added = _largest(graph, np.arange(len(first)), first)
        trace = TOLERANCE * (graph.weight * first).max() / (graph.weight @ first or 1)
        for rows, total in zip(
            clusters, super().swap_objectives(graph, first, second, clusters), strict=True
        ):
            yield np.maximum(added, _largest(graph, rows, second)) + trace * total


def _largest(graph: Graph, rows: Integers, now: Floats) -> Floats:
    """Return, for each speaker, the largest weighted distance of `rows` if that speaker joined the selection.

    `now` is each row's current distance to the selection.
    """
    rows = rows[np.argsort(-graph.weight[rows] * now[rows], kind="stable")]
    # Count how many of the worst rows each speaker improves. The first row that the speaker does not improve
    # outweighs all later rows.
    helped = np.zeros(len(graph.starts) - 1, int)
    largest = np.zeros(len(graph.starts) - 1)
    for count, i in enumerate(rows):
        helps = (graph.cost[i] < now[i]) & (helped[graph.order[i]] == count)
        if not len(helpers := graph.order[i, helps]):
            break
        helped[helpers] += 1
        largest[helpers] = np.maximum(largest[helpers], graph.weight[i] * graph.cost[i, helps])
    return np.asarray(np.maximum(largest, np.append(graph.weight[rows] * now[rows], 0)[helped]))


class _Radii:
    """Tests whether a selection can serve every speaker within a radius.

    A radius applies to a row's distance times its weight.
    """

    def __init__(self, graph: Graph, constraints: Constraints) -> None:
        self.graph = graph
        self.constraints = constraints
        self._cost = np.empty_like(graph.cost)
        # No selection does better than all allowed speakers together.
        self.least = self.of(np.flatnonzero(constraints.allowed))

    def of(self, members: Integers) -> float:
        """Return a selection's radius: the largest weighted distance of any row to its nearest member."""
        return float(self._terms(members).max())

    def next_above(self, radius: float) -> float:
        """Return the smallest radius above this one that a selection could have.

        The result is infinite if there is none.
        """
        return _next_above(self.graph.cost, self.graph.weight, radius)

    def serve_all(self, radius: float, start: Integers, rng: np.random.Generator, effort: float) -> Solution:
        """Search for a selection that serves everyone within the radius, and return the best found.

        A lower bound above 0 proves that there is no such selection.
        """
        unserved = self._unserved(radius)
        # Swaps soon stall on distances of 0 and 1, so rows that stay unserved get more and more weight.
        urgency = unserved.weight.copy()
        urgent = unserved._replace(weight=urgency)
        members = start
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
        """Return the highest lower bound on the radius that the relaxation proves, by bisection.

        The bisection runs between the radii `proven` and `unproven`.
        """
        while proven < unproven * (1 - _PRECISION):
            radius = (proven + unproven) / 2
            if root_bound(self._unserved(radius), self.constraints, 1) > 0:
                proven = self.next_above(radius)
            else:
                unproven = radius
        return proven

    def least_total(self, radius: float, members: Integers) -> Integers:
        """Return the selection after swaps that lower Q without exceeding the radius."""
        cost = self.graph.cost
        weight = self.graph.weight
        _threshold_costs(
            cost, weight, radius, 1 / (radius or 1), len(cost) / weight[weight > 0].min(), self._cost
        )
        better = improve_by_swaps(self.graph._replace(cost=self._cost), self.constraints, members)[1]
        return better if self.of(better) <= radius else members

    def _unserved(self, radius: float) -> Graph:
        """Return a graph whose Q counts the rows beyond the radius. The next call overwrites its costs."""
        _threshold_costs(self.graph.cost, self.graph.weight, radius, 0.0, 1.0, self._cost)
        return self.graph._replace(cost=self._cost, weight=(self.graph.weight > 0).astype(np.float64))

    def _terms(self, members: Integers) -> Floats:
        """Return each row's weighted distance to its nearest member."""
        return _terms(*self.graph[:3], np.bincount(members, minlength=len(self.constraints.allowed)))


@kernel
def _terms(order: Integers, cost: Floats, weight: Floats, chosen: Integers) -> Floats:
    """Return each row's weighted distance to its nearest `chosen` speaker, or else to its last neighbour."""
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
    """Fill `out` with `within` times each cost within the radius, and with `beyond` for the other costs."""
    for i in range(len(cost)):
        for k in range(cost.shape[1]):
            out[i, k] = within * cost[i, k] if weight[i] * cost[i, k] <= radius else beyond


@kernel
def _next_above(cost: Floats, weight: Floats, radius: float) -> float:
    """Return the smallest weighted distance in the graph that exceeds the radius, or infinity."""
    least = np.inf
    for i in range(len(cost)):
        for k in range(cost.shape[1]):
            if weight[i] * cost[i, k] > radius:
                least = min(least, weight[i] * cost[i, k])
                break
    return least


GOALS: dict[str, Goal] = {
    "cover": Cover(),
    "mirror": Mirror(),
    "worst": Worst(),
}
