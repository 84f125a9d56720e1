"""Read candidate sentences, and the history that a script's table keeps.

A cell holds entries `ID:FINGERPRINT:TEXT`, separated by spaces. Only a struck prompt's entry has the text. It
is in Base64, so that nobody who is sent the table reads it aloud. Each entry is in several rows, so a row
that is deleted by hand is still known from the other rows.
"""

import os
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import pandas as pd
from upath import UPath

from voicestore.errors import InputError
from voicestore.files import PathLike, locate, read_text
from voicestore.ids import tidy
from voicestore.inputs.corpus.manifest import PROMPT, TEXT
from voicestore.inputs.corpus.records import frame_table
from voicestore.inputs.tables import read_table

HISTORY = "history"
# The column of the takes that is `yes` for a take of a struck prompt.
STRUCK = "struck_prompt"

_COPIES = 4
_ENTRY = re.compile(r"([^:]+):([0-9a-f]{10}):([\w=-]*)")

# The full stop of an initial or a title ends no sentence.
_NOT_A_TITLE = "".join(
    rf"(?<!\b{title})"
    for title in ["[A-HJ-Z]", "Mr", "Mrs", "Ms", "Dr", "St", "Prof", "Sr", "Sra", "Mme", "Mlle", "Nr"]
)
_SENTENCE_END = re.compile(
    rf"""(?: (?:{_NOT_A_TITLE}\. | [!?…\u061f\u0964\u06d4]) (?:["'”’)\]] | \s?»)* \s(?!»)
          | [\u3002\uff01\uff1f] [」』”]* )  # Chinese and Japanese leave no space.
    (?=\W*(?P<next>\w))""",
    re.VERBOSE,
)

Sentences = PathLike | pd.DataFrame | Sequence[str]

_HEADERS = {
    "text": TEXT,
    "phones": ("phones", "phonemes"),
    "cost": ("cost",),
    "prompt": PROMPT,
    HISTORY: (HISTORY,),
}


class UsedPrompt(NamedTuple):
    """A fingerprint of a prompt's words, and its text if the prompt is struck and the text is known."""

    fingerprint: str
    text: str = ""


def read_sentences(source: Sentences, encoding: str | None = None) -> pd.DataFrame:
    """Read candidate sentences from a table, a text file with one on each line, or a list.

    Return the rows that have a `text`, with whichever of `phones`, `cost`, `prompt` and `history` exist.

    A file is a table if it ends in `.csv`, `.tsv` or `.xlsx`. A cell that holds a list is joined with spaces.
    Costs become numbers, and one that is missing or not above zero raises an InputError.
    """
    if isinstance(source, pd.DataFrame):
        table = frame_table(source.astype(object).map(_join_list))
    elif not isinstance(source, str | os.PathLike | UPath):
        table = frame_table(pd.DataFrame({"text": source}, dtype=object).map(_join_list))
    elif {".csv", ".tsv", ".xlsx"}.isdisjoint(map(str.lower, (path := locate(source)).suffixes[-2:])):
        table = frame_table(pd.DataFrame({"text": read_text(path, encoding).split("\n")}))
    else:
        table = read_table(path, encoding, expect=TEXT)
    table.require(TEXT, " A file with one sentence a line and no header should end in .txt.")
    rows = pd.DataFrame(
        {name: table.text(headers) for name, headers in _HEADERS.items() if table.find(headers)}, dtype=object
    )
    has_text = rows.text != ""
    if header := table.find(["cost"]):
        table.cells[header] = table.cells[header].where(has_text, "")
        (costs,) = table.numbers([header])
        for text, cost in rows.loc[has_text & ~(costs > 0), ["text", "cost"]].to_numpy():
            raise InputError(f"{table.name}: the cost of '{text}' is '{cost}'. Give a number above zero.")
        rows["cost"] = costs
    return rows[has_text].reset_index(drop=True)


def read_script(path: UPath, encoding: str | None) -> pd.DataFrame:
    """Return the `prompt` and `text` of each line of a table, in the order in which they are read aloud.

    Struck prompts may have been recorded, so they are included, with `yes` in the column `STRUCK`.
    """
    table = read_table(path, encoding, expect=(*PROMPT, *TEXT))
    prompts = table.text((*PROMPT, "id", "name", "utterance"), "")
    script = pd.DataFrame({"prompt": prompts, "text": table.text(TEXT)}, dtype="str")
    script = script[(script.text != "") & ((script.prompt == "") | ~script.prompt.duplicated())]
    history = read_history(table.text([HISTORY], ""), path)
    if struck := {name: used.text for name, used in history.items() if used.text and name not in prompts}:
        is_sorted = script.prompt.is_monotonic_increasing
        added = pd.DataFrame({"prompt": list(struck), "text": list(struck.values()), STRUCK: "yes"})
        script = pd.concat([script, added]).fillna("")
        script = script.sort_values("prompt") if is_sorted else script
    return script.reset_index(drop=True)


def split_sentences(text: str) -> list[str]:
    """Split running text into sentences. A line break ends one, unless the text's lines are wrapped."""
    following = re.findall(r"\S[ \t]*\n[ \t]*(\w)", text)
    is_wrapped = 3 * sum(map(str.islower, following)) > len(following) and _SENTENCE_END.search(text)
    sentences = []
    for paragraph in map(tidy, re.split(r"\n\s*\n" if is_wrapped else r"\n", text)):
        ends = [end.end() for end in _SENTENCE_END.finditer(paragraph) if not end["next"].islower()]
        sentences += [paragraph[start:end].strip() for start, end in pairwise([0, *ends, None])]
    return [sentence for sentence in sentences if any(map(str.isalnum, sentence))]


def _join_list(cell: Any) -> Any:
    """Join a cell that holds a list of words or phones."""
    return " ".join(map(str, cell)) if pd.api.types.is_list_like(cell) else cell


def read_history(cells: Iterable[str], where: object) -> dict[str, UsedPrompt]:
    """Return the prompts that the cells record, by id. Words that are not entries are ignored.

    The result is sorted by id. An entry whose text cannot be decoded raises an InputError that begins with
    `where`.
    """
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
    """Encode the history of prompts as the cells of a column with this many rows.

    `history` starts with the prompts of those rows. Each entry is copied to several rows.

    An entry goes into up to `_COPIES` evenly spaced rows, and the highest id into every row. `read_history`
    is the inverse.
    """
    cells: list[list[str]] = [[] for _ in range(rows)]
    highest = max(history, key=lambda prompt: (len(prompt), prompt))
    for index, (prompt, (fingerprint, text)) in enumerate(history.items()):
        entry = f"{quote(prompt, safe='')}:{fingerprint}:{urlsafe_b64encode(text.encode()).decode()}"
        # The highest id is in every row, because new ids continue from it.
        copies = rows if prompt == highest else _COPIES
        for row in {(index + 1 + copy * rows // copies) % rows for copy in range(copies)}:
            cells[row].append(entry)
    return [" ".join(entries) for entries in cells]
