"""What the figures share."""

import xarray as xr
from matplotlib.axes import Axes

from voicespace.reporting.tables.base import marked

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#a8b0b8"


def titled(ax: Axes | None, title: str, result: xr.Dataset, x: str = "", y: str = "") -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set_title(plain(marked(title, result)), loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: object) -> str:
    """Users' text, which Matplotlib would read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")
