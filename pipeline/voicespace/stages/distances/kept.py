"""What a result keeps, so that the next one need compute only the speakers who changed."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.engine.building import Job
from voicespace.stages.distances.inputs import MetricInputs
from voicespace.stages.shared.matrices import cut_rows, write_rows
from voicespace.stages.shared.voices import Speeches
from voicestore.store.drafts import Part
from voicestore.store.results import Result

_ROWS = "rows of "
_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Background:
    """What was settled when a metric was last fitted.

    Attributes:
        arrays: What the metric's `background` returned.
        fitted_on: The keys of the pool's speakers at that time.
    """

    arrays: Arrays
    reliability: float
    fitted_on: list[int]
    phones: list[str]
    usual_units: int

    def suits(self, inputs: MetricInputs) -> bool:
        """Whether the phones are the same, and most of the pool then and of the pool now are the same."""
        unchanged = len(set(self.fitted_on) & set(inputs.keys))
        mostly = 2 * unchanged > max(len(self.fitted_on), len(inputs.keys))
        return mostly and self.phones == list(inputs.settings.phones)


@dataclass(frozen=True)
class KeptWork:
    """A background, and a key and a model for each speaker of a result, in its order.

    A vector metric has no `models` here, since its vectors are stored. `result` is set once this is stored.
    """

    background: Background
    keys: list[int]
    models: Sequence[Arrays]
    result: Result | None = None

    def rows_for(self, keys: Sequence[int]) -> Integers:
        """Where the speakers with these keys are in the result; -1 for one who is new or has changed."""
        row = {key: k for k, key in enumerate(self.keys)}
        return np.array([row.get(key, -1) for key in keys])

    def store(self, job: Job) -> None:
        """Write it as `kept_work`: the bytes of a NumPy archive, whose arrays are the metric's own affair."""
        facts = {name: value for name, value in vars(self.background).items() if name != "arrays"}
        groups: dict[str, dict[str, Any]] = {
            "facts": facts | {"keys": self.keys},
            "background": self.background.arrays,
            "models": pack(self.models) if self.models else {},
        }
        buffer = io.BytesIO()
        np.savez(
            buffer, **{f"{group}/{name}": groups[group][name] for group in groups for name in groups[group]}
        )
        data = np.frombuffer(buffer.getbuffer(), np.int8)
        # In two chunks at least, since a variable of one is loaded whenever its result is opened.
        size = min(_CHUNK_BYTES, len(data) // 2 + 1)
        write_rows(job, "kept_work", len(data), cut_rows(data, size))

    @classmethod
    def of(cls, result: Result) -> "KeptWork":
        groups: dict[str, Arrays] = {"facts": {}, "background": {}, "models": {}}
        with np.load(io.BytesIO(result.read("kept_work").data)) as archive:
            for path in archive:
                group, _, name = path.partition("/")
                groups[group][name] = archive[path]
        facts = {name: value.tolist() for name, value in groups["facts"].items()}
        keys = facts.pop("keys")
        return cls(Background(groups["background"], **facts), keys, unpack(groups["models"]), result)


@dataclass(frozen=True)
class Fitted:
    """A metric's inputs, once its background is settled.

    Attributes:
        speeches: Everyone's, with the metric's treatment.
        background: Holds the background's arrays.
        earlier_rows: Each speaker's place in the `earlier` result; -1 for one who is new or has changed.
    """

    inputs: MetricInputs
    speeches: Speeches
    background: Part
    earlier: KeptWork | None
    earlier_rows: Integers


def pack(models: Sequence[Arrays]) -> Arrays:
    """Models joined along their first axes, with what `unpack` needs to part them again."""
    return join(models) | {_ROWS + name: np.array([len(each[name]) for each in models]) for name in models[0]}


def unpack(packed: Arrays) -> list[Arrays]:
    names = [name for name in packed if not name.startswith(_ROWS)]
    edges = {name: [0, *np.cumsum(packed[_ROWS + name]).tolist()] for name in names}
    columns = ([packed[name][start:end] for start, end in pairwise(edges[name])] for name in names)
    return [dict(zip(names, arrays, strict=True)) for arrays in zip(*columns, strict=True)]
