"""No command learns from, scores on or plays a take that `check` has set aside."""

import shutil

import numpy as np
import pytest

import voicespace as vs
from voicespace.commands import report

PAIR = {"source": "s0001", "target": "s0002"}


def ingest(folder):
    vs.ingest(folder / "corpus", folder / "study", pattern="{speaker}/{prompt}_*")
    return folder / "study"


@pytest.fixture
def unchecked(corpus, tmp_path):
    """Eight speakers. The first take of p001 by s0002 is a copy of s0003's p005, and it has a retake."""
    for file in corpus.glob("s000[1-8]/*.wav"):
        (folder := tmp_path / "corpus" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{file.stem}_first.wav")
    own = tmp_path / "corpus/s0002"
    (own / "p001_first.wav").rename(own / "p001_retake.wav")
    shutil.copy(corpus / "s0003/p005.wav", own / "p001_first.wav")
    return ingest(tmp_path)


def set_aside(study):
    """Run `check`, and return the row of the planted take."""
    vs.check(study)
    takes = vs.takes(study)
    (row,) = takes.index[~takes.used]
    assert takes.path[row].endswith("s0002/p001_first.wav")
    return row


@pytest.mark.slow
def test_train_learns_again_without_the_take_and_not_when_another_speaker_leaves(unchecked, tmp_path):
    pytest.importorskip("pyworld")
    before = vs.train(unchecked, **PAIR, components=2)
    key = vs.open_result(unchecked, "features").content_key.values[set_aside(unchecked)]
    after = vs.train(unchecked, **PAIR, components=2)
    assert key in before.learned_key.values
    assert key not in after.learned_key.values
    assert after.attrs["inputs"] == before.attrs["inputs"]

    shutil.rmtree(tmp_path / "corpus/s0008")
    set_aside(ingest(tmp_path))
    assert vs.train(unchecked, **PAIR, components=2).attrs["key"] == after.attrs["key"]


@pytest.mark.slow
def test_evaluate_scores_against_the_retake(unchecked, tmp_path):
    pytest.importorskip("pyworld")
    (perfect := tmp_path / "perfect").mkdir()
    shutil.copy(tmp_path / "corpus/s0002/p001_retake.wav", perfect / "p001.wav")
    assert vs.evaluate(unchecked, perfect, **PAIR).mcd.sel(system="converted").item() > 1
    set_aside(unchecked)
    scores = vs.evaluate(unchecked, perfect, **PAIR)
    assert scores.mcd.sel(system="converted").item() == 0
    assert scores.own_similarity.isnull().all()


@pytest.mark.slow
def test_results_are_those_of_a_corpus_without_the_take(unchecked, tmp_path):
    def results():
        return (
            vs.experiment(unchecked, **PAIR, splits=1, components=2, pairings="dtw").distortion.values,
            vs.similar(unchecked, "s0002").distance.values,
            vs.speakers(unchecked).to_numpy(),
            vs.audit(unchecked).voice_vector.values,
        )

    before = results()
    set_aside(unchecked)
    after = results()
    (tmp_path / "corpus/s0002/p001_first.wav").unlink()
    vs.check(ingest(tmp_path))
    for with_take, checked, without_take in zip(before, after, results(), strict=True):
        np.testing.assert_array_equal(checked, without_take)
        assert not np.array_equal(with_take, without_take)


@pytest.mark.slow
def test_audit_does_not_judge_the_take_but_finds_that_it_is_a_copy(unchecked):
    row = set_aside(unchecked)
    found = vs.audit(unchecked)
    assert row not in found.stray_utterance.values
    assert found.attrs["unjudged"]["is not in use"] == 1
    assert found.copy_utterance.values.tolist() == [row]
    assert found.copy_of_speaker.values.tolist() == ["s0003"]


@pytest.mark.slow
def test_the_report_does_not_play_the_take_as_a_speakers_voice(unchecked, tmp_path, monkeypatch):
    # The planted take is the speaker's only one.
    for file in set((own := tmp_path / "corpus/s0002").iterdir()) - {own / "p001_first.wav"}:
        file.unlink()
    set_aside(ingest(tmp_path))
    voices = {}
    monkeypatch.setattr(report, "render", lambda contents, folder: voices.update(contents.voices) or "")
    vs.report(unchecked)
    assert len(voices) == 7
    assert "s0002" not in voices


@pytest.mark.slow
def test_a_check_that_is_out_of_date_is_run_again_by_the_command_that_needs_it(unchecked, tmp_path, caplog):
    set_aside(unchecked)
    unused = vs.takes(unchecked).query("not used")["take"].tolist()
    shutil.rmtree(tmp_path / "corpus/s0008")
    ingest(tmp_path)
    assert vs.takes(unchecked).query("not used")["take"].tolist() == unused != []
    assert "Updating check" in caplog.text
