"""`clean`: remove drafts, superseded results and damaged ones that were set aside."""

import logging
from dataclasses import KW_ONLY

import pandas as pd
from upath import UPath

from voicespace.engine.options import Options, WorkspaceFolder, command, option
from voicestore.store.locks import Busy
from voicestore.store.results import Result
from voicestore.store.watching import remove_watched
from voicestore.store.workspace import Workspace, own_files, remove_own_files

log = logging.getLogger("voicespace")


class CleanOptions(Options):
    """The options of `clean`."""

    workspace: WorkspaceFolder
    _: KW_ONLY
    dry_run: bool = option(False, "List what would be removed, and remove nothing.")
    only: set[str] | None = None


@command(CleanOptions)
def clean(options: CleanOptions) -> pd.DataFrame:
    """Delete the workspace's superseded, unfinished and damaged results, to free disk space.

    With `only`, just those paths from a dry run are deleted. Files that voicespace did not write are kept,
    and so is a draft that another run is using.

    Returns:
        The `path`, `state` and `bytes` of each deleted result.

    Examples:
        >>> _ = vs.forget("study", "selection")
        >>> vs.clean("study").state.tolist()
        ['superseded']
    """
    store = Workspace.open(options.workspace)
    if not options.dry_run:
        # Upgrade first, since that needs superseded features to identify an old split's speakers.
        store.upgrade()
    rows = []
    for key, folder in store.stores():
        if _is_current(store, folder) or (options.only is not None and str(folder) not in options.only):
            continue
        try:
            with store.lock(key, wait=False):
                # The run that held the lock until just now may have made this result current.
                if (files := own_files(folder)) and not _is_current(store, folder):
                    rows.append((str(folder), _leftover_state(folder), sum(files.values())))
                    if not options.dry_run:
                        remove_own_files(folder)
                        if folder.parent.name == "results":
                            remove_watched(Result(folder))
        except Busy:
            log.warning("%s is in use by another run, and is left.", folder)
    table = pd.DataFrame(rows, columns=["path", "state", "bytes"])
    table.attrs["removed"] = not options.dry_run
    return table


def _is_current(workspace: Workspace, folder: UPath) -> bool:
    """Return whether any name in the workspace points to the result in this folder."""
    return any(workspace.as_filed.pointed(name) == Result(folder) for name in workspace.names())


def _leftover_state(folder: UPath) -> str:
    """Return whether a leftover result's folder is `damaged`, `superseded` or `unfinished`."""
    if folder.parent.name == "damaged":
        return "damaged"
    return "superseded" if Result(folder).is_committed else "unfinished"
