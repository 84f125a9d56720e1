"""`train`: from two speakers' recordings, parallel or not, to a conversion model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from voicespace.acoustics.arrays import Arrays, Integers, stream
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.world import COEFFICIENTS
from voicespace.conversion import voice
from voicespace.conversion.pairings import PAIRINGS, PARALLEL
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import (
    Count,
    Flag,
    Location,
    Options,
    Seed,
    WorkspaceFolder,
    command,
)
from voicespace.stages.conversion.speaker_pair import SpeakerPair, spans_in
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.store import schema
from voicestore.store.frames import FrameReader
from voicestore.store.models import check_destination, save_model
from voicestore.store.results import Result

MOST_COMPONENTS = 256

_LEAST_SPEECH_SECONDS = 1


class TrainOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    source: Annotated[str, Flag("Whose voice is converted.", "SPEAKER")]
    target: Annotated[str, Flag("Whose voice it becomes.", "SPEAKER")]
    output: Annotated[
        Location | None, Flag("Where to save a copy of the model.", "MODEL", path=True, keyed=False)
    ] = None
    pairing: Annotated[
        str | None,
        Flag(
            "Default: dtw_iterated where half of the speech is parallel, else context.", "P", choices=PAIRINGS
        ),
    ] = None
    components: Annotated[
        Annotated[Count, Field(le=MOST_COMPONENTS)] | None,
        Flag("The size of the joint mixture. Default: up to 32, by the amount of speech.", "K"),
    ] = None
    seed: Seed = 0

    def results(self) -> list[str]:
        return [f"model/{self.source}-{self.target}"]


@command(TrainOptions)
def train(options: TrainOptions) -> xr.Dataset:
    """Train a model that turns the source's voice into the target's."""
    pairing, components, output, seed = options.pairing, options.components, options.output, options.seed
    if output is not None:
        check_destination(locate(output))
    pair = SpeakerPair.of(options.workspace, options.source, options.target)
    spoken, shared = pair.utterances[pair.utterances.speech > 0], pair.shared()
    for speaker, takes in zip(pair.speakers, pair.sides(spoken), strict=True):
        if (seconds := takes.speech.sum() / FRAME_RATE) < _LEAST_SPEECH_SECONDS:
            raise InputError(
                f"{speaker} has {seconds:.1f} s of speech, too little to train on. Record a few minutes."
            )
    inputs = pair.world()

    def compute(job: Job) -> xr.Dataset:
        chosen = pairing
        if chosen is None or chosen in PARALLEL:
            doubt = pair.doubt(seed) if len(shared) else "they share no prompt"
            if chosen and doubt:
                raise InputError(
                    f"--pairing {chosen} needs parallel sentences, but {doubt}. Use --pairing context."
                )
            enough = shared.speech.sum() >= min(takes.speech.sum() for takes in pair.sides(spoken))
            if doubt and len(shared):
                job.notice(f"The recordings are treated as not parallel, because {doubt}.")
            chosen = chosen or ("dtw_iterated" if enough and not doubt else "context")
        sides = pair.sides(shared if chosen in PARALLEL else spoken)
        spans = [spans_in(store, side) for store, side in zip(inputs.values(), sides, strict=True)]
        (part,) = job.parts(
            "training", [partial(_train, list(inputs.values()), spans, chosen, components, seed)]
        )
        dataset = schema.dataset(
            "model", coefficient=np.arange(1, COEFFICIENTS), side=["source", "target"], **part.load()
        )
        return dataset.assign_attrs(pairing=chosen, sample_rate=pair.features.attrs["sample_rate"])

    key = options.key(source=pair.speakers[0], target=pair.speakers[1])
    model = build(pair.workspace, Recipe(f"model/{pair.name}", 1, key, inputs, seed), compute)
    if output is None:
        return model.open()
    save_model(model, locate(output))
    return Result(locate(output)).open()


def _train(
    stores: Sequence[Result], spans: Sequence[Integers], pairing: str, components: int | None, seed: int
) -> Arrays:
    sides = []
    for store, own in zip(stores, spans, strict=True):
        readers = [FrameReader(store, name) for name in ("mcep", "f0", "is_speech")]
        sides.append([voice.Recorded.of(*(read(*span) for read in readers)) for span in own])
    try:
        return voice.train(sides[0], sides[1], pairing, components, stream(seed, "train"))
    except voice.Unvoiced as error:
        speaker = stores[error.args[0]].attrs["name"].partition("/")[2]
        raise InputError(
            f"{speaker} has no voiced speech, so there is no pitch to learn. Listen to the audio."
        ) from None
