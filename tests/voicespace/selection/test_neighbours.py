"""Selection in a large pool, tried on small ones by lowering the limits."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import voicespace as vs
from tests.support import euclidean
from voicespace.selection import quality
from voicespace.selection import quality as neighbours
from voicespace.selection.quality import MatrixDistances, SpeakerPool, nearest


@pytest.mark.parametrize("k", [1, 7, 900])
def test_the_nearest_are_those_of_a_stable_sort_with_gaps_and_ties(k, monkeypatch):
    monkeypatch.setattr(neighbours, "_TILE_ROWS", 16)
    monkeypatch.setattr(neighbours, "_TILE_COLUMNS", 50)
    rng = np.random.default_rng(0)
    matrix = rng.integers(40, size=(600, 600)).astype(np.float32)
    matrix[rng.random(matrix.shape) < 0.1], matrix[3] = np.nan, np.nan
    rows, columns = np.arange(40), rng.permutation(600)[:500]
    found = nearest(MatrixDistances(matrix), rows, columns, k)
    block = np.nan_to_num(matrix[np.ix_(rows, columns)], nan=np.inf)
    assert np.array_equal(found["order"], columns[block.argsort(axis=1, kind="stable")[:, :k]])
    assert np.array_equal(found["cost"], np.sort(block)[:, :k])


@pytest.mark.parametrize("goal", ["cover", "worst"])
@pytest.mark.parametrize("depth", [2, 5, 12])
def test_a_bound_from_short_rows_holds_for_the_whole_matrix(goal, depth, large_pools):
    large_pools(whole=8, depth=depth)
    lists = np.array(list(itertools.combinations(range(24), 4)))
    for seed in range(3):
        matrix = euclidean(24, seed) if seed else np.random.default_rng(0).random((24, 24))
        every = (np.sum if goal == "cover" else np.max)(matrix[:, lists].min(axis=2), axis=0)
        chosen = vs.select(matrix, 4, goal=goal, random_lists=10)
        terms = matrix[:, chosen.selected].min(axis=1)
        assert chosen.objective == pytest.approx(terms.sum() if goal == "cover" else terms.max())
        assert (0.9 if depth == 12 else 0) * every.min() < chosen.lower_bound <= every.min()


def test_a_far_group_that_fills_its_own_rows_still_gets_a_member(large_pools):
    large_pools(whole=40, depth=20)
    points = np.r_[np.random.default_rng(0).normal(size=(270, 2)), np.full((30, 2), 100)]
    assert vs.select(cdist(points, points), 40, random_lists=10).selected[270:].sum() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("goal", "n", "within"), [("cover", 3, 1.02), ("cover", 60, 1.005), ("worst", 30, 1.1)]
)
def test_short_rows_give_nearly_the_list_and_the_figures_of_whole_ones(goal, n, within, large_pools):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 8)), [f"{k:03}" for k in range(600)])
    options = {"embeddings": vectors, "goal": goal, "method": "optimal", "random_lists": 200}
    whole = vs.select(None, n, **options)
    large_pools(whole=200, depth=40)
    short = vs.select(None, n, **options)
    matrix, members = cdist(vectors, vectors, "cosine"), np.flatnonzero(short.selected)
    assert short.lower_bound <= whole.objective <= within * short.objective <= within**2 * whole.objective
    assert np.array_equal(short.overall_reference.astype(int), members[matrix[:, members].argmin(axis=1)])
    # A sample's mean is unbiased, and its maximum is not.
    assert (
        (0.9 if goal == "worst" else 0.97) < short.random_quality.mean() / whole.random_quality.mean() < 1.03
    )
    assert short.random_equivalent == pytest.approx(whole.random_equivalent.item(), rel=0.3)
    assert 0 <= abs(short.ranking_error) < 10


def test_a_sample_counts_for_everyone_and_holds_the_most_remote(large_pools):
    large_pools(whole=40, depth=10)
    points = np.r_[np.random.default_rng(0).normal(size=(497, 2)), [[30, 0], [0, 30], [-30, 0]]]
    sample = SpeakerPool([cdist(points, points)], np.ones(500)).sample
    assert (len(sample.counted), sample.stands_for.sum()) == (40, pytest.approx(500))
    assert sample.stands_for[-3:].tolist() == [1, 1, 1]


def test_speakers_beyond_the_range_of_short_integers_keep_their_numbers(monkeypatch):
    monkeypatch.setattr(quality, "_LANDMARKS", 10)
    points = np.arange(70_000, dtype=np.float32)

    class Line:
        def block(self, rows, columns):
            return np.abs(points[rows, None] - points[columns])

    counted = points >= 69_990
    pool = SpeakerPool([Line()], counted * 1.0, counted)
    assert pool.graph(70_000).order[:, 0].tolist() == list(range(69_990, 70_000))
    assert pool.quality(np.array([[69_995], [69_995 - 2**16]])).tolist() == [[25, 10 * 2**16 - 5]]
