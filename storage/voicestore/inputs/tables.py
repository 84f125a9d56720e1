"""Read a table, as a spreadsheet saves it or a corpus ships it.

A column has the dtype `str` and no missing value: an empty cell is "". Python sees a column's values only a
batch at a time, and only where Arrow has no function for the job.
"""

import csv
import io
import re
import statistics
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import read_bytes, read_text
from voicestore.ids import key, tidy, usual_spellings
from voicestore.inputs.audio import path_of

Mask = NDArray[np.bool_]

_BATCH = 2**16
_T = TypeVar("_T")

# The number of each line, and its cells.
Rows = list[tuple[int, list[str]]]

# A smaller table is read row by row, which tolerates more irregularities and is quick enough.
_LARGE_BYTES = 2**20
_QUOTED_CELL = r' *"(?:[^"\t]|"")*" *'
# LibriSpeech and TIMIT name their columns in a comment, and VCTK separates its columns by spaces.
_COMMENTED_HEADER = re.compile(r"^; *(ID(?: *\|| +[A-Z][^;\n]*$).*)$", re.MULTILINE | re.IGNORECASE)
_SPACED_HEADER = re.compile(r"ID\s+\w+(\s+\w+)+\s*")

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?\d{1,3}(([ ',.])\d{3})(\2\d{3})*((?!\2)[.,]\d+)?")
# The last two are a spreadsheet's errors, such as #DIV/0!.
_MISSING = re.compile(r"|n/?a|<na>|nan|null|none|unknown|[-–—?.]|#n/a|#.+[!?]", re.IGNORECASE)
# Yes and no, as people type them and as spreadsheets in several languages save them.
_YES = re.compile("yes|y|x|1|true|wahr|vrai|verdadero|verdadeiro|vero|waar|sant")
_NO = re.compile("no|n|0|false|falsch|faux|falso|onwaar|falskt")
_GUARD = re.compile(r"^'(?=\s*[-=+@]|\d\w*(\.\d+)?$)")

NumberParser = Callable[[str], float | None]


def batches(values: Iterable[_T]) -> Iterator[list[_T]]:
    """Yield the values in lists of at most 65,536."""
    values = iter(values)
    while batch := list(islice(values, _BATCH)):
        yield batch


def text_column(values: Iterable[str]) -> pd.Series:
    """Return the strings as a Series backed by Arrow, converting a batch at a time to save memory."""
    return from_arrow(pa.chunked_array(map(_to_arrow, batches(values)), pa.large_string()))


def _to_arrow(texts: list[str]) -> pa.Array:
    """Convert strings to an Arrow array. Bytes that are not UTF-8 are escaped, as `path_of` does."""
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        # Arrow holds only valid text, so a name's bytes that are not UTF-8 are kept as they are in a path.
        return pa.array([path_of(text).encode(errors="replace") for text in texts], pa.large_string())


def from_arrow(values: pa.Array | pa.ChunkedArray, index: pd.Index | None = None) -> pd.Series:
    """Wrap an Arrow array of strings in a Series, without copying it."""
    return pd.Series(pd.array(values, dtype="str"), index, copy=False)


def repeat_text(text: str, count: int) -> pd.Series:
    """Return a Series that holds the text `count` times."""
    return from_arrow(pa.repeat(_to_arrow([text])[0], count))


def each(column: pd.Series) -> Iterator[str]:
    """Iterate over a text column's cells as Python strings, converting a batch at a time."""
    parts = (column.iloc[first : first + _BATCH] for first in range(0, len(column), _BATCH))
    return chain.from_iterable(pa.array(part).to_numpy(zero_copy_only=False) for part in parts)


def sample(column: pd.Series, most: int) -> list[str]:
    """Return at most `most` evenly spaced cells of a column, starting with the first."""
    return [column.iloc[k] for k in range(0, len(column), len(column) // most + 1)]


def per_value(column: pd.Series, function: Callable[[str], str], where: pd.Series | None = None) -> pd.Series:
    """Apply a function to each cell of a text column, or only to the cells that `where` marks.

    The function is called once for each distinct value in a batch.
    """
    if where is not None and not where.all():
        if not where.any():
            return column
        changed = pa.chunked_array(pa.array(per_value(column[where], function))).combine_chunks()
        return from_arrow(pc.replace_with_mask(pa.array(column), pa.array(where), changed), column.index)
    parts = []
    for first in range(0, len(column), _BATCH):
        codes, distinct = column.iloc[first : first + _BATCH].factorize()
        parts.append(_to_arrow(list(map(function, each(pd.Series(distinct))))).take(codes))
    return from_arrow(pa.chunked_array(parts, pa.large_string()), column.index)


def among(column: pd.Series, values: pd.Series | Iterable[str]) -> Mask:
    """Return a mask of the cells that are among the values, as `Series.isin` does.

    Many values are compared by their 64-bit hashes, to save memory.
    """
    if isinstance(values, pd.Series) and len(values) <= _BATCH:
        return np.asarray(pc.is_in(pa.array(column), pa.array(values)), bool)
    cells = (each(texts) if isinstance(texts, pd.Series) else texts for texts in (column, values))
    own, others = (np.fromiter(map(hash, texts), np.int64) for texts in cells)
    return pd.Index(own).isin(others)


@contextmanager
def system_allocator() -> Iterator[None]:
    """Make Arrow use the system's memory allocator within the context.

    Arrow's own allocator holds a tenth more memory for a large listing, and is no quicker at it.
    """
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)


def release_memory() -> None:
    """Return Arrow's unused memory to the system. The allocator would keep it, and seldom reuse it."""
    pa.default_memory_pool().release_unused()


def tidy_column(column: pd.Series) -> pd.Series:
    """Normalise the spaces, invisible characters and accents of each cell, as `tidy` does."""
    return per_value(column, tidy, ~column.str.fullmatch("(?:[!-~]+(?: [!-~]+)*)?"))


def one_spelling(column: pd.Series) -> pd.Series:
    """Return the column with each id replaced by its commonest spelling in the column.

    Spellings of one id have the same `ids.key`. The results are tidied.
    """
    usual = usual_spellings({str(cell): count for cell, count in column.value_counts().items()})
    others = text_column(cell for cell, spelling in usual.items() if cell != spelling)
    return per_value(column, usual.__getitem__, pd.Series(among(column, others), column.index))


def read_rows(path: UPath, encoding: str | None) -> Rows:
    """Return the line number and cells of each row of a text file, or of a workbook's fullest sheet."""
    return (
        _workbook_rows(path)
        if path.suffix.lower() == ".xlsx"
        else _split_rows(path, read_text(path, encoding))
    )


def _workbook_rows(path: UPath) -> Rows:
    """Return the numbered rows, as text, of the `.xlsx` sheet that has the most non-empty rows."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles, which do not matter.
            book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path}: not an .xlsx workbook ({error}). Save it again, or as CSV.") from error
    sheets = [[[_shown_text(cell) for cell in row] for row in sheet.iter_rows()] for sheet in book.worksheets]
    return list(enumerate(max(sheets, key=lambda rows: sum(map(any, rows))), 1))


def _shown_text(cell: Any) -> str:
    """Return the text of a workbook's cell, with whole numbers as the spreadsheet shows them."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # A format of zeros is how a spreadsheet shows the id 007.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)


def _split_rows(path: object, text: str) -> Rows:
    """Split text into rows of cells, at whichever separator it uses.

    Each row is (line number, cells). A header in a `;` comment, as in LibriSpeech, is returned as line 0. A
    quote that swallows the rows below raises an InputError.
    """
    if header := _COMMENTED_HEADER.search(text[: 2**16]):
        return _split_aligned(text, header[1])
    top = next(filter(str.strip, text[: 2**20].split("\n")), "")
    delimiter = _find_delimiter(text)
    if delimiter == " ":
        return _split_aligned(text.replace(top, "", 1), top)
    if delimiter == "|":
        # In a table that is aligned by hand, as MLS's is, a title in the last column may hold a bar.
        most = top.count("|") if " | " in top else -1
        return [(line, row.split("|", most)) for line, row in enumerate(text.split("\n"), 1)]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    if delimiter == "\t" and not _is_quoted(text):
        reader = csv.reader(io.StringIO(text), delimiter="\t", quoting=csv.QUOTE_NONE)
    rows: Rows = []
    try:
        for cells in reader:
            line = rows[-1][0] + 1 if rows else 1
            if reader.line_num > line and any(
                "\n" in cell and cell.count(delimiter) > cell.count("\n") for cell in cells
            ):
                raise csv.Error(f"a quote opened on line {line} swallows the rows below")
            rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error
    return rows


def _find_delimiter(text: str) -> str:
    """Return the separator that the first lines use, or a space if columns are aligned by spaces.

    A bar is chosen if every line has one and the first has no other separator. Otherwise it is the first of
    tab, semicolon and comma that is on at least 80% as many lines as the commonest of them. A comma wins if
    the header lacks that choice and all lines have equally many commas.
    """
    head = [line for line in text[: 2**20].split("\n")[:200] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in head]

    def support(delimiter: str) -> int:
        """Count the lines that hold the delimiter. A comma often occurs inside cells, so it is last."""
        return sum(delimiter in line for line in unquoted)

    if head and not re.search("[\t;,]", head[0]) and support("|") == len(head):
        return "|"
    most = max(map(support, "\t;,"))
    if head and _SPACED_HEADER.fullmatch(head[0]) and "\t" not in head[0] and 2 * most < len(head):
        return " "
    delimiter = next(d for d in "\t;," if support(d) >= 0.8 * most)
    # A semicolon may occur in most cells of free text, but then not in the header.
    commas = {line.count(",") for line in unquoted}
    return "," if head and delimiter not in unquoted[0] and len(commas) == 1 and commas != {0} else delimiter


def _is_quoted(text: str) -> bool:
    """Return whether a TSV's quotes all enclose cells, as in a spreadsheet. In Common Voice they are text."""
    return '"' not in re.sub(rf"(?<![^\t\n]){_QUOTED_CELL}(?![^\t\n])", "", text)


def _split_aligned(text: str, header: str) -> Rows:
    """Split a table that is aligned by hand. `;` begins a comment, and the last column takes the rest."""
    separator = "|" if "|" in header else None
    names = header.split(separator)
    rows = [(0, names)]
    for line, row in enumerate(text.split("\n"), 1):
        if row.startswith(";"):
            continue
        if names[-2:] == ["REGION", "COMMENTS"]:
            # VCTK's regions have several words, and its comments are in brackets.
            row, bracket, comment = row.partition("(")
            cells = [*row.split(None, len(names) - 2), *[""] * len(names)][: len(names) - 1]
            rows.append((line, [*cells, bracket + comment]))
        else:
            rows.append((line, row.split(separator, len(names) - 1)))
    return rows


def read_regular(
    path: UPath, is_header: Callable[[list[str]], bool]
) -> tuple[pd.DataFrame, np.ndarray] | None:
    """Read a large table with Arrow, and return its cells and the line of each row.

    Return None unless the table is as programs write one: UTF-8, a header, and a full row on each line.

    A workbook, a file of at most `_LARGE_BYTES`, or a first row that `is_header` rejects also gives None.
    Blank rows and repeats of the header are dropped.
    """
    if path.suffix.lower() == ".xlsx" or not path.is_file() or path.stat().st_size <= _LARGE_BYTES:
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_LARGE_BYTES).rpartition(b"\n")[0].decode("utf-8-sig")
            delimiter = _find_delimiter(head)
            header = [tidy(name).strip('"') for name in head.partition("\n")[0].split(delimiter)]
            if not is_header(header):
                return None
            file.seek(0)
            table = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=header, skip_rows=1, block_size=2**20, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char='"' if delimiter in ",;" else False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header, pa.large_string())),
            ).read_all()
    except (UnicodeDecodeError, pa.ArrowInvalid):
        return None
    except PermissionError:
        raise InputError(f"{path}: permission denied. Make it readable.") from None
    cells = pd.DataFrame({name: from_arrow(table[name]) for name in header}, copy=False)
    if delimiter in ",;" and any(cells[name].str.contains('[\r\n]|^ +"').any() for name in header):
        return None
    if delimiter == "\t":
        # Its quotes enclose cells, as a spreadsheet's do, or else they are text, as Common Voice's are.
        quoted = {name: cells[name].str.contains('"', regex=False) for name in header}
        if all(cells[name][marked].str.fullmatch(_QUOTED_CELL).all() for name, marked in quoted.items()):
            for name, marked in quoted.items():
                cells[name] = per_value(
                    cells[name], lambda cell: cell.strip()[1:-1].replace('""', '"'), marked
                )
    # Blank rows and repeats of the header are skipped. The first cell rules out nearly all others.
    first = cells[header[0]]
    is_odd = first.eq("") | first.str.isspace() | first.eq(header[0])
    odd = pd.DataFrame({name: cells[name][is_odd] for name in header})
    is_blank = np.logical_and.reduce([odd[name].str.strip().eq("") for name in header])
    is_row = ~cells.index.isin(odd.index[is_blank | odd.eq(header).all(axis=1)])
    return cells if is_row.all() else cells[is_row].reset_index(drop=True), np.flatnonzero(is_row) + 2


def name_key(name: str) -> str:
    """Return a header in lower case and without the spaces, dashes or underscores between its words."""
    return re.sub(r"[\s_-]+", "", tidy(name).casefold())


def number(text: str) -> float | None:
    """Return the number in a cell, or None. A lone comma or point is the decimal mark.

    Thousands marks are removed where they are unambiguous, as in `1 000`, `1,000,000` and `1.000,5`. `nan`
    and `inf` give None.
    """
    if _NUMBER.fullmatch(text):
        return float(text)
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped[3] or grouped[4] or grouped[2] in " '"):
        text = text.replace(grouped[2], "")
    text = text.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def truth(cell: str) -> bool | None:
    """Return True for a cell that says yes, False for one that says no, and None for any other.

    Case is ignored. `y`, `x`, `1` and `true` are yes, and `n`, `0` and `false` are no, as are the words that
    spreadsheets use in several other languages.
    """
    if _YES.fullmatch(key(cell)):
        return True
    return False if _NO.fullmatch(key(cell)) else None


def is_missing(cell: str) -> bool:
    """Return whether a cell, in a column of numbers, says that there is no value.

    That is an empty cell, `NA`, `n/a`, `<NA>`, `nan`, `null`, `none` or `unknown` in any case, a lone dash,
    point or question mark, or a spreadsheet's error such as `#DIV/0!`.
    """
    return bool(_MISSING.fullmatch(cell))


def parse_numbers(cells: pd.Series, parse: NumberParser = number) -> NDArray[np.float64]:
    """Return a column's numbers, with NaN where `parse` gives None. Arrow converts the plain decimals."""
    is_plain = cells.str.fullmatch(r"-?[0-9]{1,15}(?:\.[0-9]*)?")
    values = cells.where(is_plain).astype("float64[pyarrow]").to_numpy(float, copy=True, na_value=np.nan)
    codes, others = cells[~is_plain].factorize()
    values[~is_plain] = np.array(list(map(parse, each(pd.Series(others)))), float)[codes]
    return np.asarray(values)


def ambiguous_comma(cells: Iterable[str]) -> str:
    """Return a cell whose comma may mark decimals or thousands, or "" if another cell tells which.

    The first cell with a comma is returned if all such cells look like `1,234`. Without any comma, the result
    is "".
    """
    marked = [cell for cell in cells if "," in cell]
    return marked[0] if marked and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", c) for c in marked) else ""


def refuse_ambiguous_comma(cells: Iterable[str], where: str) -> None:
    """Raise an InputError if these numbers can be read in two ways."""
    if cell := ambiguous_comma(cells):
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
        """Return the header that matches the earliest of these names, in any case, or None.

        A column that has values is preferred to an empty column.
        """
        headers = {name_key(header): header for header in reversed(self.headers)}
        found = [
            headers[name_key(name)]
            for name in names[: 1 if self.exact else None]
            if name_key(name) in headers
        ]
        return next((header for header in found if self.cells[header].ne("").any()), next(iter(found), None))

    def require(self, names: Sequence[str], cure: str = "") -> str:
        """Return the header that `find` gives, or raise an InputError that lists the table's headers.

        `cure` is appended to the message.
        """
        if header := self.find(names):
            return header
        raise InputError(
            f"{self.name}: no column is headed {names[0]}. Its columns are {some(self.headers, 12)}.{cure}"
        )

    def text(self, names: Sequence[str], default: str | None = None) -> list[str]:
        """Return a column's tidied cells. A missing column is an error, unless a `default` fills it."""
        if default is not None and not self.find(names):
            return [default] * len(self.lines)
        return list(each(tidy_column(self.cells[self.require(names)])))

    def pop(self, names: Sequence[str]) -> pd.Series | None:
        """Remove a column and return its tidied cells, or None if there is no such column."""
        header = self.find(names)
        return None if header is None else tidy_column(self.cells.pop(header))

    def numbers(self, headers: Sequence[str], parse: NumberParser = number) -> NDArray[np.float64]:
        """Return these columns as an array of shape (column, row), with NaN for a missing value.

        Raises:
            InputError: A cell is no finite number, or its comma may mark decimals or thousands.
        """
        cells = tidy_column(pd.concat([text_column([]), *map(self.cells.get, headers)], ignore_index=True))
        refuse_ambiguous_comma(each(cells[cells.str.contains(",", regex=False)]), self.name)
        values = parse_numbers(cells, parse)
        for index in np.flatnonzero(~(np.abs(values) < 1e30)):
            if not is_missing(cells[index]):
                column, row = divmod(int(index), len(self.lines))
                raise InputError(
                    f"{self.location(row)}: {headers[column]} is {cells[index]}. Give a finite number."
                )
        return values.reshape(len(headers), len(self.lines))

    def booleans(self, name: str, blanks: Collection[str] = (), default: str = "") -> list[bool | None]:
        """Return a column of yes and no as truth values, with None for an empty cell or one of `blanks`.

        `default` is the cell that every row gets if the column is missing. Any other cell raises an
        InputError.
        """
        cells = self.text([name], default)
        for row, cell in enumerate(cells):
            if cell and truth(cell) is None and key(cell) not in blanks:
                raise InputError(
                    f"{self.location(row)}: {name} is {cell}. Write yes or no, or leave it blank."
                )
        return list(map(truth, cells))

    def tidied_cells(self) -> pd.DataFrame:
        """Return all the cells, tidied and indexed by line."""
        return self.cells.apply(tidy_column).set_axis(self.lines)

    def location(self, row: int) -> str:
        """Return the file and line of a row, for a message."""
        return f"{self.name}, line {self.lines[row]}"


def read_table(
    path: UPath, encoding: str | None = None, *, expect: Collection[str] = (), may_be_empty: bool = False
) -> Table:
    """Read a CSV, TSV or `.xlsx` file as a table of text. Titles above the header and blank rows are skipped.

    The header is the first row that has a name in `expect`, or else the first that fills the columns in use.

    Repeats of the header are skipped too, and an apostrophe that guards a formula or a number is removed. The
    separator is detected, and a workbook's fullest sheet is used. Raise an InputError for a repeated header,
    a row with too many cells, an empty file, or a header without rows unless `may_be_empty`.
    """
    expected = set(map(name_key, expect))

    def is_header(names: list[str]) -> bool:
        """Return whether a row has at least two names, all distinct, and one of them is expected."""
        folded = set(map(name_key, names))
        return len(folded) >= max(2, len(names)) and bool(folded & expected)

    regular = None if encoding else read_regular(path, is_header)
    cells, lines = regular or _from_rows(path, read_rows(path, encoding), expected, may_be_empty)
    columns = {
        name: per_value(column, _strip_guard, column.str.startswith("'")) for name, column in cells.items()
    }
    return Table(str(path), pd.DataFrame(columns, copy=False), lines)


def _from_rows(
    path: UPath, saved: Rows, expected: set[str], may_be_empty: bool
) -> tuple[dict[str, pd.Series], np.ndarray]:
    """Find the header among a file's rows, and return the columns below it and the line of each row.

    Blank rows and repeats of the header are dropped, and short rows are padded. A column without a header is
    kept only if it has values. Raise an InputError for an empty table, a repeated header, a row with too many
    cells, or no rows unless `may_be_empty`.
    """
    rows = [(line, cells, raw) for line, raw in saved if any(cells := list(map(tidy, raw)))]
    if not rows:
        raise InputError(f"{path}: the table is empty.")
    top = _header_row([cells for _, cells, _ in rows[:50]], expected)
    body = [row for row in rows[top + 1 :] if row[1] != rows[top][1]]
    header = list(map(_strip_guard, rows[top][1]))
    # LibriTTS has a space for a tab between its last two headers.
    if header[-1] == "SUBSET NAME":
        header = [*header[:-1], "SUBSET", "NAME"]
    if not body and not may_be_empty:
        raise InputError(f"{path}: the table has a header ({some(filter(None, header))}) and no rows.")
    # Common Voice quotes nothing, and its rows end in empty cells, which would hide a tab inside a cell.
    is_clips = {"client_id", "sentence", "up_votes"} <= set(header)
    usual = max(len(header), statistics.median_low(len(raw) for _, _, raw in rows))
    for line, cells, raw in body:
        if is_clips and len(raw) > usual and not cells[header.index("up_votes")].isdecimal():
            sentence = slice(header.index("sentence"), header.index("sentence") + 1 + len(raw) - usual)
            if cells[header.index("up_votes") + len(raw) - usual].isdecimal():
                raw[sentence] = [" ".join(raw[sentence])]
                cells = list(map(tidy, raw))
        if any(cells[len(header) :]) or ("client_id" in header and len(raw) > usual):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        raw += [""] * (len(header) - len(raw))
    if twice := [name for name, count in Counter(map(name_key, filter(None, header))).items() if count > 1]:
        raise InputError(f"{path}: two columns are headed {twice[0]}. Rename one.")
    columns = {
        name or " " * k: text_column(raw[k] for _, _, raw in body)
        for k, name in enumerate(header)
        if name or any(tidy(raw[k]) for _, _, raw in body)
    }
    return columns, np.array([line for line, _, _ in body], int)


def _strip_guard(cell: str) -> str:
    """Return a cell without the apostrophe that keeps a spreadsheet from reading a formula or a number."""
    return _GUARD.sub("", cell)


def _header_row(rows: list[list[str]], expect: set[str]) -> int:
    """Return the index of the first row that names an expected column, or else fills the columns in use.

    A column is in use if it is filled in several rows, and at least half as often as the fullest. The first
    column's header may be blank. If no row qualifies, return 0.
    """
    filled = [{k for k, cell in enumerate(cells) if cell} for cells in rows]
    counts = Counter(k for columns in filled for k in columns)
    in_use = {k for k, count in counts.items() if 2 * count >= max(counts.values()) and count > 1}
    for index, cells in enumerate(rows):
        if expect & set(map(name_key, cells)) and len(filled[index]) >= min(2, len(in_use)):
            return index
    # pandas and R leave the header of the first column blank.
    fills = (in_use <= columns or (0 not in columns and in_use <= columns | {0}) for columns in filled)
    return next((index for index, does in enumerate(fills) if does), 0)
