"""The report: one HTML page that holds its own figures, tables and sounds."""

import base64
import io
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jinja2
import matplotlib
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from voicespace.reporting import figures, tables
from voicespace.reporting.tables.base import Table
from voicestore.outputs.selections import selection_table
from voicestore.outputs.tables import csv_bytes
from voicestore.version import __version__


@dataclass
class Contents:
    """What a workspace has to show. Sounds are MP3."""

    title: str
    features: xr.Dataset | None = None
    distances: xr.Dataset | None = None
    selection: xr.Dataset | None = None
    # Selections that differ from `selection` only in size, joined along `n`.
    curve: xr.Dataset | None = None
    experiments: list[xr.Dataset] = field(default_factory=list)
    clips: Mapping[str, bytes] = field(default_factory=dict)
    # For each model's name, sounds by their captions.
    conversions: dict[str, Mapping[str, bytes]] = field(default_factory=dict)
    provenance: list[dict[str, Any]] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)

    def exports(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Every table, with a name for its file."""
        found = tables.corpus.audit(self.features) if self.features else []
        if self.selection:
            yield "selection", selection_table(self.selection)
            found += [
                table(self.selection)
                for table in (
                    tables.choosing.scores,
                    tables.choosing.candidates,
                    tables.choosing.groups,
                    tables.choosing.worst_served,
                )
            ]
        if self.distances and "set_aside_unit" in self.distances:
            found.append(tables.distances.set_aside(self.distances))
        if self.curve:
            found.append(tables.choosing.curve(self.curve))
        yield from ((table.name, table.frame) for table in found)
        for experiment in self.experiments:
            yield from (
                (f"{experiment.attrs['name']}-{table.name}", table.frame)
                for table in tables.conversion.experiment(experiment)
            )


def render(contents: Contents) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("voicespace.reporting", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "mp3": partial(_data_url, "audio/mpeg"),
        "csv": lambda frame: _data_url("text/csv", csv_bytes(frame)),
        "setting": partial(json.dumps, ensure_ascii=False),
    }
    return environment.get_template("report.html").render(
        **vars(contents),
        chosen=_chosen(contents.selection) if contents.selection else [],
        everyone=Table("selection", "", selection_table(contents.selection)) if contents.selection else None,
        synthetic=any(attrs["synthetic"] for attrs in contents.provenance),
        version=__version__,
        tables=tables,
        figures=figures,
        draw=_draw,
    )


def _chosen(selection: xr.Dataset) -> list[dict[str, Any]]:
    table = selection_table(selection)
    served = table.reference.value_counts()
    columns = selection.attrs["speaker_columns"][:3]
    return [
        {
            "speaker": row["speaker"],
            "stands_for": served.get(row["speaker"], 0),
            "doubt": row["worth_a_listen"],
            "about": [f"{name} {row[name]}" for name in columns if pd.notna(row[name]) and row[name] != ""],
        }
        for row in table[table.selected].to_dict("records")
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
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        ax = figure(*results, ax=canvas.subplots(), **options)
        canvas.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return {"image": _data_url("image/svg+xml", buffer.getvalue()), "title": ax.get_title("left")}


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
