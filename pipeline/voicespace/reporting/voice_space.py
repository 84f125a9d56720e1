"""Speakers as points on a plane, for the map in the report and the one that Matplotlib draws."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.linalg import eigsh

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.metrics.vectors import Vectors

# A larger pool is drawn from a sample of this many speakers.
_MOST_SPEAKERS = 1500


def sample(speakers: int, most: int = _MOST_SPEAKERS) -> Integers:
    return np.linspace(0, speakers - 1, min(speakers, most)).astype(int)


def square(distances: xr.Dataset, metric: str, speakers: np.ndarray) -> Floats:
    """One metric's symmetric matrix for these speakers, with the largest distance where there is none."""
    rows = distances.get_index("speaker").get_indexer(pd.Index(speakers))
    if distances.sizes["speaker"] > _MOST_SPEAKERS and f"{metric}_vector" in distances:
        values, scale = (distances[f"{metric}_{name}"][rows].values for name in ("vector", "hub_scale"))
        numbers = (float(distances[f"{metric}_{name}"]) for name in ("stand_in", "vector_power"))
        matrix = Vectors(values, scale, *numbers).block(slice(None), slice(None)).astype(np.float64)
    else:
        matrix = distances.distance.sel(metric=metric)[rows].values[:, rows].astype(np.float64)
    matrix = np.nan_to_num(matrix, nan=np.nanmax(matrix, initial=0))
    return np.asarray(matrix / 2 + matrix.T / 2)


def layout(distances: xr.Dataset, selection: xr.Dataset | None = None) -> tuple[xr.Dataset, Floats]:
    """The speakers to show, and their points: classical scaling of the metrics, each by its weight.

    With a selection its metrics count, and a sample of a large pool is joined by those who stand for it.
    """
    pool = distances if selection is None else selection
    rows = sample(pool.sizes["speaker"])
    if selection is not None:
        references = selection.get_index("speaker").get_indexer(selection.overall_reference.values[rows])
        rows = np.union1d(rows, references[references >= 0])
    # A metric of the selection may have been forgotten since.
    weights = pool.metric_weight.to_series().reindex(distances.metric.values, fill_value=0)
    weights = weights[weights > 0] if weights.any() else weights + 1
    matrices = (square(distances, metric, pool.speaker.values[rows]) for metric in weights.index)
    squared = np.square(sum(w * m / (m.mean() or 1) for w, m in zip(weights, matrices, strict=True)))
    centred = squared.mean(0) + squared.mean(1)[:, None] - squared.mean() - squared
    if len(rows) > 100 and centred.any():
        values, vectors = eigsh(centred, 2, which="LA", v0=np.cos(np.arange(len(rows))))
    else:
        values, vectors = np.linalg.eigh(centred)
    return pool.isel(speaker=rows), (vectors * np.sqrt(values.clip(0)))[:, [-1, -min(2, len(rows))]]
