"""Plot results with Matplotlib. This module is `vs.figures`."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.sparse.linalg import eigsh

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.conversion.scores import margin
from voicespace.metrics.vectors import Vectors
from voicespace.reporting.base import marked
from voicespace.reporting.select import measure_of, overall

# A larger pool is drawn from a sample of this many speakers.
_MOST_SPEAKERS = 1500
_MOST_NAMES = 25
# About the number of pixels across a matrix in the report.
_MOST_ROWS = 400

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#a8b0b8"
_COLOURS = {"target": "#444444", "dtw": BLUE, "svqtree_t": ORANGE, "svqtree_c": PINK}


def sample(speakers: int, most: int = _MOST_SPEAKERS) -> Integers:
    """Return up to `most` evenly spaced indices into this many speakers."""
    return np.linspace(0, speakers - 1, min(speakers, most)).astype(int)


def square(distances: xr.Dataset, metric: str, speakers: np.ndarray) -> Floats:
    """Return one metric's symmetrised distance matrix for these speakers. Gaps get the largest distance.

    Rows and columns follow `speakers`, which are ids. In a pool of more than `_MOST_SPEAKERS`, the distances
    are computed from the metric's vectors if it has any.
    """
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
    """Return the speakers to show on the map, and their 2-D points by classical multidimensional scaling.

    The metrics are combined by their weights, which are the selection's if one is given. A large pool is
    sampled, and the chosen speakers who represent the sample are added to it.

    The sample has `_MOST_SPEAKERS` speakers. The first value is the selection, or else `distances`, cut down
    to the speakers shown. The second has a row of x and y for each of them.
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


def _titled_axes(ax: Axes | None, title: str, result: xr.Dataset, x: str = "", y: str = "") -> Axes:
    """Return the axes, or new axes if None, with this title and these axis labels.

    The title is marked if `result` is synthetic, and the top and right borders are hidden.
    """
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set_title(plain(marked(title, result)), loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _with_legend(ax: Axes, **style: Any) -> Axes:
    """Give the axes a small legend without a frame, and return them."""
    ax.legend(frameon=False, fontsize="small", **style)
    return ax


def plain(text: object) -> str:
    """Escape dollar signs in a user's text, which Matplotlib would read as mathematics."""
    return str(text).replace("$", r"\$")


def trajectory(
    experiment: xr.Dataset, *, mapping: str = "dtw", coefficient: int = 1, ax: Axes | None = None
) -> Axes:
    """Plot one coefficient over a test sentence, for the target and for the mapped source.

    These are the svqTree paper's Figures 2 and 3.

    `mapping` is `dtw`, `svqtree_t` or `svqtree_c`. Return the axes, which are new if `ax` is None.
    """
    ax = _titled_axes(ax, f"c{coefficient} under {mapping}", experiment, "speech frame")
    frames = experiment.trajectory.sel(coefficient=coefficient)
    ax.plot(frames.sel(space="target"), ":", color=_COLOURS["target"], label="target")
    ax.plot(frames.sel(space=mapping), color=_COLOURS[mapping], label=f"source, by {mapping}")
    ax.margins(y=0.2)
    return _with_legend(ax, loc="upper right", ncols=2)


def rms(experiment: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot each coefficient's RMS, with 95% intervals over the splits (the svqTree paper's Figure 4).

    There is a line for the target, and for the source mapped by `dtw` and by `svqtree_t`.
    """
    ax = _titled_axes(ax, "RMS of each coefficient", experiment, "coefficient")
    for space, marker in (("target", "D"), ("dtw", "o"), ("svqtree_t", "s")):
        values = experiment.rms.sel(space=space).values
        means = values.mean(axis=0)
        margins = np.nan_to_num(margin(values))
        ax.errorbar(
            experiment.coefficient, means, margins, label=space, marker=marker, ms=3, lw=1, c=_COLOURS[space]
        )
    ax.locator_params("x", integer=True)
    return _with_legend(ax)


def distortion(experiment: xr.Dataset, *, components: int | None = None, ax: Axes | None = None) -> Axes:
    """Plot each pairing's distortion with its 95% interval, by default for the largest mixture.

    `components` chooses the mixture by its size. Each pairing is a horizontal bar, with the best at the top.
    """
    values = experiment.distortion.sel(components=components or experiment.components.values[-1])
    measure = "MCD, dB" if values.attrs["units"] == "dB" else "distortion"
    ax = _titled_axes(
        ax, f"{values.components.item()} components", experiment, f"{measure} (lower is better)"
    )
    values = values.sortby(-values.mean("split"))
    means = values.mean("split")
    colours = [
        GREY if name in ("none", "mean_variance") else BLUE if "dtw" in name else GREEN
        for name in values.pairing.values
    ]
    bars = ax.barh(values.pairing.values, means, xerr=np.nan_to_num(margin(values.values)), color=colours)
    ax.bar_label(bars, fmt="%.2f", padding=3, fontsize="small")
    ax.margins(x=0.15)
    return ax


def pairs_kept(experiment: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot the percentage of DTW pairs that still share a node of the svqTree at each depth.

    The line is the mean over the splits. Two points show flat pairings of 2 and 4 classes.
    """
    ax = _titled_axes(ax, "DTW pairs kept", experiment, "depth", "%")
    ax.plot(
        experiment.level,
        experiment.tree_kept.mean("split"),
        "o-",
        markersize=3,
        color=ORANGE,
        label="svqTree",
    )
    ax.plot(np.log2(experiment.classes), experiment.flat_kept, "s", color=BLUE, label="flat, 2 and 4 classes")
    ax.set_ylim(0, 100)
    ax.locator_params("x", integer=True)
    return _with_legend(ax)


def random_lists(selection: xr.Dataset, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the quality of the selection and its candidates over a histogram of random selections.

    `metric` defaults to the selection's first. Return the axes, which are new if `ax` is None.
    """
    one = selection.sel(metric=metric or selection.metric.values[0])
    ax = _titled_axes(
        ax, f"Selections under {one.metric.item()}", selection, f"{measure_of(selection)} (lower is better)"
    )
    ax.hist(one.random_quality, 50, color=GREY, histtype="stepfilled", label="random")
    ax.plot(
        one.candidate_quality,
        np.full(one.sizes["candidate"], 0.05),
        "|",
        color=BLUE,
        markersize=14,
        transform=ax.get_xaxis_transform(),
        label="candidates",
    )
    ax.axvline(one.quality.item(), color=ORANGE, linewidth=2, label="chosen")
    ax.set(yticks=[], ylim=(0, 1.25 * ax.get_ylim()[1]))
    ax.spines["left"].set_visible(False)
    ax.locator_params("x", nbins=5)
    ax.legend(loc="upper right", ncols=3, frameon=False, fontsize="x-small", columnspacing=1, handlelength=1)
    return ax


def methods(selection: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot a heat map of the z-score of each method's selection under each metric.

    The methods are sorted with the best objective at the top. A missing z-score is shown as 0.
    """
    ax = _titled_axes(ax, "z-scores", selection)
    z = selection.candidate_z_score.sortby(selection.candidate_objective).fillna(0)
    limit = float(np.abs(z).max()) or 1
    ax.imshow(z, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    for (row, column), value in np.ndenumerate(z.values):
        colour = "white" if abs(value) > 0.6 * limit else "black"
        ax.text(column, row, f"{value:.1f}", ha="center", va="center", fontsize="x-small", color=colour)
    ax.set_xticks(range(z.shape[1]), map(plain, z.metric.values))
    ax.set_yticks(range(z.shape[0]), map(plain, z.candidate.values), fontsize="x-small")
    return ax


def cluster_sizes(selection: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot how many chosen speakers represent clusters of each size (the Neologos paper's Figure 1).

    There is a line for each metric.
    """
    ax = _titled_axes(ax, "Cluster sizes", selection, "speakers in the cluster", "clusters")
    sizes = selection.cluster_size.isel(speaker=selection.selected.values)
    for row, marker in zip(sizes, cycle("os^Dv")):
        counts = np.bincount(row, minlength=2)
        label = plain(row.metric.item())
        ax.plot(range(1, len(counts)), counts[1:], marker=marker, markersize=3, linewidth=1, label=label)
    ax.locator_params(integer=True)
    return _with_legend(ax)


def attribute(selection: xr.Dataset, name: str, *, ax: Axes | None = None) -> Axes:
    """Plot an attribute's distribution in the pool and the selection (the Neologos paper's Figure 2).

    `name` is a column of the speaker table. Each of its groups has two bars, in percent of the speakers.
    """
    ax = _titled_axes(ax, name, selection, "% of speakers")
    groups = selection.isel(group=selection.group_attribute.values == name)
    rows = np.arange(groups.sizes["group"])
    for shift, counts, colour, label in (
        (-0.2, groups.group_pool, GREY, "pool"),
        (0.2, groups.group_selected, ORANGE, "chosen"),
    ):
        ax.barh(rows + shift, 100 * counts / counts.sum(), 0.4, color=colour, label=label)
    ax.set_yticks(rows, [plain(value[:22]) for value in groups.group_value.values], fontsize="small")
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlim=(0, 1.5 * ax.get_xlim()[1]))
    ax.set_xticks([tick for tick in ax.get_xticks()[:-1] if tick <= 100])
    return _with_legend(ax, loc="lower right", handlelength=1)


def coverage(selections: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot coverage against N for a selection of several sizes, beside 95% of the random selections."""
    ax = _titled_axes(ax, "Coverage against N", selections, "speakers chosen", "coverage, %")
    band = overall(selections, "random_coverage")
    edges = band.transpose("percentile", ...)[[0, -1]]
    ax.fill_between(selections.n, *edges, color=GREY, linewidth=0, label="random selections")
    ax.plot(selections.n, overall(selections, "coverage"), "o-", color=ORANGE, label="chosen")
    ax.locator_params("x", integer=True)
    return _with_legend(ax, loc="lower right")


def voice_map(distances: xr.Dataset, selection: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot the speakers on a 2-D map of their distances, each joined to their nearest chosen speaker.

    A pool of more than `_MOST_SPEAKERS` is sampled. The chosen speakers are named if at most `_MOST_NAMES`
    are shown.
    """
    ax = _titled_axes(ax, "Voice space", selection)
    shown, points = layout(distances, selection)
    speakers = shown.speaker.values
    reference = shown.get_index("speaker").get_indexer(shown.overall_reference.values)
    lines = np.stack([points, points[reference]], axis=1)[reference >= 0]
    size = float(np.clip(2500 / len(points), 5, 22))
    chosen = shown.selected.values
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
    """Plot one metric's distance matrix, ordered so that similar speakers are adjacent.

    Given a selection, each chosen speaker's cluster forms one block.

    `metric` defaults to the first. At most `_MOST_ROWS` evenly spaced speakers are shown, and the colours
    span the 1st to the 99th percentile.
    """
    metric = metric or distances.metric.values[0]
    ax = _titled_axes(ax, f"{metric} distances", distances, "speakers, in cluster order")
    pool = distances if selection is None else selection
    pool = pool.isel(speaker=sample(pool.sizes["speaker"], _MOST_ROWS))
    matrix = square(distances, metric, pool.speaker.values)
    pairs = matrix[np.triu_indices(len(matrix), 1)] if len(matrix) > 1 else np.zeros(1)
    rank = np.argsort(leaves_list(linkage(pairs, "average")))[: len(matrix)]
    cluster = rank
    if selection is not None:
        reference = pool.get_index("speaker").get_indexer(pool.reference.sel(metric=metric).values)
        cluster = np.where(reference >= 0, rank[reference], rank)
    order = np.lexsort((rank, cluster))
    low, high = np.percentile(pairs, [1, 99])
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="magma", vmin=low, vmax=high)
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    ax.set(xticks=[], yticks=[])
    return ax


__all__ = [
    "attribute",
    "cluster_sizes",
    "coverage",
    "distance_matrix",
    "distortion",
    "methods",
    "pairs_kept",
    "random_lists",
    "rms",
    "trajectory",
    "voice_map",
]
