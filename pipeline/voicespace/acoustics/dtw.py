"""DTW costs between many takes, sixteen alignments at a time.

The frame cost is Euclidean. Steps (1,0), (0,1) and (1,1) weigh 1, 1 and 2, the first cell weighs 2,
there is no band, and the total is divided by n + m (Sakoe and Chiba's symmetric form).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel, starts_of
from voicespace.acoustics.lanes import (
    LANES,
    add,
    aligned,
    load,
    minimum,
    multiply_add,
    splat,
    spread,
    square_root,
    store,
    subtract,
)

# Three minutes. Tracing one path back then takes 324 MB.
MAX_FRAMES = 18_000


@dataclass(frozen=True)
class Takes:
    """Takes of unequal length: each is `count` rows of `frames` from its `start`."""

    frames: Floats
    start: Integers
    count: Integers

    @classmethod
    def of(cls, takes: Sequence[Floats]) -> "Takes":
        counts = np.array([len(take) for take in takes], dtype=np.int64)
        return cls(np.concatenate(takes, dtype=np.float32), starts_of(counts), counts)


def dtw_costs(a: Takes, b: Takes | None = None) -> Floats:
    """The cost of each take of `a` against each of `b`, or against each other. Shape (a, b)."""
    others = a if b is None else b
    if a.frames.shape[1] != others.frames.shape[1] or min(a.count.min(), others.count.min()) < 1:
        raise ValueError("Takes need at least one frame each, and equally many coefficients.")
    # Sorted by length, so that the lanes of one vector finish together.
    order = np.argsort(others.count, kind="stable")
    rows = order if b is None else np.arange(len(a.count))
    width = int(others.count.max()) + 1
    packed, previous = aligned(width * a.frames.shape[1] * LANES), aligned(width * LANES)
    costs = np.zeros((len(rows), len(order)), dtype=np.float32)
    x, y = (a.frames, a.start, a.count, rows), (others.frames, others.start, others.count, order)
    _all_pairs(*x, *y, b is None, packed, previous, costs)
    return np.maximum(costs, costs.T) if b is None else costs


@kernel
def _all_pairs(
    x: Floats,
    x_start: Integers,
    x_count: Integers,
    rows: Integers,
    y: Floats,
    y_start: Integers,
    y_count: Integers,
    order: Integers,
    triangle: bool,
    packed: Floats,
    previous: Floats,
    costs: Floats,
) -> None:
    dims = x.shape[1]
    for first in range(0, len(order), LANES):
        group = order[first : first + LANES]
        width = (y_count[group[-1]] + 1) // 2 * 2
        packed[: width * dims * LANES] = 0
        for lane, take in enumerate(group):
            for j in range(y_count[take]):
                for k in range(dims):
                    packed[(j * dims + k) * LANES + lane] = y[y_start[take] + j, k]
        for row in rows[: first + len(group) if triangle else len(rows)]:
            _align(x[x_start[row] : x_start[row] + x_count[row]], packed, width, previous)
            for lane, take in enumerate(group):
                total = previous[(y_count[take] - 1) * LANES + lane]
                costs[row, take] = total / np.float32(x_count[row] + y_count[take])


@kernel
def _align(x: Floats, packed: Floats, width: int, previous: Floats) -> None:
    """Leave in `previous` the last row of accumulated costs of `x` against each lane of `packed`.

    Four rows and two columns are done at once: eight independent sums hide the latency of the
    multiply-adds, and each value loaded serves two or four cells.
    """
    n, dims = x.shape
    zero, far = splat(0.0), splat(np.inf)
    previous[: width * LANES] = np.inf
    for i in range(0, n, 4):
        # Past the end the last frame is repeated, and the row that counts is picked out below.
        last = min(n - 1 - i, 3)
        x0, x1, x2, x3 = i * dims, (i + min(1, last)) * dims, (i + min(2, last)) * dims, (i + last) * dims
        corner = zero if i == 0 else far
        left = (far, far, far, far)
        for j in range(0, width, 2):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
            for k in range(dims):
                ya, yb = load(packed, (j * dims + k) * LANES), load(packed, (j * dims + dims + k) * LANES)
                a0, b0 = _square_differences(spread(x, x0 + k), ya, yb, a0, b0)
                a1, b1 = _square_differences(spread(x, x1 + k), ya, yb, a1, b1)
                a2, b2 = _square_differences(spread(x, x2 + k), ya, yb, a2, b2)
                a3, b3 = _square_differences(spread(x, x3 + k), ya, yb, a3, b3)
            above_a, above_b = load(previous, j * LANES), load(previous, (j + 1) * LANES)
            middle = _column(a0, a1, a2, a3, corner, above_a, left)
            left = _column(b0, b1, b2, b3, above_a, above_b, middle)
            corner = above_b
            store(previous, j * LANES, _pick(middle, last))
            store(previous, (j + 1) * LANES, _pick(left, last))


@kernel
def _square_differences(x: Any, ya: Any, yb: Any, a: Any, b: Any) -> Any:
    da, db = subtract(x, ya), subtract(x, yb)
    return multiply_add(da, da, a), multiply_add(db, db, b)


@kernel
def _column(s0: Any, s1: Any, s2: Any, s3: Any, corner: Any, above: Any, left: Any) -> Any:
    d0 = _cell(s0, corner, above, left[0])
    d1 = _cell(s1, left[0], d0, left[1])
    d2 = _cell(s2, left[1], d1, left[2])
    return d0, d1, d2, _cell(s3, left[2], d2, left[3])


@kernel
def _cell(squared: Any, diagonal: Any, above: Any, left: Any) -> Any:
    cost = square_root(squared)
    return add(minimum(minimum(add(diagonal, cost), left), above), cost)


@kernel
def _pick(column: Any, row: int) -> Any:
    return column[3] if row == 3 else column[2] if row == 2 else column[1] if row == 1 else column[0]
