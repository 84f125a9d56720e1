"""How differently two speakers read the same prompts: DTW on a few short, channel-free outlines."""

from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.acoustics.dtw import Takes, dtw_costs

# An outline averages this many frames, which costs a ninth of the time and no accuracy.
STEP = 3

# Under the usual log cost. A copy costs nothing, and one copy must not outweigh all the other prompts.
_DEEPEST = 0.5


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


def usual_cost(takes: Takes) -> float:
    """The median log cost between different speakers' readings of one prompt."""
    costs = dtw_costs(takes)[np.triu_indices(len(takes.count), 1)]
    return float(np.log(np.maximum(np.median(costs), 1e-6)))


def compare_readings(a: Readings, b: Readings, usual: Floats) -> tuple[Floats, Floats]:
    """For each pair of speakers: their mean log cost above the prompts' usual, and the frames behind it.

    A pair that shares no prompt has zeros.
    """
    total, frames = np.zeros((2, a.speaker.max() + 1, b.speaker.max() + 1), np.float32)
    for prompt in np.intersect1d(a.prompt, b.prompt).tolist():
        (rows, x), (columns, y) = a.of(prompt), b.of(prompt)
        excess = np.log(np.maximum(dtw_costs(x, None if a is b else y), 1e-6)) - usual[prompt]
        length = STEP * (x.count[:, None] + y.count) / 2
        total[np.ix_(rows, columns)] += length * np.maximum(excess, -_DEEPEST)
        frames[np.ix_(rows, columns)] += length
    return total / np.maximum(frames, 1), frames
