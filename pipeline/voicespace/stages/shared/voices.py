"""Where each speaker's frames and DTW units lie, and reading them on a worker."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, overload

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers, starts_of
from voicespace.acoustics.audit import NOT_SPEECH
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.metrics.base import Voice
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result
from voicestore.store.utterances import one_take_each, utterance_table

_NEARLY_ALL = 0.8


class Plan(NamedTuple):
    """One speaker's utterances as rows of (start, frames), and units as rows of (unit, start, frames)."""

    utterances: Integers
    units: Integers


def is_not_speech(utterances: pd.DataFrame) -> "pd.Series[bool]":
    """For each row of `utterance_table`, whether the audit found a tone, a buzz or noise in it."""
    return utterances.flag.str.startswith(NOT_SPEECH)


def not_speech_speakers(features: Result) -> list[str]:
    """The speakers with no speech, or with something else in most of their takes.

    Where that is nearly everyone, as in a corpus of sustained vowels, nobody is listed.
    """
    utterances = utterance_table(features)
    takes = utterances.assign(other=is_not_speech(utterances)).groupby("speaker")
    doubted = (takes.other.mean() > 0.5) | (takes.speech.sum() == 0)
    return [] if doubted.mean() > _NEARLY_ALL else list(doubted.index[doubted])


def unit_table(
    utterances: pd.DataFrame, labels: Result | None, wrong: Collection[tuple[str, str]]
) -> pd.DataFrame:
    """The units that two speakers or more have: breath groups where a take has them, else whole prompts."""
    takes = one_take_each(utterances)
    units = takes[["speaker", "prompt", "start", "frames"]].assign(unit=takes.prompt)
    if labels:
        groups = pd.DataFrame(
            {
                column: labels.read(f"group_{name}")
                for column, name in [("unit", "name"), ("start", "start"), ("frames", "count")]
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
    return units[units.duplicated("unit", keep=False)].sort_values("start")


def plans(speakers: Sequence[str], utterances: pd.DataFrame, units: pd.DataFrame | None = None) -> list[Plan]:
    """Units are numbered in the order of their names."""
    spans, own_spans = utterances[["start", "frames"]].to_numpy(), utterances.groupby("speaker").indices
    rows, own_rows = np.empty((0, 3), np.int64), {}
    if units is not None:
        rows = np.column_stack([pd.factorize(units.unit, sort=True)[0], units.start, units.frames])
        own_rows = units.groupby("speaker").indices
    return [Plan(spans[own_spans.get(speaker, [])], rows[own_rows.get(speaker, [])]) for speaker in speakers]


@dataclass(frozen=True)
class Voices(Sequence[Voice]):
    """Speakers read one at a time, so that memory follows one speaker and not the corpus."""

    features: Result
    labels: Result | None
    subtract_mean: bool
    plans: Sequence[Plan]

    def __len__(self) -> int:
        return len(self.plans)

    @overload
    def __getitem__(self, index: int) -> Voice: ...
    @overload
    def __getitem__(self, index: slice) -> "Voices": ...
    def __getitem__(self, index: int | slice) -> "Voice | Voices":
        if isinstance(index, slice):
            return Voices(self.features, self.labels, self.subtract_mean, self.plans[index])
        plan = self.plans[index]
        starts, counts = plan.utterances.T

        def read(name: str, nothing: np.ndarray) -> np.ndarray:
            if name not in self._readers or not len(starts):
                return nothing
            return np.concatenate(self._readers[name].each(starts, counts))

        frames = read("mfcc", np.empty((0, COEFFICIENTS), np.float32))[:, 1:]
        is_speech = read("is_speech", np.empty(0, bool))
        if self.subtract_mean and is_speech.any():
            frames = frames - frames[is_speech].mean(axis=0, dtype=np.float64).astype(np.float32)
        unit, unit_start, unit_count = plan.units.T
        holder = starts.searchsorted(unit_start, side="right") - 1
        return Voice(
            np.ascontiguousarray(frames),
            is_speech,
            read("phone", np.full(len(frames), -1)),
            read("phone_onset", np.zeros(len(frames), bool)),
            unit,
            unit_start - starts[holder] + starts_of(counts)[holder],
            unit_count,
        )

    @cached_property
    def _readers(self) -> dict[str, FrameReader]:
        sources = {
            "mfcc": self.features,
            "is_speech": self.features,
            "phone": self.labels,
            "phone_onset": self.labels,
        }
        return {name: FrameReader(source, name) for name, source in sources.items() if source}
