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
        found = _trace(a, b, is_last)
        # The second half of a window's path is only there to steer the first.
        found += [[i], [j]]
        steps.append(found if is_last else found[:, : found.shape[1] // 2])
        i, j = found[:, found.shape[1] // 2].tolist()
    rows, columns = np.hstack(steps)
    return Path(rows, columns, np.linalg.norm(np.subtract(x[rows], y[columns], dtype=np.float64), axis=1))


def _trace(x: Floats, y: Floats, to_corner: bool) -> Integers:
    """Return a path's rows and columns. It ends at the far corner, or else where its mean cost is least."""
    n, m = len(x), len(y)
    steps, total, at_edge = np.empty((n, m), np.int8), np.full(m, np.inf), np.empty(n)
    x, y = np.array(x, np.float64, order="C"), np.array(y.T, np.float64, order="C")
    _accumulate(x, y, np.empty(m), steps, total, at_edge)
    i, j = n - 1, m - 1
    if not to_corner:
        end = int(np.append(at_edge / (np.arange(n) + m + 1), total / (np.arange(m) + n + 1)).argmin())
        i, j = (end, j) if end < n else (i, end - n)
    path = np.empty((2, n + m), np.int64)
    return path[:, _walk_back(steps, i, j, path) :]


@kernel
def _accumulate(x: Floats, y: Floats, cost: Floats, steps: Integers, total: Floats, at_edge: Floats) -> None:
    """Find each cell's best step, and the accumulated costs of the last row and of the last column."""
    n, m = steps.shape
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


@kernel
def _walk_back(steps: Integers, i: int, j: int, path: Integers) -> int:
    """Fill `path` from its end with the cells that lead to (i, j), and return where they start."""
    k: int = path.shape[1]
    while i >= 0 and j >= 0:
        k -= 1
        path[0, k], path[1, k] = i, j
        i, j = i - (steps[i, j] != 2), j - (steps[i, j] != 1)
    return k
