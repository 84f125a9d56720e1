"""Read a speaker table, or a list of speakers' ids."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, filterfalse
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import read_text
from voicestore.ids import CORPUS_MARK, Ids, key
from voicestore.inputs.tables import (
    ambiguous_comma,
    each,
    is_missing,
    name_key,
    number,
    per_value,
    read_table,
    refuse_ambiguous_comma,
)
from voicestore.store import schema

MAX_SPEAKERS = 200_000

# The headers of a speaker column in any table. In a speaker table, `id` is also accepted.
SPEAKER_HEADERS = (
    *("speaker", "speaker_id", "client_id", "spk", "spk_id", "speaker_name", "reader", "reader_id"),
    *("talker", "talker_id"),
)
ID_HEADERS = (*SPEAKER_HEADERS, "id")

# The speaker table's column that has one value for all the ids of a person, and is otherwise empty.
SAME_PERSON = "same_person"

# Cells by column, then by speaker.
Cells = dict[str, dict[str, str]]

# These columns are kept as attributes even if a speaker's rows disagree.
_PERSONAL = ("age", "gender", "sex", "accent", "accents", "variant")
# VCTK's table has 225 for p225, and TIMIT's has CJF0 for FCJF0.
_TABLES_WITH_SHORT_IDS = ("speaker-info.txt", "spkrinfo.txt")
_RESERVED_NAMES = {
    word
    for kind in ("features", "distances", "selection")
    for name, variable in schema.SCHEMA[kind].items()
    for word in (name, *variable.dims)
} | {"n"}


class NobodyListed(InputError):
    """A table describes none of the corpus's speakers."""


class SpeakerRows(NamedTuple):
    """What a speaker table says. `ids` has the id of each row, whether the corpus has that speaker or not."""

    cells: Cells
    notices: list[str]
    ids: list[str]


def read_speakers(
    path: UPath, speakers: Sequence[str], encoding: str | None, *, is_whole: bool = True
) -> SpeakerRows:
    """Read a speaker table, and return its cells by column and speaker, its warnings, and all its ids.

    Only the rows of `speakers` are used. The warnings name speakers who are listed twice and, if the table
    `is_whole` and not one of several, speakers who are missing.

    If most speakers have several rows, they are reduced by `by_speaker`. Otherwise two different rows for one
    speaker raise an InputError. A column that is mostly numbers but has some text gets a warning. Raise
    `NobodyListed` if no column holds any of the ids.
    """
    table = read_table(path, encoding, expect=ID_HEADERS)
    rows = table.tidied_cells()
    find = Ids(speakers)
    if path.name.lower() in _TABLES_WITH_SHORT_IDS:
        rows[rows.columns[0]] = per_value(
            rows.iloc[:, 0],
            lambda cell: next(filter(find, (letter + cell for letter in ("", "p", "F", "M"))), cell),
        )
    id_header = _find_id_column(path, rows, speakers, find)
    ids = rows[id_header]
    corpora = table.text(["corpus"]) if table.find(["corpus"]) else [None] * len(ids)
    owners = pd.Series(map(partial(_find_speaker, path, find), ids, corpora), rows.index, "str")
    columns = {name: rows[name] for name in table.headers if name != id_header}
    _refuse_ambiguous_points(path, columns)
    listed = owners.where(owners != "", ids).tolist()
    notices = []
    if is_whole and (missing := sorted(set(speakers) - set(owners))):
        notices.append(f"{path.name} has no row for {some(missing)}; their columns are left empty.")

    # A table may have a row for each chapter or session. Only columns in which the rows agree are used.
    repeats = ids[ids != ""].value_counts()
    has_many_rows = 2 * (repeats > 1).sum() > max(2, len(repeats)) or path.name == "metainfo.txt"
    if has_many_rows and (cells := by_speaker(owners, columns)):
        if varying := [name for name in columns if name not in cells and columns[name].ne("").any()]:
            differ = f"They differ in {some(varying)}, which are not used."
            notices.insert(0, f"{path.name} has several rows for a speaker. {differ}")
        return SpeakerRows(cells, notices, listed)

    owners = owners[owners != ""]
    is_repeat = owners.duplicated()
    first_lines = dict(zip(owners[~is_repeat], owners.index[~is_repeat], strict=True))
    for line in owners.index[is_repeat]:
        speaker = owners[line]
        if not rows.loc[line].map(name_key).equals(rows.loc[first_lines[speaker]].map(name_key)):
            raise InputError(
                f"{path}: speaker {speaker} is listed twice, with other values, on lines "
                f"{first_lines[speaker]} and {line}. Keep one."
            )
    if is_repeat.any():
        notices.insert(0, f"{path.name} lists these speakers twice, alike: {some(owners[is_repeat])}.")
    lines = list(first_lines.values())
    cells = {name: dict(zip(first_lines, each(columns[name][lines]), strict=True)) for name in columns}
    for name, column in cells.items():
        given = _drop_missing(column.values())
        if 0 < len(odd := [cell for cell in given if number(cell) is None]) < len(given) / 2:
            notices.append(
                f"{path.name}: {name} is read as text, since these are not numbers: {some(odd, 3)}."
            )
    return SpeakerRows(cells, notices, listed)


def by_speaker(speakers: pd.Series, columns: Mapping[str, pd.Series]) -> Cells:
    """Reduce columns with a row for each take to one value for each speaker.

    A column that varies within a speaker is dropped. For age, sex and accent, the commonest value is used.

    Empty cells and blank speakers are ignored, and a column without values is dropped. Values that differ
    only as spellings of an id do, such as in case, count as equal. The result is by column, then by speaker.
    """
    who, ids = speakers.factorize()
    names = np.array(ids.tolist(), object)
    is_known = speakers.ne("").to_numpy()
    found: Cells = {}
    for header, column in columns.items():
        which, values = column.factorize(sort=True)
        given = is_known & column.ne("").to_numpy()
        pairs, counts = np.unique(who[given] * len(values) + which[given], return_counts=True)
        owner, value = np.divmod(pairs, max(1, len(values)))
        rivals = np.flatnonzero((owner[1:] == owner[:-1]) & (name_key(header) not in _PERSONAL))
        if len(pairs) and all(key(values[value[k]]) == key(values[value[k + 1]]) for k in rivals):
            order = np.lexsort((-counts, owner))
            commonest = order[np.diff(owner[order], prepend=-1) > 0]
            found[header] = dict(
                zip(names[owner[commonest]], map(str, values[value[commonest]]), strict=True)
            )
    return found


def _drop_missing(cells: Iterable[str]) -> list[str]:
    """Return the cells that are neither empty nor a marker such as `n/a`."""
    return list(filterfalse(is_missing, cells))


def _refuse_ambiguous_points(path: UPath, columns: Mapping[str, pd.Series]) -> None:
    """Raise an InputError if a table with decimal commas has a column whose points may mark thousands."""
    if any(column.str.fullmatch(r"-?\d+,\d{1,2}").mean() > 0.5 for column in columns.values()):
        for name, column in columns.items():
            marked = column[column.str.contains(".", regex=False)]
            if len(marked) and marked.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}").all():
                raise InputError(
                    f"{path}: beside decimal commas, the point in {marked.iloc[0]} under {name} may mark "
                    "thousands. Write it with no mark, or use decimal points throughout."
                )


def _find_speaker(path: UPath, find: Ids, cell: str, corpus: str | None) -> str:
    """Return the speaker whose id is in the cell, or "". `corpus` decides if several corpora have the id.

    If they do and `corpus` is None, raise an InputError.
    """
    if len(meant := find.candidates(cell)) < 2:
        return find(cell) or ""
    if corpus is None:
        raise InputError(
            f"{path}: {cell} could be {' or '.join(meant)}. Write it in full, add a corpus "
            "column, or put a speakers.csv in each corpus's folder."
        )
    return find(f"{corpus}{CORPUS_MARK}{cell}") or ""


def _find_id_column(path: UPath, rows: pd.DataFrame, speakers: Sequence[str], find: Ids) -> str:
    """Return the header of the column that holds the speakers' ids.

    It is the column that matches the most speakers, among those with a header in `ID_HEADERS` if any of them
    matches. Raise `NobodyListed` if no column matches, and an InputError if the header is itself a speaker's
    id.
    """
    found = {
        name: len({speaker for cell in set(each(rows[name])) for speaker in find.candidates(cell)})
        for name in rows.columns
    }
    if not any(found.values()):
        raise NobodyListed(
            f"{path}: no column holds the corpus's speaker ids ({some(speakers, 3)}). Its columns are "
            f"{some(found, 12)}. Ids are text: 007 is not 7."
        )
    # With ids such as 1, 2, 3, a row number or an age can match too, so a known header is preferred.
    telling = [name for name in found if found[name] and name_key(name) in map(name_key, ID_HEADERS)]
    header = max(telling or found, key=lambda name: (found[name], bool(name.strip())))
    if find(header):
        raise InputError(f"{path}: the first row is a speaker's. Add a row that names the columns.")
    return header


def speaker_dataset(speakers: Sequence[str], cells: Mapping[str, Mapping[str, str]]) -> xr.Dataset:
    """Convert a speaker table's cells to a Dataset, with each column as a coordinate on `speaker`.

    Numeric columns become numbers. Headers are changed to names that are safe to store.

    A speaker without a cell gets "" or NaN. Text that differs only in case or a final point gets its
    commonest spelling. The original header is the coordinate's `long_name`, and the attribute
    `speaker_columns` lists the names.
    """
    table = schema.dataset("speakers", speaker=speakers)
    taken = set(_RESERVED_NAMES)
    for header, column in cells.items():
        name = re.sub(r"[^\w ()%+-]", "_", header)[:80].lstrip("_") or "column"
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        values = _convert_column(header, [column.get(speaker, "") for speaker in speakers])
        table.coords[name] = ("speaker", values, {"long_name": header, "units": "1"})
    return table.assign_attrs(speaker_columns=[name for name in table.coords if name != "speaker"])


def typed_column(column: pd.Series) -> pd.Series:
    """Convert a text column to numbers if all its values are quantities, or else return it unchanged.

    A code with a leading zero or over 15 digits is no quantity, and missing values become NaN. A column whose
    commas may mark decimals or thousands stays text.
    """
    if not all(map(_is_quantity, _drop_missing(each(column.iloc[:100])))):
        return column
    codes, distinct = column.factorize()
    values = _numbers(cells := list(each(pd.Series(distinct))))
    return column if values is None or ambiguous_comma(cells) else pd.Series(values[codes], column.index)


def _is_quantity(cell: str) -> bool:
    """Return whether a cell is a number, and not a code with a leading zero or over 15 digits."""
    return number(cell) is not None and not re.match(r"0\d|\d{16,}$", cell)


def _numbers(cells: list[str]) -> NDArray[Any] | None:
    """Return the cells as integers or floats, or None unless every cell with a value is a quantity."""
    if not (given := _drop_missing(cells)) or not all(map(_is_quantity, given)):
        return None
    values = np.array([number(cell) for cell in cells], dtype=np.float64)
    whole = np.all(values == np.round(values)) and np.all(np.abs(values) < 2**53)
    return values.astype(np.int64) if whole else values


def _convert_column(header: str, cells: list[str]) -> NDArray[Any]:
    """Return a column as numbers if it can be, and otherwise as text with one spelling for each value.

    Values that differ only in case, Unicode form or final points get the commonest spelling. Numbers whose
    commas may mark decimals or thousands raise an InputError that names `header`.
    """
    if (values := _numbers(cells)) is not None:
        refuse_ambiguous_comma(cells, f"The speaker table's column {header}")
        return values
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for cell in sorted(cells):
        spellings[_spelling_key(cell)][cell] += 1
    return np.array([spellings[_spelling_key(cell)].most_common(1)[0][0] for cell in cells], dtype=object)


def _spelling_key(cell: str) -> str:
    """Return the form in which `Female`, `female` and `Female.` are equal."""
    return unicodedata.normalize("NFKC", cell).casefold().rstrip(".")


def join_speakers(dataset: xr.Dataset, table: xr.Dataset | None) -> xr.Dataset:
    """Return the dataset with the speaker table's columns added as coordinates on `speaker`.

    A speaker whom the table lacks gets "" or NaN, and the attribute `speaker_columns` lists the columns.
    Without a table or a `speaker` dimension, the dataset is returned unchanged.
    """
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


def read_ids(path: UPath, find: Ids, panel: str = "") -> tuple[list[str], list[str]]:
    """Read speaker ids from a list or a table, and return them with a list of warnings.

    Ids are returned as the file spells them, whether `find` knows them or not. If `panel` is given and the
    table has a `panel` column, only that panel's rows are used. Otherwise, if it has a `selected` column,
    only the selected rows are used.

    A text file is a plain list if all its entries are known ids. In a table without a usual header, the
    column with the most known ids is used. Raise an InputError if the panel is empty, or if the table holds
    selections of several sizes.
    """
    if path.suffix.lower() != ".xlsx":
        entries = _split_ids(read_text(path), find, [r"[\r\n]", r"[\t;]", ","])
        words = [word for entry in entries for word in _split_ids(entry, find, [r"\s"])]
        if all(map(find.candidates, words)):
            # A name with a space may be the id of a removed speaker, so it is not split silently.
            spaced = [f"'{entry}'" for entry in entries if not find.candidates(entry)]
            notice = f"{path.name}: no speaker has the id {some(spaced, 3)}, so each word is read as an id."
            return words, [notice] if spaced else []
    table = read_table(path, expect=ID_HEADERS, may_be_empty=True)
    notices = []
    if table.find(ID_HEADERS):
        cells = table.text(ID_HEADERS)
    else:
        columns = [[str(header).strip(), *column] for header, column in table.tidied_cells().items()]
        first, *cells = max(columns, key=lambda column: sum(map(bool, map(find, column))))
        if (find(first) or re.search(r"\d", first)) and not table.find(["selected", "panel" * bool(panel)]):
            cells.insert(0, first)
        elif len(columns) == 1:
            notices.append(
                f"{path.name}: its first line, {first}, is not a speaker's id, and is read as a header."
            )
    if panel and table.find(["panel"]):
        panels = table.text(["panel"])
        if not (cells := list(compress(cells, (key(name) == key(panel) for name in panels)))):
            raise InputError(
                f"{path} has nobody in {panel}. Its panels are {some(sorted(set(panels) - {''}))}."
            )
    elif table.find(["selected"]):
        if len(sizes := sorted(set(table.text(["n"], "")))) > 1:
            raise InputError(f"{path} holds selections of several sizes ({some(sizes)}). Keep only one size.")
        cells = list(compress(cells, table.booleans("selected")))
    return [cell if find(cell) else cell.removeprefix("'") for cell in cells if cell], notices


def _split_ids(text: str, find: Ids, separators: list[str]) -> list[str]:
    """Split the text at each separator in turn. A piece that is a known id is not split further."""
    pieces = [text]
    for separator in separators:
        parts = (
            [piece] if "\n" not in piece and find.candidates(piece) else re.split(separator, piece)
            for piece in pieces
        )
        pieces = [part.strip() for own in parts for part in own if part.strip()]
    return pieces
