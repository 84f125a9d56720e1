"""Stored frames, read with the last few chunks kept in memory."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Integers
from voicestore.store.chunks import chunk_shape
from voicestore.store.results import Result

_MOST_BYTES = 2**27


class FrameCache:
    """Lets the passes over a small corpus share one reading of it. It reaches a worker empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._chunks: dict[tuple[str, str, int], NDArray[Any]] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FrameCache, ()

    def joined(self, result: Result, name: str, spans: Integers) -> NDArray[Any]:
        """Some utterances of a variable, end to end. `spans` are rows of (first frame, frames)."""
        chunks, offsets = np.divmod(spans[:, 0], chunk_shape(result.metadata(name))[0])
        held = {chunk: self._chunk(result, name, chunk) for chunk in dict.fromkeys(chunks.tolist())}
        each = zip(chunks.tolist(), offsets.tolist(), spans[:, 1].tolist(), strict=True)
        return np.concatenate([held[chunk][offset : offset + count] for chunk, offset, count in each])

    def _chunk(self, result: Result, name: str, chunk: int) -> NDArray[Any]:
        key = (result.path.name, name, chunk)
        if (values := self._chunks.get(key)) is None:
            values = result.chunk(name, chunk)
            with self._lock:
                self._bytes += 0 if key in self._chunks else values.nbytes
                self._chunks[key] = values
                while self._bytes > _MOST_BYTES:
                    self._bytes -= self._chunks.pop(next(iter(self._chunks))).nbytes
        return values
