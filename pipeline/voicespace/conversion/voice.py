"""A whole conversion model: training it on WORLD features, and applying it to samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Arrays, Floats, Mask
from voicespace.acoustics.mfcc import mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.conversion.joint import JointMixture, fit_joint
from voicespace.conversion.pairings import PAIRINGS
from voicespace.conversion.trajectories import generate, restore_variance, with_deltas

MOST_COMPONENTS = 32

_PAIRS_A_COMPONENT = 2500
_MOST_PAIRS = 200_000
_LEAST_VOICED = 10


class Unvoiced(Exception):
    """A speaker has no pitch to learn. The argument is the side: 0 for the source, 1 for the target."""


class Recorded(NamedTuple):
    """The speech frames of one utterance: c1 to c24 with their deltas, and F0."""

    frames: Floats
    f0: Floats

    @classmethod
    def of(cls, mcep: Floats, f0: Floats, is_speech: Mask) -> "Recorded":
        # Deltas come first, so that none spans a pause that is cut out.
        return cls(with_deltas(mcep[:, 1:])[is_speech], f0[is_speech])

    @property
    def static(self) -> Floats:
        return self.frames[:, : world.COEFFICIENTS - 1]


def train(
    source: Sequence[Recorded],
    target: Sequence[Recorded],
    pairing: str,
    components: int | None,
    rng: np.random.Generator,
) -> Arrays:
    """The arrays of a stored model. Without `components`, their number follows the amount of speech."""
    pitches = [
        np.log(np.concatenate([u.f0[u.f0 > 0] for u in side]), dtype=np.float64) for side in (source, target)
    ]
    for side, pitch in enumerate(pitches):
        if len(pitch) < _LEAST_VOICED:
            raise Unvoiced(side)
    pairs = PAIRINGS[pairing]([u.static for u in source], [u.static for u in target], rng)
    sample = rng.permutation(len(pairs.source))[:_MOST_PAIRS]
    x, y = (
        np.concatenate([u.frames for u in side])[rows[sample]]
        for side, rows in zip((source, target), pairs, strict=True)
    )
    components = components or int(np.clip(len(sample) // _PAIRS_A_COMPONENT, 1, MOST_COMPONENTS))
    mixture = fit_joint(x, y, components, rng, rounds=30, tolerance=0.01)
    return {
        "weight": mixture.weights,
        "mean": mixture.means,
        "covariance": mixture.covariances,
        "global_variance": np.mean([u.static.var(axis=0, dtype=np.float64) for u in target], axis=0),
        "log_f0_mean": np.array([pitch.mean() for pitch in pitches]),
        "log_f0_deviation": np.array([max(pitch.std(), 0.02) for pitch in pitches]),
    }


def convert(model: Arrays, samples: Floats, rate: int) -> Floats:
    """Samples at the model's rate, in the target's voice."""
    old = world.analyse(samples, rate)
    # A frame of band powers is centred a frame and a half later than WORLD's of the same number.
    speech = np.pad(detect_speech(mel_power(samples, rate)).mask, (1, len(old.f0)))[: len(old.f0)]
    mixture = JointMixture(model["weight"], model["mean"], model["covariance"])
    frames = restore_variance(generate(mixture, old.mcep[:, 1:]), speech, model["global_variance"])
    new = world.Analysis(
        convert_f0(old.f0, model["log_f0_mean"], model["log_f0_deviation"]),
        np.hstack([old.mcep[:, :1], frames]),
    )
    return world.resynthesise(samples, rate, old, new)


def convert_f0(f0: Floats, mean: Floats, deviation: Floats) -> Floats:
    """Match the mean and deviation of log F0, within the range that the vocoder can make."""
    standard = (np.log(np.maximum(f0, 1)) - mean[0]) / deviation[0]
    return np.where(f0 > 0, np.exp(np.clip(mean[1] + standard * deviation[1], np.log(40), np.log(1000))), 0.0)
