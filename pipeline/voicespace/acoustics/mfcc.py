"""Mel spectra and MFCCs, with a fast FFT.

Each window has a lane to itself, from its samples to its bands, so no spectrum leaves the processor's cache.
That is four times as fast as SciPy's FFT with a matrix product after it.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel, subkernel
from voicespace.acoustics.lanes import (
    LANES,
    add,
    aligned_empty,
    load,
    multiply,
    multiply_add,
    splat,
    spread,
    store,
    subtract,
)

FRAME_RATE = 100
WINDOW_SECONDS = 0.03
BANDS = 26
COEFFICIENTS = 14
PRE_EMPHASIS = 0.97
# Far under the quantisation noise of 16 bits, so that gain changes c0 alone.
POWER_FLOOR = 1e-16


class Bank(NamedTuple):
    """A window and filters, laid out for `band_powers`.

    The FFT takes each pair of samples as one complex number, and so has half the size.

    Attributes:
        position: Where each sample goes, so that the pairs are in bit-reversed order.
        twiddles: The real and imaginary parts of exp(−2πik / size), for each bin k.
        weights: Shape (bands, bins).
        reach: For each band, its first bin and the one after its last.
    """

    window: Floats
    position: Integers
    twiddles: Floats
    weights: Floats
    reach: Integers

    @classmethod
    def of(cls, window: Floats, filters: Floats) -> "Bank":
        """Prepare a window and filters of shape (bands, FFT bins). The FFT size must be a power of 2."""
        pairs = np.zeros(1, np.int64)
        bins = np.arange(filters.shape[1])
        while len(pairs) < bins[-1]:
            pairs = np.concatenate([2 * pairs, 2 * pairs + 1])
        twiddles = np.exp(-1j * np.pi * bins / bins[-1]).astype(np.complex64).view(np.float32)
        reach = np.column_stack([(filters > 0).argmax(axis=1), ((filters > 0) * (bins + 1)).max(axis=1)])
        # The kernel's bins are twice too large.
        weights = (filters / 4).astype(np.float32)
        position = np.column_stack([2 * pairs, 2 * pairs + 1]).ravel()
        return cls(window.astype(np.float32), position, twiddles, weights, reach)


def band_powers(samples: Floats, starts: Integers, emphasis: float, bank: Bank) -> Floats:
    """Return the power in each filter band for the windows that begin at `starts`. Shape (starts, bands).

    `emphasis` is the pre-emphasis coefficient.
    """
    power = np.empty((len(starts), len(bank.weights)), np.float32)
    size = len(bank.position) * LANES
    room = aligned_empty(2 * size + LANES)
    _band_powers(samples, starts, np.float32(emphasis), *bank, room[:size], room[size:], power)
    return power


@kernel
def _band_powers(
    samples: Floats,
    starts: Integers,
    emphasis: np.float32,
    window: Floats,
    position: Integers,
    twiddles: Floats,
    weights: Floats,
    reach: Integers,
    pairs: Floats,
    rows: Floats,
    power: Floats,
) -> None:
    """Fill `power` for `band_powers`: pre-emphasise, window, transform and filter sixteen frames at a time.

    `pairs` and `rows` are scratch space.
    """
    half = len(position) // 2
    for first in range(0, len(starts), LANES):
        for lane in range(LANES):
            start = starts[min(first + lane, len(starts) - 1)]
            rows[lane], piece, column = samples[max(start - 1, 0)], samples[start:], rows[LANES + lane :]
            for n in range(len(window)):
                column[np.uint64(n * LANES)] = piece[np.uint64(n)]
        for n in range(len(window)):
            sample = multiply_add(load(rows, n * LANES), splat(-emphasis), load(rows, (n + 1) * LANES))
            store(pairs, position[n] * LANES, multiply(sample, spread(window, n)))
        for n in position[len(window) :]:
            store(pairs, n * LANES, splat(0.0))
        _transform(pairs, twiddles)
        # The spectra of the even and of the odd samples lie in a bin and its mirror image.
        for k in range(half + 1):
            (a, b), (c, d) = _pair(pairs, k & (half - 1)), _pair(pairs, -k & (half - 1))
            odd = _twiddle((add(b, d), subtract(c, a)), twiddles, k)
            real, imaginary = add(add(a, c), odd[0]), add(subtract(b, d), odd[1])
            store(rows, k * LANES, multiply_add(real, real, multiply(imaginary, imaginary)))
        for band in range(len(weights)):
            total = splat(0.0)
            for k in range(reach[band, 0], reach[band, 1]):
                total = multiply_add(load(rows, k * LANES), spread(weights, band * (half + 1) + k), total)
            store(pairs, band * LANES, total)
        for lane in range(min(LANES, len(starts) - first)):
            for band in range(len(weights)):
                power[np.uint64(first + lane), band] = pairs[np.uint64(band * LANES + lane)]


@subkernel
def _transform(pairs: Floats, twiddles: Floats) -> None:
    """Apply the Cooley-Tukey FFT in place, to complex numbers stored in bit-reversed order."""
    count, gap = len(pairs) // (2 * LANES), 1
    while gap < count:
        stride = count // gap
        for first in range(0, count, 2 * gap):
            for k in range(gap):
                (a, b), (c, d) = (
                    _pair(pairs, first + k),
                    _twiddle(_pair(pairs, first + k + gap), twiddles, k * stride),
                )
                low, high = 2 * (first + k) * LANES, 2 * (first + k + gap) * LANES
                store(pairs, low, add(a, c))
                store(pairs, low + LANES, add(b, d))
                store(pairs, high, subtract(a, c))
                store(pairs, high + LANES, subtract(b, d))
        gap *= 2


@subkernel
def _pair(pairs: Floats, k: int) -> Any:
    """Load the real and imaginary vectors of complex number `k`."""
    return load(pairs, 2 * k * LANES), load(pairs, (2 * k + 1) * LANES)


@subkernel
def _twiddle(pair: Any, twiddles: Floats, k: int) -> Any:
    """Multiply a complex vector, given as (real, imaginary), by twiddle factor `k`."""
    (real, imaginary), cosine, sine = pair, spread(twiddles, 2 * k), spread(twiddles, 2 * k + 1)
    return (
        subtract(multiply(real, cosine), multiply(imaginary, sine)),
        multiply_add(real, sine, multiply(imaginary, cosine)),
    )


def cosines(bands: int) -> Floats:
    """Return the orthonormal DCT-II matrix.

    Shape (bands, coefficients), with as many coefficients as bands.
    """
    order = np.arange(bands)
    waves = np.cos(np.pi * np.outer(order + 0.5, order) / bands)
    return np.asarray(waves * np.sqrt(np.where(order, 2, 1) / bands), np.float32)


_DCT = cosines(BANDS)[:, :COEFFICIENTS].copy()


def frame_count(samples: int, rate: int) -> int:
    """Return the number of whole analysis windows in this many samples. Frame t starts at t × 10 ms."""
    return max(0, (samples - round(WINDOW_SECONDS * rate)) * FRAME_RATE // rate + 1)


def mel_power(samples: Floats, rate: int) -> Floats:
    """Return the mel power spectrogram, with 30 ms windows every 10 ms. Shape (frames, bands).

    The signal is pre-emphasised, and powers are floored at `POWER_FLOOR`. A signal shorter than one window
    gives no frames.
    """
    starts = np.arange(frame_count(len(samples), rate)) * rate // FRAME_RATE
    power = band_powers(np.ascontiguousarray(samples, np.float32), starts, PRE_EMPHASIS, _bank(rate))
    return np.maximum(power, POWER_FLOOR, out=power)


def cepstra(power: Floats) -> Floats:
    """Convert mel band powers to MFCCs, by the DCT of their natural log. Shape (frames, coefficients)."""
    return np.asarray(np.log(power) @ _DCT)


def band_power(frames: Floats) -> Floats:
    """Convert MFCCs back to smoothed mel band powers, approximately inverting `cepstra`.

    Shape (frames, bands).
    """
    return np.asarray(np.exp(frames @ _DCT.T))


def band_centres(rate: int) -> Floats:
    """Return the centre frequency of each mel band, in Hz."""
    return _edges(rate)[1:-1]


def mfcc(samples: Floats, rate: int) -> Floats:
    """Return the MFCCs c0 to c13 of a signal, one frame every 10 ms. Shape (frames, coefficients)."""
    return cepstra(mel_power(samples, rate))


def _edges(rate: int) -> Floats:
    """Return the `BANDS` + 2 mel-spaced filter edges from 0 to half the sample rate, in Hz."""
    return 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), BANDS + 2))


@cache
def _bank(rate: int) -> Bank:
    """Return the Hamming window and HTK's triangular mel filters for this sample rate."""
    window = np.hamming(round(WINDOW_SECONDS * rate))
    edges = _edges(rate)
    frequencies = np.fft.rfftfreq(1 << (len(window) - 1).bit_length(), 1 / rate)
    return Bank.of(
        window, np.array([np.interp(frequencies, edges[k : k + 3], [0, 1, 0]) for k in range(BANDS)])
    )
