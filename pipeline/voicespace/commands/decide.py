"""`decide`: apply a person's answers."""

import logging
from dataclasses import KW_ONLY
from typing import Annotated, Any

import pandas as pd

from voicespace.data.answers import record_answers
from voicespace.engine.options import Flag, Locations, Options, WorkspaceFolder, command, listed, option
from voicespace.reading import decision_table
from voicestore.files import locate
from voicestore.inputs.corrections import read_answers
from voicestore.store.decisions import CUT
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


class DecideOptions(Options):
    """The options of `decide`."""

    workspace: WorkspaceFolder
    tables: Annotated[
        Locations,
        Flag(
            "Tables from `check`, `audit` or the report, or your own rows with the columns `action` (merge, "
            "move, drop, keep, retake or cut) and `path` or `speaker`.",
            "TABLE...",
            positional=True,
            path=True,
        ),
    ]
    _: KW_ONLY
    encoding: str | None = option(None, "The tables' encoding. Default: UTF-8, UTF-16 or cp1252.", "NAME")


@command(DecideOptions)
def decide(options: DecideOptions) -> pd.DataFrame:
    """Record the answers in these tables. They take effect at once, and apply until they are changed.

    Returns:
        The new rows of `vs.decisions`. An unanswered row, or an answer that already stands, adds none.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("answers.csv").write_text("action,path,note\\nretake,s0001/p002.wav,a cough")
        >>> vs.decide("study", "answers.csv")[["verdict", "path", "note"]].to_numpy().tolist()
        [['retake', 's0001/p002.wav', 'a cough']]
    """
    workspace = Workspace.open(options.workspace)
    workspace.require("features")
    paths: list[Any] = listed(options.tables)
    tables = [read_answers(locate(path), options.encoding) for path in paths]
    added = record_answers(workspace, tables, "decide")
    if (added.question == CUT).any():
        log.warning("Corrected cuts take effect at the next `voicespace ingest`, which reads their audio.")
    shown = decision_table(workspace).loc[added.index]
    rows = [row for table in tables for row in table.rows.values()]
    shown.attrs = {"rows": len(rows), "unanswered": sum(not row.apply for row in rows)}
    return shown
