"""`takes` and `speakers`: what a workspace knows, as DataFrames."""

import logging

import pandas as pd

from voicespace.stages.shared.panels import take_panels
from voicespace.stages.shared.speakers import speaker_table, speaker_traits
from voicespace.stages.shared.takes import beside, measure_names, take_table
from voicestore.files import PathLike
from voicestore.store.schema import SCHEMA
from voicestore.store.utterances import column
from voicestore.store.workspace import Workspace, command_for

log = logging.getLogger("voicespace")


def takes(workspace: PathLike) -> pd.DataFrame:
    """A row for each take, with all that is known of it.

    Returns:
        `take` (an id that follows the audio), `path`, `speaker`, `prompt`, `text`, `duration`, `flag`, `used`
        and, if not, why under `unused`. Then the measures, your own columns, the speaker table's, and
        `panel` once there is a split: empty for a take that no panel keeps.

    Examples:
        >>> takes = vs.takes("study")
        >>> takes[["speaker", "prompt", "used"]].head(2)
          speaker prompt  used
        0   s0001   p001  True
        1   s0001   p002  True
    """
    store = Workspace.open(workspace)
    store.require("features")
    joined = (kind for kind, variables in SCHEMA.items() if "take" in variables)
    stale = [kind for kind in joined if store.state(store.latest(kind)).word == "stale"]
    for kind in stale:
        log.warning("%s is out of date, so its columns are left out. Run %s again.", kind, command_for(kind))
    table = take_table(store, without=stale)
    traits = [name for name in measure_names() if f"measured_{name}" not in table]
    described = _described(store).rename(columns={name: f"speaker_{name}" for name in traits})
    whole = table.join(described[[name for name in described if name not in table]], on="speaker")
    if (state := store.state(store.latest("split"))).word != "current" or not state.result:
        return whole
    panel = take_panels(table, state.result.open())
    return (whole.rename(columns={"panel": "panel_"}) if "panel" in table else whole).assign(panel=panel)


def speakers(workspace: PathLike) -> pd.DataFrame:
    """A row for each speaker, indexed by id.

    Returns:
        The medians of the measures of their takes, the speaker table's columns, and `panel` once there is
        a split. A column of yours keeps its name, and a measure of that name becomes `measured_NAME`.

    Examples:
        >>> speakers = vs.speakers("study")
        >>> len(speakers), sorted(set(speakers.sex))
        (36, ['Female', 'Male'])
    """
    store = Workspace.open(workspace)
    if store.pointed("features") is None and store.pointed("speakers"):
        return _described(store)
    return beside(speaker_traits(store), _described(store))


def _described(workspace: Workspace) -> pd.DataFrame:
    """The speaker table, with the panels of the latest split if that is current."""
    table = speaker_table(workspace)
    described = pd.DataFrame() if table is None else table.reset_coords().to_dataframe()
    if table is not None:
        described = described[table.attrs["speaker_columns"]]
    state = workspace.state(workspace.latest("split"))
    if state.word == "current" and state.result:
        panel = column(state.result, "panel").set_axis(column(state.result, "speaker").rename("speaker"))
        described = described.rename(columns={"panel": "panel_"}).join(panel.rename("panel"), how="outer")
    return described
