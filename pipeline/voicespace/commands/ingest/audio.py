"""Hash a corpus's audio files, and analyse batches of them on the workers."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics import speech as audit
from voicespace.acoustics import traits
from voicespace.acoustics.arrays import Arrays, Floats, Integers
from voicespace.acoustics.mfcc import cepstra, frame_count
from voicespace.acoustics.speech import detect_speech
from voicespace.commands.ingest.options import LOWEST_RATE
from voicespace.data.audio import read_all_again, read_clips
from voicespace.engine import cluster
from voicespace.engine.building import batches
from voicestore import snapshots
from voicestore.archives import BadMember
from voicestore.errors import StaleResult
from voicestore.files import (
    REQUESTS_AT_ONCE,
    content_hash,
    locate,
    map_files,
    open_bytes,
    stamps,
    write_plainly,
    zip_members,
)
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Raw, Recording, file_of, path_of
from voicestore.inputs.corpus import Listing
from voicestore.store.utterances import clips_of, content_hashes, files_of
from voicestore.store.watching import Files, Watched, hash_files, system_names

# Limits on the audio of one task.
_MOST_CLIPS = 500
_MOST_BYTES = 2**26
# A task may shrink to this fraction of those limits, so that a small corpus is shared among the workers.
_SMALLEST_TASK = 0.005
_HIGHEST_DEFAULT_RATE = 16000
_LONGEST_RUN = 64


@dataclass(frozen=True)
class AudioFiles:
    """The audio files of a corpus, with their content hashes.

    Attributes:
        folder: A folder that contains all the audio, with a final slash. It is the corpus's own folder if
            possible.
        seen: Each file's signature (size and modification time) and content hash.
    """

    folder: str
    seen: Files

    @classmethod
    def of(cls, corpus: Listing, earlier: Watched) -> "AudioFiles":
        """Hash the audio files of a corpus. Hashes in `earlier` are reused for unmodified files."""
        return cls(audio_folder(corpus), earlier.look_at(files_of(corpus.takes.path), hash_on_workers))

    def relative(self, paths: pd.Series) -> pd.Series:
        """Return these paths relative to `folder`.

        An absolute path outside a local `folder` is given with `..` steps. Any other outside path is
        unchanged.
        """
        inside = paths.str.startswith(self.folder)
        # An entry that was left out may name its listing, which lies elsewhere.
        others = [
            os.path.relpath(path, self.folder) if os.path.isabs(path) and os.path.isabs(self.folder) else path
            for path in paths[~inside]
        ]
        relative = paths.str.removeprefix(self.folder).str.replace(os.sep, "/")
        relative[~inside] = np.array(others, object)
        return relative

    def contents(self, paths: pd.Series) -> pd.Series:
        """Return each file's content hash, or "" if it is unreadable.

        If a file contains several recordings, the member's name is included.
        """
        return content_hashes(self.seen, paths)

    def batches(self, paths: pd.Series, *, by_size: bool = True) -> list[Integers]:
        """Divide the index of `paths` into batches, one for each task.

        The takes of one file stay together, so that it is read once. With `by_size`, batches are limited by
        bytes as well as by the number of takes.

        A batch has about `_MOST_CLIPS` takes at most, or 2000 without `by_size`. A file with more than
        `_MOST_CLIPS` takes may be divided. Each batch is sorted, and no paths give no batches.
        """
        if paths.empty:
            return []
        files = files_of(paths).sort_values(key=lambda each: pd.Series(each.factorize()[0]), kind="stable")
        position, remote = files.groupby(files).cumcount(), is_remote(files)
        # A remote file is downloaded whole, so it has one task, and its size always counts.
        may_cut = ((position == 0) | ((position % _MOST_CLIPS == 0) & ~remote)).to_numpy()
        by_size = by_size or bool(remote.any())
        work = np.full(len(files), 1 / (_MOST_CLIPS if by_size else 2000))
        if by_size:
            stated = self._look_up(files).stamp.str.replace("@.*", "", regex=True)
            work = np.maximum(work, ("0" + stated).astype(float) * may_cut / _MOST_BYTES)
        rows = files.index.to_numpy()
        least = _SMALLEST_TASK if by_size else 0.1
        return list(map(np.sort, batches(rows, 1, least=least, work=work, together=may_cut.cumsum())))

    def task(self, function: Callable[..., Arrays], takes: pd.DataFrame, *args: Any) -> Callable[[], Arrays]:
        """Return a task that calls `function(takes, *args)`, and verifies that it read the hashed audio."""
        return partial(_call_and_verify, function, takes, args, self.seen.only(files_of(takes.path)))

    def first_changed(self, paths: pd.Series) -> StaleResult | None:
        """Return an error that names the first file modified since it was hashed, or None.

        Only the files of `paths` are checked, by size and modification time. The error is not raised.
        """
        files = files_of(paths).drop_duplicates()
        with snapshots.using(None):
            changed = files[self._look_up(files).stamp != stamps(system_names(files))]
        if len(changed):
            return StaleResult(
                f"{changed.iloc[0]} changed while it was being read. Run `voicespace ingest` again."
            )
        return None

    def _look_up(self, files: pd.Series) -> pd.DataFrame:
        """Return the recorded signature and hash of each file, or blanks for an unknown file."""
        return self.seen.table.reindex(files, fill_value="").set_axis(files.index)


def audio_folder(corpus: Listing) -> str:
    """Return the folder that the corpus's roots share, or else one that contains all its audio."""
    folder = _shared_folder([str(root / "_") for root in corpus.roots.values()])
    paths = corpus.takes.path
    return folder if paths.str.startswith(folder).all() else _shared_folder([paths.min(), paths.max()])


def is_remote(paths: pd.Series) -> pd.Series:
    """Return which paths are in an object store."""
    return paths.str.contains("://", regex=False)


def hash_on_workers(paths: Sequence[str], signatures: Sequence[str]) -> list[str]:
    """Return the content hash of each file, computed in batches on the workers.

    A file that a worker sees with another signature may be an older copy, so it is hashed here.
    """
    tasks = batches(list(zip(paths, signatures, strict=True)), 5000, least=100)
    calls = [partial(_hash_same_files, batch) for batch in tasks]
    found = cluster.run("hashing", calls, needs=list(map(locate, paths[:1])))
    hashes = [each for batch in found for each in batch]
    own = iter(hash_files([path for path, content in zip(paths, hashes, strict=True) if not content]))
    return [content or next(own) for content in hashes]


def _hash_same_files(files: Sequence[tuple[str, str]]) -> list[str]:
    """Return the content hash of each file, or "" if it is local and lacks the signature given with it."""

    def hash_one(file: tuple[str, str]) -> str:
        path, signature = file
        return content_hash(path) if "://" in path or stamps([path]) == [signature] else ""

    return map_files(hash_one, files, files[0][0])


@contextmanager
def downloaded(takes: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, str]]]:
    """Download the takes' remote files to a temporary folder, many at once.

    Yields:
        The takes with the paths of the copies, and the name of each file's copy.
    """
    if not (remote := is_remote(takes.path)).any():
        yield takes, {}
        return
    with tempfile.TemporaryDirectory(prefix="voicespace-") as folder:
        names = system_names(files_of(takes.path[remote]).drop_duplicates())
        # The end of a name is kept, because it tells the format.
        endings = (re.sub(r"[^A-Za-z0-9.]", "_", name[-20:]) for name in names)
        copies = dict(zip(names, (f"{folder}/{k}-{end}" for k, end in enumerate(endings)), strict=True))

        members = zip_members(names)

        def download(name: str) -> None:
            place = locate(name)
            with suppress(FileNotFoundError, BadMember):
                if name in members:
                    with open_bytes(name) as member:
                        write_plainly(Path(copies[name]), member)
                else:
                    place.fs.get_file(place.path, copies[name])

        # One call needs no threads, but stops at a missing file. The files are then downloaded singly.
        done = set()
        with suppress(FileNotFoundError):
            if plain := [name for name in names if name.startswith("s3://") and name not in members]:
                locate(plain[0]).fs.get(plain, [copies[name] for name in plain], batch_size=REQUESTS_AT_ONCE)
                done = set(plain)
        map_files(download, [name for name in names if name not in done], names[0])
        places = map(file_of, takes.path.tolist())
        yield takes.assign(path=[path_of(copies.get(file, file), cell) for file, cell in places]), copies


def _call_and_verify(
    function: Callable[..., Arrays], takes: pd.DataFrame, args: tuple[Any, ...], hashed: Files
) -> Arrays:
    """Return `function(takes, *args)`, unless the files that it read differ from those that were hashed."""
    with downloaded(takes) as (local, copies):
        arrays = function(local, *args)
        hashed.verify(copies)
    return arrays


def _shared_folder(files: Sequence[str]) -> str:
    """Return the deepest folder that contains all these files, with its final slash.

    `os.path.commonpath` is not used, because it would corrupt an s3:// address.
    """
    start = os.path.commonprefix(list(files))  # noqa: RUF071
    return start[: max(start.rfind("/"), start.rfind(os.sep)) + 1]


_GROUP_SAMPLES = 2**18


class TakeAnalysis(NamedTuple):
    """The variables of `features` for one take that depend only on its audio."""

    frame_count: int = 0
    speech_frames: int = 0
    snr: float = np.nan
    audio_channel: int = 0
    audio_seconds: float = np.nan
    several_speak: bool = False
    share_at_peak: float = np.nan
    fingerprint: str = ""
    spectrum: audit.Measures = audit.Measures()


def read_headers(takes: pd.DataFrame, raw: Raw | None) -> Arrays:
    """Read each take's file header, and return `audio_rate`, `audio_access` and `reason`.

    `reason` says why a take cannot be used, and is "" if it can.

    `audio_access` is "" for a file with several channels. An unreadable take has a rate of 0. `raw` is the
    format of files with no header.
    """
    headers = audio.probe_all(clips_of(takes, raw))
    read = [audio.Header(0, 0) if isinstance(header, BadAudio) else header for header in headers]
    return {
        "audio_rate": np.array([header.rate for header in read]),
        "audio_access": np.array([header.access if header.channels == 1 else "" for header in read]),
        "reason": np.array([str(header) if isinstance(header, BadAudio) else "" for header in headers]),
    }


def analysis_rate(rates: Integers) -> int:
    """Return the highest sample rate that 95% of the files reach, limited to 4 to 16 kHz.

    A higher rate would need upsampling, and upsampled files would look like unusual voices.
    With no files, the rate is 16 kHz.
    """
    reached = np.sort(rates)[len(rates) // 20] if len(rates) else _HIGHEST_DEFAULT_RATE
    return int(np.clip(reached, LOWEST_RATE, _HIGHEST_DEFAULT_RATE))


def runs_of(batch: Integers) -> Integers:
    """Number the runs of takes that follow one another in the corpus, up to a length that loads quickly."""
    return np.cumsum((np.diff(batch, prepend=batch[0]) > 1) | (batch % _LONGEST_RUN == 0), dtype=np.int64)


def analyse(
    takes: pd.DataFrame, raw: Raw | None, rate: int, measures: Sequence[str], run: Integers
) -> Arrays:
    """Decode a batch of takes at `rate` Hz, and compute their MFCCs, speech masks and measures.

    A take that cannot be decoded, or is shorter than a frame, has no frames and NaN measures.

    Returns:
        The fields of `TakeAnalysis`, `measures` of shape (takes, measures), and the `reason` why each take
        cannot be used, or "". The frames of the takes with the same `run` number are concatenated in
        `mfcc-RUN` and `is_speech-RUN`, so that a reader can load only the runs that it needs.
    """
    analysed = [TakeAnalysis()] * len(takes)
    reasons = [""] * len(takes)
    values = np.full((len(takes), len(measures)), np.nan)
    frames: dict[int, Arrays] = {}
    for group in _group_recordings(read_clips(clips_of(takes, raw), rate)):
        usable = {}
        for k, recording in group.items():
            if isinstance(recording, BadAudio):
                reasons[k] = str(recording)
            elif not frame_count(len(recording.samples), rate):
                reasons[k] = "shorter than a frame"
            else:
                usable[k] = recording
        signals = [traits.Signal(recording.samples, rate) for recording in usable.values()]
        for (k, recording), signal in zip(usable.items(), signals, strict=True):
            analysed[k], frames[k] = _analyse_one(recording, signal)
        values[list(usable)] = _compute_measures(signals, measures)
    pieces: dict[str, list[np.ndarray]] = {}
    for k in sorted(frames):
        for name, each in frames[k].items():
            pieces.setdefault(f"{name}-{run[k]}", []).append(each)
    columns = zip(TakeAnalysis._fields, zip(*analysed, strict=True), strict=True)
    return {
        "reason": np.array(reasons),
        "measures": values,
        **{name: np.array(column) for name, column in columns},
        **{name: np.concatenate(each) for name, each in pieces.items()},
    }


def measure(takes: pd.DataFrame, raw: Raw | None, rate: int, measures: Sequence[str]) -> Arrays:
    """Decode takes that were analysed before, and return only `measures`, of shape (takes, measures).

    `measures` names functions of `traits`, which are applied at `rate` Hz. A take that fails to decode is
    read once more, and a second failure raises an error.
    """
    clips = clips_of(takes, raw)
    values = np.empty((len(takes), len(measures)))
    for k, samples in read_all_again(clips, rate):
        values[[k]] = _compute_measures([traits.Signal(samples, rate)], measures)
    return {"measures": values}


def _group_recordings(
    read: Iterable[tuple[int, Recording | BadAudio]],
) -> Iterator[dict[int, Recording | BadAudio]]:
    """Yield the decoded recordings in groups of about `_GROUP_SAMPLES` samples, keyed by index.

    Short takes go through each step together, so that the step's code stays in the processor's cache.
    """
    group = {}
    samples = 0
    for k, recording in read:
        group[k] = recording
        samples += 0 if isinstance(recording, BadAudio) else len(recording.samples)
        if samples >= _GROUP_SAMPLES:
            yield group
            group = {}
            samples = 0
    yield group


def _compute_measures(signals: Sequence[traits.Signal], measures: Sequence[str]) -> Floats:
    """Apply the named functions of `traits` to each signal. The result has shape (signals, measures)."""
    values = [list(map(getattr(traits, name), signals)) for name in measures]
    return np.reshape(values, (len(measures), len(signals))).T


def _analyse_one(recording: Recording, signal: traits.Signal) -> tuple[TakeAnalysis, Arrays]:
    """Return one recording's summary values, and its `mfcc` and `is_speech` frames.

    The first item is a `TakeAnalysis`. The second holds both arrays by name, each with a row for every frame.
    """
    speech = detect_speech(signal.power).mask
    analysed = TakeAnalysis(
        len(speech),
        int(np.count_nonzero(speech)),
        traits.snr(signal),
        recording.channel,
        recording.seconds,
        recording.several_speak,
        recording.share_at_peak,
        recording.fingerprint,
        audit.measure(signal.power, speech),
    )
    return analysed, {"mfcc": cepstra(signal.power), "is_speech": speech}
