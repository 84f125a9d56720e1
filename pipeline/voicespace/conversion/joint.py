"""The joint Gaussian mixture that maps one voice to another, and its smooth trajectories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.linalg import solveh_banded
from scipy.sparse import csr_array
from threadpoolctl import ThreadpoolController

from voicespace.acoustics.arrays import Floats, Mask, pieces

_BLOCK = 512
_STARTING_FRAMES = 5000
# A frame with a smaller share in a component is left out of that component's sums.
_NEGLIGIBLE = 1e-5

# One short word varies little by nature, and must not be stretched to a sentence's variance.
_MOST_STRETCH = 2.0


def match_moments(frames: Floats, source: Floats, target: Floats) -> Floats:
    """Apply to `frames` the shift and scale that give `source` the mean and variance of `target`."""
    scale = target.std(axis=0) / np.maximum(source.std(axis=0), 1e-8)
    return np.asarray((frames - source.mean(axis=0)) * scale + target.mean(axis=0))


def k_means(
    frames: Floats, classes: int, rng: np.random.Generator, *, sample: int = _STARTING_FRAMES
) -> Floats:
    """Return k-means centroids of a random sample of the frames, at most one per distinct frame.

    At most `sample` frames are used, and at most `classes` centroids are returned.
    """
    from sklearn.cluster import KMeans

    frames = frames[rng.permutation(len(frames))[:sample]]
    classes = min(classes, len(np.unique(frames.sum(axis=1))))
    # On several threads its sums, and so its last bits, would vary.
    with _openmp().limit(limits=1):
        return np.asarray(
            KMeans(classes, n_init=1, random_state=int(rng.integers(2**31))).fit(frames).cluster_centers_
        )


@cache
def _openmp() -> ThreadpoolController:
    """Return a controller of OpenMP's thread pools. It sees only libraries loaded before the first call."""
    return ThreadpoolController().select(user_api="openmp")


@dataclass(frozen=True)
class FullMixture:
    """A full-covariance Gaussian mixture. The covariances have the shape (components, dims, dims)."""

    weights: Floats
    means: Floats
    covariances: Floats

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        """The matrix from (frame, 1) to its whitened offsets from all means, and each log normaliser."""
        inverse = np.linalg.inv(np.linalg.cholesky(self.covariances))
        affine = np.concatenate([inverse, -inverse @ self.means[:, :, None]], axis=2)
        dims = self.means.shape[1]
        scale = (
            np.log(self.weights)
            + np.log(np.diagonal(inverse, 0, 1, 2)).sum(axis=1)
            - dims / 2 * np.log(2 * np.pi)
        )
        return np.ascontiguousarray(affine.reshape(-1, dims + 1).T), scale

    def posteriors(self, frames: Floats) -> tuple[Floats, float]:
        """Return the posteriors, of shape (frames, components), and the mean log-likelihood per frame."""
        affine, scale = self._whitening
        scores = np.empty((len(frames), len(scale)))
        for rows in _blocks(len(frames)):
            block = np.column_stack([frames[rows], np.ones(len(frames[rows]))])
            offsets = (block @ affine).reshape(len(block), len(scale), -1)
            scores[rows] = scale - 0.5 * np.einsum("ikd,ikd->ik", offsets, offsets)
        peak = scores.max(axis=1, keepdims=True)
        shares = np.exp(np.maximum(scores - peak, -200))
        total = shares.sum(axis=1, keepdims=True)
        return shares / total, float(np.mean(peak + np.log(total)))


@dataclass(frozen=True)
class JointMixture(FullMixture):
    """A mixture over concatenated frames: the source's, x, followed by the target's, y."""

    @cached_property
    def source(self) -> FullMixture:
        """The marginal mixture of the source's frames."""
        half = self.means.shape[1] // 2
        return FullMixture(self.weights, self.means[:, :half], self.covariances[:, :half, :half])

    @cached_property
    def regression(self) -> tuple[Floats, Floats, Floats]:
        """Each component's slope, intercept and residual covariance for predicting y from x."""
        half = self.means.shape[1] // 2
        cross = self.covariances[:, :half, half:]
        slope = np.linalg.solve(self.source.covariances, cross)
        intercept = self.means[:, half:] - np.einsum("kd,kde->ke", self.source.means, slope)
        return slope, intercept, self.covariances[:, half:, half:] - cross.swapaxes(1, 2) @ slope

    def reversed(self) -> "JointMixture":
        """Return the mixture with source and target swapped."""
        half = self.means.shape[1] // 2
        return JointMixture(
            self.weights, np.roll(self.means, half, 1), np.roll(self.covariances, half, (1, 2))
        )

    def convert(self, frames: Floats) -> Floats:
        """Return the expected target frame for each source frame (equation 3, with Σyx Σxx⁻¹)."""
        slope, intercept, _ = self.regression
        slopes = np.hstack(list(slope))
        shares, _ = self.source.posteriors(frames)
        converted = shares @ intercept
        for rows in _blocks(len(frames)):
            each = (frames[rows] @ slopes).reshape(-1, *intercept.shape)
            converted[rows] += (shares[rows, None, :] @ each)[:, 0]
        return converted


def fit_joint(
    source: Floats,
    target: Floats,
    components: int,
    rng: np.random.Generator,
    *,
    start: JointMixture | None = None,
    rounds: int = 100,
    tolerance: float = 1e-3,
) -> JointMixture:
    """Fit a joint mixture to paired source and target frames by EM, from k-means or from `start`.

    EM stops when the mean log-likelihood per frame gains less than `tolerance`.

    It also stops after `rounds` rounds. With `start`, `components` is ignored. Otherwise there may be fewer
    components than asked for, if few frames are distinct.
    """
    frames = np.concatenate([source, target], axis=1, dtype=np.float64)
    variance = np.maximum(
        np.einsum("id,id->d", frames, frames) / len(frames) - frames.mean(axis=0) ** 2, 1e-8
    )
    if start is None:
        means = k_means(frames, components, rng)
        nearest = (frames @ means.T - 0.5 * np.sum(means**2, axis=1)).argmax(axis=1)
        start = _maximise(frames, np.eye(len(means))[nearest], variance)
    mixture = start
    previous = -np.inf
    for _ in range(rounds):
        shares, likelihood = mixture.posteriors(frames)
        mixture = _maximise(frames, shares, variance)
        if likelihood - previous < tolerance:
            break
        previous = likelihood
    return mixture


def _maximise(frames: Floats, shares: Floats, variance: Floats) -> JointMixture:
    """Estimate a mixture from frames and their posteriors, `shares` (the M step of EM).

    Each covariance gets one frame's worth of the overall `variance`, so that none is singular.
    """
    counts = shares.sum(axis=0) + 1e-10
    means = shares.T @ frames / counts[:, None]
    scatter = np.tile(np.diag(variance), (len(means), 1, 1))
    for component, share in enumerate(np.ascontiguousarray(shares.T)):
        own = np.flatnonzero(share > _NEGLIGIBLE)
        for rows in pieces(own, _BLOCK):
            centred = frames.take(rows, axis=0)
            centred -= means[component]
            centred *= np.sqrt(share[rows, None])
            scatter[component] += centred.T @ centred
    return JointMixture(counts / counts.sum(), means, scatter / (counts[:, None, None] + 1))


def _blocks(length: int) -> Iterator[slice]:
    """Return slices that cover `length` frames in blocks small enough for the processor's cache."""
    return (slice(first, first + _BLOCK) for first in range(0, length, _BLOCK))


def with_deltas(frames: Floats) -> Floats:
    """Append to each frame its delta, which is half the difference between its two neighbours.

    The first and the last frame stand in for their own missing neighbours.
    """
    return np.hstack([frames, (_delta(len(frames)) @ frames).astype(frames.dtype)])


def most_likely_trajectory(means: Floats, variances: Floats) -> Floats:
    """Return the static frames whose values and deltas are likeliest under these Gaussians (MLPG).

    `means` and `variances` have the shape (frames, 2 × dims), and the result (frames, dims).
    """
    length = len(means)
    dims = means.shape[1] // 2
    delta = _delta(length)
    precision = 1 / variances
    weighted = means * precision
    right = weighted[:, :dims] + delta.T @ weighted[:, dims:]
    # The normal equations of each coefficient have two diagonals on either side of the main one.
    bands = np.zeros((min(3, length), length, dims))
    for k in range(len(bands)):
        bands[k, : length - k] = (delta[:, : length - k] * delta[:, k:]).T @ precision[:, dims:]
    bands[0] += precision[:, :dims]
    return np.column_stack([solveh_banded(bands[:, :, d], right[:, d], lower=True) for d in range(dims)])


def generate(mixture: JointMixture, frames: Floats) -> Floats:
    """Convert an utterance with a mixture of frames and deltas, along its likeliest components.

    `frames` has no deltas, and neither has the result. It is the smooth trajectory of
    `most_likely_trajectory`, with the same shape as `frames`.
    """
    source = with_deltas(frames)
    slope, intercept, residual = mixture.regression
    likeliest = mixture.source.posteriors(source)[0].argmax(axis=1)
    means = intercept[likeliest]
    for component in np.unique(likeliest):
        means[likeliest == component] += source[likeliest == component] @ slope[component]
    return most_likely_trajectory(means, np.diagonal(residual, 0, 1, 2)[likeliest])


def global_variance(utterances: Sequence[Floats]) -> Floats:
    """Return each coefficient's variance within an utterance, averaged over the utterances."""
    return np.asarray(np.mean([frames.var(axis=0, dtype=np.float64) for frames in utterances], axis=0))


def restore_variance(frames: Floats, speech: Mask, variance: Floats) -> Floats:
    """Stretch each coefficient about its mean until the speech has the target's global variance.

    The stretch applies to all frames, is at most `_MOST_STRETCH`, and is under 1 where the variance is too
    large. With fewer than two speech frames, the frames are returned unchanged.
    """
    if speech.sum() < 2:
        return frames
    mean = frames[speech].mean(axis=0)
    stretch = np.sqrt(variance / np.maximum(frames[speech].var(axis=0), variance / _MOST_STRETCH**2 + 1e-12))
    return np.asarray(mean + (frames - mean) * stretch)


def _delta(length: int) -> csr_array:
    """Return the sparse (length, length) matrix that computes the deltas of a sequence of frames."""
    rows = np.arange(length)
    neighbours = np.concatenate([np.maximum(rows - 1, 0), np.minimum(rows + 1, length - 1)])
    return csr_array((np.repeat([-0.5, 0.5], length), (np.tile(rows, 2), neighbours)), shape=(length, length))
