"""The speaker table of a workspace."""

import pandas as pd
import xarray as xr

from voicespace.engine.building import Recipe, build
from voicespace.stages.shared.takes import analysed_takes
from voicestore.store.results import digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace


def store_speakers(workspace: Workspace, table: xr.Dataset, watched: Watched | None = None) -> None:
    """`watched` has the files that the table was read from."""
    content = digest({str(name): column.values.tolist() for name, column in table.coords.items()})
    recipe = Recipe("speakers", 1, {"content": content}, watched=watched or Watched())
    build(workspace, recipe, lambda job: table)


def speaker_table(workspace: Workspace) -> xr.Dataset | None:
    table = workspace.find("speakers")
    return table.open() if table else None


def speaker_traits(workspace: Workspace) -> pd.DataFrame:
    """For each speaker of `features`, in order, the median of each measure over their takes of speech."""
    takes = analysed_takes(workspace.require("features"))
    return takes[["snr"]].where(takes.used).groupby(takes.speaker).median()
