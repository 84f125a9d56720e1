"""The measures of one take, in units that a person knows.

Each is a function of a `Signal`, named as its variable in the schema of `measures`. It returns NaN where
there is too little speech to tell.
"""

from functools import cache

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats, Mask, kernel
from voicespace.acoustics.mfcc import FRAME_RATE, band_centres, mel_power
from voicespace.acoustics.pitch import voiced_pitch
from voicespace.acoustics.speech import activity

# Chosen on the speakers that benchmarks/traits.py sets aside for that. A syllable is a peak of the power
# in this band that stands so far above the dips beside it, and is not so far under the take's peak.
_VOWEL_HZ, _LEAST_DIP_DB, _WEAKEST_VOWEL_DB = (250, 1000), 4.0, 28.0
_FEWEST_VOICED = 5
# The usual depth for the bandwidth of a corpus, on the mean spectrum of so many windows.
_BANDWIDTH_DB, _WINDOWS = 50.0, 24


class Signal:
    """A take's samples, with what several measures share."""

    def __init__(self, samples: Floats, rate: int) -> None:
        self.samples, self.rate = np.ascontiguousarray(samples, np.float32), rate
        self.power = mel_power(self.samples, rate)
        self.activity = activity(self.samples, rate, self.power)
        self._f0: Floats | None = None

    # Not a `cached_property`, which in Python 3.11 lets one thread compute at a time.
    @property
    def f0(self) -> Floats:
        """The pitch of the voiced frames in Hz, from lowest to highest."""
        if self._f0 is None:
            self._f0 = voiced_pitch(self.samples, self.rate, self.activity.mask)
        return self._f0


def pitch(signal: Signal) -> float:
    """The median pitch."""
    return _quantile(signal.f0, 0.5)


def pitch_range(signal: Signal) -> float:
    """From the 10th to the 90th percentile of the pitch."""
    return float(12 * np.log2(_quantile(signal.f0, 0.9) / _quantile(signal.f0, 0.1)))


def rate(signal: Signal) -> float:
    """Syllables over the time from the first sound of speech to the last, pauses included."""
    if not (frames := signal.activity.span):
        return np.nan
    vowels = signal.power @ _vowel_bands(signal.rate)
    smooth = np.convolve(vowels, [1.0, 2.0, 3.0, 2.0, 1.0])[2:-2]
    is_strong = smooth > smooth.max() / 10 ** (_WEAKEST_VOWEL_DB / 10)
    return _syllables(smooth, signal.activity.mask & is_strong) * FRAME_RATE / frames


def pause_share(signal: Signal) -> float:
    """The share of that time which is pauses."""
    frames = signal.activity.span
    return 1 - np.count_nonzero(signal.activity.mask) / frames if frames else np.nan


def snr(signal: Signal) -> float:
    """The power of the speech, while there is speech, over that of the noise. It is 0 if there is none."""
    return signal.activity.level - signal.activity.noise if signal.activity.span else 0.0


def level(signal: Signal) -> float:
    """The power of the speech, while there is speech. A square wave at full scale has 0 dB."""
    return signal.activity.level


def bandwidth(signal: Signal) -> float:
    """The highest frequency at which the speech's mean spectrum is within 50 dB of its peak."""
    if not signal.activity.span:
        return np.nan
    window = _window(signal.rate)
    (frames,) = signal.activity.mask.nonzero()
    evenly = np.arange(1, 2 * _WINDOWS, 2) * len(frames) // (2 * _WINDOWS)
    starts = frames[evenly] * signal.rate // FRAME_RATE
    spectra = scipy.fft.rfft(window * signal.samples.take(starts[:, None] + np.arange(len(window))))
    power = (spectra.real**2 + spectra.imag**2).sum(axis=0)
    # The first two bins hold the offset and the rumble.
    (strong,) = (power >= power[2:].max() / 10 ** (_BANDWIDTH_DB / 10)).nonzero()
    return int(strong[-1]) * signal.rate / len(window)


def _quantile(ascending: Floats, share: float) -> float:
    return float(ascending[int(share * len(ascending))]) if len(ascending) >= _FEWEST_VOICED else np.nan


@cache
def _vowel_bands(rate: int) -> Floats:
    centres = band_centres(rate)
    return np.asarray((centres > _VOWEL_HZ[0]) & (centres < _VOWEL_HZ[1]), np.float32)


@kernel
def _syllables(smooth: Floats, eligible: Mask) -> int:
    """Count the peaks of the smoothed power that lie in eligible frames, with a dip on both sides."""
    dip = 10 ** (_LEAST_DIP_DB / 10)
    count, rising, extreme, counts = 0, True, 0.0, False
    for t, value in enumerate(smooth):
        if value > extreme if rising else value > extreme * dip:
            rising, extreme, counts = True, value, eligible[t]
        elif value * dip < extreme if rising else value < extreme:
            count += rising and counts
            rising, extreme = False, value
    return count + (rising and counts)


@cache
def _window(rate: int) -> Floats:
    """About 16 ms. Blackman's leaks too little for a sharp edge of the band to be blurred."""
    return np.blackman(1 << (rate // 100).bit_length()).astype(np.float32)
