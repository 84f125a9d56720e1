"""Write a result: workers write the chunks of a draft, and the commit makes it readable."""

import io
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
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

from voicestore import snapshots
from voicestore.errors import DamagedResult, InputError
from voicestore.files import fetch, is_local, map_files, sync, write_atomically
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
    file_is_intact,
    write_bundle,
)
from voicestore.store.schema import Variable

Arrays = dict[str, NDArray[Any]]

# A larger chunk is flushed by the task that writes it, so that the commit need not wait for it.
_EARLY_FLUSH_BYTES = 2**20
_FILL = {"f": np.nan, "i": -1, "u": 0, "b": False, "O": ""}


def fill_value(dtype: np.dtype[Any]) -> Any:
    """Return the value that marks missing data in an array of this type, such as NaN or -1."""
    return _FILL[dtype.kind]


@dataclass(frozen=True)
class Checkpoint:
    """A file of arrays that one task saves for later tasks or for a rerun. The commit removes it."""

    path: UPath

    @property
    def is_done(self) -> bool:
        """Whether the file exists and passes its checksum."""
        return file_is_intact(self.path)

    def save(self, arrays: Mapping[str, Any]) -> None:
        """Write named arrays to the file atomically, as an .npz archive followed by a checksum."""
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        buffer.write(checksum(buffer.getvalue()))
        write_atomically(self.path, buffer.getvalue())

    def load(self, only: Collection[str] | None = None) -> Arrays:
        """Return the saved arrays by name: all, or `only` those named. Each is verified as it is read.

        Raise `DamagedResult` if the file is missing or corrupt.
        """
        try:
            file = self.path.open("rb") if is_local(self.path) else io.BytesIO(fetch(self.path))
            with file, np.load(file) as arrays:
                return {name: arrays[name] for name in arrays if only is None or name in only}
        except (FileNotFoundError, EOFError, ValueError, BadZipFile) as error:
            raise DamagedResult(f"{self.path} was damaged during the run. Run the command again.") from error


@dataclass(frozen=True)
class Draft:
    """An unfinished result: a Zarr store that lacks its root `zarr.json`, and a folder for checkpoints.

    No Zarr reader opens the store until `commit` writes the root.
    """

    path: UPath
    scratch: UPath

    def writing_behind(self) -> AbstractContextManager[None]:
        """Return a context manager within which uploads to a remote draft are not waited for."""
        return snapshots.writing_behind(self.path.path, self.scratch.path)

    def part(self, name: str) -> Checkpoint:
        """Return the checkpoint with this name in the draft's scratch folder."""
        return Checkpoint(self.scratch / f"{name}.part")

    def declare(self, name: str, variable: Variable, shape: tuple[int, ...], chunks: tuple[int, ...]) -> None:
        """Write the Zarr metadata of an array whose chunks workers will write. Existing chunks are kept.

        Every chunk gets a checksum, and all types but floats are compressed.
        """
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
        """Return whether a chunk of an array is already written and passes its checksum."""
        return file_is_intact(self.path / chunk_key(name, index))

    def write_chunk(self, name: str, index: ChunkIndex, values: NDArray[Any]) -> None:
        """Encode and write one chunk of a declared array.

        At the array's edge, `values` need only fill the part of the chunk that lies inside the array.

        `index` counts chunks along each dimension. `values` is broadcast, and the rest of an edge chunk gets
        the fill value. An existing chunk is replaced atomically.
        """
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
        write_atomically(self.path / chunk_key(name, index), data, durable=len(data) > _EARLY_FLUSH_BYTES)

    def share_chunk(self, result: Result, name: str, index: ChunkIndex) -> None:
        """Reuse an identical chunk of another result, by a hard link if possible and else by a copy."""
        source, target = (path / chunk_key(name, index) for path in (result.path, self.path))
        if is_local(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            with suppress(OSError):
                os.link(str(source), str(target))
                return
        write_atomically(target, fetch(source), durable=True)

    def commit(self, dataset: xr.Dataset, declared: list[str]) -> Result:
        """Finish the draft and return it as a readable result.

        This writes the dataset's variables beside the `declared` arrays, verifies every chunk, and writes the
        root last.

        The dataset's attributes become the result's. On a local disk, the files are flushed and partial files
        are deleted. Raise `DamagedResult` if a chunk is missing or corrupt.
        """
        variables = dataset.variables
        map_files(lambda name: self._write_whole(str(name), variables[name]), variables, self.path)
        names = sorted([*declared, *map(str, dataset.variables)])
        arrays = {name: json.loads(fetch(self.path / name / ROOT)) for name in names}
        chunks = [self.path / key for key in chunk_keys(arrays)]
        are_intact = map_files(file_is_intact, chunks, self.path, local_threads=4)
        for chunk, intact in zip(chunks, are_intact, strict=True):
            if not intact:
                raise DamagedResult(f"{chunk} was damaged during the run. Run the command again.")
        if is_local(self.path):
            # Flush the chunks first, so that a power cut cannot leave a root without them.
            small = (file for file in self._sweep_files() if os.path.getsize(file) <= _EARLY_FLUSH_BYTES)
            map_files(sync, small, self.path, local_threads=4)
        else:
            write_bundle(self.path, set(chunk_keys({str(name): arrays[str(name)] for name in variables})))

        attrs = dict(dataset.attrs)
        # The CF convention separates coordinates by spaces, so a name with a space cannot be listed.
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
        """Declare a variable and write it as a single chunk."""
        data = values.values
        data = data.astype(object) if data.dtype.kind in "UT" else data
        variable = Variable(tuple(map(str, values.dims)), data.dtype, **values.attrs)
        self.declare(name, variable, data.shape, tuple(max(size, 1) for size in data.shape))
        if data.size:
            self.write_chunk(name, (0,) * data.ndim, data)

    def _sweep_files(self) -> Iterator[str]:
        """Yield the draft's files, and delete any partial files that a killed writer left."""
        for folder, _, names in os.walk(str(self.path)):
            for name in names:
                if name.endswith(".partial"):
                    os.remove(os.path.join(folder, name))
                else:
                    yield os.path.join(folder, name)


def is_model(path: UPath) -> bool:
    """Return whether a path is a committed voice conversion model."""
    return path.is_dir() and Result(path).is_committed and Result(path).attrs["kind"] == "model"


def open_model(path: UPath) -> Result:
    """Open and verify the voice conversion model at a path, or raise `InputError` if there is none.

    Every chunk is verified, and a corrupt one raises `DamagedResult`.
    """
    if not is_model(path):
        raise InputError(f"{path} is not a voicespace model. Make one with `voicespace train`.")
    model = Result(path)
    model.check(whole=True)
    return model
