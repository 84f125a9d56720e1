"""A vector for each take, and the space in which one person's takes point the same way."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, unit_length
from voicespace.acoustics.mfcc import COEFFICIENTS

# With less speech than this, in frames, a take says nothing of its speaker.
FEWEST_FRAMES = 15
# The length of a `take_vector`.
DIMS = 4 * COEFFICIENTS - 2 + COEFFICIENTS * (COEFFICIENTS - 1) // 2

_LEAST_SHRINKAGE = 0.1
_TINY = 1e-6
_LITTLE, _UPPER = 0.05 * np.eye(COEFFICIENTS), ~np.tri(COEFFICIENTS, dtype=bool)

# Gives, each time it is called, the takes a block at a time: their vectors and their speakers' numbers.
Blocks = Callable[[], Iterable[tuple[Floats, Integers]]]


def take_vector(mfcc: Floats, is_speech: Mask) -> Floats:
    """The statistics of a take's speech frames. The gain does not change them.

    They are the mean of all frames and of the louder half, each coefficient's spread and rate of
    change, and the matrix logarithm of the coefficients' correlations. The means keep the channel,
    since a take filed under the wrong id was also recorded elsewhere.
    """
    mean, loud, covariance, change = _moments(mfcc, is_speech)
    spread = np.sqrt(covariance.diagonal()) + _TINY
    # Drawn toward no correlation, so that a short take has a logarithm too.
    values, axes = np.linalg.eigh(0.95 * covariance / (spread[:, None] * spread) + _LITTLE)
    logarithm = (axes * np.log(values)) @ axes.T
    parts = [mean[1:], loud[1:], np.log(spread), np.log((change + _TINY) / spread), logarithm[_UPPER]]
    return np.concatenate(parts, dtype=np.float32)


@kernel
def _moments(mfcc: Floats, is_speech: Mask) -> tuple[Floats, Floats, Floats, Floats]:
    """Of the speech: the mean, the louder half's mean, the covariance, and the deviation of the changes."""
    spoken = np.flatnonzero(is_speech)
    middle = np.median(mfcc[spoken, 0].astype(np.float64))
    sums, products = np.zeros((4, COEFFICIENTS)), np.zeros((COEFFICIENTS, COEFFICIENTS))
    louder = inner = 0.0
    for t in spoken:
        is_loud, is_inner = mfcc[t, 0] >= middle, 0 < t < len(mfcc) - 1
        louder, inner = louder + is_loud, inner + is_inner
        for j in range(COEFFICIENTS):
            value = np.float64(mfcc[t, j])
            step = mfcc[t + 1, j] - mfcc[t - 1, j] if is_inner else 0.0
            sums[0, j] += value
            sums[1, j] += value * is_loud
            sums[2, j] += step
            sums[3, j] += step * step
            for k in range(COEFFICIENTS):
                products[j, k] += value * mfcc[t, k]
    mean = sums[0] / len(spoken)
    covariance = products / len(spoken) - np.outer(mean, mean)
    # Rounding could take the variance of a constant below zero.
    np.fill_diagonal(covariance, np.maximum(np.diag(covariance), 0))
    return (
        mean,
        sums[1] / louder,
        covariance,
        np.sqrt(np.maximum(sums[3] / inner - (sums[2] / inner) ** 2, 0)),
    )


class Space(NamedTuple):
    """Where takes are compared, by cosine."""

    mean: Floats
    transform: Floats

    def project(self, vectors: Floats) -> Floats:
        """Unit vectors. A take without a vector, given as zeros, stays zeros."""
        projected = (vectors - self.mean) @ self.transform * vectors.any(axis=1, keepdims=True)
        return unit_length(projected).astype(np.float32)


class Totals(NamedTuple):
    """Each speaker's number of vectors and their sum, and the sum of all vectors' outer products."""

    counts: Integers
    sums: Floats
    products: Floats

    @classmethod
    def of(cls, blocks: Iterable[tuple[Floats, Integers]], speakers: int, dims: int) -> "Totals":
        totals = cls(np.zeros(speakers, np.int64), np.zeros((speakers, dims)), np.zeros((dims, dims)))
        for vectors, speaker in blocks:
            exact = vectors.astype(np.float64)
            np.add.at(totals.counts, speaker, vectors.any(axis=1))
            np.add.at(totals.sums, speaker, exact)
            totals.products[:] += exact.T @ exact
        return totals

    def split(self, column: int) -> tuple["Totals", "Totals"]:
        """The totals of the columns before this one, and of the rest."""
        first, second = (
            Totals(self.counts, self.sums[:, part], self.products[part, part])
            for part in (slice(column), slice(column, None))
        )
        return first, second

    @property
    def mean(self) -> Floats:
        """Of the speakers' means, so that one speaker with most of the takes is not the origin."""
        heard = (self.counts > 0) & self.sums.any(axis=1)
        return np.asarray((self.sums[heard] / self.counts[heard, None]).sum(axis=0) / max(heard.sum(), 1))


def whitened_space(totals: Totals) -> Space:
    """A space that discounts the ways in which one speaker's takes differ, such as by their words.

    The covariance within speakers is drawn toward its diagonal, the more the fewer takes there are.
    Otherwise it would learn the misfiled takes themselves, and hide them.
    """
    counts, sums, products = totals
    takes, dims = counts.sum(), len(products)
    repeats = takes - np.count_nonzero(counts)
    within = (products - sums.T @ (sums / np.maximum(counts, 1)[:, None])) / max(repeats, 1)
    overall = products.diagonal() / takes - (sums.sum(axis=0) / takes) ** 2
    shrinkage = _shrinkage(repeats, dims)
    diagonal = np.maximum(within.diagonal(), 0.1 * overall) + _TINY
    covariance = (1 - shrinkage) * within + shrinkage * np.diag(diagonal)
    return Space(totals.mean, np.linalg.inv(np.linalg.cholesky(covariance)).T)


def _shrinkage(repeats: int, dims: int) -> float:
    return max(dims / (dims + repeats), _LEAST_SHRINKAGE)


def agreement(totals: Totals) -> float:
    """The mean cosine between two takes of one speaker, from the totals of unit vectors."""
    several = totals.counts > 1
    counts, squares = totals.counts[several], np.square(totals.sums[several]).sum(axis=1)
    return float(np.mean((squares - counts) / (counts * (counts - 1)))) if len(counts) else 0.0


def separation(totals: Totals) -> float:
    """`agreement`, in standard deviations of the cosine between any two takes: 0 for useless vectors."""
    deviation = np.linalg.norm(totals.products) / max(totals.counts.sum(), 1)
    return max(agreement(totals), 0.0) / max(float(deviation), _TINY)


class Spaces(NamedTuple):
    """For vectors that are a `take_vector` followed by a user's embedding, which may have no columns.

    Attributes:
        share: Of the embedding, in the cosine between two projected takes.
    """

    own: Space
    embedded: Space
    share: float

    @classmethod
    def fit(cls, totals: Totals, blocks: Blocks) -> "Spaces":
        """Each kind of vector counts by the square of its `separation` on this corpus."""
        own, embedded = totals.split(DIMS)
        # Trained embeddings are made to be compared by cosine, and are only centred.
        spaces = cls(whitened_space(own), Space(embedded.mean, np.eye(len(embedded.mean))), 0.5)
        if not len(embedded.mean):
            return spaces._replace(share=0.0)
        views = []
        for space, columns in ((spaces.own, slice(DIMS)), (spaces.embedded, slice(DIMS, None))):
            projected = ((space.project(vectors[:, columns]), speaker) for vectors, speaker in blocks())
            views.append(separation(Totals.of(projected, len(totals.counts), len(space.mean))) ** 2)
        return spaces._replace(share=views[1] / max(sum(views), _TINY))

    def project(self, vectors: Floats) -> Floats:
        own, embedded = self.own.project(vectors[:, :DIMS]), self.embedded.project(vectors[:, DIMS:])
        return unit_length(np.hstack([own * (1 - self.share) ** 0.5, embedded * self.share**0.5]))

    def pulls(self, totals: Totals, vectors: Floats, speaker: Integers) -> Floats:
        """How each take bent the whitening, which so hides a misfiled take in a small corpus.

        Without a take, the product of two projected vectors would be a·b + (a·p)(b·p), where p is its
        pull (Sherman and Morrison).
        """
        counts, repeats = totals.counts[speaker], totals.counts.sum() - np.count_nonzero(totals.counts)
        residuals = (vectors - totals.sums[speaker] / counts[:, None])[:, :DIMS] @ self.own.transform
        weights = (1 - _shrinkage(repeats, DIMS)) / max(repeats, 1) * counts / np.maximum(counts - 1, 1)
        weights /= np.maximum(1 - weights * np.square(residuals).sum(axis=1), 0.05)
        pulls = (np.sqrt(weights)[:, None] * residuals).astype(np.float32)
        return np.pad(pulls, [(0, 0), (0, len(self.embedded.mean))])

    def without(self, totals: Totals, vectors: Floats, speaker: int) -> "Spaces":
        """The spaces as they would be fitted without these takes of one speaker."""
        own = totals.split(DIMS)[0]
        taken = Totals.of([(vectors[:, :DIMS], np.full(len(vectors), speaker))], len(own.counts), DIMS)
        rest = Totals(own.counts - taken.counts, own.sums - taken.sums, own.products - taken.products)
        return self._replace(own=whitened_space(rest)._replace(mean=self.own.mean))
