"""One speaker's WORLD mel-cepstra and F0, on the same frames as their MFCC."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Arrays, Floats, Integers, join
from voicespace.acoustics.mfcc import WINDOW_SECONDS
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.framing import write_frames
from voicespace.stages.shared.recordings import read_again
from voicespace.stages.shared.vocoder import require_vocoder
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs.audio import Clip, file_of
from voicestore.store import schema
from voicestore.store.frames import FrameReader, Packing
from voicestore.store.results import Result
from voicestore.store.utterances import stored_clips, utterance_table
from voicestore.store.workspace import Workspace


def analyse_speaker(workspace: Workspace, features: Result, speaker: str, key: str) -> Result:
    """The result's utterances are the speaker's, in the order of `features`. `key` stands for them."""
    rate = features.attrs["sample_rate"]

    def compute(job: Job) -> xr.Dataset:
        require_vocoder(rate)
        table, clips = utterance_table(features), stored_clips(features)
        own = table[table.speaker == speaker]
        if not (first := locate(file_of(clips[own.index[0]].path)[0])).exists():
            raise InputError(
                f"{first} is gone, and WORLD features need the audio. Restore it, or ingest again."
            )
        packing = Packing.of(own.frames.to_numpy())
        spans = own[["start", "frames"]].to_numpy()
        write_frames(
            job,
            "analysis",
            packing,
            {"mcep": (world.COEFFICIENTS,), "f0": (), "is_speech": ()},
            lambda _, rows: partial(_analyse, features, [clips[k] for k in own.index[rows]], spans[rows]),
            needs=[first],
        )
        return schema.dataset(
            "world",
            frame_start=packing.starts,
            frame_count=own.frames,
            utterance_prompt=own.prompt,
            coefficient=np.arange(world.COEFFICIENTS),
        ).assign_attrs(synthetic=features.attrs["synthetic"])

    return build(workspace, Recipe(f"world/{speaker}", 2, speakers={speaker: key}), compute)


def read_aligned(clip: Clip, rate: int) -> Floats:
    """An utterance from the centre of its first MFCC frame on, where WORLD centres its own first frame."""
    return read_again(clip, rate)[round(rate * WINDOW_SECONDS / 2) :]


def _analyse(features: Result, clips: Sequence[Clip], spans: Integers) -> Arrays:
    rate, speech_of = features.attrs["sample_rate"], FrameReader(features, "is_speech")
    frames: list[Arrays] = []
    for clip, (start, count) in zip(clips, spans, strict=True):
        f0, mcep = world.analyse(read_aligned(clip, rate), rate)
        frames.append({"mcep": mcep[:count], "f0": f0[:count], "is_speech": speech_of(start, count)})
    return join(frames)
