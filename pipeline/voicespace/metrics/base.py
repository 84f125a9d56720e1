"""What a metric is given, and what it must provide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask


@dataclass(frozen=True)
class Voice:
    """All of one speaker's frames, c1 to c13, end to end.

    `phone` is -1 where there is none. Unit `unit[k]` is the `unit_count[k]` frames from `unit_start[k]`.
    """

    frames: Floats
    is_speech: Mask
    phone: Integers
    phone_onset: Mask
    unit: Integers
    unit_start: Integers
    unit_count: Integers


class Metric(Protocol):
    def background(self, sample: Sequence[Voice], rng: np.random.Generator) -> Arrays:
        """What all speakers' models share, from a bounded sample of the pool."""

    def model(self, voice: Voice, background: Arrays) -> Arrays:
        """One speaker's arrays, `usable_frames` among them. A block's are joined along their first axis."""

    def sift(self, block: Arrays, background: Arrays) -> Arrays:
        """A block's models, less any data that should not be compared."""
        return block

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """`distance`, of shape (a, b), between two blocks. On the diagonal `a is b`."""
