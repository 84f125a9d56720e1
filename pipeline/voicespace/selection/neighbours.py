"""Distances on demand, and the graph of each speaker's nearest neighbours that is made from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, kernel, pieces, subkernel

# A tile of distances is 8 MB: large enough for a fast matrix product, and small enough for the cache.
_TILE_ROWS, _TILE_COLUMNS = 1024, 2048


class Distances(Protocol):
    """One metric over some speakers, be it a matrix or vectors, in memory or stored."""

    def __len__(self) -> int: ...

    def block(self, rows: Integers, columns: Integers) -> Floats:
        """How badly each speaker of `columns` stands for each of `rows`, or NaN. The array is a new one."""


@dataclass(frozen=True)
class MatrixDistances:
    values: Floats
    has_matrix = True

    def __len__(self) -> int:
        return len(self.values)

    def block(self, rows: Integers, columns: Integers) -> Floats:
        return np.asarray(self.values[np.ix_(rows, columns)])


@dataclass(frozen=True)
class Reordered:
    """The distances between the speakers at some places of another metric's order."""

    whole: Distances
    places: Integers

    def __len__(self) -> int:
        return len(self.places)

    @property
    def has_matrix(self) -> bool:
        return getattr(self.whole, "has_matrix", False)

    def block(self, rows: Integers, columns: Integers) -> Floats:
        return self.whole.block(self.places[rows], self.places[columns])


class Graph(NamedTuple):
    """For each row, its nearest speakers from the nearest on, their distances, and the row's weight.

    A row whose speakers hold no member of a list is charged its last distance, which is never too much. So a
    list's Q on the graph is at most its true Q, and a bound for the graph is a bound for the whole pool.

    Attributes:
        entries: The positions in the flattened `order`, speaker by speaker.
        starts: Where each speaker's `entries` start, and then where they end.
    """

    order: Integers
    cost: Floats
    weight: Floats
    entries: Integers
    starts: Integers

    @classmethod
    def of(cls, parts: Iterable[Arrays], rows: int, speakers: int, dtype: np.dtype) -> "Graph":
        """Join what `nearest` returned, without holding it twice. Every row has weight 1."""
        filled = 0
        for part in parts:
            if not filled:
                order, cost = (np.empty((rows, part["order"].shape[1]), each) for each in (np.int32, dtype))
            here = slice(filled, filled := filled + len(part["order"]))
            order[here], cost[here] = part["order"], part["cost"]
        entries: Integers = np.empty(order.size, "uint32" if order.size < 2**32 else "int64")
        starts = np.zeros(speakers + 2, np.int64)
        _by_speaker(order.ravel(), entries, starts)
        return cls(order, cost, np.ones(rows), entries, starts[:-1])

    @property
    def speakers(self) -> Integers:
        """Those who are in any row."""
        return np.flatnonzero(np.diff(self.starts))


def nearest(distances: Distances, rows: Integers, columns: Integers, k: int, gap: float = np.inf) -> Arrays:
    """The k nearest of `columns` to each of `rows`, with memory that does not grow with the columns.

    A pair with no distance is `gap` apart. Of equally near speakers, the earlier column comes first.

    Returns:
        `order`, the speakers, and `cost`, their distances. Both have shape (rows, k), the nearest first.
    """
    k, found = min(k, len(columns)), []
    for band in pieces(rows, _TILE_ROWS):
        held, limit = np.zeros(len(band), np.int64), np.full(len(band), np.inf)
        for number, some in enumerate(pieces(columns, _TILE_COLUMNS)):
            block = distances.block(band, some)
            if not number:
                order = np.empty((len(band), min(2 * k + 64, len(columns) + 1)), np.int32)
                cost = np.full(order.shape, np.inf, block.dtype)
            finite_gap = min(float(gap), float(np.finfo(block.dtype).max))
            _collect(block, some, finite_gap, k, order, cost, held, limit, np.empty_like(cost[0]))
        best = cost.argsort(axis=1, kind="stable")[:, :k]
        found.append([np.take_along_axis(each, best, axis=1) for each in (order, cost)])
    order, cost = map(np.concatenate, zip(*found, strict=True))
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
    """Append to each row what is under its limit. A full row keeps its k nearest, which lowers the limit."""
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
    """The value of rank k, by a quickselect with no branches in its loop. NumPy's is slow to compile."""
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
        # Keep those above the pivot, at the end of the range.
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
