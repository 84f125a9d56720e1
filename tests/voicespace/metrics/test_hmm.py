import itertools

import numpy as np
import pytest
from scipy.stats import norm

from voicespace.metrics.hmm import viterbi
from voicespace.metrics.pools import pool_tree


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
