"""Symmetric KL between Gaussians of the cardinal vowels, summed (Charlet et al., equations 7 and 8)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats
from voicespace.acoustics.gaussians import symmetric_kl
from voicespace.acoustics.phones import VOWELS, cardinal_vowels
from voicespace.metrics.base import Diagnostics, Metric, Notice, Unavailable
from voicespace.metrics.speech import Speech

PRIOR_FRAMES = 16


class CanonicalVowels(Metric):
    needs = "phones"
    treatment = "narrowed"
    own_options = ("vowels",)
    blocks_a_tile = 2

    def check(self) -> None:
        if not any(self._phones):
            raise Unavailable(f"/a/, /i/ and /u/ are not {self._cure}")

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Each vowel's pooled moments."""
        total = np.sum([self._moments(speech) for speech in sample], axis=0)
        # A little of the identity keeps a vowel that few have said from being singular.
        total += 0.01 * np.eye(total.shape[1])
        return {"moments": total / total[:, :1, :1]}

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        own = self._moments(speech)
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
            for v in range(len(VOWELS))
        ]
        return {"distance": np.maximum(np.sum(divergences, axis=0), 0)}

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        notices = []
        for vowel, phones, frames in zip(VOWELS, self._phones, everyone["vowel_frames"].T, strict=True):
            if not phones:
                notices.append(Notice(f"cv does without /{vowel}/, which is not {self._cure}."))
            elif few := [speakers[k] for k in np.flatnonzero(frames <= PRIOR_FRAMES // 4).tolist()]:
                notices.append(Notice(f"cv: little or no /{vowel}/ from {{}}; the pool's stands in.", few))
        return Diagnostics({"vowel": VOWELS, "vowel_frames": everyone["vowel_frames"]}, notices)

    @cached_property
    def _phones(self) -> list[list[int]]:
        """For each vowel, the phones that count as it."""
        names = self.settings.phones
        found = {**cardinal_vowels(names), **self.settings.vowels}
        return [[names.index(name) for name in found[vowel]] for vowel in VOWELS]

    @property
    def _cure(self) -> str:
        return f"among the phones ({' '.join(self.settings.phones[:60])}); name them as in --vowel a=NAME"

    def _moments(self, speech: Speech) -> Floats:
        """For each vowel, Σ zzᵀ with z = (1, frame): the count, the sum and the second moment at once."""
        chosen = (speech.frames[np.isin(speech.phone, phones)] for phones in self._phones)
        extended = (np.column_stack([np.ones(len(frames)), frames]) for frames in chosen)
        return np.stack([z.T @ z for z in extended])
