"""Two speakers of a workspace, and the sentences that they share."""

from dataclasses import dataclass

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
from voicestore.store.utterances import one_take_each, utterance_table
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class SpeakerPair:
    workspace: Workspace
    features: Result
    speakers: tuple[str, str]
    # Both speakers' utterances. `position` is an utterance's place among its speaker's.
    utterances: pd.DataFrame

    @classmethod
    def of(cls, path: PathLike, source: str, target: str) -> "SpeakerPair":
        workspace = Workspace.open(path)
        features = workspace.require("features")
        ids = features.read("speaker").tolist()
        speakers = known("--source", [str(source)], ids)[0], known("--target", [str(target)], ids)[0]
        if speakers[0] == speakers[1]:
            raise InputError(f"--source and --target are both {speakers[0]}. Name two different speakers.")
        table = utterance_table(features)
        table = table[table.speaker.isin(speakers)]
        return cls(workspace, features, speakers, table.assign(position=table.groupby("speaker").cumcount()))

    @property
    def name(self) -> str:
        return "-".join(self.speakers)

    def sides(self, takes: pd.DataFrame) -> list[pd.DataFrame]:
        return [takes[takes.speaker == speaker] for speaker in self.speakers]

    def shared(self) -> pd.DataFrame:
        """One take from each of every prompt that both read, by prompt."""
        takes = one_take_each(self.utterances[self.utterances.frames <= MAX_FRAMES])
        return takes[takes.duplicated("prompt", keep=False)].sort_values("prompt", kind="stable")

    def doubt(self, seed: int) -> str | None:
        return why_not_parallel(self.features, self.shared(), seed)

    def world(self) -> dict[str, Result]:
        """Both speakers' WORLD features, computed if need be, by name."""
        return {f"world/{s}": analyse_speaker(self.workspace, self.features, s) for s in self.speakers}


def spans_in(result: Result, takes: pd.DataFrame) -> Integers:
    """The first frame and length of one speaker's takes, in `features` or in their WORLD features."""
    rows = takes.index if result.attrs["kind"] == "features" else takes.position
    return np.column_stack([result.read("frame_start"), result.read("frame_count")])[rows.to_numpy()]
