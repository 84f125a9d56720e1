import itertools

import numpy as np
import pandas as pd
import pytest

import voicespace as vs
from benchmarks.pmed import instances
from tests.support import euclidean


def test_finds_the_proven_optima_of_the_or_library(data):
    found = []
    for _, matrix, p, optimum in instances(data / "pmed"):
        chosen = vs.select(matrix, n=p)
        assert matrix[:, chosen.selected].min(axis=1).sum() == chosen.objective
        assert 0.985 * optimum <= chosen.lower_bound <= optimum <= chosen.objective <= 1.001 * optimum
        found.append(chosen.objective == optimum)
    assert len(found) == 20
    assert sum(found) >= 19


def random_problem(seed):
    """Options for `select`, and which lists meet them, worked out with no help from voicespace."""
    rng = np.random.default_rng(seed)
    speakers, n = int(rng.integers(9, 15)), int(rng.integers(2, 6))
    matrices = {
        f"m{k}": euclidean(speakers, rng) if rng.random() < 0.5 else rng.random((speakers, speakers))
        for k in range(rng.integers(1, 4))
    }
    for matrix in matrices.values():
        np.fill_diagonal(matrix, 0)
    table = pd.DataFrame({name: rng.choice(list(values), speakers) for name, values in COLUMNS.items()})
    table["count"] = rng.integers(1, 6, speakers)
    include, exclude = np.split(rng.permutation(speakers)[: rng.integers(4)], [rng.integers(2)])
    match = [name for name in ("sex", "region") if rng.random() < 0.6]
    least = int(rng.integers(3))
    quotas = {"age": {table.age[0]: (least, least + int(rng.integers(2)))}}

    def is_feasible(members):
        counts = {name: table[name].to_numpy()[list(members)] for name in COLUMNS}
        ((value, (low, high)),) = quotas["age"].items()
        return (
            set(include) <= set(members)
            and not set(exclude) & set(members)
            and low <= np.sum(counts["age"] == value) <= high
            and all(
                abs(np.sum(counts[name] == value) - n * size / speakers) < 1 - 1e-9
                for name in match
                for value, size in shares[name]
            )
        )

    shares = {name: list(table[name].value_counts().items()) for name in match}
    options = {"include": include, "exclude": exclude, "match": match, "quotas": quotas, "speakers": table}
    return matrices, n, options, list(filter(is_feasible, itertools.combinations(range(speakers), n)))


COLUMNS = {"sex": "FM", "region": "NSE", "age": "yo"}


def test_agrees_with_exhaustive_search_under_overlapping_constraints():
    optimal, impossible = [], 0
    for seed in range(80):
        matrices, n, options, feasible = random_problem(seed)
        if not feasible:
            with pytest.raises(vs.InputError, match="No list of"):
                vs.select(matrices, n, **options)
            impossible += 1
            continue
        chosen = vs.select(matrices, n, method="optimal", weight="count", random_lists=200, **options)
        scale = 1 / chosen.random_quality.mean("draw").values if len(matrices) > 1 else [1]
        weight = options["speakers"]["count"].to_numpy()
        objectives = {
            members: np.dot(scale, [weight @ m[:, members].min(axis=1) for m in matrices.values()])
            for members in feasible
        }
        assert chosen.objective == pytest.approx(objectives[tuple(np.flatnonzero(chosen.selected))])
        assert chosen.lower_bound <= min(objectives.values()) * (1 + 1e-12)
        optimal.append(chosen.objective <= min(objectives.values()) * (1 + 1e-9))
    assert impossible > 3
    assert len(optimal) > 50
    assert np.mean(optimal) >= 0.95


@pytest.mark.parametrize("seed", range(8))
def test_no_candidate_breaks_a_constraint(seed):
    matrices, n, options, feasible = next(p for p in map(random_problem, range(100 * seed, 999)) if p[3])
    chosen = vs.select(matrices, n, random_lists=200, **options)
    assert {tuple(np.flatnonzero(row)) for row in chosen.candidate_selected.values} <= set(feasible)


@pytest.mark.parametrize("n", [1, 3, 7, 12])
@pytest.mark.parametrize(
    "matrix",
    [euclidean(4).repeat(3, axis=0).repeat(3, axis=1), 1 - np.eye(12), np.zeros((12, 12))],
    ids=["duplicated", "tied", "identical"],
)
def test_degenerate_pools_give_n_distinct_speakers(matrix, n):
    chosen = vs.select(matrix, n, random_lists=100)
    assert (chosen.candidate_selected.sum("speaker") == n).all()
    assert chosen.selected.sum() == n
    assert chosen.lower_bound <= chosen.objective


def test_with_everyone_chosen_there_is_no_fom():
    chosen = vs.select(euclidean(6), 6)
    assert np.isnan([chosen.fom, chosen.z_score]).all()


def test_repeats_exactly():
    first, second = (vs.select(euclidean(150, dims=8), 30, random_lists=100) for _ in range(2))
    assert first.identical(second)
