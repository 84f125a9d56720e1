"""A committed result: a Zarr store that never changes, and is never read unchecked."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError
from voicestore.files import fetch
from voicestore.store.chunks import (
    CheckedStore,
    checked_chunk,
    chunk_key,
    chunk_keys,
    damaged,
    holds_intact,
    zarr_store,
)
from voicestore.version import FORMAT

ROOT = "zarr.json"

# A store up to this size is read whole whenever it is opened; a larger one, as its chunks are used.
_CHECKED_WHOLE_BYTES = 64 * 2**20


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def quick_digest(text: str) -> str:
    """A hash of a line of text, for when there is one for each utterance."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


@dataclass(frozen=True)
class Result:
    """A handle on a store, cheap to send to a worker."""

    path: UPath

    def __reduce__(self) -> tuple[type, tuple[UPath]]:
        return Result, (self.path,)

    @property
    def is_committed(self) -> bool:
        return (self.path / ROOT).exists()

    @cached_property
    def _root(self) -> dict[str, Any]:
        try:
            root: dict[str, Any] = json.loads(fetch(self.path / ROOT))
            stated = root["attributes"].pop("checksum")
        except FileNotFoundError:
            raise damaged(self.path, f"{ROOT} is missing") from None
        except (ValueError, KeyError, TypeError):
            raise damaged(self.path, f"{ROOT} cannot be read") from None
        if digest(root) != stated:
            raise damaged(self.path, f"{ROOT} fails its checksum")
        if root["attributes"]["format_version"] > FORMAT:
            raise InputError(f"{self.path} was written by a later voicespace. Upgrade to read it.")
        return root

    @property
    def attrs(self) -> dict[str, Any]:
        return dict(self._root["attributes"])

    @property
    def key(self) -> str:
        return str(self.attrs["key"])

    def check(self, *, whole: bool = False) -> None:
        """Raise `DamagedResult` if a chunk is missing or, in a small store or if `whole`, altered."""
        arrays = self._root["consolidated_metadata"]["metadata"]
        listing = self.path.fs.find(self.path.path, detail=True)
        whole = whole or sum(info["size"] for info in listing.values()) <= _CHECKED_WHOLE_BYTES
        for name, metadata in arrays.items():
            file = self.path / name / ROOT
            if file.path not in listing or fetch(file) != json.dumps(metadata).encode():
                raise damaged(self.path, f"{name}/{ROOT} is missing or altered")
        for key in chunk_keys(arrays):
            if f"{self.path.path}/{key}" not in listing:
                raise damaged(self.path, f"{key} is missing")
            if whole and not holds_intact(self.path / key):
                raise damaged(self.path, f"{key} fails its checksum")

    @cached_property
    def _group(self) -> zarr.Group:
        _ = self._root
        return zarr.open_group(CheckedStore(zarr_store(self.path, read_only=True)), mode="r", zarr_format=3)

    def has(self, name: str) -> bool:
        """Whether there is such a variable. A result of an earlier format lacks the later ones."""
        return name in self._root["consolidated_metadata"]["metadata"]

    def array(self, name: str) -> "zarr.Array[Any]":
        array = self._group[name]
        assert isinstance(array, zarr.Array)
        return array

    def chunk(self, name: str, number: int) -> NDArray[Any]:
        """One chunk along a variable's first dimension, which is its only chunked one. It is read-only."""
        metadata = self._root["consolidated_metadata"]["metadata"][name]
        if [codec["name"] for codec in metadata["codecs"]] != ["bytes", "crc32c"]:
            return np.asarray(self.array(name).blocks[number])
        # Floats are stored plain, and Zarr's pipeline would copy each chunk three times.
        shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        data = checked_chunk(self.path, chunk_key(name, (number, *[0] * (len(shape) - 1))))
        dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
        return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)

    def read(self, name: str) -> NDArray[Any]:
        """One whole variable."""
        values = np.asarray(self.array(name)[...])
        return values.astype(object) if values.dtype.kind == "T" else values

    def open(self) -> xr.Dataset:
        """The dataset. Variables of several chunks are lazy; the others are in memory."""
        dataset: xr.Dataset = xr.open_zarr(self._group.store, zarr_format=3, decode_timedelta=False)
        for variable in dataset.variables.values():
            if variable.chunks and all(len(sizes) == 1 for sizes in variable.chunks):
                variable.load(scheduler="synchronous")
        texts = {
            name: xr.Variable(text.dims, text.values.astype(object), text.attrs)
            for name, text in dataset.variables.items()
            if text.dtype.kind == "T"
        }
        dataset = dataset.assign(texts)
        del dataset.attrs["checksum"]
        dataset = dataset.drop_encoding().set_coords(dataset.attrs.get("speaker_columns", []))
        return dataset.assign_attrs(path=str(self.path))


def rows_in(result: Result | None, variable: str, keys: Sequence[str]) -> NDArray[np.int64]:
    """Where a result's variable holds each key, or -1."""
    rows = {key: row for row, key in enumerate(result.read(variable))} if result else {}
    return np.array([rows.get(key, -1) for key in keys], np.int64)
