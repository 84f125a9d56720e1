"""A model that was named once goes on serving its kind of result."""

import os

from voicespace.stages.shared.pretrained import Pretrained
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace


def chosen_model(workspace: Workspace, kind: str, name: str | None) -> Pretrained | None:
    """The model of this name, or else the one that made the workspace's result of this kind, if any did.

    That result has the model's weights as its option `model`, and `watching(model)` in its recipe.
    """
    if name is not None:
        return Pretrained.find(name)
    if (stored := workspace.pointed(kind)) is None or not stored.attrs["options"].get("model"):
        return None
    watched = workspace.watched(kind)
    place = watched.places.get("model") or [watched.settings.get("model") or stored.attrs["model"]]
    return Pretrained(place[0], stored.attrs["options"]["model"])


def watching(model: Pretrained) -> Watched:
    """Where the model is, so that it is found again after the project has moved."""
    is_local = os.path.isabs(model.name)
    return Watched(places={"model": [model.name]}) if is_local else Watched(settings={"model": model.name})
