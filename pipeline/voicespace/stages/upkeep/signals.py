"""`audio` and `frames`: the samples and the MFCCs of takes."""

from collections.abc import Iterable
from functools import lru_cache, partial

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers, starts_of
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.recordings import read_again
from voicestore.errors import InputError, some
from voicestore.files import PathLike
from voicestore.store.frames import ChunkCache, FrameReader
from voicestore.store.results import digest
from voicestore.store.workspace import Workspace

_CACHE_BYTES = 2**28


def audio(workspace: PathLike, take: str) -> tuple[Floats, int]:
    """Return a take's samples and their rate: the span and channel that `ingest` read, at the file's rate.

    Examples:
        >>> samples, rate = vs.audio("study", vs.takes("study")["take"][0])
        >>> samples.ndim, rate
        (1, 16000)
    """
    index = _open(workspace)
    (row,) = index.rows_of_takes([take])
    (clip,) = index.corpus.clips(index.corpus.takes[row : row + 1])
    rate = int(index.rates[row])
    return read_again(clip, rate), rate


def frames(
    workspace: PathLike,
    *,
    speaker: str | Iterable[str] | None = None,
    take: str | Iterable[str] | None = None,
) -> xr.DataArray:
    """Return the MFCCs of some speakers, of some takes, or of the whole corpus. They are read lazily.

    Returns:
        An array (frame, coefficient), with the coordinates `take` and `speaker` along the frames. There are
        100 frames a second, and the takes are in the order that was asked for.

    Examples:
        >>> mfcc = vs.frames("study", speaker="s0001")
        >>> mfcc.dims, set(mfcc.speaker.values)
        (('frame', 'coefficient'), {'s0001'})
    """
    if speaker is not None and take is not None:
        raise InputError("Give `speaker` or `take`, not both.")
    index = _open(workspace)
    if take is not None:
        rows = index.rows_of_takes(_ids(take))
    else:
        rows = index.rows_of_speakers(_ids(index.by_speaker if speaker is None else speaker))
    if not len(rows):
        raise InputError("No take was asked for. Give at least one `speaker` or `take`.")
    coordinates = {
        name: xr.Variable("frame", ids[rows].repeat(index.counts[rows]))
        for name, ids in (("take", index.takes), ("speaker", index.speakers))
    }
    coordinates["coefficient"] = xr.Variable("coefficient", index.coefficients)
    return xr.DataArray(index.mfcc(rows), coordinates, ("frame", "coefficient"), "mfcc")


def _ids(given: str | Iterable[str]) -> list[str]:
    return (
        [str(each) for each in given] if np.iterable(given) and not isinstance(given, str) else [str(given)]
    )


class _Index:
    """Finds the takes of a corpus by id or by speaker, in a time that does not depend on its size."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.takes = corpus.takes["take"].to_numpy(object)
        self.speakers = corpus.takes.speaker.to_numpy(object)
        self.starts = corpus.takes.first_frame.to_numpy()
        self.counts = corpus.takes.frames.to_numpy()
        self.rates = corpus.features.read("audio_rate")
        self.coefficients = corpus.features.read("coefficient")
        self.by_take = pd.Index(self.takes, dtype=object)
        self.by_speaker = {str(name): rows for name, rows in corpus.takes.groupby("speaker").indices.items()}
        self.reader = FrameReader(corpus.features, "mfcc", ChunkCache(_CACHE_BYTES))

    def rows_of_takes(self, ids: list[str]) -> Integers:
        rows = self.by_take.get_indexer(pd.Index(ids, dtype=object))
        self._refuse("take", [str(ids[k]) for k in np.flatnonzero(rows < 0)], "dropped")
        return rows

    def rows_of_speakers(self, ids: list[str]) -> Integers:
        self._refuse("speaker", [each for each in ids if each not in self.by_speaker], "merged or dropped")
        return np.concatenate([np.empty(0, np.int64), *(self.by_speaker[each] for each in ids)])

    def _refuse(self, noun: str, unknown: list[str], fate: str) -> None:
        if unknown:
            raise InputError(
                f"{self.corpus.workspace} has no {noun} {some(unknown)}, or it was {fate}. "
                f"The ids are in the column `{noun}` of vs.takes."
            )

    def mfcc(self, rows: Integers) -> dask.array.Array:
        """Return the frames of these takes, end to end, in blocks of whole takes."""
        starts, counts = self.starts[rows], self.counts[rows]
        name = "mfcc-" + digest([str(self.corpus.features.path), starts.tolist()])
        cuts = np.flatnonzero(np.diff(starts_of(counts) // self.reader.chunk_size)) + 1
        blocks = list(zip(np.split(starts, cuts), np.split(counts, cuts), strict=True))
        graph = {(name, k, 0): (partial(self.reader.joined, *block),) for k, block in enumerate(blocks)}
        chunks = (tuple(int(own.sum()) for _, own in blocks), (len(self.coefficients),))
        return dask.array.Array(graph, name, chunks, meta=np.empty((0, 0), np.float32))


def _open(path: PathLike) -> _Index:
    workspace = Workspace.open(path)
    return _index(workspace, workspace.revision("features"))


@lru_cache(maxsize=4)
def _index(workspace: Workspace, revision: object) -> _Index:
    """Return the index of a workspace. It is kept until `revision` changes."""
    return _Index(Corpus.as_ingested(workspace))
