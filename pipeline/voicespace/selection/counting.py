"""Count the allowed lists, one cell after another, so that they can be drawn exactly.

A state is all that the later cells need to know of the earlier ones: how many were taken, what they
cost, and the counts of the groups that are not yet complete.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from voicespace.acoustics.arrays import Floats, Integers, kernel, starts_of
from voicespace.selection.constraints import Cells

# Counting is given up once the steps of all the cells would hold more numbers than this.
_MOST_NUMBERS = 2e7


class Census(NamedTuple):
    """The steps between states. A step takes some speakers from one cell.

    The steps into state s run from `first[s]` to `first[s + 1]`. `odds` sums to 1 along them, each
    in proportion to the lists that come that way. State 0 is the start, and the last one is the end.
    """

    first: Integers
    source: Integers
    cell: Integers
    taken: Integers
    odds: Floats


def census(cells: Cells) -> Census | None:
    """None if there are too many states."""
    # The last column counts everyone. Cells of one group of the finest column come together.
    everyone = len(cells.low)
    group = np.column_stack([cells.group, np.full(len(cells.size), everyone)])
    low, high = np.append(cells.low, cells.wanted), np.append(cells.high, cells.wanted)
    fineness = np.argsort([len(np.unique(column)) for column in cells.group.T], kind="stable")
    order = np.lexsort(cells.group.T[fineness]).tolist()
    to_come = np.bincount(group.ravel(), cells.size.repeat(group.shape[1]), len(low)).astype(np.int64)
    # States are told apart by a 64-bit hash.
    mixing = np.random.default_rng(0).integers(2**63, size=len(low)) | 1

    counts, spent, log_ways = np.zeros((1, len(low)), np.int16), np.zeros(1), np.zeros(1)
    layers, states_before, numbers = [], 0, 0
    for cell in order:
        own, size, fee = group[cell], cells.size[cell], cells.fee[cell]
        to_come[own] -= size
        least = np.maximum((low[own] - to_come[own] - counts[:, own]).max(axis=1), 0)
        most = np.minimum((high[own] - counts[:, own]).min(axis=1), size)
        if fee:
            most = np.minimum(most, np.minimum((cells.limit - spent) / fee, size).astype(np.int64))
        choices = np.maximum(most - least + 1, 0)
        if (numbers := numbers + choices.sum() * (len(low) + 20)) > _MOST_NUMBERS or not choices.any():
            return None
        source = np.arange(len(counts)).repeat(choices)
        taken = np.arange(len(source)) - (starts_of(choices) - least)[source]
        counts, spent = counts[source], (spent[source] + taken * fee) * (cell != order[-1])
        counts[:, own] += taken[:, None].astype(np.int16)
        counts[:, own[to_come[own] == 0]] = 0
        log_ways = log_ways[source] - gammaln(taken + 1) - gammaln(size - taken + 1)

        state = counts @ mixing + spent.round(12).view(np.int64)
        by_state = np.argsort(state, kind="stable")
        _, first, steps = np.unique(state[by_state], return_index=True, return_counts=True)
        merged = np.logaddexp.reduceat(log_ways[by_state], first)
        odds = np.exp(log_ways[by_state] - merged.repeat(steps))
        layers.append(
            (steps, states_before + source[by_state], np.full(len(odds), cell), taken[by_state], odds)
        )
        states_before += len(choices)
        counts, spent, log_ways = counts[by_state[first]], spent[by_state[first]], merged
    if not layers:
        return None
    steps, *rest = map(np.concatenate, zip(*layers, strict=True))
    return Census(np.concatenate([[0, 0], np.cumsum(steps)]), *rest)


def cells_of_members(counted: Census, wanted: int, count: int, rng: np.random.Generator) -> Integers:
    """For each of `count` uniform lists, the cell of each member."""
    return _walk_back(*counted, np.empty((count, wanted), np.int32), rng)


@kernel
def _walk_back(
    first: Integers,
    source: Integers,
    cell: Integers,
    taken: Integers,
    odds: Floats,
    drawn: Integers,
    rng: np.random.Generator,
) -> Integers:
    for row in range(len(drawn)):
        state, filled = len(first) - 2, 0
        while state:
            step, luck = first[state], rng.random()
            while step < first[state + 1] - 1 and luck >= odds[step]:
                luck -= odds[step]
                step += 1
            for _ in range(taken[step]):
                drawn[row, filled] = cell[step]
                filled += 1
            state = source[step]
    return drawn
