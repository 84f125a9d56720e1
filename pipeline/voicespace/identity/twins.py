"""Pairs of speakers who are nearer to each other than different people are.

Each source of evidence, such as DTW between readings of shared prompts, gives a matrix of standard scores.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.identity.thresholds import beyond_the_tail, centre_and_spread
from voicespace.identity.vectors import Totals

# With fewer speakers, there are too few pairs to tell what is usual.
FEWEST_SPEAKERS = 6

# How many pairs of different people may be expected to pass the threshold, by the number of speakers.
_FALSE_ALARMS = {30: 0.3, 100: 0.6}
_AS_ALIKE = 0.85
_NEIGHBOURS = 4
_SPEAKERS_A_FACTOR, _MOST_FACTORS = 12, 24
_SHARES_OF_FACTORS, _MOST_PULL = (0.25, 0.25, 0.5, 0.75, 1, 1), 3.0
_SAMPLE_SPEAKERS = 1000
# An outline averages this many frames, which costs a ninth of the time and no accuracy.
STEP = 3

# Under the usual log cost. A copy costs nothing, and one copy must not outweigh all the other prompts.
_DEEPEST = 0.5


class PairScores(NamedTuple):
    """Standard scores for each pair, and how much each counts: 0 where nothing is known."""

    scores: Floats
    weights: Floats


def against_neighbours(distance: Floats, weight: float) -> PairScores:
    """How much nearer two speakers are than each is to their next few neighbours. NaN is unknown."""
    known = np.isfinite(distance) & ~np.eye(len(distance), dtype=bool)
    ranks = min(_NEIGHBOURS + 1, len(distance))
    # The nearest is left out, since it may be the twin.
    nearest = np.sort(np.partition(np.where(known, distance, np.inf), ranks - 1)[:, :ranks])[:, 1:]
    found = np.isfinite(nearest)
    radius = nearest.sum(axis=1, where=found) / np.maximum(found.sum(axis=1), 1, dtype=np.float32)
    return standardised((radius[:, None] + radius) / 2 - distance, known * np.float32(weight))


def unexplained(distance: Floats, weights: Floats) -> PairScores:
    """How much nearer two speakers are than the pool's broad structure predicts.

    A few factors, such as sex, mood and room, explain most of why speakers are near. They are fitted as
    a matrix of low rank, and what remains is peculiar to a pair.

    Args:
        weights: From 0 to 1, the share of a full measurement that is behind each distance.
    """
    # Worked in place where it can be, since a matrix of 10,000 speakers takes 400 MB.
    weights = np.multiply(weights, np.isfinite(distance), dtype=np.float32)
    np.fill_diagonal(weights, 0)
    nearness = np.nan_to_num(np.negative(distance, dtype=np.float32), copy=False)
    sums, counts = np.einsum("ij,ij->i", weights, nearness), weights.sum(axis=1)
    overall = sums.sum() / max(counts.sum(), 1e-6)
    # A speaker of whom little is known is taken for an average one.
    usual = (sums + overall) / (counts + 1) - overall / 2
    nearness -= usual[:, None]
    nearness -= usual
    residual = nearness - _low_rank(nearness, weights)
    residual *= np.sqrt(weights, out=nearness)
    return standardised(residual, weights)


def _low_rank(matrix: Floats, weights: Floats) -> Floats:
    """A weighted fit: the less an entry is known, the more the last round's fit stands in for it.

    Factors are added gradually, and no entry may pull far above the fit. Otherwise the plainest twins
    would get a factor of their own, and leave nothing unexplained.
    """
    from scipy.sparse.linalg import eigsh

    factors = min(len(matrix) // _SPEAKERS_A_FACTOR, _MOST_FACTORS)
    fitted, start = np.zeros_like(matrix), np.cos(np.arange(len(matrix), dtype=np.float32))
    for share in _SHARES_OF_FACTORS if factors and np.any(weights * matrix) else ():
        spread = _usual((matrix - fitted) * np.sqrt(weights), weights)[1]
        fitted += weights * np.minimum(matrix - fitted, _MOST_PULL * spread)
        values, axes = eigsh(fitted, math.ceil(share * factors), which="LA", v0=start, tol=1e-4)
        np.matmul(axes * values, axes.T, out=fitted)
    return fitted


def standardised(scores: Floats, weights: Floats) -> PairScores:
    """Turn `scores`, in place, into robust deviations above the median of the pairs that are known."""
    centre, spread = _usual(scores, weights)
    scores -= centre
    scores /= spread
    scores[weights == 0] = 0
    return PairScores(scores, weights)


def _usual(scores: Floats, weights: Floats) -> tuple[float, float]:
    sample = slice(None, None, len(scores) // _SAMPLE_SPEAKERS + 1)
    return centre_and_spread(scores[sample][weights[sample] > 0])


def combine(evidence: Iterable[PairScores]) -> PairScores:
    """The weighted sum, scaled to stay a standard score however many sources know a pair (Stouffer)."""
    total: Any = 0.0
    squares: Any = 0.0
    for source in evidence:
        total += source.weights * source.scores
        squares += source.weights**2
        del source  # Or it is still held while the next one is made.
    weights = np.sqrt(squares, out=squares)
    return PairScores(np.divide(total, weights, out=total, where=weights > 0), weights)


class RankedPairs(NamedTuple):
    """Pairs of speakers, likeliest first."""

    first: Integers
    second: Integers
    scores: Floats
    threshold: float


def rank_pairs(evidence: PairScores, beyond: int) -> RankedPairs:
    """The pairs that pass the corpus's threshold, and so many `beyond` them. It needs `FEWEST_SPEAKERS`."""
    known = np.triu(evidence.weights > 0, 1)
    speakers = int(np.count_nonzero(evidence.weights.any(axis=1)))
    expected = float(np.interp(speakers, list(_FALSE_ALARMS), list(_FALSE_ALARMS.values())))
    # Even if everyone is enrolled twice, the twins are half as many as the speakers.
    threshold = beyond_the_tail(evidence.scores[known], speakers // 2, expected)
    return _ranked(evidence.scores, known, threshold, beyond)


def rank_few(totals: Totals, beyond: int) -> RankedPairs:
    """For a pool too small for `rank_pairs`: the cosine between two ids' takes, over that within each."""
    counts = np.maximum(totals.counts, 1)
    within = (np.square(totals.sums).sum(axis=1) - counts) / np.maximum(counts * (counts - 1), 1)
    # An id whose own takes hardly agree, or that has only one, gives no measure.
    within = np.where(within > 0.1, within, 1)
    means = totals.sums / (counts * np.sqrt(within))[:, None]
    heard = totals.counts > 0
    return _ranked(means @ means.T, np.triu(np.outer(heard, heard), 1), _AS_ALIKE, beyond)


def _ranked(matrix: Floats, known: Mask, threshold: float, beyond: int) -> RankedPairs:
    scores = matrix[known]
    count = min(int(np.count_nonzero(scores > threshold)) + beyond, len(scores))
    lowest = np.partition(scores, -count)[-count] if count else np.inf
    first, second = np.nonzero(known & (matrix >= lowest))
    order = np.argsort(-matrix[first, second], kind="stable")[:count]
    return RankedPairs(first[order], second[order], matrix[first, second][order], threshold)


def outline(mfcc: Floats, is_speech: Mask, share: float = 1.0) -> Floats:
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


def usual_cost(takes: Takes) -> float:
    """The median log cost between different speakers' readings of one prompt."""
    costs = dtw_costs(takes)[np.triu_indices(len(takes.count), 1)]
    return float(np.log(np.maximum(np.median(costs), 1e-6)))


def compare_readings(a: Readings, b: Readings, usual: Floats) -> tuple[Floats, Floats]:
    """For each pair of speakers: their mean log cost above the prompts' usual, and the frames behind it.

    A pair that shares no prompt has zeros.
    """
    total, frames = np.zeros((2, a.speaker.max() + 1, b.speaker.max() + 1), np.float32)
    for prompt in np.intersect1d(a.prompt, b.prompt).tolist():
        (rows, x), (columns, y) = a.of(prompt), b.of(prompt)
        excess = np.log(np.maximum(dtw_costs(x, None if a is b else y), 1e-6)) - usual[prompt]
        length = STEP * (x.count[:, None] + y.count) / 2
        total[np.ix_(rows, columns)] += length * np.maximum(excess, -_DEEPEST)
        frames[np.ix_(rows, columns)] += length
    return total / np.maximum(frames, 1), frames
