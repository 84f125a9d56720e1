"""Measure a take's pitch, speaking rate, pauses, level and bandwidth.

Each trait is a function of a `Signal`, with the name of its variable in the schema of `measures`. It returns
NaN if there is too little speech to measure.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.fft
import soxr

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import FRAME_RATE, band_centres, mel_power
from voicespace.acoustics.speech import activity, runs

LOWEST = 40.0
HIGHEST = 1000.0

_RATE = 8000
_FFT = 1024
_BLOCK = 2048
# In Hz. Mains hum and rumble lie below this band, and a deep voice has its harmonics within it.
_BAND = (90, 180, 1500, 2000)
_LEAST_PERIODIC = 0.5
# A multiple of the period repeats almost as well as the period, so each octave down costs this much.
_OCTAVE_COST = 0.05
_BELOW = 0.65
_ABOVE = 2.0
_FEWEST_VOICED = 5
# In steady voicing, the log pitch moves less than `_LARGEST_STEP` per frame for `_SHORTEST_RUN` frames.
_LARGEST_STEP = 0.08
_SHORTEST_RUN = 3

# For `voiced_pitch`: the search range, the approximate sample rate after decimation, the hop in frames, the
# window in samples, and the number of candidates per step.
_SPOKEN_HZ = (70, 600)
_LOW_RATE = 4000
_STEP = 2
_WINDOW = 96
_CANDIDATES = 4
# Near Boersma's costs, for steps of 20 ms: of a lower octave, of a jump of one, and of a change of voicing.
_LOWER_COST = 0.015
_JUMP_COST = 0.175
_VOICING_COST = 0.07
# Chosen on the tuning speakers of benchmarks/traits.py. A voiced frame has at least `_LEAST_CORRELATION`, and
# is at most `_WEAKEST_DB` under the loudest frame. `_RUMBLE` is the update rate of the running mean that is
# subtracted as rumble.
_LEAST_CORRELATION = 0.45
_WEAKEST_DB = 30.0
_RUMBLE = 0.06

# Chosen on the same speakers. A syllable is a peak of the power in the band `_VOWEL_HZ`. It stands
# `_LEAST_DIP_DB` above the dips beside it, and is within `_WEAKEST_VOWEL_DB` of the take's peak.
_VOWEL_HZ = (250, 1000)
_LEAST_DIP_DB = 4.0
_WEAKEST_VOWEL_DB = 28.0
# Bandwidth is measured at the customary depth under the peak, on the mean spectrum of `_WINDOWS` windows.
_BANDWIDTH_DB = 50.0
_WINDOWS = 24


class Signal:
    """A take's samples, with the mel powers, speech activity and pitch that several traits share."""

    def __init__(self, samples: Floats, rate: int) -> None:
        self.samples = np.ascontiguousarray(samples, np.float32)
        self.rate = rate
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
    """Return the median F0 in Hz.

    The result is NaN if fewer than `_FEWEST_VOICED` frames are voiced.
    """
    return _quantile(signal.f0, 0.5)


def pitch_range(signal: Signal) -> float:
    """Return the interval from the 10th to the 90th percentile of F0, in semitones.

    The result is NaN if fewer than `_FEWEST_VOICED` frames are voiced.
    """
    return float(12 * np.log2(_quantile(signal.f0, 0.9) / _quantile(signal.f0, 0.1)))


def rate(signal: Signal) -> float:
    """Return the syllables per second, from the start of the speech to its end, including pauses.

    A syllable is a peak of the power in the band `_VOWEL_HZ`. The result is NaN if there is no speech.
    """
    if not (frames := signal.activity.span):
        return np.nan
    vowels = signal.power @ _vowel_bands(signal.rate)
    smooth = np.convolve(vowels, [1.0, 2.0, 3.0, 2.0, 1.0])[2:-2]
    is_strong = smooth > smooth.max() / 10 ** (_WEAKEST_VOWEL_DB / 10)
    return _syllables(smooth, signal.activity.mask & is_strong) * FRAME_RATE / frames


def pause_share(signal: Signal) -> float:
    """Return the fraction of the time between the start and the end of the speech that is pauses.

    The result is NaN if there is no speech.
    """
    frames = signal.activity.span
    return 1 - np.count_nonzero(signal.activity.mask) / frames if frames else np.nan


def snr(signal: Signal) -> float:
    """Return the ratio of active speech power to noise power in dB, or 0 if there is no speech."""
    return signal.activity.level - signal.activity.noise if signal.activity.span else 0.0


def level(signal: Signal) -> float:
    """Return the active speech level in dBFS. A full-scale square wave has 0 dB.

    The noise power is subtracted first. The result is NaN if there is no speech.
    """
    return signal.activity.level


def bandwidth(signal: Signal) -> float:
    """Return the highest frequency, in Hz, at which the mean speech spectrum is within 50 dB of its peak.

    The spectrum is averaged over `_WINDOWS` evenly spaced speech frames. The result is NaN if there is no
    speech.
    """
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
    """Return the quantile `share` of sorted values, or NaN if there are fewer than five."""
    return float(ascending[int(share * len(ascending))]) if len(ascending) >= _FEWEST_VOICED else np.nan


@cache
def _vowel_bands(rate: int) -> Floats:
    """Return 1 for each mel band whose centre is within `_VOWEL_HZ`, and 0 for the others."""
    centres = band_centres(rate)
    return np.asarray((centres > _VOWEL_HZ[0]) & (centres < _VOWEL_HZ[1]), np.float32)


@kernel
def _syllables(smooth: Floats, eligible: Mask) -> int:
    """Count the peaks of the smoothed power that lie in eligible frames, with a dip on both sides.

    A dip must be `_LEAST_DIP_DB` deep. The start and the end of the take count as dips.
    """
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
    """Return a Blackman window of about 16 ms. Its low leakage keeps a sharp band edge from blurring."""
    return np.blackman(1 << (rate // 100).bit_length()).astype(np.float32)


class PitchRange(NamedTuple):
    """A pitch search range in Hz.

    The defaults are WORLD's, for audio with too little voicing to estimate one.
    """

    floor: float = 71.0
    ceiling: float = 800.0


def pitch_search_range(samples: Floats, rate: int) -> PitchRange:
    """Estimate a pitch search range: 0.65 times the lower quartile of F0 to twice the upper quartile.

    The range is clipped to `LOWEST` and `HIGHEST`. With fewer than `_FEWEST_VOICED` voiced frames, the
    default `PitchRange` is returned.
    """
    f0 = _track(samples, rate, PitchRange(LOWEST, HIGHEST))
    if np.count_nonzero(f0) < _FEWEST_VOICED:
        return PitchRange()
    low, high = np.percentile(f0[f0 > 0], [25, 75])
    return PitchRange(max(LOWEST, float(_BELOW * low)), min(HIGHEST, float(_ABOVE * high)))


def steady_pitch(samples: Floats, rate: int, within: PitchRange, frames: int) -> Floats:
    """Return F0 in Hz every 10 ms where it is steady for several frames, and 0 elsewhere. Shape (frames,).

    F0 is sought only `within` the range. It is steady if its log moves less than `_LARGEST_STEP` per frame
    for at least `_SHORTEST_RUN` frames.
    """
    f0 = _track(samples, rate, within)[:frames]
    steps = np.abs(np.diff(np.log(np.maximum(f0, 1)), prepend=0))
    steady = np.zeros(frames)
    for start, end in zip(*runs(steps < _LARGEST_STEP), strict=True):
        if end - start >= _SHORTEST_RUN:
            steady[start:end] = f0[start:end]
    return steady


def voiced_pitch(samples: Floats, rate: int, speech: Mask) -> Floats:
    """Track F0 in every second speech frame, and return the voiced values in Hz, sorted.

    This tracker is cheap enough to run on every take.

    The search range is `_SPOKEN_HZ`. Frames more than `_WEAKEST_DB` under the loudest count as unvoiced. The
    result is empty if no frame is voiced.
    """
    factor = max(rate // _LOW_RATE, 1)
    taps = _low_pass(factor)
    low = np.zeros(max((len(samples) - len(taps)) // factor, 0), np.float32)
    _decimate(samples, taps, factor, np.empty(len(low) + len(taps) // factor, np.float32), low)
    shape = len(speech) // _STEP, _CANDIDATES
    octaves = np.zeros(shape)
    strength = np.full(shape, -np.inf)
    power = np.zeros(shape[0])
    products = np.empty((int(rate / factor / _SPOKEN_HZ[0]) + 9) // 8 * 8, np.float32)
    _find_candidates(low, rate / factor, speech, products, octaves, strength, power)
    # Hum and echoes are periodic too, but weak.
    is_strong = power > power.max(initial=0) / 10 ** (_WEAKEST_DB / 10)
    strength[:, 0] = np.where(is_strong, _LEAST_CORRELATION, 2.0)
    path = np.empty(len(power))
    _best_path(octaves, strength, np.zeros(shape, np.int8), path)
    return np.exp2(np.sort(path[path > 0]))


@cache
def _low_pass(factor: int) -> Floats:
    """Return the taps of a windowed-sinc filter for decimation by `factor`.

    It keeps about the first 1000 Hz, where the harmonics are clearest.
    """
    taps = np.arange(8 * factor) - (8 * factor - 1) / 2
    return np.asarray(np.sinc(taps / (2 * factor)) * np.hamming(len(taps)), np.float32)


@partial(kernel, any_order=True)
def _decimate(samples: Floats, taps: Floats, factor: int, phase: Floats, low: Floats) -> None:
    """Filter `samples` with `taps`, write every `factor`-th sample to `low`, and remove offset and rumble.

    `low` must start as zeros. `phase` is scratch space.
    """
    for first in range(factor if len(low) else 0):
        own = samples[first::factor]
        for k in range(len(phase)):
            phase[k] = own[k]
        for shift in range(len(taps) // factor):
            tap, shifted = taps[first + shift * factor], phase[shift:]
            for k in range(len(low)):
                low[k] += tap * shifted[k]
    drift = np.float32(0)
    for k in range(len(low)):
        drift = np.float32(1 - _RUMBLE) * drift + np.float32(_RUMBLE) * low[k]
        low[k] -= drift


@kernel
def _find_candidates(
    low: Floats, rate: float, speech: Mask, products: Floats, octaves: Floats, strength: Floats, power: Floats
) -> None:
    """Find each step's power and pitch candidates, by normalised cross-correlation (Talkin, 1995).

    `octaves` receives log2 of each candidate's F0, and `strength` its peak height. Candidate 0 is reserved
    for "unvoiced".
    """
    shortest, longest = int(rate / _SPOKEN_HZ[1]), int(rate / _SPOKEN_HZ[0])
    for t in range(len(power)):
        piece = low[int(t * _STEP * rate / FRAME_RATE) :]
        if not speech[t * _STEP] or len(piece) < _WINDOW + len(products):
            continue
        products[:] = 0
        for k in range(0, _WINDOW, 4):
            a, b, c, d, later = piece[k], piece[k + 1], piece[k + 2], piece[k + 3], piece[k:]
            for lag in range(len(products)):
                products[lag] += a * later[lag] + b * later[lag + 1] + c * later[lag + 2] + d * later[lag + 3]
        power[t] = shifted = products[0]
        for lag in range(1, longest + 1):
            shifted += piece[lag + _WINDOW - 1] ** 2 - piece[lag - 1] ** 2
            before, at, after = products[lag - 1], products[lag], products[lag + 1]
            if lag >= shortest and at > before and at >= after and at > 0.1 * power[t]:
                # The top of the parabola through the three, since one lag is up to 15% of a period.
                offset = (before - after) / (2 * (before - 2 * at + after))
                octave = np.log2(rate / (lag + offset))
                height = (at - (before - after) * offset / 4) / np.sqrt(power[t] * shifted)
                height -= _LOWER_COST * (np.log2(_SPOKEN_HZ[1]) - octave)
                weakest = 1
                for k in range(2, _CANDIDATES):
                    weakest = k if strength[t, k] < strength[t, weakest] else weakest
                if height > strength[t, weakest]:
                    octaves[t, weakest], strength[t, weakest] = octave, height


@kernel
def _best_path(octaves: Floats, total: Floats, came_from: Integers, path: Floats) -> None:
    """Choose one pitch candidate per step by Viterbi search, and write its log2 F0, or 0, to `path`.

    `total` holds the candidates' strengths, and is overwritten.
    """
    for t in range(1, len(total)):
        for k in range(_CANDIDATES):
            best = -np.inf
            for j in range(_CANDIDATES):
                jump = _JUMP_COST * abs(octaves[t, k] - octaves[t - 1, j])
                score = total[t - 1, j] - (jump if j and k else _VOICING_COST if j or k else 0.0)
                if score > best:
                    best, came_from[t, k] = score, j
            total[t, k] += best
    k = 0
    for j in range(_CANDIDATES if len(total) else 0):
        k = j if total[-1, j] > total[-1, k] else k
    for t in range(len(total) - 1, -1, -1):
        path[t], k = octaves[t, k], came_from[t, k]


def _track(samples: Floats, rate: int, within: PitchRange) -> Floats:
    """Return F0 in Hz every 10 ms by autocorrelation, or 0 if aperiodic or 20 dB under the loudest frames."""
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
    """Return the autocorrelation of each frame, after weighting its spectrum by `band`."""
    return np.asarray(scipy.fft.irfft(np.abs(scipy.fft.rfft(frames, _FFT) * band) ** 2))
