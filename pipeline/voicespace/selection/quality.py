"""Q, the total distance from the speakers to their references, and its rank among random lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel

# A pair with no distance costs this many times the largest distance there is.
PENALTY = 2.0

# Above this many speakers the sorted distances are float32, to halve their memory.
_MOST_IN_DOUBLE = 4096
_ROWS = 256


class Rows(NamedTuple):
    """For each row, the speakers from nearest to farthest, their distances, and the row's weight."""

    order: Integers
    cost: Floats
    weight: Floats


@dataclass(frozen=True)
class Pool:
    """`distances[m][i, j]` is how badly j stands for i under metric m, or NaN if j cannot."""

    distances: Sequence[Floats]
    weight: Floats

    @cached_property
    def penalties(self) -> list[float]:
        return [PENALTY * float(np.nanmax(matrix)) or 1.0 for matrix in self.distances]

    @cached_property
    def sorted(self) -> tuple[Integers, Floats]:
        """Shapes (metrics, speakers, speakers)."""
        shape = (len(self.distances), len(self.weight), len(self.weight))
        order = np.empty(shape, np.uint16)
        cost = np.empty(shape, np.float64 if shape[1] <= _MOST_IN_DOUBLE else np.float32)
        for metric, first in product(range(shape[0]), range(0, shape[1], _ROWS)):
            rows = slice(first, first + _ROWS)
            block = self.filled(metric, rows)
            order[metric, rows] = nearest = block.argsort(axis=1)
            cost[metric, rows] = np.take_along_axis(block, nearest, axis=1)
        return order, cost

    def stacked(self, scale: Floats) -> Rows:
        """Several metrics as one problem: their rows one under another, each metric's times its scale."""
        order, cost = self.sorted
        return Rows(
            order.reshape(-1, len(self.weight)),
            cost.reshape(-1, len(self.weight)),
            np.outer(scale, self.weight).ravel(),
        )

    def combined(self, scale: Floats) -> Floats:
        """The scaled sum of the matrices, for the methods that need a square one."""
        total = np.zeros((len(self.weight),) * 2, np.float32)
        for metric, first in product(np.flatnonzero(scale).tolist(), range(0, len(total), _ROWS)):
            rows = slice(first, first + _ROWS)
            total[rows] += scale[metric] * self.filled(metric, rows)
        return total

    def quality(self, lists: Integers) -> Floats:
        """Q (equations 2 and 6) of lists of shape (lists, members). Shape (metrics, lists)."""
        lists = np.ascontiguousarray(lists, np.int32)
        return np.array(
            [_qualities(order, cost, self.weight, lists) for order, cost in zip(*self.sorted, strict=True)]
        )

    def references(self, metric: int, members: Integers) -> tuple[Integers, Floats]:
        """Each speaker's nearest member (equation 1), -1 if none has a distance, and the cost of that."""
        block = self.distances[metric][:, members]
        block[np.isnan(block)] = np.inf
        reference, cost = members[block.argmin(axis=1)], block.min(axis=1).astype(np.float64)
        # A member who ties with a twin still stands for themselves.
        own = members[block[members, np.arange(len(members))] == cost[members]]
        reference[own] = own
        return np.where(np.isinf(cost), -1, reference), np.minimum(cost, self.penalties[metric])

    def mean_distance(self, metric: int) -> float:
        """From a speaker to another, with the speakers' weights, where there is a distance."""
        totals = [
            np.nansum(row, dtype=np.float64) / max(np.isfinite(row).sum() - 1, 1)
            for row in self.distances[metric]
        ]
        return float(np.average(totals, weights=self.weight))

    def filled(self, metric: int, where: Any) -> Floats:
        """Part of a matrix, with the penalty where there is no distance."""
        block = self.distances[metric][where]
        return np.where(np.isnan(block), self.penalties[metric], block)


def figure_of_merit(quality: Floats, random: Floats) -> tuple[Floats, Floats]:
    """The percentage of random lists with a strictly larger Q (section 2.1.5), and the z-score.

    Shapes (metrics, lists) and (metrics, draws). Both are NaN where all lists are alike.
    """
    fom = 100 * np.array(
        [[np.mean(draws > q) for q in own] for own, draws in zip(quality, random, strict=True)]
    )
    varies = np.ptp(random, axis=1, keepdims=True) > 0
    spread = np.where(varies, random.std(axis=1, keepdims=True), np.nan)
    undefined = ~varies & (quality == random[:, :1])
    return np.where(undefined, np.nan, fom), (random.mean(axis=1, keepdims=True) - quality) / spread


@kernel
def _qualities(order: Integers, cost: Floats, weight: Floats, lists: Integers) -> Floats:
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
            waiting, k = every, 0
            while waiting:
                found = waiting & member_of[order[i, k]]
                if found:
                    loss = weight[i] * cost[i, k]
                    for bit in range(64):
                        total[bit] += loss if found & (1 << bit) else 0.0
                    waiting ^= found
                k += 1
    return totals[: len(lists)]
