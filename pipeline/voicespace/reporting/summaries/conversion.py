"""What `experiment`, `train`, `convert` and `evaluate` say."""

import xarray as xr

from voicespace.reporting import tables
from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import marked


def experiment(result: xr.Dataset) -> Summary:
    notes = [tables.conversion.INTERVALS, tables.conversion.tree_summary(result)]
    return Summary(list(tables.conversion.experiment(result)), details=notes)


def train(model: xr.Dataset) -> Summary:
    what = marked(
        f"A mixture of {model.sizes['component']}, trained on {model.attrs['pairing']} pairs", model
    )
    return Summary(
        [what, f"{model.attrs['name']}: {model.attrs['path']}"], data={"path": model.attrs["path"]}
    )


def convert(paths: list[str]) -> Summary:
    return Summary(paths, data={"paths": paths})
