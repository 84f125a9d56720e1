"""Measure written audio afresh, as a listener's tools would."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.conversion.scores import distortion


class Heard(NamedTuple):
    """c1 to c24 of each file's speech frames."""

    sentences: list[Floats]
    median_f0: float


def analysed(files: Iterable[Path]) -> Heard:
    sentences, pitches = [], []
    for samples, rate in map(soundfile.read, files):
        speech = np.flatnonzero(detect_speech(mel_power(samples, rate)).mask) + 1
        f0, mcep = world.analyse(samples, rate)
        sentences.append(mcep[speech, 1:])
        pitches.append(f0[f0 > 0])
    return Heard(sentences, float(np.median(np.concatenate(pitches))))


def mcd(a: Heard, b: Heard) -> float:
    return float(world.DECIBELS * distortion(a.sentences, b.sentences))
