"""A split or selection outlasts changes to the corpus, and reading it decides nothing."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import soundfile

import voicespace as vs
from tests.support import cli


def exported(folder):
    rows = (
        json.loads(line) | {"panel": file.parent.name}
        for file in folder.rglob("manifest.jsonl")
        for line in file.read_text().splitlines()
    )
    return pd.DataFrame(rows)


@pytest.fixture
def project(corpus, tmp_path):
    voices, work = tmp_path / "voices", tmp_path / "work"
    for folder in corpus.glob("s000[1-8]"):
        shutil.copytree(folder, voices / folder.name, ignore=shutil.ignore_patterns("*.TextGrid"))
    vs.ingest(voices, work)
    vs.distances(work, metrics="voice")
    panels = vs.split(work, {"train": 5, "test": 3}).panel.to_series()
    return voices, work, panels


@pytest.mark.slow
def test_both_outlast_an_arrival_a_rename_and_the_loss_of_their_results(project, corpus, tmp_path, caplog):
    voices, work, panels = project
    other = vs.split(work, {"a": 4, "b": 4}, name="other").panel.to_series()
    selection = vs.select(work, 3, random_lists=10)
    first, *rest = selection.speaker.values[selection.selected.values]
    (voices / first).rename(voices / "renamed")
    shutil.copytree(corpus / "s0009", voices / first, ignore=shutil.ignore_patterns("*.TextGrid"))
    vs.ingest(voices, work)
    log = vs.decisions(work)
    expected, other = (each.rename({first: "renamed"}).to_dict() | {first: ""} for each in (panels, other))

    for round_ in ("stale", "lost"):
        takes, speakers = vs.takes(work), vs.speakers(work)
        assert (
            speakers.panel.to_dict()
            == vs.open_result(work, "split").to_dataframe().panel.to_dict()
            == expected
        )
        assert takes.panel.tolist() == takes.speaker.map(expected).tolist()
        assert speakers.panel_other.to_dict() == other
        assert takes.panel_other.tolist() == takes.speaker.map(other).tolist()
        vs.export(work, "split", output=tmp_path / round_)
        assert (
            exported(tmp_path / round_).groupby("speaker").panel.first().to_dict() | {first: ""} == expected
        )
        vs.export(work, "selection", output=tmp_path / f"{round_}-chosen")
        assert set(exported(tmp_path / f"{round_}-chosen").speaker) == {"renamed", *rest}
        assert f"{first} is now renamed" in vs.status(work).set_index("name").note["selection/3"]
        page = Path(vs.report(work, audio=False, tables=tmp_path / f"{round_}-tables")).read_text()
        assert all(words in page for words in ("Who is chosen (3)", "Who is in test (3)"))
        assert "Not shown" not in page
        for folder in [*work.glob("results/split-*"), *work.glob("results/selection-*")]:
            shutil.rmtree(folder)
    assert f"In no panel until you repeat the split: {first}" in caplog.text
    assert vs.decisions(work).equals(log)


@pytest.mark.slow
def test_a_copy_that_arrives_later_stays_out_of_the_other_panel(project, tmp_path):
    voices, work, panels = project
    tested, trained = (panels.index[panels == name][0] for name in ("test", "train"))
    samples, rate = soundfile.read(voices / tested / "p002.wav")
    soundfile.write(voices / trained / "quieter.wav", 0.5 * samples, rate)
    vs.ingest(voices, work)
    takes = vs.takes(work)
    assert takes.prompt[takes.panel == ""].tolist() == ["quieter"]
    written = vs.export(work, "split", output=tmp_path / "out")
    assert written.attrs["left_out"] == {"a recording that another panel has": 1}


@pytest.mark.slow
def test_long_ids_are_abbreviated_and_each_next_step_works_as_printed(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = [f"{k:x}" * 128 for k in range(12)]
    for name, folder in zip(ids, sorted(corpus.glob("s00*")), strict=False):
        shutil.copytree(folder, tmp_path / "voices" / name, ignore=shutil.ignore_patterns("*.TextGrid"))
    words = ["ingest", "voices", "my study"]
    for expected in ("split", "export"):
        words = shlex.split(cli(*words).stdout.partition("Next: voicespace ")[2])
        assert words[0] == expected
    assert cli(*words).stdout.startswith("Wrote")
    chosen = json.loads(cli("select", "my study", "-n", 2, "--json").stdout)["chosen"]
    said = cli("select", "my study", "-n", 2).stdout
    assert set(chosen) <= set(ids)
    assert all(f"{each[:12]}…" in said and each not in said for each in chosen)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["librispeech", "common-voice", "speech-commands"])
def test_a_published_corpus_needs_only_sizes_and_paths(data, tmp_path, name):
    work = tmp_path / "work"
    vs.ingest(data / name, work)
    vs.audit(work)
    vs.split(work, {"train": "rest", "test": 0.2})
    vs.export(work, "split", output=tmp_path / "out", copy=True)
    written, takes = exported(tmp_path / "out"), vs.takes(work)
    assert written.groupby("speaker").panel.nunique().max() == 1
    assert written.panel.value_counts().to_dict() == takes.panel[takes.panel != ""].value_counts().to_dict()
