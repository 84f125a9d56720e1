"""Pictures of the voice space: from the distances, and a selection if there is one."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster.hierarchy import leaves_list, linkage

from voicespace.reporting.figures.axes import BLUE, GREY, ORANGE, plain, titled
from voicespace.reporting.voice_space import layout, sample, square

_MOST_NAMES = 25
# About the pixels across a matrix in the report.
_MOST_ROWS = 400


def voice_map(distances: xr.Dataset, selection: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Classical scaling of all the selection's metrics. A line joins each speaker to their reference."""
    ax = titled(ax, "Voice space", selection)
    shown, points = layout(distances, selection)
    speakers = shown.speaker.values
    reference = shown.get_index("speaker").get_indexer(shown.overall_reference.values)
    lines = np.stack([points, points[reference]], axis=1)[reference >= 0]
    size, chosen = float(np.clip(2500 / len(points), 5, 22)), shown.selected.values
    ax.add_collection(LineCollection(list(lines), colors=GREY, linewidths=0.5, zorder=1))
    x, y = points.T
    ax.scatter(x[~chosen], y[~chosen], s=size, color=BLUE, linewidths=0, alpha=0.7, label="represented")
    ax.scatter(
        x[chosen], y[chosen], s=2.5 * size, color=ORANGE, edgecolors="white", linewidths=0.5, label="chosen"
    )
    for k in np.flatnonzero(chosen) if chosen.sum() <= _MOST_NAMES else []:
        # A name goes under its point where another chosen speaker is just above.
        dx, dy = (points[chosen] - points[k]).T
        crowded = np.any((np.abs(dx) < 0.12 * np.ptp(x)) & (dy > 0) & (dy < 0.06 * np.ptp(y)))
        offset = (3, -9) if crowded else (3, 4)
        ax.annotate(
            plain(speakers[k][:12]), points[k], offset, textcoords="offset points", fontsize="x-small"
        )
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)
    return ax


def distance_matrix(
    distances: xr.Dataset,
    selection: xr.Dataset | None = None,
    *,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One matrix, with like speakers together and, given a selection, each cluster in one block."""
    metric = metric or distances.metric.values[0]
    ax = titled(ax, f"{metric} distances", distances, "speakers, in cluster order")
    pool = distances if selection is None else selection
    pool = pool.isel(speaker=sample(pool.sizes["speaker"], _MOST_ROWS))
    matrix = square(distances, metric, pool.speaker.values)
    pairs = matrix[np.triu_indices(len(matrix), 1)] if len(matrix) > 1 else np.zeros(1)
    place = np.argsort(leaves_list(linkage(pairs, "average")))[: len(matrix)]
    cluster = place
    if selection is not None:
        reference = pool.get_index("speaker").get_indexer(pool.reference.sel(metric=metric).values)
        cluster = np.where(reference >= 0, place[reference], place)
    order = np.lexsort((place, cluster))
    low, high = np.percentile(pairs, [1, 99])
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="magma", vmin=low, vmax=high)
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    ax.set(xticks=[], yticks=[])
    return ax
