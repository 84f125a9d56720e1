"""Kaldi's log mel filterbank, which WeSpeaker's and 3D-Speaker's models take as their input."""

from typing import Literal

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats

RATE, BINS = 16000, 80

Family = Literal["wespeaker", "3d-speaker"]

_WINDOW, _HOP, _FFT = 400, 160, 512
_PRE_EMPHASIS, _LOWEST_HZ = 0.97, 20
# WeSpeaker gives Kaldi 16-bit samples and asks for a Hamming window. 3D-Speaker keeps Povey's, the default.
_WINDOWS = {"wespeaker": 2**15 * np.hamming(_WINDOW), "3d-speaker": np.hanning(_WINDOW) ** 0.85}


def _triangles() -> Floats:
    mels = np.log1p(np.fft.rfftfreq(_FFT, 1 / RATE) / 700)
    centres, step = np.linspace(np.log1p(_LOWEST_HZ / 700), mels[-1], BINS + 2, retstep=True)
    return np.asarray(np.maximum(1 - np.abs(mels[:, None] - centres[1:-1]) / step, 0), np.float32)


_TRIANGLES = _triangles()


def filterbank(samples: Floats, family: Family) -> Floats:
    """The log energies of samples at `RATE`, less their mean over time. Shape (frames, `BINS`)."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(np.float32), _WINDOW)[::_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(scipy.fft.rfft(frames * _WINDOWS[family].astype(np.float32), _FFT)) ** 2
    energies = np.log(np.maximum(power @ _TRIANGLES, np.finfo(np.float32).eps))
    return np.asarray(energies - energies.mean(axis=0))
