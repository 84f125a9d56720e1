"""Workers read zip files in place, on a disk and in an object store."""

import shutil

import pytest

import voicespace as vs
from tests.support import assert_same_bits, cli


@pytest.mark.slow
def test_workers_read_zip_files_on_a_disk_and_on_s3(bucket, small, tmp_path):
    expected = vs.ingest(small, tmp_path / "unpacked")
    for speaker in ("s0003", "s0004"):
        shutil.make_archive(small / speaker, "zip", small / speaker)
        shutil.rmtree(small / speaker)
    bucket.fs.put(str(small), "bucket/zipped", recursive=True)
    for name, corpus in (("disk", small), ("s3", bucket / "zipped")):
        (tmp_path / "study.toml").write_text(
            f'workspace = "{name}"\ningest.corpus = "{corpus}"\ncheck = {{}}\nexport.output = "{name}-out"\n'
        )
        cli("run", tmp_path / "study.toml", "--workers", 1)
        found = vs.open_result(tmp_path / name, "features")
        assert_same_bits(
            found[["mfcc", "audio_stamp"]], expected[["mfcc", "audio_stamp"]].reset_coords(drop=True)
        )
        assert set(vs.status(tmp_path / name).state) == {"current"}
        assert len(list((tmp_path / f"{name}-out").glob("audio/*.flac"))) == 12
