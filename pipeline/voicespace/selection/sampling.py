"""Random lists, uniform over those that the constraints allow.

How many to take from each cell is drawn first, and then who. With one column or none that is exact.
So it is with several that chance often meets. Otherwise the counts come from a Markov chain, and are
uniform only in the long run.
"""

import numpy as np
from scipy.special import gammaln, logsumexp

from voicespace.acoustics.arrays import Floats, Integers, kernel, starts_of
from voicespace.selection.constraints import Cells, Constraints

_PILOT_DRAWS = 500
# Rejection is used while a list that passes costs no more than this many cells' draws.
_CELLS_A_LIST = 300
_STEPS_A_DRAW = 64
_BURN_IN_STEPS_A_CELL = 1000


def random_lists(constraints: Constraints, count: int, rng: np.random.Generator) -> Integers:
    """Shape (count, n)."""
    cells, start = constraints.cells, constraints.feasible_counts
    assert start is not None
    lists = np.empty((count, constraints.n), np.int32)
    lists[:, cells.wanted :] = np.flatnonzero(constraints.required)
    if cells.wanted:
        if len(constraints.columns) <= 1:
            counts = _stratified(cells, count, rng)
        elif len(_met_by_chance(cells, _PILOT_DRAWS, rng)) * _CELLS_A_LIST >= _PILOT_DRAWS * len(cells.size):
            counts = _met_by_chance(cells, count, rng)
            while len(counts) < count:
                counts = np.concatenate([counts, _met_by_chance(cells, count, rng)])
        else:
            problem = cells.size, cells.group, cells.low, cells.high, _moved(cells)
            counts = _chain(start.copy(), *problem, count, rng)
        _draw(counts, cells.speakers.astype(np.int32), starts_of(cells.size), cells.size, lists, rng)
    return lists


def _stratified(cells: Cells, count: int, rng: np.random.Generator) -> Integers:
    """Counts with the probability of the number of lists that have them."""
    totals = np.arange(cells.wanted + 1)[:, None]
    # ways[t] is the log of the number of ways to take t from the cells so far.
    ways: Floats = np.where(totals[:, 0] == 0, 0.0, -np.inf)
    steps = []
    for size, (group,) in zip(cells.size, cells.group, strict=True):
        k = np.arange(cells.low[group], min(cells.high[group], size, cells.wanted) + 1)
        choose = gammaln(size + 1) - gammaln(k + 1) - gammaln(size - k + 1)
        joint = np.where(totals >= k, choose + ways[totals - k], -np.inf)
        ways = logsumexp(joint, axis=1)
        steps.append((k, joint, ways))
    counts = np.empty((count, len(steps)), np.int16)
    left = np.full(count, cells.wanted)
    for cell, (k, joint, ways) in reversed(list(enumerate(steps))):
        for total in np.unique(left):
            rows = left == total
            counts[rows, cell] = rng.choice(k, rows.sum(), p=np.exp(joint[total] - ways[total]))
        left -= counts[:, cell]
    return counts


def _met_by_chance(cells: Cells, tries: int, rng: np.random.Generator) -> Integers:
    """The counts of those unconstrained draws that happen to meet every quota."""
    counts = rng.multivariate_hypergeometric(cells.size, cells.wanted, tries).astype(np.int16)
    totals = counts @ np.eye(len(cells.low), dtype=np.float32)[cells.group].sum(axis=1)
    return counts[np.all((cells.low <= totals) & (totals <= cells.high), axis=1)]


def _moved(cells: Cells) -> Integers:
    """The cell that is like a given one but for being in a given group, or -1. Shape (cells, groups)."""
    moved = np.full((len(cells.size), len(cells.low)), -1, np.int32)
    for column in range(cells.group.shape[1]):
        kin = np.unique(np.delete(cells.group, column, axis=1), axis=0, return_inverse=True)[1].ravel()
        among_kin = np.full_like(moved, -1)
        among_kin[kin, cells.group[:, column]] = np.arange(len(kin))
        moved = np.maximum(moved, among_kin[kin])
    return moved


@kernel
def _chain(
    taken: Integers,
    size: Integers,
    group: Integers,
    low: Integers,
    high: Integers,
    moved: Integers,
    draws: int,
    rng: np.random.Generator,
) -> Integers:
    """Metropolis steps on the counts. Each proposal is as likely as its reverse."""
    cells, columns = group.shape
    totals = np.zeros(len(low), np.int64)
    for cell in range(cells):
        for g in group[cell]:
            totals[g] += taken[cell]
    counts = np.empty((draws, cells), np.int16)
    path = np.empty(16, np.int64)  # Cells to take one from and to give one to, in turn.
    burn_in = _BURN_IN_STEPS_A_CELL * cells // _STEPS_A_DRAW
    for draw in range(-burn_in, draws):
        for _ in range(_STEPS_A_DRAW):
            a, b, kind = int(rng.random() * cells), int(rng.random() * cells), rng.random()
            column = int(kind * 1024 * columns) % columns
            if kind < 0.5:
                # Two members trade groups in one column, which keeps every total.
                path[0], path[1] = a, moved[a, group[b, column]]
                path[2], path[3], length = b, moved[b, group[a, column]], 4
            elif kind < 0.75:
                path[0], path[1], length = a, moved[a, group[b, column]], 2
            else:
                # Any few swaps at once, so that every allowed list can be reached.
                path[0], path[1], length = a, b, 2
                while length < len(path) and rng.random() < 0.5:
                    path[length], path[length + 1] = int(rng.random() * cells), int(rng.random() * cells)
                    length += 2
            odds, done = 1.0, 0
            while done < length and path[done] >= 0 and odds > 0:
                cell, sign = path[done], done % 2 * 2 - 1
                have, spare = taken[cell], size[cell] - taken[cell]
                odds *= spare / (have + 1) if sign > 0 else have / (spare + 1)
                taken[cell] += sign
                for c in range(columns):
                    totals[group[cell, c]] += sign
                done += 1
            accept = done == length and rng.random() < odds
            for step in range(done if accept else 0):
                for c in range(columns):
                    g = group[path[step], c]
                    accept &= low[g] <= totals[g] <= high[g]
            for step in range(0 if accept else done):
                taken[path[step]] -= step % 2 * 2 - 1
                for c in range(columns):
                    totals[group[path[step], c]] -= step % 2 * 2 - 1
        for cell in range(cells):
            counts[max(draw, 0), cell] = taken[cell]
    return counts


@kernel
def _draw(
    counts: Integers,
    speakers: Integers,
    start: Integers,
    size: Integers,
    lists: Integers,
    rng: np.random.Generator,
) -> None:
    """A partial shuffle within each cell."""
    for row in range(len(lists)):
        filled = 0
        for cell in range(len(size)):
            for k in range(counts[row, cell]):
                here = start[cell] + k
                there = here + int(rng.random() * (size[cell] - k))
                speakers[here], speakers[there] = speakers[there], speakers[here]
                lists[row, filled] = speakers[here]
                filled += 1
