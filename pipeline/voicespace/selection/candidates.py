"""Every method proposes lists, every list is scored under every metric, and one is chosen."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, stream
from voicespace.selection import heuristics
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals import Goal
from voicespace.selection.heuristics import PoolTree
from voicespace.selection.quality import Pool, figure_of_merit

_KMEDIANS_STARTS = 20
# A metric with less than this share of the largest weight need not reach the least FOM.
_VETO_WEIGHT = 0.5


class Scores(NamedTuple):
    """Of each candidate. All but `objective` have shape (candidates, metrics)."""

    quality: Floats
    fom: Floats
    z_score: Floats
    objective: Floats


def propose_heuristics(
    pool: Pool,
    constraints: Constraints,
    scale: Floats,
    seed: int,
    methods: Collection[str],
    tree: PoolTree | None,
) -> dict[str, Integers]:
    """Lists by method, on the metrics that have a scale. `good` are the better half of K-medians' optima."""
    distance, weight = pool.combined(scale), pool.weights[scale > 0].max(axis=0)
    lists = {}
    if "kmedians" in methods or "focal" in methods:
        rng = stream(seed, "kmedians")
        optima = np.array(
            [heuristics.k_medians(distance, weight, constraints, rng) for _ in range(_KMEDIANS_STARTS)]
        )
        optima = optima[np.argsort(scale @ pool.quality(optima), kind="stable")]
        lists["good"] = optima[: _KMEDIANS_STARTS // 2]
        if "kmedians" in methods:
            lists["kmedians"] = next(filter(constraints.met_by, optima), optima[0])
    if "agglomerative" in methods:
        lists["agglomerative"] = heuristics.agglomerative(distance, weight, constraints)
    if "divisive" in methods:
        lists["divisive"] = heuristics.divisive(distance, weight, constraints)
    if tree and "hmm-pools" in methods:
        lists["hmm-pools"] = heuristics.pool_references(tree, distance, weight, constraints)
    return lists


def named(
    methods: Sequence[str], proposed: Mapping[str, Mapping[str, Integers]], constraints: Constraints
) -> dict[str, Integers]:
    """The lists that meet the constraints, as `kmedians on dtw` and the like.

    `proposed` holds lists by method, under what they were found on: `on dtw`, `stacked` or nothing.
    """
    lists: dict[str, Integers] = {}
    for method in methods:
        found = {view: each[method] for view, each in proposed.items() if method in each}
        lists |= {f"{method} {view}" if len(found) > 1 else method: each for view, each in found.items()}
        if method == "focal":
            good = np.stack([each["good"] for view, each in proposed.items() if view[:3] == "on "], axis=1)
            lists["focal"] = heuristics.focal(list(good.reshape(-1, constraints.n)), constraints.n)
    return {name: members for name, members in lists.items() if constraints.met_by(members)}


def score(goal: Goal, pool: Pool, scale: Floats, lists: Integers, random: Floats) -> Scores:
    measures = goal.measure(pool, lists)
    fom, z_score = figure_of_merit(measures, random)
    return Scores(measures.T, fom.T, z_score.T, goal.objective(scale, measures))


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
