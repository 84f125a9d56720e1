"""The part of a corpus that a metric works from, according to what the metric needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from voicespace.acoustics.alignment import LONGEST_GROUP, SHORTEST_GROUP
from voicespace.acoustics.arrays import Integers
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.phones import canonical
from voicespace.data.corpus import Corpus, one_take_each
from voicespace.data.models import Pretrained
from voicespace.data.speech import Speeches, make_plans, unit_table, why_not_parallel
from voicespace.engine.options import known
from voicespace.metrics.base import LONG_PROMPT, Need, Settings, Treatment, Unavailable
from voicestore.store.results import Result, digest


@dataclass(frozen=True)
class MetricInputs:
    """All the speakers, and what the user asked of them.

    Attributes:
        utterances: The rows of `Corpus.takes` that may feed a metric.
        not_speech: The speakers whose takes mostly hold something else.
        left_out: A hash of the takes that another command has ruled out; empty if there are none.
        treatment: That of every metric's frames, where the options overrule the metrics' own.
        prompts: The only prompts to use; empty for all.
        wrong: The (speaker, unit) pairs that the user wants left out.
        insisted: Whether the user named the metrics, and so overrules a doubt about them.
        units: The takes that dtw compares, as `unit_table` gives them.
        notices: For the user. They may have `{}` where the metric's name belongs.
    """

    corpus: Corpus
    labels: Result | None
    speakers: list[str]
    utterances: pd.DataFrame
    not_speech: list[str]
    left_out: str
    treatment: Treatment | None
    settings: Settings
    prompts: list[str]
    wrong: list[tuple[str, str]]
    model: Pretrained | None
    insisted: bool
    seed: int
    need: Need = "speech"
    units: pd.DataFrame | None = None
    notices: Sequence[str] = ()
    _by_need: dict[Need, "MetricInputs"] = field(default_factory=dict)

    @property
    def features(self) -> Result:
        return self.corpus.features

    def results(self, need: Need) -> Mapping[str, Result | None]:
        """The results that a metric with this need depends on."""
        return {"features": self.features} | ({"labels": self.labels} if need in ("units", "phones") else {})

    def meeting(self, need: Need) -> "MetricInputs":
        """The inputs of the metrics with this need. Raises `Unavailable` if the corpus cannot meet it."""
        if need not in self._by_need:
            prepare = {"units": _units, "phones": _phones, "embeddings": _embeddings}.get(need, replace)
            self._by_need[need] = prepare(replace(self, need=need))
        return self._by_need[need]

    @cached_property
    def speeches(self) -> Speeches:
        """Everyone's, in the pool's order."""
        each = dict(zip(self.speakers, make_plans(self.speakers, self.utterances, self.units), strict=True))
        for speaker, unit in self.wrong:
            each[speaker] = each[speaker]._replace(wrong=[*each[speaker].wrong, unit])
        return Speeches(
            self.features,
            "none",
            list(each.values()),
            self.labels if self.need == "phones" else None,
            self.model if self.need == "embeddings" else None,
        )

    @cached_property
    def frames(self) -> Integers:
        """How many frames each speaker has for such a metric."""
        rows, column = (self.utterances, "speech_frames") if self.units is None else (self.units, "frames")
        counts = rows[column] * rows.get("labelled", 1)
        return counts.groupby(rows.speaker.to_numpy()).sum().reindex(self.speakers, fill_value=0).to_numpy()

    @cached_property
    def shuffled(self) -> Integers:
        """The places of the speakers who have frames, in an order that follows the seed and their names."""
        having = np.flatnonzero(self.frames).tolist()
        return np.array(sorted(having, key=lambda k: digest([self.seed, self.speakers[k]])))

    @cached_property
    def keys(self) -> list[int]:
        """For each speaker, a hash of all that is theirs and decides their model."""
        takes = self.utterances[["speaker", "key"]]
        if labels := self.results(self.need).get("labels"):
            takes = takes.assign(labels=labels.read("content_key")[takes.index])
        tables = [
            pd.DataFrame({"speaker": self.speakers}),
            takes.assign(at=takes.groupby("speaker").cumcount()),
        ]
        if self.units is not None:
            tables.append(self.units[["speaker", "unit"]].join(takes.key))
        keys = np.zeros(len(self.speakers), np.uint64)
        for table in tables:
            hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
            np.add.at(keys, pd.Index(self.speakers).get_indexer(pd.Index(table.speaker)), hashes)
        return list(keys.view(np.int64).tolist())


def long_prompts_of(utterances: pd.DataFrame) -> frozenset[str]:
    """The prompts that are cut into breath groups, unless they have some."""
    speech = utterances.groupby("prompt").speech_frames.median()
    return frozenset(speech.index[speech >= LONG_PROMPT])


def _units(inputs: MetricInputs) -> MetricInputs:
    notices = []
    units = unit_table(inputs.utterances, inputs.labels, inputs.wrong)
    if units.empty:
        raise Unavailable("no two speakers share a prompt")
    long_prompts: frozenset[str] = frozenset()
    if not inputs.settings.published:
        long_prompts = long_prompts_of(inputs.utterances.loc[units.index[units.unit == units.prompt]])
    elif (too_long := units.frames.to_numpy() > MAX_FRAMES).any():
        limit = (
            f"over the limit of {MAX_FRAMES // FRAME_RATE} s for a unit under --published; mark breath groups"
        )
        if too_long.all():
            raise Unavailable(f"every take is {limit}")
        notices.append(f"{{}} leaves out {too_long.sum()} takes that are {limit}.")
        units = units[~too_long]
    if doubt := why_not_parallel(inputs.features, one_take_each(inputs.utterances), inputs.seed):
        if not inputs.insisted:
            raise Unavailable(f"{doubt}. Check --pattern, or insist with --metric {{}}")
        notices.append(f"{{}} may mislead: {doubt}.")
    counts = (2 * units.frames // (SHORTEST_GROUP + LONGEST_GROUP)).where(units.unit.isin(long_prompts), 1)
    usual = int(counts.groupby(units.speaker.to_numpy()).sum().median())
    settings = replace(inputs.settings, usual_units=usual, long_prompts=long_prompts)
    return replace(inputs, units=units, settings=settings, notices=notices)


def _phones(inputs: MetricInputs) -> MetricInputs:
    labels, utterances = inputs.labels, inputs.utterances
    if not labels or not np.any(labelled := labels.read("phone_source")[utterances.index] != "none"):
        raise Unavailable("it needs phone labels: ingest with --labels DIR, or for English --align en")
    names = labels.read("phone_name").tolist()
    vowels = {
        vowel: known("--vowel", canonical([*given, *names])[: len(given)], names)
        for vowel, given in inputs.settings.vowels.items()
    }
    settings = replace(inputs.settings, phones=names, vowels=vowels)
    return replace(inputs, utterances=utterances.assign(labelled=labelled), settings=settings)


def _embeddings(inputs: MetricInputs) -> MetricInputs:
    if not inputs.model:
        raise Unavailable("it needs a speaker-verification model: give one with --model")
    return replace(inputs, utterances=inputs.utterances[inputs.utterances.speech_frames > 0])
