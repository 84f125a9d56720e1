"""`takes` and `speakers`: what a workspace knows, as DataFrames."""

import logging
from typing import Literal

import pandas as pd

from voicespace.stages.shared.corpus import (
    Corpus,
    measure_names,
)
from voicespace.stages.shared.panels import take_panels
from voicespace.stages.shared.speakers import speaker_frame, speaker_table
from voicestore.files import PathLike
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
    corpus = Corpus.open(store, if_stale="warn")
    for kind, result in corpus.measured_by.items():
        if result is None and store.pointed(kind):
            log.warning(
                "%s is out of date, so its columns are left out. Run %s again.", kind, command_for(kind)
            )
    table = corpus.public_takes()
    traits = [name for name in measure_names() if f"measured_{name}" not in table]
    described = _with_panels(store, speaker_frame(corpus.speaker_table), "outer")
    described = described.rename(columns={name: f"speaker_{name}" for name in traits})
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
    is_ingested = store.pointed("features") or not store.pointed("speakers")
    return speakers_with_panels(store, Corpus.open(store, if_stale="warn") if is_ingested else None)


def speakers_with_panels(workspace: Workspace, corpus: Corpus | None) -> pd.DataFrame:
    """Return the table of `vs.speakers`. A workspace without audio has no corpus, only a speaker table."""
    if corpus:
        return _with_panels(workspace, corpus.speakers, "left")
    return _with_panels(workspace, speaker_frame(speaker_table(workspace)), "outer")


def _with_panels(workspace: Workspace, table: pd.DataFrame, how: Literal["left", "outer"]) -> pd.DataFrame:
    """Join each speaker's `panel` to a table of speakers, if the latest split is current."""
    state = workspace.state(workspace.latest("split"))
    if state.word != "current" or not state.result:
        return table
    panel = column(state.result, "panel").set_axis(column(state.result, "speaker").rename("speaker"))
    return table.rename(columns={"panel": "panel_"}).join(panel.rename("panel"), how=how)
