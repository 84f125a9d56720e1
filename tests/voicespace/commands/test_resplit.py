"""A split that is run again, after the pool or the options have changed."""

import shutil

import numpy as np
import pandas as pd
import pytest

import voicespace as vs

RNG = np.random.default_rng(0)
IDS = [f"s{k:02}" for k in range(60)]
VOICES = pd.DataFrame(RNG.normal(size=(60, 5)), IDS)
TABLE = pd.DataFrame({"sex": RNG.choice(list("FM"), 60)}, IDS)
SIZES = {"train": "rest", "dev": 0.2, "test": 0.2}


@pytest.fixture
def split(tmp_path):
    def run(ids=IDS[:40], sizes=SIZES, table=TABLE, **options):
        result = vs.split(tmp_path / "work", sizes, embeddings=VOICES.loc[ids], speakers=table, **options)
        run.result = result
        return result.to_dataframe().panel

    return run


def test_only_arrivals_are_placed_and_they_restore_sizes_and_proportions(split):
    before = split(match="sex")
    key = split.result.attrs["key"]
    assert split(match="sex").equals(before)
    assert split.result.attrs["key"] == key
    after = split(IDS, match="sex")
    assert after[before.index].equals(before)
    assert split.result.is_arrival.values.tolist() == [False] * 40 + [True] * 20
    counts = pd.crosstab(after, TABLE.sex)
    assert counts.sum(axis=1).to_dict() == {"train": 36, "dev": 12, "test": 12}
    assert (abs(counts - np.outer(counts.sum(axis=1), counts.sum()) / 60) < 1).all(axis=None)
    assert (split(IDS, match="sex", afresh=True) != after).sum() > 10


@pytest.mark.slow
def test_someone_who_leaves_is_not_replaced_from_another_panel_and_returns_to_their_own(split, caplog):
    sizes = {"train": 30, "test": 10}
    before = split(sizes=sizes)
    staying = before.index.drop(before.index[before == "test"][:3])
    assert split(staying, sizes).equals(before[staying])
    assert "10 speakers in test (it has 7)" in caplog.text
    assert split(sizes=sizes).equals(before)


@pytest.mark.slow
def test_new_sizes_and_quotas_move_as_few_as_they_need_and_name_them(split, caplog):
    before = split()
    after = split(sizes={"train": "rest", "dev": 0.2, "test": 11})
    moved = before.index[before != after]
    assert (before[moved].tolist(), after[moved].tolist()) == (["train"] * 3, ["test"] * 3)
    assert all(f"{each} (train to test)" in caplog.text for each in moved)
    women = int(((after == "test") & (TABLE.sex[:40] == "F")).sum())
    last = split(sizes={"train": "rest", "dev": 0.2, "test": 11}, quotas={"test:sex": {"F": women + 2}})
    assert (last != after).sum() == 4


def test_a_person_found_in_two_panels_goes_to_the_one_that_is_held_out(split):
    sizes = {"train": 0.3, "dev": 0.3, "test": 0.4}
    before = split(sizes=sizes)
    train, dev, test = (before.index[before == name] for name in sizes)
    same = {train[0]: "a", test[0]: "a", train[1]: "b", dev[0]: "b", dev[1]: "c", "s40": "c"}
    after = split(IDS[:41], sizes, TABLE.assign(same_person=pd.Series(same)))
    assert after[[train[0], train[1], "s40"]].tolist() == ["test", "dev", "dev"]
    assert after.drop([train[0], train[1], "s40"]).equals(before.drop(train[:2]))


def test_an_exclusion_covers_the_person_and_holds_until_a_pin(split):
    table = TABLE.assign(same_person=pd.Series({"s01": "a", "s02": "a"}))
    split(table=table)
    for options in ({"exclude": ["s01"]}, {}):
        panel = split(table=table, **options)
        assert panel.index[panel == ""].tolist() == ["s01", "s02"]
    assert split(table=table, pin={"dev": ["s02"]})[["s01", "s02"]].tolist() == ["dev", "dev"]


def test_another_seed_makes_a_new_split_of_the_same_pool_and_is_remembered(split):
    first, second = split(), split(seed=1)
    assert (first != second).sum() > 10
    assert split().equals(second)
    assert split(IDS, seed=2)[second.index].equals(second)


def test_a_pin_takes_its_own_panel_from_a_splits_table(split, tmp_path):
    before = split(output=tmp_path / "panels.csv")
    after = split(IDS, pin={"test": str(tmp_path / "panels.csv")}, afresh=True)
    assert split.result.attrs["options"]["pin"]["test"] == before.index[before == "test"].tolist()
    assert set(after[before.index[before == "test"]]) == {"test"}
    with pytest.raises(vs.InputError, match=r"nobody in eval. Its panels are dev, test"):
        split(sizes={"eval": 20}, pin={"eval": str(tmp_path / "panels.csv")}, afresh=True)


def test_the_panels_outlast_the_loss_of_every_result(split, tmp_path):
    before = split(sizes={"train": 30, "test": 10})
    for folder in ("results", "current"):
        shutil.rmtree(tmp_path / "work" / folder)
    staying = before.index.drop(before.index[before == "test"][:3])
    assert split(staying, {"train": 30, "test": 10}).equals(before[staying])


def test_a_damaged_log_is_refused_and_left_alone(split, tmp_path):
    split()
    split(IDS[:50])
    first = tmp_path / "work/decisions/000000.parquet"
    first.write_bytes(first.read_bytes()[:-40])
    with pytest.raises(vs.InputError, match=r"000000.parquet is damaged.*backup"):
        split(IDS)
    first.unlink()
    with pytest.raises(vs.InputError, match=r"000000.parquet is missing"):
        split(IDS, afresh=True)


def test_all_new_panel_names_need_a_name_or_afresh(split):
    before = split()
    split(sizes=None, folds=2, name="beside")
    with pytest.raises(vs.InputError, match=r"train, dev, test.*--name.*--afresh"):
        split(sizes=None, folds=2)
    assert split().equals(before)
    assert set(split(sizes=None, folds=2, afresh=True)) == {"fold0", "fold1"}
