"""Take a speaker's room and microphone out of their cepstra, as far as the speech itself allows."""

from functools import cache, partial

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import BANDS, COEFFICIENTS, band_centres, cosines

# A telephone carries nothing higher, and other microphones differ most above it.
_HIGHEST_HZ = 3600
# A root in place of the logarithm, which magnifies the weak bands that noise fills first.
_ROOT = 0.1
# Noise and reverberation disturb the first coefficients most, so the later ones count a little more.
_LIFTER = 0.3
# The rate at which these settings were chosen.
_USUAL_RATE = 16_000


def centred(cepstra: Floats, is_speech: Mask) -> Floats:
    """c1 to c13, less their mean over the speech."""
    return _less_mean(cepstra, is_speech, 1)


def narrowed(cepstra: Floats, is_speech: Mask, rate: int) -> Floats:
    """The cepstra of the bands under 3.6 kHz alone, less their mean. Shape (frames, 10) at 16 kHz."""
    to_bands, to_coefficients = _bases(rate)
    return _less_mean(cepstra[:, 1:] @ (to_bands[1:] @ to_coefficients), is_speech, 0)


def normalised(cepstra: Floats, is_speech: Mask, lengths: Integers, rate: int) -> Floats:
    """One speaker's frames on the bands under 3.6 kHz, with zero mean and a standard spread.

    `cepstra` holds c0 to c13 of utterances of these `lengths`, end to end. Neither a fixed filter nor
    an utterance's gain changes the result. Shape (frames, 10) at 16 kHz.
    """
    to_bands, to_coefficients = _bases(rate)
    if not is_speech.any():
        return np.zeros((len(cepstra), to_coefficients.shape[1]), np.float32)
    bands = (_ROOT * to_bands).T @ _levelled(cepstra, is_speech, lengths).T
    return _standardised(to_coefficients.T @ np.exp(bands, out=bands), is_speech)


def rebanded(cepstra: Floats, is_speech: Mask, lengths: Integers, rate: int) -> Floats:
    """`normalised` frames, on the mel bands of a 16 kHz analysis even if the rate was lower.

    A lower rate has narrower bands, and so finer cepstra. With these frames, telephone speech gives much the
    same distances whether it is stored at 8 kHz or at 16.
    """
    if rate < _USUAL_RATE:
        cepstra = cepstra @ _to_usual_bands(rate)
    return normalised(cepstra, is_speech, lengths, max(rate, _USUAL_RATE))


@kernel
def _levelled(cepstra: Floats, is_speech: Mask, lengths: Integers) -> Floats:
    """Less the speaker's mean, and for c0 each utterance's. An utterance with no speech has a c0 of 0."""
    frames, end = _less_mean(cepstra, is_speech, 0), 0
    for length in lengths:
        start, end = end, end + length
        spoken = frames[start:end, 0][is_speech[start:end]]
        if len(spoken):
            frames[start:end, 0] -= spoken.mean()
        else:
            frames[start:end, 0] = 0
    return frames


@kernel
def _standardised(tracks: Floats, is_speech: Mask) -> Floats:
    """Frames of zero mean and a standard spread, from a row for each coefficient, which is overwritten."""
    dims, count = tracks.shape
    lifter, spoken = np.arange(1, dims + 1) ** _LIFTER, is_speech.astype(np.float32)
    lifter, squares = lifter / np.sqrt(np.mean(lifter**2)), np.zeros(count, np.float32)
    frames_spoken = is_speech.sum()
    for k in range(dims):
        track = tracks[k]
        mean = np.float32(_sums_about(0.0, track, spoken)[0] / frames_spoken)
        scale = np.float32(
            lifter[k] / np.sqrt(_sums_about(float(mean), track, spoken)[1] / frames_spoken + 1e-8)
        )
        for t in range(count):
            track[t] = (track[t] - mean) * scale
            squares[t] += track[t] ** 2
    # Noise draws weak sounds toward the mean. Bringing each frame halfway to one length offsets that.
    shrink = np.float32(1) / np.sqrt(np.sqrt(squares / np.float32(dims) + np.float32(1e-6)))
    frames = np.empty((count, dims), np.float32)
    for t in range(count):
        for k in range(dims):
            frames[t, k] = tracks[k, t] * shrink[t]
    return frames


@partial(kernel, any_order=True)
def _sums_about(centre: float, values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted sums of the values' offsets from `centre`, and of their squares."""
    total = squares = 0.0
    for t in range(len(values)):
        offset = np.float64(values[t]) - centre
        total, squares = total + weights[t] * offset, squares + weights[t] * offset * offset
    return total, squares


@kernel
def _less_mean(frames: Floats, is_speech: Mask, first: int) -> Floats:
    """The columns from `first` on, less their means over the speech."""
    total = np.zeros(frames.shape[1] - first)
    for t in range(len(frames)):
        if is_speech[t]:
            for k in range(len(total)):
                total[k] += frames[t, first + k]
    mean = (total / max(is_speech.sum(), 1)).astype(np.float32)
    result = np.empty((len(frames), len(mean)), np.float32)
    for t in range(len(frames)):
        for k in range(len(mean)):
            result[t, k] = frames[t, first + k] - mean[k]
    return result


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
