"""Splits that look at the takes: labels, folds and lengths."""

import copy
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import sklearn
import soundfile as sf
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, cross_val_predict, cross_validate

import voicespace as vs
from voicespace.commands import summariser
from voicespace.data.panels import classes, text_keys


@pytest.fixture(scope="module")
def uneven(once, corpus):
    """36 speakers with 1 to 6 takes each. Only four of them have read p006."""

    def fill(folder):
        rng = np.random.default_rng(0)
        rows = [
            (str(corpus / f"s{k:04}/p00{p}.wav"), f"s{k:04}", f"p00{p}")
            for k in range(1, 37)
            for p in [*rng.permutation(5)[: rng.integers(1, 6)] + 1, *[6] * (k % 9 == 0)]
        ]
        folder.mkdir()
        pd.DataFrame(rows, columns=["path", "speaker", "prompt"]).to_csv(folder / "manifest.csv", index=False)
        vs.ingest(folder / "manifest.csv", folder / "study")
        vs.distances(folder / "study", metrics=["voice"])

    return once("uneven", fill) / "study"


def worst_share(labels, tests):
    shares = pd.DataFrame([labels.iloc[test].value_counts(normalize=True) for test in tests]).fillna(0)
    return (shares / labels.value_counts(normalize=True) - 1).abs().max(axis=None)


@pytest.mark.slow
def test_folds_serve_scikit_learn_and_are_better_balanced_than_its_own(uneven, tmp_path):
    # Other tests store splits in `uneven`, whose held-out panels Folds would leave out.
    study = shutil.copytree(uneven, tmp_path / "study", ignore=shutil.ignore_patterns("split*"))
    takes, folds = vs.takes(study), vs.Folds(study, 4, balance=["prompt"])
    x = takes[["duration"]]
    predicted = cross_val_predict(DummyClassifier(), x, takes.prompt, groups=takes.speaker, cv=folds)
    assert len(predicted) == len(takes)
    for train, test in folds.split(takes):
        assert set(takes.speaker[train]).isdisjoint(takes.speaker[test])
        assert (takes.speaker[test].nunique(), takes.prompt[test].nunique()) == (9, 6)
    ours, theirs = (
        worst_share(takes.prompt, [test for _, test in cv.split(takes, takes.prompt, takes.speaker)])
        for cv in (folds, StratifiedGroupKFold(4))
    )
    assert ours < theirs


@pytest.mark.slow
def test_match_balances_takes_and_accepts_their_columns(uneven, tmp_path):
    listing = pd.read_csv(uneven.parent / "manifest.csv")
    listing["site"] = np.where(listing.speaker.str[1:].astype(int) % 3, "north", "south")
    listing["mood"] = np.where(listing.prompt < "p003", "calm", "sad")
    listing.to_csv(tmp_path / "takes.csv", index=False)
    vs.ingest(tmp_path / "takes.csv", study := tmp_path / "study")
    vs.distances(study, metrics=["voice"])
    result = vs.split(study, {"train": "rest", "test": 9}, match=["site", "mood"])
    takes = vs.takes(study)
    assert takes[takes.panel == "test"].groupby("site").speaker.nunique().tolist() == [6, 3]
    lines = set()
    for name in ("site", "mood"):
        shares = pd.crosstab(takes.panel, takes[name], normalize="index")
        overall = takes[name].value_counts(normalize=True)
        for (panel, value), error in (shares - overall).abs().stack().items():
            assert error < 0.03
            text = f"{name}={value} is {shares[value][panel]:.1%} of the takes in {panel}"
            lines.add((round(error, 9), f"Largest imbalance: {text} and {overall[value]:.1%} in the corpus."))
    answer = list(map(str, summariser("split")(result).answer))
    assert any(line in answer for error, line in lines if error == max(lines)[0])
    assert sum(line.startswith("Largest imbalance") for line in answer) == 1

    chosen = vs.select(study, 6, match=["site", "mood"], random_lists=10).to_dataframe()
    assert chosen[chosen.selected].site.value_counts().tolist() == [4, 2]
    moods = pd.crosstab(takes.speaker, takes.mood)
    moods = moods[moods.calm != moods.sad]
    assert chosen.mood[moods.index].tolist() == moods.idxmax(axis=1).tolist()


@pytest.mark.slow
def test_a_rare_class_is_in_every_panel_though_that_unbalances_a_small_one(uneven):
    result = vs.split(uneven, {"train": "rest", "dev": 2, "test": 2}, balance="prompt", name="rare")
    counts = pd.crosstab(*(vs.takes(uneven)[name] for name in ("panel", "prompt")))
    assert (counts > 0).all(axis=None)
    assert counts.loc[result.panel_name.values].to_numpy().tolist() == result.label_takes.values.tolist()


def test_folds_share_those_whom_the_named_panels_leave(uneven):
    result = vs.split(uneven, {"test": 5}, folds=3, name="beside")
    assert result.panel_size.to_series().to_dict() == {"test": 5, "fold0": 11, "fold1": 10, "fold2": 10}


@pytest.mark.parametrize("options", [{}, {"balance": "duration"}, {"seed": 1, "train": 10}])
def test_lengths_are_within_two_percent(uneven, options, request):
    sizes = {"train": options.pop("train", "rest"), "dev": "0.25min", "test": "0.015h"}
    vs.split(uneven, sizes, name=request.node.callspec.id, **options)
    takes = vs.takes(uneven)
    assert takes.groupby("panel").duration.sum()[["dev", "test"]].tolist() == pytest.approx(
        [15, 54], rel=0.02
    )
    assert (takes.panel != "").all() == (sizes["train"] == "rest")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panels": {"test": "2h"}}, "need 120.0 minutes"),
        ({"folds": 3, "balance": "promt"}, "Did you mean prompt"),
        ({"folds": 3, "balance": "text"}, "0 different values"),
        ({"folds": 3, "panels": {"train": "rest"}}, "gives them the rest"),
        ({"folds": 37}, "fold36 would get none"),
    ],
)
def test_bad_input_is_named(uneven, options, message):
    with pytest.raises(vs.InputError, match=message):
        vs.split(uneven, name="bad", **options)


def test_texts_are_one_whatever_their_case_punctuation_spacing_and_form():
    same = [
        ["E-mail the U.S.!", "email the us", "e mail\u00a0the \uff35\uff33"],
        ["今天天气很好\uff0c我们去公园。", "今天天气很好我们去公园"],
        ["Café STRASSE", "cafe\u0301 stra\u00adße"],
        ["don't", "DON\u2019T", "don\u02bct"],
        ["İstanbul", "istanbul"],
        ["cafe strasse"],
        ["कि"],
        ["का"],
    ]
    keys = text_keys(pd.Series([text for texts in same for text in texts]))
    assert pd.factorize(keys)[0].tolist() == [k for k, texts in enumerate(same) for _ in texts]


def test_numbers_go_in_bands_and_a_common_value_has_its_own():
    codes, names = classes(pd.Series([*range(60), np.nan]))
    assert (np.bincount(codes + 1).tolist(), names[0]) == ([1] + [15] * 4, "0..14")
    assert classes(pd.Series([0.0] * 200 + list(range(1, 21))))[1] == ["0", "1..20"]


def test_a_column_has_the_same_bands_in_the_takes_as_in_the_speakers():
    age, speaker = pd.Series(np.arange(20, 32)), np.repeat(np.arange(12), np.arange(1, 13) ** 2)
    codes, names = classes(age.take(speaker), speaker=speaker)
    assert names == classes(age)[1] == ["20..22", "23..25", "26..28", "29..31"]
    assert (codes == speaker // 3).all()


SPEAKERS = [f"s{k:04}" for k in range(1, 17)]
TWINS = {"s0001", "s0002"}


def ingest(study, listing):
    people = study.with_name(f"{study.name}-speakers.csv")
    pd.DataFrame({"speaker": SPEAKERS, "same_person": ["a", "a", *[""] * 14]}).to_csv(people, index=False)
    vs.ingest(listing, study, speakers=people)
    vs.distances(study, metrics=["voice"])


@pytest.fixture(scope="module")
def listing(corpus):
    rows = [(str(corpus / f"{s}/p00{p}.wav"), s, f"p00{p}") for s in SPEAKERS for p in range(1, 7)]
    return pd.DataFrame(rows, columns=["path", "speaker", "prompt"])


@pytest.fixture(scope="module")
def twins(once, listing):
    """16 speakers, of whom the first two are one person. It has no stored split."""
    return once("folds-twins", lambda folder: ingest(folder, listing))


@pytest.fixture
def own(twins, tmp_path):
    """A copy of `twins` that a test may change."""
    return shutil.copytree(twins, tmp_path / "study")


@pytest.fixture(scope="module")
def folds(twins):
    return vs.Folds(twins, 3)


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def speaker_folds(folds, takes):
    """Return the fold name of each speaker who is on either side of any fold."""
    splits = list(folds.split(takes))
    found = {s: f"fold{k}" for k, (_, test) in enumerate(splits) for s in takes.speaker.iloc[test]}
    assert all(set(takes.speaker.iloc[train]) <= set(found) for train, _ in splits)
    return found


def stored_folds(result):
    return {s: panel for s, panel in result.panel.to_series().items() if panel.startswith("fold")}


def test_computed_folds_store_nothing_and_equal_those_of_split(own, folds):
    before = files_in(own)
    assert vs.Folds(own, 3).take_fold.equals(folds.take_fold)
    assert files_in(own) == before
    assert speaker_folds(folds, vs.takes(own)) == stored_folds(vs.split(own, folds=3))


def test_another_seed_gives_other_folds(study):
    assert not vs.Folds(study, 5, seed=1).take_fold.equals(vs.Folds(study, 5).take_fold)


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "asked"), [("cv", "cv"), ("3-folds", None), (None, None)])
def test_stored_folds_are_used_as_they_are(own, stored, asked, caplog):
    # Different seeds may give the same folds, so pin four men to one fold, which a fresh split avoids.
    pins = {"test": ["s0009"], "fold1": ["s0003", "s0005", "s0007", "s0011"]}
    result = vs.split(own, {"test": 3}, folds=3, name=stored, pin=pins)
    before = files_in(own)
    assert speaker_folds(vs.Folds(own, 3, name=asked, seed=1), vs.takes(own)) == stored_folds(result)
    assert "s0009" in caplog.text
    assert "seed have no effect" in caplog.text
    afresh = speaker_folds(vs.Folds(own, 3, name=asked, afresh=True), vs.takes(own))
    assert afresh.keys() == stored_folds(result).keys()
    assert {stored_folds(result)[man] for man in pins["fold1"]} == {"fold1"}
    assert len({afresh[man] for man in pins["fold1"]}) > 1
    assert files_in(own) == before


def test_a_stored_split_that_does_not_fit_is_refused(own):
    vs.split(own, folds=3, name="cv")
    with pytest.raises(vs.InputError, match="cv has 3 folds, not 4"):
        vs.Folds(own, 4, name="cv")
    with pytest.raises(vs.InputError, match="share texts"):
        vs.Folds(own, 3, name="cv", disjoint_prompts=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "held_out"),
    [
        ({"panels": {"train": 4, "dev": 2, "test": 7}}, ["dev", "test"]),
        ({"panels": {"a": 3, "b": "rest"}}, ["a"]),
        ({"panels": {"fit": 6, "Eval": "rest"}}, ["Eval"]),
        ({"panels": {"later": 7}, "folds": 2}, ["later"]),
        ({"folds": 2}, []),
    ],
)
def test_computed_folds_leave_out_held_out_and_excluded_speakers(own, options, held_out, caplog):
    panel = vs.split(own, name="other", exclude=["s0016"], **options).panel.to_series()
    expected = set(panel.index[~panel.isin(held_out)]) - {"s0016"}
    assert speaker_folds(vs.Folds(own, 3), vs.takes(own)).keys() == expected
    assert "excluded from the stored split other: s0016" in caplog.text


@pytest.mark.slow
def test_the_twin_of_a_held_out_speaker_is_left_out(own):
    vs.split(own, {"train": "rest", "test": 1}, pin={"test": ["s0001"], "train": ["s0002"]})
    assert speaker_folds(vs.Folds(own, 3), vs.takes(own)).keys() == set(SPEAKERS) - TWINS


@pytest.mark.slow
@pytest.mark.parametrize("disjoint", [False, True])
def test_stored_folds_outlast_arrivals(tmp_path, listing, disjoint):
    study = tmp_path / "study"
    ingest(study, listing[listing.speaker != "s0016"])
    result = vs.split(study, {"test": 3}, folds=3, disjoint_prompts=disjoint)
    before = vs.Folds(study, 3).take_fold
    ingest(study, listing)
    folds = vs.Folds(study, 3)
    assert speaker_folds(folds, vs.takes(study)) == stored_folds(result)
    assert folds.take_fold[before.index].equals(before)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda rows: (rows[["take", "duration"]],),
        lambda rows: (rows.set_index("take")[["duration"]],),
        lambda rows: (rows.duration.set_axis(rows["take"].tolist()),),
        lambda rows: (rows[["speaker", "duration"]],),
        lambda rows: (np.zeros((len(rows), 1)), None, rows.speaker.astype("category")),
        lambda rows: (np.zeros((len(rows), 1)), None, rows["take"].tolist()),
        lambda rows: (rows, None, pd.factorize(rows.speaker)[0]),
    ],
)
def test_folds_follow_shuffled_filtered_and_repeated_rows(twins, folds, arguments):
    rows = vs.takes(twins).sample(frac=1, replace=True, random_state=0).reset_index(drop=True)
    expected = rows.speaker.map(folds.result.panel.to_series())
    for k, (train, test) in enumerate(folds.split(*arguments(rows))):
        assert test.tolist() == rows.index[expected == f"fold{k}"].tolist()
        assert train.tolist() == rows.index[expected != f"fold{k}"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda t: (t[["duration"]],), "cannot tell"),
        (lambda t: (t[["duration"]], None, pd.factorize(t.speaker)[0]), "No id of the corpus is in groups"),
        (lambda t: (t[["duration"]], None, t.speaker.replace("s0003", "x")), "has no speaker x"),
        (lambda t: (t[["duration"]], None, t.take), "one id for each row"),
        (lambda t: (t, None, t.speaker[:3]), "groups has 3"),
        (lambda t: (t, None, t.speaker[::-1]), "disagree"),
        (lambda t: (t, None, np.where(t.speaker < "s0009", "north", "south")), "in several folds"),
    ],
)
def test_rows_are_never_guessed(twins, folds, arguments, message):
    with pytest.raises(vs.InputError, match=f"{message}.*groups=takes.speaker"):
        list(folds.split(*arguments(vs.takes(twins))))


@pytest.mark.slow
def test_an_unused_take_is_on_neither_side(tmp_path, listing, caplog):
    sf.write(tmp_path / "tone.wav", 0.3 * np.sin(np.arange(32000) / 5), 16000)
    listing = listing.copy()
    listing.loc[20, "path"] = str(tmp_path / "tone.wav")
    ingest(tmp_path / "study", listing)
    takes, folds = vs.takes(tmp_path / "study"), vs.Folds(tmp_path / "study", 3)
    used = takes[takes.used]
    assert len(used) == len(takes) - 1
    assert all(sorted([*train, *test]) == used.index.tolist() for train, test in folds.split(takes))
    assert sum(len(test) for _, test in folds.split(groups=used.speaker)) == len(used)
    assert sum(len(test) for _, test in folds.split(groups=takes.speaker)) == len(takes)
    assert "s0004 are unused" in caplog.text


def test_texts_stay_apart_in_outer_and_inner_folds(twins):
    takes, folds = vs.takes(twins), vs.Folds(twins, 3, disjoint_prompts=True)
    with pytest.raises(vs.InputError, match="are withheld"):
        list(folds.split(groups=takes.speaker))
    outer = takes.iloc[next(folds.split(takes))[0]]
    for rows in (takes, outer):
        for train, test in folds.split(rows):
            assert len(test)
            assert set(rows.prompt.iloc[train]).isdisjoint(rows.prompt.iloc[test])


def test_inner_folds_are_full_and_keep_twins_together(twins, folds):
    takes = vs.takes(twins)
    for outer, _ in folds.split(takes):
        rows = takes.iloc[outer]
        inner = speaker_folds(folds, rows)
        assert inner == speaker_folds(folds, rows[::-1])
        assert sum(len(test) for _, test in folds.split(rows)) == len(rows)
        assert sorted(pd.Series(inner).value_counts()) in ([3, 3, 4], [3, 4, 4])
        assert inner.get("s0001") == inner.get("s0002")
    with pytest.raises(vs.InputError, match="too few people"):
        list(folds.split(takes[takes.speaker <= "s0003"]))


@pytest.mark.parametrize("routing", [False, True])
def test_nested_cross_validation_with_and_without_routing(twins, folds, routing):
    takes = vs.takes(twins).sample(frac=1, random_state=0)
    search = GridSearchCV(DummyClassifier(), {"strategy": ["prior"]}, cv=folds, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        scores = cross_validate(
            search,
            takes[["duration"]].to_numpy(),
            takes.prompt,
            groups=None if routing else takes.speaker,
            params={"groups": takes.speaker},
            cv=folds,
            return_estimator=True,
            error_score="raise",
        )
    # Whole speakers have each of the six prompts equally often.
    assert [fitted.best_score_ for fitted in scores["estimator"]] == pytest.approx([1 / 6] * 3)
    assert scores["test_score"] == pytest.approx([1 / 6] * 3)


@pytest.mark.parametrize("duplicate", [sklearn.clone, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_same_folds(twins, folds, duplicate):
    takes = vs.takes(twins)
    assert speaker_folds(duplicate(folds), takes) == speaker_folds(folds, takes)
