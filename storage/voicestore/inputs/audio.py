"""One recording, as checked samples."""

import hashlib
import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from voicestore.errors import InputError
from voicestore.files import locate

MAX_SECONDS = 2 * 3600

RAW_ENCODINGS = {"alaw": "ALAW", "ulaw": "ULAW", "mulaw": "ULAW", "pcm16": "PCM_16"}
_RAW_SUFFIXES = {".al", ".alaw", ".mulaw", ".pcm", ".raw", ".ul", ".ulaw"}
_HEADED_SUFFIXES = {
    *(".aif", ".aifc", ".aiff", ".au", ".avr", ".caf", ".flac", ".ircam", ".mp3", ".nist", ".oga", ".ogg"),
    *(".opus", ".paf", ".rf64", ".sf", ".snd", ".sph", ".svx", ".voc", ".w64", ".wav", ".wave", ".wve"),
    # libsndfile reads none of these, but a user should hear that they were left out.
    *(".aac", ".amr", ".m4a", ".webm", ".wma"),
}

_BLOCK = 2**18
_SHORT_DATA = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M)
# Programs that write to a pipe cannot know the length, and declare 2 GiB or 4 GiB or thereabouts.
_PLACEHOLDER_BYTES = 0x7FFF0000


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
    """A span of one channel of a file. An `end` of NaN is the file's end."""

    path: str
    channel: int = 0
    start: float = 0.0
    end: float = math.nan
    raw: Raw | None = None


@dataclass(frozen=True)
class Recording:
    samples: NDArray[np.float32]
    share_at_peak: float
    fingerprint: str


def is_audio(name: str) -> bool:
    return _suffix(name) in _HEADED_SUFFIXES or _suffix(name) in _RAW_SUFFIXES


def probe(clip: Clip) -> tuple[int, int, int]:
    """The rate, the file's channels and the clip's length in samples, from the header alone."""
    with _opened(clip) as (sound, _):
        return sound.samplerate, sound.channels, _span(sound, clip)[1]


def read(clip: Clip, rate: int) -> Recording:
    """Decode a clip at the given rate, a block at a time."""
    with _opened(clip) as (sound, length_is_exact):
        first, count = _span(sound, clip)
        if first:
            sound.seek(first)
        resampler = soxr.ResampleStream(sound.samplerate, rate, 1) if sound.samplerate != rate else None
        fingerprint = hashlib.sha1(usedforsecurity=False)
        pieces, peaks, decoded = [], [], 0
        while len(block := sound.read(min(_BLOCK, count - decoded), "float32", always_2d=True)):
            samples = np.ascontiguousarray(block[:, clip.channel])
            magnitude = np.abs(samples)
            if not (peak := magnitude.max()) < 1e12:
                raise BadAudio("not finite: it holds NaN or infinite samples")
            peaks.append((peak, np.count_nonzero(magnitude >= 0.999 * peak), np.ptp(samples)))
            fingerprint.update(samples.data)
            pieces.append(resampler.resample_chunk(samples) if resampler else samples)
            decoded += len(samples)
    if decoded < count and (length_is_exact or not decoded):
        raise BadAudio(f"truncated: {decoded} of the {count} samples that its header declares")
    peak, at_peak, swing = np.array(peaks).T
    if not swing.any():
        raise BadAudio("digitally silent")
    if resampler:
        pieces.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))
    share = at_peak[peak >= 0.999 * peak.max()].sum() / decoded
    return Recording(np.concatenate(pieces), float(share), fingerprint.hexdigest())


def encode(samples: NDArray[Any], rate: int, kind: str = "WAV", *, comment: str = "") -> bytes:
    """Samples as the bytes of an audio file. A signal that would clip is turned down instead."""
    buffer = io.BytesIO()
    with soundfile.SoundFile(buffer, "w", rate, 1, format=kind) as sound:
        if comment:
            sound.comment = comment
        sound.write(samples / max(1.0, np.abs(samples).max(initial=0) / 0.95))
    return buffer.getvalue()


def comment_of(path: str) -> str:
    try:
        with _opened(Clip(path)) as (sound, _):
            return str(sound.comment)
    except BadAudio:
        return ""


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


@contextmanager
def _opened(clip: Clip) -> Iterator[tuple[Any, bool]]:
    """The open sound, and whether its header states its length. Every failure becomes `BadAudio`."""
    options: dict[str, Any] = {}
    if clip.raw and _suffix(clip.path) not in _HEADED_SUFFIXES:
        subtype = RAW_ENCODINGS[clip.raw.encoding]
        options = {"format": "RAW", "subtype": subtype, "samplerate": clip.raw.rate, "channels": 1}
    elif _suffix(clip.path) in _RAW_SUFFIXES:
        raise BadAudio("unreadable: it has no header; give --raw-encoding and --raw-rate")
    remote = "://" in clip.path
    try:
        with ExitStack() as stack:
            file = stack.enter_context((locate if remote else Path)(clip.path).open("rb"))
            if not (head := file.read(1024)):
                raise BadAudio("empty")
            file.seek(0)
            sound = stack.enter_context(soundfile.SoundFile(file if remote else clip.path, **options))
            _check_length(sound, head)
            # Without a Xing tag, an MP3's length is an estimate from its bit rate.
            yield sound, sound.format != "MP3" or b"Xing" in head or b"Info" in head
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise BadAudio("unreadable: no such file") from None
    except PermissionError:
        raise BadAudio("unreadable: permission denied") from None
    except soundfile.LibsndfileError as error:
        cut_short = re.search("lost sync|fseek|flac decoder", error.error_string)
        raise BadAudio(f"{'truncated' if cut_short else 'unreadable'}: {error.error_string}") from None


def _check_length(sound: Any, head: bytes) -> None:
    """libsndfile reads a cut file short, and says so only in its log, if at all."""
    for declared, present in _SHORT_DATA.findall(sound.extra_info):
        if int(present) + 1 < int(declared) < _PLACEHOLDER_BYTES:
            raise BadAudio(f"truncated: {present} of the {declared} bytes that its header declares")
    stated = re.search(rb"sample_count -i (\d+)", head) if sound.format == "NIST" else None
    if stated and sound.frames < int(stated[1]):
        raise BadAudio(f"truncated: {sound.frames} of the {int(stated[1])} samples that its header declares")
    if sound.format == "OGG" and re.search(
        "lacks an end-of-stream|without an End-Of-Stream", sound.extra_info
    ):
        raise BadAudio("truncated: its Ogg stream has no end")


def _span(sound: Any, clip: Clip) -> tuple[int, int]:
    """The clip's first sample and length."""
    rate, length = sound.samplerate, sound.frames
    if length == 0:
        raise BadAudio("empty")
    if clip.channel >= sound.channels:
        raise BadAudio(f"no channel {clip.channel}: it has {sound.channels}, counted from 0")
    first, last = round(clip.start * rate), length if math.isnan(clip.end) else round(clip.end * rate)
    # Segment times are often rounded up, so Kaldi too allows half a second.
    if first >= length or last > length + rate / 2:
        raise BadAudio(f"span outside the file: it lasts {length / rate:.2f} s")
    count = min(last, length) - first
    if count <= 0:
        raise BadAudio("empty")
    if count > MAX_SECONDS * rate:
        raise BadAudio(f"over the limit: longer than {MAX_SECONDS // 3600} hours; list it as segments")
    return first, count
