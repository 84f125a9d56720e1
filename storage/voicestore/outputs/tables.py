"""Tables as the bytes of files in which no text can pass for a formula."""

import io
from collections.abc import Callable
from typing import Any

import pandas as pd

from voicestore.errors import printable


def is_formula(cell: object) -> bool:
    """Whether a spreadsheet would take a cell for a formula."""
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def csv_bytes(frame: pd.DataFrame, separator: str = ",") -> bytes:
    def as_text(cell: Any) -> Any:
        return f"'{cell}" if is_formula(cell) else cell

    text = frame.map(as_text).rename(columns=as_text).to_csv(index=False, sep=separator, lineterminator="\n")
    # Excel takes a file without a byte-order mark for the system's code page.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


def xlsx_bytes(frame: pd.DataFrame) -> bytes:
    import openpyxl

    book, buffer = openpyxl.Workbook(), io.BytesIO()
    rows = [list(frame.columns), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]
    for row, values in enumerate(rows, 1):
        for column, value in enumerate(values, 1):
            cell = book.active.cell(row, column, printable(value) if isinstance(value, str) else value)
            if isinstance(value, str):
                cell.data_type = "s"
    book.save(buffer)
    return buffer.getvalue()


# By extension. Without one, as in /dev/stdout, a table is CSV.
TABLE_FORMATS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    ".csv": csv_bytes,
    ".tsv": lambda frame: csv_bytes(frame, "\t"),
    ".xlsx": xlsx_bytes,
    ".txt": csv_bytes,
    "": csv_bytes,
}
