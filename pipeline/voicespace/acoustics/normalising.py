"""Take a speaker's room and microphone out of their cepstra, as far as the speech itself allows."""

from functools import cache

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import BANDS, COEFFICIENTS, band_centres, cosines

# A telephone carries nothing higher, and other microphones differ most above it.
_HIGHEST_HZ = 3600
# A root in place of the logarithm, which magnifies the weak bands that noise fills first.
_ROOT = 0.1
# Noise and reverberation disturb the first coefficients most, so the later ones count a little more.
_LIFTER = 0.3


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
    share = (is_speech / is_speech.sum()).astype(np.float32)
    utterance = np.repeat(np.arange(len(lengths)), lengths)
    spoken = np.bincount(utterance, is_speech)
    level = np.bincount(utterance, cepstra[:, 0] * is_speech) / np.maximum(spoken, 1)
    shifted = cepstra - share @ cepstra
    shifted[:, 0] = (cepstra[:, 0] - level[utterance]) * (spoken > 0)[utterance]
    bands = shifted @ (_ROOT * to_bands)
    frames = np.exp(bands, out=bands) @ to_coefficients
    frames -= share @ frames
    lifter = np.arange(1, frames.shape[1] + 1, dtype=np.float32) ** _LIFTER
    frames *= lifter / np.sqrt(np.mean(lifter**2)) / np.sqrt(share @ np.square(frames) + 1e-8)
    # Noise draws weak sounds toward the mean. Bringing each frame halfway to one length undoes part of that.
    length = np.einsum("ij,ij->i", frames, frames) / frames.shape[1]
    frames /= np.sqrt(np.sqrt(length + 1e-6))[:, None]
    return np.asarray(frames)


@kernel
def _less_mean(frames: Floats, is_speech: Mask, first: int) -> Floats:
    """The columns from `first` on, less their means over the speech."""
    total = np.zeros(frames.shape[1] - first)
    for t in np.flatnonzero(is_speech):
        for k in range(len(total)):
            total[k] += frames[t, first + k]
    mean = (total / max(is_speech.sum(), 1)).astype(np.float32)
    result = np.empty((len(frames), len(mean)), np.float32)
    for t in range(len(frames)):
        for k in range(len(mean)):
            result[t, k] = frames[t, first + k] - mean[k]
    return result


@cache
def _bases(rate: int) -> tuple[Floats, Floats]:
    """From cepstra to the low bands' log powers, and from those bands to new cepstra."""
    bands = int(np.sum(band_centres(rate) < _HIGHEST_HZ))
    # The stored cepstra say no more than this of so few bands.
    coefficients = min(round(bands * COEFFICIENTS / BANDS), COEFFICIENTS - 1)
    return cosines(BANDS)[:bands, :COEFFICIENTS].T.copy(), cosines(bands)[:, 1 : coefficients + 1].copy()
