"""Whether an id holds many people, as when folders are named for languages. Only the audio can tell."""

import math
from functools import partial

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.engine import cluster
from voicespace.identity.crowds import crowds, likeness_within
from voicespace.identity.tuned import FEWEST_FRAMES
from voicespace.identity.vectors import take_vector
from voicespace.stages.shared.corpus import (
    FRAME_COLUMNS,
    Corpus,
    has_speech,
)
from voicestore.errors import some
from voicestore.inputs.corpus.patterns import other_patterns
from voicestore.store.frames import FrameReader
from voicestore.store.results import ROOT, Result

# The largest ids are heard, and as many others: so many takes of each, and so many frames of a take.
_IDS, _TAKES, _FRAMES = 24, 16, 3000


def crowd_notice(corpus: Corpus) -> str | None:
    """A sentence on the ids whose takes differ as much as different ids' do, if a sample shows any."""
    features, takes = corpus.features, corpus.takes
    takes = takes.loc[takes.used & has_speech(takes) & (takes.speech_frames >= FEWEST_FRAMES), FRAME_COLUMNS]
    sizes = takes.speaker.value_counts()
    if len(sizes) < 2 or sizes.max() < 2:
        return None
    heard = {*sizes.index[:_IDS], *sizes.index[:: math.ceil(len(sizes) / _IDS)]}
    takes = takes[takes.speaker.isin(heard)]
    by_id = takes.groupby("speaker").speaker
    takes = takes[by_id.cumcount() * _TAKES % by_id.transform("size") < _TAKES].sort_values("first_frame")
    call = partial(_vectors, features, takes[["first_frame", "frames"]].to_numpy())
    (vectors,) = cluster.run("checking the ids", [call], needs=[features.path / ROOT])
    number, ids = pd.factorize(takes.speaker)
    if not (doubted := sorted(ids[crowds(*likeness_within(vectors, number))])):
        return None
    cure = (
        "Give each person an id, in a manifest or with `voicespace group`, or leave them out with --ignore."
    )
    if 2 * len(doubted) > len(ids):
        cure = _offer(features, takes.index, vectors) or cure
    return (
        f"{some(doubted)} may not be {'speakers: their' if len(doubted) > 1 else 'one speaker: its'} takes "
        f"differ as much as different ids' do, so a split could put one person in two panels. {cure}"
    )


def _offer(features: Result, heard: pd.Index, vectors: Floats) -> str | None:
    """The likeliest pattern whose speakers are no crowds, going by the `vectors` of the takes `heard`."""
    paths, owners = (features.read(name).tolist() for name in ("audio_path", "utterance_speaker"))
    for pattern, speakers in other_patterns(paths, owners).items():
        number, ids = pd.factorize(pd.Series(speakers))
        if not crowds(*likeness_within(vectors, number[heard])).any():
            return f"Going by the files' names, --pattern '{pattern}' gives {len(ids):,} speakers."
    return None


def _vectors(features: Result, spans: Integers) -> Floats:
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    vectors = []
    for start, count in spans:
        spoken = is_speech(start, count)
        rows = slice(first := spoken.argmax(), first + _FRAMES)
        vectors.append(take_vector(mfcc(start, count)[rows], spoken[rows]))
    return np.array(vectors)
