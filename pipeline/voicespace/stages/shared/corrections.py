"""The corrections that a workspace was ingested with. `audit` carries them into its next table."""

from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from voicespace.engine.building import Recipe, build
from voicestore.inputs.corrections import Correction
from voicestore.store import schema
from voicestore.store.results import Result, digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace


def store_corrections(
    workspace: Workspace, rows: Sequence[Correction], watched: Watched | None = None
) -> None:
    """Keep the rows that a person has answered."""
    answered = [asdict(row) for row in rows if row.apply != "maybe"]
    columns = {name: [row[name] for row in answered] for name in Correction.__annotations__}
    recipe = Recipe("corrections", 1, {"content": digest(answered)}, watched=watched)
    build(workspace, recipe, lambda job: schema.dataset("corrections", **columns))


def stored_corrections(result: Result | None) -> list[Correction]:
    if result is None:
        return []
    table = pd.DataFrame({name: result.read(name) for name in Correction.__annotations__})
    table = table.astype({"channel": "Int64"}).astype(object)
    return [Correction(*row) for row in table.where(table.notna(), None).to_numpy().tolist()]
