"""Splitting a CSV, TSV or .xlsx file into cells: row by row, or with Arrow if it is large and regular."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from upath import UPath

from voicestore.errors import InputError
from voicestore.files import read_bytes, read_text
from voicestore.ids import tidy
from voicestore.inputs.columns import from_arrow, per_value

# The number of each line, and its cells.
Rows = list[tuple[int, list[str]]]

# A smaller table is read row by row, which forgives more and is quick enough.
_LARGE_BYTES = 2**20
_QUOTED_CELL = r' *"(?:[^"\t]|"")*" *'
# LibriSpeech and TIMIT name their columns in a comment, and VCTK parts its own by spaces.
_COMMENTED_HEADER = re.compile(r"^; *(ID(?: *\|| +[A-Z][^;\n]*$).*)$", re.MULTILINE | re.IGNORECASE)
_SPACED_HEADER = re.compile(r"ID\s+\w+(\s+\w+)+\s*")


def read_rows(path: UPath, encoding: str | None) -> Rows:
    """Return every row of a text file, or of the fullest sheet of a workbook."""
    return (
        _workbook_rows(path)
        if path.suffix.lower() == ".xlsx"
        else _split_rows(path, read_text(path, encoding))
    )


def _workbook_rows(path: UPath) -> Rows:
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
    """Split text into rows of cells, at whichever separator it uses."""
    if header := _COMMENTED_HEADER.search(text[: 2**16]):
        return _split_aligned(text, header[1])
    top, delimiter = next(filter(str.strip, text[: 2**20].split("\n")), ""), _find_delimiter(text)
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
    """Return the separator that the first lines use, or a space if columns are aligned by spaces."""
    head = [line for line in text[: 2**20].split("\n")[:200] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in head]

    def support(delimiter: str) -> int:
        """Count the lines that hold the delimiter. A comma often stands inside cells, so it is last."""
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
    # Blank rows and repeats of the header are passed over. The first cell rules out nearly all others.
    first = cells[header[0]]
    is_odd = first.eq("") | first.str.isspace() | first.eq(header[0])
    odd = pd.DataFrame({name: cells[name][is_odd] for name in header})
    is_blank = np.logical_and.reduce([odd[name].str.strip().eq("") for name in header])
    is_row = ~cells.index.isin(odd.index[is_blank | odd.eq(header).all(axis=1)])
    return cells if is_row.all() else cells[is_row].reset_index(drop=True), np.flatnonzero(is_row) + 2
