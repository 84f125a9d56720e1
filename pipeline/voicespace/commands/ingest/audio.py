"""Hash a corpus's audio files, and analyse batches of them on the workers."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics import speech as audit
from voicespace.acoustics import traits
from voicespace.acoustics.arrays import Arrays, Floats, Integers
from voicespace.acoustics.mfcc import cepstra, frame_count
from voicespace.acoustics.speech import detect_speech
from voicespace.data.audio import read_again, read_clips
from voicespace.engine import cluster
from voicespace.engine.building import batches
from voicestore.errors import StaleResult
from voicestore.files import content_hash, locate, stamps
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Raw, Recording
from voicestore.inputs.corpus import Listing
from voicestore.store.utterances import clips_of, content_hashes, files_of
from voicestore.store.watching import Files, Watched, system_names

# A task's audio. A small corpus is cut finer, so that it is shared among the workers all the same.
_MOST_CLIPS, _MOST_BYTES, _FEWEST_TASKS = 500, 2**26, 16


@dataclass(frozen=True)
class AudioFiles:
    """`folder` holds all the audio, and ends in a slash: the corpus's own folder, if that does."""

    folder: str
    seen: Files

    @classmethod
    def of(cls, corpus: Listing, earlier: Watched) -> "AudioFiles":
        """Only the files that `earlier` does not have, or that were touched since, are read."""
        return cls(audio_folder(corpus), earlier.look_at(files_of(corpus.takes.path), hash_on_workers))

    def relative(self, paths: pd.Series) -> pd.Series:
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
        """The hash of each file, with the name of the member if it holds several. "" if it is unreadable."""
        return content_hashes(self.seen, paths)

    def batches(self, paths: pd.Series, *, by_size: bool = True) -> list[Integers]:
        """The index of `paths` in tasks. The takes of one file stay together, so that it is read once."""
        if paths.empty:
            return []
        files = files_of(paths).sort_values(key=lambda each: pd.Series(each.factorize()[0]), kind="stable")
        may_cut = (files.groupby(files).cumcount() % _MOST_CLIPS == 0).to_numpy()
        work = np.full(len(files), 1 / (_MOST_CLIPS if by_size else 2000))
        if by_size:
            sizes = ("0" + self._seen(files).stamp.str.replace("@.*", "", regex=True)).astype(float) * may_cut
            work = np.maximum(work, sizes / np.clip(sizes.sum() / _FEWEST_TASKS, 1, _MOST_BYTES))
        return [
            np.sort(rows) for rows in batches(files.index.to_numpy(), 1, work=work, together=may_cut.cumsum())
        ]

    def first_changed(self, paths: pd.Series) -> StaleResult | None:
        """The error to raise if the file of one of these was touched after it was hashed."""
        files = files_of(paths).drop_duplicates()
        if len(changed := files[self._seen(files).stamp != stamps(system_names(files))]):
            return StaleResult(
                f"{changed.iloc[0]} changed while it was being read. Run `voicespace ingest` again."
            )
        return None

    def _seen(self, files: pd.Series) -> pd.DataFrame:
        return self.seen.table.reindex(files, fill_value="").set_axis(files.index)


def audio_folder(corpus: Listing) -> str:
    folder, paths = _shared_folder([str(root / "_") for root in corpus.roots.values()]), corpus.takes.path
    return folder if paths.str.startswith(folder).all() else _shared_folder([paths.min(), paths.max()])


def hash_on_workers(paths: Sequence[str]) -> list[str]:
    calls = [partial(_hash_files, batch) for batch in batches(list(paths), 5000, least=100)]
    return [
        each for batch in cluster.run("hashing", calls, needs=list(map(locate, paths[:1]))) for each in batch
    ]


def _hash_files(paths: Sequence[str]) -> list[str]:
    return [content_hash(path) for path in paths]


def _shared_folder(files: Sequence[str]) -> str:
    """The deepest folder that holds all, with its final slash. `commonpath` would spoil an s3:// address."""
    start = os.path.commonprefix(list(files))  # noqa: RUF071
    return start[: max(start.rfind("/"), start.rfind(os.sep)) + 1]


_GROUP_SAMPLES = 2**18


class Analysed(NamedTuple):
    """One utterance, as the variables of `features` that follow from its audio alone."""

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
    """Each take's `audio_rate` and `audio_access`, or the `reason` why it cannot be used."""
    headers = audio.probe_all(clips_of(takes, raw))
    read = [audio.Header(0, 0) if isinstance(header, BadAudio) else header for header in headers]
    return {
        "audio_rate": np.array([header.rate for header in read]),
        "audio_access": np.array([header.access if header.channels == 1 else "" for header in read]),
        "reason": np.array([str(header) if isinstance(header, BadAudio) else "" for header in headers]),
    }


def analyse(
    takes: pd.DataFrame, raw: Raw | None, rate: int, measures: Sequence[str], run: Integers
) -> Arrays:
    """The columns of `Analysed`, the `measures`, the `reason` why a take cannot be used, and the frames.

    The frames of the takes of one `run` lie end to end in `mfcc-RUN` and `is_speech-RUN`, so that a
    reader can load those that it needs and no more.
    """
    analysed, reasons = [Analysed()] * len(takes), [""] * len(takes)
    values = np.full((len(takes), len(measures)), np.nan)
    frames: dict[int, Arrays] = {}
    for group in _groups(read_clips(clips_of(takes, raw), rate)):
        heard = {}
        for k, recording in group.items():
            if isinstance(recording, BadAudio):
                reasons[k] = str(recording)
            elif not frame_count(len(recording.samples), rate):
                reasons[k] = "shorter than a frame"
            else:
                heard[k] = recording
        signals = [traits.Signal(recording.samples, rate) for recording in heard.values()]
        for (k, recording), signal in zip(heard.items(), signals, strict=True):
            analysed[k], frames[k] = _analyse_one(recording, signal)
        values[list(heard)] = _measured(signals, measures)
    pieces: dict[str, list[np.ndarray]] = {}
    for k in sorted(frames):
        for name, each in frames[k].items():
            pieces.setdefault(f"{name}-{run[k]}", []).append(each)
    columns = zip(Analysed._fields, zip(*analysed, strict=True), strict=True)
    return {
        "reason": np.array(reasons),
        "measures": values,
        **{name: np.array(column) for name, column in columns},
        **{name: np.concatenate(each) for name, each in pieces.items()},
    }


def measure(takes: pd.DataFrame, raw: Raw | None, rate: int, measures: Sequence[str]) -> Arrays:
    """Only the `measures`, of takes that were analysed before."""
    clips, values = clips_of(takes, raw), np.empty((len(takes), len(measures)))
    for k, recording in read_clips(clips, rate):
        samples = read_again(clips[k], rate) if isinstance(recording, BadAudio) else recording.samples
        values[[k]] = _measured([traits.Signal(samples, rate)], measures)
    return {"measures": values}


def _groups(read: Iterable[tuple[int, Recording | BadAudio]]) -> Iterator[dict[int, Recording | BadAudio]]:
    """Short takes go through each step together, so that its code stays in the processor's cache."""
    group, samples = {}, 0
    for k, recording in read:
        group[k] = recording
        samples += 0 if isinstance(recording, BadAudio) else len(recording.samples)
        if samples >= _GROUP_SAMPLES:
            yield group
            group, samples = {}, 0
    yield group


def _measured(signals: Sequence[traits.Signal], measures: Sequence[str]) -> Floats:
    """Shape (signals, measures)."""
    values = [list(map(getattr(traits, name), signals)) for name in measures]
    return np.reshape(values, (len(measures), len(signals))).T


def _analyse_one(recording: Recording, signal: traits.Signal) -> tuple[Analysed, Arrays]:
    speech = detect_speech(signal.power).mask
    analysed = Analysed(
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
