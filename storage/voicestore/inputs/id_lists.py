"""A file that lists speakers: one id a line, or a table with an id column, as `select` and `split` write."""

import re
from itertools import compress

from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import read_text
from voicestore.ids import Ids, key
from voicestore.inputs.speakers import ID_HEADERS
from voicestore.inputs.tables import read_table


def read_ids(path: UPath, find: Ids, panel: str = "") -> tuple[list[str], list[str]]:
    """Return the ids as the file spells them, known or not, and notices.

    Of a table with a `selected` column, only the rows that are selected. Given a `panel`, of a table with
    such a column only that panel's rows.
    """
    if path.suffix.lower() != ".xlsx":
        entries = _split_ids(read_text(path), find, [r"[\r\n]", r"[\t;]", ","])
        words = [word for entry in entries for word in _split_ids(entry, find, [r"\s"])]
        if all(map(find.candidates, words)):
            # A name with a space may be the id of somebody who has left, so it is not split silently.
            spaced = [f"'{entry}'" for entry in entries if not find.candidates(entry)]
            notice = f"{path.name}: no speaker has the id {some(spaced, 3)}, so each word is read as an id."
            return words, [notice] if spaced else []
    table, notices = read_table(path, expect=ID_HEADERS, may_be_empty=True), []
    if table.find(ID_HEADERS):
        cells = table.text(ID_HEADERS)
    else:
        columns = [[str(header).strip(), *column] for header, column in table.tidied_cells().items()]
        first, *cells = max(columns, key=lambda column: sum(map(bool, map(find, column))))
        if (find(first) or re.search(r"\d", first)) and not table.find(["selected", "panel" * bool(panel)]):
            cells.insert(0, first)
        elif len(columns) == 1:
            notices.append(
                f"{path.name}: its first line, {first}, is no speaker's id, and is taken as a header."
            )
    if panel and table.find(["panel"]):
        panels = table.text(["panel"])
        if not (cells := list(compress(cells, (key(name) == key(panel) for name in panels)))):
            raise InputError(
                f"{path} has nobody in {panel}. Its panels are {some(sorted(set(panels) - {''}))}."
            )
    elif table.find(["selected"]):
        if len(sizes := sorted(set(table.text(["n"], "")))) > 1:
            raise InputError(f"{path} holds lists of several sizes ({some(sizes)}). Keep the rows of one.")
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
