"""Which frames are speech, judged against the recording's own noise floor."""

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
    """Speech and noise by their plain power. The band powers will not do: pre-emphasis favours hiss."""
    live, plain = has_sound(power), _variances(samples, rate, len(power))
    smooth, whole = _smoothed(plain, live)
    # NumPy sorts ten times as fast as Numba.
    return Activity(*_activity(plain, live, smooth, np.sort(smooth[whole])))


@kernel
def _variances(samples: Floats, rate: int, frames: int) -> Floats:
    """The power of the middle 10 ms of each frame. Without its mean, so that rumble hardly counts."""
    found = np.empty(frames)
    for t in range(frames):
        piece = samples[(t + 1) * rate // FRAME_RATE : (t + 2) * rate // FRAME_RATE]
        total, squares = _sums(piece)
        found[t] = max(squares - total * total / len(piece), 0) / (len(piece) - 1)
    return found


@partial(kernel, any_order=True)
def _sums(values: Floats) -> tuple[float, float]:
    total = squares = 0.0
    for k in range(len(values)):
        total, squares = total + values[k], squares + np.float64(values[k]) * values[k]
    return total, squares


@kernel
def _smoothed(power: Floats, live: Mask) -> tuple[Floats, Mask]:
    """A running mean, and where it takes in no digital silence."""
    smooth, whole = np.zeros(len(power)), live.copy()
    for t in range(len(power)):
        first, last = max(t - _NOISE_FRAMES // 2, 0), min(t + _NOISE_FRAMES // 2, len(power))
        for k in range(first, last):
            smooth[t] += power[k] / (last - first)
            whole[t] &= live[k] and power[k] > 0
    return smooth, whole


@kernel
def _activity(power: Floats, live: Mask, smooth: Floats, ranked: Floats) -> tuple[Mask, int, float, float]:
    if not len(ranked):
        return np.zeros_like(live), 0, np.nan, np.nan
    quiet = ranked[ranked <= _OVER_NOISE * ranked[len(ranked) // 30]]
    noise, peak = quiet[len(quiet) // 2], ranked[-1 - len(ranked) // 100]
    mask = _phrases(smooth > max(_OVER_NOISE * noise, peak / 10 ** (_WEAKEST_DB / 10))) & live
    loud = np.flatnonzero(mask & (smooth > peak / 10 ** (_EDGE_DB / 10)))
    first, last = (loud[0], loud[-1] + 1) if len(loud) else (0, 0)
    mask[:first] = mask[last:] = False
    speech = power[mask].sum() / max(mask.sum(), 1) - noise
    if speech <= 0:
        return np.zeros_like(mask), 0, np.nan, 10 * np.log10(noise)
    return mask, last - first, 10 * np.log10(speech), 10 * np.log10(noise)


def detect_speech(power: Floats) -> Detected:
    """Return the speech frames and their level in dB over the floor, from band powers (frames, bands).

    Pre-emphasis favours hiss, which can hide audible speech. So if no speech is found in all bands
    together, the low bands are tried alone.
    """
    live = has_sound(power)

    def detect_in(bands: Floats) -> Detected:
        level = 10 * np.log10(np.einsum("ij->i", bands))
        return Detected(*_detect(live, level, np.sort(level[live])))

    found = detect_in(power)
    if found.mask.any():
        return found
    under_hiss = detect_in(power[:, :_LOW_BANDS])
    return under_hiss if under_hiss.mask.sum() >= _SHORTEST_UNDER_HISS else found


@kernel
def has_sound(power: Floats) -> Mask:
    """The frames that are not digital silence, which is padding or a gate and says nothing of the noise."""
    live = np.zeros(len(power), np.bool_)
    for t in range(len(power)):
        for band in range(power.shape[1]):
            if power[t, band] > _LEAST_POWER:
                live[t] = True
                break
    return live


@kernel
def _detect(live: Mask, level: Floats, ranked: Floats) -> tuple[Mask, float]:
    if not live.any():
        return live, 0.0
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
