import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voicestore.store.frames import Packing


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
