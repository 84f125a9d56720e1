"""Symmetric KL between speakers' MAP-adapted Gaussian mixtures: in closed form, or by Monte Carlo."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats
from voicespace.acoustics.gaussians import (
    Mixture,
    MixtureBank,
    adapt_means,
    components_for,
    fit_mixture,
    grow_mixture,
    statistics,
    supervector,
)
from voicespace.metrics import corrections
from voicespace.metrics.base import Diagnostics, Metric, Speech, VectorMetric

COMPONENTS = 64
FEWEST_SAMPLES, MOST_SAMPLES = 1024, 16384
TARGET_ERROR = 0.02

_BACKGROUND_FRAMES = 100_000
_PILOT_SPEAKERS, _PILOT_REPEATS = 16, 10


class Gmm(VectorMetric):
    """Σ w·(μᵢ − μⱼ)² / σ² over matched components, which bounds the symmetric KL from above."""

    treatment = "rebanded"
    # Noisy speech gives a model near the background, and so near everyone.
    hub_exponent = corrections.FULL

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        frames = _sample_frames(sample, rng)
        return grow_mixture(frames, components_for(len(frames), COMPONENTS)).arrays()

    def vector(self, speech: Speech, background: Arrays) -> Floats:
        mixture = Mixture.of(background)
        counts, sums, _ = statistics(speech.spoken, mixture)
        return np.asarray(np.sqrt(2) * supervector(mixture, counts, sums))

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        return Diagnostics({"standard_error": 0.0})


class MonteCarloGmm(Metric):
    """As Charlet et al. define it, in section 3.4."""

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """The background mixture, and the random numbers that all speakers are compared with."""
        frames = _sample_frames(sample, rng)
        mixture = fit_mixture(frames, components_for(len(frames), COMPONENTS), rng)
        pilot = np.stack([_adapt(speech, mixture) for speech in sample[:_PILOT_SPEAKERS]])
        samples = FEWEST_SAMPLES
        error = _standard_error(mixture, pilot, samples, rng)
        while error > TARGET_ERROR and samples < MOST_SAMPLES:
            samples *= 2
            error = _standard_error(mixture, pilot, samples, rng)
        return {**mixture.arrays(), **draw(mixture, samples, rng), "standard_error": np.array(100 * error)}

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        means = _adapt(speech, Mixture.of(background))
        return {"means": means[None], "usable_frames": speech.is_speech.sum(keepdims=True)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        mixture = Mixture.of(background)
        forth = divergences(mixture, a["means"], b["means"], background)
        back = forth if a is b else divergences(mixture, b["means"], a["means"], background)
        return {"distance": np.maximum(forth + back.T, 0)}

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        return Diagnostics({"standard_error": background["standard_error"]})


def _sample_frames(sample: Sequence[Speech], rng: np.random.Generator) -> Floats:
    quota = _BACKGROUND_FRAMES // len(sample)
    return np.concatenate([rng.permutation(each.spoken)[:quota].copy() for each in sample])


def _adapt(speech: Speech, mixture: Mixture) -> Floats:
    return adapt_means(mixture.means, *statistics(speech.spoken, mixture)[:2])


def draw(mixture: Mixture, samples: int, rng: np.random.Generator) -> Arrays:
    """Each sample's component and offset from its mean: stratified by weight, in antithetic pairs."""
    pairs = samples // 2
    component = np.cumsum(mixture.weights)[:-1].searchsorted((np.arange(pairs) + rng.random()) / pairs)
    offset = rng.standard_normal((pairs, mixture.means.shape[1])) * np.sqrt(mixture.variances[component])
    return {"component": np.tile(component, 2), "offset": np.concatenate([offset, -offset])}


def divergences(mixture: Mixture, a: Floats, b: Floats, draws: Arrays) -> Floats:
    """KL(a‖b) for mixtures with these stacks of means. Shape (a, b)."""
    others = MixtureBank(mixture, b)
    rows = []
    for means in a:
        samples = means[draws["component"]] + draws["offset"]
        own = MixtureBank(mixture, means[None]).log_likelihood(samples)
        rows.append((own - others.log_likelihood(samples)).mean(axis=1))
    return np.array(rows, np.float64)


def _standard_error(mixture: Mixture, means: Floats, samples: int, rng: np.random.Generator) -> float:
    """The median over pairs of speakers, as a share of their distance, from repeated estimates."""
    repeats = np.array(
        [divergences(mixture, means, means, draw(mixture, samples, rng)) for _ in range(_PILOT_REPEATS)]
    )
    repeats += repeats.swapaxes(1, 2)
    apart = repeats[:, repeats.mean(axis=0) > 0]
    return float(np.median(apart.std(axis=0, ddof=1) / apart.mean(axis=0))) if apart.size else 0.0
