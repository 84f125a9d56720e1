"""The energy distance between a selection and the pool of speakers.

It is 2·mean D(selection, pool) − mean D(selection, selection) − mean D(pool, pool). For Euclidean distances
it is 0 only where the two are distributed alike. Selections that minimise it are the support points of Mak
and Joseph (2018).

The search uses another form: the mean, over all pairs of members, of the Gram matrix K(i, j) = mean
D(i, pool) + mean D(j, pool) − mean D(pool, pool) − D(i, j).
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from scipy import sparse

from voicespace.acoustics.arrays import Arrays, Floats, Integers, kernel, pieces
from voicespace.selection.quality import SpeakerPool

# Block sizes, chosen for speed. No block has more than `BLOCK` rows or columns.
BLOCK = 5000
_ROWS = 256
# Up to `EXACT_POOL` speakers, mean distances use every pair. In a larger pool they use landmarks.
EXACT_POOL = 20_000
LANDMARKS = 1536
# An embedding that is computed from landmarks has at most this many dimensions.
_MOST_DIMENSIONS = 512
# Eigenvalues below this fraction of the largest may be single-precision rounding error.
_LEAST_EIGENVALUE = 1e-6


@dataclass(frozen=True)
class ExactEnergy:
    """The Gram matrix K under the scaled sum of the metrics, computed in blocks on demand.

    `to_pool` is each speaker's mean distance to the pool, of shape (metrics, speakers). In the methods,
    `inside` has shape (selections, speakers), with 1 for each member.
    """

    pool: SpeakerPool
    scale: Floats
    to_pool: Floats
    most_in_batch: ClassVar[int] = BLOCK

    def sums(self, inside: sparse.csr_array) -> sparse.csr_array:
        """Return the summary of the selections that `pull` needs, which here is `inside` itself."""
        return inside

    def gram(self, batch: Integers) -> Floats:
        """Return the square block of K among the speakers of a batch."""
        return self.between(batch, batch)

    def pull(self, sums: sparse.csr_array, batch: Integers) -> Floats:
        """Return the sum of K between each selection's members and each speaker: (selections, batch)."""
        bands = pieces(np.unique(sums.indices), BLOCK)
        return sum((sums[:, some] @ self.between(some, batch) for some in bands), np.zeros((1, len(batch))))

    def totals(self, inside: sparse.csr_array) -> Floats:
        """Return the sum of K over all pairs of members, for each selection."""
        bands = pieces(np.unique(inside.indices), BLOCK)
        return np.asarray(
            np.sum([(inside[:, some] * self.pull(inside, some)).sum(axis=1) for some in bands], axis=0)
        )

    def between(self, rows: Integers, columns: Integers) -> Floats:
        """Return the block of K with these rows and columns."""
        gram = _combined_block(self.pool, -self.scale, rows, columns)
        gram += self._halves[rows, None]
        gram += self._halves[columns]
        return gram

    def diagonal(self) -> Floats:
        """Return K(i, i) for every speaker."""
        return np.hstack([self.gram(some).diagonal() for some in pieces(np.arange(len(self.pool)), _ROWS)])

    @cached_property
    def _halves(self) -> Floats:
        """Each speaker's term in K: their mean distance to the pool, less half the pool's mean distance."""
        within = np.average(self.to_pool, axis=1, weights=self.pool.weights, keepdims=True)
        return np.asarray(self.scale @ (self.to_pool - within / 2))


@dataclass(frozen=True)
class EmbeddedEnergy:
    """The Gram matrix K as dot products of centred points, with the same methods as `ExactEnergy`."""

    points: Floats
    most_in_batch: ClassVar[int] = LANDMARKS

    def sums(self, inside: sparse.csr_array) -> Floats:
        """Return the sum of each selection's points, of shape (selections, dimensions)."""
        return np.asarray(inside.astype(self.points.dtype) @ self.points, np.float64)

    def gram(self, batch: Integers) -> Floats:
        """Return the dot products among the points of a batch."""
        own = self.points[batch]
        return np.asarray(own @ own.T)

    def pull(self, sums: Floats, batch: Integers) -> Floats:
        """Return the sum of K between each selection's members and each speaker: (selections, batch)."""
        return np.asarray(sums @ self.points[batch].T)

    def totals(self, inside: sparse.csr_array) -> Floats:
        """Return the sum of K over all pairs of members, for each selection."""
        return np.asarray(np.square(self.sums(inside)).sum(axis=1))


Energy = ExactEnergy | EmbeddedEnergy


def embed_speakers(pool: SpeakerPool, metric_weight: Floats) -> Floats:
    """Return centred points, (speakers, dimensions), whose dot products approximate the Gram matrix K.

    Each metric is in units of its mean distance. This is classical multidimensional scaling of all speakers
    or, in a large pool, of a sample of landmarks from which the others are projected.

    The non-Euclidean part of the distances is dropped. A search would exploit it without limit, and every
    seed would lead to the same unusual speakers. The centre is the pool's weighted mean. Landmarks are used
    above `LANDMARKS` speakers, and then give at most `_MOST_DIMENSIONS` dimensions.
    """
    scale = metric_weight / metric_weight.sum() / pool.usual
    landmarks = _landmarks(pool)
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
    """Return D @ shares: each speaker's mean distance to some weighted sets of speakers.

    `shares` has shape (speakers, sets), and so has the result. Above `EXACT_POOL` speakers this is Nyström's
    estimate from landmarks, which is exact for cosines and squared distances in fewer dimensions than there
    are landmarks.
    """
    everyone = np.arange(len(pool))
    alone = np.eye(len(pool.distances))[metric]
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
    # The estimate gives each speaker a nonzero distance to themselves. Subtract its mean.
    sample = _combined_block(pool, alone, everyone[:: len(pool) // _ROWS + 1], landmarks)
    missed = (sample @ inverse * sample).sum(axis=1).mean()
    return np.asarray(_product(pool, alone, everyone, landmarks, inverse @ of_landmarks) - missed * shares)


def mismatches(pool: SpeakerPool, panel: Integers) -> Floats:
    """Return each panel's energy distance to the pool over the pool's mean distance: (metrics, panels).

    `panel` is each speaker's panel, or -1. For a random panel the expected value is 1 / (panel size) − 1 /
    (pool size).
    """
    inside = panel[:, None] == np.arange(panel.max() + 1)
    share = pool.weight / pool.weight.sum()
    columns = np.column_stack([share[:, None] - inside / inside.sum(axis=0), share])
    each = (mean_distances(pool, metric, columns) for metric in range(len(pool.distances)))
    totals = np.array([(columns * means).sum(axis=0) for means in each])
    spread = totals[:, -1:] / (1 - share @ share or 1)
    return np.asarray(-totals[:, :-1] / np.where(spread > 0, spread, np.inf))


def mean_within(pool: SpeakerPool, metric: int, lists: Integers) -> Floats:
    """Return each selection's mean distance over all ordered pairs of its members.

    `lists` has shape (selections, members), and each row must be in ascending order. The pairs include each
    member with themselves. A missing distance counts as the metric's mean distance.
    """
    n = lists.shape[1]
    gap = pool.usual[metric]
    if n > BLOCK:
        bands = (pieces(members, BLOCK) for members in lists)
        totals = [sum(pool.block(metric, a, b, gap).sum(dtype=float) for a in x for b in x) for x in bands]
        return np.asarray(np.array(totals) / n**2)
    means = []
    # One block serves all selections in a small pool, and a few at a time in a large pool.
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
    """Return the sorted indices of a fixed random sample of at most `LANDMARKS` speakers."""
    return np.sort(np.random.default_rng(0).permutation(len(pool))[:LANDMARKS])


def _combined_block(pool: SpeakerPool, scale: Floats, rows: Integers, columns: Integers) -> Floats:
    """Return a block of the scaled sum of the metrics, averaged over both directions.

    A missing distance is replaced by the metric's mean distance.
    """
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
    """Return `_combined_block(pool, scale, rows, columns) @ right`, computed in tasks over bands of rows."""
    bands = pieces(rows, BLOCK * LANDMARKS // max(LANDMARKS, len(columns) // 4))
    calls = [partial(_multiply_block, pool.detached, scale, some, columns, right) for some in bands]
    return np.vstack([part["product"] for part in pool.run("mean distances", calls)])


def _multiply_block(
    pool: SpeakerPool, scale: Floats, rows: Integers, columns: Integers, right: Floats
) -> Arrays:
    """Return the `product` of a block of the combined distances and `right`, one tile at a time."""
    product = np.zeros((len(rows), right.shape[1]), right.dtype)
    for down in pieces(np.arange(len(rows)), LANDMARKS):
        for across in pieces(np.arange(len(columns)), LANDMARKS):
            product[down] += _combined_block(pool, scale, rows[down], columns[across]) @ right[across]
    return {"product": product}


@kernel
def _mean_within(distance: Floats, lists: Integers, means: Floats) -> Floats:
    """Fill `means` with each selection's mean distance over ordered pairs of members, and return it."""
    for k, members in enumerate(lists):
        total = 0.0
        for i in members:
            row, own = distance[i], 0.0
            for j in members:
                own += row[np.uint32(j)]
            total += own
        means[k] = total / len(members) ** 2
    return means
