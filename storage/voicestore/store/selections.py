"""Stored selections of several sizes, as one dataset."""

from collections.abc import Sequence

import xarray as xr


def along_n(selections: Sequence[xr.Dataset]) -> xr.Dataset:
    """Selections of several sizes as one dataset, without their candidates."""
    sizes = [int(selection.selected.sum()) for selection in selections]
    n = xr.DataArray(sizes, dims="n", name="n", attrs={"long_name": "speakers chosen", "units": "1"})
    parts = [selection.drop_dims("candidate") for selection in selections]
    joined = xr.concat(parts, n, data_vars="all", coords="minimal", compat="override", join="exact")
    return joined.assign_attrs(stores={size: s.attrs for size, s in zip(sizes, selections, strict=True)})
