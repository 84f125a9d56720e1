import numpy as np
import soundfile
from sklearn.cluster import KMeans

from voicespace.acoustics.mfcc import mfcc
from voicespace.papers import svqtree


def assert_pairs_a_translated_copy(source):
    rng = np.random.default_rng(0)
    order = rng.permutation(len(source))
    target = (source + rng.normal(0, 2, source.shape[1]))[order]
    tree = svqtree.grow(source, target)
    assert len(tree.leaf_depths) > len(source) / 3
    assert np.mean(tree.leaves_of(source)[order] == tree.leaves_of(target, side=1)) >= 0.99
    assert np.mean(order[tree.to_targets(source)] == np.arange(len(source))) >= 0.99


def test_pairs_a_translated_shuffled_copy():
    assert_pairs_a_translated_copy(np.random.default_rng(1).normal(size=(3000, 13)) * np.linspace(3, 1, 13))


def test_pairs_a_translated_shuffled_copy_of_real_speech(data):
    files = sorted((data / "arctic/cmu_us_bdl_arctic/wav").iterdir())[:20]
    frames = np.concatenate([mfcc(*soundfile.read(file))[:, 1:] for file in files])
    assert_pairs_a_translated_copy(frames.astype(np.float64))


def test_two_means_is_scikit_learns_from_the_principal_axis():
    frames = np.random.default_rng(0).gamma(2, size=(400, 4)) * [3, 1, 1, 1]
    centred = frames - frames.mean(axis=0)
    side = centred @ np.linalg.svd(centred)[2][0] > 0
    start = np.array([frames[side].mean(axis=0), frames[~side].mean(axis=0)])
    expected = KMeans(2, init=start, n_init=1, tol=0).fit(frames).cluster_centers_
    centroids = np.empty((2, 4))
    svqtree.two_means(frames, np.arange(400), centroids)
    np.testing.assert_allclose(np.sort(centroids, axis=0), np.sort(expected, axis=0))


def test_both_mappings_on_a_tree_small_enough_to_work_out():
    source, target = np.array([[0.0], [1], [10], [11]]), np.array([[114.0], [100], [110], [102]])
    tree = svqtree.grow(source, target)
    assert tree.leaf_depths.tolist() == [1, 1]
    assert tree.to_centroids(source).ravel().tolist() == [101, 101, 112, 112]
    assert target[tree.to_targets(source)].ravel().tolist() == [100, 102, 110, 114]
    assert tree.kept(source, target[[1, 3, 2, 1]], 2).tolist() == [0.75, 0.75]


def test_identical_frames_are_a_leaf():
    assert svqtree.grow(np.full((50, 3), 0.1), np.arange(150.0).reshape(50, 3)).leaf_depths.tolist() == [0]
