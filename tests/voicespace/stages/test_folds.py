"""Splits that look at the takes: labels, folds and lengths."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

import voicespace as vs
from voicespace.commands import summariser
from voicespace.stages.shared.panels import classes, text_keys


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


def test_folds_serve_scikit_learn_and_are_better_balanced_than_its_own(uneven):
    takes, folds = vs.takes(uneven), vs.Folds(uneven, 4, balance=["prompt"])
    assert len(cross_val_predict(DummyClassifier(), takes[["duration"]], takes.prompt, cv=folds)) == len(
        takes
    )
    for train, test in folds.split(takes):
        assert set(takes.speaker[train]).isdisjoint(takes.speaker[test])
        assert (takes.speaker[test].nunique(), takes.prompt[test].nunique()) == (9, 6)
    ours, theirs = (
        worst_share(takes.prompt, [test for _, test in cv.split(takes, takes.prompt, takes.speaker)])
        for cv in (folds, StratifiedGroupKFold(4))
    )
    assert ours < theirs
    assert any(f"more than {ours:.1%}" in str(line) for line in summariser("split")(folds.result).answer)
    with pytest.raises(vs.InputError, match="X has 3 rows"):
        next(folds.split(np.zeros((3, 2))))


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
    assert (np.bincount(codes + 1).tolist(), names[0]) == ([1] + [10] * 6, "0..9")
    assert classes(pd.Series([0.0] * 200 + list(range(1, 21))))[1] == ["0", "1..20"]
