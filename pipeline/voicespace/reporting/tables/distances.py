"""Tables of the distance matrices."""

import xarray as xr

from voicespace.metrics.reliability import in_use
from voicespace.reporting.tables.base import Table, frame_of, marked


def diagnostics(distances: xr.Dataset) -> list[Table]:
    """How far each metric can be trusted, and the takes that were set aside, if there are any."""
    return [metrics(distances), *([set_aside(distances)] if distances.sizes.get("set_aside") else [])]


def metrics(distances: xr.Dataset) -> Table:
    cover, mirror = (
        in_use(distances.metric_weight.values, distances.manner_weight.values, mirrors=mirrors)
        for mirrors in (False, True)
    )
    frame = frame_of(
        {
            "metric": distances.metric,
            "reliability, %": 100 * distances.reliability,
            "pairs covered, %": 100 * distances.pair_coverage,
            "say in a selection, %": 100 * cover / cover.sum(),
            **({"in mirror and split, %": 100 * mirror / mirror.sum()} if (mirror != cover).any() else {}),
        }
    )
    return Table("metrics", marked("How far each metric can be trusted on this corpus", distances), frame, 0)


def set_aside(distances: xr.Dataset) -> Table:
    frame = frame_of({"speaker": distances.set_aside_speaker, "unit": distances.set_aside_unit})
    return Table("set-aside", "Takes that dtw set aside as unlike their unit", frame)
