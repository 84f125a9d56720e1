"""libsndfile and FFmpeg behind one interface: a rate, a number of channels, and blocks of samples."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import soundfile
import soxr

from voicestore.inputs.audio.formats import (
    HEADED_SUFFIXES,
    MAX_SECONDS,
    PLACEHOLDER_BYTES,
    RAW_ENCODINGS,
    RAW_SUFFIXES,
    BadAudio,
    Clip,
    FFmpeg,
    Samples,
    cut_short,
    decoder_for,
    opus_rate,
    suffix_of,
)

_BLOCK = 2**18
_SHORT_DATA = re.compile(r"^ *(?:data|SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_LATE_START = re.compile(r"Granule pos offset *: [1-9]")
_LARGEST_HEADER = 128
# The containers whose packets carry their own times, and so may have gaps.
_TIMED = ("matroska", "asf", "ogg", "mov", "flv", "mpeg")
# In seconds. Recorders' clocks jitter by less than this, and FFmpeg's resampler uses the same limit.
_SHORTEST_GAP = 0.1
# In seconds. A WebM or WMA file whose sound starts between these has lost its first packets. An earlier
# start is the decoder's delay (0.13 s for WMA at 8 kHz), and a later one marks a cut from a live stream.
_LOST_START = 0.3, 60


@dataclass(slots=True)
class Sound:
    """An open audio stream, which is decoded in blocks on demand."""

    rate: int
    channels: int
    # In samples. None if it is unknown or the file cannot seek; the sound is then read once, from its start.
    length: int | None
    # Given a first and a last sample, yields blocks of shape (samples, channels), perhaps beyond the last.
    blocks: Callable[[int, int], Iterator[Samples]]
    # libsndfile's name for its samples, such as PCM_16. Empty if other programs need FFmpeg to read it.
    encoding: str = ""
    # It is a mono 16-bit WAV whose header is right.
    is_plain_wav: bool = False
    # A false length is ignored, or a gap was filled in the blocks that have been read so far.
    is_repaired: bool = False
    # Its packets carry times, so only reading them all shows that it has no gap.
    is_timed: bool = False


def is_headerless(clip: Clip) -> bool:
    """Return whether a clip is to be read as raw samples, by `--raw-encoding` and `--raw-rate`.

    It is so if the clip has `raw` settings, its extension is not in `HEADED_SUFFIXES`, and it is not inside
    Parquet.
    """
    return bool(clip.raw) and suffix_of(clip.path) not in HEADED_SUFFIXES and not clip.path.endswith("]")


def open_decoder(file: BinaryIO, clip: Clip) -> AbstractContextManager[Sound]:
    """Open a clip's file with libsndfile or FFmpeg, as its format requires, and return a `Sound` context.

    Every failure to decode is raised as `BadAudio`.
    """
    if clip.raw and is_headerless(clip):
        subtype = RAW_ENCODINGS[clip.raw.encoding]
        return _libsndfile(file, clip, format="RAW", subtype=subtype, samplerate=clip.raw.rate, channels=1)
    if suffix_of(clip.path) in RAW_SUFFIXES:
        raise BadAudio("unreadable: it has no header; give --raw-encoding and --raw-rate")
    choice = decoder_for(file, clip.path)
    return _ffmpeg(file, choice) if choice else _libsndfile(file, clip)


class _Forwards(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that claims to be unseekable.

    soundfile seeks after every read of a file that allows it, which leaves a click in an MP3.
    """

    def seekable(self) -> bool:
        """Return False, so that soundfile does not seek after each read."""
        return False


@contextmanager
def _libsndfile(file: BinaryIO, clip: Clip, **options: Any) -> Iterator[Sound]:
    """Open a file with libsndfile and yield its `Sound`.

    Raise `BadAudio` if it is truncated or unreadable.
    """

    def open_sound() -> Any:
        """Open a new reader at the start of the file."""
        # Given the file's name, libsndfile reads without calling back into Python.
        if isinstance(file, io.BufferedReader) and file.name == clip.path:
            return _Forwards(clip.path, **options)
        file.seek(0)
        return _Forwards(file, **options)

    def blocks(first: int, last: int) -> Iterator[Samples]:
        """Yield the samples from `first` to `last`, in blocks of shape (samples, channels)."""
        # A lossy decoder remembers what it read last, so each span gets a new one and the same samples.
        with _translate_errors(), unused.pop() if unused else open_sound() as reader:
            if first or starts_late:
                reader.seek(first)
            last = min(last, reader.frames)
            for position in range(first, last, _BLOCK):
                block = _read_floats(reader, subtype, wanted := min(_BLOCK, last - position))
                if len(block) < wanted:
                    raise cut_short(position + len(block), reader.frames, "samples")
                yield block

    with _translate_errors(), open_sound() as sound:
        unused = [sound]
        kind = sound.format
        subtype = sound.subtype
        is_big = sound.endian == "BIG"
        if kind == "NIST" and sound.frames < (declared := _sphere_length(file)):
            raise cut_short(sound.frames, declared, "samples")
        if kind not in ("WAV", "WAVEX", "FLAC") or is_big:
            _check_log(sound.extra_info)
        can_seek = soundfile.SoundFile.seekable(sound)
        is_wav = kind in ("WAV", "WAVEX") and (subtype, sound.channels) == ("PCM_16", 1)
        is_plain = is_wav and not is_big and not _SHORT_DATA.search(sound.extra_info)
        length = sound.frames if can_seek else None
        # Unless it is told to seek, libsndfile gives such an Opus stream late by the encoder's delay.
        starts_late = subtype == "OPUS" and bool(_LATE_START.search(sound.extra_info))
        encoding = "" if starts_late else subtype
        yield Sound(sound.samplerate, sound.channels, length, blocks, encoding, is_plain)


def _read_floats(reader: Any, subtype: str, count: int) -> Samples:
    """Read up to `count` samples as float32, with shape (samples, channels).

    16-bit samples are scaled here, since libsndfile would convert a few at a time, with a system call for
    each piece.
    """
    if subtype != "PCM_16":
        return np.asarray(reader.read(count, "float32", always_2d=True))
    return np.asarray(np.multiply(reader.read(count, "int16", always_2d=True), 2**-15, dtype=np.float32))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise libsndfile's errors within the context as `BadAudio`, either truncated or unreadable."""
    try:
        yield
    except soundfile.LibsndfileError as error:
        cut = re.search("lost sync|fseek|flac decoder", error.error_string)
        raise BadAudio(f"{'truncated' if cut else 'unreadable'}: {error.error_string}") from None


def _check_log(log: str) -> None:
    """Raise `BadAudio` if libsndfile's log shows a truncated file, which it reports nowhere else."""
    for declared, present in _SHORT_DATA.findall(log):
        if int(present) + _LARGEST_HEADER < int(declared) < PLACEHOLDER_BYTES:
            raise cut_short(int(present), int(declared))


def _sphere_length(file: BinaryIO) -> int:
    """Return the sample count in a NIST SPHERE header, or 0 if it has none. The file position is kept."""
    position = file.tell()
    file.seek(0)
    stated = re.search(rb"sample_count -i (\d+)", file.read(1024))
    file.seek(position)
    return int(stated[1]) if stated else 0


@contextmanager
def _ffmpeg(file: BinaryIO, choice: FFmpeg) -> Iterator[Sound]:
    """Open a file with the chosen FFmpeg demuxer, and yield a `Sound` that is read once, from its start.

    The best audio track is used. Gaps of over `_SHORTEST_GAP` seconds between packets are filled with
    silence, which marks the sound as repaired. Opus is resampled to the rate from `opus_rate`. A file without
    sound, or one that cannot be decoded, raises `BadAudio`.
    """
    import av

    def frames(container: Any, stream: Any) -> Iterator[Any]:
        """Yield the decoded frames of a stream, skipping MP3 tags."""
        for packet in container.demux(stream):
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                # The tags between and after MP3s reach the decoder as if they were sound.
                if choice.demuxer != "mp3" or not re.search(b"ID3|TAG", bytes(packet)):
                    raise

    def fill_gaps() -> Iterator[Samples]:
        """Yield blocks at the decoder's rate, with silence where the packets' timestamps leave a gap."""
        held = av.AudioFifo()
        floats = av.AudioResampler("flt")
        count = 0
        origin = opening.time if choice.demuxer in _TIMED else None
        if origin and choice.demuxer in ("matroska", "asf") and _LOST_START[0] < origin < _LOST_START[1]:
            origin = 0.0

        def release() -> Iterator[Samples]:
            """Empty the buffer of frames, and yield them as float32 of shape (samples, channels)."""
            # Converting each small frame by itself would take as long as decoding it.
            for block in floats.resample(held.read()) if held.samples else ():
                yield np.asarray(block.to_ndarray(), np.float32).reshape(-1, channels)

        for frame in chain([opening], rest):
            if (frame.rate, frame.layout.nb_channels) != (rate, channels):
                raise BadAudio("unreadable: its rate or its channels change along the way")
            gap = 0 if origin is None or frame.pts is None else round((frame.time - origin) * rate) - count
            if gap > _SHORTEST_GAP * rate:
                if gap > MAX_SECONDS * rate:
                    raise BadAudio(f"damaged: its times jump by {gap / rate / 3600:.0f} hours")
                yield from release()
                sound.is_repaired = True
                count = count + gap
                for done in range(0, gap, _BLOCK):
                    yield np.zeros((min(_BLOCK, gap - done), channels), np.float32)
            frame.pts = None
            frame.time_base = opening.time_base
            count = count + frame.samples
            held.write(frame)
            if held.samples >= _BLOCK // 4:
                yield from release()
        yield from release()
        if count < declared:
            raise cut_short(count, declared, "samples")

    def blocks(first: int, last: int) -> Iterator[Samples]:
        """Yield the whole stream in blocks at the sound's rate. `first` and `last` are ignored."""
        try:
            if sound.rate == rate:
                yield from fill_gaps()
            else:
                resampler = soxr.ResampleStream(rate, sound.rate, channels)
                yield from map(resampler.resample_chunk, fill_gaps())
                yield resampler.resample_chunk(np.empty((0, channels), np.float32), last=True)
        except (av.FFmpegError, ValueError):
            raise BadAudio("truncated: it cannot be decoded to its end") from None

    declared = _sphere_length(file) if choice.demuxer == "nistsphere" else 0
    # FFmpeg is given the open file, and may open nothing else.
    options = {**choice.options, "protocol_whitelist": "none"}
    file.seek(0)
    try:
        with av.open(
            _Nameless(file), "r", choice.demuxer, container_options=options, metadata_errors="ignore"
        ) as container:
            if not (stream := container.streams.best("audio")):
                raise BadAudio("empty: it has no sound track")
            rest = frames(container, stream)
            # Some codecs tell their true rate only as they decode.
            opening: Any = next(rest, None)
            if not opening:
                raise BadAudio("empty")
            rate, channels = opening.rate, opening.layout.nb_channels
            codec = stream.codec_context
            own_rate = opus_rate(codec.extradata or b"") if codec.name == "opus" else rate
            sound = Sound(own_rate, channels, None, blocks)
            sound.is_repaired = bool(choice.options)
            sound.is_timed = choice.demuxer in _TIMED
            yield sound
    except (av.FFmpegError, ValueError) as error:
        raise BadAudio(f"unreadable: {getattr(error, 'strerror', error)}") from None


class _Nameless:
    """A file without its name, which PyAV would fail to encode if it is not UTF-8."""

    def __init__(self, file: BinaryIO) -> None:
        self.read = file.read
        self.tell = file.tell
        self._seek = file.seek

    def seek(self, offset: int, whence: int = 0) -> int:
        """Seek in the file and return the new position, or -1 on failure."""
        try:
            return self._seek(offset, whence)
        except (OSError, ValueError):
            return -1  # A damaged index points before the start.
