"""A user's own evidence, in files or in memory, as checked matrices and vectors."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import is_path
from voicespace.metrics.vectors import Vectors, mean_directions
from voicespace.selection.neighbours import Distances, MatrixDistances
from voicespace.stages.shared.matrices import BUILT_IN_METRICS, vector_dataset
from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate
from voicestore.ids import Ids, distinct, one_spelling
from voicestore.inputs.embeddings import LabelledRows, check_count, check_square, read_rows, rows_by_id
from voicestore.store import schema
from voicestore.store.decisions import REMOVAL
from voicestore.store.people import id_hash
from voicestore.store.results import Result, digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

# Sums and squares of distances outside this range would overflow or vanish.
_LARGEST, _LEAST_LARGEST = 1e100, 1e-100


@dataclass(frozen=True)
class Layer:
    """One metric's distances, and what is known of it.

    Attributes:
        file: The user's file that it was read from.
        tree: For `hmm`, a row for each merge of its pools: the two children, and the reference speaker.
        places: Where each speaker stands in `distances`, if its order is another.
    """

    speakers: list[str]
    distances: Distances
    file: PathLike | None = None
    weight: float = 1.0
    reliability: float = np.nan
    usable_frames: Integers | None = None
    tree: Integers | None = None
    places: Integers | None = None
    manner_weight: float = 0.0

    def among(self, pool: list[str], name: str) -> "Layer":
        """This metric over the speakers of a pool, in their order."""
        if pool == self.speakers:
            return self
        find = Ids(pool)
        position = {find(speaker): k for k, speaker in enumerate(self.speakers)}
        if missing := [speaker for speaker in pool if speaker not in position]:
            raise InputError(
                f"{name} has nothing for {some(missing)}; its speakers are {some(self.speakers, 3)}. "
                "Add them, or leave this metric out with --metric."
            )
        rows = np.array([position[speaker] for speaker in pool])
        usable = None if self.usable_frames is None else self.usable_frames[rows]
        return replace(self, speakers=pool, usable_frames=usable, tree=None, places=rows)


def own_matrices(embeddings: Any, matrices: Any) -> dict[str, Layer]:
    """Each option is one source, a list of files, or sources by name. A file is named by its stem."""
    found = {}
    for given, default, convert in (
        (embeddings, "embedding", from_embeddings),
        (matrices, "matrix", from_matrix),
    ):
        for name, source in _named(given, default):
            if name in BUILT_IN_METRICS or name in found or not name:
                raise InputError(
                    f"A metric is already called '{name}'. Give this one another name, as NAME=FILE."
                )
            file = source if is_path(source) else None
            found[name] = replace(convert(source, str(file or name)), file=file)
    return found


def without_removed(layer: Layer, workspace: Workspace) -> Layer:
    """Return a metric of the user's without the people whom `forget` has removed from the workspace."""
    if not (hashes := set(" ".join(workspace.decisions.standing(REMOVAL).text).split())):
        return layer
    assert isinstance(layer.distances, MatrixDistances | Vectors)
    in_corpus, values = workspace.subjects().ids, layer.distances.values
    rows = [k for k, name in enumerate(layer.speakers) if id_hash(name) not in hashes or in_corpus(name)]
    is_vectors = isinstance(layer.distances, Vectors)
    distances = Vectors(values[rows]) if is_vectors else MatrixDistances(values[np.ix_(rows, rows)])
    return replace(layer, speakers=[layer.speakers[k] for k in rows], distances=distances)


def from_matrix(source: Any, where: str, *, gaps: bool = False) -> Layer:
    """Any square array, DataFrame, DataArray or file. With `gaps`, NaN means no distance."""
    ids, values, columns = _rows(source, where, square=True)
    ids = distinct(ids, where)
    if columns and columns != ids:
        places = pd.Index(list(map(Ids(ids), distinct(columns, where))))
        if places.hasnans or places.has_duplicates:
            raise InputError(
                f"{where}: its rows ({some(ids, 3)}) and columns ({some(columns, 3)}) name other speakers."
            )
        values = values[:, places.get_indexer(pd.Index(ids))]
    for speaker, row in zip(ids, values, strict=True):
        if len(bad := np.flatnonzero(~((np.isfinite(row) & (row >= 0)) | (gaps & np.isnan(row))))):
            value = "NaN" if np.isnan(row[bad[0]]) else row[bad[0]]
            raise InputError(
                f"{where}: the distance from {speaker} to {ids[bad[0]]} is {value}. "
                "Every distance must be a finite number, 0 or more."
            )
    largest = np.fmax.reduce(values, axis=1)
    if (most := float(np.fmax.reduce(largest))) > _LARGEST or 0 < most < _LEAST_LARGEST:
        raise InputError(
            f"{where}: its largest distance is {most:.3g}, and must lie between {_LEAST_LARGEST:g} and "
            f"{_LARGEST:g}. Rescale the matrix, and put a few times the largest true distance for infinity."
        )
    if np.all(values.diagonal() >= largest) and np.ptp(values) > 0:
        raise InputError(f"{where}: its diagonal is largest, so it holds similarities. Give distances.")
    return Layer(ids, MatrixDistances(values))


def from_embeddings(source: Any, where: str) -> Layer:
    ids, values, _ = (
        rows_by_id(list(source.items()), where) if isinstance(source, Mapping) else _rows(source, where)
    )
    if isinstance(source, np.ndarray) or values.ndim != 2:
        raise InputError(
            f"{where}: embeddings need speaker ids. Give a DataFrame, or a dict of vectors by id."
        )
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1) | ~values.any(axis=1))):
        raise InputError(f"{where}: the embedding of {ids[bad[0]]} is zero or not finite. Compute it again.")
    speaker, speakers = pd.factorize(pd.Index(one_spelling(ids)), sort=True)
    check_count(len(speakers), where)
    return Layer(distinct(speakers, where), Vectors(mean_directions(values, speaker)))


def store_metric(workspace: Workspace, name: str, layer: Layer) -> Result:
    """A matrix stays in double precision where single would change a value."""
    assert isinstance(layer.distances, MatrixDistances | Vectors)
    values, is_vectors, content = (
        layer.distances.values,
        isinstance(layer.distances, Vectors),
        hashlib.sha256(),
    )
    for row in values:
        content.update(row.astype(np.float64).data)
    options = {"content": digest([layer.speakers, content.hexdigest()])} | (
        {"vectors": True} if is_vectors else {}
    )

    def dataset(job: Job) -> xr.Dataset:
        if is_vectors:
            return vector_dataset(job, name, layer.speakers, values)
        with np.errstate(over="ignore", under="ignore"):
            is_single = all(np.array_equal(row, row.astype(np.float32)) for row in values)
        matrix = values.astype(np.float32 if is_single else np.float64, copy=False)
        declared, ids = schema.SCHEMA["distances"]["distance"], layer.speakers
        rest = schema.dataset(
            "distances", metric=[name], speaker=ids, other=ids, usable_frames=[[-1] * len(ids)]
        )
        return rest.assign(distance=(declared.dims, matrix[None], declared.attrs))

    recipe = Recipe(f"distances/{name}", 2, options, watched=Watched.of([layer.file]))
    return build(workspace, recipe, dataset)


def _named(given: Any, default: str) -> list[tuple[str, Any]]:
    if given is None:
        return []
    if isinstance(given, Mapping) and all(
        is_path(v) or isinstance(v, Mapping) or np.ndim(v) == 2 for v in given.values()
    ):
        return [(str(name), source) for name, source in given.items()]
    paths = given if isinstance(given, list | tuple) else [given]
    return [(locate(path).stem, path) for path in paths] if all(map(is_path, paths)) else [(default, given)]


def _rows(source: Any, where: str, *, square: bool = False) -> LabelledRows:
    """Rows without labels are numbered from 0. Single and double floats are not copied."""
    if is_path(source):
        rows = read_rows(locate(source), square=square)
        return rows._replace(values=_as_floats(rows.values))
    if square and hasattr(source, "shape"):
        check_square(source.shape, where)
    try:
        values = _as_floats(np.asarray(source))
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: not an array of numbers ({error}).") from error
    if square:
        check_square(values.shape, where)
    axes: list[Any] = [None, None]
    if isinstance(source, pd.DataFrame):
        unnamed = isinstance(source.columns, pd.RangeIndex) and source.index.dtype.kind != "i"
        axes = [source.index, None if unnamed else source.columns]
    elif isinstance(source, xr.DataArray) and source.ndim == 2:
        axes = [source.indexes.get(dim) for dim in source.dims]
    ids, columns = (None if axis is None else [str(name) for name in axis] for axis in axes)
    numbered = [str(k) for k in range(len(values) if values.ndim else 0)]
    return LabelledRows(ids or columns or numbered, values, columns)


def _as_floats(values: Any) -> Floats:
    if values.dtype.kind == "c":
        raise TypeError("they are complex")
    is_single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    return np.asarray(values, np.float32 if is_single else np.float64)
