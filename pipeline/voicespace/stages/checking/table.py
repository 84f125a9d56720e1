"""The file that `check --output` writes: when it may be replaced, and what is kept of a person's edits."""

import io
from contextlib import suppress

import pandas as pd
from upath import UPath

from voicespace.reporting.tables.check import ANSWER, HEADERS
from voicestore.errors import InputError
from voicestore.files import PathLike, fetch, locate, read_text, write_atomically
from voicestore.ids import key
from voicestore.inputs.corrections import OVERRULED_MARK
from voicestore.inputs.tables import fold, number, read_table
from voicestore.outputs.writer import Writer
from voicestore.store.results import digest
from voicestore.store.workspace import Workspace

# The columns whose cells differ from row to row, and the words that the other columns may hold.
_FREE_TEXT = ("speaker", "prompt", "text", "reason", "file", "start")
_WORDS = {"suggestion": ("", "yes", "done"), "new": ("", "new"), "decided": ("", "yes", "no")}


def remember_cells(workspace: Workspace, table: pd.DataFrame) -> None:
    """Keep a hash of each cell, by which a table of this workspace is recognised after it was answered."""
    known = _known_cells(workspace)
    if not (cells := set(_cell_hashes(table).to_numpy().flat)) <= known:
        write_atomically(_record(workspace), "\n".join(sorted(known | cells)).encode())


class RetakeFile:
    """The output of `check`, which may already hold an earlier table with a person's answers and notes.

    Attributes:
        earlier: That table, if this workspace wrote it.

    Raises:
        InputError: To replace the file would lose something.
    """

    def __init__(self, workspace: Workspace, output: PathLike, force: bool) -> None:
        self.path = locate(output)
        self.earlier = own_table(workspace, self.path)
        loss = None
        if self.earlier is not None:
            loss = _edited_cell(self.earlier, _known_cells(workspace)) or _beyond_the_cells(
                self.path, self.earlier
            )
        if loss and not force:
            raise InputError(
                f"{output} has {loss}, which a new table would lose. Apply its answers with `voicespace "
                "decide`, and give another name. Or give --force to replace it."
            )
        self._writer = Writer(workspace, force=force or self.earlier is not None)
        self._writer.check_table(output)

    def write(self, table: pd.DataFrame) -> None:
        """Write the table with the columns that a person added. A row that has such cells is never lost."""
        if self.earlier is not None:
            earlier = self.earlier[self.earlier.id != ""].drop_duplicates("id").set_index("id", drop=False)
            added = earlier.drop(columns=list(HEADERS), errors="ignore")
            is_undecided = (table[ANSWER] == "") & table.id.map(earlier[ANSWER]).isin(["maybe", "?"])
            table = table.assign(**{ANSWER: table[ANSWER].mask(is_undecided, "maybe")}).join(added, on="id")
            done = earlier[~earlier.id.isin(table.id) & (added != "").any(axis=1)]
            done = done.assign(**{ANSWER: ""}, suggestion="done", new="", decided="")
            table = pd.concat([table, done.reindex(columns=table.columns)], ignore_index=True)
        self._writer.write_table(self.path, table)


def own_table(workspace: Workspace, path: UPath) -> pd.DataFrame | None:
    """Return a table of retakes, indexed by line. Return None unless its rows come from this workspace."""
    try:
        table = read_table(path, expect=[ANSWER], may_be_empty=True)
    except InputError:
        return None
    if table.find([ANSWER]) is None or table.find(["id"]) is None:
        return None
    rows = table.tidied_cells().rename(
        columns=lambda name: fold(name) if fold(name) in HEADERS else name.strip()
    )
    rows["id"] = rows.id.str.removesuffix(OVERRULED_MARK)
    is_known = _cell_hashes(rows[["id"]]).id.isin(_known_cells(workspace) - {""})
    return rows if is_known[rows.id != ""].all() and (is_known.any() or list(rows)[:1] == [ANSWER]) else None


def _edited_cell(table: pd.DataFrame, known: set[str]) -> str | None:
    """Describe the first cell that `check` did not write, other than answers and added columns."""
    is_known = _cell_hashes(table).isin(known | {""})
    is_known = is_known.assign(
        **{name: table[name].isin(words) for name, words in _WORDS.items() if name in table}
    )
    # A row that a person added for a take, and answered, comes back from the log with its reason.
    is_order = (
        (table.id == "")
        & (table[ANSWER] != "")
        & (table.drop(columns=list(HEADERS), errors="ignore") == "").all(axis=1)
    )
    if (is_added := ((table.id == "") | table.id.duplicated()) & ~is_order).any():
        return f"an added row in line {is_added.idxmax()}"
    for line, row in is_known[~is_order & ~is_known.all(axis=1)].iterrows():
        return f"an edited cell in line {line}, under {row.idxmin()}"
    return None


def _beyond_the_cells(path: UPath, table: pd.DataFrame) -> str | None:
    """Describe the first thing in a file that is no part of its table."""
    if path.suffix.lower() != ".xlsx":
        lines = read_text(path).split("\n")[: min(table.index, default=2) - 1]
        return "a title above its header" if sum(bool(line.strip(",;\t ")) for line in lines) > 1 else None
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(fetch(path)))
    if len(book.sheetnames) > 1:
        return f"{len(book.sheetnames)} sheets"
    rows = [row for row in book.active.iter_rows() if any(cell.value is not None for cell in row)]
    if len(rows) > len(table) + 1:
        return "a title above its header"
    for cell in (cell for row in rows[1:] for cell in row):
        for what, is_there in {
            "a comment": cell.comment,
            "a formula": cell.data_type == "f",
            "a colour": cell.fill.fill_type,
        }.items():
            if is_there:
                return f"{what} in {cell.coordinate}"
    return None


def _cell_hashes(table: pd.DataFrame) -> pd.DataFrame:
    """Return a hash of each cell together with its row's id. A blank cell gives ""."""

    def hashed(row_id: str, cell: object) -> str:
        # A spreadsheet may save a number in another way.
        value = number(text := key(str(cell)))
        return digest([row_id, text if value is None else round(value, 2)]) if text else ""

    names = [name for name in ("id", *_FREE_TEXT) if name in table]
    return pd.DataFrame({name: list(map(hashed, table.id, table[name])) for name in names}, table.index)


def _known_cells(workspace: Workspace) -> set[str]:
    with suppress(FileNotFoundError):
        return set(fetch(_record(workspace)).decode().split())
    return set()


def _record(workspace: Workspace) -> UPath:
    return workspace.root / "written" / "retake-cells"
