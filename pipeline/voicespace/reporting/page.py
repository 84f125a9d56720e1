"""The report: one HTML page that holds its own figures, tables and script."""

import base64
import hashlib
import io
import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from voicespace.commands import summariser
from voicespace.reporting import figures, voice_space
from voicespace.reporting.contents import Contents, clip_name, suspects_to_play
from voicespace.reporting.summaries import choosing as wording
from voicespace.reporting.tables import choosing, conversion, corpus, distances, identity, split
from voicespace.reporting.tables.base import Table
from voicestore.outputs.selections import selection_table
from voicestore.outputs.tables import csv_bytes
from voicestore.version import __version__

_MAP_WIDTH, _MAP_HEIGHT, _MAP_MARGIN = 1000, 640, 24
_MOST_ATTRIBUTES = 3


def render(contents: Contents, clip_folder: str | None) -> str:
    """The page. Its sounds are files in `clip_folder` beside it, or without one are inside it."""
    environment = jinja2.Environment(
        loader=(loader := jinja2.PackageLoader("voicespace.reporting", "templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )

    def address(clip: bytes) -> str:
        return f"{quote(clip_folder)}/{clip_name(clip)}" if clip_folder else _data_url("audio/mpeg", clip)

    environment.filters |= {
        "address": address,
        "zip": zip,
        "csv": lambda frame: _data_url("text/csv", csv_bytes(frame)),
        "setting": partial(json.dumps, ensure_ascii=False),
        "summary": lambda result, command: summariser(command)(result),
        "everyone": lambda result: Table("selection", "", selection_table(result)),
        "placed": lambda result: Table("split", "", split.split_table(result)),
    }
    script, selection = loader.get_source(environment, "report.js")[0], contents.selection
    return environment.get_template("report.html").render(
        **vars(contents),
        clip_folder=clip_folder,
        has_sounds=any(contents.sounds()),
        people=(people := _people(selection) if selection else {}),
        points=_points(contents.distances, selection, people) if selection and contents.distances else [],
        suspects=suspects_to_play(contents.audit) if contents.audit else [],
        synthetic=any(attrs["synthetic"] for attrs in contents.provenance),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        tables={
            each.__name__.rpartition(".")[2]: each
            for each in (choosing, conversion, corpus, distances, identity, split)
        },
        wording=wording,
        figures=figures,
        draw=_draw,
    )


class Person(NamedTuple):
    """A speaker, as the call sheet and the map describe them."""

    speaker: str
    about: str
    is_chosen: bool
    reference: str
    stands_for: int
    reserves: list[str]
    doubt: str


def _people(selection: xr.Dataset) -> dict[str, Person]:
    table = selection_table(selection)
    served, attributes = table.reference.value_counts(), selection.attrs["speaker_columns"][:_MOST_ATTRIBUTES]
    reserves = selection.reserve.values if "reserve" in selection.data_vars else [[]] * len(table)

    def about(row: dict[Any, Any]) -> str:
        known = ((name, row[name]) for name in attributes if pd.notna(row[name]) and row[name] != "")
        return " · ".join(
            f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}" for name, value in known
        )

    return {
        row["speaker"]: Person(
            row["speaker"],
            about(row),
            row["selected"],
            row["reference"],
            int(served.get(row["speaker"], 0)),
            list(filter(None, own)),
            row["worth_a_listen"],
        )
        for row, own in zip(table.to_dict("records"), reserves, strict=True)
    }


def _points(matrices: xr.Dataset, selection: xr.Dataset, people: dict[str, Person]) -> list[dict[str, Any]]:
    """The map's speakers, from left to right, in the units of its picture."""
    shown, points = voice_space.layout(matrices, selection)
    room = np.array([_MAP_WIDTH, _MAP_HEIGHT]) - 2 * _MAP_MARGIN
    extent = np.ptp(points, axis=0)
    middle = points.min(axis=0) + extent / 2
    places = _MAP_MARGIN + room / 2 + (points - middle) * np.min(room / np.maximum(extent, 1e-9))
    return [
        {"x": round(x, 1), "y": round(y, 1), **people[speaker]._asdict()}
        for (x, y), speaker in sorted(zip(places.tolist(), shown.speaker.values, strict=True))
    ]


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
