"""Kinds whose sections have templates of their own."""

from voicespace.reporting.kinds import Kind
from voicespace.reporting.tables import distances

KINDS = [
    Kind(
        "distances",
        "Map of the voices",
        place=20,
        template="map.html",
        headline=lambda r: f"{r.sizes['speaker']:,} speakers are compared by {', '.join(r.metric.values)}.",
        tables=distances.diagnostics,
    ),
]
