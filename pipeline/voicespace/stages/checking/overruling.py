"""The table of retakes as a person has edited it: the rows overruled, and the columns added."""

from dataclasses import replace

import numpy as np
import pandas as pd
from upath import UPath

from voicespace.engine.building import Recipe, build
from voicespace.reporting.tables.check import ANSWER, HEADERS, OVERRULED
from voicestore.errors import InputError
from voicestore.files import PathLike, locate
from voicestore.ids import key
from voicestore.inputs.corrections import ANSWERS
from voicestore.inputs.tables import fold, read_table
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import Result, digest
from voicestore.store.watching import Watched, save_watched
from voicestore.store.workspace import Workspace


class Overruling:
    """Reads the answers in the table that was last written, and in the one about to be.

    Attributes:
        result: The ids of all rows that are overruled, by these tables or by any before.
    """

    def __init__(self, workspace: Workspace, output: PathLike | None, force: bool) -> None:
        earlier = workspace.pointed("overruled")
        ids = set(earlier.read("id") if earlier else ())
        last = [locate(path) for path in workspace.watched("overruled").places.get("table", [])]
        self._tables = [locate(output)] if output else last
        self._own = None
        for path in dict.fromkeys([*last, *self._tables]):
            self._own = rows = _read(path)
            if rows is not None:
                # In an older table, a yes that was written as yes is no answer, and undoes nothing.
                counts, row = (
                    rows.id.str.endswith(OVERRULED) | (path in last),
                    rows.id.str.removesuffix(OVERRULED),
                )
                ids = ids - set(row[counts]) | set(row[rows[ANSWER] == "no"])
        self._watched = Watched(places={"table": list(map(str, self._tables))})
        recipe = Recipe(
            "overruled",
            1,
            {"content": digest(sorted(ids))},
            watched=Watched(places={"table": list(map(str, last))}),
        )
        self.result: Result = build(
            workspace, recipe, lambda job: schema.dataset("overruled", id=sorted(ids))
        )
        # All that a person wrote in a table of retakes has now been read, so it may be replaced.
        self._writer, self._output = Writer(workspace, force=force or self._own is not None), output
        if output:
            self._writer.check_table(output)

    def finish(self, table: pd.DataFrame) -> None:
        """Write the table if one was asked for, and watch it: after an edit, the check is out of date."""
        if self._output:
            if self._own is not None:
                added = self._own.drop(columns=[c for c in self._own if c in HEADERS])
                added = added.groupby(self._own.id.str.removesuffix(OVERRULED)).first()
                table = table.join(added.reindex(table.id.str.removesuffix(OVERRULED)).set_axis(table.index))
            self._writer.write_table(self._output, table)
        save_watched(self.result, replace(self._watched, files=Watched.of(self._tables).files))


def _read(path: UPath) -> pd.DataFrame | None:
    """None if there is no such file, or it is no table of retakes."""
    if not path.is_file() or not path.stat().st_size:
        return None
    table = read_table(path, expect=[ANSWER], may_be_empty=True)
    if table.find([ANSWER]) is None or table.find(["reason"]) is None:
        return None
    table.require(["id"])
    header = [fold(name) if fold(name) in HEADERS else name for name in table.header]
    rows = pd.DataFrame(table.rows, columns=header, dtype="str")
    answers = [ANSWERS.get(key(cell)) if cell else "yes" for cell in rows[ANSWER]]
    for line, cell, answer, row in zip(table.lines, rows[ANSWER], answers, rows.id, strict=True):
        if answer is None:
            raise InputError(
                f"{path}, line {line}: {ANSWER} is {cell}. Write yes, or no to overrule the row."
            )
        if not row:
            raise InputError(
                f"{path}, line {line}: the row has no id. Restore it, or move the row elsewhere."
            )
    return rows.assign(**{ANSWER: np.array(answers, object)})
