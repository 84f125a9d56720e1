"""Nearest neighbours between two speakers' frames, in n log n time and bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, pieces, starts_of
from voicespace.papers.svqtree import two_means

LEAF_FRAMES = 1500

_SPLIT_SAMPLE = 250
_BLOCK = 2048


def contexts(lengths: Integers, offsets: Sequence[int]) -> Integers:
    """For each frame, the frames at these offsets from it, kept within its utterance."""
    first = starts_of(lengths).repeat(lengths)[:, None]
    return np.asarray(
        np.clip(np.arange(len(first))[:, None] + offsets, first, first + lengths.repeat(lengths)[:, None] - 1)
    )


@dataclass(frozen=True)
class Stacked:
    """Frames joined with their context, a few at a time, so that the whole is never held."""

    frames: Floats
    context: Integers

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Integers) -> Floats:
        return self.frames.take(self.context[rows], axis=0).reshape(len(rows), -1)

    def along(self, rows: Integers, direction: Floats) -> Floats:
        return np.concatenate([self[block] @ direction for block in pieces(rows, _BLOCK)])


class Matches:
    """For each frame of one side, the nearest frame of the other found so far."""

    def __init__(self, own: Stacked, other: Stacked) -> None:
        self._own, self._other = own, other
        self.nearest, self._squared = np.zeros(len(own), np.int64), np.full(len(own), np.inf, np.float32)

    def offer(self, rows: Integers, candidates: Integers, squared: Floats) -> None:
        better = squared < self._squared[rows]
        self.nearest[rows[better]], self._squared[rows[better]] = candidates[better], squared[better]

    def consider(self, candidates: Integers) -> None:
        """One candidate for every frame."""
        candidates = candidates.clip(0, len(self._other) - 1)
        for rows in pieces(np.flatnonzero(candidates != self.nearest), _BLOCK):
            difference = self._own[rows] - self._other[candidates[rows]]
            self.offer(rows, candidates[rows], np.einsum("id,id->i", difference, difference))

    def follow_time(self) -> None:
        """A frame's match is often next to its neighbour's, even where the tree has parted them."""
        for step in (1, -1, 2, -2):
            self.consider(np.roll(self.nearest, step) + step)


def match(a: Stacked, b: Stacked, rng: np.random.Generator) -> tuple[Matches, Matches]:
    """Search in both directions, only within each leaf of a tree that splits both sides together."""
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
    """Cut across the 2-means direction of a sample, at the median, so that the tree stays balanced."""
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
