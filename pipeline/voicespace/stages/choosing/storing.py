"""Compute a result of choosing, and store it with the evidence that the user brought for it.

The work runs on this process's threads: every task needs all the matrices, which no worker need hold.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import xarray as xr

from voicespace.acoustics.arrays import Arrays
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import is_path
from voicespace.stages.choosing.own_matrices import Matrix, matrix_recipe, store_matrix
from voicespace.stages.shared.speakers import store_speakers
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
        own: Matrices that the user brought, and `table` a speaker table, read from `table_source`.
    """

    path: PathLike | None = None
    workspace: Workspace | None = None
    inputs: Mapping[str, Result | None] = field(default_factory=dict)
    own: Mapping[str, Matrix] = field(default_factory=dict)
    table: xr.Dataset | None = None
    table_source: Any = None

    @property
    def files(self) -> list[PathLike | None]:
        return [*(matrix.file for matrix in self.own.values()), self._table_file]

    def opened(self) -> Workspace | None:
        """The workspace, once a result is stored."""
        return None if self.path is None else self.workspace or Workspace.open(self.path)

    def results(self, work: Sequence[tuple[Recipe, Compute]]) -> list[xr.Dataset]:
        """Each recipe's result, given `inputs`. If one fails, nothing that the user brought is stored."""
        if self.path is not None and self._holds_all:
            workspace, inputs = self._store_evidence()
            return [
                build(workspace, replace(recipe, inputs=inputs), partial(_resumably, compute)).open()
                for recipe, compute in work
            ]
        with cluster.one_blas_thread():
            computed = [(recipe, compute(partial(cluster.run, on_threads=True))) for recipe, compute in work]
        if self.path is None:
            return [dataset.assign_attrs(recipe.attrs | dataset.attrs) for recipe, dataset in computed]
        workspace, inputs = self._store_evidence()
        return [
            build(workspace, replace(recipe, inputs=inputs), partial(_as_it_is, dataset)).open()
            for recipe, dataset in computed
        ]

    @property
    def _table_file(self) -> PathLike | None:
        return self.table_source if is_path(self.table_source) else None

    @cached_property
    def _recipes(self) -> dict[str, Recipe]:
        return {name: matrix_recipe(name, matrix) for name, matrix in self.own.items()}

    @property
    def _holds_all(self) -> bool:
        """Whether the workspace already has the evidence that the user brought."""
        if not (workspace := self.workspace):
            return False
        names = [recipe.name for recipe in self._recipes.values()] + ["speakers"] * (self.table is not None)
        if not all(workspace.pointed(name) and workspace.state(name).word == "current" for name in names):
            return False
        return all(
            workspace.require(each.name).key == each.attrs["key"] for each in self._recipes.values()
        ) and (self.table is None or workspace.require("speakers").open().equals(self.table))

    def _store_evidence(self) -> tuple[Workspace, dict[str, Result | None]]:
        assert self.path is not None
        workspace, inputs = self.workspace or Workspace.create(self.path), dict(self.inputs)
        for name, recipe in self._recipes.items():
            result = store_matrix(workspace, recipe, self.own[name])
            inputs |= {recipe.name: result} if recipe.name in inputs else {}
        if self.table is not None:
            store_speakers(workspace, self.table, Watched.of([self._table_file]))
            inputs["speakers"] = workspace.pointed("speakers")
        return workspace, inputs


def _as_it_is(dataset: xr.Dataset, job: Job) -> xr.Dataset:
    return dataset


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
