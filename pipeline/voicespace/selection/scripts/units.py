"""Phones, diphones or triphones, counted in each sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from voicespace.acoustics.arrays import Integers

# How many phones in a row make each unit.
UNITS = {"phone": 1, "diphone": 2, "triphone": 3}


class Sparse(NamedTuple):
    """A matrix of counts by rows, for kernels. Row r has the entries from `start[r]` to `start[r + 1]`."""

    start: Integers
    column: Integers
    times: Integers

    @classmethod
    def of(cls, matrix: csr_array) -> "Sparse":
        rows = matrix.tocsr()
        # Numba checks a signed index for counting from the end, which doubles the time of these loops.
        return cls(rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data.astype(np.int32))


def count_units(phones: Sequence[str], size: int) -> tuple[list[str], csr_array]:
    """The runs of `size` phones in sorted order, and how often each sentence holds each.

    Phones have spaces between them. A run may cross words, and never leaves its sentence.
    """
    split = pc.split_pattern(pa.array([each or None for each in phones], pa.large_string()), " ")
    symbols = np.array(sorted(pc.unique(split.flatten()).to_pylist()))
    code = pc.index_in(split.flatten(), pa.array(symbols)).to_numpy()
    sentence = pc.list_parent_indices(split).to_numpy()
    first = np.flatnonzero(sentence[: max(0, len(sentence) - size + 1)] == sentence[size - 1 :])
    shape = (len(symbols),) * size
    runs = pa.array(np.ravel_multi_index([code[first + k] for k in range(size)], shape))
    distinct = pc.unique(runs).sort()
    names = zip(*(symbols[place] for place in np.unravel_index(distinct.to_numpy(), shape)), strict=True)
    entries = np.ones(len(first), np.int32), (sentence[first], pc.index_in(runs, distinct).to_numpy())
    return list(map(" ".join, names)), csr_array(entries, shape=(len(phones), len(distinct)))


def toward(holds: csr_array, need: Integers) -> tuple[csr_array, Integers]:
    """The units that are still needed, and their needs. No sentence counts for more than is needed."""
    holds, need = holds[:, need > 0], need[need > 0]
    holds.data = np.minimum(holds.data, need[holds.indices])
    return holds, need
