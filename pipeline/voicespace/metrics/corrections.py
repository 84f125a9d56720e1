"""Correct distances for hubs, and weight metrics by their reliability.

Each distance is divided by a root of how close its two speakers are to their nearest neighbours. The
correction is usually partial, since a typical voice really is nearer to people outside the pool.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers, Mask

NEIGHBOURS = 5
# Exponents. After a full correction everyone's neighbours are about equally near.
PARTIAL, FULL = 0.25, 0.5


def neighbourhoods(rows: Floats) -> Floats:
    """For some rows of distances, the mean to the nearest speakers, and the mean to all. Shape (2, rows).

    Distances of 0 and NaN do not count. A row that has no others gets NaN.
    """
    others = np.where(rows > 0, rows, np.inf)
    nearest = np.sort(np.partition(others, min(NEIGHBOURS, rows.shape[1] - 1), axis=1)[:, :NEIGHBOURS])
    return np.array([_finite_mean(nearest), _finite_mean(others)])


class HubCorrection(NamedTuple):
    """A corrected distance is the uncorrected one times its two speakers' `scale`.

    A speaker with no data has only the prior for a model, and a scale of NaN. They are put at the
    `stand_in` distance from everyone: the pool's mean one.
    """

    scale: Floats
    stand_in: float

    @classmethod
    def of(cls, everyones: Floats, has_data: Mask, exponent: float) -> "HubCorrection":
        """From everyone's `neighbourhoods` among the speakers who have data."""
        radius, mean = everyones
        if not (known := np.isfinite(radius) & has_data).any():
            return cls(np.ones(len(radius)), 0.0)
        scale = np.where(known, np.median(radius[known]) / radius, 1) ** exponent
        return cls(np.where(has_data, scale, np.nan), float(mean[known].mean()))

    def apply(self, rows: Floats, own: Integers) -> Floats:
        """Some whole rows of the matrix, corrected. `own` is each row's speaker."""
        scales = np.outer(self.scale[own], self.scale)
        values = np.where(np.isnan(scales) & np.isfinite(rows), self.stand_in, rows * scales)
        values[np.arange(len(own)), own] = 0
        return values


def correct_hubs(matrix: Floats, exponent: float = PARTIAL) -> Floats:
    """Both steps at once, for a matrix that is whole and in which everyone has data."""
    correction = HubCorrection.of(neighbourhoods(matrix), np.ones(len(matrix), bool), exponent)
    return correction.apply(matrix, np.arange(len(matrix)))


def _finite_mean(values: Floats) -> Floats:
    finite = np.isfinite(values)
    count = finite.sum(axis=1)
    return np.where(count > 0, values.sum(axis=1, where=finite, dtype=np.float64) / count.clip(1), np.nan)


# A metric that knows under half of the pairs would choose the list from among the speakers that it knows.
LEAST_COVERAGE = 0.5

_FEWEST_PAIRS = 25
_LEAST_RELIABILITY = 0.1


def reliability(first: Floats, second: Floats, parts: float) -> float:
    """The rank correlation to expect between a matrix and one from as much other speech.

    `first` and `second` are the matrices of the same speakers, from two separate shares of their speech,
    and all of it makes `parts` such shares. Their correlation is carried to that length by the
    Spearman-Brown formula. It is NaN if there are too few pairs to tell.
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
    """From 0 to 1. `coverage` is the share of pairs of speakers for which the metric has evidence."""
    if coverage < LEAST_COVERAGE:
        return 0.0
    return float(1 if np.isnan(reliability) else max(reliability, _LEAST_RELIABILITY)) ** 2 * coverage**2


def goal_weights(voices: Floats, manner: Floats, *, mirrors: bool) -> Floats:
    """Each metric's weight for a goal, of which the largest is 1. Where none has any, all count alike.

    A metric has a weight as one of `voices` or as one of `manner`. The latter counts only where the goal
    `mirrors` the pool, and then beside all the former together, however many those are.
    """
    voices = voices if voices.any() else 1.0 * (manner == 0)
    together = voices.sum() / voices.max() if voices.any() else 1
    weights = voices + manner * together * (mirrors or not voices.any())
    return np.asarray(weights / weights.max())
