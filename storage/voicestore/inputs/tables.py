"""Tables as spreadsheets save them and corpora ship them, read as text."""

import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import read_bytes, read_text
from voicestore.ids import tidy
from voicestore.inputs.delimited import Rows, split_rows

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?\d{1,3}(([ ',.])\d{3})(\2\d{3})*((?!\2)[.,]\d+)?")


def fold(name: str) -> str:
    """A header, whatever its case and however its words are joined."""
    return re.sub(r"[\s_-]+", "", tidy(name).casefold())


def number(text: str) -> float | None:
    """The number in a cell, if it holds one. A lone comma or point is the decimal mark."""
    if _NUMBER.fullmatch(text):
        return float(text)
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped[3] or grouped[4] or grouped[2] in " '"):
        text = text.replace(grouped[2], "")
    text = text.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


@dataclass(frozen=True)
class Table:
    path: UPath
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    # The rows before they were tidied: two spaces in a file's name are not one.
    verbatim: list[list[str]]

    def find(self, names: Sequence[str]) -> int | None:
        """The place of the first of these headers that the table has."""
        folded = [fold(name) for name in self.header]
        return next((folded.index(fold(name)) for name in names if fold(name) in folded), None)

    def column(self, names: Sequence[str]) -> list[str] | None:
        found = self.find(names)
        return None if found is None else [row[found] for row in self.rows]

    def require(self, names: Sequence[str]) -> list[str]:
        if (cells := self.column(names)) is None:
            raise InputError(
                f"{self.path}: no column is headed {names[0]}. Its columns are {some(self.header, 12)}."
            )
        return cells


def read_table(
    path: UPath, encoding: str | None = None, *, expect: Collection[str] = (), may_be_empty: bool = False
) -> Table:
    """Read CSV, TSV or .xlsx. Titles above the header and blank rows are passed over.

    The header is the first row to name one of `expect`, or else to fill the columns in use.
    """
    saved = _sheet(path) if path.suffix.lower() == ".xlsx" else split_rows(path, read_text(path, encoding))
    rows = [(line, cells) for line, raw in saved if any(cells := list(map(_cell, raw)))]
    if not rows:
        raise InputError(f"{path}: the table is empty.")
    top = _header_row([cells for _, cells in rows[:50]], {fold(name) for name in expect})
    header = rows[top][1]
    body = [(line, cells) for line, cells in rows[top + 1 :] if cells != header]
    # LibriTTS has a space for a tab between its last two headers.
    if header[-1] == "SUBSET NAME":
        header = [*header[:-1], "SUBSET", "NAME"]
    if not body and not may_be_empty:
        raise InputError(f"{path}: the table has a header ({some(filter(None, header))}) and no rows.")
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
    kept = [k for k, name in enumerate(header) if name or any(any(cells[k : k + 1]) for _, cells in body)]
    if twice := [name for name, count in Counter(map(fold, filter(None, header))).items() if count > 1]:
        raise InputError(f"{path}: two columns are headed {twice[0]}. Rename one.")

    def fitted(cells: list[str]) -> list[str]:
        if len(cells) == len(kept) == len(header):
            return cells
        return [cells[k] if k < len(cells) else "" for k in kept]

    lines, raw_cells = [line for line, _ in body], dict(saved)
    return Table(
        path,
        fitted(header),
        [fitted(cells) for _, cells in body],
        lines,
        [fitted(raw_cells[line]) for line in lines],
    )


def _cell(raw: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return tidy(raw[1:] if raw.startswith(("'=", "'+", "'-", "'@")) else raw)


def _header_row(rows: list[list[str]], expect: set[str]) -> int:
    filled = [{k for k, cell in enumerate(cells) if cell} for cells in rows]
    counts = Counter(k for columns in filled for k in columns)
    in_use = {k for k, count in counts.items() if 2 * count >= max(counts.values()) and count > 1}
    for index, cells in enumerate(rows):
        if expect & set(map(fold, cells)) and len(filled[index]) >= min(2, len(in_use)):
            return index
    # pandas and R leave the header of the first column blank.
    fills = (in_use <= columns or (0 not in columns and in_use <= columns | {0}) for columns in filled)
    return next((index for index, does in enumerate(fills) if does), 0)


def _sheet(path: UPath) -> Rows:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles, which do not matter.
            book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path}: not an .xlsx workbook ({error}). Save it again, or as CSV.") from error
    sheets = [[[_shown(cell) for cell in row] for row in sheet.iter_rows()] for sheet in book.worksheets]
    return list(enumerate(max(sheets, key=lambda rows: sum(map(any, rows))), 1))


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # A format of zeros is how a spreadsheet shows the id 007.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)
