"""`select` beside FasterPAM, on proven instances and synthetic pools, and its speed."""

import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import kmedoids
import numpy as np
from scipy.spatial.distance import cdist

import voicespace as vs
from benchmarks.measuring import Row, race, seconds
from tests.oracles import DATA
from tests.oracles.pmed import instances
from voicespace.acoustics.arrays import Floats
from voicespace.selection.constraints import Constraints, proportional, random_lists
from voicespace.selection.quality import SpeakerPool


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from _proven()
    rng = np.random.default_rng(0)
    for dims in (4, 16):
        points = rng.normal(size=(1000, dims))
        yield from against_fasterpam(f"Gaussian in {dims} dimensions", cdist(points, points))
    yield from _constrained(cdist(points, points), rng)
    yield from _short_lists(rng)


def against_fasterpam(name: str, matrix: Floats) -> Iterator[Row]:
    """FasterPAM restarts, on every core, for as long as all of `select` took with its random lists."""
    chosen = vs.select(matrix, 200)
    ours = seconds(lambda: vs.select(matrix, 200))
    deadline = time.perf_counter() + ours

    def restart(first_seed: int) -> list[float]:
        seeds = takewhile(lambda _: time.perf_counter() < deadline, count(first_seed, cores))
        return _fasterpam(matrix, 200, seeds)

    with ThreadPoolExecutor(cores := len(os.sched_getaffinity(0))) as threads:
        peer = np.concatenate(list(threads.map(restart, range(cores))))
    yield Row(f"200 of 1000, {name}: certified gap", chosen.gap.item(), "%", most=0.5)
    yield Row("  time of select", ours, "s")
    yield Row("  FasterPAM starts in that time", len(peer))
    yield Row(
        "  the best of them, above ours", 100 * (peer.min() / chosen.objective.item() - 1), "%", least=0
    )


def _fasterpam(matrix: Floats, n: int, seeds: Iterable[int]) -> list[float]:
    found = (kmedoids.fasterpam(matrix, n, random_state=seed, n_cpu=1).medoids for seed in seeds)
    return [float(matrix[:, members].min(axis=1).sum(dtype=np.float64)) for members in found]


def _proven() -> Iterator[Row]:
    rows = []
    for _, matrix, p, optimum in instances(DATA / "pmed"):
        chosen, peer = vs.select(matrix, p), _fasterpam(matrix, p, range(10))
        rows.append(np.array([chosen.objective, chosen.lower_bound, peer[0], min(peer)]) / optimum)
    ours, bound, once, tenfold = np.array(rows).T
    yield Row("OR-Library instances, of 20, solved to their proven optimum", np.sum(ours == 1), least=20)
    yield Row("  by one FasterPAM start", np.sum(once == 1))
    yield Row("  by the best of ten", np.sum(tenfold == 1))
    yield Row("  the bound, at its farthest under the optimum", 100 * (1 - bound.min()), "%", most=1.5)


def _constrained(matrix: Floats, rng: np.random.Generator) -> Iterator[Row]:
    pool, free = SpeakerPool([matrix], np.ones(1000)), Constraints.none(200, 1000)
    columns = tuple(proportional(rng.integers(groups, size=1000), 200) for groups in (2, 4, 12))
    plain, matched = race(
        *(
            lambda each=each: pool.quality(random_lists(each, 100_000, rng))
            for each in (free, replace(free, columns=columns))
        ),
        rounds=2,
    )
    yield Row("100,000 random lists matching 2, 4 and 12 groups, against none", matched / plain, "×", most=10)


def _short_lists(rng: np.random.Generator) -> Iterator[Row]:
    points = rng.normal(size=(3000, 16))
    matrix, gaps = cdist(points, points), {}
    few, many = race(
        *(lambda n=n: gaps.update({n: vs.select(matrix, n).gap.item()}) for n in (3, 200)), rounds=2
    )
    yield Row("3 of 3,000: time, against 200 of 3,000", few / many, "×", most=1)
    yield Row("  certified gap at 3", gaps[3], "%")
    yield Row("  certified gap at 200", gaps[200], "%")
    views = {f"view {k}": points[:91] + rng.normal(size=(91, 16)) for k in range(5)}
    matrices = {name: cdist(view, view) for name, view in views.items()}
    yield Row("18 of 91 on five metrics: time", race(lambda: vs.select(matrices, 18), rounds=3)[0], "s")
