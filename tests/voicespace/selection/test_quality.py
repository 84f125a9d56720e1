import itertools

import numpy as np
import pytest

import voicespace as vs
from tests.support import euclidean
from voicespace.selection.appraisal import choose
from voicespace.selection.quality import SpeakerPool


@pytest.mark.parametrize("n", [7, 60])
def test_quality_is_equation_2_and_the_farthest_is_its_largest_term(n):
    rng = np.random.default_rng(0)
    matrix, weight = rng.random((150, 150)), rng.random(150) * (rng.random(150) < 0.9)
    lists = np.array([rng.permutation(150)[:n] for _ in range(130)])
    terms = np.array([weight * matrix[:, members].min(axis=1) for members in lists])
    np.testing.assert_allclose(SpeakerPool([matrix], weight).quality(lists)[0], terms.sum(axis=1))
    np.testing.assert_array_equal(SpeakerPool([matrix], weight).farthest(lists)[0], terms.max(axis=1))


def test_a_speaker_with_no_distance_to_anyone_does_not_count_under_that_metric():
    matrix = np.array([[0, np.nan, 3], [np.nan, 0, np.nan], [3, np.nan, 0]])
    assert SpeakerPool([matrix], np.ones(3)).quality(np.array([[0], [1]])).tolist() == [[3, 12]]


def test_a_missing_distance_costs_twice_the_largest():
    pool = SpeakerPool([np.array([[0, np.nan, 3], [np.nan, 0, 1], [3, 1, 0]])], np.ones(3))
    assert pool.quality(np.array([[0]])) == 0 + 6 + 3
    assert pool.nearest_members(np.array([0])).position.tolist() == [[0, -1, 0]]


def test_fom_and_z_score_agree_with_enumeration():
    matrix = euclidean(14)
    every = np.array(
        [matrix[:, members].min(axis=1).sum() for members in itertools.combinations(range(14), 4)]
    )
    chosen = vs.select(matrix, 4)
    for candidate in chosen.candidate.values:
        one = chosen.sel(candidate=candidate).squeeze("metric")
        quality = one.candidate_quality.item()
        assert one.candidate_fom == pytest.approx(100 * np.mean(every > quality + 1e-9), abs=0.4)
        assert one.candidate_z_score == pytest.approx((every.mean() - quality) / every.std(), abs=0.03)
    assert chosen.quality.item() == pytest.approx(every.min())


def test_the_final_list_has_the_best_mean_fom_above_the_floor():
    fom = np.array([[100, 96, 96, 95], [94, 96, 96, 96.0]]).T
    objective = np.array([1, 3, 2, 0.0])
    assert choose(fom, objective, np.ones(2), floor=95) == 2
    assert choose(fom, objective, np.ones(2), floor=90) == 0
    assert choose(fom, objective, np.ones(2), floor=99) == 0


def test_a_light_metric_has_a_light_vote_and_no_veto():
    fom = np.array([[100, 80], [96, 96.0]])
    assert choose(fom, np.zeros(2), np.array([1, 1]), floor=0) == 1
    assert choose(fom, np.zeros(2), np.array([1, 0.2]), floor=95) == 0
    assert choose(np.array([[100, 94], [96, 96.0]]), np.zeros(2), np.array([1, 0.6]), floor=95) == 1
