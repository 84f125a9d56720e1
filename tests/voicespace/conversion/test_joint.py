import numpy as np
import pytest
from nnmnkwii.paramgen import mlpg
from sklearn.mixture import GaussianMixture

from tests.oracles.peers import WINDOWS, gmm_convert
from voicespace.conversion.backends import convert_f0
from voicespace.conversion.joint import (
    JointMixture,
    fit_joint,
    most_likely_trajectory,
    restore_variance,
    with_deltas,
)


def planted(frames=20_000):
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=frames)
    x = rng.normal(size=(frames, 3)) @ rng.normal(size=(3, 3)) + 20 * side[:, None]
    clean = np.einsum("id,ide->ie", x, rng.normal(size=(2, 3, 3))[side])
    return x, clean, clean + rng.normal(0, 0.5, clean.shape)


def test_learns_a_planted_piecewise_linear_map():
    x, clean, y = planted()
    assert np.abs(fit_joint(x, y, 2, np.random.default_rng(0)).convert(x) - clean).mean() < 0.05


def test_scores_and_converts_as_scikit_learns_mixture_does():
    x, _, y = planted(1000)
    peer = GaussianMixture(4, random_state=0).fit(np.hstack([x, y]))
    mixture = JointMixture(peer.weights_, peer.means_, peer.covariances_)
    assert mixture.posteriors(np.hstack([x, y]))[1] == pytest.approx(peer.score(np.hstack([x, y])))
    np.testing.assert_allclose(mixture.convert(x), gmm_convert(peer, x), atol=1e-8)


def test_trajectory_agrees_with_nnmnkwii_away_from_the_ends():
    rng = np.random.default_rng(0)
    means, variances = rng.normal(size=(80, 6)), rng.uniform(0.5, 2, (80, 6))
    ours = most_likely_trajectory(means, variances)
    np.testing.assert_allclose(ours[20:-20], mlpg(means, variances, WINDOWS)[20:-20], atol=1e-4)


@pytest.mark.parametrize("length", [1, 2, 3, 30])
def test_consistent_deltas_give_back_the_frames(length):
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(length, 3))
    np.testing.assert_allclose(
        most_likely_trajectory(with_deltas(frames), rng.uniform(1, 9, (length, 6))), frames
    )


def test_global_variance_is_restored():
    frames = np.random.default_rng(0).normal(size=(200, 2))
    np.testing.assert_allclose(
        restore_variance(frames, np.ones(200, bool), np.array([2, 0.5])).var(0), [2, 0.5]
    )


def test_f0_is_matched_in_the_log_and_unvoiced_stays_unvoiced():
    converted = convert_f0(np.array([100, 0, 110.0]), np.log([100, 200]), np.array([0.1, 0.2]))
    np.testing.assert_allclose(converted, [200, 0, 242])


def test_a_voice_far_under_the_sources_lands_at_the_edge_of_the_targets_range():
    converted = convert_f0(np.array([50, 0, 50.0]), np.log([100, 200]), np.array([0.1, 0.2]))
    np.testing.assert_allclose(converted, np.array([200, 0, 200]) * np.exp(-2 * 0.2))
