"""Columns of text as pandas holds them in Arrow, and the ways to work on millions of rows of them.

A column has the dtype `str` and no missing value: an empty cell is "". Python sees a column's values only a
batch at a time, and only where Arrow has no function for the job.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from voicestore.ids import tidy, usual_spellings
from voicestore.inputs.audio import path_of

Mask = NDArray[np.bool_]

_BATCH = 2**16
_T = TypeVar("_T")


def batches(values: Iterable[_T]) -> Iterator[list[_T]]:
    values = iter(values)
    while batch := list(islice(values, _BATCH)):
        yield batch


def text_column(values: Iterable[str]) -> pd.Series:
    return from_arrow(pa.chunked_array(map(_stored, batches(values)), pa.large_string()))


def _stored(texts: list[str]) -> pa.Array:
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        # Arrow holds only valid text, so a name's bytes that are not UTF-8 are kept as they are in a path.
        return pa.array([path_of(text).encode(errors="replace") for text in texts], pa.large_string())


def from_arrow(values: pa.Array | pa.ChunkedArray, index: pd.Index | None = None) -> pd.Series:
    return pd.Series(pd.array(values, dtype="str"), index, copy=False)


def repeated(text: str, count: int) -> pd.Series:
    return from_arrow(pa.repeat(_stored([text])[0], count))


def each(column: pd.Series) -> Iterator[str]:
    parts = (column.iloc[first : first + _BATCH] for first in range(0, len(column), _BATCH))
    return chain.from_iterable(pa.array(part).to_numpy(zero_copy_only=False) for part in parts)


def sample(column: pd.Series, most: int) -> list[str]:
    """Cells from the first to the last, evenly spaced."""
    return [column.iloc[k] for k in range(0, len(column), len(column) // most + 1)]


def per_value(column: pd.Series, function: Callable[[str], str], where: pd.Series | None = None) -> pd.Series:
    """The function of each cell, or only of those that `where` marks. Equal cells nearby share a call."""
    if where is not None and not where.all():
        if not where.any():
            return column
        changed = pa.chunked_array(pa.array(per_value(column[where], function))).combine_chunks()
        return from_arrow(pc.replace_with_mask(pa.array(column), pa.array(where), changed), column.index)
    parts = []
    for first in range(0, len(column), _BATCH):
        codes, distinct = column.iloc[first : first + _BATCH].factorize()
        parts.append(_stored(list(map(function, each(pd.Series(distinct))))).take(codes))
    return from_arrow(pa.chunked_array(parts, pa.large_string()), column.index)


def among(column: pd.Series, values: pd.Series | Iterable[str]) -> Mask:
    """As `Series.isin`. Millions of values are compared by their 64-bit hashes, to save memory."""
    if isinstance(values, pd.Series) and len(values) <= _BATCH:
        return np.asarray(pc.is_in(pa.array(column), pa.array(values)), bool)
    cells = (each(texts) if isinstance(texts, pd.Series) else texts for texts in (column, values))
    own, others = (np.fromiter(map(hash, texts), np.int64) for texts in cells)
    return pd.Index(own).isin(others)


@contextmanager
def system_allocator() -> Iterator[None]:
    """Arrow's own allocator holds a tenth more memory for a large listing, and is no quicker at it."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)


def release_memory() -> None:
    """Give back what dropped columns held. The allocator keeps it, and seldom finds a use for it."""
    pa.default_memory_pool().release_unused()


def tidied(column: pd.Series) -> pd.Series:
    """`tidy` of each cell. Plain ASCII with single spaces needs nothing."""
    return per_value(column, tidy, ~column.str.fullmatch("(?:[!-~]+(?: [!-~]+)*)?"))


def one_spelling(column: pd.Series) -> pd.Series:
    """A column in which ids repeat, with each id in its commonest spelling."""
    usual = usual_spellings({str(cell): count for cell, count in column.value_counts().items()})
    others = text_column(cell for cell, spelling in usual.items() if cell != spelling)
    return per_value(column, usual.__getitem__, pd.Series(among(column, others), column.index))
