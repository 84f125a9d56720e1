import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.metrics import adjusted_rand_score

import voicespace as vs
from tests.models import tiny_onnx
from tests.oracles.campplus import trained_model
from tests.support import cli
from voicespace import commands
from voicespace.data import speech


@pytest.fixture
def model(tmp_path):
    return tiny_onnx(tmp_path / "model.onnx")


@pytest.fixture
def heard(monkeypatch):
    """The clips that the model is given. It knows a speaker by a file's name, and then by each 10 s of it."""
    clips = []

    def vectors(model, new):
        clips.extend(new)
        return np.array([vector(clip) for clip in new])

    def vector(clip):
        name = clip.path.rpartition("/")[2]
        voice = np.random.default_rng(int(name[int(clip.start // 10)])).normal(size=80)
        return voice + np.random.default_rng([*name.encode(), int(clip.start)]).normal(0, 0.5, 80)

    monkeypatch.setattr(speech, "x_vectors", vectors)
    return clips


@pytest.fixture
def loose(small, tmp_path):
    """Four speakers' takes in one folder, as `1-p001.wav`."""
    (tmp_path / "loose").mkdir()
    for file in small.glob("*/*.wav"):
        shutil.copy(file, tmp_path / "loose" / f"{file.parent.name[-1]}-{file.name}")
    return tmp_path / "loose"


def truth(paths):
    return [str(path).rpartition("/")[2][0] for path in paths]


@pytest.mark.slow
def test_loose_files_become_a_workspace_and_no_take_is_heard_twice(loose, model, heard, tmp_path):
    (loose / "9-broken.wav").write_text("no audio")
    found = vs.group(loose, model=model, output=tmp_path / "takes.csv", workspace=tmp_path / "work")
    assert found.speaker.values.tolist() == [f"speaker00{k}" for k in truth(found.path.values)]
    assert "9-broken.wav" in commands.summariser("group")(found).attention[0]
    assert pd.read_csv(tmp_path / "takes.csv").path[0] == "loose/1-p001.wav"
    assert vs.takes(tmp_path / "work").speaker.tolist() == found.speaker.values.tolist()
    vs.distances(tmp_path / "work", metrics="neural")
    vs.audit(tmp_path / "work")
    assert len(heard) == 24

    vs.split(tmp_path / "work", {"train": 3, "test": 1})
    before = vs.takes(tmp_path / "work").set_index("take")
    for file in loose.glob("1-*"):
        file.rename(file.with_name(f"9{file.name}"))
    vs.group(loose, model=model, workspace=tmp_path / "work")
    after = vs.takes(tmp_path / "work").set_index("take").loc[before.index]
    assert (after.speaker != before.speaker).any()
    assert after.panel.equals(before.panel)
    (tmp_path / "takes.csv").write_text("my own notes")
    with pytest.raises(vs.InputError, match="edited"):
        vs.group(loose, model=model, output=tmp_path / "takes.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("heard")
def test_known_ids_stay_and_the_listings_columns_reach_the_study(loose, model, tmp_path):
    files = sorted(loose.iterdir())
    listing = pd.DataFrame(
        {"path": files, "speaker": "", "text": "- Who is there?", "mood": ["sad", "calm"] * 12}
    )
    listing.loc[[0, 1, 6, 7], "speaker"] = ["ann", "ann", "speaker001", "unknown"]
    listing.to_csv(tmp_path / "listing.csv", index=False)
    vs.group(tmp_path / "listing.csv", model=model, output=tmp_path / "out/grouped.csv")
    vs.ingest(tmp_path / "out/grouped.csv", tmp_path / "work")
    takes = vs.takes(tmp_path / "work").sort_values("path")
    assert takes.speaker.tolist() == np.repeat(["ann", "speaker001", "speaker002", "speaker003"], 6).tolist()
    assert takes[["text", "mood"]].values.tolist() == listing[["text", "mood"]].values.tolist()

    wrong = vs.group(listing.assign(speaker=["a", "b"] * 12), model=model)
    assert adjusted_rand_score(truth(wrong.path.values), wrong.speaker.values) == 1
    assert set(wrong.listed_speaker.values) == {"a", "b"}


@pytest.mark.usefixtures("heard")
def test_a_diarisers_ids_are_joined_across_recordings(small, model, tmp_path):
    (tmp_path / "calls").mkdir()
    for k, name in enumerate(["12", "23", "31", "21", "32", "13"]):
        turns = [soundfile.read(small / f"s000{speaker}/p00{k + 1}.wav") for speaker in name]
        samples = np.concatenate([np.resize(each, 10 * rate) for each, rate in turns])
        soundfile.write(tmp_path / f"calls/{name}.wav", samples, turns[0][1])
        lines = [f"SPEAKER {name} 1 {at} 4.5 <NA> <NA> S{at // 10} <NA> <NA>\n" for at in (0, 5, 10, 15)]
        (tmp_path / f"calls/{name}.rttm").write_text("".join(lines))
    vs.group(tmp_path / "calls", model=model, output=tmp_path / "manifest.csv")
    vs.ingest(tmp_path / "manifest.csv", tmp_path / "work")
    takes = vs.takes(tmp_path / "work")
    people = [path[-6:][int(start // 10)] for path, start in zip(takes.path, takes.start, strict=True)]
    assert (len(takes), adjusted_rand_score(people, takes.speaker)) == (24, 1)
    assert takes.duration.tolist() == pytest.approx([4.5] * 24)


@pytest.mark.slow
def test_a_trained_model_finds_eight_people_in_real_speech(data, tmp_path):
    takes = pd.read_csv(data / "learners/manifest.csv").groupby("speaker").head(6)[6:96]
    takes = takes[takes.speaker.isin(takes.speaker.unique()[::2])]
    (tmp_path / "audio").mkdir()
    for k, path in enumerate(takes.path):
        (tmp_path / f"audio/{k:02}.opus").symlink_to(data / "learners" / path)
    said = cli("group", tmp_path / "audio", "--model", trained_model(), "--output", tmp_path / "takes.csv")
    assert said.stdout.startswith("Found 8 speakers in 48 takes")
    assert adjusted_rand_score(takes.speaker, pd.read_csv(tmp_path / "takes.csv").speaker) > 0.9
