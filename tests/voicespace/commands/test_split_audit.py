import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import voicespace as vs
from tests.support import cli
from voicespace import commands
from voicespace.identity.leaks import SplitUnits


def said(result):
    return commands.summariser("audit")(result)


def items(result, kind):
    return result.leak_item.values[result.leak_kind.values == kind].tolist()


@pytest.fixture
def crema_takes(data):
    """24 speakers, of whom the last 8 are for testing."""
    files = sorted((data / "crema-d/audio").glob("*.flac"))
    takes = pd.DataFrame(
        [(str(f), *f.name.split("_")[:2]) for f in files], columns=["path", "speaker", "prompt"]
    )
    takes = takes[takes.speaker <= "1024"].copy()
    return takes.assign(subset=np.where(takes.speaker > "1016", "test", "train"))


@pytest.mark.slow
def test_every_planted_leak_is_reported_unasked_with_the_share_that_it_touches(crema_takes, data, tmp_path):
    takes = crema_takes.copy()
    takes.loc[(takes.speaker == "1001") & (takes.prompt == "DFA"), "subset"] = "test"
    original = takes[takes.speaker == "1002"].iloc[0]
    copy = shutil.copy(original.path, tmp_path / "copied.flac")
    twin = [(str(f), "again", f.name.split("_")[1], "Test") for f in (data / "crema-d-again").glob("1005_*")]
    planted = pd.DataFrame([(str(copy), "1020", "extra", "test"), *twin], columns=takes.columns)
    pd.concat([takes, planted]).to_csv(tmp_path / "manifest.csv", index=False)
    vs.ingest(tmp_path / "manifest.csv", tmp_path / "work")

    audit = vs.audit(tmp_path / "work")
    assert items(audit, "speaker") == ["1001"]
    assert items(audit, "twin") == ["1005 = again"]
    (copied,) = items(audit, "copy")
    assert "copied.flac" in copied
    assert "1002_DFA" in copied
    assert len(items(audit, "text")) == 12
    size = np.sum(takes.subset == "test") + len(planted)
    assert audit.touched.sel(panel_name="test").values * size == pytest.approx([1, 6, 1, size - 1, 8])
    assert items(vs.open_result(tmp_path / "work", "audit"), "speaker") == ["1001"]
    assert "leaks" in cli("audit", tmp_path / "work", code=3).stdout.splitlines()[0]
    page = Path(vs.report(tmp_path / "work", audio=False)).read_text()
    assert "copied.flac" in page.partition('<section id="leaks">')[2].partition("</section>")[0]

    assert "leak_kind" not in vs.audit(tmp_path / "work", split="none")
    assert "leak_kind" not in vs.open_result(tmp_path / "work", "audit")


@pytest.mark.slow
def test_a_panel_of_one_sex_and_one_label_is_far_from_the_pool_and_a_random_one_is_not(
    crema_takes, data, tmp_path
):
    people = pd.read_csv(data / "crema-d/VideoDemographics.csv", dtype=str).set_index("ActorID")
    takes = crema_takes.drop(columns="subset").assign(sex=lambda t: t.speaker.map(people.Sex))
    takes["part"] = np.where(takes.sex == "Male", "test", "train")
    takes["fold"] = takes.speaker.astype(int) % 2
    takes["mood"] = np.where((takes.sex == "Male") & (takes.prompt < "J"), "sad", "calm")
    takes.to_csv(tmp_path / "manifest.csv", index=False)
    vs.ingest(tmp_path / "manifest.csv", tmp_path / "work")
    assert "leak_kind" not in vs.audit(tmp_path / "work")

    by_sex = vs.audit(tmp_path / "work", split="Part").sel(panel_name="test")
    women = np.mean(takes.drop_duplicates("speaker").sex == "Female")
    assert by_sex["skew"].sel(aspect="sex") == pytest.approx(women)
    assert by_sex.skew_chance.sel(aspect=["voices", "sex", "mood"]).values.tolist() == [0, 0, 0]
    assert by_sex.skew_chance.sel(aspect="prompt") > 0.05
    # The column is remembered.
    assert "in sex" in said(vs.audit(tmp_path / "work")).attention[0]
    by_fold = vs.audit(tmp_path / "work", split="fold")
    assert by_fold.panel_name.values.tolist() == ["0", "1"]
    assert not any("random split" in line for line in said(by_fold).attention)
    with pytest.raises(vs.InputError, match="Did you mean part"):
        vs.audit(tmp_path / "work", split="parts")


@pytest.mark.slow
@pytest.mark.parametrize("disjoint", [False, True])
def test_a_split_of_our_own_gets_no_finding_and_stays_current(workspace, disjoint):
    with pytest.raises(vs.InputError, match="voicespace split"):
        vs.audit(workspace, split="panel")
    vs.forget(workspace, "distances/dtw")
    vs.audit(workspace)
    vs.distances(workspace)
    vs.split(workspace, {"train": 28, "test": 8}, disjoint_prompts=disjoint)
    audit = vs.audit(workspace, split="panel")
    assert (audit.sizes["leak"], said(audit).status) == (0, 0)
    assert audit.touched.sel(overlap="text").values.tolist() == [0 if disjoint else 1] * 2
    assert not any("random split" in line for line in said(audit).attention)
    assert vs.open_result(workspace, "split").panel_size.sum() == 36


def test_a_random_split_is_as_far_as_sampling_without_replacement_predicts():
    rng = np.random.default_rng(0)
    voices, panel = rng.normal(size=(60, 5)), np.repeat([0, 1], [45, 15])
    squares = SplitUnits(panel, np.arange(60), voices, []).random_distances(1500, rng)[:, 0] ** 2
    expected = voices.var(axis=0, ddof=1).sum() * (1 / np.array([45, 15]) - 1 / 60)
    assert squares.mean(axis=0) == pytest.approx(expected, rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("renamed", ["part", "subset"])
def test_a_checked_column_that_is_gone_is_an_error_until_split_none(small, tmp_path, renamed):
    files = sorted(small.glob("*/*.wav"))
    takes = pd.DataFrame({"path": map(str, files), "speaker": [file.parent.name for file in files]})
    takes["fold"] = np.resize(["train", "test"], len(takes))
    vs.ingest(takes, tmp_path / "work")
    vs.audit(tmp_path / "work", split="fold")
    vs.ingest(takes.rename(columns={"fold": renamed}), tmp_path / "work")
    for _ in range(2):
        with pytest.raises(vs.InputError, match=r"split by fold, but .* --split none"):
            vs.audit(tmp_path / "work")
    assert "leak_kind" not in vs.audit(tmp_path / "work", split="none")
    assert ("leak_kind" in vs.audit(tmp_path / "work")) == (renamed == "subset")


@pytest.mark.parametrize(
    ("first", "second", "is_leak"),
    [
        ("fold1", "fold10", True),
        ("fold01", "fold02", True),
        ("fold_1", "fold_2", True),
        ("fold1_train", "fold1_test", True),
        ("cv-valid-train", "cv-valid-test", True),
        ("dev", "development", False),
        ("train-clean-100", "training", False),
    ],
)
def test_a_recording_in_two_listings_is_kept_twice_if_their_roles_differ(
    small, first, second, is_leak, caplog
):
    for unlisted in {*small.glob("*/p00[2-9].wav"), *small.glob("s0004/*")}:
        unlisted.unlink()
    for name, other in ((first, "s0001"), (second, "s0003")):
        (small / f"{name}.csv").write_text(f"path,speaker\n{other}/p001.wav,{other}\ns0002/p001.wav,s0002\n")
    assert vs.ingest(small, preview=True).sizes["utterance"] == 3 + is_leak
    assert ("more than one subset" in caplog.text) == is_leak
