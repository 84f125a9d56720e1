"""Names for arrays, the decorator for compiled kernels, random streams and small array functions."""

import hashlib
from collections.abc import Callable, Sequence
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


def kernel(function: F, *, any_order: bool = False) -> F:
    """Compile a function on first use, and cache it where a folder is writable.

    A kernel is scalar loops. Its caller allocates, sorts and reduces, because Numba would compile each NumPy
    function too, which takes up to seconds.

    The cache does not notice an edit in another file, so kernels that call each other share one.
    With `any_order`, a sum may be taken several terms at a time. Keep that to plain loops of + and *: Numba
    compiles its other functions once for all kernels, so their last bits would depend on which came first.
    """
    options: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options["fastmath"] = any_order and {"reassoc", "contract"}
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:
        return cast(F, numba.njit(function, **options))


def subkernel(function: F) -> F:
    """Let kernels call a function. It compiles sooner than a kernel, since it gets no entry from Python."""
    return register_jitable(error_model="numpy")(function)


def stream(seed: int, *name: object) -> np.random.Generator:
    """Random numbers that depend on the seed and a name, never on order or worker."""
    return np.random.default_rng(
        list(hashlib.sha256(repr([str(n) for n in (seed, *name)]).encode()).digest())
    )


def starts_of(counts: Integers) -> Integers:
    """Where each run starts, when runs of these lengths are laid end to end."""
    return np.cumsum(counts) - counts


def pieces(values: Rows, size: int) -> list[Rows]:
    """Cut an array or list into successive pieces of `size` rows. The last piece may be shorter."""
    return [cast(Rows, values[first : first + size]) for first in range(0, len(values), size)]


def join(tables: Sequence[Arrays]) -> Arrays:
    """Arrays of the same name, joined along their first axis."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def unit_length(vectors: Floats) -> Floats:
    """Vectors along the last axis, scaled to length 1. A vector of zeros stays as it is."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def group_sums(vectors: Floats, group: Integers, count: int = 0) -> Floats:
    """Sum the vectors of each group, in the vectors' precision. There are at least `count` groups."""
    from scipy.sparse import csr_array

    ones, shape = np.ones(len(group), np.float32), (max(count, group.max(initial=-1) + 1), len(group))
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
    """A group number for each of `count` items, shared by those that links `first[k]`-`second[k]` join."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links.tocsr(), directed=False)[1])
