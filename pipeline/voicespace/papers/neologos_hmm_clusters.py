"""Cluster speakers hierarchically, by the likelihood of their HMM states (Neologos, section 3.5).

The paper calls a cluster a pool. A cluster has its own state means, and keeps the variances, transitions and
state alignment of the background HMMs. Statistics are relative to those HMMs, in units of each state's
standard deviation.
"""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel


class PoolTree(NamedTuple):
    """For each merge: its children, numbered as in SciPy's linkage; its loss; its reference speaker."""

    children: Integers
    loss: Floats
    reference: Integers


def pool_tree(counts: Floats, sums: Floats, log_likelihood: Floats) -> PoolTree:
    """Cluster speakers by repeatedly merging the two clusters that lose the least log-likelihood.

    `counts` has the shape (speakers, states), `sums` (speakers, states, coefficients), and `log_likelihood`
    (speakers,). A cluster's reference speaker is the member whom its means fit best.

    Merging goes on until one cluster is left. The result has each merge's two children, loss and reference
    speaker, in the order of merging.
    """
    speakers = len(counts)
    weight = counts.astype(np.float32)
    mean = np.ascontiguousarray((sums / np.maximum(counts, 1)[..., None]).swapaxes(1, 2), np.float32)
    alive = np.zeros(speakers, bool)
    loss = np.full((speakers, speakers), np.inf, np.float32)
    for k in range(speakers):
        loss[k] = loss[:, k] = _losses(weight, mean, k, alive)
        alive[k] = True
    nearest = loss.argmin(axis=1)
    everyone = np.arange(speakers)
    node = everyone.copy()
    members = [[k] for k in range(speakers)]
    tree = PoolTree(np.empty((speakers - 1, 2), int), np.empty(speakers - 1), np.empty(speakers - 1, int))
    for merge in range(speakers - 1):
        a = int(loss[everyone, nearest].argmin())
        b = int(nearest[a])
        total = np.maximum(weight[a] + weight[b], 1)
        mean[a] = (weight[a] * mean[a] + weight[b] * mean[b]) / total
        weight[a] += weight[b]
        members[a] += members[b]
        pool = np.sort(members[a])
        fit = likelihood_per_frame(counts[pool], sums[pool], log_likelihood[pool], mean[a].T)
        tree.children[merge] = (node[a], node[b])
        tree.loss[merge] = loss[a, b]
        tree.reference[merge] = pool[fit.argmax()]
        node[a] = speakers + merge

        alive[[a, b]] = False
        loss[b] = loss[:, b] = np.inf
        loss[a] = loss[:, a] = _losses(weight, mean, a, alive)
        alive[a] = True
        outdated = alive & ((nearest == a) | (nearest == b) | (loss[a] < loss[everyone, nearest]))
        nearest[outdated] = loss[outdated].argmin(axis=1)
    return tree


def likelihood_per_frame(counts: Floats, sums: Floats, log_likelihood: Floats, means: Floats) -> Floats:
    """Return each speaker's log-likelihood per frame under a cluster's state means (equation 9).

    A speaker with no frames gets -inf.
    """
    gain = sums.reshape(len(sums), -1) @ means.ravel() - 0.5 * counts @ np.sum(means**2, axis=1)
    frames = counts.sum(axis=1)
    return np.where(frames > 0, (log_likelihood + gain) / np.maximum(frames, 1), -np.inf)


def _losses(weight: Floats, mean: Floats, pool: int, alive: Mask) -> Floats:
    """Return the log-likelihood lost by merging cluster `pool` with each `alive` cluster, or else inf."""
    losses = np.full(len(weight), np.inf, np.float32)
    _fill_losses(weight, mean, pool, np.flatnonzero(alive), np.empty(weight.shape[1], np.float32), losses)
    return losses


@kernel
def _fill_losses(
    weight: Floats, mean: Floats, pool: int, others: Integers, squares: Floats, losses: Floats
) -> None:
    """Write to `losses` the log-likelihood lost by merging cluster `pool` with each of `others`.

    `squares` is scratch space, with one value per state.
    """
    for other in others:
        squares[:] = 0
        for k in range(mean.shape[1]):
            x, y = mean[pool, k], mean[other, k]
            for s in range(len(squares)):
                squares[s] += (x[s] - y[s]) * (x[s] - y[s])
        n, m = weight[pool], weight[other]
        for s in range(len(squares)):
            squares[s] *= n[s] * m[s] / max(n[s] + m[s], np.float32(1))
        total = np.float32(0)
        for square in squares:
            total += square
        losses[other] = 0.5 * total
