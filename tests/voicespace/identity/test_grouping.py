import tracemalloc

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score, silhouette_score

from voicespace.acoustics.arrays import unit_length
from voicespace.identity.grouping import assign_to_ids, find_people, silhouette, ward
from voicespace.identity.vectors import own_and_strangers


def takes_of(counts, noise=0.7, dims=48):
    rng, speaker = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    vectors = rng.normal(size=(len(counts), dims))[speaker] + noise * rng.normal(size=(len(speaker), dims))
    return unit_length(vectors).astype(np.float32), speaker


def test_the_hierarchy_is_scipys_and_a_weight_stands_for_repeats(monkeypatch):
    monkeypatch.setattr("voicespace.identity.grouping.CELLS", 500)
    points, weights = takes_of([5] * 20, 2)[0], np.arange(100) % 3 + 1
    merges, expected = ward(points, weights), hierarchy.ward(np.repeat(points, weights, axis=0))
    np.testing.assert_allclose(merges.cost, expected[-99:, 2] ** 2 / 2, rtol=1e-4)
    assert (
        adjusted_rand_score(merges.cut(7).repeat(weights), hierarchy.fcluster(expected, 7, "maxclust")) == 1
    )


def test_the_silhouette_is_scikit_learns():
    vectors, speaker = takes_of([1, 2, 9, 30], 2)
    assert silhouette(vectors, speaker) == pytest.approx(
        silhouette_score(vectors, speaker, metric="cosine"), abs=1e-5
    )


@pytest.mark.parametrize("counts", [[1], [20], [10, 10], [3, 40, 6, 12, 5, 9], [6] * 50])
def test_the_number_of_people_is_found(counts):
    vectors, speaker = takes_of(counts)
    assert adjusted_rand_score(speaker, find_people(vectors, np.arange(len(speaker)))) == 1


def test_strangers_with_one_take_each_are_not_taken_for_one_person():
    assert find_people(takes_of([1] * 40)[0], np.arange(40)).max() > 5


def test_takes_that_are_known_to_be_together_stay_so_and_copies_too():
    vectors, _ = takes_of([8] * 6)
    vectors[47] = vectors[8]
    person = find_people(vectors, np.r_[0, np.arange(1, 46), 0, 46])
    assert (person[46], person[47]) == (person[0], person[8])


def test_words_that_outweigh_the_voices_are_discounted_but_not_a_speakers_own_phrase():
    voices, speaker = takes_of([12] * 12)
    prompt, unit = np.arange(144) % 3, np.arange(144)
    vectors = unit_length(voices + 0.7 * unit_length(np.random.default_rng(1).normal(size=(3, 48)))[prompt])
    assert adjusted_rand_score(speaker, find_people(vectors.astype(np.float32), unit, prompt)) == 1
    assert adjusted_rand_score(speaker, find_people(voices, unit, prompt=speaker)) == 1


def test_two_ids_in_one_group_stay_apart_and_share_its_other_takes():
    vectors, _ = takes_of([4, 4, 4])
    named = np.array([0, -1, -2, -3, 1, 1, -4, -5, -6, -7, -8, -9])
    assert assign_to_ids(vectors, np.repeat([0, 1], [8, 4]), named).tolist() == [0] * 4 + [1] * 4 + [3] * 4


@pytest.mark.slow
def test_memory_is_linear_in_the_takes(monkeypatch):
    monkeypatch.setattr("voicespace.identity.grouping.CELLS", 2**15)
    monkeypatch.setattr("voicespace.identity.grouping._SAMPLE", 128)
    peaks = []
    for people in (50, 200):
        vectors = takes_of([8] * people)[0]
        tracemalloc.start()
        find_people(vectors, np.arange(len(vectors)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4.4 * peaks[0]


def test_the_marks_compare_as_much_speech_as_is_asked_about_with_the_rest():
    vectors, speaker = takes_of([8] * 30)
    own, strangers = own_and_strangers(vectors, speaker, np.full(240, 100), wanted=100)
    assert own[0] == pytest.approx(1 - vectors[0] @ unit_length(vectors[1:8].sum(axis=0)), abs=1e-6)
    assert (len(strangers), strangers.mean()) == (30 * 29, pytest.approx(1, abs=0.03))
    halves = unit_length(vectors[:8].reshape(2, 4, -1).sum(axis=1))
    own = own_and_strangers(vectors, speaker, np.full(240, 100), wanted=10**6)[0]
    assert own[0] == pytest.approx(1 - halves[0] @ halves[1], abs=1e-6)
