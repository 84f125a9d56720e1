"""Names for arrays, the decorator for compiled kernels, and random streams."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function on first use, and cache it where a folder is writable.

    The cache does not notice an edit in another file, so kernels that call each other share one.
    """
    try:
        return cast(F, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:
        return cast(F, numba.njit(function, nogil=True, error_model="numpy"))


def stream(seed: int, *name: object) -> np.random.Generator:
    """Random numbers that depend on the seed and a name, never on order or worker."""
    return np.random.default_rng(
        list(hashlib.sha256(repr([str(n) for n in (seed, *name)]).encode()).digest())
    )


def starts_of(counts: Integers) -> Integers:
    """Where each run starts, when runs of these lengths are laid end to end."""
    return np.cumsum(counts) - counts


def join(tables: Sequence[Arrays]) -> Arrays:
    """Arrays of the same name, joined along their first axis."""
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
