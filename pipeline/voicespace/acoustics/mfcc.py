"""Mel-frequency cepstra: a 30 ms Hamming window every 10 ms, 26 bands, c0 to c13."""

from functools import cache

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats, kernel

FRAME_RATE = 100
WINDOW_SECONDS = 0.03
BANDS = 26
COEFFICIENTS = 14
PRE_EMPHASIS = 0.97
# Far under the quantisation noise of 16 bits, so that gain changes c0 alone.
POWER_FLOOR = 1e-16

_BLOCK = 256


def cosines(bands: int) -> Floats:
    """The orthonormal DCT, as a matrix of shape (bands, coefficients)."""
    return np.asarray(scipy.fft.dct(np.eye(bands), norm="ortho"), np.float32)


_DCT = cosines(BANDS)[:, :COEFFICIENTS].copy()


def frame_count(samples: int, rate: int) -> int:
    """Whole windows in so many samples. Frame t starts at t × 10 ms."""
    return max(0, (samples - round(WINDOW_SECONDS * rate)) * FRAME_RATE // rate + 1)


def mel_power(samples: Floats, rate: int) -> Floats:
    """Power in each mel band. Shape (frames, bands)."""
    window, filters = _tables(rate)
    samples = np.ascontiguousarray(samples, np.float32)
    power = np.empty((frame_count(len(samples), rate), BANDS), np.float32)
    frames = np.zeros((min(_BLOCK, len(power)), len(filters) - 2), np.float32)
    for first in range(0, len(power), _BLOCK):
        block = power[first : first + _BLOCK]
        _cut(samples, rate, first, window, frames[: len(block)])
        parts = scipy.fft.rfft(frames[: len(block)]).view(np.float32)
        np.matmul(np.square(parts, out=parts), filters, out=block)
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
def _tables(rate: int) -> tuple[Floats, Floats]:
    """The window, and HTK's triangular filters with each row twice: for a real and an imaginary part."""
    window = np.hamming(round(WINDOW_SECONDS * rate))
    frequencies = np.fft.rfftfreq(1 << (len(window) - 1).bit_length(), 1 / rate)
    edges = _edges(rate)
    filters = np.stack([np.interp(frequencies, edges[k : k + 3], [0, 1, 0]) for k in range(BANDS)], axis=1)
    return window.astype(np.float32), filters.repeat(2, axis=0).astype(np.float32)


@kernel
def _cut(samples: Floats, rate: int, first: int, window: Floats, frames: Floats) -> None:
    """Pre-emphasise and window in one pass."""
    emphasis = np.float32(PRE_EMPHASIS)
    for t in range(len(frames)):
        start = (first + t) * rate // FRAME_RATE
        frame, piece = frames[t], samples[start : start + len(window)]
        frame[0] = window[0] * (piece[0] - emphasis * samples[max(start - 1, 0)])
        for k in range(1, len(window)):
            frame[k] = window[k] * (piece[k] - emphasis * piece[k - 1])
