"""Figures of a selection."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from voicespace.reporting.figures.axes import BLUE, GREY, ORANGE, plain, titled
from voicespace.reporting.tables.choosing import measure_of, overall


def random_lists(selection: xr.Dataset, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Each candidate's Q against the histogram of random lists."""
    one = selection.sel(metric=metric or selection.metric.values[0])
    ax = titled(
        ax, f"Lists under {one.metric.item()}", selection, f"{measure_of(selection)} (lower is better)"
    )
    ax.hist(one.random_quality, 50, color=GREY, histtype="stepfilled", label="random")
    ticks = np.full(one.sizes["candidate"], 0.05)
    ax.plot(
        one.candidate_quality,
        ticks,
        "|",
        color=BLUE,
        markersize=14,
        transform=ax.get_xaxis_transform(),
        label="candidates",
    )
    ax.axvline(one.quality.item(), color=ORANGE, linewidth=2, label="chosen")
    ax.set(yticks=[], ylim=(0, 1.25 * ax.get_ylim()[1]))
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.legend(loc="upper right", ncols=3, frameon=False, fontsize="x-small", columnspacing=1, handlelength=1)
    return ax


def methods(selection: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The z-score of every method's list under every metric."""
    ax = titled(ax, "z-scores", selection)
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
    """The Neologos paper's Figure 1."""
    ax = titled(ax, "Cluster sizes", selection, "speakers in the cluster", "clusters")
    sizes = selection.cluster_size.isel(speaker=selection.selected.values)
    for row, marker in zip(sizes, "os^Dv" * len(sizes), strict=False):
        counts = np.bincount(row, minlength=2)[1:]
        ax.plot(
            1 + np.arange(len(counts)),
            counts,
            marker=marker,
            markersize=3,
            linewidth=1,
            label=plain(row.metric.item()),
        )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    return ax


def attribute(selection: xr.Dataset, name: str, *, ax: Axes | None = None) -> Axes:
    """The Neologos paper's Figure 2, for any column of the speaker table."""
    ax = titled(ax, name, selection, "% of speakers")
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
    ax.legend(loc="lower right", frameon=False, fontsize="small", handlelength=1)
    return ax


def coverage(selections: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Coverage against N, from a selection of several sizes, beside 95% of the random lists."""
    ax = titled(ax, "Coverage against N", selections, "speakers chosen", "coverage, %")
    band = overall(selections, "random_coverage")
    ax.fill_between(
        selections.n,
        band.isel(percentile=0),
        band.isel(percentile=-1),
        color=GREY,
        linewidth=0,
        label="random lists",
    )
    ax.plot(selections.n, overall(selections, "coverage"), "o-", color=ORANGE, label="chosen")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="lower right", frameon=False, fontsize="small")
    return ax
