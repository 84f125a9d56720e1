import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import energy_distance

import voicespace as vs
from tests.support import euclidean
from voicespace.reporting.split import random_equivalents
from voicespace.selection import energy
from voicespace.selection.energy import embed_speakers
from voicespace.selection.panels import (
    LinearConstraint,
    PartitionProblem,
    amount_points,
    divide,
    share_prompts,
)
from voicespace.selection.quality import SpeakerPool, inline

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "sex": RNG.choice(list("FM"), 60),
        "age": RNG.integers(18, 80, 60),
        "region": RNG.choice(list("NSEW"), 60),
    }
)
MATRIX = euclidean(60)


def split(panels=None, **options):
    return vs.split(MATRIX, panels or {"train": 40, "dev": 10, "test": 10}, speakers=TABLE, **options)


@pytest.mark.parametrize(
    ("panels", "sizes"),
    [
        ({"a": 0.8, "b": 0.1, "c": 0.1}, [48, 6, 6]),
        ({"a": "61%", "b": "19.5%", "c": ".195"}, [36, 12, 12]),
        ({"a": "rest", "b": "7", "c": 0.25}, [38, 7, 15]),
        ({"a": 1, "b": 0.5}, [1, 30]),
        ({"a": 1.0}, [60]),
    ],
)
def test_sizes_are_counts_shares_or_the_rest(panels, sizes):
    panel = split(panels).panel.values
    assert [np.sum(panel == name) for name in [*panels, ""]] == [*sizes, 60 - sum(sizes)]


def test_mismatch_is_scipys_energy_distance_and_far_under_that_of_random_panels():
    points = RNG.normal(size=60)
    result = vs.split(np.abs(points[:, None] - points), {"train": 40, "dev": 10, "test": 10}).squeeze(
        "metric"
    )
    unit = np.abs(points[:, None] - points).sum() / (60 * 59) / 100
    own = [energy_distance(points[result.panel == name], points) ** 2 for name in ("train", "dev", "test")]
    np.testing.assert_allclose(result.mismatch * unit, own)
    random = np.mean([energy_distance(RNG.permutation(points)[:10], points) ** 2 for _ in range(2000)])
    assert result.random_mismatch[1] * unit == pytest.approx(random, rel=0.06)
    assert (result.mismatch < result.random_mismatch / 4).all()


def test_a_panel_no_better_than_chance_counts_as_its_own_size():
    result = vs.split(1 - np.eye(20), {"a": 12, "b": 5})
    assert random_equivalents(result).tolist() == [12, 5]


@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_best_split_of_a_small_pool(seed):
    matrix, sex = euclidean(9, seed), np.arange(9) < 4

    def total(panels):
        excesses = (np.bincount(each, minlength=9) / len(each) - 1 / 9 for each in panels)
        return -sum(
            len(each) * excess @ matrix @ excess for each, excess in zip(panels, excesses, strict=True)
        )

    ways = (
        [list(a), list(b)]
        for a in itertools.combinations(range(9), 4)
        for b in itertools.combinations(set(range(9)) - set(a), 3)
        if 1 <= sex[list(a)].sum() <= 2 and 1 <= sex[list(b)].sum() <= 2
    )
    panel = vs.split(matrix, {"a": 4, "b": 3}, speakers=pd.DataFrame({"sex": sex}), match="sex").panel.values
    assert total([np.flatnonzero(panel == name) for name in "ab"]) == pytest.approx(min(map(total, ways)))


def test_every_panel_keeps_the_proportions_of_three_columns_at_once():
    panel = split(match={"sex": None, "region": None, "age": [40, 60]}).panel.values
    for column in (TABLE.sex, TABLE.region, np.digitize(TABLE.age, [40, 60])):
        counts = pd.crosstab(panel, column)
        assert (abs(counts - np.outer(counts.sum(axis=1), counts.sum()) / 60) < 1).all(axis=None)


def test_quotas_pins_and_exclusions_hold(tmp_path):
    result = split(
        {"train": "rest", "dev": 10, "test": 10},
        quotas={"test:sex": {"F": 9}, "region": {"N": (4, None)}},
        pin={"dev": ["1", "2"], "train": "age=75.."},
        exclude=["3"],
        output=tmp_path / "panels.csv",
    )
    table = pd.read_csv(tmp_path / "panels.csv", keep_default_na=False)
    assert table.panel.tolist() == result.panel.values.tolist()
    assert table.panel[1:4].tolist() == ["dev", "dev", ""]
    assert set(table.panel[table.age >= 75]) == {"train"}
    assert table.query("sex == 'F'").panel.value_counts()["test"] == 9
    assert (table.query("region == 'N'").panel.value_counts()[["train", "dev", "test"]] >= 4).all()


def test_panels_are_balanced_in_speech_where_speakers_have_very_different_amounts():
    speech, sizes = np.random.default_rng(1).lognormal(size=60), np.array([40, 10, 10])
    bounds = [LinearConstraint.of_amount(np.ones(60), sizes, sizes)]
    problem = PartitionProblem(sizes, np.arange(60), np.full(60, -1), np.zeros(60, bool), bounds)
    voices = embed_speakers(SpeakerPool([MATRIX], np.ones(60)), np.ones(1))
    for points, balanced in ((np.hstack([voices, amount_points(speech)]), True), (voices, False)):
        means = np.bincount(divide(problem, points.astype(np.float32), 0, inline, ""), speech) / sizes
        assert (np.abs(means / speech.mean() - 1).max() < 0.02) == balanced


def test_a_prompt_goes_to_the_panel_that_needs_it():
    speech = np.array([[9, 0, 0], [9, 0, 0], [0, 0, 2], [5, 1, 1], [8, 0, 1.0]])
    assert share_prompts(speech, np.array([0.8, 0.1, 0.1]), np.full(5, -1)).tolist() == [0, 0, 2, 1, 0]


@pytest.mark.slow
def test_named_splits_stand_side_by_side(tmp_path):
    first = vs.split(tmp_path, {"a": 30, "b": 30}, matrices=MATRIX, name="halves")
    vs.split(tmp_path, {"a": 50, "b": 10}, name="uneven")
    assert vs.open_result(tmp_path, "split/halves").panel.equals(first.panel)


@pytest.mark.parametrize(
    ("panels", "options", "message"),
    [
        ({"a": 80, "b": 20}, {}, "need 100 speakers, and 60 can be placed"),
        ({"a": 0.8, "b": 0.3}, {}, "add up to 110%"),
        ({"a": 0.999, "b": 0.001}, {}, "b would get none"),
        ({"a": -1}, {}, "Give a count, a share"),
        ({"a": 2, "A": 2}, {}, "Name each once"),
        ({"../a": 2}, {}, "A name has"),
        (None, {"pin": {"tset": ["1"]}}, "Did you mean test"),
        (None, {"pin": {"dev": ["1"], "test": ["1"]}}, "1 cannot be pinned to two panels"),
        (
            None,
            {"match": ["region", "sex"], "quotas": {"dev:sex": {"F": 10}}},
            "together: matching sex; 10 to 10",
        ),
        (None, {"disjoint_prompts": True}, "needs a corpus"),
    ],
)
def test_bad_input_is_named(panels, options, message):
    with pytest.raises(vs.InputError, match=message):
        split(panels, **options)


@pytest.fixture
def batches(monkeypatch):
    """A pool of several hundred is then placed by landmarks, and searched in batches."""
    monkeypatch.setattr(energy, "LANDMARKS", 100)
    monkeypatch.setattr(energy, "EXACT_POOL", 100)
    monkeypatch.setattr(energy.EmbeddedEnergy, "most_in_batch", 100)
    monkeypatch.setattr("voicespace.selection.panels._BATCH", 64)
    monkeypatch.setattr("voicespace.selection.panels._SAMPLE", 64)


@pytest.mark.parametrize(("kind", "caution"), [("cosine", 1e-4), ("euclidean", 0.1)])
def test_landmarks_give_a_large_pool_close_panels_and_their_true_mismatch(batches, kind, caution):
    points, sizes = np.random.default_rng(0).normal(size=(900, 5)), np.array([700, 120, 80])
    matrix, sex = squareform(pdist(points, kind)), np.arange(900) % 4 == 0
    table = pd.DataFrame({"sex": sex})
    result = vs.split(matrix, dict(zip("abc", sizes, strict=True)), speakers=table, match="sex")
    inside = np.array([result.panel.values == name for name in "abc"])
    assert (inside @ np.c_[np.ones(900), 4 * sex] == sizes[:, None]).all()
    excess = inside / sizes[:, None] - 1 / 900
    true = -100 * np.einsum("ki,ij,kj->k", excess, matrix, excess) / matrix.sum() * 900 * 899
    random = result.random_mismatch.values[0]
    assert (true < random / 3).all()
    # What the landmarks miss is counted as left to chance, so the estimate may err, but only upward.
    error = (result.mismatch.values[0] - true) / random
    assert -1e-4 < error.min() <= error.max() < caution


def test_seeds_give_other_panels_that_are_about_as_good():
    """Rescaled speakers, as after the correction of hubs, can lure every search to the same few."""
    rng = np.random.default_rng(0)
    true, scale = squareform(pdist(rng.normal(size=(240, 40)), "cosine")), rng.lognormal(0, 0.3, 240)
    splits = [vs.split(true * np.outer(scale, scale), {"a": "rest", "b": 48}, seed=k) for k in range(3)]
    inside = np.array([each.panel.values == "b" for each in splits], float)
    assert np.triu(inside @ inside.T, 1).max() < 20
    for excess in inside / 48 - 1 / 240:
        assert -excess @ true @ excess < (1 / 48 - 1 / 240) / 3


@pytest.mark.slow
def test_a_panel_is_worth_no_more_than_its_metrics_reliability_supports(study):
    distances = vs.open_result(study, "distances").sel(metric=["voice"])
    results = [vs.split(distances.assign(reliability=("metric", [r])), folds=4) for r in (1, 0.5, 0)]
    full, half, none = (random_equivalents(each).max() for each in results)
    # At half a random panel's mismatch, 9 of 36 are worth 14.4.
    assert none == 9 < half <= 14 < full
