import json
import shutil

import numpy as np
import pytest
import soundfile

import voicespace as vs
from tests.models import tiny_onnx
from tests.support import cli, link_crema
from voicespace import commands
from voicestore.store.workspace import Workspace


@pytest.fixture(scope="module")
def voices(once, data):
    """20 speakers of CREMA-D, who lack one sentence; and half of the takes of 1005 under the id `again`."""

    def place(speaker, prompt):
        return (
            None if prompt == "TIE" else ("again" if speaker == "1005" and prompt < "IT" else speaker, prompt)
        )

    def fill(folder):
        vs.ingest(link_crema(data, folder / "corpus", place, speakers=20), folder / "work")

    return once("voices", fill) / "work"


def said(result):
    return " ".join(line for line in commands.summariser("similar")(result).answer if isinstance(line, str))


def test_a_speaker_is_nearest_to_their_twin_and_as_near_as_one_person_is(voices):
    near = vs.similar(voices, "AGAIN", 4)
    assert near.speaker[0] == "1005"
    assert np.all(np.diff(near.distance) > 0)
    assert near.own_distance < near.stranger_distance
    assert said(near).endswith("May be the same person: 1005.")
    pitch = vs.speakers(voices).pitch
    assert near.pitch.values.tolist() == pitch[near.speaker.values].tolist()
    assert 2 ** (near.pitch_difference.values / 12) == pytest.approx(near.pitch.values / pitch["again"])
    assert "voiceprints" not in Workspace.open(voices).names()
    assert vs.similar(voices, "again", 99).sizes["speaker"] == 20


@pytest.mark.slow
def test_a_new_take_finds_its_speaker_and_is_judged_beside_takes_as_short(voices, data):
    files = sorted((data / "crema-d/audio").glob("*_TIE_*"))[5:20]
    found = [vs.similar(voices, file, 3) for file in files]
    # By chance it would be two of the 15.
    assert sum(file.name[:4] in near.speaker for file, near in zip(files, found, strict=True)) >= 10
    assert found[0].own_distance > vs.similar(voices, "1001").own_distance


def test_a_file_is_heard_exactly_as_the_corpus_was(small, tmp_path):
    for file in set(small.glob("*/*")) - set(small.glob("*/p001.*")):
        file.unlink()
    vs.ingest(small, tmp_path / "work")
    for model in (None, tiny_onnx(tmp_path / "model.onnx")):
        near = vs.similar(tmp_path / "work", shutil.copy(small / "s0003/p001.wav", tmp_path), model=model)
        assert (near.attrs["by_model"], near.speaker[0]) == (bool(model), "s0003")
        assert near.distance[0] == pytest.approx(0, abs=1e-5)
        assert (near.pitch_difference[0], near.rate_difference[0]) == (0, 0)
        assert near.distance[1:].values == pytest.approx(
            vs.similar(tmp_path / "work", "s0003").distance.values, abs=1e-4
        )
        assert 0 < near.own_distance < 2


def test_what_is_no_voice_is_refused_with_the_cause(voices, tmp_path):
    soundfile.write(tmp_path / "quiet.wav", np.linspace(0, 0.1, 100), 16000)
    (tmp_path / "notes.wav").write_text("no audio")
    for voice, cause in {
        "agian": "neither a speaker nor a file. Did you mean again",
        tmp_path / "quiet.wav": "No speech was found",
        tmp_path / "notes.wav": "cannot be used",
    }.items():
        with pytest.raises(vs.InputError, match=cause):
            vs.similar(voices, voice)


@pytest.mark.slow
def test_the_command_prints_json(voices):
    printed = json.loads(cli("similar", voices, "1005", "-n", "2", "--json").stdout)
    assert printed["similar"][0]["speaker"] == "again"
