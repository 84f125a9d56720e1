"""The speaker table: from a user's file to typed columns, and onto any dataset as coordinates."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import CORPUS_MARK, Ids, key
from voicestore.inputs.columns import each, text_column
from voicestore.inputs.tables import TextTable, fold, number, read_table
from voicestore.store import schema

# A matrix of this size takes 1.6 GB.
MAX_SPEAKERS = 200_000

# What a column of speakers is called, wherever it stands. In a table of speakers, `id` is one too.
SPEAKER_HEADERS = (
    *("speaker", "speaker_id", "client_id", "spk", "spk_id", "speaker_name", "reader", "reader_id"),
    *("talker", "talker_id"),
)
ID_HEADERS = (*SPEAKER_HEADERS, "id")

# The speaker table's column in which the ids of one person have one value, and anyone else has none.
SAME_PERSON = "same_person"

# Cells by column, then by speaker.
Cells = dict[str, dict[str, str]]

# These describe a speaker even where their rows disagree.
_PERSONAL = ("age", "gender", "sex", "accent", "accents", "variant")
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
    ids = _id_column(table, speakers, find)
    repeats = Counter(row[ids] for row in table.rows if row[ids])
    if 2 * sum(count > 1 for count in repeats.values()) > max(2, len(repeats)) or path.name == "metainfo.txt":
        owners = text_column(_speaker_of(table, row, ids, find) or "" for row in table.rows)
        if (found := _from_many_rows(table, ids, owners, speakers))[0]:
            return found
    rows: dict[str, tuple[int, list[str]]] = {}
    twice = []
    for line, row in zip(table.lines, table.rows, strict=True):
        if (speaker := _speaker_of(table, row, ids, find)) is None:
            continue
        first_line, first = rows.setdefault(speaker, (line, row))
        if first != row and list(map(fold, first)) != list(map(fold, row)):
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
        if k != ids and name
    }
    for name, column in cells.items():
        given = _given(column.values())
        if 0 < len(odd := [cell for cell in given if number(cell) is None]) < len(given) / 2:
            notices.append(
                f"{path.name}: {name} is read as text, since these are not numbers: {some(odd, 3)}."
            )
    return cells, notices


def _from_many_rows(
    table: TextTable, ids: int, owners: pd.Series, speakers: Sequence[str]
) -> tuple[Cells, list[str]]:
    """From a table with a row for each chapter or session: the columns in which a speaker's rows agree."""
    columns = {
        name: text_column(row[k] for row in table.rows)
        for k, name in enumerate(table.header)
        if name and k != ids
    }
    cells = by_speaker(owners, columns)
    notices = []
    if varying := [name for name in columns if name not in cells and columns[name].ne("").any()]:
        notices.append(
            f"{table.path.name} has several rows for a speaker. "
            f"They differ in {some(varying)}, which are not used."
        )
    if missing := sorted(set(speakers) - set(owners)):
        notices.append(f"{table.path.name} has no row for {some(missing)}; their columns are left empty.")
    return cells, notices


def by_speaker(speakers: pd.Series, columns: Mapping[str, pd.Series]) -> Cells:
    """The columns that have one value for each speaker. Of age, sex and accent, the commonest counts."""
    who, ids = speakers.factorize()
    names, is_known = np.array(ids.tolist(), object), speakers.ne("").to_numpy()
    found: Cells = {}
    for header, column in columns.items():
        which, values = column.factorize(sort=True)
        given = is_known & column.ne("").to_numpy()
        pairs, counts = np.unique(who[given] * len(values) + which[given], return_counts=True)
        owner, value = np.divmod(pairs, max(1, len(values)))
        rivals = np.flatnonzero((owner[1:] == owner[:-1]) & (fold(header) not in _PERSONAL))
        if len(pairs) and all(key(values[value[k]]) == key(values[value[k + 1]]) for k in rivals):
            order = np.lexsort((-counts, owner))
            commonest = order[np.diff(owner[order], prepend=-1) > 0]
            found[header] = dict(
                zip(names[owner[commonest]], map(str, values[value[commonest]]), strict=True)
            )
    return found


def _given(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not _NO_VALUE.fullmatch(cell)]


def _speaker_of(table: TextTable, row: list[str], ids: int, find: Ids) -> str | None:
    """With several corpora, a `corpus` column tells apart the speakers who have one id."""
    if len(meant := find.candidates(row[ids])) < 2:
        return find(row[ids])
    if (corpus := table.find(["corpus"])) is None:
        raise InputError(
            f"{table.path}: {row[ids]} could be {' or '.join(meant)}. Write it in full, add a corpus "
            "column, or put a speakers.csv in each corpus's folder."
        )
    return find(f"{row[corpus]}{CORPUS_MARK}{row[ids]}")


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
    ids = max(range(len(found)), key=lambda k: (found[k] > 0 and telling[k], found[k], bool(table.header[k])))
    if find(table.header[ids]):
        raise InputError(f"{table.path}: the first row is a speaker's. Add a row that names the columns.")
    return ids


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


def typed_column(column: pd.Series) -> pd.Series:
    """A column of takes as numbers, by the speaker table's rule. Text is left as it is."""
    if not all(map(_is_quantity, _given(each(column.iloc[:100])))):
        return column
    codes, distinct = column.factorize()
    values = _numbers(cells := list(each(pd.Series(distinct))))
    return column if values is None or doubtful_comma(cells) else pd.Series(values[codes], column.index)


def _is_quantity(cell: str) -> bool:
    """A leading zero marks a code, such as a département. So do more digits than a float can hold."""
    return number(cell) is not None and not re.match(r"0\d|\d{16,}$", cell)


def _numbers(cells: list[str]) -> NDArray[Any] | None:
    if not (given := _given(cells)) or not all(map(_is_quantity, given)):
        return None
    values = np.array([number(cell) for cell in cells], dtype=np.float64)
    whole = np.all(values == np.round(values)) and np.all(np.abs(values) < 2**53)
    return values.astype(np.int64) if whole else values


def doubtful_comma(cells: list[str]) -> str:
    """A cell in which the comma may mark decimals or thousands, if no other cell tells which."""
    marked = [cell for cell in cells if "," in cell]
    return marked[0] if marked and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", c) for c in marked) else ""


def _typed(header: str, cells: list[str]) -> NDArray[Any]:
    if (values := _numbers(cells)) is not None:
        if cell := doubtful_comma(cells):
            raise InputError(
                f"The speaker table's column {header} holds {cell}, where the comma may mark decimals "
                "or thousands. Write it with a decimal point, or with no mark."
            )
        return values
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
