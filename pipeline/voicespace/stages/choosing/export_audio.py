"""The audio of an export: what each file is, and copies of the takes that cannot stay where they are."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import soundfile
from upath import UPath

from voicespace.engine import cluster
from voicespace.engine.batching import batches
from voicestore.errors import InputError
from voicestore.files import is_local, locate, walk
from voicestore.inputs import audio
from voicestore.inputs.audio import Access, AudioFile, BadAudio, Clip, Raw
from voicestore.outputs.exports import Copy, ExportFolder
from voicestore.outputs.manifests.base import plain, portable
from voicestore.outputs.writer import put
from voicestore.store.results import Result
from voicestore.store.utterances import CLIP, clips_of, raw_of

# Copies get the highest rate that all but this share of the takes reach.
_MOST_UPSAMPLED = 0.05
# In characters. File systems allow 255 bytes, and a character takes up to four.
_LONGEST_NAME = 60
# Audio is handled in blocks of this many bytes. A take that is longer waits in a temporary file.
_BLOCK_BYTES = 2**22
_FOUND = ["checksum", "samples"]


class AudioFormat(NamedTuple):
    """How copies are written. Without a rate, each keeps its own."""

    suffix: str
    rate: int | None
    bits: int = 16

    def __str__(self) -> str:
        return f"mono {self.bits}-bit {self.suffix.upper()} at {self.rate} Hz"


def common_encoding(
    takes: pd.DataFrame, features: Result, asked: AudioFormat, *, is_kaldi: bool
) -> AudioFormat:
    """One rate and depth for all the takes, which loses little and invents little. Kaldi reads 16 bits."""
    rate = asked.rate or int(takes.rate.quantile(_MOST_UPSAMPLED, "lower"))
    headers = (_describe(raw_of(features), False, takes.iloc[[k]]) for k in range(len(takes)))
    is_deep = not is_kaldi and all(
        h.encoding.item() in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE") for h in headers
    )
    return AudioFormat(asked.suffix, rate, 24 if is_deep else 16)


def in_place(
    takes: pd.DataFrame,
    features: Result,
    folder: ExportFolder,
    encoding: AudioFormat,
    reads: Collection[Access],
) -> tuple[pd.DataFrame, list[str]]:
    """As `copied`, but a take is copied only if its file is not of a kind that the format `reads`."""
    files = takes.assign(seconds=takes.duration.where((takes.start == 0) & takes.end.isna()))
    files = files[["path", "seconds", "rate", "access"]].drop_duplicates("path")
    # Of a mono file that is one take, `ingest` has recorded all there is to know.
    is_known = files.seconds.notna() & (files.access != "")
    known, others = files[is_known], files.loc[~is_known, ["path", "seconds"]]
    known = known.assign(channels=1, samples=(known.seconds * known.rate).round().astype(int))
    read = _in_tasks("headers", partial(_describe, raw_of(features), True), batches(others, 2000, least=1))
    found = pd.concat([each[list(AudioFile._fields)] for each in (known, read) if len(each)])
    takes = takes.drop(columns=["rate", "access"]).join(found.set_index(files.path[found.index]), on="path")
    # A listing may put an end a little past that of the file, which training tools refuse.
    last = np.fmin((takes.end * takes.rate).round(), takes.samples)
    takes = takes.assign(
        end=np.minimum(takes.end, takes.samples / takes.rate),
        duration=(last - (takes.start * takes.rate).round()) / takes.rate,
        file="",
    )
    copies, unused = copied(takes[~takes.access.isin(reads)], features, folder, encoding)
    return pd.concat([takes.drop(copies.index), copies]).sort_index(), unused


def copied(
    takes: pd.DataFrame, features: Result, folder: ExportFolder, encoding: AudioFormat
) -> tuple[pd.DataFrame, list[str]]:
    """Write each take as a mono file in its `folder`, unless an earlier export has.

    Returns:
        The takes as a `Manifest` has them, with each copy's `file` within the export and its `checksum`;
        and the copies of earlier exports that are now unused.
    """
    # Loaders pass over a name that starts with a dot.
    stems = portable(plain(each)[-_LONGEST_NAME:].lstrip(".") or "take" for each in takes.id.tolist())
    names = "audio/" + pd.Series(stems, takes.index, "str") + f".{encoding.suffix}"
    takes = takes.assign(
        file=(takes.folder + "/" + names).str.lstrip("/"),
        rate=encoding.rate or takes.rate,
        recording=takes.id,
    )
    found, unused = _write_missing(takes, raw_of(features), folder, encoding.bits)
    return takes.assign(
        path=f"{folder.root}/" + takes.file,
        channel=0,
        start=0.0,
        end=np.nan,
        duration=found.samples / takes.rate,
        channels=1,
        samples=found.samples,
        access="wav" if (encoding.suffix, encoding.bits) == ("wav", 16) else "libsndfile",
        checksum=found.checksum,
    ), unused


def _write_missing(
    takes: pd.DataFrame, raw: Raw | None, folder: ExportFolder, bits: int
) -> tuple[pd.DataFrame, list[str]]:
    """Nothing is written if a file that is in the way is not an unedited copy of ours."""
    root = folder.root
    wanted = (takes.fingerprint + f"-{bits}-" + takes.rate.astype("str")).set_axis(takes.file)
    others = sorted(set(filter(audio.is_audio, folder.earlier - folder.staying)) - set(takes.file))
    # The audio of a first export is not looked for file by file.
    there = set(walk(root)) if len(wanted) or others else set()
    files = pd.DataFrame({"file": [file for file in (*takes.file, *others) if file in there]})
    found = _in_tasks("earlier audio", partial(_inspect, root), batches(files, 500))
    found = found.set_axis(files.file)
    forced, going = replace(folder.writer, force=True), []
    for file, checksum in found.checksum.items():
        listed = folder.listed.get(str(file), Copy())
        is_ours = bool(listed.key) and listed.checksum in ("", checksum)
        if not is_ours or listed.key != wanted.get(file):
            (forced if is_ours else folder.writer).check(root / str(file))
            going.append(str(file))

    found = found.drop(going).reindex(takes.file).set_axis(takes.index)
    if len(todo := takes[found.checksum.isna()].sort_values("path", kind="stable")):
        for file in set(going) - set(others):
            (root / file).unlink()
        folder.announce({file: Copy(key) for file, key in zip(todo.file, wanted[todo.file], strict=True)})
        # The takes of one file stay together, so that it is decoded once.
        # A task has up to half an hour of audio, and a short take counts as 4 s.
        seconds = todo.duration.clip(4)
        needs = [locate(audio.file_of(todo.path.iloc[0])[0]), *[root] * is_local(root)]
        rows = todo[[*CLIP, "rate", "file"]]
        found.loc[todo.index] = _in_tasks(
            "audio",
            partial(_copy, root, raw, bits),
            batches(rows, 1800, least=1, work=seconds, together=rows.path),
            needs,
        )
    if len(takes):
        folder.announce(dict(zip(takes.file, map(Copy, wanted, found.checksum), strict=True)))
    return found.astype({"samples": np.int64}), sorted(set(going) & set(others))


def _in_tasks(
    step: str,
    work: Callable[[pd.DataFrame], pd.DataFrame],
    tasks: list[pd.DataFrame],
    needs: Collection[UPath] = (),
) -> pd.DataFrame:
    """Give `work` the rows of each task, and join the tables that come back."""
    calls = [partial(work, own) for own in tasks]
    done = cluster.run(f"export: {step}", calls, needs=list(needs))
    return pd.concat(done) if done else pd.DataFrame(columns=_FOUND)


def _describe(raw: Raw | None, whole: bool, files: pd.DataFrame) -> pd.DataFrame:
    """Each file's `AudioFile` or, unless `whole`, only its `Header`."""
    clips = [Clip(path, end=0.0, raw=raw) for path in files.path]
    found = audio.describe_all(clips, files.seconds.tolist()) if whole else audio.probe_all(clips)
    for clip, each in zip(clips, found, strict=True):
        if isinstance(each, BadAudio):
            raise _unusable(clip, each)
    return pd.DataFrame(found, files.index)


def _inspect(root: UPath, files: pd.DataFrame) -> pd.DataFrame:
    found = []
    for file in files.file:
        with (root / file).open("rb") as data:
            checksum, samples = _checksum(data), 0
            with suppress(soundfile.LibsndfileError):
                samples = soundfile.info(data).frames
        found.append((checksum, samples))
    return pd.DataFrame(found, files.index, _FOUND, object)


def _copy(root: UPath, raw: Raw | None, bits: int, takes: pd.DataFrame) -> pd.DataFrame:
    """Write each take's `file`, and return its checksum and number of samples."""
    found = {}
    # The system's temporary folder may be held in memory.
    temporary = partial(SpooledTemporaryFile, _BLOCK_BYTES, dir=str(root) if is_local(root) else None)
    for rate in takes.rate.unique().tolist():
        own = takes[takes.rate == rate]
        files = own.file.tolist()
        for k, floats in _decoded(clips_of(own, raw), rate, temporary):
            with temporary() as encoded:
                samples = _encode(floats, encoded, rate, files[k].rpartition(".")[2], bits)
                found[own.index[k]] = _checksum(encoded), samples
                put(root / files[k], encoded)
    return pd.DataFrame(list(found.values()), list(found), _FOUND, object)


def _decoded(
    clips: list[Clip], rate: int, temporary: Callable[[], IO[bytes]]
) -> Iterator[tuple[int, IO[bytes]]]:
    """Yield each clip's index, and a temporary file of its samples as 32-bit floats."""
    with ExitStack() as stack:
        files = defaultdict[int, IO[bytes]](lambda: stack.enter_context(temporary()))
        for k, read in audio.read_channels(clips, rate, sink=lambda k, block: files[k].write(block.data)):
            if isinstance(read, BadAudio):
                raise _unusable(clips[k], read)
            with files.pop(k) as file:
                yield k, file


def _encode(floats: IO[bytes], encoded: IO[bytes], rate: int, kind: str, bits: int) -> int:
    """Encode a file of 32-bit floats, and return the number of samples.

    Samples that had this depth stay exact. A decoder's overshoot is clipped, as by any other reader.
    """
    full_scale = 2 ** (bits - 1)
    peak = max((np.abs(block).max() for block in _blocks(floats)), default=0)
    # Some files of floats are on the scale of integers.
    scale = full_scale / (peak if peak > 2 else 1)
    with soundfile.SoundFile(encoded, "w", rate, 1, f"PCM_{bits}", format=kind) as sound:
        for block in _blocks(floats):
            rounded = np.rint(block * scale).clip(-full_scale, full_scale - 1)
            sound.write(rounded.astype(np.int32) << (32 - bits))
        return int(sound.frames)


def _blocks(floats: IO[bytes]) -> Iterator[np.ndarray]:
    floats.seek(0)
    while data := floats.read(_BLOCK_BYTES):
        yield np.frombuffer(data, np.float32)


def _checksum(file: IO[bytes]) -> str:
    """Return the SHA-256 of an open file, and rewind the file."""
    file.seek(0)
    hashed = hashlib.sha256()
    while data := file.read(_BLOCK_BYTES):
        hashed.update(data)
    file.seek(0)
    return hashed.hexdigest()


def _unusable(clip: Clip, error: BadAudio) -> InputError:
    return InputError(f"{clip.path}: {error}. Run `voicespace ingest` again, with its place if it has moved.")
