"""Stored selections of several sizes, as one dataset."""

from collections.abc import Sequence

import xarray as xr


def along_n(selections: Sequence[xr.Dataset]) -> xr.Dataset:
    """Selections of several sizes as one dataset, without their candidates."""
    sizes = [int(selection.selected.sum()) for selection in selections]
    n = xr.DataArray(sizes, dims="n", name="n", attrs={"long_name": "speakers chosen", "units": "1"})
    # A long list may have been ranked against fewer random ones.
    draws = max(selection.sizes["draw"] for selection in selections)
    parts = [
        each.drop_dims(["candidate", "draw"]).assign(
            random_quality=each.random_quality.pad(draw=(0, draws - each.sizes["draw"]), keep_attrs=True)
        )
        for each in selections
    ]
    joined = xr.concat(parts, n, data_vars="all", coords="minimal", compat="override", join="exact")
    return joined.assign_attrs(stores={size: s.attrs for size, s in zip(sizes, selections, strict=True)})
