"""Find approximate nearest neighbours between two speakers' frames, in n log n time and bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, pieces, starts_of
from voicespace.papers.svqtree import two_means

LEAF_FRAMES = 1500

_SPLIT_SAMPLE = 250
_BLOCK = 2048


def contexts(lengths: Integers, offsets: Sequence[int]) -> Integers:
    """Return the indices of the frames at `offsets` from each frame, clipped to its utterance.

    `lengths` gives the frames in each utterance. The shape is (frames, offsets).
    """
    first = starts_of(lengths).repeat(lengths)[:, None]
    return np.asarray(
        np.clip(np.arange(len(first))[:, None] + offsets, first, first + lengths.repeat(lengths)[:, None] - 1)
    )


@dataclass(frozen=True)
class Stacked:
    """Frames concatenated with their context frames on demand, so that the whole array is never stored."""

    frames: Floats
    context: Integers

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Integers) -> Floats:
        return self.frames.take(self.context[rows], axis=0).reshape(len(rows), -1)

    def along(self, rows: Integers, direction: Floats) -> Floats:
        """Return the dot product of each of these stacked rows with `direction`."""
        return np.concatenate([self[block] @ direction for block in pieces(rows, _BLOCK)])


class Matches:
    """For each frame of one side, the nearest frame of the other found so far."""

    def __init__(self, own: Stacked, other: Stacked) -> None:
        self._own = own
        self._other = other
        self.nearest = np.zeros(len(own), np.int64)
        self._squared = np.full(len(own), np.inf, np.float32)

    def offer(self, rows: Integers, candidates: Integers, squared: Floats) -> None:
        """Make each candidate its row's match, if its `squared` distance is less than the current match's."""
        better = squared < self._squared[rows]
        self.nearest[rows[better]] = candidates[better]
        self._squared[rows[better]] = squared[better]

    def consider(self, candidates: Integers) -> None:
        """Measure one candidate for every frame, and keep each that is nearer than the current match.

        Candidates are indices into the other side, and are clipped to its range.
        """
        candidates = candidates.clip(0, len(self._other) - 1)
        for rows in pieces(np.flatnonzero(candidates != self.nearest), _BLOCK):
            difference = self._own[rows] - self._other[candidates[rows]]
            self.offer(rows, candidates[rows], np.einsum("id,id->i", difference, difference))

    def follow_time(self) -> None:
        """Try the frames next to the matches of each frame's neighbours in time, and keep any improvement.

        This finds matches that the tree put in another leaf.
        """
        for step in (1, -1, 2, -2):
            self.consider(np.roll(self.nearest, step) + step)


def match(a: Stacked, b: Stacked, rng: np.random.Generator) -> tuple[Matches, Matches]:
    """Find approximate nearest neighbours from `a` to `b` and from `b` to `a`, within `joint_leaves`."""
    forth, back = Matches(a, b), Matches(b, a)
    for rows, columns in joint_leaves(a, b, rng):
        x, y = a[rows], b[columns]
        squared = x @ (-2 * y.T)
        squared += np.einsum("id,id->i", x, x)[:, None]
        squared += np.einsum("jd,jd->j", y, y)
        forth.offer(rows, columns[squared.argmin(axis=1)], squared.min(axis=1))
        least = squared.min(axis=0)
        back.offer(columns, rows[(squared == least).argmax(axis=0)], least)
    return forth, back


def joint_leaves(a: Stacked, b: Stacked, rng: np.random.Generator) -> Iterator[tuple[Integers, Integers]]:
    """Split both sets of frames recursively, and yield the indices of `a` and of `b` in each leaf.

    Each split is across the 2-means direction of a sample, at the median, so that the tree stays balanced.

    A node is a leaf once it has at most `LEAF_FRAMES`² pairs of frames, or one side has a single frame. Every
    frame is in exactly one leaf, and every leaf has frames of both sides.
    """
    pending: list[tuple[Integers, Integers]] = [(np.arange(len(a)), np.arange(len(b)))]
    while pending:
        rows, columns = pending.pop()
        if len(rows) * len(columns) <= LEAF_FRAMES**2 or min(len(rows), len(columns)) == 1:
            yield rows, columns
            continue
        sample = np.concatenate(
            [a[rng.choice(rows, _SPLIT_SAMPLE)], b[rng.choice(columns, _SPLIT_SAMPLE)]], dtype=np.float64
        )
        centroids = np.zeros((2, sample.shape[1]))
        two_means(sample, np.arange(len(sample)), centroids)
        direction = (centroids[0] - centroids[1]).astype(np.float32)
        x, y = a.along(rows, direction), b.along(columns, direction)
        middle = np.median(np.concatenate([x, y]))
        halves = []
        for frames, position in ((rows, x), (columns, y)):
            # Each half keeps some of each side, even where the sides do not overlap.
            least = max(1, len(frames) // 10)
            cut = np.clip(np.count_nonzero(position < middle), least, len(frames) - least)
            order = position.argpartition(cut)
            halves.append((np.sort(frames[order[:cut]]), np.sort(frames[order[cut:]])))
        pending += zip(*halves, strict=True)
