"""How far a metric can be trusted on a corpus, and so how much it counts in a selection."""

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats
from voicespace.metrics.hubs import without_hubs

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
    ranks = [pd.Series(without_hubs(matrix)[pairs]).rank().to_numpy() for matrix in (first, second)]
    if not all(np.ptp(each) for each in ranks):
        return 0.0
    agreement = max(float(np.corrcoef(ranks[0], ranks[1])[0, 1]), 0)
    return parts * agreement / (1 + (parts - 1) * agreement)


def weight(reliability: float, coverage: float) -> float:
    """From 0 to 1. `coverage` is the share of pairs of speakers for which the metric has evidence."""
    if coverage < LEAST_COVERAGE:
        return 0.0
    return float(1 if np.isnan(reliability) else max(reliability, _LEAST_RELIABILITY)) ** 2 * coverage**2


def in_use(voices: Floats, manner: Floats, *, mirrors: bool) -> Floats:
    """Each metric's weight for a goal, of which the largest is 1. Where none has any, all count alike.

    A metric has a weight as one of `voices` or as one of `manner`. The latter counts only where the goal
    `mirrors` the pool, and then beside all the former together, however many those are.
    """
    voices = voices if voices.any() else 1.0 * (manner == 0)
    together = voices.sum() / voices.max() if voices.any() else 1
    weights = voices + manner * together * (mirrors or not voices.any())
    return np.asarray(weights / weights.max())
