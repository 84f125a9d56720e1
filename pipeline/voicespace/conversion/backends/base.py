"""What a back end learns from, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from voicespace.acoustics.arrays import Floats, Mask
from voicespace.acoustics.world import Analysis


class VoiceFrames(NamedTuple):
    """WORLD's frames of one utterance, and for a back end with `layers` an encoder's.

    `encoding` has the shape (encoder's frames, dims), and `encoded_at` holds their centres in seconds.
    """

    mcep: Floats
    f0: Floats
    is_speech: Mask
    encoding: Floats = np.empty((0, 0))
    encoded_at: Floats = np.empty(0)


class Lesson(NamedTuple):
    """All that a back end learns from. Under a parallel pairing, both sides list the same sentences."""

    source: Sequence[VoiceFrames]
    target: Sequence[VoiceFrames]
    pairing: str
    components: int | None
    rng: np.random.Generator


@dataclass(frozen=True)
class Backend(ABC):
    """A trained model. Its fields are the variables of the stored result, as the schema declares them.

    Attributes:
        needs_source: Whether it learns from paired frames of two speakers, and not from the target alone.
        layers: The layers of a pretrained encoder that it needs, if any.
        most_seconds: It gains nothing from more of a speaker's audio than this.
        version: Raised whenever training gives other values.
    """

    needs_source: ClassVar[bool]
    layers: ClassVar[tuple[int, ...]] = ()
    most_seconds: ClassVar[float] = np.inf
    version: ClassVar[int] = 1

    @classmethod
    @abstractmethod
    def learn(cls, lesson: Lesson) -> Self: ...

    @abstractmethod
    def convert(self, utterance: VoiceFrames) -> Analysis:
        """The pitch and envelope with which the target would have said it."""
