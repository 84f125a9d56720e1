"""The mean DTW cost over the units that two speakers share (section 3.3)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, Mask, starts_of
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.acoustics.lanes import LANES
from voicespace.acoustics.speech import speech_span
from voicespace.metrics.base import Metric, Voice

_FEWEST_EXEMPLARS = 5
_FEWEST_TAKES = 4
_EXEMPLAR_FRAMES = 1_000_000
# A take is set aside when its log cost is this many robust deviations above its speaker's.
_DEVIATIONS = 3.5
# Two takes of the same words differ by several per cent, however uniform a corpus is.
_LEAST_EXCESS = 0.1


@dataclass(frozen=True)
class Dtw(Metric):
    fewest_shared: int = 1
    screen: bool = True

    def background(self, sample: Sequence[Voice], rng: np.random.Generator) -> Arrays:
        """A few exemplar takes of each unit, their usual cost, and how far above it a take may be."""
        takes: defaultdict[int, list[tuple[int, Floats]]] = defaultdict(list)
        held = 0
        for speaker, voice in enumerate(sample[: 2 * LANES] if self.screen else []):
            for unit, take in _takes(voice):
                if len(takes[unit]) < LANES and held < _EXEMPLAR_FRAMES:
                    takes[unit].append((speaker, take.copy()))
                    held += len(take)
        units = sorted(unit for unit in takes if len(takes[unit]) >= _FEWEST_EXEMPLARS)
        if not units:
            return {"unit": np.empty(0, np.int64), "limit": np.array(np.inf)}
        usual, excesses = [], defaultdict(list)
        for unit in units:
            scores = _scores(dtw_costs(Takes.of([take for _, take in takes[unit]])))
            usual.append(np.median(scores))
            for (speaker, _), score in zip(takes[unit], scores, strict=True):
                excesses[speaker].append(score - usual[-1])
        deviation = 1.4826 * np.median(
            np.concatenate([np.abs(np.subtract(e, np.median(e))) for e in excesses.values()])
        )
        exemplars = Takes.of([take for unit in units for _, take in takes[unit]])
        return {
            "frames": exemplars.frames,
            "start": exemplars.start,
            "count": exemplars.count,
            "unit": np.repeat(units, [len(takes[unit]) for unit in units]),
            "usual": np.repeat(usual, [len(takes[unit]) for unit in units]),
            "limit": np.array(max(_DEVIATIONS * deviation, _LEAST_EXCESS)),
        }

    def model(self, voice: Voice, background: Arrays) -> Arrays:
        takes = dict(_takes(voice))
        return {
            "frames": np.concatenate([voice.frames[:0], *takes.values()]),
            "unit": np.array(list(takes), np.int64),
            "count": np.array([len(take) for take in takes.values()], np.int64),
            "units": np.array([len(takes)]),
        }

    def sift(self, block: Arrays, background: Arrays) -> Arrays:
        """A rare voice is far from the exemplars in every take, so each is judged against the speaker's."""
        excess, speakers, speaker = _excess(block, background), len(block["units"]), _speakers(block)
        kept = np.ones(len(excess), bool)
        for own in np.split(np.arange(len(excess)), starts_of(block["units"])[1:]):
            if len(judged := own[np.isfinite(excess[own])]) >= _FEWEST_TAKES:
                kept[judged] = excess[judged] <= np.median(excess[judged]) + background["limit"]
        return block | {
            "kept": kept,
            "usable_frames": np.bincount(speaker, block["count"] * kept, speakers).astype(np.int64),
            "set_aside": block["unit"][~kept],
            "set_aside_count": np.bincount(speaker[~kept], minlength=speakers),
        }

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        total = np.zeros((len(a["units"]), len(b["units"])))
        shared = np.zeros(total.shape, np.int32)
        first, second = _by_unit(a, a["kept"]), _by_unit(b, b["kept"])
        ours, theirs = _speakers(a), _speakers(b)
        for unit in sorted(first.keys() & second.keys()):
            (rows, x), (columns, y) = first[unit], second[unit]
            pairs = np.ix_(ours[rows], theirs[columns])
            total[pairs] += dtw_costs(x, None if a is b else y)
            shared[pairs] += 1
        distance = np.where(shared >= self.fewest_shared, total / np.maximum(shared, 1), np.nan)
        return {"distance": distance, "shared_units": shared}


def _takes(voice: Voice) -> Iterator[tuple[int, Floats]]:
    for unit, start, count in zip(voice.unit.tolist(), voice.unit_start, voice.unit_count, strict=True):
        take = voice.frames[start : start + count][speech_span(voice.is_speech[start : start + count])]
        if len(take):
            yield unit, take


def _scores(costs: Floats) -> Floats:
    """For each row, the log of its mean cost against the nearer half of the exemplars: the like voices.

    A take may itself be an exemplar. That costs nothing, and does not count.
    """
    ranked = np.sort(np.where(costs > 0, costs, np.inf), axis=1)
    half = np.arange(costs.shape[1]) < np.count_nonzero(costs, axis=1)[:, None] / 2
    return np.asarray(np.log(np.maximum(ranked.sum(axis=1, where=half), 1e-9) / half.sum(axis=1).clip(1)))


def _excess(block: Arrays, background: Arrays) -> Floats:
    """Each take's score above its unit's usual one; NaN where the unit has no exemplars."""
    excess = np.full(len(block["unit"]), np.nan)
    for unit, (rows, takes) in _by_unit(block, np.isin(block["unit"], background["unit"])).items():
        own = slice(*background["unit"].searchsorted([unit, unit + 1]))
        exemplars = Takes(background["frames"], background["start"][own], background["count"][own])
        excess[rows] = _scores(dtw_costs(takes, exemplars)) - background["usual"][own.start]
    return excess


def _speakers(block: Arrays) -> Integers:
    """The speaker of each take."""
    return np.repeat(np.arange(len(block["units"])), block["units"])


def _by_unit(block: Arrays, among: Mask) -> dict[int, tuple[Integers, Takes]]:
    """For each unit, the places of its takes in the block, and those takes."""
    start, order = starts_of(block["count"]), np.argsort(block["unit"], kind="stable")
    order = order[among[order]]
    units, firsts = np.unique(block["unit"][order], return_index=True)
    return {
        unit: (rows, Takes(block["frames"], start[rows], block["count"][rows]))
        for unit, rows in zip(units.tolist(), np.split(order, firsts[1:]), strict=False)
    }
