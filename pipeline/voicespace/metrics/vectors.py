"""Speakers as vectors, and the distances between them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from voicespace.acoustics.arrays import Floats, Integers, kernel, unit_length

Indexer = Integers | slice

_TILE = 1024

_Side = tuple[Floats, Floats, Integers]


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
        """Return the vectors of the speakers with these indices, with their scaling."""
        return replace(self, values=self.values[rows], scale=self._scale[rows])

    def block(self, rows: Indexer, columns: Indexer) -> Floats:
        """Return the float32 distances between the speakers `rows` and `columns`. Shape (rows, columns).

        Each side is a slice or an index array. The hub correction applies. A speaker is at 0 from themselves,
        and a speaker with no data is at `stand_in` from the others.
        """
        ours = as_indices(rows, len(self))
        theirs = as_indices(columns, len(self))
        return self.of(rows).to(self.of(columns), ours, theirs)

    def to(self, others: "Vectors", ours: Integers, theirs: Integers) -> Floats:
        """Return the distance from each of these speakers to each of `others`. Shape (self, others).

        It is half the squared Euclidean distance, or its root if `power` is not 1, times both hub scales.

        `ours` and `theirs` number the speakers on each side. Two speakers with the same number are at
        distance 0.

        Any other pair that includes a speaker with no data is at `stand_in`.
        """
        products = np.asarray(self.values @ others.values.T, np.float32)
        sides = (self._half_squares, self._scale, ours), (others._half_squares, others._scale, theirs)
        _from_products(products, *sides, self.power != 1, float(self.stand_in))
        return products

    @cached_property
    def _scale(self) -> Floats:
        """Each speaker's hub correction in float32, or ones if there is none."""
        return np.ones(len(self), np.float32) if self.scale is None else self.scale.astype(np.float32)

    @cached_property
    def _half_squares(self) -> Floats:
        """Half the squared length of each vector."""
        return np.asarray(np.einsum("ij,ij->i", self.values, self.values) / 2, np.float32)


def as_indices(chosen: Indexer, speakers: int) -> Integers:
    """Convert a slice or an index array into an index array. `speakers` is the length of the axis."""
    return np.arange(*chosen.indices(speakers)) if isinstance(chosen, slice) else np.array(chosen, np.int64)


def mean_directions(embeddings: Floats, speaker: Integers) -> Floats:
    """Average each speaker's length-normalised embeddings, and return a unit vector for each speaker.

    Row k of `embeddings` belongs to `speaker[k]`. No row may be zero.
    """
    sums = np.zeros((speaker.max() + 1, embeddings.shape[1]))
    for first in range(0, len(speaker), _TILE):
        some = embeddings[first : first + _TILE].astype(np.float64)
        # Brought near 1 first, since the squares of very large or small values overflow or vanish.
        np.add.at(sums, speaker[first : first + _TILE], unit_length(some / np.abs(some).max(axis=1)[:, None]))
    return unit_length(sums).astype(np.float32)


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Return the squared Euclidean distances between the rows of `a` and `b`. Equal rows give exactly 0."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    lengths = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1)
    squares = lengths - 2 * a @ b.T
    return np.where(squares > 1e-12 * lengths, squares, 0)


def exact_distances(a: Floats, b: Floats, power: float) -> Floats:
    """Return (‖a − b‖² / 2) ** power for each pair of rows, in float64 and without hub correction."""
    return np.asarray((squared_distances(a, b) / 2) ** power)


def exact_matrix(values: Floats, power: float = 1) -> Floats:
    """Return `exact_distances` between all pairs of rows, as an exactly symmetric float32 matrix."""
    upper = np.zeros((len(values), len(values)), np.float32)
    for k in range(0, len(values), _TILE):
        upper[k : k + _TILE, k:] = np.triu(exact_distances(values[k : k + _TILE], values[k:], power), 1)
    return upper + upper.T


@kernel
def _from_products(products: Floats, rows: _Side, columns: _Side, root: bool, stand_in: float) -> None:
    """Convert dot products into the distances of `Vectors`, in place.

    `rows` and `columns` each hold half squared lengths, hub scales and speaker numbers.
    """
    halves, scales, numbers = columns
    zero, unknown = np.float32(0), np.float32(stand_in)
    for i in range(len(products)):
        line, half, scale, number = products[i], rows[0][i], rows[1][i], rows[2][i]
        for j in range(len(line)):
            square = max(half + halves[j] - line[j], zero)
            distance = (np.sqrt(square) if root else square) * (scale * scales[j])
            line[j] = zero if number == numbers[j] else unknown if np.isnan(distance) else distance
