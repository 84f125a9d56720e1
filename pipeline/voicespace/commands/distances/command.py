"""`distances`: choose the metrics, and compute each between every two speakers."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, join
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.phones import VOWELS
from voicespace.acoustics.speech import speech_span
from voicespace.commands.distances.computing import Background, KeptWork, compute_metric
from voicespace.commands.distances.inputs import MetricInputs, long_prompts_of
from voicespace.data import matrices
from voicespace.data.audio import read_again
from voicespace.data.corpus import FRAME_COLUMNS, Corpus
from voicespace.data.matrices import BUILT_IN_METRICS, join_matrices, vector_dataset
from voicespace.data.models import (
    NO_MODEL,
    SPEAKER_RESULTS,
    WAV2VEC2,
    ModelName,
    Pretrained,
    chosen_model,
    ctc_entropy,
    track_model,
)
from voicespace.data.speech import MODEL_HELP
from voicespace.engine.building import Job, Recipe, batches, build, earlier_result
from voicespace.engine.options import (
    Location,
    Names,
    Options,
    Seed,
    WorkspaceFolder,
    command,
    known,
    option,
)
from voicespace.metrics.base import Need, Settings, Treatment, Unavailable, VectorMetric
from voicespace.metrics.corrections import reliability, weight
from voicespace.metrics.registry import METRICS, PUBLISHED
from voicespace.metrics.vectors import exact_matrix
from voicespace.metrics.voice import MANNER, Manner
from voicestore.errors import DamagedResult, InputError, some
from voicestore.files import PathLike, locate
from voicestore.inputs.audio import Clip
from voicestore.inputs.speakers import ID_HEADERS
from voicestore.inputs.tables import read_table
from voicestore.store import schema
from voicestore.store.results import Result, digest
from voicestore.store.utterances import FrameReader, column
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

_EUCLIDEAN = 0.5
_RELIABILITY_SPEAKERS = 300


def compute_manner(name: str, pool: MetricInputs, earlier: KeptWork | None, job: Job) -> xr.Dataset:
    """The variables of its `distances` result. An earlier result's background is kept."""
    manner = MANNER[name]
    measures = list(manner.least_spread)
    takes = pool.utterances[["speaker"]].join(pool.corpus.measures[measures])
    takes = takes.dropna(how="all", subset=measures)
    if takes.empty:
        raise Unavailable("no take could be measured")
    speakers = takes.groupby("speaker").median().reindex(pool.speakers)
    if earlier:
        fitted, computed = earlier.background, int(np.sum(earlier.rows_for(pool.keys) < 0))
    else:
        arrays, computed = manner.background(speakers), len(speakers)
        fitted = Background(arrays, _reliability(manner, takes, arrays), pool.keys, [], 0)
    KeptWork(fitted, pool.keys, ()).store(job)

    stored = vector_dataset(job, name, pool.speakers, manner.vectors(speakers, fitted.arrays), _EUCLIDEAN)
    coverage = min(takes.speaker.nunique() / (len(speakers) - len(pool.not_speech)), 1) ** 2
    facts = schema.dataset(
        "distances",
        not_speech=speakers.index.isin(pool.not_speech),
        reliability=[fitted.reliability],
        pair_coverage=[coverage],
        metric_weight=[0],
        manner_weight=[manner.share * weight(fitted.reliability, coverage)],
        **({"uncorrected": stored.distance.values} if "distance" in stored else {}),
    )
    return stored.assign(facts.data_vars).assign_attrs(
        computed_speakers=computed, fitted_speakers=len(fitted.fitted_on)
    )


def _reliability(manner: Manner, takes: pd.DataFrame, background: Arrays) -> float:
    """Between the even and the odd takes of some speakers. It is NaN where most have only one."""
    is_odd = takes.groupby("speaker").cumcount() % 2 == 1
    even, odd = (takes[half].groupby("speaker").median() for half in (~is_odd, is_odd))
    if 2 * len(odd) < len(even):
        return np.nan
    sample = odd.index[:: -(-len(odd) // _RELIABILITY_SPEAKERS)]
    halves = (manner.vectors(half.loc[sample], background) for half in (even, odd))
    first, second = (exact_matrix(half, _EUCLIDEAN) for half in halves)
    return reliability(first, second, 2)


SECONDS_A_SPEAKER = 15
# Of the silence around the speech, so much is heard.
_MARGIN_SECONDS = 0.25
_RATE = 16000


def store_uncertainty(corpus: Corpus, model: Pretrained) -> Result:
    """The `uncertainty` result. A take that this model has heard before is not heard again."""
    options = {"model": model.weights, **corpus.verdict_key}
    recipe = Recipe("uncertainty", 1, options, {"features": corpus.features}, watched=track_model(model))
    return build(corpus.workspace, recipe, partial(_compute, corpus, model))


def _compute(corpus: Corpus, model: Pretrained, job: Job) -> xr.Dataset:
    takes = corpus.takes
    wanted, values = _to_hear(takes), pd.Series(np.nan, takes.index)
    if (earlier := earlier_result(job)) and earlier.attrs["options"]["model"] == model.weights:
        known = column(earlier, "uncertainty").set_axis(column(earlier, "take"))
        values[wanted] = known.reindex(takes["take"][wanted]).to_numpy()
    new = wanted[values[wanted].isna()]
    calls = [
        partial(
            _hear, model, corpus.features, corpus.clips(batch), batch[["first_frame", "frames"]].to_numpy()
        )
        for batch in batches(takes.loc[new], 8)
    ]
    if parts := job.parts("running the recogniser", calls):
        values[new] = join([part.load() for part in parts])["uncertainty"]
    return schema.dataset("uncertainty", take=takes["take"], uncertainty=values).assign_attrs(
        model=model.name
    )


def _to_hear(takes: pd.DataFrame) -> pd.Index:
    """Each speaker's first take, and as many more as fit. By prompt, so that all say the same."""
    usable = takes[takes.used].sort_values(["prompt", "take"])
    seconds = usable.groupby("speaker").duration
    return usable.index[(seconds.cumsum() <= SECONDS_A_SPEAKER) | (seconds.cumcount() == 0)].sort_values()


def _hear(model: Pretrained, features: Result, clips: Sequence[Clip], frames: np.ndarray) -> Arrays:
    """`frames` has the first frame of each take, and its number of frames."""
    is_speech, values = FrameReader(features, "is_speech"), []
    for clip, (first, count) in zip(clips, frames, strict=True):
        span = speech_span(is_speech(first, count))
        start = max(span.start / FRAME_RATE - _MARGIN_SECONDS, 0)
        end = min(span.stop / FRAME_RATE + _MARGIN_SECONDS, count / FRAME_RATE, start + SECONDS_A_SPEAKER)
        samples = read_again(replace(clip, start=clip.start + start, end=clip.start + end), _RATE)
        bits, symbols = ctc_entropy(model, samples, _RATE)
        values.append(bits / max(symbols, 1))
    return {"uncertainty": np.array(values)}


log = logging.getLogger("voicespace")

_VERSION = 6
# A matrix of so many speakers takes 1.6 GB.
_LARGEST_MATRIX = 20_000


def _vowels(words: list[str]) -> dict[str, list[str]]:
    vowels: dict[str, list[str]] = {}
    for name, _, phone in (word.partition("=") for word in words):
        vowels.setdefault(name, []).append(phone)
    return vowels


class DistancesOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    metrics: Names = option(
        (), "Default: all that the corpus allows.", "M...", name="--metric", choices=BUILT_IN_METRICS
    )
    published: bool = option(
        False, "Use the Neologos paper's metrics, with no correction for rooms, hubs or reliability."
    )
    refit: bool = option(False, "Fit each metric to today's pool, and so get what a new workspace would.")
    model: ModelName | None = option(
        None, f"{MODEL_HELP} It adds the metric `neural`, and `none` removes it.", "MODEL"
    )
    recogniser: ModelName | None = option(
        None,
        f"A CTC speech recogniser, such as {WAV2VEC2}. It adds `uncertainty`, and `none` removes it.",
        "MODEL",
        keyed=False,
    )
    prompts: Names = option((), "Use only these prompts.", "P...", name="--prompt")
    wrong: Location | None = option(
        None, "A table of `speaker` and `unit`: takes that dtw must leave out.", "TABLE"
    )
    screen: bool = option(True, "Set aside takes that are unlike other speakers' takes of their unit.")
    vowels: Mapping[str, Names] | None = option(
        None, "The phones that cv counts as a, i or u.", "a=PHONE...", name="--vowel", parse=_vowels
    )
    subtract_mean: bool = option(
        True, "Normalise each speaker's cepstra, so that a microphone is not a voice."
    )
    seed: Seed = 0

    def check(self) -> None:
        known("--vowel", list(self.vowels or {}), VOWELS)
        others = [name for name in self.metrics if name not in PUBLISHED]
        others += [f"--{name}" for name in ("model", "recogniser") if self.names_model(name)]
        if self.published and others:
            raise InputError(f"--published gives the paper's metrics, which do not include {some(others)}.")

    def remembered(self) -> dict[str, Any]:
        return self.key(seed=self.seed, model=None)

    def names_model(self, option: str) -> bool:
        return getattr(self, option, None) not in (None, NO_MODEL)

    def results(self) -> list[str]:
        return [f"distances/{metric}" for metric in self.metrics] or ["distances"]


@command(DistancesOptions)
def distances(options: DistancesOptions) -> xr.Dataset:
    """Compute the distance between every two speakers, by each metric that the corpus allows.

    After speakers arrive, leave or change, only their own rows are computed.

    Returns:
        `distance(metric, speaker, other)`, with each metric's `reliability` and `metric_weight`.
        A vector metric also has `NAME_vector(speaker, NAME_dimension)`. Large arrays are lazy.

    Examples:
        >>> vs.distances("study", metrics="voice").distance.shape
        (1, 36, 36)
    """
    store = Workspace.open(options.workspace)
    results = _computed(store, options)
    for name in BUILT_IN_METRICS if options.published else ():
        if name not in PUBLISHED and store.forget(f"distances/{name}"):
            log.warning("%s is no longer current, since it is not one of the paper's metrics.", name)
    return join_matrices(store, results)


def refresh(workspace: Workspace, options: DistancesOptions, name: str) -> None:
    """Compute a metric again, with those that were asked for with it and any that the corpus now allows."""
    metric, stored = name.partition("/")[2], workspace.names("distances")
    skipped = [
        other
        for other in BUILT_IN_METRICS
        if metric not in ("", other)
        and (
            workspace.last_options(pointer) != workspace.last_options(name)
            if (pointer := f"distances/{other}") in stored
            else workspace.is_declined(pointer)
        )
    ]
    # The options name neither a model's metric nor, in an earlier release, any other.
    if metric in ("neural", "uncertainty") or (metric and "metrics" not in workspace.last_options(name)):
        options = replace(options, metrics=[metric])
    wrong = None if "dtw" in skipped else next(iter(workspace.watched("distances/dtw").files), None)
    _computed(workspace, replace(options, wrong=wrong), skipped)


def _computed(store: Workspace, options: DistancesOptions, skipped: Collection[str] = ()) -> list[Result]:
    """Return the result of each metric that is wanted and that the corpus allows."""
    pool = _pool(store, options)
    recogniser = chosen_model(store, ["uncertainty"], options.recogniser)
    if recogniser and not options.published:
        store_uncertainty(pool.corpus, recogniser)
    results = []
    for name, asked in _wanted(store, pool, options).items():
        if name in skipped:
            continue
        try:
            results.append((_manner_result if name in MANNER else _result)(store, name, pool, options))
        except Unavailable as error:
            reason = str(error).replace("{}", name)
            if asked:
                raise InputError(f"{name} cannot be computed: {reason}.") from None
            log.warning("%s is left out: %s.", name, reason)
            store.forget(f"distances/{name}")
    return results


def _wanted(store: Workspace, pool: MetricInputs, options: DistancesOptions) -> dict[str, bool]:
    """The metrics to try, each with whether the user asked for it. Those ruled out cease to be current."""
    wanted, speakers = {}, len(pool.speakers)
    for name, kind in (PUBLISHED if options.published else METRICS).items():
        by_model = kind.needs == "embeddings"
        asked = name in options.metrics or (by_model and options.names_model("model"))
        if asked or (not options.metrics and (pool.model or not by_model)):
            wanted[name] = asked
    by_pairs = [name for name in wanted if options.published or not issubclass(METRICS[name], VectorMetric)]
    if speakers > matrices.SMALL_POOL and not (options.metrics or options.published):
        log.warning(
            "With over %s speakers, only the vector metrics are computed. The others (%s) compare every "
            "pair; name them with --metric to have them for up to %s speakers.",
            *(f"{matrices.SMALL_POOL:,}", some(by_pairs), f"{_LARGEST_MATRIX:,}"),
        )
        for name in by_pairs:
            del wanted[name]
            store.forget(f"distances/{name}")
    elif speakers > _LARGEST_MATRIX and by_pairs:
        raise InputError(
            f"{some(by_pairs)} would compare every pair of {speakers:,} speakers, and the limit for that is "
            f"{_LARGEST_MATRIX:,}. Without --published and --metric, the vector metrics serve any pool."
        )
    for name, manner in MANNER.items() if not options.published else ():
        asked = name in options.metrics or options.names_model(manner.option)
        if asked or (not options.metrics and store.pointed(manner.kind)):
            wanted[name] = asked
        elif not store.pointed(manner.kind):
            store.forget(f"distances/{name}")
    return wanted


def _pool(store: Workspace, options: DistancesOptions) -> MetricInputs:
    # The published method uses every take.
    corpus = Corpus.as_ingested(store) if options.published else Corpus.open(store)
    labels = store.find("labels")
    speakers = corpus.features.read("speaker").tolist()
    if len(speakers) < 2:
        raise InputError(
            f"{options.workspace} has one speaker, {speakers[0]}. Distances need two; check --pattern."
        )
    utterances = corpus.takes[FRAME_COLUMNS].assign(key=corpus.content_keys)
    prompts = sorted(utterances.prompt.unique())
    if not options.published:
        utterances = utterances[corpus.takes.used & ~utterances.speaker.isin(corpus.speakers_without_speech)]
    if chosen := known("--prompt", options.prompts, prompts):
        utterances = utterances[utterances.prompt.isin(chosen)]
    if not utterances.speech_frames.any():
        raise InputError(f"No speech was found in the recordings of {options.workspace}. Listen to them.")
    treatment: Treatment | None = "centred" if options.published else None
    units = sorted({*prompts, *(labels.read("group_name") if labels and options.wrong else [])})
    has_neural = (
        options.model or "neural" in options.metrics or "distances/neural" in store.names("distances")
    )
    return MetricInputs(
        corpus,
        labels,
        speakers,
        utterances,
        corpus.speakers_without_speech,
        corpus.verdict_key.get("left_out", ""),
        treatment if options.subtract_mean else "none",
        Settings(options.published, options.screen, options.vowels or {}),
        sorted(chosen),
        _read_wrong(options.wrong, speakers, units, long_prompts_of(utterances)) if options.wrong else [],
        chosen_model(store, SPEAKER_RESULTS[::-1], options.model) if has_neural else None,
        insisted=bool(options.metrics),
        seed=options.seed,
    )


def _result(store: Workspace, name: str, pool: MetricInputs, options: DistancesOptions) -> Result:
    """The metric's result: the one that is there, one grown from it, or a new one."""
    kind = (PUBLISHED if options.published else METRICS)[name]
    key = options.key(prompts=pool.prompts, wrong=pool.wrong, model=pool.model and pool.model.weights)
    others = {option for other in METRICS.values() for option in other.own_options} - {*kind.own_options}
    key = {option: value for option, value in key.items() if option not in {"metrics", "refit", *others}}
    key |= {"left_out": pool.left_out}
    watched = Watched.of([options.wrong]) if "wrong" in key else None
    recipe = Recipe(f"distances/{name}", _VERSION, key, pool.results(kind.needs), options.seed, watched)
    recipe, earlier = _grown(store, recipe, pool, kind.needs, refit=options.refit)

    def compute(job: Job) -> xr.Dataset:
        dataset = compute_metric(name, kind, pool.meeting(kind.needs), earlier, job)
        return dataset.assign_attrs({"model": asdict(pool.model)} if pool.model and "model" in key else {})

    return build(store, recipe, compute)


def _manner_result(store: Workspace, name: str, pool: MetricInputs, options: DistancesOptions) -> Result:
    """`_result`, for a metric of manner."""
    kind = MANNER[name].kind
    word, _, measures = store.state(kind)
    if word != "current" or not measures:
        raise Unavailable(f"its measures are missing or out of date: run {MANNER[name].made_by}")
    model = measures.attrs["options"].get("model")
    key = {"published": False, "prompts": pool.prompts, "left_out": pool.left_out, "model": model}
    recipe = Recipe(f"distances/{name}", 1, key, {"features": pool.features, kind: measures})
    recipe, earlier = _grown(store, recipe, pool, "speech", refit=options.refit)
    return build(store, recipe, partial(compute_manner, name, pool.meeting("speech"), earlier))


def _grown(
    store: Workspace, recipe: Recipe, pool: MetricInputs, need: Need, *, refit: bool
) -> tuple[Recipe, KeptWork | None]:
    """The work to grow the result from, if any. A grown result differs from a new one, so its key says so."""
    earlier, extends = None, None
    if not refit and (last := _last_alike(store, recipe)):
        if (
            last.attrs["inputs"] == recipe.attrs["inputs"]
            and last.attrs["options"]["left_out"] == pool.left_out
        ):
            extends = last.attrs["options"].get("extends")
        elif (work := KeptWork.of(last)).background.suits(pool.meeting(need)):
            earlier, extends = work, last.key
    return replace(recipe, options={**recipe.options, "extends": extends}) if extends else recipe, earlier


def _last_alike(store: Workspace, recipe: Recipe) -> Result | None:
    """The last result of this name, if it is whole and differs from the recipe's in its takes at most."""

    def method(attrs: Mapping[str, Any]) -> str:
        return digest(
            [
                attrs["algorithm_version"],
                attrs["seed"],
                attrs["options"] | {"extends": None, "left_out": None},
            ]
        )

    with suppress(DamagedResult):
        if (last := store.pointed(recipe.name)) and method(last.attrs) == method(recipe.attrs):
            last.check(whole=True)
            return last
    return None


def _read_wrong(
    path: PathLike, speakers: list[str], units: list[str], long: frozenset[str]
) -> list[tuple[str, str]]:
    table = read_table(locate(path), expect=ID_HEADERS, may_be_empty=True)
    whose = known(f"{path}, speaker", table.text(ID_HEADERS), speakers)
    given = table.text(("unit", "breath_group", "group", "prompt"))
    # The groups that dtw finds in a long prompt are numbered.
    found = [name for name in given if name.rpartition("/")[0] in long and name.rpartition("/")[2].isdigit()]
    names = known(f"{path}, unit", given, [*units, *found])
    return sorted(set(zip(whose, names, strict=True)))
