"""The same computations, glued from the libraries that people use today. Tests use them as oracles."""

from typing import Any

import librosa
import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_normal

from voicespace.acoustics.arrays import Floats

# A frame and its delta, as nnmnkwii describes them.
WINDOWS = [(0, 0, np.array([1.0])), (1, 1, np.array([-0.5, 0.0, 0.5]))]


def librosa_mfcc(samples: Floats, rate: int) -> Floats:
    """librosa with voicespace's options. It centres the window in the FFT, hence the padding."""
    window = round(0.03 * rate)
    size = 1 << (window - 1).bit_length()
    padded = np.pad(librosa.effects.preemphasis(samples, coef=0.97), (size - window) // 2)
    power = librosa.feature.melspectrogram(
        y=padded,
        sr=rate,
        n_fft=size,
        hop_length=rate // 100,
        win_length=window,
        window=np.hamming(window).astype(np.float32),
        center=False,
        n_mels=26,
        htk=True,
        norm=None,
    )
    return librosa.feature.mfcc(S=np.log(np.maximum(power, 1e-16)), n_mfcc=14).T


def gmm_convert(mixture: Any, frames: Floats) -> Floats:
    """The expected target frames under scikit-learn's mixture of joined frames."""
    d = frames.shape[1]
    scores, expected = [], []
    for weight, mean, covariance in zip(mixture.weights_, mixture.means_, mixture.covariances_, strict=True):
        scores.append(np.log(weight) + multivariate_normal(mean[:d], covariance[:d, :d]).logpdf(frames))
        expected.append(
            mean[d:] + (frames - mean[:d]) @ np.linalg.solve(covariance[:d, :d], covariance[:d, d:])
        )
    return np.einsum("ki,kid->id", softmax(scores, axis=0), expected)
