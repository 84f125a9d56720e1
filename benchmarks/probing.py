"""The DTW stage beside its bare kernel, on the same cores and at the same moments.

A virtual core's speed can halve from one second to the next, so a kernel timed before the stage says
little. Here each worker times the kernel around each of its tasks.
"""

import importlib
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import voicespace as vs
from benchmarks.kernels import cells_between
from benchmarks.measuring import Row, seconds
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.engine import building
from voicespace.engine.cluster.connection import current_connection

# On a worker: each task's seconds, and the probe's just before and just after it.
_TIMES: list[tuple[float, float, float]] = []
_LENGTHS = np.random.default_rng(0).normal(90, 9, 400).astype(int)


def dtw_stage(work: Path, cells: float) -> Iterator[Row]:
    (two, share), (one, _) = (_timed(work, workers, cells) for workers in (2, 1))
    yield Row("The DTW stage on two workers", two, "s")
    yield Row("  its rate, as a share of the kernel's", share, least=0.75)
    yield Row("  against one worker", one / two, "×", least=1.7)


def _timed(work: Path, workers: int, cells: float) -> tuple[float, float]:
    """The stage's seconds without the probes, and its share of the kernel's rate. Start-up is left out."""
    if (stored := Path(vs.status(work).set_index("name").path["distances/dtw"])).exists():
        shutil.rmtree(stored)
    with vs.connect(vs.Cluster(workers=workers)):
        client = current_connection().start().client
        assert client
        client.run(_probe_each_task)
        whole = seconds(lambda: vs.distances(work, metrics="dtw"))
        times = np.concatenate(list(client.run(_times).values()))
    tasks, probes = times[:, 0], times[:, 1:]
    rate = np.average(np.mean(cells_between(_LENGTHS) / probes, axis=1), weights=tasks)
    stage = float(whole - probes.sum() / workers)
    return stage, float(cells / stage / (workers * rate))


def _probe_each_task() -> None:
    rng, perform = np.random.default_rng(0), building._perform
    probe = partial(dtw_costs, Takes.of([rng.normal(size=(length, 13)) for length in _LENGTHS]))
    probe()
    importlib.import_module("voicespace.stages.distances.distances")
    building._perform = lambda *task: _TIMES.append(_around(partial(perform, *task), probe))


def _around(task: partial[None], probe: partial[object]) -> tuple[float, float, float]:
    before, own, after = seconds(probe), seconds(task), seconds(probe)
    return own, before, after


def _times() -> list[tuple[float, float, float]]:
    return _TIMES
