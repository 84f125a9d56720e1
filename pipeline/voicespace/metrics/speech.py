"""One speaker's speech, as every metric is given it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Floats, Integers, Mask, starts_of
from voicespace.acoustics.normalising import centred, narrowed, normalised, rebanded

# The first four are the functions of `acoustics.normalising`.
Treatment = Literal["normalised", "rebanded", "narrowed", "centred", "none"]


def _no_integers() -> Integers:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Speech:
    """A speaker's utterances, end to end. What a metric does not say that it needs is left empty.

    Attributes:
        cepstra: c0 to c13, as stored. Shape (frames, coefficients).
        is_speech: For each frame.
        lengths: The number of frames in each utterance.
        rate: The sample rate of the analysis.
        treatment: How `frames` comes from `cepstra`.
        phone: For each frame, its place among the phone names, or -1.
        phone_onset: For each frame, whether a phone starts there.
        unit: The names of the speaker's units: the prompts or breath groups that others have too.
        unit_start: The first frame of each unit.
        unit_count: The number of frames in each unit.
        wrong: The names of the units that the user wants left out.
        embeddings: A pretrained model's vector for each utterance.
    """

    cepstra: Floats
    is_speech: Mask
    lengths: Integers
    rate: int
    treatment: Treatment = "normalised"
    phone: Integers = field(default_factory=_no_integers)
    phone_onset: Mask = field(default_factory=lambda: np.empty(0, bool))
    unit: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, str))
    unit_start: Integers = field(default_factory=_no_integers)
    unit_count: Integers = field(default_factory=_no_integers)
    embeddings: Floats = field(default_factory=lambda: np.empty((0, 0)))
    wrong: Collection[str] = ()

    @cached_property
    def frames(self) -> Floats:
        """What the metrics compare. Shape (frames, coefficients)."""
        if self.treatment == "normalised":
            return normalised(self.cepstra, self.is_speech, self.lengths, self.rate)
        if self.treatment == "rebanded":
            return rebanded(self.cepstra, self.is_speech, self.lengths, self.rate)
        if self.treatment == "narrowed":
            return narrowed(self.cepstra, self.is_speech, self.rate)
        if self.treatment == "centred":
            return centred(self.cepstra, self.is_speech)
        return np.ascontiguousarray(self.cepstra[:, 1:])

    @property
    def spoken(self) -> Floats:
        """The frames that are speech."""
        return self.frames.compress(self.is_speech, axis=0)


def rows_of(starts: Integers, counts: Integers) -> Integers:
    """The frames of some spans, one span after another."""
    return np.asarray(np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum()))
