"""The tasks of `train`: encoding the takes, and handing their frames to a back end."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Arrays, Integers
from voicespace.conversion.backends.base import Backend, Lesson, Utterance
from voicespace.engine.building import Job
from voicespace.stages.conversion.world import read_aligned
from voicespace.stages.shared.pretrained import Pretrained, encode
from voicestore.errors import InputError
from voicestore.inputs.audio import Clip
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result
from voicestore.store.utterances import stored_clips

_TAKES_A_TASK = 10
_LEAST_VOICED = 10


class Side(NamedTuple):
    """One speaker's takes: their first frames and lengths in `world`, and their encodings, if any."""

    world: Result
    spans: Integers
    encodings: Sequence[Part]


def encode_takes(
    job: Job,
    role: str,
    features: Result,
    takes: pd.DataFrame,
    encoder: Pretrained | None,
    layers: Sequence[int],
) -> list[Part]:
    if encoder is None:
        return []
    clips, rate = stored_clips(features), features.attrs["sample_rate"]
    numbered = [(number, clips[row]) for number, row in enumerate(takes.index)]
    calls = [
        partial(_encode, encoder, layers, numbered[first : first + _TAKES_A_TASK], rate)
        for first in range(0, len(numbered), _TAKES_A_TASK)
    ]
    return job.parts(f"encoding-{role}", calls)


def learn(
    backend: type[Backend],
    sides: Sequence[Side],
    pairing: str,
    components: int | None,
    rng: np.random.Generator,
) -> Arrays:
    """The variables of the trained model. The last side is the target's."""
    *sources, target = map(_utterances, sides)
    return dict(vars(backend.learn(Lesson(sources[0] if sources else [], target, pairing, components, rng))))


def _encode(
    encoder: Pretrained, layers: Sequence[int], clips: Sequence[tuple[int, Clip]], rate: int
) -> Arrays:
    arrays: Arrays = {}
    for number, clip in clips:
        frames, times = encode(encoder, read_aligned(clip, rate), rate, layers)
        arrays |= {f"frames-{number}": frames, f"times-{number}": times}
    return arrays


def _utterances(side: Side) -> list[Utterance]:
    readers = [FrameReader(side.world, name) for name in ("mcep", "f0", "is_speech")]
    encoded = {name: array for part in side.encodings for name, array in part.load().items()}
    utterances = []
    for number, span in enumerate(side.spans):
        encoding = [encoded[f"{name}-{number}"] for name in ("frames", "times")] if encoded else []
        utterances.append(Utterance(*(read(*span) for read in readers), *encoding))
    if sum(np.count_nonzero(u.f0[u.is_speech]) for u in utterances) < _LEAST_VOICED:
        speaker = side.world.attrs["name"].partition("/")[2]
        raise InputError(
            f"{speaker} has no voiced speech, so there is no pitch to learn. Listen to the audio."
        )
    return utterances
