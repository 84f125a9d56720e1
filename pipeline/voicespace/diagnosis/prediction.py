"""Speakers' scores as their voices predict them, and the regions of the voice space."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import linalg

from voicespace.acoustics.arrays import Floats, Integers

_FOLDS = 10
# What a block of features may be believed to explain, as a multiple of what nothing explains.
_STRENGTHS = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_MOST_AXES = 128
_SPEAKERS_A_REGION, _MOST_REGIONS = 15, 12


def standardised(traits: Floats) -> Floats:
    """In standard deviations, up to 3, with 0 where a value is missing. Constant columns are dropped."""
    known = np.ma.masked_invalid(traits)
    scaled = np.ma.filled((known - known.mean(axis=0)) / known.std(axis=0), 0.0).clip(-3, 3)
    return np.asarray(scaled[:, scaled.any(axis=0)])


def main_axes(points: Floats, scored: Integers) -> Floats:
    """The points along the axes on which the scored speakers differ most: one for every three of them."""
    centred = points - points[scored].mean(axis=0)
    sample = centred[scored[:: len(scored) // 5000 + 1]]
    axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
    return np.asarray(centred @ axes[:, : min(_MOST_AXES, max(2, len(scored) // 3))], np.float64)


def regions(points: Floats, scored: Integers, seed: int) -> Integers:
    """Divide the scored speakers by k-means. Returns for everyone the central speaker of their region."""
    from sklearn.cluster import KMeans

    count = min(
        _MOST_REGIONS, max(2, len(scored) // _SPEAKERS_A_REGION), len(np.unique(points[scored], axis=0))
    )
    distances = KMeans(count, n_init=3, random_state=seed % 2**32).fit(points[scored]).transform(points)
    return np.asarray(scored[distances[scored].argmin(axis=0)][distances.argmin(axis=1)])


def predict(
    blocks: Sequence[Floats], scored: Integers, means: Floats, variances: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Ridge regression of the `scored` speakers' means, judged by cross-validation.

    Each block of features has its own penalty, which is chosen within each fold by the marginal likelihood.

    Args:
        blocks: Features of all the speakers, each of shape (speakers, features).
        variances: Of the means. A speaker counts in inverse proportion.

    Returns:
        Each speaker's expected score, from a model that was fitted without them, and the share of the scored
        speakers' variance that this accounts for: 0 if it is no help.
    """
    scaled = [block / (np.sqrt(block[scored].var(axis=0).sum()) or 1) for block in blocks]
    features = np.hstack([np.ones((len(blocks[0]), 1)), *scaled])
    block_of = np.repeat(range(len(blocks)), [block.shape[1] for block in blocks])
    weight, centre = 1 / variances / np.mean(1 / variances), means.mean()
    table = np.column_stack([features[scored], means - centre]) * np.sqrt(weight)[:, None]
    whole, fold = table.T @ table, rng.permutation(len(scored)) % _FOLDS

    expected = features @ _ridge(whole, block_of)
    for held in (fold == k for k in np.unique(fold)):
        rest = whole - table[held].T @ table[held]
        expected[scored[held]] = features[scored[held]] @ _ridge(rest, block_of)
    usual = np.average(means, weights=weight)
    left, total = weight @ (means - centre - expected[scored]) ** 2, weight @ (means - usual) ** 2
    return expected + centre, max(0.0, float(1 - left / total)) if total > 0 else 0.0


def _ridge(products: Floats, block_of: Integers) -> Floats:
    """The coefficients, from the sums of products of a column of ones, the features and the score."""
    count, means = products[0, 0], products[0, 1:] / products[0, 0]
    centred = products[1:, 1:] - count * np.outer(means, means)
    gram, towards, total = centred[:-1, :-1], centred[:-1, -1], centred[-1, -1]
    least, slopes = np.inf, np.zeros(len(gram))
    for strengths in product(_STRENGTHS, repeat=block_of[-1] + 1):
        prior = np.sqrt(strengths)[block_of]
        factor = linalg.cho_factor(gram * np.outer(prior, prior) + np.eye(len(gram)), check_finite=False)
        fitted = prior * linalg.cho_solve(factor, prior * towards, check_finite=False)
        left = max(total - towards @ fitted, 1e-300)
        if (cost := (count - 1) * np.log(left) + 2 * np.log(factor[0].diagonal()).sum()) < least:
            least, slopes = cost, fitted
    return np.concatenate([[means[-1] - means[:-1] @ slopes], slopes])
