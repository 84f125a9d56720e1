"""A long recording and its script are read from an object store."""

import io

import pytest
import soundfile

import voicespace as vs
from tests.oracles.sessions import RATE, join, judge, real_takes


@pytest.mark.slow
def test_a_recording_on_s3_is_cut(bucket, data):
    lines = real_takes("arctic").query("speaker == 'slt'")[50:54].rename("p{}".format).rename_axis("prompt")
    session = join(lines.path.to_dict(), [], seed=0, mistakes=0)
    soundfile.write(audio := io.BytesIO(), session.samples, RATE, format="WAV")
    home = bucket / "cutting"
    (home / "corpus/ann/session.wav").write_bytes(audio.getvalue())
    (home / "corpus/ann/session.csv").write_bytes(lines.text.to_csv().encode())
    vs.ingest(home / "corpus", home / "study", cut="session.wav", language="en")
    assert judge(session.sounds, vs.takes(home / "study")[["prompt", "start", "end", "flag"]]).right.all()
