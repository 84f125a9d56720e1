"""Takes that are more like another speaker than like the rest of their own."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.identity.thresholds import DEVIATIONS, centre_and_spread
from voicespace.identity.vectors import Totals, agreement, unit

# In deviations of the scores. A voice from outside the corpus is about as like two speakers as one.
_CLEAR_LEAD = 0.75


class Fit(NamedTuple):
    """How takes fit the speakers.

    Attributes:
        own: The cosine with their speaker's other takes. NaN if there are none.
        best: The cosine with the other speaker whom they are most like. NaN if there is none.
        lead: How far that is above the next speaker's.
        like: That speaker.
    """

    own: Floats
    best: Floats
    lead: Floats
    like: Integers


def fit_takes(vectors: Floats, pulls: Floats, speaker: Integers, totals: Totals, person: Integers) -> Fit:
    """Compare unit vectors with the speakers whose `totals` they are part of.

    Args:
        pulls: From `Spaces.pulls`, so that each take is judged in a space fitted without it.
        person: A number for each speaker, shared by twins. A twin is not another speaker.
    """
    others = np.maximum(totals.counts[speaker] - 1, 1)
    along = np.sum(vectors * pulls, axis=1, keepdims=True)

    def cosine(product: Floats, other_along: Floats) -> Floats:
        return np.asarray((product + along * other_along) / np.sqrt((1 + along**2) * (1 + other_along**2)))

    rest, means = unit(totals.sums[speaker] - vectors), unit(totals.sums).T.astype(np.float32)
    own = cosine(*(np.sum(rest * each, axis=1, keepdims=True) for each in (vectors, pulls)))[:, 0]
    # The mean of few takes is noisy, so that even their speaker's next take has a low cosine with it.
    alike = max(agreement(totals), 0.1)
    own /= np.sqrt(others * alike / (1 + (others - 1) * alike))
    cosines = cosine(vectors @ means, pulls @ means)
    cosines[(person[speaker][:, None] == person) | (totals.counts == 0)] = -2
    like, best = cosines.argmax(axis=1), cosines.max(axis=1)
    cosines[person[like][:, None] == person] = -2
    return Fit(
        np.where(totals.counts[speaker] > 1, own, np.nan),
        np.where(best > -2, best, np.nan),
        best - cosines.max(axis=1),
        like,
    )


class Strays(NamedTuple):
    """For each take: its score, NaN if it cannot be judged, and whether `Fit.like` is clearly the match."""

    scores: Floats
    is_clear: Mask
    threshold: float


def score_strays(fit: Fit) -> Strays:
    """Scores are in robust deviations above the corpus's median of `best - own`.

    The threshold is never so low as to flag a take that is nearest to its own speaker.
    """
    margins = fit.best - fit.own
    centre, spread = centre_and_spread(margins[np.isfinite(margins)])
    threshold = max(DEVIATIONS, -centre / spread)
    return Strays((margins - centre) / spread, fit.lead > _CLEAR_LEAD * spread, threshold)
