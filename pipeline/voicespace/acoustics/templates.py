"""Breath groups with no labels: find them on a template of a prompt, and carry them to each take of it.

A template is the average of several readers' takes, along the time of the most typical one. Its quietest
points are where most readers pause or close a word, in any language.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, starts_of
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.acoustics.speech import speech_span
from voicespace.acoustics.warping import Path, warping_path

# These were chosen on 96 readers of the Speech Accent Archive, with skips and repeats planted in 24.
STEP, _COEFFICIENTS, _LIFTER, _LONGEST_PAUSE, _ROUNDS = 3, 10, -0.3, 8, 2
# In frames of 10 ms. Shorter groups cost less, but on 143 readers they agreed less with whole takes.
SHORTEST_GROUP, LONGEST_GROUP = 100, 200
# A group that is this much shorter or longer than its reader's pace predicts was skipped or stumbled over.
_LEAST_LENGTH, _MOST_LENGTH = 0.45, 2.0
# Outlines of up to a minute are aligned whole, and half a minute of each tells which is typical.
_WHOLE, _COMPARED = 2048, 1024


class Outline(NamedTuple):
    """A take as it is aligned with a template: its `frames`, and where in the take each one starts."""

    frames: Floats
    start: Integers

    @classmethod
    def of(cls, cepstra: Floats, is_speech: Mask) -> "Outline":
        """Standardised cepstra with c0, at a third of the rate, with pauses cut short. It needs speech."""
        span = speech_span(is_speech)
        rows = np.arange(span.start, span.stop)
        rows = rows[rows - np.maximum.accumulate(rows * is_speech[span]) <= _LONGEST_PAUSE]
        frames = cepstra[rows, :_COEFFICIENTS]
        frames -= frames.mean(axis=0)
        frames *= np.arange(1, _COEFFICIENTS + 1) ** _LIFTER / (frames.std(axis=0) + 1e-6)
        return cls(averaged(frames, np.array([0]), np.array([len(rows)]), STEP), rows[::STEP])

    def path_to(self, template: Floats) -> Path:
        """The rows are this outline's frames, and the columns the template's."""
        return warping_path(self.frames, template, whole=_WHOLE)


def fit_template(outlines: Sequence[Outline]) -> Floats:
    """The average of some takes of one prompt. Shape (frames, coefficients)."""
    # A reader who skipped or repeated much has an unusual length, and must not set the time.
    by_length = sorted(outlines, key=lambda outline: len(outline.frames))
    usual = by_length[len(outlines) // 3 : len(outlines) - len(outlines) // 3]
    costs = dtw_costs(*(Takes.of([each.frames[:_COMPARED] for each in side]) for side in (usual, outlines)))
    template = usual[np.median(costs, axis=1).argmin()].frames
    for _ in range(_ROUNDS):
        template = np.mean([along_template(outline, template) for outline in outlines], 0, np.float32)
    return template


def along_template(outline: Outline, template: Floats) -> Floats:
    """A take in the template's time: for each of its frames, the mean of those that are aligned with it."""
    rows, columns, _ = outline.path_to(template)
    counts = np.bincount(columns)
    return np.asarray(np.add.reduceat(outline.frames[rows], starts_of(counts)) / counts[:, None])


def group_edges(template: Floats) -> Integers:
    """The template's frames at which groups begin, and its last frame."""
    shortest, longest, edges = SHORTEST_GROUP // STEP, LONGEST_GROUP // STEP, [0]
    while len(template) - edges[-1] > longest:
        first, last = edges[-1] + shortest, min(edges[-1] + longest, len(template) - shortest)
        edges.append(first + int(template[first : last + 1, 0].argmin()))
    return np.array([*edges, len(template) - 1])


def carry_groups(outline: Outline, path: Path, edges: Integers) -> tuple[Integers, Integers, Mask]:
    """Each group's first frame and length in a take, and whether that length is a likely one.

    What the path spends at an edge, such as a hesitation, belongs to neither group.
    """
    first = path.rows[path.columns.searchsorted(edges[:-1], "right") - 1]
    last = path.rows[path.columns.searchsorted(edges[1:])]
    pace = (last - first + 1) / (np.diff(edges) + 1)
    likely = (pace > _LEAST_LENGTH * np.median(pace)) & (pace < _MOST_LENGTH * np.median(pace))
    start = outline.start[first]
    return start, outline.start[last] + 1 - start, likely


def averaged(frames: Floats, start: Integers, count: Integers, step: int) -> Floats:
    """Some spans end to end, each as the means of `step` frames at a time. A span's last may be of fewer."""
    means = np.zeros((((count + step - 1) // step).sum(), frames.shape[1]), np.float32)
    _average(frames, start, count, step, means)
    return means


@kernel
def _average(frames: Floats, start: Integers, count: Integers, step: int, means: Floats) -> None:
    row = 0
    for span in range(len(start)):
        end = start[span] + count[span]
        for first in range(start[span], end, step):
            size = min(step, end - first)
            for t in range(first, first + size):
                for k in range(frames.shape[1]):
                    means[row, k] += frames[t, k] * np.float32(1 / size)
            row += 1
