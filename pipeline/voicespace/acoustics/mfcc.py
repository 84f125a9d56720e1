"""Mel-frequency cepstra: a 30 ms Hamming window every 10 ms, 26 bands, c0 to c13."""

from functools import cache

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.spectra import Bank, band_powers

FRAME_RATE = 100
WINDOW_SECONDS = 0.03
BANDS = 26
COEFFICIENTS = 14
PRE_EMPHASIS = 0.97
# Far under the quantisation noise of 16 bits, so that gain changes c0 alone.
POWER_FLOOR = 1e-16


def cosines(bands: int) -> Floats:
    """The orthonormal DCT, as a matrix of shape (bands, coefficients)."""
    order = np.arange(bands)
    waves = np.cos(np.pi * np.outer(order + 0.5, order) / bands)
    return np.asarray(waves * np.sqrt(np.where(order, 2, 1) / bands), np.float32)


_DCT = cosines(BANDS)[:, :COEFFICIENTS].copy()


def frame_count(samples: int, rate: int) -> int:
    """Whole windows in so many samples. Frame t starts at t × 10 ms."""
    return max(0, (samples - round(WINDOW_SECONDS * rate)) * FRAME_RATE // rate + 1)


def mel_power(samples: Floats, rate: int) -> Floats:
    """Power in each mel band. Shape (frames, bands)."""
    starts = np.arange(frame_count(len(samples), rate)) * rate // FRAME_RATE
    power = band_powers(np.ascontiguousarray(samples, np.float32), starts, PRE_EMPHASIS, _bank(rate))
    return np.maximum(power, POWER_FLOOR, out=power)


def cepstra(power: Floats) -> Floats:
    """The orthonormal DCT of the natural log of the band powers. Shape (frames, coefficients)."""
    return np.asarray(np.log(power) @ _DCT)


def band_power(frames: Floats) -> Floats:
    """The inverse of `cepstra`, as far as it has one: a smoothed spectrum. Shape (frames, bands)."""
    return np.asarray(np.exp(frames @ _DCT.T))


def band_centres(rate: int) -> Floats:
    """In Hz."""
    return _edges(rate)[1:-1]


def mfcc(samples: Floats, rate: int) -> Floats:
    return cepstra(mel_power(samples, rate))


def _edges(rate: int) -> Floats:
    return 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), BANDS + 2))


@cache
def _bank(rate: int) -> Bank:
    """The window, and HTK's triangular filters."""
    window, edges = np.hamming(round(WINDOW_SECONDS * rate)), _edges(rate)
    frequencies = np.fft.rfftfreq(1 << (len(window) - 1).bit_length(), 1 / rate)
    return Bank.of(
        window, np.array([np.interp(frequencies, edges[k : k + 3], [0, 1, 0]) for k in range(BANDS)])
    )
