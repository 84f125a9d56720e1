"""Rank a selection against random ones, find its reserves, and choose its size."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, join, pieces, stream
from voicespace.selection.constraints import Constraints, random_lists
from voicespace.selection.goals import GOALS, Goal
from voicespace.selection.quality import SpeakerPool, find_nearest_members

PERCENTILES = (2.5, 50, 97.5)

_DRAWS = 200
_DRAWS_A_TASK = 10
_READS = 2e7
# Up to this size, the equivalent number of random speakers is exact. Above it, it is good to about 1%.
_EXACT_SIZE = 100
# A speaker counts as left out if they are farther from the selection than all but this fraction of the
# population would be from a random selection of its own speakers.
_RARE = 0.05
# A metric with less than this fraction of the largest weight need not reach the minimum FOM.
_VETO_WEIGHT = 0.5
# A first reserve may be worse than the best replacement by `_SMALL_COST` times the selection's lead over
# random selections. It must be among the `_OFFERS` best replacements.
_SMALL_COST = 0.05
_OFFERS = 64

Estimator = Callable[[Integers], Floats]

# Returns the constraints on selections of size n or, given a second size, of any size from it to n.
Sized = Callable[[int, int | None], Constraints]

_ALL_TRIED = 12
_GRID = 4
_EFFORT = 0.1


class CandidateScores(NamedTuple):
    """The scores of candidate selections. All but `objective` have shape (candidates, metrics)."""

    quality: Floats
    fom: Floats
    z_score: Floats
    objective: Floats


class Clusters(NamedTuple):
    """The assignment of speakers to selected speakers. The field names are those of the stored selection.

    Attributes:
        reference: Each speaker's nearest selected speaker, or -1 for none. Shape (metrics, speakers).
        overall_reference: The same under all metrics together. Shape (speakers,).
        cluster_size: How many speakers each speaker represents. Shape (metrics, speakers).
        isolated: For each metric, how many selected speakers represent at most one speaker.
    """

    reference: Integers
    overall_reference: Integers
    cluster_size: Integers
    isolated: Integers


class Coverage(NamedTuple):
    """The coverage of a selection and of random selections, in percent, under each metric."""

    speaker_coverage: Floats
    coverage: Floats
    random_coverage: Floats
    unchosen_coverage: Floats
    random_unchosen_coverage: Floats


class OwnCoverage(NamedTuple):
    """The coverage that the population's own speakers would give, and who the selection leaves out."""

    own_size: int
    own_coverage: Floats
    own_random_coverage: Floats
    left_out: Mask


def score(goal: Goal, scale: Floats, quality: Floats, ranked: Floats, random: Floats) -> CandidateScores:
    """Return the Figure of Merit (FOM), z-score and objective of each candidate selection.

    The FOM is the percentage of random selections that are strictly worse (section 2.1.5). The FOM and the
    z-score are NaN where all selections are alike.

    Args:
        quality: The candidates' measures, of shape (metrics, candidates).
        ranked: The same measures, estimated in the same way as `random`.
        random: The measures of the random selections, of shape (metrics, draws).
    """
    varies = np.ptp(random, axis=1) > 0
    fom = 100 * np.array([np.mean(random > own[:, None], axis=1) for own in ranked.T])
    fom[~varies & (random[:, 0] == ranked.T)] = np.nan
    z_score = (random.mean(axis=1) - ranked.T) / np.where(varies, random.std(axis=1), np.nan)
    return CandidateScores(quality.T, fom, z_score, goal.objective(scale, quality))


def falls_short(fom: Floats, metric_weight: Floats, floor: float) -> Mask:
    """Return whether the FOM is below `floor` for any heavily weighted metric. Metrics are the last axis.

    A metric is heavily weighted if it has at least `_VETO_WEIGHT` of the largest weight. A FOM of NaN never
    falls short.
    """
    return np.asarray((fom[..., metric_weight >= _VETO_WEIGHT * metric_weight.max()] < floor).any(axis=-1))


def choose(fom: Floats, objective: Floats, metric_weight: Floats, floor: float) -> int:
    """Return the index of the candidate selection with the best weighted mean FOM.

    Candidates that reach `floor` come first. Ties go to the smaller objective, and then to the earlier
    candidate. `fom` has shape (candidates, metrics). A FOM of NaN counts as 100.
    """
    # Rounded, so that the order of a sum does not decide.
    mean = np.average(np.nan_to_num(fom, nan=100), axis=1, weights=metric_weight).round(9)
    return int(np.lexsort((objective, -mean, falls_short(fom, metric_weight, floor)))[0])


def draw(
    estimate: Estimator | None,
    sample: SpeakerPool,
    constraints: Constraints,
    count: int,
    rng: np.random.Generator,
) -> Arrays:
    """Draw `count` random selections that meet the constraints, and return their `Q` and `measure`.

    Both have shape (metrics, count). The measure comes from `estimate`, or is Q if that is None.
    """
    lists = random_lists(constraints, count, rng)
    quality = sample.quality(lists)
    return {"measure": estimate(lists) if estimate else quality, "Q": quality}


def clusters(pool: SpeakerPool, metric_weight: Floats, members: Integers, random_quality: Floats) -> Clusters:
    """Assign each speaker to the nearest selected speaker, under each metric and overall.

    Unselected speakers outside the population are not assigned. The overall assignment uses the metrics' sum,
    scaled by `metric_weight` over the mean of `random_quality`. The result also has the clusters' sizes, and
    the number of isolated members.
    """
    position = pool.nearest_members(members).position
    everyone = np.arange(len(pool))
    reference = np.where(
        (position >= 0) & (pool.population | np.isin(everyone, members)), members[position], -1
    )
    overall = reference[0].copy()
    if len(reference) > 1:
        scale = GOALS["cover"].scale(random_quality, metric_weight)
        overall = members[
            pool.map("references", partial(_nearest_overall, scale, members), everyone)["position"]
        ]
    overall[members] = members
    overall[(reference < 0).all(axis=0)] = -1
    sizes = np.array([np.bincount(row[row >= 0], minlength=len(overall)) for row in reference])
    return Clusters(reference, overall, sizes, (sizes[:, members] <= 1).sum(axis=1))


def _nearest_overall(scale: Floats, members: Integers, pool: SpeakerPool, rows: Integers) -> Arrays:
    """Return the `position` in `members` of each row's nearest member, under the scaled sum of metrics."""
    return {
        "position": np.argmin(
            sum(each * pool.block(m, rows, members) for m, each in enumerate(scale)), axis=1
        )
    }


def coverage(
    pool: SpeakerPool,
    members: Integers,
    constraints: Constraints,
    random_quality: Floats,
    rng: np.random.Generator,
) -> Coverage:
    """Return the coverage of a selection by speaker and on average, beside that of random selections.

    `random_quality` is the Q of random selections, of shape (metrics, draws). Coverage is 100 at distance 0,
    and 0 at the metric's mean distance. That of random selections is given at `PERCENTILES`. The mean over
    unselected speakers is given too, for which further random selections are drawn under `constraints`.
    """
    each = _coverage(pool, pool.nearest_members(members).first)
    total = pool.weights.sum(axis=1, keepdims=True)
    sample = pool.sample
    draws = int(np.clip(_READS / (constraints.n * len(sample.counted)), 3, _DRAWS))
    lists = pieces(random_lists(constraints, draws, rng), _DRAWS_A_TASK)
    random = join(list(pool.run("coverage", [partial(_random_unchosen, sample, some) for some in lists])))
    return Coverage(
        np.where(pool.is_known & (pool.population | np.isin(np.arange(len(pool)), members)), each, np.nan),
        (each * pool.weights / total).sum(axis=1),
        np.percentile(_coverage(pool, random_quality / total), PERCENTILES, axis=1).T,
        _mean_of_unchosen(pool, each[:, pool.counted], members),
        random["coverage"].mean(axis=0),
    )


def _random_unchosen(sample: SpeakerPool, lists: Integers) -> Arrays:
    """Return the mean `coverage` of the unselected speakers, of shape (selections, metrics)."""
    means = []
    for members in lists:
        first = sample.map("", partial(find_nearest_members, members), sample.counted)["first"].T
        means.append(_mean_of_unchosen(sample, _coverage(sample, first), members))
    return {"coverage": np.array(means)}


def regress_to_mean(measure: Floats, random_mean: Floats, reliability: Floats) -> Floats:
    """Return the measure to expect on other speech of the same speakers, by Kelley's regression.

    A selection is chosen partly for a metric's noise, so it keeps only the reliable fraction of its lead over
    random selections. A reliability of NaN is unknown, and counts as 1.
    """
    return measure + (1 - np.nan_to_num(reliability, nan=1.0)) * (random_mean - measure)


def random_equivalent(
    goal: Goal,
    estimate: Estimator,
    scale: Floats,
    reached: float,
    constraints: Constraints,
    draws: int,
    rng: np.random.Generator,
) -> Arrays:
    """Return the smallest `size` at which random selections reach the objective `reached` on average.

    The size is -1 if none does. The random selections contain the required speakers and are drawn from the
    allowed speakers. They ignore all other constraints.
    """
    required = np.flatnonzero(constraints.required)
    others = np.flatnonzero(constraints.allowed & ~constraints.required)
    orders = np.array([np.concatenate([required, rng.permutation(others)]) for _ in range(draws)])

    @cache
    def shortfall(n: int) -> float:
        """Return how far the mean objective of random selections of size n is above `reached`."""
        return float(goal.objective(scale, estimate(orders[:, :n])).mean() - reached - 1e-9 * abs(reached))

    # Large selections are slow to measure, so approach the size from below, and interpolate a large one.
    low = max(1, len(required)) - 1
    high = constraints.n
    while shortfall(high) > 0:
        if high == orders.shape[1]:
            return {"size": np.array(-1)}
        low = high
        high = min(2 * high, orders.shape[1])
    while high - low > 1:
        if high > _EXACT_SIZE and high <= 1.25 * low and low >= len(required):
            share = shortfall(low) / (shortfall(low) - shortfall(high))
            return {"size": np.ceil(low + share * (high - low))}
        middle = (low + high) // 2
        low, high = (middle, high) if shortfall(middle) > 0 else (low, middle)
    return {"size": np.array(high)}


def reserves(
    after_swaps: Iterable[Floats],
    members: Integers,
    constraints: Constraints,
    twins: Sequence[Integers],
    ranks: int,
    lead: float,
    matched: Collection[Integers] = (),
) -> Integers:
    """Rank the best replacements for each selected speaker that keep the constraints.

    `matched` has each speaker's group in each matched column. Replacements who share more of these groups
    with the selected speaker come first. Selected speakers get different first reserves where that costs
    little of `lead`, the selection's lead over random selections. `after_swaps` is what `Goal.after_swaps`
    yields. A speaker's twins are never their reserves, and unselected speakers have none.

    Returns:
        Speaker indices of shape (speakers, ranks), with -1 where there is no reserve.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    speakers = len(constraints.allowed)
    table = np.full((speakers, ranks), -1)
    person = np.arange(speakers)
    for each in twins:
        person[each] = each[0]
    ranked = []
    offers = []
    costs = []
    for position, (member, values) in enumerate(zip(members, after_swaps, strict=True)):
        able = np.flatnonzero(constraints.replacements(members, member) & (person != person[member]))
        # A group that is not shared outweighs any difference in the objective.
        penalty = 2 * np.abs(values[able]).max(initial=0) + abs(lead) + 1
        values = values + penalty * sum(groups != groups[member] for groups in matched)
        if len(able) > (most := max(ranks, _OFFERS)):
            able = able[values[able] <= np.partition(values[able], most - 1)[most - 1]]
        ranked.append(best := able[np.argsort(values[able], kind="stable")[:most]])
        cost = (values[best] - values[best[:1]]) / (_SMALL_COST * lead) if lead > 0 else np.arange(len(best))
        # A member may also keep its best reserve and share it, at the cost that counts as small.
        offers.append(np.append(best[cost < 1], speakers + position))
        costs.append(np.append(cost[cost < 1], 1))
    # Use positive integers: the matching may not terminate on floats, and reads 0 as a missing edge.
    weights = 1 + np.rint(1e6 * np.concatenate(costs))
    starts = np.cumsum([0, *map(len, offers)])
    offered = csr_array((weights, np.concatenate(offers).astype(np.int32), starts.astype(np.int32)))
    for member, best, first in zip(
        members, ranked, min_weight_full_bipartite_matching(offered)[1], strict=True
    ):
        best = best[np.argsort(best != first, kind="stable")][:ranks]
        table[member, : len(best)] = best
    return table


def own_coverage(
    pool: SpeakerPool, metric_weight: Floats, members: Integers, population: Mask, rng: np.random.Generator
) -> OwnCoverage:
    """Return the coverage of a population by as many of its own speakers, both optimised and random.

    Also mark the speakers who are unusually far from `members`. If the population is no larger than the
    selection, all of its speakers but one are used. A speaker is unusually far beyond the distance that only
    `_RARE` of the population would have from such a random selection, on a weighted average over the metrics.
    """
    own = np.flatnonzero(population)
    n = min(len(members), len(own) - 1)
    among_own = Constraints(n, np.zeros_like(population), population)
    best = (
        GOALS["cover"]
        .solve(pool.with_candidates(population), metric_weight / pool.usual, among_own, rng, effort=0.1)
        .members
    )
    weights = pool.weights / pool.weights.sum(axis=1, keepdims=True)
    sample = pool.sample
    chosen = (_coverage(pool, pool.nearest_members(best).first) * weights).sum(axis=1)

    # The probability that a speaker's k-th neighbour is their nearest member, in a random selection that
    # lacks the speaker.
    others = np.arange(len(own) - 1, 0, -1)
    odds = -np.diff(np.cumprod(np.append(1, np.maximum(others - n, 0) / others)))
    rows = sample.counted
    stands_for = sample.stands_for[sample.counted]
    found = pool.map("the population's own", partial(_to_random_lists, own, odds), rows)
    expected = (weights[:, rows] * stands_for * found["mean"].T).sum(axis=1, keepdims=True)
    remoteness = np.zeros(len(pool))
    for metric, (weight, first) in enumerate(zip(weights, pool.nearest_members(members).first, strict=True)):
        typical = found["typical"][:, metric].repeat(
            (weight[rows] > 0) * np.rint(stands_for).astype(int), axis=0
        )
        far = float(np.quantile(typical, 1 - _RARE)) or 1e-12 * pool.usual[metric]
        remoteness += metric_weight[metric] * (weight > 0) * (first / far - 1)
    return OwnCoverage(n, chosen, _coverage(pool, expected)[:, 0], remoteness > 0)


def _to_random_lists(own: Integers, odds: Floats, pool: SpeakerPool, rows: Integers) -> Arrays:
    """Return each row's `mean` distance to a random selection from `own`, and 40 `typical` quantiles of it.

    `odds[k]` is the probability that the k-th neighbour is the nearest member.
    """
    ranks = np.searchsorted(odds.cumsum(), (np.arange(40) + 0.5) / 40)
    means = []
    typical = []
    for metric in range(len(pool.distances)):
        block = pool.block(metric, rows, own)
        block[np.arange(len(rows)), own.searchsorted(rows)] = np.inf
        block.sort(axis=1)
        means.append(np.einsum("ij,j->i", block[:, :-1], odds))
        typical.append(block[:, ranks])
    return {"mean": np.stack(means, axis=1), "typical": np.stack(typical, axis=1)}


def _coverage(pool: SpeakerPool, distances: Floats) -> Floats:
    """Convert distances to coverage in percent: 100 at distance 0, and 0 at the metric's mean distance."""
    return 100 * (1 - distances / pool.usual[:, None])


def _mean_of_unchosen(pool: SpeakerPool, values: Floats, members: Integers) -> Floats:
    """Return each metric's weighted mean of `values` over the unselected speakers.

    `values` has shape (metrics, speakers in `pool.counted`).
    """
    weights = (pool.weights * pool.stands_for)[:, pool.counted] * ~np.isin(pool.counted, members)
    total = weights.sum(axis=1)
    return np.asarray((values * weights).sum(axis=1) / np.where(total > 0, total, np.nan))


def possible_sizes(constraints_at: Sized, most: int) -> range:
    """Return the range from the smallest to the largest feasible size of a selection, up to `most`.

    The last size is feasible, but others may not be. The range is empty if no size is feasible.
    """
    sizes = range(1, most + 1)
    largest = bisect_left(sizes, True, key=lambda n: not constraints_at(most, n).can_be_met)
    while largest and not constraints_at(largest, None).can_be_met:
        largest -= 1
    return sizes[bisect_left(sizes[:largest], True, key=lambda n: constraints_at(n, 1).can_be_met) : largest]


def best_size(
    goal: Goal,
    pool: SpeakerPool,
    scale: Floats,
    constraints_at: Sized,
    sizes: range,
    seed: int,
    held: int = 0,
) -> int:
    """Return the size among `sizes` whose best selection has the lowest objective.

    A tie goes to `held`, the size used so far, or else to the smaller size. Under a budget, more speakers
    means cheaper speakers, so the largest size need not be the best. A long range is searched on ever finer
    grids.
    """
    reached: dict[int, float] = {}
    while len(sizes) > 1:
        step = 1 if len(sizes) <= _ALL_TRIED else -(-len(sizes) // _GRID)
        for n in sizes[::-step]:
            if n not in reached and (constraints := constraints_at(n, None)).can_be_met:
                members = goal.solve(pool, scale, constraints, stream(seed, "size", n), _EFFORT).members
                reached[n] = float(goal.objective(scale, goal.measure(pool, np.array([members])))[0])
        best = min(sorted(reached), key=lambda n: (reached[n], n != held))
        if step <= max(1, best // 100):
            return best
        sizes = range(max(sizes.start, best - step + 1), min(sizes.stop, best + step))
    return sizes[0]
