"""`evaluate`: score converted audio against the target's own readings, beside the unconverted source."""

import importlib.util
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, PlainValidator

from voicespace.acoustics.arrays import Arrays, Floats, Integers, join, unit_length
from voicespace.acoustics.world import PASSBAND
from voicespace.conversion import voice
from voicespace.conversion.scores import SentenceScores, character_error, compare, is_spelt_out
from voicespace.engine.batching import batches
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.checks import known
from voicespace.engine.options import Flag, Force, Location, Names, Options, WorkspaceFolder, command, is_path
from voicespace.identity.filterbank import RATE
from voicespace.reporting.tables.conversion import sentence_scores
from voicespace.stages.conversion.marks import marking_takes, with_marks
from voicespace.stages.conversion.speaker_pair import SpeakerPair
from voicespace.stages.conversion.systems import Hearing, System, system_at
from voicespace.stages.shared.embeddings import MODEL_HELP, vectors_of
from voicespace.stages.shared.languages import closest_language
from voicespace.stages.shared.model_choice import SPEAKER_RESULTS, chosen_model
from voicespace.stages.shared.pretrained import WAV2VEC2, ModelName, Pretrained, transcribe, x_vector
from voicespace.stages.shared.recordings import read_again
from voicespace.stages.shared.refreshing import refresh
from voicespace.stages.shared.vocoder import EncoderPlace, place_of, require_vocoder
from voicestore.errors import InputError, some
from voicestore.files import PathLike
from voicestore.inputs.audio import Clip, Header, probe_all
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import ROOT, digest
from voicestore.store.watching import Watched

log = logging.getLogger("voicespace")


Scored = xr.Dataset | PathLike


def _systems(given: Scored | Sequence[Scored]) -> list[Scored]:
    systems = cast(list[Scored], list(given) if isinstance(given, list | tuple) else [given])
    if not systems or not all(is_path(each) or isinstance(each, xr.Dataset) for each in systems):
        raise ValueError("Give a model or a folder, or a list of them")
    return systems


class EvaluateOptions(Options):
    workspace: WorkspaceFolder
    converted: Annotated[
        Annotated[Scored | Sequence[Scored], PlainValidator(_systems)],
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
    prompts: Annotated[
        Names,
        Flag("Default: those that the model held out, or that the folder has.", "P...", name="--prompt"),
    ] = ()
    name: Annotated[
        Annotated[str, Field(pattern=r"^\w[\w.+-]*$")] | None,
        Flag("Store the scores under this name. Default: the speakers' and the systems' names.", "NAME"),
    ] = None
    output: Annotated[
        Location | None, Flag("A table of each sentence's scores.", "FILE", path=True, keyed=False)
    ] = None
    recogniser: Annotated[
        ModelName | None,
        Flag(
            f"A CTC or Whisper model for character error, or none. Default for English: {WAV2VEC2}.", "NAME"
        ),
    ] = None
    model: Annotated[
        ModelName | None,
        Flag(f"{MODEL_HELP} It judges similarity. Default: the one used last, or none.", "MODEL"),
    ] = None
    encoder: EncoderPlace = None
    force: Force = False

    def results(self) -> list[str]:
        return [f"evaluation/{self.name}" if self.name else "evaluation"]


class _Sentence(NamedTuple):
    prompt: str
    source: Clip
    target: Clip
    # What the marks are made from: another take of the target's, then one of each other speaker's.
    marks: list[Clip | None]
    # Those of the target, the source and the marks, if they are stored.
    vectors: Floats | None


class _Judges(NamedTuple):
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
        unconverted. `others_similarity` and `own_similarity` are two marks to set similarity between: the
        nearest other person's speech, and the target's own.

    Examples:
        >>> scores = vs.evaluate("study", "corpus/s0002", source="s0001", target="s0002", prompts="p001")
        >>> scores.mcd.sel(system="converted").item()
        0.0
    """
    pair = SpeakerPair.of(options.workspace, options.source, options.target)
    for name in set(pair.workspace.names("model")).intersection(map(str, _systems(options.converted))):
        refresh(pair.corpus, name)
    places = list(dict.fromkeys(place_of(each, pair.workspace) for each in _systems(options.converted)))
    writer = Writer(pair.workspace, [place / ROOT for place in places], options.force)
    if options.output is not None:
        writer.check_table(options.output)
    if (shared := pair.shared()).empty:
        raise InputError(
            f"{pair.source} and {pair.target} share no prompt, and a score needs the target's reading of the "
            "same sentence. Ingest some that both read, with a --pattern that names the prompt."
        )
    asked = sorted(set(known("--prompt", options.prompts, sorted(set(shared.prompt)))))
    systems = [system_at(place, pair, asked, options.encoder) for place in places]
    if not (prompts := sorted(set.intersection(*(set(system.prompts) for system in systems)))):
        raise InputError("The systems have no prompt in common. Convert the same sentences with each.")
    rates = {rate for system in systems for rate in system.rates}
    rate = min(*rates, pair.features.attrs["sample_rate"])
    require_vocoder(rate)
    sources, targets = pair.sides(shared[shared.prompt.isin(prompts)])
    judges = _judges(options, pair, rate, pair.corpus.languages[sources.index].set_axis(sources.prompt))
    texts, marks = sources.text.tolist(), marking_takes(pair, targets, any_words=bool(judges.verifier))
    origin = digest([system.origin for system in systems])
    name, labels = _names(options.name, pair, systems, origin)

    def compute(job: Job) -> xr.Dataset:
        for label, system in zip(labels, systems, strict=True):
            for notice in system.notices:
                job.notice(f"{label}: {notice}" if len(systems) > 1 else notice)
        if lacking := sorted({prompt for system in systems for prompt in system.prompts} - set(prompts)):
            job.notice(f"Left out, as not every system has them: {some(lacking)}.")
        if doubt := pair.doubt(shared, 0):
            job.notice(
                f"The scores need the same sentences from both speakers, but {doubt}. Check --pattern."
            )
        takes = np.column_stack([targets.index, sources.index, marks])
        rows = np.unique(takes[takes >= 0])
        clips = dict(zip(rows, pair.corpus.clips(pair.corpus.takes.loc[rows]), strict=True))
        sentences = [
            _Sentence(prompt, clips[source], clips[target], [clips.get(k) for k in others], vectors)
            for prompt, (target, source, *others), vectors in zip(
                sources.prompt, takes, _stored_vectors(pair, judges, takes), strict=True
            )
        ]
        headers = probe_all([clips[row] for row in takes[takes >= 0]])
        mixed_rates = len(rates | {header.rate for header in headers if isinstance(header, Header)}) > 1
        task = partial(_score, [system.prepare for system in systems], judges, mixed_rates)
        calls = [partial(task, batch) for batch in batches(sentences, 4)]
        scores = join([part.load() for part in job.parts("scoring", calls, needs=places)])
        names = [*(labels if len(systems) > 1 else ["converted"]), "source"]
        dataset = _dataset(job, scores, names, sources.prompt.tolist(), texts, judges)
        return with_marks(dataset, pair, marks, scores["marks"]).assign_attrs(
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
        texts=digest([texts, list(judges.languages.values())]),
        recogniser=judges.recogniser and judges.recogniser.weights,
        model=judges.verifier and judges.verifier.weights,
        **pair.verdict_key,
    )
    inputs = {each: result for system in systems for each, result in system.inputs.items()}
    watched = Watched.of([file for system in systems for file in system.files])
    recipe = Recipe(name, 2, key, inputs, watched=watched, speakers=pair.keys)
    result = build(pair.workspace, recipe, compute).open()
    if options.output is not None:
        writer.write_table(options.output, sentence_scores(result))
    return result


def _names(
    given: str | None, pair: SpeakerPair, systems: Sequence[System], origin: str
) -> tuple[str, list[str]]:
    """The result's name and each system's: the shortest that replace no scores of other systems."""
    choices = [list(labels) for labels in zip(*(system.labels for system in systems), strict=True)]
    choices = [labels for labels in choices if len({*labels, "source"}) > len(labels)]
    if given:
        return f"evaluation/{given}", choices[0] if len(systems) > 1 else [given]
    named = {f"evaluation/{pair.name}-{'+'.join(labels)}": labels for labels in choices}
    earlier = {name: pair.workspace.state(name).result for name in named}
    own = [name for name, result in earlier.items() if result and result.attrs["origin"] == origin]
    free = [name for name, result in earlier.items() if not result]
    name = (own or free or [*named][-1:])[0]
    return name, named[name]


def _judges(options: EvaluateOptions, pair: SpeakerPair, rate: int, languages: pd.Series) -> _Judges:
    """Return the models that score sentences in these languages, by prompt."""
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
    return _Judges(rate, recogniser, verifier, languages.to_dict())


def _stored_vectors(pair: SpeakerPair, judges: _Judges, takes: Integers) -> Sequence[Floats | None]:
    """The vectors of each row of takes, if the workspace has them and they are of the band that is scored."""
    word, _, stored = pair.workspace.state("embeddings")
    weights = stored.attrs["options"]["model"] if stored and word == "current" else None
    heard_at = min(RATE, pair.features.read("audio_rate")[takes[takes >= 0]].max())
    if stored and judges.verifier and weights == judges.verifier.weights and judges.rate >= heard_at:
        return np.split(vectors_of(stored, takes.clip(0).ravel()), len(takes))
    return [None] * len(takes)


def _score(
    systems: Sequence[Callable[[], Hearing]],
    judges: _Judges,
    mixed_rates: bool,
    sentences: Sequence[_Sentence],
) -> Arrays:
    """For each sentence, `scores` and `transcripts` of each system and the source, and the `marks`."""
    hearings, (rate, recogniser, verifier, languages) = [prepare() for prepare in systems], judges
    analyse = partial(voice.analyse, rate=rate, level_top=mixed_rates)
    scores, transcripts, marks = [], [], np.full((len(sentences), len(sentences[0].marks)), np.nan)
    for (prompt, source, target, others, stored), mark in zip(sentences, marks, strict=True):
        reading = analyse(wanted := read_again(target, rate))
        heard = [*(hear(prompt, source, rate) for hear in hearings), read_again(source, rate)]
        own = [compare(analyse(each), reading) for each in heard]
        present = [k for k, clip in enumerate(others) if clip]
        marking = (read_again(clip, rate) for clip in others if clip)
        if verifier:
            sounds = [*heard, *marking, wanted] if stored is None else heard[:-1]
            rest = [] if stored is None else list(stored[[1, *(k + 2 for k in present), 0]])
            vectors = unit_length(
                np.array([*(x_vector(verifier, each, rate) for each in sounds), *rest], np.float64)
            )
            cosines, mark[present] = np.split(vectors[:-1] @ vectors[-1], [len(heard)])
            own = [score._replace(similarity=cosine) for score, cosine in zip(own, cosines, strict=True)]
        else:
            mark[present] = [compare(analyse(each), reading).similarity for each in marking]
        scores.append(own)
        transcripts.append(
            [transcribe(recogniser, each, rate, languages[prompt]) if recogniser else "" for each in heard]
        )
    return {"scores": np.array(scores), "transcripts": np.array(transcripts), "marks": marks}


def _dataset(
    job: Job, measured: Arrays, systems: list[str], prompts: list[str], texts: list[str], judges: _Judges
) -> xr.Dataset:
    """Without a text for every prompt, what the recogniser hears in the source stands for it."""
    transcripts = measured["transcripts"].T
    references = texts if all(texts) else transcripts[-1].tolist()
    errors = np.array([list(map(character_error, heard, references)) for heard in transcripts])
    unspelt = [
        text != heard and not is_spelt_out(text) and not any(map(str.isdigit, heard))
        for text, heard in zip(references, transcripts[-1], strict=True)
    ]
    if judges.recogniser and any(unspelt):
        errors[:, unspelt] = np.nan
        job.notice(
            f"Character error leaves out {some(np.compress(unspelt, prompts))}: the recogniser writes words "
            "for digits and signs. Spell them out in the texts to have those sentences counted."
        )
    dataset = schema.dataset(
        "evaluation",
        **dict(zip(SentenceScores._fields, measured["scores"].T, strict=True)),
        character_error=errors if judges.recogniser else np.full_like(errors, np.nan),
        transcript=transcripts,
        reference_text=references,
        system=systems,
        prompt=prompts,
    )
    return dataset.assign_attrs(
        sample_rate=judges.rate,
        recogniser=judges.recogniser and judges.recogniser.name,
        reference="text" if all(texts) else "source",
        similarity_method=f"x-vectors of {judges.verifier.name}" if judges.verifier else "concordance",
    )
