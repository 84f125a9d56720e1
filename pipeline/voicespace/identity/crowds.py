"""Ids that hold a crowd: their takes are no more alike than the takes of different ids are."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, unit_length
from voicespace.identity import tuned


def likeness_within(vectors: Floats, speaker: Integers) -> tuple[Floats, Integers]:
    """For each id, the chance that two of its takes are more alike than one of them and another id's take.

    It is a half for a crowd, and near 1 for one person.

    Returns:
        Those chances, with NaN for an id of one take, and the number of pairs of takes behind each.
    """
    # Not whitened, since that would take the ids on trust.
    directions = unit_length((vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-6))
    cosines, counts = directions @ directions.T, np.bincount(speaker)
    chances = np.full(len(counts), np.nan)
    for number in np.flatnonzero((counts > 1) & (counts < len(speaker))):
        own = speaker == number
        within, across = cosines[own][:, own], np.sort(cosines[own][:, ~own], axis=None)
        chances[number] = across.searchsorted(within[np.triu_indices_from(within, 1)]).mean() / len(across)
    return chances, counts * (counts - 1) // 2


def crowds(chances: Floats, pairs: Integers) -> Mask:
    """Which ids are crowds, by `likeness_within`. Where the usual id is one, less is asked of each."""
    known = np.isfinite(chances)
    if pairs[known].sum() < tuned.FEWEST_PAIRS:
        return np.zeros(len(chances), bool)
    if np.median(chances[known]) < tuned.ALL_CROWDS:
        return np.asarray(chances < tuned.ONE_PERSON)
    return np.asarray((chances < tuned.ONE_CROWD) & (pairs >= tuned.FEWEST_PAIRS))
