"""Compute a result of choosing, and store it with the decisions that it makes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, Task, build
from voicespace.selection.quality import Call, Run
from voicestore.store.results import Result
from voicestore.store.workspace import MARKER, Workspace

Compute = Callable[[Run], xr.Dataset]


class Work(NamedTuple):
    """One result to compute.

    Attributes:
        decisions: Returns the log's rows for the result. They are stored before it becomes current.
        history: The options that say only which earlier result this one continues. If the current result
            differs in nothing else, it is the answer.
    """

    recipe: Recipe
    compute: Compute
    decisions: Callable[[Workspace, Result], list[pd.DataFrame]] | None = None
    history: Collection[str] = ()


def compute_in_memory(compute: Compute) -> xr.Dataset:
    """Compute on this process's threads, since tasks on a cluster can read only what is stored."""
    with cluster.one_blas_thread():
        return compute(on_threads)


def store_result(workspace: Workspace, work: Work, command: str) -> xr.Dataset:
    """Compute and store a result, and record its decisions under the command's name."""

    def record(result: Result) -> None:
        if work.decisions:
            with workspace.deciding(command) as add:
                add(pd.concat(work.decisions(workspace, result), ignore_index=True))

    recipe = _unless_current(workspace, work.recipe, work.history)
    return build(workspace, recipe, partial(_on_cluster, work.compute), accept=record).open()


def _unless_current(workspace: Workspace, recipe: Recipe, history: Collection[str]) -> Recipe:
    """Return the current result's recipe if it differs only in the `history` options, or else this one."""
    word, _, current = workspace.state(recipe.name)
    if word != "current" or not current:
        return recipe
    earlier = {name: current.attrs["options"].get(name) for name in history}
    same = replace(recipe, options={**recipe.options, **earlier})
    return same if same.attrs["key"] == current.key else recipe


def on_threads(step: str, calls: Sequence[Call], keep: str = "") -> Iterator[Arrays]:
    results = cluster.run(step, calls, on_threads=True)[::-1]
    # Each is let go of as it is given, so that the graph is not held twice.
    return (results.pop() for _ in calls)


def _on_cluster(compute: Compute, job: Job) -> xr.Dataset:
    def run(step: str, calls: Sequence[Call], keep: str = "") -> Iterable[Arrays]:
        if not keep:
            return cluster.run(f"{job.recipe.name}: {step}", calls, needs=[job.workspace.root / MARKER])
        parts = [job.part(f"{keep}-{k}") for k in range(len(calls))]
        job.run(step, list(map(Task, calls, parts)))
        return (part.load() for part in parts)

    return compute(run)
