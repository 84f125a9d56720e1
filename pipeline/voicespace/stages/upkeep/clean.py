"""`clean`: remove drafts, superseded results and damaged ones that were set aside."""

import logging
from collections.abc import Collection

import pandas as pd
from upath import UPath

from voicestore.files import PathLike
from voicestore.store.locks import Busy
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace, own_files, remove_own_files

log = logging.getLogger("voicespace")


def clean(workspace: PathLike, *, dry_run: bool = False, only: Collection[str] | None = None) -> pd.DataFrame:
    """Remove what no name points to, and return the `path`, `state` and `bytes` of each.

    Files that voicespace did not write stay, and so does a draft that a run holds.

    Args:
        dry_run: List them, and remove nothing.
        only: Remove none but these paths, as an earlier dry run listed them.
    """
    store = Workspace.open(workspace)
    rows = []
    for key, folder in store.stores():
        if _is_current(store, folder) or (only is not None and str(folder) not in only):
            continue
        try:
            with store.lock(key, wait=False):
                # The run that held the lock until just now may have made this result current.
                if (files := own_files(folder)) and not _is_current(store, folder):
                    rows.append((str(folder), _state(folder), sum(files.values())))
                    if not dry_run:
                        remove_own_files(folder)
        except Busy:
            log.warning("%s is in use by another run, and is left.", folder)
    return pd.DataFrame(rows, columns=["path", "state", "bytes"])


def _is_current(workspace: Workspace, folder: UPath) -> bool:
    return any(workspace.pointed(name) == Result(folder) for name in workspace.names())


def _state(folder: UPath) -> str:
    if folder.parent.name == "damaged":
        return "damaged"
    return "superseded" if Result(folder).is_committed else "unfinished"
