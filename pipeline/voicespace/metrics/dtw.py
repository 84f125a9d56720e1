"""The mean DTW cost over the units that two speakers share (section 3.3)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voicespace.acoustics.arrays import Arrays, Floats, Integers, starts_of
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.acoustics.lanes import LANES
from voicespace.acoustics.speech import speech_span
from voicespace.metrics.base import Voice

_FEWEST_EXEMPLARS = 5
_FEWEST_TAKES = 4
_EXEMPLAR_FRAMES = 1_000_000
# A take is set aside when its log cost is this many robust deviations above its speaker's.
_DEVIATIONS = 3.5
# Two takes of the same words differ by several per cent, however uniform a corpus is.
_LEAST_EXCESS = 0.1


@dataclass(frozen=True)
class Dtw:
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
            scores = [_score(row) for row in dtw_costs(Takes.of([take for _, take in takes[unit]]))]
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
        wrong = _unlike_their_units(takes, background)
        kept = {unit: take for unit, take in takes.items() if unit not in wrong}
        counts = np.array([len(take) for take in kept.values()], np.int64)
        return {
            "frames": np.concatenate([voice.frames[:0], *kept.values()]),
            "unit": np.array(list(kept), np.int64),
            "count": counts,
            "units": np.array([len(kept)]),
            "usable_frames": counts.sum(keepdims=True),
            "set_aside": np.array(wrong, np.int64),
            "set_aside_count": np.array([len(wrong)]),
        }

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        total = np.zeros((len(a["units"]), len(b["units"])))
        shared = np.zeros(total.shape, np.int32)
        first, second = _by_unit(a), _by_unit(b)
        for unit in sorted(first.keys() & second.keys()):
            (rows, x), (columns, y) = first[unit], second[unit]
            pairs = np.ix_(rows, columns)
            total[pairs] += dtw_costs(x, None if a is b else y)
            shared[pairs] += 1
        distance = np.where(shared >= self.fewest_shared, total / np.maximum(shared, 1), np.nan)
        return {"distance": distance, "shared_units": shared}


def _takes(voice: Voice) -> Iterator[tuple[int, Floats]]:
    for unit, start, count in zip(voice.unit.tolist(), voice.unit_start, voice.unit_count, strict=True):
        take = voice.frames[start : start + count][speech_span(voice.is_speech[start : start + count])]
        if len(take):
            yield unit, take


def _score(costs: Floats) -> float:
    """The log of the mean cost against the nearer half of the exemplars, whose voices are most alike.

    The take itself may be one of them, at no cost.
    """
    others = np.sort(costs[costs > 0])
    return float(np.log(others[: (len(others) + 1) // 2].mean())) if len(others) else 0.0


def _unlike_their_units(takes: dict[int, Floats], background: Arrays) -> list[int]:
    """A rare voice is far from the exemplars in every take, so each is judged against the others."""
    excess = {}
    for unit, take in takes.items():
        first, last = background["unit"].searchsorted([unit, unit + 1])
        if first < last:
            exemplars = Takes(
                background["frames"], background["start"][first:last], background["count"][first:last]
            )
            excess[unit] = _score(dtw_costs(Takes.of([take]), exemplars)[0]) - background["usual"][first]
    if len(excess) < _FEWEST_TAKES:
        return []
    limit = np.median(list(excess.values())) + background["limit"]
    return [unit for unit, value in excess.items() if value > limit]


def _by_unit(block: Arrays) -> dict[int, tuple[Integers, Takes]]:
    """For each unit, the speakers of the block who have it, and their takes."""
    speaker = np.repeat(np.arange(len(block["units"])), block["units"])
    start, order = starts_of(block["count"]), np.argsort(block["unit"], kind="stable")
    units, firsts = np.unique(block["unit"][order], return_index=True)
    return {
        unit: (speaker[rows], Takes(block["frames"], start[rows], block["count"][rows]))
        for unit, rows in zip(units.tolist(), np.split(order, firsts[1:]), strict=False)
    }
