import numpy as np
import pandas as pd

from voicespace.engine import cluster
from voicespace.engine.building import batches


def test_batches_count_items_or_work_and_a_small_job_is_cut_finer():
    assert batches(list("abcde"), 2) == [["a", "b"], ["c", "d"], ["e"]]
    assert batches(list("abcd"), 10, work=[25, 4, 4, 4]) == [["a"], ["b", "c"], ["d"]]
    assert [len(batch) for batch in batches(np.arange(64), 100, least=1)] == [4] * 16
    assert batches([], 3, least=1) == []


def test_the_takes_of_one_file_stay_together():
    takes = pd.DataFrame({"path": list("abacb")}, index=[9, 7, 5, 3, 1])
    assert [batch.index.tolist() for batch in batches(takes, 1, together=takes.path)] == [[9, 5], [7, 1], [3]]


def test_layouts_for_more_workers_are_finer_and_equal_counts_mean_equal_batches(monkeypatch):
    rng = np.random.default_rng(0)
    for work in (np.ones(1000), rng.pareto(0.7, 40), rng.integers(0, 9, 300)):
        layouts = {}
        for threads in (1, 16, 17, 48, 64, 256, 1000):
            monkeypatch.setattr(cluster, "threads", lambda threads=threads: threads)
            layout = batches(list(range(len(work))), work.sum() / 3, least=2, work=work)
            assert [item for batch in layout for item in batch] == list(range(len(work)))
            assert layouts.setdefault(len(layout), layout) == layout
        if len(work) == 1000:
            assert list(layouts) == [16, 32, 64, 256, 512]
