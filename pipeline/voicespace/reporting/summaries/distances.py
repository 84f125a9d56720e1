"""What `distances` says."""

import xarray as xr

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import marked


def distances(matrices: xr.Dataset) -> Summary:
    paths = {metric: attrs["path"] for metric, attrs in matrices.attrs["stores"].items()}
    return Summary(
        [marked(f"Distances between {matrices.sizes['speaker']} speakers", matrices)],
        next_step="voicespace select WORKSPACE -n N",
        details=[f"distances/{metric}: {path}" for metric, path in paths.items()],
        data={"paths": paths},
    )
