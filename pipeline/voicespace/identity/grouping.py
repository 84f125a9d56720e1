"""Which takes are one person's, going by a speaker model's vectors, when nobody says how many people speak.

The takes are clustered by Ward's method, and the hierarchy is cut near its best silhouette. Each take then
moves to its nearest group. All that is done again after discounting what varies within the groups, such as
the words. Memory is linear in the takes.
"""

import math

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, components, group_sums, unit_length, whitening
from voicespace.identity import tuned
from voicespace.identity.ward import CELLS, Merges, ward

# A cut is judged on so many takes, and the best is looked for among so many cuts, twice over.
_SAMPLE, _CUTS = 4096, 24
_MOVES = 3


def find_people(vectors: Floats, unit: Integers, prompt: Integers | None = None) -> Integers:
    """A number for each take's speaker.

    Args:
        vectors: Of unit length.
        unit: Numbers from 0 up. Takes that share one are known to be one person's, and stay together.
        prompt: Numbers from 0 up, shared by the takes that are known to have the same words.
    """
    _, first, same = np.unique(vectors, return_index=True, return_inverse=True, axis=0)
    unit = components(unit.max() + 1, unit, unit[first][same])[unit]
    if not unit.any():
        return unit
    centred, sizes, person = vectors - vectors.mean(axis=0), np.bincount(unit), unit
    if prompt is not None:
        centred -= _of_prompts(centred, prompt)[prompt]
    for _ in range(tuned.GROUPING_ROUNDS):
        directions = unit_length(centred @ _whitening(centred, person))
        sums = group_sums(directions, unit)
        merges = ward(sums / sizes[:, None], sizes)
        group = merges.cut(_best_cut(merges, directions, unit))
        for _ in range(_MOVES):
            group = _moved(sums, group)
        person = group[unit]
    # Centred vectors always differ, so only the model's own can tell that all the takes are one person's.
    alike = (np.square(vectors.sum(axis=0)).sum() - len(unit)) / (len(unit) * (len(unit) - 1))
    return person * (alike < tuned.ONE_VOICE or silhouette(vectors, person) >= tuned.DISTINCT)


def _of_prompts(centred: Floats, prompt: Integers) -> Floats:
    """What each prompt's words add to a vector. Zeros if it may be that few people read the prompt."""
    sizes, squares = np.bincount(prompt), np.square(centred).sum(axis=1)
    means = group_sums(centred, prompt) / sizes[:, None].astype(np.float32)
    spread = np.bincount(prompt, squares) / sizes - np.square(means).sum(axis=1)
    return np.asarray(
        means * ((sizes >= tuned.FEWEST_READINGS) & (spread > tuned.MANY_READERS * squares.mean()))[:, None]
    )


def _moved(sums: Floats, group: Integers) -> Integers:
    """Each unit goes to its nearest group. Its own is judged without it, or it would hardly ever leave."""
    totals, sizes, found = group_sums(sums, group), np.bincount(group), []
    centres = unit_length(totals)
    for rows in _blocks(len(sums), len(sizes)):
        likeness, own = sums[rows] @ centres.T, group[rows]
        with_rest = np.vecdot(sums[rows], unit_length(totals[own] - sums[rows]))
        likeness[np.arange(len(rows)), own] = np.where(sizes[own] > 1, with_rest, np.inf)
        found.append(likeness.argmax(axis=1))
    return np.unique(np.concatenate(found), return_inverse=True)[1]


def nearest_named(vectors: Floats, person: Integers, named: Integers) -> Integers:
    """Divide each person who has several ids among those ids.

    Args:
        named: The number of each take's id, or a number below 0. Takes with one id have one `person`.
    """
    has_id, divided = named >= 0, person + named.max() + 1
    divided[has_id] = named[has_id]
    centres = unit_length(group_sums(vectors[has_id], named[has_id]))
    order = np.argsort(person, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(person[order])) + 1):
        ids, blank = np.unique(named[rows[has_id[rows]]]), rows[~has_id[rows]]
        if len(ids) and len(blank):
            divided[blank] = ids[(vectors[blank] @ centres[ids].T).argmax(axis=1)]
    return np.asarray(divided)


def _blocks(rows: int, columns: int) -> list[Integers]:
    return np.array_split(np.arange(rows), min(math.ceil(rows * columns / CELLS), rows))


def _whitening(vectors: Floats, group: Integers) -> Floats:
    """Discounts what varies within the groups: the more so, the more takes show it."""
    sizes, dims = np.bincount(group), vectors.shape[1]
    residuals = vectors - (group_sums(vectors, group) / sizes[:, None].astype(np.float32))[group]
    within, repeats = residuals.T @ residuals, len(group) - len(sizes)
    shrinkage = max(tuned.GROUPING_SHRINKAGE, dims / (dims + repeats))
    covariance = (1 - shrinkage) * within / max(within.trace() / dims, 1e-12)
    return whitening(covariance, shrinkage).astype(np.float32)


def silhouette(directions: Floats, group: Integers) -> float:
    """The mean silhouette of a sample of the takes, by cosine distance. A take that is alone counts as 0."""
    if not group.any():
        return 0.0
    sizes, total = np.bincount(group), 0.0
    rows = np.arange(0, len(group), math.ceil(len(group) / _SAMPLE))
    means = group_sums(directions, group) / sizes[:, None].astype(np.float32)
    for block in _blocks(len(rows), len(sizes)):
        distance, own = 1 - directions[rows[block]] @ means.T, group[rows[block]]
        inside = distance[np.arange(len(own)), own] * sizes[own] / (sizes[own] - 1).clip(1)
        distance[np.arange(len(own)), own] = np.inf
        outside = distance.min(axis=1)
        total += np.sum((outside - inside) / np.maximum(inside, outside).clip(1e-9), where=sizes[own] > 1)
    return float(total / len(rows))


def _best_cut(merges: Merges, directions: Floats, unit: Integers) -> int:
    """The number of groups. Each has a cost, since a person's takes also fall into groups by their words."""
    silhouettes: dict[int, float] = {}
    low, high = 2, int(unit.max()) + 1
    for _ in range(2):
        tried = np.unique(np.geomspace(low, high, _CUTS).round().astype(int))
        silhouettes |= {k: silhouette(directions, merges.cut(k)[unit]) for k in {*tried} - {*silhouettes}}
        groups, values = map(np.array, zip(*sorted(silhouettes.items()), strict=True))
        is_fair = values >= min(tuned.FAIR_CUT, values.max())
        scores = np.where(is_fair, values - tuned.GROUP_COST * groups / len(unit), -np.inf)
        low, high = groups[np.clip(scores.argmax() + np.array([-1, 1]), 0, len(groups) - 1)]
    return int(groups[scores >= scores.max() - tuned.RATHER_JOIN][0])
