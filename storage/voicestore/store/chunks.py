"""Zarr chunks that carry a checksum, and a store that refuses the ones that fail it."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, Zstd
from numpy.typing import NDArray
from upath import UPath
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from voicestore.errors import DamagedResult
from voicestore.files import fetch, is_local

ChunkIndex = tuple[int, ...]


def checksum(data: bytes) -> bytes:
    """The four bytes that Zarr's crc32c codec appends."""
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def is_intact(data: bytes) -> bool:
    # The CRC-32C of any message followed by its own checksum is this constant.
    return len(data) > 4 and google_crc32c.value(data) == 0x48674BC7


def holds_intact(path: UPath) -> bool:
    """Whether a file exists and passes its checksum."""
    try:
        return is_intact(fetch(path))
    except FileNotFoundError:
        return False


def chunk_key(name: str, index: ChunkIndex) -> str:
    return "/".join([name, "c", *map(str, index)])


def chunk_keys(arrays: Mapping[str, Any]) -> Iterator[str]:
    """Every chunk that the arrays must have, given their Zarr metadata by name."""
    for name, metadata in arrays.items():
        sizes = zip(metadata["shape"], chunk_shape(metadata), strict=True)
        for index in itertools.product(*(range(math.ceil(size / chunk)) for size, chunk in sizes)):
            yield chunk_key(name, index)


def chunk_shape(metadata: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])


def encode_chunk(values: NDArray[Any], metadata: Mapping[str, Any]) -> bytes:
    """A whole chunk as Zarr would store it. Zarr's own pipeline takes milliseconds for the smallest."""
    if metadata["data_type"] == "string":
        data = bytes(VLenUTF8().encode(values.astype(object).ravel()))
    else:
        data = values.astype(np.dtype(metadata["data_type"]).newbyteorder("<"), copy=False).tobytes()
    data = bytes(Zstd(level=0).encode(data)) if _is_compressed(metadata) else data
    return data + checksum(data)


def decode_chunk(data: bytes, metadata: Mapping[str, Any]) -> NDArray[Any]:
    """The inverse of `encode_chunk`, for bytes that passed their checksum. Numbers come back read-only."""
    body = memoryview(data)[:-4]
    body = Zstd().decode(body) if _is_compressed(metadata) else body
    is_text = metadata["data_type"] == "string"
    values = (
        VLenUTF8().decode(body)
        if is_text
        else np.frombuffer(body, np.dtype(metadata["data_type"]).newbyteorder("<"))
    )
    return np.asarray(values).reshape(chunk_shape(metadata))


def _is_compressed(metadata: Mapping[str, Any]) -> bool:
    return any(codec["name"] == "zstd" for codec in metadata["codecs"])


def damaged(store: object, cause: str) -> DamagedResult:
    return DamagedResult(
        f"{store} is damaged: {cause}. Run the command that made it again, to rebuild it.", cause
    )


def checked_chunk(store: UPath, key: str) -> bytes:
    try:
        return _checked(store, key, fetch(store / key))
    except FileNotFoundError:
        return _checked(store, key, None)


def _checked(store: object, key: str, data: bytes | None) -> bytes:
    if data is None or not is_intact(data):
        raise damaged(store, f"{key} {'is missing' if data is None else 'fails its checksum'}")
    return data


def zarr_store(path: UPath) -> Store:
    """For reading."""
    if is_local(path):
        return LocalStore(str(path), read_only=True)
    return FsspecStore.from_url(str(path), dict(path.storage_options), read_only=True)


class CheckedStore(WrapperStore[Store]):
    """Zarr reads a lost chunk as fill values. This raises instead, however long after opening."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await self._store.get(key, prototype, byte_range)
        return self._checked(key, value, byte_range)

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = self._store.get_sync(key, prototype=prototype, byte_range=byte_range)  # type: ignore[attr-defined]
        return self._checked(key, value, byte_range)

    def _checked(self, key: str, value: Buffer | None, byte_range: ByteRequest | None) -> Buffer | None:
        if "c" in key.split("/")[1:] and (value is None or byte_range is None):
            _checked(self._store, key, None if value is None else value.to_bytes())
        return value
