"""Ward's hierarchical clustering, in memory that is linear in the points.

Two clusters that are each other's nearest will be joined whatever happens elsewhere, so each round joins
all such pairs at once. Only those whose nearest was joined have to look again, by blocked matrix products.
"""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, components

# No block of costs has more cells than this.
CELLS = 2**22


class Merges(NamedTuple):
    """A hierarchy's joins, cheapest first: a point of each cluster, and the rise in the sum of squares."""

    first: Integers
    second: Integers
    cost: Floats

    def cut(self, clusters: int) -> Integers:
        """Each point's cluster, when there are so many."""
        made = len(self.cost) + 1 - clusters
        return components(len(self.cost) + 1, self.first[:made], self.second[:made])


def ward(points: Floats, weights: Floats | Integers) -> Merges:
    """The whole hierarchy of points that each stand for so many."""
    centres, sizes, names = points.astype(np.float32), weights.astype(np.float32), np.arange(len(points))
    nearest, cost = np.full(len(points), -1), np.zeros(len(points))
    joins = [(names[:0], names[:0], cost[:0])]
    while len(names) > 1:
        places, looking = np.arange(len(names)), np.flatnonzero(nearest < 0)
        nearest[looking], cost[looking] = _nearest(centres, sizes, looking)
        a = np.flatnonzero((nearest[nearest] == places) & (places < nearest))
        # Rounding can leave a circle of three, each nearest to the next.
        a = a if len(a) else np.array([cost.argmin()])
        b = nearest[a]
        joins.append((names[a], names[b], cost[a]))
        sizes[a] += sizes[b]
        centres[a] += (centres[b] - centres[a]) * (sizes[b] / sizes[a])[:, None]
        kept, changed = ~np.isin(places, b), np.isin(places, [a, b])
        nearest = np.where(changed | changed[nearest], -1, (np.cumsum(kept) - 1)[nearest])
        centres, sizes, names = centres[kept], sizes[kept], names[kept]
        nearest, cost = nearest[kept], cost[kept]
    first, second, cost = map(np.concatenate, zip(*joins, strict=True))
    order = np.argsort(cost, kind="stable")
    return Merges(first[order], second[order], cost[order])


def _nearest(centres: Floats, sizes: Floats, looking: Integers) -> tuple[Integers, Floats]:
    squares, inverse, found = np.einsum("ij,ij->i", centres, centres), 1 / sizes, []
    for rows in np.array_split(looking, min(len(looking) * len(centres) // CELLS + 1, len(looking))):
        costs = (-2 * centres[rows]) @ centres.T
        costs += squares
        costs += squares[rows, None]
        costs /= inverse[rows, None] + inverse
        costs[np.arange(len(rows)), rows] = np.inf
        found.append((best := costs.argmin(axis=1), costs[np.arange(len(rows)), best]))
    nearest, cost = map(np.concatenate, zip(*found, strict=True))
    return nearest, cost
