"""The stored metrics of a workspace: blocks of their distances, and datasets that join them."""

import logging
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Floats, Integers, pieces
from voicespace.data.speakers import speaker_table
from voicespace.engine.building import Job
from voicespace.metrics.registry import METRICS
from voicespace.metrics.vectors import Indexer, Vectors, as_indices, exact_matrix
from voicespace.metrics.voice import STYLE_METRICS
from voicestore.errors import InputError, StaleResult
from voicestore.inputs.speakers import join_speakers
from voicestore.store import schema
from voicestore.store.results import Result, chunk_shape, digest
from voicestore.store.utterances import ChunkCache, vectors_of
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# Up to this many speakers, every metric is computed and its matrix, of up to 100 MB, is stored.
SMALL_POOL = 5000
# 10 MB of `voice` or `gmm`.
CHUNK_SPEAKERS = 4096
# 16 MB in a chunk of whole rows.
_BAND_CELLS = 2**22
# Shared by a process's tasks. It holds `voice` and `gmm` for 100,000 speakers.
_CACHE = ChunkCache(640 * 10**6)
# The variables that each vector metric has under a name of its own, once metrics are joined.
_OF_VECTORS = ("vector", "dimension", "hub_scale", "stand_in", "vector_power")

# A view, so that it follows the registries. The metrics of voices come first.
BUILT_IN_METRICS = ChainMap[str, object](STYLE_METRICS, METRICS).keys()  # type: ignore[arg-type]

# The variables that each metric has, with the value to use for a metric that did not store one.
_BY_METRIC = {
    "distance": np.nan,
    "usable_frames": -1,
    "reliability": np.nan,
    "pair_coverage": np.nan,
    "metric_weight": 1.0,
    "manner_weight": 0.0,
}


@dataclass(frozen=True)
class StoredMetric:
    """A metric's final distances, from its stored matrix or vectors. It is cheap to send to a worker."""

    result: Result

    def __reduce__(self) -> tuple[type, tuple[Result]]:
        return StoredMetric, (self.result,)

    def __len__(self) -> int:
        return int(self.result.metadata("speaker")["shape"][0])

    @property
    def has_matrix(self) -> bool:
        """Whether the full matrix of distances is stored."""
        return self.result.has("distance")

    @property
    def has_vectors(self) -> bool:
        """Whether a vector is stored for each speaker."""
        return self.result.has("vector")

    @property
    def chunk(self) -> int:
        """The number of speakers in a stored chunk of vectors, or of all speakers if there are no vectors."""
        return chunk_shape(self.result.metadata("vector"))[0] if self.has_vectors else len(self)

    def block(self, rows: Indexer, columns: Indexer) -> Floats:
        """Return the distances between the speakers with these indices, as a new array (rows, columns).

        They are read from the stored matrix, or else computed from the vectors in single precision.
        """
        rows = as_indices(rows, len(self))
        columns = as_indices(columns, len(self))
        if self.has_matrix:
            return np.asarray(self._matrix[np.ix_(rows, columns)])
        ours = self.vectors(rows)
        if len(columns) <= self.chunk:
            return ours.to(_cached_vectors(self, columns.tobytes()), rows, columns)
        block = np.empty((len(rows), len(columns)), np.float32)
        for first in range(0, len(columns), self.chunk):
            some = columns[first : first + self.chunk]
            block[:, first : first + self.chunk] = ours.to(self.vectors(some), rows, some)
        return block

    def vectors(self, rows: Integers) -> Vectors:
        """Return the vectors of the speakers with these indices, with their scaling.

        The arrays may be views of a cache, so do not alter them.
        """
        chunks, within = np.divmod(rows, self.chunk)
        if len(rows) and chunks[0] == chunks[-1] and np.all(np.diff(rows) == 1):
            values = _CACHE.chunk(self.result, "vector", int(chunks[0]))[within[0] : within[-1] + 1]
        else:
            values = vectors_of(self.result, rows, _CACHE, "vector")
        scale, stand_in, power = (_CACHE.whole(self.result, name) for name in _OF_VECTORS[2:])
        return Vectors(values, scale[rows], float(stand_in), float(power))

    @cached_property
    def _matrix(self) -> Floats:
        """The stored matrix of distances, with shape (speakers, speakers)."""
        return np.asarray(_CACHE.whole(self.result, "distance")[0])


@lru_cache(maxsize=6)
def _cached_vectors(metric: StoredMetric, indices: bytes) -> Vectors:
    """Return, with caching, the vectors of the speakers whose int64 indices are in these bytes.

    Selected speakers lie in every chunk, and are compared with one block of rows after another.
    """
    return metric.vectors(np.frombuffer(indices, np.int64))


def vectors_in(distances: xr.Dataset, metric: str) -> Vectors | None:
    """Read a metric's vectors from the dataset that `distances` returned. Return None if it has none."""
    if f"{metric}_vector" not in distances:
        return None
    scale, stand_in, power = (distances[f"{metric}_{name}"].values for name in _OF_VECTORS[2:])
    return Vectors(distances[f"{metric}_vector"].values, scale, float(stand_in), float(power))


def write_rows(job: Job, name: str, length: int, bands: Iterable[NDArray[Any]]) -> None:
    """Store a variable of `length` rows, one piece at a time. Each piece of consecutive rows is a chunk.

    The first piece sets the size of a chunk, so only the last may be shorter. A variable along `metric` gets
    that leading dimension, of length 1.
    """
    metric = (1,) * ("metric" in schema.SCHEMA["distances"][name].dims)
    for k, piece in enumerate(bands):
        if k == 0:
            job.declare(name, (*metric, length, *piece.shape[1:]), (*metric, *piece.shape))
        job.draft.write_chunk(name, (0,) * len(metric) + (k,) + (0,) * (piece.ndim - 1), piece)


def cut_rows(values: NDArray[Any], height: int | None = None) -> list[NDArray[Any]]:
    """Split an array into views of `height` rows. The default suits a 16 MB chunk of a square matrix."""
    return pieces(values, height or max(1, _BAND_CELLS // len(values)))


def vector_dataset(
    job: Job, name: str, speakers: Sequence[str], values: Floats, power: float = 1
) -> xr.Dataset:
    """Store ready vectors as a metric, with no correction, and return the rest of its variables.

    `values` has shape (speakers, dims), and `power` is stored as `vector_power`. The full matrix of distances
    is included only for up to `SMALL_POOL` speakers.
    """
    write_rows(job, "vector", len(values), cut_rows(values, CHUNK_SPEAKERS))
    return schema.dataset(
        "distances",
        metric=[name],
        speaker=speakers,
        other=speakers,
        usable_frames=np.full((1, len(values)), -1),
        hub_scale=np.ones(len(values)),
        stand_in=0,
        vector_power=power,
        **({"distance": exact_matrix(values, power)[None]} if len(values) <= SMALL_POOL else {}),
    )


def stored_metrics(workspace: Workspace | None) -> list[str]:
    """Return the names of the metrics that a workspace has stored, whether or not they are current."""
    return [name.partition("/")[2] for name in workspace.names("distances")] if workspace else []


def metric_order(metric: str) -> tuple[int, str]:
    """Return a sort key that puts the built-in metrics first, in their order, and the others by name."""
    return [*BUILT_IN_METRICS, metric].index(metric), metric


def current_matrices(workspace: Workspace, metrics: Sequence[str] | None = None) -> dict[str, Result]:
    """Return the stored results of these metrics, or of all current metrics, by name in a fixed order.

    A named metric that is out of date raises `StaleResult`. Otherwise such a metric is skipped with a
    warning, unless no other is left.

    Built-in metrics come first, and then the others by name. Raises `InputError` if there are no distances.
    """
    matrices = {}
    stale = []
    for metric in sorted(set(metrics or stored_metrics(workspace)), key=metric_order):
        try:
            matrices[metric] = workspace.require(f"distances/{metric}")
        except StaleResult as error:
            stale.append(error)
    if stale and (metrics or not matrices):
        raise stale[0]
    for outdated in stale:
        log.warning("Not used: %s", outdated)
    if not matrices:
        raise InputError(f"{workspace.root} has no distances yet. Run `voicespace distances` first.")
    return matrices


def join_matrices(workspace: Workspace, results: Sequence[Result]) -> xr.Dataset:
    """Join several metrics and the speaker table into one dataset, along the dimension `metric`.

    The attribute `stores` holds each metric's own attributes.

    The speakers are the union over the metrics, and missing distances are NaN. Vectors are kept under names
    that start with their metric's, such as `voice_vector`.
    """
    datasets = [_open_metric(result) for result in results]
    stacked = xr.concat(
        [_fill_defaults(dataset)[list(_BY_METRIC)] for dataset in datasets],
        "metric",
        join="outer",
        fill_value=_BY_METRIC,
    )
    extras = [dataset.drop_dims(["metric", "kept_byte"], errors="ignore") for dataset in datasets]
    joined = xr.merge(
        [stacked, *extras],
        join="outer",
        compat="override",
        combine_attrs="override",
        fill_value={"not_speech": False},
    )
    if len(datasets) > 1:
        joined.attrs = {
            name: datasets[0].attrs[name] for name in ("kind", "format_version", "voicespace_version")
        }
        joined.attrs["synthetic"] = any(dataset.attrs["synthetic"] for dataset in datasets)
    joined.attrs["stores"] = {str(dataset.metric.item()): dataset.attrs for dataset in datasets}
    return join_speakers(joined, speaker_table(workspace))


def _open_metric(result: Result) -> xr.Dataset:
    """Open a metric's dataset, with its vector variables prefixed by the metric's name.

    If no matrix is stored, `distance` is a lazy array that is computed from the vectors.
    """
    import dask.array

    dataset = result.open()
    metric = StoredMetric(result)
    if not metric.has_vectors:
        return dataset
    dataset["vector"] = dataset.vector.chunk() if dataset.vector.chunks is None else dataset.vector
    if not metric.has_matrix:
        everyone = dask.array.arange(len(metric), chunks=metric.chunk)
        rows = dask.array.arange(len(metric), chunks=metric.chunk // 4 + 1)
        name = f"distance-{digest(str(result.path))}"
        meta = np.empty((0, 0), np.float32)
        # Aligning would warn that a matrix has more chunks than its sides.
        matrix = dask.array.blockwise(
            metric.block, "ij", rows, "i", everyone, "j", name=name, meta=meta, align_arrays=False
        )
        declared = schema.SCHEMA["distances"]["distance"]
        dataset["distance"] = declared.dims, matrix[None], declared.attrs
    return dataset.rename({name: f"{dataset.metric.item()}_{name}" for name in _OF_VECTORS})


def _fill_defaults(dataset: xr.Dataset) -> xr.Dataset:
    """Return a metric's dataset with default values for the per-metric variables that it lacks."""
    missing = {name: [value] for name, value in _BY_METRIC.items() if name not in dataset}
    return dataset.assign(schema.dataset("distances", **missing).data_vars)


def metric_weight(result: Result) -> float:
    """Return a metric's default weight in a selection, from 0 to 1.

    The weight is 1 for a user's own matrix, a published matrix, and a matrix that has no stored weight.
    """
    return float(result.read("metric_weight")[0]) if result.has("metric_weight") else 1.0
