"""A speaker is removed from a workspace and an export in an object store."""

import pytest

import voicespace as vs
from tests.scanning import scan


@pytest.mark.slow
def test_a_speaker_is_removed_on_s3(bucket, small, tmp_path):
    home = bucket / "removal"
    vs.ingest(small, home / "study")
    vs.export(home / "study", output=home / "export", copy=True)

    def found(name):
        home.fs.get(home.path, str(tmp_path / name), recursive=True)
        return scan([tmp_path / name], {"removed": b"s0003", "other": b"s0002"}).keys()

    assert found("before") == {"removed", "other"}
    vs.forget(home / "study", speaker=["s0003"], yes=True)
    assert found("after") == {"other"}
    assert vs.ingest(small, home / "study").speaker.values.tolist() == ["s0001", "s0002", "s0004"]
