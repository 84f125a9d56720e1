"""`mirror`: the list's voices are distributed as the pool's are. Its measure is the energy distance."""

from collections.abc import Iterator

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.selection.constraints import Constraints
from voicespace.selection.energy import Energy, mean_within, to_pool_under
from voicespace.selection.goals.base import Goal
from voicespace.selection.optimal import Solution
from voicespace.selection.quality import SpeakerPool
from voicespace.selection.sampling import Sampler

# Swaps start from several random lists: as many as this many distances a sweep allow, within limits.
_READS, _FEWEST_STARTS, _MOST_STARTS = 2e7, 3, 300
_READS_OF_RANDOM_LISTS = 1e9


class Mirror(Goal):
    methods = ("swaps",)

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        lists, energies = np.sort(lists, axis=1).astype(np.int32), []
        for metric, matrix in enumerate(pool.distances):
            to_pool = to_pool_under(pool, metric)
            within = mean_within(matrix, pool.usual[metric], lists)
            within_pool = np.average(to_pool, weights=pool.weights[metric])
            energies.append(2 * to_pool[lists].mean(axis=1) - within - within_pool)
        return np.array(energies)

    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        energy, speakers = Energy.under(pool, scale / (scale @ pool.usual)), len(pool.weight)
        starts = max(_FEWEST_STARTS, int(effort * min(_MOST_STARTS, _READS / (constraints.n * speakers))))
        found = []
        for start in Sampler(constraints).lists(starts, rng):
            panel = np.bincount(start, minlength=speakers) - 1
            found.append((energy.improve(panel, [constraints], constraints.required), panel))
        return Solution(np.flatnonzero(min(found, key=lambda each: each[0])[1] == 0), np.nan)

    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """The energy after each swap, but for a factor and a constant."""
        distance, to_pool, _ = Energy.under(pool, scale / (scale @ pool.usual))
        to_list = sum(distance[member].astype(np.float64) for member in members)
        for member in members:
            yield 2 * to_pool - (2 * (to_list - distance[member]) + distance.diagonal()) / len(members)

    def most_draws(self, n: int) -> int:
        return int(np.clip(round(_READS_OF_RANDOM_LISTS / n**2, -2), 100, 100_000))
