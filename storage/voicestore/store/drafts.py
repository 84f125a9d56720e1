"""A result in the making: workers write its chunks, and the commit makes it readable."""

import io
import json
import os
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from upath import UPath
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from voicestore.errors import DamagedResult, InputError
from voicestore.files import fetch, is_local, sync, write_atomically
from voicestore.store.results import (
    ROOT,
    ChunkIndex,
    Result,
    checksum,
    chunk_key,
    chunk_keys,
    chunk_shape,
    digest,
    encode_chunk,
    holds_intact,
)
from voicestore.store.schema import Variable

Arrays = dict[str, NDArray[Any]]

# A chunk of more bytes is flushed while other tasks compute, so that the commit need not wait for it.
_FLUSHED_BY_ITS_WRITER = 2**20
_FILL = {"f": np.nan, "i": -1, "u": 0, "b": False, "O": ""}


def fill_value(dtype: np.dtype[Any]) -> Any:
    """What stands where there is no value. Never 0, which would read as a measurement."""
    return _FILL[dtype.kind]


@dataclass(frozen=True)
class Part:
    """Arrays that one task leaves for later ones, or for a rerun. The commit removes them."""

    path: UPath

    @property
    def is_done(self) -> bool:
        return holds_intact(self.path)

    def save(self, arrays: Mapping[str, Any]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        buffer.write(checksum(buffer.getvalue()))
        write_atomically(self.path, buffer.getvalue())

    def load(self, only: Collection[str] | None = None) -> Arrays:
        """Only what is asked for is read. The archive checks each array as it streams in."""
        try:
            with self.path.open("rb") as file, np.load(file) as arrays:
                return {name: arrays[name] for name in arrays if only is None or name in only}
        except (FileNotFoundError, EOFError, ValueError, BadZipFile) as error:
            raise DamagedResult(f"{self.path} was damaged during the run. Run the command again.") from error


@dataclass(frozen=True)
class Draft:
    """A store without its root `zarr.json`, which no Zarr reader will open, and a folder for parts."""

    path: UPath
    scratch: UPath

    def part(self, name: str) -> Part:
        return Part(self.scratch / f"{name}.part")

    def declare(self, name: str, variable: Variable, shape: tuple[int, ...], chunks: tuple[int, ...]) -> None:
        """Describe an array whose chunks workers will write. Chunks already there are kept."""
        dtype = np.dtype(variable.dtype)
        template = zarr.create_array(
            MemoryStore(),
            shape=shape,
            chunks=chunks,
            dtype=str if dtype.kind == "O" else dtype,
            fill_value=fill_value(dtype),
            # Measured floats hardly compress, and they are the arrays that are read most.
            compressors=[Crc32cCodec()] if dtype.kind == "f" else [ZstdCodec(), Crc32cCodec()],
            dimension_names=variable.dims,
            attributes=variable.attrs,
        )
        metadata = template.metadata.to_buffer_dict(zarr.core.buffer.default_buffer_prototype())[ROOT]
        write_atomically(self.path / name / ROOT, json.dumps(json.loads(metadata.to_bytes())).encode())

    def has_chunk(self, name: str, index: ChunkIndex) -> bool:
        return holds_intact(self.path / chunk_key(name, index))

    def write_chunk(self, name: str, index: ChunkIndex, values: NDArray[Any]) -> None:
        """`values` fill the chunk, or at the array's edge as much of it as lies inside."""
        metadata = json.loads(fetch(self.path / name / ROOT))
        shape = chunk_shape(metadata)
        inside = tuple(
            min(size, whole - k * size)
            for size, whole, k in zip(shape, metadata["shape"], index, strict=True)
        )
        chunk = np.broadcast_to(values, inside)
        if inside != shape:
            chunk = np.full(shape, fill_value(chunk.dtype), chunk.dtype)
            chunk[tuple(map(slice, inside))] = values
        data = encode_chunk(chunk, metadata)
        write_atomically(self.path / chunk_key(name, index), data, durable=len(data) > _FLUSHED_BY_ITS_WRITER)

    def share_chunk(self, result: Result, name: str, index: ChunkIndex) -> None:
        """Take a chunk from a result that has the same one: as a hard link where there can be one."""
        source, target = (path / chunk_key(name, index) for path in (result.path, self.path))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            os.link(str(source), str(target))
        except OSError:
            write_atomically(target, fetch(source), durable=True)

    def commit(self, dataset: xr.Dataset, declared: list[str]) -> Result:
        """Add the dataset's variables to the declared ones, check every chunk, and write the root."""
        for name, values in dataset.variables.items():
            self._write_whole(str(name), values)
        names = sorted([*declared, *map(str, dataset.variables)])
        arrays = {name: json.loads(fetch(self.path / name / ROOT)) for name in names}
        chunks = [self.path / key for key in chunk_keys(arrays)]
        with ThreadPoolExecutor(4) as pool:
            for chunk, intact in zip(chunks, pool.map(holds_intact, chunks), strict=True):
                if not intact:
                    raise DamagedResult(f"{chunk} was damaged during the run. Run the command again.")
            if is_local(self.path):
                # The root must not outlive its chunks.
                list(
                    pool.map(sync, (f for f in self._swept() if os.path.getsize(f) <= _FLUSHED_BY_ITS_WRITER))
                )

        attrs = dict(dataset.attrs)
        # CF lists coordinates apart by spaces, so one with a space in its name cannot be listed.
        if listed := [str(c) for c in dataset.coords if c not in dataset.dims and " " not in str(c)]:
            attrs["coordinates"] = " ".join(listed)
        root = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": attrs,
            "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
        }
        attrs["checksum"] = digest(root)
        write_atomically(self.path / ROOT, json.dumps(root).encode(), durable=True)
        return Result(self.path)

    def _write_whole(self, name: str, values: xr.Variable) -> None:
        data = values.values
        data = data.astype(object) if data.dtype.kind in "UT" else data
        variable = Variable(tuple(map(str, values.dims)), data.dtype, **values.attrs)
        self.declare(name, variable, data.shape, tuple(max(size, 1) for size in data.shape))
        if data.size:
            self.write_chunk(name, (0,) * data.ndim, data)

    def _swept(self) -> Iterator[str]:
        """The draft's files, once those that a killed writer left are removed."""
        for folder, _, names in os.walk(str(self.path)):
            for name in names:
                if name.endswith(".partial"):
                    os.remove(os.path.join(folder, name))
                else:
                    yield os.path.join(folder, name)


def is_model(path: UPath) -> bool:
    return path.is_dir() and Result(path).is_committed and Result(path).attrs["kind"] == "model"


def open_model(path: UPath) -> Result:
    if not is_model(path):
        raise InputError(f"{path} is not a voicespace model. Make one with `voicespace train`.")
    model = Result(path)
    model.check(whole=True)
    return model
