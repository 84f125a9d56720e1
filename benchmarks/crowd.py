"""10,000 synthetic speakers with three prompts each, from audio to a list of 500, on `voice` alone."""

from collections.abc import Iterator
from pathlib import Path

import voicespace as vs
from benchmarks.measuring import Row, watched


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    with vs.connect():
        vs.synth(corpus := corpora / "crowd", speakers=10_000, prompts=3)
    work = scratch / "work"
    for name, *rest in (
        ("ingest", corpus, work),
        ("distances", work, "--metric=voice"),
        ("select", work, "-n", 500),
    ):
        run = watched("-m", "voicespace", name, *rest, "--workers=2", "--quiet")
        yield Row(f"voicespace {name}", run.seconds, "s")
        yield Row("  peak memory of a worker", run.worker, "GB", most=1)
        yield Row("  peak memory of the client", run.client, "GB", most=3)
    yield Row("Certified gap of the list", vs.open_result(work, "selection").gap.item(), "%")
