"""The WORLD vocoder (Morise et al., 2016), with its spectral envelope as a mel-cepstrum, c0 to c24."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import soxr

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.traits import PitchRange, pitch_search_range, steady_pitch

COEFFICIENTS = 25
# Times the Euclidean distance between two mel-cepstra without c0, this is their distortion in dB.
DECIBELS = 10 * np.sqrt(2) / np.log(10)
# The fraction of the band that a resampler leaves unchanged.
PASSBAND = 0.9

# The all-pass constants that SPTK gives for the mel scale, by sample rate.
_ALPHA = {
    8000: 0.31,
    10000: 0.35,
    12000: 0.37,
    16000: 0.42,
    22050: 0.45,
    32000: 0.50,
    44100: 0.53,
    48000: 0.55,
}
# D4C reads the spectrum up to 7.9 kHz, whatever the rate.
_D4C_RATE = 16000


class Analysis(NamedTuple):
    """F0 in Hz (0 if unvoiced) and the mel-cepstrum of each frame. Frame t is centred on t × 10 ms."""

    f0: Floats
    mcep: Floats


@cache
def _pyworld() -> Any:
    """Import and return `pyworld`, with its import warnings suppressed."""
    with warnings.catch_warnings(action="ignore"):  # It imports pkg_resources, which warns.
        import pyworld
    return pyworld


def analyse(samples: Floats, rate: int, *, level_top: bool = False) -> Analysis:
    """Estimate F0 and the mel-cepstral envelope of one speaker's audio with WORLD.

    The pitch search range is estimated from the audio. Resampling empties the top of the band, which changes
    every coefficient. `level_top` flattens the envelope there, so that audio of different sample rates can be
    compared.
    """
    pyworld = _pyworld()
    signal = np.ascontiguousarray(samples, np.float64)
    within = pitch_search_range(signal, rate)
    coarse, times = pyworld.dio(signal, rate, *within, frame_period=1000 / FRAME_RATE)
    # DIO follows the fundamental alone, and in a noisy room loses it in half of the voiced frames.
    coarse = np.where(coarse > 0, coarse, steady_pitch(signal, rate, within, len(coarse)))
    f0 = pyworld.stonemask(signal, coarse, times, rate)
    # Its floor sets the length of the FFT, which must hold three periods.
    power = pyworld.cheaptrick(signal, f0, times, rate, f0_floor=min(within.floor, PitchRange().floor))
    if level_top:
        edge = round(PASSBAND * power.shape[1])
        power[:, edge:] = power[:, edge - 1, None]
    return Analysis(f0, mel_cepstrum(power, rate))


def resynthesise(samples: Floats, rate: int, old: Analysis, new: Analysis) -> Floats:
    """Synthesise speech with the pitch and envelope of `new`, keeping the loudness and aperiodicity.

    `old` is the analysis of `samples`, and has as many frames as `new`. The result has the same sample rate,
    and is no longer than `samples`.
    """
    pyworld = _pyworld()
    size = pyworld.get_cheaptrick_fft_size(rate) // 2 + 1
    envelope = spectrum(new.mcep, rate, size)
    envelope *= (spectrum(old.mcep, rate, size).sum(axis=1) / envelope.sum(axis=1))[:, None]
    wide_rate = max(rate, _D4C_RATE)
    wide = soxr.resample(np.asarray(samples, np.float64), rate, wide_rate)
    aperiodicity = pyworld.d4c(wide, old.f0, np.arange(len(old.f0)) / FRAME_RATE, wide_rate)
    bins = np.linspace(0, (aperiodicity.shape[1] - 1) * rate / wide_rate, size).round().astype(int)
    aperiodicity = np.ascontiguousarray(aperiodicity[:, bins])
    return np.asarray(
        pyworld.synthesize(new.f0, envelope, aperiodicity, rate, 1000 / FRAME_RATE)[: len(samples)]
    )


def mel_cepstrum(power: Floats, rate: int) -> Floats:
    """Convert power spectra (frames, bins) to mel-cepstra (frames, 25).

    A mel-cepstrum is the cosine series of the log amplitude on the warped frequency axis.
    """
    cosines, weights = _warped_basis(rate, power.shape[1])
    mcep: Floats = (np.log(power) * weights) @ cosines.T
    mcep[:, 0] /= 2
    return mcep


def spectrum(mcep: Floats, rate: int, bins: int) -> Floats:
    """Convert mel-cepstra to power spectra. Shape (frames, bins)."""
    return np.exp(2 * mcep @ _warped_basis(rate, bins)[0])


@cache
def _warped_basis(rate: int, bins: int) -> tuple[Floats, Floats]:
    """Return cos(mβ) for each order m and bin, and the trapezoid weights in β, the warped frequency."""
    alpha = np.interp(rate, list(_ALPHA), list(_ALPHA.values()))
    omega = np.linspace(0, np.pi, bins)
    beta = omega + 2 * np.arctan2(alpha * np.sin(omega), 1 - alpha * np.cos(omega))
    weights = (1 - alpha**2) / (1 - 2 * alpha * np.cos(omega) + alpha**2) / (bins - 1)
    weights[[0, -1]] /= 2
    return np.cos(np.outer(np.arange(COEFFICIENTS), beta)), weights
