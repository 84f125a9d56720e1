"""How the time and memory of `train` grow with the amount of synthetic speech."""

from collections.abc import Iterator
from pathlib import Path

import voicespace as vs
from benchmarks.measuring import Row, watched

_TRAIN = """
import sys, time, voicespace as vs
vs.train(sys.argv[1], source="s0001", target="s0002", pairing="svqtree_t", components=1)
start = time.perf_counter()
vs.train(sys.argv[1], source="s0001", target="s0002", pairing=sys.argv[2])
print(time.perf_counter() - start)
"""


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    """Synthetic: 115 prompts are 6 minutes of speech, and 1150 an hour. Analysis is linear, and left out."""
    for prompts in (115, 1150):
        with vs.connect():
            vs.synth(corpora / f"pair-{prompts}", speakers=2, prompts=prompts)
            vs.ingest(corpora / f"pair-{prompts}", scratch / f"pair-work-{prompts}")
    for pairing in ("context", "dtw_iterated"):
        short, long = (
            watched("-c", _TRAIN, scratch / f"pair-work-{prompts}", pairing) for prompts in (115, 1150)
        )
        yield Row(f"Training with {pairing} on an hour a speaker", float(long.output), "s")
        yield Row("  against six minutes", float(long.output) / float(short.output), "×", most=15)
        yield Row("  peak memory", long.client, "GB", most=2)
