"""A vector for each speaker, in a space where a new recording can be placed too. `similar` reads it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, Mask, join, stream, unit_length
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.engine.building import Job, Recipe, build
from voicespace.identity.vectors import Scatter, Space, speaker_sums, take_vector
from voicespace.stages.identity.describing import TakeBlock, spoken_takes, take_blocks
from voicespace.stages.shared.corpus import Corpus
from voicespace.stages.shared.embeddings import take_vectors
from voicespace.stages.shared.pretrained import Pretrained, x_vectors
from voicestore.inputs.audio import Clip
from voicestore.store import schema
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

# How near one person's takes are is measured on so many speakers, and on so many takes of each.
_SAMPLE_SPEAKERS, _SAMPLE_TAKES = 100, 40


def voiceprints(corpus: Corpus, model: Pretrained | None) -> Result:
    """By the model if there is one, and otherwise by the takes' spectra."""
    workspace, features = corpus.workspace, corpus.features
    embeddings = take_vectors(workspace, features, model) if model else None
    recipe = Recipe("voiceprints", 1, corpus.verdict_key, {"features": features, "embeddings": embeddings})
    result = build(workspace, recipe, partial(_compute, corpus, model, embeddings))
    # Only a cache, found again by its key. With no name, it is never reported to be out of date.
    workspace.forget(recipe.name)
    return result


def placed(prints: Result, model: Pretrained | None, mfcc: Floats, is_speech: Mask, clip: Clip) -> Floats:
    """The vector of a new recording."""
    space = _space(prints.read("centre"), prints.read("whitening"), model)
    return np.asarray(space.project(_described(model, mfcc, is_speech, clip)[None])[0])


def _space(centre: Floats, whitening: Floats, model: Pretrained | None) -> Space:
    """A model's vectors count alone, since the spectra would bring the rooms back."""
    return Space(centre, whitening, float(bool(model)), Scatter(0, 0, *np.zeros((3, 0))))


def _described(model: Pretrained | None, mfcc: Floats, is_speech: Mask, clip: Clip) -> Floats:
    return np.hstack(
        [take_vector(mfcc, is_speech), *(unit_length(x_vectors(model, [clip])) if model else ())]
    )


def _compute(corpus: Corpus, model: Pretrained | None, embeddings: Result | None, job: Job) -> xr.Dataset:
    features = corpus.features
    takes, ids = spoken_takes(corpus)
    blocks = take_blocks(job, corpus, takes, embeddings)
    fitted = job.parts("fitting", [partial(_fit, blocks)])[0].load()
    space = _space(fitted["centre"], fitted["whitening"], model)

    counts = np.bincount(takes.number)
    has_several = np.sum(counts > 1) >= min(len(ids) / 2, _SAMPLE_SPEAKERS / 2)
    drawn = stream(0, "marks").permutation(np.flatnonzero(counts > has_several))[:_SAMPLE_SPEAKERS]
    sample = takes[takes.number.isin(drawn)].groupby("number").head(_SAMPLE_TAKES if has_several else 1)
    is_drawn = takes.index.isin(sample.index)
    calls = [partial(_project, block, space, is_drawn[block.takes.index]) for block in blocks]
    found = join([part.load() for part in job.parts("placing the speakers", calls)])
    if not has_several:
        clips = corpus.clips(corpus.takes.iloc[sample.utterance])
        found |= job.parts("halving takes", [partial(_halves, features, model, space, sample, clips)])[
            0
        ].load()
        sample = sample.loc[sample.index.repeat(2)]
    return schema.dataset(
        "voiceprints",
        speaker=ids,
        speech=takes.groupby("number").speech_frames.sum(),
        sample_speaker=sample.number,
        sample_speech=sample.speech_frames,
        **fitted,
        **found,
    )


def _fit(blocks: Sequence[TakeBlock]) -> Arrays:
    space = Space.fit(block.vectors() for block in blocks)
    return {"centre": space.mean, "whitening": space.whitening}


def _project(block: TakeBlock, space: Space, is_drawn: Mask) -> Arrays:
    vectors, speaker = block.vectors()
    projected = space.project(vectors)
    return {"vector": unit_length(speaker_sums(projected, speaker)[1]), "sample_vector": projected[is_drawn]}


def _halves(
    features: Result, model: Pretrained | None, space: Space, takes: pd.DataFrame, clips: Sequence[Clip]
) -> Arrays:
    """Where speakers have one take each, its two halves stand for two."""
    read_mfcc, read_speech, vectors = FrameReader(features, "mfcc"), FrameReader(features, "is_speech"), []
    for start, count, clip in zip(takes.first_frame, takes.frames, clips, strict=True):
        mfcc, is_speech = read_mfcc(start, count), read_speech(start, count)
        middle = int(np.median(np.flatnonzero(is_speech)))
        time = clip.start + middle / FRAME_RATE
        for rows, half in (
            (slice(middle), replace(clip, end=time)),
            (slice(middle, None), replace(clip, start=time)),
        ):
            vectors.append(_described(model, mfcc[rows], is_speech[rows], half))
    return {"sample_vector": space.project(np.array(vectors))}
