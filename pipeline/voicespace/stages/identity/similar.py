"""`similar`: the speakers who sound most like one of them, or like a new recording."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics import traits
from voicespace.acoustics.arrays import Mask
from voicespace.acoustics.mfcc import cepstra
from voicespace.acoustics.speech import detect_speech
from voicespace.engine.checks import suggestion
from voicespace.engine.options import Count, Flag, Options, WorkspaceFolder, command
from voicespace.identity.marks import own_and_strangers
from voicespace.identity.tuned import FEWEST_FRAMES
from voicespace.stages.identity.voiceprints import placed, voiceprints
from voicespace.stages.shared.corpus import Corpus, measure_names
from voicespace.stages.shared.embeddings import SpeakerModel
from voicespace.stages.shared.model_choice import SPEAKER_RESULTS, chosen_model
from voicespace.stages.shared.recordings import read_clip
from voicestore.errors import InputError
from voicestore.files import PathLike, locate
from voicestore.ids import Ids
from voicestore.inputs.audio import BadAudio, Clip, path_of
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import raw_of
from voicestore.store.workspace import Workspace


class SimilarOptions(Options):
    workspace: WorkspaceFolder
    voice: Annotated[PathLike, Flag("A speaker's id, or an audio file.", "SPEAKER|FILE", positional=True)]
    n: Annotated[Count, Flag("How many speakers to list.", "N", name="-n")] = 10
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
