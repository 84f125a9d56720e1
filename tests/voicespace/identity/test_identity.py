import numpy as np
import pytest
import scipy.linalg

from voicespace.acoustics.arrays import unit_length
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.identity import copies, twins
from voicespace.identity import twins as readings
from voicespace.identity.crowds import find_crowds, similarity_within
from voicespace.identity.strays import (
    Fit,
    correct_for_few_takes,
    mixed_threshold,
    nearest_others,
    own_cosines,
    score_strays,
    two_voices,
)
from voicespace.identity.twins import centre_and_spread, tail_threshold
from voicespace.identity.vectors import DIMS, Scatter, Space, agreement, speaker_sums, take_vector


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def takes_of(rng, counts, dims=40, noise=1.0):
    """Unit vectors. Two takes of one speaker have a cosine of about 1 / (1 + noise²)."""
    speaker = np.repeat(np.arange(len(counts)), counts)
    vectors = rng.normal(size=(len(counts), dims))[speaker] + noise * rng.normal(size=(len(speaker), dims))
    return unit_length(vectors).astype(np.float32), speaker


def alike(vectors, speaker):
    return np.nanmean(agreement(*speaker_sums(vectors, speaker)))


def fit_of(vectors, speaker, person=None, pull=0.0):
    counts, sums = speaker_sums(vectors, speaker)
    pulls = np.broadcast_to(pull, vectors.shape).astype(np.float32)
    own = correct_for_few_takes(
        own_cosines(vectors, pulls, speaker), counts[speaker], alike(vectors, speaker)
    )
    directions = np.array_split(unit_length(sums).astype(np.float32), min(3, len(counts)))
    person = np.arange(len(counts)) if person is None else person
    return Fit(own, *nearest_others(vectors, pulls, speaker, directions, person))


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
    words = 5 * rng.normal(size=(5000, 1)) * (np.arange(DIMS) < 36)
    vectors = rng.normal(size=(50, DIMS))[speaker] + rng.normal(size=(5000, DIMS)) + words
    assert alike(unit_length(vectors), speaker) < 0.3
    assert alike(Space.fit([(vectors, speaker)]).project(vectors), speaker) == pytest.approx(0.5, abs=0.08)


def test_a_space_from_blocks_is_centred_on_the_speakers_and_not_on_the_takes(rng):
    vectors, speaker = takes_of(rng, [2, 3, 50], DIMS + 4)
    vectors[:2, DIMS:] = 0
    space = Space.fit([(vectors[:5], speaker[:5]), (vectors[5:], speaker[5:] - 2)])
    means = np.array([vectors[speaker == k].mean(axis=0) for k in range(3)])
    np.testing.assert_allclose(
        space.mean, np.r_[means[:, :DIMS].mean(0), means[1:, DIMS:].mean(0)], atol=1e-6
    )
    np.testing.assert_allclose(space.whitening, Scatter.of(vectors, speaker).whitening(), atol=1e-6)


@pytest.mark.parametrize(("noise", "least", "most"), [(0.3, 0.6, 1), (100, 0, 0.01)])
def test_embeddings_count_by_how_well_they_tell_the_speakers_apart(rng, noise, least, most):
    own, speaker = takes_of(rng, [10] * 60, DIMS, 2)
    vectors = np.hstack([own, takes_of(rng, [10] * 60, 64, noise)[0]])
    assert least <= Space.fit([(vectors, speaker)]).fit_share(vectors, speaker).share <= most


def test_a_space_without_a_speaker_is_the_space_of_the_others(rng):
    vectors, speaker = takes_of(rng, [10] * 30, DIMS)
    without = Space.fit([(vectors, speaker)]).without(vectors[-10:])
    np.testing.assert_allclose(
        without.whitening, Scatter.of(vectors[:-10], speaker[:-10]).whitening(), atol=1e-6
    )


def test_a_takes_pull_gives_the_space_that_is_fitted_without_it(rng):
    speaker = np.repeat(np.arange(100), 20)
    vectors = 0.1 * rng.normal(size=(100, DIMS))[speaker] + 0.1 * rng.normal(size=(2000, DIMS))
    vectors[0] += 0.4 * rng.normal(size=DIMS)
    space, without = Space.fit([(vectors, speaker)]), Scatter.of(vectors[1:], speaker[1:]).whitening()
    direction = vectors[0] - vectors[1:20].mean(axis=0)
    bent, pull = direction @ space.whitening, space.pulls(vectors, speaker)[0]
    assert bent @ bent < 0.6 * np.sum((direction @ without) ** 2)
    assert bent @ bent + (bent @ pull) ** 2 == pytest.approx(np.sum((direction @ without) ** 2), rel=0.02)


def test_a_stray_is_flagged_and_named_and_an_outsider_is_not_named(rng):
    vectors, speaker = takes_of(rng, [12] * 40 + [1], 100)
    vectors[245] = unit_length(vectors[:12].sum(axis=0))
    vectors[30] = unit_length(unit_length(speaker_sums(vectors, speaker)[1][[8, 16]]).sum(axis=0))
    fit = fit_of(vectors, speaker)
    scores, is_clear, threshold = score_strays(fit, np.ones(481, bool))
    assert np.flatnonzero(scores > threshold).tolist() == [30, 245]
    assert (fit.like[245], is_clear[245], is_clear[30]) == (0, True, False)
    assert np.isnan(scores[-1])


@pytest.mark.parametrize(("usual", "threshold"), [(-1, 3.25), (-10, 10)])
def test_stray_scores_are_deviations_in_the_sample_and_a_take_nearest_its_own_is_safe(rng, usual, threshold):
    best = np.r_[rng.normal(usual, 1, 20_000), np.full(30_000, usual + 6)]
    strays = score_strays(Fit(0 * best, best, 0 * best, 0 * best), np.arange(50_000) < 20_000)
    assert (strays.scores[-1], strays.threshold) == pytest.approx((6, threshold), rel=0.03)


def test_a_speaker_with_few_takes_fits_as_well_as_one_with_many(rng):
    own = fit_of(*takes_of(rng, [2] * 300 + [30] * 20, 200, 1.5)).own
    assert own[:600].mean() == pytest.approx(own[600:].mean(), abs=0.02)


def test_cosines_are_those_of_the_space_stretched_along_the_pull_and_a_twin_is_no_other_speaker(rng):
    vectors, speaker = takes_of(rng, [5] * 12)
    pull, person = rng.normal(size=40), np.array([0, 1, 2, 3, 0, 5, 6, 1, 1, 9, 10, 10])
    stretch, sums = np.linalg.cholesky(np.eye(40) + np.outer(pull, pull)), speaker_sums(vectors, speaker)[1]
    takes, rest = unit_length(vectors @ stretch), unit_length((sums[speaker] - vectors) @ stretch)
    own = own_cosines(vectors, np.tile(pull, (60, 1)), speaker)
    np.testing.assert_allclose(own, np.vecdot(takes, rest), atol=1e-4)

    fit = fit_of(vectors, speaker, person, pull)
    cosines = np.where(person[speaker, None] == person, -9, takes @ unit_length(sums @ stretch).T)
    assert np.array_equal(fit.like, cosines.argmax(axis=1))
    np.testing.assert_allclose(fit.best, cosines.max(axis=1), atol=1e-4)
    second = np.where(person[fit.like, None] == person, -9, cosines).max(axis=1)
    np.testing.assert_allclose(fit.lead, fit.best - second, atol=1e-4)
    assert np.isnan(fit_of(vectors, speaker, 0 * person).best).all()


def test_two_people_are_told_from_one(rng):
    vectors, _ = takes_of(rng, [8, 4, 12, 10, 2], 200)
    mixed = two_voices(vectors[:12])
    assert mixed.score == pytest.approx(1, abs=0.25)
    assert np.flatnonzero(np.diff(mixed.is_second(vectors[:12]))).tolist() == [7]
    assert two_voices(vectors[12:24]).score < 0.2 < mixed_threshold(np.full(10, 0.1)) < mixed.score
    assert two_voices(vectors[24:]) is None
    assert mixed_threshold(rng.normal(0.5, 0.1, 9999)) == pytest.approx(0.825, abs=0.02)


def test_a_few_takes_that_are_nearly_the_same_are_not_a_second_person(rng):
    vectors, _ = takes_of(rng, [10], 200)
    assert two_voices(np.vstack([vectors, vectors[:1], vectors[:1]])).score < 0.2


def test_thresholds_match_closed_forms_and_ignore_the_guilty(rng):
    assert centre_and_spread(np.r_[rng.normal(3, 2, 50_000), [1e6] * 100]) == pytest.approx((3, 2), abs=0.05)
    scores = np.sort(np.r_[rng.exponential(size=10**6), [1e6] * 20])[::-1]
    assert tail_threshold(scores[:9000], 2000, 0.3, 10**6) == pytest.approx(np.log(10**6 / 0.3), abs=0.4)


def distances_with_twins(rng, nuisance):
    """Sixty voices, of which the last is the first again, in rooms that differ by `nuisance`."""
    voices = rng.normal(size=(60, 80))
    voices[-1] = voices[0] + 0.5 * rng.normal(size=80)
    rooms = nuisance * rng.normal(size=(60, 2))
    rooms[[0, -1]] = [[nuisance, 0], [-nuisance, 0]]
    points = np.hstack([voices, rooms])
    return squares(points)


def squares(points):
    return np.square(points[:, None] - points).sum(axis=2) + np.diag(np.full(len(points), np.nan))


def ranked(scores, count=10**4):
    return twins.best_pairs(scores, 0, 0, count)


def test_twins_are_found_across_rooms_and_with_missing_distances(rng):
    distance = distances_with_twins(rng, 8)
    assert distance[0, 59] > np.sort(distance[0])[10]
    distance[[3, 4], [4, 3]] = np.nan
    pairs = ranked(twins.residual_scores(distance, np.ones((60, 60))))
    assert (pairs.first[0], pairs.second[0]) == (0, 59)
    assert pairs.scores[0] > twins.twin_threshold(pairs, 60)
    assert len(pairs.scores) == pairs.known == 60 * 59 // 2 - 1

    # Likewise in the tile of the first thirty against the last.
    pairs = twins.best_pairs(twins.residual_scores(distance[:30, 30:], np.ones((30, 30))), 0, 30, 3)
    assert (pairs.first[0], pairs.second[0], len(pairs.scores), pairs.known) == (0, 59, 3, 900)


def test_the_plainest_twins_are_not_taken_for_the_pools_structure(rng):
    flagged = []
    for _ in range(20):
        pairs = ranked(twins.residual_scores(distances_with_twins(rng, 3), np.ones((60, 60))))
        assert (pairs.first[0], pairs.second[0]) == (0, 59)
        passing = pairs.scores > twins.twin_threshold(pairs, 60)
        flagged.append([passing[0], passing[1:].sum()])
    found, false_alarms = np.mean(flagged, axis=0)
    assert found >= 0.9
    assert false_alarms < 1


def test_a_distance_from_little_speech_counts_for_little(rng):
    distance, weights = distances_with_twins(rng, 0), np.ones((60, 60))
    distance[[3, 4], [4, 3]], weights[[3, 4], [4, 3]] = 0, 0.04
    scores = twins.residual_scores(distance, weights).scores
    assert scores[3, 4] < scores[0, 59] / 2


def test_the_threshold_is_passed_as_seldom_as_stated_even_if_everyone_has_a_twin(rng):
    scores = np.sort(np.r_[rng.exponential(size=10**6), [99] * 400])[::-1]
    pairs = twins.RankedPairs(scores, scores, scores[:3000], 10**6)
    assert np.log(10**6 / 0.6) - 0.5 < twins.twin_threshold(pairs._replace(scores=scores[400:]), 1000) < 15
    assert twins.twin_threshold(pairs, 1000) < 25


def test_twins_are_judged_by_their_own_neighbourhood(rng):
    # Ten speakers are all nearer to each other than the twins are.
    points = np.r_[0.1 * rng.normal(size=(10, 200)), rng.normal(size=(11, 200))]
    points[20] = points[14] + 0.5 * rng.normal(size=200)
    pairs = ranked(twins.neighbour_scores(np.sqrt(squares(points)), 1), 1)
    assert (pairs.first[0], pairs.second[0]) == (14, 20)


def test_nearness_against_neighbours_matches_its_definition(rng):
    distance = rng.random((30, 40))
    rows, columns = (np.sort(each)[:, 1:5].mean(axis=1) for each in (distance, distance.T))
    nearness = (rows[:, None] + columns) / 2 - distance
    centre, spread = centre_and_spread(nearness.ravel())
    scores, weights = twins.neighbour_scores(distance, 0.5)
    np.testing.assert_allclose(scores, (nearness - centre) / spread, atol=1e-5)
    assert weights == 0.5


def test_a_speaker_who_is_near_everyone_is_nobodys_twin(rng):
    distance, remoteness = distances_with_twins(rng, 0)[:11, :11], np.r_[-100, np.zeros(10)]
    evidence = twins.residual_scores(distance + remoteness[:, None] + remoteness, np.ones((11, 11)))
    assert evidence.scores[0].max() < 2
    np.testing.assert_allclose(evidence.scores, evidence.scores.T, atol=1e-4)


def test_evidence_combines_to_a_standard_score_by_its_weights(rng):
    sources = [twins.PairScores(rng.normal(size=(200, 200)), np.array(w)) for w in (3, 0, 4)]
    scores, weights = twins.combine(sources)
    np.testing.assert_allclose(scores, 0.6 * sources[0].scores + 0.8 * sources[2].scores, atol=1e-9)
    assert weights == 5


def test_the_best_pairs_of_tiles_are_the_best_of_all(rng):
    scores, one = rng.normal(size=(50, 50)), np.ones(())
    places = [(0, 20, 0, 20), (0, 20, 20, 50), (20, 50, 20, 50)]
    tiles = [twins.best_pairs(twins.PairScores(scores[a:b, c:d], one), a, c, 25) for a, b, c, d in places]
    pairs = twins.merge_pairs(tiles, 25)
    assert np.array_equal(pairs.scores, np.sort(scores[np.triu_indices(50, 1)])[:-26:-1])
    assert np.array_equal(scores[pairs.first, pairs.second], pairs.scores)
    assert pairs.known == 50 * 49 // 2


def test_among_few_speakers_twins_score_one_however_noisy_their_takes(rng):
    vectors, speaker = takes_of(rng, [40, 20], 2000, 2)
    scores = twins.small_corpus_scores(*speaker_sums(vectors, speaker + (np.arange(60) >= 10))).scores
    assert (scores[0, 1], scores[0, 2]) == pytest.approx((1, 0), abs=0.08)


def test_readings_are_compared_prompt_by_prompt_and_one_copy_is_bounded(rng):
    first, second = (
        [rng.normal(size=(n, 13)).astype(np.float32) for n in lengths]
        for lengths in ([20] + [30] * 5, [10] * 6)
    )
    second[1] = second[0]
    block = readings.Readings(Takes.of(first + second), np.tile(np.arange(6), 2), np.repeat([0, 1], 6))
    cost, frames = readings.compare_readings(block, block, (7, 7))
    logs = np.log(dtw_costs(Takes.of(first))[np.triu_indices(6, 1)])
    assert (frames[0, 1], frames[0, 6]) == (readings.STEP * 35, 0)
    assert cost[0, 1] == pytest.approx((25 * (logs[0] - np.median(logs)) - 10 * 0.5) / 35, abs=1e-3)


def test_a_sketch_is_matched_with_the_likest_longer_one_in_its_cell():
    patterns = unit_length(np.array([[1, 0], [1, 0.1], [1, 0.9], [0.9, 1], [0, 1]]))
    lengths = np.array([2.0, 1, 3, 4, 5])
    cosine, match = copies.nearest_fingerprints(patterns, lengths, np.array([0]))
    assert (match[:4].tolist(), cosine[4]) == ([2, 0, 3, 4], 0)
    cosine, match = copies.nearest_fingerprints(patterns, lengths, np.array([0, 4]))
    assert (match[[0, 1, 3]].tolist(), cosine[2]) == ([2, 0, 4], 0)


def test_a_crowd_under_one_id_is_told_from_people(rng):
    vectors, speaker = takes_of(rng, [12] * 10 + [1] * 41)
    speaker = np.minimum(speaker, 11)
    chances, pairs = similarity_within(vectors, speaker)
    assert chances[11] == pytest.approx(0.5, abs=0.05)
    assert np.flatnonzero(find_crowds(chances, pairs)).tolist() == [11]
    assert find_crowds(*similarity_within(vectors[120:], np.arange(41) % 4)).all()
    assert not find_crowds(*similarity_within(vectors[120:128], np.arange(8) % 2)).any()


def test_a_copy_is_known_at_any_lag_and_gain(rng):
    mfcc, other = rng.normal(size=(2, 200, 14)).astype(np.float32)
    quiet = np.r_[-60, np.zeros(13)].astype(np.float32)
    first, second = (np.vstack([[quiet] * a, mfcc, [quiet] * b]) for a, b in ((10, 50), (47, 5)))
    second[:, 0] -= 9
    is_speech = first[:, 0] > -60
    assert copies.modulation_fingerprint(first)[0] @ copies.modulation_fingerprint(second)[0] > 0.99
    assert copies.modulation_fingerprint(first)[1] == pytest.approx(copies.modulation_fingerprint(second)[1])
    assert copies.frame_similarity(first, is_speech, second) > 0.99
    assert copies.frame_similarity(second, second[:, 0] > -60, first) > 0.99
    assert copies.frame_similarity(first, is_speech, other) < 0.4
