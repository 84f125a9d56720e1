"""The metrics of one vector for each speaker: `voice`, `neural`, `traits` and `uncertainty`.

They need neither labels nor shared prompts.

`traits` and `uncertainty` describe speaking style and channel. A test panel must represent these as well as
the voices, so they count for `mirror` and `split`. They do not count for `cover`, where an unusual room would
be mistaken for a rare voice. To add such a metric, list it in `STYLE_METRICS`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats, join_columns, starts_of, unit_length, whitening
from voicespace.acoustics.gaussians import (
    Mixture,
    components_for,
    estimate,
    fit_mixture,
    overall_variance,
    statistics,
    supervector,
)
from voicespace.acoustics.normalising import degrade
from voicespace.metrics.base import Speech, VectorMetric

COMPONENTS = 64
ROOM_DIRECTIONS = 8

_RELEVANCE = 8.0
# Soft posteriors are more robust: noise shifts them a little, where it would flip a hard assignment.
_SOFTNESS = 2.0
_BROAD_COEFFICIENTS = 5
_SLOPED_COEFFICIENTS = 4
_MIXTURE_FRAMES = 50_000
_ROUNDS = 10
_FEWEST_ROOMS = 24
_MOST_ROOMS = 64
_ROOM_FRAMES = 2000

# In standard deviations. Without this limit, one broken recording would outweigh everyone else.
_FARTHEST = 4.0


class Voice(VectorMetric):
    """The cosine distance between GMM supervectors, with the main directions of channel variation removed."""

    # No correction is needed: unit vectors have no centre toward which poor speech could drift.
    hub_exponent = 0.0

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Fit a mixture that assigns frames to sound classes, and the mean and variance of each class.

        Also return the speakers' mean supervector, `centre`, and the main directions in which simulated
        channels move a supervector, `rooms`.
        """
        drawn, excerpts = [], []
        for speech in sample:
            rows = rng.permutation(speech.is_speech.sum())[: _MIXTURE_FRAMES // len(sample)]
            drawn.append((_phonetic_features(speech)[rows], speech.spoken[rows]))
            excerpts.append(_excerpt(speech))
        phonetic, frames = join_columns(drawn)
        sounds = fit_mixture(phonetic, components_for(len(frames), COMPONENTS), rng, rounds=_ROUNDS)
        moments = statistics(phonetic, sounds, of=frames, softness=_SOFTNESS)
        usual = estimate(*moments, overall_variance(frames))
        clean = np.array([_shift(excerpt, sounds, usual) for excerpt in excerpts])
        moves = []
        for k in np.arange(np.clip(len(sample), _FEWEST_ROOMS, _MOST_ROOMS)) % len(sample):
            cepstra, is_speech = degrade(excerpts[k].cepstra, excerpts[k].lengths, rng)
            poor = replace(excerpts[k], cepstra=cepstra, is_speech=is_speech)
            moves.append((_shift(poor, sounds, usual) - clean[k]) * is_speech.any())
        # A small mixture has few directions, and most of them must be left to the voice.
        rooms = np.linalg.svd(moves, full_matrices=False)[2][: min(ROOM_DIRECTIONS, len(sounds.weights) // 4)]
        centre = clean.sum(axis=0) / (len(clean) + 1)
        return sounds.arrays("sound_") | usual.arrays() | {"centre": centre, "rooms": rooms}

    def vector(self, speech: Speech, background: Arrays) -> Floats:
        """Return the speaker's centred supervector at unit length, without the channel directions."""
        sounds = Mixture.of(background, "sound_")
        usual = Mixture.of(background)
        shift = _shift(speech, sounds, usual) - background["centre"]
        rooms = background["rooms"]
        return unit_length(shift - rooms @ shift @ rooms)


def _phonetic_features(speech: Speech) -> Floats:
    """Return each speech frame's first five coefficients, with the deltas of four of them and of the level.

    These identify the sound. The higher coefficients say more about the speaker, and are left out.
    """
    now = np.flatnonzero(speech.is_speech)
    if not len(now):
        return np.empty((0, _BROAD_COEFFICIENTS + _SLOPED_COEFFICIENTS + 1), np.float32)

    def change(values: Floats, frames: int) -> Floats:
        return values.take(now + frames, axis=0, mode="clip") - values.take(now - frames, axis=0, mode="clip")

    sloped = speech.frames[:, :_SLOPED_COEFFICIENTS].copy()
    level = speech.cepstra[:, :1].copy()
    slopes = (change(sloped, 3) + change(sloped, 4)) / 2
    rise = change(level, 4)
    return np.hstack([speech.frames[now, :_BROAD_COEFFICIENTS], slopes, rise / (rise.std() + 1e-6)])


def _shift(speech: Speech, sounds: Mixture, usual: Mixture) -> Floats:
    """Return the speaker's supervector relative to `usual`, with frames assigned to classes by `sounds`."""
    counts, sums, _ = statistics(_phonetic_features(speech), sounds, of=speech.spoken, softness=_SOFTNESS)
    return supervector(usual, counts, sums, _RELEVANCE)


def _excerpt(speech: Speech) -> Speech:
    """Return up to 20 s of a speaker's frames, starting just before the first speech.

    The excerpt starts half a second early, and has no phones, units or embeddings.
    """
    first = max(int(speech.is_speech.argmax()) - 50, 0)
    rows = slice(first, first + _ROOM_FRAMES)
    starts = starts_of(speech.lengths)
    lengths = (starts + speech.lengths).clip(rows.start, rows.stop) - starts.clip(rows.start, rows.stop)
    cepstra = speech.cepstra[rows].copy()
    is_speech = speech.is_speech[rows].copy()
    return Speech(cepstra, is_speech, lengths[lengths > 0], speech.rate, speech.treatment)


class Neural(VectorMetric):
    """The cosine distance between speakers' mean embeddings from a pretrained model, centred and whitened."""

    needs = "embeddings"
    own_options = ("model",)

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Return the speakers' mean embedding and a regularised whitening matrix.

        Whitening discounts what many speakers share, such as a room or mood. It is milder with fewer
        speakers, since full whitening would leave a few speakers all equally far apart.
        """
        means = [_direction(speech, sample[0].embeddings.shape[1]) for speech in sample]
        centre = np.sum(means, axis=0) / (len(means) + 1)
        scatter = (means - centre).T @ (means - centre)
        covariance = len(means) * scatter / max(scatter.trace(), 1e-12)
        return {"centre": centre, "whitening": whitening(covariance, 1.0)}

    def vector(self, speech: Speech, background: Arrays) -> Floats:
        """Return the speaker's mean embedding, centred, whitened and scaled to unit length."""
        centre = background["centre"]
        return unit_length((_direction(speech, len(centre)) - centre) @ background["whitening"])


def _direction(speech: Speech, dims: int) -> Floats:
    """Return the unit-length mean of a speaker's normalised embeddings, or zeros if there are none."""
    return unit_length(unit_length(speech.embeddings.reshape(-1, dims).astype(np.float64)).sum(axis=0))


class StyleMetric(NamedTuple):
    """A metric of speaking style and channel: the Euclidean distance between standardised measures.

    Attributes:
        kind: The result that adds the measures to the table of takes.
        made_by: What a user runs to get that result.
        least_spread: For each measure, a difference too small to matter. One that hardly varies, as the level
            of a normalised corpus does, is divided by this, so that its noise is not blown up.
        share: Its weight relative to all the voice metrics together, if they are equally reliable.
        octaves: The measures that are compared by their ratio, with `least_spread` in octaves.
        option: The option of `distances` that asks for it, if one does.
    """

    kind: str
    made_by: str
    least_spread: Mapping[str, float]
    share: float
    octaves: tuple[str, ...] = ()
    option: str = ""

    def background(self, speakers: pd.DataFrame) -> Arrays:
        """Return the `mean` and floored standard deviation, `spread`, of each measure over the speakers.

        Each spread is at least that measure's `least_spread`. Missing and infinite values are ignored.
        """
        values = self._values(speakers)
        spread = np.fmax(values.std(ddof=0).to_numpy(), list(self.least_spread.values()))
        return {"mean": values.mean().to_numpy(), "spread": spread}

    def vectors(self, speakers: pd.DataFrame, background: Arrays) -> Floats:
        """Return each speaker's z-scores, clipped to ±4, with 0 if missing. Shape (speakers, measures)."""
        scores = (self._values(speakers).to_numpy() - background["mean"]) / background["spread"]
        return np.ascontiguousarray(np.nan_to_num(scores.clip(-_FARTHEST, _FARTHEST)), np.float32)

    def _values(self, speakers: pd.DataFrame) -> pd.DataFrame:
        """Return this metric's columns, with those in `octaves` as log2, and NaN for infinite values."""
        values = speakers[list(self.least_spread)].astype(float)
        values = values.assign(**{name: np.log2(values[name]) for name in self.octaves})
        return values.where(np.isfinite(values))


# The least spreads are not fitted: each is about the error of its measure.
STYLE_METRICS = {
    "traits": StyleMetric(
        "measures",
        "`voicespace ingest`",
        {"pitch": 0.04, "pitch_range": 0.5, "rate": 0.15, "pause_share": 0.02, "level": 1.0, "snr": 2.0},
        share=1.0,
        octaves=("pitch",),
    ),
    # It weighs as much as the voices and traits together. That share is not fitted either.
    "uncertainty": StyleMetric(
        "uncertainty", "`distances --recogniser NAME`", {"uncertainty": 0.02}, share=2.0, option="recogniser"
    ),
}
