"""Detect copies of one recording at another gain, sample rate or codec.

A short fingerprint of each take finds candidate pairs, their frames screen the candidates, and their
waveforms decide. All three steps use only the telephone band.
"""

import numpy as np
import scipy.fft

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.acoustics.mfcc import BANDS, COEFFICIENTS, FRAME_RATE, cosines
from voicespace.identity.tuning import LEAST_SIMILARITY, LENGTH_RATIO

# Only the start of a longer take is compared.
MOST_FRAMES = 3000
FINGERPRINT_SIZE = 128
# The sample rate at which waveforms are compared, and the band, in Hz.
WAVEFORM_RATE = 8000
_LOWEST = 200
_HIGHEST = 3400

_TO_BANDS = cosines(BANDS)[2:18, :COEFFICIENTS].copy().T
_TO_WIDE_BANDS = _TO_BANDS.reshape(-1, 8, 2).mean(axis=2).T
_PHASES = 2 * np.pi * np.outer(np.arange(MOST_FRAMES), np.linspace(3, 25, 17)) / FRAME_RATE
# Real and imaginary parts side by side.
_WAVES = np.exp(-1j * _PHASES).astype("complex64").view(np.float32)
# In nepers of power under a band's peak. Lower down lies noise, which a codec replaces with its own.
_DEPTH = 6.0
# In samples. Over a shorter overlap, phases can agree by chance.
_LEAST_OVERLAP = 800
# Fingerprints are compared in slices of `_SLICE`, each with at most `_MOST_OTHERS` others.
_SLICE = 1024
_MOST_OTHERS = 16384


def modulation_fingerprint(mfcc: Floats) -> tuple[Floats, float]:
    """Return a take's fingerprint of 128 values, and the effective length of its sound in frames.

    The fingerprint describes the modulation spectra of eight bands, from 3 to 25 Hz. Gain and delay change
    neither result.

    Only the first `MOST_FRAMES` frames are used.
    """
    # A row for each band, since NumPy reduces along rows far more quickly.
    bands = _TO_WIDE_BANDS @ mfcc[:MOST_FRAMES].T
    peaks = bands.max(axis=1, keepdims=True)
    envelopes = np.exp(0.5 * np.maximum(bands - peaks, -_DEPTH))
    changes = envelopes[:, 1:] - envelopes[:, :-1]
    swings = np.abs((changes @ _WAVES[: bands.shape[1] - 1]).view("complex64")).T
    pattern = swings[1:] - swings[:-1]
    pattern /= np.sqrt(8 * np.square(pattern).sum(axis=0)) + 1e-9
    loudness = np.sqrt(np.exp(bands - peaks.max()).sum(axis=0))
    loudness = np.maximum(loudness - 0.1 * loudness.max(), 0)
    return pattern.ravel(), float(loudness.sum() ** 2 / (loudness @ loudness))


def nearest_fingerprints(patterns: Floats, lengths: Floats, pivots: Integers) -> tuple[Floats, Integers]:
    """Find each take's most similar take that is slightly longer, and return its cosine and index.

    The search is approximate. Each take is assigned to the nearest of the takes at `pivots`, and is compared
    only within that cell. A copy usually falls in its original's cell, so a few draws of pivots find it
    without comparing all pairs.

    The result is two arrays, cosines and then indices. Matches longer than about `LENGTH_RATIO` times the
    take are not sought. A cosine of 0 means that no match was found, and its index is then meaningless.
    """
    centres = patterns[pivots].astype(np.float32).T
    slices = np.split(patterns, range(_SLICE, len(patterns), _SLICE))
    cell = np.concatenate([(each.astype(np.float32) @ centres).argmax(axis=1) for each in slices])
    order = np.lexsort((lengths, cell))
    cosine = np.zeros(len(order), np.float32)
    match = np.zeros(len(order), np.int64)
    for members in np.split(order, np.flatnonzero(np.diff(cell[order])) + 1):
        for first in range(0, len(members), _SLICE):
            rows = members[first : first + _SLICE]
            others = members[first : first + _MOST_OTHERS]
            others = others[lengths[others] <= LENGTH_RATIO * lengths[rows[-1]]]
            later = patterns[others].astype(np.float32)
            alike = np.triu(later[: len(rows)] @ later.T, 1)
            cosine[rows] = alike.max(axis=1)
            match[rows] = others[alike.argmax(axis=1)]
    return cosine, match


def least_similarity(speech_frames: Integers) -> Floats:
    """Return the `frame_similarity` at which takes with this many speech frames count as one recording.

    The threshold is interpolated in `LEAST_SIMILARITY`, and is higher for shorter takes.
    """
    return np.interp(speech_frames, list(LEAST_SIMILARITY), list(LEAST_SIMILARITY.values()))


def frame_similarity(a: Floats, is_speech: Mask, b: Floats) -> float:
    """Return the correlation of two takes' fast spectral changes over the speech of `a`, at the best lag.

    `a` and `b` are MFCCs. The fast changes are random, so a speaker cannot repeat them. A perfect copy scores
    1.

    Only the first `MOST_FRAMES` frames of each take are used.
    """
    x = _detail(a) * is_speech[:MOST_FRAMES, None]
    y = _detail(b)
    size = scipy.fft.next_fast_len(len(x) + len(y))
    spectrum = (scipy.fft.rfft(x, size, axis=0).conj() * scipy.fft.rfft(y, size, axis=0)).sum(axis=1)
    lag = int(scipy.fft.irfft(spectrum, size).argmax())
    padded = np.pad(y, [(0, size - len(y)), (0, 0)])
    frames = np.flatnonzero(is_speech[:MOST_FRAMES])
    before, at, after = (padded[(frames + lag + shift) % size] for shift in (-1, 0, 1))
    # A copy's frames may fall between the original's.
    return max(_cosine(x[frames], other) for other in (at, at + before, at + after))


def waveform_match(a: Floats, b: Floats) -> float:
    """Return how well the phases of two waveforms at `WAVEFORM_RATE` agree where they overlap, from 0 to 1.

    This is the peak of the cross-correlation with the phase transform (Knapp and Carter, 1976). Gain,
    polarity and a filter's magnitude do not change it.

    Only the telephone band counts. The result is 0 if the overlap at the best lag is under `_LEAST_OVERLAP`
    samples.
    """
    correlation = _phase_correlation(a, b)
    lag = int(correlation.argmax())
    if lag >= len(b):
        lag -= len(correlation)
    # The sound that only one take has would count against a trimmed copy.
    a = a[max(-lag, 0) :]
    b = b[max(lag, 0) :]
    if min(len(a), len(b)) < _LEAST_OVERLAP:
        return 0.0
    return float(_phase_correlation(a[: len(b)], b[: len(a)]).max())


def _phase_correlation(a: Floats, b: Floats) -> Floats:
    """Return the envelope of the whitened cross-correlation at each lag of `b`. Negative lags come last."""
    size = scipy.fft.next_fast_len(len(a) + len(b), real=True)
    band = slice(size * _LOWEST // WAVEFORM_RATE, size * _HIGHEST // WAVEFORM_RATE)
    cross = scipy.fft.rfft(a, size)[band].conj() * scipy.fft.rfft(b, size)[band]
    phases = cross / (np.abs(cross) + 1e-20)
    return np.asarray(np.abs(scipy.fft.ifft(phases, size, norm="forward")) / len(phases))


def _detail(mfcc: Floats) -> Floats:
    """Return the fast fluctuations of the log band powers, minus most of what all the bands share."""
    from scipy.ndimage import gaussian_filter1d

    bands = mfcc[:MOST_FRAMES] @ _TO_BANDS
    bands = np.maximum(bands, np.sort(bands, axis=0)[-1 - len(bands) // 20] - _DEPTH - 1)
    bands = gaussian_filter1d(bands, 0.8, axis=0)
    detail = bands - gaussian_filter1d(bands, 2.5, axis=0)
    return np.asarray(detail - 0.8 * detail.mean(axis=1, keepdims=True))


def _cosine(x: Floats, y: Floats) -> float:
    """Return the cosine between two arrays, treated as flat vectors."""
    return float(np.vdot(x, y) / (np.linalg.norm(x) * np.linalg.norm(y) + 1e-9))
