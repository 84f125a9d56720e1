"""Ragged utterances in one frame-indexed array."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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
        """A corpus gets some sixteen chunks or more, so that even a small one is shared among workers."""
        size = max(int(np.clip(counts.sum() // 16, _SMALLEST_CHUNK, _LARGEST_CHUNK)), int(counts.max()))
        starts = np.empty_like(counts)
        position = 0
        for utterance, count in enumerate(counts.tolist()):
            if position % size + count > size:
                position += -position % size
            starts[utterance] = position
            position += count
        return cls(starts, size)

    @property
    def length(self) -> int:
        """The frames of all chunks."""
        return (int(self.starts[-1]) // self.size + 1) * self.size

    def chunks(self) -> list[Integers]:
        """The utterances in each chunk."""
        firsts = self.starts.searchsorted(np.arange(self.size, self.length, self.size))
        return np.split(np.arange(len(self.starts)), firsts)


class ChunkCache:
    """The chunks last read, up to so many bytes but always one. It reaches a worker empty."""

    def __init__(self, most_bytes: int = 0) -> None:
        self._most_bytes, self._bytes, self._lock = most_bytes, 0, threading.Lock()
        self._chunks: dict[tuple[str, str, int], NDArray[Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return ChunkCache, (self._most_bytes,)

    def chunk(self, result: Result, name: str, number: int) -> NDArray[Any]:
        return self._held((str(result.path), name, number), partial(result.chunk, name, number))

    def whole(self, result: Result, name: str) -> NDArray[Any]:
        return self._held((str(result.path), name, -1), partial(result.read, name))

    def _held(self, key: tuple[str, str, int], read: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        if (values := self._chunks.get(key)) is None:
            values = read()
            with self._lock:
                self._bytes += 0 if key in self._chunks else values.nbytes
                self._chunks[key] = values
                while self._bytes > self._most_bytes and len(self._chunks) > 1:
                    self._bytes -= self._chunks.pop(next(iter(self._chunks))).nbytes
        return values


class FrameReader:
    """Reads utterances of one variable. Taken in order, they cost one read of each chunk."""

    def __init__(self, result: Result, name: str, cache: ChunkCache | None = None) -> None:
        self._chunk = partial((cache or ChunkCache()).chunk, result, name)
        self.chunk_size: int = chunk_shape(result.metadata(name))[0]

    def __call__(self, start: int, count: int) -> NDArray[Any]:
        chunk, offset = divmod(int(start), self.chunk_size)
        return self._chunk(chunk)[offset : offset + count].copy()

    def each(self, starts: Sequence[int] | Integers, counts: Sequence[int] | Integers) -> list[NDArray[Any]]:
        return [self(start, count) for start, count in zip(starts, counts, strict=True)]

    def joined(self, starts: Integers, counts: Integers) -> NDArray[Any]:
        """One or more utterances end to end. Those that lie so in a chunk are read as one."""
        breaks = (starts[1:] != (starts + counts)[:-1]) | (starts[1:] % self.chunk_size == 0)
        firsts = np.flatnonzero(np.concatenate([[True], breaks]))
        runs = self.each(starts[firsts], np.add.reduceat(counts, firsts))
        return runs[0] if len(runs) == 1 else np.concatenate(runs)
