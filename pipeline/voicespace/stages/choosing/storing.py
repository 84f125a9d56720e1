"""Compute a result of choosing, and store it with the evidence that the user brought for it.

The work runs on this process's threads: every task needs all the matrices, which no worker need hold.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import xarray as xr

from voicespace.acoustics.arrays import Arrays
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, build
from voicespace.stages.choosing.own_matrices import Layer, store_matrix
from voicespace.stages.shared.added_columns import add_columns, content_of
from voicestore.files import PathLike, is_litter, locate
from voicestore.store.drafts import Part
from voicestore.store.results import Result
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# Runs the calls of a named step, and returns what each returned.
Gather = Callable[[str, Sequence[Callable[[], Arrays]]], list[Arrays]]
Compute = Callable[[Gather], xr.Dataset]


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
    """

    path: PathLike | None
    workspace: Workspace | None
    inputs: Mapping[str, Result | None]
    own: Mapping[str, Layer]
    speakers: xr.Dataset
    added: list[str]
    table_file: PathLike | None
    used_columns: set[str]

    @property
    def files(self) -> list[PathLike | None]:
        return [*(matrix.file for matrix in self.own.values()), self.table_file]

    def opened(self) -> Workspace | None:
        """The workspace, once a result is stored."""
        return None if self.path is None else self.workspace or Workspace.open(self.path)

    def results(self, work: Sequence[tuple[Recipe, Compute]], *, may_fail: bool = False) -> list[xr.Dataset]:
        """Each recipe's result, given `inputs`.

        Work that `may_fail` on the user's options is first tried in memory, so that a failure stores nothing.
        """
        # A result shows every column, so a later run with more of them makes a new one.
        shown = {"columns": content_of(self.speakers)}
        work = [(replace(recipe, options={**recipe.options, **shown}), compute) for recipe, compute in work]
        if self.path is None or (may_fail and (self.own or self.added)):
            with cluster.one_blas_thread():
                done = [(recipe, compute(partial(cluster.run, on_threads=True))) for recipe, compute in work]
            if self.path is None:
                return [dataset.assign_attrs(recipe.attrs | dataset.attrs) for recipe, dataset in done]
        workspace, inputs = self._store_evidence()
        return [
            build(workspace, replace(recipe, inputs=inputs), partial(_resumably, compute)).open()
            for recipe, compute in work
        ]

    def _store_evidence(self) -> tuple[Workspace, dict[str, Result | None]]:
        assert self.path is not None
        workspace, inputs = self.workspace or Workspace.create(self.path), dict(self.inputs)
        stored = {f"distances/{name}": store_matrix(workspace, name, each) for name, each in self.own.items()}
        inputs |= {name: result for name, result in stored.items() if name in inputs}
        add_columns(workspace, self.speakers, self.added, Watched.of([self.table_file]))
        for name in (f"speakers/{column}" for column in sorted(self.used_columns)):
            # What is left of an earlier version of the file gives way to the ingested column.
            if workspace.state(name).word == "stale":
                workspace.forget(name)
            inputs[name] = workspace.pointed(name)
        return workspace, inputs


def _resumably(compute: Compute, job: Job) -> xr.Dataset:
    """Keep what each task returns, so that a run which was stopped goes on from there."""

    def keep(part: Part, call: Callable[[], Arrays]) -> Arrays:
        if not part.is_done:
            part.save(call())
        return part.load()

    def gather(step: str, calls: Sequence[Callable[[], Arrays]]) -> list[Arrays]:
        tasks = [partial(keep, job.draft.part(f"{step}-{k}"), call) for k, call in enumerate(calls)]
        return cluster.run(f"{job.recipe.name}: {step}", tasks, on_threads=True)

    return compute(gather)
