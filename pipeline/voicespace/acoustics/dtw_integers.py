"""DTW on frames rounded to int16, for each pair of takes on which that is accurate enough.

A squared distance is ‖x‖² + ‖y‖² − 2 x·y, and processors multiply int16 two at a time, so it takes
7 multiplications where differences take 26 operations. Each take is rounded to a step of its own, so no value
is out of range, and no take affects another pair's cost.
"""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel, subkernel
from voicespace.acoustics.lanes import aligned
from voicespace.acoustics.strips import FEW_PAIRS, NORM, ODD_ONE, PAIRS, ROWS, WIDTH, WORDS, sweep

COEFFICIENTS = 2 * PAIRS + 1
TOLERANCE = 1e-4

# The norm of a take's largest frame, in steps. Its coefficients then fit int16, and its products int32.
_STEPS = 32_760
# The error of a squared distance in float32, as a share of ‖x‖² + ‖y‖².
_CANCELLATION = 2.0**-23
# Frames of padding are infinitely far from all others.
_INFINITY = int(np.array(np.inf, np.float32).view(np.int32))


class Rounded(NamedTuple):
    """Takes as `sweep` reads them. Each is padded in front to whole strips, and ends before `end`."""

    words: Integers
    end: Integers
    length: Integers
    step: Floats
    # The standard deviation that rounding the take adds to a cost.
    noise: Floats
    coefficients: int


def rounded(frames: Floats, start: Integers, count: Integers) -> Rounded:
    """Round takes of at most `COEFFICIENTS` coefficients."""
    end = np.cumsum(-(-count // ROWS) * ROWS)
    words, step, noise = np.zeros((end[-1], WORDS), np.int32), np.empty(len(end)), np.empty(len(end))
    words[:, NORM] = _INFINITY
    own, drift = np.zeros((count.max(), COEFFICIENTS), np.float32), np.empty(2 * PAIRS)
    _round(frames, start, count, end, own, drift, words.view(np.int16), words.view(np.float32), step, noise)
    return Rounded(words, end, count, step, noise, frames.shape[1])


def quick_costs(a: Rounded, b: Rounded | None) -> Floats:
    """The costs, with NaN where they might be off by `TOLERANCE`. Shape (a, b).

    Without `b`, each pair of `a` has its cost on one side of the diagonal, and 0 on the other.
    """
    if b is not None and _padded_cells(b, a) < _padded_cells(a, b):
        return np.ascontiguousarray(quick_costs(b, a).T)
    lanes = a if b is None else b
    # Sorted by length, so that the lanes of one vector finish together.
    order = np.argsort(lanes.length, kind="stable")
    rows = order if b is None else np.arange(len(a.length))
    columns = int(lanes.length[order[-1]]) + 1
    packed = aligned(columns * WORDS * WIDTH).view(np.int32).reshape(columns, WORDS, WIDTH)
    totals, room = aligned(columns * WIDTH), aligned(ROWS * WORDS * WIDTH)
    costs = np.zeros((len(rows), len(order)), np.float32)
    scale, nearest = np.zeros(WIDTH, np.float32), np.empty(WIDTH, np.float32)
    _all_pairs(a, rows, lanes, order, b is None, packed, totals, room, scale, nearest, costs)
    return costs


def _padded_cells(rows: Rounded, lanes: Rounded) -> int:
    return len(rows.words) * int(np.sort(lanes.length)[::-WIDTH].sum())


@kernel
def _round(
    frames: Floats,
    start: Integers,
    count: Integers,
    end: Integers,
    own: Floats,
    drift: Floats,
    shorts: Integers,
    floats: Floats,
    step: Floats,
    noise: Floats,
) -> None:
    for take, n in enumerate(count):
        source, first, largest = frames[start[take] : start[take] + n], end[take] - n, 1e-30
        for i in range(n):
            for k in range(source.shape[1]):
                own[i, k] = source[i, k]
        for i in range(n):
            norm = 0.0
            for k in range(COEFFICIENTS):
                norm += np.float64(own[i, k]) ** 2
            largest = max(largest, norm)
        step[take] = size = np.sqrt(largest) / _STEPS
        drift[:] = 0
        for i in range(n):
            norm = 0.0
            for k in range(2 * PAIRS):
                exact = own[i, k] * (1 / size)
                shorts[first + i, k] = whole = np.rint(exact)
                norm += whole * whole
                drift[k] += whole - exact
            floats[first + i, ODD_ONE] = np.sqrt(2) * own[i, 2 * PAIRS]
            floats[first + i, NORM] = norm * size**2 + np.float64(floats[first + i, ODD_ONE]) ** 2 / 2
        # Errors average out along a path, though over no more frames than it dwells on. Where frames
        # repeat they do not, and that shows as a drift.
        variance = 0.0
        for k in range(2 * PAIRS):
            variance += (drift[k] / n) ** 2 / (2 * PAIRS)
        noise[take] = size * np.sqrt(max(variance, 1 / 12 / min(n, 16))) if np.isfinite(variance) else np.inf


@kernel
def _all_pairs(
    x: Rounded,
    rows: Integers,
    y: Rounded,
    order: Integers,
    triangle: bool,
    packed: Integers,
    totals: Floats,
    room: Floats,
    scale: Floats,
    nearest: Floats,
    costs: Floats,
) -> None:
    has_few = x.coefficients <= 2 * FEW_PAIRS
    # Spare lanes go where they cost least: with the shortest takes, or in a triangle with the fewest rows.
    for stop in range(WIDTH if triangle else (len(order) - 1) % WIDTH + 1, len(order) + WIDTH, WIDTH):
        first = max(stop - WIDTH, 0)
        _pack(y, order[first:stop], packed[: y.length[order[first:stop][-1]] + 1])
        for place in range(first + 1 if triangle else 0, len(rows)):
            # In a triangle a take meets only shorter ones, so an overlong take never pads the others.
            row, group = rows[place], order[first : min(stop, place) if triangle else stop]
            columns = y.length[group[-1]]
            n, end = x.length[row], x.end[row]
            for lane, take in enumerate(group):
                scale[lane] = -2 * (x.step[row] * y.step[take])
            for cell in range(columns * WIDTH):
                totals[cell] = np.inf
            nearest[:] = np.inf
            for top in range(end - n - -n % ROWS, end, ROWS):
                sweep(has_few, x.words, top, end - n - top, packed, columns, scale, totals, nearest, room)
            for lane, take in enumerate(group):
                cost = totals[(y.length[take] - 1) * WIDTH + lane] / np.float32(n + y.length[take])
                noise = x.noise[row] ** 2 + y.noise[take] ** 2
                norms = (_STEPS * x.step[row]) ** 2 + (_STEPS * y.step[take]) ** 2
                costs[row, take] = cost if _is_accurate(cost, noise, norms, nearest[lane]) else np.nan


@subkernel
def _pack(takes: Rounded, group: Integers, packed: Integers) -> None:
    """Lay these takes side by side, one to a lane."""
    for lane in range(WIDTH):
        n, end = (takes.length[group[lane]], takes.end[group[lane]]) if lane < len(group) else (0, 0)
        own = takes.words[end - n : end]
        for j in range(n):
            for word in range(WORDS):
                packed[j, word, lane] = own[j, word]
        for j in range(n, len(packed)):
            for word in range(WORDS):
                packed[j, word, lane] = _INFINITY if word == NORM else 0


@subkernel
def _is_accurate(cost: float, variance: float, norms: float, nearest: float) -> bool:
    """Allows five deviations of rounding noise, and the cancellation in the pair's nearest frames."""
    error = 5 * np.sqrt(variance) + _CANCELLATION * norms / (2 * np.sqrt(nearest))
    return bool(error < TOLERANCE * cost < np.inf)
