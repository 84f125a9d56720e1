import voicespace as vs
from benchmarks.pmed import instances
from tests.support import euclidean


def test_finds_the_proven_optima_of_the_or_library(data):
    found = []
    for _, matrix, p, optimum in instances(data / "pmed"):
        chosen = vs.select(matrix, n=p, method="optimal", random_lists=100)
        assert matrix[:, chosen.selected].min(axis=1).sum() == chosen.objective
        assert 0.985 * optimum <= chosen.lower_bound <= optimum <= chosen.objective <= 1.001 * optimum
        found.append(chosen.objective == optimum)
    assert len(found) == 20
    assert sum(found) >= 19


def test_repeats_exactly():
    first, second = (vs.select(euclidean(150, dims=8), 30, random_lists=100) for _ in range(2))
    assert first.identical(second)
