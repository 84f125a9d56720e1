"""What a selection works from: matrices over one pool of speakers, in a workspace or in memory."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, Integers
from voicespace.engine.checks import known
from voicespace.selection.quality import Pool
from voicespace.stages.choosing.own_matrices import Matrix, from_matrix, is_path, rows_for, store_matrix
from voicespace.stages.shared.matrices import BUILT_IN_METRICS, current_matrices
from voicespace.stages.shared.speakers import speaker_table, store_speakers
from voicestore.errors import InputError
from voicestore.files import PathLike, locate
from voicestore.inputs.speakers import join_speakers, read_speakers, speaker_dataset
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


@dataclass
class Evidence:
    # `speaker`, with the speaker table's columns.
    speakers: xr.Dataset
    matrices: dict[str, Callable[[], Floats]]
    usable_frames: Integers
    pool_tree: Arrays | None = None
    flags: Mapping[str, list[str]] = field(default_factory=dict)
    workspace: Workspace | None = None
    inputs: dict[str, Result | None] = field(default_factory=dict)

    @property
    def table(self) -> pd.DataFrame:
        columns = {name: self.speakers[name].values for name in self.speakers.attrs["speaker_columns"]}
        return pd.DataFrame(columns, index=self.speakers.get_index("speaker"))


class SharedPool:
    """Loads and sorts the matrices once for the threads of a process. Only the recipe for that travels."""

    def __init__(self, matrices: Sequence[Callable[[], Floats]], weight: Floats) -> None:
        self._recipe = matrices, weight
        self._lock = threading.Lock()
        self._pool: Pool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedPool, self._recipe

    def apply(self, function: Callable[..., Arrays], *arguments: Any) -> Arrays:
        with self._lock:
            self._pool = self._pool or Pool([load() for load in self._recipe[0]], self._recipe[1])
            _ = self._pool.sorted
        return function(self._pool, *arguments)


def in_workspace(path: PathLike, metrics: list[str], own: Mapping[str, Matrix], speakers: Any) -> Evidence:
    """The user's own matrices and speaker table are stored first, and serve later selections too."""
    workspace = Workspace.create(path) if own else Workspace.open(path)
    features = workspace.find("features")
    pool = features.read("speaker").tolist() if features else next((m.speakers for m in own.values()), [])
    for name, matrix in own.items():
        rows_for(pool, matrix.speakers, name)
        store_matrix(workspace, name, matrix)
    stored = [name.partition("/")[2] for name in workspace.names("distances")]
    results = current_matrices(workspace, known("--metric", metrics, sorted({*stored, *BUILT_IN_METRICS})))
    if not features:
        pool = next(iter(results.values())).read("speaker").tolist()
    if speakers is not None:
        store_speakers(workspace, _table(speakers, pool))
    rows = {name: rows_for(pool, result.read("speaker").tolist(), name) for name, result in results.items()}
    usable = [result.read("usable_frames")[0][: len(pool)] for result in results.values()]
    evidence = Evidence(
        join_speakers(speaker_dataset(pool, {}), speaker_table(workspace)),
        {name: partial(_read_matrix, result, rows[name]) for name, result in results.items()},
        np.array(usable),
        workspace=workspace,
        inputs={f"distances/{name}": result for name, result in results.items()},
    )
    evidence.inputs |= {"features": features, "speakers": workspace.find("speakers")}
    if hmm := results.get("hmm"):
        evidence.pool_tree = _pool_tree(pool, hmm.read("pool_children"), hmm.read("pool_reference"))
    if features:
        flags = pd.Series(features.read("flag"), features.read("utterance_speaker"))
        evidence.flags = {str(speaker): list(own) for speaker, own in flags[flags != ""].groupby(level=0)}
    return evidence


def in_memory(source: Any, metrics: list[str], own: Mapping[str, Matrix], speakers: Any) -> Evidence:
    """`source` is a matrix, matrices by name, what `distances` returned, or None."""
    named = _by_metric(source)
    names = known("metrics", metrics, [*named, *own]) or [*named, *own]
    if not names:
        raise InputError("Give a workspace, a distance matrix or embeddings to select from.")

    def checked(name: str) -> Matrix:
        # Only dtw, as `distances` returns it, has pairs with no distance.
        gaps = name == "dtw" and isinstance(source, xr.Dataset)
        return own.get(name) or from_matrix(named[name], name if len(names) > 1 else "The matrix", gaps=gaps)

    matrices = {name: checked(name) for name in names}
    pool, first = matrices[names[0]].speakers, named.get(names[0])
    if speakers is None and isinstance(first, xr.DataArray):
        along_rows = {name: c.values for name, c in first.coords.items() if c.dims == first.dims[:1]}
        speakers = pd.DataFrame(along_rows, index=pool).drop(columns=[first.dims[0]], errors="ignore")
    evidence = Evidence(
        speaker_dataset(pool, {}) if speakers is None else _table(speakers, pool),
        {name: partial(_ordered, m.values, rows_for(pool, m.speakers, name)) for name, m in matrices.items()},
        np.full((1, len(pool)), -1),
    )
    if isinstance(source, xr.Dataset):
        _add_what_distances_knew(evidence, source, [name for name in names if name in named])
    return evidence


def _by_metric(source: Any) -> dict[str, Any]:
    if isinstance(source, xr.Dataset):
        if "distance" not in source:
            raise InputError("This dataset has no `distance`. Give what `distances` returned, or a matrix.")
        source = source.distance
    if isinstance(source, xr.DataArray) and "metric" in source.coords:
        layers = source.transpose("metric", ...) if "metric" in source.dims else [source]
        return {str(layer.metric.item()): layer for layer in layers}
    if isinstance(source, Mapping):
        return {str(name): matrix for name, matrix in source.items()}
    return {} if source is None else {"distance": source}


def _add_what_distances_knew(evidence: Evidence, distances: xr.Dataset, metrics: list[str]) -> None:
    """Who has little data, and the HMM pools, unless the dataset was cut or reordered since."""
    pool = list(evidence.table.index)
    if list(map(str, distances.get("speaker", xr.DataArray([])).values)) != pool:
        return
    if "usable_frames" in distances and metrics:
        usable = distances.usable_frames
        evidence.usable_frames = np.atleast_2d(usable.sel(metric=metrics) if usable.ndim == 2 else usable)
    if "hmm" in metrics and distances.sizes.get("merge") == len(pool) - 1 and pool == sorted(pool):
        evidence.pool_tree = _pool_tree(pool, distances.pool_children.values, distances.pool_reference.values)


def _table(source: Any, pool: list[str]) -> xr.Dataset:
    """From a file, or a DataFrame indexed by speaker or with a `speaker` column."""
    if is_path(source):
        cells, notices = read_speakers(locate(source), pool, None)
        for notice in notices:
            log.warning("%s", notice)
        return speaker_dataset(pool, cells)
    frame = pd.DataFrame(source)
    frame = (frame.set_index("speaker") if "speaker" in frame else frame).rename(index=str)
    if not frame.index.isin(pool).any() or frame.index.has_duplicates:
        raise InputError("The speaker table must have one row a speaker, indexed by speaker id.")
    return speaker_dataset(
        pool,
        {str(name): {str(k): str(v) for k, v in column.dropna().items()} for name, column in frame.items()},
    )


def _pool_tree(pool: list[str], children: Integers, references: Any) -> Arrays:
    return {"children": children, "reference": pd.Index(pool).get_indexer(references)}


def _read_matrix(result: Result, rows: Integers | None) -> Floats:
    return _ordered(result.read("distance")[0], rows)


def _ordered(matrix: Floats, rows: Integers | None) -> Floats:
    return matrix if rows is None else matrix[np.ix_(rows, rows)]
