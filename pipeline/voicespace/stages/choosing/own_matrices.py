"""A user's own evidence, in files or in memory, as checked square matrices."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.engine.building import Recipe, build
from voicespace.metrics.cosine import cosine_distances
from voicespace.stages.shared.matrices import BUILT_IN_METRICS
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.inputs.embeddings import LabelledRows, read_rows, rows_by_id
from voicestore.inputs.speakers import MAX_SPEAKERS, Ids
from voicestore.store import schema
from voicestore.store.results import digest
from voicestore.store.workspace import Workspace


class Matrix(NamedTuple):
    speakers: list[str]
    values: Floats


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike | UPath)


def evidence(embeddings: Any, matrices: Any) -> dict[str, Matrix]:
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
            found[name] = convert(source, str(source) if is_path(source) else name)
    return found


def from_matrix(source: Any, where: str, *, gaps: bool = False) -> Matrix:
    """Any square array, DataFrame, DataArray or file. With `gaps`, NaN means no distance."""
    ids, values, columns = _rows(source, where)
    if values.ndim != 2 or values.shape[0] != values.shape[1] or not values.size:
        raise InputError(f"{where}: a distance matrix must be square, and this has shape {values.shape}.")
    _check_ids(ids, where)
    if columns and columns != ids:
        if sorted(columns) != sorted(ids):
            raise InputError(
                f"{where}: its rows ({some(ids, 3)}) and columns ({some(columns, 3)}) name other speakers."
            )
        values = values[:, pd.Index(columns).get_indexer(pd.Index(ids))]
    for speaker, row in zip(ids, values, strict=True):
        if len(bad := np.flatnonzero(~((np.isfinite(row) & (row >= 0)) | (gaps & np.isnan(row))))):
            value = "NaN" if np.isnan(row[bad[0]]) else row[bad[0]]
            raise InputError(
                f"{where}: the distance from {speaker} to {ids[bad[0]]} is {value}. "
                "Every distance must be a finite number, 0 or more."
            )
    if np.all(values.diagonal() >= np.fmax.reduce(values, axis=1)) and np.ptp(values) > 0:
        raise InputError(f"{where}: its diagonal is largest, so it holds similarities. Give distances.")
    return Matrix(ids, values)


def from_embeddings(source: Any, where: str) -> Matrix:
    ids, values, _ = (
        rows_by_id(list(source.items()), where) if isinstance(source, Mapping) else _rows(source, where)
    )
    if isinstance(source, np.ndarray) or values.ndim != 2:
        raise InputError(
            f"{where}: embeddings need speaker ids. Give a DataFrame, or a dict of vectors by id."
        )
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1) | ~values.any(axis=1))):
        raise InputError(f"{where}: the embedding of {ids[bad[0]]} is zero or not finite. Compute it again.")
    speaker, speakers = pd.factorize(pd.Index(ids), sort=True)
    _check_ids(list(speakers), where)
    return Matrix(list(speakers), cosine_distances(values, speaker))


def rows_for(speakers: Sequence[str], ids: Sequence[str], name: str) -> Integers | None:
    """Where each speaker of the pool stands among a metric's ids; None if they are the same list."""
    if list(speakers) == list(ids):
        return None
    find, position = Ids(ids), {speaker: k for k, speaker in enumerate(ids)}
    if missing := [speaker for speaker in speakers if find(speaker) is None]:
        raise InputError(
            f"{name} has nothing for {some(missing)}; its speakers are {some(ids, 3)}. "
            "Add them, or leave this metric out with --metric."
        )
    return np.array([position[find(speaker) or ""] for speaker in speakers])


def store_matrix(workspace: Workspace, name: str, matrix: Matrix) -> None:
    values = np.ascontiguousarray(matrix.values, np.float32)
    content = digest([matrix.speakers, hashlib.sha256(values.data).hexdigest()])
    dataset = schema.dataset(
        "distances",
        metric=[name],
        speaker=matrix.speakers,
        other=matrix.speakers,
        distance=values[None],
        usable_frames=np.full((1, len(values)), -1),
    )
    build(workspace, Recipe(f"distances/{name}", 1, {"content": content}), lambda job: dataset)


def _named(given: Any, default: str) -> list[tuple[str, Any]]:
    if given is None:
        return []
    if isinstance(given, Mapping) and all(
        is_path(v) or isinstance(v, Mapping) or np.ndim(v) == 2 for v in given.values()
    ):
        return [(str(name), source) for name, source in given.items()]
    paths = given if isinstance(given, list | tuple) else [given]
    return [(locate(path).stem, path) for path in paths] if all(map(is_path, paths)) else [(default, given)]


def _rows(source: Any, where: str) -> LabelledRows:
    """Rows without labels are numbered from 0. Floats are not copied."""
    if is_path(source):
        rows = read_rows(locate(source))
        return rows if rows.values.dtype.kind == "f" else rows._replace(values=rows.values.astype(float))
    try:
        values = np.asarray(source)
        values = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: not an array of numbers ({error}).") from error
    axes: list[Any] = [None, None]
    if isinstance(source, pd.DataFrame):
        unnamed = isinstance(source.columns, pd.RangeIndex) and source.index.dtype.kind != "i"
        axes = [source.index, None if unnamed else source.columns]
    elif isinstance(source, xr.DataArray) and source.ndim == 2:
        axes = [source.indexes.get(dim) for dim in source.dims]
    ids, columns = (None if axis is None else [str(name) for name in axis] for axis in axes)
    numbered = [str(k) for k in range(len(values) if values.ndim else 0)]
    return LabelledRows(ids or columns or numbered, values, columns)


def _check_ids(ids: Sequence[str], where: str) -> None:
    if len(ids) > MAX_SPEAKERS:
        raise InputError(f"{where} has {len(ids)} speakers, over the limit of {MAX_SPEAKERS}. Give fewer.")
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{where} lists {some(twice)} twice. Give each speaker one row.")
