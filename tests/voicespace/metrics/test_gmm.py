import numpy as np
import pytest

from voicespace.acoustics.gaussians import Mixture
from voicespace.metrics.base import Speech
from voicespace.metrics.gmm import Gmm, divergences, draw


def test_monte_carlo_kl_has_the_closed_form_for_single_gaussians():
    rng = np.random.default_rng(0)
    means, variances = rng.normal(size=(4, 1, 13)), rng.uniform(0.5, 2, (1, 13))
    mixture = Mixture(np.ones(1), means[0], variances)
    closed = 0.5 * np.sum((means - means[:, 0]) ** 2 / variances, axis=2)
    np.testing.assert_allclose(
        divergences(mixture, means, means, draw(mixture, 1024, rng)), closed, atol=1e-3
    )


def test_monte_carlo_kl_agrees_with_integration_for_mixtures():
    mixture = Mixture(np.array([0.3, 0.7]), np.array([[-1.0], [1.5]]), np.array([[0.5], [1.0]]))
    means = np.array([mixture.means, [[-0.2], [1.0]]])
    x = np.linspace(-12, 12, 4801)
    p, q = mixture.weights @ (
        np.exp(-0.5 * (x - means) ** 2 / mixture.variances) / np.sqrt(2 * np.pi * mixture.variances)
    )
    estimate = divergences(mixture, means, means, draw(mixture, 2**16, np.random.default_rng(0)))
    assert estimate[0, 1] == pytest.approx(np.trapezoid(p * np.log(p / q), x), rel=0.02)


def test_the_closed_form_is_the_symmetric_kl_where_components_lie_far_apart():
    rng, metric = np.random.default_rng(0), Gmm()
    mixture = Mixture(np.array([0.25, 0.75]), rng.normal(0, 30, (2, 13)), rng.uniform(0.5, 2, (2, 13)))
    means = mixture.means + rng.normal(0, 0.5, (2, 2, 13))
    models = []
    for own in means:
        cepstra = np.pad(np.repeat(own, [5000, 15_000], axis=0), [(0, 0), (1, 0)]).astype(np.float32)
        speech = Speech(cepstra, np.ones(20_000, bool), np.array([20_000]), 16_000, "none")
        models.append(metric.model(speech, mixture.arrays()))
    sampled = divergences(mixture, means, means, draw(mixture, 4096, rng))
    assert metric.compare(*models, {})["distance"].item() == pytest.approx(sampled.sum(), rel=0.01)
