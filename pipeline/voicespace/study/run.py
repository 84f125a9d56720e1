"""`run`: a whole study from one file, skipping what is done."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import pandas as pd

from voicespace.engine import cluster
from voicespace.engine.checks import counts, several
from voicespace.stages.shared.matrices import BUILT_IN_METRICS
from voicespace.study.files import STAGES, Study, read_study, workspace_parameter
from voicestore.files import PathLike, locate
from voicestore.store.rehearsal import NotComputed, Rehearsal, Unready


def run(study: PathLike, *, dry_run: bool = False) -> list[tuple[str, Any]] | pd.DataFrame:
    """Run the stages that a study file names, and return each one's name and result.

    Args:
        dry_run: Compute and write nothing. Return each result's `name`, and its `state`: done or to compute.
    """
    checked = read_study(study)
    if dry_run:
        return rehearse(checked)
    with cluster.connect(checked.cluster) if checked.cluster else nullcontext():
        return list(perform(checked))


def perform(study: Study) -> Iterator[tuple[str, Any]]:
    _check_options(study)
    for name, options in study.steps:
        yield name, _call(name, options, study.workspace)


def rehearse(study: Study) -> pd.DataFrame:
    """The stages run as ever, on a workspace that only notes what they ask for."""
    _check_options(study)
    workspace = Rehearsal(locate(study.workspace))
    done: dict[str, bool] = {}
    has_corpus = True
    for name, options in study.steps:
        if name == "synth":
            done["synthetic corpus"] = has_corpus = (locate(options["folder"]) / "speakers.csv").exists()
        elif name != "report":
            try:
                if not has_corpus:
                    raise NotComputed
                _call(name, {key: value for key, value in options.items() if key != "output"}, workspace)
                unreached = []
            except NotComputed:
                planned = _results(name, options, workspace)
                unreached = [result for result in planned if result not in workspace.pointers]
            done |= {
                result: workspace.is_done(result) for result, stored in workspace.pointers.items() if stored
            }
            done |= dict.fromkeys(unreached, False)
    return pd.DataFrame(
        {"name": list(done), "state": ["done" if each else "to compute" for each in done.values()]}
    )


def _check_options(study: Study) -> None:
    """So that a mistake in the last table does not wait for hours of work on the first."""
    for name, options in study.steps:
        if name not in ("synth", "ingest", "report"):
            with suppress(NotComputed):
                _call(name, options, Unready(locate(study.workspace)))


def _call(stage: str, options: dict[str, Any], workspace: PathLike) -> Any:
    parameter = workspace_parameter(stage)
    return STAGES[stage](**options, **({parameter: workspace} if parameter else {}))


def _results(stage: str, options: dict[str, Any], workspace: Rehearsal) -> list[str]:
    """What a stage would make, where its inputs are not there to ask."""
    pair = f"{options.get('source')}-{options.get('target')}"
    if stage == "ingest":
        return ["features"] + ([] if workspace.is_done("features") else ["labels"])
    if stage == "distances":
        return [f"distances/{metric}" for metric in several(options.get("metrics")) or BUILT_IN_METRICS]
    if stage == "select":
        return [f"selection/{n}" for n in counts("n", options.get("n", 200))]
    if stage == "experiment":
        return [f"experiment/{pair}-{options.get('protocol', 'paper')}-{options.get('features', 'mfcc')}"]
    return [f"model/{pair}"]
