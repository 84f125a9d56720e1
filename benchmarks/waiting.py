"""CREMA-D from audio to report with the four commands, beside release 0.1.0 from this clone's history."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.measuring import DATA, Row, race

_RELEASE = "a9afb8c"
_ROOT = Path(__file__).parents[1]


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    (old := scratch / "released").mkdir()
    archive = subprocess.check_output(["git", "archive", _RELEASE, "pipeline", "storage"], cwd=_ROOT)
    subprocess.run(["tar", "--extract"], input=archive, cwd=old, check=True)
    workspaces = (scratch / f"work-{k}" for k in count())

    def four_commands(source: Path, *extra: object) -> None:
        env, work = os.environ | {"PYTHONPATH": f"{source}/pipeline:{source}/storage"}, next(workspaces)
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
        ours, theirs = race(*(partial(four_commands, source, *extra) for source in (_ROOT, old)), rounds=2)
        yield Row(f"ingest, distances, select and report, {what}", ours, "s")
        yield Row("  as a share of release 0.1.0's time", ours / theirs, most=0.5)
