"""The optimal method beside FasterPAM, on proven instances and on synthetic pools."""

from collections.abc import Iterator
from pathlib import Path

import kmedoids
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import voicespace as vs
from benchmarks.measuring import DATA, Row, race, seconds, watched
from benchmarks.pmed import instances
from voicespace.acoustics.arrays import Floats
from voicespace.selection.candidates import random_qualities
from voicespace.selection.quality import Pool
from voicespace.stages.choosing.rules import Rules

_LARGE = """
import numpy as np, voicespace as vs
from scipy.spatial.distance import cdist
points = np.random.default_rng(0).normal(size=(10_000, 16))
print(vs.select(cdist(points, points), 2000).gap.item())
"""


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from _proven()
    rng = np.random.default_rng(0)
    for dims in (4, 16):
        points = rng.normal(size=(1000, dims))
        yield from against_fasterpam(f"Gaussian in {dims} dimensions", cdist(points, points))
    yield from _constrained(cdist(points, points), rng)
    large = watched("-c", _LARGE)
    yield Row("2000 of 10,000, with the caller's float64 matrix: memory", large.client, "GB", most=3)
    yield Row("  time", large.seconds, "s")
    yield Row("  certified gap", float(large.output), "%")


def against_fasterpam(name: str, matrix: Floats) -> Iterator[Row]:
    """All of `select` with default options, its 100,000 random lists included. Both may use both cores."""
    chosen, peer = vs.select(matrix, 200), []
    ours = seconds(lambda: vs.select(matrix, 200))
    theirs = seconds(lambda: peer.extend(_fasterpam(matrix, 200, range(300), threads=-1)))
    yield Row(f"200 of 1000, {name}: certified gap", chosen.gap.item(), "%", most=0.5)
    yield Row(
        "  best of ten FasterPAM starts, above ours",
        100 * (min(peer[:10]) / chosen.objective.item() - 1),
        "%",
        0,
    )
    yield Row("  time of select", ours, "s")
    yield Row("  as a share of 300 FasterPAM starts", ours / theirs, most=1)


def _fasterpam(matrix: Floats, n: int, seeds: range, threads: int = 1) -> list[float]:
    found = (kmedoids.fasterpam(matrix, n, random_state=seed, n_cpu=threads).medoids for seed in seeds)
    return [float(matrix[:, members].min(axis=1).sum(dtype=np.float64)) for members in found]


def _proven() -> Iterator[Row]:
    rows = []
    for _, matrix, p, optimum in instances(DATA / "pmed"):
        chosen, peer = vs.select(matrix, p), _fasterpam(matrix, p, range(10))
        rows.append(np.array([chosen.objective, chosen.lower_bound, peer[0], min(peer)]) / optimum)
    ours, bound, once, tenfold = np.array(rows).T
    yield Row("OR-Library instances, of 20, solved to their proven optimum", np.sum(ours == 1), least=19)
    yield Row("  by one FasterPAM start", np.sum(once == 1))
    yield Row("  by the best of ten", np.sum(tenfold == 1))
    yield Row("  the bound, at its farthest under the optimum", 100 * (1 - bound.min()), "%", most=1.5)


def _constrained(matrix: Floats, rng: np.random.Generator) -> Iterator[Row]:
    table = pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], 1000),
            "age": rng.integers(18, 81, 1000),
            "region": rng.integers(12, size=1000),
        }
    )
    table = table.rename(index=str)
    pool, blocks = Pool([matrix], np.ones(1000)), dict.fromkeys(range(20), 5000)
    rules = [
        Rules.of(table, None, None, match, None).constraints(200, np.ones(1000))
        for match in ([], list(table))
    ]
    free, matched = race(
        *(lambda each=each: random_qualities(pool, each, 0, blocks) for each in rules), rounds=2
    )
    yield Row(
        "100,000 random lists matching sex, age and 12 regions, against none", matched / free, "×", most=10
    )
