"""How well the four published metrics describe CREMA-D's 91 real speakers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.stats import spearmanr

import voicespace as vs
from benchmarks.measuring import DATA, Row
from voicespace.acoustics.arrays import Floats


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    def ingest(labels: Path) -> xr.Dataset:
        options = {"pattern": "{speaker}_{prompt}_*", "speakers": DATA / "crema-d/VideoDemographics.csv"}
        return vs.ingest(DATA / "crema-d/audio", scratch / "work", labels=labels, **options)

    features = ingest(DATA / "crema-d-labels")
    whole, chosen = vs.distances(scratch / "work", published=True).load(), vs.select(scratch / "work", 18)
    prompts = sorted(set(features.utterance_prompt.values))
    first, second = (
        vs.distances(scratch / "work", prompts=half, published=True).load()
        for half in (prompts[:6], prompts[6:])
    )
    for metric in whole.metric.values:
        nearest = (whole.distance.sel(metric=metric) + np.diag(np.full(91, np.inf))).argmin("other").values
        same = 100 * np.mean(whole.Sex.values[nearest] == whole.Sex.values)
        yield Row(f"{metric}: nearest neighbour has the same sex", same, "%")
        yield Row("  Spearman, six prompts against the other six", spearman(first, second, metric))
        members = first.speaker.values[vs.select(first, 18, metrics=metric).selected.values]
        random = vs.select(second, 18, metrics=metric).random_quality
        quality = second.distance.sel(metric=metric, other=members).min("other").sum()
        yield Row(
            "  FOM of 18 chosen on six prompts, on the other six", 100 * float((random > quality).mean()), "%"
        )
        yield Row("  FOM of the list chosen on all four metrics", chosen.fom.sel(metric=metric).item(), "%")
    yield Row("Takes that dtw sets aside", 100 * whole.sizes["set_aside"] / features.sizes["utterance"], "%")
    yield Row("gmm's Monte-Carlo standard error", whole.standard_error.item(), "%", most=2)

    (scratch / "one").mkdir()
    for file in (DATA / "crema-d-labels").rglob("1001_*"):
        (scratch / "one" / file.name).symlink_to(file)
    ingest(scratch / "one")
    carried = vs.distances(scratch / "work", metrics="cv", published=True)
    yield Row(
        "Spearman, cv from the first speaker's labels against all",
        spearman(carried, whole, "cv"),
        least=0.85,
    )


def spearman(a: xr.Dataset, b: xr.Dataset, metric: str) -> float:
    def pairs(distances: xr.Dataset) -> Floats:
        return distances.distance.sel(metric=metric).values[np.triu_indices(91, 1)]

    return float(spearmanr(pairs(a), pairs(b)).statistic)
