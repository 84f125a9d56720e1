"""Compute a result again that a command needs, and that is out of date."""

import logging

from voicespace import commands
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


def refresh(workspace: Workspace, name: str) -> None:
    """Compute a stale result again with the options that it last had, and say so.

    The module of the result's command has the function `refresh`, which does the work.
    """
    word, cause, earlier = workspace.state(name)
    if word != "stale" or earlier is None:
        return
    log.warning("Updating %s, because %s.", name, cause)
    request = workspace.request(name)
    result = commands.refresher(name)(workspace, earlier)
    workspace.point(name, result, request)
