"""The tables of `check`."""

import pandas as pd
import xarray as xr

from voicespace.reporting.tables.base import Table, frame_of

# The column in which a person overrules a row, and how the id of an overruled row ends in the table.
ANSWER, OVERRULED = "retake", "-no"
_SHOWN = ("speaker", "prompt", "text", "reason", "file", "start", "new", "id")
HEADERS = (ANSWER, *_SHOWN)


def rows_of(result: xr.Dataset) -> pd.DataFrame:
    """The takes to record, and then the overruled rows."""
    parts = []
    for name, answer, mark in (("retake", "yes", ""), ("overruled", "no", OVERRULED)):
        rows = frame_of({each: result[f"{name}_{each}"] for each in (*_SHOWN, "utterance", "model")})
        parts.append(rows.assign(**{ANSWER: answer}, id=rows.id.astype("str") + mark))
    return pd.concat(parts, ignore_index=True)


def retake_table(result: xr.Dataset) -> Table:
    """What a vendor is sent, and what `check` reads again."""
    rows = rows_of(result)[list(HEADERS)]
    rows["new"] = rows.new.map({True: "new", False: ""})
    return Table("retakes", "Takes to record", rows if rows.start.any() else rows.drop(columns="start"), 2)


def completeness(result: xr.Dataset) -> Table:
    frame = frame_of({name: result[name] for name in ("speaker", "good", "faulty", "missing")})
    frame["complete (%)"] = 100 * result.completeness.values
    return Table(
        "completeness", "Speakers, least complete first", frame.sort_values("complete (%)", kind="stable"), 0
    )
