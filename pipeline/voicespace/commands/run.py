"""`run`: read a study file, and run its commands in order, skipping what is done."""

import posixpath
import tomllib
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, fields
from functools import partial
from typing import Annotated, Any, NamedTuple

import pandas as pd
from upath import UPath

from voicespace import commands
from voicespace.commands.status import status
from voicespace.commands.synth import SynthOptions, is_written
from voicespace.engine.building import request_of
from voicespace.engine.cluster import Cluster, Slurm, connect
from voicespace.engine.options import (
    REQUIRED,
    Flag,
    Location,
    Option,
    Options,
    command,
    declared,
    map_paths,
    option,
    options_of,
    suggestion,
)
from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate, read_text
from voicestore.store.workspace import MARKER, Workspace

STAGES = [name for name, command in commands.COMMANDS.items() if command.in_studies]


class RunOptions(Options):
    """The options of `run`."""

    study: Annotated[Location, Flag("The study file.", "STUDY.toml", positional=True, path=True)]
    _: KW_ONLY
    dry_run: bool = option(False, "Compute nothing, and list what is done and what is not.")
    seed: int | None = option(None, "Use this seed instead of the file's.", "N")
    cluster: Cluster | None = None


class Step(NamedTuple):
    """One command of a study, with its options."""

    command: str
    options: Options


@dataclass(frozen=True)
class Study:
    """A parsed study file: its workspace, its steps in order, and any cluster."""

    workspace: str
    steps: list[Step]
    cluster: Cluster | None = None


@command(RunOptions)
def run(options: RunOptions) -> list[tuple[str, Any]] | pd.DataFrame:
    """Run the stages that a study file names, on `cluster` if that is given, or else on the file's.

    Returns:
        Each stage's name and result. For a dry run, each result's `name` and `state`: done or to compute.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("study.toml").write_text('workspace = "study"\\n[select]\\nn = 5')
        >>> [stage for stage, result in vs.run("study.toml")]
        ['select', 'report']
    """
    study = read_study(options.study, options.seed)
    if options.dry_run:
        return plan(study)
    with connect(cluster) if (cluster := options.cluster or study.cluster) else nullcontext():
        return [(name, commands.function(name)(**vars(given))) for name, given in study.steps]


def plan(study: Study) -> pd.DataFrame:
    """Return the `name` and `state` ("done" or "to compute") of each result of a study, without running it.

    A result is done if the same options made it, it is current, and none of its inputs is to compute.

    A `synth` step is listed as `synthetic corpus`.
    """
    workspace = Workspace(locate(study.workspace))
    states = (
        dict(status(workspace).iloc[::-1][["name", "state"]].values)
        if (workspace.root / MARKER).exists()
        else {}
    )
    done: dict[str, bool] = {}
    for _, options in study.steps:
        if isinstance(options, SynthOptions):
            done["synthetic corpus"] = is_written(options)
        for wanted in options.results():
            held = [name for name in workspace.names() if wanted in (name, name.partition("/")[0])]
            made = [name for name in held if workspace.request(name) == request_of(options, workspace)]
            waiting = {name for name, is_done in done.items() if not is_done}
            for name in made or [wanted]:
                done[name] = (
                    bool(made) and states[name] == "current" and not workspace.comes_from(name, waiting)
                )
    return pd.DataFrame(
        {"name": list(done), "state": ["done" if each else "to compute" for each in done.values()]}
    )


def read_study(file: PathLike, seed: int | None = None) -> Study:
    """Read a TOML study file and validate every option, without running anything.

    Paths are relative to the file. A `seed` replaces the file's own.

    The steps follow the order of `STAGES`, not of the file, and an array of tables gives several steps. A
    report is added unless the only stage is `script`. Raises `InputError` for invalid TOML, an unknown key, a
    bad value or a missing workspace.
    """
    path = locate(file)
    try:
        tables = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        backslash = "\\" in str(error) or "hex" in str(error)
        hint = " In a Windows path, use / or 'single quotes'." if backslash else ""
        raise InputError(f"{path}: not valid TOML: {error}.{hint}") from error
    _refuse_unknown(f"{path}", tables, ["workspace", "seed", "cluster", *STAGES])
    workspace = tables.get("workspace")
    seed = tables.get("seed", 0) if seed is None else seed
    # A script comes before any recording, so it needs no workspace and has no report.
    if tables.keys() & STAGES == {"script"}:
        workspace = workspace or "."
    else:
        # The report goes with every study, so that a batch job leaves something to read.
        tables.setdefault("report", {})
    if not (workspace and isinstance(workspace, str)) or not isinstance(seed, int):
        raise InputError(f'{path}: begin with workspace = "FOLDER". A seed, if given, must be an integer.')
    steps = [
        _read_step(path, name, table, workspace, seed)
        for name in STAGES
        if name in tables
        for table in (tables[name] if isinstance(tables[name], list) else [tables[name]])
    ]
    cluster = _read_cluster(path, tables["cluster"]) if "cluster" in tables else None
    return Study(_resolve_path(path, workspace), steps, cluster)


def _read_step(path: UPath, name: str, table: Any, workspace: str, seed: int) -> Step:
    """Validate one command's table of a study file, and return it as a `Step`.

    The study's workspace and seed are filled in, and paths are resolved against the file's `path`.

    A seed in the table overrides the study's. Raises `InputError`, naming the file and table, for a bad
    option.
    """
    kind = options_of(commands.function(name))
    options = [field for field in declared(kind) if field.flag]
    supplied = {o.name: workspace for o in options if o.flag and o.flag.metavar == "WORKSPACE"}
    values = (
        _validate_table(f"{path}, [{name}]", table, [o for o in options if o.name not in supplied]) | supplied
    )
    for field in options:
        if field.name == "seed":
            values.setdefault("seed", seed)
        elif field.flag and field.flag.path and field.name in values:
            values[field.name] = map_paths(partial(_resolve_path, path), values[field.name])
    try:
        return Step(name, kind(**values))
    except InputError as error:
        raise InputError(f"{path}, [{name}]: {error}") from None


def _read_cluster(path: UPath, table: Any) -> Cluster:
    """Validate the `[cluster]` table of a study file, and return it as a `Cluster`.

    Slurm's options need `kind = "slurm"`, which is the only kind. `scheduler_file` is relative to the study
    file. Raises `InputError` for a bad table.
    """
    where = f"{path}, [cluster]"
    for_slurm = {field.name for field in fields(Slurm)}
    is_slurm = isinstance(table, dict) and "kind" in table
    if is_slurm and (kind := table.pop("kind")) != "slurm":
        raise InputError(
            f'{where}: kind is {kind!r}. It can only be "slurm"; leave it out for other clusters.'
        )
    values = _validate_table(
        where, table, [o for o in (*declared(Cluster), *declared(Slurm)) if o.name != "slurm"]
    )
    jobs = {name: values.pop(name) for name in sorted(values.keys() & for_slurm)}
    if jobs and not is_slurm:
        raise InputError(f'{where}: {some(jobs)} need kind = "slurm".')
    if "scheduler_file" in values:
        values["scheduler_file"] = _resolve_path(path, values["scheduler_file"])
    return Cluster(**values, slurm=Slurm(**jobs) if is_slurm else None)


def _validate_table(where: str, table: Any, options: Sequence[Option]) -> dict[str, Any]:
    """Return a table's validated option values. Raise `InputError` for a bad, unknown or missing key."""
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of options.")
    _refuse_unknown(where, table, [field.name for field in options])
    if missing := [o.name for o in options if o.default is REQUIRED and o.name not in table]:
        raise InputError(f"{where} needs {some(missing)}.")
    values = {}
    for field in (field for field in options if field.name in table):
        try:
            values[field.name] = field.checked(table[field.name])
        except InputError as error:
            raise InputError(f"{where}: {field.name}{str(error).removeprefix(field.label)}") from None
    return values


def _refuse_unknown(where: str, table: Mapping[str, Any], keys: Collection[str]) -> None:
    """Raise `InputError`, with a suggestion, if the table has a key that is not among `keys`."""
    for key in table:
        if key not in keys:
            raise InputError(f"{where}: {key} is not a key.{suggestion(key, keys)}")


def _resolve_path(study: UPath, path: str) -> str:
    """Resolve a path against the study file's folder, unless it is absolute, a URL or starts with ~."""
    is_whole = "://" in path or path.startswith("~")
    return str(locate(path if is_whole else posixpath.join(str(study.parent), path)))
