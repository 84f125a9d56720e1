"""A study file, checked: each table holds the keyword options of the stage that it is named for."""

import difflib
import inspect
import posixpath
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from upath import UPath

from voicespace.engine.cluster import Cluster, Slurm
from voicespace.stages.choosing.select import select
from voicespace.stages.conversion.experiment import experiment
from voicespace.stages.conversion.train import train
from voicespace.stages.corpus.ingest import ingest
from voicespace.stages.corpus.synth import synth
from voicespace.stages.distances.distances import distances
from voicespace.stages.upkeep.report import report
from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate, read_text

STAGES: dict[str, Callable[..., Any]] = {
    stage.__name__: stage for stage in (synth, ingest, distances, select, experiment, train, report)
}

# The options that name files, by stage.
_PATHS = {
    "synth": ("folder",),
    "ingest": ("corpus", "speakers", "prompts", "labels"),
    "distances": ("wrong",),
    "select": ("embeddings", "matrices", "speakers", "output"),
    "experiment": (),
    "train": ("output",),
    "report": ("output", "tables"),
}


@dataclass(frozen=True)
class Study:
    workspace: str
    # Each stage's name and options, in the order in which they run.
    steps: list[tuple[str, dict[str, Any]]]
    cluster: Cluster | None


def workspace_parameter(stage: str) -> str | None:
    return {"synth": None, "select": "source"}.get(stage, "workspace")


def read_study(file: PathLike, seed: int | None = None) -> Study:
    """Paths in the file are relative to it. A `seed` replaces the one at its top."""
    path = locate(file)
    try:
        tables = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        backslash = "\\" in str(error) or "hex" in str(error)
        hint = " In a Windows path, use / or 'single quotes'." if backslash else ""
        raise InputError(f"{path}: not valid TOML: {error}.{hint}") from error
    _refuse_unknown(f"{path}", tables, ["workspace", "seed", "cluster", *STAGES])
    workspace, seed = tables.get("workspace"), tables.get("seed", 0) if seed is None else seed
    if not (workspace and isinstance(workspace, str)) or not isinstance(seed, int):
        raise InputError(f'{path}: begin with workspace = "FOLDER", and if you like a whole number as seed.')
    # The report goes with every study, so that a batch job leaves something to read.
    tables.setdefault("report", {})
    steps = []
    for name, stage in STAGES.items():
        given = tables.get(name, [])
        for table in given if isinstance(given, list) else [given]:
            options = _checked(f"{path}, [{name}]", table, stage, workspace_parameter(name))
            options |= {key: _from(path, options[key]) for key in _PATHS[name] if key in options}
            if "seed" in inspect.signature(stage).parameters:
                options.setdefault("seed", seed)
            steps.append((name, options))
    cluster = _cluster(path, tables["cluster"]) if "cluster" in tables else None
    return Study(_from(path, workspace), steps, cluster)


def _cluster(path: UPath, table: Any) -> Cluster:
    where = f"{path}, [cluster]"
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table.")
    if "kind" not in table:
        if for_slurm := table.keys() & inspect.signature(Slurm).parameters.keys():
            raise InputError(f'{where}: {some(sorted(for_slurm))} need kind = "slurm".')
        options = _checked(where, table, Cluster, "slurm")
        return Cluster(**options | {"scheduler_file": _from(path, options.get("scheduler_file"))})
    if (kind := table.pop("kind")) != "slurm":
        raise InputError(
            f'{where}: kind is {kind!r}. It can only be "slurm"; leave it out for other clusters.'
        )
    patience = _checked(
        where, {key: table.pop(key) for key in table.keys() & {"worker_timeout"}}, Cluster, "slurm"
    )
    return Cluster(slurm=Slurm(**_checked(where, table, Slurm, None)), **patience)


def _checked(where: str, table: Any, function: Callable[..., Any], supplied: str | None) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of options.")
    parameters = {name: p for name, p in inspect.signature(function).parameters.items() if name != supplied}
    _refuse_unknown(where, table, parameters)
    if missing := [name for name, p in parameters.items() if p.default is p.empty and name not in table]:
        raise InputError(f"{where} needs {some(missing)}.")
    hints = get_type_hints(function)
    for key, value in table.items():
        try:
            TypeAdapter(hints[key], config=ConfigDict(arbitrary_types_allowed=True)).validate_python(
                value, strict=True
            )
        except ValidationError as error:
            raise InputError(f"{where}: {key} = {value!r}. {error.errors()[0]['msg']}.") from None
    return table


def _refuse_unknown(where: str, table: Mapping[str, Any], keys: Collection[str]) -> None:
    for key in table:
        if key not in keys:
            close = difflib.get_close_matches(key.lower(), keys, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {some(keys, 20)}."
            raise InputError(f"{where}: {key} is not a key. {hint}")


def _from(study: UPath, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _from(study, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_from(study, each) for each in value]
    if not isinstance(value, str):
        return value
    return str(
        locate(value if "://" in value or value.startswith("~") else posixpath.join(str(study.parent), value))
    )
