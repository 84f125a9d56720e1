"""A matrix in pieces: tiles of newly compared speakers, and bands of whole rows put together from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Arrays, Integers
from voicespace.metrics.base import Metric
from voicespace.stages.distances.kept import pack, unpack
from voicespace.stages.shared.voices import Plan, Speeches
from voicestore.store.drafts import Part
from voicestore.store.results import Result
from voicestore.store.schema import SCHEMA

_SMALL_POOL, _SMALL_BLOCK, _BLOCK = 48, 16, 128
# About 150 MB of frames. A DTW tile holds two blocks.
_BLOCK_FRAMES = 3_000_000


class TileSide(NamedTuple):
    """The speakers along one side of a tile.

    Attributes:
        speakers: Their places in the pool.
        parts: These hold their models.
        prepared: This holds the metric's `block` of them, where several tiles need it.
    """

    speakers: Integers
    parts: Sequence[Part]
    prepared: Part | None = None


def blocks_of(speakers: Integers, frames: Integers) -> list[Integers]:
    """Some speakers in blocks, given everyone's number of frames. Workers play no part in it.

    Large blocks fill the DTW kernel's lanes with takes of like length. A small pool is quick anyway, and
    gets small ones, so that several workers can share it.
    """
    size = _SMALL_BLOCK if len(frames) <= _SMALL_POOL else _BLOCK
    while size > 1 and size * frames.mean() > _BLOCK_FRAMES:
        size //= 2
    return [speakers[first : first + size] for first in range(0, len(speakers), size)]


def block_arrays(models: Sequence[Arrays], speeches: Speeches) -> Arrays:
    """What a block's part holds: its models, and where their frames are, so that no task need carry that."""
    each = zip(models, speeches.plans, strict=True)
    return pack([model | {"utterances": plan.utterances} for model, plan in each])


def load_block(parts: Sequence[Part]) -> tuple[list[Arrays], list[Plan]]:
    """The inverse of `block_arrays`, for several blocks at once."""
    models = [model for part in parts for model in unpack(part.load())]
    return models, [Plan(model.pop("utterances")) for model in models]


def block_of(metric: Metric, reader: Speeches, side: TileSide) -> Arrays:
    """A side's speakers as the metric compares them."""
    if side.prepared:
        return side.prepared.load()
    models, plans = load_block(side.parts)
    return metric.block(models, replace(reader, plans=plans))


def compare(metric: Metric, background: Part, reader: Speeches, rows: TileSide, columns: TileSide) -> Arrays:
    """One tile. One on the diagonal is exactly symmetric, with zeros for each speaker and themselves."""
    a, same = block_of(metric, reader, rows), rows.parts == columns.parts
    tile = metric.compare(a, a if same else block_of(metric, reader, columns), background.load())
    distance = tile["distance"].astype(np.float32)
    if same:
        distance = np.triu(distance, 1)
        distance = distance + distance.T
    return tile | {"distance": distance}


@dataclass(frozen=True)
class Pieces:
    """Everything from which the uncorrected matrix is put together.

    Attributes:
        sides: The places in the pool of each side's speakers, ascending.
        tiles: By the numbers of their two sides. Each serves for its mirror image too.
        earlier: The matrix that holds the pairs for which there is no tile.
        earlier_rows: Each speaker's place in that matrix, or -1.
    """

    sides: Sequence[Integers]
    tiles: dict[tuple[int, int], Part]
    earlier: Result | None
    earlier_rows: Integers

    def around(self, rows: Integers) -> "Pieces":
        """With only the tiles that these consecutive rows pass through, which is all that a task needs."""
        met = [len(inside) > 0 for inside in self._inside(rows)]
        return replace(self, tiles={(i, j): part for (i, j), part in self.tiles.items() if met[i] or met[j]})

    def _inside(self, rows: Integers) -> list[Integers]:
        return [np.flatnonzero((side >= rows[0]) & (side <= rows[-1])) for side in self.sides]

    def band(self, rows: Integers, name: str) -> NDArray[Any]:
        """Consecutive whole rows of `distance`, or of one of the metric's counts."""
        band = np.zeros((len(rows), len(self.earlier_rows)), SCHEMA["distances"][name].dtype)
        old = self.earlier_rows >= 0
        if self.earlier and old[rows].any():
            stored = "uncorrected" if name == "distance" and self.earlier.has("uncorrected") else name
            wanted = self.earlier_rows[rows[old[rows]]]
            array = self.earlier.array(stored)
            selection: Any = (0, wanted) if array.ndim == 3 else wanted
            values = np.asarray(array.oindex[selection])
            band[np.ix_(old[rows], old)] = values[:, self.earlier_rows[old]]
        inside = self._inside(rows)
        for (i, j), part in self.tiles.items():
            tile = part.load([name])[name]
            for here, there, values in [(i, j, tile), (j, i, tile.T)]:
                own = self.sides[here][inside[here]] - rows[0]
                band[np.ix_(own, self.sides[there])] = values[inside[here]]
        return band
