"""Figures of an experiment."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from voicespace.conversion.scores import margin
from voicespace.reporting.figures.axes import BLUE, GREEN, GREY, ORANGE, PINK, titled

_COLOURS = {"target": "#444444", "dtw": BLUE, "svqtree_t": ORANGE, "svqtree_c": PINK}


def trajectory(
    experiment: xr.Dataset, *, mapping: str = "dtw", coefficient: int = 1, ax: Axes | None = None
) -> Axes:
    """The svqTree paper's Figures 2 and 3: a test sentence of the target's, beside the source's mapped."""
    ax = titled(ax, f"c{coefficient} under {mapping}", experiment, "speech frame")
    frames = experiment.trajectory.sel(coefficient=coefficient)
    ax.plot(frames.sel(space="target"), ":", color=_COLOURS["target"], label="target")
    ax.plot(frames.sel(space=mapping), color=_COLOURS[mapping], label=f"source, by {mapping}")
    ax.margins(y=0.2)
    ax.legend(loc="upper right", ncols=2, frameon=False, fontsize="small")
    return ax


def rms(experiment: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The svqTree paper's Figure 4, with 95% intervals over the splits."""
    ax = titled(ax, "RMS of each coefficient", experiment, "coefficient")
    for space, marker in (("target", "D"), ("dtw", "o"), ("svqtree_t", "s")):
        values = experiment.rms.sel(space=space).values
        means, margins = values.mean(axis=0), np.nan_to_num(margin(values))
        ax.errorbar(
            experiment.coefficient, means, margins, label=space, marker=marker, ms=3, lw=1, c=_COLOURS[space]
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    return ax


def distortion(experiment: xr.Dataset, *, components: int | None = None, ax: Axes | None = None) -> Axes:
    """Every pairing's distortion with its 95% interval, by default for the largest mixture."""
    values = experiment.distortion.sel(components=components or experiment.components.values[-1])
    measure = "MCD, dB" if values.attrs["units"] == "dB" else "distortion"
    ax = titled(ax, f"{values.components.item()} components", experiment, f"{measure} (lower is better)")
    values = values.sortby(values.mean("split"), ascending=False)
    means = values.mean("split").values
    colours = [
        GREY if name in ("none", "mean_variance") else BLUE if "dtw" in name else GREEN
        for name in values.pairing.values
    ]
    bars = ax.barh(values.pairing.values, means, xerr=np.nan_to_num(margin(values.values)), color=colours)
    ax.bar_label(bars, fmt="%.2f", padding=3, fontsize="small")
    ax.margins(x=0.15)
    return ax


def pairs_kept(experiment: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Where the tree goes wrong: the DTW pairs that still share a node at each depth."""
    ax = titled(ax, "DTW pairs kept", experiment, "depth", "%")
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
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    return ax
