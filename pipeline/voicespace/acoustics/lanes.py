"""SIMD operations for Numba kernels, on vectors of sixteen float32 values (lanes).

Only target-independent LLVM operations are used, so the code runs on any processor: LLVM splits a
vector into whatever registers there are. Numba's cache does not see an edit to this file; after one,
delete the `__pycache__` folders.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model
from numpy.polynomial import Chebyshev, Polynomial

LANES = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_WHOLE = ir.VectorType(ir.IntType(32), LANES)
_EXP2 = Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5]).convert(kind=Polynomial).coef.tolist()


class _LanesType(types.Type):
    """The Numba type of a vector of `LANES` float32 values."""


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))

# Numba's decorator, with a type that lets the callers of an intrinsic omit the typing context.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic


def _operation(result: Any, emit: Callable[..., Any], *fixed: Any) -> Any:
    """Return the signature and the code generator of an intrinsic whose argument types are `fixed`."""
    return result(*fixed), lambda context, builder, signature, args: emit(builder, *args)


def _multiply_add(builder: Any, *args: Any) -> Any:
    """Emit a call to LLVM's multiply-add on three float vectors."""
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(args))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32"), args
    )


def _broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector that has `scalar` in every lane."""
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _WHOLE(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    """Emit a vector pointer to the element at a flat offset in an array."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _is_flat_float32(array: Any) -> bool:
    """Return whether a Numba array type is C-contiguous float32."""
    return bool(array.dtype == types.float32 and array.layout == "C")


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Load a vector from a flat offset in a contiguous array. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return (_lanes(array, types.intp), emit) if _is_flat_float32(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, values: Any) -> Any:
    """Store a vector at a flat offset in a contiguous array. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return (types.void(array, types.intp, _lanes), emit) if _is_flat_float32(array) else None


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Return a vector that has `value` in every lane."""
    return _operation(_lanes, _broadcast, types.float32)


@intrinsic
def spread(_: Any, array: Any, offset: Any) -> Any:
    """Return a vector that has the array's element at a flat offset in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return _broadcast(builder, builder.load(builder.gep(data, [args[1]])))

    return (_lanes(array, types.intp), emit) if _is_flat_float32(array) else None


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """Make an intrinsic that takes two vectors and returns one, from a function that emits its code."""
    return intrinsic(lambda _, a, b: _operation(_lanes, emit, _lanes, _lanes))


add = _binary(ir.IRBuilder.fadd)
subtract = _binary(ir.IRBuilder.fsub)
multiply = _binary(ir.IRBuilder.fmul)
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a × b + c in each lane, fused if the processor supports it."""
    return _operation(_lanes, _multiply_add, _lanes, _lanes, _lanes)


@intrinsic
def power_of_two(_: Any, a: Any) -> Any:
    """Return 2 ** a in each lane, for −126 < a ≤ 0, to seven digits.

    LLVM's own exp2 would call a scalar routine for each lane.
    """

    def emit(builder: Any, exponent: Any) -> Any:
        # Adding 1.5 × 2²³ rounds to a whole number, and leaves that number in the low bits.
        magic = _VECTOR(1.5 * 2**23)
        shifted = builder.fadd(exponent, magic)
        fraction = builder.fsub(exponent, builder.fsub(shifted, magic))
        power = _VECTOR(_EXP2[-1])
        for coefficient in _EXP2[-2::-1]:
            power = _multiply_add(builder, power, fraction, _VECTOR(coefficient))
        whole = builder.shl(builder.bitcast(shifted, _WHOLE), _WHOLE(23))
        return builder.bitcast(builder.add(builder.bitcast(power, _WHOLE), whole), _VECTOR)

    return _operation(_lanes, emit, _lanes)


def aligned_empty(size: int) -> Any:
    """Return an uninitialised float32 array that starts on a cache line, so that no vector straddles two."""
    buffer = np.empty(size + LANES, np.float32)
    skip = -(buffer.ctypes.data // 4) % LANES
    return buffer[skip : skip + size]
