"""Cluster takes into speakers.

The takes are clustered by Ward's method, and the hierarchy is cut near its best silhouette. Each take then
moves to its nearest group. All this is repeated after whitening away what varies within the groups, such as
the words. Memory is linear in the number of takes.
"""

import math
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import (
    Floats,
    Integers,
    components,
    group_sums,
    join_columns,
    unit_length,
    whitening,
)
from voicespace.identity import tuning

# No block of costs has more cells than this.
CELLS = 2**22

# A cut is scored on `_SAMPLE` takes. The search tries `_CUTS` cuts, and then as many again near the best.
_SAMPLE = 4096
_CUTS = 24
_MOVES = 3


class Merges(NamedTuple):
    """The merges of a hierarchy, cheapest first: a point of each cluster, and the rise in squared error."""

    first: Integers
    second: Integers
    cost: Floats

    def cut(self, clusters: int) -> Integers:
        """Cut the hierarchy into this number of clusters, and return each point's cluster."""
        made = len(self.cost) + 1 - clusters
        return components(len(self.cost) + 1, self.first[:made], self.second[:made])


def find_people(vectors: Floats, unit: Integers, prompt: Integers | None = None) -> Integers:
    """Cluster takes by their embeddings, and return a speaker number for each take.

    The number of speakers is chosen by silhouette, and they are numbered from 0. Takes with identical
    embeddings stay together. With `prompt`, the mean of each widely read prompt is subtracted first. All
    takes get 0 if their mean cosine reaches `ONE_VOICE` and the groups' silhouette is under `DISTINCT`.

    Args:
        vectors: An embedding of unit length for each take.
        unit: Numbers from 0 up. Takes that share one are known to be one person's, and stay together.
        prompt: Numbers from 0 up, shared by the takes that are known to have the same words.
    """
    _, first, same = np.unique(vectors, return_index=True, return_inverse=True, axis=0)
    unit = components(unit.max() + 1, unit, unit[first][same])[unit]
    if not unit.any():
        return unit
    centred = vectors - vectors.mean(axis=0)
    sizes = np.bincount(unit)
    person = unit
    if prompt is not None:
        centred -= _prompt_offsets(centred, prompt)[prompt]
    for _ in range(tuning.GROUPING_ROUNDS):
        directions = unit_length(centred @ _whitening(centred, person))
        sums = group_sums(directions, unit)
        merges = ward(sums / sizes[:, None], sizes)
        group = merges.cut(_best_cut(merges, directions, unit))
        for _ in range(_MOVES):
            group = _reassign(sums, group)
        person = group[unit]
    # Centred vectors always differ, so only the model's own can tell that all the takes are one person's.
    alike = (np.square(vectors.sum(axis=0)).sum() - len(unit)) / (len(unit) * (len(unit) - 1))
    return person * (alike < tuning.ONE_VOICE or silhouette(vectors, person) >= tuning.DISTINCT)


def ward(points: Floats, weights: Floats | Integers) -> Merges:
    """Cluster weighted points by Ward's method, and return all the merges.

    Two clusters that are each other's nearest will merge whatever happens elsewhere, so each round merges all
    such pairs at once. A cluster searches again only if it or its nearest neighbour was merged.
    """
    centres = points.astype(np.float32)
    sizes = weights.astype(np.float32)
    names = np.arange(len(points))
    nearest = np.full(len(points), -1)
    cost = np.zeros(len(points))
    joins = [(names[:0], names[:0], cost[:0])]
    while len(names) > 1:
        indices = np.arange(len(names))
        looking = np.flatnonzero(nearest < 0)
        nearest[looking], cost[looking] = _nearest(centres, sizes, looking)
        a = np.flatnonzero((nearest[nearest] == indices) & (indices < nearest))
        # Rounding can leave a circle of three, each nearest to the next.
        a = a if len(a) else np.array([cost.argmin()])
        b = nearest[a]
        joins.append((names[a], names[b], cost[a]))
        sizes[a] += sizes[b]
        centres[a] += (centres[b] - centres[a]) * (sizes[b] / sizes[a])[:, None]
        kept = ~np.isin(indices, b)
        changed = np.isin(indices, [a, b])
        nearest = np.where(changed | changed[nearest], -1, (np.cumsum(kept) - 1)[nearest])
        centres = centres[kept]
        sizes = sizes[kept]
        names = names[kept]
        nearest, cost = nearest[kept], cost[kept]
    first, second, cost = join_columns(joins)
    order = np.argsort(cost, kind="stable")
    return Merges(first[order], second[order], cost[order])


def _nearest(centres: Floats, sizes: Floats, looking: Integers) -> tuple[Integers, Floats]:
    """Return the cheapest cluster to merge with, and the Ward cost, for each of the clusters `looking`."""
    squares = np.einsum("ij,ij->i", centres, centres)
    inverse = 1 / sizes
    found = []
    for rows in np.array_split(looking, min(len(looking) * len(centres) // CELLS + 1, len(looking))):
        costs = (-2 * centres[rows]) @ centres.T
        costs += squares
        costs += squares[rows, None]
        costs /= inverse[rows, None] + inverse
        costs[np.arange(len(rows)), rows] = np.inf
        best = costs.argmin(axis=1)
        found.append((best, costs[np.arange(len(rows)), best]))
    nearest, cost = join_columns(found)
    return nearest, cost


def _prompt_offsets(centred: Floats, prompt: Integers) -> Floats:
    """Return each prompt's mean vector, or zeros if the prompt may have been read by only a few people.

    A prompt needs `FEWEST_READINGS` takes, whose variance is over `MANY_READERS` times that of all takes.
    """
    sizes = np.bincount(prompt)
    squares = np.square(centred).sum(axis=1)
    means = group_sums(centred, prompt) / sizes[:, None].astype(np.float32)
    spread = np.bincount(prompt, squares) / sizes - np.square(means).sum(axis=1)
    has_many_readers = (sizes >= tuning.FEWEST_READINGS) & (spread > tuning.MANY_READERS * squares.mean())
    return np.asarray(means * has_many_readers[:, None])


def _reassign(sums: Floats, group: Integers) -> Integers:
    """Move each unit of takes to the group with the nearest centre, and return the renumbered groups.

    `sums` holds each unit's summed vectors. A unit is left out of its own group's centre, or it would hardly
    ever move. A unit that is alone in its group stays.
    """
    totals = group_sums(sums, group)
    sizes = np.bincount(group)
    found = []
    centres = unit_length(totals)
    for rows in _blocks(len(sums), len(sizes)):
        similarity = sums[rows] @ centres.T
        own = group[rows]
        with_rest = np.vecdot(sums[rows], unit_length(totals[own] - sums[rows]))
        similarity[np.arange(len(rows)), own] = np.where(sizes[own] > 1, with_rest, np.inf)
        found.append(similarity.argmax(axis=1))
    return np.unique(np.concatenate(found), return_inverse=True)[1]


def assign_to_ids(vectors: Floats, person: Integers, named: Integers) -> Integers:
    """Return a group for each take: its id, or else the nearest id in its cluster, `person`.

    The takes of a cluster that has no id get a new group number.

    Args:
        named: The number of each take's id, or a number below 0. Takes with one id have one `person`.
    """
    has_id = named >= 0
    divided = person + named.max() + 1
    divided[has_id] = named[has_id]
    centres = unit_length(group_sums(vectors[has_id], named[has_id]))
    order = np.argsort(person, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(person[order])) + 1):
        ids = np.unique(named[rows[has_id[rows]]])
        blank = rows[~has_id[rows]]
        if len(ids) and len(blank):
            divided[blank] = ids[(vectors[blank] @ centres[ids].T).argmax(axis=1)]
    return np.asarray(divided)


def _blocks(rows: int, columns: int) -> list[Integers]:
    """Split the row indices into blocks that each have at most about `CELLS` cells."""
    return np.array_split(np.arange(rows), min(math.ceil(rows * columns / CELLS), rows))


def _whitening(vectors: Floats, group: Integers) -> Floats:
    """Return the matrix that whitens the within-group covariance, with more shrinkage for fewer takes."""
    sizes = np.bincount(group)
    dims = vectors.shape[1]
    residuals = vectors - (group_sums(vectors, group) / sizes[:, None].astype(np.float32))[group]
    within = residuals.T @ residuals
    repeats = len(group) - len(sizes)
    shrinkage = max(tuning.GROUPING_SHRINKAGE, dims / (dims + repeats))
    covariance = (1 - shrinkage) * within / max(within.trace() / dims, 1e-12)
    return whitening(covariance, shrinkage).astype(np.float32)


def silhouette(directions: Floats, group: Integers) -> float:
    """Return the mean cosine silhouette of a sample of the takes. A take that is alone scores 0.

    The sample is evenly spaced, with at most `_SAMPLE` takes. The result is 0 if there is only one group.
    """
    if not group.any():
        return 0.0
    sizes = np.bincount(group)
    total = 0.0
    rows = np.arange(0, len(group), math.ceil(len(group) / _SAMPLE))
    means = group_sums(directions, group) / sizes[:, None].astype(np.float32)
    for block in _blocks(len(rows), len(sizes)):
        distance = 1 - directions[rows[block]] @ means.T
        own = group[rows[block]]
        inside = distance[np.arange(len(own)), own] * sizes[own] / (sizes[own] - 1).clip(1)
        distance[np.arange(len(own)), own] = np.inf
        outside = distance.min(axis=1)
        total += np.sum((outside - inside) / np.maximum(inside, outside).clip(1e-9), where=sizes[own] > 1)
    return float(total / len(rows))


def _best_cut(merges: Merges, directions: Floats, unit: Integers) -> int:
    """Return the number of groups that has the best silhouette, after a penalty for each group.

    The penalty is needed because one person's takes also cluster by their words.

    At least two groups are returned. Cuts with a silhouette under `FAIR_CUT` lose to the cut with the best
    silhouette. Of the cuts within `RATHER_JOIN` of the best score, the fewest groups win.
    """
    silhouettes: dict[int, float] = {}
    low = 2
    high = int(unit.max()) + 1
    for _ in range(2):
        tried = np.unique(np.geomspace(low, high, _CUTS).round().astype(int))
        silhouettes |= {k: silhouette(directions, merges.cut(k)[unit]) for k in {*tried} - {*silhouettes}}
        groups, values = map(np.array, zip(*sorted(silhouettes.items()), strict=True))
        is_fair = values >= min(tuning.FAIR_CUT, values.max())
        scores = np.where(is_fair, values - tuning.GROUP_COST * groups / len(unit), -np.inf)
        low, high = groups[np.clip(scores.argmax() + np.array([-1, 1]), 0, len(groups) - 1)]
    return int(groups[scores >= scores.max() - tuning.RATHER_JOIN][0])
