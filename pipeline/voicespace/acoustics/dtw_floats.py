"""DTW on float32 differences: slower than on int16 products, but exact however near two frames are."""

from typing import Any

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel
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

Ragged = tuple[Floats, Integers, Integers]


def fill_in(costs: Floats, a: Ragged, b: Ragged) -> None:
    """Compute the costs that are NaN. Each side is frames, and each take's start and count in them."""
    frames, _, count = b
    # Sorted by length, so that the lanes of one vector finish together.
    order, width = np.argsort(count, kind="stable"), int(count.max()) + 1
    _fill_in(costs, a, b, order, aligned(width * frames.shape[1] * LANES), aligned(width * LANES))


@kernel
def _fill_in(costs: Floats, a: Ragged, b: Ragged, order: Integers, packed: Floats, previous: Floats) -> None:
    (x, x_start, x_count), (y, y_start, y_count) = a, b
    dims, wanted = x.shape[1], np.empty_like(order)
    for row, n in enumerate(x_count):
        own, found = x[x_start[row] : x_start[row] + n], 0
        for take in order:
            if np.isnan(costs[row, take]):
                if y_count[take] == n and (own == y[y_start[take] : y_start[take] + n]).all():
                    costs[row, take] = 0
                else:
                    wanted[found] = take
                    found += 1
        for first in range(0, found, LANES):
            group = wanted[first : min(first + LANES, found)]
            width = (y_count[group[-1]] + 1) // 2 * 2
            packed[: width * dims * LANES] = 0
            for lane, take in enumerate(group):
                for j in range(y_count[take]):
                    for k in range(dims):
                        packed[(j * dims + k) * LANES + lane] = y[y_start[take] + j, k]
            _align(own, packed, width, previous)
            for lane, take in enumerate(group):
                costs[row, take] = previous[(y_count[take] - 1) * LANES + lane] / np.float32(
                    n + y_count[take]
                )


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
