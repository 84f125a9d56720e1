"""Two speakers of a workspace, and the sentences that they share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.engine.checks import known
from voicespace.stages.conversion.world import analyse_speaker
from voicespace.stages.shared.parallel import why_not_parallel
from voicestore.errors import InputError
from voicestore.files import PathLike
from voicestore.store.results import Result
from voicestore.store.utterances import one_take_each, speaker_keys, utterance_table
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class SpeakerPair:
    workspace: Workspace
    features: Result
    # The source and the target, or for a model of any source the target alone.
    speakers: tuple[str, ...]
    # Both speakers' utterances. `position` is an utterance's place among its speaker's.
    utterances: pd.DataFrame

    @classmethod
    def of(cls, path: PathLike, source: str | None, target: str) -> "SpeakerPair":
        workspace = Workspace.open(path)
        features = workspace.require("features")
        ids = features.read("speaker").tolist()
        speakers = (
            *known("--source", [] if source is None else [source], ids),
            *known("--target", [target], ids),
        )
        if len(set(speakers)) < len(speakers):
            raise InputError(f"--source and --target are both {speakers[0]}. Name two different speakers.")
        table = utterance_table(features)
        table = table[table.speaker.isin(speakers)]
        return cls(workspace, features, speakers, table.assign(position=table.groupby("speaker").cumcount()))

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
        takes = self.utterances if among is None else among
        takes = one_take_each(takes[takes.frames <= MAX_FRAMES])
        return takes[takes.duplicated("prompt", keep=False)].sort_values("prompt", kind="stable")

    def doubt(self, shared: pd.DataFrame, seed: int) -> str | None:
        """Why takes that share a prompt's name do not seem to share its words, if they do not."""
        return why_not_parallel(self.features, shared, seed)

    def texts(self, takes: pd.DataFrame) -> list[str]:
        """What each take should say; empty where the corpus does not tell."""
        return list(self.features.read("utterance_text")[takes.index])

    def world(self) -> dict[str, Result]:
        """Both speakers' WORLD features, computed if need be, by name."""
        return {
            f"world/{speaker}": analyse_speaker(self.workspace, self.features, speaker, key)
            for speaker, key in self.keys.items()
        }


def pair_name(source: str | None, target: str) -> str:
    return f"{source or 'any'}-{target}"


def spans_in(result: Result, takes: pd.DataFrame) -> Integers:
    """The first frame and length of one speaker's takes, in `features` or in their WORLD features."""
    rows = takes.index if result.attrs["kind"] == "features" else takes.position
    return np.column_stack([result.read("frame_start"), result.read("frame_count")])[rows.to_numpy()]
