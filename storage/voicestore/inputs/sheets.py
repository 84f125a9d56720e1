"""A table of any length as columns of text, for the listings that have a row for each take."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from upath import UPath

from voicestore.errors import InputError
from voicestore.ids import tidy
from voicestore.inputs.columns import from_arrow, per_value, text_column, tidied
from voicestore.inputs.tables import QUOTED_CELL, delimiter_of, fold, read_table, unguarded

# A smaller table is read row by row, which forgives more and is quick enough.
_LARGE_BYTES = 2**20


@dataclass
class Sheet:
    """A reader pops the columns that it knows. Those that are left are the user's own.

    Attributes:
        name: The file, for messages.
        cells: The cells as they were written, since two spaces in a file's name are not one.
        lines: The line of each row in the file.
        exact: A column is known only by the first of its names.
    """

    name: str
    cells: pd.DataFrame
    lines: np.ndarray
    exact: bool = False

    def find(self, names: Sequence[str]) -> str | None:
        """The first of these headers that the table has, whatever its case. An empty column comes last."""
        headers = {fold(header): header for header in self.cells.columns[::-1]}
        found = [headers[fold(name)] for name in names[: 1 if self.exact else None] if fold(name) in headers]
        return next((header for header in found if self.cells[header].ne("").any()), next(iter(found), None))

    def pop(self, names: Sequence[str]) -> pd.Series | None:
        header = self.find(names)
        return None if header is None else tidied(self.cells.pop(header))

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"


def read_sheet(
    path: UPath,
    encoding: str | None,
    *,
    expect: Collection[str],
    may_be_empty: bool = False,
    unheaded: str = "",
) -> Sheet:
    """The cells that `read_table` finds, without a column that has no header, unless `unheaded` names it."""
    is_large = path.suffix.lower() != ".xlsx" and path.is_file() and path.stat().st_size > _LARGE_BYTES
    if not (sheet := _regular(path, expect) if is_large and not encoding else None):
        table = read_table(path, encoding, expect=expect, may_be_empty=may_be_empty)
        cells = {name: text_column(row[k] for row in table.verbatim) for k, name in enumerate(table.header)}
        sheet = Sheet(str(path), pd.DataFrame(cells), np.array(table.lines, int))
    if unheaded not in sheet.cells:
        sheet.cells = sheet.cells.rename(columns={"": unheaded})
    sheet.cells = sheet.cells.drop(columns="", errors="ignore")
    for name, column in sheet.cells.items():
        sheet.cells[name] = per_value(column, unguarded, column.str.startswith("'"))
    return sheet


def _regular(path: UPath, expect: Collection[str]) -> Sheet | None:
    """By Arrow, if the table is as programs write one: UTF-8, a header, and then a full row on each line."""
    try:
        with path.open("rb") as file:
            head = file.read(_LARGE_BYTES).rpartition(b"\n")[0].decode("utf-8-sig")
            delimiter = delimiter_of(head)
            header = [tidy(name).strip('"') for name in head.partition("\n")[0].split(delimiter)]
            folded = set(map(fold, header))
            if len(folded) < max(2, len(header)) or folded.isdisjoint(map(fold, expect)):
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
        if all(cells[name][marked].str.fullmatch(QUOTED_CELL).all() for name, marked in quoted.items()):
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
    return Sheet(
        str(path), cells if is_row.all() else cells[is_row].reset_index(drop=True), np.flatnonzero(is_row) + 2
    )
