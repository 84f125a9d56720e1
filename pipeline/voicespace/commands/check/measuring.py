"""Measure each take for `check`, and run a recogniser on it.

Both results are stored, so that only new takes are processed.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace import checking
from voicespace.acoustics.alignment import STEP, DownsampledTake
from voicespace.acoustics.arrays import Arrays, Floats
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.acoustics.speech import speech_span
from voicespace.checking import AMPLE_SUPPORT, Echo, Reading, SoundFaults, examine
from voicespace.data.audio import read_again, read_all_again
from voicespace.data.corpus import Corpus
from voicespace.data.models import (
    Pretrained,
    TextFit,
    fit_text,
    model_language,
    spoken_language,
    track_model,
    transcribe,
)
from voicespace.data.retakes import script_lines
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, batches, build, earlier_result
from voicespace.identity.tuning import FEWEST_FRAMES
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs.audio import Clip, Raw
from voicestore.inputs.sentences import STRUCK
from voicestore.store import schema
from voicestore.store.results import Result, quick_digest
from voicestore.store.utterances import CLIP, FrameReader, clips_of, column, files_of, raw_of, table_digest
from voicestore.store.watching import system_names
from voicestore.store.workspace import Workspace

# The columns that are read from `features`, with their names there.
_FEATURE_COLUMNS = {
    "stored": "audio_path",
    "rate": "audio_rate",
    "at_peak": "share_at_peak",
}


def takes_to_check(corpus: Corpus, measures: Result) -> pd.DataFrame:
    """Return `corpus.takes` with the further columns that `check` needs.

    These are `arrival`, `is_struck`, `language`, `key`, `fingerprint`, the stored path, sample rate and share
    at peak, `level`, `snr`, `bandwidth`, `noise` (level minus SNR), and the columns of `script_lines`.
    """
    takes = corpus.takes.assign(
        arrival=corpus.workspace.subjects().history.arrival,
        is_struck=corpus.own_columns.get(STRUCK, "") == "yes",
        language=corpus.languages,
        key=corpus.content_keys,
        fingerprint=corpus.fingerprints,
        **{name: column(corpus.features, stored) for name, stored in _FEATURE_COLUMNS.items()},
        **{name: column(measures, name) for name in ("level", "snr", "bandwidth")},
    )
    return takes.join(script_lines(takes)).assign(noise=takes.level - takes.snr)


_VERSION = 5
# The mean cepstrum of the speech, without its level.
TIMBRE = [f"c{order}" for order in range(1, COEFFICIENTS)]
# `before` and `after` count the frames before the speech, and after it.
_SINGLE_TAKE_MEASURES = [*SoundFaults._fields, *Echo._fields, "before", "after", *TIMBRE, "decay", "rise"]
_MEASURES = [*_SINGLE_TAKE_MEASURES, *Reading._fields]
# A suspect take is compared with this many of the most read prompts, and with the prompts of its own task.
_COMMON_RIVALS = 500


class Template(NamedTuple):
    """The average reading of one text, which each take of that text is compared with."""

    frames: Floats
    # The content keys of the takes that it is the mean of.
    takes: list[str]


def inspect_takes(workspace: Workspace, features: Result, takes: pd.DataFrame) -> Result:
    """Return the `inspection` result: each take's sound measurements and its match with its template.

    `takes` has a row for each take of `features`, as `takes_to_check` returns them.

    The result is computed and stored unless the workspace has it. The `measures` result must exist.
    """
    inputs = {"features": features, "measures": workspace.require("measures")}
    return build(
        workspace, Recipe("inspection", _VERSION, {}, inputs), partial(_compute_inspection, features, takes)
    )


def read_measurements(inspection: Result) -> pd.DataFrame:
    """Return an `inspection` as a table, with a row for each take and a column for each measurement.

    The column `rival` names the other text that the take matches best.
    """
    values = pd.DataFrame(inspection.read("evidence"), columns=inspection.read("clue"))
    return values.assign(rival=column(inspection, "rival"))


def _batch_takes(takes: pd.DataFrame) -> list[pd.DataFrame]:
    """Divide takes into batches by their number of frames, keeping the takes of one file together."""
    return batches(takes, 2**18, least=2**14, work=takes.frames, together=files_of(takes.path))


def _compute_inspection(features: Result, takes: pd.DataFrame, job: Job) -> xr.Dataset:
    """Compute the `inspection` dataset: measure the sound, fit templates, and compare takes with them.

    An earlier result's values are reused for unchanged takes and templates.

    A take is compared only if it has `FEWEST_FRAMES` of speech and its text has a template. Otherwise its
    `Reading` measurements are NaN and its `rival` is "".
    """
    values = pd.DataFrame(np.nan, takes.index, _MEASURES, np.float32)
    rival = np.full(len(takes), "", object)
    is_old, is_read = np.zeros((2, len(takes)), bool)
    old_templates: dict[str, Template] = {}
    if earlier := earlier_result(job):
        # Copies share a key, so each is matched with the one of the same words first.
        keys = column(earlier, "content_key")
        words = column(earlier, "words")
        same = _first_indices(keys + words, takes.key + takes.words)
        before = _first_indices(keys, takes.key)
        is_old = before >= 0
        is_read = same >= 0
        before = np.where(same >= 0, same, before)
        values.loc[is_old] = earlier.read("evidence")[before[is_old]]
        rival[is_read] = earlier.read("rival")[same[is_read]]
        old_templates = _read_templates(earlier)

    tasks = _batch_takes(takes[~is_old])
    columns = [*CLIP, "rate", "level", "noise", "first_frame", "frames", "speech_frames"]
    calls = [partial(_examine, features, raw_of(features), batch[columns]) for batch in tasks]
    needs = [locate(name) for batch in tasks[:1] for name in system_names(batch.path.iloc[:1])]
    for batch, part in zip(tasks, job.parts("examining", calls, needs=needs), strict=True):
        values.loc[batch.index, _SINGLE_TAKE_MEASURES] = part.load()["evidence"]

    spoken = takes[takes.speech_frames >= FEWEST_FRAMES]
    templates = _update_templates(job, features, spoken, old_templates)
    unchanged = [words for words, each in templates.items() if each is old_templates.get(words)]
    is_read &= takes.words.isin(unchanged).to_numpy()
    values.loc[~is_read, list(Reading._fields)] = np.nan
    rival[~is_read] = ""
    tasks = _batch_takes(spoken[~is_read[spoken.index] & spoken.words.isin(templates)])
    common = list(templates)
    sent = [{w: templates[w] for w in (*common[:_COMMON_RIVALS], *batch.words)} for batch in tasks]
    columns = ["key", "words", "first_frame", "frames"]
    calls = [
        partial(_compare_with_templates, features, batch[columns], own)
        for batch, own in zip(tasks, sent, strict=True)
    ]
    for batch, part in zip(tasks, job.parts("comparing", calls), strict=True):
        values.loc[batch.index, list(Reading._fields)], rival[batch.index] = part.load().values()

    frames = [each.frames for each in templates.values()]
    return schema.dataset(
        "inspection",
        content_key=takes.key,
        words=takes.words,
        evidence=values,
        clue=_MEASURES,
        rival=rival,
        template_words=list(templates),
        template_takes=[" ".join(each.takes) for each in templates.values()],
        template_count=list(map(len, frames)),
        template_frames=np.concatenate(frames) if frames else np.empty((0, 1)),
    )


def _first_indices(known: pd.Series, wanted: pd.Series) -> Any:
    """Return the index of the first occurrence of each `wanted` value in `known`, or -1."""
    known = known.drop_duplicates()
    return np.append(known.index, -1)[pd.Index(known).get_indexer(pd.Index(wanted))]


def _read_templates(inspection: Result) -> dict[str, Template]:
    """Return the templates that an `inspection` result stores, keyed by their words."""
    frames = np.split(inspection.read("template_frames"), np.cumsum(inspection.read("template_count")))
    each = zip(inspection.read("template_words"), frames, inspection.read("template_takes"), strict=False)
    return {words: Template(own, takes.split()) for words, own, takes in each}


def _update_templates(
    job: Job, features: Result, takes: pd.DataFrame, old: Mapping[str, Template]
) -> dict[str, Template]:
    """Return a template for each text with enough readers, the most widely read text first.

    An old template is kept until it could have 50% more readers, or half of its takes are gone.

    A text needs two speakers. A new template averages one take from each of up to
    `checking.MOST_READERS` speakers, preferring takes with no flag. Takes too long to align do not count.
    """
    takes = takes[(takes.words != "") & (takes.speech_frames <= STEP * checking.MOST_FRAMES)]
    readers = takes.groupby("words").speaker.nunique().sort_values(ascending=False, kind="stable")
    readers = readers[readers > 1]
    takes = takes[takes.words.isin(readers.index)]
    # Every template prefers the same speakers, so that few chunks are read.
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
    parts = job.parts("templates", [partial(_fit_templates, features, batch) for batch in tasks])
    for batch, part in zip(tasks, parts, strict=True):
        for (words, own), frames in zip(batch.groupby("words"), part.load().values(), strict=True):
            kept[str(words)] = Template(frames, own.key.tolist())
    return {words: kept[words] for words in readers.index}


def _read_downsampled(features: Result, takes: pd.DataFrame) -> list[DownsampledTake]:
    """Read these takes' MFCCs, and return them downsampled for alignment."""
    mfcc = FrameReader(features, "mfcc")
    is_speech = FrameReader(features, "is_speech")
    spans = zip(takes.first_frame, takes.frames, strict=True)
    return [DownsampledTake.of(mfcc(*span), is_speech(*span)) for span in spans]


def _fit_templates(features: Result, takes: pd.DataFrame) -> Arrays:
    """Fit a template to the takes of each text. The keys number the texts in sorted order."""
    outlines = _read_downsampled(features, takes)
    groups = sorted(takes.groupby("words").indices.items())
    return {
        str(k): checking.mean_reading([outlines[row] for row in rows]) for k, (_, rows) in enumerate(groups)
    }


def _compare_with_templates(
    features: Result, takes: pd.DataFrame, templates: Mapping[str, Template]
) -> Arrays:
    """Align each take with its own text's template, and with the other templates as rivals.

    A take that is part of its template is first subtracted from it.

    A take of over `checking.MOST_FRAMES` downsampled frames is not aligned. `rival` is "" if there is none.

    Returns:
        `evidence`, with the fields of `Reading` for each take, and the words of each take's best `rival`.
    """
    names = list(templates)
    found = []
    rivals = []
    others = [checking.directions(each.frames) for each in templates.values()]
    for key, words, outline in zip(takes.key, takes.words, _read_downsampled(features, takes), strict=True):
        (frames, members) = templates[words]
        own = names.index(words)
        frames = checking.leave_out(outline, frames, len(members)) if key in members else frames
        too_long = len(outline.frames) > checking.MOST_FRAMES
        tried = [*others[:own], others[own][:0], *others[own + 1 :]]
        found.append(Reading() if too_long else checking.read_against(outline, frames, tried))
        rivals.append("" if np.isnan(found[-1].rival) else names[int(found[-1].rival)])
    return {"evidence": np.array(found, np.float32), "rival": np.array(rivals)}


def _examine(features: Result, raw: Raw | None, takes: pd.DataFrame) -> Arrays:
    """Return as `evidence` the measurements that need no other take: sound, repeats, margins and timbre.

    The shape is (takes, `_SINGLE_TAKE_MEASURES`). The audio is read at its own rate, because a band limit may
    lie above 8 kHz.

    A take with under `FEWEST_FRAMES` of speech has NaN for all but the sound measurements.
    """
    sounds = [SoundFaults()] * len(takes)
    levels = takes[["level", "noise"]].to_numpy()
    for rate in takes.rate.unique().tolist():
        rows = np.flatnonzero(takes.rate == rate)
        clips = clips_of(takes.iloc[rows], raw)
        for k, samples in read_all_again(clips, rate):
            sounds[rows[k]] = examine(samples, rate, *levels[rows[k]])
    values = np.full((len(takes), len(_SINGLE_TAKE_MEASURES)), np.nan)
    values[:, : len(SoundFaults._fields)] = sounds
    mfcc = FrameReader(features, "mfcc")
    is_speech = FrameReader(features, "is_speech")
    for k, (first, count, speech) in enumerate(takes[["first_frame", "frames", "speech_frames"]].to_numpy()):
        if speech >= FEWEST_FRAMES:
            frames = mfcc(first, count)
            spoken = is_speech(first, count)
            span = speech_span(spoken)
            echo = checking.find_echo(DownsampledTake.of(frames, spoken))
            timbre = frames[spoken, 1:].mean(axis=0)
            values[k] = [
                *sounds[k],
                *echo,
                span.start,
                count - span.stop,
                *timbre,
                *checking.decay_and_rise(frames, span),
            ]
    return {"evidence": values.astype(np.float32)}


# The number of takes that vote on the language.
_VOTERS = 9
_MAX_TRANSCRIPT_CHARACTERS = 120
_TRANSCRIPT_VARIABLES = (*TextFit._fields, "heard", "language")


def transcribe_takes(
    workspace: Workspace, features: Result, takes: pd.DataFrame, model: Pretrained, language: str | None
) -> Result:
    """Run a recogniser on these takes, each in its own language, and return the `transcripts` result.

    Only takes that have no stored transcript from this model and language are processed. `InputError` is
    raised if the model does not know `language`.

    Args:
        language: For the takes that have none. By default it is the one used last, or else it is guessed.
    """
    takes = takes.assign(pair=_transcript_keys(takes)).drop_duplicates("pair")
    rate = features.attrs["sample_rate"]
    raw = raw_of(features)
    last = workspace.pointed("transcripts")
    is_guessed = False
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
        """Run the recogniser on the takes that the earlier result lacks, and return all transcripts."""
        found = [pd.DataFrame(dict.fromkeys(_TRANSCRIPT_VARIABLES, ()))]
        if (earlier := earlier_result(job)) and how.items() <= earlier.attrs["options"].items():
            found = [_transcript_table(earlier)]
        new = takes[~takes.pair.isin(found[0].index)].replace({"language": {"": how["language"]}})
        tasks = batches(new, 60, work=new.duration, together=files_of(new.path))
        calls = [partial(_recognise, model, clips_of(t, raw), t[["text", "language"]], rate) for t in tasks]
        for batch, part in zip(tasks, job.parts("recognising", calls), strict=True):
            found.append(pd.DataFrame(part.load(), pd.Index(batch.pair)))
        table = pd.concat(found).reindex(takes.pair)
        dataset = schema.dataset(
            "transcripts", pair=takes.pair, **{name: table[name] for name in _TRANSCRIPT_VARIABLES}
        )
        return dataset.assign_attrs(model=model.name)

    options = how | {"takes": table_digest(takes[["pair"]]), "is_guessed": is_guessed}
    return build(workspace, Recipe("transcripts", 3, options, watched=track_model(model)), compute)


def transcript_columns(takes: pd.DataFrame, transcripts: Result | None) -> pd.DataFrame:
    """Return the recogniser's columns for each take, or blanks if there are no transcripts.

    These are the fields of `TextFit`, the transcript `heard` where the fit is poor, and the language
    `recognised_as`.

    Without transcripts, there is no `recognised_as` column. A take that was not transcribed has NaN.
    """
    if transcripts is None:
        return pd.DataFrame({**TextFit()._asdict(), "heard": ""}, takes.index)
    table = _transcript_table(transcripts).reindex(_transcript_keys(takes)).set_axis(takes.index)
    return table.rename(columns={"language": "recognised_as"})


def describe_languages(takes: pd.DataFrame, transcripts: Result | None) -> str:
    """Return sentences that say which languages the recogniser used, guessed or could not check.

    `takes` has the columns of `transcript_columns`.

    The text is "" if there are no transcripts.
    """
    if transcripts is None:
        return ""
    used = takes.recognised_as[takes.recognised_as.fillna("") != ""]
    sentences = [f"The recogniser used these languages: {_list_counts(used)}."] if len(used) else []
    if transcripts.attrs["options"]["is_guessed"] and len(guessed := used[takes.language == ""]):
        sentences.append(
            f"It guessed {guessed.iloc[0]} for the {len(guessed):,} takes that have no language. "
            "If that is wrong, give --language, or ingest a `language` column."
        )
    lacking = takes.language[(takes.recognised_as == "") & takes.support.isna() & (takes.language != "")]
    if len(lacking):
        sentences.append(f"It cannot check these languages: {_list_counts(lacking)}.")
    return " ".join(sentences)


def _list_counts(languages: pd.Series) -> str:
    """Return a text that lists each language with its number of takes, as in "fr (12 takes)"."""
    return ", ".join(f"{code} ({count:,} takes)" for code, count in languages.value_counts().items())


def _transcript_keys(takes: pd.DataFrame) -> pd.Series:
    """Return the key of each take's transcript: its audio's content key, its language and its words."""
    return takes.key + " " + takes.language + " " + takes.words


def _transcript_table(transcripts: Result) -> pd.DataFrame:
    """Return a `transcripts` result as a table of `_TRANSCRIPT_VARIABLES`, by transcript key."""
    columns = {name: transcripts.read(name) for name in _TRANSCRIPT_VARIABLES}
    return pd.DataFrame(columns, pd.Index(transcripts.read("pair"), dtype="str"))


def _guess_language(model: Pretrained, clips: Sequence[Clip], rate: int) -> str:
    """Return the language that is detected in most of the clips, or "" if the model takes no language.

    Each clip is read at `rate` Hz and has one vote. A tie goes to the language that was detected first.
    """
    if model_language(model, "") == "":
        return ""
    return mode(spoken_language(model, read_again(clip, rate), rate) for clip in clips)


def _recognise(model: Pretrained, clips: Sequence[Clip], takes: pd.DataFrame, rate: int) -> Arrays:
    """Return `_TRANSCRIPT_VARIABLES` for each clip: how well its `text` fits, and if badly, a transcript.

    The scores are NaN if the model does not know the language.
    """
    rows = []
    for clip, text, language in zip(clips, takes.text, takes.language, strict=True):
        if (code := model_language(model, language)) is None:
            rows.append((*TextFit(), "", ""))
            continue
        samples = read_again(clip, rate)
        fit = fit_text(model, samples, rate, text, code)
        is_poor = fit.support < AMPLE_SUPPORT or fit.misread > checking.MISREAD[0]
        heard = transcribe(model, samples, rate, code) if is_poor else ""
        rows.append((*fit, heard[:_MAX_TRANSCRIPT_CHARACTERS], code))
    return dict(zip(_TRANSCRIPT_VARIABLES, map(np.array, zip(*rows, strict=True)), strict=True))
