"""A voice as one vector: how its sounds differ from the pool's, less what a room would change.

It needs neither labels nor shared prompts.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, starts_of, unit_length
from voicespace.acoustics.degrading import degraded
from voicespace.acoustics.gaussians import (
    Mixture,
    components_for,
    estimate,
    fit_mixture,
    overall_variance,
    statistics,
    supervector,
)
from voicespace.metrics.base import VectorMetric
from voicespace.metrics.speech import Speech

COMPONENTS = 64
ROOM_DIRECTIONS = 8

_RELEVANCE = 8.0
# Noise moves a frame across a sharp border between two sounds, and only shifts its shares at a soft one.
_SOFTNESS = 2.0
_BROAD_COEFFICIENTS, _SLOPED_COEFFICIENTS = 5, 4
_MIXTURE_FRAMES, _ROUNDS = 50_000, 10
_FEWEST_ROOMS, _MOST_ROOMS, _ROOM_FRAMES = 24, 64, 2000


class Voice(VectorMetric):
    # The cosine of centred vectors has no middle for poor speech to drift to.
    hub_exponent = 0.0

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """A mixture that tells what sound each frame is, and the pool's usual frame for each sound.

        Also the speakers' mean vector, `centre`, and the directions in which `rooms` move a vector.
        """
        drawn, excerpts = [], []
        for speech in sample:
            rows = rng.permutation(speech.is_speech.sum())[: _MIXTURE_FRAMES // len(sample)]
            drawn.append((_outlines(speech)[rows], speech.spoken[rows]))
            excerpts.append(_excerpt(speech))
        outlines, frames = map(np.concatenate, zip(*drawn, strict=True))
        sounds = fit_mixture(outlines, components_for(len(frames), COMPONENTS), rng, rounds=_ROUNDS)
        moments = statistics(outlines, sounds, of=frames, softness=_SOFTNESS)
        usual = estimate(*moments, overall_variance(frames))
        clean = np.array([_shift(excerpt, sounds, usual) for excerpt in excerpts])
        moves = []
        for k in np.arange(np.clip(len(sample), _FEWEST_ROOMS, _MOST_ROOMS)) % len(sample):
            cepstra, is_speech = degraded(excerpts[k].cepstra, excerpts[k].lengths, rng)
            poor = replace(excerpts[k], cepstra=cepstra, is_speech=is_speech)
            moves.append((_shift(poor, sounds, usual) - clean[k]) * is_speech.any())
        # A small mixture has few directions, and most of them must be left to the voice.
        rooms = np.linalg.svd(moves, full_matrices=False)[2][: min(ROOM_DIRECTIONS, len(sounds.weights) // 4)]
        centre = clean.sum(axis=0) / (len(clean) + 1)
        return sounds.arrays("sound_") | usual.arrays() | {"centre": centre, "rooms": rooms}

    def vector(self, speech: Speech, background: Arrays) -> Floats:
        sounds, usual = Mixture.of(background, "sound_"), Mixture.of(background)
        shift, rooms = _shift(speech, sounds, usual) - background["centre"], background["rooms"]
        return unit_length(shift - rooms @ shift @ rooms)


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
    counts, sums, _ = statistics(_outlines(speech), sounds, of=speech.spoken, softness=_SOFTNESS)
    return supervector(usual, counts, sums, _RELEVANCE)


def _excerpt(speech: Speech) -> Speech:
    """A bounded stretch, from just before the first speech."""
    first = max(int(speech.is_speech.argmax()) - 50, 0)
    rows = slice(first, first + _ROOM_FRAMES)
    starts = starts_of(speech.lengths)
    lengths = (starts + speech.lengths).clip(rows.start, rows.stop) - starts.clip(rows.start, rows.stop)
    cepstra, is_speech = speech.cepstra[rows].copy(), speech.is_speech[rows].copy()
    return Speech(cepstra, is_speech, lengths[lengths > 0], speech.rate, speech.treatment)
