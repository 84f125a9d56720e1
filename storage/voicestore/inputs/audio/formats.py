"""Define clips of audio, check each file's container, and choose its decoder.

Decoders read a truncated file without an error, so the length that each container declares is checked here.
"""

import math
import re
import struct
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voicestore.errors import InputError

MAX_SECONDS = 2 * 3600

RAW_ENCODINGS = {"alaw": "ALAW", "ulaw": "ULAW", "mulaw": "ULAW", "pcm16": "PCM_16"}

Samples = NDArray[np.float32]

# What another program needs in order to get the samples that voicespace got: any reader of WAV, libsndfile,
# or FFmpeg. No other program gets the same samples from a `repaired` file, or can read `embedded` audio,
# which is inside Parquet or has no header.
Access = Literal["wav", "libsndfile", "ffmpeg", "repaired", "embedded"]

RAW_SUFFIXES = frozenset({"al", "alaw", "mulaw", "pcm", "raw", "ul", "ulaw"})
HEADED_SUFFIXES = frozenset({
    "3g2", "3ga", "3gp", "3gpp", "aac", "ac3", "aif", "aifc", "aiff", "amr", "ape", "asf", "au", "avi", "avr",
    "awb", "bwf", "caf", "ds2", "dss", "flac", "flv", "gsm", "ircam", "m4a", "m4b", "m4r", "m4v", "mka",
    "mkv", "mov", "mp2", "mp3", "mp4", "mpeg", "mpg", "mpga", "nist", "oga", "ogg", "ogv", "opus", "paf",
    "qta", "rf64", "sf", "shn", "snd", "sph", "spx", "svx", "tta", "voc", "vox", "w64", "wav", "wave", "weba",
    "webm", "wma", "wmv", "wv", "wv1", "wv2", "wve",
})  # fmt: skip

# Programs that write to a pipe cannot know the length, and declare 2 GiB or 4 GiB or thereabouts.
PLACEHOLDER_BYTES = 0x7F000000

_HEAD_BYTES = 1024
# PCM, Microsoft ADPCM, float, A-law, µ-law, IMA ADPCM, GSM, G.721 and "extensible".
_WAVE_CODECS_OF_LIBSNDFILE = {0x1, 0x2, 0x3, 0x6, 0x7, 0x11, 0x31, 0x40, 0xFFFE}
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_OPUS_HEAD = re.compile(rb"OpusHead.{4}(.{4})", re.DOTALL)
# The samples in a frame, by the packet's configuration: SILK, hybrid, then CELT.
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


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


class Header(NamedTuple):
    """What an audio file's header says: its sample rate in Hz, channels and encoding."""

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
    # No channel was named, and another channel holds different speech.
    several_speak: bool = False


@dataclass(frozen=True)
class FFmpeg:
    """The demuxer and options with which FFmpeg must read a file.

    Left to guess, it would follow a playlist.
    """

    demuxer: str
    options: Mapping[str, str] = field(default_factory=dict)


def suffix_of(name: str) -> str:
    """Return a name's extension in lower case and without the dot, or "" if it has none."""
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot else ""


def is_audio(name: str) -> bool:
    """Return whether a file name has the extension of an audio or video format that can be read."""
    suffix = suffix_of(name)
    return suffix in HEADED_SUFFIXES or suffix in RAW_SUFFIXES


def decoder_for(file: BinaryIO, name: str) -> FFmpeg | None:
    """Choose a decoder from the file's first bytes: FFmpeg's settings, or None for libsndfile.

    Raise `BadAudio` if the file is empty, truncated or damaged.

    Leading ID3 tags are skipped. If the bytes match no known format, a `name` that ends in `.mp3` goes to
    FFmpeg, and any other to libsndfile.
    """
    size = file.seek(0, 2)
    start = 0
    while (head := _read_at(file, start, _HEAD_BYTES)).startswith(b"ID3") and len(head) > 10:
        start += 10 + sum((byte & 0x7F) << 7 * k for k, byte in enumerate(head[9:5:-1]))
    if not head:
        raise BadAudio("empty")
    for magic, choice in _FORMATS:
        if magic.match(head):
            try:
                return choice if isinstance(choice, FFmpeg) else choice(file, head, size - start)
            except (struct.error, IndexError):
                raise BadAudio("truncated: it ends inside a header") from None
    # An MP3 has no header, and one cut from a stream starts anywhere.
    return FFmpeg("mp3") if suffix_of(name) == "mp3" else None


def cut_short(present: int, declared: int, unit: str = "bytes") -> BadAudio:
    """Return the error for a file that holds less than its header declares."""
    return BadAudio(f"truncated: {present} of the {declared} {unit} that its header declares")


def _read_at(file: BinaryIO, position: int, count: int) -> bytes:
    """Read up to `count` bytes, starting at this position in the file."""
    file.seek(position)
    return file.read(count)


def _check_wave(file: BinaryIO, head: bytes, size: int) -> FFmpeg | None:
    """Check that a WAV file is not truncated, and return FFmpeg's settings, or None for libsndfile.

    FFmpeg is needed if the header understates the length, or if libsndfile lacks the codec.
    """
    position = 12
    long_length = None
    codec = 0
    while True:
        chunk = _read_at(file, position, 24)
        name, length = struct.unpack_from("<4sI", chunk)
        position += 8
        if name == b"data":
            break
        if name == b"fmt ":
            (codec,) = struct.unpack_from("<H", chunk, 8)
        elif name == b"ds64":
            (long_length,) = struct.unpack_from("<Q", chunk, 16)
        position += length + length % 2
        if position >= size:
            return None  # Some writers omit the pad byte. libsndfile copes, or reports the fault.
    declared = length if long_length is None else long_length
    present = size - position
    if declared >= max(present, PLACEHOLDER_BYTES) and not long_length:
        declared = present
    # Some recorders give the size of the whole file as that of the samples.
    if declared > present + position:
        raise cut_short(present, declared)
    # An interrupted recorder leaves 0 or an earlier length, with more samples where a chunk should be.
    if present > declared + (declared and _HEAD_BYTES) and not _is_chunk(file, position + declared, size):
        return FFmpeg("wav", {"ignore_length": "1"})
    return None if codec in _WAVE_CODECS_OF_LIBSNDFILE else FFmpeg("wav")


def _is_chunk(file: BinaryIO, position: int, size: int) -> bool:
    """Return whether a plausible RIFF chunk or a metadata tag starts at this position."""
    found = re.match(rb"\0?(?:ID3|TAG|APETAGEX|[\w ]{4}(.{4}))", _read_at(file, position, 9), re.DOTALL)
    return found is not None and int.from_bytes(found[1] or b"", "little") <= size - position


def _check_flac(file: BinaryIO, head: bytes, size: int) -> FFmpeg | None:
    """Return FFmpeg's settings if a FLAC file declares 0 samples, or else None for libsndfile.

    A file that was written to a pipe declares 0 samples, and libsndfile then fails at its end.
    """
    return None if int.from_bytes(head[21:26]) % 2**36 else FFmpeg("flac")


def _check_mpeg(file: BinaryIO, head: bytes, size: int) -> FFmpeg | None:
    """Check that an MP3 is not truncated, and return FFmpeg's settings, or None for libsndfile.

    libsndfile is used only if the Xing frame is right. It stops at the length in that frame, or else at a
    guess.
    """
    if not (xing := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f](.{8})", head[:64], re.DOTALL)):
        return FFmpeg("mp3")
    frames, declared = struct.unpack(">II", xing[1])
    if size < 0.99 * declared - _HEAD_BYTES:
        raise cut_short(size, declared)
    # A file that is longer than it says was joined from several.
    return None if frames and size < declared + _HEAD_BYTES else FFmpeg("mp3")


def _check_ogg(file: BinaryIO, head: bytes, size: int) -> FFmpeg | None:
    """Verify every page of an Ogg file, and return FFmpeg's settings, or None for libsndfile.

    Decoders would skip a damaged page and close up the hole. libsndfile is used only for a single, finished
    stream without gaps. A browser may never mark the last page.

    A page that is cut short, missing or corrupt raises `BadAudio`.
    """
    position = 0
    numbers = dict[int, int]()
    streams = 0
    ended = False
    opus = _OPUS_HEAD.search(head[:64])
    samples = 0
    continuous = True
    while (header := _read_at(file, position, 27)).startswith(b"OggS"):
        flags, granule, stream, number, checksum, count = struct.unpack("<5xBqIIIB", header)
        lacing = file.read(count)
        body = file.read(sum(lacing))
        if (position := position + 27 + count + sum(lacing)) > size:
            raise BadAudio("truncated: it ends inside an Ogg page")
        # A capture of a live stream jumps from its header pages to wherever the stream was.
        lost = not flags & 2 and numbers.get(stream, 0) > 1 and number != numbers[stream] + 1
        if lost or checksum != _ogg_checksum(header[:22] + bytes(4) + header[26:] + lacing + body):
            raise BadAudio(f"damaged: an Ogg page before byte {position} is missing or corrupt")
        numbers[stream] = number
        streams = streams + bool(flags & 2)
        ended = bool(flags & 4)
        if opus and granule:
            on_page = _opus_samples(lacing, body, continued=bool(flags & 1))
            # A stream may start at any time, which is no gap (RFC 7845, section 4.5).
            samples = samples + on_page if samples or ended else max(on_page, granule)
            continuous &= granule <= samples
    if not ended and position < size:
        raise BadAudio(f"damaged: no Ogg page starts at byte {position}")
    # libsndfile would take an unstated rate for 8 kHz.
    known = opus[1] != bytes(4) if opus else b"\x01vorbis" in head[:64]
    return None if streams == 1 and ended and continuous and known else FFmpeg("ogg")


def _ogg_checksum(page: bytes) -> int:
    """Return an Ogg page's CRC-32. It is zlib's with the bits in the other order, and no inversion."""
    mirrored = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_MIRRORED))


def _opus_samples(lacing: bytes, body: bytes, continued: bool) -> int:
    """Count the samples, at 48 kHz, in the Opus packets that start on an Ogg page (RFC 6716, section 3.1)."""
    total = position = 0
    for size in lacing:
        if size and not continued:
            kind = body[position]
            frames = body[position + 1] & 63 if kind & 3 == 3 else 2 if kind & 3 else 1
            total += frames * _OPUS_FRAMES[kind >> 3]
        position = position + size
        continued = size == 255
    return total


def opus_rate(header: bytes) -> int:
    """Return the rate in Hz at which to decode an Opus stream with this header.

    It is the lowest Opus rate at or above the original's, as libsndfile and Lhotse choose.

    If the header states no rate, it is 48000.
    """
    stated = _OPUS_HEAD.match(header)
    original = int.from_bytes(stated[1], "little") if stated else 0
    return next((rate for rate in (8000, 12000, 16000, 24000) if 0 < original <= rate), 48000)


def _check_mp4(file: BinaryIO, head: bytes, size: int) -> FFmpeg:
    """Check that an MP4 file is not truncated and has its index, and return FFmpeg's settings."""
    position = 0
    boxes = set()
    while position + 8 <= size:
        length, name, long_length = struct.unpack(">I4sQ", _read_at(file, position, 16).ljust(16, b"\0"))
        length = long_length if length == 1 else length or size - position
        if not name.isalnum() or length < 8:
            break
        if position + length > size and name in (b"mdat", b"moov", b"moof"):
            raise cut_short(size, position + length)
        boxes.add(name)
        position += length
    if b"moov" not in boxes:
        raise BadAudio("truncated: the index that an MP4 recorder writes last is missing")
    return FFmpeg("mov")


def _check_matroska(file: BinaryIO, head: bytes, size: int) -> FFmpeg:
    """Check that a Matroska or WebM file is not truncated, and return FFmpeg's settings.

    A browser leaves the lengths of the outer elements unknown, so the elements inside them are checked.
    """
    position = 0
    while position < size and (element := _read_at(file, position, 12))[0]:
        name_bytes = 9 - element[0].bit_length()
        length_bytes = 9 - element[name_bytes].bit_length()
        unknown = 2 ** (7 * length_bytes) - 1
        length = int.from_bytes(element[name_bytes : name_bytes + length_bytes]) & unknown
        position += name_bytes + length_bytes + (length if length != unknown else 0)
    if position > size:
        raise cut_short(size, position)
    return FFmpeg("matroska")


def _check_asf(file: BinaryIO, head: bytes, size: int) -> FFmpeg:
    """Check that an ASF (WMA) file is as long as its header declares, and return FFmpeg's settings."""
    properties = re.search(rb"\xa1\xdc\xab\x8c.{36}(.{8})", head, re.DOTALL)
    if properties and size < (declared := int.from_bytes(properties[1], "little")):
        raise cut_short(size, declared)
    return FFmpeg("asf")


def _check_caf(file: BinaryIO, head: bytes, size: int) -> FFmpeg:
    """Check that a CAF file's chunks are complete, and return FFmpeg's settings."""
    position = 8
    while position + 12 <= size and (length := struct.unpack(">4xq", _read_at(file, position, 12))[0]) >= 0:
        position += 12 + length
    if position > size:
        raise cut_short(size, position)
    return FFmpeg("caf")


def _check_avi(file: BinaryIO, head: bytes, size: int) -> FFmpeg:
    """Check that an AVI file is as long as its header declares, and return FFmpeg's settings."""
    if size < (declared := int.from_bytes(head[4:8], "little")) < PLACEHOLDER_BYTES:
        raise cut_short(size, declared)
    return FFmpeg("avi")


# By the bytes that a file starts with: its demuxer, or a function of the file, those bytes and its size.
_TABLE: dict[bytes, FFmpeg | Callable[[BinaryIO, bytes, int], FFmpeg | None]] = {
    rb"(RIFF|RF64)....WAVE": _check_wave,
    rb"fLaC": _check_flac,
    rb"OggS": _check_ogg,
    rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xfd]": _check_mpeg,
    rb"\xff[\xf0\xf1\xf8\xf9]": FFmpeg("aac"),
    rb"....(ftyp|moov|mdat|wide)": _check_mp4,
    rb"\x1a\x45\xdf\xa3": _check_matroska,
    rb"#!AMR": FFmpeg("amr"),
    rb"NIST_1A.*embedded-shorten": FFmpeg("nistsphere"),
    rb"ajkg": FFmpeg("shn"),
    rb"\x30\x26\xb2\x75": _check_asf,
    rb"caff": _check_caf,
    rb"RIFF....AVI ": _check_avi,
    rb"\0\0\x01\xba": FFmpeg("mpeg"),
    rb"FLV\x01": FFmpeg("flv"),
    rb"\x0b\x77": FFmpeg("ac3"),
    rb"[\x02\x03]dss": FFmpeg("dss"),
    rb"wvpk": FFmpeg("wv"),
    rb"MAC ": FFmpeg("ape"),
    rb"TTA1": FFmpeg("tta"),
}
_FORMATS = [(re.compile(magic, re.DOTALL), choice) for magic, choice in _TABLE.items()]
