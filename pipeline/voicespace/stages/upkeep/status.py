"""`status`: what a workspace holds, and in what state."""

import pandas as pd

from voicespace.engine.options import Options, WorkspaceFolder, command
from voicespace.stages.upkeep.arrivals import arrivals
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace, command_for


class StatusOptions(Options):
    workspace: WorkspaceFolder


@command(StatusOptions)
def status(options: StatusOptions) -> pd.DataFrame:
    """List the results, in the order in which the stages make them.

    Returns:
        Each one's `name`, `state` and `path`, and a `note`. The state is current, waiting (still of use,
        but the corpus has gained or lost files), stale (an input has changed), damaged, superseded or
        unfinished.
    """
    workspace = Workspace.open(options.workspace)
    rows: list[tuple[str, str, str, str]] = []
    for name in workspace.names():
        state = workspace.state(name)
        note = state.cause or ("synthetic" if state.result and state.result.attrs["synthetic"] else "")
        rows.append((name, state.word, str(state.result.path) if state.result else "", note))
    word, _, features = workspace.state("features")
    if word == "current" and features and (news := arrivals(workspace, features)):
        rows = [
            (name, "waiting", path, news if name == "features" else "for `voicespace ingest`")
            if word == "current" and (name == "features" or workspace.comes_from(name, {"features"}))
            else (name, word, path, note)
            for name, word, path, note in rows
        ]
    behind = [name for name, word, *_ in rows if word != "current"]
    listed = {path for _, _, path, _ in rows}
    for key, folder in workspace.stores():
        result = Result(workspace.draft(key).path)
        if folder.parent.name != "damaged" and str(result.path) not in listed:
            listed.add(str(result.path))
            leftover = "superseded" if result.is_committed else "unfinished"
            rows.append((key.partition("-")[0], leftover, str(result.path), ""))
    table = pd.DataFrame(rows, columns=["name", "state", "path", "note"])
    table.attrs["next_step"] = (
        f"run {command_for(behind[0], workspace.state(behind[0]).result)} again" if behind else ""
    )
    return table
