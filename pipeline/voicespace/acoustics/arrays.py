"""Array type aliases, the decorator for compiled kernels, random streams and small array functions."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]

Rows = TypeVar("Rows", bound=NDArray[Any] | Sequence[Any])
F = TypeVar("F", bound=Callable[..., Any])

_ROWS = "rows of "


def kernel(function: F, *, any_order: bool = False) -> F:
    """Compile a function with Numba on first use, and cache it if a folder is writable.

    A kernel should contain only scalar loops. Its caller allocates, sorts and reduces, because Numba would
    compile each NumPy function too, which can take seconds.

    The cache does not notice an edit in another file, so kernels that call each other must share a file.

    `any_order` lets the compiler reorder sums. Use it only for plain loops of + and *. Numba compiles its
    other functions once for all kernels, so their last bits would depend on which kernel came first.
    """
    options: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options["fastmath"] = any_order and {"reassoc", "contract"}
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:
        return cast(F, numba.njit(function, **options))


def subkernel(function: F) -> F:
    """Make a function callable from kernels.

    It compiles faster than a kernel, as it needs no Python wrapper.
    """
    return register_jitable(error_model="numpy")(function)


def stream(seed: int, *name: object) -> np.random.Generator:
    """Return a random generator that depends only on the seed and a name, not on call order or worker."""
    return np.random.default_rng(
        list(hashlib.sha256(repr([str(n) for n in (seed, *name)]).encode()).digest())
    )


def starts_of(counts: Integers) -> Integers:
    """Return the start index of each run, when runs of these lengths are concatenated."""
    return np.cumsum(counts) - counts


def pieces(values: Rows, size: int) -> list[Rows]:
    """Cut an array or list into successive pieces of `size` rows. The last piece may be shorter."""
    return [cast(Rows, values[first : first + size]) for first in range(0, len(values), size)]


def join(tables: Sequence[Arrays]) -> Arrays:
    """Concatenate the arrays of the same name in several dictionaries, along their first axis."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def join_columns(rows: Sequence[Any]) -> Any:
    """Concatenate the first arrays of several tuples, then their second arrays, and so on."""
    return map(np.concatenate, zip(*rows, strict=True))


def pack(tables: Sequence[Arrays]) -> Arrays:
    """Join dictionaries of arrays into one, with the row counts that `unpack` needs under `rows of NAME`."""
    return join(tables) | {_ROWS + name: np.array([len(each[name]) for each in tables]) for name in tables[0]}


def unpack(packed: Arrays) -> list[Arrays]:
    """Split the arrays that `pack` returned into the original dictionaries."""
    names = [name for name in packed if not name.startswith(_ROWS)]
    edges = {name: [0, *np.cumsum(packed[_ROWS + name]).tolist()] for name in names}
    columns = ([packed[name][start:end] for start, end in pairwise(edges[name])] for name in names)
    return [dict(zip(names, arrays, strict=True)) for arrays in zip(*columns, strict=True)]


def unit_length(vectors: Floats) -> Floats:
    """Scale the vectors along the last axis to length 1. A vector of zeros is unchanged."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def group_sums(vectors: Floats, group: Integers, count: int = 0) -> Floats:
    """Sum the vectors of each group, in the vectors' precision. There are at least `count` groups.

    `group` holds each vector's group number. Row g of the result is the sum for group g, or zeros if that
    group is empty.
    """
    from scipy.sparse import csr_array

    ones = np.ones(len(group), np.float32)
    shape = (max(count, group.max(initial=-1) + 1), len(group))
    return np.asarray(csr_array((ones, (group, np.arange(len(group)))), shape) @ vectors)


def whitening(covariance: Floats, ridge: Floats | float) -> Floats:
    """Return the matrix that whitens row vectors, once `ridge` is added to their covariance's diagonal."""
    return np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))).T


def robust_deviation(values: Floats, centre: float | None = None) -> float:
    """Estimate a standard deviation from the median distance to `centre`, or to the median. 0 if empty."""
    if not len(values):
        return 0.0
    return 1.4826 * float(np.median(np.abs(values - (np.median(values) if centre is None else centre))))


def components(count: int, first: Integers, second: Integers) -> Integers:
    """Return the connected component of each of `count` nodes, given edges from `first[k]` to `second[k]`."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links.tocsr(), directed=False)[1])
