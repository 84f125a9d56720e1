"""`mirror`: the list's voices are distributed as the pool's are. Its measure is the energy distance."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.selection.constraints import Column, Constraints, proportional
from voicespace.selection.energy import BLOCK, ExactEnergy, mean_distances, mean_within
from voicespace.selection.goals.base import Goal
from voicespace.selection.optimal import Solution
from voicespace.selection.panels import Division, Tally
from voicespace.selection.quality import SpeakerPool
from voicespace.selection.sampling import Sampler

# Swaps start from several random lists: as many as this many distances a sweep allow, within limits.
_READS, _FEWEST_STARTS, _MOST_STARTS = 2e7, 3, 300
_READS_OF_RANDOM_LISTS = 1e9


class Mirror(Goal):
    methods = ("swaps",)

    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        lists, energies = np.sort(lists, axis=1).astype(np.int32), []
        for metric, to_pool in enumerate(_to_pool(pool)):
            within_pool = np.average(to_pool, weights=pool.weights[metric])
            energies.append(2 * to_pool[lists].mean(axis=1) - mean_within(pool, metric, lists) - within_pool)
        return np.array(energies)

    def estimator(self, pool: SpeakerPool) -> Callable[[Integers], Floats]:
        _to_pool(pool)
        return partial(self.measure, pool.detached)

    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        n, speakers = constraints.n, len(pool.weight)
        starts = max(_FEWEST_STARTS, int(effort * min(_MOST_STARTS, _READS / (n * speakers))))
        lists = Sampler(constraints).lists(starts if speakers <= BLOCK else 1, rng)
        # The list is panel 0 of a division, and the others are in none.
        ways = np.ones((len(lists), speakers), int)
        np.put_along_axis(ways, lists, 0, axis=1)
        columns: list[Column] = [proportional(np.zeros(speakers, int), n), *constraints.columns]
        fee, limit, least = constraints.spending
        tallies = [
            *(Tally.of_groups([column]) for column in columns),
            Tally.of_amount(fee, least or -np.inf, limit),
        ]
        fixed = constraints.required | ~constraints.allowed
        division = Division(np.array([n]), np.arange(speakers), ways[0], fixed, tallies)
        (best,) = pool.run("swaps", [partial(division.search, ways, _energy(pool, scale), rng)])
        return Solution(np.flatnonzero(best["way"] == 0), np.nan)

    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """The energy after each swap, but for a constant."""
        energy, everyone = _energy(pool, scale), np.arange(len(pool.weight))
        bands = np.array_split(members, -(-len(members) * len(everyone) // BLOCK**2))
        to_list = sum(energy.between(some, everyone).sum(axis=0, dtype=np.float64) for some in bands)
        to_list += energy.diagonal() / 2
        for some in bands:
            for row in energy.between(some, everyone):
                yield 2 * (scale @ pool.usual) / len(members) ** 2 * (to_list - row)

    def most_draws(self, n: int) -> int:
        return int(np.clip(round(_READS_OF_RANDOM_LISTS / n**2, -2), 100, 100_000))


def _to_pool(pool: SpeakerPool) -> Floats:
    """Each speaker's mean distance to the pool. Shape (metrics, speakers)."""
    # It is dear, so it is kept on the pool, and goes with it to the workers.
    if "to_pool" not in vars(pool):
        shares = enumerate(pool.weights / pool.weights.sum(axis=1, keepdims=True))
        vars(pool)["to_pool"] = np.hstack([mean_distances(pool, m, each[:, None]) for m, each in shares]).T
    return np.asarray(vars(pool)["to_pool"])


def _energy(pool: SpeakerPool, scale: Floats) -> ExactEnergy:
    to_pool = _to_pool(pool)
    return ExactEnergy(pool.detached, scale / (scale @ pool.usual), to_pool)
