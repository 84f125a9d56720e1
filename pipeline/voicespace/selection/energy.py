"""The energy distance between a list and the pool, and the swaps that lower it.

It is 2·mean D(list, pool) − mean D(list, list) − mean D(pool, pool). For Euclidean distances it is 0
only where the two are distributed alike. Lists that minimise it are the support
points of Mak and Joseph (2018).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.selection.constraints import Constraints
from voicespace.selection.quality import SpeakerPool

_MOST_SWEEPS = 30


class Energy(NamedTuple):
    """A symmetric matrix, each speaker's mean distance to the pool, and the mean of those."""

    distance: Floats
    to_pool: Floats
    within_pool: float

    @classmethod
    def under(cls, pool: SpeakerPool, scale: Floats) -> "Energy":
        """Of the scaled sum of the metrics. A pair with no distance is taken to have the usual one."""
        speakers = len(pool.weight)
        distance, to_pool, within = np.zeros((speakers, speakers), np.float32), np.zeros(speakers), 0.0
        for metric in np.flatnonzero(scale).tolist():
            own = to_pool_under(pool, metric)
            to_pool += scale[metric] * own
            within += scale[metric] * np.average(own, weights=pool.weights[metric])
            for rows in pool.bands():
                distance[rows] += scale[metric] / 2 * pool.filled(metric, rows, pool.usual[metric])
        for rows in pool.bands():
            upper = np.s_[rows, rows.start :]
            distance[upper] = distance[upper] + distance[rows.start :, rows].T
            distance[rows.start :, rows] = distance[upper].T.copy()
        return cls(distance, to_pool, within)

    def improve(self, panel: Integers, rules: Sequence[Constraints], fixed: Mask) -> float:
        """Swap speakers between panels, in place, until no swap helps. The panels must meet their rules.

        `panel` is each speaker's place among `rules`, or -1 for none. Those who are `fixed` stay. The
        rules differ only in their sizes and in the bounds of their groups.

        Returns:
            The sum over the panels of size times energy, which is what the swaps lower.
        """
        low, high = (np.array([each.groups[end] for each in rules]) for end in (1, 2))
        movable, group = rules[0].allowed & ~fixed, rules[0].groups.group
        counts = np.array([each.counts(np.flatnonzero(panel == p)) for p, each in enumerate(rules)])
        total = _improve(panel, *self[:2], movable, group, counts, low, high, *rules[0].spending)
        return total - np.count_nonzero(panel >= 0) * self.within_pool


def to_pool_under(pool: SpeakerPool, metric: int) -> Floats:
    """Each speaker's mean distance to the pool, over both directions."""
    share = pool.weights[metric] / pool.weights[metric].sum()
    total = np.zeros(len(share))
    for rows in pool.bands():
        block = pool.filled(metric, rows, pool.usual[metric]).astype(np.float64)
        total[rows] += block @ share
        total += share[rows] @ block
    return total / 2


@kernel
def mean_within(distance: Floats, gap: float, lists: Integers) -> Floats:
    """Each list's mean distance over all ordered pairs of members, with `gap` for a pair that has none."""
    means = np.empty(len(lists))
    for k, members in enumerate(lists):
        total = 0.0
        for i in members:
            row, own = distance[i], 0.0
            for j in members:
                value = row[np.uint32(j)]
                own += value if value == value else gap
            total += own
        means[k] = total / len(members) ** 2
    return means


@kernel
def _improve(
    panel: Integers,
    distance: Floats,
    to_pool: Floats,
    movable: Mask,
    group: Integers,
    counts: Integers,
    low: Integers,
    high: Integers,
    fee: Floats,
    limit: float,
) -> float:
    """Give each member in turn their best swap. The last row of each table is for those in no panel."""
    speakers, panels = len(panel), len(low)
    size, spent = np.zeros(panels + 1), np.zeros(panels + 1)
    for i in range(speakers):
        size[panel[i]] += 1
        spent[panel[i]] += fee[i]
    # A panel's total is quadratic in who is in it: `pull[p, j]` is its slope, and `curve[p]` its bend.
    pull, curve, own = np.zeros((panels + 1, speakers)), np.zeros(panels + 1), np.empty(speakers)
    curve[:panels], pull[:panels] = 1 / size[:panels], 2 * to_pool
    least_gain = 0.0
    for i in range(speakers):
        own[i], least_gain = distance[i, i], least_gain + 1e-10 * to_pool[i] / speakers
        pull[panel[i]] -= 2 * curve[panel[i]] * distance[i]

    for _ in range(_MOST_SWEEPS):
        swapped = False
        for i in range(speakers):
            p = panel[i]
            if p < 0 or not movable[i]:
                continue
            best, partner = -least_gain, -1
            for j in range(speakers):
                q = panel[j]
                if q == p:
                    continue
                change = pull[p, j] - pull[p, i] + pull[q, i] - pull[q, j]
                change += (curve[p] + curve[q]) * (2.0 * distance[i, j] - own[i] - own[j])
                if change < best and movable[j] and spent[p] - fee[i] + fee[j] <= limit:
                    fits = True
                    for c in range(group.shape[1]):
                        a, b = group[i, c], group[j, c]
                        if a != b:
                            fits &= counts[p, a] > low[p, a] and counts[p, b] < high[p, b]
                            fits &= q < 0 or (counts[q, b] > low[q, b] and counts[q, a] < high[q, a])
                    if fits:
                        best, partner = change, j
            if partner >= 0:
                swapped, q = True, panel[partner]
                panel[i], panel[partner] = q, p
                for r, leaving, joining in ((p, i, partner), (q, partner, i)):
                    if r >= 0:
                        spent[r] += fee[joining] - fee[leaving]
                        for c in range(group.shape[1]):
                            counts[r, group[leaving, c]] -= 1
                            counts[r, group[joining, c]] += 1
                        pull[r] -= 2 * curve[r] * (distance[joining].astype(np.float64) - distance[leaving])
        if not swapped:
            break
    total = 0.0
    for i in range(speakers):
        total += (to_pool[i] + pull[panel[i], i] / 2) * (panel[i] >= 0)
    return total
