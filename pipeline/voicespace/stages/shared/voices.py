"""Where each speaker's frames and units lie, and reading them on a worker."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from voicespace.acoustics.arrays import Floats, Integers
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.metrics.speech import Speech, Treatment
from voicespace.stages.shared.corpus import one_take_each
from voicespace.stages.shared.embeddings import vectors_of
from voicespace.stages.shared.pretrained import Pretrained, x_vectors
from voicestore.inputs.audio import Clip
from voicestore.store.frames import ChunkCache, FrameReader
from voicestore.store.results import Result


class Plan(NamedTuple):
    """Where one speaker's speech is.

    Attributes:
        utterances: Rows of (first frame in the store, frames).
        unit: The names of their units.
        unit_spans: Rows of (first frame among the speaker's own, frames).
        takes: The utterances' positions in `features`.
        clips: Their audio, where they are only parts of takes and a speaker model must hear them.
        wrong: The units to leave out, for a metric that finds units of its own.
    """

    utterances: Integers
    unit: NDArray[np.str_] = np.empty(0, str)
    unit_spans: Integers = np.empty((0, 2), np.int64)
    takes: Integers = np.empty(0, np.int64)
    clips: Sequence[Clip] = ()
    wrong: Collection[str] = ()


def unit_table(
    utterances: pd.DataFrame, labels: Result | None, wrong: Collection[tuple[str, str]]
) -> pd.DataFrame:
    """The units that two speakers or more have: breath groups where a take has them, else whole prompts.

    The index is the utterance that holds the unit.
    """
    takes = one_take_each(utterances)
    units = takes[["speaker", "prompt", "first_frame", "frames"]].assign(unit=takes.prompt)
    if labels:
        groups = pd.DataFrame(
            {
                column: labels.read(f"group_{name}")
                for column, name in [("unit", "name"), ("first_frame", "start"), ("frames", "count")]
            },
            index=labels.read("group_utterance"),
        ).join(takes[["speaker", "prompt"]], how="inner")
        if len(groups):
            units = pd.concat([units.drop(groups.index), groups])
    if wrong:
        listed = (
            pd.MultiIndex.from_frame(units[["speaker", name]]).isin(wrong) for name in ("unit", "prompt")
        )
        units = units[~np.logical_or(*listed)]
    units = units.iloc[np.lexsort((units.first_frame, units.index))].drop_duplicates(
        ["speaker", "unit"], keep="last"
    )
    return units[units.duplicated("unit", keep=False)]


def plans(speakers: Sequence[str], utterances: pd.DataFrame, units: pd.DataFrame | None = None) -> list[Plan]:
    """A plan for each speaker. The utterances' `clip` column is used if they have one."""
    spans, own_rows = utterances[["first_frame", "frames"]].to_numpy(), utterances.groupby("speaker").indices
    rows = [own_rows.get(speaker, np.empty(0, int)) for speaker in speakers]
    if units is None:
        clips = utterances["clip"].to_numpy() if "clip" in utterances else None
        takes = utterances.index.to_numpy()
        return [
            Plan(spans[own], takes=takes[own], clips=() if clips is None else [*clips[own]]) for own in rows
        ]
    shift = utterances.groupby("speaker").frames.cumsum() - utterances.frames - utterances.first_frame
    unit_spans = np.column_stack([units.first_frame.to_numpy() + shift[units.index].to_numpy(), units.frames])
    names, own_units = units.unit.to_numpy(str), units.groupby("speaker").indices
    places = [own_units.get(speaker, np.empty(0, int)) for speaker in speakers]
    return [Plan(spans[own], names[at], unit_spans[at]) for own, at in zip(rows, places, strict=True)]


@dataclass(frozen=True)
class Speeches(Sequence[Speech]):
    """Speakers read one at a time, so that memory follows one speaker and not the corpus.

    Phones are read if there are `labels`, and the takes' vectors if there are `embeddings`, from `model`.
    """

    features: Result
    treatment: Treatment
    plans: Sequence[Plan]
    labels: Result | None = None
    model: Pretrained | None = None
    embeddings: Result | None = None
    # So that the passes over a small corpus share one reading of it.
    cache: ChunkCache = field(default_factory=lambda: ChunkCache(2**27))

    def __len__(self) -> int:
        return len(self.plans)

    def of(self, speakers: Integers) -> "Speeches":
        """Those at these places."""
        return replace(self, plans=[self.plans[k] for k in speakers])

    @overload
    def __getitem__(self, index: int) -> Speech: ...
    @overload
    def __getitem__(self, index: slice) -> "Speeches": ...
    def __getitem__(self, index: int | slice) -> "Speech | Speeches":
        if isinstance(index, slice):
            return replace(self, plans=self.plans[index])
        plan = self.plans[index]

        def read(result: Result | None, name: str, nothing: NDArray[Any]) -> NDArray[Any]:
            if result is None or not len(plan.utterances):
                return nothing
            return FrameReader(result, name, self.cache).joined(*plan.utterances.T)

        return Speech(
            read(self.features, "mfcc", np.empty((0, COEFFICIENTS), np.float32)),
            read(self.features, "is_speech", np.empty(0, bool)),
            plan.utterances[:, 1],
            self.features.attrs["sample_rate"],
            self.treatment,
            read(self.labels, "phone", np.empty(0, np.int16)),
            read(self.labels, "phone_onset", np.empty(0, bool)),
            plan.unit,
            plan.unit_spans[:, 0],
            plan.unit_spans[:, 1],
            self._vectors(plan),
            plan.wrong,
        )

    def _vectors(self, plan: Plan) -> Floats:
        if self.model and plan.clips:
            return x_vectors(self.model, plan.clips)
        return vectors_of(self.embeddings, plan.takes, self.cache) if self.embeddings else np.empty((0, 0))
