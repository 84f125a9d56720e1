"""The ways in which an option names speakers: ids, a file of ids, COLUMN=VALUE, or an earlier list."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.engine.checks import known, several
from voicespace.engine.options import is_path
from voicespace.stages.choosing.attributes import meeting
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.id_lists import read_ids
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")


class KeptList(NamedTuple):
    """An earlier list. `gone` are no longer in the pool, and `options` are known only of a stored list."""

    speakers: list[str]
    gone: list[str]
    options: dict[str, Any]


class Naming:
    """Finds the speakers that options name, and remembers the files that it read."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table, self._find = table, Ids(table.index)
        self.files: list[UPath] = []

    def speakers(self, option: str, entries: Iterable[str]) -> list[str]:
        """Sorted ids. An entry that is an id is never taken for anything else."""
        found: set[str] = set()
        for entry in entries:
            if speaker := self._find(entry):
                found.add(speaker)
            elif _is_file(entry):
                found.update(known(f"{option} {entry}", self._read(entry), list(self._table.index)))
            elif "=" in entry:
                found.update(self._table.index[meeting(option, [entry], self._table)])
            elif len(meanings := self._find.candidates(entry)) > 1:
                raise InputError(f"{option}: {entry} could be {some(meanings)}. Give one of those.")
            else:
                found.update(known(option, filter(None, entry.split(",")), list(self._table.index)))
        return sorted(found)

    def kept(self, source: Any, workspace: Workspace | None) -> KeptList:
        """From a selection, a stored one's name, a file, or ids. A stored one may be out of date."""
        if not isinstance(source, xr.Dataset) and len(entries := several(source)) == 1:
            source = self._stored_or_file(entries[0], workspace)
        options = {}
        if isinstance(source, xr.Dataset):
            if "selected" not in source or source.selected.ndim != 1:
                raise InputError("--keep: give one selection, of one size.")
            options, ids = source.attrs.get("options", {}), source.speaker.values[source.selected.values]
        elif is_path(source):
            ids = self._read(source)
        else:
            ids = self.speakers("--keep", several(source))
        found = {name: self._find(name) for name in ids}
        speakers = sorted({speaker for speaker in found.values() if speaker})
        if not speakers:
            raise InputError(f"--keep: nobody on that list ({some(found) or 'it is empty'}) is in the pool.")
        return KeptList(speakers, sorted(name for name, speaker in found.items() if not speaker), options)

    def _stored_or_file(self, entry: str, workspace: Workspace | None) -> Any:
        stored = workspace.names("selection") if workspace else []
        name = workspace.latest(entry) if workspace and entry == "selection" else entry
        for each in (name, f"selection/{name}"):
            if workspace and each in stored and (result := workspace.pointed(each)):
                result.check()
                return result.open()
        if _is_file(entry):
            return entry
        if self._find(entry) or "," in entry or "=" in entry:
            return [entry]
        names = some((name.partition("/")[2] for name in stored), 12) or "none"
        raise InputError(
            f"--keep: {entry} is no stored list, file or speaker. The stored lists are: {names}."
        )

    def _read(self, file: Any) -> list[str]:
        self.files.append(locate(file))
        ids, notices = read_ids(locate(file), self._find)
        for notice in notices:
            log.warning("%s", notice)
        return ids


def _is_file(entry: str) -> bool:
    try:
        return locate(entry).is_file()
    except (OSError, ValueError):
        return False
