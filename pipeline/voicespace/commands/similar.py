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
from voicespace.data.corpus import Corpus
from voicespace.data.models import SPEAKER_RESULTS, Pretrained, chosen_model, x_vectors
from voicespace.data.speech import SpeakerModel, take_vectors
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import Count, Flag, Options, WorkspaceFolder, command, option, suggestion
from voicespace.identity.tuning import FEWEST_FRAMES
from voicespace.identity.vectors import Scatter, Space, own_and_strangers, speaker_sums, take_vector
from voicestore.errors import InputError
from voicestore.files import PathLike, locate, stamps
from voicestore.ids import Ids
from voicestore.inputs.audio import BadAudio, Clip, path_of
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import raw_of, read_frames
from voicestore.store.workspace import Workspace

# The sample from which distances between one person's takes are estimated: speakers, and takes of each.
_SAMPLE_SPEAKERS = 100
_SAMPLE_TAKES = 40
# The traits in which each listed speaker is compared with the voice.
_COMPARED = ["pitch", "rate"]


class SimilarOptions(Options):
    """The options of `similar`."""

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
    features = corpus.features
    measured = corpus.traits
    speaker = Ids(measured.index)(options.voice) if isinstance(options.voice, str) else None
    recording = None if speaker else _read_recording(options.voice, features, list(measured.index))
    model = chosen_model(workspace, SPEAKER_RESULTS, options.model, forget=False)
    prints = build_voiceprints(corpus, model)
    ids = pd.Index(prints.read("speaker"))
    vectors = prints.read("vector")
    if recording:
        clip, signal, is_speech = recording
        space = _make_space(prints.read("centre"), prints.read("whitening"), model)
        (vector,) = space.project(_describe_take(model, cepstra(signal.power), is_speech, clip)[None])
        speech = is_speech.sum()
        own: pd.Series = pd.Series(
            {name: getattr(traits, name)(signal) for name in _COMPARED if name in measured}
        )
    elif speaker and speaker in ids:
        row = ids.get_loc(speaker)
        vector = vectors[row]
        speech = prints.read("speech")[row]
        own = measured.loc[[speaker]].iloc[0]
    else:
        raise InputError(f"No speech was found in the takes of {speaker} that are in use. Listen to them.")

    distance = pd.Series(np.maximum(1 - vectors @ vector, 0), ids)[ids != speaker].nsmallest(options.n)
    sample, whose, frames = (prints.read(f"sample_{name}") for name in ("vector", "speaker", "speech"))
    within, across = own_and_strangers(sample, whose, frames, speech)
    near = distance.to_numpy()[:, None]
    # A workspace of an earlier release has neither trait.
    theirs = measured.reindex(distance.index, columns=_COMPARED)
    own = own.reindex(_COMPARED)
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


def _read_recording(
    file: PathLike, features: Result, speakers: list[str]
) -> tuple[Clip, traits.Signal, Mask]:
    """Decode an audio file at the corpus's rate, and return its clip, its signal and its speech mask.

    A file has no speech if it has fewer than `FEWEST_FRAMES` speech frames.

    Raises:
        InputError: The file is missing, is unreadable or has no speech. `speakers` serves to suggest an id.
    """
    if not stamps([str(locate(file))])[0]:
        raise InputError(f"{file} is neither a speaker nor a file.{suggestion(str(file), speakers)}")
    clip = Clip(path_of(str(locate(file))), raw=raw_of(features))
    rate = features.attrs["sample_rate"]
    try:
        signal = traits.Signal(read_clip(clip, rate).samples, rate)
    except BadAudio as error:
        raise InputError(f"{file} cannot be used: {error}.") from error
    if not len(signal.power) or (is_speech := detect_speech(signal.power).mask).sum() < FEWEST_FRAMES:
        raise InputError(f"No speech was found in {file}. Listen to it.")
    return clip, signal, is_speech


def build_voiceprints(corpus: Corpus, model: Pretrained | None) -> Result:
    """Return the cached `voiceprints` result, with a unit vector for each speaker.

    The vectors come from the speaker model if there is one, and otherwise from the takes' spectra.

    The result is computed if it is not stored. It is left without a name in the workspace, so it is never
    reported as out of date.
    """
    workspace = corpus.workspace
    features = corpus.features
    embeddings = take_vectors(workspace, features, model) if model else None
    recipe = Recipe("voiceprints", 1, corpus.verdict_key, {"features": features, "embeddings": embeddings})
    result = build(workspace, recipe, partial(_compute_voiceprints, corpus, model, embeddings))
    # Only a cache, found again by its key. With no name, it is never reported to be out of date.
    workspace.forget(recipe.name)
    return result


def _make_space(centre: Floats, whitening: Floats, model: Pretrained | None) -> Space:
    """Rebuild the whitened vector space from its stored centre and whitening matrix.

    With a model, only its embeddings count, because the spectra would reintroduce the effect of the room.
    """
    return Space(centre, whitening, float(bool(model)), Scatter(0, 0, *np.zeros((3, 0))))


def _describe_take(model: Pretrained | None, mfcc: Floats, is_speech: Mask, clip: Clip) -> Floats:
    """Return a take's unprojected vector: its spectral statistics, then any model's unit embedding."""
    return np.hstack(
        [take_vector(mfcc, is_speech), *(unit_length(x_vectors(model, [clip])) if model else ())]
    )


def _compute_voiceprints(
    corpus: Corpus, model: Pretrained | None, embeddings: Result | None, job: Job
) -> xr.Dataset:
    """Fit the vector space, and return the `voiceprints` dataset with each speaker's vector.

    It also has the vectors of a sample of takes, from which typical distances within a speaker are estimated.

    The sample has up to `_SAMPLE_TAKES` takes of each of `_SAMPLE_SPEAKERS` speakers. If few speakers have
    several takes, it has the two halves of one take each instead.
    """
    takes, ids = spoken_takes(corpus)
    blocks = take_blocks(job, corpus, takes, embeddings)
    fitted = job.parts("fitting", [partial(_fit_space, blocks)])[0].load()
    space = _make_space(fitted["centre"], fitted["whitening"], model)

    counts = np.bincount(takes.number)
    has_several = np.sum(counts > 1) >= min(len(ids) / 2, _SAMPLE_SPEAKERS / 2)
    drawn = stream(0, "marks").permutation(np.flatnonzero(counts > has_several))[:_SAMPLE_SPEAKERS]
    sample = takes[takes.number.isin(drawn)].groupby("number").head(_SAMPLE_TAKES if has_several else 1)
    is_drawn = takes.index.isin(sample.index)
    calls = [partial(_project_block, block, space, is_drawn[block.takes.index]) for block in blocks]
    found = join([part.load() for part in job.parts("projecting the speakers", calls)])
    if not has_several:
        clips = corpus.clips(corpus.takes.iloc[sample.utterance])
        call = partial(_project_halves, corpus.features, model, space, sample, clips)
        found |= job.parts("halving takes", [call])[0].load()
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


def _fit_space(blocks: Sequence[TakeBlock]) -> Arrays:
    """Fit the vector space to these takes, and return its `centre` and `whitening` matrix."""
    space = Space.fit(block.vectors() for block in blocks)
    return {"centre": space.mean, "whitening": space.whitening}


def _project_block(block: TakeBlock, space: Space, is_drawn: Mask) -> Arrays:
    """Project a block's takes. Return each speaker's unit `vector`, and each drawn take's `sample_vector`."""
    vectors, speaker = block.vectors()
    projected = space.project(vectors)
    return {"vector": unit_length(speaker_sums(projected, speaker)[1]), "sample_vector": projected[is_drawn]}


def _project_halves(
    features: Result, model: Pretrained | None, space: Space, takes: pd.DataFrame, clips: Sequence[Clip]
) -> Arrays:
    """Cut each take in the middle of its speech, and return both halves' vectors as `sample_vector`.

    The halves stand in for two takes when speakers have only one take each.

    There are two rows for each take, with its first half first.
    """
    frames = read_frames(features, takes[["first_frame", "frames"]].to_numpy())
    vectors = []
    for (mfcc, is_speech), clip in zip(frames, clips, strict=True):
        middle = int(np.median(np.flatnonzero(is_speech)))
        time = clip.start + middle / FRAME_RATE
        for rows, half in (
            (slice(middle), replace(clip, end=time)),
            (slice(middle, None), replace(clip, start=time)),
        ):
            vectors.append(_describe_take(model, mfcc[rows], is_speech[rows], half))
    return {"sample_vector": space.project(np.array(vectors))}
