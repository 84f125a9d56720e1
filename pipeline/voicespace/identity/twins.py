"""Score pairs of ids that may be one person, and set the thresholds for flagging suspects.

The pairs are judged a tile at a time: some speakers against some others, or against themselves. Each
source of evidence gives a tile of distances, in which NaN is unknown, as is a speaker against themselves.
That becomes a tile of standard scores, and only its best pairs are kept.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, robust_deviation
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.identity import tuning
from voicespace.identity.vectors import agreement


def centre_and_spread(scores: Floats) -> tuple[float, float]:
    """The median, and the standard deviation that the median absolute deviation implies."""
    if not len(scores):
        return 0.0, 1.0
    return float(np.median(scores)), max(robust_deviation(scores), 1e-6)


def tail_threshold(ranked: Floats, skipped: int, expected: float, count: int) -> float:
    """The score that `expected` innocent ones would pass, if the tail goes on falling exponentially.

    The tail is fitted below the `skipped` highest scores, so that the guilty do not raise it.

    Args:
        ranked: The highest of `count` scores, highest first: more than four times `skipped`, or all.
    """
    near, far = skipped, min(4 * skipped, count // 2, len(ranked) - 1)
    scale = (ranked[near] - ranked[far]) / np.log(far / near)
    return float(ranked[near] + scale * np.log(near / expected))


# An outline averages this many frames, which costs a ninth of the time and no accuracy.
STEP = 3

# Under the usual log cost. A copy costs nothing, and one copy must not outweigh all the other prompts.
# Where a prompt's costs vary widely, the limit is so many standard deviations, or it would hide a twin.
_DEEPEST, _DEEPEST_DEVIATIONS = 0.5, 4.0
# With fewer pairs of readers, a prompt's usual cost is taken from all prompts.
_FEWEST_PAIRS = 10


def downsample_speech(mfcc: Floats, is_speech: Mask, share: float = 1.0) -> Floats:
    """The first `share` of a take's speech, each coefficient at zero mean and unit variance."""
    frames = mfcc[is_speech, 1:]
    frames = (frames - frames.mean(axis=0)) / (frames.std(axis=0) + 1e-6)
    steps = max(int(share * len(frames)) // STEP, 1)
    return np.asarray(frames[: steps * STEP].reshape(steps, STEP, -1).mean(axis=1))


class Readings(NamedTuple):
    """The outlines of a block of speakers: for each, its speaker within the block and its prompt."""

    takes: Takes
    speaker: Integers
    prompt: Integers

    def of(self, prompt: int) -> tuple[Integers, Takes]:
        rows = np.flatnonzero(self.prompt == prompt)
        return self.speaker[rows], Takes(self.takes.frames, self.takes.start[rows], self.takes.count[rows])


def compare_readings(a: Readings, b: Readings, shape: tuple[int, int]) -> tuple[Floats, Floats]:
    """For each pair of speakers: their mean log cost above the prompts' usual, and the frames behind it.

    A pair that shares no prompt has zeros.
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
    for places, costs, pairs, length in compared:
        usual = np.median(pairs) if len(pairs) >= _FEWEST_PAIRS else overall
        deepest = max(_DEEPEST, _DEEPEST_DEVIATIONS * centre_and_spread(pairs)[1])
        total[places] += length * np.maximum(costs - usual, -deepest)
        frames[places] += length
    return total / np.maximum(frames, 1), frames


# With fewer speakers, there are too few pairs to tell what is usual.
FEWEST_SPEAKERS = 6

# A speaker's neighbours are looked for among so many, and what is usual among about so many pairs.
_SAMPLE_SPEAKERS, _SAMPLE_PAIRS = 512, 2**16


class PairScores(NamedTuple):
    """A tile's standard scores, and how much each counts: 0 if unknown. One weight may stand for all."""

    scores: Floats
    weights: Floats


def neighbour_scores(distance: Floats, weight: float) -> PairScores:
    """How much nearer two speakers are than each is to their next few neighbours in the tile."""
    scores = _radius(distance)[:, None] / 2 - distance
    scores += _radius(distance.T) / 2
    unknown = np.isnan(scores)
    return standardise(scores, np.asarray(weight * (~unknown if unknown.any() else 1), np.float32))


def _radius(distance: Floats) -> Floats:
    sample = np.ascontiguousarray(distance[:, :: math.ceil(distance.shape[1] / _SAMPLE_SPEAKERS)])
    # The nearest is left out, since it may be the twin. NaN sorts last.
    nearest = np.sort(sample)[:, 1 : tuning.NEIGHBOURS + 1]
    return np.asarray(np.nansum(nearest, axis=1) / np.isfinite(nearest).sum(axis=1).clip(1), np.float32)


def residual_scores(distance: Floats, weights: Floats) -> PairScores:
    """How much nearer two speakers are than the tile's broad structure predicts.

    A few factors, such as sex, mood and room, explain most of why speakers are near. They are fitted as
    a matrix of low rank, and what remains is peculiar to a pair.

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
    """A weighted fit: the less an entry is known, the more the last round's fit stands in for it.

    Factors are added gradually, and no entry may pull far above the fit. Otherwise the plainest twins
    would get a factor of their own, and leave nothing unexplained.
    """
    from scipy.sparse.linalg import eigsh

    factors = min(min(matrix.shape) // tuning.SPEAKERS_A_FACTOR, tuning.MOST_FACTORS)
    fitted, start = np.zeros_like(matrix), np.cos(np.arange(len(matrix), dtype=np.float32))
    for share in tuning.SHARES_OF_FACTORS if factors and np.any(weights * matrix) else ():
        spread = _usual((matrix - fitted) * np.sqrt(weights), weights)[1]
        fitted += weights * np.minimum(matrix - fitted, tuning.MOST_PULL * spread)
        square = fitted if is_symmetric else fitted @ fitted.T
        axes = eigsh(square, math.ceil(share * factors), which="LA", v0=start, tol=1e-4)[1]
        fitted = axes @ (axes.T @ fitted)
    return fitted


def standardise(scores: Floats, weights: Floats) -> PairScores:
    """Turn `scores`, in place, into robust deviations above the median of the pairs that are known."""
    centre, spread = _usual(scores, weights)
    scores -= centre
    scores /= spread
    if weights.ndim:
        scores[weights == 0] = 0
    return PairScores(scores, weights)


def _usual(scores: Floats, weights: Floats) -> tuple[float, float]:
    rows = slice(None, None, scores.size // _SAMPLE_PAIRS + 1)
    return centre_and_spread(scores[rows][np.broadcast_to(weights, scores.shape)[rows] > 0])


def combine(sources: Sequence[PairScores]) -> PairScores:
    """The weighted sum, scaled to stay a standard score however many sources know a pair (Stouffer)."""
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
    """The best `count` pairs of a tile that starts at these two speakers. Each pair comes once."""
    known = np.broadcast_to(tile.weights > 0, tile.scores.shape)
    known = np.triu(known, 1) if first_row == first_column else known
    scores = tile.scores if known.all() else np.where(known, tile.scores, -np.inf)
    count = min(count, total := int(np.count_nonzero(known)))
    lowest = np.partition(scores.ravel(), -count)[-count] if count else np.inf
    rows, columns = np.divmod(np.flatnonzero(scores >= lowest), scores.shape[1])
    return merge_pairs(
        [RankedPairs(first_row + rows, first_column + columns, scores[rows, columns], total)], count
    )


def merge_pairs(tiles: Iterable[RankedPairs], count: int) -> RankedPairs:
    """The best `count` pairs of several tiles."""
    *columns, known = zip(*tiles, strict=True)
    first, second, scores = map(np.concatenate, columns)
    order = np.argsort(-scores, kind="stable")[:count]
    return RankedPairs(first[order], second[order], scores[order], int(sum(known)))


def twin_threshold(pairs: RankedPairs, speakers: int) -> float:
    """The score above which a pair is flagged, among `FEWEST_SPEAKERS` or more."""
    expected = float(np.interp(speakers, list(tuning.FALSE_ALARMS), list(tuning.FALSE_ALARMS.values())))
    # Even if everyone is enrolled twice, the twins are half as many as the speakers.
    return tail_threshold(pairs.scores, speakers // 2, expected, pairs.known)


def small_corpus_scores(counts: Integers, sums: Floats) -> PairScores:
    """For under `FEWEST_SPEAKERS`: the cosine between two ids' takes, over that within each."""
    within = agreement(counts, sums)
    # An id whose own takes hardly agree, or that has only one, gives no measure.
    means = sums / (counts * np.sqrt(np.where(within > 0.1, within, 1)))[:, None]
    return PairScores(means @ means.T, np.ones(()))
