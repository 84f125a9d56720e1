"""Symmetric KL between Gaussians of the cardinal vowels, summed (section 3.2, equations 7 and 8)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats
from voicespace.acoustics.gaussians import symmetric_kl
from voicespace.metrics.base import Metric, Voice

PRIOR_FRAMES = 16


@dataclass(frozen=True)
class CanonicalVowels(Metric):
    # For each vowel, the phones that count as it.
    phones: Sequence[Sequence[int]]

    def background(self, sample: Sequence[Voice], rng: np.random.Generator) -> Arrays:
        """Each vowel's pooled moments."""
        total = np.sum([self._moments(voice) for voice in sample], axis=0)
        # A little of the identity keeps a vowel that few have said from being singular.
        total += 0.01 * np.eye(total.shape[1])
        return {"moments": total / total[:, :1, :1]}

    def model(self, voice: Voice, background: Arrays) -> Arrays:
        own = self._moments(voice)
        moments = own + PRIOR_FRAMES * background["moments"]
        moments /= moments[:, :1, :1]
        mean = moments[:, 0, 1:]
        covariance = moments[:, 1:, 1:] - mean[:, :, None] * mean[:, None, :]
        frames = own[None, :, 0, 0].astype(np.int64)
        return {
            "mean": mean[None],
            "covariance": covariance[None],
            "vowel_frames": frames,
            "usable_frames": frames.sum(axis=1),
        }

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        divergences = [
            symmetric_kl(a["mean"][:, v], a["covariance"][:, v], b["mean"][:, v], b["covariance"][:, v])
            for v in range(len(self.phones))
        ]
        return {"distance": np.maximum(np.sum(divergences, axis=0), 0)}

    def _moments(self, voice: Voice) -> Floats:
        """For each vowel, Σ zzᵀ with z = (1, frame): the count, the sum and the second moment at once."""
        chosen = (voice.frames[np.isin(voice.phone, phones)] for phones in self.phones)
        extended = (np.column_stack([np.ones(len(frames)), frames]) for frames in chosen)
        return np.stack([z.T @ z for z in extended])
