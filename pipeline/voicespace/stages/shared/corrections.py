"""The corrections that a workspace holds, each bound to the audio that it is about."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from voicespace.engine.building import Recipe, build
from voicestore.inputs.corrections import Correction
from voicestore.store import schema
from voicestore.store.results import Result, digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace


class Decision(NamedTuple):
    """A row that a person has answered. The schema of `corrections` describes the other fields."""

    row: Correction
    wordings: str = ""
    audio: str = ""
    copies: int = 0
    speaker_takes: str = ""
    to_takes: str = ""


def store_decisions(workspace: Workspace, decisions: Sequence[Decision], watched: Watched) -> None:
    columns = {name: [getattr(each.row, name) for each in decisions] for name in Correction.__annotations__}
    columns |= {name: [getattr(each, name) for each in decisions] for name in Decision._fields[1:]}
    recipe = Recipe("corrections", 2, {"content": digest(columns)}, watched=watched)
    build(workspace, recipe, lambda job: schema.dataset("corrections", **columns))


def stored_decisions(result: Result | None) -> list[Decision]:
    bindings = (result.read(name).tolist() for name in Decision._fields[1:]) if result else ()
    return [Decision(*fields) for fields in zip(stored_corrections(result), *bindings, strict=True)]


def stored_corrections(result: Result | None) -> list[Correction]:
    """The rows, with the paths and ids that their takes and speakers had at the last `ingest`."""
    if result is None:
        return []
    table = pd.DataFrame({name: result.read(name) for name in Correction.__annotations__})
    table = table.astype({"channel": "Int64"}).astype(object)
    return [Correction(*row) for row in table.where(table.notna(), None).to_numpy().tolist()]
