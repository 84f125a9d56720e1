"""Read the samples of a clip, from a disk or an object store.

A recording's *path* is text that can be stored and printed. It differs from its file's name in two cases:
`train.parquet#audio[17]` is row 17 of the column `audio`, and a byte of a name that is not UTF-8
stands as a private-use character.
"""

import io
import math
import re
import sys
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, BinaryIO, Literal, TypeVar, cast

import numpy as np
import soundfile
import soxr
import xxhash

from voicestore.archives import IN_ZIP, BadMember
from voicestore.errors import StoreError
from voicestore.files import REQUESTS_AT_ONCE, locate, open_bytes, zip_members
from voicestore.inputs.audio.decoders import Sound, is_headerless, open_decoder
from voicestore.inputs.audio.formats import (
    MAX_SECONDS,
    Access,
    AudioFile,
    BadAudio,
    Clip,
    Header,
    Recording,
    Samples,
)

_STORED = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_RESTORED = {stored: surrogate for surrogate, stored in _STORED.items()}
_IN_PARQUET = re.compile(r"(.+\.parquet)#([^#/]+\[\d+\])", re.IGNORECASE)

# A remote file is fetched in one request if most of it is wanted and it is no larger than this.
_WHOLE_BYTES = 2**28
# Remote files up to this size are downloaded before the decoder reaches them.
_AHEAD_BYTES = 2**22
_BLOCK_BYTES = 2**19
_BLOCKS_KEPT = 128

_T = TypeVar("_T")
# Each clip's index in the list that was given, with its result.
_Results = Iterator[tuple[int, _T | BadAudio]]
# Receives a clip's index and its next block of samples.
_Sink = Callable[[int, Samples], object]

# If no channel is named, all are held in memory. With more channels than this, the length limit shrinks.
_CHANNELS_HELD = 4
# In seconds. Decoders of MP3 differ by a few frames of padding.
_SAME_LENGTH = 0.1
_CUT = "cut it into segments"

# If this is set, it collects the path of each local audio file that is opened, even in vain.
local_files_opened: ContextVar[set[str] | None] = ContextVar("local_files_opened", default=None)


def path_of(file: str, member: str = "") -> str:
    """Convert a system file name to a path that can be stored, with `#member` for a Parquet cell.

    Bytes that are not UTF-8 become private-use characters. `file_of` is the inverse.
    """
    path = file if file.isascii() else file.translate(_STORED)
    return f"{path}#{member}" if member else path


def file_of(path: str) -> tuple[str, str]:
    """Split a stored path into the system's file name and the Parquet cell, which is "" for a plain file."""
    file = path if path.isascii() else path.translate(_RESTORED)
    match = _IN_PARQUET.fullmatch(file) if file.endswith("]") else None
    return (match[1], match[2]) if match else (file, "")


@contextmanager
def open_file(file: str, *, whole: bool) -> Iterator[BinaryIO]:
    """Open a local or remote file for reading and seeking. Raise `BadAudio` if it is missing or forbidden.

    `whole` says that most of the file will be read, so that a remote file may be fetched in one request.
    """
    try:
        if (is_member := bool(zip_members([file]))) or "://" not in file:
            if (names := local_files_opened.get()) is not None:
                names.add(path_of(file))
            with open_bytes(file) if is_member else open(file, "rb") as local:
                yield cast(BinaryIO, local)
            return
        place = locate(file)
        # Left to itself, s3fs reads 50 MiB ahead of every seek.
        cache = {"cache_type": "blockcache", "cache_options": {"maxblocks": _BLOCKS_KEPT}}
        with place.fs.open(place.path, "rb", block_size=_BLOCK_BYTES, **cache) as remote:
            fetch_all = whole and remote.size <= _WHOLE_BYTES
            if fetch_all:
                yield io.BytesIO(place.fs.cat_file(place.path))
            else:
                with _keeping_failures(remote):
                    yield remote
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise BadAudio("unreadable: no such file") from None
    except BadMember:
        raise BadAudio("unreadable: damaged in its zip file") from None
    except PermissionError:
        raise BadAudio("unreadable: permission denied") from None


@contextmanager
def _keeping_failures(file: Any) -> Iterator[None]:
    """Raise a store's failure to give a file's bytes at the end of the block.

    A decoder would hide the failure, and call the recording truncated.
    """
    read, failures = file.read, list[StoreError]()

    def read_or_end(length: int = -1) -> Any:
        try:
            return b"" if failures else read(length)
        except StoreError as error:
            failures.append(error)
            return b""

    file.read = read_or_end
    try:
        yield
    finally:
        del file.read
        if failures:
            raise failures[0]


def row_of(member: str) -> tuple[str, int]:
    """Parse the name of a Parquet cell, such as `audio[17]`, into its column and row."""
    column, _, row = member.removesuffix("]").rpartition("[")
    return column, int(row or 0)


def parquet_cells(file: BinaryIO) -> Callable[[str], BinaryIO]:
    """Open a Parquet file, and return a function that opens the audio in a named cell as a file.

    Ask for cells in the order of their rows, since only one row group is cached.
    """
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadAudio(f"unreadable: not Parquet ({error})") from None
    firsts = [0, *accumulate(table.metadata.row_group(k).num_rows for k in range(table.num_row_groups))]

    @lru_cache(maxsize=1)
    def cells(column: str, group: int) -> Any:
        """Read one column of one row group."""
        return table.read_row_group(group, [column], use_threads=False)[column]

    def audio(member: str) -> BinaryIO:
        """Return the bytes in a cell as an open file."""
        column, row = row_of(member)
        group = bisect_right(firsts, row) - 1
        try:
            cell = cells(column, group)[row - firsts[group]].as_py()
        except (pyarrow.ArrowException, OSError, LookupError) as error:
            raise BadAudio(f"unreadable: the Parquet file has no cell {member} ({error})") from None
        return io.BytesIO((cell.get("bytes") if isinstance(cell, dict) else cell) or b"")

    return audio


def probe(clip: Clip) -> Header:
    """Return the header of a clip's file, with its rate and number of channels, or raise `BadAudio`.

    A clip that runs to the end of its file is also refused if it is declared to be over `MAX_SECONDS` long.
    """
    (header,) = probe_all([clip])
    if isinstance(header, BadAudio):
        raise header
    return header


def probe_all(clips: Sequence[Clip]) -> list[Header | BadAudio]:
    """Return the header of each clip's file, or the error that it gives. Each file is opened once.

    A clip that runs to the end of its file is refused if the declared length is over the limit.

    The limit is `MAX_SECONDS`, counted from the clip's start. Results are in the order of `clips`.
    """

    def headers(sound: Sound, indices: list[int]) -> _Results[Header]:
        """Yield the index and the header, or error, of each clip in one sound."""
        for k in indices:
            if (sound.length or 0) / sound.rate - clips[k].start > MAX_SECONDS and math.isnan(clips[k].end):
                yield k, _too_long(MAX_SECONDS, _CUT)
            else:
                yield k, Header(sound.rate, sound.channels, sound.encoding, _access(clips[k], sound))

    found = dict(_by_file(clips, headers, decoding=False))
    return [found[k] for k in range(len(clips))]


def describe_all(clips: Sequence[Clip], seconds: Sequence[float]) -> list[AudioFile | BadAudio]:
    """Return the rate, channels, length and means of access of each clip's whole file, or its error.

    Args:
        seconds: Each file's length where it is known, or NaN. A file is decoded, a block at a time, only
            if its length cannot be had otherwise, or if it may have gaps.
    """

    def files(sound: Sound, indices: list[int]) -> _Results[AudioFile]:
        """Yield the index of each clip in one sound, with the description of the file."""
        known = 0 if sound.is_timed or math.isnan(own := seconds[indices[0]]) else round(own * sound.rate)
        samples = sound.length or known or sum(map(len, sound.blocks(0, sys.maxsize)))
        access = _access(clip := clips[indices[0]], sound) or (
            "repaired" if sound.is_repaired or _is_misread(clip, samples / sound.rate) else "ffmpeg"
        )
        yield from ((k, AudioFile(sound.rate, sound.channels, samples, access)) for k in indices)

    found = dict(_by_file(clips, files, decoding=False))
    return [found[k] for k in range(len(clips))]


def _access(clip: Clip, sound: Sound) -> Access | Literal[""]:
    """Return what another program needs to read this sound, such as `wav` or `libsndfile`.

    Return "" for a file that FFmpeg decodes, since it may yet prove to need repair.

    Headerless audio and audio inside Parquet are `embedded`. Only a mono 16-bit WAV with a correct header is
    `wav`.
    """
    if is_headerless(clip) or file_of(clip.path)[1]:
        return "embedded"
    return "wav" if sound.is_plain_wav else "libsndfile" if sound.encoding else ""


def _is_misread(clip: Clip, seconds: float) -> bool:
    """Return whether libsndfile, which most programs try first, finds a length other than `seconds`.

    The lengths must differ by over `_SAME_LENGTH` seconds. A file that libsndfile cannot open gives False.
    """
    try:
        with open_file(file_of(clip.path)[0], whole=False) as file, soundfile.SoundFile(file) as sound:
            return bool(abs(sound.frames / sound.samplerate - seconds) > _SAME_LENGTH)
    except soundfile.LibsndfileError:
        return False


def stated_seconds(path: str) -> float | None:
    """Return the duration in seconds that a file's header declares, or None if it is unknown.

    This is reliable enough only for telling units of time apart.
    """

    def length(sound: Sound, indices: list[int]) -> _Results[float | None]:
        yield 0, sound.length and sound.length / sound.rate

    ((_, seconds),) = _by_file([Clip(path)], length, decoding=False)
    return None if isinstance(seconds, BadAudio) else seconds


def read_channels(
    clips: Sequence[Clip], rate: int, longest: float = MAX_SECONDS, sink: _Sink | None = None
) -> _Results[list[Recording]]:
    """Decode clips at the given rate, in whatever order is cheapest.

    With a `sink`, the samples go to it as they are decoded, and the recordings hold none. Each clip must then
    name its channel.

    Yields:
        A clip's index, with its channel (or, if it names none, every channel that is not digitally
        silent), or with the reason why it cannot be used. One over `longest` seconds cannot.
    """

    def recordings(sound: Sound, indices: list[int]) -> _Results[list[Recording]]:
        """Yield the index and the decoded channels, or error, of each clip in one sound."""
        spans = []
        for k in indices:
            try:
                spans.append(_Span(k, clips[k], sound, rate, longest, sink))
            except BadAudio as error:
                yield k, error
        if sound.length is None:
            yield from _fill_spans(spans, sound, 0)
        else:
            for span in spans:
                yield from _fill_spans([span], sound, span.first)

    return _by_file(clips, recordings, decoding=True)


def _too_long(seconds: float, cure: str) -> BadAudio:
    """Return the error for a clip that is longer than the limit `seconds`, with advice on what to do."""
    return BadAudio(f"over the limit: longer than {seconds / 60:.0f} minutes; {cure}")


def _by_file(
    clips: Sequence[Clip], use: Callable[[Sound, list[int]], _Results[_T]], *, decoding: bool
) -> _Results[_T]:
    """Open each clip's file once, and yield the results of `use(sound, indices of its clips)`.

    If a file cannot be read, its error is yielded for each of its clips. `decoding` says that samples will be
    read.
    """
    files: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
    for k, clip in enumerate(clips):
        name, member = file_of(clip.path)
        files[name].setdefault(member, []).append(k)
    downloads = _download_ahead(list(files), _AHEAD_BYTES if decoding else _BLOCK_BYTES)
    for (name, members), data in zip(files.items(), downloads, strict=True):
        own = members.get("", [])
        whole = decoding and (len(own) > 1 or any(math.isnan(clips[k].end) for k in own))
        try:
            with open_file(name, whole=whole) if data is None else io.BytesIO(data) as file:
                cell = (lambda member: file) if own else parquet_cells(file)
                for member in sorted(members, key=row_of):
                    try:
                        with open_decoder(cell(member), clips[members[member][0]]) as sound:
                            yield from use(sound, members[member])
                    except BadAudio as error:
                        yield from ((k, error) for k in members[member])
        except BadAudio as error:
            yield from ((k, error) for indices in members.values() for k in indices)


def _download_ahead(names: Sequence[str], most_bytes: int) -> Iterator[bytes | None]:
    """Yield the bytes of each small remote file, and None for the others. Many are downloaded at once."""
    for first in range(0, len(names), REQUESTS_AT_ONCE):
        batch = names[first : first + REQUESTS_AT_ONCE]
        found = {}
        if remote := [name for name in batch if "://" in name and len(names) > 1 and not IN_ZIP.search(name)]:
            # A range spares a request for the size. After a failure, `open_file` tries again and says why.
            answers = locate(remote[0]).fs.cat_ranges(remote, 0, most_bytes + 1, on_error="return")
            found = dict(zip(remote, answers, strict=True))
        for data in map(found.get, batch):
            yield data if isinstance(data, bytes) and len(data) <= most_bytes else None


def _fill_spans(spans: list["_Span"], sound: Sound, position: int) -> _Results[list[Recording]]:
    """Decode from sample `position` on, feed each block to its spans, and yield each span's result.

    Results are (clip index, recordings or error), in the order in which the spans finish. If decoding fails,
    every unfinished span gets that error.
    """
    waiting = deque(sorted(spans, key=lambda span: span.first))
    active: list[_Span] = []
    try:
        for block in sound.blocks(position, max(span.last for span in spans)) if spans else ():
            end = position + len(block)
            while waiting and waiting[0].first < end:
                active.append(waiting.popleft())
            for span in active:
                span.add(block[max(0, span.first - position) : span.last - position])
            yield from (span.result(end) for span in active if span.last <= end)
            active = [span for span in active if span.last > end]
            position = end
            if not active and not waiting:
                return
    except BadAudio as error:
        yield from ((span.index, error) for span in (*active, *waiting))
    else:
        yield from (span.result(position) for span in (*active, *waiting))


class _Span:
    """Collects the samples `first` to `last` of a sound, for one clip, as they are decoded."""

    def __init__(
        self, index: int, clip: Clip, sound: Sound, rate: int, longest: float, sink: _Sink | None
    ) -> None:
        if clip.channel is not None and clip.channel >= sound.channels:
            raise BadAudio(f"no channel {clip.channel}: it has {sound.channels}, counted from 0")
        wanted = range(sound.channels) if clip.channel is None else [clip.channel]
        self.index = index
        self._clip = clip
        self._rate = sound.rate
        self._longest = min(longest, _CHANNELS_HELD * MAX_SECONDS / len(wanted))
        self._cure = _CUT if self._longest == longest else "name its channel"
        self._which = f": channel {clip.channel}" if len(wanted) < sound.channels else ""
        self.first = round(clip.start * sound.rate)
        self.last = sys.maxsize if math.isnan(clip.end) else round(clip.end * sound.rate)
        if sound.length is not None:
            self._check(sound.length)
            self.last = min(self.last, sound.length)
        # One sample past the limit is enough to know.
        self.last = min(self.last, self.first + round(self._longest * sound.rate) + 1)
        receive = partial(sink, index) if sink else None
        self._channels = [_Channel(channel, sound.rate, rate, receive) for channel in wanted]

    def add(self, block: Samples) -> None:
        """Pass a block of shape (samples, channels) to each channel of the span."""
        for channel in self._channels if len(block) else ():
            channel.add(block)

    def result(self, reached: int) -> tuple[int, list[Recording] | BadAudio]:
        """Finish the span, and return its clip's index with a recording of each usable channel, or an error.

        `reached` is the sample up to which the sound was decoded.

        A channel is usable if its samples are finite and not constant. It is an error if no channel is, or if
        the span fails `_check`.
        """
        channels = self._channels
        self._channels = []
        try:
            self._check(reached, is_end=reached < self.last)
            if not (live := [channel for channel in channels if channel.is_finite and channel.moves]):
                if not all(channel.is_finite for channel in channels):
                    raise BadAudio("not finite: it holds NaN or infinite samples")
                raise BadAudio(f"digitally silent{self._which}")
        except BadAudio as error:
            return self.index, error
        return self.index, [channel.recording() for channel in live]

    def _check(self, length: int, is_end: bool = True) -> None:
        """Raise `BadAudio` if the span is empty, too long, or outside a sound of `length` samples.

        `is_end` says that `length` is the whole sound, and not just the part decoded so far.

        The span may end up to half a second after the sound.
        """
        # Segment times are often rounded up, so Kaldi too allows half a second.
        if is_end and length and (self.first >= length or self._clip.end > length / self._rate + 0.5):
            raise BadAudio(f"span outside the file: it lasts {length / self._rate:.2f} s")
        count = min(self.last, length) - self.first
        if count <= 0:
            raise BadAudio("empty")
        if count > round(self._longest * self._rate):
            raise _too_long(self._longest, self._cure)


class _Channel:
    """One channel of a span: resampled, hashed and measured a block at a time."""

    def __init__(
        self, channel: int, own_rate: int, rate: int, receive: Callable[[Samples], object] | None
    ) -> None:
        self._channel = channel
        self._own_rate = own_rate
        self._resampler = soxr.ResampleStream(own_rate, rate, 1) if own_rate != rate else None
        self._hash = xxhash.xxh3_128()
        self._pieces: list[Samples] = []
        self._receive = receive or self._pieces.append
        self._peaks: list[tuple[float, int]] = []
        self._count = 0
        self.is_finite = True
        self.moves = False

    def add(self, block: Samples) -> None:
        """Take this channel from a block of shape (samples, channels), and hash, measure and resample it.

        A block with NaN or a magnitude of 1e12 or more is dropped, and marks the channel as not finite.
        """
        samples = np.ascontiguousarray(block[:, self._channel])
        lowest, highest = float(samples.min()), float(samples.max())
        if not (peak := max(-lowest, highest)) < 1e12:
            self.is_finite = False
            return
        self.moves |= lowest < highest
        self._peaks.append((peak, int(np.count_nonzero(np.abs(samples) >= 0.999 * peak))))
        self._hash.update(samples.data)
        self._receive(self._resampler.resample_chunk(samples) if self._resampler else samples)
        self._count += len(samples)

    def recording(self) -> Recording:
        """Flush the resampler, and return the channel's samples and measurements as a `Recording`."""
        nothing = np.empty(0, np.float32)
        if self._resampler:
            self._receive(self._resampler.resample_chunk(nothing, last=True))
        pieces = self._pieces or [nothing]
        highest = max(self._peaks)[0]
        at_peak = sum(count for peak, count in self._peaks if peak >= 0.999 * highest)
        return Recording(
            samples=np.concatenate(pieces) if len(pieces) > 1 else pieces[0],
            share_at_peak=at_peak / self._count,
            fingerprint=self._hash.hexdigest(),
            channel=self._channel,
            own_rate=self._own_rate,
            seconds=self._count / self._own_rate,
        )
