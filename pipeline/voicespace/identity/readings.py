"""How differently two speakers read the same prompts: DTW on a few short, channel-free outlines."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.identity.thresholds import centre_and_spread

# An outline averages this many frames, which costs a ninth of the time and no accuracy.
STEP = 3

# Under the usual log cost. A copy costs nothing, and one copy must not outweigh all the other prompts.
# Where a prompt's costs vary widely, the limit is so many standard deviations, or it would hide a twin.
_DEEPEST, _DEEPEST_DEVIATIONS = 0.5, 4.0
# With fewer pairs of readers, a prompt's usual cost is taken from all prompts.
_FEWEST_PAIRS = 10


def outline(mfcc: Floats, is_speech: Mask, share: float = 1.0) -> Floats:
    """The first `share` of a take's speech, each coefficient at zero mean and unit variance."""
    frames = mfcc[is_speech, 1:]
    frames = (frames - frames.mean(axis=0)) / (frames.std(axis=0) + 1e-6)
    steps = max(int(share * len(frames)) // STEP, 1)
    return np.asarray(frames[: steps * STEP].reshape(steps, STEP, -1).mean(axis=1))


class Readings(NamedTuple):
    """The outlines of a block of speakers: for each, its speaker within the block and its prompt."""

    takes: Takes
    speaker: Integers
    prompt: Integers

    def of(self, prompt: int) -> tuple[Integers, Takes]:
        rows = np.flatnonzero(self.prompt == prompt)
        return self.speaker[rows], Takes(self.takes.frames, self.takes.start[rows], self.takes.count[rows])


def compare_readings(a: Readings, b: Readings, shape: tuple[int, int]) -> tuple[Floats, Floats]:
    """For each pair of speakers: their mean log cost above the prompts' usual, and the frames behind it.

    A pair that shares no prompt has zeros.
    """
    compared = []
    for prompt in np.intersect1d(a.prompt, b.prompt).tolist():
        (rows, x), (columns, y) = a.of(prompt), b.of(prompt)
        costs = np.log(np.maximum(dtw_costs(x, None if a is b else y), 1e-6))
        pairs = costs[np.triu_indices(len(rows), 1)] if a is b else costs.ravel()
        if len(pairs):
            compared.append((np.ix_(rows, columns), costs, pairs, STEP * (x.count[:, None] + y.count) / 2))
    total, frames = np.zeros((2, *shape), np.float32)
    overall = np.median([np.median(pairs) for _, _, pairs, _ in compared] or 0)
    for places, costs, pairs, length in compared:
        usual = np.median(pairs) if len(pairs) >= _FEWEST_PAIRS else overall
        deepest = max(_DEEPEST, _DEEPEST_DEVIATIONS * centre_and_spread(pairs)[1])
        total[places] += length * np.maximum(costs - usual, -deepest)
        frames[places] += length
    return total / np.maximum(frames, 1), frames
