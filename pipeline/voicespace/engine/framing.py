"""The one writer of variables that have a value for each frame: a task for each chunk of utterances."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from upath import UPath

from voicespace.acoustics.arrays import Arrays, Integers
from voicespace.engine.building import Job, Task
from voicestore.store.drafts import Part, fill_value
from voicestore.store.frames import Packing
from voicestore.store.results import Result
from voicestore.store.schema import SCHEMA


def write_frames(
    job: Job,
    step: str,
    packing: Packing,
    variables: Mapping[str, tuple[int, ...]],
    call_for: Callable[[int, Integers], Callable[[], Arrays] | Result],
    *,
    needs: Sequence[UPath] = (),
) -> list[Part]:
    """Declare the variables and fill their chunks.

    Args:
        variables: The shape of one frame of each.
        call_for: Given a chunk's number and its utterances, a call that returns each variable's frames for
            them, end to end. Or an earlier result whose chunk of that number is the same, to share it.

    Returns:
        For each call, a part with whatever else it returned.
    """
    for name, shape in variables.items():
        job.declare(name, (packing.length, *shape), (packing.size, *shape))
    tasks, parts = [], []
    for chunk, rows in enumerate(packing.chunks()):
        indices = {name: (chunk, *[0] * len(shape)) for name, shape in variables.items()}
        if isinstance(call := call_for(chunk, rows), Result):
            for name, index in indices.items():
                job.draft.share_chunk(call, name, index)
            continue
        parts.append(job.part(f"{step}-{chunk}"))
        padded = partial(_padded, call, job.recipe.kind, indices, packing.size)
        tasks.append(Task(padded, parts[-1], list(indices.items())))
    job.run(step, tasks, needs=needs)
    return parts


def same_chunks(packing: Packing, keys: pd.Series, earlier: Result | None, counts: str) -> set[int]:
    """The chunks that hold the same takes as the earlier result's chunk of that number.

    Takes are known by their `content_key`, and the variable `counts` has their numbers of frames.
    """
    if not earlier or (old := Packing.of(earlier.read(counts))).size != packing.size:
        return set()
    new_keys, old_keys = keys.to_numpy(), earlier.read("content_key")
    pairs = enumerate(zip(packing.chunks(), old.chunks(), strict=False))
    return {chunk for chunk, (rows, before) in pairs if np.array_equal(new_keys[rows], old_keys[before])}


def _padded(
    call: Callable[[], Arrays], kind: str, indices: Mapping[str, tuple[int, ...]], size: int
) -> dict[Any, Any]:
    arrays: dict[Any, Any] = dict(call())
    for name, index in indices.items():
        frames, dtype = arrays.pop(name), np.dtype(SCHEMA[kind][name].dtype)
        arrays[name, index] = chunk = np.full((size, *frames.shape[1:]), fill_value(dtype), dtype)
        chunk[: len(frames)] = frames
    return arrays
