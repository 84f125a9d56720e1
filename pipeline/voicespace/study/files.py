"""A study file, checked: each table holds the options of the command that it is named for."""

import posixpath
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

from upath import UPath

from voicespace import commands
from voicespace.engine.checks import suggestion
from voicespace.engine.cluster import Cluster, Slurm
from voicespace.engine.options import REQUIRED, Option, Options, declared, map_paths, options_of
from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate, read_text

STAGES = [name for name, command in commands.COMMANDS.items() if command.in_studies]


class Step(NamedTuple):
    command: str
    options: Options


@dataclass(frozen=True)
class Study:
    workspace: str
    steps: list[Step]
    cluster: Cluster | None = None


def read_study(file: PathLike, seed: int | None = None) -> Study:
    """Check every option, and run nothing. Paths are relative to the file. A `seed` replaces its own."""
    path = locate(file)
    try:
        tables = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        backslash = "\\" in str(error) or "hex" in str(error)
        hint = " In a Windows path, use / or 'single quotes'." if backslash else ""
        raise InputError(f"{path}: not valid TOML: {error}.{hint}") from error
    _refuse_unknown(f"{path}", tables, ["workspace", "seed", "cluster", *STAGES])
    workspace, seed = tables.get("workspace"), tables.get("seed", 0) if seed is None else seed
    # A script comes before any recording, so it needs no workspace and has no report.
    if tables.keys() & STAGES == {"script"}:
        workspace = workspace or "."
    else:
        # The report goes with every study, so that a batch job leaves something to read.
        tables.setdefault("report", {})
    if not (workspace and isinstance(workspace, str)) or not isinstance(seed, int):
        raise InputError(f'{path}: begin with workspace = "FOLDER", and if you like a whole number as seed.')
    steps = [
        _step(path, name, table, workspace, seed)
        for name in STAGES
        if name in tables
        for table in (tables[name] if isinstance(tables[name], list) else [tables[name]])
    ]
    cluster = _cluster(path, tables["cluster"]) if "cluster" in tables else None
    return Study(_beside(path, workspace), steps, cluster)


def _step(path: UPath, name: str, table: Any, workspace: str, seed: int) -> Step:
    kind = options_of(commands.function(name))
    options = [option for option in declared(kind) if option.flag]
    supplied = {o.name: workspace for o in options if o.flag and o.flag.metavar == "WORKSPACE"}
    values = _checked(f"{path}, [{name}]", table, [o for o in options if o.name not in supplied]) | supplied
    for option in options:
        if option.name == "seed":
            values.setdefault("seed", seed)
        elif option.flag and option.flag.path and option.name in values:
            values[option.name] = map_paths(partial(_beside, path), values[option.name])
    try:
        return Step(name, kind(**values))
    except InputError as error:
        raise InputError(f"{path}, [{name}]: {error}") from None


def _cluster(path: UPath, table: Any) -> Cluster:
    where, for_slurm = f"{path}, [cluster]", {field.name for field in fields(Slurm)}
    is_slurm = isinstance(table, dict) and "kind" in table
    if is_slurm and (kind := table.pop("kind")) != "slurm":
        raise InputError(
            f'{where}: kind is {kind!r}. It can only be "slurm"; leave it out for other clusters.'
        )
    values = _checked(where, table, [o for o in (*declared(Cluster), *declared(Slurm)) if o.name != "slurm"])
    jobs = {name: values.pop(name) for name in sorted(values.keys() & for_slurm)}
    if jobs and not is_slurm:
        raise InputError(f'{where}: {some(jobs)} need kind = "slurm".')
    if "scheduler_file" in values:
        values["scheduler_file"] = _beside(path, values["scheduler_file"])
    return Cluster(**values, slurm=Slurm(**jobs) if is_slurm else None)


def _checked(where: str, table: Any, options: Sequence[Option]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of options.")
    _refuse_unknown(where, table, [option.name for option in options])
    if missing := [o.name for o in options if o.default is REQUIRED and o.name not in table]:
        raise InputError(f"{where} needs {some(missing)}.")
    values = {}
    for option in (option for option in options if option.name in table):
        try:
            values[option.name] = option.checked(table[option.name])
        except InputError as error:
            raise InputError(f"{where}: {option.name}{str(error).removeprefix(option.label)}") from None
    return values


def _refuse_unknown(where: str, table: Mapping[str, Any], keys: Collection[str]) -> None:
    for key in table:
        if key not in keys:
            raise InputError(f"{where}: {key} is not a key.{suggestion(key, keys)}")


def _beside(study: UPath, path: str) -> str:
    is_whole = "://" in path or path.startswith("~")
    return str(locate(path if is_whole else posixpath.join(str(study.parent), path)))
