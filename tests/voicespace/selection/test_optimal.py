import pytest

import voicespace as vs
from tests.oracles.pmed import instances
from tests.support import euclidean


@pytest.mark.slow
@pytest.mark.parametrize("is_large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_finds_the_proven_optima_of_the_or_library(data, is_large, large_pools):
    found = []
    for _, matrix, p, optimum in instances(data / "pmed"):
        if is_large:
            large_pools(whole=50, depth=max(20, 4 * len(matrix) // p))
        chosen = vs.select(matrix, n=p, method="optimal", random_lists=100)
        assert matrix[:, chosen.selected].min(axis=1).sum() == chosen.objective
        assert 0.985 * optimum <= chosen.lower_bound <= optimum
        found.append(chosen.objective.item() - optimum)
    assert found == [0] * 20


def test_repeats_exactly():
    first, second = (vs.select(euclidean(150, dims=8), 30, random_lists=100) for _ in range(2))
    assert first.identical(second)
