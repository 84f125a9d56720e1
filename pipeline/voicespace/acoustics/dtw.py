"""Dynamic time warping of many pairs of takes at once, in floats or in 16-bit integers.

The frame cost is Euclidean. Steps (1,0), (0,1) and (1,1) weigh 1, 1 and 2, the first cell weighs 2, there is
no band, and the total is divided by n + m (Sakoe and Chiba's symmetric form).

The integer version computes a squared distance as ‖x‖² + ‖y‖² − 2 x·y. Processors multiply int16 two at a
time, so this takes 7 multiplications where differences take 26 operations. Each take has its own quantisation
step, so no value overflows and no take affects another pair's cost. Costs that may be inaccurate are computed
again in floats.

A strip is `ROWS` successive frames of one take. It is swept along `WIDTH` other takes at once, one in each
SIMD lane. After editing this file, delete `__pycache__`, since Numba's cache may not notice.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from voicespace.acoustics.arrays import Floats, Integers, kernel, pieces, starts_of, subkernel
from voicespace.acoustics.lanes import aligned_empty, intrinsic

Ragged = tuple[Floats, Integers, Integers]

# One alignment is serial, so the float version runs this many side by side, for the compiler to vectorise.
_WIDTH = 16


# A frame is eight words of 32 bits: twelve int16 coefficients in pairs, then as float32 the thirteenth
# times √2 and the squared norm.
PAIRS = 6
ODD_ONE = 6
NORM = 7
WORDS = 8
# The default distances have few enough coefficients to fit in this many pairs, so the loop has a faster
# version for that case.
FEW_PAIRS = 5

# Numba compiles for the features that its settings name, or else for this processor's.
_NAMED = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (get_host_cpu_features() if _NAMED is None else _NAMED).split(",")
# The lanes of a register, the rows that the registers can hold, and the instruction for `paired_products`.
if "+avx512bw" in _FEATURES:
    WIDTH = 16
    ROWS = 4
    _PAIRED_PRODUCTS = "llvm.x86.avx512.pmaddw.d.512"
elif "+avx2" in _FEATURES:
    WIDTH = 8
    ROWS = 3
    _PAIRED_PRODUCTS = "llvm.x86.avx2.pmadd.wd"
else:
    WIDTH = 4
    ROWS = 4
    _PAIRED_PRODUCTS = ""

_WORD = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_WORDS = ir.VectorType(_WORD, WIDTH)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * WIDTH)


COEFFICIENTS = 2 * PAIRS + 1
TOLERANCE = 1e-4

# The norm of a take's largest frame, in steps. Its coefficients then fit int16, and its products int32.
_STEPS = 32_760
# The error of a squared distance in float32, as a fraction of ‖x‖² + ‖y‖².
_CANCELLATION = 2.0**-23
# Frames of padding are infinitely far from all others.
_INFINITY = int(np.array(np.inf, np.float32).view(np.int32))


# Three minutes. Tracing the best path between two such takes needs 324 MB.
MAX_FRAMES = 18_000


class Rounded(NamedTuple):
    """Takes quantised to int16, in the layout that `sweep` reads.

    Each take is padded in front to a whole number of strips, and ends before row `end` of `words`. `step` is
    its quantisation step.
    """

    words: Integers
    end: Integers
    length: Integers
    step: Floats
    # The standard deviation that rounding the take adds to a cost.
    noise: Floats
    coefficients: int


@dataclass(frozen=True)
class Takes:
    """Takes of unequal length. Take k is `count[k]` rows of `frames`, from row `start[k]`.

    They are prepared for the kernel on first use: reuse a `Takes`, and leave its frames unchanged.
    """

    frames: Floats
    start: Integers
    count: Integers

    @classmethod
    def of(cls, takes: Sequence[Floats]) -> "Takes":
        """Concatenate takes of shape (frames, coefficients) into a `Takes`."""
        counts = np.array([len(take) for take in takes], dtype=np.int64)
        return cls(np.concatenate(takes, dtype=np.float32), starts_of(counts), counts)

    @cached_property
    def _exact(self) -> Ragged:
        """The frames, starts and counts as contiguous arrays, after checking their bounds."""
        start, count = (np.ascontiguousarray(each, np.int64) for each in (self.start, self.count))
        if count.min() < 1 or start.min() < 0 or (start + count).max() > len(self.frames):
            raise ValueError("Takes need at least one frame each, and must lie within their frames.")
        return np.ascontiguousarray(self.frames, np.float32), start, count

    @cached_property
    def _rounded(self) -> Rounded:
        """The takes quantised to int16."""
        return round_takes(*self._exact)


def dtw_costs(a: Takes, b: Takes | None = None) -> Floats:
    """Return the DTW cost of each take of `a` against each take of `b`. Shape (a, b).

    Without `b`, the takes of `a` are compared with each other. The relative error is under 1e-4, and
    identical takes cost exactly 0. A cost depends only on its two takes, bit for bit: not on their order, nor
    on the other takes in the call.

    A cost is the weighted sum of Euclidean frame distances along the best path, divided by the sum of both
    lengths. Raises ValueError if a take is empty or out of bounds, or if `a` and `b` differ in their number
    of coefficients.
    """
    others = a if b is None else b
    if a.frames.shape[1] != others.frames.shape[1]:
        raise ValueError("Takes need equally many coefficients.")
    if a.frames.shape[1] <= COEFFICIENTS:
        costs = quick_costs(a._rounded, None if b is None else b._rounded)
    else:
        costs = np.full((len(a.count), len(others.count)), np.nan, np.float32)
        costs = np.triu(costs, 1) if b is None else costs
    if np.isnan(costs).any():
        fill_exact_costs(costs, a._exact, others._exact)
    return costs + costs.T if b is None else costs


def round_takes(frames: Floats, start: Integers, count: Integers) -> Rounded:
    """Quantise takes of at most `COEFFICIENTS` coefficients to int16, each with its own step."""
    end = np.cumsum(-(-count // ROWS) * ROWS)
    words = np.zeros((end[-1], WORDS), np.int32)
    step = np.empty(len(end))
    noise = np.empty(len(end))
    words[:, NORM] = _INFINITY
    own = np.zeros((count.max(), COEFFICIENTS), np.float32)
    drift = np.empty(2 * PAIRS)
    _round(frames, start, count, end, own, drift, words.view(np.int16), words.view(np.float32), step, noise)
    return Rounded(words, end, count, step, noise, frames.shape[1])


def quick_costs(a: Rounded, b: Rounded | None) -> Floats:
    """Return the integer DTW costs, with NaN where the relative error might reach `TOLERANCE`. Shape (a, b).

    Without `b`, each pair of `a` has its cost on one side of the diagonal, and 0 on the other.
    """
    if b is not None and _padded_cells(b, a) < _padded_cells(a, b):
        return np.ascontiguousarray(quick_costs(b, a).T)
    lanes = a if b is None else b
    # Sorted by length, so that the lanes of one vector finish together.
    order = np.argsort(lanes.length, kind="stable")
    rows = order if b is None else np.arange(len(a.length))
    columns = int(lanes.length[order[-1]]) + 1
    packed = aligned_empty(columns * WORDS * WIDTH).view(np.int32).reshape(columns, WORDS, WIDTH)
    totals = aligned_empty(columns * WIDTH)
    room = aligned_empty(ROWS * WORDS * WIDTH)
    costs = np.zeros((len(rows), len(order)), np.float32)
    scale = np.zeros(WIDTH, np.float32)
    nearest = np.empty(WIDTH, np.float32)
    _all_pairs(a, rows, lanes, order, b is None, packed, totals, room, scale, nearest, costs)
    return costs


def _padded_cells(rows: Rounded, lanes: Rounded) -> int:
    """Return the number of DTW cells, including padding, that this choice of rows and lanes would compute."""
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
    """Write each take's quantised frames, step and rounding noise for `round_takes`.

    `shorts` and `floats` are two views of the output words. `own` and `drift` are scratch space.
    """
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
    """Fill `costs` with the integer DTW cost of each take of `x` against each of `y`, or NaN if inaccurate.

    `order` sorts the takes of `y` by length. With `triangle`, both sides are the same takes and each pair is
    computed once. The arrays from `packed` to `nearest` are scratch space.
    """
    has_few = x.coefficients <= 2 * FEW_PAIRS
    # Spare lanes go where they cost least: with the shortest takes, or in a triangle with the fewest rows.
    for stop in range(WIDTH if triangle else (len(order) - 1) % WIDTH + 1, len(order) + WIDTH, WIDTH):
        first = max(stop - WIDTH, 0)
        _pack(y, order[first:stop], packed[: y.length[order[first:stop][-1]] + 1])
        for position in range(first + 1 if triangle else 0, len(rows)):
            # In a triangle a take meets only shorter ones, so an overlong take never pads the others.
            row, group = rows[position], order[first : min(stop, position) if triangle else stop]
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
    """Copy a group of takes into `packed`, one in each lane, and pad them with infinitely distant frames."""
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
    """Return whether an integer DTW cost is certain to be within `TOLERANCE` of the exact cost.

    The error bound is five standard deviations of rounding noise, plus the cancellation error at the pair's
    nearest frames.
    """
    error = 5 * np.sqrt(variance) + _CANCELLATION * norms / (2 * np.sqrt(nearest))
    return bool(error < TOLERANCE * cost < np.inf)


def fill_exact_costs(costs: Floats, a: Ragged, b: Ragged) -> None:
    """Replace each NaN in `costs` (a, b) by the DTW cost computed in float32.

    `a` and `b` each hold frames, and every take's start and frame count in them.
    """
    (x, x_start, x_count) = a
    (y, y_start, y_count) = b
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
    """Return the DTW costs of `x` against up to `_WIDTH` takes, of which the last must be the longest."""
    lanes = np.arange(_WIDTH) % len(count)
    rows = start[lanes] + np.minimum(np.arange(count[-1])[:, None], count[lanes] - 1)
    totals = np.full((2, count[-1] + 1, _WIDTH), np.inf, np.float32)
    totals[0, 0] = 0
    packed = frames.take(rows.ravel(), axis=0).T.copy()
    _align(x.copy(), packed, np.zeros(rows.size, np.float32), totals.reshape(2, -1))
    return np.asarray(totals[len(x) % 2, count, lanes[: len(count)]] / (len(x) + count))


@kernel
def _align(x: Floats, y: Floats, cost: Floats, totals: Floats) -> None:
    """Run the DTW recursion of `x` against `_WIDTH` takes, using the two rows of `totals` alternately.

    A row of `y` holds one coefficient of all the takes, interleaved. `cost` is scratch space, and starts as
    zeros.
    """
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


@intrinsic
def sweep(
    _: Any,
    has_few: Any,
    x: Any,
    top: Any,
    start: Any,
    y: Any,
    columns: Any,
    scale: Any,
    totals: Any,
    nearest: Any,
    room: Any,
) -> Any:
    """Advance `WIDTH` DTW alignments by one strip. Arrays must be contiguous, and bounds are not checked.

    Args:
        has_few: Whether the coefficients after `FEW_PAIRS` are 0. That saves work, and changes no bit.
        x: Frames, of which the strip is those from `top`. Shape (frames, WORDS).
        start: The row of the strip in which paths begin. Negative for all but a take's first strip.
        y: The other takes, and one column of padding. Shape (columns + 1, WORDS, WIDTH).
        scale: The factor that turns each lane's integer product into its part of −2 x·y. Shape (WIDTH,).
        totals: The accumulated costs of the row above the strip, replaced by the costs of its last row.
            Shape (columns, WIDTH).
        nearest: Each lane's least squared distance so far, which is updated. Shape (WIDTH,).
        room: Aligned scratch space. Shape (ROWS, WORDS, WIDTH).
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        is_few, *plain = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, args, strict=True)
        ]
        with builder.if_else(is_few) as branches:
            for branch, pairs in zip(branches, (FEW_PAIRS, PAIRS), strict=True):
                with branch:
                    emit_sweep(builder, pairs, *plain)

    index = types.intp
    return types.void(types.boolean, x, index, index, y, index, scale, totals, nearest, room), emit


def emit_sweep(
    b: Any,
    pairs: int,
    x: Any,
    top: Any,
    start: Any,
    y: Any,
    columns: Any,
    scale: Any,
    totals: Any,
    nearest: Any,
    room: Any,
) -> None:
    """Emit the LLVM code of `sweep` with the builder `b`. All loops are unrolled except the column loop."""
    v = _Vectors(b)
    # Left to itself, LLVM would spill the strip to a stack that is not aligned, which is slow.
    for word in range(ROWS * WORDS):
        v.store(v.spread(v.advance(x, top, WORDS), word), room, word)
    scale = v.load(scale, _FLOATS)

    def squares_at(column: Any) -> list[Any]:
        """Emit the squared distances from each row of the strip to one column of the other takes."""
        other = [v.load(v.advance(y, column, WORDS * WIDTH), _WORDS, word) for word in range(WORDS)]
        strip = [[v.load(room, _WORDS, row * WORDS + word) for word in range(WORDS)] for row in range(ROWS)]
        return [_squared_distance(v, pairs, own, other, scale) for own in strip]

    # The column to the left, from the row above the strip down. A path enters by a diagonal step from 0.
    entries = [b.icmp_signed("==", start, start.type(row)) for row in range(ROWS + 1)]
    edge = v.variables(b.select(here, _FLOATS(0.0), _FLOATS(float("inf"))) for here in entries)
    (least,) = v.variables([v.load(nearest, _FLOATS)])
    # Distances are computed a column ahead, so that the processor never waits for them.
    ahead = v.variables(squares_at(columns.type(0)))
    with cgutils.for_range(b, columns) as loop:
        squares = v.exchange(ahead, squares_at(b.add(loop.index, columns.type(1))))
        b.store(v.minimum(b.load(least), reduce(v.minimum, squares)), least)
        total = v.advance(totals, loop.index, WIDTH)
        left = [b.load(cell) for cell in edge]
        column = [v.load(total, _FLOATS)]
        for row, square in enumerate(squares):
            cost = v.call(f"llvm.sqrt.v{WIDTH}f32", _FLOATS, square)
            best = v.minimum(v.minimum(b.fadd(left[row], cost), left[row + 1]), column[row])
            column.append(b.fadd(best, cost))
        v.exchange(edge, column)
        v.store(column[-1], total)
    v.store(b.load(least), nearest)


def _squared_distance(v: "_Vectors", pairs: int, x: list[Any], y: list[Any], scale: Any) -> Any:
    """Emit ‖x‖² + ‖y‖² − 2 x·y, in an order that gives the same bits when x and y are swapped."""
    b = v.builder
    product = reduce(b.add, map(v.paired_products, x[:pairs], y[:pairs]))
    x_odd, y_odd, x_norm, y_norm = (b.bitcast(z[word], _FLOATS) for word in (ODD_ONE, NORM) for z in (x, y))
    rest = b.fadd(x_norm, y_norm)
    if pairs == PAIRS:
        rest = v.multiply_add(b.fneg(x_odd), y_odd, rest)
    return v.multiply_add(b.sitofp(product, _FLOATS), scale, rest)


class _Vectors:
    """Emits LLVM operations on vectors of `WIDTH` lanes."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *args: Any) -> Any:
        """Emit a call to the named LLVM intrinsic, whose return type is `result`."""
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        """Emit a × b + c, fused if the processor supports it."""
        return self.call(f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, a, b, c)

    def variables(self, values: Iterable[Any]) -> list[Any]:
        """Allocate a stack variable initialised to each value, and return the pointers."""
        return [cgutils.alloca_once_value(self.builder, value) for value in values]

    def exchange(self, variables: list[Any], values: list[Any]) -> list[Any]:
        """Store new values in the variables, and return their previous values."""
        held = [self.builder.load(variable) for variable in variables]
        for variable, value in zip(variables, values, strict=True):
            self.builder.store(value, variable)
        return held

    def advance(self, pointer: Any, count: Any, size: int) -> Any:
        """Return the pointer advanced by `count` × `size` elements."""
        return self.builder.gep(pointer, [self.builder.mul(count, count.type(size))])

    def load(self, pointer: Any, kind: Any, index: int = 0) -> Any:
        """Emit a load of vector number `index`, of type `kind`, from the pointer."""
        vectors = self.builder.bitcast(pointer, kind.as_pointer())
        return self.builder.load(self.builder.gep(vectors, [_WORD(index)]), align=4)

    def store(self, value: Any, pointer: Any, index: int = 0) -> None:
        """Emit a store of `value` as vector number `index` from the pointer."""
        vectors = self.builder.bitcast(pointer, value.type.as_pointer())
        self.builder.store(value, self.builder.gep(vectors, [_WORD(index)]), align=4)

    def spread(self, pointer: Any, index: int) -> Any:
        """Emit a load of the 32-bit word at `index`, broadcast to every lane."""
        word = self.builder.load(self.builder.gep(pointer, [_WORD(index)]))
        vector = self.builder.insert_element(_WORDS(ir.Undefined), word, _WORD(0))
        return self.builder.shuffle_vector(vector, vector, _WORDS(None))

    def minimum(self, a: Any, b: Any) -> Any:
        """Emit the lane-wise minimum of two float vectors."""
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), a, b)

    def paired_products(self, x: Any, y: Any) -> Any:
        """Emit the dot product of two pairs of int16 in each lane."""
        b = self.builder
        x, y = b.bitcast(x, _SHORTS), b.bitcast(y, _SHORTS)
        if _PAIRED_PRODUCTS:
            return self.call(_PAIRED_PRODUCTS, _WORDS, x, y)
        halves = [_WORDS(list(range(half, 2 * WIDTH, 2))) for half in (0, 1)]
        products = [b.mul(*(b.sext(b.shuffle_vector(z, z, half), _WORDS) for z in (x, y))) for half in halves]
        return b.add(*products)
