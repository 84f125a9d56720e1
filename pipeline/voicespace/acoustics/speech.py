"""Which frames are speech, judged against the recording's own noise floor."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel
from voicespace.acoustics.mfcc import FRAME_RATE, POWER_FLOOR

_LEAST_POWER = np.float32(10 * POWER_FLOOR)
_LEAST_RISE_DB, _SHARE_OF_RANGE, _DEEPEST_DB = np.float32(4), np.float32(0.2), np.float32(45)
# In frames: a shorter gap is the closure of a stop, and a shorter run is a click.
_LONGEST_CLOSURE, _LONGEST_CLICK = 12, 5
# Under hiss, speech is sought in this many of the lowest bands, and must last this many frames.
_LOW_BANDS, _SHORTEST_UNDER_HISS = 16, 12
# For `activity`. The noise is measured over this many frames, where the take is quietest. Speech is so many
# times its power, and at most so far under the peak. Chosen on ARCTIC's bdl under white noise.
_NOISE_FRAMES, _OVER_NOISE, _WEAKEST_DB = 6, 1.5, 40.0
# Before the first sound within so far of the peak, and after the last, are breaths and clicks.
_EDGE_DB = 27.0


class Detected(NamedTuple):
    mask: Mask
    snr: float


class Activity(NamedTuple):
    """Where a take has speech, the frames from its first sound to its last, and the powers in dBFS."""

    mask: Mask
    span: int
    level: float
    noise: float


def activity(samples: Floats, rate: int, power: Floats) -> Activity:
    """Find speech and noise by their plain power. The band powers will not do: pre-emphasis favours hiss."""
    live = has_sound(power)
    plain, smooth, whole = np.empty(len(power)), np.zeros(len(power)), live.copy()
    _variances(samples, rate, plain)
    _smooth(plain, live, smooth, whole)
    ranked = np.sort(smooth[whole])
    if not len(ranked):
        return Activity(np.zeros_like(live), 0, np.nan, np.nan)
    quiet = ranked.searchsorted(_OVER_NOISE * ranked[len(ranked) // 30], "right")
    noise, peak = ranked[quiet // 2], ranked[-1 - len(ranked) // 100]
    mask = _phrases(smooth > max(_OVER_NOISE * noise, peak / 10 ** (_WEAKEST_DB / 10))) & live
    span = speech_span(mask & (smooth > peak / 10 ** (_EDGE_DB / 10)))
    mask[: span.start] = mask[span.stop :] = False
    speech = plain[mask].sum() / max(np.count_nonzero(mask), 1) - noise
    if speech <= 0:
        return Activity(np.zeros_like(mask), 0, np.nan, 10 * math.log10(noise))
    return Activity(mask, span.stop - span.start, 10 * math.log10(speech), 10 * math.log10(noise))


@partial(kernel, any_order=True)
def _variances(samples: Floats, rate: int, found: Floats) -> None:
    """Find the power of the middle 10 ms of each frame. Its mean is removed, so that rumble hardly counts."""
    for t in range(len(found)):
        piece = samples[(t + 1) * rate // FRAME_RATE : (t + 2) * rate // FRAME_RATE]
        total = squares = 0.0
        for k in range(len(piece)):
            total += piece[k]
            squares += np.float64(piece[k]) * piece[k]
        spread = squares - total * total / len(piece)
        found[t] = spread / (len(piece) - 1) if spread > 0 else 0.0


@kernel
def _smooth(power: Floats, live: Mask, smooth: Floats, whole: Mask) -> None:
    """Add a running mean to `smooth`, and clear `whole` where that mean takes in digital silence."""
    for t in range(len(power)):
        first, last = max(t - _NOISE_FRAMES // 2, 0), min(t + _NOISE_FRAMES // 2, len(power))
        for k in range(first, last):
            smooth[t] += power[k] / (last - first)
            whole[t] &= live[k] and power[k] > 0


def detect_speech(power: Floats) -> Detected:
    """Return the speech frames and their level in dB over the floor, from band powers (frames, bands).

    Pre-emphasis favours hiss, which can hide audible speech. So if no speech is found in all bands
    together, the low bands are tried alone.
    """
    live = has_sound(power)

    def detect_in(bands: Floats) -> Detected:
        total = np.einsum("ij->i", bands)
        level = 10 * np.log10(total)
        ranked = np.sort(level[live])
        if not len(ranked):
            return Detected(live, 0.0)
        floor, peak = ranked[len(ranked) // 20], ranked[-1 - len(ranked) // 100]
        threshold = max(floor + max(_LEAST_RISE_DB, _SHARE_OF_RANGE * (peak - floor)), peak - _DEEPEST_DB)
        mask = _phrases(level > threshold) & live
        spoken = total[mask]
        return Detected(
            mask, float(10 * np.log10(spoken.sum() / len(spoken)) - floor) if len(spoken) else 0.0
        )

    found = detect_in(power)
    if found.mask.any():
        return found
    under_hiss = detect_in(power[:, :_LOW_BANDS])
    return under_hiss if under_hiss.mask.sum() >= _SHORTEST_UNDER_HISS else found


def has_sound(power: Floats) -> Mask:
    """Mark the frames that are not digital silence, which is padding or a gate and tells nothing of noise."""
    # In most takes one band settles it.
    live = power[:, 0] > _LEAST_POWER
    return live if live.all() else np.asarray((power > _LEAST_POWER).any(axis=1))


@kernel
def _phrases(loud: Mask) -> Mask:
    """Fill in the closures between the loud frames and remove the clicks, in place. Return the array."""
    start = end = count = 0
    for t in range(len(loud)):
        if loud[t]:
            if count == 0 or t - end > _LONGEST_CLOSURE:
                loud[start:end] = count > _LONGEST_CLICK
                start, count = t, 0
            end, count = t + 1, count + 1
    loud[start:end] = count > _LONGEST_CLICK
    return loud


def runs(mask: Mask) -> tuple[Integers, Integers]:
    """The starts and ends of the runs of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def speech_span(mask: Mask) -> slice:
    """From the first speech frame to the last."""
    (frames,) = mask.nonzero()
    return slice(int(frames[0]), int(frames[-1]) + 1) if len(frames) else slice(0, 0)
