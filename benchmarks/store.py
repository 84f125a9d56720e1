"""What the store's own coding of chunks saves, against writing and opening the same result through xarray."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import xarray as xr

import voicespace as vs
from benchmarks.measuring import DATA, Row, race
from voicestore.files import locate
from voicestore.store.drafts import Draft
from voicestore.store.results import Result


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    study, turns = scratch / "study", count()
    vs.ingest(DATA / "crema-d/audio", study, pattern="{speaker}_{prompt}_*")
    vs.distances(study)
    chosen = xr.Dataset(vs.select(study, 18).data_vars, attrs={"kind": "selection", "format_version": 0})

    def ours() -> None:
        path = locate(scratch / f"{next(turns)}.zarr")
        Draft(path, path).commit(chosen, [])
        Result(path).open().load()

    def by_xarray() -> None:
        chosen.to_zarr(path := scratch / f"{next(turns)}.zarr", consolidated=False)
        xr.open_zarr(path, consolidated=False).load()

    own, theirs, command = race(ours, by_xarray, lambda: vs.select(study, 18, seed=next(turns)))
    yield Row("select 18 of CREMA-D's 91, from Python", command, "s")
    yield Row("  what xarray would add to that, as a share", (theirs - own) / command, least=0.1)
