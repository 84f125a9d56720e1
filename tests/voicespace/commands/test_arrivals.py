"""A workspace grows, shrinks and moves, and computes only what is new."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import voicespace as vs
from tests.support import assert_same_bits, flip_a_bit, snapshot
from voicespace.acoustics import alignment
from voicespace.commands.ingest import audio as analysis
from voicespace.commands.ingest import labels as given_labels
from voicespace.data.listing import Sources


@pytest.fixture
def project(corpus, tmp_path):
    """Four labelled speakers and their table, ingested."""
    for name in ("s0002", "s0004", "s0006", "s0008"):
        shutil.copytree(corpus / name, tmp_path / "project/audio" / name)
    shutil.copy(corpus / "speakers.csv", tmp_path / "project/audio")
    vs.ingest(tmp_path / "project/audio", tmp_path / "project/study")
    return tmp_path / "project"


@pytest.fixture
def work(monkeypatch):
    """Counts the utterances analysed, the label files read and the takes that labels are carried to."""
    counts = dict.fromkeys(("cepstra", "read_labels", "match_donor"), 0)

    def counted(name, real):
        def call(*args, **options):
            counts[name] += 1
            return real(*args, **options)

        return call

    for module, name in zip((analysis, given_labels, alignment), counts, strict=True):
        monkeypatch.setattr(module, name, counted(name, getattr(module, name)))

    def since_last_asked():
        found = tuple(counts.values())
        counts.update(dict.fromkeys(counts, 0))
        return found

    return since_last_asked


def states(workspace):
    rows = vs.status(workspace)
    return {row.name: (row.state, row.note) for row in rows.itertuples() if row.state != "superseded"}


def assert_as_if_new(project):
    shutil.rmtree(project / "new", ignore_errors=True)
    vs.ingest(project / "audio", project / "new")
    for name in ("features", "labels"):
        grown, new = (vs.open_result(project / folder, name) for folder in ("study", "new"))
        assert grown.attrs["key"] == new.attrs["key"]
        assert_same_bits(grown, new)


@pytest.mark.slow
@pytest.mark.parametrize("arrival", ["s0001", "s0005", "s0009"])
def test_an_arrival_costs_its_own_takes_wherever_it_sorts(project, corpus, work, arrival):
    shutil.copytree(corpus / arrival, project / "audio" / arrival)
    takes = len(list((corpus / arrival).glob("*.wav")))
    state, note = states(project / "study")["features"]
    assert state == "waiting"
    assert note.startswith(f"1 new speakers ({arrival}); {takes} new recordings")
    assert states(project / "study")["labels"][0] == "waiting"
    vs.ingest(project / "audio", project / "study")
    assert work() == (takes, takes, 0)
    assert {state for state, _ in states(project / "study").values()} == {"current"}
    assert_as_if_new(project)


@pytest.mark.slow
def test_a_departure_and_a_new_name_cost_no_analysis(project, work):
    shutil.rmtree(project / "audio/s0004")
    assert "recordings gone" in states(project / "study")["features"][1]
    (project / "audio/s0008").rename(project / "audio/s0001")
    vs.ingest(project / "audio", project / "study")
    assert work()[0] == 0
    assert_as_if_new(project)


@pytest.mark.slow
def test_carried_labels_are_kept_until_their_donors_change(project, corpus, work):
    for file in (project / "audio").glob("s000[468]/*.TextGrid"):
        file.unlink()
    assert "label files gone" in states(project / "study")["features"][1]
    vs.ingest(project / "audio", project / "study")
    assert work() == (0, 0, 2 * 18)
    shutil.copytree(corpus / "s0003", project / "audio/s0003", ignore=shutil.ignore_patterns("*.TextGrid"))
    vs.ingest(project / "audio", project / "study")
    assert work() == (6, 0, 2 * 6)
    assert_as_if_new(project)
    work()
    shutil.copy(corpus / "s0004/p001.TextGrid", project / "audio/s0004")
    vs.ingest(project / "audio", project / "study")
    assert work() == (0, 1, 2 * 3)
    assert_as_if_new(project)


@pytest.mark.slow
def test_a_problem_with_labels_is_still_reported_after_an_update(project, corpus):
    (project / "audio/s0004/p002.TextGrid").write_text("not one")
    vs.ingest(project / "audio", project / "study")
    shutil.copytree(corpus / "s0001", project / "audio/s0001")
    vs.ingest(project / "audio", project / "study")
    labels = vs.open_result(project / "study", "labels")
    assert labels.problem_path.item() == str(project / "audio/s0004/p002.wav")
    assert_as_if_new(project)


@pytest.mark.slow
def test_stress_marks_count_again_when_other_phones_arrive(small, tmp_path):
    (small / "s0001/p001.lab").write_text("0 5000000 AA1\n5000000 9000000 AA2\n")
    vs.ingest(small, tmp_path / "w")
    assert vs.open_result(tmp_path / "w", "labels").phone_name.values.tolist() == ["AA"]
    (small / "s0002/p001.lab").write_text("0 5000000 a\n5000000 9000000 i\n")
    vs.ingest(small, tmp_path / "w")
    assert vs.open_result(tmp_path / "w", "labels").phone_name.values.tolist() == ["AA1", "AA2", "a", "i"]


@pytest.mark.slow
def test_audio_replaced_with_its_size_and_time_kept_is_noticed(project, work):
    file = project / "audio/s0004/p001.wav"
    before, (samples, rate) = file.stat(), soundfile.read(file, dtype="int16")
    soundfile.write(file, samples[::-1], rate)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert states(project / "study")["features"][0] == "stale"
    vs.ingest(project / "audio", project / "study")
    assert work()[0] == 1
    assert_as_if_new(project)


@pytest.mark.parametrize(
    ("file", "result"), [("speakers.csv", "speakers"), ("s0002/p001.TextGrid", "labels")]
)
def test_an_edited_table_or_label_outdates_its_own_result_alone(project, file, result):
    (project / "audio" / file).touch()
    assert states(project / "study")[result][0] == "current"
    with (project / "audio" / file).open("a") as edited:
        edited.write("\n")
    behind = {name: note for name, (state, note) in states(project / "study").items() if state != "current"}
    assert list(behind) == [result]
    assert file in behind[result]


@pytest.mark.slow
def test_a_damaged_earlier_result_is_not_built_upon(project, corpus):
    flip_a_bit(Path(vs.open_result(project / "study", "features").attrs["path"]) / "mfcc/c/0/0")
    shutil.copytree(corpus / "s0009", project / "audio/s0009")
    vs.ingest(project / "audio", project / "study")
    assert_as_if_new(project)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["copied", "moved", "workspace alone", "without audio", "corpus elsewhere"])
def test_a_project_stays_current_wherever_it_goes(project, tmp_path, work, how):
    vs.distances(project / "study", metrics="gmm")
    vs.select(project / "study", 2, random_lists=100)
    audio, study = tmp_path / "far/away/audio", tmp_path / "far/away/study"
    shutil.copytree(project, study.parent, copy_function=shutil.copy)
    if how == "workspace alone":
        shutil.rmtree(audio)
        audio = project / "audio"
    elif how != "copied":
        shutil.rmtree(project)
    if how in ("without audio", "corpus elsewhere"):
        audio = audio.rename(tmp_path / "elsewhere")
    before = snapshot(study / "results")
    assert {state for state, _ in states(study).values()} == {"current"}
    if how == "corpus elsewhere":
        vs.ingest(audio, study)
    if how != "without audio":
        assert vs.open_result(study, "features").audio_path.values[0] == str(audio / "s0002/p001.wav")
        vs.ingest(audio, study)
    vs.distances(study, metrics="gmm")
    vs.select(study, 2, random_lists=100)
    assert work() == (0, 0, 0)
    assert snapshot(study / "results") == before
    assert not any(str(tmp_path).encode() in data for data in before.values())


def test_a_copy_watches_its_own_files_and_not_the_originals(project, tmp_path):
    shutil.copytree(project, tmp_path / "copy")
    soundfile.write(tmp_path / "copy/audio/s0002/p001.wav", np.ones(800), 8000)
    assert states(tmp_path / "copy/study")["features"][0] == "stale"
    assert states(project / "study")["features"][0] == "current"


def test_a_workspace_inside_its_corpus_is_no_part_of_it(small):
    before = vs.ingest(small, small / "study")
    (small / "study/clips").mkdir()
    shutil.copy(small / "s0001/p001.wav", small / "study/clips")
    assert vs.ingest(small, small / "study").attrs["key"] == before.attrs["key"]


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_copy_that_has_lost_its_first_speaker_points_at_its_own_audio(project, tmp_path, saved_again):
    shutil.copytree(project, tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy/audio/s0002")
    if saved_again:
        vs.status(tmp_path / "copy/study")
    assert vs.takes(tmp_path / "copy/study").path.str.startswith(str(tmp_path / "copy")).all()
    assert "6 recordings gone" in states(tmp_path / "copy/study")["features"][1]


def test_status_lists_the_corpus_again_only_once_a_file_has_come(project, monkeypatch):
    listings, read = [], Sources.read
    monkeypatch.setattr(Sources, "read", lambda sources: listings.append(1) or read(sources))
    (project / "audio/later").mkdir()
    assert {state for state, _ in states(project / "study").values()} == {"current"}
    assert not listings
    shutil.copy(project / "audio/s0002/p001.wav", project / "audio/later")
    assert states(project / "study")["features"][1].startswith("1 new speakers (later)")


@pytest.mark.parametrize("how", ["forgotten", "interrupted"])
def test_status_sees_label_files_that_the_workspace_does_not_hold(project, monkeypatch, how):
    def interrupt(*_):
        raise KeyboardInterrupt

    if how == "forgotten":
        vs.forget(study := project / "study", "labels")
    else:
        monkeypatch.setattr("voicespace.commands.ingest.labels.Labelling.result", interrupt)
        with pytest.raises(KeyboardInterrupt):
            vs.ingest(project / "audio", study := project / "other")
    state, note = states(study)["features"]
    assert state == "waiting"
    assert "new tables or label files" in note


@pytest.mark.slow
def test_an_arrival_at_the_end_leaves_the_earlier_chunks_of_labels_as_they_are(project, corpus):
    def first_chunk():
        return (Path(vs.open_result(project / "study", "labels").attrs["path"]) / "phone/c/0").stat().st_ino

    shutil.copytree(corpus / "s0009", project / "audio/s0009")
    vs.ingest(project / "audio", project / "study")
    before = first_chunk()
    shutil.copytree(corpus / "s0010", project / "audio/s0010", ignore=shutil.ignore_patterns("*.TextGrid"))
    vs.ingest(project / "audio", project / "study")
    assert first_chunk() == before
    assert_as_if_new(project)
