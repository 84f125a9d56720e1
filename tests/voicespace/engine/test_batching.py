import numpy as np
import pandas as pd

from voicespace.engine.building import batches


def test_batches_count_items_or_work_and_a_small_job_is_cut_finer():
    assert batches(list("abcde"), 2) == [["a", "b"], ["c", "d"], ["e"]]
    assert batches(list("abcd"), 10, work=[25, 4, 4, 4]) == [["a"], ["b", "c"], ["d"]]
    assert [len(batch) for batch in batches(np.arange(64), 100, least=1)] == [4] * 16
    assert batches([], 3, least=1) == []


def test_the_takes_of_one_file_stay_together():
    takes = pd.DataFrame({"path": list("abacb")}, index=[9, 7, 5, 3, 1])
    assert [batch.index.tolist() for batch in batches(takes, 1, together=takes.path)] == [[9, 5], [7, 1], [3]]
