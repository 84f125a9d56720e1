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

from voicespace.acoustics.arrays import Arrays, Floats, Integers, kernel, pieces
from voicespace.selection.quality import SpeakerPool

# These bound the work, and each was chosen for its cost. No block has more rows or columns than the first.
BLOCK, _ROWS = 5000, 256
# Up to so many speakers, mean distances come from every pair. In a larger pool they come from landmarks.
EXACT_POOL, LANDMARKS = 20_000, 1536
# Speakers who are placed by landmarks get at most this many coordinates.
_MOST_DIMENSIONS = 512
# Eigenvalues under this share of the largest may be the rounding of single precision.
_LEAST_EIGENVALUE = 1e-6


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
        bands = pieces(np.unique(sums.indices), BLOCK)
        return sum((sums[:, some] @ self.between(some, batch) for some in bands), np.zeros((1, len(batch))))

    def totals(self, inside: sparse.csr_array) -> Floats:
        """The total of K over all pairs of each list's members."""
        bands = pieces(np.unique(inside.indices), BLOCK)
        return np.asarray(
            np.sum([(inside[:, some] * self.pull(inside, some)).sum(axis=1) for some in bands], axis=0)
        )

    def between(self, rows: Integers, columns: Integers) -> Floats:
        """A block of K."""
        gram = _combined_block(self.pool, -self.scale, rows, columns)
        gram += self._halves[rows, None]
        gram += self._halves[columns]
        return gram

    def diagonal(self) -> Floats:
        return np.hstack([self.gram(some).diagonal() for some in pieces(np.arange(len(self.pool)), _ROWS)])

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


def embed_speakers(pool: SpeakerPool, metric_weight: Floats) -> Floats:
    """A point for each speaker, for `EmbeddedEnergy`, with each metric in units of its mean distance.

    This is classical scaling of all the speakers or, in a large pool, of a sample of landmarks from whose
    distances the others are placed. The part of the distances that no points can have is left out. A search
    would take it for a gain without end, and every seed would lead it to the same odd speakers.
    """
    scale, landmarks = metric_weight / metric_weight.sum() / pool.usual, _landmarks(pool)
    among = _combined_block(pool, scale, landmarks, landmarks).astype(np.float64)
    values, axes = np.linalg.eigh(among.mean(axis=0) + among.mean(axis=1)[:, None] - among.mean() - among)
    real = np.flatnonzero(values > 10 * _LEAST_EIGENVALUE * max(values[-1], 1e-9))
    if len(landmarks) == len(pool):
        points = (axes[:, real] * np.sqrt(values[real])).astype(np.float32)
    else:
        real = real[-_MOST_DIMENSIONS:]
        projection = (-axes[:, real] / np.sqrt(values[real])).astype(np.float32)
        points = _product(pool, scale, np.arange(len(pool)), landmarks, projection)
    points -= (pool.weight / pool.weight.sum()).astype(np.float32) @ points
    return np.asarray(points)


def mean_distances(pool: SpeakerPool, metric: int, shares: Floats) -> Floats:
    """D @ shares: each speaker's mean distance to lists that are given as columns of shares.

    Above `EXACT_POOL` it is Nyström's estimate, in which weighted landmarks stand for each list. That is
    exact for cosines and squared distances in fewer dimensions than there are landmarks.
    """
    everyone, alone = np.arange(len(pool)), np.eye(len(pool.distances))[metric]
    if len(pool) <= EXACT_POOL:
        return _product(pool, alone, everyone, everyone, shares)
    landmarks = _landmarks(pool)
    calls = [
        partial(_multiply_block, pool.detached, alone, landmarks, some, shares[some])
        for some in pieces(everyone, BLOCK)
    ]
    of_landmarks = sum(part["product"] for part in pool.run("distances of landmarks", calls))
    values, axes = np.linalg.eigh(_combined_block(pool, alone, landmarks, landmarks).astype(np.float64))
    real = np.abs(values) > _LEAST_EIGENVALUE * np.abs(values).max()
    inverse = axes[:, real] / values[real] @ axes[:, real].T
    # The estimate puts each speaker at some distance from themselves: the part that the landmarks miss.
    sample = _combined_block(pool, alone, everyone[:: len(pool) // _ROWS + 1], landmarks)
    missed = (sample @ inverse * sample).sum(axis=1).mean()
    return np.asarray(_product(pool, alone, everyone, landmarks, inverse @ of_landmarks) - missed * shares)


def mismatches(pool: SpeakerPool, panel: Integers) -> Floats:
    """Each panel's energy distance to the pool, over the pool's mean distance. Shape (metrics, panels).

    `panel` is each speaker's, or -1. For a random panel the mean of this is 1 ÷ its size − 1 ÷ the pool's.
    """
    inside, share = panel[:, None] == np.arange(panel.max() + 1), pool.weight / pool.weight.sum()
    columns = np.column_stack([share[:, None] - inside / inside.sum(axis=0), share])
    each = (mean_distances(pool, metric, columns) for metric in range(len(pool.distances)))
    totals = np.array([(columns * means).sum(axis=0) for means in each])
    spread = totals[:, -1:] / (1 - share @ share or 1)
    return np.asarray(-totals[:, :-1] / np.where(spread > 0, spread, np.inf))


def mean_within(pool: SpeakerPool, metric: int, lists: Integers) -> Floats:
    """Each list's mean distance over all ordered pairs of its members, who must be in ascending order."""
    n, gap = lists.shape[1], pool.usual[metric]
    if n > BLOCK:
        bands = (pieces(members, BLOCK) for members in lists)
        totals = [sum(pool.block(metric, a, b, gap).sum(dtype=float) for a in x for b in x) for x in bands]
        return np.asarray(np.array(totals) / n**2)
    means = []
    # One block serves all the lists of a small pool, and a few at a time of a large one.
    for some in pieces(lists, len(lists) if len(pool) <= BLOCK else max(1, _ROWS // 2 // n)):
        used, positions = (
            (np.arange(len(pool)), some) if some.size > len(pool) else np.unique(some, False, True)
        )
        means.append(
            _mean_within(
                pool.block(metric, used, used, gap), positions.reshape(some.shape), np.empty(len(some))
            )
        )
    return np.concatenate(means)


def _landmarks(pool: SpeakerPool) -> Integers:
    return np.sort(np.random.default_rng(0).permutation(len(pool))[:LANDMARKS])


def _combined_block(pool: SpeakerPool, scale: Floats, rows: Integers, columns: Integers) -> Floats:
    """The scaled sum of the metrics, as the mean of both directions. A missing distance is the usual one."""
    total = None
    for metric in np.flatnonzero(scale).tolist():
        block = pool.block(metric, rows, columns, pool.usual[metric])
        # Only a matrix can differ from its transpose.
        if is_matrix := getattr(pool.distances[metric], "has_matrix", False):
            block += (block if rows is columns else pool.block(metric, columns, rows, pool.usual[metric])).T
        block *= float(scale[metric]) / (1 + is_matrix)
        total = block if total is None else np.add(total, block, out=total)
    assert total is not None
    return total


def _product(pool: SpeakerPool, scale: Floats, rows: Integers, columns: Integers, right: Floats) -> Floats:
    """`_combined_block` @ `right`, in tasks."""
    bands = pieces(rows, BLOCK * LANDMARKS // max(LANDMARKS, len(columns) // 4))
    calls = [partial(_multiply_block, pool.detached, scale, some, columns, right) for some in bands]
    return np.vstack([part["product"] for part in pool.run("mean distances", calls)])


def _multiply_block(
    pool: SpeakerPool, scale: Floats, rows: Integers, columns: Integers, right: Floats
) -> Arrays:
    product = np.zeros((len(rows), right.shape[1]), right.dtype)
    for down in pieces(np.arange(len(rows)), LANDMARKS):
        for across in pieces(np.arange(len(columns)), LANDMARKS):
            product[down] += _combined_block(pool, scale, rows[down], columns[across]) @ right[across]
    return {"product": product}


@kernel
def _mean_within(distance: Floats, lists: Integers, means: Floats) -> Floats:
    for k, members in enumerate(lists):
        total = 0.0
        for i in members:
            row, own = distance[i], 0.0
            for j in members:
                own += row[np.uint32(j)]
            total += own
        means[k] = total / len(members) ** 2
    return means
