"""Write tables in which a spreadsheet cannot mistake text for a formula."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicestore.errors import printable


def is_formula(cell: object) -> bool:
    """Return whether a spreadsheet would read a cell as a formula.

    That is text whose first character, after any white space, is `=`, `+`, `-` or `@`.
    """
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def csv_bytes(frame: pd.DataFrame, separator: str = ",") -> bytes:
    """Encode a table as CSV in UTF-8, with an apostrophe before each cell that looks like a formula.

    Headers are guarded too, and the index is not written. Text that is not all ASCII gets a byte-order mark.
    """

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if is_formula(cell) else cell

    text = frame.map(as_text).rename(columns=as_text).to_csv(index=False, sep=separator, lineterminator="\n")
    # Excel takes a file without a byte-order mark for the system's code page.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


def xlsx_bytes(frame: pd.DataFrame) -> bytes:
    """Encode a table as an `.xlsx` workbook, with every string stored as text and never as a formula.

    The index is not written, missing values are empty cells, and control characters are escaped.
    """
    import openpyxl

    book = openpyxl.Workbook()
    buffer = io.BytesIO()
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


def selection_table(selection: xr.Dataset) -> pd.DataFrame:
    """Convert a selection to a table with a row for each speaker, and for each size if there are several.

    It says whether the speaker is selected, who represents them, and which reserves could replace them.

    It also has `worth_a_listen`, the speaker's attributes, and a reference for each metric if there are
    several. If the selection has `fresh_objective`, `change` is `in` for an added speaker and `out` for a
    dropped one. `left_out` is copied if it exists. With several sizes, the first column is `n`.
    """
    if "n" in selection.dims:
        tables = {n: selection_table(selection.sel(n=n)) for n in selection.n.values}
        return pd.DataFrame(pd.concat(tables, names=["n"]).reset_index(level="n"))
    columns = {
        "speaker": selection.speaker,
        "selected": selection.selected,
        "reference": selection.overall_reference,
    }
    if selection.sizes["metric"] > 1:
        columns |= {f"reference_{row.metric.item()}": row for row in selection.reference}
    columns["worth_a_listen"] = selection.worth_a_listen
    columns |= {name: selection[name] for name in selection.attrs["speaker_columns"]}
    later = {f"reserve_{row['rank'].item()}": row for row in selection.reserve.T}
    if "fresh_objective" in selection.data_vars:
        later["change"] = xr.DataArray(np.select([selection.added, selection.dropped], ["in", "out"], ""))
    if "left_out" in selection.data_vars:
        later["left_out"] = selection.left_out
    columns |= {f"{name}_" if name in columns else name: column for name, column in later.items()}
    return pd.DataFrame({name: column.values for name, column in columns.items()})
