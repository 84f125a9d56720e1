"""`evaluate`: score converted audio against the target's own readings, beside the unconverted source."""

import importlib.util
import logging
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr

from voicespace.acoustics.arrays import Arrays, join, unit_length
from voicespace.acoustics.world import PASSBAND
from voicespace.conversion import voice
from voicespace.conversion.scores import SentenceScores, character_error, compare
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.checks import known
from voicespace.engine.options import Flag, Force, Location, Names, Options, WorkspaceFolder, command
from voicespace.reporting.tables.conversion import sentence_scores
from voicespace.stages.conversion.speaker_pair import SpeakerPair
from voicespace.stages.conversion.systems import Hearing, system_at
from voicespace.stages.shared.pretrained import WAV2VEC2, ModelName, Pretrained, transcribe, x_vector
from voicespace.stages.shared.recordings import read_again
from voicespace.stages.shared.vocoder import EncoderPlace, place_of, require_vocoder
from voicestore.errors import InputError
from voicestore.inputs.audio import Clip, Header, probe_all
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.results import ROOT, digest
from voicestore.store.utterances import stored_clips

log = logging.getLogger("voicespace")

_SYSTEMS = ("converted", "source")
_SENTENCES_A_TASK = 4


class EvaluateOptions(Options):
    workspace: WorkspaceFolder
    converted: Annotated[
        xr.Dataset | Location,
        Flag(
            "A model, or a folder of audio from any system, with each file named after its prompt.",
            "CONVERTED",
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
    output: Annotated[
        Location | None, Flag("A table of each sentence's scores.", "FILE", path=True, keyed=False)
    ] = None
    recogniser: Annotated[
        ModelName | None,
        Flag(
            f"A CTC model for character error, or none. With the neural extra, default: {WAV2VEC2}.", "NAME"
        ),
    ] = None
    model: Annotated[
        ModelName | None,
        Flag("A speaker-verification model for similarity, or none. Default: that of `distances`.", "NAME"),
    ] = None
    encoder: EncoderPlace = None
    force: Force = False

    def results(self) -> list[str]:
        return ["evaluation"]


class _Sentence(NamedTuple):
    prompt: str
    source: Clip
    target: Clip


class _Judges(NamedTuple):
    rate: int
    recogniser: Pretrained | None
    verifier: Pretrained | None


@command(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> xr.Dataset:
    """Score a model, or any system's audio, on sentences that both speakers read.

    Returns:
        `mcd`, `f0_rmse`, `voicing_error`, `similarity` and `character_error`, by system and prompt. The
        systems are `converted`, and `source` for the same sentences unconverted.
    """
    pair = SpeakerPair.of(options.workspace, options.source, options.target)
    place = place_of(options.converted, pair.workspace)
    writer = Writer(pair.workspace, [place / ROOT], options.force)
    if options.output is not None:
        writer.check_table(options.output)
    if (shared := pair.shared()).empty:
        raise InputError(
            f"{pair.source} and {pair.target} share no prompt, and a score needs the target's reading of the "
            "same sentence. Ingest some that both read, with a --pattern that names the prompt."
        )
    asked = sorted(set(known("--prompt", options.prompts, sorted(set(shared.prompt)))))
    system = system_at(place, pair, asked, options.encoder)
    rate = min(*system.rates, pair.features.attrs["sample_rate"])
    require_vocoder(rate)
    judges = _Judges(rate, _recogniser(options, pair), _verifier(options, pair))
    sources, targets = pair.sides(shared[shared.prompt.isin(system.prompts)])
    texts = pair.texts(sources)

    def compute(job: Job) -> xr.Dataset:
        for notice in system.notices:
            job.notice(notice)
        if doubt := pair.doubt(shared, 0):
            job.notice(
                f"The scores need the same sentences from both speakers, but {doubt}. Check --pattern."
            )
        clips = stored_clips(pair.features)
        rows = zip(sources.prompt, sources.index, targets.index, strict=True)
        sentences = [_Sentence(prompt, clips[source], clips[target]) for prompt, source, target in rows]
        headers = probe_all([clips[row] for row in (*sources.index, *targets.index)])
        mixed_rates = (
            len(system.rates | {header.rate for header in headers if isinstance(header, Header)}) > 1
        )
        task = partial(_score, system.prepare, judges, mixed_rates)
        calls = [
            partial(task, sentences[first : first + _SENTENCES_A_TASK])
            for first in range(0, len(sentences), _SENTENCES_A_TASK)
        ]
        scores = join([part.load() for part in job.parts("scoring", calls, needs=[place])])
        dataset = _dataset(scores, sources.prompt.tolist(), texts, judges)
        return dataset.assign_attrs(
            label=system.label,
            band=rate / 2 * (PASSBAND if mixed_rates else 1),
            synthetic=pair.features.attrs["synthetic"],
        )

    key = options.key(
        source=pair.source,
        target=pair.target,
        prompts=system.prompts,
        converted=system.content,
        texts=digest(texts),
        recogniser=judges.recogniser and judges.recogniser.weights,
        model=judges.verifier and judges.verifier.weights,
    )
    name = f"evaluation/{pair.name}-{system.label}"
    recipe = Recipe(name, 1, key, system.inputs, watched=system.watched, speakers=pair.keys)
    result = build(pair.workspace, recipe, compute).open()
    if options.output is not None:
        writer.write_table(options.output, sentence_scores(result))
    return result


def _recogniser(options: EvaluateOptions, pair: SpeakerPair) -> Pretrained | None:
    """The default serves where it can: the other scores do not wait for an extra or a download."""
    if options.recogniser is not None:
        return None if options.recogniser == "none" else Pretrained.find(options.recogniser)
    # The synthetic corpus speaks no language.
    if pair.features.attrs["synthetic"] or not importlib.util.find_spec("transformers"):
        return None
    try:
        return Pretrained.find(WAV2VEC2)
    except InputError as error:
        log.warning("Character error is left out. %s", error)
        return None


def _verifier(options: EvaluateOptions, pair: SpeakerPair) -> Pretrained | None:
    if options.model is not None:
        return None if options.model == "none" else Pretrained.find(options.model)
    matrices = filter(None, map(pair.workspace.pointed, pair.workspace.names("distances")))
    names = [matrix.attrs["model"]["name"] for matrix in matrices if matrix.attrs.get("model")]
    try:
        return Pretrained.find(names[0]) if names else None
    except InputError as error:
        raise InputError(
            f"`distances` used a model. {error} Or score without it, by --model none."
        ) from error


def _score(
    prepare: Callable[[], Hearing], judges: _Judges, mixed_rates: bool, sentences: Sequence[_Sentence]
) -> Arrays:
    """`scores` has the shape (sentences, systems, scores), and `transcripts` (sentences, systems)."""
    hear, (rate, recogniser, verifier) = prepare(), judges
    scores, transcripts = [], []
    for prompt, source, target in sentences:
        wanted = read_again(target, rate)
        reading = voice.analyse(wanted, rate, level_top=mixed_rates)
        vector = unit_length(x_vector(verifier, wanted, rate)) if verifier else None
        for samples in (hear(prompt, source, rate), read_again(source, rate)):
            score = compare(voice.analyse(samples, rate, level_top=mixed_rates), reading)
            if verifier and vector is not None:
                score = score._replace(similarity=unit_length(x_vector(verifier, samples, rate)) @ vector)
            scores.append(score)
            transcripts.append(transcribe(recogniser, samples, rate) if recogniser else "")
    shape = len(sentences), len(_SYSTEMS)
    return {"scores": np.reshape(scores, (*shape, -1)), "transcripts": np.reshape(transcripts, shape)}


def _dataset(measured: Arrays, prompts: list[str], texts: list[str], judges: _Judges) -> xr.Dataset:
    """Without a text for every prompt, what the recogniser hears in the source stands for it."""
    transcripts = measured["transcripts"].T
    references = texts if all(texts) else transcripts[_SYSTEMS.index("source")].tolist()
    errors = np.array([list(map(character_error, heard, references)) for heard in transcripts])
    dataset = schema.dataset(
        "evaluation",
        **dict(zip(SentenceScores._fields, measured["scores"].T, strict=True)),
        character_error=errors if judges.recogniser else np.full_like(errors, np.nan),
        transcript=transcripts,
        reference_text=references,
        system=_SYSTEMS,
        prompt=prompts,
    )
    return dataset.assign_attrs(
        sample_rate=judges.rate,
        recogniser=judges.recogniser and judges.recogniser.name,
        reference="text" if all(texts) else "source",
        similarity_method=f"x-vectors of {judges.verifier.name}" if judges.verifier else "concordance",
    )
