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
# A root in position of the logarithm, which magnifies the weak bands that noise fills first.
_ROOT = 0.1
# Noise and reverberation disturb the first coefficients most, so the later ones count a little more.
_LIFTER = 0.3
# The rate at which these settings were chosen.
_USUAL_RATE = 16_000


def centre(cepstra: Floats, is_speech: Mask) -> Floats:
    """Return c1 to c13 minus their mean over the speech frames (cepstral mean normalisation)."""
    return _subtract_mean(cepstra[:, 1:], is_speech)


def band_limit(cepstra: Floats, is_speech: Mask, rate: int) -> Floats:
    """Return cepstra of only the bands under 3.6 kHz, minus their speech mean.

    Shape (frames, 10) at 16 kHz.
    """
    to_bands, to_coefficients = _bases(rate)
    return _subtract_mean(cepstra[:, 1:] @ (to_bands[1:] @ to_coefficients), is_speech)


def normalise(cepstra: Floats, is_speech: Mask, lengths: Integers, rate: int) -> Floats:
    """Return one speaker's channel-normalised cepstra. Shape (frames, 10) at 16 kHz.

    They are root-compressed cepstra of the bands under 3.6 kHz, with standardised mean and variance.
    `cepstra` holds c0 to c13 of concatenated utterances of these `lengths`. Neither a fixed filter nor an
    utterance's gain changes the result.

    Statistics come from the speech frames, but every frame is returned. If there is no speech, the result is
    all zeros.
    """
    to_bands, to_coefficients = _bases(rate)
    if not is_speech.any():
        return np.zeros((len(cepstra), to_coefficients.shape[1]), np.float32)
    bands = (_ROOT * to_bands).T @ _remove_levels(cepstra, is_speech, lengths).T
    return _standardise(to_coefficients.T @ np.exp(bands, out=bands), is_speech)


def normalise_on_16k_bands(cepstra: Floats, is_speech: Mask, lengths: Integers, rate: int) -> Floats:
    """Apply `normalise`, after interpolating cepstra of a lower sample rate to the mel bands of 16 kHz.

    A lower rate has narrower bands, and so finer cepstra. With these frames, telephone speech gives much the
    same distances whether it is stored at 8 kHz or at 16.

    At 16 kHz or more, this is the same as `normalise`.
    """
    if rate < _USUAL_RATE:
        cepstra = cepstra @ _to_usual_bands(rate)
    return normalise(cepstra, is_speech, lengths, max(rate, _USUAL_RATE))


def _remove_levels(cepstra: Floats, is_speech: Mask, lengths: Integers) -> Floats:
    """Subtract the speaker's mean cepstrum, and from c0 each utterance's mean level.

    Means are taken over the speech frames. An utterance with no speech gets a c0 of 0.
    """
    frames = _subtract_mean(cepstra, is_speech)
    utterance = np.arange(len(lengths)).repeat(lengths)
    counts = np.bincount(utterance, is_speech, len(lengths))
    levels = np.bincount(utterance, frames[:, 0] * is_speech, len(lengths)) / np.maximum(counts, 1)
    frames[:, 0] = (frames[:, 0] - levels.repeat(lengths)) * (counts > 0).repeat(lengths)
    return frames


def _standardise(tracks: Floats, is_speech: Mask) -> Floats:
    """Normalise the mean and variance of `tracks` (coefficients, frames) over the speech, and lifter them.

    Each frame's length is then partly normalised. The result has the shape (frames, coefficients), and
    `tracks` is overwritten.
    """
    lifter = np.arange(1, len(tracks) + 1, dtype=np.float32) ** _LIFTER
    weight = is_speech / np.float32(np.count_nonzero(is_speech))
    tracks -= np.einsum("ij,j->i", tracks, weight)[:, None]
    variance = np.einsum("ij,j->i", np.square(tracks), weight) + 1e-8
    tracks *= (lifter / np.sqrt(lifter @ lifter / len(lifter) * variance))[:, None]
    # Noise draws weak sounds toward the mean. Bringing each frame halfway to one length offsets that.
    tracks /= np.sqrt(np.sqrt(np.einsum("ij,ij->j", tracks, tracks) / len(tracks) + 1e-6))
    return np.ascontiguousarray(tracks.T, np.float32)


def _subtract_mean(frames: Floats, is_speech: Mask) -> Floats:
    """Return the frames minus each column's mean over the speech frames."""
    mean = is_speech @ frames.astype(np.float64) / (np.count_nonzero(is_speech) or 1)
    return np.asarray(frames - mean.astype(np.float32), np.float32)


@cache
def _to_usual_bands(rate: int) -> Floats:
    """Return the matrix that converts cepstra at this sample rate to cepstra at 16 kHz.

    Bands above the highest available band get that band's level.
    """
    position = np.interp(band_centres(_USUAL_RATE), band_centres(rate), np.arange(BANDS))
    order = np.arange(COEFFICIENTS)[:, None]
    spectra = np.cos(np.pi * order * (position + 0.5) / BANDS) * np.sqrt(np.where(order, 2, 1) / BANDS)
    return np.asarray(spectra @ cosines(BANDS)[:, :COEFFICIENTS], np.float32)


@cache
def _bases(rate: int) -> tuple[Floats, Floats]:
    """Return the matrices from cepstra to the log powers under 3.6 kHz, and from those to new cepstra."""
    bands = int(np.sum(band_centres(rate) < _HIGHEST_HZ))
    # The stored cepstra are too smooth to determine more coefficients than this.
    coefficients = min(round(bands * COEFFICIENTS / BANDS), COEFFICIENTS - 1)
    return cosines(BANDS)[:bands, :COEFFICIENTS].T.copy(), cosines(bands)[:, 1 : coefficients + 1].copy()


def degrade(frames: Floats, lengths: Integers, rng: np.random.Generator) -> tuple[Floats, Mask]:
    """Simulate a random poor channel on one speaker's cepstra, and return new cepstra and a new speech mask.

    The channel adds noise of a random spectrum, 10 to 35 dB down. Half the time it smears the power over
    time, as reverberation does, and a quarter of the time it loses the top bands.

    `frames` holds concatenated utterances of these `lengths`. Speech is detected again in each degraded
    utterance.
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
    """Return the reverberant tail of band powers (frames, bands), which decays by 60 dB in `t60` seconds.

    The tail has as much total energy as the direct sound.
    """
    tail = np.zeros_like(power)
    _decay(power, 10 ** (-6 / (t60 * FRAME_RATE)), tail)
    return tail


@kernel
def _decay(power: Floats, decay: float, tail: Floats) -> None:
    """Fill `tail` with an exponential moving average of each band's power in the earlier frames."""
    for t in range(1, len(power)):
        for band in range(power.shape[1]):
            tail[t, band] = decay * tail[t - 1, band] + (1 - decay) * power[t - 1, band]
