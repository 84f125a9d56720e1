"""`cover`: everyone is near a member, on average. This is the paper's Q, and the p-median problem."""

from collections.abc import Iterator

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals.base import Goal
from voicespace.selection.optimal import Solution, optimal_list, root_bound
from voicespace.selection.quality import Pool


class Cover(Goal):
    methods = ("optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools")

    def measure(self, pool: Pool, lists: Integers) -> Floats:
        return pool.quality(lists)

    def solve(
        self, pool: Pool, scale: Floats, constraints: Constraints, rng: np.random.Generator, effort: float = 1
    ) -> Solution:
        return optimal_list(pool.stacked(scale), constraints, constraints.some_list(rng), rng, effort=effort)

    def bound(self, pool: Pool, scale: Floats, constraints: Constraints, reached: float) -> float:
        return root_bound(pool.stacked(scale), constraints, reached)

    def after_swaps(self, pool: Pool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """The objective after each swap."""
        weights = scale[:, None] * pool.weights
        served = [Service(pool, metric, members) for metric in range(len(scale))]
        # Add each speaker to the list, and then take away one member, which only their cluster notices.
        added = sum(
            weight[rows] @ service.costs(rows, service.first)
            for weight, service in zip(weights, served, strict=True)
            for rows in pool.bands()
        )
        for place in range(len(members)):
            yield np.asarray(added) + sum(
                weight[rows] @ (service.costs(rows, service.second) - service.costs(rows, service.first))
                for weight, service in zip(weights, served, strict=True)
                for rows in service.cluster(place)
            )


class Service:
    """Under one metric: each speaker's distances to their two nearest members, and the nearest's place."""

    def __init__(self, pool: Pool, metric: int, members: Integers) -> None:
        self._pool, self._metric = pool, metric
        self._place = np.empty(len(pool.weight), np.int64)
        self.first, self.second = np.empty((2, len(pool.weight)))
        for rows in pool.bands():
            block = pool.filled(metric, np.s_[rows, members])
            self._place[rows] = block.argmin(axis=1)
            block = np.column_stack([block, np.full(len(block), np.inf)])
            self.first[rows], self.second[rows] = np.partition(block, 1, axis=1)[:, :2].T

    def cluster(self, place: int) -> list[Integers]:
        """Those whom one member serves, a few at a time."""
        rows = np.flatnonzero(self._place == place)
        return [rows[first : first + 64] for first in range(0, len(rows), 64)]

    def costs(self, rows: Integers | slice, now: Floats) -> Floats:
        """These speakers' distances to the list, from `now`, once a speaker joins: (rows, speakers)."""
        return np.minimum(self._pool.filled(self._metric, rows), now[rows, None])
