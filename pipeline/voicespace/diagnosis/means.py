"""Scores by speaker, and their means over groups, with intervals that count speakers and not takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from voicespace.acoustics.arrays import Floats, Integers

# A group's variance is blended with everyone's, which counts as so many speakers. Otherwise five speakers who
# happen to agree would get an interval of no width.
_PRIOR_SPEAKERS = 3


@dataclass(frozen=True)
class Scores:
    """A score and a positive weight for each row. `speaker` counts from 0, and each number has a row."""

    value: Floats
    weight: Floats
    speaker: Integers

    @cached_property
    def totals(self) -> Floats:
        """Each speaker's weight."""
        return np.asarray(np.bincount(self.speaker, self.weight), np.float64)

    @cached_property
    def means(self) -> Floats:
        return np.asarray(np.bincount(self.speaker, self.weight * self.value) / self.totals)

    @cached_property
    def residuals(self) -> Floats:
        """Each row's score less its speaker's mean."""
        return np.asarray(self.value - self.means[self.speaker])

    @cached_property
    def within(self) -> float:
        """The variance of a row of weight 1 about its speaker's true mean. It is 0 with one row each."""
        return float(self.weight @ self.residuals**2) / max(1, len(self.value) - len(self.totals))

    @cached_property
    def between(self) -> float:
        """The variance of the speakers' true means (DerSimonian and Laird, 1986)."""
        totals = self.totals
        spread = totals @ (self.means - np.average(self.means, weights=totals)) ** 2
        excess = spread - (len(totals) - 1) * self.within
        return max(0.0, float(excess / (totals.sum() - totals @ totals / totals.sum())))

    @cached_property
    def variances(self) -> Floats:
        """Of each speaker's mean. It is larger for those with few rows."""
        variances = self.between + self.within / self.totals
        return np.asarray(variances if variances.all() else np.ones(len(variances)))

    def sums(self, columns: sparse.csc_array, factor: Floats | float = 1.0) -> Floats:
        """Each speaker's sum of weight × factor × column. Shape (speakers, columns)."""
        rows = np.arange(len(self.value))
        by_speaker = sparse.csr_array((self.weight * factor, (self.speaker, rows)))
        return np.asarray((by_speaker @ columns).toarray())


def intervals(scores: Scores, inside: sparse.csc_array) -> Floats:
    """The mean of each group's rows, and the ends of its 95% interval. Shape (3, groups).

    The error is the jackknife's, over speakers. The interval is Student's, for the number of equal speakers
    that the group is worth, and reaches further on the side of the longer tail (Johnson, 1978).

    Args:
        inside: 1 where a row is in a group. Shape (rows, groups). Each has rows of two speakers or more.
    """
    weights, sums = scores.sums(inside), scores.sums(inside, scores.value)
    total, count = weights.sum(axis=0), np.count_nonzero(weights, axis=0)
    mean = sums.sum(axis=0) / total
    pulls = (sums - weights * mean) / (total - weights)
    squares, worth = np.square(pulls).sum(axis=0), total**2 / np.square(weights).sum(axis=0)
    expected = scores.between / worth + scores.within / total
    freedom = worth - 1 + _PRIOR_SPEAKERS
    variance = ((worth - 1) * squares * (count - 1) / count + _PRIOR_SPEAKERS * expected) / freedom
    t = special.stdtrit(np.minimum(freedom, len(weights) - 1), 0.975)
    # A small group often lacks the rare scores, so everyone's skew counts too.
    skews = _skew(pulls), _skew((scores.means - scores.means.mean())[:, None]) * np.sqrt(len(weights) / worth)
    shifts = np.stack(skews).clip(-1, 1) * (2 * t**2 + 1) / 6
    low, high = mean + np.sqrt(variance) * [
        shifts.min(axis=0).clip(max=0) / 2 - t,
        shifts.max(axis=0).clip(0) / 2 + t,
    ]
    # Scores that are never negative, or are shares, keep their intervals within that range.
    least = 0 if scores.value.min() >= 0 else -np.inf
    most = 1 if least == 0 and scores.value.max() == 1 else np.inf
    return np.asarray(np.array([mean, low, high]).clip(least, most))


def _skew(deviations: Floats) -> Floats:
    """That of each column's sum."""
    cubed = np.square(deviations).sum(axis=0) ** 1.5
    return np.asarray((deviations**3).sum(axis=0) / np.where(cubed > 0, cubed, 1))
