"""How a take follows the template of its prompt, and which one edit would make it follow best.

Each frame of the take is given to one frame of the template, in order, at the cost of their cosine distance.
The cheapest ways to reach each cell from the start and from the end then price every single edit: to stop
early, to start late, to go back, or to jump ahead.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, kernel, unit_length
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.templates import STEP, Outline, along_template
from voicespace.checking import tuning

# Two minutes of speech. The tables of such a take and its template need 200 MB.
MOST_FRAMES = 4000
_MOST_RIVALS, _RIVAL_LENGTHS = 256, (0.5, 2.0)
_DWELL, _PASS = np.float32(tuning.DWELL), np.float32(tuning.PASS)


class Reading(NamedTuple):
    # The cost of a frame after the best edit, and how much more it is against the template backwards.
    cost: float = np.nan
    order: float = np.nan
    # The template's frames, and what each edit saves.
    text_frames: float = np.nan
    start_gain: float = np.nan
    end_gain: float = np.nan
    repeat_gain: float = np.nan
    skip_gain: float = np.nan
    # The share of the text that it concerns, and where in the take it is, in seconds.
    start_share: float = np.nan
    end_share: float = np.nan
    repeat_share: float = np.nan
    skip_share: float = np.nan
    repeat_at: float = np.nan
    skip_at: float = np.nan
    # Which other template fits best, and how much less a frame costs there.
    rival: float = np.nan
    rival_lead: float = np.nan


class Echo(NamedTuple):
    """The two stretches of a take that are most alike: their mean cosine, and their starts in seconds."""

    echo: float = np.nan
    echo_from: float = np.nan
    echo_at: float = np.nan


def directions(frames: Floats) -> Floats:
    """An outline's or template's frames with their slopes, at unit length."""
    padded = np.concatenate([frames[:1], frames, frames[-1:]])
    return unit_length(np.hstack([frames, tuning.SLOPE * (padded[2:] - padded[:-2])]).astype(np.float32))


def without(outline: Outline, template: Floats, readers: int) -> Floats:
    """A template less one of the takes that it is the mean of, so that no take vouches for itself."""
    return (readers * template - along_template(outline, template)) / (readers - 1)


def read_against(outline: Outline, template: Floats, rivals: Sequence[Floats]) -> Reading:
    """`rivals` are the `directions` of other prompts' templates. One that is empty is passed over."""
    own = directions(outline.frames)
    cost = 1 - own @ directions(template).T
    frames, length = cost.shape
    forward, backward = _reach(cost), _reach(np.ascontiguousarray(cost[::-1, ::-1]))[::-1, ::-1]
    whole, edits = _whole(forward), dict[str, float]()
    best = whole
    if length >= tuning.SENTENCE and frames > 1:
        least = int(np.clip(length // 6, *tuning.SHORTEST_EDIT))
        first, last = least + backward[0, least:].argmin(), forward[-1, :-least].argmin()
        found = {
            "start": (backward[0, first], 0, first),
            "end": (forward[-1, last], 0, length - 1 - last),
            "repeat": _jump(forward, backward, least),
            "skip": _jump(forward[:, ::-1], backward[:, ::-1], least),
        }
        for name, (total, frame, size) in found.items():
            edits |= {f"{name}_gain": whole - total, f"{name}_share": size / length}
            edits |= {f"{name}_at": outline.start[frame] / FRAME_RATE} if name in ("repeat", "skip") else {}
            best = min(best, total)
    order = (_cost(own, directions(template[::-1])) - best) / frames
    if order < tuning.DOUBTFUL_ORDER or best > tuning.DOUBTFUL_COST * frames:
        ratio = np.array([len(rival) for rival in rivals]) / frames
        near = np.flatnonzero((ratio > _RIVAL_LENGTHS[0]) & (ratio < _RIVAL_LENGTHS[1]))
        near = near[np.abs(np.log(ratio[near])).argsort(kind="stable")[:_MOST_RIVALS]]
        if totals := [_cost(own, rivals[k]) for k in near]:
            edits |= {"rival": near[np.argmin(totals)], "rival_lead": (best - min(totals)) / frames}
    return Reading(best / frames, order, length, **edits)


def find_echo(outline: Outline) -> Echo:
    """This needs no template. A sound that is only held has no slope, and does not count."""
    frames = outline.frames[:MOST_FRAMES]
    if len(frames) <= 2 * tuning.ECHO_FRAMES + 2:
        return Echo()
    slopes = unit_length(frames[2:] - frames[:-2])
    likeness, first, second = _likest(slopes @ slopes.T, tuning.ECHO_FRAMES)
    return Echo(likeness, *(outline.start[[first, second]] + STEP) / FRAME_RATE)


def _cost(own: Floats, template: Floats) -> float:
    return _whole(_reach(1 - own @ template.T))


def _whole(forward: Floats) -> float:
    """What is left of the template at the take's end is passed over, at the highest price."""
    return float((forward[-1] + 3 * _PASS * np.arange(forward.shape[1])[::-1]).min())


@kernel
def _reach(cost: Floats) -> Floats:
    """The least cost of the take up to each frame, with that frame given to each of the template's."""
    total, before = np.empty_like(cost), np.full(cost.shape[1] + 3, np.inf, np.float32)
    leap = np.float32(3) * _PASS
    for j in range(cost.shape[1]):
        total[0, j] = cost[0, j] + leap * j
    for i in range(1, len(cost)):
        for j in range(cost.shape[1]):
            before[j + 3] = total[i - 1, j]
        for j in range(cost.shape[1]):
            slow, quick = (
                min(before[j + 3] + _DWELL, before[j + 2]),
                min(before[j + 1] + _PASS, before[j] + leap),
            )
            total[i, j] = cost[i, j] + min(slow, quick)
    return total


@kernel
def _jump(forward: Floats, backward: Floats, least: int) -> tuple[float, int, int]:
    """The cheapest way that once goes back by `least` columns or more: its cost, the row, and how far."""
    best, row, size = np.inf, 0, 0
    for i in range(len(forward) - 1):
        rest, column = np.inf, 0
        for j in range(least, forward.shape[1]):
            if backward[i + 1, j - least] < rest:
                rest, column = backward[i + 1, j - least], j - least
            if forward[i, j] + rest < best:
                best, row, size = forward[i, j] + rest, i + 1, j - column
    return best, row, size


@kernel
def _likest(cosines: Floats, size: int) -> tuple[float, int, int]:
    """The highest mean of `size` cells along a diagonal, where the two stretches do not overlap."""
    best, first, second = -np.inf, 0, 0
    sums = np.zeros(len(cosines), np.float32)
    for i in range(len(cosines) - size):
        for lag in range(size, len(cosines) - i):
            sums[lag] += cosines[i, i + lag] - (cosines[i - size, i - size + lag] if i >= size else 0)
            if i >= size - 1 and sums[lag] > best:
                best, first, second = sums[lag], i - size + 1, i - size + 1 + lag
    return best / size, first, second
