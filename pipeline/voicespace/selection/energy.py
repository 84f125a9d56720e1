"""The energy distance between a list and the pool.

It is 2·mean D(list, pool) − mean D(list, list) − mean D(pool, pool). For Euclidean distances it is 0
only where the two are distributed alike. Lists that minimise it are the support points of Mak and Joseph
(2018). It is also the mean, over all pairs of members, of the Gram matrix
K(i, j) = mean D(i, pool) + mean D(j, pool) − mean D(pool, pool) − D(i, j), which is how the search sees it.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from scipy import sparse

from voicespace.acoustics.arrays import Arrays, Floats, Integers, kernel
from voicespace.selection.quality import Run, SpeakerPool

# No block of distances has more rows or columns than this.
BLOCK = 4096
LANDMARKS = 1536
# Speakers who are placed by landmarks get at most this many coordinates.
_MOST_DIMENSIONS = 512
# Eigenvalues under this share of the largest may be the rounding of single precision.
_LEAST_EIGENVALUE = 1e-5
_ROWS = 256


@dataclass(frozen=True)
class ExactEnergy:
    """K under the scaled sum of the metrics, worked out from blocks of distances as they are needed.

    `to_pool` is each speaker's mean distance to the pool under each metric. In the methods, `inside` has a
    row for each list, with 1 for its members.
    """

    pool: SpeakerPool
    scale: Floats
    to_pool: Floats
    most_in_batch: ClassVar[int] = BLOCK

    def sums(self, inside: sparse.csr_array) -> sparse.csr_array:
        """What `pull` needs to know of the lists. It is linear in `inside`."""
        return inside

    def gram(self, batch: Integers) -> Floats:
        return self.between(batch, batch)

    def pull(self, sums: sparse.csr_array, batch: Integers) -> Floats:
        """The total of K between each list's members and each speaker of a batch."""
        pieces = _pieces(np.unique(sums.indices), BLOCK)
        return sum((sums[:, some] @ self.between(some, batch) for some in pieces), np.zeros((1, len(batch))))

    def totals(self, inside: sparse.csr_array) -> Floats:
        """The total of K over all pairs of each list's members."""
        pieces = _pieces(np.unique(inside.indices), BLOCK)
        return np.sum([(inside[:, some] * self.pull(inside, some)).sum(axis=1) for some in pieces], axis=0)

    def between(self, rows: Integers, columns: Integers) -> Floats:
        """A block of K."""
        gram = _combined(self.pool, self.scale, rows, columns)
        gram = gram + (gram if rows is columns else _combined(self.pool, self.scale, columns, rows)).T
        gram *= -0.5
        gram += self._halves[rows, None]
        gram += self._halves[columns]
        return gram

    def diagonal(self) -> Floats:
        return np.hstack(
            [self.gram(some).diagonal() for some in _pieces(np.arange(len(self._halves)), _ROWS)]
        )

    @cached_property
    def _halves(self) -> Floats:
        within = np.average(self.to_pool, axis=1, weights=self.pool.weights, keepdims=True)
        return np.asarray(self.scale @ (self.to_pool - within / 2))


@dataclass(frozen=True)
class EmbeddedEnergy:
    """K as the dot products of points whose mean over the pool is 0. The methods are `ExactEnergy`'s."""

    points: Floats
    most_in_batch: ClassVar[int] = LANDMARKS

    def sums(self, inside: sparse.csr_array) -> Floats:
        return np.asarray(inside.astype(self.points.dtype) @ self.points, np.float64)

    def gram(self, batch: Integers) -> Floats:
        own = self.points[batch]
        return np.asarray(own @ own.T)

    def pull(self, sums: Floats, batch: Integers) -> Floats:
        return np.asarray(sums @ self.points[batch].T)

    def totals(self, inside: sparse.csr_array) -> Floats:
        return np.asarray(np.square(self.sums(inside)).sum(axis=1))


Energy = ExactEnergy | EmbeddedEnergy


def embedded(pool: SpeakerPool, metric_weight: Floats, run: Run) -> Floats:
    """A point for each speaker, for `EmbeddedEnergy`, with each metric in units of its mean distance.

    This is classical scaling of all the speakers or, in a large pool, of a sample of landmarks from whose
    distances the others are placed. The part of the distances that no points can have is left out. A search
    would take it for a gain without end, and every seed would lead it to the same odd speakers.
    """
    everyone, scale = np.arange(len(pool.weight)), metric_weight / metric_weight.sum() / pool.usual
    landmarks = np.sort(np.random.default_rng(0).permutation(everyone)[:LANDMARKS])
    among = _combined(pool, scale, landmarks, landmarks).astype(np.float64)
    among = (among + among.T) / 2
    values, axes = np.linalg.eigh(among.mean(axis=0) + among.mean(axis=1)[:, None] - among.mean() - among)
    real = np.flatnonzero(values > _LEAST_EIGENVALUE * max(values[-1], 1e-9))
    if len(landmarks) == len(everyone):
        points = (axes[:, real] * np.sqrt(values[real])).astype(np.float32)
    else:
        real = real[-_MOST_DIMENSIONS:]
        projection = (-axes[:, real] / np.sqrt(values[real])).astype(np.float32)
        calls = [
            partial(_placed, pool.detached, scale, rows, landmarks, projection)
            for rows in _pieces(everyone, BLOCK)
        ]
        points = np.vstack([part["points"] for part in run("points", calls)])
    points -= (pool.weight / pool.weight.sum()).astype(np.float32) @ points
    return points


def mean_distances(
    pool: SpeakerPool, metric: int, shares: Floats, run: Run, *, both_ways: bool = False
) -> Floats:
    """D @ shares: each speaker's mean distance to lists that are given as columns of shares."""
    bands = _pieces(np.arange(len(shares)), BLOCK)
    calls = [partial(_to_shares, pool.detached, metric, rows, shares, both_ways) for rows in bands]
    return np.vstack([part["means"] for part in run(f"mean distances {metric}", calls)])


def mismatches(pool: SpeakerPool, panel: Integers, run: Run) -> Floats:
    """Each panel's energy distance to the pool, over the pool's mean distance. Shape (metrics, panels).

    `panel` is each speaker's, or -1. For a random panel the mean of this is 1 ÷ its size − 1 ÷ the pool's.
    """
    inside, share = panel[:, None] == np.arange(panel.max() + 1), pool.weight / pool.weight.sum()
    columns = np.column_stack([share[:, None] - inside / inside.sum(axis=0), share])
    each = (mean_distances(pool, metric, columns, run) for metric in range(len(pool.distances)))
    totals = np.array([(columns * means).sum(axis=0) for means in each])
    spread = totals[:, -1:] / (1 - share @ share or 1)
    return np.asarray(-totals[:, :-1] / np.where(spread > 0, spread, np.inf))


def mean_within(pool: SpeakerPool, metric: int, lists: Integers) -> Floats:
    """Each list's mean distance over all ordered pairs of its members."""
    used, places = np.unique(lists, return_inverse=True)
    if len(used) <= BLOCK:
        return _mean_within(_block(pool, metric, used, used), np.sort(places.reshape(lists.shape), axis=1))
    bands = (_pieces(np.sort(members), BLOCK) for members in lists)
    totals = [sum(_block(pool, metric, a, b).sum(dtype=float) for a in each for b in each) for each in bands]
    return np.array(totals) / lists.shape[1] ** 2


def _pieces(speakers: Integers, most: int) -> list[Integers]:
    return [speakers[first : first + most] for first in range(0, len(speakers), most)]


def _block(pool: SpeakerPool, metric: int, rows: Integers, columns: Integers) -> Floats:
    """A pair with no distance is taken to have the usual one."""
    return pool.block(metric, rows, columns, pool.usual[metric])


def _combined(pool: SpeakerPool, scale: Floats, rows: Integers, columns: Integers) -> Floats:
    total = np.zeros((len(rows), len(columns)), np.float32)
    for metric in np.flatnonzero(scale).tolist():
        total += float(scale[metric]) * _block(pool, metric, rows, columns)
    return total


def _placed(pool: SpeakerPool, scale: Floats, rows: Integers, landmarks: Integers, axes: Floats) -> Arrays:
    return {"points": _combined(pool, scale, rows, landmarks) @ axes}


def _to_shares(pool: SpeakerPool, metric: int, rows: Integers, shares: Floats, both_ways: bool) -> Arrays:
    means = np.zeros((len(rows), shares.shape[1]))
    for columns in _pieces(np.arange(len(shares)), BLOCK):
        for some in _pieces(np.arange(len(rows)), _ROWS):
            block = _block(pool, metric, rows[some], columns)
            block = (block + _block(pool, metric, columns, rows[some]).T) / 2 if both_ways else block
            means[some] += block @ shares[columns].astype(block.dtype)
    return {"means": means}


@kernel
def _mean_within(distance: Floats, lists: Integers) -> Floats:
    means = np.empty(len(lists))
    for k, members in enumerate(lists):
        total = 0.0
        for i in members:
            row, own = distance[i], 0.0
            for j in members:
                own += row[np.uint32(j)]
            total += own
        means[k] = total / len(members) ** 2
    return means
