"""CREMA-D from audio to report with the four commands, beside release 0.1.0 from this clone's history."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.measuring import DATA, ROOT, Row, importing, race, source_at

_RELEASE = "a9afb8c"


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    old = source_at(_RELEASE, scratch)
    workspaces = (scratch / f"work-{k}" for k in count())

    def four_commands(source: Path, *extra: object) -> None:
        env, work = importing(source), next(workspaces)
        corpus = [DATA / "crema-d/audio", work, "--pattern", "{speaker}_{prompt}_*"]
        table = ["--speakers", DATA / "crema-d/VideoDemographics.csv"]
        for words in (
            ["ingest", *corpus, *table, *extra],
            ["distances", work],
            ["select", work, "-n", 18],
            ["report", work],
        ):
            subprocess.run(
                [sys.executable, "-m", "voicespace", *map(str, words)],
                env=env,
                check=True,
                capture_output=True,
            )

    # The best of the turns counts, so the first one's compiling does not.
    for what, extra in (("with labels", ["--labels", DATA / "crema-d-labels"]), ("without labels", [])):
        ours, theirs = race(*(partial(four_commands, source, *extra) for source in (ROOT, old)), rounds=2)
        yield Row(f"ingest, distances, select and report, {what}", ours, "s")
        yield Row("  as a share of release 0.1.0's time", ours / theirs, most=0.5)
