"""The speaker table of a workspace."""

import xarray as xr

from voicespace.engine.building import Recipe, build
from voicestore.store.results import digest
from voicestore.store.workspace import Workspace


def store_speakers(workspace: Workspace, table: xr.Dataset) -> None:
    content = digest({str(name): column.values.tolist() for name, column in table.coords.items()})
    build(workspace, Recipe("speakers", 1, {"content": content}), lambda job: table)


def speaker_table(workspace: Workspace) -> xr.Dataset | None:
    table = workspace.find("speakers")
    return table.open() if table else None
