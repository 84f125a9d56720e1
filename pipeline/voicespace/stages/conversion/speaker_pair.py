"""Two speakers of a workspace, the sentences that they share, and their WORLD features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Arrays, Floats, Integers, join
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.acoustics.mfcc import WINDOW_SECONDS
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.checks import known
from voicespace.engine.framing import write_frames
from voicespace.stages.shared.corpus import Corpus, one_take_each
from voicespace.stages.shared.parallel import why_not_parallel
from voicespace.stages.shared.recordings import read_again
from voicespace.stages.shared.vocoder import require_vocoder
from voicestore.errors import InputError
from voicestore.files import PathLike, locate
from voicestore.inputs.audio import Clip, file_of
from voicestore.store import schema
from voicestore.store.frames import FrameReader, Packing
from voicestore.store.results import Result
from voicestore.store.utterances import speaker_keys
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class SpeakerPair:
    corpus: Corpus
    # The source and the target, or for a model of any source the target alone.
    speakers: tuple[str, ...]
    # Both speakers' takes, used or not. `position` is a take's index in its speaker's WORLD features.
    takes: pd.DataFrame

    @classmethod
    def of(cls, path: PathLike, source: str | None, target: str) -> "SpeakerPair":
        corpus = Corpus.open(Workspace.open(path))
        ids = corpus.features.read("speaker").tolist()
        speakers = (
            *known("--source", [] if source is None else [source], ids),
            *known("--target", [target], ids),
        )
        if len(set(speakers)) < len(speakers):
            raise InputError(f"--source and --target are both {speakers[0]}. Name two different speakers.")
        takes = corpus.takes[corpus.takes.speaker.isin(speakers)]
        takes = takes.assign(
            key=corpus.content_keys[takes.index], position=takes.groupby("speaker").cumcount()
        )
        return cls(corpus, speakers, takes)

    @property
    def workspace(self) -> Workspace:
        return self.corpus.workspace

    @property
    def features(self) -> Result:
        return self.corpus.features

    @property
    def used(self) -> pd.DataFrame:
        """The takes that may be learned from or scored on."""
        return self.takes[self.takes.used & (self.takes.speech_frames > 0)]

    @property
    def verdict_key(self) -> dict[str, str]:
        return self.corpus.verdict_key_of(self.speakers)

    @property
    def source(self) -> str | None:
        return self.speakers[0] if len(self.speakers) > 1 else None

    @property
    def target(self) -> str:
        return self.speakers[-1]

    @property
    def name(self) -> str:
        return pair_name(self.source, self.target)

    @cached_property
    def keys(self) -> dict[str, str]:
        """A result keyed by these is not computed again when other speakers come or go."""
        keys = speaker_keys(self.features)
        return {speaker: keys[speaker] for speaker in self.speakers}

    def sides(self, takes: pd.DataFrame) -> list[pd.DataFrame]:
        return [takes[takes.speaker == speaker] for speaker in self.speakers]

    def shared(self, among: pd.DataFrame | None = None) -> pd.DataFrame:
        """One take from each of every prompt that both read, by prompt."""
        takes = self.used if among is None else among
        takes = one_take_each(takes[takes.frames <= MAX_FRAMES])
        return takes[takes.duplicated("prompt", keep=False)].sort_values("prompt", kind="stable")

    def doubt(self, shared: pd.DataFrame, seed: int) -> str | None:
        """Why takes that share a prompt's name do not seem to share its words, if they do not."""
        return why_not_parallel(self.features, shared, seed)

    def world(self) -> dict[str, Result]:
        """Both speakers' WORLD features, computed if need be, by name."""
        return {
            f"world/{speaker}": analyse_speaker(self.corpus, speaker, key)
            for speaker, key in self.keys.items()
        }


def pair_name(source: str | None, target: str) -> str:
    return f"{source or 'any'}-{target}"


def spans_in(result: Result, takes: pd.DataFrame) -> Integers:
    """The first frame and length of one speaker's takes, in `features` or in their WORLD features."""
    rows = takes.index if result.attrs["kind"] == "features" else takes.position
    return np.column_stack([result.read("frame_start"), result.read("frame_count")])[rows.to_numpy()]


def analyse_speaker(corpus: Corpus, speaker: str, key: str) -> Result:
    """Return the WORLD features of a speaker's takes, in the order of `features`. `key` stands for the takes.

    Unused takes are analysed too, so that the result stays valid when a verdict changes.
    """
    features = corpus.features
    rate = features.attrs["sample_rate"]

    def compute(job: Job) -> xr.Dataset:
        require_vocoder(rate)
        own = corpus.takes[corpus.takes.speaker == speaker]
        if not (first := locate(file_of(own.path.iloc[0])[0])).exists():
            raise InputError(
                f"{first} is gone, and WORLD features need the audio. Restore it, or ingest again."
            )
        packing = Packing.of(own.frames.to_numpy())
        spans = own[["first_frame", "frames"]].to_numpy()
        write_frames(
            job,
            "analysis",
            packing,
            {"mcep": (world.COEFFICIENTS,), "f0": (), "is_speech": ()},
            lambda _, rows: partial(_analyse, features, corpus.clips(own.iloc[rows]), spans[rows]),
            needs=[first],
        )
        return schema.dataset(
            "world",
            frame_start=packing.starts,
            frame_count=own.frames,
            utterance_prompt=own.prompt,
            coefficient=np.arange(world.COEFFICIENTS),
        ).assign_attrs(synthetic=features.attrs["synthetic"])

    return build(corpus.workspace, Recipe(f"world/{speaker}", 2, speakers={speaker: key}), compute)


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
