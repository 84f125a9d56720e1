"""Tables of conversion experiments."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.conversion.scores import margin
from voicespace.reporting.tables.base import Table, frame_of, marked

INTERVALS = (
    "± is a 95% t-interval over the splits. The splits share sentences, so it covers the luck of the "
    "split on these recordings, and not other sentences or other speakers."
)


def experiment(result: xr.Dataset) -> Iterator[Table]:
    """The paper's Tables 1 to 4, then all pairings side by side."""
    paper = result.isel(pairing=np.isfinite(result.accumulated_distance.values[0, 0]))
    if paper.sizes["pairing"]:
        yield Table(
            "table-1",
            marked("Table 1. Accumulated distance", result),
            _means(paper.accumulated_distance, "subset"),
            0,
        )
        against = {"dtw": "DTW", "svqtree_t": "svqTreeT", "both": "both"}
        for number, (normalisation, words) in enumerate(against.items(), 2):
            title = marked(f"Table {number}. Conversion error normalised by {words}, by components", result)
            yield Table(
                f"table-{number}",
                title,
                _means(paper.conversion_error.sel(normalisation=normalisation), "components"),
                3,
            )
    measure = "MCD in dB" if result.distortion.attrs["units"] == "dB" else "Distortion"
    yield Table(
        "distortion", marked(f"{measure}, by components", result), _means(result.distortion, "components"), 3
    )
    baseline = next(
        (name for name in ("dtw_iterated", "dtw") if name in result.pairing), result.pairing.values[-1]
    )
    if result.sizes["pairing"] > 1:
        others = result.sel(baseline=baseline).drop_sel(pairing=baseline)
        frame = _with_margins(others.difference, others.difference_margin.values, "components")
        yield Table("differences", marked(f"{measure}: paired difference from {baseline}", result), frame, 3)


def tree_summary(result: xr.Dataset) -> str:
    flat = " and ".join(f"{kept.item():.0f}% with {kept.classes.item()} classes" for kept in result.flat_kept)
    levels = ", ".join(f"{kept:.0f}%" for kept in result.tree_kept.mean("split").values[:6])
    leaves, depth = result.leaves.values.mean(), result.depth.values.mean()
    return (
        f"The svqTree has {leaves:,.0f} leaves at a mean depth of {depth:.1f}. "
        f"Both speakers are in {result.class_overlap.item():.0f}% of the joint classes. Of the DTW pairs, "
        f"a flat pairing keeps {flat}; the tree keeps {levels} at depths 1 to 6."
    )


def _means(values: xr.DataArray, across: str) -> pd.DataFrame:
    values = values.transpose("split", "pairing", across)
    return _with_margins(values.mean("split", skipna=False), margin(values.values), across)


def _with_margins(means: xr.DataArray, margins: Any, across: str) -> pd.DataFrame:
    columns: dict[str, Any] = {"pairing": means.pairing}
    for k, label in enumerate(means[across].values):
        columns |= {f"{label}": means.values[:, k], f"{label} ±": margins[:, k]}
    return frame_of(columns)
