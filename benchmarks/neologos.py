"""The Neologos paper repeated on 1000 real speakers, by studies/accents.toml."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import xarray as xr

import voicespace as vs
from benchmarks.accents import worth
from benchmarks.measuring import DATA, ROOT, Row

_ELDERLY = 60


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    """The workspace is kept with the corpora, so that a second run has nothing to align."""
    text = (ROOT / "studies/accents.toml").read_text()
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
