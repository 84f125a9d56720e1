"""Find mislabelled takes (strays), which sound more like another speaker, and ids with two voices."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, unit_length
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.identity import tuning
from voicespace.identity.tuning import CLEAR_LEAD, DEVIATIONS, FEWEST_TAKES, LEAST_MIXED_SCORE
from voicespace.identity.twins import centre_and_spread
from voicespace.identity.vectors import DIMS, agreement, speaker_sums

_ROUNDS = 5
# Below any cosine.
_NOBODY = -2.0


class Fit(NamedTuple):
    """How takes fit the speakers.

    Attributes:
        own: The cosine with their speaker's other takes. NaN if there are none.
        best: The cosine with the other speaker whom they are most like. NaN if none was looked for or found.
        lead: How far that is above the next speaker's.
        like: That speaker.
    """

    own: Floats
    best: Floats
    lead: Floats
    like: Integers


def own_cosines(vectors: Floats, pulls: Floats, speaker: Integers) -> Floats:
    """Return each unit vector's cosine with the mean of its speaker's other vectors, or NaN if none.

    Args:
        pulls: From `Space.pulls`, so that each take is judged in a space fitted without it.
    """
    counts, sums = speaker_sums(vectors, speaker)
    rest = unit_length(sums[speaker] - vectors)
    a, b = (np.vecdot(each[:, : pulls.shape[1]], pulls) for each in (vectors, rest))
    cosines = (np.vecdot(vectors, rest) + a * b) / np.sqrt((1 + a**2) * (1 + b**2))
    return np.where(counts[speaker] > 1, cosines, np.nan)


def correct_for_few_takes(own: Floats, takes: Integers, alike: float) -> Floats:
    """Correct `own_cosines` for the noise in the mean of few takes, which lowers any cosine with it.

    Each cosine is divided by the expected cosine between the mean of the other takes and the true voice.
    `alike` is floored at 0.1.

    Args:
        takes: For each take, how many its speaker has.
        alike: The corpus's mean cosine between two takes of one speaker.
    """
    others = np.maximum(takes - 1, 1)
    alike = max(alike, 0.1)
    return np.asarray(own / np.sqrt(others * alike / (1 + (others - 1) * alike)))


def nearest_others(
    vectors: Floats, pulls: Floats, speaker: Integers, directions: Iterable[Floats], person: Integers
) -> tuple[Floats, Floats, Integers]:
    """Find the other speaker whom each take is most like, and return `best`, `lead` and `like` of a `Fit`.

    `best` is the cosine with that speaker, or NaN if there is no other person. `lead` is its margin over the
    next person, and `like` is the speaker's index.

    Args:
        directions: All speakers' unit mean vectors, in order, a block at a time.
        person: A number for each speaker, shared by twins. A twin is not another speaker.
    """
    best, second = np.full((2, len(vectors)), _NOBODY)
    like = np.zeros(len(vectors), np.int64)
    first = 0
    dims = pulls.shape[1]
    along = np.vecdot(vectors[:, :dims], pulls)
    for block in directions:
        products = vectors @ block.T, pulls @ block[:, :dims].T
        scratch = np.empty(products[0].shape[1], np.float32)
        _keep_best_two(*products, along, person[speaker], person, first, best, second, like, scratch)
        first += len(block)
    return np.where(best > _NOBODY, best, np.nan), best - second, like


@kernel
def _keep_best_two(
    products: Floats,
    pulled: Floats,
    along: Floats,
    own: Integers,
    person: Integers,
    first: int,
    best: Floats,
    second: Floats,
    like: Integers,
    cosines: Floats,
) -> None:
    """Update each take's two best cosines with other people, in place, from one block of speakers.

    `like` receives the best speaker. The block starts at speaker `first`. `pulled` and `along` give the
    leave-one-out correction of `Space.pulls`, and `cosines` is scratch space.
    """
    one = np.float32(1)
    for k in range(len(products)):
        a = np.float32(along[k])
        for j in range(len(cosines)):
            b = pulled[k, j]
            cosines[j] = (products[k, j] + a * b) / np.sqrt((one + a * a) * (one + b * b))
        for j in range(len(cosines)):
            if cosines[j] > second[k] and person[first + j] != own[k]:
                if person[first + j] != person[like[k]]:
                    second[k] = min(cosines[j], best[k])
                if cosines[j] > best[k]:
                    best[k], like[k] = cosines[j], first + j


class Strays(NamedTuple):
    """For each take: its score, NaN if it cannot be judged, and whether `Fit.like` is clearly the match."""

    scores: Floats
    is_clear: Mask
    threshold: float


def score_strays(fit: Fit, sample: Mask) -> Strays:
    """Score how much better each take fits another speaker than its own, and choose a threshold.

    Scores are in robust deviations above the median of `best - own` in an unbiased `sample` of the takes. The
    threshold never flags a take that is nearest to its own speaker.

    It is at least `DEVIATIONS`. A match is clear if it leads the next speaker by over `CLEAR_LEAD`
    deviations.
    """
    margins = fit.best - fit.own
    centre, spread = centre_and_spread(margins[sample & np.isfinite(margins)])
    threshold = max(DEVIATIONS, -centre / spread)
    return Strays((margins - centre) / spread, fit.lead > CLEAR_LEAD * spread, threshold)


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
        """Return whether each vector is nearer to the second voice than to the first."""
        return np.asarray((vectors @ self.directions.T).argmax(axis=1) == 1)


def two_voices(vectors: Floats) -> TwoVoices | None:
    """Split one id's takes into two voices by spherical 2-means, and score how distinct they are.

    The split starts along the first principal axis. Return None if either part has too few takes.

    Each part needs `FEWEST_TAKES` takes.
    """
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
    within = agreement(counts, sums).min()
    across = sums[0] @ sums[1] / counts.prod()
    return TwoVoices(unit_length(sums), float((within - across) / max(within, 0.1)))


def is_one_voice(first: Floats, second: Floats) -> bool:
    """Return whether two sets of `take_vector`s differ only as two microphones or two rooms would."""
    if min(len(first), len(second)) < tuning.SETUP_TAKES:
        return False
    variance = (first.var(axis=0, ddof=1) + second.var(axis=0, ddof=1)) / 2
    squares = (first.mean(axis=0) - second.mean(axis=0)) ** 2 - variance * (1 / len(first) + 1 / len(second))
    edge = 2 * COEFFICIENTS - 2
    parts = slice(edge), slice(edge, edge + 2 * COEFFICIENTS), slice(edge, DIMS)
    means, spreads, shape = (squares[part].sum() / variance[part].sum() for part in parts)
    return bool(shape < tuning.SAME_SHAPE or (means < tuning.SAME_MEANS and spreads > tuning.OTHER_ROOM))


def mixed_threshold(scores: Floats) -> float:
    """Return the `TwoVoices` score above which an id is flagged as two people.

    It is `LEAST_MIXED_SCORE`, or, given six or more scores, their robust outlier limit if that is higher.

    That limit is `DEVIATIONS` robust deviations above the median.
    """
    centre, spread = centre_and_spread(scores)
    return max(LEAST_MIXED_SCORE, centre + DEVIATIONS * spread if len(scores) >= 6 else 0)
