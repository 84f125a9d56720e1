"""DTW on float32 differences: slower than on int16 products, but exact however near two frames are."""

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel, pieces

Ragged = tuple[Floats, Integers, Integers]

# One alignment is serial, so this many run side by side, and the compiler vectorises across them.
_WIDTH = 16


def fill_in(costs: Floats, a: Ragged, b: Ragged) -> None:
    """Compute the costs that are NaN. Each side is frames, and each take's start and count in them."""
    (x, x_start, x_count), (y, y_start, y_count) = a, b
    # Sorted by length, so that the lanes of one vector finish together.
    order = np.argsort(y_count, kind="stable")
    for row in np.flatnonzero(np.isnan(costs).any(axis=1)):
        own = x[x_start[row] :][: x_count[row]]
        for take in np.flatnonzero(np.isnan(costs[row]) & (y_count == len(own))):
            if np.array_equal(own, y[y_start[take] :][: len(own)]):
                costs[row, take] = 0
        for group in pieces(order[np.isnan(costs[row, order])], _WIDTH):
            costs[row, group] = _costs(own, y, y_start[group], y_count[group])


def _costs(x: Floats, frames: Floats, start: Integers, count: Integers) -> Floats:
    """Return the costs of `x` against up to `_WIDTH` takes, of which the last is the longest."""
    lanes = np.arange(_WIDTH) % len(count)
    rows = start[lanes] + np.minimum(np.arange(count[-1])[:, None], count[lanes] - 1)
    totals = np.full((2, count[-1] + 1, _WIDTH), np.inf, np.float32)
    totals[0, 0] = 0
    packed = frames.take(rows.ravel(), axis=0).T.copy()
    _align(x.copy(), packed, np.zeros(rows.size, np.float32), totals.reshape(2, -1))
    return np.asarray(totals[len(x) % 2, count, lanes[: len(count)]] / (len(x) + count))


@kernel
def _align(x: Floats, y: Floats, cost: Floats, totals: Floats) -> None:
    """Accumulate costs in the two rows of `totals` by turns. A row of `y` is one coefficient, interleaved."""
    for i in range(len(x)):
        before, now = totals[i % 2], totals[1 - i % 2]
        for k in range(len(y)):
            value, others = x[i, k], y[k]
            for c in range(len(cost)):
                cost[c] += (value - others[c]) * (value - others[c])
        for c in range(len(cost)):
            cost[c] = np.sqrt(cost[c])
        for c in range(len(cost)):
            now[c + _WIDTH] = min(min(before[c] + cost[c], before[c + _WIDTH]), now[c]) + cost[c]
        cost[:] = 0
        before[:_WIDTH] = np.inf
