"""Which pretrained model a command uses. A model that was named once is used until `none` turns it off."""

import logging
import os
from collections.abc import Iterator, Sequence

from voicespace.stages.shared.pretrained import NO_MODEL, Pretrained
from voicestore.errors import DamagedResult
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# The results that remember the speaker model.
SPEAKER_RESULTS = ("embeddings", "distances/neural")


def chosen_model(
    workspace: Workspace, results: Sequence[str], name: str | None, *, forget: bool = True
) -> Pretrained | None:
    """Return the model of this name, or else the one that made the first of these results, if any did.

    Such a result has the model's weights as its option `model`, and `watching(model)` in its recipe.

    Args:
        forget: Whether the name `none` also forgets the results, so that later commands use no model.
    """
    if name == NO_MODEL:
        for result in results if forget else ():
            workspace.forget(result)
        return None
    if name is not None:
        return Pretrained.find(name)
    remembered = list(_remembered(workspace, results))
    # Only some results have a path that follows a project when it moves.
    same = [model for model in remembered if model.weights == remembered[0].weights]
    return max(same, key=lambda model: os.path.exists(model.name), default=None)


def _remembered(workspace: Workspace, results: Sequence[str]) -> Iterator[Pretrained]:
    """Yield the model of each of these results that has one."""
    for name in results:
        try:
            attrs = result.attrs if (result := workspace.pointed(name)) else {}
        except DamagedResult:
            log.warning("%s is damaged, so its model is not known. Name the model again.", name)
            continue
        if model := attrs.get("model"):
            # Distances store both the model's name and its weights.
            stored = (
                model if isinstance(model, dict) else {"name": model, "weights": attrs["options"]["model"]}
            )
            watched = workspace.watched(name)
            places = watched.places.get("model") or [watched.settings.get("model") or stored["name"]]
            yield Pretrained(places[0], stored["weights"])


def watching(model: Pretrained) -> Watched:
    """Return where the model is, so that it is found again after the project has moved."""
    is_local = os.path.isabs(model.name)
    return Watched(places={"model": [model.name]}) if is_local else Watched(settings={"model": model.name})
