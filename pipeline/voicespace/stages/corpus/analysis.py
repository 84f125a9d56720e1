"""What a worker does with a batch of takes: read their headers, or find their MFCCs and measures."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics import audit, traits
from voicespace.acoustics.arrays import Arrays, Floats, Integers
from voicespace.acoustics.mfcc import cepstra, frame_count
from voicespace.acoustics.speech import detect_speech
from voicespace.stages.shared.recordings import read_again, read_clips
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Raw, Recording
from voicestore.store.utterances import clips_of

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
