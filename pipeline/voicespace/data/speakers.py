"""The speaker table of a workspace, with the columns that `--speakers` adds.

Each added column is stored as `speakers/COLUMN`, so that a result depends only on the columns that it used.
"""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.engine.building import Recipe, build
from voicestore.errors import InputError, some, tolerating
from voicestore.files import locate
from voicestore.ids import CORPUS_MARK, Ids
from voicestore.inputs.speakers import join_speakers, read_speakers, speaker_dataset
from voicestore.store.results import Result, digest
from voicestore.store.watching import Watched, load_watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# A column records the speakers of about this many recordings, to recognise their corpus under another name.
_WITNESSES = 200


def speaker_table(workspace: Workspace, but: Collection[str] = ()) -> xr.Dataset | None:
    """Return the ingested speaker table with the current columns that `--speakers` has added, or None.

    Warn of added columns that are out of date or lack new speakers, except for the columns in `but`, which
    are about to be replaced.
    """
    ingested = workspace.find("speakers")
    table = ingested.open() if ingested else None
    added = []
    is_replaced = Ids(but)
    for name in workspace.names("speakers"):
        if (column := name.partition("/")[2]) and (result := (state := workspace.state(name)).current):
            added.append((result.attrs["speaker_columns"].index(column), column, result))
        elif column and not is_replaced(column):
            advice = f"Give its table again with --speakers, or forget {name}."
            log.warning("The column %s is not used: %s. %s", column, state.cause, advice)
    features = workspace.pointed("features") if added else None
    results = {result.key: result for *_, result in added}
    updated = {key: _for_present_speakers(result, features) for key, result in results.items()}
    for _, column, result in sorted(added):
        values, arrivals = updated[result.key]
        table = overlay_columns(table, values.assign_attrs(speaker_columns=[column]))[0]
        cells = table[column].to_series()[arrivals] if column in table.coords else pd.Series()
        if len(blank := cells.index[cells.isna() | (cells == "")]) and not is_replaced(column):
            advice = "Give a table that lists them with --speakers."
            log.warning("The column %s has no value for %s, who came later. %s", column, some(blank), advice)
    return table


def speaker_frame(table: xr.Dataset | None) -> pd.DataFrame:
    """Return a speaker table's columns as a DataFrame, indexed by speaker."""
    if table is None:
        return pd.DataFrame()
    columns = {name: table[name].values for name in table.attrs["speaker_columns"]}
    return pd.DataFrame(columns, table.get_index("speaker"))


def _for_present_speakers(result: Result, features: Result | None) -> tuple[xr.Dataset, list[str]]:
    """Return stored columns under the corpus's present ids, and the speakers who have arrived since.

    The arrivals get their values from the file that the columns came from, if it can still be read.

    If there are no `features`, or the columns already cover every speaker, they are returned as stored.
    """
    stored = result.open()
    ids = [] if features is None else features.read("speaker").tolist()
    if features is None or set(ids) <= set(stored.get_index("speaker")):
        return stored, []
    watched = load_watched(result)
    former = _former_ids(ids, features, watched.settings.get("witnesses", {}))
    # Where corpora use the same ids, the table's ids mean only the corpora that it was given for.
    if len({name.rpartition(CORPUS_MARK)[2] for name in ids}) == len(ids) or not former:
        former = {name: former.get(name, name) for name in ids}
    present = {then: now for now, then in former.items()}
    find = Ids(present)
    names = pd.Index([find(name) for name in stored.get_index("speaker")], dtype=object)
    is_present = names.notna() & ~names.duplicated()
    table = stored.isel(speaker=is_present).assign_coords(speaker=names[is_present])
    arrivals = sorted(set(ids) - {present[name] for name in names[is_present]})
    for file in watched.files if arrivals else ():
        with tolerating(InputError, OSError):
            listed = speaker_dataset(list(present), read_speakers(locate(file), list(present), None)[0])
            table = overlay_columns(_match_column_names(listed, stored), table)[0]
    table = table.assign_coords(speaker=table.get_index("speaker").map(present))
    return join_speakers(speaker_dataset(ids, {}), table), arrivals


def _match_column_names(table: xr.Dataset, stored: xr.Dataset) -> xr.Dataset:
    """Return the columns of `table` that `stored` has, with their names spelled as in `stored`."""
    find = Ids(stored.attrs["speaker_columns"])
    names = {name: known for name in table.attrs["speaker_columns"] if (known := find(name))}
    return table.rename(names).assign_attrs(speaker_columns=list(names.values()))


def _former_ids(ids: list[str], features: Result, witnesses: Mapping[str, str]) -> dict[str, str]:
    """Return the id that each speaker had, or would have had, before a corpus joined or left.

    `witnesses` has the former speaker of some recordings. Speakers of the other corpora are omitted.
    """

    def corpus_of(name: str) -> str:
        return name[: name.find(CORPUS_MARK) + 1]

    owners = pd.Series(features.read("utterance_speaker"), features.read("audio_stamp"))
    owners = owners[owners.index.isin(list(witnesses))]
    pairs = Counter((corpus_of(now), corpus_of(witnesses[str(audio)])) for audio, now in owners.items())
    # The commonest pair comes last and decides, since a few recordings may be in both corpora.
    present = {then: now for (now, then), _ in reversed(pairs.most_common())}
    former = {now: then for then, now in present.items()}
    return {name: former[now] + name.removeprefix(now) for name in ids if (now := corpus_of(name)) in former}


def overlay_columns(table: xr.Dataset | None, new: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """Overlay the columns of `new` on a speaker table, and return it with the added or changed names.

    Where both tables have a column, the new values win, and the old values fill their gaps.

    The table has the speakers of both, and `table` may be None. Gaps are not filled if one column holds text
    and the other numbers.
    """
    ids = new.get_index("speaker").union([] if table is None else table.get_index("speaker"), sort=False)
    empty = speaker_dataset(list(ids), {})
    table = join_speakers(empty, table)
    new = join_speakers(empty, new)
    changed = []
    columns = list(table.attrs["speaker_columns"])
    for given in new.attrs["speaker_columns"]:
        name = Ids(columns)(given) or given
        values = new[given].values
        if name in columns:
            old = table[name].values
            if (old.dtype == object) == (values.dtype == object):
                values = np.where(pd.isna(values) | (values == ""), old, values)
            if pd.Series(old, dtype=object).equals(pd.Series(values, dtype=object)):
                continue
        table = table.assign_coords({name: ("speaker", values, new[given].attrs)})
        changed.append(name)
    return table.assign_attrs(speaker_columns=list(dict.fromkeys([*columns, *changed]))), changed


def speaker_table_digest(table: xr.Dataset) -> str:
    """Return a hash of a speaker table's ids and columns."""
    return digest({str(name): column.values.tolist() for name, column in table.coords.items()})


def add_columns(workspace: Workspace, table: xr.Dataset, columns: list[str], watched: Watched) -> None:
    """Store these columns of a speaker table as `speakers/COLUMN`. `watched` tracks their source file.

    The speakers of a sample of recordings are stored too, so that the columns can follow a change of ids.
    Nothing happens if `columns` is empty.
    """
    if columns:
        table = join_speakers(
            table[["speaker"]].reset_coords(drop=True), table.assign_attrs(speaker_columns=columns)
        )
        if features := workspace.pointed("features"):
            audio = features.read("audio_stamp")
            owners = features.read("utterance_speaker")
            step = len(audio) // _WITNESSES + 1
            witnesses = dict(zip(audio[::step], owners[::step], strict=True))
            watched = replace(watched, settings={"witnesses": witnesses})
        recipe = Recipe(
            f"speakers/{columns[0]}", 1, {"content": speaker_table_digest(table)}, watched=watched
        )
        result = build(workspace, recipe, lambda job: table)
        for column in columns[1:]:
            workspace.point(f"speakers/{column}", result)


def store_speakers(workspace: Workspace, table: xr.Dataset, watched: Watched) -> None:
    """Store a table as the workspace's `speakers` result. `watched` tracks its source files."""
    recipe = Recipe("speakers", 1, {"content": speaker_table_digest(table)}, watched=watched)
    build(workspace, recipe, lambda job: table)
