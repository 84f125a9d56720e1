"""`run`: a whole study from one file, skipping what is done."""

from contextlib import nullcontext
from dataclasses import KW_ONLY
from typing import Annotated, Any

import pandas as pd

from voicespace import commands
from voicespace.engine.building import request_of
from voicespace.engine.cluster import Cluster, connect
from voicespace.engine.options import Flag, Location, Options, command
from voicespace.stages.corpus.synth import SynthOptions, is_written
from voicespace.stages.upkeep.status import status
from voicespace.study.files import Study, read_study
from voicestore.files import locate
from voicestore.store.workspace import MARKER, Workspace


class RunOptions(Options):
    study: Annotated[Location, Flag("The study file.", "STUDY.toml", positional=True, path=True)]
    _: KW_ONLY
    dry_run: Annotated[bool, Flag("Compute nothing, and list what is done and what is not.")] = False
    seed: Annotated[int | None, Flag("In place of the file's seed.", "N")] = None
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
        return perform(study)


def perform(study: Study) -> list[tuple[str, Any]]:
    return [(name, commands.function(name)(**vars(options))) for name, options in study.steps]


def plan(study: Study) -> pd.DataFrame:
    """A result is done if these options made it, it is current, and none of its inputs is to compute."""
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
