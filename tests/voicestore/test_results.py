import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import voicespace as vs
from tests.support import assert_same_bits, flip_a_bit, snapshot
from voicestore.store import results
from voicestore.store.workspace import Workspace

DAMAGE = {"flipped": flip_a_bit, "deleted": Path.unlink, "emptied": lambda file: file.write_bytes(b"")}


@pytest.mark.slow
def test_plain_xarray_opens_every_store_and_every_variable_is_described(study, corpus):
    for name, path in vs.status(study)[["name", "path"]].values:
        plain, opened = xr.open_zarr(path).load(), vs.open_result(study, name)
        assert {"format_version", "voicespace_version", "options", "seed", "inputs"} <= plain.attrs.keys()
        for variable, values in plain.variables.items():
            assert {"long_name", "units"} <= values.attrs.keys(), variable
            stored = values.values.tolist()
            if variable == "audio_path":
                stored = [str(corpus / path) for path in stored]
            np.testing.assert_array_equal(stored, opened[variable].values.tolist())


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["distance/c/0/0/0", "distance/zarr.json", "speaker/c/0", "zarr.json"])
def test_a_damaged_result_is_refused_and_then_rebuilt(workspace, damage, file):
    before = vs.open_result(workspace, "distances/cv").load()
    DAMAGE[damage](Path(before.attrs["path"]) / file)
    with pytest.raises(vs.DamagedResult, match="Run the command that made it again"):
        Workspace.open(workspace).require("distances/cv")
    assert vs.status(workspace).set_index("name").state["distances/cv"] == "damaged"
    assert_same_bits(vs.open_result(workspace, "distances/cv"), before)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_after_opening_is_never_read_as_numbers(workspace, damage):
    features = vs.open_result(workspace, "features")
    DAMAGE[damage](Path(features.attrs["path"]) / "mfcc/c/1/0")
    with pytest.raises(vs.DamagedResult):
        features.mfcc.load()


def test_a_large_store_is_checked_as_its_chunks_are_used(workspace, corpus, monkeypatch):
    monkeypatch.setattr(results, "_CHECKED_WHOLE_BYTES", 0)
    before = vs.open_result(workspace, "features").load()
    flip_a_bit(Path(before.attrs["path"]) / "mfcc/c/1/0")
    with pytest.raises(vs.DamagedResult, match="fails its checksum"):
        vs.distances(workspace, metrics="gmm", seed=1)
    assert_same_bits(vs.ingest(corpus, workspace), before)


def test_a_later_format_is_refused(workspace):
    file = Path(vs.open_result(workspace, "selection").attrs["path"]) / "zarr.json"
    root = json.loads(file.read_text())
    del root["attributes"]["checksum"]
    root["attributes"]["format_version"] += 1
    root["attributes"]["checksum"] = results.digest(root)
    file.write_text(json.dumps(root))
    with pytest.raises(vs.InputError, match="written by a later voicespace"):
        vs.open_result(workspace, "selection")


def test_asking_again_computes_and_changes_nothing(workspace, corpus, caplog):
    before = snapshot(workspace / "results")
    with caplog.at_level("INFO"):
        vs.ingest(corpus, workspace)
        vs.distances(workspace)
        vs.select(workspace, 8, random_lists=2000)
    assert "task" not in caplog.text
    assert caplog.text.count("already computed") == 4 + 6 + 1
    assert snapshot(workspace / "results") == before


def test_correcting_the_speaker_table_outdates_the_selection_alone(workspace, corpus, tmp_path):
    (tmp_path / "t.csv").write_text((corpus / "speakers.csv").read_text().replace("R01", "North"))
    vs.ingest(corpus, workspace, speakers=tmp_path / "t.csv")
    states = vs.status(workspace)
    assert states[states.state != "current"][["name", "state"]].values.tolist() == [
        ["selection/8", "stale"],
        ["speakers", "superseded"],
    ]
    assert "North" in vs.open_result(workspace, "distances").region
    assert "the speaker table has changed" in vs.open_result(workspace, "selection").attrs["changes"][0]


@pytest.mark.slow
def test_changed_audio_outdates_all_that_came_from_it(small, tmp_path):
    vs.ingest(small, workspace := tmp_path / "w")
    before = vs.distances(workspace, metrics="gmm").load()
    shutil.copy(small / "s0001/p001.wav", small / "s0002/p001.wav")
    with pytest.raises(vs.StaleResult, match=r"a file has changed.*s0002/p001\.wav"):
        vs.open_result(workspace, "distances")
    vs.ingest(small, workspace)
    assert vs.status(workspace).set_index("name").note["distances/gmm"] == "the corpus has changed"
    vs.ingest(small, tmp_path / "fresh")
    after = vs.distances(workspace, metrics="gmm", refit=True)
    assert_same_bits(after, vs.distances(tmp_path / "fresh", metrics="gmm"))
    assert not after.distance.equals(before.distance)


def test_results_serve_without_the_audio(small, tmp_path):
    vs.ingest(small, tmp_path / "w")
    shutil.rmtree(small)
    assert vs.distances(tmp_path / "w").sizes["speaker"] == 4


def test_a_folder_of_other_files_is_no_workspace(small):
    before = snapshot(small)
    with pytest.raises(vs.InputError, match="holds other files"):
        vs.ingest(small, small / "s0001")
    assert snapshot(small) == before


def test_clean_removes_only_what_voicespace_wrote_and_no_longer_needs(workspace):
    old = Path(vs.open_result(workspace, "selection").attrs["path"])
    new = vs.select(workspace, 8, random_lists=100)
    (old / "notes.txt").write_text("mine")
    (workspace / "results/mine.zarr").mkdir()
    (workspace / "results/mine.zarr/zarr.json").write_text("mine")
    store = Workspace.open(workspace)
    held, abandoned = (store.draft(f"labels-{digit * 16}").part("a") for digit in "01")
    for part in (held, abandoned):
        part.save({"x": np.ones(1)})
    with store.lock(f"labels-{'0' * 16}"):
        assert vs.clean(workspace, dry_run=True).state.tolist() == ["superseded", "unfinished"]
        assert (old / "zarr.json").exists()
        vs.clean(workspace)
    assert [file.name for file in old.iterdir()] == ["notes.txt"]
    assert (workspace / "results/mine.zarr/zarr.json").exists()
    assert (held.is_done, abandoned.is_done) == (True, False)
    assert_same_bits(vs.open_result(workspace, "selection"), new)
