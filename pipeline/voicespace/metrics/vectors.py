"""Speakers as vectors, and the distances between them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel, unit_length

Indexer = Integers | slice

_TILE = 1024


@dataclass(frozen=True)
class Vectors:
    """The distance between speakers i and j is scaleᵢ × scaleⱼ × (‖vᵢ − vⱼ‖² / 2) ** power.

    Between vectors of unit length, ‖vᵢ − vⱼ‖² / 2 is one less their cosine.

    Attributes:
        values: Shape (speakers, dimensions), in single precision.
        scale: Each speaker's correction for hubs; 1 if not given. NaN marks a speaker with no data.
        stand_in: The distance from a speaker with no data to anyone else.
        power: 1 or ½.
    """

    values: Floats
    scale: Floats | None = None
    stand_in: float = np.nan
    power: float = 1.0

    def __len__(self) -> int:
        return len(self.values)

    def of(self, rows: Indexer) -> "Vectors":
        """The speakers at these places."""
        return replace(self, values=self.values[rows], scale=self._scale[rows])

    def block(self, rows: Indexer, columns: Indexer) -> Floats:
        """Some of the distances, in single precision. Shape (rows, columns)."""
        ours, theirs = as_indices(rows, len(self)), as_indices(columns, len(self))
        return self.of(rows).to(self.of(columns), ours, theirs)

    def to(self, others: "Vectors", ours: Integers, theirs: Integers) -> Floats:
        """The distances to other speakers. Where `ours` and `theirs` give two the same number, it is 0."""
        products = np.asarray(self.values @ others.values.T, np.float32)
        sides = (self._half_squares, self._scale, ours), (others._half_squares, others._scale, theirs)
        _from_products(products, *sides, self.power != 1, float(self.stand_in))
        return products

    @cached_property
    def _scale(self) -> Floats:
        return np.ones(len(self), np.float32) if self.scale is None else self.scale.astype(np.float32)

    @cached_property
    def _half_squares(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.values, self.values) / 2, np.float32)


def as_indices(chosen: Indexer, speakers: int) -> Integers:
    """A slice or an array of places among so many speakers, as an array."""
    return np.arange(*chosen.indices(speakers)) if isinstance(chosen, slice) else np.array(chosen, np.int64)


def mean_directions(embeddings: Floats, speaker: Integers) -> Floats:
    """A unit vector for each speaker: the direction of the mean of their embeddings' directions.

    Row k of `embeddings` belongs to `speaker[k]`, and none is zero.
    """
    sums = np.zeros((speaker.max() + 1, embeddings.shape[1]))
    for first in range(0, len(speaker), _TILE):
        some = embeddings[first : first + _TILE].astype(np.float64)
        # Brought near 1 first, since the squares of very large or small values overflow or vanish.
        np.add.at(sums, speaker[first : first + _TILE], unit_length(some / np.abs(some).max(axis=1)[:, None]))
    return unit_length(sums).astype(np.float32)


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Between each row of `a` and each row of `b`, in double precision. Equal rows are at exactly 0."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    lengths = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1)
    squares = lengths - 2 * a @ b.T
    return np.where(squares > 1e-12 * lengths, squares, 0)


def exact_distances(a: Floats, b: Floats, power: float) -> Floats:
    """The distances of `Vectors`, in double precision and before hubs are corrected."""
    return np.asarray((squared_distances(a, b) / 2) ** power)


def exact_matrix(values: Floats, power: float = 1) -> Floats:
    """`exact_distances` between all these vectors, exactly symmetric and rounded to single precision."""
    upper = np.zeros((len(values), len(values)), np.float32)
    for k in range(0, len(values), _TILE):
        upper[k : k + _TILE, k:] = np.triu(exact_distances(values[k : k + _TILE], values[k:], power), 1)
    return upper + upper.T


_Side = tuple[Floats, Floats, Integers]


@kernel
def _from_products(products: Floats, rows: _Side, columns: _Side, root: bool, stand_in: float) -> None:
    """Turn dot products into distances, in one pass. A side has half squares, scales and numbers."""
    halves, scales, numbers = columns
    zero, unknown = np.float32(0), np.float32(stand_in)
    for i in range(len(products)):
        line, half, scale, number = products[i], rows[0][i], rows[1][i], rows[2][i]
        for j in range(len(line)):
            square = max(half + halves[j] - line[j], zero)
            distance = (np.sqrt(square) if root else square) * (scale * scales[j])
            line[j] = zero if number == numbers[j] else unknown if np.isnan(distance) else distance
