"""Kinds whose sections have templates of their own."""

import xarray as xr

from voicespace.reporting.kinds import Kind
from voicespace.reporting.tables import conversion, distances
from voicespace.reporting.tables.base import Table


def _converts(model: xr.Dataset) -> str:
    asked = model.attrs["options"]
    return f"A model turns {asked['source'] or 'any voice'} into {asked['target']}."


KINDS = [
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
