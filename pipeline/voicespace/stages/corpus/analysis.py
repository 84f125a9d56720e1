"""What a worker does with a batch of takes: read their headers, or find their MFCCs and measures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics import audit, traits
from voicespace.acoustics.arrays import Arrays, Integers
from voicespace.acoustics.mfcc import cepstra
from voicespace.acoustics.speech import detect_speech
from voicespace.stages.shared.recordings import read_again, read_clips
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Raw, Recording
from voicestore.store.utterances import clips_of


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
    """Each take's `rate`, or the `reason` why it cannot be used."""
    headers = audio.probe_all(clips_of(takes, raw))
    return {
        "rate": np.array([0 if isinstance(header, BadAudio) else header.rate for header in headers]),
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
    for k, recording in read_clips(clips_of(takes, raw), rate):
        if isinstance(recording, BadAudio):
            reasons[k] = str(recording)
        elif not len((signal := traits.Signal(recording.samples, rate)).power):
            reasons[k] = "shorter than a frame"
        else:
            analysed[k], frames[k] = _analyse_one(recording, signal)
            values[k] = _measured(signal, measures)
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
        values[k] = _measured(traits.Signal(samples, rate), measures)
    return {"measures": values}


def _measured(signal: traits.Signal, measures: Sequence[str]) -> list[float]:
    return [getattr(traits, name)(signal) for name in measures]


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
