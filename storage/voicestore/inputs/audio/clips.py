"""What is asked of a recording, and what comes back."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voicestore.errors import InputError

MAX_SECONDS = 2 * 3600

RAW_ENCODINGS = {"alaw": "ALAW", "ulaw": "ULAW", "mulaw": "ULAW", "pcm16": "PCM_16"}

Samples = NDArray[np.float32]


class BadAudio(Exception):
    """A recording cannot be used. The message is the reason."""


@dataclass(frozen=True)
class Raw:
    """How to read files that have no header."""

    encoding: str
    rate: int

    def __post_init__(self) -> None:
        if self.encoding not in RAW_ENCODINGS or self.rate <= 0:
            raise InputError(
                f"Headerless audio needs --raw-encoding ({', '.join(RAW_ENCODINGS)}) and --raw-rate in Hz."
            )


@dataclass(frozen=True, slots=True)
class Clip:
    """A span of one channel of a file, in seconds.

    An `end` of NaN is the file's end. A `channel` of None is whichever holds the speech.
    """

    path: str
    channel: int | None = None
    start: float = 0.0
    end: float = math.nan
    raw: Raw | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Workers are sent one for each utterance, and a dataclass with slots is slow to pickle."""
        return Clip, (self.path, self.channel, self.start, self.end, self.raw)


# What another program needs in order to get the samples that voicespace got: any reader of WAV, libsndfile,
# or FFmpeg. No other program gets those of a `repaired` file, or finds those that are `embedded` in Parquet
# or have no header.
Access = Literal["wav", "libsndfile", "ffmpeg", "repaired", "embedded"]


class Header(NamedTuple):
    rate: int
    channels: int
    # libsndfile's name for the samples, such as PCM_24. Empty if FFmpeg decodes them.
    encoding: str = ""
    # Empty if only decoding can tell.
    access: Access | Literal[""] = ""


class AudioFile(NamedTuple):
    """A whole file, as a manifest describes it."""

    rate: int
    channels: int
    samples: int
    access: Access


@dataclass(frozen=True, slots=True)
class Recording:
    """The samples of a clip, at the rate that was asked for."""

    samples: Samples
    share_at_peak: float
    # A hash of the samples as they were decoded.
    fingerprint: str
    channel: int
    own_rate: int
    seconds: float
    # The channel was left open, and another one holds other speech.
    several_speak: bool = False
