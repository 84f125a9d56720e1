import pytest

from voicespace.data import matrices
from voicespace.selection import quality


@pytest.fixture
def large_pools(monkeypatch):
    """Call it to treat any pool of over `whole` speakers as large, with `depth` neighbours a speaker."""

    def lower(whole, depth):
        monkeypatch.setattr(matrices, "SMALL_POOL", whole)
        for name, value in {"WHOLE_POOL": whole, "_SHALLOW": depth, "_MOST_ENTRIES": 0}.items():
            monkeypatch.setattr(quality, name, value)

    return lower
