from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voicestore.store.utterances import FrameReader, Packing


@given(st.lists(st.integers(1, 20_000), min_size=1, max_size=60))
def test_no_utterance_overlaps_another_or_straddles_a_chunk(lengths):
    counts = np.array(lengths)
    packing = Packing.of(counts)
    starts, size = packing.starts, packing.size
    assert np.all(starts[1:] >= (starts + counts)[:-1])
    for chunk, rows in enumerate(packing.chunks()):
        assert len(rows)
        assert np.all(starts[rows] // size == chunk)
        assert np.all((starts + counts - 1)[rows] // size == chunk)


@given(st.lists(st.tuples(st.sampled_from([1, 700, 4096, 8192]), st.booleans()), min_size=1, max_size=30))
def test_utterances_read_as_runs_are_those_read_one_by_one(takes):
    counts, wanted = map(np.array, zip(*takes, (1, True), strict=True))
    packing = Packing.of(counts)
    grid = {"chunk_grid": {"configuration": {"chunk_shape": [packing.size]}}}
    chunks = np.arange(packing.length).reshape(-1, packing.size)
    result = SimpleNamespace(path="", metadata=lambda name: grid, chunk=lambda name, number: chunks[number])
    starts, counts = packing.starts[wanted], counts[wanted]
    expected = np.concatenate(list(map(np.arange, starts, starts + counts)))
    assert np.array_equal(FrameReader(result, "mfcc").joined(starts, counts), expected)
