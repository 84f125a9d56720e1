"""Sentences to make a script from: one a line, or in a table."""

import os
from collections.abc import Sequence

import pandas as pd
from upath import UPath

from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate, read_text
from voicestore.ids import tidy
from voicestore.inputs.corpus.manifest import PROMPT, TEXT
from voicestore.inputs.script_history import HISTORY
from voicestore.inputs.tables import fold, number, read_table

Sentences = PathLike | pd.DataFrame | Sequence[str]

_HEADERS = {
    "text": TEXT,
    "phones": ("phones", "phonemes"),
    "cost": ("cost",),
    "prompt": PROMPT,
    HISTORY: (HISTORY,),
}


def read_sentences(source: Sentences, encoding: str | None = None) -> pd.DataFrame:
    """The rows that have a `text`, with whichever of `phones`, `cost`, `prompt` and `history` exist."""
    if not isinstance(source, str | os.PathLike | UPath):
        where, given = (
            "The table",
            source if isinstance(source, pd.DataFrame) else pd.DataFrame({"text": source}),
        )
    elif {".csv", ".tsv", ".xlsx"}.isdisjoint(map(str.lower, (path := locate(source)).suffixes[-2:])):
        where, given = str(path), pd.DataFrame({"text": read_text(path, encoding).split("\n")})
    else:
        table = read_table(path, encoding, expect=TEXT)
        where, given = str(path), pd.DataFrame(table.rows, columns=table.header)
    headers, columns = {fold(str(header)): header for header in given.columns}, {}
    for name, spellings in _HEADERS.items():
        if found := [headers[fold(each)] for each in spellings if fold(each) in headers]:
            cells = given[found[0]].astype(object).where(given[found[0]].notna(), "")
            columns[name] = [tidy(" ".join(c) if pd.api.types.is_list_like(c) else str(c)) for c in cells]
    if "text" not in columns:
        raise InputError(
            f"{where}: no column is headed text. Its columns are {some(given.columns, 12)}. "
            "A file with one sentence a line and no header should end in .txt."
        )
    rows = pd.DataFrame(columns, dtype=object)
    rows = rows[rows.text != ""]
    if "cost" in rows:
        costs = rows.cost.map(number).astype(float)
        for text, cost in rows.loc[~costs.between(0, float("inf"), "neither"), ["text", "cost"]].to_numpy():
            raise InputError(f"{where}: the cost of '{text}' is '{cost}'. Give a number above zero.")
        rows = rows.assign(cost=costs)
    return rows.reset_index(drop=True)
