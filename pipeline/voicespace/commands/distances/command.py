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
from voicespace.engine import cluster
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
from voicespace.metrics.voice import STYLE_METRICS, StyleMetric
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

log = logging.getLogger("voicespace")

_EUCLIDEAN = 0.5
_RELIABILITY_SPEAKERS = 300

SECONDS_A_SPEAKER = 15
# The silence on each side of the speech that the recogniser is given.
_MARGIN_SECONDS = 0.25
_RATE = 16000

_VERSION = 6
# A matrix of this many speakers takes 1.6 GB.
_LARGEST_MATRIX = 20_000


def _parse_vowels(words: list[str]) -> dict[str, list[str]]:
    """Parse --vowel arguments such as `a=AA` into a list of phones for each vowel.

    A vowel that is named several times collects all its phones, in order.
    """
    vowels: dict[str, list[str]] = {}
    for name, _, phone in (word.partition("=") for word in words):
        vowels.setdefault(name, []).append(phone)
    return vowels


class DistancesOptions(Options):
    """The options of `distances`."""

    workspace: WorkspaceFolder
    _: KW_ONLY
    metrics: Names = option(
        (),
        "The metrics to compute. Default: all that the corpus allows.",
        "M...",
        name="--metric",
        choices=BUILT_IN_METRICS,
    )
    published: bool = option(
        False, "Use the Neologos paper's metrics, with no correction for rooms, hubs or reliability."
    )
    refit: bool = option(False, "Fit each metric again to the current speakers, as a new workspace would.")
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
        None, "The phones that cv counts as a, i or u.", "a=PHONE...", name="--vowel", parse=_parse_vowels
    )
    subtract_mean: bool = option(
        True, "Normalise each speaker's cepstra, to remove the effect of the microphone."
    )
    seed: Seed = 0

    def check(self) -> None:
        """Raise `InputError` for an unknown vowel, or for --published with a metric not in the paper."""
        known("--vowel", list(self.vowels or {}), VOWELS)
        others = [name for name in self.metrics if name not in PUBLISHED]
        others += [f"--{name}" for name in ("model", "recogniser") if self.names_model(name)]
        if self.published and others:
            raise InputError(f"--published gives the paper's metrics, which do not include {some(others)}.")

    def remembered(self) -> dict[str, Any]:
        """Return the options to reuse when a metric is refreshed, with the seed and with `model` None."""
        return self.key(seed=self.seed, model=None)

    def names_model(self, option: str) -> bool:
        """Return whether this option was given a model, other than `none`."""
        return getattr(self, option, None) not in (None, NO_MODEL)

    def results(self) -> list[str]:
        """Return the names of the results that this run stores.

        These are `distances/METRIC` for each --metric, or just `distances` if none is named.
        """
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
    store = Workspace.open(options.workspace, ahead=True)
    results = _build_metrics(store, options)
    for name in BUILT_IN_METRICS if options.published else ():
        if name not in PUBLISHED and store.forget(f"distances/{name}"):
            log.warning("%s is no longer current, since it is not one of the paper's metrics.", name)
    return join_matrices(store, results)


def refresh(workspace: Workspace, options: DistancesOptions, name: str) -> None:
    """Recompute a metric, along with the metrics computed with it and any that the corpus now allows.

    `name` is `distances/METRIC`, or `distances` for every metric. Other metrics are skipped if they were
    stored with different options, or the user declined them. The --wrong table that dtw last used is read
    again.
    """
    metric = name.partition("/")[2]
    stored = workspace.names("distances")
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
    _build_metrics(workspace, replace(options, wrong=wrong), skipped)


def _build_metrics(
    store: Workspace, options: DistancesOptions, skipped: Collection[str] = ()
) -> list[Result]:
    """Compute each wanted metric that is not stored yet, and return all their results.

    A metric that the corpus does not allow is skipped with a warning, or is an error if the user asked for
    it.

    The stored result of a metric that is not allowed is forgotten. Metrics in `skipped` are left untouched,
    and are not returned. With a recogniser, the `uncertainty` result is stored first.
    """
    pool = _read_inputs(store, options)
    recogniser = chosen_model(store, ["uncertainty"], options.recogniser)
    if recogniser and not options.published:
        store_uncertainty(pool.corpus, recogniser)

    def attempt(name: str, asked: bool) -> Result | None:
        """Return one metric's result, or None if the corpus does not allow it."""
        try:
            build_metric = _build_manner_metric if name in STYLE_METRICS else _build_metric
            return build_metric(store, name, pool, options)
        except Unavailable as error:
            reason = str(error).replace("{}", name)
            if asked:
                raise InputError(f"{name} cannot be computed: {reason}.") from None
            log.warning("%s is left out: %s.", name, reason)
            store.forget(f"distances/{name}")
            return None

    wanted = _choose_metrics(store, pool, options).items()
    calls = [partial(attempt, name, asked) for name, asked in wanted if name not in skipped]
    results = list(filter(None, cluster.together("distances", calls)))
    if results and cluster.is_started():
        # The name `distances` means the latest metric, which must not depend on the order of finishing.
        last = results[-1].attrs["name"]
        store.point(last, results[-1], store.request(last), store.last_options(last))
    return results


def _choose_metrics(store: Workspace, pool: MetricInputs, options: DistancesOptions) -> dict[str, bool]:
    """Return the metrics to try, each with whether the user asked for it explicitly.

    The stored results of metrics that no longer apply are forgotten.

    By default these are all metrics, or the paper's with --published. A metric that needs a model or stored
    measures is included only if it has them. Above `matrices.SMALL_POOL` speakers the default is only the
    vector metrics, with a warning.

    Raises:
        InputError: A requested metric compares every pair, and there are too many speakers.
    """
    wanted = {}
    speakers = len(pool.speakers)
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
            f"{_LARGEST_MATRIX:,}. Without --published and --metric, the vector metrics have no limit."
        )
    for name, manner in STYLE_METRICS.items() if not options.published else ():
        asked = name in options.metrics or options.names_model(manner.option)
        if asked or (not options.metrics and store.pointed(manner.kind)):
            wanted[name] = asked
        elif not store.pointed(manner.kind):
            store.forget(f"distances/{name}")
    return wanted


def _read_inputs(store: Workspace, options: DistancesOptions) -> MetricInputs:
    """Open the corpus, and return the speakers, takes and settings that every metric starts from.

    Unused takes, and the takes of speakers without speech, are left out unless --published is given. --prompt
    restricts the takes further. The --wrong table is read, and the speaker model is chosen.

    Raises:
        InputError: The corpus has only one speaker, or no speech.
    """
    # The published method uses every take.
    corpus = Corpus.as_ingested(store) if options.published else Corpus.open(store)
    labels = store.find("labels")
    speakers = corpus.features.read("speaker").tolist()
    if len(speakers) < 2:
        raise InputError(
            f"{options.workspace} has one speaker, {speakers[0]}. Distances need two, and so do the commands "
            "that compare speakers. If there are more, check --pattern. For one voice, use `check`, `audit`, "
            "`split --by take`, `export` and `report`."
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


def _read_wrong(
    path: PathLike, speakers: list[str], units: list[str], long: frozenset[str]
) -> list[tuple[str, str]]:
    """Read the --wrong table, and return its sorted (speaker, unit) pairs. Unknown names are errors.

    `long` has the prompts that dtw cuts into numbered breath groups.

    Any `PROMPT/NUMBER` of such a prompt is accepted as a unit. Repeated pairs are returned once.
    """
    table = read_table(locate(path), expect=ID_HEADERS, may_be_empty=True)
    whose = known(f"{path}, speaker", table.text(ID_HEADERS), speakers)
    given = table.text(("unit", "breath_group", "group", "prompt"))
    # The groups that dtw finds in a long prompt are numbered.
    found = [name for name in given if name.rpartition("/")[0] in long and name.rpartition("/")[2].isdigit()]
    names = known(f"{path}, unit", given, [*units, *found])
    return sorted(set(zip(whose, names, strict=True)))


def _build_metric(store: Workspace, name: str, pool: MetricInputs, options: DistancesOptions) -> Result:
    """Return an acoustic metric's result: the stored one, an extension of the last one, or a new one.

    With --refit, the last result is not extended. `Unavailable` is raised if the corpus lacks what the metric
    needs.
    """
    kind = (PUBLISHED if options.published else METRICS)[name]
    key = options.key(prompts=pool.prompts, wrong=pool.wrong, model=pool.model and pool.model.weights)
    others = {option for other in METRICS.values() for option in other.own_options} - {*kind.own_options}
    key = {option: value for option, value in key.items() if option not in {"metrics", "refit", *others}}
    key |= {"left_out": pool.left_out}
    watched = Watched.of([options.wrong]) if "wrong" in key else None
    recipe = Recipe(f"distances/{name}", _VERSION, key, pool.results(kind.needs), options.seed, watched)
    recipe, earlier = _plan_extension(store, recipe, pool, kind.needs, refit=options.refit)

    def compute(job: Job) -> xr.Dataset:
        dataset = compute_metric(name, kind, pool.prepare(kind.needs), earlier, job)
        return dataset.assign_attrs({"model": asdict(pool.model)} if pool.model and "model" in key else {})

    return build(store, recipe, compute)


def _build_manner_metric(
    store: Workspace, name: str, pool: MetricInputs, options: DistancesOptions
) -> Result:
    """Return a speaking style or channel metric's result, computing or extending it if needed.

    Raises:
        Unavailable: The measures that it needs are missing or out of date.
    """
    kind = STYLE_METRICS[name].kind
    if not (measures := store.state(kind).current):
        raise Unavailable(f"its measures are missing or out of date: run {STYLE_METRICS[name].made_by}")
    model = measures.attrs["options"].get("model")
    key = {"published": False, "prompts": pool.prompts, "left_out": pool.left_out, "model": model}
    recipe = Recipe(f"distances/{name}", 1, key, {"features": pool.features, kind: measures})
    recipe, earlier = _plan_extension(store, recipe, pool, "speech", refit=options.refit)
    return build(store, recipe, partial(compute_manner, name, pool.prepare("speech"), earlier))


def _plan_extension(
    store: Workspace, recipe: Recipe, pool: MetricInputs, need: Need, *, refit: bool
) -> tuple[Recipe, KeptWork | None]:
    """Decide whether the last result can be extended, and return the recipe and the work to reuse, if any.

    An extended result differs from one fitted anew, so the recipe's key records what it `extends`.

    It can be extended if it used the same method and its background is still reusable, unless `refit` is set.
    If the inputs have not changed at all, the work is None and the recipe is that of the last result.
    """
    earlier = None
    extends = None
    if not refit and (last := _last_compatible(store, recipe)):
        if (
            last.attrs["inputs"] == recipe.attrs["inputs"]
            and last.attrs["options"]["left_out"] == pool.left_out
        ):
            extends = last.attrs["options"].get("extends")
        elif (work := KeptWork.of(last)).background.is_reusable(pool.prepare(need)):
            earlier = work
            extends = last.key
    if extends:
        recipe = replace(recipe, options={**recipe.options, "extends": extends})
    return recipe, earlier


def _last_compatible(store: Workspace, recipe: Recipe) -> Result | None:
    """Return the last result of this name if it is intact and used the same method, or else None."""

    def method(attrs: Mapping[str, Any]) -> str:
        """Return a hash of the version, seed and options, apart from which takes were used."""
        options = attrs["options"] | {"extends": None, "left_out": None}
        return digest([attrs["algorithm_version"], attrs["seed"], options])

    with suppress(DamagedResult):
        if (last := store.pointed(recipe.name)) and method(last.attrs) == method(recipe.attrs):
            last.check(whole=True)
            return last
    return None


def compute_manner(name: str, pool: MetricInputs, earlier: KeptWork | None, job: Job) -> xr.Dataset:
    """Compute a speaking style or channel metric from each speaker's median measures.

    Returns the variables of its `distances` result. The background of an `earlier` result is reused.

    Its `metric_weight` is 0, and its weight is given as `manner_weight` instead. `Unavailable` is raised if
    no take has any of the measures.
    """
    manner = STYLE_METRICS[name]
    measures = list(manner.least_spread)
    takes = pool.utterances[["speaker"]].join(pool.corpus.measures[measures])
    takes = takes.dropna(how="all", subset=measures)
    if takes.empty:
        raise Unavailable("no take could be measured")
    speakers = takes.groupby("speaker").median().reindex(pool.speakers)
    if earlier:
        fitted = earlier.background
        computed = int(np.sum(earlier.rows_for(pool.keys) < 0))
    else:
        arrays = manner.background(speakers)
        computed = len(speakers)
        fitted = Background(arrays, _manner_reliability(manner, takes, arrays), pool.keys, [], 0)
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


def _manner_reliability(manner: StyleMetric, takes: pd.DataFrame, background: Arrays) -> float:
    """Estimate a metric's split-half reliability, from the even and odd takes of a sample of speakers.

    Returns NaN if most speakers have only one take.
    """
    is_odd = takes.groupby("speaker").cumcount() % 2 == 1
    even, odd = (takes[half].groupby("speaker").median() for half in (~is_odd, is_odd))
    if 2 * len(odd) < len(even):
        return np.nan
    sample = odd.index[:: -(-len(odd) // _RELIABILITY_SPEAKERS)]
    halves = (manner.vectors(half.loc[sample], background) for half in (even, odd))
    first, second = (exact_matrix(half, _EUCLIDEAN) for half in halves)
    return reliability(first, second, 2)


def store_uncertainty(corpus: Corpus, model: Pretrained) -> Result:
    """Store and return the `uncertainty` result: a recogniser's entropy on each speaker's takes.

    Takes that this model has already processed are not processed again.

    Only about `SECONDS_A_SPEAKER` seconds of each speaker's takes are measured, and the other takes have NaN.
    """
    options = {"model": model.weights, **corpus.verdict_key}
    recipe = Recipe("uncertainty", 1, options, {"features": corpus.features}, watched=track_model(model))
    return build(corpus.workspace, recipe, partial(_compute_uncertainty, corpus, model))


def _compute_uncertainty(corpus: Corpus, model: Pretrained, job: Job) -> xr.Dataset:
    """Run the recogniser on the chosen takes that lack a value, and return the `uncertainty` dataset."""
    takes = corpus.takes
    wanted = _choose_takes(takes)
    values = pd.Series(np.nan, takes.index)
    if (earlier := earlier_result(job)) and earlier.attrs["options"]["model"] == model.weights:
        known = column(earlier, "uncertainty").set_axis(column(earlier, "take"))
        values[wanted] = known.reindex(takes["take"][wanted]).to_numpy()
    new = wanted[values[wanted].isna()]
    calls = [
        partial(
            _measure_uncertainty,
            model,
            corpus.features,
            corpus.clips(batch),
            batch[["first_frame", "frames"]].to_numpy(),
        )
        for batch in batches(takes.loc[new], 8)
    ]
    if parts := job.parts("running the recogniser", calls):
        values[new] = join([part.load() for part in parts])["uncertainty"]
    return schema.dataset("uncertainty", take=takes["take"], uncertainty=values).assign_attrs(
        model=model.name
    )


def _choose_takes(takes: pd.DataFrame) -> pd.Index:
    """Return the index of each speaker's first takes, up to `SECONDS_A_SPEAKER` but at least one take.

    Takes are ordered by prompt, so that all speakers are measured on the same texts.

    Only used takes are chosen. The index is returned sorted.
    """
    usable = takes[takes.used].sort_values(["prompt", "take"])
    seconds = usable.groupby("speaker").duration
    return usable.index[(seconds.cumsum() <= SECONDS_A_SPEAKER) | (seconds.cumcount() == 0)].sort_values()


def _measure_uncertainty(
    model: Pretrained, features: Result, clips: Sequence[Clip], frames: np.ndarray
) -> Arrays:
    """Return as `uncertainty` the recogniser's entropy on each clip's speech, in bits per emitted symbol.

    `frames` has shape (clips, 2): each take's first frame and its number of frames.

    The speech gets `_MARGIN_SECONDS` on each side, and is cut to `SECONDS_A_SPEAKER` seconds.
    """
    is_speech = FrameReader(features, "is_speech")
    values = []
    for clip, (first, count) in zip(clips, frames, strict=True):
        span = speech_span(is_speech(first, count))
        start = max(span.start / FRAME_RATE - _MARGIN_SECONDS, 0)
        end = min(span.stop / FRAME_RATE + _MARGIN_SECONDS, count / FRAME_RATE, start + SECONDS_A_SPEAKER)
        samples = read_again(replace(clip, start=clip.start + start, end=clip.start + end), _RATE)
        bits, symbols = ctc_entropy(model, samples, _RATE)
        values.append(bits / max(symbols, 1))
    return {"uncertainty": np.array(values)}
