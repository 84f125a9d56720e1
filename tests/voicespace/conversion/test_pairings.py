import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist
from scipy.stats import ttest_1samp

from voicespace.conversion import matching, scores
from voicespace.conversion.pairings import PAIRINGS
from voicespace.papers import svqtree_trials


def voices(sentences=12, seed=0):
    """Smooth trajectories, and the same under a planted linear map."""
    rng = np.random.default_rng(seed)
    source = [5 * gaussian_filter1d(rng.normal(size=(120, 6)), 3, axis=0) for _ in range(sentences)]
    return source, [x @ (np.eye(6) + 0.05 * np.tri(6, k=-1)) * 1.5 + 1 for x in source]


@pytest.mark.parametrize("name", ["inca", "context"])
def test_a_non_parallel_pairing_finds_planted_pairs_in_shuffled_bags(name):
    source, target = voices()
    pairs = PAIRINGS[name](source, target[::-1], np.random.default_rng(0))
    truth = np.arange(12 * 120).reshape(12, 120)[::-1].ravel()
    assert np.mean(truth[pairs.source] == pairs.target) > 0.95


def test_realigning_mends_what_one_pass_gets_wrong():
    source, target = voices()
    once, thrice = (
        PAIRINGS[name](source, target, np.random.default_rng(0)) for name in ("dtw", "dtw_iterated")
    )
    assert np.mean(once.source == once.target) < np.mean(thrice.source == thrice.target)


def stacked(frames):
    return matching.Stacked(frames.astype(np.float32), np.arange(len(frames))[:, None])


def test_within_one_leaf_the_search_is_exact():
    a, b = np.random.default_rng(0).normal(size=(2, 400, 5))
    forth, back = matching.match(stacked(a), stacked(b), np.random.default_rng(0))
    assert np.array_equal(forth.nearest, cdist(a, b).argmin(axis=1))
    assert np.array_equal(back.nearest, cdist(a, b).argmin(axis=0))


@pytest.mark.parametrize("apart", [0, 100])
@pytest.mark.parametrize("spread", [1, 0])
def test_leaves_are_bounded_and_hold_every_frame_once(apart, spread):
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, spread, (20_000, 4)), rng.normal(apart, spread, (9000, 4))
    rows, columns = zip(*matching.joint_leaves(stacked(a), stacked(b), rng), strict=True)
    assert max(len(r) * len(c) for r, c in zip(rows, columns, strict=True)) <= matching.LEAF_FRAMES**2
    assert np.array_equal(np.sort(np.concatenate(rows)), np.arange(20_000))
    assert np.array_equal(np.sort(np.concatenate(columns)), np.arange(9000))


def test_context_stays_within_its_utterance():
    assert matching.contexts(np.array([2, 2]), (-1, 1)).tolist() == [[0, 1], [0, 1], [2, 3], [2, 3]]


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_split_never_learns_from_its_test_sentences(disjoint):
    split = svqtree_trials.Split.draw(3, 0, 300, disjoint)
    assert (len(split.source), len(split.target), len(split.test)) == (105, 105, 90)
    assert not set(split.test) & {*split.source, *split.target}
    assert len(set(split.source) & set(split.target)) == (0 if disjoint else 105)


def test_scores_on_numbers_small_enough_to_work_out():
    x, converted, dtw, tree = (np.array([[v], [v], [2 * v]], float) for v in (0, 1, 2, 4))
    lengths = np.array([2, 1])
    assert scores.accumulated_distance(x, dtw, lengths) == (8 + 16) / 2
    np.testing.assert_allclose(
        scores.conversion_errors(x, converted, tree, dtw, tree, lengths), [1 / 4, 9 / 16, 9 / 8]
    )
    assert scores.rms(dtw, lengths) == (2 + 4) / 2


def test_distortion_is_zero_against_itself_however_slowly_said():
    source, _ = voices(2)
    assert scores.distortion(source, [x.repeat(2, axis=0) for x in source]) == 0


def test_margin_is_scipys_t_interval():
    values = np.random.default_rng(0).normal(size=16)
    assert values.mean() + scores.margin(values) == pytest.approx(
        ttest_1samp(values, 0).confidence_interval().high
    )


def test_diagnostics_tell_overlapping_voices_from_separate_ones():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2)) + 10 * rng.integers(2, size=(4000, 1))
    assert svqtree_trials.class_overlap(x, x + 0.01, rng) > 0.95
    assert svqtree_trials.class_overlap(x, x + 100, rng) == 0
    assert svqtree_trials.flat_kept(x, x + 1, x + 1, 2, rng) == 1
    assert svqtree_trials.flat_kept(x, x + 1, rng.permutation(x) + 1, 2, rng) == pytest.approx(0.5, abs=0.03)
