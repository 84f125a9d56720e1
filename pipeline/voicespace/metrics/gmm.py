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
FEWEST_SAMPLES = 1024
MOST_SAMPLES = 16384
TARGET_ERROR = 0.02

_BACKGROUND_FRAMES = 100_000
_PILOT_SPEAKERS = 16
_PILOT_REPEATS = 10


class Gmm(VectorMetric):
    """The closed-form upper bound on the symmetric KL between adapted mixtures: Σ w·(μᵢ − μⱼ)² / σ²."""

    treatment = "rebanded"
    # Noisy speech gives a model near the background, and so near everyone.
    hub_exponent = corrections.FULL

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Fit the universal background mixture to frames sampled from the speakers.

        Its size is a power of two up to `COMPONENTS`, and is smaller if there is little speech.
        """
        frames = _sample_frames(sample, rng)
        return grow_mixture(frames, components_for(len(frames), COMPONENTS)).arrays()

    def vector(self, speech: Speech, background: Arrays) -> Floats:
        """Return the speaker's MAP supervector, scaled so that `compare` gives the KL bound."""
        mixture = Mixture.of(background)
        counts, sums, _ = statistics(speech.spoken, mixture)
        return np.asarray(np.sqrt(2) * supervector(mixture, counts, sums))

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        """Report a standard error of 0, since the closed form involves no sampling."""
        return Diagnostics({"standard_error": 0.0})


class MonteCarloGmm(Metric):
    """The symmetric KL between adapted mixtures, estimated by Monte Carlo (Charlet et al., section 3.4)."""

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Fit the background mixture, and draw the random samples that all comparisons share.

        The number of samples doubles until the relative error is within `TARGET_ERROR`, up to `MOST_SAMPLES`.

        The result holds the mixture's fields, the samples from `draw`, and the `standard_error` in percent.
        """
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
        """Return the speaker's MAP-adapted means and number of speech frames."""
        means = _adapt(speech, Mixture.of(background))
        return {"means": means[None], "usable_frames": speech.is_speech.sum(keepdims=True)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """Return the Monte Carlo estimate of KL(a‖b) + KL(b‖a) for each pair of speakers.

        A negative estimate becomes 0.
        """
        mixture = Mixture.of(background)
        forth = divergences(mixture, a["means"], b["means"], background)
        back = forth if a is b else divergences(mixture, b["means"], a["means"], background)
        return {"distance": np.maximum(forth + back.T, 0)}

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        """Report the relative standard error of the distances, in percent."""
        return Diagnostics({"standard_error": background["standard_error"]})


def _sample_frames(sample: Sequence[Speech], rng: np.random.Generator) -> Floats:
    """Draw up to an equal number of random speech frames from each speaker, and concatenate them.

    The total is at most `_BACKGROUND_FRAMES`.
    """
    quota = _BACKGROUND_FRAMES // len(sample)
    return np.concatenate([rng.permutation(each.spoken)[:quota].copy() for each in sample])


def _adapt(speech: Speech, mixture: Mixture) -> Floats:
    """Return the mixture's means, MAP-adapted to one speaker's speech frames."""
    return adapt_means(mixture.means, *statistics(speech.spoken, mixture)[:2])


def draw(mixture: Mixture, samples: int, rng: np.random.Generator) -> Arrays:
    """Draw samples from a mixture, and return each sample's `component` and `offset` from its mean.

    The samples are stratified by weight, and come in antithetic pairs.
    """
    pairs = samples // 2
    component = np.cumsum(mixture.weights)[:-1].searchsorted((np.arange(pairs) + rng.random()) / pairs)
    offset = rng.standard_normal((pairs, mixture.means.shape[1])) * np.sqrt(mixture.variances[component])
    return {"component": np.tile(component, 2), "offset": np.concatenate([offset, -offset])}


def divergences(mixture: Mixture, a: Floats, b: Floats, draws: Arrays) -> Floats:
    """Estimate KL(a‖b) from `draws`, for copies of `mixture` with the means in `a` and `b`. Shape (a, b)."""
    others = MixtureBank(mixture, b)
    rows = []
    for means in a:
        samples = means[draws["component"]] + draws["offset"]
        own = MixtureBank(mixture, means[None]).log_likelihood(samples)
        rows.append((own - others.log_likelihood(samples)).mean(axis=1))
    return np.array(rows, np.float64)


def _standard_error(mixture: Mixture, means: Floats, samples: int, rng: np.random.Generator) -> float:
    """Return the median relative standard error of the pairwise distances, from repeated estimates.

    The estimate is repeated `_PILOT_REPEATS` times, with `samples` new samples each. The result is 0 if no
    pair has a positive distance.
    """
    repeats = np.array(
        [divergences(mixture, means, means, draw(mixture, samples, rng)) for _ in range(_PILOT_REPEATS)]
    )
    repeats += repeats.swapaxes(1, 2)
    apart = repeats[:, repeats.mean(axis=0) > 0]
    return float(np.median(apart.std(axis=0, ddof=1) / apart.mean(axis=0))) if apart.size else 0.0
