"""Copies of one recording at another gain, rate or codec.

A short sketch of each take finds the candidates, and their frames decide. Both use only the mel bands
that a telephone keeps.
"""

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.acoustics.mfcc import BANDS, COEFFICIENTS, FRAME_RATE, cosines

# The least cosine between the sketches of a copy and its original, and the most that they differ in length.
LEAST_SKETCH_COSINE, LENGTH_RATIO = 0.65, 1.15
# Only the start of a longer take is compared.
MOST_FRAMES = 3000

_TO_BANDS = cosines(BANDS)[2:18, :COEFFICIENTS].copy().T
_TO_WIDE_BANDS = _TO_BANDS.reshape(-1, 8, 2).mean(axis=2).T
_PHASES = 2 * np.pi * np.outer(np.arange(MOST_FRAMES), np.linspace(3, 25, 17)) / FRAME_RATE
# Real and imaginary parts side by side.
_WAVES = np.exp(-1j * _PHASES).astype("complex64").view(np.float32)
# In nepers of power under a band's peak. Lower down lies noise, which a codec replaces with its own.
_DEPTH = 6.0


def sketch(mfcc: Floats) -> tuple[Floats, float]:
    """How strongly eight bands swing at 3 to 25 Hz, and the length. Gain and delay change neither."""
    # A row for each band, since NumPy reduces along rows far more quickly.
    bands = _TO_WIDE_BANDS @ mfcc[:MOST_FRAMES].T
    peaks = bands.max(axis=1, keepdims=True)
    envelopes = np.exp(0.5 * np.maximum(bands - peaks, -_DEPTH))
    swings = np.abs(
        ((envelopes[:, 1:] - envelopes[:, :-1]) @ _WAVES[: bands.shape[1] - 1]).view("complex64")
    ).T
    pattern = swings[1:] - swings[:-1]
    pattern /= np.sqrt(8 * np.square(pattern).sum(axis=0)) + 1e-9
    loudness = np.sqrt(np.exp(bands - peaks.max()).sum(axis=0))
    loudness = np.maximum(loudness - 0.1 * loudness.max(), 0)
    return pattern.ravel(), float(loudness.sum() ** 2 / (loudness @ loudness))


def nearest_later(a: Floats, rank_a: Integers, b: Floats, rank_b: Integers) -> tuple[Floats, Integers]:
    """For each pattern of `a`, its highest cosine among those of `b` that rank after it, and their rank."""
    alike = a @ b.T
    # Only where the ranks overlap can one of `b` come first.
    overlap = rank_b <= rank_a.max()
    alike[:, overlap] *= rank_b[overlap] > rank_a[:, None]
    nearest = alike.argmax(axis=1)
    return alike[np.arange(len(a)), nearest], rank_b[nearest]


def least_likeness(speech_frames: Integers) -> Floats:
    """The `likeness` from which two takes are one recording. One word can be said twice nearly alike."""
    return np.asarray(np.interp(speech_frames, [60, 150], [0.88, 0.8]))


def likeness(a: Floats, is_speech: Mask, b: Floats) -> float:
    """The correlation of two takes' quick spectral changes over the speech of `a`, at the best lag.

    Those changes are chance, which no speaker can repeat. 1 is a perfect copy.
    """
    x, y = _detail(a) * is_speech[:MOST_FRAMES, None], _detail(b)
    size = scipy.fft.next_fast_len(len(x) + len(y))
    spectrum = (scipy.fft.rfft(x, size, axis=0).conj() * scipy.fft.rfft(y, size, axis=0)).sum(axis=1)
    lag = int(scipy.fft.irfft(spectrum, size).argmax())
    padded = np.pad(y, [(0, size - len(y)), (0, 0)])
    frames = np.flatnonzero(is_speech[:MOST_FRAMES])
    before, at, after = (padded[(frames + lag + shift) % size] for shift in (-1, 0, 1))
    # A copy's frames may fall between the original's.
    return max(_cosine(x[frames], other) for other in (at, at + before, at + after))


def _detail(mfcc: Floats) -> Floats:
    """What moves quickly in the bands, less most of what moves in all of them together."""
    from scipy.ndimage import gaussian_filter1d

    bands = mfcc[:MOST_FRAMES] @ _TO_BANDS
    bands = np.maximum(bands, np.sort(bands, axis=0)[-1 - len(bands) // 20] - _DEPTH - 1)
    bands = gaussian_filter1d(bands, 0.8, axis=0)
    detail = bands - gaussian_filter1d(bands, 2.5, axis=0)
    return np.asarray(detail - 0.8 * detail.mean(axis=1, keepdims=True))


def _cosine(x: Floats, y: Floats) -> float:
    return float(np.vdot(x, y) / (np.linalg.norm(x) * np.linalg.norm(y) + 1e-9))
