"""The DTW path between two takes, under the steps and weights of `dtw`."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel


class Path(NamedTuple):
    """Frame `rows[k]` of the first take meets frame `columns[k]` of the second, `distances[k]` away."""

    rows: Integers
    columns: Integers
    distances: Floats

    def nearest(self) -> Integers:
        """For each frame of the first take, the nearest of the frames that the path joins to it."""
        order = np.lexsort((self.distances, self.rows))
        return self.columns[order[np.diff(self.rows[order], prepend=-1) > 0]]


def warping_path(x: Floats, y: Floats) -> Path:
    """Align takes of shapes (n, coefficients) and (m, coefficients)."""
    if not len(x) or not len(y) or x.shape[1] != y.shape[1]:
        raise ValueError("Takes need at least one frame each, and equally many coefficients.")
    rows, columns = _trace(np.array(x, np.float64, order="C"), np.array(y.T, np.float64, order="C"))
    return Path(rows, columns, np.linalg.norm(np.subtract(x[rows], y[columns], dtype=np.float64), axis=1))


@kernel
def _trace(x: Floats, y: Floats) -> tuple[Integers, Integers]:
    n, m = len(x), y.shape[1]
    steps = np.empty((n, m), np.int8)
    total, cost = np.full(m, np.inf), np.empty(m)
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
    rows, columns = np.empty(n + m, np.int64), np.empty(n + m, np.int64)
    i, j, k = n - 1, m - 1, n + m
    while i >= 0 and j >= 0:
        k -= 1
        rows[k], columns[k] = i, j
        i, j = i - (steps[i, j] != 2), j - (steps[i, j] != 1)
    return rows[k:], columns[k:]
