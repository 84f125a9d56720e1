"""What results of earlier formats lack. `Result` supplies it as they are read, so no other code need know.

The stores themselves never change.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Stored(Protocol):
    """What an upgrade needs of a result."""

    @property
    def key(self) -> str: ...

    def read(self, name: str) -> NDArray[Any]: ...


def _places(result: Stored, variable: str) -> list[str]:
    """In place of a hash of its content, an utterance is known by its result and its position."""
    return [f"{result.key}/{k}" for k in range(len(result.read(variable)))]


def _blanks(variable: str) -> Callable[[Stored], list[str]]:
    """An empty text for each value of another variable."""
    return lambda old: [""] * len(old.read(variable))


def _fingerprints(old: Stored) -> list[str]:
    """Format 1 knew equal samples only by a flag, which names the file of the first take that has them."""
    paths, mark = old.read("audio_path").tolist(), "duplicate: the same audio as "
    first = {mark + path: k for k, path in reversed(list(enumerate(paths)))}
    return [f"{old.key}/{first.get(flag, k)}" for k, flag in enumerate(old.read("flag"))]


# From this format on, only `features` can lack any of the variables below.
COMPLETE_SINCE = 3
# By kind: the value of each attribute, and a function for the values of each variable.
ATTRIBUTES: dict[str, dict[str, Any]] = {
    "audit": {"unjudged": {}},
    "evaluation": {"others": 0, "nearest_other": ""},
    "model": {"backend": "mixture"},
}
VARIABLES: dict[str, dict[str, Callable[[Stored], Any]]] = {
    "features": {
        "fingerprint": _fingerprints,
        "content_key": lambda old: _places(old, "frame_start"),
        # To within 5 ms: a window of 30 ms starts every 10 ms.
        "audio_seconds": lambda old: old.read("frame_count") / 100 + 0.025,
        "audio_access": _blanks("frame_start"),
        "utterance_text": _blanks("frame_start"),
        "rejected_speaker": _blanks("rejected_path"),
        "rejected_prompt": _blanks("rejected_path"),
    },
    "audit": {"twin_contradiction": _blanks("twin_score")},
    # Without these, a row is found by its path and ids.
    "corrections": {
        **dict.fromkeys(("wordings", "audio", "speaker_takes", "to_takes"), _blanks("apply")),
        "copies": lambda old: [0] * len(old.read("apply")),
    },
    "evaluation": dict.fromkeys(
        ("others_similarity", "own_similarity"), lambda old: [np.nan] * len(old.read("prompt"))
    ),
    "labels": {"content_key": lambda old: _places(old, "phone_source")},
    "selection": {
        "metric_weight": lambda old: np.ones(len(old.read("metric"))),
        "in_population": lambda old: np.ones_like(old.read("selected")),
        "not_speech": lambda old: np.zeros_like(old.read("selected")),
        "unchosen_coverage": lambda old: np.nan * old.read("coverage"),
        "random_unchosen_coverage": lambda old: np.nan * old.read("coverage"),
        "random_equivalent": lambda old: 0,
        "reserve": lambda old: np.empty((len(old.read("speaker")), 0)),
        "rank": lambda old: [],
    },
}
