"""The `history` column of a script's table, which records every prompt id that the script has used.

A cell holds entries `ID:FINGERPRINT:TEXT`, separated by spaces. Only a struck prompt's entry has the text. It
is in Base64, so that nobody who is sent the table reads it aloud. Each entry is in several rows, so a row
that is deleted by hand is still known from the other rows.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from voicestore.errors import InputError

HISTORY = "history"
# The column of the takes that is `yes` for a take of a struck prompt.
STRUCK = "struck_prompt"

_COPIES = 4
_ENTRY = re.compile(r"([^:]+):([0-9a-f]{10}):([\w=-]*)")


class UsedPrompt(NamedTuple):
    """A fingerprint of a prompt's words, and its text if the prompt is struck and the text is known."""

    fingerprint: str
    text: str = ""


def read_history(cells: Iterable[str], where: object) -> dict[str, UsedPrompt]:
    """Return the prompts that the cells record, by id. Words that are not entries are ignored."""
    history = {}
    for word in " ".join(cells).split():
        if entry := _ENTRY.fullmatch(word):
            try:
                history[unquote(entry[1])] = UsedPrompt(entry[2], urlsafe_b64decode(entry[3]).decode())
            except ValueError as error:
                raise InputError(
                    f"{where}: '{word}' under {HISTORY} is damaged. Delete that entry."
                ) from error
    return dict(sorted(history.items()))


def history_cells(history: Mapping[str, UsedPrompt], rows: int) -> list[str]:
    """Return the column for a table with this many rows. `history` starts with those rows' prompts."""
    cells: list[list[str]] = [[] for _ in range(rows)]
    highest = max(history, key=lambda prompt: (len(prompt), prompt))
    for index, (prompt, (fingerprint, text)) in enumerate(history.items()):
        entry = f"{quote(prompt, safe='')}:{fingerprint}:{urlsafe_b64encode(text.encode()).decode()}"
        # The highest id is in every row, because new ids continue from it.
        copies = rows if prompt == highest else _COPIES
        for row in {(index + 1 + copy * rows // copies) % rows for copy in range(copies)}:
            cells[row].append(entry)
    return [" ".join(entries) for entries in cells]
