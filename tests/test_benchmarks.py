import importlib

import pytest

from benchmarks.__main__ import BENCHMARKS
from benchmarks.scaling import DaskCost, Simulation, extrapolate


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_can_be_imported(name):
    assert callable(importlib.import_module(f"benchmarks.{name}").measure)


def wait(tasks, loading=0.0, label="step"):
    return {"label": label, "tasks": tasks, "sending": [0] * len(tasks), "loading": loading}


@pytest.mark.parametrize(
    ("trace", "cores", "cost", "seconds"),
    [
        ([{"client": 2}, wait([1] * 8), {"client": 1}], 3, (0, 0, 0), 2 + 3 + 1),
        ([wait([1] * 8)], 8, (0.5, 0.25, 2), 8 * 0.5 + 1.25 + 2),
        # The second task lands on a worker that has loaded nothing.
        ([wait([1], loading=5), wait([1])], 2, (0, 0, 0), 12),
        # Branches overlap their waits, but share the client's one core.
        ([{"branches": [[{"client": 1}, wait([4])], [{"client": 2}, wait([1])]]}], 2, (0, 0, 0), 5),
        ([{"branches": [[{"client": 1}], [{"client": 2}]]}, wait([1])], 2, (0, 0, 0), 4),
        ([{"branches": [[wait([4]), {"client": 1}], [wait([1]), {"client": 2}]]}], 2, (0, 0, 0), 5),
    ],
)
def test_the_simulation_gives_the_times_worked_out_by_hand(trace, cores, cost, seconds):
    assert Simulation(cores, DaskCost(*cost)).seconds(trace) == seconds


def test_extrapolation_recovers_constant_linear_and_quadratic_work():
    def trace(n):
        return [{"client": 3 + n}, wait([1.0] * n, label="a"), {"client": 2}, wait([float(n)] * n, label="b")]

    for cores in (1, 8):
        found, true = (
            Simulation(cores, DaskCost(0, 0, 0)).seconds(each)
            for each in (extrapolate(trace(2), trace(4), (2, 4), 32), trace(32))
        )
        assert found == pytest.approx(true)
