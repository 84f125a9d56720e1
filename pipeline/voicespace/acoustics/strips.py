"""The inner loop of DTW on rounded frames, written in LLVM's terms and sized to the processor.

A strip is `ROWS` successive frames of one take. It is swept along `WIDTH` other takes at once, one
to a lane. Numba's cache does not see an edit to this file; after one, delete `__pycache__`.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from voicespace.acoustics.lanes import intrinsic

# A frame is eight words of 32 bits: twelve int16 coefficients in pairs, then as float32 the thirteenth
# times √2 and the squared norm.
PAIRS, ODD_ONE, NORM, WORDS = 6, 6, 7, 8
# The default distances have no more coefficients than fit so many pairs. The loop has a version for them.
FEW_PAIRS = 5

# Numba compiles for the features that its settings name, or else for this processor's.
_NAMED = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (get_host_cpu_features() if _NAMED is None else _NAMED).split(",")
# The lanes of a register, the rows that the registers can hold, and the instruction for `paired_products`.
if "+avx512bw" in _FEATURES:
    WIDTH, ROWS, _PAIRED_PRODUCTS = 16, 4, "llvm.x86.avx512.pmaddw.d.512"
elif "+avx2" in _FEATURES:
    WIDTH, ROWS, _PAIRED_PRODUCTS = 8, 3, "llvm.x86.avx2.pmadd.wd"
else:
    WIDTH, ROWS, _PAIRED_PRODUCTS = 4, 4, ""

_WORD = ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_WORD, WIDTH)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * WIDTH)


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
    """Advance the alignments by one strip. All arrays are contiguous, and bounds are not checked.

    Args:
        has_few: Whether the coefficients after `FEW_PAIRS` are 0. That saves work, and changes no bit.
        x: Frames, of which the strip is those from `top`. Shape (frames, WORDS).
        start: The row of the strip in which paths begin. Negative for all but a take's first strip.
        y: The other takes, and one column of padding. Shape (columns + 1, WORDS, WIDTH).
        scale: What turns each lane's integer product into its part of −2 x·y. Shape (WIDTH,).
        totals: The accumulated costs of the row above the strip, which become those of its last row.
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
    """Write `sweep` with the builder `b`. Python's loops unroll, leaving only that over columns."""
    v = _Vectors(b)
    # Left to itself, LLVM would spill the strip to a stack that is not aligned, which is slow.
    for word in range(ROWS * WORDS):
        v.store(v.spread(v.advance(x, top, WORDS), word), room, word)
    scale = v.load(scale, _FLOATS)

    def squares_at(column: Any) -> list[Any]:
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
        left, column = [b.load(cell) for cell in edge], [v.load(total, _FLOATS)]
        for row, square in enumerate(squares):
            cost = v.call(f"llvm.sqrt.v{WIDTH}f32", _FLOATS, square)
            best = v.minimum(v.minimum(b.fadd(left[row], cost), left[row + 1]), column[row])
            column.append(b.fadd(best, cost))
        v.exchange(edge, column)
        v.store(column[-1], total)
    v.store(b.load(least), nearest)


def _squared_distance(v: "_Vectors", pairs: int, x: list[Any], y: list[Any], scale: Any) -> Any:
    """‖x‖² + ‖y‖² − 2 x·y, in an order that gives the same bits when x and y change places."""
    b = v.builder
    product = reduce(b.add, map(v.paired_products, x[:pairs], y[:pairs]))
    x_odd, y_odd, x_norm, y_norm = (b.bitcast(z[word], _FLOATS) for word in (ODD_ONE, NORM) for z in (x, y))
    rest = b.fadd(x_norm, y_norm)
    if pairs == PAIRS:
        rest = v.multiply_add(b.fneg(x_odd), y_odd, rest)
    return v.multiply_add(b.sitofp(product, _FLOATS), scale, rest)


class _Vectors:
    """Emits operations on vectors of `WIDTH` lanes."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, a, b, c)

    def variables(self, values: Iterable[Any]) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, value) for value in values]

    def exchange(self, variables: list[Any], values: list[Any]) -> list[Any]:
        """Set the variables, and return what they held."""
        held = [self.builder.load(variable) for variable in variables]
        for variable, value in zip(variables, values, strict=True):
            self.builder.store(value, variable)
        return held

    def advance(self, pointer: Any, count: Any, size: int) -> Any:
        return self.builder.gep(pointer, [self.builder.mul(count, count.type(size))])

    def load(self, pointer: Any, kind: Any, index: int = 0) -> Any:
        vectors = self.builder.bitcast(pointer, kind.as_pointer())
        return self.builder.load(self.builder.gep(vectors, [_WORD(index)]), align=4)

    def store(self, value: Any, pointer: Any, index: int = 0) -> None:
        vectors = self.builder.bitcast(pointer, value.type.as_pointer())
        self.builder.store(value, self.builder.gep(vectors, [_WORD(index)]), align=4)

    def spread(self, pointer: Any, index: int) -> Any:
        word = self.builder.load(self.builder.gep(pointer, [_WORD(index)]))
        vector = self.builder.insert_element(_WORDS(ir.Undefined), word, _WORD(0))
        return self.builder.shuffle_vector(vector, vector, _WORDS(None))

    def minimum(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), a, b)

    def paired_products(self, x: Any, y: Any) -> Any:
        """In each lane, the dot product of two pairs of int16."""
        b = self.builder
        x, y = b.bitcast(x, _SHORTS), b.bitcast(y, _SHORTS)
        if _PAIRED_PRODUCTS:
            return self.call(_PAIRED_PRODUCTS, _WORDS, x, y)
        halves = [_WORDS(list(range(half, 2 * WIDTH, 2))) for half in (0, 1)]
        products = [b.mul(*(b.sext(b.shuffle_vector(z, z, half), _WORDS) for z in (x, y))) for half in halves]
        return b.add(*products)
