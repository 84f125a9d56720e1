"""The speaker table of a workspace."""

from collections.abc import Collection

import pandas as pd
import xarray as xr

from voicespace.engine.building import Recipe, build
from voicespace.stages.shared.added_columns import content_of, with_added
from voicespace.stages.shared.takes import analysed_takes, measure_names
from voicestore.store.utterances import column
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


def speaker_traits(workspace: Workspace) -> pd.DataFrame:
    """For each speaker of `features`, in order, the median of each measure over their takes of speech.

    It follows from the results `features` and `measures`, and `uncertainty` if that is current. A workspace
    of an earlier release has only `snr`.
    """
    takes, measures = analysed_takes(workspace.require("features")), workspace.find("measures")
    names = [name for name in measure_names() if measures and measures.has(name)]
    measured = pd.DataFrame({name: measures.read(name) for name in names}) if measures else takes[["snr"]]
    if (heard := workspace.state("uncertainty")).word == "current" and heard.result:
        by_take = column(heard.result, "uncertainty").set_axis(column(heard.result, "take"))
        measured = measured.assign(uncertainty=takes["take"].map(by_take))
    return measured.where(takes.used).groupby(takes.speaker).median()
