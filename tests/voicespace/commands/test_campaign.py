"""A list that is named, kept, paid for, and chosen for another population."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import voicespace as vs
from tests.support import cli, euclidean
from voicespace.choosing import attributes
from voicespace.engine.building import Recipe, build
from voicespace.reporting import select as summaries
from voicespace.reporting.split import split as split_summary
from voicestore.store import schema
from voicestore.store.workspace import Workspace

IDS = [f"{k:03}" for k in range(30)]
MATRIX = pd.DataFrame(euclidean(30), IDS, IDS)
TABLE = pd.DataFrame({"Sex": ["Female", "Male", "Male"] * 10, "cost": np.arange(30) % 7 + 1}, IDS)


def ids(result, name="selected"):
    return result.speaker.values[result[name].values].tolist()


def total(members):
    return MATRIX[list(members)].values.min(axis=1).sum()


def select(source, n=None, **options):
    return vs.select(source, n, random_lists=100, method="optimal", **options)


@pytest.fixture
def wave(tmp_path):
    """A workspace with the list wave-1, also written to wave-1.csv; and that list."""
    options = {"matrices": {"m": MATRIX}, "speakers": TABLE, "output": tmp_path / "wave-1.csv"}
    return tmp_path / "w", ids(select(tmp_path / "w", 6, name="wave-1", **options))


def test_named_lists_of_one_size_stand_side_by_side(wave):
    work, first = wave
    second = ids(select(work, 6, name="wave-2", exclude=first))
    assert [ids(vs.open_result(work, f"selection/wave-{k}")) for k in (1, 2)] == [first, second]


def test_two_dropouts_change_two_places_in_the_best_way(wave):
    work, first = wave
    kept = select(work, keep="wave-1", exclude=first[:2])
    newcomers = min(
        itertools.combinations(sorted(set(IDS) - set(first)), 2), key=lambda two: total([*first[2:], *two])
    )
    assert (ids(kept, "dropped"), ids(kept, "added")) == (first[:2], list(newcomers))
    fresh = select(work, 6, exclude=first[:2])
    assert kept.fresh_objective == fresh.objective
    answer = summaries.select(kept).answer
    assert answer[1] == f"In: {' '.join(newcomers)}. Out: {first[0]} {first[1]}. 4 stay."
    assert "against a fresh selection" in answer[2]


@pytest.mark.slow
def test_an_earlier_dropout_is_not_asked_again_unless_included(wave):
    work, first = wave
    (replacement,) = ids(select(work, keep="wave-1", exclude=first[:1], name="wave-2"), "added")
    assert first[0] not in ids(select(work, keep="wave-2", exclude=[replacement]))
    assert first[0] in ids(select(work, keep="wave-2", exclude=[replacement], include=first[:1]))


@pytest.mark.slow
@pytest.mark.parametrize("changes", [0, 1, 2])
def test_at_most_so_many_places_change_and_they_are_the_best(changes):
    before = IDS[:4]
    lists = (
        [*staying, *new]
        for staying in itertools.combinations(before, 4 - changes)
        for new in itertools.combinations(IDS, changes)
    )
    chosen = select(MATRIX, keep=before, max_changes=changes)
    assert chosen.added.sum() == changes
    assert chosen.objective == pytest.approx(min(map(total, lists)))


def test_a_new_rule_changes_only_what_it_must():
    men = IDS[1:18:3]
    chosen = select(MATRIX, keep=men, speakers=TABLE, match="Sex")
    assert TABLE.Sex[ids(chosen, "added")].tolist() == ["Female", "Female"]
    with pytest.raises(vs.InputError, match="need 2 of the kept selection"):
        select(MATRIX, keep=men, speakers=TABLE, match="Sex", max_changes=1)
    assert set(ids(select(MATRIX, 8, keep=men))) > set(men) > set(ids(select(MATRIX, 4, keep=men)))


def test_a_kept_speaker_who_has_left_the_pool_is_replaced_and_named():
    chosen = select(MATRIX.iloc[1:, 1:], keep=select(MATRIX, 3, include=["000"]))
    assert (chosen.selected.sum(), chosen.added.sum()) == (3, 1)
    assert "Out: 000." in summaries.select(chosen).answer[1]


@pytest.mark.slow
def test_a_list_is_kept_from_its_table_as_a_spreadsheet_saves_it(wave, tmp_path):
    work, first = wave
    table = pd.read_csv(tmp_path / "wave-1.csv", dtype={"speaker": str})
    table.to_excel(tmp_path / "list.xlsx", index=False)
    german = table.assign(selected=np.where(table.selected, "WAHR", "FALSCH"), Notiz="ü")
    german.to_csv(tmp_path / "german.csv", sep=";", encoding="cp1252", index=False)
    for file in ("wave-1.csv", "list.xlsx", "german.csv"):
        assert ids(select(work, keep=tmp_path / file, exclude=first[:1]), "dropped") == first[:1]


@pytest.mark.parametrize(
    "text", ["001\n002\n", "001, 002", "speaker\r\n001\r\n002\r\n", "Name,Actor\nAnn Lee,001\nBo,002\n"]
)
def test_a_file_of_ids_serves_to_include_and_exclude(text, tmp_path):
    (tmp_path / "ids.txt").write_text(text)
    assert ids(select(MATRIX, 2, include=tmp_path / "ids.txt")) == ["001", "002"]
    assert set(IDS) - set(ids(select(MATRIX, 28, exclude=tmp_path / "ids.txt"))) == {"001", "002"}


def test_a_mistyped_id_in_a_file_is_an_error_even_on_its_first_line(tmp_path):
    (tmp_path / "ids.txt").write_text("0001\n002\n")
    with pytest.raises(vs.InputError, match="0001 is unknown"):
        select(MATRIX, 2, exclude=tmp_path / "ids.txt")


def test_a_budget_may_buy_fewer_and_better_speakers_than_it_could():
    points = np.r_[np.zeros(40), np.full(20, 10.0)] + np.linspace(0, 0.1, 60)
    fees = np.where(points < 5, 1, 17)
    chosen = select(np.abs(points[:, None] - points), cost=fees, budget=30)
    assert (chosen.selected.sum(), chosen.selected[40:].sum(), chosen.total_cost) == (14, 1, 30)


def test_a_column_may_have_the_name_of_a_stored_variable():
    table = TABLE.assign(rank=TABLE.cost, panel=TABLE.Sex)
    assert select(MATRIX, 3, speakers=table, cost="rank", budget=3).total_cost == 3
    assert vs.split(MATRIX, {"a": 3}, speakers=table, match="panel").panel_.values.tolist() == list(TABLE.Sex)


@pytest.fixture(scope="module")
def corpora():
    """B is like A, but for its last three speakers, who are far from everyone."""
    points = np.random.default_rng(0).normal(size=(40, 2))
    points[:20] = points[20:] + 0.05
    points[37:] += 20
    return cdist(points, points), pd.DataFrame({"corpus": list("A" * 20 + "B" * 20)})


def test_a_corpus_is_set_beside_a_populations_own_speakers(corpora):
    matrix, table = corpora
    chosen = select(matrix, 3, speakers=table, population="corpus=B", candidates={"corpus": "A"})
    lists = lambda speakers: map(list, itertools.combinations(speakers, 3))  # noqa: E731
    assert chosen.objective == pytest.approx(
        min(matrix[20:, each].min(axis=1).sum() for each in lists(range(20)))
    )
    own = np.array([matrix[20:, each].min(axis=1).sum() for each in lists(range(20, 40))])
    usual = matrix[20:, 20:].sum() / (20 * 19)
    assert chosen.own_coverage == pytest.approx(100 * (1 - own.min() / 20 / usual))
    assert chosen.own_random_coverage == pytest.approx(100 * (1 - own.mean() / 17 / usual))


def test_the_voices_that_a_corpus_leaves_out_are_named_and_are_the_ones_to_add(corpora):
    matrix, table = corpora
    whole = select(matrix, speakers=table, population="corpus=B", candidates="corpus=A")
    assert np.flatnonzero(whole.selected).tolist() == list(range(20))
    assert ids(whole, "left_out") == ["37", "38", "39"]
    more = select(matrix, 21, speakers=table, population="corpus=B", include="corpus=A")
    assert ids(more)[-1] in ("37", "38", "39")


def flag_twins(work, *pairs):
    first, second = zip(*pairs, strict=True)
    audit = schema.dataset(
        "audit",
        twin_speaker=first,
        twin_other=second,
        twin_flagged=[True] * len(pairs),
        copy_utterance=[],
        copy_of_utterance=[],
        copy_flagged=[],
    )
    build(Workspace.open(work), Recipe("audit", 1, {"pairs": pairs}), lambda job: audit)


def test_twins_are_chosen_once_and_stay_in_one_panel(wave):
    work, first = wave
    panel = vs.split(work, {"train": 18, "dev": 6, "test": 6}).panel.to_series()
    parted = [panel.index[(panel == name) & ~panel.index.isin(first)][0] for name in ("train", "dev", "test")]
    flag_twins(work, first[:2], parted[:2], parted[1:])
    assert "audit has changed" in vs.open_result(work, "split").attrs["changes"][0]
    # A suspicion moves nobody until the split is repeated.
    assert vs.speakers(work).panel[parted].tolist() == ["train", "dev", "test"]

    chosen = select(work, keep="wave-1")
    assert len(set(ids(chosen)) & set(first[:2])) == 1
    assert f"{first[0]} = {first[1]}" in summaries.select(chosen).attention[0]
    for seed in range(3):
        result = vs.split(work, {"train": 18, "dev": 6, "test": 6}, match="Sex", seed=seed)
        assert [len(set(result.panel.sel(speaker=each).values)) for each in (first[:2], parted)] == [1, 1]
    assert "Kept together" in split_summary(result).attention[0]
    pinned = vs.split(work, {"train": 24, "test": 6}, pin={"test": parted[:1]})
    assert set(pinned.panel.sel(speaker=parted).values) == {"test"}


@pytest.mark.slow
def test_on_crema_each_answer_comes_first_and_fits_a_screen(crema, tmp_path):
    work = shutil.copytree(crema, tmp_path / "w")
    for arguments, first_word in (
        (["select", work, "-n", 18, "--match", "Sex", "--name", "one"], "Chosen"),
        (["select", work, "--keep", "one", "--cost", "Age", "--budget", 500], "Chosen"),
        (
            ["split", work, "train=67", "dev=12", "test=12", "--match", "Sex", "Age", "--disjoint-prompts"],
            "Split",
        ),
        (["export", work, "split", "--format", "kaldi", "--output", tmp_path / "out"], "Wrote"),
    ):
        done = cli(*arguments)
        assert done.stdout.startswith(first_word)
        assert len((done.stdout + done.stderr).splitlines()) <= 25


def test_a_further_table_may_say_who_is_one_person(wave):
    work, first = wave
    chosen = select(work, 6, speakers=pd.DataFrame({"same_person": "Ann"}, first[:2]))
    assert len(set(ids(chosen)) & set(first[:2])) == 1
    assert vs.status(work).set_index("name").state["selection/wave-1"] == "stale"


@pytest.mark.slow
def test_a_dropouts_twin_is_neither_their_reserve_nor_their_replacement(wave):
    work, first = wave
    twin = vs.open_result(work, "selection").reserve.sel(speaker=first[0]).values[0]
    flag_twins(work, (first[0], twin))
    again = select(work, keep="wave-1", name="wave-2")
    assert twin not in again.reserve.values
    later = select(work, keep="wave-2", exclude=first[:1], name="wave-3")
    assert twin not in [*ids(later), *later.reserve.values.flat]
    assert twin not in ids(select(work, 28, keep="wave-3"))
    assert twin in ids(select(work, keep="wave-3", include=[twin]))


@pytest.mark.slow
@pytest.mark.parametrize("handle", ["one", "one.csv"])
def test_a_kept_list_keeps_its_goal_and_rules_until_they_are_changed(wave, handle, monkeypatch):
    work, _ = wave
    monkeypatch.chdir(work.parent)
    rules = {"goal": "worst", "quotas": {"Sex": {"Female": (5, None)}}, "cost": "cost", "budget": 15}
    first = ids(select(work, 6, name="one", output="one.csv", **rules))
    woman = next(speaker for speaker in first if TABLE.Sex[speaker] == "Female")
    later = select(work, keep=handle, exclude=[woman], max_changes=6, name="two")
    assert later.selected.sum() == 6
    assert (TABLE.Sex[ids(later)] == "Female").sum() >= 5
    assert TABLE.cost[ids(later)].sum() <= 15
    assert later.objective == pytest.approx(MATRIX[ids(later)].values.min(axis=1).max())
    changed = select(work, keep="two", quotas={"sex": {"female": 2}}, name="three")
    assert (TABLE.Sex[ids(changed)] == "Female").sum() == 2
    assert TABLE.cost[ids(changed)].sum() <= 15
    free = select(work, keep="two", max_changes=6, reset=True)
    assert ids(free) == ids(select(work, 6, exclude=[woman]))


def test_rules_that_are_given_twice_both_hold():
    assert attributes.quotas(["sex=F:4-", "sex=F:0-5", "sex=M:2"]) == {"sex": {"F": (4, 5), "M": (2, 2)}}
    with pytest.raises(vs.InputError, match="at least 4 and at most 3"):
        attributes.quotas(["sex=F:4-", "sex=F:3"])
    chosen = select(MATRIX, 6, speakers=TABLE, match=attributes.match(["cost=3", "Cost=6", "cost"]))
    assert chosen.group_value.values[-3:].tolist() == ["1..2", "3..5", "6..7"]


@pytest.mark.slow
def test_a_further_table_adds_its_columns_and_outdates_only_what_used_them(wave, tmp_path):
    work, _ = wave
    vs.split(work, {"train": 24, "test": 6}, match="Sex")
    errors = TABLE[["Sex"]].assign(error=np.arange(30) + 1.0).rename_axis("speaker")
    errors.to_csv(tmp_path / "errors.csv")
    hard = select(work, 4, speakers=tmp_path / "errors.csv", weight="error", name="hard")
    assert hard.attrs["speaker_columns"] == ["Sex", "cost", "error"]
    assert select(work, 6, name="wave-1").error.values.tolist() == errors.error.tolist()

    def stale():
        return set(vs.status(work).query("state == 'stale'").name)

    assert not stale()
    errors.assign(error=1.0).to_csv(tmp_path / "errors.csv")
    assert stale() == {"speakers/error", "selection/hard"}
    mended = select(work, 4, speakers=pd.DataFrame({"sex": ["Male"]}, ["000"]))
    assert mended.Sex.values.tolist() == ["Male", *TABLE.Sex[1:]]
    assert stale() == {"speakers/error", "selection/hard", "split"}


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Anna Maria\n", ["Anna Maria"]),
        ("anna  maria, Bert", ["Anna Maria", "Bert"]),
        ("Anna\nMaria\n", ["Anna", "Maria"]),
        ("Maria, Anna\r\nBert\r\n", ["Bert", "Maria, Anna"]),
        ("Anna Bert", ["Anna", "Bert"]),
    ],
)
def test_an_id_in_a_file_may_hold_a_space_or_a_comma(text, meant, tmp_path, caplog):
    names = ["Anna", "Anna Maria", "Bert", "Maria", "Maria, Anna"]
    (tmp_path / "ids.txt").write_text(text)
    chosen = select(pd.DataFrame(euclidean(5), names, names), len(meant), include=tmp_path / "ids.txt")
    assert ids(chosen) == meant
    assert ("each word is read as an id" in caplog.text) == (text == "Anna Bert")
