"""Thresholds from the corpus's own scores. They assume that most of the corpus is right."""

import numpy as np

from voicespace.acoustics.arrays import Floats, robust_deviation


def centre_and_spread(scores: Floats) -> tuple[float, float]:
    """The median, and the standard deviation that the median absolute deviation implies."""
    if not len(scores):
        return 0.0, 1.0
    return float(np.median(scores)), max(robust_deviation(scores), 1e-6)


def beyond_the_tail(ranked: Floats, skipped: int, expected: float, count: int) -> float:
    """The score that `expected` innocent ones would pass, if the tail goes on falling exponentially.

    The tail is fitted below the `skipped` highest scores, so that the guilty do not raise it.

    Args:
        ranked: The highest of `count` scores, highest first: more than four times `skipped`, or all.
    """
    near, far = skipped, min(4 * skipped, count // 2, len(ranked) - 1)
    scale = (ranked[near] - ranked[far]) / np.log(far / near)
    return float(ranked[near] + scale * np.log(near / expected))
