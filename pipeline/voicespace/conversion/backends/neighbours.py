"""Any voice to one target: each frame becomes the target's frames that say the same.

As in kNN-VC (Baas et al., 2023), a self-supervised encoder judges what a frame says. Here the frames that
are averaged are WORLD's, so that no neural vocoder is needed.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voicespace.acoustics.arrays import Floats, Mask, unit_length
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.world import Analysis
from voicespace.conversion.backends.base import Backend, Lesson, VoiceFrames
from voicespace.conversion.intonation import log_f0_moments, shift_f0
from voicespace.conversion.trajectories import (
    global_variance,
    most_likely_trajectory,
    restore_variance,
    with_deltas,
)

_DIMS, _NEIGHBOURS = 256, 8
# Where the target never made a sound, the neighbours miss it. Two linear maps bring part of it back:
# from the frame's encoding, learned on the target; and from its own mel-cepstrum, learned on the utterance.
_ENCODING_SHARE, _ENCODING_RIDGE = 0.5, 3000.0
_OWN_SHARE, _OWN_RIDGE = 0.3, 0.1
# The mean encoding of a short word shows the word as much as the speaker, so less of it is removed.
_PRIOR_FRAMES = 10
_BLOCK = 512


@dataclass(frozen=True)
class NeighboursBackend(Backend):
    needs_source = False
    layers = (2, 4)
    most_seconds = 900

    encoding_mean: Floats
    projection: Floats
    bank_encoding: Floats
    bank_mcep: Floats
    slope: Floats
    global_variance: Floats
    target_log_f0: Floats

    @classmethod
    def learn(cls, lesson: Lesson) -> Self:
        """Keep every frame of the target, pauses too, under the principal components of its encoding."""
        target = lesson.target
        rows = [np.minimum(np.rint(u.encoded_at * FRAME_RATE).astype(int), len(u.f0) - 1) for u in target]
        mcep = np.concatenate([with_deltas(u.mcep[:, 1:])[at] for u, at in zip(target, rows, strict=True)])
        is_speech = np.concatenate([u.is_speech[at] for u, at in zip(target, rows, strict=True)])
        encoding = np.concatenate([u.encoding for u in target], dtype=np.float32)
        mean, projection = _principal_components(encoding[is_speech])
        encoding -= mean
        bank = encoding @ projection
        return cls(
            mean,
            projection,
            bank,
            mcep,
            _ridge(bank, mcep - mcep.mean(axis=0), _ENCODING_RIDGE),
            global_variance([u.mcep[u.is_speech, 1:] for u in target]),
            np.array(log_f0_moments([u.f0[u.is_speech] for u in target])[0]),
        )

    def convert(self, utterance: VoiceFrames) -> Analysis:
        speech = utterance.is_speech
        projected = (utterance.encoding - self.encoding_mean) @ self.projection
        times = np.arange(len(speech)) / FRAME_RATE
        queries = np.column_stack([np.interp(times, utterance.encoded_at, column) for column in projected.T])
        queries -= queries[speech].sum(axis=0) / (speech.sum() + _PRIOR_FRAMES)
        means = self._looked_up(queries.astype(np.float32))
        means += _OWN_SHARE * (_predicted(with_deltas(utterance.mcep[:, 1:]), means, speech) - means)
        variances = np.broadcast_to(self.bank_mcep.var(axis=0) + 1e-8, means.shape)
        frames = restore_variance(most_likely_trajectory(means, variances), speech, self.global_variance)
        f0 = shift_f0(utterance.f0, float(self.target_log_f0))
        return Analysis(f0, np.hstack([utterance.mcep[:, :1], frames]))

    def _looked_up(self, queries: Floats) -> Floats:
        """The mean of the nearest frames by cosine, moved along the slope toward the query."""
        bank = self.bank_encoding
        directions = unit_length(bank)
        residuals = self.bank_mcep - _ENCODING_SHARE * bank @ self.slope
        count = min(_NEIGHBOURS, len(bank))
        means = np.asarray(_ENCODING_SHARE * queries @ self.slope, np.float64)
        for first in range(0, len(queries), _BLOCK):
            nearest = (queries[first : first + _BLOCK] @ directions.T).argpartition(-count)[:, -count:]
            means[first : first + _BLOCK] += residuals[nearest].mean(axis=1)
        return means


def _principal_components(frames: Floats) -> tuple[Floats, Floats]:
    """The mean, and the matrix that scales each dimension to unit variance and keeps the main axes."""
    mean, deviation = frames.mean(axis=0), np.maximum(frames.std(axis=0), 1e-6)
    standard = (frames - mean) / deviation
    axes = np.linalg.eigh(standard.T @ standard)[1][:, ::-1][:, :_DIMS]
    return mean, axes / deviation[:, None]


def _predicted(own: Floats, wanted: Floats, speech: Mask) -> Floats:
    """As much of `wanted` as one linear map of `own` can give."""
    if speech.sum() < 2:
        return wanted
    standard = (own - own[speech].mean(axis=0)) / np.maximum(own[speech].std(axis=0), 1e-6)
    mean = wanted[speech].mean(axis=0)
    return np.asarray(
        mean + standard @ _ridge(standard[speech], wanted[speech] - mean, _OWN_RIDGE * speech.sum())
    )


def _ridge(x: Floats, y: Floats, penalty: float) -> Floats:
    return np.asarray(np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y))
