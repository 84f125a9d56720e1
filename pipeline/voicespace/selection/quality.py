"""The speakers to choose from, their nearest neighbours, and the quality of a selection.

The quality Q is the weighted total distance from every speaker to the nearest selected speaker, so lower is
better. Statistics are summed over blocks of distances, in tasks, so that no square matrix is needed.
"""

import copy
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from voicespace.acoustics.arrays import (
    Arrays,
    Floats,
    Integers,
    Mask,
    join,
    join_columns,
    kernel,
    pieces,
    subkernel,
)

# A tile of distances is 8 MB: large enough for a fast matrix product, and small enough for the cache.
_TILE_ROWS = 1024
_TILE_COLUMNS = 2048

# A pair with no distance costs this many times the largest distance there is.
PENALTY = 2.0
# Up to this many speakers, every pair is used for everything. A metric's whole graph is then 190 MB.
WHOLE_POOL = 4000

# In a larger pool, mean distances are taken to this many speakers, and are good to about 0.2%.
_LANDMARKS = 2000
# A row of the graph should contain `REACH` members of a random selection. It has at least `_SHALLOW`
# neighbours, and more as long as a metric's graph stays within `_MOST_ENTRIES`, of 12 bytes each.
REACH = 4
_SHALLOW = 400
_MOST_ENTRIES = 4e7
# Up to this many members, it is quicker to read their columns than to walk each speaker's neighbours.
_MOST_BY_COLUMNS = 48
# The rows of a task, a block and the kernel's vectors. They decide the order of sums, and so the rounding.
_TASK_ROWS = 2048
_BLOCK_ROWS = 256
_BAND = 64

Call = Callable[[], Arrays]


class Distances(Protocol):
    """The distances of one metric, from a matrix or from vectors, in memory or stored."""

    def __len__(self) -> int: ...

    def block(self, rows: Integers, columns: Integers) -> Floats:
        """Return a new array of the distances from `rows` to `columns`, with NaN where there is none.

        A distance says how badly the column's speaker represents the row's speaker.
        """


@dataclass(frozen=True)
class MatrixDistances:
    """Distances that are held as a square matrix in memory."""

    values: Floats
    has_matrix = True

    def __len__(self) -> int:
        return len(self.values)

    def block(self, rows: Integers, columns: Integers) -> Floats:
        """Return a copy of the submatrix with these rows and columns."""
        return np.asarray(self.values[np.ix_(rows, columns)])


@dataclass(frozen=True)
class Reordered:
    """A view of another metric's distances, in which speaker i is its speaker `indices[i]`."""

    whole: Distances
    indices: Integers

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def has_matrix(self) -> bool:
        """Whether the underlying distances come from a matrix, and not from vectors."""
        return getattr(self.whole, "has_matrix", False)

    def block(self, rows: Integers, columns: Integers) -> Floats:
        """Return the distances from `rows` to `columns`, which are numbered in this view's order."""
        return self.whole.block(self.indices[rows], self.indices[columns])


class Graph(NamedTuple):
    """A nearest-neighbour graph. Each row is one speaker under one metric.

    A row that contains no selected speaker is charged its last distance, which is never too much. So a
    selection's Q on the graph is at most its true Q, and a bound for the graph is a bound for the whole pool.

    Attributes:
        order: Each row's nearest speakers, the nearest first. Shape (rows, depth).
        cost: Their distances.
        weight: Each row's weight.
        entries: The positions in the flattened `order`, speaker by speaker.
        starts: Where each speaker's `entries` start, and then where the last end.
    """

    order: Integers
    cost: Floats
    weight: Floats
    entries: Integers
    starts: Integers

    @classmethod
    def of(cls, parts: Iterable[Arrays], rows: int, speakers: int, dtype: np.dtype) -> "Graph":
        """Build a graph with weights of 1 from successive results of `nearest`, without a second copy."""
        filled = 0
        for part in parts:
            if not filled:
                order, cost = (np.empty((rows, part["order"].shape[1]), each) for each in (np.int32, dtype))
            here = slice(filled, filled := filled + len(part["order"]))
            order[here] = part["order"]
            cost[here] = part["cost"]
        entries: Integers = np.empty(order.size, "uint32" if order.size < 2**32 else "int64")
        starts = np.zeros(speakers + 2, np.int64)
        _by_speaker(order.ravel(), entries, starts)
        return cls(order, cost, np.ones(rows), entries, starts[:-1])

    @property
    def speakers(self) -> Integers:
        """The speakers who are a neighbour in any row."""
        return np.flatnonzero(np.diff(self.starts))


def nearest(distances: Distances, rows: Integers, columns: Integers, k: int, gap: float = np.inf) -> Arrays:
    """Find the k nearest of `columns` to each of `rows`, in memory that does not grow with the columns.

    A pair with no distance is `gap` apart. Of equally near speakers, the earlier column comes first. k is
    capped at the number of columns.

    Returns:
        `order`, the speakers, and `cost`, their distances. Both have shape (rows, k), the nearest first.
    """
    k = min(k, len(columns))
    found = []
    for band in pieces(rows, _TILE_ROWS):
        held = np.zeros(len(band), np.int64)
        limit = np.full(len(band), np.inf)
        for number, some in enumerate(pieces(columns, _TILE_COLUMNS)):
            block = distances.block(band, some)
            if not number:
                order = np.empty((len(band), min(2 * k + 64, len(columns) + 1)), np.int32)
                cost = np.full(order.shape, np.inf, block.dtype)
            finite_gap = min(float(gap), float(np.finfo(block.dtype).max))
            _collect(block, some, finite_gap, k, order, cost, held, limit, np.empty_like(cost[0]))
        best = cost.argsort(axis=1, kind="stable")[:, :k]
        found.append([np.take_along_axis(each, best, axis=1) for each in (order, cost)])
    order, cost = join_columns(found)
    return {"order": order, "cost": np.where(cost < np.finfo(cost.dtype).max, cost, gap).astype(cost.dtype)}


@kernel
def _collect(
    block: Floats,
    columns: Integers,
    gap: float,
    k: int,
    order: Integers,
    cost: Floats,
    held: Integers,
    limit: Floats,
    scratch: Floats,
) -> None:
    """Append to each row of `order` and `cost` the block's speakers who are nearer than the row's `limit`.

    `held` counts each row's entries. A full row is cut to its k nearest, which lowers its limit.
    """
    for i in range(len(block)):
        line, speakers, costs, count, most = block[i], order[i], cost[i], held[i], limit[i]
        for j in range(len(line)):
            if line[j] >= most:
                continue
            speakers[count], costs[count] = columns[j], line[j] if line[j] == line[j] else gap
            count += 1
            if count == len(costs):
                for c in range(count):
                    scratch[c] = costs[c]
                most, ties, count = _kth(scratch, k - 1), k, 0
                for value in costs:
                    ties -= value < most
                for c in range(len(costs)):
                    value, is_tie = costs[c], costs[c] == most
                    speakers[count], costs[count] = speakers[c], value
                    count += (value < most) | (is_tie & (ties > 0))
                    ties -= is_tie
                costs[count:] = np.inf
        held[i], limit[i] = count, most


@subkernel
def _kth(values: Floats, k: int) -> float:
    """Return the k-th smallest value, counting from 0. `values` is overwritten.

    This is a quickselect with no branches in its loop. NumPy's is slow to compile.
    """
    low, high = 0, len(values)
    while True:
        pivot, under, equal = values[(low + high) // 2], low, 0
        for c in range(low, high):
            value = values[c]
            values[c], values[under] = values[under], value
            under, equal = under + (value < pivot), equal + (value == pivot)
        if under <= k < under + equal:
            return float(pivot)
        if k < under:
            high = under
            continue
        # Keep the values above the pivot, at the end of the range.
        low = high
        for c in range(high - 1, under - 1, -1):
            value = values[c]
            values[low - 1] = value
            low -= value > pivot


@kernel
def _by_speaker(order: Integers, entries: Integers, starts: Integers) -> None:
    """Fill `entries` by a counting sort, and `starts` with where each speaker's entries start."""
    for speaker in order:
        starts[speaker + 2] += 1
    for j in range(len(starts) - 2):
        starts[j + 2] += starts[j + 1]
    for position, speaker in enumerate(order):
        entries[starts[speaker + 1]] = position
        starts[speaker + 1] += 1


class Run(Protocol):
    """A function that runs the calls of a named step, and returns their results in order.

    With `keep`, a name that must identify exactly these calls, the results are checkpointed.
    """

    def __call__(self, step: str, calls: Sequence[Call], keep: str = "") -> Iterable[Arrays]: ...


def inline(step: str, calls: Sequence[Call], keep: str = "") -> Iterable[Arrays]:
    """Run the calls lazily in this thread, and yield their results. This is the simplest `Run`.

    `step` and `keep` are ignored.
    """
    return (call() for call in calls)


class NearestMembers(NamedTuple):
    """Each speaker's nearest member's position in the selection, and the distances to the two nearest.

    All have shape (metrics, speakers). The position is -1 where no member has a distance.
    """

    position: Integers
    first: Floats
    second: Floats


class DistanceStatistics(NamedTuple):
    """Statistics of each speaker's distances to the others, of shape (metrics, speakers)."""

    # Whether the speaker has a distance to anyone else.
    is_known: Mask
    least: Floats
    largest: Floats
    # The mean distance to the speakers of the population.
    mean: Floats


class SpeakerPool:
    """The speakers to choose from, with their weights and their distances under one or more metrics.

    Attributes:
        distances: One for each metric. Row i and column j is how badly j represents i, or NaN if j cannot.
        weight: How much each speaker counts. It must be 0 outside the `population`.
        run: Runs the tasks.
        candidates: The speakers who may be chosen, and so are the neighbours in `graph`.
        stands_for: How many speakers each speaker represents in a `sample`. Otherwise it is 1, or 0 for a
            speaker without weight.
    """

    def __init__(
        self,
        distances: Sequence[Distances | Floats],
        weight: Floats,
        population: Mask | None = None,
        run: Run = inline,
    ) -> None:
        self.distances = [
            MatrixDistances(each) if isinstance(each, np.ndarray) else each for each in distances
        ]
        self.weight = weight
        self.run = run
        self.candidates = np.ones(len(weight), bool)
        self.population = self.candidates if population is None else population
        self.stands_for = (weight > 0).astype(np.float64)
        self._graphs: dict[str, Graph] = {}
        self._nearest_members: dict[bytes, NearestMembers] = {}

    def __len__(self) -> int:
        return len(self.weight)

    def replace(self, **changes: object) -> "SpeakerPool":
        """Return a shallow copy with some attributes changed. It shares the cached results."""
        _ = self.usual, self._penalty
        vars(changed := copy.copy(self)).update(changes)
        return changed

    @property
    def detached(self) -> "SpeakerPool":
        """A copy for sending to a task: it has no large caches, and runs its work inline."""
        return self.replace(run=inline, _graphs={}, _nearest_members={}, statistics=None)

    def with_candidates(self, candidates: Mask) -> "SpeakerPool":
        """Return a copy with other candidates, and its own cache of graphs."""
        return self.replace(candidates=candidates, _graphs={})

    @property
    def is_large(self) -> bool:
        """Whether there are too many speakers to use every pair for everything.

        The limit is `WHOLE_POOL`.
        """
        return len(self) > WHOLE_POOL

    @property
    def rounding(self) -> float:
        """The relative error between two computations of a distance. Vectors multiply in single precision.

        It is 0 if every metric is a matrix, and otherwise 1e-5.
        """
        return 0.0 if all(getattr(each, "has_matrix", False) for each in self.distances) else 1e-5

    @cached_property
    def statistics(self) -> DistanceStatistics:
        """Each speaker's smallest, largest and mean distance: to everyone, or to a sample in a large pool."""
        columns = everyone = np.arange(len(self))
        if self.is_large:
            shuffled = np.random.default_rng(0).permutation(everyone)
            columns = np.union1d(shuffled[self.population[shuffled]][:_LANDMARKS], shuffled[:_BAND])
        calls = [
            partial(_block_statistics, distances, rows, columns, self.population[columns])
            for distances in self.distances
            for rows in pieces(everyone, _TASK_ROWS)
        ]
        found = join(list(self.run("mean distances", calls)))
        return DistanceStatistics(**{name: each.reshape(-1, len(self)) for name, each in found.items()})

    @cached_property
    def is_known(self) -> Mask:
        """Whether each speaker has a distance to anyone else, of shape (metrics, speakers)."""
        return self.statistics.is_known

    @cached_property
    def weights(self) -> Floats:
        """The speakers' weights, (metrics, speakers), with 0 where a metric has no distance for a speaker.

        A metric that knows no weighted speaker keeps everyone's weight.
        """
        known = self.is_known * self.weight
        return np.where(known.any(axis=1, keepdims=True), known, self.weight)

    @cached_property
    def usual(self) -> Floats:
        """Each metric's mean distance between two speakers of the population, or 1 if that is 0."""
        means = (self.weights * self.statistics.mean).sum(axis=1) / self.weights.sum(axis=1)
        return np.where(means > 0, means, 1.0)

    @property
    def counted(self) -> Integers:
        """The indices of the speakers whose distances to a selection are summed."""
        return np.flatnonzero(self.stands_for)

    @property
    def sample(self) -> "SpeakerPool":
        """The `detached` pool on which to measure many selections. If large, it counts only a weighted
        sample.

        The most remote speakers, who decide the largest distance, are all included. The rest are sampled at
        even steps of remoteness, so that the sample is about as hard to cover as the pool. The sample has
        about `WHOLE_POOL` speakers, and is taken only if more are counted.
        """
        if self.statistics is None or len(self.counted) <= WHOLE_POOL:
            return self.detached
        remoteness = (self.weights * np.nan_to_num(self.statistics.least) / self.usual[:, None]).max(axis=0)
        order = self.counted[np.argsort(-remoteness[self.counted], kind="stable")]
        remote, rest = np.split(order, [WHOLE_POOL // 4])
        stands_for = np.zeros(len(self))
        step = len(rest) / (WHOLE_POOL - len(remote))
        stands_for[remote] = 1
        stands_for[rest[np.arange(step / 2, len(rest), step).astype(int)]] = step
        return self.detached.replace(stands_for=stands_for)

    def block(self, metric: int, rows: Integers, columns: Integers, gap: float | None = None) -> Floats:
        """Return a block of one metric's distances. Missing values become `gap`, or else the penalty.

        The penalty is `PENALTY` times the metric's largest distance. A `gap` of 0 also means the penalty.
        """
        block = self.distances[metric].block(rows, columns)
        if np.isnan(block.max(initial=0)):
            block[np.isnan(block)] = gap or self._penalty[metric]
        return block

    def map(self, step: str, work: Callable[["SpeakerPool", Integers], Arrays], rows: Integers) -> Arrays:
        """Call `work(pool, some_rows)` in tasks, and join what it returns along the first axis."""
        pool = self if self.run is inline else self.detached
        calls = [partial(_by_blocks, work, pool, some) for some in pieces(rows, _TASK_ROWS)]
        return join(list(self.run(step, calls)))

    def combined(self, scale: Floats) -> Floats:
        """Return a square matrix proportional to the scaled sum of the metrics, for the paper's methods."""
        metrics = np.flatnonzero(scale).tolist()
        everyone = np.arange(len(self))
        if len(metrics) == 1:
            return self.block(metrics[0], everyone, everyone)
        total = np.zeros((len(self),) * 2, np.float32)
        for metric in metrics:
            for rows in pieces(everyone, _BLOCK_ROWS):
                total[rows] += scale[metric] / (scale @ self._penalty) * self.block(metric, rows, everyone)
        return total

    def graph(self, n: int) -> Graph:
        """Return the graph of each counted speaker's nearest `candidates`, deep enough for selections of n.

        The metrics' rows are stacked one under another. The latest graph is cached. A row has every candidate
        if `_MOST_ENTRIES` allows. In a large pool it has only `_SHALLOW`, if these should hold `REACH`
        members of a random selection. All weights are 1: see `weighted`.
        """
        columns = np.flatnonzero(self.candidates)
        most = max(_SHALLOW, int(_MOST_ENTRIES / len(self.counted)))
        is_deep = not self.is_large or REACH * len(columns) > _SHALLOW * n
        depth = min(len(columns), most if is_deep else _SHALLOW)
        name = f"neighbours-{depth}-{len(columns)}-{zlib.crc32(self.candidates.data):x}"
        if name not in self._graphs:
            self._graphs.clear()
            calls = [
                partial(nearest, distances, rows, columns, depth, penalty)
                for distances, penalty in zip(self.distances, self._penalty, strict=True)
                for rows in pieces(self.counted, _TASK_ROWS)
            ]
            dtype = np.result_type(*(each.block(columns[:0], columns[:0]) for each in self.distances))
            rows = len(self.distances) * len(self.counted)
            self._graphs[name] = Graph.of(self.run("neighbours", calls, name), rows, len(self), dtype)
        return self._graphs[name]

    def weighted(self, graph: Graph, scale: Floats) -> Graph:
        """Return the graph with each row weighted by its speaker's weight times its metric's scale."""
        return graph._replace(weight=(scale[:, None] * self.weights[:, self.counted]).ravel())

    def nearest_members(self, members: Integers) -> NearestMembers:
        """Return each speaker's nearest selected speaker under each metric (equation 1).

        The result has that speaker's position in `members`, or -1 if no member has a distance, and the
        distances to the nearest two members. The latest result is cached.
        """
        if (key := members.astype(np.int64).tobytes()) not in self._nearest_members:
            self._nearest_members.clear()
            found = self.map("references", partial(find_nearest_members, members), np.arange(len(self)))
            self._nearest_members[key] = NearestMembers(**{name: each.T for name, each in found.items()})
        return self._nearest_members[key]

    def quality(self, lists: Integers) -> Floats:
        """Return Q (equations 2 and 6), (metrics, selections), for `lists` of shape (selections, members).

        Q is the weighted total distance from every speaker to the nearest selected speaker.
        """
        return np.asarray(self._reduce(lists, largest=False).sum(axis=0))

    def farthest(self, lists: Integers) -> Floats:
        """Return the largest weighted distance from a speaker to each selection: (metrics, selections)."""
        return np.asarray(self._reduce(lists, largest=True).max(axis=0))

    @cached_property
    def _penalty(self) -> Floats:
        """For each metric, the distance that replaces a missing one: `PENALTY` times the largest."""
        largest = self.statistics.largest.max(axis=1)
        return PENALTY * np.where(largest > 0, largest, 1 / PENALTY)

    def _reduce(self, lists: Integers, *, largest: bool) -> Floats:
        """Return the sum, or the `largest`, of the terms of Q in each block of rows.

        The shape is (blocks, metrics, selections). No selection's value depends on the others, even in
        rounding.
        """
        lists = np.ascontiguousarray(lists, np.int32)
        if self.is_large or lists.shape[1] <= _MOST_BY_COLUMNS:
            used = np.flatnonzero(np.bincount(lists.ravel()))
            used = np.arange(len(self)) if 2 * len(used) > len(self) else used
            work = partial(_measure_by_columns, used, used.searchsorted(lists).astype(np.int32), largest)
        else:
            work = partial(_measure_by_neighbours, lists, largest)
        return self.map("measuring selections", work, self.counted)["totals"]


def find_nearest_members(members: Integers, pool: SpeakerPool, rows: Integers) -> Arrays:
    """Return the fields of `NearestMembers` for the speakers in `rows`, each of shape (rows, metrics)."""
    found = []
    speakers = np.arange(len(rows))
    own, own_position = np.nonzero(rows[:, None] == members)
    for metric, penalty in enumerate(pool._penalty):
        block = pool.block(metric, rows, members)
        position = block.argmin(axis=1)
        first = block[speakers, position]
        # A member who ties with another member still represents themselves.
        position[own] = np.where(block[own, own_position] == first[own], own_position, position[own])
        block[speakers, position] = np.inf
        found.append((np.where(first == block.dtype.type(penalty), -1, position), first, block.min(axis=1)))
    position, first, second = (np.stack(each, axis=1) for each in zip(*found, strict=True))
    return {"position": position, "first": first.astype(np.float64), "second": second.astype(np.float64)}


def _by_blocks(work: Callable[[SpeakerPool, Integers], Arrays], pool: SpeakerPool, rows: Integers) -> Arrays:
    """Call `work(pool, block)` on successive blocks of `rows`, and concatenate the results."""
    return join([work(pool, some) for some in pieces(rows, _BLOCK_ROWS)])


def _block_statistics(distances: Distances, rows: Integers, columns: Integers, in_population: Mask) -> Arrays:
    """Return the fields of `DistanceStatistics` for `rows`, from their distances to `columns`."""
    found = []
    for some in pieces(rows, _BLOCK_ROWS):
        block = distances.block(some, columns)
        largest = np.fmax.reduce(block, axis=1, initial=0)
        _, own, own_column = np.intersect1d(some, columns, assume_unique=True, return_indices=True)
        block[own, own_column] = np.nan
        least = np.fmin.reduce(block, axis=1)
        given = (block == block) & in_population
        mean = block.sum(axis=1, where=given, dtype=np.float64) / np.maximum(given.sum(axis=1), 1)
        found.append(
            DistanceStatistics(least == least, least.astype(float), largest.astype(float), mean)._asdict()
        )
    return join(found)


def _terms(pool: SpeakerPool, rows: Integers, largest: bool) -> Floats:
    """Return the weights, (metrics, rows), of some speakers' terms in Q or in its `largest` term."""
    return pool.weights.take(rows, axis=1) * (1 if largest else pool.stands_for[rows])


def _measure_by_columns(
    used: Integers, lists: Integers, largest: bool, pool: SpeakerPool, rows: Integers
) -> Arrays:
    """Return the `totals` of `_reduce` for one block of rows, by reading each member's column.

    `lists` holds indices into `used`, the speakers whose columns are read.
    """
    totals = np.zeros((len(pool.distances), len(lists)))
    for metric, weight in enumerate(_terms(pool, rows, largest)):
        block = pool.block(metric, rows, used)
        columns = np.zeros((len(used), _BAND), block.dtype)
        nearest = np.empty(_BAND, block.dtype)
        _by_columns(block, weight, lists, largest, columns, nearest, np.empty(_BAND), totals[metric])
    return {"totals": totals[None]}


def _measure_by_neighbours(lists: Integers, largest: bool, pool: SpeakerPool, rows: Integers) -> Arrays:
    """Return the `totals` of `_reduce` for one block of rows, by walking each row's sorted neighbours."""
    totals = np.zeros((len(pool.distances), len(lists) + 64))
    member_of = np.empty(len(pool), np.int64)
    for metric, weight in enumerate(_terms(pool, rows, largest)):
        block = pool.block(metric, rows, np.arange(len(pool)))
        order = block.argsort(axis=1)
        cost = np.take_along_axis(block, order, axis=1)
        _by_neighbours(order.astype(np.uint32), cost, weight, lists, largest, member_of, totals[metric])
    return {"totals": totals[None, :, : len(lists)]}


@kernel
def _by_columns(
    block: Floats,
    weight: Floats,
    lists: Integers,
    largest: bool,
    columns: Floats,
    nearest: Floats,
    own: Floats,
    totals: Floats,
) -> None:
    """Add the rows' weighted distances to their nearest member to each selection's entry in `totals`.

    With `largest`, take the maximum instead. `lists` holds column indices of `block`. `columns`, `nearest`
    and `own` are work space.
    """
    for first in range(0, len(block), _BAND):
        band = block[first : first + _BAND]
        own[:] = 0
        for tile in range(0, len(columns), 16):
            for i in range(len(band)):
                own[i] = weight[first + i]
                for j in range(tile, min(tile + 16, len(columns))):
                    columns[j, i] = band[i, j]
        for k in range(len(lists)):
            nearest[:] = np.inf
            for position in range(lists.shape[1]):
                column = columns[np.uint32(lists[k, position])]
                for i in range(len(column)):
                    nearest[i] = column[i] if column[i] < nearest[i] else nearest[i]
            # Four partial results, so that each step need not wait for the one before.
            a = b = c = d = 0.0
            for i in range(0, _BAND, 4):
                w, x = own[i] * nearest[i], own[i + 1] * nearest[i + 1]
                y, z = own[i + 2] * nearest[i + 2], own[i + 3] * nearest[i + 3]
                if largest:
                    a, b, c, d = max(a, w), max(b, x), max(c, y), max(d, z)
                else:
                    a, b, c, d = a + w, b + x, c + y, d + z
            totals[k] = max(totals[k], a, b, c, d) if largest else totals[k] + ((a + b) + (c + d))


@kernel
def _by_neighbours(
    order: Integers,
    cost: Floats,
    weight: Floats,
    lists: Integers,
    largest: bool,
    member_of: Integers,
    totals: Floats,
) -> None:
    """Add the rows' weighted distances to their nearest member to each selection's entry in `totals`.

    With `largest`, take the maximum instead. Each row's sorted neighbours are walked for 64 selections at
    once, with one bit of `member_of` for each selection.
    """
    for first in range(0, len(lists), 64):
        batch, total = lists[first : first + 64], totals[first : first + 64]
        member_of[:] = 0
        every = 0
        for bit in range(len(batch)):
            every |= 1 << bit
            for member in batch[bit]:
                member_of[np.uint32(member)] |= 1 << bit
        for i in range(len(order)):
            waiting, k = every if weight[i] else 0, 0
            while waiting:
                found = waiting & member_of[order[i, k]]
                if found:
                    loss = weight[i] * cost[i, k]
                    if largest:
                        for bit in range(64):
                            total[bit] = loss if found & (1 << bit) and loss > total[bit] else total[bit]
                    else:
                        for bit in range(64):
                            total[bit] += loss if found & (1 << bit) else 0.0
                    waiting ^= found
                k += 1
