"""Read a committed result: a Zarr store that never changes, whose chunks are verified as they are read.

Variables and attributes that an earlier release did not write are supplied in memory.
"""

import base64
import copy
import hashlib
import itertools
import json
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import google_crc32c
import numpy as np
import xarray as xr
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from numcodecs import VLenUTF8, Zstd
from numpy.typing import NDArray
from upath import UPath
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from voicestore import snapshots
from voicestore.errors import DamagedResult, InputError
from voicestore.files import fetch, is_local, map_files, prefetch
from voicestore.store import schema
from voicestore.version import FORMAT

ChunkIndex = tuple[int, ...]

ROOT = "zarr.json"
# In an object store: the ETag of each file as it was committed, with a copy of each small variable's chunk.
BUNDLE = f"{ROOT}.bundle"
_LARGEST_BUNDLED_BYTES = 2**18
_MOST_PREFETCHED_VALUES = 2**23

# A store up to this size is verified whole when it is opened. A larger one is verified as it is read.
_CHECKED_WHOLE_BYTES = 64 * 2**20


def checksum(data: bytes) -> bytes:
    """Return the CRC-32C of the data, as the four bytes that Zarr's crc32c codec appends."""
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def is_intact(data: bytes) -> bool:
    """Return whether data ends with its own correct checksum."""
    # The CRC-32C of any message followed by its own checksum is this constant.
    return len(data) > 4 and google_crc32c.value(data) == 0x48674BC7


def file_is_intact(path: UPath) -> bool:
    """Return whether a file exists and passes its checksum."""
    try:
        return is_intact(fetch(path))
    except FileNotFoundError:
        return False


def chunk_key(name: str, index: ChunkIndex) -> str:
    """Return the path of an array's chunk within a Zarr store, such as `mfcc/c/3/0`."""
    return "/".join([name, "c", *map(str, index)])


def chunk_keys(arrays: Mapping[str, Any]) -> Iterator[str]:
    """Yield the path of every chunk that the arrays must have, given their Zarr metadata by name."""
    for name, metadata in arrays.items():
        sizes = zip(metadata["shape"], chunk_shape(metadata), strict=True)
        for index in itertools.product(*(range(math.ceil(size / chunk)) for size, chunk in sizes)):
            yield chunk_key(name, index)


def chunk_shape(metadata: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the shape of an array's chunks, from its Zarr metadata."""
    return tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])


def encode_chunk(values: NDArray[Any], metadata: Mapping[str, Any]) -> bytes:
    """Encode a whole chunk as the bytes that Zarr would store.

    Zarr's own pipeline takes milliseconds even for the smallest chunk.

    The bytes are compressed if the metadata lists zstd, and always end with their checksum.
    """
    if metadata["data_type"] == "string":
        data = bytes(VLenUTF8().encode(values.astype(object).ravel()))
    else:
        data = values.astype(np.dtype(metadata["data_type"]).newbyteorder("<"), copy=False).tobytes()
    data = bytes(Zstd(level=0).encode(data)) if _is_compressed(metadata) else data
    return data + checksum(data)


def decode_chunk(data: bytes, metadata: Mapping[str, Any]) -> NDArray[Any]:
    """Decode a chunk's bytes, which must have passed their checksum. A numeric array is read-only."""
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
    """Return whether an array's Zarr metadata lists the zstd codec."""
    return any(codec["name"] == "zstd" for codec in metadata["codecs"])


def damaged(store: object, cause: str) -> DamagedResult:
    """Return the error that says a store is damaged, why, and how to rebuild it."""
    return DamagedResult(
        f"{store} is damaged: {cause}. Run the command that made it again, to rebuild it.", cause
    )


def read_verified_chunk(store: UPath, key: str) -> bytes:
    """Return the bytes of a store's chunk, or raise `DamagedResult` if it is missing or corrupt."""
    try:
        return _verify(store, key, fetch(store / key))
    except FileNotFoundError:
        return _verify(store, key, None)


def _verify(store: object, key: str, data: bytes | None) -> bytes:
    """Return a chunk's bytes unchanged, or raise `DamagedResult` if they are None or fail the checksum."""
    if data is None or not is_intact(data):
        raise damaged(store, f"{key} {'is missing' if data is None else 'fails its checksum'}")
    return data


def write_bundle(store: UPath, whole_chunks: Collection[str]) -> None:
    """Finish the uploads of a remote store, and write its `BUNDLE`, which copies the small `whole_chunks`."""

    def entry(key: str) -> tuple[str, str]:
        info = listing[f"{store.path}/{key}"]
        is_copied = key in whole_chunks and info["size"] <= _LARGEST_BUNDLED_BYTES
        return info["ETag"], base64.b64encode(fetch(store / key) if is_copied else b"").decode()

    snapshots.flush()
    listing = store.fs.find(store.path, detail=True)
    keys = [path.removeprefix(f"{store.path}/") for path, info in listing.items() if info.get("ETag")]
    data = json.dumps({key: entry(key) for key in keys}).encode()
    (store / BUNDLE).write_bytes(data + checksum(data))


def zarr_store(path: UPath) -> Store:
    """Return a read-only Zarr store for a local path or a URL."""
    if is_local(path):
        return LocalStore(str(path), read_only=True)
    return FsspecStore(AsyncFileSystemWrapper(path.fs, asynchronous=True), read_only=True, path=path.path)


class CheckedStore(WrapperStore[Store]):
    """A Zarr store that raises on a missing or corrupt chunk, where Zarr would return fill values."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Read a key from the store asynchronously, and verify it if it is a chunk."""
        value = await self._store.get(key, prototype, byte_range)
        return self._verify(key, value, byte_range)

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Read a key from the store, and verify it if it is a chunk."""
        value = self._store.get_sync(key, prototype=prototype, byte_range=byte_range)  # type: ignore[attr-defined]
        return self._verify(key, value, byte_range)

    def _verify(self, key: str, value: Buffer | None, byte_range: ByteRequest | None) -> Buffer | None:
        """Return a value that was read, or raise `DamagedResult` if it is a missing or corrupt chunk.

        Metadata, and a byte range of a chunk that exists, are not verified.
        """
        if "c" in key.split("/")[1:] and (value is None or byte_range is None):
            _verify(self._store, key, None if value is None else value.to_bytes())
        return value


def _positional_keys(result: "Result", variable: str) -> list[str]:
    """Return a key for each row of a variable, made of the result's key and the row's index.

    These replace the content hashes that an old result lacks.
    """
    return [f"{result.key}/{k}" for k in range(len(result.read(variable)))]


def _blanks(variable: str) -> Callable[["Result"], list[str]]:
    """Return a function that gives an empty text for each value of a result's `variable`."""
    return lambda old: [""] * len(old.read(variable))


def _fingerprints(old: "Result") -> list[str]:
    """Return a key for each take of format 1 features, which is equal for takes with identical audio.

    Format 1 recorded duplicates only by a flag, which names the file of the first such take.
    """
    paths = old.read("audio_path").tolist()
    prefix = "duplicate: the same audio as "
    first = {prefix + path: k for k, path in reversed(list(enumerate(paths)))}
    return [f"{old.key}/{first.get(flag, k)}" for k, flag in enumerate(old.read("flag"))]


# From this format on, only `features` can lack any of the variables below.
COMPLETE_SINCE = 3
# What old results lack, by kind: a default for each attribute, and a function that computes each variable.
ATTRIBUTES: dict[str, dict[str, Any]] = {
    "audit": {"unjudged": {}},
    "evaluation": {"others": 0, "nearest_other": ""},
    "model": {"backend": "mixture"},
}
VARIABLES: dict[str, dict[str, Callable[["Result"], Any]]] = {
    "features": {
        "fingerprint": _fingerprints,
        "content_key": lambda old: _positional_keys(old, "frame_start"),
        # To within 5 ms: a window of 30 ms starts every 10 ms.
        "audio_seconds": lambda old: old.read("frame_count") / 100 + 0.025,
        "audio_access": _blanks("frame_start"),
        "utterance_text": _blanks("frame_start"),
        "rejected_speaker": _blanks("rejected_path"),
        "rejected_prompt": _blanks("rejected_path"),
    },
    "audit": {"twin_contradiction": _blanks("twin_score")},
    # Without these, a row is found by its path and ids.
    "corrections": {
        **dict.fromkeys(("wordings", "audio", "speaker_takes", "to_takes"), _blanks("apply")),
        "copies": lambda old: [0] * len(old.read("apply")),
    },
    "evaluation": dict.fromkeys(
        ("others_similarity", "own_similarity"), lambda old: [np.nan] * len(old.read("prompt"))
    ),
    "labels": {"content_key": lambda old: _positional_keys(old, "phone_source")},
    "selection": {
        "metric_weight": lambda old: np.ones(len(old.read("metric"))),
        "in_population": lambda old: np.ones_like(old.read("selected")),
        "not_speech": lambda old: np.zeros_like(old.read("selected")),
        "unchosen_coverage": lambda old: np.nan * old.read("coverage"),
        "random_unchosen_coverage": lambda old: np.nan * old.read("coverage"),
        "random_equivalent": lambda old: 0,
        "reserve": lambda old: np.empty((len(old.read("speaker")), 0)),
        "rank": lambda old: [],
    },
}


def digest(value: object) -> str:
    """Return a 16-digit hash of any value that JSON can hold.

    The order of a dict's keys does not matter.
    """
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def quick_digest(text: str) -> str:
    """Return a 24-digit hash of a text. It is faster than `digest`, for use on every utterance."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


@dataclass(frozen=True)
class Result:
    """A handle on a stored result, which is cheap to send to a worker."""

    path: UPath

    def __reduce__(self) -> tuple[type, tuple[UPath]]:
        return Result, (self.path,)

    @property
    def is_committed(self) -> bool:
        """Whether the store is complete, which it is once its root metadata exists."""
        return (self.path / ROOT).exists()

    @cached_property
    def _root(self) -> dict[str, Any]:
        """The store's root metadata, verified against its checksum and its format version.

        Raise `DamagedResult` if it is missing or corrupt, and `InputError` if a later release wrote it.
        """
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
        """The result's attributes, with defaults for any that an earlier release did not write."""
        stored = self._root["attributes"]
        return {**ATTRIBUTES.get(stored["kind"], {}), **stored}

    @cached_property
    def _supplied(self) -> dict[str, Callable[["Result"], Any]]:
        """A function for each variable that this result lacks because an earlier release wrote it."""
        kind = self.attrs["kind"]
        # Of the other kinds, a result may lack a variable because it does not apply.
        is_upgraded = kind == "features" or self.attrs["format_version"] < COMPLETE_SINCE
        later = VARIABLES.get(kind, {}) if is_upgraded else {}
        return {name: values for name, values in later.items() if name not in self._arrays}

    @property
    def _arrays(self) -> dict[str, dict[str, Any]]:
        """The Zarr metadata of each stored array, by name."""
        return self._root["consolidated_metadata"]["metadata"]  # type: ignore[no-any-return]

    @property
    def key(self) -> str:
        """The hash that identifies the result, from its inputs, options and algorithm version."""
        return str(self.attrs["key"])

    def _read_bundle(self) -> dict[str, str]:
        """Put the chunks of the `BUNDLE` in the command's snapshot, and return the ETags that it records.

        A copy is used only while the store lists the same ETag. Without a bundle, each chunk is downloaded.
        """
        if is_local(self.path) or not (snapshot := snapshots.current.get()):
            return {}
        if self.path.path not in snapshot.bundles:
            etags = {}
            with suppress(FileNotFoundError):
                entries = json.loads(data[:-4]) if is_intact(data := fetch(self.path / BUNDLE)) else {}
                for key, (etag, chunk) in entries.items():
                    etags[key] = etag
                    if chunk:
                        snapshot.keep(f"{self.path.path}/{key}", etag, base64.b64decode(chunk))
            snapshot.bundles[self.path.path] = etags
        return snapshot.bundles[self.path.path]

    def _prefetch(self, name: str) -> None:
        """Download all chunks of a small remote variable at once, the first time that one is read."""
        snapshot, metadata = snapshots.current.get(), self.metadata(name)
        if snapshot and not is_local(self.path) and math.prod(metadata["shape"]) <= _MOST_PREFETCHED_VALUES:
            keys = list(chunk_keys({name: metadata}))
            if len(keys) > 1 and (path := f"{self.path.path}/{name}") not in snapshot.prefetched:
                snapshot.prefetched.add(path)
                prefetch(self.path, keys)

    def check(self, *, whole: bool = False) -> None:
        """Raise `DamagedResult` if a chunk is missing or, in a small local store or if `whole`, altered.

        A store is small up to `_CHECKED_WHOLE_BYTES`. The metadata of the root and of each array is always
        verified. A remote chunk that still has the ETag of its commit is not downloaded.
        """
        listing = self.path.fs.find(self.path.path, detail=True)
        is_small = sum(info["size"] for info in listing.values()) <= _CHECKED_WHOLE_BYTES
        whole = whole or (is_small and is_local(self.path))

        def check_metadata(name: str) -> None:
            file, expected = self.path / name / ROOT, json.dumps(self._arrays[name]).encode()
            # Most object stores list a small object's MD5 as its ETag, which saves the download.
            etag = listing.get(file.path, {}).get("ETag")
            if etag and etag.strip('"') == hashlib.md5(expected, usedforsecurity=False).hexdigest():
                return
            if file.path not in listing or fetch(file) != expected:
                raise damaged(self.path, f"{name}/{ROOT} is missing or altered")

        map_files(check_metadata, self._arrays, self.path)
        keys = list(chunk_keys(self._arrays))
        for key in keys:
            if f"{self.path.path}/{key}" not in listing:
                raise damaged(self.path, f"{key} is missing")
        if whole:
            etags = self._read_bundle()
            keys = [
                key for key in keys if etags.get(key) != listing[f"{self.path.path}/{key}"].get("ETag", "")
            ]
            are_intact = map_files(lambda key: file_is_intact(self.path / key), keys, self.path)
            if not all(are_intact):
                raise damaged(self.path, f"{keys[are_intact.index(False)]} fails its checksum")

    @cached_property
    def _group(self) -> zarr.Group:
        """The store as a Zarr group that verifies each chunk that it reads."""
        _ = self._root
        return zarr.open_group(CheckedStore(zarr_store(self.path)), mode="r", zarr_format=3)

    def has(self, name: str) -> bool:
        """Return whether the result has a variable of this name.

        A variable that is supplied in memory, because an earlier release did not write it, counts.
        """
        return name in self._arrays or name in self._supplied

    def array(self, name: str) -> "zarr.Array[Any]":
        """Return a stored variable as a lazy Zarr array."""
        array = self._group[name]
        assert isinstance(array, zarr.Array)
        return array

    def metadata(self, name: str) -> dict[str, Any]:
        """Return a variable's Zarr metadata."""
        return self._arrays[name]

    def dims(self, name: str) -> tuple[str, ...]:
        """Return a variable's dimensions."""
        if name in self._supplied:
            return schema.SCHEMA[self.attrs["kind"]][name].dims
        return tuple(self.metadata(name).get("dimension_names", ()))

    def chunk(self, name: str, number: int = 0) -> NDArray[Any]:
        """Return one chunk of a variable that is chunked along its first dimension. Do not modify it.

        The last chunk includes its padding. Raise `DamagedResult` if the chunk is missing or corrupt.
        """
        index = tuple(number if axis == 0 else 0 for axis in range(len(self.metadata(name)["shape"])))
        self._read_bundle()
        self._prefetch(name)
        return decode_chunk(read_verified_chunk(self.path, chunk_key(name, index)), self.metadata(name))

    def read(self, name: str) -> NDArray[Any]:
        """Read a whole variable into a NumPy array.

        A variable that an earlier release did not write is computed in memory. Raise `DamagedResult` if a
        chunk is missing or corrupt, and `KeyError` if there is no such variable.
        """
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
        """Return the result as an xarray dataset. Single-chunk variables are loaded; the others are lazy.

        The dataset includes the variables supplied for an earlier release, and has the store's `path` as an
        attribute. The columns of the speaker table are coordinates.
        """
        import dask.array

        arrays = self._arrays.items()
        small = {name: each for name, each in arrays if tuple(each["shape"]) == chunk_shape(each)}
        self._read_bundle()
        prefetch(self.path, chunk_keys(small))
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
    """Return the index of each key in a result's variable, or -1 if it is absent or there is no result.

    A key that occurs several times gives its last index.
    """
    rows = {key: row for row, key in enumerate(result.read(variable))} if result else {}
    return np.array([rows.get(key, -1) for key in keys], np.int64)
