"""Find the takes that probably hold the wrong words, by aligning each with exemplars of its unit.

A block of takes has their `frames` end to end, each take's `unit`, its `count` of frames and whether it is
`kept` so far, and each speaker's number of `takes`.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, robust_deviation, starts_of
from voicespace.acoustics.dtw import Takes, dtw_costs

SAMPLE_SPEAKERS = 32

_FEWEST_EXEMPLARS, _MOST_EXEMPLARS = 5, 16
_EXEMPLAR_FRAMES = 1_000_000
_FEWEST_TAKES = 4
# Two takes of the same words differ by several per cent, however uniform a corpus is.
_LEAST_EXCESS = 0.1


class Rule(NamedTuple):
    """When to set a take aside. Costs are compared by their logarithms.

    Attributes:
        step: Every so many frames are aligned. Half of them are enough to tell words apart.
        deviations: A take is doubted when its cost is this many robust deviations above its speaker's.
        order: A doubted take is cleared if it aligns this much better forwards than backwards.
    """

    step: int
    deviations: float
    order: float


DEFAULT, PUBLISHED = Rule(2, 2.75, 0.18), Rule(1, 3.5, np.inf)


def exemplars(speakers: Iterable[Arrays], rule: Rule) -> Arrays:
    """A few takes of each unit, their `usual` score, and the `limit` on a take's excess over that.

    Each of `speakers` is a block of one speaker's takes.
    """
    takes: defaultdict[str, list[tuple[int, Floats]]] = defaultdict(list)
    held = 0
    for speaker, block in enumerate(speakers):
        each = np.split(block["frames"], starts_of(block["count"])[1:])
        for unit, kept, take in zip(block["unit"].tolist(), block["kept"], each, strict=False):
            if kept and len(takes[unit]) < _MOST_EXEMPLARS and held < _EXEMPLAR_FRAMES:
                takes[unit].append((speaker, take.copy()))
                held += len(take)
    units = sorted(unit for unit in takes if len(takes[unit]) >= _FEWEST_EXEMPLARS)
    if not units:
        return {"unit": np.empty(0, str), "limit": np.array(np.inf)}
    usual, excesses = [], defaultdict(list)
    for unit in units:
        scores = _scores(dtw_costs(Takes.of([take for _, take in takes[unit]])))
        usual.append(np.median(scores))
        for (speaker, _), score in zip(takes[unit], scores, strict=True):
            excesses[speaker].append(score - usual[-1])
    spread = np.concatenate([np.subtract(own, np.median(own)) for own in excesses.values()])
    limit = rule.deviations * robust_deviation(spread, centre=0)
    chosen = Takes.of([take for unit in units for _, take in takes[unit]])
    counts = [len(takes[unit]) for unit in units]
    return {
        "frames": chosen.frames,
        "start": chosen.start,
        "count": chosen.count,
        "unit": np.repeat(units, counts),
        "usual": np.repeat(usual, counts),
        "limit": np.array(max(limit, _LEAST_EXCESS)),
    }


def wrong_takes(block: Arrays, exemplars: Arrays, rule: Rule) -> Mask:
    """Which takes of a block to set aside.

    Each take is compared with the same speaker's other takes, since an unusual voice is far from
    everyone. A shouted or whispered take is far too, but its sounds come in the exemplars' order: it
    aligns much better forwards than backwards, which other words do not.
    """
    excess = _excess(block, exemplars, block["kept"] & np.isin(block["unit"], exemplars["unit"]))
    doubted = np.zeros(len(excess), bool)
    for own in np.split(np.arange(len(excess)), starts_of(block["takes"])[1:]):
        if len(judged := own[np.isfinite(excess[own])]) >= _FEWEST_TAKES:
            doubted[judged] = excess[judged] > np.median(excess[judged]) + exemplars["limit"]
    return np.asarray(_excess(block, exemplars, doubted, backwards=True) - excess < rule.order)


def by_unit(block: Arrays, among: Mask) -> dict[str, tuple[Integers, Takes]]:
    """For each unit, the places in the block of its takes that are `among` the chosen, and those takes."""
    start, order = starts_of(block["count"]), np.argsort(block["unit"], kind="stable")
    order = order[among[order]]
    units, firsts = np.unique(block["unit"][order], return_index=True)
    return {
        unit: (rows, Takes(block["frames"], start[rows], block["count"][rows]))
        for unit, rows in zip(units.tolist(), np.split(order, firsts[1:]), strict=False)
    }


def _excess(block: Arrays, exemplars: Arrays, among: Mask, *, backwards: bool = False) -> Floats:
    """Each chosen take's score above its unit's usual one; NaN for the others."""
    excess = np.full(len(among), np.nan)
    for unit, (rows, takes) in by_unit(block, among).items():
        own = np.flatnonzero(exemplars["unit"] == unit)
        theirs = Takes(exemplars["frames"], exemplars["start"][own], exemplars["count"][own])
        if backwards:
            spans = zip(takes.start, takes.start + takes.count, strict=True)
            takes = Takes.of([takes.frames[start:end][::-1] for start, end in spans])
        excess[rows] = _scores(dtw_costs(takes, theirs)) - exemplars["usual"][own[0]]
    return excess


def _scores(costs: Floats) -> Floats:
    """For each row, the log of its mean cost against the nearer half of the exemplars: the like voices.

    A take may itself be an exemplar. That costs nothing, and does not count.
    """
    ranked = np.sort(np.where(costs > 0, costs, np.inf), axis=1)
    half = np.arange(costs.shape[1]) < np.count_nonzero(costs, axis=1)[:, None] / 2
    return np.asarray(np.log(np.maximum(ranked.sum(axis=1, where=half), 1e-9) / half.sum(axis=1).clip(1)))
