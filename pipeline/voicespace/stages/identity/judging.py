"""Fit the space to the corpus, then judge each take against the speakers, and each id against itself."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.engine.building import Job
from voicespace.identity.mixed import FEWEST_TAKES, two_voices
from voicespace.identity.strays import Fit, fit_takes
from voicespace.identity.vectors import Space, Spaces, Totals
from voicespace.stages.identity.describing import Described
from voicestore.store.drafts import Part

# An id is divided on a sample of this many takes.
_SAMPLE = 100
_SPEAKERS_A_TASK, _TAKES_AT_ONCE = 128, 512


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

    def arrays(self) -> Arrays:
        flat = [*self.spaces.own, *self.spaces.embedded, self.spaces.share, *self.raw, *self.projected]
        return {f"array_{k}": np.asarray(array) for k, array in enumerate(flat)}


def fit_model(job: Job, described: Described, speakers: int) -> Part:
    return job.parts("fitting", [partial(_fit, described, speakers)])[0]


def _fit(described: Described, speakers: int) -> Arrays:
    dims = next(described.blocks())[0].shape[1]
    raw = Totals.of(described.blocks(), speakers, dims)
    spaces = Spaces.fit(raw, described.blocks)
    projected = ((spaces.project(vectors), speaker) for vectors, speaker in described.blocks())
    return Model(spaces, raw, Totals.of(projected, speakers, dims)).arrays()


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
