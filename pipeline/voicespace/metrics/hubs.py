"""Correct hubs: the speakers who are near everyone, mostly because their speech is little or poor.

Each distance is divided by a root of how close its two speakers are to their nearest neighbours. The
correction is usually partial, since a typical voice really is nearer to people outside the pool.
"""

from typing import NamedTuple

import numpy as np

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

    def applied(self, rows: Floats, own: Integers) -> Floats:
        """Some whole rows of the matrix, corrected. `own` is each row's speaker."""
        scales = np.outer(self.scale[own], self.scale)
        values = np.where(np.isnan(scales) & np.isfinite(rows), self.stand_in, rows * scales)
        values[np.arange(len(own)), own] = 0
        return values


def without_hubs(matrix: Floats, exponent: float = PARTIAL) -> Floats:
    """Both steps at once, for a matrix that is whole and in which everyone has data."""
    correction = HubCorrection.of(neighbourhoods(matrix), np.ones(len(matrix), bool), exponent)
    return correction.applied(matrix, np.arange(len(matrix)))


def _finite_mean(values: Floats) -> Floats:
    finite = np.isfinite(values)
    count = finite.sum(axis=1)
    return np.where(count > 0, values.sum(axis=1, where=finite, dtype=np.float64) / count.clip(1), np.nan)
