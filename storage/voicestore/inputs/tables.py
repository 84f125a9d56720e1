"""The one table type, its reader, and the parsers for headers, numbers and truth values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import key, tidy
from voicestore.inputs import sheets
from voicestore.inputs.columns import each, per_value, text_column, tidied

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?\d{1,3}(([ ',.])\d{3})(\2\d{3})*((?!\2)[.,]\d+)?")
# The last two are a spreadsheet's errors, such as #DIV/0!.
_MISSING = re.compile(r"|n/?a|<na>|nan|null|none|unknown|[-–—?.]|#n/a|#.+[!?]", re.IGNORECASE)
# As people mark a truth value, and as spreadsheets in several languages save one.
_YES = re.compile("yes|y|x|1|true|wahr|vrai|verdadero|verdadeiro|vero|waar|sant")
_NO = re.compile("no|n|0|false|falsch|faux|falso|onwaar|falskt")
_GUARD = re.compile(r"^'(?=\s*[-=+@]|\d\w*(\.\d+)?$)")

NumberParser = Callable[[str], float | None]


def fold(name: str) -> str:
    """Return a header in lower case and without the spaces, dashes or underscores between its words."""
    return re.sub(r"[\s_-]+", "", tidy(name).casefold())


def number(text: str) -> float | None:
    """Return the number in a cell, or None. A lone comma or point is the decimal mark."""
    if _NUMBER.fullmatch(text):
        return float(text)
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped[3] or grouped[4] or grouped[2] in " '"):
        text = text.replace(grouped[2], "")
    text = text.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def truth(cell: str) -> bool | None:
    """Return True for a cell that says yes, False for one that says no, and None for any other."""
    return True if _YES.fullmatch(key(cell)) else False if _NO.fullmatch(key(cell)) else None


def is_missing(cell: str) -> bool:
    """Return whether a cell, in a column of numbers, says that there is no value."""
    return bool(_MISSING.fullmatch(cell))


def parse_numbers(cells: pd.Series, parse: NumberParser = number) -> NDArray[np.float64]:
    """Return a column's numbers, with NaN where `parse` gives None. Arrow converts the plain decimals."""
    is_plain = cells.str.fullmatch(r"-?[0-9]{1,15}(?:\.[0-9]*)?")
    values = cells.where(is_plain).astype("float64[pyarrow]").to_numpy(float, copy=True, na_value=np.nan)
    codes, others = cells[~is_plain].factorize()
    values[~is_plain] = np.array(list(map(parse, each(pd.Series(others)))), float)[codes]
    return np.asarray(values)


def doubtful_comma(cells: Iterable[str]) -> str:
    """Return a cell whose comma may mark decimals or thousands, or "" if another cell tells which."""
    marked = [cell for cell in cells if "," in cell]
    return marked[0] if marked and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", c) for c in marked) else ""


def refuse_doubtful_comma(cells: Iterable[str], where: str) -> None:
    """Raise an InputError if these numbers can be read in two ways."""
    if cell := doubtful_comma(cells):
        raise InputError(
            f"{where}: in {cell}, the comma may mark decimals or thousands. "
            "Write it with a decimal point, or with no mark."
        )


@dataclass
class Table:
    """A table of text, from a file of any format or a DataFrame.

    A column is asked for by a list of `names`, the headers that it may have. A reader of listings pops the
    columns that it knows, and the remaining columns are the user's own.

    Attributes:
        name: The file, for messages.
        cells: The cells as they were written, since two spaces in a file's name are not one. A column without
            a header is named by a run of spaces, which keeps the names distinct.
        lines: The line of each row in the file.
        exact: A column is known only by the first of its names.
    """

    name: str
    cells: pd.DataFrame
    lines: np.ndarray
    exact: bool = False

    @property
    def headers(self) -> list[str]:
        """The headers that are not blank."""
        return list(filter(str.strip, self.cells.columns))

    def find(self, names: Sequence[str]) -> str | None:
        """Return the first of these headers that the table has, in any case. An empty column comes last."""
        headers = {fold(header): header for header in reversed(self.headers)}
        found = [headers[fold(name)] for name in names[: 1 if self.exact else None] if fold(name) in headers]
        return next((header for header in found if self.cells[header].ne("").any()), next(iter(found), None))

    def require(self, names: Sequence[str], cure: str = "") -> str:
        """Return the header that `find` gives, or raise an InputError that lists the table's headers."""
        if header := self.find(names):
            return header
        raise InputError(
            f"{self.name}: no column is headed {names[0]}. Its columns are {some(self.headers, 12)}.{cure}"
        )

    def text(self, names: Sequence[str], default: str | None = None) -> list[str]:
        """Return a column's tidied cells. A missing column is an error, unless a `default` fills it."""
        if default is not None and not self.find(names):
            return [default] * len(self.lines)
        return list(each(tidied(self.cells[self.require(names)])))

    def pop(self, names: Sequence[str]) -> pd.Series | None:
        """Remove a column and return its tidied cells, or None if there is no such column."""
        header = self.find(names)
        return None if header is None else tidied(self.cells.pop(header))

    def numbers(self, headers: Sequence[str], parse: NumberParser = number) -> NDArray[np.float64]:
        """Return these columns as an array of shape (column, row), with NaN for a missing value.

        Raises:
            InputError: A cell is no finite number, or its comma may mark decimals or thousands.
        """
        cells = tidied(pd.concat([text_column([]), *map(self.cells.get, headers)], ignore_index=True))
        refuse_doubtful_comma(each(cells[cells.str.contains(",", regex=False)]), self.name)
        values = parse_numbers(cells, parse)
        for index in np.flatnonzero(~(np.abs(values) < 1e30)):
            if not is_missing(cells[index]):
                column, row = divmod(int(index), len(self.lines))
                raise InputError(
                    f"{self.place(row)}: {headers[column]} is {cells[index]}. Give a finite number."
                )
        return values.reshape(len(headers), len(self.lines))

    def booleans(self, name: str, blanks: Collection[str] = (), default: str = "") -> list[bool | None]:
        """Return a column of yes and no as truth values, with None for an empty cell or one of `blanks`."""
        cells = self.text([name], default)
        for row, cell in enumerate(cells):
            if cell and truth(cell) is None and key(cell) not in blanks:
                raise InputError(f"{self.place(row)}: {name} is {cell}. Write yes or no, or leave it blank.")
        return list(map(truth, cells))

    def tidied_cells(self) -> pd.DataFrame:
        """Return all the cells, tidied and indexed by line."""
        return self.cells.apply(tidied).set_axis(self.lines)

    def place(self, row: int) -> str:
        """Return the file and line of a row, for a message."""
        return f"{self.name}, line {self.lines[row]}"


def read_table(
    path: UPath, encoding: str | None = None, *, expect: Collection[str] = (), may_be_empty: bool = False
) -> Table:
    """Read CSV, TSV or .xlsx. Titles above the header and blank rows are passed over.

    The header is the first row to name one of `expect`, or else to fill the columns in use.
    """
    expected = set(map(fold, expect))

    def is_header(names: list[str]) -> bool:
        folded = set(map(fold, names))
        return len(folded) >= max(2, len(names)) and bool(folded & expected)

    regular = None if encoding else sheets.read_regular(path, is_header)
    cells, lines = regular or _from_rows(path, sheets.read_rows(path, encoding), expected, may_be_empty)
    columns = {
        name: per_value(column, _unguarded, column.str.startswith("'")) for name, column in cells.items()
    }
    return Table(str(path), pd.DataFrame(columns, copy=False), lines)


def _from_rows(
    path: UPath, saved: sheets.Rows, expected: set[str], may_be_empty: bool
) -> tuple[dict[str, pd.Series], np.ndarray]:
    """Find the header among a file's rows, and return the columns below it and the line of each row."""
    rows = [(line, cells, raw) for line, raw in saved if any(cells := list(map(tidy, raw)))]
    if not rows:
        raise InputError(f"{path}: the table is empty.")
    top = _header_row([cells for _, cells, _ in rows[:50]], expected)
    body = [row for row in rows[top + 1 :] if row[1] != rows[top][1]]
    header = list(map(_unguarded, rows[top][1]))
    # LibriTTS has a space for a tab between its last two headers.
    if header[-1] == "SUBSET NAME":
        header = [*header[:-1], "SUBSET", "NAME"]
    if not body and not may_be_empty:
        raise InputError(f"{path}: the table has a header ({some(filter(None, header))}) and no rows.")
    for line, cells, raw in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        raw += [""] * (len(header) - len(raw))
    if twice := [name for name, count in Counter(map(fold, filter(None, header))).items() if count > 1]:
        raise InputError(f"{path}: two columns are headed {twice[0]}. Rename one.")
    columns = {
        name or " " * k: text_column(raw[k] for _, _, raw in body)
        for k, name in enumerate(header)
        if name or any(tidy(raw[k]) for _, _, raw in body)
    }
    return columns, np.array([line for line, _, _ in body], int)


def _unguarded(cell: str) -> str:
    """Return a cell without the apostrophe that keeps a spreadsheet from reading a formula or a number."""
    return _GUARD.sub("", cell)


def _header_row(rows: list[list[str]], expect: set[str]) -> int:
    """Return the index of the first row that names an expected column, or else fills the columns in use."""
    filled = [{k for k, cell in enumerate(cells) if cell} for cells in rows]
    counts = Counter(k for columns in filled for k in columns)
    in_use = {k for k, count in counts.items() if 2 * count >= max(counts.values()) and count > 1}
    for index, cells in enumerate(rows):
        if expect & set(map(fold, cells)) and len(filled[index]) >= min(2, len(in_use)):
            return index
    # pandas and R leave the header of the first column blank.
    fills = (in_use <= columns or (0 not in columns and in_use <= columns | {0}) for columns in filled)
    return next((index for index, does in enumerate(fills) if does), 0)
