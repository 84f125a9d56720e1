"""Columns that `select` and `split` add to the speaker table, with `--speakers`.

Each is named `speakers/COLUMN`, so that a result can depend on the columns that it used and on no others.
"""

import logging
from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.engine.building import Recipe, build
from voicestore.ids import Ids
from voicestore.inputs.speakers import join_speakers, speaker_dataset
from voicestore.store.results import digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


def with_added(
    table: xr.Dataset | None, workspace: Workspace, but: Collection[str] = ()
) -> xr.Dataset | None:
    """The ingested table with the added columns that are current. It warns of the others, unless in `but`."""
    added, is_replaced = [], Ids(but)
    for name in workspace.names("speakers"):
        if (column := name.partition("/")[2]) and (state := workspace.state(name)).word == "current":
            assert state.result
            added.append((state.result.attrs["speaker_columns"].index(column), column, state.result))
        elif column and not is_replaced(column):
            advice = f"Give its table again with --speakers, or forget {name}."
            log.warning("The column %s is not used: %s. %s", column, state.cause, advice)
    for _, column, result in sorted(added):
        table = overlaid(table, result.open().assign_attrs(speaker_columns=[column]))[0]
    return table


def overlaid(table: xr.Dataset | None, new: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """A table with the columns of another, and the names of those columns that this adds or changes.

    Where both have a column, the new values hold, and the old ones fill their gaps.
    """
    ids = new.get_index("speaker").union([] if table is None else table.get_index("speaker"), sort=False)
    empty = speaker_dataset(list(ids), {})
    table, new, changed = join_speakers(empty, table), join_speakers(empty, new), []
    columns = list(table.attrs["speaker_columns"])
    for given in new.attrs["speaker_columns"]:
        name, values = Ids(columns)(given) or given, new[given].values
        if name in columns:
            old = table[name].values
            if (old.dtype == object) == (values.dtype == object):
                values = np.where(pd.isna(values) | (values == ""), old, values)
            if pd.Series(old, dtype=object).equals(pd.Series(values, dtype=object)):
                continue
        table = table.assign_coords({name: ("speaker", values, new[given].attrs)})
        changed.append(name)
    return table.assign_attrs(speaker_columns=list(dict.fromkeys([*columns, *changed]))), changed


def content_of(table: xr.Dataset) -> str:
    return digest({str(name): column.values.tolist() for name, column in table.coords.items()})


def add_columns(workspace: Workspace, table: xr.Dataset, columns: list[str], watched: Watched) -> None:
    """Store these columns of a table. `watched` has the file that they were read from."""
    if columns:
        table = join_speakers(
            table[["speaker"]].reset_coords(drop=True), table.assign_attrs(speaker_columns=columns)
        )
        recipe = Recipe(f"speakers/{columns[0]}", 1, {"content": content_of(table)}, watched=watched)
        result = build(workspace, recipe, lambda job: table)
        for column in columns[1:]:
            workspace.point(f"speakers/{column}", result)
