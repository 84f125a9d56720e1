"""Score pairs of ids that may be one person (twins), and set the threshold for flagging them.

Pairs are scored a tile at a time: one block of speakers against another, or against itself. Each source of
distances gives a tile in which NaN marks an unknown pair, or a speaker paired with themselves. The distances
become z-scores, and only the best pairs of each tile are kept.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, robust_deviation
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.identity import tuning
from voicespace.identity.vectors import agreement

# `downsample_speech` averages this many frames, which cuts the DTW time to a ninth with no loss of accuracy.
STEP = 3

# How far under the usual log cost one prompt may count. A copy costs nothing, and must not outweigh all the
# other prompts. If a prompt's costs vary widely, the limit in standard deviations applies instead, so as not
# to hide a twin.
_DEEPEST = 0.5
_DEEPEST_DEVIATIONS = 4.0
# With fewer pairs of readers, a prompt's usual cost is taken from all prompts.
_FEWEST_PAIRS = 10

# With fewer speakers, there are too few pairs to tell what is usual.
FEWEST_SPEAKERS = 6

# The sample sizes for finding a speaker's neighbours, and for estimating the centre and spread of scores.
_SAMPLE_SPEAKERS = 512
_SAMPLE_PAIRS = 2**16


def centre_and_spread(scores: Floats) -> tuple[float, float]:
    """Return the median of the scores, and a standard deviation from their median absolute deviation.

    The deviation is floored at 1e-6. With no scores, the result is (0, 1).
    """
    if not len(scores):
        return 0.0, 1.0
    return float(np.median(scores)), max(robust_deviation(scores), 1e-6)


def tail_threshold(ranked: Floats, skipped: int, expected: float, count: int) -> float:
    """Return the threshold with `expected` false alarms, from an exponential fit to the tail of the scores.

    The `skipped` highest scores are left out of the fit, so that true positives do not raise it.

    Args:
        ranked: The highest of `count` scores, highest first: more than four times `skipped`, or all.
    """
    near = skipped
    far = min(4 * skipped, count // 2, len(ranked) - 1)
    scale = (ranked[near] - ranked[far]) / np.log(far / near)
    return float(ranked[near] + scale * np.log(near / expected))


def downsample_speech(mfcc: Floats, is_speech: Mask, share: float = 1.0) -> Floats:
    """Standardise c1 to c13 of a take's speech, and average every three frames of its first `share`."""
    frames = mfcc[is_speech, 1:]
    frames = (frames - frames.mean(axis=0)) / (frames.std(axis=0) + 1e-6)
    steps = max(int(share * len(frames)) // STEP, 1)
    return np.asarray(frames[: steps * STEP].reshape(steps, STEP, -1).mean(axis=1))


class Readings(NamedTuple):
    """The downsampled takes of a block of speakers, with each take's speaker in the block and prompt."""

    takes: Takes
    speaker: Integers
    prompt: Integers

    def of(self, prompt: int) -> tuple[Integers, Takes]:
        """Return the speakers who read this prompt, and their takes of it."""
        rows = np.flatnonzero(self.prompt == prompt)
        return self.speaker[rows], Takes(self.takes.frames, self.takes.start[rows], self.takes.count[rows])


def compare_readings(a: Readings, b: Readings, shape: tuple[int, int]) -> tuple[Floats, Floats]:
    """Compare two blocks of speakers by DTW on the prompts that they share.

    Return two arrays of this `shape`: each pair's mean log cost relative to the prompts' medians, and the
    number of frames compared. A pair that shares no prompt has zeros.

    The mean is weighted by length, and lower is more alike. A prompt's gain is capped, so that one copied
    take cannot dominate. A prompt with under `_FEWEST_PAIRS` pairs is measured against the median of all
    prompts.
    """
    compared = []
    for prompt in np.intersect1d(a.prompt, b.prompt).tolist():
        (rows, x), (columns, y) = a.of(prompt), b.of(prompt)
        costs = np.log(np.maximum(dtw_costs(x, None if a is b else y), 1e-6))
        pairs = costs[np.triu_indices(len(rows), 1)] if a is b else costs.ravel()
        if len(pairs):
            compared.append((np.ix_(rows, columns), costs, pairs, STEP * (x.count[:, None] + y.count) / 2))
    total, frames = np.zeros((2, *shape), np.float32)
    overall = np.median([np.median(pairs) for _, _, pairs, _ in compared] or 0)
    for cells, costs, pairs, length in compared:
        usual = np.median(pairs) if len(pairs) >= _FEWEST_PAIRS else overall
        deepest = max(_DEEPEST, _DEEPEST_DEVIATIONS * centre_and_spread(pairs)[1])
        total[cells] += length * np.maximum(costs - usual, -deepest)
        frames[cells] += length
    return total / np.maximum(frames, 1), frames


class PairScores(NamedTuple):
    """A tile's z-scores and their weights, which are 0 if unknown. A scalar weight applies to all pairs."""

    scores: Floats
    weights: Floats


def neighbour_scores(distance: Floats, weight: float) -> PairScores:
    """Score each pair by how much nearer its speakers are to each other than to their next neighbours.

    The scores are robust z-scores, and higher is more alike. Each pair gets this `weight`, except that a NaN
    distance gives a score and a weight of 0.
    """
    scores = _radius(distance)[:, None] / 2 - distance
    scores += _radius(distance.T) / 2
    unknown = np.isnan(scores)
    return standardise(scores, np.asarray(weight * (~unknown if unknown.any() else 1), np.float32))


def _radius(distance: Floats) -> Floats:
    """Return each row's mean distance to its nearest few columns, leaving out the very nearest.

    `NEIGHBOURS` columns are averaged, from a sample of at most `_SAMPLE_SPEAKERS`. NaN is ignored, and a row
    with nothing left gets 0.
    """
    sample = np.ascontiguousarray(distance[:, :: math.ceil(distance.shape[1] / _SAMPLE_SPEAKERS)])
    # The nearest is left out, since it may be the twin. NaN sorts last.
    nearest = np.sort(sample)[:, 1 : tuning.NEIGHBOURS + 1]
    return np.asarray(np.nansum(nearest, axis=1) / np.isfinite(nearest).sum(axis=1).clip(1), np.float32)


def residual_scores(distance: Floats, weights: Floats) -> PairScores:
    """Score each pair by how much nearer its speakers are than a low-rank fit of the distances predicts.

    A few factors, such as sex, mood and room, explain most of why speakers are near. They are fitted as
    a matrix of low rank, and what remains is peculiar to a pair.

    The scores are robust z-scores, and higher is more alike. A distance that is not finite gives a score and
    a weight of 0.

    Args:
        weights: From 0 to 1, the share of a full measurement that is behind each distance.
    """
    is_symmetric = np.array_equal(distance, distance.T, equal_nan=True)
    weights = np.multiply(weights, np.isfinite(distance), dtype=np.float32)
    nearness = np.nan_to_num(-distance).astype(np.float32)
    weighted = weights * nearness
    overall = weighted.sum() / max(weights.sum(), 1e-6)
    for axis in (0, 1):
        # A speaker of whom little is known is taken for an average one.
        usual = (weighted.sum(axis, keepdims=True) + overall) / (weights.sum(axis, keepdims=True) + 1)
        nearness -= usual - overall / 2
    return standardise((nearness - _low_rank(nearness, weights, is_symmetric)) * np.sqrt(weights), weights)


def _low_rank(matrix: Floats, weights: Floats, is_symmetric: bool) -> Floats:
    """Return a weighted low-rank approximation of a matrix.

    Entries of low weight are mostly filled in from the previous round's fit. Factors are added gradually, and
    large positive residuals are clipped. Otherwise the most obvious twins would get a factor of their own,
    and leave no residual.

    There is one factor per `SPEAKERS_A_FACTOR` speakers, up to `MOST_FACTORS`. With too few speakers for one
    factor, the result is all zeros.
    """
    from scipy.sparse.linalg import eigsh

    factors = min(min(matrix.shape) // tuning.SPEAKERS_A_FACTOR, tuning.MOST_FACTORS)
    fitted = np.zeros_like(matrix)
    start = np.cos(np.arange(len(matrix), dtype=np.float32))
    for share in tuning.SHARES_OF_FACTORS if factors and np.any(weights * matrix) else ():
        spread = _usual((matrix - fitted) * np.sqrt(weights), weights)[1]
        fitted += weights * np.minimum(matrix - fitted, tuning.MOST_PULL * spread)
        square = fitted if is_symmetric else fitted @ fitted.T
        axes = eigsh(square, math.ceil(share * factors), which="LA", v0=start, tol=1e-4)[1]
        fitted = axes @ (axes.T @ fitted)
    return fitted


def standardise(scores: Floats, weights: Floats) -> PairScores:
    """Convert `scores` in place to robust z-scores, with 0 for the pairs whose weight is 0."""
    centre, spread = _usual(scores, weights)
    scores -= centre
    scores /= spread
    if weights.ndim:
        scores[weights == 0] = 0
    return PairScores(scores, weights)


def _usual(scores: Floats, weights: Floats) -> tuple[float, float]:
    """Return the median and robust deviation of a sample of the scores that have a positive weight."""
    rows = slice(None, None, scores.size // _SAMPLE_PAIRS + 1)
    return centre_and_spread(scores[rows][np.broadcast_to(weights, scores.shape)[rows] > 0])


def combine(sources: Sequence[PairScores]) -> PairScores:
    """Combine several sources' z-scores into one z-score per pair, by Stouffer's weighted method.

    The combined weight is the root of the sum of the squared weights. A single source is returned unchanged.
    """
    if len(sources) == 1:
        return sources[0]
    weights = np.sqrt(sum(source.weights**2 for source in sources))
    total = sum(source.scores * (source.weights / np.maximum(weights, 1e-9)) for source in sources)
    return PairScores(np.asarray(total), np.asarray(weights))


class RankedPairs(NamedTuple):
    """The best pairs of speakers, likeliest first, out of `known` pairs that have a score."""

    first: Integers
    second: Integers
    scores: Floats
    known: int


def best_pairs(tile: PairScores, first_row: int, first_column: int, count: int) -> RankedPairs:
    """Return the `count` highest-scoring distinct pairs of a tile that starts at these two speakers.

    Pairs of weight 0 are left out, and a tile on the diagonal gives only its upper triangle. The pairs come
    best first, with their speakers numbered in the whole corpus. `known` counts all the eligible pairs.
    """
    known = np.broadcast_to(tile.weights > 0, tile.scores.shape)
    known = np.triu(known, 1) if first_row == first_column else known
    scores = tile.scores if known.all() else np.where(known, tile.scores, -np.inf)
    total = int(np.count_nonzero(known))
    count = min(count, total)
    lowest = np.partition(scores.ravel(), -count)[-count] if count else np.inf
    rows, columns = np.divmod(np.flatnonzero(scores >= lowest), scores.shape[1])
    return merge_pairs(
        [RankedPairs(first_row + rows, first_column + columns, scores[rows, columns], total)], count
    )


def merge_pairs(tiles: Iterable[RankedPairs], count: int) -> RankedPairs:
    """Merge the ranked pairs of several tiles, and return the best `count`.

    The pairs come best first, and `known` is the sum over the tiles.
    """
    *columns, known = zip(*tiles, strict=True)
    first, second, scores = map(np.concatenate, columns)
    order = np.argsort(-scores, kind="stable")[:count]
    return RankedPairs(first[order], second[order], scores[order], int(sum(known)))


def twin_threshold(pairs: RankedPairs, speakers: int) -> float:
    """Return the score above which a pair is flagged as one person. It needs `FEWEST_SPEAKERS` or more.

    The threshold is fitted to the tail of the scores, so that the expected number of false alarms is that of
    `FALSE_ALARMS` for this many speakers.
    """
    expected = float(np.interp(speakers, list(tuning.FALSE_ALARMS), list(tuning.FALSE_ALARMS.values())))
    # Even if everyone is enrolled twice, the twins are half as many as the speakers.
    return tail_threshold(pairs.scores, speakers // 2, expected, pairs.known)


def small_corpus_scores(counts: Integers, sums: Floats) -> PairScores:
    """Score each pair of ids by the mean cosine between their takes, relative to that within each id.

    This is for corpora of under `FEWEST_SPEAKERS`. The arguments come from `speaker_sums`.
    """
    within = agreement(counts, sums)
    # An id whose own takes hardly agree, or that has only one, gives no measure.
    means = sums / (counts * np.sqrt(np.where(within > 0.1, within, 1)))[:, None]
    return PairScores(means @ means.T, np.ones(()))
