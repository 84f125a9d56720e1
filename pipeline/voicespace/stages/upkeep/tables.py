"""`takes`, `speakers` and `decisions`: what a workspace knows, as DataFrames."""

import logging
from typing import Literal

import pandas as pd

from voicespace.stages.shared.corpus import Corpus, measure_names
from voicespace.stages.shared.speakers import speaker_frame, speaker_table
from voicespace.stages.shared.standing import Standing, standing_names
from voicestore.files import PathLike
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


def takes(workspace: PathLike) -> pd.DataFrame:
    """A row for each take, with all that is known of it.

    Returns:
        `take` (an id that follows the audio), `path`, `speaker`, `prompt`, `text`, `duration`, `flag`, `used`
        and, if not, why under `unused`. Then the measures, your own columns, the speaker table's, and
        `panel` once there is a split: empty for a take that no panel keeps.
        Each named split adds `panel_NAME`.

    Examples:
        >>> takes = vs.takes("study")
        >>> takes[["speaker", "prompt", "used"]].head(2)
          speaker prompt  used
        0   s0001   p001  True
        1   s0001   p002  True
    """
    store = Workspace.open(workspace)
    corpus = Corpus.open(store)
    for kind, result in corpus.measured_by.items():
        if result is None and store.pointed(kind):
            log.warning(
                "%s is out of date, so its columns are left out. Repeat the command that made it.", kind
            )
    table = corpus.public_takes()
    traits = [name for name in measure_names() if f"measured_{name}" not in table]
    described = speaker_frame(corpus.speaker_table).rename(
        columns={name: f"speaker_{name}" for name in traits}
    )
    whole = table.join(described[[name for name in described if name not in table]], on="speaker")
    panels = {name: split.takes().panel for name, split in _splits(store, corpus).items()}
    return whole.rename(columns={name: f"{name}_" for name in panels}).assign(**panels)


def speakers(workspace: PathLike) -> pd.DataFrame:
    """A row for each speaker, indexed by id.

    Returns:
        The medians of the measures of their takes, the speaker table's columns, and `panel` once there is
        a split, with `panel_NAME` for each named split. A column of yours keeps its name, and a measure of
        that name becomes `measured_NAME`.

    Examples:
        >>> speakers = vs.speakers("study")
        >>> len(speakers), sorted(set(speakers.sex))
        (36, ['Female', 'Male'])
    """
    store = Workspace.open(workspace)
    is_ingested = store.pointed("features") or not store.pointed("speakers")
    return speakers_with_panels(store, Corpus.open(store) if is_ingested else None)


def speakers_with_panels(workspace: Workspace, corpus: Corpus | None) -> pd.DataFrame:
    """Return the table of `vs.speakers`. A workspace without audio has no corpus, only a speaker table."""
    table = corpus.speakers if corpus else speaker_frame(speaker_table(workspace))
    panels = {name: split.speakers for name, split in _splits(workspace, corpus).items()}
    if not panels:
        return table
    how: Literal["left", "outer"] = "left" if corpus else "outer"
    return table.rename(columns={name: f"{name}_" for name in panels}).join(pd.DataFrame(panels), how=how)


def _splits(workspace: Workspace, corpus: Corpus | None) -> dict[str, Standing]:
    """Return the splits by their columns: `panel` for the main split, and `panel_NAME` for each named one."""
    splits = [Standing(workspace, name, corpus) for name in standing_names(workspace, "split")]
    for split in splits:
        # The first change only says why the statistics are out of date, and these tables have none.
        if split.changes[1:]:
            split.warn()
    named = {split.name.replace("split/", "panel_", 1): split for split in splits if split.name != "split"}
    return {"panel": splits[0], **dict(sorted(named.items()))} if splits else {}


def decisions(workspace: PathLike) -> pd.DataFrame:
    """Return the log of all that people have decided, oldest first. Names are as they were at the time.

    Returns:
        The `time` and `command`; the `question`, with the `name` of its split or selection; the subject,
        which is a `take` with its `path`, a `speaker`, a pair of `speaker` and `other`, or a `text`; the
        `verdict` with its `note`, and `why` it was suggested; the `table` that held the answer; and
        whether the row still `stands`.

    Examples:
        >>> log = vs.decisions("study")
        >>> int((log.verdict == "selected").sum())
        8
    """
    return shown_decisions(Workspace.open(workspace))


def shown_decisions(workspace: Workspace) -> pd.DataFrame:
    """Return the table of `vs.decisions`."""
    rows = workspace.decisions.rows
    shown = rows[
        ["time", "command", "question", "name", "verdict", "speaker", "other", "take", "path", "start"]
    ]
    stands = rows.index.isin(workspace.decisions.standing_rows.index)
    return shown.join(rows[["text", "note", "why", "table"]]).assign(
        time=pd.to_datetime(rows.time, utc=True), stands=stands
    )
