"""Ragged utterances in one frame-indexed array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voicestore.store.chunks import chunk_shape
from voicestore.store.results import Result

Integers = NDArray[np.int64]

_SMALLEST_CHUNK, _LARGEST_CHUNK = 2**13, 2**17


@dataclass(frozen=True)
class Packing:
    """Whole utterances, in order, in chunks of `size` frames. Within a chunk they lie end to end."""

    starts: Integers
    size: int

    @classmethod
    def of(cls, counts: Integers) -> "Packing":
        return cls(*pack(counts))

    @property
    def length(self) -> int:
        """The frames of all chunks."""
        return (int(self.starts[-1]) // self.size + 1) * self.size

    def chunks(self) -> list[Integers]:
        """The utterances in each chunk."""
        return by_chunk(self.starts, self.size)


def pack(counts: Integers) -> tuple[Integers, int]:
    """Place whole utterances, in order, into chunks of one size. Returns their starts and that size.

    A corpus gets some sixteen chunks or more, so that even a small one is shared among workers.
    """
    size = max(int(np.clip(counts.sum() // 16, _SMALLEST_CHUNK, _LARGEST_CHUNK)), int(counts.max()))
    starts = np.empty_like(counts)
    position = 0
    for utterance, count in enumerate(counts.tolist()):
        if position % size + count > size:
            position += -position % size
        starts[utterance] = position
        position += count
    return starts, size


def by_chunk(starts: Integers, size: int) -> list[Integers]:
    """The utterances in each chunk, given their ascending starts."""
    return np.split(np.arange(len(starts)), np.searchsorted(starts, np.arange(size, starts[-1] + 1, size)))


class FrameReader:
    """Reads utterances of one variable. Taken in order, they cost one read of each chunk."""

    def __init__(self, result: Result, name: str) -> None:
        self._result, self._name = result, name
        self.chunk_size: int = chunk_shape(result.metadata(name))[0]
        self._held: tuple[int, NDArray[Any]] = (-1, np.empty(0))

    def __call__(self, start: int, count: int) -> NDArray[Any]:
        chunk, offset = divmod(int(start), self.chunk_size)
        if chunk != self._held[0]:
            self._held = (chunk, self._result.chunk(self._name, chunk))
        return self._held[1][offset : offset + count].copy()

    def each(self, starts: Sequence[int] | Integers, counts: Sequence[int] | Integers) -> list[NDArray[Any]]:
        return [self(start, count) for start, count in zip(starts, counts, strict=True)]
