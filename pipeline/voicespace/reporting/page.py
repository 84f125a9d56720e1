"""The report: one HTML page that holds its own figures, tables and script."""

import base64
import csv
import datetime
import hashlib
import io
import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

import jinja2
import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import bdtr

from voicespace.reporting import figures
from voicespace.reporting.contents import MOST_QUESTIONS, Contents
from voicespace.reporting.kinds import kinds
from voicespace.reporting.people import People
from voicespace.reporting.summaries import choosing as wording
from voicespace.reporting.tables import choosing, conversion, corpus, distances
from voicestore.outputs.clips import clip_name
from voicestore.outputs.tables import csv_bytes
from voicestore.version import __version__

# A group's share of a list or panel gets a remark if it is so far from the pool's, and unlikely by chance.
_SKEW, _CHANCE = 0.1, 0.1


def render(contents: Contents, clip_folder: str | None) -> str:
    """The page. Its sounds are files in `clip_folder` beside it, or without one are inside it."""
    environment = jinja2.Environment(
        loader=(loader := jinja2.PackageLoader("voicespace.reporting", "templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sounds = {clip: number for number, clip in enumerate(dict.fromkeys(contents.sounds()))}
    said: dict[int, Any] = {}

    def summary(result: xr.Dataset) -> Any:
        if id(result) not in said:
            said[id(result)] = kinds()[result.attrs["kind"]].summary(result)
        return said[id(result)]

    environment.filters |= {
        "zip": zip,
        "csv": lambda frame: _data_url("text/csv", csv_bytes(frame)),
        "cells": _cells,
        "setting": partial(json.dumps, ensure_ascii=False),
        "summary": summary,
    }
    script = "\n".join(
        loader.get_source(environment, f"{name}.js")[0] for name in ("cards", "map", "answers")
    )
    environment.globals |= {
        "contents": contents,
        "people": People(contents),
        "sections": [
            kind
            for kind in kinds().values()
            if kind.title and kind.name in contents.results | contents.changed
        ],
        "selection": contents.first("selection"),
        "distances": contents.first("distances"),
        "sound_of": sounds.get,
        "voice_of": lambda speaker: sounds.get(contents.clips.get(contents.voices.get(speaker, -1), b"")),
        "sounds": [
            f"{quote(clip_folder)}/{clip_name(clip)}" if clip_folder else _data_url("audio/mpeg", clip)
            for clip in sounds
        ],
        "clip_folder": clip_folder,
        "most_questions": MOST_QUESTIONS,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "version": __version__,
        "today": datetime.date.today().isoformat(),
        "tables": {"choosing": choosing, "conversion": conversion, "corpus": corpus, "distances": distances},
        "wording": wording,
        "figures": figures,
        "draw": _draw,
        "skews": _skews,
    }
    return environment.get_template("report.html").render()


def _cells(frame: pd.DataFrame) -> list[list[str]]:
    """A table's header and rows, exactly as its CSV file has them."""
    return list(csv.reader(io.StringIO(csv_bytes(frame).decode("utf-8-sig"), newline="")))


def _skews(result: xr.Dataset, name: str, counts: np.ndarray) -> list[str]:
    """Remarks on the columns that were neither matched nor bound, and whose make-up is unlike the pool's."""
    options = result.attrs["options"]
    groups = pd.DataFrame(
        {"value": result.group_value.values, "pool": result.group_pool.values, "own": counts},
        result.group_attribute.values,
    )
    remarks = []
    for column, rows in groups.groupby(level=0, sort=False):
        size, expected = int(rows.own.sum()), rows.pool / (rows.pool.sum() or 1)
        gap = (rows.own / (size or 1) - expected).abs().to_numpy()
        row, share = rows.iloc[gap.argmax()], expected.iloc[gap.argmax()]
        chance = min(bdtr(row.own, size, share), bdtr(size - row.own, size, 1 - share))
        is_free = column not in (options.get("match") or ()) and column not in (options.get("quotas") or ())
        if is_free and size and gap.max() >= _SKEW and chance < _CHANCE:
            remarks.append(
                f"{column} was not matched, and {row.value} is {row.own / size:.0%} of {name} against "
                f"{share:.0%} of the pool. If that matters, add --match {column}."
            )
    return remarks


def _draw(
    figure: Callable[..., Any], *results: Any, width: float = 4.2, height: float = 3.0, **options: Any
) -> dict[str, str]:
    """A figure narrow enough to be read on a phone, as an image and its title."""
    canvas, buffer = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
    # The browser sets the text, so a glyph that Matplotlib's font lacks does not matter.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "voicespace"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|constrained_layout")
        ax = figure(*results, ax=canvas.subplots(), **options)
        canvas.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return {"image": _data_url("image/svg+xml", buffer.getvalue()), "title": ax.get_title("left")}


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
