"""Find ids that many people share (crowds), including ids that really name a text.

The takes of such an id are no more similar than other takes, or are similar only in their words.
"""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, unit_length
from voicespace.identity import tuning
from voicespace.identity.vectors import Scatter

# The low cepstral coefficients follow the phones. The high coefficients say more about the speaker.
_PHONETIC = slice(8)
_PERSONAL = slice(5, None)
_SEGMENTS = 6
_QUIETEST = 0.1


class Cues(NamedTuple):
    """Three aspects of takes, each an array with a row for each take or for each id.

    Attributes:
        wording: How the spectrum changes from the start of the speech to its end.
        voice: The fine structure of the mean spectrum of the speech.
        background: The mean spectrum of the quietest frames, which is mostly the room and the microphone.
    """

    wording: Floats
    voice: Floats
    background: Floats


def take_cues(mfcc: Floats, is_speech: Mask) -> Cues:
    """Return a vector for each cue of one take. `mfcc` has the shape (frame, coefficient).

    `wording` holds the low coefficients' means in `_SEGMENTS` successive parts of the speech, less their
    overall mean. `voice` is the speech's mean from c5 up. `background` is the mean of the quietest tenth of
    all frames.
    """
    speech = mfcc[is_speech]
    mean = speech.mean(axis=0)
    segments = [frames.mean(axis=0)[_PHONETIC] for frames in np.array_split(speech - mean, _SEGMENTS)]
    is_quiet = mfcc[:, 0] <= np.quantile(mfcc[:, 0], _QUIETEST)
    return Cues(np.concatenate(segments), mean[_PERSONAL], mfcc[is_quiet].mean(axis=0))


def cue_agreement(cues: Cues, speaker: Integers) -> Cues:
    """For each cue and id, return the chance that two of its takes are closer than takes of two ids.

    The chance is a half if the cue says nothing about the id, and NaN for an id with one take.

    It is also NaN if one id has all the takes.
    """
    counts = np.bincount(speaker)
    chances = np.full((len(cues), len(counts)), np.nan)
    for row, vectors in enumerate(cues):
        directions = unit_length((vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-6))
        for number in np.flatnonzero((counts > 1) & (counts < len(speaker))):
            chances[row, number] = _chance_closer(directions, speaker == number)
    return Cues(*chances)


def find_text_ids(own: Cues, rival: Cues | None = None) -> Mask:
    """Return which ids stand for a text that many people say, given the ids' `cue_agreement`.

    The takes of the median id must agree in wording, and in neither voice nor background. Closely trimmed
    takes have no background, so a `rival` grouping of the takes also counts as evidence, if it agrees more
    in voice and less in wording.

    With `rival`, that comparison replaces the test of voice and background. If the corpus fails the test, no
    id is flagged. If it passes, an id is flagged when its voice agreement is under its wording agreement or
    under `ONE_PERSON`.
    """
    wording, voice, background = np.nanmedian(own, axis=1)
    is_mixed = voice < min(wording, tuning.OTHER_VOICES) and background < tuning.OTHER_BACKGROUNDS
    if rival is not None:
        gain = Cues(*(np.nanmedian(rival, axis=1) - (wording, voice, background)))
        is_mixed = min(gain.voice, -gain.wording) > tuning.CUE_MARGIN
    is_usual = wording > tuning.SAME_WORDING and is_mixed
    return np.asarray(is_usual & (own.voice < np.maximum(own.wording, tuning.ONE_PERSON)))


def _chance_closer(directions: Floats, own: Mask) -> float:
    """Return the chance that two `own` unit vectors are closer than an `own` vector and another vector."""
    cosines = directions[own] @ directions.T
    within = cosines[:, own][np.triu_indices(own.sum(), 1)]
    across = np.sort(cosines[:, ~own], axis=None)
    return float(across.searchsorted(within).mean() / len(across))


def similarity_within(vectors: Floats, speaker: Integers) -> tuple[Floats, Integers]:
    """Return, for each id, the chance that two of its takes are more similar than takes of two ids.

    It is a half for a crowd, and near 1 for one person.

    Returns:
        Those chances, with NaN for an id of one take, and the number of pairs of takes behind each.
    """
    centred = vectors - vectors.mean(axis=0)
    counts = np.bincount(speaker)
    order = np.argsort(speaker, kind="stable")
    scatter = Scatter.of(vectors[order], np.unique(speaker[order], return_inverse=True)[1])
    chances = np.full(len(counts), np.nan)
    for number in np.flatnonzero((counts > 1) & (counts < len(speaker))):
        own = speaker == number
        # The whitening is fitted without this id, or it would make the id's takes look alike.
        others = scatter.plus(Scatter.of(vectors[own], np.zeros(counts[number], int)), -1)
        chances[number] = _chance_closer(unit_length(centred @ others.whitening()), own)
    return chances, counts * (counts - 1) // 2


def find_crowds(chances: Floats, pairs: Integers) -> Mask:
    """Return a mask of the ids that many people share, given the results of `similarity_within`.

    If the median id is such a crowd, a looser threshold applies to every id.

    An id is a crowd if its chance is under `CROWD` and it has `FEWEST_PAIRS` pairs of takes. The looser
    threshold is `ONE_PERSON`, with any number of pairs. No id is flagged if all the ids together have fewer
    than `FEWEST_PAIRS` pairs.
    """
    known = np.isfinite(chances)
    if pairs[known].sum() < tuning.FEWEST_PAIRS:
        return np.zeros(len(chances), bool)
    if np.median(chances[known]) < tuning.CROWD:
        return chances < tuning.ONE_PERSON
    return (chances < tuning.CROWD) & (pairs >= tuning.FEWEST_PAIRS)
