"""Describe each take in one pass over the frames, fit a space to the vectors, and judge the takes in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Floats, Integers, join, starts_of
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.engine.building import Job, Task
from voicespace.identity.copies import sketch
from voicespace.identity.strays import FEWEST_TAKES, Fit, fit_takes, two_voices
from voicespace.identity.twins import outline
from voicespace.identity.vectors import Space, Spaces, Totals, take_vector
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

_FEWEST_FRAMES_A_BLOCK, _MOST_FRAMES_A_BLOCK = 2**16, 2**20
_MOST_TAKES_A_BLOCK = 4096
# An id is divided on a sample of this many takes.
_SAMPLE = 100
_SPEAKERS_A_TASK, _TAKES_AT_ONCE = 128, 512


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


def describe(job: Job, features: Result, takes: pd.DataFrame, embeddings: Floats) -> Described:
    """Describe the takes, a block to a task. Each has its speaker's `number`, and the `share` to outline."""
    frames = takes.frames.to_numpy()
    size = int(np.clip(frames.sum() // 8, _FEWEST_FRAMES_A_BLOCK, _MOST_FRAMES_A_BLOCK))
    load = np.maximum(frames, size // _MOST_TAKES_A_BLOCK)
    firsts = np.unique(starts_of(load) // size, return_index=True)[1]
    parts = [job.draft.part(f"takes-{index}") for index in range(len(firsts))]
    tasks = []
    for part, rows in zip(parts, np.split(np.arange(len(takes)), firsts[1:]), strict=True):
        # Embeddings go through the scratch folder, since they would swell the scheduler's graph.
        given = job.draft.part(f"embeddings-{rows[0]}")
        given.save({"embedding": embeddings[rows]})
        block = takes.loc[rows, ["start", "frames", "number", "share"]]
        tasks.append(Task(partial(_describe, features, block, given), part))
    job.run("describing the takes", tasks)
    return Described(parts, firsts)


def _describe(features: Result, block: pd.DataFrame, given: Part) -> Arrays:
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
        "speaker": block.number.to_numpy(),
        "pattern": np.array([pattern for pattern, _ in sketches], np.float32),
        "length": np.array([length for _, length in sketches]),
        "outline": np.concatenate(outlines),
        "steps": np.array([len(each) for each in outlines]),
    }


class Model(NamedTuple):
    """The spaces, and the speakers' totals before and after projection into them."""

    spaces: Spaces
    raw: Totals
    projected: Totals

    @classmethod
    def load(cls, part: Part) -> "Model":
        arrays = list(part.load().values())
        spaces = Spaces(Space(*arrays[0:2]), Space(*arrays[2:4]), float(arrays[4]))
        return cls(spaces, Totals(*arrays[5:8]), Totals(*arrays[8:11]))


def fit_model(described: Described, speakers: int) -> Arrays:
    """The arrays of a `Model`."""
    dims = next(described.blocks())[0].shape[1]
    raw = Totals.of(described.blocks(), speakers, dims)
    spaces = Spaces.fit(raw, described.blocks)
    projected = ((spaces.project(vectors), speaker) for vectors, speaker in described.blocks())
    flat = [*spaces.own, *spaces.embedded, spaces.share, *raw, *Totals.of(projected, speakers, dims)]
    return {f"array_{k}": np.asarray(array) for k, array in enumerate(flat)}


def judge_takes(job: Job, described: Described, model: Part, person: Integers) -> Fit:
    parts = job.parts("judging the takes", [partial(_judge, part, model, person) for part in described.parts])
    return Fit(**join([part.load() for part in parts]))


def _judge(part: Part, fitted: Part, person: Integers) -> Arrays:
    model, block = Model.load(fitted), part.load(["vector", "speaker"])
    fits = []
    # In slices, since each take gets a cosine with every speaker.
    for first in range(0, len(block["speaker"]), _TAKES_AT_ONCE):
        vectors, speaker = (block[name][first : first + _TAKES_AT_ONCE] for name in ("vector", "speaker"))
        projected, pulls = model.spaces.project(vectors), model.spaces.pulls(model.raw, vectors, speaker)
        fits.append(fit_takes(projected, pulls, speaker, model.projected, person)._asdict())
    return join(fits)


def divide_ids(job: Job, described: Described, model: Part, takes: pd.DataFrame) -> pd.DataFrame:
    """For each take of an id that can be divided: the id's `score`, and whether the take is `second`."""
    rows: dict[Any, Any] = takes.groupby("number").indices
    # A lone id has no other speakers to say how unlike two people are.
    ids = [(number, own) for number, own in rows.items() if len(own) >= 2 * FEWEST_TAKES and len(rows) > 1]
    calls = [
        partial(_divide, described, model, ids[first : first + _SPEAKERS_A_TASK])
        for first in range(0, len(ids), _SPEAKERS_A_TASK)
    ]
    divided = join([_NOT_DIVIDED, *(part.load() for part in job.parts("dividing the ids", calls))])
    return pd.DataFrame(divided).set_index("row")


_NOT_DIVIDED: Arrays = {"row": np.empty(0, np.int64), "score": np.empty(0), "second": np.empty(0, bool)}


def _divide(described: Described, fitted: Part, ids: Sequence[tuple[int, Integers]]) -> Arrays:
    model = Model.load(fitted)
    samples = [rows[:: -(-len(rows) // _SAMPLE)] for _, rows in ids]
    gathered = described.gather("vector", np.concatenate(samples))
    found = [_NOT_DIVIDED]
    for (number, rows), sample in zip(
        ids, np.split(gathered, np.cumsum([len(each) for each in samples])[:-1]), strict=True
    ):
        # Fitted with this id, the space would discount the very difference between its two people.
        spaces = model.spaces.without(model.raw, sample, number)
        if (voices := two_voices(spaces.project(sample))) is None:
            continue
        rest = (part.load(["vector"])["vector"][own] for part, _, own in described.holding(rows))
        blocks = [sample] if len(sample) == len(rows) else rest
        second = np.concatenate([voices.is_second(spaces.project(vectors)) for vectors in blocks])
        found.append({"row": rows, "score": np.full(len(rows), voices.score), "second": second})
    return join(found)
