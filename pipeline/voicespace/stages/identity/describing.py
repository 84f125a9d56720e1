"""The takes that show a voice, in blocks of whole speakers whose vectors a worker reads together."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.engine.building import Job
from voicespace.stages.shared.corpus import FRAME_COLUMNS, Corpus
from voicespace.stages.shared.descriptions import describe_takes, shows_voice
from voicespace.stages.shared.embeddings import vectors_of
from voicestore.errors import InputError
from voicestore.store.drafts import Part
from voicestore.store.results import Result

_FEWEST_TAKES_A_BLOCK, _MOST_TAKES_A_BLOCK = 512, 4096


class TakeBlock(NamedTuple):
    """The takes of some whole speakers, and where their vectors are stored.

    Attributes:
        takes: Rows of `spoken_takes`, with their `utterance` and `number`.
        embeddings: A model's vectors for all takes, or the user's vectors for these takes.
    """

    takes: pd.DataFrame
    descriptions: Result
    embeddings: Result | Part | None

    def vectors(self) -> tuple[Floats, Integers]:
        """Return the takes' vectors, each followed by any embedding, and their speakers, numbered from 0."""
        utterance, number = self.takes.utterance.to_numpy(), self.takes.number.to_numpy()
        columns = [vectors_of(self.descriptions, utterance, name="vector")]
        if isinstance(self.embeddings, Result):
            columns.append(vectors_of(self.embeddings, utterance))
        elif self.embeddings:
            columns.append(self.embeddings.load()["embedding"])
        return np.hstack(columns), number - number[0]


def spoken_takes(corpus: Corpus) -> tuple[pd.DataFrame, pd.Index]:
    """Return the used takes that are long enough to show a voice, sorted by speaker, and the speakers' ids.

    `utterance` is a take's position in `features`, and `number` is its speaker's index among the ids.
    """
    takes = corpus.takes.loc[corpus.takes.used & shows_voice(corpus.takes), FRAME_COLUMNS]
    if takes.empty:
        raise InputError(
            "No speech was found in the recordings, so no voices can be compared. Listen to them."
        )
    takes = takes.sort_values("speaker", kind="stable").reset_index(names="utterance")
    number, ids = pd.factorize(takes.speaker)
    return takes.assign(number=number), pd.Index(ids)


def take_blocks(
    job: Job, corpus: Corpus, takes: pd.DataFrame, embeddings: Result | Floats | None
) -> list[TakeBlock]:
    """Divide the `spoken_takes` into blocks. `embeddings` has a vector for each take of the corpus."""
    descriptions = describe_takes(corpus)
    size = np.clip(len(takes) // 8, _FEWEST_TAKES_A_BLOCK, _MOST_TAKES_A_BLOCK)
    first_of_speaker = takes.number.searchsorted(takes.number)
    blocks = []
    for number, block in takes[["utterance", "number"]].groupby(first_of_speaker // size):
        if isinstance(embeddings, np.ndarray):
            # The user's go through the scratch folder, since they would swell the scheduler's graph.
            part = job.part(f"embeddings-{number}")
            part.save({"embedding": embeddings[block.utterance]})
            blocks.append(TakeBlock(block, descriptions, part))
        else:
            blocks.append(TakeBlock(block, descriptions, embeddings))
    return blocks
