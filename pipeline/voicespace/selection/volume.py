"""The volume algorithm (Barahona and Anbil, 2000), which raises the bound of a Lagrangian relaxation.

It is a subgradient method that steps from the best multipliers so far, along an average of the latest
subgradients. The same average of the relaxed solutions estimates that of the linear programme.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from voicespace.acoustics.arrays import Floats, Integers

# A bound is lowered by this fraction of its terms' magnitudes, which exceeds their rounding error.
ROUNDING = 1e-11

_AVERAGING = 0.08
_PATIENCE = 10
_SMALLEST_STEP = 2e-4


class Point(NamedTuple):
    """The solution of a Lagrangian relaxation at given multipliers.

    Attributes:
        bound: The relaxation's value, which is a lower bound.
        net_cost: Each item's reduced cost.
        members: The items that the solution takes.
        usage: How much the members use of each relaxed constraint. The subgradient follows from it.
    """

    multipliers: Floats
    bound: float
    net_cost: Floats
    members: Integers
    usage: Floats


class Relaxed(Protocol):
    """A Lagrangian relaxation that `ascend` can optimise. `best` has the highest bound so far."""

    best: Point
    # A moving average of how often each item was taken.
    share: Floats

    def at(self, multipliers: Floats) -> Point:
        """Solve the relaxation at these multipliers."""

    def take_step(self, usage: Floats, length: float) -> Floats:
        """Return the best multipliers after a subgradient step that aims to raise the bound by `length`.

        The array is empty if the subgradient is zero.
        """


def ascend(relaxed: Relaxed, target: Callable[[], float], step: float) -> Iterator[None]:
    """Raise the bound of `relaxed` toward `target()` in place, and yield after each step.

    `step` is the initial step size. The iteration ends when it has become negligible. It also ends if the
    subgradient is zero, but not on reaching the target. Each step yields None, and updates `relaxed.share`
    and, if the bound rose, `relaxed.best`.
    """
    usage = relaxed.best.usage.copy()
    failures = 0
    while step > _SMALLEST_STEP:
        multipliers = relaxed.take_step(usage, step * (target() - relaxed.best.bound))
        if not len(multipliers):
            return
        point = relaxed.at(multipliers)
        usage += _AVERAGING * (point.usage - usage)
        relaxed.share *= 1 - _AVERAGING
        relaxed.share[point.members] += _AVERAGING
        if point.bound > relaxed.best.bound:
            relaxed.best = point
            failures = 0
            step = min(2.0, 1.1 * step)
        elif (failures := failures + 1) == _PATIENCE:
            failures = 0
            step = 0.66 * step
        yield
