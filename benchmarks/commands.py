"""The first run on CREMA-D, and each command on 100 and 1000 real speakers, from shell and Python."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

import voicespace as vs
from benchmarks.measuring import Row, seconds, watched
from tests.oracles import DATA

_PANELS = 50


def measure(scratch: Path, corpora: Path, everys: tuple[int, ...] = (10, 1)) -> Iterator[Row]:
    logging.getLogger("voicespace").setLevel(logging.ERROR)
    yield from first_run(scratch)
    for _, call, _ in _commands(readers(scratch / "few", 50), scratch / "warm"):
        call()
    for every in everys:
        corpus = readers(scratch / f"corpus-{every}", every)
        shell, python = (_commands(corpus, scratch / f"{way}-{every}") for way in ("shell", "python"))
        for (what, _, words), (_, call, _) in zip(shell, python, strict=True):
            run = watched("-m", "voicespace", *words, "--quiet")
            yield Row(f"{1000 // every} speakers: {what}, from the shell", run.seconds, "s")
            yield Row("  from Python", seconds(call), "s")
        yield from worth(vs.open_result(scratch / f"python-{every}", "selection"))


def first_run(scratch: Path) -> Iterator[Row]:
    """Time CREMA-D from audio to a selection: cold, with no compiled kernels, and then warm."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(scratch / "kernels")}
    totals = {}
    for column in ("cold", "warm"):
        work, totals[column] = scratch / f"crema-{column}", 0.0
        for words in (
            ["ingest", DATA / "crema-d/audio", work, "--pattern", "{speaker}_{prompt}_*"],
            ["distances", work],
            ["select", work, "-n", 18],
        ):
            run = watched("-m", "voicespace", *words, "--quiet", env=environment)
            totals[column] += run.seconds
            yield Row(f"CREMA-D, {column}: {words[0]}", run.seconds, "s")
        yield Row("  from audio to a selection", totals[column], "s")
    yield Row("Cold, over warm", totals["cold"] / totals["warm"], "×")


def readers(folder: Path, every: int) -> Path:
    """Link every so many of the Speech Accent Archive's speakers, and its tables, into a folder."""
    folder.mkdir()
    accents = DATA / "accents"
    some = sorted(accents.glob("*/"))[::every]
    for entry in [*some, accents / "speakers.csv", accents / "prompts.tsv"]:
        (folder / entry.name).symlink_to(entry)
    return folder


def worth(selection: xr.Dataset) -> Iterator[Row]:
    yield Row("Random speakers who would cover as well as the list", selection.random_equivalent.item())
    yield Row("Certified gap of the list", selection.gap.item(), "%")


def _commands(corpus: Path, work: Path) -> list[tuple[str, Any, list[object]]]:
    """What is timed, in order: its name, its call, and its words in a shell."""
    speakers = sorted(folder.name for folder in corpus.glob("*/"))
    n, count = len(speakers) // 5, min(_PANELS, len(speakers) // 10)
    panels = {f"panel{k}": len(speakers) // count for k in range(count)}
    sizes, output = [f"{name}={size}" for name, size in panels.items()], work.with_suffix(".export")
    ingest = partial(vs.ingest, corpus, work), ["ingest", corpus, work]
    distances = partial(vs.distances, work), ["distances", work]
    return [
        ("ingest", *ingest),
        ("ingest with nothing to do", *ingest),
        ("check", partial(vs.check, work), ["check", work]),
        ("distances", *distances),
        ("distances with nothing to do", *distances),
        # After the distances, so that `select` and `split` find it up to date.
        ("audit", partial(vs.audit, work), ["audit", work]),
        ("similar", partial(vs.similar, work, speakers[0]), ["similar", work, speakers[0]]),
        ("select a fifth", partial(vs.select, work, n), ["select", work, "-n", n]),
        (
            f"split into {count} panels matched by sex",
            partial(vs.split, work, panels, match=["sex"]),
            ["split", work, *sizes, "--match", "sex"],
        ),
        (
            "export",
            partial(vs.export, work, "selection", output=output),
            ["export", work, "selection", "--output", output],
        ),
        ("report", partial(vs.report, work), ["report", work]),
        ("status", partial(vs.status, work), ["status", work]),
    ]
