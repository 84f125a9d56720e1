"""The speaker table of a workspace."""

from collections.abc import Collection

import pandas as pd
import xarray as xr

from voicespace.engine.building import Recipe, build
from voicespace.stages.shared.added_columns import content_of, with_added
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace


def store_speakers(workspace: Workspace, table: xr.Dataset, watched: Watched | None = None) -> None:
    """`watched` has the files that the table was read from."""
    recipe = Recipe("speakers", 1, {"content": content_of(table)}, watched=watched or Watched())
    build(workspace, recipe, lambda job: table)


def speaker_table(workspace: Workspace, but: Collection[str] = ()) -> xr.Dataset | None:
    """The ingested table with the columns added since. Those in `but` are about to be replaced."""
    table = workspace.find("speakers")
    return with_added(table.open() if table else None, workspace, but)


def speaker_frame(table: xr.Dataset | None) -> pd.DataFrame:
    """Return a speaker table's columns as a DataFrame, indexed by speaker."""
    if table is None:
        return pd.DataFrame()
    columns = {name: table[name].values for name in table.attrs["speaker_columns"]}
    return pd.DataFrame(columns, table.get_index("speaker"))
