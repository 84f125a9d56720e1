import numpy as np
import pytest

import voicespace as vs
from tests.support import assert_same_bits
from voicespace.conversion import pairings
from voicespace.papers import svqtree_trials
from voicespace.papers.svqtree_trials import ALL_PAIRINGS
from voicespace.reporting import conversion as summaries

PAIR = {"source": "s0001", "target": "s0002"}


@pytest.mark.slow
def test_a_small_corpus_scales_the_splits_down_and_says_so(workspace, caplog):
    result = vs.experiment(workspace, **PAIR, protocol="disjoint", splits=3, components=[1, 2])
    assert "not the paper's 105 and 90" in caplog.text
    assert result.pairing.values.tolist() == list(ALL_PAIRINGS)
    assert result.attrs["synthetic"]
    assert [sorted(row) for row in result.role.values] == [["source"] * 2 + ["target"] * 2 + ["test"] * 2] * 3
    paired = result.distortion.sel(pairing="context") - result.distortion.sel(pairing="dtw")
    np.testing.assert_allclose(result.difference.sel(pairing="context", baseline="dtw"), paired.mean("split"))
    assert np.all(np.diff(result.tree_kept, axis=1) <= 0)


@pytest.mark.slow
def test_a_split_does_not_depend_on_what_else_is_asked_for(workspace):
    few = vs.experiment(workspace, **PAIR, splits=1, components=2, pairings="svqtree_t")
    many = vs.experiment(workspace, **PAIR, splits=2, components=[1, 2])
    assert_same_bits(
        few[["distortion"]], many[["distortion"]].sel(split=[0], pairing=["svqtree_t"], components=[2])
    )


@pytest.mark.slow
def test_the_papers_tables_are_printed_only_with_its_pairings(workspace):
    for names, expected in ((["dtw", "inca"], 0), (["dtw", "svqtree_t"], 4)):
        summary = summaries.experiment(
            vs.experiment(workspace, **PAIR, splits=1, components=1, pairings=names)
        )
        said = [getattr(part, "name", part) for part in (*summary.answer, *summary.details)]
        assert sum(part.startswith("table-") for part in said) == expected
        assert any("svqTree" in part for part in said) == bool(expected)


def test_a_sentence_pair_is_aligned_once(workspace, monkeypatch):
    calls, align = [], svqtree_trials.warping_path
    monkeypatch.setattr(svqtree_trials, "warping_path", lambda *pair: calls.append(1) or align(*pair))
    assert vs.experiment(workspace, **PAIR, splits=4, components=1).sizes["prompt"] == len(calls)


def test_a_non_parallel_pairing_sees_two_bags_and_no_test_data(monkeypatch):
    marked = [k + np.random.default_rng(k).uniform(0, 0.5, (30, 2)) for k in range(40)]
    corpus, split = (
        svqtree_trials.sentences(svqtree_trials.align(marked, marked)),
        svqtree_trials.Split.draw(0, 0, 40, disjoint=False),
    )
    seen = []
    monkeypatch.setitem(
        pairings.PAIRINGS, "context", lambda *bags: seen.extend(bags[:2]) or pairings.inca(*bags)
    )
    svqtree_trials.other_trial(corpus, split, "context", [1])
    source, target = ([int(utterance[0, 0]) for utterance in bag] for bag in seen)
    assert source != target
    assert set(source) == set(target) == set(range(40)) - set(split.test)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "s002"}, "--target: s002 is unknown. Did you mean"),
        ({"target": "s0001"}, "both s0001"),
        ({"pairings": ["svq"]}, "--pairing: svq is unknown"),
        ({"components": [500]}, "too many for"),
        ({"splits": 0}, "--splits is 0"),
    ],
)
def test_bad_input_is_named(study, options, message):
    with pytest.raises(vs.InputError, match=message):
        vs.experiment(study, **PAIR | options)


@pytest.mark.slow
def test_bdl_to_jmk_runs_on_its_21_sentences(arctic):
    result = vs.experiment(arctic, source="bdl", target="jmk", splits=2)
    assert result.sizes["prompt"] == 21
    assert np.isfinite(result.conversion_error.sel(pairing=["dtw", "svqtree_c", "svqtree_t"])).all()
    distortion = result.distortion.mean("split").sel(components=2)
    assert (
        distortion.sel(pairing="dtw")
        < distortion.sel(pairing="mean_variance")
        < distortion.sel(pairing="none")
    )


@pytest.mark.slow
def test_the_papers_trends_hold_at_its_own_size(arctic):
    result = vs.experiment(arctic, source="bdl", target="slt", splits=2)
    assert result.sizes["prompt"] == 300
    assert ((result.role == "learning").sum("prompt") == 105).all()
    mean = result.drop_vars("role").mean("split")
    for pairing in ("dtw", "svqtree_t"):
        assert np.all(np.diff(mean.conversion_error.sel(pairing=pairing, normalisation=pairing)) < 0)
    # A tree that halves its frames evenly is about as deep as the log of its leaves.
    assert mean.depth == pytest.approx(np.log2(mean.leaves.item()), abs=1)


@pytest.mark.slow
def test_context_is_about_as_good_as_parallel_training(data, tmp_path):
    names = ["svqtree_t", "inca", "context", "dtw_iterated"]
    options = {"protocol": "disjoint", "features": "world", "components": 16, "splits": 1, "pairings": names}
    with vs.connect():
        vs.ingest(data / "vcc2016", tmp_path)
        result = vs.experiment(tmp_path, source="SM1", target="TM1", **options)
    tree, inca, context, parallel = result.distortion.squeeze().values
    assert result.distortion.attrs["units"] == "dB"
    assert context < min(tree, inca, 1.06 * parallel)
