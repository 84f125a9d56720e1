"""Smooth converted trajectories, from deltas and the target's variance (Toda et al., 2007)."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solveh_banded
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Floats, Mask
from voicespace.conversion.joint import JointMixture

# One short word varies little by nature, and must not be stretched to a sentence's variance.
_MOST_STRETCH = 2.0


def with_deltas(frames: Floats) -> Floats:
    """Each frame beside half the difference of its neighbours."""
    return np.hstack([frames, (_delta(len(frames)) @ frames).astype(frames.dtype)])


def most_likely_trajectory(means: Floats, variances: Floats) -> Floats:
    """The frames whose values and deltas are likeliest under Gaussians of shape (frames, 2 × dims)."""
    length, dims = len(means), means.shape[1] // 2
    delta, precision = _delta(length), 1 / variances
    weighted = means * precision
    right = weighted[:, :dims] + delta.T @ weighted[:, dims:]
    # The normal equations of each coefficient have two diagonals on either side of the main one.
    bands = np.zeros((min(3, length), length, dims))
    for k in range(len(bands)):
        bands[k, : length - k] = (delta[:, : length - k] * delta[:, k:]).T @ precision[:, dims:]
    bands[0] += precision[:, :dims]
    return np.column_stack([solveh_banded(bands[:, :, d], right[:, d], lower=True) for d in range(dims)])


def generate(mixture: JointMixture, frames: Floats) -> Floats:
    """Convert an utterance with a mixture of frames and deltas, along its likeliest components."""
    source = with_deltas(frames)
    slope, intercept, residual = mixture.regression
    likeliest = mixture.source.posteriors(source)[0].argmax(axis=1)
    means = intercept[likeliest]
    for component in np.unique(likeliest):
        means[likeliest == component] += source[likeliest == component] @ slope[component]
    return most_likely_trajectory(means, np.diagonal(residual, 0, 1, 2)[likeliest])


def global_variance(utterances: Sequence[Floats]) -> Floats:
    """Each coefficient's variance within an utterance, averaged over the utterances."""
    return np.asarray(np.mean([frames.var(axis=0, dtype=np.float64) for frames in utterances], axis=0))


def restore_variance(frames: Floats, speech: Mask, variance: Floats) -> Floats:
    """Stretch each coefficient about its mean until the speech has the target's global variance."""
    if speech.sum() < 2:
        return frames
    mean = frames[speech].mean(axis=0)
    stretch = np.sqrt(variance / np.maximum(frames[speech].var(axis=0), variance / _MOST_STRETCH**2 + 1e-12))
    return np.asarray(mean + (frames - mean) * stretch)


def _delta(length: int) -> csr_array:
    rows = np.arange(length)
    neighbours = np.concatenate([np.maximum(rows - 1, 0), np.minimum(rows + 1, length - 1)])
    return csr_array((np.repeat([-0.5, 0.5], length), (np.tile(rows, 2), neighbours)), shape=(length, length))
