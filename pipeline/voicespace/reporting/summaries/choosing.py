"""What `select`, `split` and `export` say."""

import xarray as xr

from voicespace.reporting import tables
from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import marked


def select(selection: xr.Dataset) -> Summary:
    if "n" in selection.dims:
        return Summary([tables.choosing.curve(selection)])
    chosen = selection.speaker.values[selection.selected.values]
    return Summary(
        [f"{marked('Chosen', selection)}: {' '.join(chosen)}", tables.choosing.verdict(selection)],
        next_step="voicespace report WORKSPACE",
        details=[tables.choosing.candidates(selection), tables.choosing.scores(selection)],
        data={"chosen": chosen},
    )
