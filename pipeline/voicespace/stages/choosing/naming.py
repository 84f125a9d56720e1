"""The ways in which an option names speakers: ids, a file of ids, or COLUMN=VALUE."""

import logging
from collections.abc import Iterable
from typing import Any

import pandas as pd
from upath import UPath

from voicespace.engine.checks import known
from voicespace.stages.choosing.attributes import meeting
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs.id_lists import read_ids

log = logging.getLogger("voicespace")


class Naming:
    """Finds the speakers that options name, and remembers the files that it read."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table, self.find = table, Ids(table.index)
        self.files: list[UPath] = []

    def speakers(self, option: str, entries: Iterable[str], panel: str = "") -> list[str]:
        """Sorted ids. An id is never taken for anything else. A split's table gives those of `panel`."""
        found: set[str] = set()
        for entry in entries:
            if speaker := self.find(entry):
                found.add(speaker)
            elif is_file(entry):
                found.update(known(f"{option} {entry}", self.read(entry, panel), list(self._table.index)))
            elif "=" in entry:
                found.update(self._table.index[meeting(option, [entry], self._table)])
            elif len(meanings := self.find.candidates(entry)) > 1:
                raise InputError(f"{option}: {entry} could be {some(meanings)}. Give one of those.")
            else:
                found.update(known(option, filter(None, entry.split(",")), list(self._table.index)))
        return sorted(found)

    def read(self, file: Any, panel: str = "") -> list[str]:
        self.files.append(locate(file))
        ids, notices = read_ids(locate(file), self.find, panel)
        for notice in notices:
            log.warning("%s", notice)
        return ids


def is_file(entry: str) -> bool:
    try:
        return locate(entry).is_file()
    except (OSError, ValueError):
        return False
