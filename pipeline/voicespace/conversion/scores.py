"""How near converted speech is to the target (equations 4 to 8), and intervals over splits."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from voicespace.acoustics.arrays import Floats, Integers, starts_of
from voicespace.acoustics.warping import warping_path


def squared_distances(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.sum(np.square(a - b), axis=1))


def by_sentence(values: Floats, lengths: Integers) -> Floats:
    """Sums over each sentence's frames."""
    return np.add.reduceat(values, starts_of(lengths))


def accumulated_distance(source: Floats, mapped: Floats, lengths: Integers) -> float:
    """Equation 4, averaged over sentences."""
    return float(by_sentence(squared_distances(source, mapped), lengths).mean())


def conversion_errors(
    source: Floats, converted: Floats, own: Floats, dtw: Floats, tree: Floats, lengths: Integers
) -> Floats:
    """Equations 5, 6 and 7, averaged over sentences. The last three are the source under a mapping.

    In 5 and 6 the numerator's mapping is the denominator's; in 7 it is `own`, which trained the conversion.
    """
    to_dtw, to_tree = squared_distances(source, dtw), squared_distances(source, tree)
    errors = np.column_stack([squared_distances(converted, mapped) for mapped in (dtw, tree, own)])
    scales = by_sentence(np.column_stack([to_dtw, to_tree, np.sqrt(to_dtw * to_tree)]), lengths)
    return np.asarray(np.mean(by_sentence(errors, lengths) / np.where(scales > 0, scales, np.nan), axis=0))


def rms(frames: Floats, lengths: Integers) -> Floats:
    """Equation 8 for each coefficient, averaged over sentences."""
    return np.asarray(np.sqrt(by_sentence(frames**2, lengths) / lengths[:, None]).mean(axis=0))


def distortion(converted: Sequence[Floats], target: Sequence[Floats]) -> float:
    """The mean frame distance along each sentence's DTW path, averaged over sentences."""
    return float(
        np.mean([warping_path(*pair).distances.mean() for pair in zip(converted, target, strict=True)])
    )


def margin(values: Floats) -> Floats:
    """Half the 95% t-interval of the mean over the first axis; NaN for a single value."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return np.asarray(stdtrit(len(values) - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(len(values)))
