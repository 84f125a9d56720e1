"""Speakers as points on a plane, for the map in the report and the one that Matplotlib draws."""

import numpy as np
import scipy.linalg
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers

# A larger pool is drawn from a sample of this many speakers.
_MOST_SPEAKERS = 1500


def sample(speakers: int) -> Integers:
    return np.linspace(0, speakers - 1, min(speakers, _MOST_SPEAKERS)).astype(int)


def square(distances: xr.Dataset, metric: str, speakers: np.ndarray) -> Floats:
    """One metric's symmetric matrix for these speakers, with the largest distance where there is none."""
    matrix = distances.distance.sel(metric=metric, speaker=speakers, other=speakers).values.astype(np.float64)
    matrix = np.nan_to_num(matrix, nan=np.nanmax(matrix, initial=0))
    return np.asarray(matrix / 2 + matrix.T / 2)


def layout(distances: xr.Dataset, selection: xr.Dataset) -> tuple[xr.Dataset, Floats]:
    """The speakers to show, and their points: classical scaling of the metrics, each by its weight.

    A sample of a large pool is joined by those who stand for it.
    """
    rows = sample(selection.sizes["speaker"])
    references = selection.get_index("speaker").get_indexer(selection.overall_reference.values[rows])
    shown = selection.isel(speaker=np.union1d(rows, references[references >= 0]))
    weights = selection.data_vars.get("metric_weight", xr.ones_like(selection.metric, float)).values
    matrices = (square(distances, metric, shown.speaker.values) for metric in selection.metric.values)
    squared = (
        np.asarray(
            sum(w * matrix / (matrix.mean() or 1) for w, matrix in zip(weights, matrices, strict=True))
        )
        ** 2
    )
    centred, last = squared - squared.mean(0) - squared.mean(1)[:, None] + squared.mean(), len(squared) - 1
    values, vectors = scipy.linalg.eigh(-centred, subset_by_index=(max(last - 1, 0), last))
    return shown, (vectors * np.sqrt(values.clip(0)))[:, [-1, 0]]
