"""A voice as one vector: how its sounds differ from the pool's, less what a room would change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, starts_of
from voicespace.acoustics.degrading import degraded
from voicespace.acoustics.gaussians import Mixture, adapt_means, components_for, fit_mixture, statistics
from voicespace.metrics.speech import Speech

COMPONENTS = 64
ROOM_DIRECTIONS = 6

_RELEVANCE = 4.0
_MIXTURE_FRAMES, _ROUNDS = 50_000, 15
_FEWEST_ROOMS, _MOST_ROOMS, _ROOM_FRAMES = 24, 64, 2000


class VoiceSpace(NamedTuple):
    """The pool's mixture, its speakers' mean vector, and the directions in which rooms move a vector."""

    weights: Floats
    means: Floats
    variances: Floats
    centre: Floats
    rooms: Floats

    def vector(self, frames: Floats) -> Floats:
        """The vector of some speech frames, such as `Speech.spoken` or one utterance's share of it.

        It is not of unit length. Compare vectors by their cosine.
        """
        shift = _shift(frames, Mixture(self.weights, self.means, self.variances)) - self.centre
        return np.asarray(shift - self.rooms @ shift @ self.rooms)


def fit_space(sample: Sequence[Speech], rng: np.random.Generator) -> VoiceSpace:
    """Fit the space to a sample of speakers who all have speech, by nuisance attribute projection."""
    quota = _MIXTURE_FRAMES // len(sample)
    drawn, excerpts = [], []
    for speech in sample:
        drawn.append(rng.permutation(speech.spoken)[:quota].copy())
        excerpts.append(_excerpt(speech))
    frames = np.concatenate(drawn)
    components = components_for(len(frames), COMPONENTS)
    mixture = fit_mixture(frames, components, rng, rounds=_ROUNDS)
    clean = np.array([_shift(excerpt.spoken, mixture) for excerpt in excerpts])
    moves = []
    for k in np.arange(np.clip(len(sample), _FEWEST_ROOMS, _MOST_ROOMS)) % len(sample):
        cepstra, is_speech = degraded(excerpts[k].cepstra, excerpts[k].lengths, rng)
        poor = replace(excerpts[k], cepstra=cepstra, is_speech=is_speech)
        moves.append((_shift(poor.spoken, mixture) - clean[k]) * is_speech.any())
    # A small mixture has few directions, and most of them must be left to the voice.
    rooms = np.linalg.svd(moves, full_matrices=False)[2][: min(ROOM_DIRECTIONS, components // 4)]
    return VoiceSpace(*mixture, clean.sum(axis=0) / (len(clean) + 1), rooms)


def _shift(frames: Floats, mixture: Mixture) -> Floats:
    """The MAP-adapted means less the mixture's, scaled so that their squares sum to a bound on the KL."""
    counts, sums, _ = statistics(frames, mixture)
    shift = adapt_means(mixture.means, counts, sums, _RELEVANCE) - mixture.means
    return np.asarray(shift * np.sqrt(mixture.weights[:, None] / mixture.variances)).ravel()


def _excerpt(speech: Speech) -> Speech:
    """A bounded stretch, from just before the first speech."""
    first = max(int(speech.is_speech.argmax()) - 50, 0)
    rows = slice(first, first + _ROOM_FRAMES)
    starts = starts_of(speech.lengths)
    lengths = (starts + speech.lengths).clip(rows.start, rows.stop) - starts.clip(rows.start, rows.stop)
    cepstra, is_speech = speech.cepstra[rows].copy(), speech.is_speech[rows].copy()
    return Speech(cepstra, is_speech, lengths[lengths > 0], speech.rate, speech.treatment)
