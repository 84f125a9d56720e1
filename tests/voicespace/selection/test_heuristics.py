import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

import voicespace as vs
from tests.support import euclidean
from voicespace.papers import neologos_selection
from voicespace.selection.constraints import Constraints


@pytest.mark.parametrize("n", [1, 7, 30])
def test_agglomerative_is_scipys_average_linkage(n):
    matrix = euclidean(60, seed=n)
    label = fcluster(linkage(squareform(matrix), "average"), n, "maxclust")
    clusters = [np.flatnonzero(label == k) for k in np.unique(label)]
    medoids = sorted(own[matrix[np.ix_(own, own)].sum(axis=0).argmin()] for own in clusters)
    assert neologos_selection.agglomerative(matrix, np.ones(60), Constraints.none(n, 60)).tolist() == medoids


@pytest.mark.parametrize("method", ["optimal", "kmedians", "agglomerative", "divisive", "focal"])
def test_every_method_finds_planted_medoids(method):
    points = (np.array([0, 100, 300, 700])[:, None] + [-2, -1, 0, 1, 2]).ravel()
    chosen = vs.select(np.abs(points[:, None] - points), 4, method=method, random_lists=100)
    assert np.flatnonzero(chosen.selected).tolist() == [2, 7, 12, 17]


def test_focal_speakers_are_the_most_frequent():
    assert neologos_selection.focal([np.array([5, 1]), np.array([1, 2]), np.array([2, 1])], 2).tolist() == [
        1,
        2,
    ]
