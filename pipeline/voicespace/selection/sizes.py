"""The size of a list, where a budget or the constraints decide it."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from voicespace.acoustics.arrays import Floats, stream
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals import Goal
from voicespace.selection.quality import SpeakerPool

# The constraints on lists of n, or with a second size on lists of any size from that one to n.
Sized = Callable[[int, int | None], Constraints]

_ALL_TRIED, _GRID = 12, 4
_EFFORT = 0.1


def possible_sizes(constraints_at: Sized, most: int) -> range:
    """No list has a size outside this range, and some list has its last. Empty if there is no list."""
    sizes = range(1, most + 1)
    largest = bisect_left(sizes, True, key=lambda n: not constraints_at(most, n).can_be_met)
    while largest and not constraints_at(largest, None).can_be_met:
        largest -= 1
    return sizes[bisect_left(sizes[:largest], True, key=lambda n: constraints_at(n, 1).can_be_met) : largest]


def best_size(
    goal: Goal,
    pool: SpeakerPool,
    scale: Floats,
    constraints_at: Sized,
    sizes: range,
    seed: int,
    held: int = 0,
) -> int:
    """The size with the best list, and of two that tie the one `held` so far, or else the smaller.

    More speakers means cheaper ones, so the largest list need not be the best. Where the sizes are many,
    a grid of them closes in on the best.
    """
    reached: dict[int, float] = {}
    while len(sizes) > 1:
        step = 1 if len(sizes) <= _ALL_TRIED else -(-len(sizes) // _GRID)
        for n in sizes[::-step]:
            if n not in reached and (constraints := constraints_at(n, None)).can_be_met:
                members = goal.solve(pool, scale, constraints, stream(seed, "size", n), _EFFORT).members
                reached[n] = float(goal.objective(scale, goal.measure(pool, np.array([members])))[0])
        best = min(sorted(reached), key=lambda n: (reached[n], n != held))
        if step <= max(1, best // 100):
            return best
        sizes = range(max(sizes.start, best - step + 1), min(sizes.stop, best + step))
    return sizes[0]
