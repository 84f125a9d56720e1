"""`audit`: find one person under two ids, takes under the wrong id, two people under one, and copies."""

import hashlib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, components, unit_length
from voicespace.commands.audit.findings import (
    BEYOND,
    NamedTakes,
    SuspectLists,
    personal_details,
    smaller_id_first,
    suggest_corrections,
    twin_list,
)
from voicespace.commands.audit.leaks import OWN_SPLIT, GivenSplit
from voicespace.commands.audit.scoring import (
    MOST_COMPARED,
    SIDE,
    WIDE_SIDE,
    choose_readings,
    find_strays,
    find_twins,
    read_embeddings,
    score_ids,
    spoken_takes,
    take_blocks,
)
from voicespace.data import refreshing
from voicespace.data.copies import find_copies
from voicespace.data.corpus import Corpus
from voicespace.data.crowds import crowd_warning
from voicespace.data.descriptions import shows_voice
from voicespace.data.matrices import BUILT_IN_METRICS, metric_weight
from voicespace.data.models import NO_MODEL, SPEAKER_RESULTS, chosen_model
from voicespace.data.placements import Choices
from voicespace.data.speakers import speaker_table
from voicespace.data.speech import SpeakerModel, take_vectors
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import Force, Location, Options, Seed, WorkspaceFolder, command, option
from voicespace.identity.twins import FEWEST_SPEAKERS
from voicespace.reporting.audit import corrections_table
from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.decisions import IDS
from voicestore.store.results import Result, quick_digest
from voicestore.store.utterances import open_located
from voicestore.store.watching import Watched
from voicestore.store.workspace import ANSWERED, Workspace

_VERSION = 7


class AuditOptions(Options):
    """The options of `audit`."""

    workspace: WorkspaceFolder
    _: KW_ONLY
    output: Location | None = option(
        None, "Write the suggestions as a .csv or .xlsx table, for `decide`.", "TABLE"
    )
    split: str | None = option(
        None,
        f"Check the split in this column for leaks, and exit with 3 if it has any. `{OWN_SPLIT}` is the "
        "workspace's own. Default: the one checked last, or else `subset`; `none` checks none.",
        "COLUMN",
        keyed=False,
    )
    model: SpeakerModel = None
    embeddings: Location | None = option(
        None, "Your own vector for each utterance, named by its name or path.", "FILE"
    )
    force: Force = False
    seed: Seed = 0

    def check(self) -> None:
        """Raise `InputError` if both --model and --embeddings are given."""
        if self.model not in (None, NO_MODEL) and self.embeddings:
            raise InputError("Give --model or --embeddings, not both.")

    def remembered(self) -> dict[str, object]:
        """Return the options to reuse when the audit is refreshed: only the seed."""
        return {"seed": self.seed}

    def results(self) -> list[str]:
        """Return the name of the result that this command stores."""
        return ["audit"]


@dataclass(frozen=True)
class _AuditInputs:
    """The inputs of an audit.

    Attributes:
        embeddings: A vector for each take, from a model or from the user. None if there are none.
        metrics: The workspace's current distances, by metric name.
        details: The speakers' sex and age, from `personal_details`.
    """

    corpus: Corpus
    named: NamedTakes
    copies: Result
    embeddings: Result | Floats | None
    metrics: Mapping[str, Result]
    details: pd.DataFrame

    def key(self) -> dict[str, object]:
        """Return the hashes of these inputs, for the audit's cache key.

        They are not declared as the result's inputs, because its findings stay valid when they change.

        The key covers the metrics, the embeddings, the copies, the speakers' sex and age, and which takes are
        left out.
        """
        vectors = self.embeddings
        if isinstance(vectors, np.ndarray):
            hashed = hashlib.sha256(vectors.tobytes()).hexdigest()
        else:
            hashed = vectors.key if vectors else ""
        return {
            "matrices": {name: metric.key for name, metric in self.metrics.items()},
            "embeddings": hashed,
            "copies": self.copies.key,
            "details": quick_digest(self.details.to_csv()),
            **self.corpus.verdict_key,
        }


@command(AuditOptions)
def audit(options: AuditOptions) -> xr.Dataset:
    """Rank the ids that may be one person, and the takes that may be under the wrong id. It changes nothing.

    Returns:
        Four lists, likeliest first: `twin`, `stray`, `mixed` (an id that may hold two people) and `copy`.
        In each, `_flagged` marks the entries that pass a threshold set on this corpus.
        With a split, also `leak_kind` and `leak_item` for each thing that several panels have.
        `to_dataframe()` has a row for each flagged entry and each leak, with its `kind`.

    Examples:
        >>> found = vs.audit("study")
        >>> int(found.copy_flagged.sum())
        0
    """
    workspace = Workspace.open(options.workspace, ahead=True)
    corpus = Corpus.open(workspace)
    features = corpus.features
    writer = Writer(workspace, [options.embeddings], options.force)
    writer.check_table(options.output)
    named = NamedTakes(corpus)
    split = GivenSplit.find(workspace, corpus, options.split)
    refreshing.refresh(corpus, "distances")
    stored = _reusable_audit(corpus, options) or _build_audit(workspace, options, corpus, named)
    if split and _needs_distances(workspace, stored, split):
        refreshing.prepare_choice(corpus, (), brings_metrics=False)
        stored = _build_audit(workspace, options, corpus, named)
    result = open_located(stored, features)
    if split:
        leaks = split.check_leaks(workspace, stored, named, options.seed, _confirmed_ids(workspace))
        result = result.merge(leaks.open(), combine_attrs="override")
    else:
        workspace.forget("leaks")
    if not options.output:
        return result
    writer.write_table(options.output, corrections_table(result).frame)
    return result.assign_attrs(output=str(options.output))


def refresh(workspace: Workspace, options: AuditOptions, name: str) -> None:
    """Compute the `audit` again, with any embeddings that it had, or else its check for `leaks`.

    `name` says which: "audit" or "leaks". Leaks are checked for the default split, if there is one. No table
    is written.
    """
    corpus = Corpus.open(workspace)
    named = NamedTakes(corpus)
    if name == "audit":
        watched = workspace.watched("audit")
        embeddings = next(iter(watched.places.get("embeddings") or watched.files), None)
        _build_audit(workspace, replace(options, embeddings=embeddings), corpus, named)
    elif split := GivenSplit.find(workspace, corpus, None):
        split.check_leaks(
            workspace, workspace.require("audit"), named, options.seed, _confirmed_ids(workspace)
        )


def _needs_distances(workspace: Workspace, audit: Result, split: GivenSplit) -> bool:
    """Return whether suspected twins are in different panels, and were found without the distances.

    The distances clear some false twins, and `split` uses them. Without them, a split that voicespace made
    could fail the audit of the person who receives it. Distances that the user has forgotten are not needed.
    """
    panels = split.takes.groupby("speaker").panel.first()
    is_declined = any(workspace.is_declined(f"distances/{name}") for name in BUILT_IN_METRICS)
    if is_declined or workspace.names("distances") or not FEWEST_SPEAKERS <= len(panels) <= MOST_COMPARED:
        return False
    twins = schema.table_of(audit.open(), "twin").query("flagged")
    return split.speakers_apart and bool((twins.speaker.map(panels) != twins.other.map(panels)).any())


def _confirmed_ids(workspace: Workspace) -> set[str]:
    """Return the ids that the user has confirmed to be people."""
    return set(Choices(workspace, "").people(IDS).speaker)


def _reusable_audit(corpus: Corpus, options: AuditOptions) -> Result | None:
    """Return the current audit if it can be reused to check the workspace's own split, or else None.

    A new audit would make that split out of date.

    That requires `--split panel`, neither --model nor --embeddings, and an audit of the present `_VERSION`.
    """
    result = refreshing.state_of(corpus, "audit").current
    if options.split != OWN_SPLIT or options.model or options.embeddings or not result:
        return None
    return result if result.attrs["algorithm_version"] == _VERSION else None


def _build_audit(workspace: Workspace, options: AuditOptions, corpus: Corpus, named: NamedTakes) -> Result:
    """Collect the embeddings, distances and copies, and return the `audit` result, computing it if needed.

    The user's --embeddings take precedence over a speaker model. Only distances that are current and have a
    positive weight are used.
    """
    features = corpus.features
    embeddings: Result | Floats | None = None
    model = chosen_model(workspace, SPEAKER_RESULTS, options.model)
    if options.embeddings:
        embeddings = read_embeddings(locate(options.embeddings), named.takes)
    elif model:
        embeddings = take_vectors(workspace, features, model)
    stored = {name.partition("/")[2]: workspace.state(name).current for name in workspace.names("distances")}
    # Metrics with no weight, such as `traits`, do not identify a speaker.
    metrics = {name: result for name, result in stored.items() if result and metric_weight(result) > 0}
    inputs = _AuditInputs(
        corpus, named, find_copies(corpus), embeddings, metrics, personal_details(speaker_table(workspace))
    )
    key = options.key(**inputs.key(), answers=workspace.decisions.last_row(ANSWERED["audit"]))
    places = {"embeddings": [str(locate(options.embeddings))]} if options.embeddings else {}
    watched = replace(Watched.of([options.embeddings]), places=places)
    recipe = Recipe("audit", _VERSION, key, {"features": features}, options.seed, watched=watched)
    return build(workspace, recipe, partial(_compute_audit, inputs))


def _compute_audit(inputs: _AuditInputs, job: Job) -> xr.Dataset:
    """Find twins, strays, mixed ids and copies, and return them with suggested corrections as a dataset.

    Readings and stored distances are used only with `FEWEST_SPEAKERS` to `MOST_COMPARED` speakers. The
    dataset also has the thresholds and each speaker's voice vector. Its attributes name the evidence, and
    count the takes that could not be judged, by reason.
    """
    features = inputs.corpus.features
    named = inputs.named
    embeddings = inputs.embeddings
    takes, ids = spoken_takes(inputs.corpus)
    takes["cleared"] = takes.utterance.isin(named.cleared_takes())
    if notice := crowd_warning(inputs.corpus):
        job.notice(notice)
    if 1 < len(ids) < FEWEST_SPEAKERS:
        job.notice(f"Among fewer than {FEWEST_SPEAKERS} speakers, only the plainest twins are flagged.")
    is_compared = FEWEST_SPEAKERS <= len(ids) <= MOST_COMPARED
    metrics = inputs.metrics if is_compared else {}
    readings = choose_readings(job, features, takes if is_compared else takes[:0])

    blocks = take_blocks(job, inputs.corpus, takes, embeddings)
    id_scores = score_ids(job, blocks, SIDE if len(readings) else WIDE_SIDE)
    pairs, threshold = find_twins(job, features, id_scores, readings, [*metrics.values()], ids, BEYOND)
    pairs = smaller_id_first(pairs, np.bincount(takes.number, minlength=len(ids)))
    twins = twin_list(pairs, threshold, ids, inputs.details, named.cleared_pairs())
    person = components(len(ids), *twins.loc[twins.flagged, ["first", "second"]].to_numpy().T)
    lists = SuspectLists(ids, takes, named, *find_strays(job, blocks, id_scores, person))
    mixed, second_voices, mixed_threshold = lists.list_mixed(id_scores.divided)
    thresholds = {"twin": threshold, "stray": lists.strays.threshold, "mixed": mixed_threshold}
    tables = {
        "twin": lists.list_twins(twins),
        "stray": lists.list_strays(),
        "mixed": mixed,
        "second_voice": second_voices,
        "copy": lists.list_copies(schema.table_of(inputs.copies.open(), "pair"), inputs.corpus.takes),
    }
    dataset = schema.from_tables(
        "audit",
        tables | {"row": suggest_corrections(tables, thresholds, named)},
        **{f"{name}_threshold": value for name, value in thresholds.items()},
        voice_speaker=ids,
        voice_vector=np.concatenate([unit_length(band.part.load()["sums"]) for band in id_scores.bands]),
    )

    sources = ["the takes' spectra", *["readings of shared prompts"] * bool(len(readings)), *metrics]
    if embeddings is not None:
        whose = "the speaker model" if isinstance(embeddings, Result) else "your embeddings"
        sources.append(f"{whose} ({id_scores.space.share:.0%} of a take's score)")
    if isinstance(embeddings, np.ndarray) and (missing := np.sum(~embeddings[takes.utterance].any(axis=1))):
        job.notice(f"No embedding was found for {missing} of the takes, which are judged without one.")
    alone = int(np.sum(id_scores.counts == 1))
    spoken = int(shows_voice(inputs.corpus.takes).sum())
    unjudged = {
        "has too little speech": len(named.takes) - spoken,
        **({"is not in use": spoken - len(takes)} if spoken > len(takes) else {}),
        "is its speaker's only take": alone,
        "has no other speaker to be compared with": 0 if person.any() else len(takes) - alone,
    }
    return dataset.assign_attrs(
        speaker_count=len(features.read("speaker")),
        take_count=len(named.takes),
        judged_count=len(named.takes) - sum(unjudged.values()),
        unjudged=unjudged,
        evidence=[*sources, *(f"the speaker table's {name}" for name in inputs.details)],
    )
