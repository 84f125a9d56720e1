"""The metric of traits: what it holds, and for which goals it counts."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import zscore

import voicespace as vs
from voicespace.metrics.corrections import goal_weights
from voicespace.metrics.voice import STYLE_METRICS


def test_traits_are_compared_as_standard_scores(study):
    distances, speakers = vs.open_result(study, "distances"), vs.speakers(study)
    vectors = distances.traits_vector.values
    np.testing.assert_allclose(vectors[:, 0], zscore(np.log(speakers.measured_pitch)), atol=1e-5)
    assert np.corrcoef(vectors[:, 2], speakers.measured_rate)[0, 1] > 0.999
    matrix = distances.distance.sel(metric="traits")
    np.testing.assert_allclose(matrix, cdist(vectors, vectors) / np.sqrt(2), atol=1e-5)


def test_a_constant_a_missing_or_a_wild_measure_does_not_drown_the_others():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"level": rng.normal(-26, 0.01, 100), "rate": rng.normal(4, 1, 100), "snr": np.nan})
    table.loc[[0, 1], "rate"] = [500, np.nan]
    manner = STYLE_METRICS["traits"]._replace(least_spread=dict.fromkeys(table, 1.0), octaves=())
    vectors = manner.vectors(table, manner.background(table))
    assert np.abs(vectors[:, [0, 2]]).max() < 0.05
    assert vectors[:2, 1].tolist() == [4, 0]


@pytest.mark.slow
def test_traits_count_for_mirror_and_split_and_not_for_cover(workspace):
    cover = vs.open_result(workspace, "selection")
    assert "traits" not in [*cover.metric.values, *cover.attrs["not_counted"]]
    mirror = vs.select(workspace, 8, goal="mirror", random_lists=200)
    kept = vs.select(workspace, keep="selection", random_lists=200)
    for result in (mirror, kept, vs.split(workspace, {"train": 28, "test": 8})):
        assert 0.2 < result.metric_weight.sel(metric="traits") / result.metric_weight.sum() < 0.7
    assert vs.select(workspace, 8, metrics=["traits"], random_lists=200).metric.values.tolist() == ["traits"]


@pytest.mark.parametrize(
    ("voices", "manner", "mirrors", "expected"),
    [
        ([0.8, 0.8, 0], [0, 0, 0.8], True, [0.5, 0.5, 1]),
        ([0.8, 0.4, 0], [0, 0, 0.8], False, [1, 0.5, 0]),
        ([0, 0, 0], [0, 0, 0.8], False, [1, 1, 0]),
        ([0], [0.3], False, [1]),
    ],
)
def test_manner_weighs_as_much_as_the_voices_together(voices, manner, mirrors, expected):
    assert goal_weights(np.array(voices), np.array(manner), mirrors=mirrors).tolist() == pytest.approx(
        expected
    )
