"""Helpers for commands that use a split: each take's panel, keys for equal texts, and a column's classes."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from voicespace.acoustics.arrays import Integers

# Unicode counts these as letters or marks: three apostrophes, Arabic's stretching stroke, the dot that
# casefolding leaves of Turkish İ, and the selectors of a glyph's variants.
_NO_LETTERS = "\u02b9\u02bb\u02bc\u0640\u0307" + "".join(map(chr, range(0xFE00, 0xFE10)))
_BANDS = 4
# Numbers are codes, such as digits or sites, if they have few values and several speakers share a value.
_MOST_CODES = 12
_SPEAKERS_A_CODE = 3


def text_keys(texts: "pd.Series[str]") -> "pd.Series[str]":
    """Return a key for each text, which ignores case, punctuation, spacing and Unicode form."""
    codes, distinct = pd.factorize(texts)
    folded = pa.array([unicodedata.normalize("NFKD", text).casefold() for text in distinct], pa.string())
    keys = pc.replace_substring_regex(folded, rf"[^\pL\pM\pN]|[{_NO_LETTERS}]", "")
    return pd.Series(keys.take(codes), texts.index, "str")


def wordings(takes: pd.DataFrame) -> "pd.Series[str]":
    """Return each take's text. A take without one gets its prompt's text, or else the prompt's name."""
    texts = takes.text.mask(takes.text == "")
    of_prompt = texts.groupby(takes.prompt).transform("first").mask(takes.prompt == "")
    return texts.fillna(of_prompt).fillna(takes.prompt)


def readings(takes: pd.DataFrame) -> "pd.Series[str]":
    """Return a key for each take that takes of the same words share, or "" without a text or prompt."""
    return text_keys(wordings(takes))


def take_panels(takes: pd.DataFrame, split: xr.Dataset) -> "pd.Series[str]":
    """Return the panel of each row of `Corpus.takes` under a current split, or "" for a take in none.

    For a split of an earlier release, a take has its speaker's panel, unless it is unused or its text belongs
    to another panel.
    """
    if "take_panel" in split:
        return pd.Series(np.append(split.panel_name.values, "")[split.take_panel.values], takes.index, "str")
    # An earlier release stored only the panels of the speakers and of the texts.
    panel = takes.speaker.map(split.panel.to_series()).where(takes.used, "")
    if "prompt_panel" not in split:
        return panel
    owners = pd.Series(split.prompt_panel.values).groupby(text_keys(pd.Series(split.prompt.values))).last()
    return panel.where(readings(takes).map(owners).fillna(panel) == panel, "")


def panels_by_speaker(speaker: pd.Series, panel: pd.Series, names: Sequence[str]) -> "pd.Series[str]":
    """Return the panels that each speaker's takes are in, joined by commas in the order of `names`."""
    has = pd.crosstab(speaker, panel).reindex(columns=list(names), fill_value=0) > 0
    return pd.Series([", ".join(has.columns[row]) for row in has.to_numpy()], has.index, "str")


def holds_numbers(column: "pd.Series[Any]") -> bool:
    """Return whether a column has a numeric type other than boolean."""
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def classes(
    column: "pd.Series[Any]", edges: Sequence[float] | None = None, speaker: Integers | None = None
) -> tuple[Integers, list[str]]:
    """Return each row's class, or -1 for an empty cell, and the names of the classes.

    Numbers are cut into bands at the `edges`. By default they are cut into quartiles, unless they are codes.

    Text and codes get a class for each distinct value, in sorted order. A band is named by its least and
    greatest value, as in `20..35`. Infinite numbers count as empty.

    Args:
        speaker: Each row's speaker, if the rows are takes. A speaker's value then counts once, so that a
            column has the same bands in the takes as in the speaker table.
    """
    if not holds_numbers(column):
        codes, distinct = pd.factorize(column.mask(column == ""), sort=True)
        return codes, list(map(str, distinct))
    numbers = pd.Series(column.to_numpy(np.float64, na_value=np.nan)).replace([np.inf, -np.inf], np.nan)
    counted = numbers if speaker is None else numbers[~numbers.to_frame().assign(by=speaker).duplicated()]
    edges = edges or _quartile_edges(counted.dropna())
    bands = numbers.where(numbers.isna(), np.digitize(numbers, sorted(edges))) if edges else numbers
    extent = numbers.groupby(bands).agg(["min", "max"]).to_numpy()
    names = [
        f"{low:g}" if low == high else f"{_format_number(low)}..{_format_number(high)}"
        for low, high in extent
    ]
    return pd.factorize(bands, sort=True)[0], names


def _quartile_edges(numbers: "pd.Series[float]") -> list[float]:
    """Return the lower edges of the quartile bands, or [] if the numbers seem to be category codes.

    A very common value gets a band of its own.

    Numbers are codes if they have at most `_BANDS` distinct values, or at most `_MOST_CODES` that each occur
    `_SPEAKERS_A_CODE` times on average.
    """
    values = np.unique(numbers)
    if len(values) <= max(_BANDS, min(_MOST_CODES, len(numbers) // _SPEAKERS_A_CODE)):
        return []
    edges = np.quantile(numbers, np.arange(_BANDS) / _BANDS, method="higher")
    after_common = np.searchsorted(values, edges[1:][np.diff(edges) == 0], "right")
    return [*edges, *values[after_common[after_common < len(values)]]]


def _format_number(value: float) -> str:
    """Format a number with four significant digits, or with up to six if it is 1000 or more."""
    return f"{value:g}" if abs(value) >= 1000 else f"{value:.4g}"
