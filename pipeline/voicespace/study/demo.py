"""`demo`: both studies on the built-in synthetic corpus."""

from typing import Any

from voicespace.study.files import Study
from voicespace.study.run import perform
from voicestore.errors import InputError
from voicestore.files import PathLike
from voicestore.store.workspace import Workspace

WORKSPACE = "voicespace-demo"


def demo(workspace: PathLike = WORKSPACE, *, seed: int = 0) -> list[tuple[str, Any]]:
    """Synthesise 40 speakers, choose 10, compare pairings for two of them, and write the report.

    Returns each stage's name and result.
    """
    return list(perform(demo_study(workspace, seed)))


def demo_study(workspace: PathLike, seed: int) -> Study:
    store = Workspace.create(workspace)
    corpus = str(store.root / f"corpus-{seed}")
    if (features := store.pointed("features")) and not features.attrs["synthetic"]:
        raise InputError(f"{workspace} holds a study of real speech. Give the demo a folder of its own.")
    steps: list[tuple[str, dict[str, Any]]] = [
        ("synth", {"folder": corpus, "speakers": 40, "prompts": 24, "seed": seed}),
        ("ingest", {"corpus": corpus}),
        ("distances", {"seed": seed}),
        ("select", {"n": 10, "seed": seed}),
        ("experiment", {"source": "s0001", "target": "s0002", "splits": 4, "seed": seed}),
        ("report", {}),
    ]
    return Study(str(store.root), steps, None)
