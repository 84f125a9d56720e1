"""The log of what people have decided. Nothing can compute it again, so rows are only ever added.

The one exception is the removal of a speaker, which blanks the rows about them.

Each command that decides something adds one numbered Parquet file to the workspace's `decisions` folder.
"""

import io
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from voicestore import ids
from voicestore.errors import InputError
from voicestore.files import fetch, map_files, write_atomically
from voicestore.store.results import quick_digest

# The questions that a row can answer, each with its verdicts.
MERGE = "merge"  # Are two ids one person? merge or keep.
FILING = "filing"  # Does a take, or a whole speaker, belong where it was filed? move, drop or keep.
QUALITY = "quality"  # Must a take or a prompt be recorded again? retake or keep.
CUT = "span"  # Where in a long recording is the line in `text` read? cut, or auto.
IDS = "ids"  # Is an id one person, although its takes differ widely? keep.
PANEL = "panel"  # Which panel of a split has a person? The panel's name.
TEXT = "text"  # Which panel of a split has a text? The panel's name.
SELECTION = "selection"  # Is a person in a selection? selected or left.
EXCLUSION = "exclusion"  # May a split or selection have a person? excluded, required or allowed.
REQUEST = "request"  # Which options was a split or selection asked for with? They are JSON in `text`.
# Was a person removed? started or removed. `text` has hashes of their ids, and `recordings` of their files.
REMOVAL = "removal"
# The questions whose `name` is that of a split or selection.
OF_A_RESULT = (PANEL, TEXT, SELECTION, EXCLUSION, REQUEST)
# This verdict has no subject. It withdraws every earlier row with the same question and name.
RESET = "(reset)"
# The `command` of the rows that come from a workspace of an earlier release.
UPGRADE = "upgrade"

# Each column, with the value that it has where it does not apply.
COLUMNS: dict[str, Any] = {
    # Nanoseconds since 1970, as are `saved` and `known_until`.
    "time": 0,
    "command": "",
    "question": "",
    "name": "",
    "verdict": "",
    "speaker": "",
    # The id that a merge or a move gives the takes to.
    "other": "",
    "take": "",
    "path": "",
    "start": np.nan,
    "end": np.nan,
    "channel": np.nan,
    "text": "",
    # The kind of fault that an answer about a take is limited to, such as `lost-end`.
    "fault": "",
    "note": "",
    # The action that the person answered, and the finding for which it was suggested.
    "action": "",
    "why": "",
    # The table that held the answer, relative to the workspace, and when that file was saved or the
    # answer was given in the report.
    "table": "",
    "saved": 0,
    # The number of the first row about the same question and subject. The last such row stands.
    "key": -1,
    # The ids of the takes that `speaker` and `other` had, with spaces between.
    "speaker_takes": "",
    "other_takes": "",
    # Likewise, the hashes of the samples that a panel has kept of the speaker.
    "recordings": "",
    # The hash of the take's file, and how many takes of the corpus were identical to this one.
    "audio": "",
    "copies": 0,
    # Hashes of the table's row, by which it is recognised when it is loaded again.
    "wording": "",
    # A take that arrived after this time was unknown to the person who decided.
    "known_until": 0,
}


def id_hash(speaker: str) -> str:
    """Return the hash that all spellings of an id share.

    Two ids are spellings of each other if `ids.key` gives the same key for both.
    """
    return quick_digest(ids.key(speaker))


def as_rows(values: Any = None) -> pd.DataFrame:
    """Return rows with every column of the log, from a DataFrame, a dict of columns or a list of dicts.

    Missing columns and values get the blanks in `COLUMNS`, and other columns are dropped. None gives no rows.
    """
    if isinstance(values, list):
        # A time in nanoseconds has too many digits to pass through a float column with gaps.
        values = [COLUMNS | row for row in values]
    given = pd.DataFrame(values)
    columns = {}
    for name, blank in COLUMNS.items():
        column = given[name] if name in given else pd.Series(blank, given.index)
        is_text = isinstance(blank, str)
        columns[name] = (
            column.astype("str").fillna("") if is_text else column.fillna(blank).astype(type(blank))
        )
    return pd.DataFrame(columns)


def stamp_rows(rows: pd.DataFrame, command: str, first_number: int) -> pd.DataFrame:
    """Return new log rows, numbered from `first_number`, with their time and command filled in.

    A row that overrides no earlier row gets its own number as its key.

    Such a row is one with a negative `key`. A `known_until` that is not set becomes the present time.
    """
    now = time.time_ns()
    rows = rows.set_axis(first_number + np.arange(len(rows)))
    return rows.assign(
        time=now,
        command=command,
        key=rows.key.where(rows.key >= 0, rows.index),
        known_until=rows.known_until.where(rows.known_until > 0, now),
    )


@dataclass(frozen=True, eq=False)
class Decisions:
    """The log of users' decisions, as a table indexed by row number."""

    rows: pd.DataFrame

    @cached_property
    def standing_rows(self) -> pd.DataFrame:
        """The rows that no later row has overridden or withdrawn.

        A row is overridden by a later row with the same `key`, and withdrawn by a later `RESET` with the same
        question and name. The `RESET` row itself stands.
        """
        rows = self.rows
        stands = ~rows.key.duplicated(keep="last")
        resets = rows[rows.verdict == RESET].drop_duplicates(["question", "name"], keep="last")
        for number, question, name in zip(resets.index, resets.question, resets["name"], strict=True):
            stands &= (rows.index > number) | (rows.question != question) | (rows["name"] != name)
        return rows[stands]

    def standing(self, *questions: str, name: str = "") -> pd.DataFrame:
        """Return the rows in force about these questions, for the split or selection of this name.

        The empty name selects only the rows that belong to no split or selection, such as merges.
        """
        rows = self.standing_rows
        return rows[rows.question.isin(questions) & (rows["name"] == name)]

    @cached_property
    def removed_ids(self) -> set[str]:
        """The hashes of the ids of the people whom `forget` has removed."""
        return set(" ".join(self.standing(REMOVAL).text).split())

    def was_removed(self, speaker: str) -> bool:
        """Return whether `forget` has removed a person who had this id, in any spelling."""
        return id_hash(speaker) in self.removed_ids

    def names(self, question: str) -> list[str]:
        """Return the splits or selections that have rows in force about a question, newest first."""
        rows = self.standing_rows
        return rows["name"][rows.question == question].iloc[::-1].drop_duplicates().tolist()

    def last_row(self, questions: Collection[str], name: str = "") -> int:
        """Return the number of the last row about these questions, or -1. It changes when the answers do.

        Rows from an upgrade do not count, since the earlier release's results already follow them.

        Only rows with this `name` count, whether or not they are still in force.
        """
        rows = self.rows
        is_meant = rows.question.isin(questions) & (rows["name"] == name) & (rows.command != UPGRADE)
        return int(np.max(rows.index[is_meant].to_numpy(), initial=-1))

    def adding(self, rows: pd.DataFrame, command: str) -> "Decisions":
        """Return a copy of the log with these rows appended. Nothing is stored.

        The new rows get their numbers, time, `command` and keys from `stamp_rows`.
        """
        return Decisions(pd.concat([self.rows, stamp_rows(rows, command, len(self.rows))]))


def log_files(folder: UPath) -> list[UPath]:
    """Return the log's files in order.

    Raises:
        InputError: A file is missing.
    """
    names = sorted(path.rpartition("/")[2] for path in folder.fs.find(folder.path))
    numbers = [int(name[:6]) for name in names if name[:6].isdecimal() and name[6:] == ".parquet"]
    for expected, number in enumerate(numbers):
        if number != expected:
            raise _lost_file_error(_log_file(folder, expected), "is missing")
    return [_log_file(folder, number) for number in numbers]


def read_log(files: Collection[UPath]) -> Decisions:
    """Read the log's Parquet files and return their rows as one log.

    No files give an empty log. Raise `InputError` if a file is damaged.
    """
    parts = []
    for file, data in zip(files, map_files(fetch, files, next(iter(files), "")), strict=True):
        try:
            parts.append(from_parquet(data))
        except (OSError, ValueError) as error:
            raise _lost_file_error(file, "is damaged") from error
    return Decisions(pd.concat(map(as_rows, parts), ignore_index=True) if parts else as_rows())


def append(folder: UPath, rows: pd.DataFrame) -> None:
    """Write rows from `stamp_rows` as the log's next file. The caller must hold the log's lock."""
    write_atomically(_log_file(folder, len(log_files(folder))), to_parquet(rows), durable=True)


def to_parquet(table: pd.DataFrame) -> bytes:
    """Return a table as a Parquet file whose pages have checksums."""
    buffer = io.BytesIO()
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    pq.write_table(arrow, buffer, compression="zstd", write_page_checksum=True)
    return buffer.getvalue()


def from_parquet(data: bytes) -> pd.DataFrame:
    """Return the table in a Parquet file, after verifying its checksums."""
    file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    table: pd.DataFrame = file.read(use_threads=False).to_pandas()
    return table


def _log_file(folder: UPath, number: int) -> UPath:
    """Return the path of the log file with this number."""
    return folder / f"{number:06}.parquet"


def _lost_file_error(file: UPath, fault: str) -> InputError:
    """Return the error for a log file that is missing or damaged."""
    return InputError(
        f"{file} {fault}. It holds decisions, which cannot be computed again. Restore it from a backup."
    )
