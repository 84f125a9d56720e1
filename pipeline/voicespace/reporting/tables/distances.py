"""Tables of the distance matrices."""

import xarray as xr

from voicespace.reporting.tables.base import Table, frame_of


def set_aside(distances: xr.Dataset) -> Table:
    frame = frame_of({"speaker": distances.set_aside_speaker, "unit": distances.set_aside_unit})
    return Table("set-aside", "Takes that dtw set aside as unlike their unit", frame)
