"""Which frames are speech, judged against the recording's own noise floor."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import POWER_FLOOR

_LEAST_POWER = np.float32(10 * POWER_FLOOR)
_LEAST_RISE_DB, _SHARE_OF_RANGE, _DEEPEST_DB = np.float32(4), np.float32(0.2), np.float32(45)
# In frames: a shorter gap is the closure of a stop, and a shorter run is a click.
_LONGEST_CLOSURE, _LONGEST_CLICK = 12, 5


class Detected(NamedTuple):
    mask: Mask
    snr: float


def detect_speech(power: Floats) -> Detected:
    """Speech frames, and their level in dB over the floor, from band powers of shape (frames, bands)."""
    return Detected(*_detect(has_sound(power), 10 * np.log10(power.sum(axis=1))))


@kernel
def has_sound(power: Floats) -> Mask:
    """The frames that are not digital silence, which is padding or a gate and says nothing of the noise."""
    return np.array([frame.max() > _LEAST_POWER for frame in power], np.bool_)


@kernel
def _detect(live: Mask, level: Floats) -> tuple[Mask, float]:
    if not live.any():
        return live, 0.0
    ranked = np.sort(level[live])
    floor, peak = ranked[len(ranked) // 20], ranked[-1 - len(ranked) // 100]
    threshold = max(floor + max(_LEAST_RISE_DB, _SHARE_OF_RANGE * (peak - floor)), peak - _DEEPEST_DB)
    mask = _phrases(level > threshold) & live
    if not mask.any():
        return mask, 0.0
    return mask, 10 * np.log10(np.mean(np.exp(level[mask] * np.float32(np.log(10) / 10)))) - floor


@kernel
def _phrases(loud: Mask) -> Mask:
    """The loud frames, with the closures between them filled in and the clicks left out."""
    mask = np.zeros(len(loud), np.bool_)
    start = end = count = 0
    for t in range(len(loud)):
        if loud[t]:
            if count == 0 or t - end > _LONGEST_CLOSURE:
                mask[start:end] = count > _LONGEST_CLICK
                start, count = t, 0
            end, count = t + 1, count + 1
    mask[start:end] = count > _LONGEST_CLICK
    return mask


def runs(mask: Mask) -> tuple[Integers, Integers]:
    """The starts and ends of the runs of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def speech_span(mask: Mask) -> slice:
    """From the first speech frame to the last."""
    frames = np.flatnonzero(mask)
    return slice(int(frames[0]), int(frames[-1]) + 1) if len(frames) else slice(0, 0)
