"""Measure each take for `check`, and transcribe those that have no other readers. The work is stored."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace import checking
from voicespace.acoustics.alignment import STEP, Outline, fit_template
from voicespace.acoustics.arrays import Arrays, Floats
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.acoustics.speech import speech_span
from voicespace.checking import AMPLE_SUPPORT, Echo, Reading, SoundFaults, examine
from voicespace.data.audio import read_again, read_clips
from voicespace.data.corpus import Corpus
from voicespace.data.models import (
    Pretrained,
    model_language,
    spoken_language,
    text_support,
    track_model,
    transcribe,
)
from voicespace.data.retakes import script_lines
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, batches, build, earlier_result
from voicespace.identity.tuning import FEWEST_FRAMES
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs.audio import BadAudio, Clip, Raw
from voicestore.inputs.sentences import STRUCK
from voicestore.store import schema
from voicestore.store.results import Result, quick_digest
from voicestore.store.utterances import CLIP, FrameReader, clips_of, column, files_of, raw_of, table_digest
from voicestore.store.watching import system_names
from voicestore.store.workspace import Workspace

_STORED = {
    "stored": "audio_path",
    "rate": "audio_rate",
    "at_peak": "share_at_peak",
}


def takes_to_check(corpus: Corpus, measures: Result) -> pd.DataFrame:
    """Return `corpus.takes` with the further columns that `check` needs."""
    takes = corpus.takes.assign(
        arrival=corpus.workspace.subjects().history.arrival,
        is_struck=corpus.own_columns.get(STRUCK, "") == "yes",
        language=corpus.languages,
        key=corpus.content_keys,
        fingerprint=corpus.fingerprints,
        **{name: column(corpus.features, stored) for name, stored in _STORED.items()},
        **{name: column(measures, name) for name in ("level", "snr", "bandwidth")},
    )
    return takes.join(script_lines(takes)).assign(noise=takes.level - takes.snr)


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
    takes = takes[(takes.words != "") & (takes.speech_frames <= STEP * checking.MOST_FRAMES)]
    readers = takes.groupby("words").speaker.nunique().sort_values(ascending=False, kind="stable")
    readers = readers[readers >= checking.FEWEST_READERS]
    takes = takes[takes.words.isin(readers.index)]
    # The same speakers serve every prompt, so that few chunks are read.
    rank = takes.speaker.map({speaker: quick_digest(speaker) for speaker in takes.speaker.unique()})
    takes = takes.assign(rank=rank, doubted=takes.flag != "").sort_values(["doubted", "rank", "key"])
    present = set(takes.key + takes.words) if old else set()
    kept = {
        words: each
        for words, each in old.items()
        if words in readers
        and 1.5 * len(each.takes) > min(readers[words], checking.MOST_READERS)
        and 2 * sum(key + words in present for key in each.takes) > len(each.takes)
    }
    chosen = takes[~takes.words.isin(kept)].drop_duplicates(["words", "speaker"])
    chosen = chosen.groupby("words").head(checking.MOST_READERS).sort_index()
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
    others = [checking.directions(each.frames) for each in templates.values()]
    for key, words, outline in zip(takes.key, takes.words, _outlines(features, takes), strict=True):
        (frames, members), own = templates[words], names.index(words)
        frames = checking.without(outline, frames, len(members)) if key in members else frames
        too_long = len(outline.frames) > checking.MOST_FRAMES
        tried = [*others[:own], others[own][:0], *others[own + 1 :]]
        found.append(Reading() if too_long else checking.read_against(outline, frames, tried))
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
            echo, timbre = checking.find_echo(Outline.of(frames, spoken)), frames[spoken, 1:].mean(axis=0)
            evidence[k] = [*sounds[k], *echo, span.start, count - span.stop, *timbre]
    return {"evidence": evidence.astype(np.float32)}


# The number of takes that vote on the language, and of characters that are kept of a transcript.
_VOTERS, _SHOWN = 9, 120
_VARIABLES = ("heard", "support", "language")


def hear(
    workspace: Workspace, features: Result, takes: pd.DataFrame, model: Pretrained, language: str | None
) -> Result:
    """Return the `transcripts` of these takes, each in its own language.

    Args:
        language: For the takes that have none. By default it is the one used last, or else it is guessed.
    """
    takes = takes.assign(pair=_pairs(takes)).drop_duplicates("pair")
    rate, raw = features.attrs["sample_rate"], raw_of(features)
    last, is_guessed = workspace.pointed("transcripts"), False
    if language and model_language(model, language) is None:
        raise InputError(f"{model.name} does not know the language {language}. Give another --recogniser.")
    if not language and last and last.attrs["options"]["model"] == model.weights:
        language = last.attrs["options"]["language"]
        is_guessed = last.attrs["options"].get("is_guessed", False)
    if not language and len(unknown := takes[takes.language == ""]):
        voters = clips_of(unknown.iloc[:: len(unknown) // _VOTERS + 1], raw)
        language = cluster.run("finding the language", [partial(_guess_language, model, voters, rate)])[0]
        is_guessed = True
    how = {"model": model.weights, "language": language or ""}

    def compute(job: Job) -> xr.Dataset:
        found = [pd.DataFrame(dict.fromkeys(_VARIABLES, ()))]
        if (earlier := earlier_result(job)) and how.items() <= earlier.attrs["options"].items():
            found = [_table(earlier)]
        new = takes[~takes.pair.isin(found[0].index)].replace({"language": {"": how["language"]}})
        tasks = batches(new, 60, work=new.duration, together=files_of(new.path))
        calls = [partial(_hear, model, clips_of(t, raw), t[["text", "language"]], rate) for t in tasks]
        for batch, part in zip(tasks, job.parts("recognising", calls), strict=True):
            found.append(pd.DataFrame(part.load(), pd.Index(batch.pair)))
        table = pd.concat(found).reindex(takes.pair)
        dataset = schema.dataset("transcripts", pair=takes.pair, **{name: table[name] for name in _VARIABLES})
        return dataset.assign_attrs(model=model.name)

    options = how | {"takes": table_digest(takes[["pair"]]), "is_guessed": is_guessed}
    return build(workspace, Recipe("transcripts", 2, options, watched=track_model(model)), compute)


def heard_in(takes: pd.DataFrame, transcripts: Result | None) -> pd.DataFrame:
    """Return each take's `support` for its text, what was `heard` where that is weak, and the language."""
    if transcripts is None:
        return pd.DataFrame({"heard": "", "support": np.nan}, takes.index)
    table = _table(transcripts).reindex(_pairs(takes)).set_axis(takes.index)
    return table.rename(columns={"language": "recognised_as"})


def describe_languages(takes: pd.DataFrame, transcripts: Result | None) -> str:
    """Say which languages the recogniser used for takes that have the columns of `heard_in`."""
    if transcripts is None:
        return ""
    used = takes.recognised_as[takes.recognised_as.fillna("") != ""]
    sentences = [f"The recogniser used these languages: {_counted(used)}."] if len(used) else []
    if transcripts.attrs["options"]["is_guessed"] and len(guessed := used[takes.language == ""]):
        sentences.append(
            f"It guessed {guessed.iloc[0]} for the {len(guessed):,} takes that have no language. "
            "If that is wrong, give --language, or ingest a `language` column."
        )
    if len(
        lacking := takes.language[(takes.recognised_as == "") & takes.support.isna() & (takes.language != "")]
    ):
        sentences.append(f"It cannot check these languages: {_counted(lacking)}.")
    return " ".join(sentences)


def _counted(languages: pd.Series) -> str:
    return ", ".join(f"{code} ({count:,} takes)" for code, count in languages.value_counts().items())


def _pairs(takes: pd.DataFrame) -> pd.Series:
    return takes.key + " " + takes.language + " " + takes.words


def _table(transcripts: Result) -> pd.DataFrame:
    columns = {name: transcripts.read(name) for name in _VARIABLES}
    return pd.DataFrame(columns, pd.Index(transcripts.read("pair"), dtype="str"))


def _guess_language(model: Pretrained, clips: Sequence[Clip], rate: int) -> str:
    """Return the language that is detected in most of the clips, or "" if the model takes no language."""
    if model_language(model, "") == "":
        return ""
    return mode(spoken_language(model, read_again(clip, rate), rate) for clip in clips)


def _hear(model: Pretrained, clips: Sequence[Clip], takes: pd.DataFrame, rate: int) -> Arrays:
    """Score each take's `text` in its `language`. Only a take with weak support is also transcribed."""
    rows = []
    for clip, text, language in zip(clips, takes.text, takes.language, strict=True):
        if (code := model_language(model, language)) is None:
            rows.append(("", np.nan, ""))
            continue
        samples = read_again(clip, rate)
        score = text_support(model, samples, rate, text, code)
        heard = transcribe(model, samples, rate, code) if score < AMPLE_SUPPORT else ""
        rows.append((heard[:_SHOWN], score, code))
    return dict(zip(_VARIABLES, map(np.array, zip(*rows, strict=True)), strict=True))
