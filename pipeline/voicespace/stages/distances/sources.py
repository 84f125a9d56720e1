"""The part of a corpus that a metric works from, according to what the metric needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.phones import canonical
from voicespace.engine.checks import known
from voicespace.metrics.base import Need, Settings, Unavailable
from voicespace.metrics.speech import Treatment
from voicespace.stages.shared.frame_cache import FrameCache
from voicespace.stages.shared.parallel import why_not_parallel
from voicespace.stages.shared.pretrained import Pretrained
from voicespace.stages.shared.voices import Plan, Speeches, plans, unit_table
from voicestore.store.results import Result, digest
from voicestore.store.utterances import one_take_each, speaker_keys, stored_clips


@dataclass(frozen=True)
class Pool:
    """All the speakers, and what the user asked of them.

    Attributes:
        utterances: The rows of `utterance_table` that may feed a metric.
        not_speech: The speakers whose takes mostly hold something else.
        treatment: That of every metric's frames, where the options overrule the metrics' own.
        prompts: The only prompts to use; empty for all.
        wrong: The (speaker, unit) pairs that the user wants left out.
        insisted: Whether the user named the metrics, and so overrules a doubt about them.
    """

    features: Result
    labels: Result | None
    speakers: list[str]
    utterances: pd.DataFrame
    not_speech: list[str]
    treatment: Treatment | None
    settings: Settings
    prompts: list[str]
    wrong: list[tuple[str, str]]
    model: Pretrained | None
    insisted: bool
    seed: int
    cache: FrameCache = field(default_factory=FrameCache)
    _sources: dict[Need, "Source"] = field(default_factory=dict)

    def inputs(self, need: Need) -> Mapping[str, Result | None]:
        """The results that a metric with this need depends on."""
        return {"features": self.features} | ({"labels": self.labels} if need in ("units", "phones") else {})

    def source(self, need: Need) -> "Source":
        """Raises `Unavailable` if the corpus cannot meet the need."""
        if need not in self._sources:
            self._sources[need] = _SOURCES[need](Source(self, need, self.utterances, self.settings))
        return self._sources[need]


@dataclass(frozen=True)
class Source:
    """What the metrics with one need are given. `notices` may have `{}` where the metric's name belongs."""

    pool: Pool
    need: Need
    utterances: pd.DataFrame
    settings: Settings
    units: pd.DataFrame | None = None
    notices: Sequence[str] = ()

    @cached_property
    def plans(self) -> list[Plan]:
        return plans(self.pool.speakers, self.utterances, self.units)

    def speeches(self, treatment: Treatment) -> Speeches:
        """Everyone's, in the pool's order."""
        return Speeches(
            self.pool.features,
            self.pool.treatment or treatment,
            self.plans,
            self.pool.labels if self.need == "phones" else None,
            self.pool.model if self.need == "embeddings" else None,
            self.pool.cache,
        )

    @cached_property
    def frames(self) -> Integers:
        """How many frames each speaker has for such a metric."""
        rows, column = (self.utterances, "speech") if self.units is None else (self.units, "frames")
        counts = rows[column] * rows.get("labelled", 1)
        return (
            counts.groupby(rows.speaker.to_numpy()).sum().reindex(self.pool.speakers, fill_value=0).to_numpy()
        )

    @cached_property
    def keys(self) -> list[str]:
        """For each speaker, a hash of all that is theirs and decides their model."""
        content = speaker_keys(self.pool.features, self.pool.inputs(self.need).get("labels"))
        return [
            digest([speaker, content[speaker], plan.utterances[:, 1].tolist(), plan.unit.tolist()])
            for speaker, plan in zip(self.pool.speakers, self.plans, strict=True)
        ]


def _units(source: Source) -> Source:
    pool, notices = source.pool, []
    units = unit_table(pool.utterances, pool.labels, pool.wrong)
    too_long = units.frames > MAX_FRAMES
    limit = (
        f"over the limit of {MAX_FRAMES // FRAME_RATE} s for a DTW unit; mark breath groups, or list segments"
    )
    if too_long.all():
        raise Unavailable(f"every take is {limit}" if len(units) else "no two speakers share a prompt")
    if too_long.any():
        notices.append(f"{{}} leaves out {too_long.sum()} takes that are {limit}.")
    units = units[~too_long.to_numpy()]
    if doubt := why_not_parallel(pool.features, one_take_each(pool.utterances), pool.seed, pool.cache):
        if not pool.insisted:
            raise Unavailable(f"{doubt}. Check --pattern, or insist with --metric {{}}")
        notices.append(f"{{}} may mislead: {doubt}.")
    settings = replace(source.settings, usual_units=int(units.groupby("speaker").size().median()))
    return replace(source, units=units, settings=settings, notices=notices)


def _phones(source: Source) -> Source:
    labels, utterances = source.pool.labels, source.utterances
    if not labels or not np.any(labelled := labels.read("phone_source")[utterances.index] != "none"):
        raise Unavailable("it needs phone labels: ingest with --labels DIR, or for English --align en")
    names = labels.read("phone_name").tolist()
    vowels = {
        vowel: known("--vowel", canonical([*given, *names])[: len(given)], names)
        for vowel, given in source.settings.vowels.items()
    }
    settings = replace(source.settings, phones=names, vowels=vowels)
    return replace(source, utterances=utterances.assign(labelled=labelled), settings=settings)


def _embeddings(source: Source) -> Source:
    if not source.pool.model:
        raise Unavailable("it needs a speaker-verification model: give one with --model")
    spoken = source.utterances[source.utterances.speech > 0]
    return replace(source, utterances=spoken.assign(clip=pd.Series(stored_clips(source.pool.features))))


_SOURCES: dict[Need, Callable[[Source], Source]] = {
    "speech": lambda source: source,
    "units": _units,
    "phones": _phones,
    "embeddings": _embeddings,
}
