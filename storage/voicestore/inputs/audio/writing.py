"""Encode samples as an audio file, optionally with an embedded checksum that shows later edits."""

import hashlib
import io
import re

import numpy as np
import soundfile
from numpy.typing import NDArray

from voicestore.inputs.audio.formats import BadAudio
from voicestore.inputs.audio.reading import open_file

_BLANK = b"0" * 16
_SEAL = re.compile(rb"checksum ([0-9a-f]{16})\)")


def encode(
    samples: NDArray[np.number],
    rate: int,
    kind: str = "WAV",
    *,
    encoding: str | None = None,
    seal: tuple[str, str] | None = None,
) -> bytes:
    """Encode mono samples as the bytes of an audio file. Floats that would clip are scaled down.

    Integers are written as they are. A `seal` of two parts becomes the comment `FIRST (SECOND, checksum
    ...)`. The checksum is computed with zeros in its own place, so the file carries its own record of what
    was written.

    `kind` and `encoding` are libsndfile's format and subtype, such as `FLAC` and `PCM_24`. None is the
    format's default subtype. Floats are scaled whenever their peak is over 0.95, down to that peak.
    """
    if samples.dtype.kind == "f":
        samples = _limit_peak(samples)
    buffer = io.BytesIO()
    with soundfile.SoundFile(buffer, "w", rate, 1, encoding, format=kind) as sound:
        if seal:
            sound.comment = f"{seal[0]} ({seal[1]}, checksum {_BLANK.decode()})"
        sound.write(samples)
    data = buffer.getvalue()
    return data.replace(b"checksum " + _BLANK, b"checksum " + _checksum(data), 1) if seal else data


def small_mp3(samples: NDArray[np.floating], rate: int) -> bytes:
    """Encode mono samples as a 32 kbit/s MP3 for listening.

    FFmpeg can set a quick mode of LAME, which is 3.5 times as fast.

    A peak over 0.95 is first scaled down to 0.95.
    """
    import av

    frame = av.AudioFrame.from_ndarray(_limit_peak(samples).astype(np.float32)[None], "fltp", "mono")
    frame.sample_rate = rate
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp3", options={"id3v2_version": "0"}) as file:
        stream = file.add_stream("mp3", rate, {"compression_level": "7"}, layout="mono", bit_rate=32_000)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def is_sealed(data: bytes, first: str) -> bool:
    """Return whether `encode` sealed these bytes with this first part, and they are unchanged since."""
    found = _SEAL.search(data[:1024]) if first.encode() in data[:1024] else None
    return bool(found and found[1] == _checksum(data.replace(found[1], _BLANK, 1)))


def comment_of(path: str) -> str:
    """Return the comment in an audio file's metadata, or "" if the file cannot be read."""
    try:
        with open_file(path, whole=False) as file, soundfile.SoundFile(file) as sound:
            return str(sound.comment)
    except (BadAudio, soundfile.LibsndfileError, TypeError):
        return ""


def _limit_peak(samples: NDArray[np.number]) -> NDArray[np.floating]:
    """Scale the samples down to a peak of 0.95, if their peak is higher."""
    return np.asarray(samples / max(1.0, np.abs(samples).max(initial=0) / 0.95))


def _checksum(data: bytes) -> bytes:
    """Return the first 16 hexadecimal digits of the data's SHA-256."""
    return hashlib.sha256(data).hexdigest()[:16].encode()
