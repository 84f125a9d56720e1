"""The one pass over the frames: each take becomes a vector, a sketch and, for some, an outline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats, Integers, starts_of
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.engine.building import Job, Task
from voicespace.identity.copies import sketch
from voicespace.identity.readings import outline
from voicespace.identity.vectors import take_vector
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

_FEWEST_FRAMES_A_BLOCK, _MOST_FRAMES_A_BLOCK = 2**16, 2**20
_MOST_TAKES_A_BLOCK = 4096


@dataclass(frozen=True)
class Described:
    """Blocks of takes in the draft's scratch folder. A take's row counts on through the blocks."""

    parts: Sequence[Part]
    firsts: Integers

    def blocks(self) -> Iterator[tuple[Floats, Integers]]:
        """The vectors and their speakers, one block at a time."""
        for part in self.parts:
            block = part.load(["vector", "speaker"])
            yield block["vector"], block["speaker"]

    def holding(self, rows: Integers) -> Iterator[tuple[Part, Integers, Integers]]:
        """Each block that holds any of these rows, their places among `rows`, and their places in it."""
        holder = self.firsts.searchsorted(rows, side="right") - 1
        for block in np.unique(holder).tolist():
            places = np.flatnonzero(holder == block)
            yield self.parts[block], places, rows[places] - self.firsts[block]

    def gather(self, name: str, rows: Integers) -> Floats:
        pieces = [(places, part.load([name])[name][own]) for part, places, own in self.holding(rows)]
        places, values = map(np.concatenate, zip(*pieces, strict=True))
        return values[np.argsort(places)]

    def outlines(self, rows: Integers) -> list[Floats]:
        found: dict[int, Floats] = {}
        for part, places, own in self.holding(rows):
            block = part.load(["outline", "steps"])
            spans = zip(places.tolist(), starts_of(block["steps"])[own], block["steps"][own], strict=True)
            found |= {place: block["outline"][start : start + n].copy() for place, start, n in spans}
        return [found[place] for place in range(len(rows))]


class _Block(NamedTuple):
    start: Integers
    frames: Integers
    speaker: Integers
    share: Floats


def describe(
    job: Job, features: Result, takes: pd.DataFrame, shares: Floats, embeddings: Floats
) -> Described:
    """Describe the takes, a block to a task.

    Args:
        takes: Rows of the utterance table, in the order of their frames, with their speakers' `number`.
        shares: How much of each take to outline; 0 for none.
        embeddings: A row for each take, which may have no columns.
    """
    frames = takes.frames.to_numpy()
    size = int(np.clip(frames.sum() // 8, _FEWEST_FRAMES_A_BLOCK, _MOST_FRAMES_A_BLOCK))
    load = np.maximum(frames, size // _MOST_TAKES_A_BLOCK)
    firsts = np.unique(starts_of(load) // size, return_index=True)[1]
    columns = [takes.start.to_numpy(), frames, takes.number.to_numpy(), shares]
    parts = [job.draft.part(f"takes-{index}") for index in range(len(firsts))]
    tasks = []
    for part, rows in zip(parts, np.split(np.arange(len(takes)), firsts[1:]), strict=True):
        # Embeddings go through the scratch folder, since they would swell the scheduler's graph.
        given = job.draft.part(f"embeddings-{rows[0]}")
        given.save({"embedding": embeddings[rows]})
        tasks.append(Task(partial(_describe, features, _Block(*(c[rows] for c in columns)), given), part))
    job.run("describing the takes", tasks)
    return Described(parts, firsts)


def _describe(features: Result, block: _Block, given: Part) -> Arrays:
    read_mfcc, read_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    vectors, sketches, outlines = [], [], []
    nothing = np.empty((0, COEFFICIENTS - 1), np.float32)
    for start, count, share in zip(block.start, block.frames, block.share, strict=True):
        mfcc, is_speech = read_mfcc(start, count), read_speech(start, count)
        vectors.append(take_vector(mfcc, is_speech))
        sketches.append(sketch(mfcc))
        outlines.append(outline(mfcc, is_speech, share) if share else nothing)
    return {
        "vector": np.hstack([vectors, given.load()["embedding"]]),
        "speaker": block.speaker,
        "pattern": np.array([each.pattern for each in sketches], np.float32),
        "length": np.array([each.length for each in sketches]),
        "outline": np.concatenate(outlines),
        "steps": np.array([len(each) for each in outlines]),
    }
