"""The audit's lists, its corrections and a split's leaks, as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.tables.base import Table, frame_of, marked
from voicestore.store.schema import table_of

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
# The columns of the table of corrections.
COLUMNS = (
    *("apply", "suggestion", "action", "speaker", "to", "path", "start", "end", "channel"),
    *("score", "why", "note", "decided", "id"),
)
LISTS = tuple(_SHOWN)
_LEAKS = ("speaker", "twin", "copy", "text")


def likeliest(rows: pd.DataFrame, beyond: int = 0) -> pd.DataFrame:
    """Return the rows of one of the `LISTS` that are flagged, and the first `beyond` of the others."""
    return rows[rows.flagged | (np.cumsum(~rows.flagged) <= beyond)]


def suspects(audit: xr.Dataset, name: str, beyond: int = 0) -> Table:
    """`likeliest`, for a reader. The table's index is the position along the list's dimension."""
    title, headers = _SHOWN[name]
    rows = likeliest(table_of(audit, name), beyond)
    frame = rows[[*headers, "score"]].rename(columns=headers)
    if beyond:
        frame["flagged"] = np.where(rows.flagged, "yes", "no")
    return Table(f"audit-{name}", marked(title, audit), frame, digits=1 if name in ("twin", "stray") else 2)


def corrections_table(audit: xr.Dataset) -> Table:
    """Return the table that `decide` reads."""
    rows = table_of(audit, "row")
    if "suggestion" not in rows:
        # Up to format 3, the suggestion stood in place of the answer.
        decided = rows["apply"].where(rows["list"] == "", "")
        rows = rows.assign(
            suggestion=rows["apply"].where(decided == "", ""), apply=decided, decided=decided, id=""
        )
    rows = rows[list(COLUMNS)].astype({"channel": "Int64"})
    return Table("corrections", "Corrections", rows.round({"score": 2}))


def leak_table(leaks: xr.Dataset) -> Table:
    rows = table_of(leaks, "leak")[["kind", "item", "panels", "takes"]]
    return Table("leaks", marked("In more than one panel", leaks), rows)


def overlaps(leaks: xr.Dataset) -> Table:
    columns = {"panel": leaks.panel_name, "speakers": leaks.panel_speakers, "takes": leaks.panel_takes}
    shares = {f"{kind} %": 100 * leaks.touched.sel(overlap=kind) for kind in _LEAKS}
    title = marked("Takes whose speaker, twin, copy or text is in another panel", leaks)
    return Table("overlaps", title, frame_of(columns | shares))


def skews(leaks: xr.Dataset) -> Table:
    rows = leaks[["skew", "random_skew", "skew_chance"]].to_dataframe(["panel_name", "aspect"]).reset_index()
    columns = {
        "panel": rows.panel_name,
        "in": rows.aspect,
        "distance": rows["skew"],
        "of random splits": rows.random_skew,
        "share of them as far": rows.skew_chance,
    }
    return Table("skews", marked("Each panel's distance from the pool", leaks), frame_of(columns), digits=3)
