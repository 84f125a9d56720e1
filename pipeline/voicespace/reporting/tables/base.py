"""A titled table, and the marks that every table shares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


@dataclass(frozen=True)
class Table:
    """A column named `X ±` holds the margins of column X."""

    name: str
    title: str
    frame: pd.DataFrame
    digits: int = 1

    def shown(self, most: int) -> pd.DataFrame:
        """The cells of the first rows, as text."""
        cells = self.frame.head(most).map(self._text)
        for column in [str(name) for name in cells.columns if str(name).endswith(" ±")]:
            margins = cells.pop(column)
            cells[column[:-2]] += margins.map(lambda text: "" if text == "–" else f" ± {text}")
        return cells

    @property
    def numeric(self) -> list[bool]:
        return [pd.api.types.is_numeric_dtype(self.frame[column]) for column in self.shown(1).columns]

    def _text(self, cell: Any) -> str:
        if isinstance(cell, float):
            return f"{cell:.{self.digits}f}" if np.isfinite(cell) else "–"
        return str(cell)


def marked(title: str, result: xr.Dataset) -> str:
    return f"{title} (synthetic)" if result.attrs.get("synthetic") else title


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({name: np.asarray(column) for name, column in columns.items()})
