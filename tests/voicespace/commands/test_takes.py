"""The table of takes."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

import voicespace as vs
from tests.support import ROOT
from voicespace.acoustics import traits
from voicespace.commands.ingest.features import NOT_IN_KEY
from voicespace.commands.ingest.options import IngestOptions
from voicespace.data.corpus import Corpus
from voicespace.engine.building import Recipe, build
from voicestore.inputs import audio
from voicestore.store import schema
from voicestore.store.schema import TAKE, real, text
from voicestore.store.workspace import Workspace


def test_a_row_says_what_the_file_holds_and_whether_it_is_used(small, tmp_path):
    soundfile.write(small / "s0002/p001.wav", 0.3 * np.sin(np.arange(16000) / 3), 8000)
    (small / "speakers.csv").write_text("speaker,age\ns0001,31\ns0002,32\ns0003,33\ns0004,34\n")
    vs.ingest(small, tmp_path / "w")
    takes, files = vs.takes(tmp_path / "w"), sorted(small.glob("*/*.wav"))
    assert takes.path.tolist() == list(map(str, files))
    assert takes.duration.tolist() == [soundfile.info(file).duration for file in files]
    assert takes.age.tolist() == [30 + int(file.parent.name[1:]) for file in files]
    assert takes[~takes.used][["speaker", "prompt"]].to_numpy().tolist() == [["s0002", "p001"]]
    assert takes.used.equals(takes.unused == "")
    speakers = vs.speakers(tmp_path / "w")
    assert speakers.age.to_dict() == {"s0001": 31, "s0002": 32, "s0003": 33, "s0004": 34}
    assert speakers.snr["s0002"] == takes[takes.used & (takes.speaker == "s0002")].snr.median()


def test_an_id_follows_the_audio_and_a_copy_has_its_own(small, tmp_path):
    vs.ingest(small, tmp_path / "w")
    before = vs.takes(tmp_path / "w").set_index(["speaker", "prompt"])["take"]
    (small / "s0001").rename(small / "s0009")
    shutil.copy(small / "s0002/p001.wav", small / "s0003/again.wav")
    vs.ingest(small, tmp_path / "w")
    after = vs.takes(tmp_path / "w").set_index(["speaker", "prompt"])["take"]
    assert after.is_unique
    assert after["s0009"].equals(before["s0001"])
    assert after["s0003", "again"] == before["s0002", "p001"] + "-2"


def test_a_result_adds_columns_and_can_set_takes_aside(small, tmp_path, monkeypatch):
    variables = {**TAKE, "take_beauty": real("take", "beauty"), "unused": text("take", "why not")}
    monkeypatch.setitem(schema.SCHEMA, "toy", variables)
    vs.ingest(small, tmp_path / "w")
    workspace = Workspace.open(tmp_path / "w")
    assert Corpus.open(workspace).inputs["toy"] is None
    ids = Corpus.open(workspace).takes["take"]
    found = schema.dataset("toy", take=ids[[5, 2]], take_beauty=[0.5, 0.2], unused=["", "too ugly"])
    build(workspace, Recipe("toy", 1, inputs={"features": workspace.require("features")}), lambda job: found)
    takes = vs.takes(workspace)
    assert takes.beauty.dropna().to_dict() == {2: 0.2, 5: 0.5}
    assert takes.unused[~takes.used].to_dict() == {2: "too ugly"}

    (small / "s0004/p001.wav").unlink()
    vs.ingest(small, workspace)
    with pytest.raises(vs.StaleResult, match="toy"):
        vs.takes(workspace)


def test_a_split_gives_panels(workspace):
    assert "panel" not in vs.takes(workspace)
    panel = vs.split(workspace, {"train": 30, "test": 6}).panel.to_series()
    takes = vs.takes(workspace)
    assert takes.panel.tolist() == panel[takes.speaker].tolist()
    assert vs.speakers(workspace).panel.to_dict() == panel.to_dict()


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_features_of_earlier_releases_give_a_table(tmp_path, release):
    shutil.unpack_archive(ROOT / f"tests/{release}.zip", tmp_path)
    workspace = next(tmp_path.rglob("voicespace.json")).parent
    takes, features = vs.takes(workspace), vs.open_result(workspace, "features")
    assert takes["take"].is_unique
    assert takes.path.tolist() == features.audio_path.values.tolist()
    np.testing.assert_allclose(takes.duration, features.frame_count / 100, atol=0.03)
    assert vs.speakers(workspace).index.tolist() == features.speaker.values.tolist()


def test_a_data_frame_keeps_its_columns_in_step_with_the_takes(small, tmp_path):
    files = sorted(small.glob("*/*.wav"), reverse=True)
    frame = pd.DataFrame({"path": list(map(str, files)), "speaker": [file.parent.name for file in files]})
    frame["mood/now"], frame["level"], frame["used"] = [f.stem for f in files], range(len(files)), "twice"
    frame["room"] = "room of " + frame.speaker
    files[20].write_bytes(b"")
    vs.ingest(frame, tmp_path / "w")
    takes = vs.takes(tmp_path / "w").set_index("path")
    given = frame.drop(20).set_index("path").loc[takes.index]
    assert takes[["mood/now", "level"]].equals(given[["mood/now", "level"]])
    assert takes.used.all()
    assert set(takes.used_) == {"twice"}
    assert takes.measured_level.between(-60, 0).all()
    assert vs.speakers(tmp_path / "w").room["s0003"] == "room of s0003"
    assert set(vs.status(tmp_path / "w").state) == {"current"}

    key = vs.open_result(tmp_path / "w", "features").attrs["key"]
    assert vs.ingest(frame.assign(level=frame.level * 2), tmp_path / "w").attrs["key"] == key
    assert vs.takes(tmp_path / "w").level.tolist() == (2 * given.level).tolist()


@pytest.mark.slow
def test_a_measure_is_one_function_and_one_line_and_outdates_nothing(small, tmp_path, monkeypatch):
    decoded, read = [], audio.read_channels
    monkeypatch.setattr(
        audio, "read_channels", lambda clips, *rest: decoded.extend(clips) or read(clips, *rest)
    )
    vs.ingest(small, tmp_path / "w")
    assert sorted(clip.path for clip in decoded) == sorted(map(str, small.glob("*/*.wav")))
    vs.distances(tmp_path / "w", metrics="voice")
    before = vs.status(tmp_path / "w").set_index("name")

    monkeypatch.setattr(traits, "peak", lambda signal: np.abs(signal.samples).max(), raising=False)
    monkeypatch.setitem(schema.SCHEMA["measures"], "peak", real("take", "largest sample"))
    vs.ingest(small, tmp_path / "w")
    takes = vs.takes(tmp_path / "w")
    assert takes.peak.tolist() == [np.abs(soundfile.read(path)[0]).max() for path in takes.path]
    assert vs.speakers(tmp_path / "w").peak.equals(takes.groupby("speaker").peak.median())
    after = vs.status(tmp_path / "w").query("state == 'current'").set_index("name")
    assert after.drop("measures").equals(before.drop("measures"))

    decoded.clear()
    soundfile.write(small / "s0001/late.wav", soundfile.read(small / "s0002/p001.wav")[0] / 2, 8000)
    vs.ingest(small, tmp_path / "w")
    assert len(decoded) == 1
    assert vs.takes(tmp_path / "w").set_index("path").loc[takes.path].peak.tolist() == takes.peak.tolist()


@pytest.mark.slow
def test_traits_are_columns_for_match_and_quota_and_show_only_when_named(workspace):
    speakers = vs.speakers(workspace)
    # The synthetic speaker table has a `pitch` of its own.
    snr, pitch = speakers.snr, speakers.measured_pitch
    assert "snr" not in vs.open_result(workspace, "selection").variables
    least = pitch.nlargest(6).min()
    chosen = vs.select(
        workspace, 8, match="SNR", quotas={"measured_pitch": {(least, None): 5}}, random_lists=10
    )
    table = chosen.to_dataframe()
    assert table.snr.tolist() == snr.tolist()
    assert "level" not in table
    assert pd.qcut(snr, 4)[table.selected].value_counts().tolist() == [2] * 4
    assert (pitch[table.selected] >= least).sum() == 5
    panel = vs.split(workspace, {"train": 28, "test": 8}, match="level").panel.to_series()
    assert pd.qcut(speakers.level, 4)[panel == "test"].value_counts().tolist() == [2] * 4
    vs.forget(workspace, "measures")
    with pytest.raises(vs.InputError, match=r"--match level needs the traits.*ingest"):
        vs.select(workspace, 8, match="level")


_OTHER_VALUE = {"channel": 0, "sample_rate": 6000, "raw_encoding": "alaw", "raw_rate": 16000}


@pytest.mark.slow
def test_each_option_that_decides_the_frames_changes_the_key(small, tmp_path):
    """An option that is added fails here, until it is given a value or is said to leave the frames alone."""
    usual = {"raw_encoding": "ulaw", "raw_rate": 8000}
    assert set(IngestOptions(small, tmp_path).key()) == {*_OTHER_VALUE, *NOT_IN_KEY}
    keys = [
        vs.ingest(small, tmp_path / "w", reset=True, **usual | changed).attrs["key"]
        for changed in ({}, *({name: value} for name, value in _OTHER_VALUE.items()), {"ignore": "s0001"})
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.slow
def test_a_speaker_table_may_have_a_column_named_as_a_trait(small, tmp_path):
    (small / "speakers.csv").write_text("speaker,level\ns0001,A1\ns0002,A1\ns0003,B2\ns0004,B2\n")
    vs.ingest(small, tmp_path / "w")
    takes = vs.takes(tmp_path / "w")
    assert set(takes.speaker_level) == set(vs.speakers(tmp_path / "w").level) == {"A1", "B2"}
    assert takes.level.between(-60, 0).all()
    vectors = pd.DataFrame(np.eye(4), vs.speakers(tmp_path / "w").index)
    split = vs.split(tmp_path / "w", {"train": 2, "test": 2}, embeddings=vectors, balance="level")
    assert split.label_value.values.tolist() == ["A1", "B2"]
