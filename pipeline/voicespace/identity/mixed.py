"""Whether the takes of one id fall into two voices."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Mask
from voicespace.identity.thresholds import DEVIATIONS, centre_and_spread
from voicespace.identity.vectors import unit

# Of each voice. One or two takes of someone else are strays.
FEWEST_TAKES = 3

_LEAST_SCORE = 0.55
_ROUNDS = 5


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
        second = TwoVoices(unit(sums), 0).is_second(vectors)
    if counts.min() < FEWEST_TAKES:
        return None
    # The looser voice counts, so that a few takes that are nearly the same do not pass for a person.
    within = ((np.square(sums).sum(axis=1) - counts) / (counts * (counts - 1))).min()
    across = sums[0] @ sums[1] / counts.prod()
    return TwoVoices(unit(sums), float((within - across) / max(within, 0.1)))


def mixed_threshold(scores: Floats) -> float:
    """Above the corpus's other ids, if it has enough of them to say what is usual."""
    centre, spread = centre_and_spread(scores)
    return max(_LEAST_SCORE, centre + DEVIATIONS * spread if len(scores) >= 6 else 0)
