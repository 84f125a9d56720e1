"""The DTW path between two takes, under the steps and weights of `dtw`."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel
from voicespace.acoustics.dtw import MAX_FRAMES

_LONGEST_WINDOW = 4096


class Path(NamedTuple):
    """Frame `rows[k]` of the first take meets frame `columns[k]` of the second, `distances[k]` away."""

    rows: Integers
    columns: Integers
    distances: Floats

    def nearest(self) -> Integers:
        """For each frame of the first take, the nearest of the frames that the path joins to it."""
        order = np.lexsort((self.distances, self.rows))
        return self.columns[order[np.diff(self.rows[order], prepend=-1) > 0]]


def warping_path(x: Floats, y: Floats, *, whole: int = MAX_FRAMES) -> Path:
    """Align takes of shapes (n, coefficients) and (m, coefficients).

    The path is the best one for takes of up to `whole` frames. Longer ones are aligned a window at a time,
    in linear time and memory. That path is lost after a skip of over a third of a window or so.
    """
    if not len(x) or not len(y) or x.shape[1] != y.shape[1]:
        raise ValueError("Takes need at least one frame each, and equally many coefficients.")
    window = whole if max(len(x), len(y)) <= whole else min(whole, _LONGEST_WINDOW)
    steps, i, j, is_last = [], 0, 0, False
    while not is_last:
        # Once one take's end is in the window, the other's rest is taken whole.
        is_last = min(len(x) - i, len(y) - j) <= window
        a, b = (x[i:], y[j:]) if is_last else (x[i : i + window], y[j : j + window])
        found = np.array(
            _trace(np.array(a, np.float64, order="C"), np.array(b.T, np.float64, order="C"), is_last)
        )
        # The second half of a window's path is only there to steer the first.
        found += [[i], [j]]
        steps.append(found if is_last else found[:, : found.shape[1] // 2])
        i, j = found[:, found.shape[1] // 2].tolist()
    rows, columns = np.hstack(steps)
    return Path(rows, columns, np.linalg.norm(np.subtract(x[rows], y[columns], dtype=np.float64), axis=1))


@kernel
def _trace(x: Floats, y: Floats, to_corner: bool) -> tuple[Integers, Integers]:
    """The path ends at the far corner, or else wherever on the far edges its mean cost is least."""
    n, m = len(x), y.shape[1]
    steps = np.empty((n, m), np.int8)
    total, cost, at_edge = np.full(m, np.inf), np.empty(m), np.empty(n)
    for i in range(n):
        cost[:] = 0.0
        for k in range(len(y)):
            value, row = x[i, k], y[k]
            for j in range(m):
                cost[j] += (value - row[j]) ** 2
        for j in range(m):
            cost[j] = np.sqrt(cost[j])
        corner, left = 0.0 if i == 0 else np.inf, np.inf
        for j in range(m):
            diagonal, above = corner + cost[j], total[j]
            best = min(diagonal, above)
            steps[i, j] = 2 if left < best else 1 if above < diagonal else 0
            corner, left = above, min(best, left) + cost[j]
            total[j] = left
        at_edge[i] = left
    rows, columns = np.empty(n + m, np.int64), np.empty(n + m, np.int64)
    i, j, k = n - 1, m - 1, n + m
    if not to_corner:
        end = np.concatenate((at_edge / (np.arange(n) + m + 1), total / (np.arange(m) + n + 1))).argmin()
        i, j = (int(end), j) if end < n else (i, int(end) - n)
    while i >= 0 and j >= 0:
        k -= 1
        rows[k], columns[k] = i, j
        i, j = i - (steps[i, j] != 2), j - (steps[i, j] != 1)
    return rows[k:], columns[k:]
