"""The pool's matrices, and how far its speakers are from their nearest member of a list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel

# A pair with no distance costs this many times the largest distance there is.
PENALTY = 2.0

# Above this many speakers the sorted distances are float32, to halve their memory.
_MOST_IN_DOUBLE = 4096
# Up to this many members, it is quicker to read their columns than to walk each speaker's neighbours.
_MOST_BY_COLUMNS = 48
_BAND = 64


class Rows(NamedTuple):
    """For each row, the speakers from nearest to farthest, their distances, and the row's weight."""

    order: Integers
    cost: Floats
    weight: Floats


class Service(NamedTuple):
    """For each speaker: their nearest member's place on the list, and their distances to the two nearest."""

    place: Integers
    first: Floats
    second: Floats
    has_distance: Mask


class Survey(NamedTuple):
    """What one pass over a matrix finds."""

    largest: float
    least_above_zero: float
    has_gaps: bool
    # For each speaker: whether they have a distance to anyone else, and their mean one to the population.
    is_known: Mask
    mean: Floats


@dataclass(frozen=True)
class SpeakerPool:
    """`distances[m][i, j]` is how badly j stands for i under metric m, or NaN if j cannot.

    `weight` is how much each speaker counts. Those outside the `population` must have none.
    """

    distances: Sequence[Floats]
    weight: Floats
    population: Mask | None = None

    @cached_property
    def surveys(self) -> list[Survey]:
        return [self._survey(matrix) for matrix in self.distances]

    @cached_property
    def weights(self) -> Floats:
        """Shape (metrics, speakers). A speaker of whom a metric knows nothing does not count under it."""
        known = np.array([survey.is_known for survey in self.surveys]) * self.weight
        return np.where(known.any(axis=1, keepdims=True), known, self.weight)

    @cached_property
    def usual(self) -> Floats:
        """Each metric's mean distance between two speakers of the population, or 1 if that is 0."""
        means = (self.weights * [survey.mean for survey in self.surveys]).sum(axis=1) / self.weights.sum(
            axis=1
        )
        return np.where(means > 0, means, 1.0)

    @cached_property
    def sorted(self) -> tuple[Integers, Floats]:
        """Each row's speakers, the nearest first, and their distances: (metrics, speakers, speakers)."""
        shape = (len(self.distances), len(self.weight), len(self.weight))
        fits_single = all(s.least_above_zero > 1e-30 and s.largest < 1e30 for s in self.surveys)
        order = np.empty(shape, np.uint16)
        cost = np.empty(shape, np.float32 if shape[1] > _MOST_IN_DOUBLE and fits_single else np.float64)
        for metric in range(shape[0]):
            for rows in self.bands():
                block = self.filled(metric, rows)
                order[metric, rows] = nearest = block.argsort(axis=1)
                cost[metric, rows] = np.take_along_axis(block, nearest, axis=1)
        return order, cost

    def bands(self) -> Iterator[slice]:
        """A few rows at a time, so that no work needs a copy of a whole matrix."""
        return (slice(first, first + _BAND) for first in range(0, len(self.weight), _BAND))

    def filled(self, metric: int, where: Any, gap: float | None = None) -> Floats:
        """Part of a matrix, with `gap` or else the penalty where there is no distance. Do not write to it."""
        block: Floats = self.distances[metric][where]
        survey = self.surveys[metric]
        if not survey.has_gaps:
            return block
        return np.where(np.isnan(block), gap or PENALTY * survey.largest or 1.0, block)

    def stacked(self, scale: Floats) -> Rows:
        """Several metrics as one problem: their rows one under another, each metric's times its scale."""
        (order, cost), shape = self.sorted, (-1, len(self.weight))
        return Rows(order.reshape(shape), cost.reshape(shape), (scale[:, None] * self.weights).ravel())

    def combined(self, scale: Floats) -> Floats:
        """A multiple of the scaled sum of the matrices, for the methods that need one. Do not write to it."""
        metrics = np.flatnonzero(scale).tolist()
        if len(metrics) == 1 and not self.surveys[metrics[0]].has_gaps:
            return self.distances[metrics[0]]
        total = np.zeros((len(self.weight),) * 2, np.float32)
        largest = scale @ [survey.largest or 1.0 for survey in self.surveys]
        for metric in metrics:
            for rows in self.bands():
                total[rows] += scale[metric] / largest * self.filled(metric, rows)
        return total

    def quality(self, lists: Integers) -> Floats:
        """Q (equations 2 and 6) of lists of shape (lists, members). Shape (metrics, lists)."""
        return self._reduce(lists, largest=False)

    def farthest(self, lists: Integers) -> Floats:
        """The largest term of Q. Shape (metrics, lists)."""
        return self._reduce(lists, largest=True)

    def service(self, metric: int, members: Integers) -> Service:
        """Each speaker's nearest member (equation 1), and their distances to the two nearest."""
        place, costs = np.empty(len(self.weight), np.int64), np.empty((2, len(self.weight)))
        for rows in self.bands():
            block = self.filled(metric, np.s_[rows, members])
            place[rows] = block.argmin(axis=1)
            block = np.column_stack([block, np.full(len(block), np.inf)])
            costs[:, rows] = np.partition(block, 1, axis=1)[:, :2].T
        # A member who ties with another still stands for themselves.
        own = np.flatnonzero(self.filled(metric, (members, members)) == costs[0, members])
        place[members[own]] = own
        return Service(place, costs[0], costs[1], costs[0] <= self.surveys[metric].largest)

    def _survey(self, matrix: Floats) -> Survey:
        speakers = len(matrix)
        population = np.ones(speakers, bool) if self.population is None else self.population
        largest, least, has_gaps = 0.0, np.inf, False
        is_known, mean = np.empty(speakers, bool), np.empty(speakers)
        for rows in self.bands():
            block = matrix[rows]
            given = ~np.isnan(block)
            has_gaps = has_gaps or not given.all()
            largest = max(largest, float(block.max(where=given, initial=0)))
            least = min(least, float(block.min(where=block > 0, initial=np.inf)))
            np.fill_diagonal(given[:, rows], False)
            is_known[rows] = given.any(axis=1)
            given &= population
            mean[rows] = block.sum(axis=1, where=given, dtype=np.float64) / np.maximum(given.sum(axis=1), 1)
        return Survey(largest, least, has_gaps, is_known, mean)

    def _reduce(self, lists: Integers, *, largest: bool) -> Floats:
        lists = np.ascontiguousarray(lists, np.int32)
        if lists.shape[1] > _MOST_BY_COLUMNS:
            each = zip(*self.sorted, self.weights, strict=True)
            return np.array([_by_neighbours(*rows, lists, largest) for rows in each])
        used = np.flatnonzero(np.bincount(lists.ravel()))
        places = np.zeros(len(self.weight), np.int32)
        places[used] = np.arange(len(used))
        lists, totals = places[lists], np.zeros((len(self.distances), len(lists)))
        for metric, weight in enumerate(self.weights):
            for rows in self.bands():
                columns = np.zeros((len(used), _BAND))
                columns[:, : len(weight[rows])] = self.filled(metric, np.s_[rows, used]).T * weight[rows]
                _by_columns(columns, lists, largest, totals[metric])
        return totals


@kernel
def _by_columns(columns: Floats, lists: Integers, largest: bool, totals: Floats) -> None:
    """Add one band of speakers to each list's total. `columns[j]` holds their distances to speaker j."""
    nearest, half = np.empty(_BAND), _BAND // 2
    for k in range(len(lists)):
        nearest[:] = np.inf
        for place in range(lists.shape[1]):
            column = columns[np.uint32(lists[k, place])]
            for i in range(len(column)):
                nearest[i] = column[i] if column[i] < nearest[i] else nearest[i]
        # Four partial results, so that each step need not wait for the one before.
        a = b = c = d = 0.0
        if largest:
            for i in range(0, half, 2):
                a, b = max(a, nearest[i]), max(b, nearest[i + 1])
                c, d = max(c, nearest[half + i]), max(d, nearest[half + i + 1])
            totals[k] = max(totals[k], a, b, c, d)
        else:
            for i in range(0, half, 2):
                a, b = a + nearest[i], b + nearest[i + 1]
                c, d = c + nearest[half + i], d + nearest[half + i + 1]
            totals[k] += (a + b) + (c + d)


@kernel
def _by_neighbours(order: Integers, cost: Floats, weight: Floats, lists: Integers, largest: bool) -> Floats:
    """Walk each speaker's neighbours to the first member of a list, for 64 lists at once, one a bit."""
    totals = np.zeros(len(lists) + 64)
    member_of = np.empty(order.shape[1], np.int64)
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
    return totals[: len(lists)]
