"""Kinds whose sections have templates of their own."""

import pandas as pd
import xarray as xr

from voicespace.reporting.kinds import Kind
from voicespace.reporting.tables import choosing, conversion, distances
from voicespace.reporting.tables.base import Table
from voicestore.outputs.selections import selection_table


def _selection_tables(selection: xr.Dataset) -> list[Table]:
    shown = choosing.call_sheet, choosing.scores, choosing.candidates, choosing.groups, choosing.worst_served
    return [Table("", "", selection_table(selection)), *(table(selection) for table in shown)]


def _converts(model: xr.Dataset) -> str:
    asked = model.attrs["options"]
    return f"A model turns {asked['source'] or 'any voice'} into {asked['target']}."


KINDS = [
    Kind(
        "selection",
        "Call sheet",
        place=10,
        template="list.html",
        tables=_selection_tables,
        members=lambda result: pd.Series("", result.speaker.values[result.selected.values]),
    ),
    Kind(
        "distances",
        "Map of the voices",
        place=20,
        template="map.html",
        headline=lambda r: f"{r.sizes['speaker']:,} speakers are compared by {', '.join(r.metric.values)}.",
        tables=distances.diagnostics,
    ),
    Kind(
        "evaluation", "Conversion", place=70, tables=lambda r: [Table("", "", conversion.sentence_scores(r))]
    ),
    Kind(
        "model",
        "Conversion models",
        place=71,
        template="models.html",
        headline=_converts,
        tables=lambda model: [],
    ),
    Kind("experiment", "Experiments", place=72, template="experiments.html", tables=conversion.experiment),
]
