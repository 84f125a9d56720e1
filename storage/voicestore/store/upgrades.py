"""What results of earlier formats lack. `Result` supplies it as they are read, so no other code need know.

The stores themselves never change.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voicestore.store.results import Result


def _places(result: "Result", variable: str) -> list[str]:
    """In place of a hash of its content, an utterance is known by its result and its position."""
    return [f"{result.key}/{k}" for k in range(len(result.read(variable)))]


# By kind: the value of each attribute, and a function for the values of each variable.
ATTRIBUTES: dict[str, dict[str, Any]] = {"model": {"backend": "mixture"}}
VARIABLES: dict[str, dict[str, Callable[["Result"], Any]]] = {
    "features": {
        "content_key": lambda old: _places(old, "frame_start"),
        # To within 5 ms: a window of 30 ms starts every 10 ms.
        "audio_seconds": lambda old: old.read("frame_count") / 100 + 0.025,
        "utterance_text": lambda old: [""] * len(old.read("frame_start")),
    },
    "labels": {"content_key": lambda old: _places(old, "phone_source")},
}
