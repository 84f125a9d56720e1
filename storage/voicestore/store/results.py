"""A committed result: a Zarr store that never changes, and is never read unchecked."""

import copy
import hashlib
import json
import operator
from collections.abc import Callable, Sequence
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
from voicestore.store import schema, upgrades
from voicestore.store.chunks import (
    CheckedStore,
    checked_chunk,
    chunk_key,
    chunk_keys,
    chunk_shape,
    damaged,
    decode_chunk,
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
        stored = self._root["attributes"]
        return {**upgrades.ATTRIBUTES.get(stored["kind"], {}), **stored}

    @cached_property
    def _supplied(self) -> dict[str, Callable[[upgrades.Stored], Any]]:
        """The variables that this result lacks because an earlier release wrote it."""
        kind = self.attrs["kind"]
        # Of the other kinds, a result may lack a variable because it does not apply.
        is_upgraded = kind == "features" or self.attrs["format_version"] < upgrades.COMPLETE_SINCE
        later = upgrades.VARIABLES.get(kind, {}) if is_upgraded else {}
        return {name: values for name, values in later.items() if name not in self._arrays}

    @property
    def _arrays(self) -> dict[str, dict[str, Any]]:
        return self._root["consolidated_metadata"]["metadata"]  # type: ignore[no-any-return]

    @property
    def key(self) -> str:
        return str(self.attrs["key"])

    def check(self, *, whole: bool = False) -> None:
        """Raise `DamagedResult` if a chunk is missing or, in a small store or if `whole`, altered."""
        listing = self.path.fs.find(self.path.path, detail=True)
        whole = whole or sum(info["size"] for info in listing.values()) <= _CHECKED_WHOLE_BYTES
        for name, metadata in self._arrays.items():
            file = self.path / name / ROOT
            if file.path not in listing or fetch(file) != json.dumps(metadata).encode():
                raise damaged(self.path, f"{name}/{ROOT} is missing or altered")
        for key in chunk_keys(self._arrays):
            if f"{self.path.path}/{key}" not in listing:
                raise damaged(self.path, f"{key} is missing")
            if whole and not holds_intact(self.path / key):
                raise damaged(self.path, f"{key} fails its checksum")

    @cached_property
    def _group(self) -> zarr.Group:
        _ = self._root
        return zarr.open_group(CheckedStore(zarr_store(self.path)), mode="r", zarr_format=3)

    def has(self, name: str) -> bool:
        """Whether there is such a variable."""
        return name in self._arrays or name in self._supplied

    def array(self, name: str) -> "zarr.Array[Any]":
        array = self._group[name]
        assert isinstance(array, zarr.Array)
        return array

    def metadata(self, name: str) -> dict[str, Any]:
        """A variable's Zarr metadata."""
        return self._arrays[name]

    def dims(self, name: str) -> tuple[str, ...]:
        """Return a variable's dimensions."""
        if name in self._supplied:
            return schema.SCHEMA[self.attrs["kind"]][name].dims
        return tuple(self.metadata(name).get("dimension_names", ()))

    def chunk(self, name: str, number: int = 0) -> NDArray[Any]:
        """One whole chunk of a variable that is chunked along its first dimension. Do not alter it."""
        index = tuple(number if axis == 0 else 0 for axis in range(len(self.metadata(name)["shape"])))
        return decode_chunk(checked_chunk(self.path, chunk_key(name, index)), self.metadata(name))

    def read(self, name: str) -> NDArray[Any]:
        """One whole variable."""
        if name in self._supplied:
            return schema.variable_of(self.attrs["kind"], name, self._supplied[name](self)).values
        metadata = self.metadata(name)
        if tuple(metadata["shape"]) == chunk_shape(metadata):
            return self.chunk(name).copy()
        if 0 in metadata["shape"]:
            return np.empty(
                metadata["shape"], object if metadata["data_type"] == "string" else metadata["data_type"]
            )
        return np.asarray(self.array(name)[...])

    def open(self) -> xr.Dataset:
        """What `xr.open_zarr` gives, but with the variables of one chunk in memory already."""
        import dask.array

        kind = self.attrs["kind"]
        variables = {name: schema.variable_of(kind, name, self.read(name)) for name in self._supplied}
        for name, metadata in self._arrays.items():
            chunks = chunk_shape(metadata)
            if 0 not in metadata["shape"] and any(map(operator.gt, metadata["shape"], chunks)):
                empty = np.empty([0] * len(chunks), metadata["data_type"])
                data = dask.array.from_array(
                    self.array(name), chunks, name=f"{name}-{digest(str(self.path))}", meta=empty
                )
            else:
                data = self.read(name)
            variables[name] = xr.Variable(metadata.get("dimension_names", ()), data, metadata["attributes"])
        attrs = copy.deepcopy(self.attrs) | {"path": str(self.path)}
        coordinates = [*attrs.pop("coordinates", "").split(), *attrs.get("speaker_columns", [])]
        return xr.Dataset(variables, attrs=attrs).set_coords(coordinates)


def rows_in(result: Result | None, variable: str, keys: Sequence[str]) -> NDArray[np.int64]:
    """Where a result's variable holds each key, or -1."""
    rows = {key: row for row, key in enumerate(result.read(variable))} if result else {}
    return np.array([rows.get(key, -1) for key in keys], np.int64)
