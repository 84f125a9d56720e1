"""Sentences to make a script from: one a line, or in a table."""

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd
from upath import UPath

from voicestore.errors import InputError
from voicestore.files import PathLike, locate, read_text
from voicestore.inputs.corpus.manifest import PROMPT, TEXT
from voicestore.inputs.corpus.records import frame_table
from voicestore.inputs.script_history import HISTORY
from voicestore.inputs.tables import read_table

Sentences = PathLike | pd.DataFrame | Sequence[str]

_HEADERS = {
    "text": TEXT,
    "phones": ("phones", "phonemes"),
    "cost": ("cost",),
    "prompt": PROMPT,
    HISTORY: (HISTORY,),
}


def read_sentences(source: Sentences, encoding: str | None = None) -> pd.DataFrame:
    """Return the rows that have a `text`, with whichever of the other known columns exist."""
    if isinstance(source, pd.DataFrame):
        table = frame_table(source.astype(object).map(_joined))
    elif not isinstance(source, str | os.PathLike | UPath):
        table = frame_table(pd.DataFrame({"text": source}, dtype=object).map(_joined))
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


def _joined(cell: Any) -> Any:
    """Join a cell that holds a list of words or phones."""
    return " ".join(map(str, cell)) if pd.api.types.is_list_like(cell) else cell
