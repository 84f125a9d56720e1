import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from voicespace.acoustics.gaussians import (
    Mixture,
    MixtureBank,
    adapt_means,
    fit_mixture,
    grow_mixture,
    statistics,
    symmetric_kl,
)


@pytest.mark.parametrize(("components", "dims"), [(1, 1), (5, 3), (64, 13)])
def test_kernel_scores_as_scipy_does(components, dims):
    rng = np.random.default_rng(0)
    means, variances = rng.normal(size=(3, components, dims)), rng.uniform(0.3, 2, (components, dims))
    weights, frames = rng.dirichlet(np.ones(components)), rng.normal(0, 2, (37, dims))
    expected = [
        logsumexp(
            [multivariate_normal(m, np.diag(v)).logpdf(frames) for m, v in zip(own, variances, strict=True)],
            b=weights[:, None],
            axis=0,
        )
        for own in means
    ]
    scores = MixtureBank(Mixture(weights, means[0], variances), means).log_likelihood(frames)
    np.testing.assert_allclose(scores, expected, rtol=1e-5, atol=1e-5)


def test_kl_agrees_with_numerical_integration():
    p = multivariate_normal([0, 0.5], [[1, 0.4], [0.4, 0.8]])
    q = multivariate_normal([1, -0.2], [[0.6, -0.2], [-0.2, 1.5]])
    axis = np.linspace(-10, 10, 401)
    grid = np.dstack(np.meshgrid(axis, axis))
    integral = np.sum((p.pdf(grid) - q.pdf(grid)) * (p.logpdf(grid) - q.logpdf(grid))) * 0.05**2
    assert symmetric_kl(p.mean[None], p.cov[None], q.mean[None], q.cov[None]) == pytest.approx(integral)


def test_em_finds_a_planted_mixture():
    rng = np.random.default_rng(0)
    frames = np.concatenate([rng.normal(-3, 1, (6000, 2)), rng.normal(3, 0.5, (2000, 2))]).astype(np.float32)
    weights, means, variances = fit_mixture(frames, 2, rng)
    order = means[:, 0].argsort()
    np.testing.assert_allclose(weights[order], [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(means[order], [[-3, -3], [3, 3]], atol=0.05)
    np.testing.assert_allclose(variances[order], [[1, 1], [0.25, 0.25]], rtol=0.1)


def test_sixteen_frames_take_a_mean_half_way():
    assert adapt_means(np.array([[2.0]]), np.array([16.0]), np.array([[16 * 4.0]])) == 3


def test_a_grown_mixture_finds_planted_corners_whatever_the_order_of_the_frames():
    rng = np.random.default_rng(0)
    corners = np.array([[5.0, 3], [-5, 3], [5, -3], [-5, -3]])
    frames = np.repeat(corners, 2000, axis=0) + rng.normal(0, 0.3, (8000, 2))
    grown, again = (grow_mixture(each, 7) for each in (frames, rng.permutation(frames)))
    np.testing.assert_allclose(grown.weights, 0.25, atol=0.01)
    np.testing.assert_array_equal(np.sign(grown.means), np.sign(corners))
    np.testing.assert_allclose(again.means, grown.means, atol=1e-9)


def test_soft_shares_of_other_values_match_the_closed_form():
    """Between unit Gaussians at ∓1, the upper one's share of x is the logistic function of 2x / softness."""
    mixture = Mixture(np.array([0.5, 0.5]), np.array([[-1.0], [1.0]]), np.ones((2, 1)))
    frames, values = np.random.default_rng(0).normal(size=(2, 5000, 1))
    upper = 1 / (1 + np.exp(-2 * frames / 3))
    counts, sums, squares = statistics(frames, mixture, of=values, softness=3)
    np.testing.assert_allclose(counts, [np.sum(1 - upper), np.sum(upper)])
    np.testing.assert_allclose([sums[1], squares[1]], [sum(upper * values), sum(upper * values**2)])
