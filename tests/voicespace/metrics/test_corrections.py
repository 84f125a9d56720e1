"""Hubs, reliability, and the amount of speech."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from voicespace.metrics import corrections
from voicespace.metrics.base import Speech
from voicespace.metrics.corrections import reliability, weight
from voicespace.metrics.gmm import Gmm, MonteCarloGmm
from voicespace.metrics.vectors import squared_distances


def test_the_correction_of_hubs_follows_its_formula():
    points = np.random.default_rng(0).normal(size=(30, 4))
    matrix = cdist(points, points)
    radius = np.sort(matrix)[:, 1:6].mean(axis=1)
    expected = matrix / np.outer(radius, radius) ** 0.25 * np.median(radius) ** 0.5
    np.testing.assert_allclose(corrections.correct_hubs(matrix), expected)


def test_a_speaker_without_data_is_nobodys_neighbour():
    points = np.random.default_rng(0).normal(size=(30, 40))
    points[0] = 0
    matrix, everyone = cdist(points, points), np.arange(30)
    correction = corrections.HubCorrection.of(
        corrections.neighbourhoods(matrix[:, 1:]), everyone > 0, corrections.PARTIAL
    )
    found = correction.apply(matrix, everyone)
    np.testing.assert_allclose(found[1:, 1:], corrections.correct_hubs(matrix[1:, 1:]))
    np.testing.assert_allclose(found[0, 1:], matrix[1:, 1:].sum() / (29 * 28))


@pytest.mark.parametrize("noise", [0.3, 1.0])
def test_reliability_foretells_the_agreement_of_two_whole_measurements(noise):
    rng = np.random.default_rng(0)
    voices = rng.normal(size=(150, 8))

    def measured(shares):
        points = voices + rng.normal(0, noise / np.sqrt(shares), voices.shape)
        return cdist(points, points)

    wholes = (corrections.correct_hubs(measured(4))[np.triu_indices(150, 1)] for _ in range(2))
    assert reliability(measured(1), measured(1), 4) == pytest.approx(spearmanr(*wholes).statistic, abs=0.08)


def test_weights():
    assert np.isnan(reliability(np.ones((4, 4)), np.ones((4, 4)), 2))
    assert [weight(np.nan, 1), weight(0.5, 1), weight(1, 0.5), weight(1, 0.49)] == [1, 0.25, 0.25, 0]
    assert weight(0, 1) > 0


def test_squared_distances_are_scipys_and_zero_between_copies():
    a = 100 + np.random.default_rng(0).normal(size=(9, 600)).astype(np.float32)
    np.testing.assert_allclose(squared_distances(a, a[:4]), cdist(a, a[:4], "sqeuclidean"), rtol=1e-8, atol=0)


@pytest.mark.parametrize(("published", "least", "most"), [(True, 0, 0.7), (False, 0.85, 1.2)])
def test_by_default_little_speech_does_not_look_like_the_average_voice(published, least, most):
    rng = np.random.default_rng(0)
    sounds = rng.normal(0, 4, (8, 14))

    def speech(frames):
        cepstra = (sounds + rng.normal(0, 0.25, sounds.shape))[rng.integers(8, size=frames)]
        cepstra = (cepstra + rng.normal(size=cepstra.shape)).astype(np.float32)
        return Speech(cepstra, np.ones(frames, bool), np.array([frames]), 16_000, "none")

    background = {"weights": np.full(8, 1 / 8), "means": sounds[:, 1:], "variances": np.ones((8, 13))}

    def squared_shift(frames):
        if published:
            return np.square(MonteCarloGmm().model(speech(frames), background)["means"] - sounds[:, 1:]).sum()
        return np.square(Gmm().vector(speech(frames), background)).sum()

    little, much = (np.mean([squared_shift(frames) for _ in range(20)]) for frames in (60, 4000))
    assert least < little / much < most
