"""`status`: what a workspace holds, and in what state."""

import pandas as pd

from voicestore.errors import DamagedResult, StaleResult
from voicestore.files import PathLike
from voicestore.store.results import Result
from voicestore.store.schema import SCHEMA
from voicestore.store.workspace import Workspace


def status(workspace: PathLike) -> pd.DataFrame:
    """A row for each result: its `name`, `state` and `path`, and a `note`.

    The state is current, stale (an input has changed), damaged, superseded or unfinished.
    """
    store = Workspace.open(workspace)
    rows = []
    for name in in_order(store.names()):
        state, note, path = "current", "", ""
        try:
            result = store.pointed(name)
            assert result
            path = str(result.path)
            store.find(name)
            note = "synthetic" if result.attrs["synthetic"] else ""
        except StaleResult as error:
            state, note = "stale", str(error).partition("out of date: ")[2]
        except DamagedResult as error:
            state, note = "damaged", str(error).partition("damaged: ")[2]
        rows.append((name, state, path, note))
    listed = {path for _, _, path, _ in rows}
    for key, folder in store.stores():
        path = str(store.draft(key).path)
        if folder.parent.name != "damaged" and path not in listed:
            listed.add(path)
            state = "superseded" if Result(store.draft(key).path).is_committed else "unfinished"
            rows.append((key.partition("-")[0], state, path, ""))
    return pd.DataFrame(rows, columns=["name", "state", "path", "note"])


def in_order(names: list[str]) -> list[str]:
    """As the stages make them."""
    return sorted(names, key=lambda name: list(SCHEMA).index(name.partition("/")[0]))
