"""Moving a pitch track into another speaker's range. F0 is in Hz, and 0 where unvoiced."""

from collections.abc import Sequence

import numpy as np

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.pitch import HIGHEST, LOWEST

_LEAST_DEVIATION = 0.02
# In deviations. An utterance farther than this from the source's mean pitch is not in their usual voice.
_FARTHEST = 2.0


def log_f0_moments(tracks: Sequence[Floats]) -> tuple[float, float]:
    """The mean and deviation of log F0 over the voiced frames, of which there must be some."""
    f0 = np.concatenate(tracks, dtype=np.float64)
    logs = np.log(f0[f0 > 0])
    return float(logs.mean()), max(float(logs.std()), _LEAST_DEVIATION)


def convert_f0(f0: Floats, mean: Floats, deviation: Floats) -> Floats:
    """Take log F0 from the source's mean and deviation, the first of each, to the target's.

    An utterance far outside the source's range lands at the edge of the target's, and no farther out.
    """
    if not f0.any():
        return f0
    own = log_f0_moments([f0])[0]
    offset = np.clip((own - mean[0]) / deviation[0], -_FARTHEST, _FARTHEST)
    return _moved(f0, own, mean[1] + offset * deviation[1], deviation[1] / deviation[0])


def shift_f0(f0: Floats, mean: float) -> Floats:
    """Transpose an utterance to this mean of log F0, and keep its intervals."""
    return _moved(f0, log_f0_moments([f0])[0], mean, 1.0) if f0.any() else f0


def _moved(f0: Floats, old: float, new: float, scale: float) -> Floats:
    logs = new + scale * (np.log(np.maximum(f0, 1)) - old)
    return np.where(f0 > 0, np.exp(np.clip(logs, np.log(LOWEST), np.log(HIGHEST))), 0.0)
