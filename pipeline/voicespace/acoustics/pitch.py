"""Pitch by autocorrelation (Boersma, 1993): rougher than WORLD's, but not misled by hum or a room."""

from typing import NamedTuple

import numpy as np
import scipy.fft
import soxr

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import runs

LOWEST, HIGHEST = 40.0, 1000.0

_RATE, _FFT, _BLOCK = 8000, 1024, 2048
# In Hz. Mains hum and rumble lie below this band, and a deep voice has its harmonics within it.
_BAND = (90, 180, 1500, 2000)
_LEAST_PERIODIC = 0.5
# A multiple of the period repeats almost as well as the period, so each octave down costs this much.
_OCTAVE_COST = 0.05
_BELOW, _ABOVE, _FEWEST_VOICED = 0.65, 2.0, 5
# A voice's log pitch moves less than this from frame to frame, for at least so many frames.
_LARGEST_STEP, _SHORTEST_RUN = 0.08, 3


class PitchRange(NamedTuple):
    """In Hz. The defaults are WORLD's own, for audio with too little voicing to judge by."""

    floor: float = 71.0
    ceiling: float = 800.0


def pitch_range(samples: Floats, rate: int) -> PitchRange:
    """From well below the lower quartile of the pitch, to an octave above its upper quartile."""
    f0 = _track(samples, rate, PitchRange(LOWEST, HIGHEST))
    if np.count_nonzero(f0) < _FEWEST_VOICED:
        return PitchRange()
    low, high = np.percentile(f0[f0 > 0], [25, 75])
    return PitchRange(max(LOWEST, float(_BELOW * low)), min(HIGHEST, float(_ABOVE * high)))


def steady_pitch(samples: Floats, rate: int, within: PitchRange, frames: int) -> Floats:
    """F0 in Hz at each multiple of 10 ms where it holds steady, and 0 elsewhere."""
    f0 = _track(samples, rate, within)[:frames]
    steps = np.abs(np.diff(np.log(np.maximum(f0, 1)), prepend=0))
    steady = np.zeros(frames)
    for start, end in zip(*runs(steps < _LARGEST_STEP), strict=True):
        if end - start >= _SHORTEST_RUN:
            steady[start:end] = f0[start:end]
    return steady


def _track(samples: Floats, rate: int, within: PitchRange) -> Floats:
    """F0 of each frame that is periodic and within 20 dB of the loudest; 0 elsewhere."""
    window = np.hanning(round(3 * _RATE / within.floor))
    padded = np.pad(soxr.resample(np.asarray(samples, np.float64), rate, _RATE), len(window) // 2 + 1)
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(window))[:: _RATE // FRAME_RATE]
    band = np.interp(scipy.fft.rfftfreq(_FFT, 1 / _RATE), _BAND, [0, 1, 1, 0])
    lags = np.arange(round(_RATE / within.ceiling), round(_RATE / within.floor) + 1)
    taper = _autocorrelation(window, np.ones(1))
    f0, power = np.empty((2, len(frames)))
    for block in (slice(first, first + _BLOCK) for first in range(0, len(frames), _BLOCK)):
        products = _autocorrelation(frames[block] * window, band)
        power[block] = products[:, 0]
        periodic = products[:, lags] / np.maximum(products[:, :1], 1e-300) * (taper[0] / taper[lags])
        best = (periodic - _OCTAVE_COST * np.log2(lags)).argmax(axis=1)
        f0[block] = _RATE / lags[best] * (periodic[np.arange(len(best)), best] > _LEAST_PERIODIC)
    return np.where(power > 0.01 * np.percentile(power, 99), f0, 0.0)


def _autocorrelation(frames: Floats, band: Floats) -> Floats:
    return np.asarray(scipy.fft.irfft(np.abs(scipy.fft.rfft(frames, _FFT) * band) ** 2))
