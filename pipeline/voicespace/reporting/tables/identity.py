"""The audit's lists as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.tables.base import Table, marked

# For each list: its title, and the headers of the variables that are shown.
_SHOWN = {
    "twin": (
        "Two ids that may be one person",
        {"speaker": "id", "other": "other id", "contradiction": "but"},
    ),
    "stray": (
        "Takes that may be under the wrong id",
        {"take": "take", "speaker": "filed under", "sounds_like": "sounds like"},
    ),
    "mixed": (
        "Ids that may hold two people",
        {"speaker": "id", "takes": "takes", "second_takes": "in the second voice"},
    ),
    "copy": (
        "Copies of one recording",
        {"take": "take", "speaker": "filed under", "of_take": "copy of", "of_speaker": "which is under"},
    ),
}
LISTS = tuple(_SHOWN)


def ranked(audit: xr.Dataset, name: str) -> pd.DataFrame:
    """One of the `LISTS`, whole. Its columns are the variables' names, less the list's."""
    own = {str(key): variable for key, variable in audit.data_vars.items() if variable.dims == (name,)}
    return pd.DataFrame({key.removeprefix(f"{name}_"): variable.values for key, variable in own.items()})


def likeliest(audit: xr.Dataset, name: str, beyond: int = 0) -> pd.DataFrame:
    """The rows of `ranked` that are flagged, and the first `beyond` of the others."""
    rows = ranked(audit, name)
    return rows[rows.flagged | (np.cumsum(~rows.flagged) <= beyond)]


def suspects(audit: xr.Dataset, name: str, beyond: int = 0) -> Table:
    """`likeliest`, for a reader. The table's index is the position along the list's dimension."""
    title, headers = _SHOWN[name]
    rows = likeliest(audit, name, beyond)
    frame = rows[[*headers, "score"]].rename(columns=headers)
    if beyond:
        frame["flagged"] = np.where(rows.flagged, "yes", "no")
    return Table(f"audit-{name}", marked(title, audit), frame, digits=1 if name in ("twin", "stray") else 2)
