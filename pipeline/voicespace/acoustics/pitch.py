"""The range in which to look for a speaker's pitch, found from their speech."""

from typing import NamedTuple

import numpy as np
import scipy.fft
import soxr

from voicespace.acoustics.arrays import Floats

LOWEST, HIGHEST = 40.0, 1000.0

_RATE = 8000
# In samples: three periods of the lowest pitch, every 20 ms.
_WINDOW, _HOP, _FFT = 600, 160, 1024
_MOST_FRAMES, _FEWEST_VOICED = 500, 5
# In Hz. Mains hum and rumble lie below this band, and a deep voice has its harmonics within it.
_BAND = (90, 180, 1500, 2000)
_LEAST_PERIODIC = 0.5
# A multiple of the period repeats almost as well as the period, so each octave down costs this much.
_OCTAVE_COST = 0.05
_BELOW, _ABOVE = 0.65, 2.0


class PitchRange(NamedTuple):
    """In Hz. The defaults are WORLD's own, for audio with too little voicing to judge by."""

    floor: float = 71.0
    ceiling: float = 800.0


def pitch_range(samples: Floats, rate: int) -> PitchRange:
    """From well below the lower quartile of a rough pitch track, to an octave above its upper quartile."""
    pitches = _rough_pitches(soxr.resample(np.asarray(samples, np.float32), rate, _RATE))
    if len(pitches) < _FEWEST_VOICED:
        return PitchRange()
    low, high = np.percentile(pitches, [25, 75])
    return PitchRange(max(LOWEST, float(_BELOW * low)), min(HIGHEST, float(_ABOVE * high)))


def _rough_pitches(samples: Floats) -> Floats:
    """The pitch of the louder frames that are periodic, by autocorrelation (Boersma, 1993)."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _WINDOW // 2), _WINDOW)[::_HOP]
    frames = frames[:: -(-len(frames) // _MOST_FRAMES)]
    window = np.hanning(_WINDOW)
    band = np.interp(scipy.fft.rfftfreq(_FFT, 1 / _RATE), _BAND, [0, 1, 1, 0])
    products = scipy.fft.irfft(np.abs(scipy.fft.rfft(frames * window, _FFT) * band) ** 2)
    products = products[products[:, 0] > 0.03 * np.percentile(products[:, 0], 98)]
    lags = np.arange(round(_RATE / HIGHEST), round(_RATE / LOWEST) + 1)
    taper = scipy.fft.irfft(np.abs(scipy.fft.rfft(window, _FFT)) ** 2)
    periodic = products[:, lags] / products[:, :1] * (taper[0] / taper[lags])
    best = (periodic - _OCTAVE_COST * np.log2(lags)).argmax(axis=1)
    return np.asarray(_RATE / lags[best[periodic[np.arange(len(best)), best] > _LEAST_PERIODIC]])
