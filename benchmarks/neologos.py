"""The Neologos paper repeated on 1000 real speakers, and its four metrics on CREMA-D's 91."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import spearmanr

import voicespace as vs
from benchmarks.commands import worth
from benchmarks.measuring import ROOT, Row, in_turn
from tests.oracles import DATA
from voicespace.acoustics.arrays import Floats

_ELDERLY = 60


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from in_turn(scratch, corpora, repeated_study, published_metrics)


def repeated_study(scratch: Path, corpora: Path) -> Iterator[Row]:
    """The workspace is kept with the corpora, so that a second run has nothing to align."""
    text = (ROOT / "studies/accents.toml").read_text().replace("[select]", "[select]\nafresh = true")
    corpora.mkdir(parents=True, exist_ok=True)
    (study := corpora / "accents.toml").write_text(text.replace("../../shared/data", DATA.as_posix()))
    with vs.connect(vs.Cluster(workers=2)):
        selection = dict(vs.run(study))["select"]
    yield from results(selection)


def results(selection: xr.Dataset) -> Iterator[Row]:
    """What the paper reports in its section 5."""
    for (method, metric), fom in selection.candidate_fom.to_series().items():
        yield Row(f"FOM of {method}, under {metric}", fom, "%")
    for metric, fom in selection.fom.to_series().items():
        yield Row(f"FOM of the final list, under {metric}", fom, "%")
    for metric, alone in selection.isolated.to_series().items():
        yield Row(f"Chosen speakers who stand alone, under {metric}", alone)
    people = pd.read_csv(DATA / "accents/speakers.csv", index_col="speaker").loc[selection.speaker.values]
    for who, some in (("The pool", people), ("The list", people[selection.selected.values])):
        yield Row(f"{who}: women", 100 * (some.sex == "female").mean(), "%")
        yield Row("  mean age", some.age.mean(), "years")
        yield Row(f"  aged {_ELDERLY} or more", 100 * (some.age >= _ELDERLY).mean(), "%")
        yield Row("  native speakers of English", 100 * (some.native_language == "english").mean(), "%")
    yield from worth(selection)


def published_metrics(scratch: Path, corpora: Path) -> Iterator[Row]:
    def ingest(labels: Path) -> xr.Dataset:
        options = {"pattern": "{speaker}_{prompt}_*", "speakers": DATA / "crema-d/VideoDemographics.csv"}
        return vs.ingest(DATA / "crema-d/audio", scratch / "work", labels=labels, **options)

    features = ingest(DATA / "crema-d-labels")
    whole, chosen = (
        vs.distances(scratch / "work", published=True).load(),
        vs.select(scratch / "work", 18, afresh=True),
    )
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
        members = first.speaker.values[vs.select(first, 18, metrics=metric, afresh=True).selected.values]
        random = vs.select(second, 18, metrics=metric, afresh=True).random_quality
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
