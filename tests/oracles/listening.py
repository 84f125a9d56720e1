"""MCD and pitch of audio files by pyworld, SPTK and librosa alone, as papers measure them."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import librosa
import numpy as np
import soundfile

from voicespace.acoustics.arrays import Floats

with warnings.catch_warnings(action="ignore"):
    import pysptk
    import pyworld


class Heard(NamedTuple):
    """c1 to c24 and F0 of a file's frames, without its silences."""

    mcep: Floats
    f0: Floats


def listen(file: Path | str) -> Heard:
    """For clean speech at 16 kHz, in which a frame 40 dB under the loudest is silence."""
    samples, rate = soundfile.read(file)
    f0, times = pyworld.dio(samples, rate, frame_period=10)
    f0 = pyworld.stonemask(samples, f0, times, rate)
    power = pyworld.cheaptrick(samples, f0, times, rate)
    level = 10 * np.log10(power[:, 10:].sum(axis=1))
    loud = level > level.max() - 40
    return Heard(pysptk.sp2mc(power[loud], 24, 0.42)[:, 1:], f0[loud])


def mcd(a: Heard, b: Heard) -> float:
    rows, columns = librosa.sequence.dtw(a.mcep.T, b.mcep.T, weights_mul=np.array([2.0, 1.0, 1.0]))[1].T
    return float(
        np.mean(10 / np.log(10) * np.sqrt(2 * np.sum((a.mcep[rows] - b.mcep[columns]) ** 2, axis=1)))
    )


def median_f0(files: Iterable[Heard]) -> float:
    return float(np.median(np.concatenate([file.f0[file.f0 > 0] for file in files])))
