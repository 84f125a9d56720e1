"""`evaluate`: score converted speech against the target's own."""

import importlib.util
import io
import logging
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Annotated, NamedTuple, cast

import numpy as np
import pandas as pd
import soundfile
import soxr
import xarray as xr
from pydantic import Field, PlainValidator
from upath import UPath

from voicespace.acoustics.arrays import Arrays, Floats, Integers, join, unit_length
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.acoustics.world import PASSBAND
from voicespace.conversion import backends
from voicespace.conversion.scores import SentenceScores, character_error, compare, is_spelt_out
from voicespace.data import speaker_pair
from voicespace.data.audio import read_again
from voicespace.data.corpus import FRAME_COLUMNS, closest_language, one_take_each
from voicespace.data.models import (
    SPEAKER_RESULTS,
    WAV2VEC2,
    ModelName,
    Pretrained,
    chosen_model,
    transcribe,
    x_vector,
)
from voicespace.data.refreshing import refresh
from voicespace.data.speaker_pair import (
    Converter,
    EncoderPath,
    SpeakerPair,
    encoder_of,
    model_path,
    read_for_vocoder,
    require_vocoder,
)
from voicespace.data.speech import MODEL_HELP
from voicespace.engine.building import Job, Recipe, batches, build
from voicespace.engine.options import (
    Flag,
    Force,
    Location,
    Names,
    Options,
    WorkspaceFolder,
    command,
    is_path,
    known,
    option,
)
from voicespace.identity.vectors import RATE
from voicespace.reporting.conversion import sentence_scores
from voicestore.errors import InputError, some
from voicestore.files import PathLike, content_hash
from voicestore.inputs.audio import BadAudio, Clip, Header, probe_all
from voicestore.inputs.corpus.listing import stem
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.drafts import is_model, open_model
from voicestore.store.results import ROOT, Result, digest
from voicestore.store.utterances import vectors_of
from voicestore.store.watching import Watched

log = logging.getLogger("voicespace")

# A stranger is nearer to the target than the nearest of 19 others one time in 20.
_MOST_OTHERS = 19
# The most sentences on which each other speaker is compared, and the fewest, unless there are fewer in all.
_MOST_SENTENCES = 12
_FEWEST_SENTENCES = 3

# Yields a system's converted samples of each sentence, at a rate.
SampleReader = Callable[[Sequence["_Sentence"], int], Iterator[Floats]]

Scored = xr.Dataset | PathLike


def _as_systems(given: Scored | Sequence[Scored]) -> list[Scored]:
    """Return the `converted` option as a list of models or folders. Raise `ValueError` for anything else."""
    systems = cast(list[Scored], list(given) if isinstance(given, list | tuple) else [given])
    if not systems or not all(is_path(each) or isinstance(each, xr.Dataset) for each in systems):
        raise ValueError("Give a model or a folder, or a list of them")
    return systems


class EvaluateOptions(Options):
    """The options of `evaluate`."""

    workspace: WorkspaceFolder
    converted: Annotated[
        Annotated[Scored | Sequence[Scored], PlainValidator(_as_systems)],
        Flag(
            "Models, or folders of audio from any system, with each file named after its prompt.",
            "SYSTEM...",
            positional=True,
            path=True,
        ),
    ]
    _: KW_ONLY
    source: Annotated[str, Flag("Whose voice was converted.", "SPEAKER")]
    target: Annotated[str, Flag("Whose voice it should have become.", "SPEAKER")]
    prompts: Names = option(
        (), "Default: those that the model held out, or that the folder has.", "P...", name="--prompt"
    )
    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$")] | None = option(
        None, "Store the scores under this name. Default: the speakers' and the systems' names.", "NAME"
    )
    output: Location | None = option(None, "A table of each sentence's scores.", "FILE", keyed=False)
    recogniser: ModelName | None = option(
        None, f"A CTC or Whisper model for character error, or none. Default for English: {WAV2VEC2}.", "NAME"
    )
    model: ModelName | None = option(
        None, f"{MODEL_HELP} It measures similarity. Default: the one used last, or none.", "MODEL"
    )
    encoder: EncoderPath = None
    force: Force = False

    def results(self) -> list[str]:
        """Return the name of the evaluation that these options store, or its kind if no name is given."""
        return [f"evaluation/{self.name}" if self.name else "evaluation"]


@dataclass(frozen=True)
class System:
    """Converted speech for some prompts.

    Attributes:
        location: Where it is, seen from the workspace.
        short_name: Its back end, or the name of its folder.
        content: A hash of the model or of the files.
        rates: The sample rates of its audio.
        read: Gives its audio. It is called once in each task.
        files: The user's files that it is read from.
    """

    location: str
    short_name: str
    content: str
    prompts: list[str]
    rates: set[int]
    read: SampleReader
    files: list[UPath]
    inputs: dict[str, Result] = field(default_factory=dict)
    notices: Sequence[str] = ()

    def labels(self) -> list[str]:
        """Return candidate names for the system, from the shortest to one that is unique.

        For `runs/a/wavs` they are `short_name`, `wavs`, `a-wavs`, `runs-a-wavs`, and the first with a hash.
        """
        parts = [part for part in self.location.removesuffix(".zarr").split("/") if part != ".."]
        longer = ("-".join(parts[-count:]) or self.short_name for count in (1, 2, 3))
        return [self.short_name, *longer, f"{self.short_name}-{digest(self.location)[:6]}"]


class _Sentence(NamedTuple):
    """One prompt to score, with the source's and the target's audio."""

    prompt: str
    source: Clip
    target: Clip
    # The takes for the baselines: another take by the target, then a take by each other speaker.
    marks: list[Clip | None]
    # The embeddings of the target's, the source's and the baselines' takes, if they are stored.
    vectors: Floats | None


class _Scorers(NamedTuple):
    """The sample rate, pretrained models and languages with which sentences are scored."""

    rate: int
    recogniser: Pretrained | None
    verifier: Pretrained | None
    # By prompt.
    languages: dict[Hashable, str]


@command(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> xr.Dataset:
    """Score models, or any systems' audio, on sentences that both speakers read.

    Returns:
        `mcd`, `f0_rmse`, `voicing_error`, `similarity` and `character_error`, by system and prompt. One
        system is called `converted`, and several go by their names; `source` is the same sentences
        unconverted. `others_similarity` and `own_similarity` are two baselines for similarity: the
        nearest other person's speech, and the target's own.

    Examples:
        >>> scores = vs.evaluate("study", "corpus/s0002", source="s0001", target="s0002", prompts="p001")
        >>> scores.mcd.sel(system="converted").item()
        0.0
    """
    pair = SpeakerPair.of(options.workspace, options.source, options.target)
    given = _as_systems(options.converted)
    for name in set(pair.workspace.names("model")).intersection(map(str, given)):
        refresh(pair.corpus, name)
    locations = list(dict.fromkeys(model_path(each, pair.workspace) for each in given))
    writer = Writer(pair.workspace, [location / ROOT for location in locations], options.force)
    writer.check_table(options.output)
    if (shared := pair.shared()).empty:
        raise InputError(
            f"{pair.source} and {pair.target} share no prompt, and a score needs the target's reading of the "
            "same sentence. Ingest some that both read, with a --pattern that names the prompt."
        )
    asked = sorted(set(known("--prompt", options.prompts, sorted(set(shared.prompt)))))
    systems = [system_at(location, pair, asked, options.encoder) for location in locations]
    if not (prompts := sorted(set.intersection(*(set(system.prompts) for system in systems)))):
        raise InputError("The systems have no prompt in common. Convert the same sentences with each.")
    rates = {rate for system in systems for rate in system.rates}
    rate = min(*rates, pair.features.attrs["sample_rate"])
    require_vocoder(rate)
    sources, targets = pair.sides(shared[shared.prompt.isin(prompts)])
    scorers = _choose_scorers(
        options, pair, rate, pair.corpus.languages[sources.index].set_axis(sources.prompt)
    )
    texts = sources.text.tolist()
    marks = choose_baseline_takes(pair, targets, any_words=bool(scorers.verifier))
    origin = digest([digest(system.location) for system in systems])
    name, labels = _choose_names(options.name, pair, systems, origin)

    def compute(job: Job) -> xr.Dataset:
        """Score every system on every sentence in parallel, and return the dataset with its baselines."""
        for label, system in zip(labels, systems, strict=True):
            for notice in system.notices:
                job.notice(f"{label}: {notice}" if len(systems) > 1 else notice)
        if lacking := sorted({prompt for system in systems for prompt in system.prompts} - set(prompts)):
            job.notice(f"Left out, as not every system has them: {some(lacking)}.")
        if mismatch := pair.why_not_parallel(shared, 0):
            job.notice(
                f"The scores need the same sentences from both speakers, but {mismatch}. Check --pattern."
            )
        takes = np.column_stack([targets.index, sources.index, marks])
        rows = np.unique(takes[takes >= 0])
        clips = dict(zip(rows, pair.corpus.clips(pair.corpus.takes.loc[rows]), strict=True))
        sentences = [
            _Sentence(prompt, clips[source], clips[target], [clips.get(k) for k in others], vectors)
            for prompt, (target, source, *others), vectors in zip(
                sources.prompt, takes, _stored_vectors(pair, scorers, takes), strict=True
            )
        ]
        headers = probe_all([clips[row] for row in takes[takes >= 0]])
        mixed_rates = len(rates | {header.rate for header in headers if isinstance(header, Header)}) > 1
        task = partial(_score, [system.read for system in systems], scorers, mixed_rates)
        calls = [partial(task, batch) for batch in batches(sentences, 4)]
        scores = join([part.load() for part in job.parts("scoring", calls, needs=locations)])
        names = [*(labels if len(systems) > 1 else ["converted"]), "source"]
        dataset = _scores_dataset(job, scores, names, sources.prompt.tolist(), texts, scorers)
        return add_baselines(dataset, pair, marks, scores["marks"]).assign_attrs(
            label=", ".join(labels),
            origin=origin,
            band=rate / 2 * (PASSBAND if mixed_rates else 1),
            synthetic=pair.features.attrs["synthetic"],
        )

    audio = np.append(pair.corpus.content_keys, "")
    key = options.key(
        source=pair.source,
        target=pair.target,
        prompts=prompts,
        converted=digest([labels, origin, [system.content for system in systems]]),
        marks=digest([list(marks.columns), audio[marks.to_numpy()].tolist()]),
        texts=digest([texts, list(scorers.languages.values())]),
        recogniser=scorers.recogniser and scorers.recogniser.weights,
        model=scorers.verifier and scorers.verifier.weights,
        **pair.verdict_key,
    )
    inputs = {each: result for system in systems for each, result in system.inputs.items()}
    watched = Watched.of([file for system in systems for file in system.files])
    recipe = Recipe(name, 2, key, inputs, watched=watched, speakers=pair.keys)
    result = build(pair.workspace, recipe, compute).open()
    if options.output is not None:
        writer.write_table(options.output, sentence_scores(result))
    return result


def choose_baseline_takes(pair: SpeakerPair, targets: pd.DataFrame, *, any_words: bool) -> pd.DataFrame:
    """Choose the takes whose similarity to the target's takes gives the baselines for converted speech.

    The table has a row for each of `targets`, a column for the target's own other takes, and then a column
    for each other speaker. A cell is a position in `features`, or -1. The takes are of the same prompt,
    unless there are none and the measure of similarity allows `any_words`.

    Only used, unflagged takes are chosen. The other speakers exclude the source. At most `_MOST_OTHERS` of
    them are compared, on at most `_MOST_SENTENCES` of the sentences.
    """
    takes = pair.corpus.takes.rename_axis("row")
    takes = takes.loc[takes.used & (takes.speech_frames > 0), FRAME_COLUMNS]
    takes = takes[(takes.ingest_flag == "") & (takes.frames <= MAX_FRAMES)]
    own = takes[takes.speaker == pair.target]
    again = own.drop(targets.index, errors="ignore").reset_index().groupby("prompt").row.first()
    marks = pd.DataFrame({pair.target: again.reindex(targets.prompt)})
    if any_words and marks[pair.target].isna().all() and len(own) > 1:
        marks[pair.target] = own.index[own.index.searchsorted(targets.index, "right") % len(own)]

    sampled = targets.prompt.iloc[:: -(-len(targets) // _MOST_SENTENCES)]
    takes = takes[~takes.speaker.isin(pair.speakers)]
    others = one_take_each(takes[takes.prompt.isin(sampled)])
    if any_words and others.empty:
        others = takes.groupby("speaker").head(len(sampled))
        others = others.assign(prompt=sampled.to_numpy()[others.groupby("speaker").cumcount()])
    counts = others.speaker.value_counts()
    # In the order of a hash, so that the sample is as good as random, and arrivals seldom change it.
    chosen = sorted(counts.index[counts >= min(_FEWEST_SENTENCES, len(sampled))], key=digest)[:_MOST_OTHERS]
    rows = others[others.speaker.isin(chosen)].reset_index().set_index(["prompt", "speaker"]).row
    return marks.join(rows.unstack()).fillna(-1).astype(int)


def add_baselines(
    scores: xr.Dataset, pair: SpeakerPair, takes: pd.DataFrame, similarity: Floats
) -> xr.Dataset:
    """Return the scores with two baselines of similarity: the target's own and the nearest other speaker's.

    `similarity` has a value for each cell of `takes`. The nearest other speaker may be the source. An average
    over the others would be beaten by any stranger of the target's sex.

    The baselines are `own_similarity` and `others_similarity`. The attribute `nearest_other` names the
    speaker with the highest mean similarity, and `others` counts the speakers besides the pair.
    """
    others = [*takes.columns[1:], pair.source]
    theirs = np.vstack([similarity.T[1:], scores.similarity.sel(system="source")])
    nearest = int(np.nanmean(theirs, axis=1).argmax())
    added = schema.dataset("evaluation", others_similarity=theirs[nearest], own_similarity=similarity[:, 0])
    return scores.assign(added.data_vars).assign_attrs(others=len(others) - 1, nearest_other=others[nearest])


def system_at(path: UPath, pair: SpeakerPair, asked: Sequence[str], encoder: PathLike | None) -> System:
    """Return the `System` for a model or a folder of converted audio, on the `asked` prompts if any.

    `encoder` is the present location of a model's encoder, and is ignored for audio. Raises `InputError` if
    the path is not a folder.
    """
    if not path.is_dir():
        raise InputError(f"{path} is neither a model nor a folder of converted audio. Give one of those.")
    if (path / ROOT).exists():
        return _model_system(open_model(path), pair, asked, encoder)
    return _folder_system(path, pair, asked)


def _relative_path(pair: SpeakerPair, path: UPath) -> str:
    """Return a path relative to the workspace, so that it stays the same when the project moves."""
    return os.path.relpath(str(path), str(pair.workspace.root)).replace(os.sep, "/")


def _model_system(model: Result, pair: SpeakerPair, asked: Sequence[str], encoder: PathLike | None) -> System:
    """Return the `System` for a trained model, on shared prompts that it did not learn from.

    Raises `InputError` if it learned from an `asked` prompt, or from every shared prompt.

    The prompts are those `asked`, or else those that it held out, or else all that it did not learn from. A
    model that was trained for other speakers gets a notice. A model too old to list its training takes is
    refused.
    """
    cure = "Train with --hold-out PROMPT..., which keeps those prompts for this."
    if not model.has("learned_key"):
        raise InputError(f"{model.path} is too old to say which sentences it learned from. {cure}")
    shared = pair.shared()
    trained = model.attrs["options"]
    learned = _learned_prompts(model, shared)
    if refused := [prompt for prompt in asked if prompt in learned]:
        raise InputError(f"The model learned from {some(refused)}, so a score there would flatter it. {cure}")
    unseen = sorted(set(shared.prompt) - learned)
    if not (prompts := list(asked) or sorted(set(trained["hold_out"]).intersection(unseen)) or unseen):
        raise InputError(f"The model learned from every prompt that both speakers read. {cure}")
    notices = [
        f"The model was trained for the {role} {trained[role]}, and is scored with {speaker}."
        for role, speaker in zip(("source", "target"), pair.speakers, strict=True)
        if trained[role] not in (None, speaker)
    ]
    is_stored = pair.workspace.pointed(model.attrs["name"]) == model
    return System(
        model.attrs["name"] if is_stored else _relative_path(pair, model.path),
        model.attrs["backend"],
        model.key,
        prompts,
        {model.attrs["sample_rate"]},
        partial(_convert_sentences, model, encoder_of(model, encoder)),
        [] if is_stored else [model.path / ROOT],
        {model.attrs["name"]: model} if is_stored else {},
        notices,
    )


def _learned_prompts(model: Result, takes: pd.DataFrame) -> set[str]:
    """Return the prompts of these takes that a model trained on, as the same audio or by its speakers."""
    trained = model.attrs["options"]
    met = takes.key.isin(model.read("learned_key"))
    if takes.speaker.isin([trained["source"], trained["target"]]).any():
        met |= takes.prompt.isin(model.read("learned_prompt"))
    return set(takes.prompt[met])


def _convert_sentences(
    model: Result, encoder: Pretrained | None, sentences: Sequence[_Sentence], rate: int
) -> Iterator[Floats]:
    """Yield the source's take of each sentence, converted by way of the WAV data that `convert` writes."""
    converter = Converter.load(model, encoder)
    for sentence in sentences:
        data = speaker_pair.wav_file(converter(read_again(sentence.source, converter.rate)), model)
        samples, own_rate = soundfile.read(io.BytesIO(data), dtype="float32")
        yield samples if rate == own_rate else soxr.resample(samples, own_rate, rate)


def _folder_system(folder: UPath, pair: SpeakerPair, asked: Sequence[str]) -> System:
    """Return the `System` for a folder of converted audio, whose files are named after their prompts.

    The prompts are those `asked`, or else all shared prompts that have a file. Files may also be named after
    the speakers' own files. Unmatched and ambiguous files, and prompts that the model trained on, cause
    notices. Raises `InputError` if a wanted file is missing or unreadable, or if none matches.
    """
    shared = pair.shared()
    of_source, of_target = (
        {
            prompt: [stem(path), f"{speaker} {prompt}"]
            for path, prompt in zip(takes.path, takes.prompt, strict=True)
        }
        for speaker, takes in zip(pair.speakers, pair.sides(shared), strict=True)
    )
    names = {prompt: [prompt] for prompt in of_source}
    files, others, unsure = speaker_pair.files_by_prompt(folder, [of_source, names, of_target])
    wanted = asked or sorted(files) or list(names)
    if missing := [prompt for prompt in wanted if prompt not in files]:
        raise InputError(
            f"{folder} has no audio for {some(missing)}. Name files by their prompts, as {missing[0]}.wav."
        )
    files = {prompt: files[prompt] for prompt in wanted}
    notices = _training_overlap_warnings(pair, files)
    if unsure:
        notices.append(f"These name several prompts, and are scored on the first: {some(unsure)}.")
    if others and not asked:
        notices.append(f"Left out, as not named after a prompt that both speakers read: {some(others)}.")
    rates = set()
    for file, header in zip(files.values(), probe_all([Clip(str(f)) for f in files.values()]), strict=True):
        if isinstance(header, BadAudio):
            raise _unusable_error(file, header)
        rates.add(header.rate)
    content = digest({prompt: content_hash(str(file)) for prompt, file in files.items()})
    return System(
        _relative_path(pair, folder),
        folder.name,
        content,
        list(files),
        rates,
        partial(_read_sentences, files),
        [*files.values()],
        {},
        notices,
    )


def _training_overlap_warnings(pair: SpeakerPair, files: Mapping[str, UPath]) -> list[str]:
    """Return a warning, in a list, if a model of the workspace made files of prompts that it trained on."""
    made_by = {prompt: speaker_pair.model_key(file) for prompt, file in files.items()}
    learned = []
    for key in set(made_by.values()) - {None}:
        if is_model(path := pair.workspace.draft(f"model-{key}").path) and Result(path).has("learned_key"):
            learned += [p for p in _learned_prompts(Result(path), pair.shared()) if made_by.get(p) == key]
    cure = "so the scores flatter it. Train with --hold-out."
    return (
        [f"The model that made these files learned from {some(sorted(learned))}, {cure}"] if learned else []
    )


def _read_sentences(
    files: Mapping[str, UPath], sentences: Sequence[_Sentence], rate: int
) -> Iterator[Floats]:
    """Yield the converted samples of each sentence, from the file of its prompt."""
    for file in (files[sentence.prompt] for sentence in sentences):
        try:
            yield read_for_vocoder(Clip(str(file)), rate).samples
        except BadAudio as error:
            raise _unusable_error(file, error) from None


def _unusable_error(file: UPath, error: BadAudio) -> InputError:
    """Return the `InputError` for a converted file that cannot be read."""
    return InputError(f"{file} cannot be scored ({error}). Replace it, or choose the others with --prompt.")


def _choose_names(
    given: str | None, pair: SpeakerPair, systems: Sequence[System], origin: str
) -> tuple[str, list[str]]:
    """Return the name for the stored evaluation, and a label for each system.

    Without a `given` name, it is the shortest that does not replace the scores of other systems.

    A name that already holds scores of the same `origin` is reused. Labels are distinct, and never `source`.
    With a `given` name, a single system has that name as its label.
    """
    choices = [list(labels) for labels in zip(*(system.labels() for system in systems), strict=True)]
    choices = [labels for labels in choices if len({*labels, "source"}) > len(labels)]
    if given:
        return f"evaluation/{given}", choices[0] if len(systems) > 1 else [given]
    named = {f"evaluation/{pair.name}-{'+'.join(labels)}": labels for labels in choices}
    earlier = {name: pair.workspace.state(name).result for name in named}
    own = [name for name, result in earlier.items() if result and result.attrs["origin"] == origin]
    free = [name for name, result in earlier.items() if not result]
    name = (own or free or [*named][-1:])[0]
    return name, named[name]


def _choose_scorers(options: EvaluateOptions, pair: SpeakerPair, rate: int, languages: pd.Series) -> _Scorers:
    """Choose the recogniser and the speaker model for scoring. `languages` has each prompt's language.

    The default recogniser is `WAV2VEC2`. It is omitted for a synthetic corpus or without `transformers`, and
    with a warning if a language is not English or the model is unavailable. The default speaker model is the
    one that the workspace used last, if any. If that is unavailable, `InputError` is raised.
    """
    recogniser = chosen_model(pair.workspace, (), options.recogniser)
    # The default recogniser is optional, so the other scores do not wait for an extra or a download.
    is_speech = not pair.features.attrs["synthetic"]
    if options.recogniser is None and is_speech and importlib.util.find_spec("transformers"):
        try:
            if others := [code for code in languages.unique() if code and not closest_language(code, ["en"])]:
                raise InputError(
                    f"The default recogniser is English. Give a --recogniser for {some(others)}."
                )
            recogniser = Pretrained.find(WAV2VEC2)
        except InputError as error:
            log.warning("Character error is left out. %s", error)
    verifier = chosen_model(pair.workspace, SPEAKER_RESULTS, options.model, forget=False)
    try:
        if verifier and options.model is None:
            verifier = Pretrained.find(verifier.name)
    except InputError as error:
        raise InputError(
            f"The workspace used a model. {error} Or score without it, by --model none."
        ) from error
    return _Scorers(rate, recogniser, verifier, languages.to_dict())


def _stored_vectors(pair: SpeakerPair, scorers: _Scorers, takes: Integers) -> Sequence[Floats | None]:
    """Return the stored embeddings of each row of `takes`, or None for each row if they cannot be reused.

    They can be reused if they are current, from the same speaker model, and of the bandwidth that is scored.
    """
    stored = pair.workspace.state("embeddings").current
    weights = stored and stored.attrs["options"]["model"]
    embedded_rate = min(RATE, pair.features.read("audio_rate")[takes[takes >= 0]].max())
    if stored and scorers.verifier and weights == scorers.verifier.weights and scorers.rate >= embedded_rate:
        return np.split(vectors_of(stored, takes.clip(0).ravel()), len(takes))
    return [None] * len(takes)


def _score(
    systems: Sequence[SampleReader],
    scorers: _Scorers,
    mixed_rates: bool,
    sentences: Sequence[_Sentence],
) -> Arrays:
    """Score each system, and the unconverted source, against the target on these sentences.

    The arrays are `scores` (sentences, systems + 1, measures), `transcripts` (sentences, systems + 1), and
    `marks`, the similarity of each baseline take, with shape (sentences, baselines).

    The source comes last. Similarity is the cosine of the speaker model's embeddings, or without a model
    comes from `compare`. Without a recogniser, transcripts are empty. A missing baseline is NaN.
    """
    rate, recogniser, verifier, languages = scorers
    readers = [read(sentences, rate) for read in systems]
    analyse = partial(backends.analyse, rate=rate, level_top=mixed_rates)
    scores = []
    transcripts = []
    marks = np.full((len(sentences), len(sentences[0].marks)), np.nan)
    for (prompt, source, target, others, stored), mark in zip(sentences, marks, strict=True):
        wanted = read_again(target, rate)
        reading = analyse(wanted)
        signals = [*map(next, readers), read_again(source, rate)]
        own = [compare(analyse(each), reading) for each in signals]
        present = [k for k, clip in enumerate(others) if clip]
        baseline_audio = (read_again(clip, rate) for clip in others if clip)
        if verifier:
            sounds = [*signals, *baseline_audio, wanted] if stored is None else signals[:-1]
            rest = [] if stored is None else list(stored[[1, *(k + 2 for k in present), 0]])
            vectors = unit_length(
                np.array([*(x_vector(verifier, each, rate) for each in sounds), *rest], np.float64)
            )
            cosines, mark[present] = np.split(vectors[:-1] @ vectors[-1], [len(signals)])
            own = [score._replace(similarity=cosine) for score, cosine in zip(own, cosines, strict=True)]
        else:
            mark[present] = [compare(analyse(each), reading).similarity for each in baseline_audio]
        scores.append(own)
        transcripts.append(
            [transcribe(recogniser, each, rate, languages[prompt]) if recogniser else "" for each in signals]
        )
    return {"scores": np.array(scores), "transcripts": np.array(transcripts), "marks": marks}


def _scores_dataset(
    job: Job, measured: Arrays, systems: list[str], prompts: list[str], texts: list[str], scorers: _Scorers
) -> xr.Dataset:
    """Assemble the evaluation's dataset from the measured scores, and add the character errors.

    Unless every prompt has a text, the transcripts of the source serve as the references.

    Character error is NaN without a recogniser. It is also NaN, with a notice, for a text with digits or
    signs that the recogniser writes as words.
    """
    transcripts = measured["transcripts"].T
    references = texts if all(texts) else transcripts[-1].tolist()
    errors = np.array([list(map(character_error, row, references)) for row in transcripts])
    unspelt = [
        text != transcript and not is_spelt_out(text) and not any(map(str.isdigit, transcript))
        for text, transcript in zip(references, transcripts[-1], strict=True)
    ]
    if scorers.recogniser and any(unspelt):
        errors[:, unspelt] = np.nan
        job.notice(
            f"Character error leaves out {some(np.compress(unspelt, prompts))}: the recogniser writes words "
            "for digits and signs. Spell them out in the texts to have those sentences counted."
        )
    dataset = schema.dataset(
        "evaluation",
        **dict(zip(SentenceScores._fields, measured["scores"].T, strict=True)),
        character_error=errors if scorers.recogniser else np.full_like(errors, np.nan),
        transcript=transcripts,
        reference_text=references,
        system=systems,
        prompt=prompts,
    )
    return dataset.assign_attrs(
        sample_rate=scorers.rate,
        recogniser=scorers.recogniser and scorers.recogniser.name,
        reference="text" if all(texts) else "source",
        similarity_method=f"x-vectors of {scorers.verifier.name}" if scorers.verifier else "concordance",
    )
