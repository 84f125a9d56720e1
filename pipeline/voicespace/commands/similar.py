"""`similar`: list the speakers who sound most like a voice."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics import traits
from voicespace.acoustics.arrays import Arrays, Floats, Mask, join, stream, unit_length
from voicespace.acoustics.mfcc import FRAME_RATE, cepstra
from voicespace.acoustics.speech import detect_speech
from voicespace.commands.audit.scoring import TakeBlock, spoken_takes, take_blocks
from voicespace.data.audio import read_clip
from voicespace.data.corpus import Corpus, measure_names
from voicespace.data.models import SPEAKER_RESULTS, Pretrained, chosen_model, x_vectors
from voicespace.data.speech import SpeakerModel, take_vectors
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import Count, Flag, Options, WorkspaceFolder, command, option, suggestion
from voicespace.identity.tuning import FEWEST_FRAMES
from voicespace.identity.vectors import Scatter, Space, own_and_strangers, speaker_sums, take_vector
from voicestore.errors import InputError
from voicestore.files import PathLike, locate
from voicestore.ids import Ids
from voicestore.inputs.audio import BadAudio, Clip, path_of
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import FrameReader, raw_of
from voicestore.store.workspace import Workspace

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


class SimilarOptions(Options):
    workspace: WorkspaceFolder
    voice: Annotated[PathLike, Flag("A speaker's id, or an audio file.", "SPEAKER|FILE", positional=True)]
    n: Count = option(10, "How many speakers to list.", "N", name="-n")
    _: KW_ONLY
    model: SpeakerModel = None


@command(SimilarOptions)
def similar(options: SimilarOptions) -> xr.Dataset:
    """List the speakers who sound most like one of them, or like a recording.

    Returns:
        `distance(speaker)`, nearest first, with each one's traits and the speaker table's columns.
        `own_as_far` and `strangers_as_near` say how near that is, beside one person's takes and strangers'.

    Examples:
        >>> near = vs.similar("study", "corpus/s0007/p001.wav", 3)
        >>> near.sizes["speaker"], str(near.speaker.values[0])
        (3, 's0007')
    """
    workspace = Workspace.open(options.workspace)
    corpus = Corpus.open(workspace)
    features, measured = corpus.features, corpus.traits
    speaker = Ids(measured.index)(options.voice) if isinstance(options.voice, str) else None
    heard = None if speaker else _read(options.voice, features, list(measured.index))
    model = chosen_model(workspace, SPEAKER_RESULTS, options.model, forget=False)
    prints = voiceprints(corpus, model)
    ids, vectors = pd.Index(prints.read("speaker")), prints.read("vector")
    if heard:
        clip, signal, is_speech = heard
        vector, speech = placed(prints, model, cepstra(signal.power), is_speech, clip), is_speech.sum()
        names = [name for name in measured.columns if name in measure_names()]
        own: pd.Series = pd.Series({name: getattr(traits, name)(signal) for name in names})
    elif speaker and speaker in ids:
        vector, speech = vectors[row := ids.get_loc(speaker)], prints.read("speech")[row]
        own = measured.loc[[speaker]].iloc[0]
    else:
        raise InputError(f"No speech was found in the takes of {speaker} that are in use. Listen to them.")

    distance = pd.Series(np.maximum(1 - vectors @ vector, 0), ids)[ids != speaker].nsmallest(options.n)
    sample, whose, frames = (prints.read(f"sample_{name}") for name in ("vector", "speaker", "speech"))
    within, across = own_and_strangers(sample, whose, frames, speech)
    near = distance.to_numpy()[:, None]
    # A workspace of an earlier release has neither trait.
    theirs = measured.reindex(distance.index, columns=["pitch", "rate"])
    own = own.reindex(["pitch", "rate"])
    dataset = schema.dataset(
        "similar",
        speaker=distance.index,
        distance=distance,
        own_as_far=np.heaviside(within - near, 1).mean(axis=1),
        strangers_as_near=np.heaviside(near - across, 1).mean(axis=1),
        pitch_difference=12 * np.log2(theirs.pitch / own.pitch),
        rate_difference=theirs.rate - own.rate,
        own_distance=np.median(within),
        stranger_distance=np.median(across),
        voice=speaker or options.voice,
    )
    shown = corpus.speakers.loc[distance.index]
    columns = {f"{name}_" if name in dataset.variables else name: cells for name, cells in shown.items()}
    return dataset.assign(
        {name: ("speaker", cells.to_numpy()) for name, cells in columns.items()}
    ).assign_attrs(
        kind="similar",
        speaker_count=len(ids),
        by_model=bool(model),
        synthetic=features.attrs["synthetic"],
        voice_traits=own.to_dict(),
    )


def _read(file: PathLike, features: Result, speakers: list[str]) -> tuple[Clip, traits.Signal, Mask]:
    """A file, analysed as the corpus was, and which of its frames are speech."""
    if not locate(file).is_file():
        raise InputError(f"{file} is neither a speaker nor a file.{suggestion(str(file), speakers)}")
    clip, rate = Clip(path_of(str(locate(file))), raw=raw_of(features)), features.attrs["sample_rate"]
    try:
        signal = traits.Signal(read_clip(clip, rate).samples, rate)
    except BadAudio as error:
        raise InputError(f"{file} cannot be used: {error}.") from error
    if not len(signal.power) or (is_speech := detect_speech(signal.power).mask).sum() < FEWEST_FRAMES:
        raise InputError(f"No speech was found in {file}. Listen to it.")
    return clip, signal, is_speech
