"""`cover`: everyone is near a member, on average. This is the paper's Q, and the p-median problem."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals.base import Goal
from voicespace.selection.optimal import Solution, optimal_list, root_bound
from voicespace.selection.quality import SpeakerPool


class Cover(Goal):
    methods = ("optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools")

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        return pool.quality(lists)

    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        return optimal_list(pool.stacked(scale), constraints, constraints.some_list(rng), rng, effort=effort)

    def bound(self, pool: SpeakerPool, scale: Floats, constraints: Constraints, reached: float) -> float:
        return root_bound(pool.stacked(scale), constraints, reached)

    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """The objective after each swap."""
        return swapped(pool, scale, members, np.add)


def swapped(pool: SpeakerPool, scale: Floats, members: Integers, combine: np.ufunc) -> Iterator[Floats]:
    """For each member, the sum or the maximum of Q's terms once each speaker has taken their place."""
    weights = scale[:, None] * pool.weights
    served = [pool.service(metric, members) for metric in range(len(scale))]

    def terms(metric: int, rows: Integers | slice, now: Floats) -> Floats:
        costs = np.minimum(pool.filled(metric, rows), now[rows, None])
        return np.asarray(combine.reduce(weights[metric, rows, None] * costs, axis=0, initial=0))

    # Add each speaker to the list, and then take away one member, which only their cluster notices.
    added = reduce(combine, (terms(m, rows, s.first) for m, s in enumerate(served) for rows in pool.bands()))
    for place in range(len(members)):
        after = added
        for metric, service in enumerate(served):
            cluster = np.flatnonzero(service.place == place)
            for rows in np.array_split(cluster, len(cluster) // 64 + 1):
                before = terms(metric, rows, service.first) if combine is np.add else 0
                after = combine(after, terms(metric, rows, service.second) - before)
        yield after
