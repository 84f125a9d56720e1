"""The tasks depend on the number of workers, and the results do not."""

from collections import Counter

import pytest

import voicespace as vs
from tests.support import assert_same_bits
from voicespace.commands.distances import computing
from voicespace.engine import cluster


@pytest.mark.slow
@pytest.mark.parametrize("published", [False, True])
def test_the_tasks_for_256_workers_give_the_same_bits(corpus, tmp_path, monkeypatch, published):
    # The tiles of this small corpus then shrink from 32 speakers to 8, and its blocks to one speaker.
    for name, value in {"_SMALL_POOL": 0, "_SMALL_BLOCK": 4, "_BLOCK": 32, "_FEWEST_FRAMES": 1}.items():
        monkeypatch.setattr(computing, name, value)
    tasks = {1: Counter(), 256: Counter()}
    run = cluster.run
    for threads, counts in tasks.items():

        def counted(label, calls, counts=counts, **options):
            counts[label] += len(calls)
            return run(label, calls, **options)

        monkeypatch.setattr(cluster, "run", counted)
        monkeypatch.setattr(cluster, "threads", lambda threads=threads: threads)
        vs.ingest(corpus, tmp_path / str(threads))
        metrics = vs.distances(tmp_path / str(threads), published=published).metric.values
    for step in ("distances/dtw: models", "distances/dtw: tiles"):
        assert tasks[256][step] > 2 * tasks[1][step]
    for name in ("features", "measures", *(f"distances/{metric}" for metric in metrics)):
        assert_same_bits(*(vs.open_result(tmp_path / str(threads), name) for threads in tasks))
