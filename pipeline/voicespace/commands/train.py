"""`train`: learn a voice conversion model from recordings, parallel or not."""

import fnmatch
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from voicespace.acoustics.arrays import Arrays, Integers, pack, stream, unpack
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.world import COEFFICIENTS
from voicespace.conversion.backends import BACKENDS, Backend, TrainingData, VoiceFrames
from voicespace.conversion.pairings import PAIRINGS, PARALLEL
from voicespace.data.models import NO_MODEL, WAV2VEC2, ModelName, Pretrained, encode
from voicespace.data.speaker_pair import SpeakerPair, pair_name, read_aligned, spans_in
from voicespace.engine.building import Job, Recipe, batches, build
from voicespace.engine.options import (
    Count,
    Flag,
    Force,
    Location,
    Names,
    Options,
    Seed,
    WorkspaceFolder,
    command,
    known,
    option,
)
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs.audio import Clip
from voicestore.outputs.writer import Writer, check_destination, save_model
from voicestore.store import schema
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result
from voicestore.store.utterances import read_frames
from voicestore.store.workspace import Workspace

MOST_COMPONENTS = 256
_LEAST_SPEECH_SECONDS = 1
_LEAST_VOICED = 10


class TrainOptions(Options):
    """The options of `train`."""

    workspace: WorkspaceFolder
    _: KW_ONLY
    source: str | None = option(
        None, "Whose voice is converted. Without one, the model converts any voice.", "SPEAKER"
    )
    target: Annotated[str, Flag("Whose voice it becomes.", "SPEAKER")]
    backend: str | None = option(
        None, "Default: mixture with a source, else neighbours.", "NAME", choices=BACKENDS
    )
    hold_out: Names = option(
        (), "Prompts to keep for `evaluate`, and not learn from. A * matches anything.", "P..."
    )
    output: Location | None = option(None, "Where to save a copy of the model.", "MODEL", keyed=False)
    pairing: str | None = option(
        None,
        "Default: dtw_iterated where half of the speech is parallel, else context.",
        "P",
        choices=PAIRINGS,
    )
    components: Annotated[Count, Field(le=MOST_COMPONENTS)] | None = option(
        None, "The size of the joint mixture. Default: up to 32, by the amount of speech.", "K"
    )
    model: ModelName | None = option(
        None, f"A speech encoder, on the hub or in a folder. Default: {WAV2VEC2}.", "NAME"
    )
    force: Force = False
    seed: Seed = 0

    @property
    def backend_name(self) -> str:
        """The back end that was asked for, or else the default for training with or without a source."""
        has_source = self.source is not None
        return self.backend or next(
            name for name, kind in BACKENDS.items() if kind.needs_source == has_source
        )

    @property
    def learned_source(self) -> str | None:
        """The source speaker if the back end learns from one, or else None."""
        return self.source if BACKENDS[self.backend_name].needs_source else None

    def check(self) -> None:
        """Raise `InputError` if the options do not suit the back end.

        A back end that learns from a source needs `source`, and only such a back end accepts `pairing` and
        `components`. A `model` needs a back end that uses an encoder.
        """
        name = self.backend_name
        kind = BACKENDS[name]
        if kind.needs_source and self.source is None:
            raise InputError(f"--backend {name} learns from two speakers. Give --source.")
        if not kind.needs_source and (self.pairing or self.components):
            raise InputError(
                f"--pairing and --components need a source's speech, and --backend {name} uses none. "
                "Give --source without that back end, or leave them out."
            )
        if self.model not in (None, NO_MODEL) and not kind.layers:
            raise InputError(
                f"--backend {name} uses no pretrained model. Leave --model out, or name another."
            )

    def remembered(self) -> dict[str, object]:
        """Return the options to store for retraining the model later, without the encoder's name."""
        return self.key(seed=self.seed, model=None)

    def results(self) -> list[str]:
        """Return the name of the model that these options store."""
        return [f"model/{pair_name(self.learned_source, self.target)}"]


@command(TrainOptions)
def train(options: TrainOptions) -> xr.Dataset:
    """Train a model that turns the source's voice, or any voice, into the target's.

    Examples:
        >>> vs.train("study", source="s0001", target="s0002", components=2).attrs["backend"]
        'mixture'
    """
    backend = BACKENDS[options.backend_name]
    pair = SpeakerPair.of(options.workspace, options.learned_source, options.target)
    writer = Writer(pair.workspace, force=options.force)
    if options.output is not None:
        check_destination(writer, locate(options.output))
    held_out = _match_prompts(options.hold_out, pair.takes)
    takes = _without_prompts(pair.used, held_out)
    for speaker, own in zip(pair.speakers, pair.sides(takes), strict=True):
        if (seconds := own.speech_frames.sum() / FRAME_RATE) < _LEAST_SPEECH_SECONDS:
            cure = "Hold out fewer prompts." if held_out else "Record a few minutes."
            raise InputError(f"{speaker} has {seconds:.1f} s of speech, too little to train on. {cure}")
    encoder = Pretrained.find(options.model or WAV2VEC2) if backend.layers else None
    inputs = pair.world()
    rate = pair.features.attrs["sample_rate"]

    def compute(job: Job) -> xr.Dataset:
        """Choose and encode the training takes, train the back end, and return the model's dataset."""
        pairing, sides = _choose_pairing(job, pair, takes, options) if backend.needs_source else ("", [takes])
        sides = [_limit_takes(backend, own) for own in sides]
        learned = pd.concat(sides)
        roles = ["source", "target"][-len(sides) :]
        material = []
        for role, store, own in zip(roles, inputs.values(), sides, strict=True):
            encodings = []
            if encoder:
                clips = batches(pair.corpus.clips(own), 10)
                calls = [partial(_encode, encoder, backend.layers, batch, rate) for batch in clips]
                encodings = job.parts(f"encoding the {role}", calls)
            material.append(TrainingTakes(store, spans_in(store, own), encodings))
        rng = stream(options.seed, "train")
        (part,) = job.parts("training", [partial(learn, backend, material, pairing, options.components, rng)])
        dataset = schema.dataset(
            "model",
            **part.load(),
            learned_prompt=learned.prompt,
            learned_key=learned.key,
            coefficient=np.arange(1, COEFFICIENTS),
            side=roles,
        )
        return dataset.assign_attrs(
            backend=options.backend_name,
            pairing=pairing,
            encoder=encoder and vars(encoder),
            sample_rate=rate,
            target_seconds=float(sides[-1].speech_frames.sum() / FRAME_RATE),
        )

    key = options.key(
        source=pair.source,
        target=pair.target,
        backend=options.backend_name,
        hold_out=held_out,
        model=encoder and encoder.weights,
        **pair.verdict_key,
    )
    recipe = Recipe(f"model/{pair.name}", backend.version, key, inputs, options.seed)
    model = build(pair.workspace, recipe, compute)
    if options.output is None:
        return model.open()
    save_model(writer, model, locate(options.output))
    return Result(locate(options.output)).open()


def refresh(workspace: Workspace, options: TrainOptions, name: str) -> None:
    """Train a stored model again, with the encoder that it had."""
    earlier = workspace.pointed(name)
    encoder = earlier.attrs.get("encoder") if earlier else None
    train(**vars(replace(options, model=encoder["name"] if encoder else None)))


def _match_prompts(asked: Sequence[str], takes: pd.DataFrame) -> list[str]:
    """Return the sorted prompts that the names and * patterns of `--hold-out` match. Each must match some."""
    prompts = sorted(set(takes.prompt) - {""})
    found: set[str] = set()
    for name in asked:
        matches = fnmatch.filter(prompts, name) if "*" in name else []
        found.update(matches or known("--hold-out", [name], prompts))
    return sorted(found)


def _without_prompts(takes: pd.DataFrame, prompts: Sequence[str]) -> pd.DataFrame:
    """Return the takes without those of these prompts, or any copy of their audio under another name."""
    return takes[~takes.key.isin(takes.key[takes.prompt.isin(prompts)])]


def _limit_takes(backend: type[Backend], takes: pd.DataFrame) -> pd.DataFrame:
    """Return a fixed pseudo-random subset of the takes that fills the back end's limit on seconds.

    The limit is `backend.most_seconds`, which the last take may overshoot. All takes are returned if they
    fit, and their order is kept.
    """
    order = np.argsort(takes.key.to_numpy(), kind="stable")
    frames = takes.frames.to_numpy()[order]
    return takes.iloc[np.sort(order[np.cumsum(frames) - frames < backend.most_seconds * FRAME_RATE])]


def _choose_pairing(
    job: Job, pair: SpeakerPair, takes: pd.DataFrame, options: TrainOptions
) -> tuple[str, list[pd.DataFrame]]:
    """Choose the method of pairing frames, and return its name and each speaker's takes for it.

    The default is `dtw_iterated` if enough of the speech is parallel, and otherwise `context`.

    Enough means that the shared takes of both speakers together have as much speech as the speaker with less.
    A parallel pairing gets only the shared takes. If one was asked for and the takes are not parallel,
    `InputError` is raised.
    """
    pairing = options.pairing
    shared = pair.shared(takes)
    if pairing is None or pairing in PARALLEL:
        mismatch = pair.why_not_parallel(shared, options.seed) if len(shared) else "they share no prompt"
        if pairing and mismatch:
            raise InputError(
                f"--pairing {pairing} needs parallel sentences, but {mismatch}. Use --pairing context."
            )
        if mismatch and len(shared):
            job.notice(f"The recordings are treated as not parallel, because {mismatch}.")
        enough = shared.speech_frames.sum() >= min(own.speech_frames.sum() for own in pair.sides(takes))
        pairing = pairing or ("dtw_iterated" if enough and not mismatch else "context")
    return pairing, pair.sides(shared if pairing in PARALLEL else takes)


class TrainingTakes(NamedTuple):
    """One speaker's takes: their first frames and lengths in `world`, and their encodings, if any."""

    world: Result
    spans: Integers
    encodings: Sequence[Checkpoint]


def learn(
    backend: type[Backend],
    sides: Sequence[TrainingTakes],
    pairing: str,
    components: int | None,
    rng: np.random.Generator,
) -> Arrays:
    """Train a back end on the speakers' takes, and return the model's arrays. The last side is the target."""
    *sources, target = map(_load_utterances, sides)
    return vars(backend.learn(TrainingData(sources[0] if sources else [], target, pairing, components, rng)))


def _encode(encoder: Pretrained, layers: Sequence[int], clips: Sequence[Clip], rate: int) -> Arrays:
    """Run the encoder on the clips, and return the `encoding` and `encoded_at` of each, packed."""
    encoded = (encode(encoder, read_aligned(clip, rate), rate, layers) for clip in clips)
    return pack([{"encoding": frames, "encoded_at": times} for frames, times in encoded])


def _load_utterances(side: TrainingTakes) -> list[VoiceFrames]:
    """Load the WORLD features and any encoding of each of a speaker's takes.

    Raises `InputError` if the speaker has almost no voiced speech.
    """
    frames = read_frames(side.world, side.spans, ("mcep", "f0", "is_speech"))
    encodings = [each for part in side.encodings for each in unpack(part.load())] or [{}] * len(side.spans)
    utterances = [VoiceFrames(*own, **encoded) for own, encoded in zip(frames, encodings, strict=True)]
    if sum(np.count_nonzero(u.f0[u.is_speech]) for u in utterances) < _LEAST_VOICED:
        speaker = side.world.attrs["name"].partition("/")[2]
        raise InputError(
            f"{speaker} has no voiced speech, so there is no pitch to learn. Listen to the audio."
        )
    return utterances
