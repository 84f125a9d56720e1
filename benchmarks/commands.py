"""Each command on a small and a large real corpus: from the shell, and from a Python that is warmed up."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import voicespace as vs
from benchmarks.accents import readers
from benchmarks.measuring import Row, seconds, watched

_PANELS = 50


def measure(scratch: Path, corpora: Path, everys: tuple[int, ...] = (10, 1)) -> Iterator[Row]:
    logging.getLogger("voicespace").setLevel(logging.ERROR)
    for _, call, _ in _commands(readers(scratch / "few", 50), scratch / "warm"):
        call()
    for every in everys:
        corpus = readers(scratch / f"corpus-{every}", every)
        shell, python = (_commands(corpus, scratch / f"{way}-{every}") for way in ("shell", "python"))
        for (what, _, words), (_, call, _) in zip(shell, python, strict=True):
            run = watched("-m", "voicespace", *words, "--quiet")
            yield Row(f"{1000 // every} speakers: {what}, from the shell", run.seconds, "s")
            yield Row("  from Python", seconds(call), "s")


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
        ("audit", partial(vs.audit, work), ["audit", work]),
        ("distances", *distances),
        ("distances with nothing to do", *distances),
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
