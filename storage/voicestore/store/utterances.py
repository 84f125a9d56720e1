"""Read the takes of stored features: their ids, their audio and their frames."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import xarray as xr
import xxhash
from numpy.typing import NDArray

from voicestore.inputs.audio import Clip, Raw, file_of, path_of
from voicestore.store.results import Result, chunk_shape, digest
from voicestore.store.watching import Files, load_watched

Integers = NDArray[np.int64]

# The columns that locate a take's audio. A channel of -1 means that none is specified.
CLIP = ["path", "channel", "start", "end"]

_SMALLEST_CHUNK = 2**13
_LARGEST_CHUNK = 2**17


@dataclass(frozen=True)
class Packing:
    """A layout of utterances in chunks of `size` frames, in which no utterance spans two chunks.

    `starts` has the first frame of each utterance. Within a chunk the utterances lie end to end.
    """

    starts: Integers
    size: int

    @classmethod
    def of(cls, counts: Integers) -> "Packing":
        """Lay out utterances with these frame counts in chunks, in order.

        The chunk size aims at sixteen chunks or more, so that even a small corpus is shared among workers.

        It lies between `_SMALLEST_CHUNK` and `_LARGEST_CHUNK` frames, unless the longest utterance needs
        more. An utterance that does not fit in the rest of a chunk starts the next one.
        """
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
        """The number of frames in all chunks, padding included."""
        return (int(self.starts[-1]) // self.size + 1) * self.size

    def chunks(self) -> list[Integers]:
        """Return the indices of the utterances in each chunk."""
        firsts = self.starts.searchsorted(np.arange(self.size, self.length, self.size))
        return np.split(np.arange(len(self.starts)), firsts)


class ChunkCache:
    """A cache of the chunks last read, limited in bytes but keeping at least one. It pickles as empty."""

    def __init__(self, max_bytes: int = 0) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._lock = threading.Lock()
        self._chunks: dict[tuple[str, str, int], NDArray[Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return ChunkCache, (self._max_bytes,)

    def chunk(self, result: Result, name: str, number: int) -> NDArray[Any]:
        """Return one chunk of a result's variable, from the cache if possible."""
        return self._get_or_read((str(result.path), name, number), partial(result.chunk, name, number))

    def whole(self, result: Result, name: str) -> NDArray[Any]:
        """Return a whole variable of a result, from the cache if possible."""
        return self._get_or_read((str(result.path), name, -1), partial(result.read, name))

    def _get_or_read(self, key: tuple[str, str, int], read: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return the array cached under `key`, or `read` and cache it, evicting the oldest arrays."""
        if (values := self._chunks.get(key)) is None:
            values = read()
            with self._lock:
                self._bytes += 0 if key in self._chunks else values.nbytes
                self._chunks[key] = values
                while self._bytes > self._max_bytes and len(self._chunks) > 1:
                    self._bytes -= self._chunks.pop(next(iter(self._chunks))).nbytes
        return values


class FrameReader:
    """Reads utterances' frames from one variable. Reading them in order reads each chunk once."""

    def __init__(self, result: Result, name: str, cache: ChunkCache | None = None) -> None:
        self._chunk = partial((cache or ChunkCache()).chunk, result, name)
        self.chunk_size: int = chunk_shape(result.metadata(name))[0]

    def __call__(self, start: int, count: int) -> NDArray[Any]:
        """Return a copy of the `count` frames from `start`, which must lie in one chunk."""
        chunk, offset = divmod(int(start), self.chunk_size)
        return self._chunk(chunk)[offset : offset + count].copy()

    def joined(self, starts: Integers, counts: Integers) -> NDArray[Any]:
        """Return the frames of one or more utterances, concatenated. Adjacent ones are read together."""
        breaks = (starts[1:] != (starts + counts)[:-1]) | (starts[1:] % self.chunk_size == 0)
        firsts = np.flatnonzero(np.concatenate([[True], breaks]))
        runs = list(map(self, starts[firsts], np.add.reduceat(counts, firsts)))
        return runs[0] if len(runs) == 1 else np.concatenate(runs)


def read_frames(
    result: Result, spans: Iterable[Any], names: Sequence[str] = ("mfcc", "is_speech")
) -> Iterator[list[NDArray[Any]]]:
    """Yield the frames of the named variables for each (first frame, frame count) in `spans`."""
    readers = [FrameReader(result, name) for name in names]
    return ([read(*span) for read in readers] for span in spans)


def vectors_of(
    result: Result, rows: NDArray[Any], cache: ChunkCache | None = None, name: str = "embedding"
) -> NDArray[np.float32]:
    """Return these rows of a variable that holds a vector for each take or speaker."""
    size, dims = chunk_shape(result.metadata(name))
    vectors = np.empty((len(rows), dims), np.float32)
    cache = cache or ChunkCache()
    chunks, within = np.divmod(rows, size)
    order = np.argsort(chunks, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1) if len(rows) else ():
        vectors[own] = cache.chunk(result, name, int(chunks[own[0]]))[within[own]]
    return vectors


def column(result: Result, name: str) -> pd.Series:
    """Return a result's one-dimensional variable as a Series. Text uses Arrow strings, to save memory."""
    values = result.read(name)
    return pd.Series(values, dtype="str" if values.dtype == object else None)


def take_ids(features: Result) -> pd.Series:
    """Return an id for each take, hashed from its file's content, its channel and its span.

    The id survives a change of file name, folder or speaker. The second of two identical takes has `-2`
    added, and so on.
    """
    if features.has("take"):
        return column(features, "take")
    return ids_of(*(features.read(f"audio_{name}") for name in ("stamp", "channel", "start", "end")))


def ids_of(*columns: np.ndarray | pd.Series) -> pd.Series:
    """Return the take ids for columns of file hashes, channels, starts and ends.

    An id is 16 hexadecimal digits. The second of two identical rows has `-2` added, and so on.
    """
    parts = (each.tolist() for each in columns)
    descriptions = map("{} {:d} {:.6f} {:.6f}".format, *parts)
    ids = pd.Series(map(xxhash.xxh3_64_hexdigest, map(str.encode, descriptions)), dtype="str")
    if ids.is_unique:
        return ids
    copy = ids.groupby(ids).cumcount() + 1
    return ids.where(copy == 1, ids + "-" + copy.astype("str"))


def audio_paths(features: Result) -> pd.Series:
    """Return the present absolute path of each take's audio file."""
    return _make_absolute(column(features, "audio_path"), features)


def files_of(paths: pd.Series) -> pd.Series:
    """Return the file of each audio path, without the suffix that names a cell of a table of audio."""
    files = paths.copy()
    in_cell = paths.str.endswith("]")
    files[in_cell] = [path_of(file_of(path)[0]) for path in paths[in_cell]]
    return files


def content_hashes(seen: Files, paths: pd.Series) -> pd.Series:
    """Return the hash of each file, with the name of the member if it holds several. "" if unreadable.

    The hashes are looked up in `seen`, and no file is read. A file that `seen` lacks gives "" too.
    """
    files = files_of(paths)
    content = seen.table.content.reindex(files, fill_value="").set_axis(files.index)
    members = paths[(files != paths) & (content != "")].str.replace(r".*#", "", regex=True)
    return content + members.reindex(paths.index, fill_value="")


def table_digest(table: pd.DataFrame) -> str:
    """Return a hash of a table's headers and values."""
    as_csv = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), as_csv)
    return xxhash.xxh3_64_hexdigest(as_csv.getvalue())


def speaker_keys(features: Result) -> dict[str, str]:
    """Return a hash for each speaker that changes when their utterances do.

    It covers each utterance's audio, prompt and kind of flag, in order. It holds no path and no id.
    """
    flags = [flag.partition(":")[0] for flag in features.read("flag")]
    columns = map(features.read, ("utterance_speaker", "content_key", "utterance_prompt"))
    lines = defaultdict(list)
    for speaker, *row in zip(*columns, flags, strict=True):
        lines[speaker].append("\t".join(row))
    return {speaker: digest(own) for speaker, own in lines.items()}


def clips_of(takes: pd.DataFrame, raw: Raw | None) -> list[Clip]:
    """Return the audio of takes that have the columns `CLIP`. A worker can be sent just those columns.

    No audio is read: each `Clip` only says where it is. A negative channel becomes None. `raw` is the format
    of headerless files, if any.
    """
    rows = zip(*(takes[name].tolist() for name in CLIP), strict=True)
    return [
        Clip(path, None if channel < 0 else channel, start, end, raw) for path, channel, start, end in rows
    ]


def raw_of(features: Result) -> Raw | None:
    """Return the format in which `ingest` read headerless audio files, or None if none was given."""
    return Raw(*raw) if (raw := features.attrs["options"]["raw"]) else None


def open_located(result: Result, features: Result | None = None) -> xr.Dataset:
    """Open a result as a dataset whose audio paths are absolute.

    For a result of another kind than `features`, pass `features`, which records the corpus's folder.
    """
    dataset = result.open()
    for name in {"audio_path", "rejected_path", "problem_path", "stray_path", "retake_path"} & set(dataset):
        paths = _make_absolute(pd.Series(dataset[name].values, dtype="str"), features or result)
        dataset[name] = dataset[name].copy(data=paths.to_numpy(object))
    return dataset


def _make_absolute(paths: pd.Series, features: Result) -> pd.Series:
    """Prefix relative audio paths with the corpus's present folder.

    Stored paths are relative to the corpus, except in format 1 and for files outside it.

    Empty paths, absolute paths and URLs are left as they are.
    """
    return paths.where(
        paths.str.contains(r"^$|://|^[/\\]|^[A-Za-z]:[/\\]"), load_watched(features).folder + paths
    )
