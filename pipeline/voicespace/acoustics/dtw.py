"""DTW costs between many takes.

The frame cost is Euclidean. Steps (1,0), (0,1) and (1,1) weigh 1, 1 and 2, the first cell weighs 2,
there is no band, and the total is divided by n + m (Sakoe and Chiba's symmetric form).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, starts_of
from voicespace.acoustics.dtw_floats import Ragged, fill_in
from voicespace.acoustics.dtw_integers import COEFFICIENTS, Rounded, quick_costs, rounded

# Three minutes. Tracing the best path between two such takes needs 324 MB.
MAX_FRAMES = 18_000


@dataclass(frozen=True)
class Takes:
    """Takes of unequal length: each is `count` rows of `frames` from its `start`.

    They are prepared for the kernel on first use: reuse a `Takes`, and leave its frames unchanged.
    """

    frames: Floats
    start: Integers
    count: Integers

    @classmethod
    def of(cls, takes: Sequence[Floats]) -> "Takes":
        counts = np.array([len(take) for take in takes], dtype=np.int64)
        return cls(np.concatenate(takes, dtype=np.float32), starts_of(counts), counts)

    @cached_property
    def _exact(self) -> Ragged:
        start, count = (np.ascontiguousarray(each, np.int64) for each in (self.start, self.count))
        if count.min() < 1 or start.min() < 0 or (start + count).max() > len(self.frames):
            raise ValueError("Takes need at least one frame each, and must lie within their frames.")
        return np.ascontiguousarray(self.frames, np.float32), start, count

    @cached_property
    def _rounded(self) -> Rounded:
        return rounded(*self._exact)


def dtw_costs(a: Takes, b: Takes | None = None) -> Floats:
    """The cost of each take of `a` against each of `b`, or against each other. Shape (a, b).

    Costs are within 1e-4 of exact arithmetic's, relatively, and identical takes cost exactly 0. A cost's
    bits depend on its two takes alone: not on their sides, nor on the other takes in the call.
    """
    others = a if b is None else b
    if a.frames.shape[1] != others.frames.shape[1]:
        raise ValueError("Takes need equally many coefficients.")
    if a.frames.shape[1] <= COEFFICIENTS:
        costs = quick_costs(a._rounded, None if b is None else b._rounded)
    else:
        costs = np.full((len(a.count), len(others.count)), np.nan, np.float32)
        costs = np.triu(costs, 1) if b is None else costs
    if np.isnan(costs).any():
        fill_in(costs, a._exact, others._exact)
    return costs + costs.T if b is None else costs
