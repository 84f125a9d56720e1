"""`vs.audio` and `vs.frames` give the samples and MFCCs of the takes that `vs.takes` lists."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import voicespace as vs
from voicespace.data.corpus import Corpus
from voicestore.store.results import Result


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals") / "corpus"
    vs.synth(folder, speakers=3, prompts=2)
    for grid in folder.rglob("*.TextGrid"):
        grid.unlink()
    return folder


def test_audio_is_the_span_of_the_speaking_channel_at_the_files_own_rate(corpus, tmp_path):
    speech, rate = soundfile.read(corpus / "s0001/p001.wav", dtype="float32")
    speech = soxr.resample(speech, rate, 44100)
    soundfile.write(tmp_path / "long.wav", np.column_stack([0 * speech, speech]), 44100, "FLOAT")
    listing = pd.DataFrame({"path": [str(tmp_path / "long.wav")], "speaker": "a", "start": 0.1, "end": 1.1})
    vs.ingest(listing, tmp_path / "study")
    samples, rate = vs.audio(tmp_path / "study", vs.takes(tmp_path / "study")["take"][0])
    assert rate == 44100
    np.testing.assert_array_equal(samples, speech[4410:48510])


@pytest.mark.slow
def test_frames_are_lazy_and_follow_decisions_at_once(corpus, tmp_path, monkeypatch):
    study = tmp_path / "study"
    features, ids = vs.ingest(corpus, study), vs.takes(study)["take"].tolist()
    spans = zip(features.frame_start.values, features.frame_count.values, strict=True)
    stored = [features.mfcc.values[start : start + count] for start, count in spans]
    np.testing.assert_array_equal(vs.frames(study), np.concatenate(stored))
    with monkeypatch.context() as patch:
        patch.setattr(Corpus, "as_ingested", None)
        patch.setattr(Result, "chunk", None)
        lazy = vs.frames(study, take=[ids[3], ids[0]])
    assert lazy.chunks
    np.testing.assert_array_equal(lazy, np.concatenate([stored[3], stored[0]]))
    np.testing.assert_array_equal(lazy.groupby("take")[ids[0]], stored[0])

    rows = "action,path,speaker,to\nmerge,,s0001,s0003\nmove,s0002/p001.wav,,s0003\ndrop,s0003/p002.wav,,\n"
    (tmp_path / "answers.csv").write_text(rows)
    vs.decide(study, tmp_path / "answers.csv")
    merged = vs.frames(study, speaker="s0003")
    np.testing.assert_array_equal(merged, np.concatenate([stored[k] for k in (0, 1, 2, 4)]))
    assert set(merged.speaker.values) == {"s0003"}
    moved = soundfile.read(corpus / "s0002/p001.wav", dtype="float32")[0]
    np.testing.assert_array_equal(vs.audio(study, ids[2])[0], moved)
    with pytest.raises(vs.InputError, match=r"no take .* dropped"):
        vs.audio(study, ids[5])
    with pytest.raises(vs.InputError, match=r"no speaker s0001, or it was merged"):
        vs.frames(study, speaker="s0001")
