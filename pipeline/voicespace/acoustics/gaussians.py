"""Diagonal Gaussian mixtures that share weights and variances, and full Gaussians."""

from typing import Any, NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, kernel
from voicespace.acoustics.lanes import (
    LANES,
    add,
    aligned_empty,
    load,
    maximum,
    multiply_add,
    power_of_two,
    splat,
    spread,
    store,
    subtract,
)

RELEVANCE = 16.0

_BLOCK = 2048
_FRAMES_PER_COMPONENT = 200
# The mean of one half of a Gaussian, in deviations.
_HALF_MEAN = 0.8


class Mixture(NamedTuple):
    """A diagonal Gaussian mixture. Means and variances have the shape (components, coefficients)."""

    weights: Floats
    means: Floats
    variances: Floats

    def arrays(self, prefix: str = "") -> Arrays:
        """Return the fields as a dictionary of arrays, with `prefix` before each name."""
        return {prefix + name: values for name, values in self._asdict().items()}

    @classmethod
    def of(cls, arrays: Arrays, prefix: str = "") -> "Mixture":
        """Rebuild a mixture from the dictionary that `arrays` returned."""
        return cls(*(arrays[prefix + name] for name in cls._fields))


def _density_weights(means: Floats, variances: Floats) -> Floats:
    """Return a row for each Gaussian, whose product with a frame's `_powers` is the log density."""
    constant = -0.5 * np.sum(np.log(2 * np.pi * variances) + means**2 / variances, axis=1)
    return np.column_stack([constant, means / variances, -0.5 / variances])


def _powers(frames: Floats) -> Floats:
    """Return the column (1, x, x²) for each frame x. Shape (1 + 2 × coefficients, frames)."""
    dims = frames.shape[1]
    powers = np.empty((1 + 2 * dims, len(frames)), frames.dtype)
    powers[0] = 1
    powers[1 : 1 + dims] = frames.T
    np.square(powers[1 : 1 + dims], out=powers[1 + dims :])
    return powers


def statistics(
    frames: Floats, mixture: Mixture, *, of: Floats | None = None, softness: float = 1
) -> tuple[Floats, Floats, Floats]:
    """Return each component's zeroth, first and second order statistics (the E step of EM).

    These are the posterior-weighted count, sum and sum of squares of the frames. If `of` is given, the
    posteriors still come from `frames`, but the rows of `of` are summed instead. A `softness` over 1 flattens
    the posteriors.
    """
    dims = (frames if of is None else of).shape[1]
    weights = _density_weights(mixture.means, mixture.variances)
    weights[:, 0] += np.log(mixture.weights)
    weights = (weights / softness).astype(frames.dtype)
    totals = np.zeros((len(mixture.weights), 1 + 2 * dims))
    for first in range(0, len(frames), _BLOCK):
        # Frames run along the rows, since NumPy reduces across rows several times faster than within them.
        powers = _powers(frames[first : first + _BLOCK])
        scores = weights @ powers
        scores -= scores.max(axis=0)
        # Clipped, since denormal numbers would slow the product below a hundredfold.
        shares = np.exp(np.maximum(scores, -50, out=scores), out=scores)
        summed = powers if of is None else _powers(of[first : first + _BLOCK])
        totals += shares @ (summed / shares.sum(axis=0)).T
    return totals[:, 0], totals[:, 1 : 1 + dims], totals[:, 1 + dims :]


def components_for(frames: int, most: int) -> int:
    """Return the number of mixture components that this many frames can support, from 1 to `most`.

    Each component needs `_FRAMES_PER_COMPONENT` frames.
    """
    return int(np.clip(frames // _FRAMES_PER_COMPONENT, 1, most))


def fit_mixture(frames: Floats, components: int, rng: np.random.Generator, *, rounds: int = 25) -> Mixture:
    """Fit a diagonal Gaussian mixture by EM, starting with randomly chosen frames as the means."""
    overall = overall_variance(frames)
    means = frames[rng.choice(len(frames), components, replace=False)].astype(np.float64)
    mixture = Mixture(np.full(components, 1 / components), means, np.tile(overall, (components, 1)))
    for _ in range(rounds):
        mixture = estimate(*statistics(frames, mixture), overall)
    return mixture


def grow_mixture(frames: Floats, most: int) -> Mixture:
    """Fit a diagonal Gaussian mixture by repeatedly splitting every component in two.

    Each split is along the next coefficient, and is followed by one round of EM. The size is the largest
    power of two up to `most`. Nothing is random, so similar corpora get similar mixtures.
    """
    overall = overall_variance(frames)
    mixture = Mixture(np.ones(1), frames.mean(axis=0, dtype=np.float64)[None], overall[None])
    for split in range(most.bit_length() - 1):
        weights, means, variances = mixture
        step = _HALF_MEAN * np.sqrt(variances) * (np.arange(len(overall)) == split % len(overall))
        halves = np.vstack([means + step, means - step])
        mixture = Mixture(np.tile(weights / 2, 2), halves, np.tile(variances, (2, 1)))
        mixture = estimate(*statistics(frames, mixture), overall)
    return mixture


def estimate(counts: Floats, sums: Floats, squares: Floats, overall: Floats) -> Mixture:
    """Return the mixture that best fits these `statistics`, with variances floored at 1% of `overall`."""
    counts = counts + 1e-6
    means = sums / counts[:, None]
    variances = np.maximum(squares / counts[:, None] - means**2, 0.01 * overall)
    return Mixture(counts / counts.sum(), means, variances)


def overall_variance(frames: Floats) -> Floats:
    """Return the variance of each coefficient over the frames, floored at 1e-6."""
    return np.asarray(np.maximum(frames.var(axis=0, dtype=np.float64), 1e-6))


def adapt_means(prior: Floats, counts: Floats, sums: Floats, relevance: float = RELEVANCE) -> Floats:
    """Return the MAP-adapted means, given the prior means and frame statistics (Reynolds et al., 2000).

    `relevance` is the number of frames that the prior counts as. A component with no frames keeps its prior
    mean.
    """
    return np.asarray((sums + relevance * prior) / (counts[..., None] + relevance))


def shrinkage(counts: Floats, weights: Floats, relevance: float = RELEVANCE) -> float:
    """Return the factor, up to 1, by which MAP adaptation with these counts shrinks the shift of the means.

    A model of little speech stays near the prior, and so near every other model. Dividing its shift by this
    factor corrects that.

    The factor is the root of the weighted mean of count / (count + `relevance`), or 1 if all counts are 0.
    """
    return float(np.sqrt(weights @ (counts / (counts + relevance)))) or 1.0


def supervector(prior: Mixture, counts: Floats, sums: Floats, relevance: float = RELEVANCE) -> Floats:
    """Return the MAP-adapted means minus the prior means as one vector, corrected for `shrinkage`.

    It is scaled so that the squared distance between two supervectors bounds the symmetric KL divergence
    between their mixtures.
    """
    shift = adapt_means(prior.means, counts, sums, relevance) - prior.means
    shift /= shrinkage(counts, prior.weights, relevance)
    return np.asarray(shift * np.sqrt(prior.weights[:, None] / prior.variances)).ravel()


def symmetric_kl(means_a: Floats, covariances_a: Floats, means_b: Floats, covariances_b: Floats) -> Floats:
    """Return KL(a‖b) + KL(b‖a) for every pair from two stacks of full-covariance Gaussians. Shape (a, b)."""
    precisions_a = np.linalg.inv(covariances_a)
    precisions_b = np.linalg.inv(covariances_b)
    shift = means_a[:, None] - means_b[None]
    traces = np.einsum("aij,bij->ab", covariances_a, precisions_b)
    traces += np.einsum("aij,bij->ab", precisions_a, covariances_b)
    pulled = shift @ precisions_a + (shift.swapaxes(0, 1) @ precisions_b).swapaxes(0, 1)
    divergence: Floats = 0.5 * (traces + np.sum(pulled * shift, axis=2)) - means_a.shape[1]
    return divergence


class MixtureBank:
    """Mixtures that differ from `shared` only in their means, laid out to be scored together."""

    def __init__(self, shared: Mixture, means: Floats) -> None:
        # In base 2, and padded with weightless components to a multiple of eight.
        pad = -len(shared.weights) % 8
        precisions = np.log2(np.e) / shared.variances
        scale = np.log2(shared.weights) - 0.5 * np.log2(2 * np.pi * shared.variances).sum(axis=1)
        constants = scale - 0.5 * np.sum(means**2 * precisions, axis=2)
        self._constants = np.pad(constants, [(0, 0), (0, pad)], constant_values=-1e30).astype(np.float32)
        self._linear = np.pad(means * precisions, [(0, 0), (0, pad), (0, 0)]).astype(np.float32)
        self._quadratic = np.pad(-0.5 * precisions, [(0, pad), (0, 0)]).astype(np.float32)

    def log_likelihood(self, frames: Floats) -> Floats:
        """Return the log-likelihood of each frame under each mixture. Shape (mixtures, frames)."""
        mixtures, components, dims = self._linear.shape
        padded = np.pad(frames.astype(np.float32), [(0, -len(frames) % LANES), (0, 0)])
        packed = aligned_empty(padded.size)
        packed.reshape(-1, dims, LANES)[:] = padded.reshape(-1, LANES, dims).swapaxes(1, 2)
        peaks, sums = np.empty((2, mixtures, len(padded)), np.float32)
        scratch = aligned_empty(2 * components * LANES)
        _score(packed, self._constants, self._linear, self._quadratic, scratch, peaks, sums)
        peaks += np.log2(sums, out=sums)
        peaks *= np.float32(np.log(2))
        return peaks[:, : len(frames)]


@kernel
def _score(
    packed: Floats,
    constants: Floats,
    linear: Floats,
    quadratic: Floats,
    scratch: Floats,
    peaks: Floats,
    sums: Floats,
) -> None:
    """Compute the base-2 log-likelihood of each frame under each mixture, sixteen frames at a time.

    The result is `peaks` + log2(`sums`), where `peaks` receives the best component's score.
    """
    mixtures, components, dims = linear.shape
    length = peaks.shape[1]
    shared, scores = scratch[: components * LANES], scratch[components * LANES :]
    zero, lowest = splat(0.0), splat(-100.0)
    for first in range(0, length, LANES):
        frames = packed[first * dims : (first + LANES) * dims]
        # The term in x² is the same for every mixture.
        for c in range(components):
            total = zero
            for k in range(dims):
                x = load(frames, k * LANES)
                total = multiply_add(multiply_add(x, x, zero), spread(quadratic, c * dims + k), total)
            store(shared, c * LANES, total)
        for m in range(mixtures):
            peak = splat(-np.inf)
            for c in range(0, components, 8):
                at = m * components + c
                low, high = _begin(shared, constants, c, at), _begin(shared, constants, c + 4, at + 4)
                for k in range(dims):
                    x = load(frames, k * LANES)
                    low = _accumulate(low, x, linear, at * dims + k, dims)
                    high = _accumulate(high, x, linear, (at + 4) * dims + k, dims)
                peak = maximum(peak, maximum(_keep(low, scores, c), _keep(high, scores, c + 4)))
            total = zero
            for c in range(components):
                total = add(total, power_of_two(maximum(subtract(load(scores, c * LANES), peak), lowest)))
            store(peaks, m * length + first, peak)
            store(sums, m * length + first, total)


@kernel
def _begin(shared: Floats, constants: Floats, c: int, at: int) -> Any:
    """Return the initial scores of four components from `c`: the shared quadratic term plus the constant."""
    return (
        add(load(shared, c * LANES), spread(constants, at)),
        add(load(shared, (c + 1) * LANES), spread(constants, at + 1)),
        add(load(shared, (c + 2) * LANES), spread(constants, at + 2)),
        add(load(shared, (c + 3) * LANES), spread(constants, at + 3)),
    )


@kernel
def _accumulate(four: Any, x: Any, linear: Floats, at: int, dims: int) -> Any:
    """Add the linear term of one coefficient, `x`, to the scores of four components, and return them."""
    return (
        multiply_add(x, spread(linear, at), four[0]),
        multiply_add(x, spread(linear, at + dims), four[1]),
        multiply_add(x, spread(linear, at + 2 * dims), four[2]),
        multiply_add(x, spread(linear, at + 3 * dims), four[3]),
    )


@kernel
def _keep(four: Any, scores: Floats, c: int) -> Any:
    """Store the scores of four components from `c`, and return their lane-wise maximum."""
    store(scores, c * LANES, four[0])
    store(scores, (c + 1) * LANES, four[1])
    store(scores, (c + 2) * LANES, four[2])
    store(scores, (c + 3) * LANES, four[3])
    return maximum(maximum(four[0], four[1]), maximum(four[2], four[3]))
