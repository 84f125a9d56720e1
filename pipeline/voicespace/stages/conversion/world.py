"""One speaker's WORLD mel-cepstra and F0, on the same frames as their MFCC."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Integers
from voicespace.acoustics.mfcc import WINDOW_SECONDS
from voicespace.engine.building import Job, Recipe, Task, build
from voicespace.stages.shared.recordings import read_again
from voicespace.stages.shared.vocoder import require_vocoder
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs.audio import Clip
from voicestore.store import schema
from voicestore.store.frames import FrameReader, by_chunk, pack
from voicestore.store.results import Result
from voicestore.store.utterances import stored_clips, utterance_table
from voicestore.store.workspace import Workspace


def analyse_speaker(workspace: Workspace, features: Result, speaker: str) -> Result:
    """The result's utterances are the speaker's, in the order of `features`."""
    rate = features.attrs["sample_rate"]

    def compute(job: Job) -> xr.Dataset:
        require_vocoder(rate)
        table, clips = utterance_table(features), stored_clips(features)
        own = table[table.speaker == speaker]
        if not (first := locate(clips[own.index[0]].path)).exists():
            raise InputError(
                f"{first} is gone, and WORLD features need the audio. Restore it, or ingest again."
            )
        starts, size = pack(own.frames.to_numpy())
        tasks = []
        for chunk, rows in enumerate(by_chunk(starts, size)):
            spans = own[["start", "frames"]].to_numpy()[rows]
            chosen = [clips[k] for k in own.index[rows]]
            call = partial(_analyse, features, chosen, spans, starts[rows] % size, size, chunk)
            tasks.append(Task(call, chunks=[("mcep", (chunk, 0)), ("f0", (chunk,)), ("is_speech", (chunk,))]))
        job.declare("mcep", (len(tasks) * size, world.COEFFICIENTS), (size, world.COEFFICIENTS))
        for name in ("f0", "is_speech"):
            job.declare(name, (len(tasks) * size,), (size,))
        job.run("analysis", tasks, needs=[first])
        return schema.dataset(
            "world",
            frame_start=starts,
            frame_count=own.frames,
            utterance_prompt=own.prompt,
            coefficient=np.arange(world.COEFFICIENTS),
        )

    return build(workspace, Recipe(f"world/{speaker}", 1, inputs={"features": features}), compute)


def _analyse(
    features: Result, clips: Sequence[Clip], spans: Integers, offsets: Integers, size: int, chunk: int
) -> dict[Any, Any]:
    rate, speech_of = features.attrs["sample_rate"], FrameReader(features, "is_speech")
    mcep, f0 = np.full((size, world.COEFFICIENTS), np.nan, np.float32), np.full(size, np.nan, np.float32)
    is_speech = np.zeros(size, bool)
    for clip, (start, count), offset in zip(clips, spans, offsets, strict=True):
        # WORLD centres its first frame on the first sample, and the MFCC half a window in.
        analysis = world.analyse(read_again(clip, rate)[round(rate * WINDOW_SECONDS / 2) :], rate)
        place = slice(offset, offset + count)
        mcep[place], f0[place] = analysis.mcep[:count], analysis.f0[:count]
        is_speech[place] = speech_of(start, count)
    return {("mcep", (chunk, 0)): mcep, ("f0", (chunk,)): f0, ("is_speech", (chunk,)): is_speech}
