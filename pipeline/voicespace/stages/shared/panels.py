"""What other commands need of a split: each take's panel, which texts are one, and a label's classes."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from voicespace.acoustics.arrays import Integers

# Unicode counts these as letters or marks: three apostrophes, Arabic's stretching stroke, the dot that
# casefolding leaves of Turkish İ, and the selectors of a glyph's variants.
_NO_LETTERS = "\u02b9\u02bb\u02bc\u0640\u0307" + "".join(map(chr, range(0xFE00, 0xFE10)))
# A column of numbers with more values than this is cut into bands, which hold about equally many.
_MOST_CODES, _BANDS = 12, 6


def text_keys(texts: "pd.Series[str]") -> "pd.Series[str]":
    """The same key for texts that differ only in case, punctuation, spacing or Unicode form."""
    codes, distinct = pd.factorize(texts)
    folded = pa.array([unicodedata.normalize("NFKD", text).casefold() for text in distinct], pa.string())
    keys = pc.replace_substring_regex(folded, rf"[^\pL\pM\pN]|[{_NO_LETTERS}]", "")
    return pd.Series(keys.take(codes), texts.index, "str")


def wordings(takes: pd.DataFrame) -> "pd.Series[str]":
    """Each take's text. One that has none gets its prompt's text, or else the prompt's name."""
    texts = takes.text.mask(takes.text == "")
    of_prompt = texts.groupby(takes.prompt).transform("first").mask(takes.prompt == "")
    return texts.fillna(of_prompt).fillna(takes.prompt)


def readings(takes: pd.DataFrame) -> "pd.Series[str]":
    """A key that takes of the same words share. It is empty for a take with neither text nor prompt."""
    return text_keys(wordings(takes))


def take_panels(takes: pd.DataFrame, split: xr.Dataset) -> "pd.Series[str]":
    """Return the panel of each row of `Corpus.takes` under a current split, or "" for a take in none."""
    if "take_panel" in split:
        return pd.Series(np.append(split.panel_name.values, "")[split.take_panel.values], takes.index, "str")
    # An earlier release stored only the panels of the speakers and of the texts.
    panel = takes.speaker.map(split.panel.to_series()).where(takes.used, "")
    if "prompt_panel" not in split:
        return panel
    owners = pd.Series(split.prompt_panel.values).groupby(text_keys(pd.Series(split.prompt.values))).last()
    return panel.where(readings(takes).map(owners).fillna(panel) == panel, "")


def classes(column: "pd.Series[str | float]") -> tuple[Integers, list[str]]:
    """Each row's class, or -1 for an empty cell, and the classes' names."""
    is_number = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
    if not is_number:
        codes, distinct = pd.factorize(column.mask(column == ""), sort=True)
        return codes, list(map(str, distinct))
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    values = np.unique(given := numbers[np.isfinite(numbers)])
    starts = values
    if len(values) > _MOST_CODES:
        # A value that most rows have gets a band to itself.
        edges = np.quantile(given, np.arange(_BANDS) / _BANDS, method="higher")
        after = np.searchsorted(values, edges[1:][np.diff(edges) == 0], "right")
        starts = np.union1d(edges, values[after[after < len(values)]])
    ends = np.append(values[np.searchsorted(values, starts[1:]) - 1], values[-1:])
    names = [
        f"{low:g}" if low == high else f"{low:.4g}..{high:.4g}"
        for low, high in zip(starts, ends, strict=True)
    ]
    return np.where(np.isfinite(numbers), np.digitize(numbers, starts) - 1, -1), names
