"""Compute a result of choosing, and store it with the evidence that the user brought for it.

What the user brought is stored first, so that tasks on any cluster can read it. Evidence that is only in
memory is worked on by this process's threads.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, Task, build
from voicespace.selection.quality import Call, Run
from voicespace.stages.choosing.own_matrices import Layer, store_metric
from voicespace.stages.shared.added_columns import add_columns, content_of
from voicestore.files import PathLike, is_litter, locate
from voicestore.store.results import Result
from voicestore.store.watching import Watched
from voicestore.store.workspace import MARKER, Workspace

log = logging.getLogger("voicespace")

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


def workspace_at(path: PathLike) -> Workspace | None:
    """None where one could be made, in a new or empty folder."""
    root = locate(path)
    is_vacant = not root.exists() or (root.is_dir() and all(is_litter(each.name) for each in root.iterdir()))
    return None if is_vacant else Workspace.open(path)


@dataclass(frozen=True)
class Storing:
    """Where results go. Without a `path` nothing is stored; without a `workspace`, one is made there.

    Attributes:
        inputs: The stored results that are used, and those whose absence matters.
        own: The metrics that the user brought.
        speakers: The whole speaker table. Its `added` columns are new, and come from `table_file`.
        used_columns: Those that options have named so far. A result depends on no other added column.
        stored: Those of the user's metrics that have been stored by now.
    """

    path: PathLike | None
    workspace: Workspace | None
    inputs: Mapping[str, Result | None]
    own: Mapping[str, Layer]
    speakers: xr.Dataset
    added: list[str]
    table_file: PathLike | None
    used_columns: set[str]
    stored: dict[str, Result] = field(default_factory=dict)

    @property
    def files(self) -> list[PathLike | None]:
        return [*(matrix.file for matrix in self.own.values()), self.table_file]

    def opened(self) -> Workspace | None:
        """The workspace, once a result is stored."""
        return None if self.path is None else self.workspace or Workspace.open(self.path)

    def results(self, work: Sequence[Work], command: str, *, may_fail: bool = False) -> list[xr.Dataset]:
        """Return each recipe's result, given `inputs`, and record its decisions under the command's name.

        Work that `may_fail` on the user's options is first tried in memory, so that a failure stores nothing.
        """
        # A result shows every column, so a later run with more of them makes a new one.
        shown = {"columns": content_of(self.speakers)}
        recipes = [replace(each.recipe, options={**each.recipe.options, **shown}) for each in work]
        if self.path is None or (may_fail and (self.own or self.added)):
            with cluster.one_blas_thread():
                done = [each.compute(_on_threads) for each in work]
            if self.path is None:
                return [
                    each.assign_attrs(r.attrs | each.attrs) for r, each in zip(recipes, done, strict=True)
                ]
        workspace, inputs = self._store_evidence()
        results = []
        for recipe, each in zip(recipes, work, strict=True):
            recipe = _unless_current(workspace, replace(recipe, inputs=inputs), each.history)
            record = partial(_record, workspace, command, each.decisions) if each.decisions else None
            results.append(build(workspace, recipe, partial(_on_cluster, each.compute), accept=record).open())
        return results

    def _store_evidence(self) -> tuple[Workspace, dict[str, Result | None]]:
        assert self.path is not None
        workspace, inputs = self.workspace or Workspace.create(self.path), dict(self.inputs)
        self.stored.update({name: store_metric(workspace, name, each) for name, each in self.own.items()})
        inputs |= {
            key: result for name, result in self.stored.items() if (key := f"distances/{name}") in inputs
        }
        add_columns(workspace, self.speakers, self.added, Watched.of([self.table_file]))
        for name in (f"speakers/{column}" for column in sorted(self.used_columns)):
            # What is left of an earlier version of the file gives way to the ingested column.
            if workspace.state(name).word == "stale":
                workspace.forget(name)
            inputs[name] = workspace.pointed(name)
        # The other traits follow from the features alone.
        if self.used_columns & {"uncertainty", "measured_uncertainty"}:
            inputs["uncertainty"] = workspace.pointed("uncertainty")
        return workspace, inputs


def _unless_current(workspace: Workspace, recipe: Recipe, history: Collection[str]) -> Recipe:
    """Return the current result's recipe if it differs only in the `history` options, or else this one."""
    word, _, current = workspace.state(recipe.name)
    if word != "current" or not current:
        return recipe
    earlier = {name: current.attrs["options"].get(name) for name in history}
    same = replace(recipe, options={**recipe.options, **earlier})
    return same if same.attrs["key"] == current.key else recipe


def _record(
    workspace: Workspace,
    command: str,
    decisions: Callable[[Workspace, Result], list[pd.DataFrame]],
    result: Result,
) -> None:
    with workspace.deciding(command) as add:
        add(pd.concat(decisions(workspace, result), ignore_index=True))


def _on_threads(step: str, calls: Sequence[Call], keep: str = "") -> Iterator[Arrays]:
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
