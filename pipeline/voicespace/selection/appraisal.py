"""What a list is worth: whom it covers and how well, beside random lists, and who could stand in."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals import GOALS, Goal
from voicespace.selection.quality import SpeakerPool
from voicespace.selection.sampling import Sampler

PERCENTILES = (2.5, 50, 97.5)

_DRAWS, _READS = 200, 2e7
# A speaker is left out if the population's own speakers would leave only this share of it so far away.
_RARE = 0.05
# A metric with less than this share of the largest weight need not reach the least FOM.
_VETO_WEIGHT = 0.5


class CandidateScores(NamedTuple):
    """Of each candidate. All but `objective` have shape (candidates, metrics)."""

    quality: Floats
    fom: Floats
    z_score: Floats
    objective: Floats


class Clusters(NamedTuple):
    """Who stands for whom. A reference of -1 is nobody. The names are those of the stored selection."""

    reference: Integers
    overall_reference: Integers
    cluster_size: Integers
    isolated: Integers


class Coverage(NamedTuple):
    speaker_coverage: Floats
    coverage: Floats
    random_coverage: Floats
    unchosen_coverage: Floats
    random_unchosen_coverage: Floats


class OwnCoverage(NamedTuple):
    """A list beside lists of the population's own speakers."""

    own_size: int
    own_coverage: Floats
    own_random_coverage: Floats
    left_out: Mask


def score(goal: Goal, pool: SpeakerPool, scale: Floats, lists: Integers, random: Floats) -> CandidateScores:
    """The FOM is the percentage of random lists that are strictly worse (section 2.1.5).

    `random` has shape (metrics, draws). The FOM and the z-score are NaN where all lists are alike.
    """
    quality = goal.measure(pool, lists).T
    varies = np.ptp(random, axis=1) > 0
    fom = 100 * np.array([np.mean(random > own[:, None], axis=1) for own in quality])
    fom[~varies & (quality == random[:, 0])] = np.nan
    z_score = (random.mean(axis=1) - quality) / np.where(varies, random.std(axis=1), np.nan)
    return CandidateScores(quality, fom, z_score, goal.objective(scale, quality.T))


def falls_short(fom: Floats, metric_weight: Floats, floor: float) -> Mask:
    """Whether a FOM is under the floor for some metric that counts enough. Metrics are the last axis."""
    return np.asarray((fom[..., metric_weight >= _VETO_WEIGHT * metric_weight.max()] < floor).any(axis=-1))


def choose(fom: Floats, objective: Floats, metric_weight: Floats, floor: float) -> int:
    """The best weighted mean FOM among the lists that reach the floor, or among all if none does.

    The smaller objective breaks ties, and then the earlier list. `fom` has shape (lists, metrics).
    """
    # Rounded, so that the order of a sum does not decide.
    mean = np.average(np.nan_to_num(fom, nan=100), axis=1, weights=metric_weight).round(9)
    return int(np.lexsort((objective, -mean, falls_short(fom, metric_weight, floor)))[0])


def clusters(pool: SpeakerPool, metric_weight: Floats, members: Integers, random_quality: Floats) -> Clusters:
    served = (pool.service(metric, members) for metric in range(len(metric_weight)))
    reference = np.array([np.where(each.has_distance, members[each.place], -1) for each in served])
    scale = GOALS["cover"].scale(random_quality, metric_weight)
    to_members = (
        sum(each * pool.filled(metric, np.s_[rows, members]) for metric, each in enumerate(scale))
        for rows in pool.bands()
    )
    overall = members[np.concatenate([np.argmin(band, axis=1) for band in to_members])]
    overall[members] = members
    overall[(reference < 0).all(axis=0)] = -1
    sizes = np.array([np.bincount(row[row >= 0], minlength=len(overall)) for row in reference])
    return Clusters(reference, overall, sizes, (sizes[:, members] <= 1).sum(axis=1))


def coverage(
    pool: SpeakerPool,
    members: Integers,
    constraints: Constraints,
    random_quality: Floats,
    rng: np.random.Generator,
) -> Coverage:
    """`random_quality` is the Q of random lists, of shape (metrics, draws)."""
    draws = int(np.clip(_READS / (len(members) * len(pool.weight)), 3, _DRAWS))
    each, total = _speaker_coverage(pool, members), pool.weights.sum(axis=1, keepdims=True)
    random = [
        _mean_of_unchosen(pool, _speaker_coverage(pool, drawn), drawn)
        for drawn in Sampler(constraints).lists(draws, rng)
    ]
    return Coverage(
        np.where([survey.is_known for survey in pool.surveys], each, np.nan),
        (each * pool.weights / total).sum(axis=1),
        np.percentile(100 * (1 - random_quality / total / pool.usual[:, None]), PERCENTILES, axis=1).T,
        _mean_of_unchosen(pool, each, members),
        np.mean(random, axis=0),
    )


def supported(measure: Floats, random_mean: Floats, reliability: Floats) -> Floats:
    """The measure to expect on other speech of the same speakers, by Kelley's regression to the mean.

    A list is chosen partly for a metric's noise, so it keeps only the reliable share of its lead over random
    lists. A reliability of NaN is unknown, and counts as 1.
    """
    return np.asarray(measure + (1 - np.nan_to_num(reliability, nan=1.0)) * (random_mean - measure))


def random_equivalent(
    goal: Goal,
    pool: SpeakerPool,
    scale: Floats,
    reached: float,
    constraints: Constraints,
    rng: np.random.Generator,
) -> int:
    """The least size at which random lists reach this objective on average; -1 if at none.

    They hold those who are required, are drawn from those allowed, and heed no other constraint.
    """
    required = np.flatnonzero(constraints.required)
    others = np.flatnonzero(constraints.allowed & ~constraints.required)
    orders = np.array([np.concatenate([required, rng.permutation(others)]) for _ in range(_DRAWS)])

    def does_as_well(n: int) -> bool:
        lists = orders[: max(10, goal.most_draws(n) // 10), :n]
        return bool(goal.objective(scale, goal.measure(pool, lists)).mean() <= reached + 1e-9 * abs(reached))

    sizes = range(max(1, len(required)), orders.shape[1] + 1)
    found = bisect_left(sizes, True, key=does_as_well)
    return sizes[found] if found < len(sizes) else -1


def reserves(
    goal: Goal,
    pool: SpeakerPool,
    scale: Floats,
    members: Integers,
    constraints: Constraints,
    twins: Sequence[Integers],
    ranks: int,
) -> Integers:
    """For each member, who would best take their place within the constraints, or -1: (speakers, ranks)."""
    table, person = np.full((len(pool.weight), ranks), -1), np.arange(len(pool.weight))
    for each in twins:
        person[each] = each[0]
    for member, values in zip(members, goal.after_swaps(pool, scale, members), strict=True):
        able = np.flatnonzero(constraints.stand_ins(members, member) & (person != person[member]))
        best = able[np.argsort(values[able], kind="stable")[:ranks]]
        table[member, : len(best)] = best
    return table


def own_coverage(
    pool: SpeakerPool, metric_weight: Floats, members: Integers, population: Mask, rng: np.random.Generator
) -> OwnCoverage:
    """What as many of the population's own speakers would give, if chosen for it and if drawn at random.

    A population no larger than the list is compared with all of its own but one.
    """
    own = np.flatnonzero(population)
    n = min(len(members), len(own) - 1)
    among_own = Constraints(n, np.zeros_like(population), population)
    best = GOALS["cover"].solve(pool, metric_weight / pool.usual, among_own, rng, effort=0.1).members
    weights = pool.weights / pool.weights.sum(axis=1, keepdims=True)

    # The odds that a speaker's k-th neighbour is their nearest member, in a random list that lacks them.
    others = np.arange(len(own) - 1, 0, -1)
    odds = -np.diff(np.cumprod(np.append(1, np.maximum(others - n, 0) / others)))
    typical_ranks = np.searchsorted(odds.cumsum(), (np.arange(40) + 0.5) / 40)
    expected, remoteness = [], np.zeros(len(population))
    for metric, weight in enumerate(weights):
        mean, typical = 0.0, []
        for place in np.flatnonzero(weight[own]):
            row = np.sort(np.delete(pool.filled(metric, np.s_[own[place], own]), place))
            mean += weight[own[place]] * (row @ odds)
            typical.append(row[typical_ranks])
        expected.append(100 * (1 - mean / pool.usual[metric]))
        far = float(np.quantile(typical, 1 - _RARE)) or 1e-12 * pool.usual[metric]
        remoteness += metric_weight[metric] * (weight > 0) * (pool.service(metric, members).first / far - 1)
    chosen = (_speaker_coverage(pool, best) * weights).sum(axis=1)
    return OwnCoverage(n, chosen, np.array(expected), remoteness > 0)


def _speaker_coverage(pool: SpeakerPool, members: Integers) -> Floats:
    costs = [pool.service(metric, members).first for metric in range(len(pool.distances))]
    return np.asarray(100 * (1 - np.array(costs) / pool.usual[:, None]))


def _mean_of_unchosen(pool: SpeakerPool, values: Floats, members: Integers) -> Floats:
    weights = pool.weights.copy()
    weights[:, members] = 0
    total = weights.sum(axis=1)
    return np.asarray((values * weights).sum(axis=1) / np.where(total > 0, total, np.nan))
