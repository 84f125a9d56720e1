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
    """The speakers, takes and settings from which a metric is computed.

    Attributes:
        utterances: The rows of `Corpus.takes` that a metric may use.
        not_speech: The speakers whose takes are mostly not speech.
        left_out: A hash of the takes that another command has ruled out; empty if there are none.
        treatment: The feature normalisation for every metric, if the options override the metrics' defaults.
        prompts: The only prompts to use; empty for all.
        wrong: The (speaker, unit) pairs that the user wants left out.
        insisted: Whether the user named the metrics. A metric that may mislead then only gives a warning.
        units: The takes that dtw compares, as `unit_table` returns them.
        notices: Warnings for the user. `{}` in one stands for the metric's name.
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
        """The corpus's `features` result."""
        return self.corpus.features

    def results(self, need: Need) -> Mapping[str, Result | None]:
        """Return the stored results that a metric with this need depends on, by name.

        These are `features`, and for units or phones also `labels`, which is None if the corpus has none.
        """
        return {"features": self.features} | ({"labels": self.labels} if need in ("units", "phones") else {})

    def prepare(self, need: Need) -> "MetricInputs":
        """Return these inputs prepared for metrics that need speech, units, phones or embeddings.

        Each need is prepared once, and then cached. These inputs are not changed.

        Raises:
            Unavailable: The corpus does not have what is needed.
        """
        if need not in self._by_need:
            preparer = {
                "units": _prepare_units,
                "phones": _prepare_phones,
                "embeddings": _prepare_embeddings,
            }.get(need, replace)
            self._by_need[need] = preparer(replace(self, need=need))
        return self._by_need[need]

    @cached_property
    def speeches(self) -> Speeches:
        """A reader of every speaker's frames, in the order of `speakers`.

        The frames are not normalised, and the `wrong` units are marked. Labels are attached only for phones,
        and the speaker model only for embeddings.
        """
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
        """The number of frames that each speaker has for a metric with this need.

        That is the frames of their units if there are `units`, and otherwise their speech frames. For phones,
        only labelled takes count.
        """
        rows, column = (self.utterances, "speech_frames") if self.units is None else (self.units, "frames")
        counts = rows[column] * rows.get("labelled", 1)
        return counts.groupby(rows.speaker.to_numpy()).sum().reindex(self.speakers, fill_value=0).to_numpy()

    @cached_property
    def shuffled(self) -> Integers:
        """The indices of the speakers who have frames, in a random order set by the seed and their ids."""
        having = np.flatnonzero(self.frames).tolist()
        return np.array(sorted(having, key=lambda k: digest([self.seed, self.speakers[k]])))

    @cached_property
    def keys(self) -> list[int]:
        """For each speaker, a hash of their takes, labels and units, which determine their model."""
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
    """Return the prompts that are long enough to be cut into breath groups, by median speech length.

    The median over a prompt's takes must be at least `LONG_PROMPT` frames of speech.
    """
    speech = utterances.groupby("prompt").speech_frames.median()
    return frozenset(speech.index[speech >= LONG_PROMPT])


def _prepare_units(inputs: MetricInputs) -> MetricInputs:
    """Return the inputs with the table of shared prompts and breath groups that dtw compares.

    Only --published limits a unit's length, to `MAX_FRAMES`, and longer takes are left out with a warning. If
    the user named the metrics, differing words give a warning instead of an error. The settings gain
    `usual_units` and `long_prompts`.

    Raises:
        Unavailable: No prompt is shared, every take is too long, or a prompt's takes differ in their words.
    """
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
    if reason := why_not_parallel(inputs.features, one_take_each(inputs.utterances), inputs.seed):
        if not inputs.insisted:
            raise Unavailable(f"{reason}. Check --pattern, or insist with --metric {{}}")
        notices.append(f"{{}} may mislead: {reason}.")
    counts = (2 * units.frames // (SHORTEST_GROUP + LONGEST_GROUP)).where(units.unit.isin(long_prompts), 1)
    usual = int(counts.groupby(units.speaker.to_numpy()).sum().median())
    settings = replace(inputs.settings, usual_units=usual, long_prompts=long_prompts)
    return replace(inputs, units=units, settings=settings, notices=notices)


def _prepare_phones(inputs: MetricInputs) -> MetricInputs:
    """Return the inputs with the phone names, the vowels, and a mark on each take that has labels.

    The mark is the column `labelled`. A --vowel phone that is not among the labels' phones is an
    `InputError`.

    Raises:
        Unavailable: No take has phone labels.
    """
    labels = inputs.labels
    utterances = inputs.utterances
    if not labels or not np.any(labelled := labels.read("phone_source")[utterances.index] != "none"):
        raise Unavailable("it needs phone labels: ingest with --labels DIR, or for English --align en")
    names = labels.read("phone_name").tolist()
    vowels = {
        vowel: known("--vowel", canonical([*given, *names])[: len(given)], names)
        for vowel, given in inputs.settings.vowels.items()
    }
    settings = replace(inputs.settings, phones=names, vowels=vowels)
    return replace(inputs, utterances=utterances.assign(labelled=labelled), settings=settings)


def _prepare_embeddings(inputs: MetricInputs) -> MetricInputs:
    """Return the inputs with only the takes that have speech. Raise `Unavailable` if there is no model."""
    if not inputs.model:
        raise Unavailable("it needs a speaker-verification model: give one with --model")
    return replace(inputs, utterances=inputs.utterances[inputs.utterances.speech_frames > 0])
