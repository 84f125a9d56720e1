"""`distances`: a speaker-by-speaker matrix for each metric."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.phones import VOWELS, canonical, cardinal_vowels
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.checks import known, several
from voicespace.engine.options import (
    Flag,
    Location,
    Names,
    Options,
    Seed,
    WorkspaceFolder,
    command,
)
from voicespace.metrics.base import Metric
from voicespace.metrics.cv import PRIOR_FRAMES, CanonicalVowels
from voicespace.metrics.dtw import Dtw
from voicespace.metrics.gmm import Gmm
from voicespace.metrics.hmm import PhoneHmms
from voicespace.metrics.pools import pool_tree
from voicespace.stages.distances.tiles import Models, fill_matrix, model_speakers
from voicespace.stages.shared.matrices import BUILT_IN_METRICS, join_matrices
from voicespace.stages.shared.parallel import why_not_parallel
from voicespace.stages.shared.voices import Voices, plans, unit_table
from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate
from voicestore.inputs.speakers import ID_HEADERS
from voicestore.inputs.tables import read_table
from voicestore.store import schema
from voicestore.store.drafts import Part
from voicestore.store.results import Result
from voicestore.store.utterances import one_take_each, utterance_table
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_NEEDS_LABELS = "it needs phone labels: ingest with --labels DIR, or for English --align en"


class _Unavailable(Exception):
    """The corpus does not allow a metric. The message is the reason."""


@dataclass(frozen=True)
class _Pool:
    features: Result
    labels: Result | None
    speakers: list[str]
    utterances: pd.DataFrame
    subtract_mean: bool
    # Whether the user named the metrics, and so overrules a doubt about them.
    insisted: bool

    def frames_each(self, frames: "pd.Series[int]", speaker: "pd.Series[str]") -> Integers:
        return frames.groupby(speaker.to_numpy()).sum().reindex(self.speakers, fill_value=0).to_numpy()

    def model(self, job: Job, metric: Metric, data: Integers, units: pd.DataFrame | None = None) -> Models:
        labels = self.labels if units is None and "labels" in job.recipe.inputs else None
        voices = Voices(
            self.features, labels, self.subtract_mean, plans(self.speakers, self.utterances, units)
        )
        return model_speakers(job, metric, self.speakers, voices, data)

    def labelled(self) -> tuple[list[str], Integers]:
        """The phones' names, and each speaker's labelled frames."""
        if self.labels:
            takes = self.utterances[self.labels.read("phone_source")[self.utterances.index] != "none"]
            if len(takes):
                return self.labels.read("phone_name").tolist(), self.frames_each(takes.frames, takes.speaker)
        raise _Unavailable(_NEEDS_LABELS)


def _vowels(words: list[str]) -> dict[str, list[str]]:
    vowels: dict[str, list[str]] = {}
    for name, _, phone in (word.partition("=") for word in words):
        vowels.setdefault(name, []).append(phone)
    return vowels


class DistancesOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    metrics: Annotated[
        Names, Flag("Default: all that the corpus allows.", "M...", name="--metric", choices=BUILT_IN_METRICS)
    ] = ()
    prompts: Annotated[Names, Flag("Use only these prompts.", "P...", name="--prompt")] = ()
    wrong: Annotated[
        Location | None,
        Flag("A table of `speaker` and `unit`: takes that dtw must leave out.", "TABLE", path=True),
    ] = None
    screen: Annotated[bool, Flag("Set aside takes that are unlike other speakers' takes of their unit.")] = (
        True
    )
    vowels: Annotated[
        Mapping[str, Names] | None,
        Flag("The phones that cv counts as a, i or u.", "a=PHONE...", name="--vowel", parse=_vowels),
    ] = None
    subtract_mean: Annotated[
        bool, Flag("Take off each speaker's mean cepstrum, so that a microphone is not a voice.")
    ] = True
    seed: Seed = 0

    def check(self) -> None:
        known("--vowel", list(self.vowels or {}), VOWELS)

    def results(self) -> list[str]:
        return [f"distances/{metric}" for metric in self.metrics] or ["distances"]


@command(DistancesOptions)
def distances(options: DistancesOptions) -> xr.Dataset:
    """Compute the distance between every two speakers."""
    asked, vowels = options.metrics, options.vowels or {}
    store = Workspace.open(options.workspace)
    features, labels = store.require("features"), store.find("labels")
    speakers, utterances = features.read("speaker").tolist(), utterance_table(features)
    if len(speakers) < 2:
        raise InputError(
            f"{options.workspace} has one speaker, {speakers[0]}. Distances need two; check --pattern."
        )
    if chosen := sorted(known("--prompt", several(options.prompts), sorted(set(utterances.prompt)))):
        utterances = utterances[utterances.prompt.isin(chosen)]
    if not utterances.speech.any():
        raise InputError(f"No speech was found in the recordings of {options.workspace}. Listen to them.")
    pool = _Pool(features, labels, speakers, utterances, options.subtract_mean, bool(asked))
    own: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
        "dtw": (_dtw, {"wrong": _read_wrong(options.wrong, pool), "screen": options.screen}),
        "gmm": (_gmm, {}),
        "cv": (_cv, {"vowels": {vowel: several(names) for vowel, names in vowels.items()}}),
        "hmm": (_hmm, {}),
    }
    results = []
    for name in (name for name in BUILT_IN_METRICS if name in asked or not asked):
        compute, settings = own[name]
        inputs = {"features": features} | ({} if name == "gmm" else {"labels": labels})
        recipe = Recipe(
            f"distances/{name}",
            1,
            {"prompts": chosen, "subtract_mean": options.subtract_mean, **settings},
            inputs,
            options.seed,
        )
        try:
            if name in ("cv", "hmm") and not labels:
                raise _Unavailable(_NEEDS_LABELS)
            results.append(build(store, recipe, partial(_matrix, name, pool, partial(compute, **settings))))
        except _Unavailable as reason:
            if asked:
                raise InputError(f"{name} cannot be computed: {reason}.") from None
            log.warning("%s is left out: %s.", name, reason)
            store.forget(recipe.name)
    return join_matrices(store, results)


def _matrix(
    name: str, pool: _Pool, compute: Callable[[Job, _Pool], tuple[Models, Arrays]], job: Job
) -> xr.Dataset:
    models, extras = compute(job, pool)
    usable = [models.summary["usable_frames"]]
    return schema.dataset(
        "distances", metric=[name], speaker=pool.speakers, other=pool.speakers, usable_frames=usable, **extras
    )


def _dtw(
    job: Job, pool: _Pool, *, wrong: list[tuple[str, str]], screen: bool
) -> tuple[Models, dict[str, Any]]:
    units = unit_table(pool.utterances, pool.labels, wrong)
    too_long = units.frames > MAX_FRAMES
    limit = (
        f"over the limit of {MAX_FRAMES // FRAME_RATE} s for a DTW unit; mark breath groups, or list segments"
    )
    if too_long.all():
        raise _Unavailable(f"every take is {limit}" if len(units) else "no two speakers share a prompt")
    if too_long.any():
        job.notice(f"dtw leaves out {too_long.sum()} takes that are {limit}.")
    units = units[~too_long]
    if doubt := why_not_parallel(pool.features, one_take_each(pool.utterances), job.recipe.seed):
        if not pool.insisted:
            raise _Unavailable(f"{doubt}. Check --pattern, or insist with --metric dtw")
        job.notice(f"dtw may mislead: {doubt}.")
    metric = Dtw(max(1, int(units.groupby("speaker").size().median()) // 10), screen)
    models = pool.model(job, metric, pool.frames_each(units.frames, units.speaker), units)
    speakers = np.repeat(pool.speakers, models.summary["set_aside_count"])
    names = np.array(sorted(set(units.unit)))[models.summary["set_aside"]]
    if len(names):
        takes = some((f"{speaker} {name}" for speaker, name in zip(speakers, names, strict=True)), 10)
        job.notice(f"dtw sets aside {len(names)} of {len(units)} takes as unlike their unit: {takes}.")
    fill_matrix(job, metric, models, ["shared_units"])
    return models, {"set_aside_speaker": speakers, "set_aside_unit": names}


def _gmm(job: Job, pool: _Pool) -> tuple[Models, dict[str, Any]]:
    models = pool.model(job, Gmm(), pool.frames_each(pool.utterances.speech, pool.utterances.speaker))
    fill_matrix(job, Gmm(), models)
    return models, models.background.load(["standard_error"])


def _cv(job: Job, pool: _Pool, *, vowels: Mapping[str, list[str]]) -> tuple[Models, dict[str, Any]]:
    names, data = pool.labelled()
    found = cardinal_vowels(names)
    for vowel, given in vowels.items():
        found[vowel] = known("--vowel", canonical([*given, *names])[: len(given)], names)
    cure = f"among the phones ({some(names, 12)}); name them as in --vowel a=NAME"
    if not any(found.values()):
        raise _Unavailable(f"/a/, /i/ and /u/ are not {cure}")
    metric = CanonicalVowels([[names.index(name) for name in found[vowel]] for vowel in VOWELS])
    models = pool.model(job, metric, data)
    for vowel, frames in zip(VOWELS, models.summary["vowel_frames"].T, strict=True):
        if not found[vowel]:
            job.notice(f"cv does without /{vowel}/, which is not {cure}.")
        elif few := [
            speaker for speaker, n in zip(pool.speakers, frames, strict=True) if n <= PRIOR_FRAMES // 4
        ]:
            job.notice(f"cv: little or no /{vowel}/ from {some(few, 10)}; the pool's stands in.")
    fill_matrix(job, metric, models)
    return models, {"vowel": VOWELS, "vowel_frames": models.summary["vowel_frames"]}


def _hmm(job: Job, pool: _Pool) -> tuple[Models, dict[str, Any]]:
    names, data = pool.labelled()
    metric = PhoneHmms(len(names))
    models = pool.model(job, metric, data)
    fill_matrix(job, metric, models)
    tree = job.parts("pools", [partial(_pool_tree, models.blocks)])[0].load()
    references = np.array(pool.speakers)[tree["reference"]]
    return models, {
        "pool_children": tree["children"],
        "pool_loss": tree["loss"],
        "pool_reference": references,
    }


def _pool_tree(blocks: Sequence[Part]) -> Arrays:
    return pool_tree(**join([block.load(["counts", "sums", "log_likelihood"]) for block in blocks]))._asdict()


def _read_wrong(path: PathLike | None, pool: _Pool) -> list[tuple[str, str]]:
    if path is None:
        return []
    table = read_table(locate(path), expect=ID_HEADERS, may_be_empty=True)
    units = {
        *pool.features.read("utterance_prompt"),
        *(pool.labels.read("group_name") if pool.labels else []),
    }
    speakers = known(f"{path}, speaker", table.require(ID_HEADERS), pool.speakers)
    names = known(f"{path}, unit", table.require(("unit", "breath_group", "group", "prompt")), sorted(units))
    return sorted(set(zip(speakers, names, strict=True)))
