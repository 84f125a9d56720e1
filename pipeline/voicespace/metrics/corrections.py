"""Correct distances for hubs, and weight metrics by their reliability.

A hub is a speaker who is near to many others. Each distance is divided by a root of its two speakers' mean
distances to their nearest neighbours. The correction is usually partial, since a typical voice really is
nearer to people outside the corpus.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers, Mask

NEIGHBOURS = 5
# Exponents. After a full correction everyone's neighbours are about equally near.
PARTIAL = 0.25
FULL = 0.5

# A metric that covers under half of the pairs would bias a selection toward the speakers that it covers.
LEAST_COVERAGE = 0.5

_FEWEST_PAIRS = 25
_LEAST_RELIABILITY = 0.1


def neighbourhoods(rows: Floats) -> Floats:
    """Return each row's mean distance to its five nearest speakers, and to all speakers. Shape (2, rows).

    Distances of 0 and NaN are ignored. A row that has no other distance gets NaN.
    """
    others = np.where(rows > 0, rows, np.inf)
    nearest = np.sort(np.partition(others, min(NEIGHBOURS, rows.shape[1] - 1), axis=1)[:, :NEIGHBOURS])
    return np.array([_finite_mean(nearest), _finite_mean(others)])


class HubCorrection(NamedTuple):
    """Per-speaker factors: a corrected distance is the raw distance times both speakers' `scale`.

    A speaker with no data has a scale of NaN, and is put at the corpus's mean distance, `stand_in`, from
    everyone.
    """

    scale: Floats
    stand_in: float

    @classmethod
    def of(cls, mean_distances: Floats, has_data: Mask, exponent: float) -> "HubCorrection":
        """Compute each speaker's scale from their `neighbourhoods` among the speakers who have data.

        A scale is (median neighbour distance / the speaker's own) ** `exponent`. It is NaN for a speaker with
        no data, and 1 for a speaker with no neighbours. If nobody has neighbours, every scale is 1.
        """
        radius, mean = mean_distances
        if not (known := np.isfinite(radius) & has_data).any():
            return cls(np.ones(len(radius)), 0.0)
        scale = np.where(known, np.median(radius[known]) / radius, 1) ** exponent
        return cls(np.where(has_data, scale, np.nan), float(mean[known].mean()))

    def apply(self, rows: Floats, own: Integers) -> Floats:
        """Return whole rows of the distance matrix, corrected. `own` is the index of each row's speaker.

        Each distance is multiplied by both speakers' scales. A finite distance that involves a speaker with
        no data becomes `stand_in`, and a speaker's distance to themselves becomes 0.
        """
        scales = np.outer(self.scale[own], self.scale)
        values = np.where(np.isnan(scales) & np.isfinite(rows), self.stand_in, rows * scales)
        values[np.arange(len(own)), own] = 0
        return values


def correct_hubs(matrix: Floats, exponent: float = PARTIAL) -> Floats:
    """Return a full distance matrix corrected for hubs. Every speaker must have data.

    Each distance is multiplied, for both its speakers, by (median neighbour distance / the speaker's own) **
    `exponent`. A neighbour distance is the mean distance to the `NEIGHBOURS` nearest speakers.
    """
    correction = HubCorrection.of(neighbourhoods(matrix), np.ones(len(matrix), bool), exponent)
    return correction.apply(matrix, np.arange(len(matrix)))


def _finite_mean(values: Floats) -> Floats:
    """Return the mean of each row's finite values, or NaN if it has none."""
    finite = np.isfinite(values)
    count = finite.sum(axis=1)
    return np.where(count > 0, values.sum(axis=1, where=finite, dtype=np.float64) / count.clip(1), np.nan)


def reliability(first: Floats, second: Floats, parts: float) -> float:
    """Estimate a metric's test-retest reliability, as a rank correlation between distance matrices.

    `first` and `second` are matrices of the same speakers, from two disjoint parts of their speech. All the
    speech amounts to `parts` such parts, and the Spearman-Brown formula extrapolates the correlation to that
    amount. The result is NaN if there are too few pairs.

    It needs `_FEWEST_PAIRS` pairs that are finite in both matrices. Both are corrected for hubs first. A
    negative correlation, or a constant matrix, gives 0.
    """
    pairs = np.triu(np.isfinite(first) & np.isfinite(second), 1)
    if pairs.sum() < _FEWEST_PAIRS:
        return np.nan
    ranks = [pd.Series(correct_hubs(matrix)[pairs]).rank().to_numpy() for matrix in (first, second)]
    if not all(np.ptp(each) for each in ranks):
        return 0.0
    agreement = max(float(np.corrcoef(ranks[0], ranks[1])[0, 1]), 0)
    return parts * agreement / (1 + (parts - 1) * agreement)


def weight(reliability: float, coverage: float) -> float:
    """Return a metric's weight, (reliability × coverage)², or 0 if `coverage` is under a half.

    `coverage` is the fraction of speaker pairs that have a distance. An unknown reliability counts as 1.

    A known reliability is floored at `_LEAST_RELIABILITY`.
    """
    if coverage < LEAST_COVERAGE:
        return 0.0
    return float(1 if np.isnan(reliability) else max(reliability, _LEAST_RELIABILITY)) ** 2 * coverage**2


def goal_weights(voices: Floats, style: Floats, *, mirrors: bool) -> Floats:
    """Return each metric's weight for a selection goal, scaled so that the largest is 1.

    Each metric has its weight in `voices` or in `style` (speaking style and channel), and 0 in the other.
    Style metrics count only if the goal `mirrors` the corpus, or if there is no voice metric. Their weights
    are relative to all the voice metrics together. If no voice metric has a weight, they count equally.
    """
    voices = voices if voices.any() else 1.0 * (style == 0)
    together = voices.sum() / voices.max() if voices.any() else 1
    weights = voices + style * together * (mirrors or not voices.any())
    return np.asarray(weights / weights.max())
