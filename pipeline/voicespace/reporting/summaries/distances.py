"""What `distances` says."""

import numpy as np
import xarray as xr

from voicespace.reporting.kinds import Kind
from voicespace.reporting.summaries.base import NEXT_JOB, Remark, Summary
from voicespace.reporting.tables import distances as tables
from voicespace.reporting.tables.base import Table, marked
from voicestore.errors import some

_WEAK = 0.6


def distances(matrices: xr.Dataset) -> Summary:
    stores, speakers = matrices.attrs["stores"], matrices.sizes["speaker"]
    published = all(attrs["options"].get("published") for attrs in stores.values())
    how = "as published" if published else "with rooms and amounts of speech evened out"
    answer: list[str | Table] = [
        marked(f"Distances between {speakers} speakers", matrices) + f", by {some(stores, 8)}, {how}."
    ]
    if grown := [attrs for attrs in stores.values() if attrs["options"].get("extends")]:
        computed = max(attrs["computed_speakers"] for attrs in grown)
        answer.append(f"The last update computed {computed} new or changed speakers; --refit starts afresh.")
    metrics = tables.metrics(matrices)
    answer += [metrics, "Reliability is how well a metric would repeat on other speech from the same people."]
    paths = {metric: attrs["path"] for metric, attrs in stores.items()}
    by_metric = ("reliability", "pair_coverage", "metric_weight")
    return Summary(
        answer,
        _attention(matrices),
        next_step=NEXT_JOB,
        details=[f"distances/{metric}: {path}" for metric, path in paths.items()],
        data={"paths": paths, "metrics": list(stores)} | {name: matrices[name].values for name in by_metric},
    )


def _attention(matrices: xr.Dataset) -> list[str]:
    notes = []
    if "not_speech" in matrices and len(others := matrices.speaker.values[matrices.not_speech.values]):
        notes.append(
            f"Most takes of {some(others, 10)} are not speech. They are never chosen unless included."
        )
    counted = matrices.metric_weight.values > 0
    if counted.any() and (silent := ~counted & (matrices.manner_weight.values == 0)).any():
        unused = some(matrices.metric.values[silent])
        notes.append(Remark(f"Not used, because too few pairs of speakers can be compared by it: {unused}."))
    measured = matrices.reliability.values[counted & np.isfinite(matrices.reliability.values)]
    if len(measured) and measured.max() < _WEAK:
        notes.append(
            "No metric is reliable on so little speech, so a selection will depend largely on chance."
        )
    return notes


KINDS = [
    Kind(
        "distances",
        "Map of the voices",
        place=20,
        template="map.html",
        headline=lambda r: f"{r.sizes['speaker']:,} speakers are compared by {', '.join(r.metric.values)}.",
        tables=tables.diagnostics,
    ),
]
