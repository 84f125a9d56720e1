"""`demo`: run the main commands on the built-in synthetic corpus."""

from dataclasses import KW_ONLY
from typing import Any

import voicespace as vs
from voicespace.engine.options import Options, Seed, WorkspaceFolder, command
from voicestore.errors import InputError
from voicestore.store.workspace import Workspace

# Compare conversion learned from different sentences with the best pairing for parallel sentences.
_EXPERIMENT: dict[str, Any] = {
    "protocol": "disjoint",
    "pairings": ["none", "context", "dtw_iterated"],
    "components": 4,
    "splits": 2,
}


class DemoOptions(Options):
    """The options of `demo`."""

    workspace: WorkspaceFolder = "voicespace-demo"
    _: KW_ONLY
    seed: Seed = 0


@command(DemoOptions)
def demo(options: DemoOptions) -> list[tuple[str, Any]]:
    """Synthesise 40 speakers; audit, choose and split them; convert one voice; and write the report.

    It runs synth, ingest, distances, audit, select, split, export (as Lhotse manifests), experiment and
    report. It refuses a workspace that holds real speech.

    Returns:
        Each stage's name and result.

    Examples:
        >>> int(dict(vs.demo("demo"))["select"].selected.sum())
        8
    """
    work = Workspace.create(options.workspace)
    seed = options.seed
    if (features := work.pointed("features")) and not features.attrs["synthetic"]:
        raise InputError(
            f"{options.workspace} holds a study of real speech. Give the demo a folder of its own."
        )
    corpus = work.root / f"corpus-{seed}"
    return [
        ("synth", vs.synth(corpus, speakers=40, prompts=24, seed=seed)),
        ("ingest", vs.ingest(corpus, work)),
        ("distances", vs.distances(work, seed=seed)),
        ("audit", vs.audit(work, seed=seed)),
        ("select", vs.select(work, 8, match=["sex"], seed=seed)),
        ("split", vs.split(work, {"train": 28, "dev": 6, "test": 6}, match=["sex"], seed=seed)),
        ("export", vs.export(work, "split", format="lhotse", output=work.root / "manifests")),
        ("experiment", vs.experiment(work, source="s0001", target="s0002", seed=seed, **_EXPERIMENT)),
        ("report", vs.report(work)),
    ]
