import numpy as np
import pytest
import scipy.linalg

from voicespace.acoustics.arrays import unit_length
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.identity import copies, twins
from voicespace.identity.strays import fit_takes, mixed_threshold, score_strays, two_voices
from voicespace.identity.thresholds import beyond_the_tail, centre_and_spread
from voicespace.identity.vectors import DIMS, Spaces, Totals, agreement, take_vector, whitened_space


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def takes_of(rng, counts, dims=40, noise=1.0):
    """Unit vectors. Two takes of one speaker have a cosine of about 1 / (1 + noise²)."""
    speaker = np.repeat(np.arange(len(counts)), counts)
    vectors = rng.normal(size=(len(counts), dims))[speaker] + noise * rng.normal(size=(len(speaker), dims))
    return unit_length(vectors).astype(np.float32), speaker


def totals_of(vectors, speaker):
    return Totals.of([(vectors, speaker)], speaker.max() + 1, vectors.shape[1])


def test_a_takes_vector_holds_its_statistics_and_ignores_gain_and_pauses(rng):
    mfcc = (rng.normal(size=(300, 14)) @ rng.normal(size=(14, 14))).astype(np.float32)
    is_speech = np.arange(300) >= 100
    vector, speech = take_vector(mfcc, is_speech), mfcc[100:]
    logarithm = scipy.linalg.logm(0.95 * np.corrcoef(speech.T) + 0.05 * np.eye(14))
    assert len(vector) == DIMS
    np.testing.assert_allclose(vector[:13], speech.mean(axis=0)[1:], atol=1e-4)
    louder = speech[np.argsort(speech[:, 0])[100:]]
    np.testing.assert_allclose(vector[13:26], louder.mean(axis=0)[1:], atol=1e-4)
    np.testing.assert_allclose(vector[26:40], np.log(speech.std(axis=0)), atol=1e-4)
    np.testing.assert_allclose(vector[54:], logarithm[np.triu_indices(14, 1)], atol=1e-4)
    mfcc[:, 0] += 20
    mfcc[:99] = 0
    np.testing.assert_allclose(take_vector(mfcc, is_speech), vector, atol=1e-3)


def test_whitening_discounts_what_differs_within_a_speaker(rng):
    speaker = np.repeat(np.arange(50), 100)
    words = 5 * rng.normal(size=(5000, 1)) * np.r_[np.ones(5), np.zeros(15)]
    vectors = rng.normal(size=(50, 20))[speaker] + rng.normal(size=(5000, 20)) + words
    before = agreement(totals_of(unit_length(vectors), speaker))
    after = agreement(totals_of(whitened_space(totals_of(vectors, speaker)).project(vectors), speaker))
    assert before < 0.3
    assert after == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("noise", "least", "most"), [(0.3, 0.6, 1), (100, 0, 0.01)])
def test_embeddings_count_by_how_well_they_tell_the_speakers_apart(rng, noise, least, most):
    own, speaker = takes_of(rng, [10] * 60, DIMS, 2)
    vectors = np.hstack([own, takes_of(rng, [10] * 60, 64, noise)[0]])
    assert least <= Spaces.fit(totals_of(vectors, speaker), lambda: [(vectors, speaker)]).share <= most


def test_a_space_without_a_speaker_is_the_space_of_the_others(rng):
    vectors, speaker = takes_of(rng, [10] * 30, DIMS)
    totals = totals_of(vectors, speaker)
    without = Spaces.fit(totals, list).without(totals, vectors[-10:], 29)
    others = whitened_space(totals_of(vectors[:-10], speaker[:-10]))
    np.testing.assert_allclose(without.own.transform, others.transform, atol=1e-6)


def test_a_takes_pull_gives_the_space_that_is_fitted_without_it(rng):
    speaker = np.repeat(np.arange(100), 20)
    vectors = 0.1 * rng.normal(size=(100, DIMS))[speaker] + 0.1 * rng.normal(size=(2000, DIMS))
    vectors[0] += 0.4 * rng.normal(size=DIMS)
    totals = totals_of(vectors, speaker)
    spaces = Spaces.fit(totals, list)
    without = whitened_space(totals_of(vectors[1:], speaker[1:])).transform
    direction = vectors[0] - vectors[1:20].mean(axis=0)
    bent, pull = direction @ spaces.own.transform, spaces.pulls(totals, vectors, speaker)[0]
    assert bent @ bent < 0.6 * np.sum((direction @ without) ** 2)
    assert bent @ bent + (bent @ pull) ** 2 == pytest.approx(np.sum((direction @ without) ** 2), rel=0.02)


def test_a_stray_is_flagged_and_named_and_an_outsider_is_not_named(rng):
    vectors, speaker = takes_of(rng, [12] * 40 + [1], 100)
    speaker[5] = 20
    vectors[30] = unit_length(unit_length(totals_of(vectors, speaker).sums[[8, 16]]).sum(axis=0))
    fit = fit_takes(vectors, 0 * vectors, speaker, totals_of(vectors, speaker), np.arange(41))
    scores, is_clear, threshold = score_strays(fit)
    assert np.flatnonzero(scores > threshold).tolist() == [5, 30]
    assert (fit.like[5], is_clear[5], is_clear[30]) == (0, True, False)
    assert np.isnan(scores[-1])


def test_a_speaker_with_few_takes_fits_as_well_as_one_with_many(rng):
    vectors, speaker = takes_of(rng, [2] * 300 + [30] * 20, 200, 1.5)
    own = fit_takes(vectors, 0 * vectors, speaker, totals_of(vectors, speaker), np.arange(320)).own
    assert own[:600].mean() == pytest.approx(own[600:].mean(), abs=0.02)


def test_cosines_are_those_of_the_space_stretched_along_the_pull(rng):
    vectors, speaker = takes_of(rng, [500, 500])
    pull, totals = rng.normal(size=40), totals_of(vectors, speaker)
    stretch = np.linalg.cholesky(np.eye(40) + np.outer(pull, pull))
    fit = fit_takes(vectors, np.tile(pull, (1000, 1)), speaker, totals, np.arange(2))
    expected = unit_length(vectors[:500] @ stretch) @ unit_length(totals.sums[1] @ stretch)
    np.testing.assert_allclose(fit.best[:500], expected, atol=1e-4)


def test_a_twin_is_not_another_speaker(rng):
    vectors, speaker = takes_of(rng, [12] * 10)
    speaker[:6] = 10
    fit = fit_takes(vectors, 0 * vectors, speaker, totals_of(vectors, speaker), np.r_[:10, 0])
    assert not set(fit.like[:12]) & {0, 10}


def test_two_people_are_told_from_one(rng):
    vectors, _ = takes_of(rng, [8, 4, 12, 10, 2], 200)
    mixed = two_voices(vectors[:12])
    assert mixed.score == pytest.approx(1, abs=0.25)
    assert np.flatnonzero(np.diff(mixed.is_second(vectors[:12]))).tolist() == [7]
    assert two_voices(vectors[12:24]).score < 0.2 < mixed_threshold(np.full(10, 0.1)) < mixed.score
    assert two_voices(vectors[24:]) is None


def test_a_few_takes_that_are_nearly_the_same_are_not_a_second_person(rng):
    vectors, _ = takes_of(rng, [10], 200)
    assert two_voices(np.vstack([vectors, vectors[:1], vectors[:1]])).score < 0.2


def test_thresholds_match_closed_forms_and_ignore_the_guilty(rng):
    assert centre_and_spread(np.r_[rng.normal(3, 2, 50_000), [1e6] * 100]) == pytest.approx((3, 2), abs=0.05)
    scores = np.r_[rng.exponential(size=10**6), [1e6] * 20]
    assert beyond_the_tail(scores, 2000, 0.3) == pytest.approx(np.log(10**6 / 0.3), abs=0.4)


def distances_with_twins(rng, nuisance):
    """Sixty voices, of which the last is the first again, in rooms that differ by `nuisance`."""
    voices = rng.normal(size=(60, 80))
    voices[-1] = voices[0] + 0.5 * rng.normal(size=80)
    rooms = nuisance * rng.normal(size=(60, 2))
    rooms[[0, -1]] = [[nuisance, 0], [-nuisance, 0]]
    points = np.hstack([voices, rooms])
    return np.square(points[:, None] - points).sum(axis=2)


def test_twins_are_found_across_rooms_and_with_missing_distances(rng):
    distance = distances_with_twins(rng, 8)
    assert distance[0, 59] > np.sort(distance[0])[10]
    distance[[3, 4], [4, 3]] = np.nan
    pairs = twins.rank_pairs(twins.unexplained(distance, np.ones((60, 60))), 2000)
    assert (pairs.first[0], pairs.second[0]) == (0, 59)
    assert pairs.scores[0] > pairs.threshold
    assert len(pairs.scores) == 60 * 59 // 2 - 1


def test_the_plainest_twins_are_not_taken_for_the_pools_structure(rng):
    flagged = []
    for _ in range(20):
        pairs = twins.rank_pairs(twins.unexplained(distances_with_twins(rng, 3), np.ones((60, 60))), 1)
        assert (pairs.first[0], pairs.second[0]) == (0, 59)
        flagged.append([pairs.scores[0] > pairs.threshold, np.sum(pairs.scores[1:] > pairs.threshold)])
    found, false_alarms = np.mean(flagged, axis=0)
    assert found >= 0.9
    assert false_alarms < 1


def test_twins_are_judged_by_their_own_neighbourhood(rng):
    # Ten speakers are all nearer to each other than the twins are.
    points = np.r_[0.1 * rng.normal(size=(10, 200)), rng.normal(size=(11, 200))]
    points[20] = points[14] + 0.5 * rng.normal(size=200)
    pairs = twins.rank_pairs(twins.against_neighbours(np.linalg.norm(points[:, None] - points, axis=2), 1), 1)
    assert (pairs.first[0], pairs.second[0]) == (14, 20)


def test_a_speaker_who_is_near_everyone_is_nobodys_twin(rng):
    distance, remoteness = distances_with_twins(rng, 0)[:11, :11], np.r_[-100, np.zeros(10)]
    evidence = twins.unexplained(distance + remoteness[:, None] + remoteness, np.ones((11, 11)))
    assert evidence.scores[0].max() < 2
    np.testing.assert_allclose(evidence.scores, evidence.scores.T, atol=1e-4)


def test_independent_evidence_combines_to_a_standard_score(rng):
    sources = [twins.PairScores(rng.normal(size=(200, 200)), np.full((200, 200), w)) for w in (1, 0.5, 0, 2)]
    assert twins.combine(sources).scores.std() == pytest.approx(1, abs=0.02)


def test_readings_are_compared_prompt_by_prompt_and_one_copy_is_bounded(rng):
    outlines = [rng.normal(size=(n, 13)).astype(np.float32) for n in (20, 30, 10)]
    block = twins.Readings(Takes.of([*outlines, outlines[2]]), np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1]))
    cost, frames = twins.compare_readings(block, block, np.array([1.5, 1.5]))
    first = np.log(dtw_costs(Takes.of(outlines[:1]), Takes.of(outlines[1:2])).item()) - 1.5
    assert frames[0, 1] == twins.STEP * 35
    assert cost[0, 1] == pytest.approx((25 * first - 10 * 0.5) / 35, abs=1e-3)


def test_a_sketch_is_matched_only_with_later_ones():
    patterns = unit_length(np.array([[1, 0], [1, 0.1], [1, 1]]))
    cosine, rank = copies.nearest_later(patterns, np.arange(3), patterns[::-1], np.arange(3)[::-1])
    assert (rank[:2].tolist(), cosine[2]) == ([1, 2], 0)


def test_a_copy_is_known_at_any_lag_and_gain(rng):
    mfcc, other = rng.normal(size=(2, 200, 14)).astype(np.float32)
    quiet = np.r_[-60, np.zeros(13)].astype(np.float32)
    first, second = (np.vstack([[quiet] * a, mfcc, [quiet] * b]) for a, b in ((10, 50), (47, 5)))
    second[:, 0] -= 9
    is_speech = first[:, 0] > -60
    assert copies.sketch(first)[0] @ copies.sketch(second)[0] > 0.99
    assert copies.sketch(first)[1] == pytest.approx(copies.sketch(second)[1])
    assert copies.likeness(first, is_speech, second) > 0.99
    assert copies.likeness(second, second[:, 0] > -60, first) > 0.99
    assert copies.likeness(first, is_speech, other) < 0.4
