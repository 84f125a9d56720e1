"""One speaker to another, by a Gaussian mixture of their paired frames (Toda et al., 2007)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.world import COEFFICIENTS, Analysis
from voicespace.conversion.backends.base import Backend, Lesson, VoiceFrames
from voicespace.conversion.intonation import convert_f0, log_f0_moments
from voicespace.conversion.joint import JointMixture, fit_joint
from voicespace.conversion.pairings import PAIRINGS
from voicespace.conversion.trajectories import generate, global_variance, restore_variance, with_deltas

_MOST_COMPONENTS, _PAIRS_A_COMPONENT = 32, 2500
_MOST_PAIRS = 200_000


@dataclass(frozen=True)
class MixtureBackend(Backend):
    needs_source = True

    weight: Floats
    mean: Floats
    covariance: Floats
    global_variance: Floats
    log_f0_mean: Floats
    log_f0_deviation: Floats

    @classmethod
    def learn(cls, lesson: Lesson) -> Self:
        """Without `components`, their number follows the amount of speech."""
        sides = lesson.source, lesson.target
        # Deltas come first, so that none spans a pause that is cut out.
        frames = [[with_deltas(u.mcep[:, 1:])[u.is_speech] for u in side] for side in sides]
        source, target = ([own[:, : COEFFICIENTS - 1] for own in side] for side in frames)
        pairs = PAIRINGS[lesson.pairing](source, target, lesson.rng)
        sample = lesson.rng.permutation(len(pairs.source))[:_MOST_PAIRS]
        x, y = (np.concatenate(side)[rows[sample]] for side, rows in zip(frames, pairs, strict=True))
        components = lesson.components or int(np.clip(len(sample) // _PAIRS_A_COMPONENT, 1, _MOST_COMPONENTS))
        joint = fit_joint(x, y, components, lesson.rng, rounds=30, tolerance=0.01)
        mean, deviation = np.transpose([log_f0_moments([u.f0[u.is_speech] for u in side]) for side in sides])
        return cls(joint.weights, joint.means, joint.covariances, global_variance(target), mean, deviation)

    def convert(self, utterance: VoiceFrames) -> Analysis:
        smooth = generate(JointMixture(self.weight, self.mean, self.covariance), utterance.mcep[:, 1:])
        frames = restore_variance(smooth, utterance.is_speech, self.global_variance)
        f0 = convert_f0(utterance.f0, self.log_f0_mean, self.log_f0_deviation)
        return Analysis(f0, np.hstack([utterance.mcep[:, :1], frames]))
