"""Normalise MFCCs for the recording channel, and simulate a poor channel."""

from functools import cache

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import (
    BANDS,
    COEFFICIENTS,
    FRAME_RATE,
    band_centres,
    band_power,
    cepstra,
    cosines,
)
from voicespace.acoustics.speech import detect_speech

# A telephone carries nothing higher, and other microphones differ most above it.
_HIGHEST_HZ = 3600
# A root in place of the logarithm, which magnifies the weak bands that noise fills first.
_ROOT = 0.1
# Noise and reverberation disturb the first coefficients most, so the later ones count a little more.
_LIFTER = 0.3
# The rate at which these settings were chosen.
_USUAL_RATE = 16_000


def centre(cepstra: Floats, is_speech: Mask) -> Floats:
    """c1 to c13, less their mean over the speech."""
    return _subtract_mean(cepstra[:, 1:], is_speech)


def band_limit(cepstra: Floats, is_speech: Mask, rate: int) -> Floats:
    """The cepstra of the bands under 3.6 kHz alone, less their mean. Shape (frames, 10) at 16 kHz."""
    to_bands, to_coefficients = _bases(rate)
    return _subtract_mean(cepstra[:, 1:] @ (to_bands[1:] @ to_coefficients), is_speech)


def normalise(cepstra: Floats, is_speech: Mask, lengths: Integers, rate: int) -> Floats:
    """One speaker's frames on the bands under 3.6 kHz, with zero mean and a standard spread.

    `cepstra` holds c0 to c13 of utterances of these `lengths`, end to end. Neither a fixed filter nor
    an utterance's gain changes the result. Shape (frames, 10) at 16 kHz.
    """
    to_bands, to_coefficients = _bases(rate)
    if not is_speech.any():
        return np.zeros((len(cepstra), to_coefficients.shape[1]), np.float32)
    bands = (_ROOT * to_bands).T @ _remove_levels(cepstra, is_speech, lengths).T
    return _standardise(to_coefficients.T @ np.exp(bands, out=bands), is_speech)


def normalise_on_16k_bands(cepstra: Floats, is_speech: Mask, lengths: Integers, rate: int) -> Floats:
    """`normalise` frames, on the mel bands of a 16 kHz analysis even if the rate was lower.

    A lower rate has narrower bands, and so finer cepstra. With these frames, telephone speech gives much the
    same distances whether it is stored at 8 kHz or at 16.
    """
    if rate < _USUAL_RATE:
        cepstra = cepstra @ _to_usual_bands(rate)
    return normalise(cepstra, is_speech, lengths, max(rate, _USUAL_RATE))


def _remove_levels(cepstra: Floats, is_speech: Mask, lengths: Integers) -> Floats:
    """Subtract the speaker's mean, and for c0 each utterance's. An utterance with no speech has a c0 of 0."""
    frames = _subtract_mean(cepstra, is_speech)
    utterance = np.arange(len(lengths)).repeat(lengths)
    counts = np.bincount(utterance, is_speech, len(lengths))
    levels = np.bincount(utterance, frames[:, 0] * is_speech, len(lengths)) / np.maximum(counts, 1)
    frames[:, 0] = (frames[:, 0] - levels.repeat(lengths)) * (counts > 0).repeat(lengths)
    return frames


def _standardise(tracks: Floats, is_speech: Mask) -> Floats:
    """Return frames of zero mean and a standard spread. `tracks` has a row for each coefficient."""
    lifter = np.arange(1, len(tracks) + 1, dtype=np.float32) ** _LIFTER
    weight = is_speech / np.float32(np.count_nonzero(is_speech))
    tracks -= np.einsum("ij,j->i", tracks, weight)[:, None]
    variance = np.einsum("ij,j->i", np.square(tracks), weight) + 1e-8
    tracks *= (lifter / np.sqrt(lifter @ lifter / len(lifter) * variance))[:, None]
    # Noise draws weak sounds toward the mean. Bringing each frame halfway to one length offsets that.
    tracks /= np.sqrt(np.sqrt(np.einsum("ij,ij->j", tracks, tracks) / len(tracks) + 1e-6))
    return np.ascontiguousarray(tracks.T, np.float32)


def _subtract_mean(frames: Floats, is_speech: Mask) -> Floats:
    """Subtract each column's mean over the speech."""
    mean = is_speech @ frames.astype(np.float64) / (np.count_nonzero(is_speech) or 1)
    return np.asarray(frames - mean.astype(np.float32), np.float32)


@cache
def _to_usual_bands(rate: int) -> Floats:
    """From cepstra at this rate to those at 16 kHz. Bands above the highest one get its level."""
    place = np.interp(band_centres(_USUAL_RATE), band_centres(rate), np.arange(BANDS))
    order = np.arange(COEFFICIENTS)[:, None]
    spectra = np.cos(np.pi * order * (place + 0.5) / BANDS) * np.sqrt(np.where(order, 2, 1) / BANDS)
    return np.asarray(spectra @ cosines(BANDS)[:, :COEFFICIENTS], np.float32)


@cache
def _bases(rate: int) -> tuple[Floats, Floats]:
    """From cepstra to the low bands' log powers, and from those bands to new cepstra."""
    bands = int(np.sum(band_centres(rate) < _HIGHEST_HZ))
    # The stored cepstra say no more than this of so few bands.
    coefficients = min(round(bands * COEFFICIENTS / BANDS), COEFFICIENTS - 1)
    return cosines(BANDS)[:bands, :COEFFICIENTS].T.copy(), cosines(bands)[:, 1 : coefficients + 1].copy()


def degrade(frames: Floats, lengths: Integers, rng: np.random.Generator) -> tuple[Floats, Mask]:
    """The cepstra of one speaker's utterances under a random channel, and the speech found in them.

    The channel adds noise of a random spectrum, 10 to 35 dB down. Half the time it smears the power over
    time, as reverberation does, and a quarter of the time it loses the top bands.
    """
    power = band_power(frames)

    def flicker(deviation: float) -> Floats:
        return np.asarray(np.exp(deviation * rng.standard_normal(power.shape, np.float32)))

    if rng.random() < 0.5:
        t60 = rng.uniform(0.1, 0.7)
        power += reverberation(power, t60) * flicker(0.5)
    tilt = np.linspace(-1, 1, BANDS) * rng.uniform(-1, 4)
    noise = np.exp(tilt + cosines(BANDS)[:, 1:6] @ rng.normal(0, 1.5, 5))
    noise *= power.sum(axis=1).mean() / noise.sum() * 10 ** (-rng.uniform(10, 35) / 10)
    power += noise.astype(np.float32) * flicker(0.4)
    if rng.random() < 0.25:
        power[:, rng.integers(BANDS - 9, BANDS - 3) :] = 1e-4 * power.mean(axis=1, keepdims=True)
    masks = [detect_speech(utterance).mask for utterance in np.split(power, np.cumsum(lengths)[:-1])]
    return cepstra(power), np.concatenate(masks)


def reverberation(power: Floats, t60: float) -> Floats:
    """Return what lingers of each frame's power in the later frames, with as much energy in all."""
    tail = np.zeros_like(power)
    _decay(power, 10 ** (-6 / (t60 * FRAME_RATE)), tail)
    return tail


@kernel
def _decay(power: Floats, decay: float, tail: Floats) -> None:
    for t in range(1, len(power)):
        for band in range(power.shape[1]):
            tail[t, band] = decay * tail[t - 1, band] + (1 - decay) * power[t - 1, band]
