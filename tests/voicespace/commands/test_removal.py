"""`forget --speaker` leaves nothing of a person, and changes nothing for anyone else."""

import contextlib
import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import voicespace as vs
from tests.scanning import scan
from voicestore.errors import InputError
from voicestore.files import write_atomically


def frames_by_take(workspace):
    features = vs.open_result(workspace, "features")
    mfcc, spans = (
        features.mfcc.values,
        zip(features.frame_start.values, features.frame_count.values, strict=True),
    )
    names = features.utterance_speaker.values + "/" + features.utterance_name.values
    return {
        name: mfcc[start : start + count].tobytes() for name, (start, count) in zip(names, spans, strict=True)
    }


def stretch(frames):
    """Return two frames from the middle of the first take."""
    return np.ascontiguousarray(frames[60:62]).tobytes()


def assert_checksums(folder):
    listed = dict(line.split("  ")[::-1] for line in (folder / "SHA256SUMS").read_text().splitlines())
    files = [file for file in folder.rglob("[!.]*") if file.is_file() and file.name != "SHA256SUMS"]
    assert listed == {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


@pytest.fixture
def campaign(corpus, tmp_path):
    """Six synthetic speakers with labels and e-mail addresses, a split, and outputs."""
    ids = [f"s{k:04}" for k in range(1, 7)]
    for speaker in ids:
        shutil.copytree(corpus / speaker, tmp_path / "corpus" / speaker)
    table = pd.DataFrame(
        {
            "speaker": ids,
            "email": [f"{name}@example.org" for name in ["ann", "bob", "cyd", "dee", "eve", "fay"]],
        }
    )
    table.to_csv(tmp_path / "corpus/speakers.csv", index=False)
    workspace, out = tmp_path / "work/study", tmp_path / "work/out"
    vs.ingest(tmp_path / "corpus", workspace)
    vs.distances(workspace, metrics="voice")
    vs.split(workspace, panels={"train": 3, "test": 3}, output=out / "split.csv")
    vs.export(workspace, "split", output=out / "copy", copy=True)
    return tmp_path / "corpus", workspace, out


SHARES = {"train": 0.6, "test": 0.4}
NEEDLES = {"id": b"s0003", "email": b"cyd@example.org"}


@pytest.mark.slow
def test_nothing_of_a_speaker_is_left_after_every_command_on_real_speech(data, tmp_path):
    corpus, workspace, out = tmp_path / "corpus", tmp_path / "work/study", tmp_path / "work/out"
    ids = ["quentin", "rosalind", "zebedee", "ulrike", "vivienne", "wilhelmina", "xavier", "yolanda"]
    for number, speaker in enumerate(ids, 1001):
        (corpus / speaker).mkdir(parents=True)
        for file in (data / "crema-d/audio").glob(f"{number}_*"):
            shutil.copy(file, corpus / speaker / f"{file.name[5:8]}.flac")
    shutil.copy(data / "crema-d/prompts.tsv", corpus)
    emails = [f"person{k}@example.org" for k in range(8)]
    pd.DataFrame({"speaker": ids, "email": emails, "sex": list("mfmfmfmf")}).to_csv(
        corpus / "speakers.csv", index=False
    )
    features = vs.ingest(corpus, workspace)
    vs.check(workspace, output=out / "retakes.csv", min_snr=5)
    (tmp_path / "answers.csv").write_text(
        "action,path,note\nretake,zebedee/IEO.flac,\nkeep,ulrike/IEO.flac,like zebedee"
    )
    vs.decide(workspace, tmp_path / "answers.csv")
    vs.distances(workspace, metrics=["dtw", "voice"])
    vs.audit(workspace, output=out / "corrections.xlsx")
    vs.similar(workspace, "zebedee", 3)
    chosen = vs.select(workspace, 3, include=["zebedee"], random_lists=50, output=out / "chosen.csv")
    vs.split(workspace, panels=SHARES, output=out / "split.csv")
    for layout in ("jsonl", "kaldi", "lhotse"):
        vs.export(
            workspace,
            "split",
            output=out / "copy",
            format=layout,
            copy=True,
            audio_format="wav",
            columns=["email"],
        )
    vs.export(workspace, "selection", output=out / "listed", format="csv")
    with contextlib.suppress(InputError):
        vs.diagnose(workspace, pd.Series(np.arange(8.0), pd.Index(ids, name="speaker"), name="wer"))
    pair = {"source": "quentin", "target": "zebedee"}
    vs.train(workspace, **pair, components=2, hold_out=["IEO"], output=out / "model")
    vs.convert(out / "model", corpus / "quentin/IEO.flac", output=out / "converted")
    vs.evaluate(workspace, out / "converted", **pair)
    other = vs.train(workspace, source="quentin", target="rosalind", components=2)
    vs.report(workspace, output=out / "report.html", tables=out / "tables")
    first = np.flatnonzero(features.utterance_speaker.values == "zebedee")[0]
    needles = {
        "id": b"zebedee",
        "email": b"person2@example.org",
        "mfcc": stretch(features.mfcc[int(features.frame_start[first]) :].values),
        "world": stretch(vs.open_result(workspace, "world/zebedee").mcep.values),
        "model": vs.open_result(workspace, "model/quentin-zebedee")["mean"].values.tobytes()[:64],
    }
    found = scan([tmp_path / "work"], needles)
    assert found.keys() == needles.keys()
    frames, panels = frames_by_take(workspace), pd.read_csv(out / "split.csv")

    receipt = vs.forget(workspace, speaker=["zebedee"], yes=True)

    assert scan([tmp_path / "work"], needles) == {}
    assert not list(out.glob("report*")) + list(out.glob("converted/*"))
    assert_checksums(out / "copy")
    assert "by 7 speakers" in (out / "copy/README.md").read_text()
    assert receipt["remaining"][str(corpus / "zebedee/IEO.flac")] == "source audio"
    assert frames_by_take(workspace) == {name: each for name, each in frames.items() if "zebedee" not in name}
    assert vs.open_result(workspace, "model/quentin-rosalind").attrs["key"] == other.attrs["key"]

    vs.ingest(corpus, workspace)
    vs.takes(workspace)
    assert vs.open_result(workspace, "check").attrs["options"]["min_snr"] == 5
    vs.distances(workspace, metrics=["dtw", "voice"])
    vs.audit(workspace)
    again = vs.select(workspace, 3, random_lists=50)
    assert set(chosen.speaker[chosen.selected].values) - set(again.speaker[again.selected].values) == {
        "zebedee"
    }
    vs.split(workspace, panels=SHARES, output=out / "split.csv")
    now = pd.read_csv(out / "split.csv").set_index("speaker").panel
    assert now.to_dict() == panels.set_index("speaker").panel.drop("zebedee").to_dict()
    vs.report(workspace)
    assert scan([tmp_path / "work"], needles) == {}


@pytest.mark.slow
def test_a_speaker_is_listed_first_and_then_removed_under_all_their_ids(campaign, tmp_path):
    corpus, workspace, out = campaign
    (tmp_path / "merge.csv").write_text("action,speaker,to\nmerge,s0003,s0004")
    vs.ingest(corpus, workspace, corrections=tmp_path / "merge.csv")
    (out / "split.csv").write_text(edited := (out / "split.csv").read_text() + "my note\n")
    before = {file: file.read_bytes() for file in workspace.parent.rglob("*") if file.is_file()}
    plan = vs.forget(workspace, speaker=["S0004"])
    with pytest.raises(InputError, match="no speaker s9"):
        vs.forget(workspace, speaker=["s0004", "s9"], yes=True)
    assert all(file.read_bytes() == data for file, data in before.items())

    receipt = vs.forget(workspace, speaker=["S0004"], yes=True, output=tmp_path / "receipt.json")

    assert receipt == plan | {"removed": True} == json.loads((tmp_path / "receipt.json").read_text())
    assert receipt["speakers"] == ["s0003", "s0004"]
    assert (out / "split.csv").read_text() == edited
    assert {str(out / "split.csv"), str(corpus / "speakers.csv")} <= receipt["remaining"].keys()
    needles = NEEDLES | {"merged": b"s0004"}
    assert scan([workspace, out / "copy"], needles) == {}
    assert_checksums(out / "copy")
    # What is left is what a corpus without them gives, also for the labels.
    fresh = tmp_path / "fresh"
    vs.ingest(corpus, fresh, ignore=["s0003/*", "s0004/*"])
    for name in ("features", "measures", "labels"):
        ours, theirs = (
            vs.open_result(each, name).drop_vars("listed_row", errors="ignore") for each in (workspace, fresh)
        )
        xr.testing.assert_equal(ours, theirs)
    vs.ingest(corpus, workspace)
    assert scan([workspace], needles) == {}


@pytest.mark.slow
def test_a_removed_speaker_stays_out_under_a_new_name_and_with_new_takes(campaign, corpus):
    folder, workspace, _ = campaign
    vs.forget(workspace, speaker=["s0003"], yes=True)
    (folder / "s0003").rename(folder / "renamed")
    shutil.copy(corpus / "s0030/p001.wav", folder / "renamed/new.wav")
    assert "waiting" not in set(vs.status(workspace).state)
    assert vs.ingest(folder, workspace).sizes["speaker"] == 5
    for file in (folder / "renamed").glob("p*"):
        file.unlink()
    # Another speaker who gets the old id does not inherit the removal.
    (folder / "s0006").rename(folder / "s0003")
    assert vs.ingest(folder, workspace).speaker.values.tolist() == [
        "s0001",
        "s0002",
        "s0003",
        "s0004",
        "s0005",
    ]
    assert scan([workspace], {"id": b"renamed"}) == {}


@pytest.mark.slow
def test_the_split_is_exported_again_after_a_removal(campaign, tmp_path):
    _, workspace, _ = campaign
    before = vs.takes(workspace).groupby("speaker").panel.first()
    vs.forget(workspace, speaker=["s0003"], yes=True)
    vs.forget(workspace, "audit")  # Among five synthetic voices, it takes two for twins.
    vs.export(workspace, "split", output=tmp_path / "again", copy=True)
    vs.report(workspace)
    vs.ingest(tmp_path / "again", tmp_path / "received")
    after = vs.takes(tmp_path / "received").groupby("speaker").subset.first()
    assert after.to_dict() == before.drop("s0003").to_dict()
    assert scan([tmp_path / "again"], {"count": b"split of 5 speakers"})


@pytest.mark.slow
def test_a_speaker_whose_folder_was_deleted_first_is_removed(campaign):
    corpus, workspace, out = campaign
    shutil.rmtree(corpus / "s0003")
    vs.ingest(corpus, workspace)
    assert scan([workspace], NEEDLES).keys() == NEEDLES.keys()
    vs.forget(workspace, speaker=["s0003"], yes=True)
    assert scan([workspace, out], NEEDLES) == {}
    assert vs.forget(workspace, speaker=["s0003"], yes=True)["speakers"] == []


@pytest.mark.slow
def test_a_removal_that_is_killed_again_and_again_is_completed(campaign, monkeypatch):
    import sys

    _, workspace, out = campaign
    frames, budget = frames_by_take(workspace), [0]

    def failing(*args, **kwargs):
        write_atomically(*args, **kwargs)
        budget[0] -= 1
        if not budget[0]:
            raise KeyboardInterrupt

    for name, module in list(sys.modules.items()):
        if name.startswith("voicestore.") and hasattr(module, "write_atomically"):
            monkeypatch.setattr(module, "write_atomically", failing)
    for writes in [*range(1, 30), *range(30, 400, 10)]:
        budget[0] = writes
        with contextlib.suppress(KeyboardInterrupt):
            vs.forget(workspace, speaker=["s0003"], yes=True)
            break
    assert 30 < writes < 390
    assert scan([workspace, out], NEEDLES) == {}
    assert_checksums(out / "copy")
    assert frames_by_take(workspace) == {name: each for name, each in frames.items() if "s0003" not in name}
    assert (
        vs.status(workspace).set_index("name").state[["labels", "measures", "speakers"]].eq("current").all()
    )


@pytest.mark.slow
def test_the_users_own_matrix_and_vectors_are_kept_for_everyone_else(tmp_path):
    ids = [f"s{k:04}" for k in range(1, 9)]
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 4)), ids)
    matrix = pd.DataFrame(np.abs(np.subtract.outer(*[np.arange(8.0) ** 2] * 2)), ids, ids)
    vectors.rename_axis("speaker").to_csv(tmp_path / "vectors.csv")
    workspace = tmp_path / "study"
    vs.select(
        workspace,
        3,
        matrices={"own": matrix},
        embeddings=tmp_path / "vectors.csv",
        include=["s0003"],
        random_lists=20,
    )
    vs.forget(workspace, speaker=["s0003"], yes=True)
    assert scan([workspace], NEEDLES) == {}
    left = vs.open_result(workspace, "distances/own").distance.squeeze().to_pandas()
    assert np.array_equal(left, matrix.drop(index="s0003", columns="s0003"))
    assert vs.select(workspace, 3, random_lists=20).sizes["speaker"] == 7
    vs.select(workspace, 3, matrices={"own": matrix}, embeddings=tmp_path / "vectors.csv", random_lists=20)
    assert scan([workspace], NEEDLES) == {}
