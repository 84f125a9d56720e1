"""How far the panels of a split are from the pool, beside random splits into panels of the same sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from voicespace.acoustics.arrays import Floats, Integers


class SplitUnits(NamedTuple):
    """What a split deals out to its panels: whole speakers as a rule, or else single takes.

    Attributes:
        panel: The number of each unit's panel.
        speaker: The row of each unit's speaker in `voices`.
        voices: A vector of unit length for each speaker, or zeros.
        tallies: For each column to compare, how much each unit has of each class.
    """

    panel: Integers
    speaker: Integers
    voices: Floats
    tallies: Sequence[sparse.csr_array]

    def distances(self, panel: Integers) -> Floats:
        """Each panel's distance from the pool, if the units were in these. Shape (1 + columns, panels).

        The first row is for voices: the distance between the mean vectors. The others are the share of the
        panel that would have to change class to match the pool (total variation).
        """
        ones = np.ones(len(panel), np.float32)
        heard = sparse.csr_array((ones, (panel, self.speaker)), (panel.max() + 1, len(self.voices)))
        rows = [np.linalg.norm(_offsets(heard @ self.voices, np.bincount(panel)), axis=1)]
        inside = sparse.csr_array((ones, (panel, np.arange(len(panel)))))
        for tally in self.tallies:
            counts = (inside @ tally).toarray()
            rows.append(np.abs(_offsets(counts, counts.sum(axis=1))).sum(axis=1) / 2)
        return np.array(rows)

    def random_distances(self, draws: int, rng: np.random.Generator) -> Floats:
        """`distances` for so many random splits, along the first axis."""
        return np.array([self.distances(rng.permutation(self.panel)) for _ in range(draws)])


def _offsets(sums: Floats, sizes: Floats | Integers) -> Floats:
    """Each panel's mean, less the pool's. It is 0 for a panel of which nothing is known."""
    means = sums / sizes.clip(1)[:, None] - sums.sum(axis=0) / max(sizes.sum(), 1)
    return np.asarray(means * (sizes > 0)[:, None])
