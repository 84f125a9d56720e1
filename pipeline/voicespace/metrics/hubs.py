"""Correct hubs: the speakers who are near everyone, mostly because their speech is little or poor.

Each distance is divided by a root of how close its two speakers are to their nearest neighbours. The
correction is usually partial, since a typical voice really is nearer to people outside the pool.
"""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask

NEIGHBOURS = 5
# Exponents. After a full correction everyone's neighbours are about equally near.
PARTIAL, FULL = 0.25, 0.5


def neighbourhoods(rows: Floats, own: Integers, has_data: Mask) -> Floats:
    """For some rows of a matrix, the mean distance to the nearest speakers, and the mean to all.

    `own` is each row's speaker, and `has_data` says who counts. Shape (2, rows); NaN where nobody does.
    """
    counted = has_data & has_data[own, None] & (rows > 0)
    others = np.where(counted, rows, np.inf)
    nearest = np.sort(np.partition(others, min(NEIGHBOURS, len(has_data) - 1), axis=1)[:, :NEIGHBOURS])
    return np.array([_finite_mean(nearest), _finite_mean(others)])


def corrected(
    rows: Floats, own: Integers, has_data: Mask, everyones: Floats, exponent: float = PARTIAL
) -> Floats:
    """Some rows of the corrected matrix, given the `neighbourhoods` of all its rows.

    A speaker with no data has only the prior for a model. They are put at the mean distance from everyone.
    """
    radius, mean = everyones
    if not (known := np.isfinite(radius)).any():
        return rows
    scale = np.where(known, np.median(radius[known]) / radius, 1) ** exponent
    unknown = ~(has_data & has_data[own, None]) & np.isfinite(rows)
    values = np.where(unknown, mean[known].mean(), rows * np.outer(scale[own], scale))
    values[np.arange(len(own)), own] = 0
    return values


def without_hubs(matrix: Floats, exponent: float = PARTIAL) -> Floats:
    """Both steps at once, for a matrix that is whole and in which everyone has data."""
    everyone, has_data = np.arange(len(matrix)), np.ones(len(matrix), bool)
    return corrected(matrix, everyone, has_data, neighbourhoods(matrix, everyone, has_data), exponent)


def _finite_mean(values: Floats) -> Floats:
    finite = np.isfinite(values)
    count = finite.sum(axis=1)
    return np.where(count > 0, values.sum(axis=1, where=finite, dtype=np.float64) / count.clip(1), np.nan)
