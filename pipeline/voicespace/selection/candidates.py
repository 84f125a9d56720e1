"""Every method proposes lists, every list is scored under every metric, and one is chosen."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, stream
from voicespace.selection import heuristics
from voicespace.selection.constraints import Constraints
from voicespace.selection.optimal import optimal_list
from voicespace.selection.quality import Pool, figure_of_merit
from voicespace.selection.sampling import random_lists

METHODS = ("optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools")

PERCENTILES = (2.5, 50, 97.5)
DRAWS_A_BLOCK = 5000
_KMEDIANS_STARTS = 20


def random_qualities(pool: Pool, constraints: Constraints, seed: int, blocks: Mapping[int, int]) -> Arrays:
    """Q of random lists, given how many to draw in each numbered block."""
    lists = (
        random_lists(constraints, count, stream(seed, "lists", block)) for block, count in blocks.items()
    )
    return {"quality": np.hstack([pool.quality(drawn) for drawn in lists])}


def scale_of(random: Floats) -> Floats:
    """What each metric's Q is multiplied by in the objective."""
    mean = random.mean(axis=1)
    return np.ones(1) if len(mean) == 1 else 1 / np.where(mean > 0, mean, 1)


def propose_optimal(pool: Pool, constraints: Constraints, scale: Floats, seed: int) -> Arrays:
    solution = optimal_list(pool.stacked(scale), constraints, stream(seed, "optimal"))
    return {"optimal": solution.members, "lower_bound": np.array(solution.lower_bound)}


def propose_heuristics(
    pool: Pool,
    constraints: Constraints,
    scale: Floats,
    seed: int,
    methods: Collection[str],
    tree: Arrays | None,
) -> Arrays:
    """Lists by method, on the metrics that have a scale. `good` are the better half of K-medians' optima."""
    distance, weight = pool.combined(scale), pool.weight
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
        lists["hmm-pools"] = heuristics.pool_references(
            tree["children"], tree["reference"], distance, weight, constraints
        )
    return lists


def choose(fom: Floats, objective: Floats, floor: float) -> int:
    """The best mean FOM among the lists that reach the floor under every metric, or among all if none does.

    The smaller objective breaks ties, and then the earlier list. `fom` has shape (metrics, lists).
    """
    fom = np.nan_to_num(fom, nan=100)
    # Rounded, so that the order of a sum does not decide.
    return int(np.lexsort((objective, -fom.mean(axis=0).round(9), fom.min(axis=0) < floor))[0])


def judge(pool: Pool, lists: Sequence[Integers], random: Floats, floor: float) -> Arrays:
    """Score the candidates, choose one, and describe it. Keys are the names in the stored selection."""
    scale, speakers = scale_of(random), len(pool.weight)
    quality = pool.quality(np.array(lists))
    fom, z_score = figure_of_merit(quality, random)
    objective = (scale[:, None] * quality).sum(axis=0)
    best = choose(fom, objective, floor)
    members = lists[best]
    reference, cost = map(
        np.array, zip(*(pool.references(m, members) for m in range(len(scale))), strict=True)
    )
    to_members = sum(s * pool.filled(m, np.s_[:, members]) for m, s in enumerate(scale))
    overall = members[np.argmin(to_members, axis=1)]
    overall[members] = members
    sizes = np.array([np.bincount(row[row >= 0], minlength=speakers) for row in reference])
    usual = np.array([[pool.mean_distance(metric) or 1.0] for metric in range(len(scale))])
    total = pool.weight.sum()
    selected = np.array([np.isin(np.arange(speakers), candidate) for candidate in lists])
    scores = {
        "selected": selected,
        "quality": quality.T,
        "fom": fom.T,
        "z_score": z_score.T,
        "objective": objective,
    }
    return {
        **{name: values[best] for name, values in scores.items()},
        **{f"candidate_{name}": values for name, values in scores.items()},
        "best": np.array(best),
        "reference": reference,
        "overall_reference": np.where((reference < 0).all(axis=0), -1, overall),
        "cluster_size": sizes,
        "isolated": (sizes[:, members] <= 1).sum(axis=1),
        "speaker_coverage": 100 * (1 - cost / usual),
        "coverage": 100 * (1 - quality[:, best] / total / usual[:, 0]),
        "random_coverage": np.percentile(100 * (1 - random / total / usual), PERCENTILES, axis=1).T,
    }
