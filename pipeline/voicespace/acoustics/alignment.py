"""Align two takes frame by frame, average takes into a template, and transfer labels along an alignment.

A template is the average of several readers' takes of a prompt, on the time axis of the most typical take.
Its quietest points are where most readers pause or end a word, in any language.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, Mask, kernel, starts_of
from voicespace.acoustics.dtw import MAX_FRAMES, Takes, dtw_costs
from voicespace.acoustics.speech import speech_span

_LONGEST_WINDOW = 4096

# These were chosen on 96 readers of the Speech Accent Archive, with skips and repeats planted in 24.
STEP = 3
_COEFFICIENTS = 10
_LIFTER = -0.3
_LONGEST_PAUSE = 8
_ROUNDS = 2
# In frames of 10 ms. Shorter groups cost less, but on 143 readers they agreed less with whole takes.
SHORTEST_GROUP = 100
LONGEST_GROUP = 200
# A group that is this much shorter or longer than its reader's pace predicts was skipped or stumbled over.
_LEAST_LENGTH = 0.45
_MOST_LENGTH = 2.0
# Downsampled takes of up to a minute are aligned whole. The first half minute of each is compared to find the
# most typical take.
_WHOLE = 2048
_COMPARED = 1024

Take = tuple[Floats, Mask]


class Path(NamedTuple):
    """A DTW path, which pairs frame `rows[k]` of one take with frame `columns[k]` of another.

    `distances[k]` is the Euclidean distance between the two frames.
    """

    rows: Integers
    columns: Integers
    distances: Floats

    def nearest(self) -> Integers:
        """Return, for each frame of the first take, the index of the nearest frame that is paired with it."""
        order = np.lexsort((self.distances, self.rows))
        return self.columns[order[np.diff(self.rows[order], prepend=-1) > 0]]


def warping_path(x: Floats, y: Floats, *, whole: int = MAX_FRAMES) -> Path:
    """Return the DTW path between takes of shapes (n, coefficients) and (m, coefficients).

    The path is optimal for takes of up to `whole` frames. Longer takes are aligned a window at a time, in
    linear time and memory. That fails if a reader skips more than about a third of a window.

    Raises ValueError if a take is empty, or if the takes differ in their number of coefficients.
    """
    if not len(x) or not len(y) or x.shape[1] != y.shape[1]:
        raise ValueError("Takes need at least one frame each, and equally many coefficients.")
    window = whole if max(len(x), len(y)) <= whole else min(whole, _LONGEST_WINDOW)
    steps = []
    i = 0
    j = 0
    is_last = False
    while not is_last:
        # Once one take's end is in the window, the other's rest is taken whole.
        is_last = min(len(x) - i, len(y) - j) <= window
        a, b = (x[i:], y[j:]) if is_last else (x[i : i + window], y[j : j + window])
        found = _trace(a, b, is_last)
        # The second half of a window's path is only there to steer the first.
        found += [[i], [j]]
        steps.append(found if is_last else found[:, : found.shape[1] // 2])
        i, j = found[:, found.shape[1] // 2].tolist()
    rows, columns = np.hstack(steps)
    return Path(rows, columns, np.linalg.norm(np.subtract(x[rows], y[columns], dtype=np.float64), axis=1))


def _trace(x: Floats, y: Floats, to_corner: bool) -> Integers:
    """Align `x` with `y` by DTW, and return the path's rows and columns. Shape (2, steps).

    With `to_corner`, the path ends at the last frames of both. Otherwise it ends at the cell of the last row
    or column that has the least mean cost.
    """
    n, m = len(x), len(y)
    steps = np.empty((n, m), np.int8)
    total = np.full(m, np.inf)
    at_edge = np.empty(n)
    x = np.array(x, np.float64, order="C")
    y = np.array(y.T, np.float64, order="C")
    _accumulate(x, y, np.empty(m), steps, total, at_edge)
    i, j = n - 1, m - 1
    if not to_corner:
        end = int(np.append(at_edge / (np.arange(n) + m + 1), total / (np.arange(m) + n + 1)).argmin())
        i, j = (end, j) if end < n else (i, end - n)
    path = np.empty((2, n + m), np.int64)
    return path[:, _walk_back(steps, i, j, path) :]


@kernel
def _accumulate(x: Floats, y: Floats, cost: Floats, steps: Integers, total: Floats, at_edge: Floats) -> None:
    """Run the DTW recursion for `x` (n, coefficients) and `y` (coefficients, m), in place.

    `steps` receives each cell's best predecessor: 0 for diagonal, 1 for above, 2 for left. `total` and
    `at_edge` receive the accumulated costs of the last row and the last column. `cost` is scratch space.
    """
    n, m = steps.shape
    for i in range(n):
        cost[:] = 0.0
        for k in range(len(y)):
            value, row = x[i, k], y[k]
            for j in range(m):
                cost[j] += (value - row[j]) ** 2
        for j in range(m):
            cost[j] = np.sqrt(cost[j])
        corner, left = 0.0 if i == 0 else np.inf, np.inf
        for j in range(m):
            diagonal, above = corner + cost[j], total[j]
            best = min(diagonal, above)
            steps[i, j] = 2 if left < best else 1 if above < diagonal else 0
            corner, left = above, min(best, left) + cost[j]
            total[j] = left
        at_edge[i] = left


@kernel
def _walk_back(steps: Integers, i: int, j: int, path: Integers) -> int:
    """Backtrack from cell (i, j), fill `path` from its end, and return the index at which the path starts."""
    k: int = path.shape[1]
    while i >= 0 and j >= 0:
        k -= 1
        path[0, k], path[1, k] = i, j
        i, j = i - (steps[i, j] != 2), j - (steps[i, j] != 1)
    return k


class DownsampledTake(NamedTuple):
    """Low-rate features of a take, for alignment with a template.

    `frames` has the shape (frames, 10). `start` holds the index of each frame in the original take.
    """

    frames: Floats
    start: Integers

    @classmethod
    def of(cls, cepstra: Floats, is_speech: Mask) -> "DownsampledTake":
        """Standardise c0 to c9, shorten the pauses, and average every three frames.

        The take must have speech.

        Silence before and after the speech is dropped, and each pause keeps its first `_LONGEST_PAUSE`
        frames. A lifter gives the later coefficients less weight.
        """
        span = speech_span(is_speech)
        rows = np.arange(span.start, span.stop)
        rows = rows[rows - np.maximum.accumulate(rows * is_speech[span]) <= _LONGEST_PAUSE]
        frames = cepstra[rows, :_COEFFICIENTS]
        frames -= frames.mean(axis=0)
        frames *= np.arange(1, _COEFFICIENTS + 1) ** _LIFTER / (frames.std(axis=0) + 1e-6)
        return cls(average_frames(frames, np.array([0]), np.array([len(rows)]), STEP), rows[::STEP])

    def path_to(self, template: Floats) -> Path:
        """Return the DTW path from this take (rows) to a template (columns)."""
        return warping_path(self.frames, template, whole=_WHOLE)


def fit_template(takes: Sequence[DownsampledTake]) -> Floats:
    """Align several takes of one prompt, and return their average. Shape (frames, coefficients).

    The time axis is that of the take with the least median DTW cost to all takes, among the middle third by
    length. All takes are aligned and averaged `_ROUNDS` times.
    """
    # A reader who skipped or repeated much has an unusual length, and must not set the time axis.
    by_length = sorted(takes, key=lambda take: len(take.frames))
    usual = by_length[len(takes) // 3 : len(takes) - len(takes) // 3]
    costs = dtw_costs(*(Takes.of([each.frames[:_COMPARED] for each in side]) for side in (usual, takes)))
    template = usual[np.median(costs, axis=1).argmin()].frames
    for _ in range(_ROUNDS):
        template = np.mean([warp_to_template(take, template) for take in takes], 0, np.float32)
    return template


def warp_to_template(take: DownsampledTake, template: Floats) -> Floats:
    """Return a take on the template's time axis, by averaging the frames aligned with each template frame."""
    rows, columns, _ = take.path_to(template)
    counts = np.bincount(columns)
    return np.asarray(np.add.reduceat(take.frames[rows], starts_of(counts)) / counts[:, None])


def group_edges(template: Floats) -> Integers:
    """Cut a template at its quietest frames into groups of 1 to 2 s.

    Return the first frame of each group, followed by the template's last frame.
    """
    shortest = SHORTEST_GROUP // STEP
    longest = LONGEST_GROUP // STEP
    edges = [0]
    while len(template) - edges[-1] > longest:
        first = edges[-1] + shortest
        last = min(edges[-1] + longest, len(template) - shortest)
        edges.append(first + int(template[first : last + 1, 0].argmin()))
    return np.array([*edges, len(template) - 1])


def carry_groups(take: DownsampledTake, path: Path, edges: Integers) -> tuple[Integers, Integers, Mask]:
    """Transfer a template's group boundaries, `edges`, to a take along its DTW path.

    Return each group's first frame and length in the original take, and whether that length is plausible at
    the reader's pace. Frames that are aligned with a boundary, such as a hesitation, belong to neither group.

    A length is plausible if its ratio to the template's is between `_LEAST_LENGTH` and `_MOST_LENGTH` times
    the take's median ratio.
    """
    first = path.rows[path.columns.searchsorted(edges[:-1], "right") - 1]
    last = path.rows[path.columns.searchsorted(edges[1:])]
    pace = (last - first + 1) / (np.diff(edges) + 1)
    likely = (pace > _LEAST_LENGTH * np.median(pace)) & (pace < _MOST_LENGTH * np.median(pace))
    start = take.start[first]
    return start, take.start[last] + 1 - start, likely


def average_frames(frames: Floats, start: Integers, count: Integers, step: int) -> Floats:
    """Downsample spans of `frames` by averaging every `step` frames, and return the spans concatenated.

    Span k has `count[k]` frames from `start[k]`. The last mean of a span may cover fewer frames.
    """
    means = np.zeros((((count + step - 1) // step).sum(), frames.shape[1]), np.float32)
    _average(frames, start, count, step, means)
    return means


@kernel
def _average(frames: Floats, start: Integers, count: Integers, step: int, means: Floats) -> None:
    """Add the results of `average_frames` to `means`, which must start as zeros."""
    row = 0
    for span in range(len(start)):
        end = start[span] + count[span]
        for first in range(start[span], end, step):
            size = min(step, end - first)
            for t in range(first, first + size):
                for k in range(frames.shape[1]):
                    means[row, k] += frames[t, k] * np.float32(1 / size)
            row += 1


def centred_span(frames: Floats, speech: Mask) -> Floats:
    """Return the frames from the first speech frame to the last, minus the mean of the speech frames.

    Removing the mean removes most of the difference between two microphones.
    """
    return np.asarray(frames[speech_span(speech)] - frames[speech].mean(axis=0))


def match_donor(take: Take, donors: Sequence[Take]) -> tuple[int, Integers]:
    """Align a take with labelled takes of the same text (donors), and choose the donor that fits best.

    Return the donor's index, and for each frame of the take the matching donor frame, or -1 outside the
    speech span.

    Each take is a pair of cepstra and a speech mask. The best donor has the least mean frame distance along
    its DTW path.
    """
    own = _alignment_features(take)
    paths = [warping_path(own, _alignment_features(donor)) for donor in donors]
    best = int(np.argmin([path.distances.mean() for path in paths]))
    frames = np.full(len(take[1]), -1)
    frames[speech_span(take[1])] = paths[best].nearest() + speech_span(donors[best][1]).start
    return best, frames


def _alignment_features(take: Take) -> Floats:
    """Return the mean-subtracted cepstra of the speech span, including c0, with their deltas appended.

    Loudness and change mark the boundaries of phones in any voice.
    """
    frames = centred_span(*take)
    padded = np.pad(frames, [(2, 2), (0, 0)], "edge")
    return np.hstack([frames, (padded[4:] - padded[:-4]) / 2])


def carry_phones(frames: Integers, phone: Integers, onset: Mask) -> tuple[Integers, Mask]:
    """Transfer a donor's phone labels to a take, and return each frame's phone (or -1) and onset flag.

    `frames` is the frame mapping from `match_donor`.
    """
    carried = np.where(frames >= 0, phone[frames], -1)
    segment = np.where(carried >= 0, np.cumsum(onset)[frames], -1)
    return carried, (carried >= 0) & (np.diff(segment, prepend=-1) != 0)


def carry_span(frames: Integers, start: int, count: int) -> tuple[int, int]:
    """Transfer a span of a donor's frames to a take, and return its start and length in the take.

    `frames` is the frame mapping from `match_donor`.

    The length is 0 if no frame of the take maps into the span.
    """
    inside = speech_span((frames >= start) & (frames < start + count))
    return inside.start, inside.stop - inside.start
