"""The speaker table: from a user's file to typed columns, and onto any dataset as coordinates."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import CORPUS_MARK, Ids
from voicestore.inputs.tables import TextTable, fold, number, read_table
from voicestore.store import schema

# A matrix of this size takes 1.6 GB.
MAX_SPEAKERS = 20_000

# What a column of speakers is called, wherever it stands. In a table of speakers, `id` is one too.
SPEAKER_HEADERS = (
    *("speaker", "speaker_id", "client_id", "spk", "spk_id", "speaker_name", "reader", "reader_id"),
    *("talker", "talker_id"),
)
ID_HEADERS = (*SPEAKER_HEADERS, "id")

# Cells by column, then by speaker.
Cells = dict[str, dict[str, str]]

# In a column of numbers. The last are a spreadsheet's errors, such as #DIV/0!.
_NO_VALUE = re.compile(r"|n/?a|nan|null|none|unknown|[-–—?.]|#n/a|#.+[!?]", re.IGNORECASE)
# VCTK's table has 225 for p225, and TIMIT's has CJF0 for FCJF0.
_SHORTENING = ("speaker-info.txt", "spkrinfo.txt")
_TAKEN = {
    word
    for kind in ("features", "distances", "selection")
    for name, variable in schema.SCHEMA[kind].items()
    for word in (name, *variable.dims)
} | {"n"}


class NobodyListed(InputError):
    """A table describes none of the corpus's speakers."""


def read_speakers(path: UPath, speakers: Sequence[str], encoding: str | None) -> tuple[Cells, list[str]]:
    """The table's cells for these speakers, and notices of who is missing or listed twice."""
    table = read_table(path, encoding, expect=ID_HEADERS)
    find = Ids(speakers)
    if path.name.lower() in _SHORTENING:
        for row in table.rows:
            row[0] = next(
                (letter + row[0] for letter in ("", "p", "F", "M") if find(letter + row[0])), row[0]
            )
    key = _id_column(table, speakers, find)
    rows: dict[str, tuple[int, list[str]]] = {}
    twice = []
    for line, row in zip(table.lines, table.rows, strict=True):
        if (speaker := _speaker_of(table, row, key, find)) is None:
            continue
        first_line, first = rows.setdefault(speaker, (line, row))
        if list(map(fold, first)) != list(map(fold, row)):
            raise InputError(
                f"{path}: speaker {speaker} is listed twice, with other values, on lines {first_line} and "
                f"{line}. Keep one."
            )
        if first_line != line:
            twice.append(speaker)
    notices = []
    if twice:
        notices.append(f"{path.name} lists these speakers twice, alike: {some(twice)}.")
    if missing := [speaker for speaker in speakers if speaker not in rows]:
        notices.append(f"{path.name} has no row for {some(missing)}; their columns are left empty.")
    cells = {
        name: {speaker: row[k] for speaker, (_, row) in rows.items()}
        for k, name in enumerate(table.header)
        if k != key and name
    }
    for name, column in cells.items():
        given = _given(column.values())
        if 0 < len(odd := [cell for cell in given if number(cell) is None]) < len(given) / 2:
            notices.append(
                f"{path.name}: {name} is read as text, since these are not numbers: {some(odd, 3)}."
            )
    return cells, notices


def _given(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not _NO_VALUE.fullmatch(cell)]


def _speaker_of(table: TextTable, row: list[str], key: int, find: Ids) -> str | None:
    """With several corpora, a `corpus` column tells apart the speakers who have one id."""
    if len(meant := find.candidates(row[key])) < 2:
        return find(row[key])
    if (corpus := table.find(["corpus"])) is None:
        raise InputError(
            f"{table.path}: {row[key]} could be {' or '.join(meant)}. Write it in full, add a corpus "
            "column, or put a speakers.csv in each corpus's folder."
        )
    return find(f"{row[corpus]}{CORPUS_MARK}{row[key]}")


def _id_column(table: TextTable, speakers: Sequence[str], find: Ids) -> int:
    columns = ({row[k] for row in table.rows} for k in range(len(table.header)))
    found = [len({speaker for cell in cells for speaker in find.candidates(cell)}) for cells in columns]
    if not any(found):
        raise NobodyListed(
            f"{table.path}: no column holds the corpus's speaker ids ({some(speakers, 3)}). Its columns are "
            f"{some(table.header, 12)}. Ids are text: 007 is not 7."
        )
    # With ids such as 1, 2, 3, a row number or an age can match too, so a telling header comes first.
    telling = [fold(name) in map(fold, ID_HEADERS) for name in table.header]
    key = max(range(len(found)), key=lambda k: (found[k] > 0 and telling[k], found[k], bool(table.header[k])))
    if find(table.header[key]):
        raise InputError(f"{table.path}: the first row is a speaker's. Add a row that names the columns.")
    return key


def speaker_dataset(speakers: Sequence[str], cells: Mapping[str, Mapping[str, str]]) -> xr.Dataset:
    """Typed columns as coordinates on `speaker`, under names that are safe to store."""
    table = schema.dataset("speakers", speaker=speakers)
    taken = set(_TAKEN)
    for header, column in cells.items():
        name = re.sub(r"[^\w ()%+-]", "_", header)[:80].lstrip("_") or "column"
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        values = _typed(header, [column.get(speaker, "") for speaker in speakers])
        table.coords[name] = ("speaker", values, {"long_name": header, "units": "1"})
    return table.assign_attrs(speaker_columns=[name for name in table.coords if name != "speaker"])


def _typed(header: str, cells: list[str]) -> NDArray[Any]:
    given = _given(cells)
    # A leading zero marks a code, such as a département, and not a quantity.
    if given and all(number(cell) is not None and not re.match(r"0\d", cell) for cell in given):
        marked = [cell for cell in given if "," in cell]
        if marked and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in marked):
            raise InputError(
                f"The speaker table's column {header} holds {marked[0]}, where the comma may mark decimals "
                "or thousands. Write it with a decimal point, or with no mark."
            )
        values = np.array([number(cell) for cell in cells], dtype=np.float64)
        whole = np.all(values == np.round(values)) and np.all(np.abs(values) < 2**53)
        return values.astype(np.int64) if whole else values
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for cell in sorted(cells):
        spellings[_word(cell)][cell] += 1
    return np.array([spellings[_word(cell)].most_common(1)[0][0] for cell in cells], dtype=object)


def _word(cell: str) -> str:
    """What `Female`, `female` and `Female.` have in common."""
    return unicodedata.normalize("NFKC", cell).casefold().rstrip(".")


def join_speakers(dataset: xr.Dataset, table: xr.Dataset | None) -> xr.Dataset:
    """Add the table's columns as coordinates on `speaker`."""
    if table is None or "speaker" not in dataset.dims:
        return dataset
    rows = table.get_index("speaker").get_indexer(dataset.get_index("speaker"))
    columns = {}
    for name in table.attrs["speaker_columns"]:
        values = table[name].values[rows]
        if (rows < 0).any():
            values = np.where(rows < 0, np.array("", object) if values.dtype == object else np.nan, values)
        columns[name] = ("speaker", values, table[name].attrs)
    return dataset.assign_coords(columns).assign_attrs(speaker_columns=list(columns))
