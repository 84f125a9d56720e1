"""A voice as one vector: how its sounds differ from the pool's, less what a room would change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, starts_of
from voicespace.acoustics.degrading import degraded
from voicespace.acoustics.gaussians import (
    Mixture,
    adapt_means,
    components_for,
    estimate,
    fit_mixture,
    shrinkage,
    statistics,
)
from voicespace.metrics.speech import Speech

COMPONENTS = 64
ROOM_DIRECTIONS = 8

_RELEVANCE = 8.0
# Noise moves a frame across a sharp border between two sounds, and only shifts its shares at a soft one.
_SOFTNESS = 2.0
_BROAD_COEFFICIENTS, _SLOPED_COEFFICIENTS = 5, 4
_MIXTURE_FRAMES, _ROUNDS = 50_000, 10
_FEWEST_ROOMS, _MOST_ROOMS, _ROOM_FRAMES = 24, 64, 2000


class VoiceSpace(NamedTuple):
    """Where the pool's voices lie.

    Attributes:
        sounds: A mixture over `_outlines`, which tells what sound each frame is.
        usual: The pool's whole frames, for each of those sounds.
        centre: The speakers' mean vector.
        rooms: The directions in which rooms move a vector.
    """

    sounds: Mixture
    usual: Mixture
    centre: Floats
    rooms: Floats

    def vector(self, speech: Speech) -> Floats:
        """It is not of unit length. Compare vectors by their cosine."""
        shift = _shift(speech, self.sounds, self.usual) - self.centre
        return np.asarray(shift - self.rooms @ shift @ self.rooms)

    def arrays(self) -> Arrays:
        return {str(k): each for k, each in enumerate([*self.sounds, *self.usual, self.centre, self.rooms])}

    @classmethod
    def of(cls, arrays: Arrays) -> "VoiceSpace":
        each = [arrays[str(k)] for k in range(len(arrays))]
        return cls(Mixture(*each[:3]), Mixture(*each[3:6]), *each[6:])


def fit_space(sample: Sequence[Speech], rng: np.random.Generator) -> VoiceSpace:
    """Fit the space to a sample of speakers who all have speech, by nuisance attribute projection."""
    drawn, excerpts = [], []
    for speech in sample:
        rows = rng.permutation(speech.is_speech.sum())[: _MIXTURE_FRAMES // len(sample)]
        drawn.append((_outlines(speech)[rows], speech.spoken[rows]))
        excerpts.append(_excerpt(speech))
    outlines, frames = map(np.concatenate, zip(*drawn, strict=True))
    sounds = fit_mixture(outlines, components_for(len(frames), COMPONENTS), rng, rounds=_ROUNDS)
    usual = estimate(*statistics(outlines, sounds, of=frames, softness=_SOFTNESS), frames.var(axis=0) + 1e-6)
    clean = np.array([_shift(excerpt, sounds, usual) for excerpt in excerpts])
    moves = []
    for k in np.arange(np.clip(len(sample), _FEWEST_ROOMS, _MOST_ROOMS)) % len(sample):
        cepstra, is_speech = degraded(excerpts[k].cepstra, excerpts[k].lengths, rng)
        poor = replace(excerpts[k], cepstra=cepstra, is_speech=is_speech)
        moves.append((_shift(poor, sounds, usual) - clean[k]) * is_speech.any())
    # A small mixture has few directions, and most of them must be left to the voice.
    rooms = np.linalg.svd(moves, full_matrices=False)[2][: min(ROOM_DIRECTIONS, len(sounds.weights) // 4)]
    return VoiceSpace(sounds, usual, clean.sum(axis=0) / (len(clean) + 1), rooms)


def _outlines(speech: Speech) -> Floats:
    """Each speech frame's broad shape, and how that and the level are changing.

    That tells which sound it is. The finer shape tells more of who says it, and is left to be measured.
    """
    now = np.flatnonzero(speech.is_speech)
    if not len(now):
        return np.empty((0, _BROAD_COEFFICIENTS + _SLOPED_COEFFICIENTS + 1), np.float32)

    def change(values: Floats, frames: int) -> Floats:
        return values.take(now + frames, axis=0, mode="clip") - values.take(now - frames, axis=0, mode="clip")

    sloped, level = speech.frames[:, :_SLOPED_COEFFICIENTS].copy(), speech.cepstra[:, :1].copy()
    slopes, rise = (change(sloped, 3) + change(sloped, 4)) / 2, change(level, 4)
    return np.hstack([speech.frames[now, :_BROAD_COEFFICIENTS], slopes, rise / (rise.std() + 1e-6)])


def _shift(speech: Speech, sounds: Mixture, usual: Mixture) -> Floats:
    """The MAP-adapted means less the usual ones, scaled so that their squares sum to a bound on the KL."""
    counts, sums, _ = statistics(_outlines(speech), sounds, of=speech.spoken, softness=_SOFTNESS)
    shift = adapt_means(usual.means, counts, sums, _RELEVANCE) - usual.means
    shift /= shrinkage(counts, usual.weights, _RELEVANCE)
    return np.asarray(shift * np.sqrt(usual.weights[:, None] / usual.variances)).ravel()


def _excerpt(speech: Speech) -> Speech:
    """A bounded stretch, from just before the first speech."""
    first = max(int(speech.is_speech.argmax()) - 50, 0)
    rows = slice(first, first + _ROOM_FRAMES)
    starts = starts_of(speech.lengths)
    lengths = (starts + speech.lengths).clip(rows.start, rows.stop) - starts.clip(rows.start, rows.stop)
    cepstra, is_speech = speech.cepstra[rows].copy(), speech.is_speech[rows].copy()
    return Speech(cepstra, is_speech, lengths[lengths > 0], speech.rate, speech.treatment)
