"""The result `inspection`: the evidence on each take. It is gathered once, and kept as the corpus grows."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.acoustics.speech import speech_span
from voicespace.acoustics.templates import STEP, Outline, fit_template
from voicespace.checking import readings, tuning
from voicespace.checking.readings import Echo, Reading
from voicespace.checking.sounds import SoundFaults, examine
from voicespace.engine.batching import batches
from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicespace.identity.tuned import FEWEST_FRAMES
from voicespace.stages.shared.recordings import read_again, read_clips
from voicestore.files import locate
from voicestore.inputs.audio import BadAudio, Raw
from voicestore.store import schema
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result, quick_digest
from voicestore.store.utterances import CLIP, clips_of, column, files_of, raw_of
from voicestore.store.watching import system_names
from voicestore.store.workspace import Workspace

_VERSION = 2
# The mean cepstrum of the speech, without its level.
TIMBRE = [f"c{order}" for order in range(1, COEFFICIENTS)]
# `before` and `after` count the frames before the speech, and after it.
_OWN = [*SoundFaults._fields, *Echo._fields, "before", "after", *TIMBRE]
_CLUES = [*_OWN, *Reading._fields]
# The prompts with most readers are tried on every doubtful take, beside those of its own task.
_COMMON_RIVALS = 500


class Template(NamedTuple):
    frames: Floats
    # The content keys of the takes that it is the mean of.
    takes: list[str]


def inspect(workspace: Workspace, features: Result, takes: pd.DataFrame) -> Result:
    """`takes` has a row for each of `features`, as `takes_to_check` gives them."""
    inputs = {"features": features, "measures": workspace.require("measures")}
    return build(workspace, Recipe("inspection", _VERSION, {}, inputs), partial(_inspect, features, takes))


def evidence_of(inspection: Result) -> pd.DataFrame:
    evidence = pd.DataFrame(inspection.read("evidence"), columns=inspection.read("clue"))
    return evidence.assign(rival=column(inspection, "rival"))


def _tasks(takes: pd.DataFrame) -> list[pd.DataFrame]:
    return batches(takes, 2**18, least=2**14, work=takes.frames, together=files_of(takes.path))


def _inspect(features: Result, takes: pd.DataFrame, job: Job) -> xr.Dataset:
    evidence = pd.DataFrame(np.nan, takes.index, _CLUES, np.float32)
    rival = np.full(len(takes), "", object)
    is_old, is_read = np.zeros((2, len(takes)), bool)
    old_templates: dict[str, Template] = {}
    if earlier := earlier_result(job):
        # Copies share a key, so each is matched with the one of the same words first.
        keys, words = column(earlier, "content_key"), column(earlier, "words")
        same, before = _places(keys + words, takes.key + takes.words), _places(keys, takes.key)
        is_old, is_read, before = before >= 0, same >= 0, np.where(same >= 0, same, before)
        evidence.loc[is_old] = earlier.read("evidence")[before[is_old]]
        rival[is_read] = earlier.read("rival")[same[is_read]]
        old_templates = _templates_of(earlier)

    tasks = _tasks(takes[~is_old])
    columns = [*CLIP, "rate", "level", "noise", "first_frame", "frames", "speech_frames"]
    calls = [partial(_examine, features, raw_of(features), batch[columns]) for batch in tasks]
    needs = [locate(name) for batch in tasks[:1] for name in system_names(batch.path.iloc[:1])]
    for batch, part in zip(tasks, job.parts("listening", calls, needs=needs), strict=True):
        evidence.loc[batch.index, _OWN] = part.load()["evidence"]

    spoken = takes[takes.speech_frames >= FEWEST_FRAMES]
    templates = _templates(job, features, spoken, old_templates)
    unchanged = [words for words, each in templates.items() if each is old_templates.get(words)]
    is_read &= takes.words.isin(unchanged).to_numpy()
    evidence.loc[~is_read, list(Reading._fields)], rival[~is_read] = np.nan, ""
    tasks, common = _tasks(spoken[~is_read[spoken.index] & spoken.words.isin(templates)]), list(templates)
    sent = [{w: templates[w] for w in (*common[:_COMMON_RIVALS], *batch.words)} for batch in tasks]
    columns = ["key", "words", "first_frame", "frames"]
    calls = [partial(_read, features, batch[columns], own) for batch, own in zip(tasks, sent, strict=True)]
    for batch, part in zip(tasks, job.parts("comparing", calls), strict=True):
        evidence.loc[batch.index, list(Reading._fields)], rival[batch.index] = part.load().values()

    frames = [each.frames for each in templates.values()]
    return schema.dataset(
        "inspection",
        content_key=takes.key,
        words=takes.words,
        evidence=evidence,
        clue=_CLUES,
        rival=rival,
        template_words=list(templates),
        template_takes=[" ".join(each.takes) for each in templates.values()],
        template_count=list(map(len, frames)),
        template_frames=np.concatenate(frames) if frames else np.empty((0, 1)),
    )


def _places(known: pd.Series, wanted: pd.Series) -> Any:
    """Where each of `wanted` first is among the `known`, or -1."""
    known = known.drop_duplicates()
    return np.append(known.index, -1)[pd.Index(known).get_indexer(pd.Index(wanted))]


def _templates_of(inspection: Result) -> dict[str, Template]:
    frames = np.split(inspection.read("template_frames"), np.cumsum(inspection.read("template_count")))
    each = zip(inspection.read("template_words"), frames, inspection.read("template_takes"), strict=False)
    return {words: Template(own, takes.split()) for words, own, takes in each}


def _templates(
    job: Job, features: Result, takes: pd.DataFrame, old: Mapping[str, Template]
) -> dict[str, Template]:
    """One for all words with enough readers, the most read first.

    An earlier one stays until half as many readers again could be in it, or half of its own have gone.
    """
    takes = takes[(takes.words != "") & (takes.speech_frames <= STEP * readings.MOST_FRAMES)]
    readers = takes.groupby("words").speaker.nunique().sort_values(ascending=False, kind="stable")
    readers = readers[readers >= tuning.FEWEST_READERS]
    takes = takes[takes.words.isin(readers.index)]
    # The same speakers serve every prompt, so that few chunks are read.
    rank = takes.speaker.map({speaker: quick_digest(speaker) for speaker in takes.speaker.unique()})
    takes = takes.assign(rank=rank, doubted=takes.flag != "").sort_values(["doubted", "rank", "key"])
    present = set(takes.key + takes.words) if old else set()
    kept = {
        words: each
        for words, each in old.items()
        if words in readers
        and 1.5 * len(each.takes) > min(readers[words], tuning.MOST_READERS)
        and 2 * sum(key + words in present for key in each.takes) > len(each.takes)
    }
    chosen = takes[~takes.words.isin(kept)].drop_duplicates(["words", "speaker"])
    chosen = chosen.groupby("words").head(tuning.MOST_READERS).sort_index()
    by_words = chosen[["key", "words", "first_frame", "frames"]].sort_values("words", kind="stable")
    tasks = batches(by_words, 2**16, work=by_words.frames, together=by_words.words)
    parts = job.parts("templates", [partial(_fit, features, batch) for batch in tasks])
    for batch, part in zip(tasks, parts, strict=True):
        for (words, own), frames in zip(batch.groupby("words"), part.load().values(), strict=True):
            kept[str(words)] = Template(frames, own.key.tolist())
    return {words: kept[words] for words in readers.index}


def _outlines(features: Result, takes: pd.DataFrame) -> list[Outline]:
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    spans = zip(takes.first_frame, takes.frames, strict=True)
    return [Outline.of(mfcc(*span), is_speech(*span)) for span in spans]


def _fit(features: Result, takes: pd.DataFrame) -> Arrays:
    outlines, groups = _outlines(features, takes), sorted(takes.groupby("words").indices.items())
    return {str(k): fit_template([outlines[row] for row in rows]) for k, (_, rows) in enumerate(groups)}


def _read(features: Result, takes: pd.DataFrame, templates: Mapping[str, Template]) -> Arrays:
    names, found, rivals = list(templates), [], []
    others = [readings.directions(each.frames) for each in templates.values()]
    for key, words, outline in zip(takes.key, takes.words, _outlines(features, takes), strict=True):
        (frames, members), own = templates[words], names.index(words)
        frames = readings.without(outline, frames, len(members)) if key in members else frames
        too_long = len(outline.frames) > readings.MOST_FRAMES
        tried = [*others[:own], others[own][:0], *others[own + 1 :]]
        found.append(Reading() if too_long else readings.read_against(outline, frames, tried))
        rivals.append("" if np.isnan(found[-1].rival) else names[int(found[-1].rival)])
    return {"evidence": np.array(found, np.float32), "rival": np.array(rivals)}


def _examine(features: Result, raw: Raw | None, takes: pd.DataFrame) -> Arrays:
    """What needs no other take. The audio is read at its own rate, since a cut band may lie above 8 kHz."""
    sounds, levels = [SoundFaults()] * len(takes), takes[["level", "noise"]].to_numpy()
    for rate in takes.rate.unique().tolist():
        rows = np.flatnonzero(takes.rate == rate)
        clips = clips_of(takes.iloc[rows], raw)
        for k, recording in read_clips(clips, rate):
            samples = read_again(clips[k], rate) if isinstance(recording, BadAudio) else recording.samples
            sounds[rows[k]] = examine(samples, rate, *levels[rows[k]])
    evidence = np.full((len(takes), len(_OWN)), np.nan)
    evidence[:, : len(SoundFaults._fields)] = sounds
    mfcc, is_speech = FrameReader(features, "mfcc"), FrameReader(features, "is_speech")
    for k, (first, count, speech) in enumerate(takes[["first_frame", "frames", "speech_frames"]].to_numpy()):
        if speech >= FEWEST_FRAMES:
            frames, spoken = mfcc(first, count), is_speech(first, count)
            span = speech_span(spoken)
            echo, timbre = readings.find_echo(Outline.of(frames, spoken)), frames[spoken, 1:].mean(axis=0)
            evidence[k] = [*sounds[k], *echo, span.start, count - span.stop, *timbre]
    return {"evidence": evidence.astype(np.float32)}
