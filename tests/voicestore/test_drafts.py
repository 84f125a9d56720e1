import numpy as np
import pytest
import xarray as xr

import voicespace as vs
from tests.support import flip_a_bit
from voicestore.store.schema import SCHEMA
from voicestore.store.workspace import Workspace


@pytest.fixture
def draft(tmp_path):
    return Workspace.create(tmp_path).draft("distances-0123456789abcdef")


def test_a_damaged_part_is_not_done_and_is_never_read(draft):
    part = draft.part("a")
    part.save({"x": np.arange(10_000.0), "names": np.array(["é"])})
    assert part.is_done
    assert part.load(["names"]) == {"names": ["é"]}
    flip_a_bit(part.path)
    assert not part.is_done
    with pytest.raises(vs.DamagedResult):
        part.load()


def test_a_draft_is_committed_only_with_every_chunk_even_one_of_fill_values(draft):
    draft.declare("distance", SCHEMA["distances"]["distance"], (1, 2, 4), (1, 2, 2))
    draft.write_chunk("distance", (0, 0, 0), np.ones((1, 2, 2)))
    with pytest.raises(vs.DamagedResult, match="distance/c/0/0/1"):
        draft.commit(xr.Dataset(), ["distance"])
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(str(draft.path))
    draft.write_chunk("distance", (0, 0, 1), np.full((1, 2, 2), np.nan))
    draft.commit(xr.Dataset(), ["distance"])
    np.testing.assert_array_equal(xr.open_zarr(str(draft.path)).distance[0, 0], [1, 1, np.nan, np.nan])
