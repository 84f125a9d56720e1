"""Samples as the bytes of an audio file, and the comment by which such a file is known again."""

import io
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from voicestore.inputs.audio.clips import BadAudio
from voicestore.inputs.audio.places import opened


def encode(samples: NDArray[Any], rate: int, kind: str = "WAV", *, comment: str = "") -> bytes:
    """A signal that would clip is turned down instead."""
    buffer = io.BytesIO()
    with soundfile.SoundFile(buffer, "w", rate, 1, format=kind) as sound:
        if comment:
            sound.comment = comment
        sound.write(samples / max(1.0, np.abs(samples).max(initial=0) / 0.95))
    return buffer.getvalue()


def comment_of(path: str) -> str:
    try:
        with opened(path, whole=False) as file, soundfile.SoundFile(file) as sound:
            return str(sound.comment)
    except (BadAudio, soundfile.LibsndfileError, TypeError):
        return ""
