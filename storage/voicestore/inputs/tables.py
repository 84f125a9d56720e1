"""Tables as spreadsheets save them and corpora ship them, read as text."""

import csv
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

QUOTED_CELL = r' *"(?:[^"\t]|"")*" *'

Rows = list[tuple[int, list[str]]]

# LibriSpeech and TIMIT name their columns in a comment, and VCTK parts its own by spaces.
_COMMENTED_HEADER = re.compile(r"^; *(ID(?: *\|| +[A-Z][^;\n]*$).*)$", re.MULTILINE | re.IGNORECASE)
_SPACED_HEADER = re.compile(r"ID\s+\w+(\s+\w+)+\s*")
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
class TextTable:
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
) -> TextTable:
    """Read CSV, TSV or .xlsx. Titles above the header and blank rows are passed over.

    The header is the first row to name one of `expect`, or else to fill the columns in use.
    """
    saved = _sheet(path) if path.suffix.lower() == ".xlsx" else _split_rows(path, read_text(path, encoding))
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
    return TextTable(
        path,
        fitted(header),
        [fitted(cells) for _, cells in body],
        lines,
        [fitted(raw_cells[line]) for line in lines],
    )


def unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _cell(raw: str) -> str:
    return tidy(unguarded(raw))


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


def _split_rows(path: object, text: str) -> Rows:
    """The cells of each line, with its number. The separator is whichever the text uses."""
    if header := _COMMENTED_HEADER.search(text[: 2**16]):
        return _aligned(text, header[1])
    top, delimiter = next(filter(str.strip, text[: 2**20].split("\n")), ""), delimiter_of(text)
    if delimiter == " ":
        return _aligned(text.replace(top, "", 1), top)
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


def delimiter_of(text: str) -> str:
    """Whichever separator the first lines use. It is a space for columns that are aligned by spaces."""
    head = [line for line in text[: 2**20].split("\n")[:200] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in head]

    def support(delimiter: str) -> int:
        """Lines that the delimiter cuts in several. A comma often stands inside cells too, so it is last."""
        return sum(delimiter in line for line in unquoted)

    if head and not re.search("[\t;,]", head[0]) and support("|") == len(head):
        return "|"
    most = max(map(support, "\t;,"))
    if head and _SPACED_HEADER.fullmatch(head[0]) and "\t" not in head[0] and 2 * most < len(head):
        return " "
    delimiter = next(d for d in "\t;," if support(d) >= 0.8 * most)
    # A semicolon may stand in most cells of free text, but then not in the header.
    commas = {line.count(",") for line in unquoted}
    return "," if head and delimiter not in unquoted[0] and len(commas) == 1 and commas != {0} else delimiter


def _is_quoted(text: str) -> bool:
    """Whether a TSV's quotes enclose cells, as a spreadsheet's do, or are text, as Common Voice's are."""
    return '"' not in re.sub(rf"(?<![^\t\n]){QUOTED_CELL}(?![^\t\n])", "", text)


def _aligned(text: str, header: str) -> Rows:
    """Lines that begin with `;` are comments. The last column takes whatever is left of a line."""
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
