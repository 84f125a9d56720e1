"""The tables of `check`."""

import pandas as pd
import xarray as xr

from voicespace.reporting.tables.base import Table, frame_of

# The column in which a person answers whether a take is to be recorded again.
ANSWER = "retake"
_SHOWN = ("speaker", "prompt", "text", "reason", "file", "start", "new", "decided", "id")
HEADERS = (ANSWER, "suggestion", *_SHOWN)


def rows_of(result: xr.Dataset) -> pd.DataFrame:
    """Return the takes to record, then those for which a good take has come, then the overruled rows."""
    parts = []
    for name in (name for name in ("retake", "spare", "overruled") if f"{name}_id" in result):
        stored = (each for each in (*_SHOWN, "utterance", "model") if f"{name}_{each}" in result)
        rows = frame_of({each: result[f"{name}_{each}"] for each in stored})
        if "decided" not in rows:
            rows["decided"] = "no" * (name == "overruled")
        if name == "spare":
            rows["reason"] = (
                rows.reason.astype("str") + ". A good take has come since: yes lets it replace this one"
            )
        parts.append(rows.assign(**{ANSWER: rows.decided}, suggestion="yes"))
    return pd.concat(parts, ignore_index=True)


def retake_table(result: xr.Dataset) -> Table:
    """Return the table that a vendor is sent, and that `decide` reads."""
    rows = rows_of(result)[list(HEADERS)]
    rows["new"] = rows.new.map({True: "new", False: ""})
    return Table("retakes", "Takes to record", rows if rows.start.any() else rows.drop(columns="start"), 2)


def completeness(result: xr.Dataset) -> Table:
    frame = frame_of({name: result[name] for name in ("speaker", "good", "faulty", "missing")})
    frame["complete (%)"] = 100 * result.completeness.values
    return Table(
        "completeness", "Speakers, least complete first", frame.sort_values("complete (%)", kind="stable"), 0
    )
