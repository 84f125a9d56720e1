"""Workspaces as each released format wrote them. Never write the archives again: they are what users have."""

import hashlib
import json
import shutil

import pandas as pd
import pytest
import soundfile

import voicespace as vs
from tests.support import ROOT


def fingerprint(variable):
    return hashlib.sha256(json.dumps([variable.dims, variable.values.tolist()]).encode()).hexdigest()[:16]


def unpacked(version, folder):
    shutil.unpack_archive(ROOT / f"tests/format-{version}.zip", folder)
    return folder / "workspace"


@pytest.mark.slow
@pytest.mark.parametrize(("version", "kinds"), [(1, 8), (2, 11), (3, 10), (4, 12)])
def test_every_variable_of_every_result_opens_as_it_was_written(version, kinds, tmp_path):
    stored = unpacked(version, tmp_path)
    expected = json.loads((stored.parent / "fingerprints.json").read_text())
    assert dict(vs.status(stored)[["name", "state"]].values) == dict.fromkeys(expected, "current")
    assert len({name.partition("/")[0] for name in expected}) == kinds
    for name, variables in expected.items():
        result = vs.open_result(stored, name)
        assert {variable: fingerprint(result[variable]) for variable in variables} == variables, name


@pytest.mark.slow
def test_work_can_go_on_from_format_1(tmp_path):
    stored = unpacked(1, tmp_path)
    assert vs.select(stored, 1, random_lists=10).sizes["metric"] == 4
    assert vs.report(stored, audio=False) == str(stored / "report.html")


@pytest.mark.slow
def test_work_can_go_on_from_format_2_and_its_decisions_hold(tmp_path):
    stored = unpacked(2, tmp_path)
    panels, wave = vs.open_result(stored, "split").panel, vs.open_result(stored, "selection/wave").selected
    assert vs.report(stored) == str(stored / "report.html")
    vs.export(stored, "split", output=tmp_path / "manifests")
    assert vs.select(stored, keep="wave", random_lists=10).selected.values.tolist() == wave.values.tolist()

    assert vs.ingest(tmp_path / "corpus", stored).sizes["utterance"] == 23
    vs.distances(stored)
    vs.audit(stored)
    assert vs.split(stored, {"train": 4, "test": 2}).panel.values.tolist() == panels.values.tolist()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_reading_an_earlier_workspace_shows_its_decisions_and_writes_none(version, tmp_path):
    stored = unpacked(version, tmp_path)
    log = vs.decisions(stored)
    selection = vs.open_result(stored, "selection")
    chosen = log.speaker[(log["name"] == selection.attrs["name"]) & (log.verdict == "selected")]
    assert chosen.tolist() == selection.speaker.values[selection.selected.values].tolist()
    assert not (stored / "decisions").exists()


@pytest.mark.slow
def test_the_decisions_of_format_3_enter_the_log_and_follow_their_audio(tmp_path):
    stored, corpus = unpacked(3, tmp_path), tmp_path / "corpus"
    before = vs.takes(stored).set_index("take")
    wave = vs.open_result(stored, "selection/wave").selected.to_series()
    chosen = set(before.index[before.speaker.map(wave)])
    # Every folder gets the next one's name, and a test speaker who had left returns under the first.
    for number in range(9, 0, -1):
        (corpus / f"s{number:04}").rename(corpus / f"s{number + 1:04}")
    (tmp_path / "departed").rename(corpus / "s0001")
    vs.ingest(corpus, stored)
    assert not (stored / "current/corrections.json").exists()
    vs.clean(stored)

    # The merge, the move, the drop and the panels, with one speaker excluded.
    after = vs.takes(stored).set_index("take")
    assert set(after.index) - set(before.index) == set(after.index[after.speaker == "s0001"])
    assert after.speaker[before.index].tolist() == [f"s{int(each[1:]) + 1:04}" for each in before.speaker]
    assert after.panel[before.index].equals(before.panel)
    # The overruled clipping and the overruled missing take, and a clipped take that was not overruled.
    found = vs.check(stored, output=tmp_path / "retakes.csv")
    assert found.overruled_speaker.values.tolist() == ["s0005", "s0007"]
    assert "s0006/p002.flac" in found.retake_file.values
    assert "retake" not in set(vs.decisions(stored).verdict)

    vs.distances(stored, metrics="voice")
    audit = vs.audit(stored)
    assert ("no", "merge", "s0009", "s0010") in zip(
        *(audit[f"row_{name}"].values for name in ("apply", "action", "speaker", "to")), strict=True
    )
    panels = vs.split(stored, {"train": "rest", "test": 3}).panel.to_series()
    assert (panels["s0001"], panels["s0006"]) == ("test", "")
    again = vs.select(stored, 3, name="wave", random_lists=10)
    assert set(after.index[after.speaker.map(again.selected.to_series())]) == chosen
    assert again.attrs["options"]["exclude"] == ["s0010"]


@pytest.mark.slow
def test_the_decisions_of_format_4_hold_after_every_result_is_renewed(tmp_path):
    stored = unpacked(4, tmp_path)
    before = pd.read_csv(tmp_path / "takes.csv", keep_default_na=False)
    log = vs.decisions(stored)
    wave = vs.open_result(stored, "selection/wave").selected.to_series()
    assert vs.report(stored) == str(stored / "report.html")

    vs.ingest(tmp_path / "corpus", stored)
    vs.check(stored, output=tmp_path / "retakes.csv")
    # The merge, the drop and the panels.
    assert vs.takes(stored)[before.columns].values.tolist() == before.values.tolist()
    # One clipped take was accepted, and a retake of the other was asked for.
    table = pd.read_csv(tmp_path / "retakes.csv", keep_default_na=False)
    clipped = table[table.reason.str.startswith("clipping")]
    assert dict(zip(clipped.speaker, clipped.retake, strict=True)) == {"s0004": "no", "s0005": "yes"}
    assert vs.open_result(stored, "selection/wave").selected.to_series().equals(wave)
    assert vs.decisions(stored).verdict.tolist() == log.verdict.tolist()


def test_a_model_of_format_2_converts_with_the_vocoder(tmp_path):
    model = vs.open_result(unpacked(2, tmp_path), "model")
    (said,) = vs.convert(model, tmp_path / "corpus/s0001/p004.flac", output=tmp_path / "said")
    assert soundfile.read(said)[0].std() > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_workspace_takes_arrivals(version, corpus, tmp_path):
    stored, recordings = unpacked(version, tmp_path), tmp_path / "corpus"
    before = vs.open_result(stored, "features").speaker.values.tolist()
    # The first archive has no audio.
    for speaker in [*(before if version == 1 else []), "s0030"]:
        shutil.copytree(corpus / speaker, recordings / speaker, ignore=shutil.ignore_patterns("*.TextGrid"))
    vs.ingest(recordings, stored)
    speakers = vs.speakers(stored)
    assert speakers.index.tolist() == [*before, "s0030"]
    assert speakers.bandwidth.notna().all()
