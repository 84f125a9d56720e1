import itertools

import numpy as np
import pytest
from scipy.stats import norm

from voicespace.metrics.base import Settings, Speech
from voicespace.metrics.phonetic import PhoneHmms, viterbi
from voicespace.papers.neologos_hmm_clusters import pool_tree


def test_viterbi_agrees_with_a_direct_search():
    rng = np.random.default_rng(0)
    mean, variance, stay = rng.normal(size=(6, 2)), rng.uniform(0.5, 2, (6, 2)), rng.uniform(0.2, 0.8, 6)
    lengths, phones, frames = np.array([7, 3, 9]), np.array([1, 0, 0]), rng.normal(size=(19, 2))

    def scored_paths(segment, phone):
        for cuts in itertools.combinations(range(1, len(segment)), 2):
            own, durations = 3 * phone + np.arange(3), np.diff([0, *cuts, len(segment)])
            path = np.repeat(own, durations)
            moves = np.sum((durations - 1) * np.log(stay[own]) + np.log(1 - stay[own]))
            yield norm.logpdf(segment, mean[path], np.sqrt(variance[path])).sum() + moves, path.tolist()

    best = [max(scored_paths(*each)) for each in zip(np.split(frames, [7, 10]), phones, strict=True)]
    state, likelihood = viterbi(frames, lengths, phones, mean, variance, stay)
    assert likelihood == pytest.approx(sum(score for score, _ in best))
    assert state.tolist() == [s for _, path in best for s in path]


def test_pools_merge_as_a_direct_search_on_the_frames_does():
    rng = np.random.default_rng(1)
    # By speaker and state: frames in units of the state's deviation.
    frames = [
        [rng.normal(rng.normal(size=2), 1, (rng.integers(1, 9), 2)) for _ in range(3)] for _ in range(9)
    ]

    def likelihood(speakers, pool):
        means = [np.concatenate([frames[k][s] for k in pool]).mean(axis=0) for s in range(3)]
        return sum(norm.logpdf(frames[k][s], means[s]).sum() for k in speakers for s in range(3))

    counts = np.array([[len(state) for state in own] for own in frames], float)
    sums = np.array([[state.sum(axis=0) for state in own] for own in frames])
    tree = pool_tree(counts, sums, np.array([norm.logpdf(np.concatenate(own)).sum() for own in frames]))
    pools = {k: [k] for k in range(9)}
    for merge in range(8):
        loss, a, b = min(
            (likelihood(p, p) + likelihood(q, q) - likelihood(p + q, p + q), a, b)
            for (a, p), (b, q) in itertools.combinations(pools.items(), 2)
        )
        pool = pools[9 + merge] = pools.pop(a) + pools.pop(b)
        assert sorted(tree.children[merge]) == [a, b]
        assert tree.loss[merge] == pytest.approx(loss, rel=1e-4)
        assert (
            tree.reference[merge] == pool[np.argmax([likelihood([k], pool) / counts[k].sum() for k in pool])]
        )


def test_the_matrix_is_the_weighted_kl_between_states_adapted_to_planted_frames():
    rng = np.random.default_rng(2)
    # Far enough apart that each frame's state is beyond doubt.
    mean, variance = 40.0 * rng.normal(size=(6, 13)), rng.uniform(0.5, 2, (6, 13))
    occupancy = rng.dirichlet(np.ones(6))
    background = {"mean": mean, "variance": variance, "stay": np.full(6, 0.5), "occupancy": occupancy}
    speeches, adapted = [], []
    for _ in range(3):
        state = np.repeat(np.tile(np.arange(6), 4), rng.integers(1, 6, 24))
        frames = (mean + rng.normal(size=mean.shape))[state] + rng.normal(size=(len(state), 13))
        cepstra, every = np.pad(frames, [(0, 0), (1, 0)]).astype(np.float32), np.ones(len(state), bool)
        speeches.append(Speech(cepstra, every, np.array([len(state)]), 16_000, "none", state // 3, ~every))
        adapted.append(
            [(frames[state == s].sum(0) + 16 * mean[s]) / (np.sum(state == s) + 16) for s in range(6)]
        )

    def divergence(a, b):
        x = mean[..., None] + np.linspace(-14, 14, 2001)
        p, q = (norm.logpdf(x, np.array(each)[..., None], np.sqrt(variance)[..., None]) for each in (a, b))
        return occupancy @ np.trapezoid((np.exp(p) - np.exp(q)) * (p - q), x).sum(axis=1)

    metric = PhoneHmms(Settings(published=True, phones=["a", "b"]))
    block = metric.block(metric.models(speeches, background), speeches)
    expected = [[divergence(a, b) for b in adapted] for a in adapted]
    np.testing.assert_allclose(metric.compare(block, block, background)["distance"], expected, rtol=1e-4)


def test_training_finds_planted_states_and_their_durations():
    rng = np.random.default_rng(3)
    mean, stay = 4.0 * rng.normal(size=(6, 13)), np.array([0.5, 0.8, 0.6, 0.7, 0.5, 0.6])
    visits = np.tile(np.arange(6), 400)
    state = np.repeat(visits, rng.geometric(1 - stay[visits]))
    cepstra = np.pad(mean[state] + rng.normal(size=(len(state), 13)), [(0, 0), (1, 0)]).astype(np.float32)
    every = np.ones(len(state), bool)
    speech = Speech(cepstra, every, np.array([len(state)]), 16_000, "none", state // 3, ~every)
    found = PhoneHmms(Settings(phones=["a", "b"])).background([speech], rng)
    np.testing.assert_allclose(found["mean"], mean, atol=0.15)
    np.testing.assert_allclose(found["variance"], 1, atol=0.25)
    np.testing.assert_allclose(found["stay"], stay, atol=0.05)
    np.testing.assert_allclose(found["occupancy"], np.bincount(state) / len(state), atol=0.002)
