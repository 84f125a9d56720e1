"""What choosing works from: matrices over one pool of speakers, in a workspace or in memory."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.engine.checks import known
from voicespace.selection.heuristics import PoolTree
from voicespace.stages.choosing.attributes import given_table
from voicespace.stages.choosing.own_matrices import Matrix, from_matrix, rows_for
from voicespace.stages.choosing.storing import Storing, workspace_at
from voicespace.stages.shared.matrices import (
    BUILT_IN_METRICS,
    current_matrices,
    metric_weight,
    metric_weights,
)
from voicespace.stages.shared.speakers import speaker_table
from voicespace.stages.shared.twins import flagged_twins
from voicespace.stages.shared.voices import not_speech_speakers
from voicestore.errors import InputError, some
from voicestore.files import PathLike
from voicestore.ids import Ids
from voicestore.inputs.speakers import join_speakers, speaker_dataset
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# A metric says who has little data only if it has data for this share of those whom any metric knows.
_NEARLY_EVERYONE = 0.9


@dataclass(frozen=True)
class Layer:
    """One metric's matrix, in the order of the pool, and what is known of it."""

    load: Callable[[], Floats]
    weight: float = 1.0
    usable_frames: Integers | None = None
    tree: PoolTree | None = None


@dataclass(frozen=True)
class Evidence:
    """All that is known of the pool.

    Attributes:
        speakers: `speaker`, with the speaker table's columns.
        offered: Every metric at hand, whether it counts or not.
        twins: Sets of ids that the audit holds to be one person's.
    """

    speakers: xr.Dataset
    offered: Mapping[str, Layer]
    storing: Storing
    not_speech: Sequence[str] = ()
    twins: Sequence[Sequence[str]] = ()
    features: Result | None = field(default=None, repr=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        columns = {name: self.speakers[name].values for name in self.speakers.attrs["speaker_columns"]}
        return pd.DataFrame(columns, index=self.speakers.get_index("speaker"))

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """The metrics that count, the heaviest with weight 1. If none has any weight, all count alike."""
        most = max(layer.weight for layer in self.offered.values())
        return {
            name: replace(layer, weight=layer.weight / most if most else 1.0)
            for name, layer in self.offered.items()
            if layer.weight or not most
        }

    @property
    def metric_weight(self) -> Floats:
        return np.array([layer.weight for layer in self.layers.values()])

    @cached_property
    def matrices(self) -> list[Floats]:
        return [layer.load() for layer in self.layers.values()]

    @cached_property
    def data(self) -> Floats:
        """Each speaker's data as a share of the median speaker's, under the metric where it is least."""
        rows = [layer.usable_frames for layer in self.layers.values() if layer.usable_frames is not None]
        rows = [row for row in rows if (row > 0).any()]
        known_to_any = np.any([row > 0 for row in rows], axis=0).sum()
        broad = [row for row in rows if (row > 0).sum() >= _NEARLY_EVERYONE * known_to_any]
        shares = (row / np.median(row[row > 0]) for row in broad)
        return np.asarray(np.min([np.ones(len(self.table)), *shares], axis=0))

    def mask(self, ids: Sequence[str]) -> Mask:
        return np.asarray(self.table.index.isin(ids))

    def places(self, ids: Sequence[str]) -> Integers:
        return np.flatnonzero(self.mask(ids))


def in_workspace(path: PathLike, metrics: Sequence[str], own: Mapping[str, Matrix], table: Any) -> Evidence:
    """`own` matrices and a speaker `table` are used now, and stored only with the result."""
    workspace = Workspace.open(path) if not own else workspace_at(path)
    features = workspace.find("features") if workspace else None
    stored = [name.partition("/")[2] for name in workspace.names("distances")] if workspace else []
    named = known("--metric", metrics, sorted({*stored, *own, *BUILT_IN_METRICS}))
    results = _stored_matrices(workspace, named, stored, own)
    ids = {name: result.read("speaker").tolist() for name, result in results.items()}
    ids |= {name: matrix.speakers for name, matrix in own.items() if name in named or not named}
    ids = dict(sorted(ids.items(), key=lambda item: _order(item[0])))

    pool = features.read("speaker").tolist() if features else _union(list(ids.values()))
    for name, matrix in own.items() if features else ():
        rows_for(pool, matrix.speakers, name)
        if strangers := _union([pool, matrix.speakers])[len(pool) :]:
            log.warning("%s also has %s, who are not in the corpus and are left out.", name, some(strangers))
    layers = {}
    for name, each in ids.items():
        rows = rows_for(pool, each, name)
        layer = _stored_layer(results[name], rows) if name in results else _layer(own[name], rows)
        layers[name] = replace(layer, weight=1.0) if named else layer

    given = None if table is None else given_table(table, pool)
    columns = given if given is not None or not workspace else speaker_table(workspace)
    twins = flagged_twins(workspace) if workspace else None
    inputs = {f"distances/{name}": results.get(name) for name in ids}
    inputs |= {"features": features, "audit": twins.audit if twins else None}
    inputs["speakers"] = workspace.pointed("speakers") if workspace else None
    return Evidence(
        join_speakers(speaker_dataset(pool, {}), columns),
        layers,
        Storing(path, workspace, inputs, own, given, table),
        not_speech_speakers(features) if features else (),
        twins.groups if twins else (),
        features,
    )


def in_memory(source: Any, metrics: Sequence[str], own: Mapping[str, Matrix], table: Any) -> Evidence:
    """`source` is a matrix, matrices by name, what `distances` returned, or None."""
    given = _by_metric(source)
    names = known("metrics", metrics, [*given, *own]) or [*given, *own]
    if not names:
        raise InputError("Give a workspace, a distance matrix or embeddings to choose from.")
    # Only what `distances` returned may have pairs with no distance.
    distances = source if isinstance(source, xr.Dataset) else None
    matrices = {
        name: own.get(name)
        or from_matrix(given[name], name if len(names) > 1 else "The matrix", gaps=distances is not None)
        for name in names
    }
    pool, first = _union([matrix.speakers for matrix in matrices.values()]), given.get(names[0])
    layers = {name: _layer(each, rows_for(pool, each.speakers, name)) for name, each in matrices.items()}
    if table is None and isinstance(first, xr.DataArray):
        along_rows = {name: c.values for name, c in first.coords.items() if c.dims == first.dims[:1]}
        table = pd.DataFrame(along_rows, index=pool).drop(columns=[first.dims[0]], errors="ignore")
    not_speech: list[str] = []
    if distances is not None and distances.distance.sizes.get("speaker") == len(pool):
        layers |= {
            name: _as_in_dataset(layers[name], distances, name, pool, weighted=not metrics)
            for name in names
            if name in given and name not in own
        }
        not_speech = np.array(pool)[distances.not_speech.values].tolist() if "not_speech" in distances else []
    speakers = speaker_dataset(pool, {}) if table is None else given_table(table, pool)
    return Evidence(speakers, layers, Storing(), not_speech)


def _stored_matrices(
    workspace: Workspace | None, named: Sequence[str], stored: Sequence[str], own: Mapping[str, Matrix]
) -> dict[str, Result]:
    """Those that are wanted, and that the user's own do not replace."""
    wanted = [name for name in named or stored if name not in own]
    if not workspace:
        if wanted:
            raise InputError(f"--metric {wanted[0]} needs audio. Run `voicespace ingest` first.")
        return {}
    if own and not named:
        states = {name: workspace.state(f"distances/{name}") for name in wanted}
        for name in [name for name, state in states.items() if state.word == "stale"]:
            log.warning("Not used: distances/%s is out of date: %s.", name, states[name].cause)
            wanted.remove(name)
    if own and not wanted:
        return {}
    return current_matrices(workspace, wanted if named or own else None)


def _order(metric: str) -> tuple[int, str]:
    return [*BUILT_IN_METRICS, metric].index(metric), metric


def _union(lists: Sequence[Sequence[str]]) -> list[str]:
    """Everyone whom any metric knows, so that one which lacks some of them is an error and no loss."""
    pool = list(lists[0])
    for ids in lists[1:]:
        find = Ids(pool)
        pool += [name for name in ids if not find(name)]
    return pool


def _layer(matrix: Matrix, rows: Integers | None) -> Layer:
    return Layer(partial(_ordered, matrix.values, rows))


def _stored_layer(result: Result, rows: Integers | None) -> Layer:
    usable, tree = result.read("usable_frames")[0], None
    if result.has("pool_children") and rows is None:
        tree = _pool_tree(result.read("speaker"), result.read("pool_children"), result.read("pool_reference"))
    return Layer(
        lambda: _ordered(result.read("distance")[0], rows),
        metric_weight(result),
        usable if rows is None else usable[rows],
        tree,
    )


def _as_in_dataset(
    layer: Layer, distances: xr.Dataset, name: str, pool: list[str], *, weighted: bool
) -> Layer:
    """Add a metric's weight and amounts of data from what `distances` returned, and hmm's pools.

    The pools are numbered by the speakers' places, so they serve only if all are there, in sorted order.
    """
    if "metric" not in distances.coords:
        return layer
    own = distances.sel(metric=name) if "metric" in distances.dims else distances
    has_tree = name == "hmm" and own.sizes.get("merge") == len(pool) - 1 and pool == sorted(pool)
    return Layer(
        layer.load,
        metric_weights(distances)[name] if weighted else 1.0,
        own.usable_frames.values if "usable_frames" in own else None,
        _pool_tree(pool, own.pool_children.values, own.pool_reference.values) if has_tree else None,
    )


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


def _pool_tree(pool: Any, children: Integers, references: Any) -> PoolTree:
    return PoolTree(children, pd.Index(pool).get_indexer(references))


def _ordered(matrix: Floats, rows: Integers | None) -> Floats:
    return np.ascontiguousarray(matrix if rows is None else matrix[np.ix_(rows, rows)])
