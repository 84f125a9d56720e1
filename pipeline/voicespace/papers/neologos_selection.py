"""The heuristics with which Charlet et al. (section 4) choose speakers, on one square distance matrix."""

import heapq
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, starts_of, stream
from voicespace.selection.constraints import Constraints
from voicespace.selection.quality import SpeakerPool

_KMEDIANS_STARTS = 20


def propose(
    pool: SpeakerPool,
    constraints: Constraints,
    seed: int,
    methods: Collection[str],
    scale: Floats,
    tree: Integers | None,
) -> dict[str, Integers]:
    """Run the named heuristics on the scaled sum of the metrics, and return each one's selection.

    For `kmedians` and `focal`, the entry `good` holds the better half of the local optima of K-medians.
    `tree` is the HMM cluster tree, which `hmm-pools` needs.

    `kmedians` is the best of `_KMEDIANS_STARTS` optima that meets the constraints, or the best of all if none
    does. The other selections are not checked against the constraints. `hmm-pools` is skipped if `tree` is
    None, and `focal` itself is left to `name_candidates`.
    """
    distance = pool.combined(scale)
    weight = pool.weights[scale > 0].max(axis=0)
    lists = {}
    if "kmedians" in methods or "focal" in methods:
        rng = stream(seed, "kmedians")
        optima = np.array([k_medians(distance, weight, constraints, rng) for _ in range(_KMEDIANS_STARTS)])
        optima = optima[np.argsort(scale @ pool.quality(optima), kind="stable")]
        lists["good"] = optima[: _KMEDIANS_STARTS // 2]
        if "kmedians" in methods:
            lists["kmedians"] = next(filter(constraints.met_by, optima), optima[0])
    if "agglomerative" in methods:
        lists["agglomerative"] = agglomerative(distance, weight, constraints)
    if "divisive" in methods:
        lists["divisive"] = divisive(distance, weight, constraints)
    if tree is not None and "hmm-pools" in methods:
        lists["hmm-pools"] = pool_references(tree, distance, weight, constraints)
    return lists


def name_candidates(
    methods: Sequence[str], proposed: Mapping[str, Mapping[str, Integers]], constraints: Constraints
) -> dict[str, Integers]:
    """Return the proposed selections that meet the constraints, under names such as `kmedians on dtw`.

    `proposed` holds selections by method, under what they were found on: `on dtw`, `stacked` or "". The
    `focal` selection is computed here, from the good selections of every metric.

    A method that has only one selection is named by the method alone.
    """
    lists: dict[str, Integers] = {}
    for method in methods:
        found = {view: each[method] for view, each in proposed.items() if method in each}
        lists |= {f"{method} {view}" if len(found) > 1 else method: each for view, each in found.items()}
        if method == "focal":
            good = np.stack([each["good"] for view, each in proposed.items() if view[:3] == "on "], axis=1)
            lists["focal"] = focal(list(good.reshape(-1, constraints.n)), constraints.n)
    return {name: members for name, members in lists.items() if constraints.met_by(members)}


def k_medians(
    distance: Floats, weight: Floats, constraints: Constraints, rng: np.random.Generator
) -> Integers:
    """Return the medoids that K-medians reaches from one k-means++ start. Required speakers stay.

    The result is `constraints.n` sorted speaker indices. Only allowed speakers are chosen, but quotas are not
    enforced.
    """
    required = np.flatnonzero(constraints.required)
    members = _spread_out(distance, weight, required, constraints.allowed, rng.random(constraints.n))
    _alternate(distance, weight, np.arange(len(weight)), members, constraints.required, constraints.allowed)
    return np.sort(members)


def agglomerative(distance: Floats, weight: Floats, constraints: Constraints) -> Integers:
    """Return the medoids of the n clusters of average linkage, on the mean of both directions.

    Only allowed speakers are clustered. Required speakers and quotas are ignored. The indices are sorted.
    """
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    allowed = constraints.allowed
    speakers = np.flatnonzero(constraints.allowed)
    clusters = {k: [speaker] for k, speaker in enumerate(speakers.tolist())}
    if merges := len(speakers) - constraints.n:
        among = distance[np.ix_(speakers, speakers)]
        tree = linkage(squareform(among + among.T, checks=False) / 2, "average")
        for merge, (a, b) in enumerate(tree[:merges, :2].astype(int).tolist()):
            clusters[len(speakers) + merge] = clusters.pop(a) + clusters.pop(b)
    return np.sort([medoid(distance, weight, np.sort(each), allowed)[0] for each in clusters.values()])


def divisive(distance: Floats, weight: Floats, constraints: Constraints) -> Integers:
    """Return the medoids of n clusters, made by repeatedly splitting the costliest cluster in two.

    Each split is by 2-medians, started from the cluster's medoid and its farthest member.

    Only allowed speakers are clustered. Required speakers and quotas are ignored. The indices are sorted.
    """
    allowed = constraints.allowed
    nobody = np.zeros(len(weight), bool)

    def entry(cluster: Integers) -> tuple[bool, float, int, Integers]:
        """Return a cluster's heap entry, which puts the costliest first and single speakers last."""
        centre, cost = medoid(distance, weight, cluster, allowed)
        return len(cluster) == 1, -cost, centre, cluster

    clusters = [entry(np.flatnonzero(allowed))]
    while len(clusters) < constraints.n:
        _, _, centre, cluster = heapq.heappop(clusters)
        others = cluster[cluster != centre]
        start = np.array([centre, others[distance[others, centre].argmax()]])
        side = _alternate(distance, weight, cluster, start, nobody, allowed)
        heapq.heappush(clusters, entry(cluster[side == 0]))
        heapq.heappush(clusters, entry(cluster[side == 1]))
    return np.sort([centre for _, _, centre, _ in clusters])


def focal(good_lists: Sequence[Integers], n: int) -> Integers:
    """Return the n speakers who occur most often in the good selections. Ties go to the first seen."""
    speakers, first, counts = np.unique(np.concatenate(good_lists), return_index=True, return_counts=True)
    return np.sort(speakers[np.lexsort((first, -counts))[:n]])


def pool_references(tree: Integers, distance: Floats, weight: Floats, constraints: Constraints) -> Integers:
    """Cut the HMM cluster tree where n clusters have an allowed speaker, and return their references.

    `tree` has a row for each merge: its two children and its reference speaker. If that speaker is not
    allowed, the cluster's medoid is used.

    Required speakers and quotas are ignored. The indices are sorted.
    """
    allowed = constraints.allowed
    pools = {int(speaker): ([speaker], speaker) for speaker in np.arange(len(weight))}
    usable = int(allowed.sum())
    for merge, (a, b, reference) in enumerate(tree.tolist()):
        if allowed[pools[a][0]].any() and allowed[pools[b][0]].any():
            if usable == constraints.n:
                break
            usable -= 1
        pools[len(weight) + merge] = (pools.pop(a)[0] + pools.pop(b)[0], reference)
    kept = [(np.array(pool), chosen) for pool, chosen in pools.values() if allowed[pool].any()]
    return np.sort(
        [chosen if allowed[chosen] else medoid(distance, weight, pool, allowed)[0] for pool, chosen in kept]
    )


def medoid(distance: Floats, weight: Floats, cluster: Integers, allowed: Mask) -> tuple[int, float]:
    """Return the allowed speaker with the least total distance from the cluster, and that total.

    The speaker is a member of `cluster`, and each member's distance is multiplied by their `weight`. The
    total is infinite if no member is allowed.
    """
    totals = np.where(allowed[cluster], 0.0, np.inf)
    _add_totals(distance, weight, cluster, np.array([len(cluster)]), totals)
    return int(cluster[totals.argmin()]), float(totals.min())


def _alternate(
    distance: Floats, weight: Floats, speakers: Integers, members: Integers, required: Mask, allowed: Mask
) -> Integers:
    """Move `members` to the medoids of their clusters until none moves. Return each speaker's cluster.

    `members` is changed in place, for at most 50 rounds. Required members stay, and only allowed speakers
    become medoids. A cluster is given as a position in `members`.
    """
    nearest = np.zeros(len(speakers), np.int64)
    _assign(distance, speakers, members, nearest)
    for _ in range(50):
        by_cluster = speakers[nearest.argsort(kind="stable")]
        sizes = np.bincount(nearest)
        totals = np.where(allowed[by_cluster], 0.0, np.inf)
        _add_totals(distance, weight, by_cluster, sizes, totals)
        starts = starts_of(sizes)
        (least,) = (totals == np.minimum.reduceat(totals, starts).repeat(sizes)).nonzero()
        medoids = np.where(required[members], members, by_cluster[least[least.searchsorted(starts)]])
        if (medoids == members).all():
            break
        members[:] = medoids
        _assign(distance, speakers, members, nearest)
    return nearest


@kernel
def _add_totals(
    distance: Floats, weight: Floats, speakers: Integers, sizes: Integers, totals: Floats
) -> None:
    """Add to `totals` each speaker's weighted total distance from the speakers of their cluster.

    `speakers` holds the clusters one after another, and `sizes` their lengths.
    """
    first = 0
    for size in sizes:
        cluster, own = speakers[first : first + size], totals[first : first + size]
        for i in cluster:
            row = distance[i]
            for k in range(size):
                own[k] += weight[i] * row[np.uint32(cluster[k])]
        first += size


@kernel
def _assign(distance: Floats, speakers: Integers, members: Integers, nearest: Integers) -> None:
    """Fill `nearest` with the position of each speaker's nearest medoid. A medoid is nearest to itself."""
    for k, i in enumerate(speakers):
        least = np.inf
        for s, member in enumerate(members):
            value = -1.0 if member == i else distance[i, member]
            if value < least:
                least, nearest[k] = value, s


def _spread_out(
    distance: Floats, weight: Floats, required: Integers, allowed: Mask, uniforms: Floats
) -> Integers:
    """Return k-means++ starting medoids: the required speakers, then one for each remaining random number.

    A speaker's probability is proportional to their weight times their distance from the earlier medoids.
    """
    members = np.empty(len(uniforms), np.int64)
    away = np.ones(len(weight))
    free = allowed.copy()
    for k, draw in enumerate(uniforms):
        odds = (free * (weight * away + 1e-200)).cumsum()
        members[k] = required[k] if k < len(required) else odds.searchsorted(draw * odds[-1], "right")
        free[members[k]] = False
        away = np.minimum(away, distance[members[k]]) if k else distance[members[k]]
    return members
