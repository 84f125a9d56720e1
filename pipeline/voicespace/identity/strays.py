"""Takes that are not their id's: single ones that are more like another speaker, and second voices."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, unit_length
from voicespace.identity.thresholds import DEVIATIONS, centre_and_spread
from voicespace.identity.vectors import Totals, agreement

# In deviations of the scores. A voice from outside the corpus is about as like two speakers as one.
_CLEAR_LEAD = 0.75
# Of each voice. One or two takes of someone else are strays.
FEWEST_TAKES = 3

_LEAST_SCORE = 0.55
_ROUNDS = 5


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

    rest, means = unit_length(totals.sums[speaker] - vectors), unit_length(totals.sums).T.astype(np.float32)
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


class TwoVoices(NamedTuple):
    """The best division of an id's takes in two.

    Attributes:
        directions: The two voices, as unit vectors. A take belongs to the nearer.
        score: The share of the mean cosine within a voice that is lost between the voices. It is near 0
            for one person, and near 1 for two who have nothing in common.
    """

    directions: Floats
    score: float

    def is_second(self, vectors: Floats) -> Mask:
        return np.asarray((vectors @ self.directions.T).argmax(axis=1) == 1)


def two_voices(vectors: Floats) -> TwoVoices | None:
    """Spherical 2-means, started along the first principal axis. None if either part has too few takes."""
    if len(vectors) < 2 * FEWEST_TAKES:
        return None
    centred = vectors - vectors.mean(axis=0)
    second = np.linalg.eigh(centred @ centred.T)[1][:, -1] > 0
    for _ in range(_ROUNDS):
        sums = np.stack([vectors[~second].sum(axis=0), vectors[second].sum(axis=0)])
        counts = np.bincount(second, minlength=2)
        second = TwoVoices(unit_length(sums), 0).is_second(vectors)
    if counts.min() < FEWEST_TAKES:
        return None
    # The looser voice counts, so that a few takes that are nearly the same do not pass for a person.
    within = ((np.square(sums).sum(axis=1) - counts) / (counts * (counts - 1))).min()
    across = sums[0] @ sums[1] / counts.prod()
    return TwoVoices(unit_length(sums), float((within - across) / max(within, 0.1)))


def mixed_threshold(scores: Floats) -> float:
    """Above the corpus's other ids, if it has enough of them to say what is usual."""
    centre, spread = centre_and_spread(scores)
    return max(_LEAST_SCORE, centre + DEVIATIONS * spread if len(scores) >= 6 else 0)
