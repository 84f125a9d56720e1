"""Random lists, uniform over those that the constraints allow.

Where the allowed lists can be counted, draws are exact and independent. Elsewhere they come from a
Markov chain.
"""

import numpy as np

from voicespace.acoustics.arrays import Integers, kernel, starts_of
from voicespace.selection import chain, counting
from voicespace.selection.constraints import Constraints


class Sampler:
    def __init__(self, constraints: Constraints) -> None:
        self.constraints = constraints
        self._census = counting.census(constraints.cells)

    def lists(self, count: int, rng: np.random.Generator) -> Integers:
        """Shape (count, n)."""
        constraints, cells = self.constraints, self.constraints.cells
        lists = np.empty((count, constraints.n), np.int32)
        lists[:, cells.wanted :] = np.flatnonzero(constraints.required)
        if not cells.wanted:
            return lists
        if self._census is None:
            drawn = chain.cells_of_members(cells, constraints.some_list(rng)[-cells.wanted :], count, rng)
        else:
            drawn = counting.cells_of_members(self._census, cells.wanted, count, rng)
        _fill(drawn, cells.speakers.copy(), starts_of(cells.size), cells.size, lists, rng)
        return lists


@kernel
def _fill(
    drawn: Integers,
    speakers: Integers,
    start: Integers,
    size: Integers,
    lists: Integers,
    rng: np.random.Generator,
) -> None:
    """Give each place on each list to another speaker of its cell, by a partial shuffle of the cell."""
    taken = np.zeros(len(size), np.int64)
    for row in range(len(drawn)):
        for place, cell in enumerate(drawn[row]):
            here = start[cell] + taken[cell]
            there = here + int(rng.random() * (size[cell] - taken[cell]))
            speakers[here], speakers[there] = speakers[there], speakers[here]
            lists[row, place] = speakers[here]
            taken[cell] += 1
        for cell in drawn[row]:
            taken[cell] = 0
