"""What a goal of selection must give."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.selection.constraints import Constraints
from voicespace.selection.optimal import Solution
from voicespace.selection.quality import SpeakerPool


class Goal(ABC):
    """A measure of a list under each metric, lower being better, and a way to minimise it.

    `scale` is what each metric's measure is multiplied by in the objective.
    """

    # The names of the methods that can propose a list. The first is that of `solve`.
    methods: tuple[str, ...] = ("optimal",)

    @abstractmethod
    def measure(self, pool: SpeakerPool, lists: Integers) -> Floats:
        """Of lists of shape (lists, members). Shape (metrics, lists). The members' order changes no bit."""

    @abstractmethod
    def solve(
        self,
        pool: SpeakerPool,
        scale: Floats,
        constraints: Constraints,
        rng: np.random.Generator,
        effort: float = 1,
    ) -> Solution:
        """The best list that can be found. `effort` scales the work spent on the last small gains."""

    @abstractmethod
    def after_swaps(self, pool: SpeakerPool, scale: Floats, members: Integers) -> Iterator[Floats]:
        """For each member, the objective once each speaker has taken their place, but for a constant."""

    def estimator(self, pool: SpeakerPool) -> Callable[[Integers], Floats]:
        """`measure` for many lists, as a function that a task can take. In a large pool it may estimate."""
        return partial(self.measure, pool.sample)

    def scale(self, random: Floats, metric_weight: Floats) -> Floats:
        """From the measures of some random lists, and weights of which the largest is 1."""
        mean = random.mean(axis=1)
        return np.ones(1) if len(mean) == 1 else metric_weight / np.where(mean > 0, mean, 1)

    def objective(self, scale: Floats, measures: Floats) -> Floats:
        """One value for each list, from measures of shape (metrics, lists)."""
        return np.asarray((scale[:, None] * measures).sum(axis=0))

    def bound(self, pool: SpeakerPool, scale: Floats, constraints: Constraints, reached: float) -> float:
        """An objective that no list of any allowed size can beat, given one that some list reaches."""
        return np.nan

    def most_draws(self, n: int) -> int:
        """How many random lists of n can be measured in a few seconds."""
        return 100_000
