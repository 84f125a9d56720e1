"""The volume algorithm (Barahona and Anbil, 2000), which raises the bound of a Lagrangian relaxation.

It is a subgradient method that steps from the best multipliers so far, along an average of the latest
subgradients. The same average of the relaxed solutions estimates that of the linear programme.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from voicespace.acoustics.arrays import Floats, Integers

# A bound is lowered by this share of its terms, which is more than their rounding can add.
ROUNDING = 1e-11

_AVERAGING = 0.08
_PATIENCE = 10
_SMALLEST_STEP = 2e-4


class Point(NamedTuple):
    """A relaxation at some multipliers: its value, each item's cost net of them, and the items taken."""

    multipliers: Floats
    bound: float
    net_cost: Floats
    members: Integers
    # What the members use of each relaxed constraint. The subgradient follows from it.
    usage: Floats


class Relaxed(Protocol):
    best: Point
    # How often each item has been taken of late.
    share: Floats

    def at(self, multipliers: Floats) -> Point: ...

    def take_step(self, usage: Floats, length: float) -> Floats:
        """The best multipliers, moved so that the bound would rise by `length`; none if they cannot move."""


def ascend(relaxed: Relaxed, target: Callable[[], float], step: float) -> Iterator[None]:
    """Take a step toward `target` for each item drawn, until the steps have shrunk to nothing."""
    usage, failures = relaxed.best.usage.copy(), 0
    while step > _SMALLEST_STEP:
        multipliers = relaxed.take_step(usage, step * (target() - relaxed.best.bound))
        if not len(multipliers):
            return
        point = relaxed.at(multipliers)
        usage += _AVERAGING * (point.usage - usage)
        relaxed.share *= 1 - _AVERAGING
        relaxed.share[point.members] += _AVERAGING
        if point.bound > relaxed.best.bound:
            relaxed.best, failures, step = point, 0, min(2.0, 1.1 * step)
        elif (failures := failures + 1) == _PATIENCE:
            failures, step = 0, 0.66 * step
        yield
