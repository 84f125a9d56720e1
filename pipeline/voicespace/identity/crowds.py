"""Ids that hold a crowd: their takes are no more alike than the takes of different ids are."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, unit_length
from voicespace.identity import tuned
from voicespace.identity.vectors import Scatter


def likeness_within(vectors: Floats, speaker: Integers) -> tuple[Floats, Integers]:
    """For each id, the chance that two of its takes are more alike than one of them and another id's take.

    It is a half for a crowd, and near 1 for one person.

    Returns:
        Those chances, with NaN for an id of one take, and the number of pairs of takes behind each.
    """
    centred, counts = vectors - vectors.mean(axis=0), np.bincount(speaker)
    order = np.argsort(speaker, kind="stable")
    scatter = Scatter.of(vectors[order], np.unique(speaker[order], return_inverse=True)[1])
    chances = np.full(len(counts), np.nan)
    for number in np.flatnonzero((counts > 1) & (counts < len(speaker))):
        own = speaker == number
        # Whitened by the other ids alone, since its own takes would be taken on trust.
        others = scatter.plus(Scatter.of(vectors[own], np.zeros(counts[number], int)), -1)
        directions = unit_length(centred @ others.whitening())
        cosines = directions[own] @ directions.T
        within, across = cosines[:, own], np.sort(cosines[:, ~own], axis=None)
        chances[number] = across.searchsorted(within[np.triu_indices_from(within, 1)]).mean() / len(across)
    return chances, counts * (counts - 1) // 2


def crowds(chances: Floats, pairs: Integers) -> Mask:
    """Which ids are crowds, by `likeness_within`. Where the usual id is one, less is asked of each."""
    known = np.isfinite(chances)
    if pairs[known].sum() < tuned.FEWEST_PAIRS:
        return np.zeros(len(chances), bool)
    if np.median(chances[known]) < tuned.CROWD:
        return np.asarray(chances < tuned.ONE_PERSON)
    return np.asarray((chances < tuned.CROWD) & (pairs >= tuned.FEWEST_PAIRS))
