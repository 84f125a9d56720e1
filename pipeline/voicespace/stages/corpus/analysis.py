"""What a worker does with a batch of audio: read its headers, or turn it into MFCCs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics import audit
from voicespace.acoustics.arrays import Arrays, Integers
from voicespace.acoustics.mfcc import cepstra, mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.stages.shared.recordings import read_clips
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip, Recording


class Measured(NamedTuple):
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


def read_headers(clips: Sequence[Clip]) -> Arrays:
    """Each clip's `rate`, or the `reason` why it cannot be used."""
    headers = audio.probe_all(clips)
    return {
        "rate": np.array([0 if isinstance(header, BadAudio) else header.rate for header in headers]),
        "reason": np.array([str(header) if isinstance(header, BadAudio) else "" for header in headers]),
    }


def analyse(clips: Sequence[Clip], run: Integers, rate: int) -> Arrays:
    """The columns of `Measured`, the `reason` why a clip cannot be used, and the frames.

    The frames of the clips of one `run` lie end to end in `mfcc-RUN` and `is_speech-RUN`, so that a
    reader can load those that it needs and no more.
    """
    measured, reasons = [Measured()] * len(clips), [""] * len(clips)
    frames: dict[int, Arrays] = {}
    for k, recording in read_clips(clips, rate):
        try:
            if isinstance(recording, BadAudio):
                raise recording
            measured[k], frames[k] = _analyse_one(recording, rate)
        except BadAudio as error:
            reasons[k] = str(error)
    pieces: dict[str, list[np.ndarray]] = {}
    for k in sorted(frames):
        for name, values in frames[k].items():
            pieces.setdefault(f"{name}-{run[k]}", []).append(values)
    columns = zip(Measured._fields, zip(*measured, strict=True), strict=True)
    return {
        "reason": np.array(reasons),
        **{name: np.array(column) for name, column in columns},
        **{name: np.concatenate(values) for name, values in pieces.items()},
    }


def _analyse_one(recording: Recording, rate: int) -> tuple[Measured, Arrays]:
    if not len(power := mel_power(recording.samples, rate)):
        raise BadAudio("shorter than a frame")
    speech = detect_speech(power)
    measured = Measured(
        len(power),
        int(np.count_nonzero(speech.mask)),
        speech.snr,
        recording.channel,
        recording.seconds,
        recording.several_speak,
        recording.share_at_peak,
        recording.fingerprint,
        audit.measure(power, speech.mask),
    )
    return measured, {"mfcc": cepstra(power), "is_speech": speech.mask}
