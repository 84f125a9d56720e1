"""`split`: divide the speakers into panels, such as train, dev and test, that each resemble the pool.

With `--by take`, the takes are divided instead, and every speaker is in every panel.
"""

import logging
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, PlainValidator

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.choosing import attributes
from voicespace.choosing.attributes import all_groups, group_variables, with_columns
from voicespace.choosing.inputs import PoolInputs, Work, gather, workspace_at
from voicespace.choosing.options import ChoosingOptions
from voicespace.choosing.panels import (
    LENGTH_TOLERANCE,
    MOST_PANELS,
    REST,
    PanelRules,
    PanelTakes,
    Sizes,
    fill_from_group,
    panel_quotas,
    parse_sizes,
    stored_sizes,
    unmet_by_take,
)
from voicespace.choosing.rules import match_edges, matched_columns
from voicespace.data.crowds import require_people
from voicespace.data.panels import panels_by_speaker, text_keys
from voicespace.data.placements import Choices, Placements, panel_names, take_keys, take_units
from voicespace.engine.building import Recipe
from voicespace.engine.options import Names, command, is_path, known, option
from voicespace.reporting.split import split_table
from voicespace.selection.appraisal import regress_to_mean
from voicespace.selection.energy import embed_speakers, mismatches
from voicespace.selection.panels import divide, one_hot
from voicespace.selection.quality import Run
from voicestore.errors import InputError, some
from voicestore.store import schema
from voicestore.store.decisions import IDS, PANEL, TEXT, as_rows
from voicestore.store.results import Result
from voicestore.store.utterances import column
from voicestore.store.workspace import ANSWERED, Workspace

log = logging.getLogger("voicespace")

# Dropped takes shorten a panel. Its target length is then multiplied by (asked / reached) to the power
# `_DAMPING`, for at most `_MOST_ATTEMPTS` attempts.
_DAMPING = 0.7
_MOST_ATTEMPTS = 8
# The options that only a split of the speakers has.
_OF_SPEAKERS = {
    **{name: f"--{name}" for name in ("match", "pin", "embeddings")},
    "quotas": "--quota",
    "metrics": "--metric",
    "matrices": "--matrix",
}


class SplitOptions(ChoosingOptions):
    """The options of `split`."""

    panels: Annotated[Sizes | None, PlainValidator(parse_sizes)] = option(
        None,
        "Each panel's count of speakers, its share, its length, or `rest`: train=rest dev=10% test=2h.",
        "NAME=SIZE...",
        positional=True,
        parse=attributes.pairs,
    )
    _: KW_ONLY
    by: str | None = option(
        None,
        "With `take`, every speaker is in every panel, no text is in two, and sizes count takes. "
        "Default: as in the earlier split, or speaker.",
        "UNIT",
        choices=("speaker", "take"),
        keyed=False,
    )
    folds: Annotated[int, Field(ge=2, le=MOST_PANELS)] | None = option(
        None, "Make this many equal panels, fold0, fold1 and so on, from the speakers in no other panel.", "K"
    )
    balance: Names = option(
        (), "Keep the distribution of these columns of the takes in every panel.", "COLUMN..."
    )
    pin: Mapping[str, Names] | None = option(
        None,
        "Put speakers in a given panel: comma-separated ids, a file of ids, or COLUMN=VALUE.",
        "PANEL=SPEAKERS...",
        parse=attributes.pins,
    )
    disjoint_prompts: bool = option(
        False, "Give each text to one panel, and drop the other panels' takes of it."
    )
    afresh: bool = option(
        False, "Forget the earlier panels of this name, and assign every speaker again.", keyed=False
    )
    trust_ids: bool = option(
        False, "Confirm that each id is one person, although the audio suggests otherwise.", keyed=False
    )
    seed: int | None = option(
        None, "Another seed gives another split. Default: the earlier split's, or 0.", "N", keyed=False
    )  # type: ignore[assignment]

    @property
    def sizes(self) -> Sizes:
        """Each panel's size by name, including the folds, which share the rest."""
        return {**(self.panels or {}), **{f"fold{k}": REST for k in range(self.folds or 0)}}

    def check(self) -> None:
        """Raise InputError if there is no panel, a panel clashes with the folds, or a pin names no panel.

        With `folds`, a panel clashes if its size is `rest` or its name starts with "fold".
        """
        if not self.sizes:
            raise InputError("Name the panels and their sizes, as in train=0.8 test=0.2, or give --folds.")
        named = self.panels or {}
        if self.folds and (REST in named.values() or any(name.lower().startswith("fold") for name in named)):
            raise InputError(
                "--folds names the folds, and gives them the rest. Name only other panels, with sizes."
            )
        known("--pin", self.pin or {}, list(self.sizes))

    def results(self) -> list[str]:
        """Return the name under which the split is stored, in a list.

        It is `split/NAME`, or `split` if there is no name.
        """
        return [f"split/{self.name}" if self.name else "split"]


@command(SplitOptions)
def split(options: SplitOptions) -> xr.Dataset:
    """Divide the speakers into panels, such as train, dev and test, so that each mirrors the pool.

    When it is run again, everyone keeps their panel, and only new speakers are assigned. With
    `by="take"`, which suits a single voice, the same is true of takes.

    Returns:
        The split. Its `panel` names each speaker's panel, and is empty for speakers in none. `vs.takes`
        has each take's panel.

    Examples:
        >>> result = vs.split("study", {"train": "rest", "test": 6}, match=["sex"])
        >>> result.to_dataframe().panel.value_counts().to_dict()
        {'train': 30, 'test': 6}
    """
    return _split_takes(options) if _is_by_take(options) else make_split(options)


def _is_by_take(options: SplitOptions) -> bool:
    """Return whether to divide the takes. Raise InputError if that would silently replace another kind."""
    workspace = workspace_at(options.source) if is_path(options.source) else None
    choices = Choices(workspace, options.results()[0])
    by_take = options.by == "take" if options.by else choices.is_by_take
    if choices.request and by_take != choices.is_by_take and not options.afresh:
        raise InputError(
            f"The stored {choices.name} is not by {options.by}. "
            "Give --name to keep both, or --afresh to replace it."
        )
    if by_take and not (workspace and workspace.pointed("features")):
        raise InputError("--by take needs a corpus. Run `voicespace ingest` first.")
    return by_take


def _split_takes(options: SplitOptions) -> xr.Dataset:
    """Divide the takes into panels, store the split, record its decisions and return it."""
    if unfit := [flag for name, flag in _OF_SPEAKERS.items() if getattr(options, name) not in (None, (), [])]:
        raise InputError(f"--by take puts every speaker in every panel, so it has no use for {some(unfit)}.")
    pool_inputs = gather(options.source, (), {}, options.speakers, compares=False)
    corpus = pool_inputs.corpus
    assert corpus
    takes = PanelTakes.of(pool_inputs, dict.fromkeys(options.balance, ()), {}, False)
    choices = Choices(corpus.workspace, options.results()[0])
    _check_names(options, choices)
    previous = _Previous.of(options, pool_inputs, takes, choices)
    excluded, exclusions = _excluded(options, pool_inputs, {}, choices)
    eligible = ~pool_inputs.mask([*excluded, *pool_inputs.not_speech])
    pool_inputs.writer(options.force).check_table(options.output)

    keys = take_keys(corpus)
    assert takes.together
    unit = take_units(keys, takes.together.original)
    before, is_withheld = previous.standing.panels_of_takes(keys, unit)
    may_move = previous.continues and dict(previous.request["panels"]) != options.sizes
    is_open = eligible[takes.frame.owner] & ~is_withheld
    panel = takes.deal(options.sizes, unit, is_open, before, may_move, previous.seed)
    placed = takes.frame.assign(
        panel=np.where(takes.frame.used, panel, -1), withheld=is_withheld, other_words=False
    )
    names = np.array([*options.sizes, ""], object)
    warnings = unmet_by_take(options.sizes, placed[is_open & placed.used])
    earlier = previous.placements.panels_of_takes(keys, unit)[0]
    if moved := np.count_nonzero((earlier >= 0) & (placed.panel >= 0) & (earlier != panel)):
        warnings.append(f"{moved:,} takes changed panel. Do not test an earlier model on this split.")

    resolved = {"by": "take", "panels": list(options.sizes.items()), "disjoint_prompts": True, "twins": []}
    resolved |= {"balance": list(takes.balanced), "match": {}, "exclude": excluded}
    key = _key(options, pool_inputs, previous.continues, resolved)
    pool_inputs = replace(pool_inputs, inputs={**pool_inputs.inputs, **takes.inputs}).store_given()
    inside = np.array([takes.amount("used", placed.panel.to_numpy() == p) > 0 for p in range(len(names) - 1)])
    panel_name = pd.Series(names[placed.panel], placed.index, "str")
    values = {
        "panel": panels_by_speaker(placed.speaker, panel_name, list(options.sizes))[pool_inputs.table.index],
        **_speaker_variables(pool_inputs, names[:-1], inside, eligible, {}),
        **takes.variables(placed, np.full(len(eligible), -1), eligible, names[:-1], previous.standing),
    }
    dataset = with_columns(schema.dataset("split", **values), pool_inputs.speakers)

    def decisions(workspace: Workspace, result: Result) -> list[pd.DataFrame]:
        """Return the log's rows for the request, the exclusions and the takes that are newly placed."""
        now = Choices(workspace, choices.name)
        stays = previous.continues and not moved
        standing = Placements.of(now if stays else Choices(None, now.name), list(options.sizes))
        return [
            now.reset_rows(*[PANEL, TEXT] * (not stays)),
            now.request_rows(key | {"seed": previous.seed, "corpus": pool_inputs.corpus_key}),
            now.exclusion_rows(exclusions),
            standing.take_rows(now, keys, placed.speaker, pd.Series(names[panel], placed.index, "str")),
        ]

    recipe = Recipe(choices.name, 3, key, seed=previous.seed)
    work = Work(recipe, lambda run: dataset, decisions, ["continues"] * previous.continues)
    result = pool_inputs.result(work, "split")
    for warning in warnings:
        log.warning("%s", warning)
    if options.output is not None:
        table = corpus.takes[["take", "path", "start", "speaker", "text"]].assign(panel=panel_name)
        pool_inputs.writer(options.force).write_table(options.output, table)
    return result


def make_split(options: SplitOptions, *, store: bool = True) -> xr.Dataset:
    """Compute the split and return it. Unless `store` is false, store it and record its decisions.

    An earlier split of the same name is continued, unless `afresh` is set or the options ask for another.
    Without `store`, the earlier split is ignored. Changes and unmet rules are logged as warnings, and the
    table is written to `options.output` if that is given.
    """
    pool_inputs = replace(options.gather_inputs(), mirrors=True)
    match, by_take = _matched_columns(options, pool_inputs)
    balance = dict.fromkeys(options.balance, ()) | by_take
    takes = PanelTakes.of(pool_inputs, balance, match, options.disjoint_prompts)
    choices = Choices(pool_inputs.workspace if store else None, options.results()[0], pool_inputs.table.index)
    _check_names(options, choices)
    _check_ids(options, pool_inputs)
    previous = _Previous.of(options, pool_inputs, takes, choices)
    pins = _pins(options, pool_inputs)
    excluded, exclusions = _excluded(options, pool_inputs, pins, choices)
    rules = _rules(options, pool_inputs, takes, previous, match, pins, excluded)
    pool_inputs.writer(options.force).check_table(options.output)

    resolved: dict[str, Any] = {
        "balance": list(takes.balanced),
        "match": match | by_take,
        "pin": pins,
        "exclude": excluded,
        "metrics": list(pool_inputs.used_metrics),
        "metric_weight": pool_inputs.metric_weight.tolist(),
        "panels": stored_sizes(options.sizes, int(rules.eligible.sum())),
        "quotas": rules.quotas,
        "twins": pool_inputs.twins,
    }
    key = _key(options, pool_inputs, previous.continues, resolved)
    inputs = {**pool_inputs.inputs, **takes.inputs}
    pool_inputs = replace(pool_inputs, inputs=inputs, path=pool_inputs.path if store else None).store_given()
    splitting = _Splitting(pool_inputs, rules, takes, previous.standing, previous.seed)
    request = key | {
        "seed": previous.seed,
        "speakers": int(rules.eligible.sum()),
        "corpus": pool_inputs.corpus_key,
    }
    decisions = partial(splitting.decisions, request, exclusions, previous.continues)
    recipe = Recipe(choices.name, 3, key, seed=previous.seed)
    result = pool_inputs.result(
        Work(recipe, splitting.dataset, decisions, ["continues"] * previous.continues), "split"
    )

    for warning in [*_changes(previous, takes, result), *result.attrs["cautions"]]:
        log.warning("%s", warning)
    if options.output is not None:
        pool_inputs.writer(options.force).write_table(options.output, split_table(result))
    return result


class _Previous(NamedTuple):
    """The earlier split of the same name. It is empty if there is none, or with `--afresh`.

    Attributes:
        request: The options that it had.
        continues: Whether its speakers keep their panels.
        standing: The `placements` if it `continues`, or else none.
        seed: The seed of the new split.
    """

    request: Mapping[str, Any]
    placements: Placements
    continues: bool
    standing: Placements
    seed: int

    @classmethod
    def of(cls, options: SplitOptions, pool_inputs: PoolInputs, takes: PanelTakes, choices: Choices) -> Self:
        """Read the earlier split from the decision log, and decide whether the new split continues it.

        It does unless `--afresh` is given or `_asks_for_another` is true. The seed is the user's, or else the
        earlier split's, or else 0.
        """
        request = {} if options.afresh else choices.request
        nobody = Placements.of(Choices(None, choices.name), list(options.sizes))
        placements = Placements.of(choices, list(options.sizes)) if request else nobody
        continues = bool(request) and not _asks_for_another(options, pool_inputs, takes, request)
        seed = request.get("seed", 0) if options.seed is None else options.seed
        return cls(request, placements, continues, placements if continues else nobody, seed)


def _matched_columns(
    options: SplitOptions, pool_inputs: PoolInputs
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Return the columns of `--match` that describe speakers, and the columns that describe only takes.

    Each maps a column's name to its band edges. A column describes only takes if it does not give each
    speaker one value.
    """
    edges = match_edges(options.match)
    by_take = {name: edges.pop(name) for name in list(edges) if pool_inputs.resolver.varies_by_take(name)}
    return matched_columns(edges, pool_inputs.resolver), by_take


def _pins(options: SplitOptions, pool_inputs: PoolInputs) -> dict[str, list[str]]:
    """Return the ids that are pinned to each panel.

    Every panel has an entry, which may be empty. Files and COLUMN=VALUE entries are resolved to ids.
    """
    pins = {panel: list[str]() for panel in options.sizes}
    for panel, entries in (options.pin or {}).items():
        panel = known("--pin", [panel], list(pins))[0]
        pins[panel] += pool_inputs.resolver.speakers("--pin", entries, panel)
    return pins


def _rules(
    options: SplitOptions,
    pool_inputs: PoolInputs,
    takes: PanelTakes,
    previous: _Previous,
    match: Mapping[str, list[float]],
    pins: Mapping[str, list[str]],
    excluded: list[str],
) -> PanelRules:
    """Return the rules of the split. Rules that cannot be met raise an error here, before any work.

    A speaker is eligible unless `excluded`, or unless their takes are not speech and they are not pinned. A
    pin extends to the person's other ids. Previous panels apply only if the earlier split continues.
    """
    ids = pool_inputs.table.index
    pinned = _pinned(pool_inputs, pins, excluded)
    person = pool_inputs.number_sets(pool_inputs.twins)
    eligible = ~pool_inputs.mask(excluded) & (~pool_inputs.mask(pool_inputs.not_speech) | (pinned >= 0))
    rules = PanelRules(
        table=pool_inputs.table,
        sizes=options.sizes,
        eligible=eligible,
        pinned=np.where(eligible, fill_from_group(pinned, person), -1),
        previous_panel=previous.standing.previous_panels(ids, person, takes.frame),
        group=pool_inputs.number_sets(pool_inputs.groups),
        duration=takes.amount("duration"),
        match=match,
        quotas=panel_quotas(options.quotas, list(pins), pool_inputs.resolver),
        aims=takes.every_class,
        earlier={**previous.request, "population": previous.request["speakers"]}
        if previous.continues
        else {},
    )
    rules.problem(rules.lengths)
    return rules


def _key(
    options: SplitOptions, pool_inputs: PoolInputs, continues: bool, resolved: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the options as the result stores them, with the last decisions that it depends on.

    `resolved` replaces the options of the same names. The decisions are given as row numbers of the log: the
    last answer that affects a split and, if the split `continues`, its last panel or text.
    """
    decisions = pool_inputs.workspace.decisions if pool_inputs.workspace else None
    return options.key(
        **resolved,
        answers=decisions.last_row(ANSWERED["split"]) if decisions is not None else -1,
        continues=decisions.last_row([PANEL, TEXT], options.results()[0])
        if decisions is not None and continues
        else None,
    )


def _check_names(options: SplitOptions, choices: Choices) -> None:
    """Raise InputError if the stored split shares no panel's name with this one, unless `--afresh`."""
    earlier = panel_names(choices)
    if earlier and not options.afresh and options.sizes.keys().isdisjoint(earlier):
        raise InputError(
            f"The stored {choices.name} has the panels {some(earlier)}, and this one has none of them. Give "
            "--name to keep both, or --afresh to replace it."
        )


def _check_ids(options: SplitOptions, pool_inputs: PoolInputs) -> None:
    """Raise InputError if ids seem to hold several people. `--trust-ids` records instead that they do not."""
    if pool_inputs.corpus is None:
        return
    workspace = pool_inputs.corpus.workspace
    confirmed = Choices(workspace, "")
    try:
        require_people(pool_inputs.corpus, set(confirmed.people(IDS).speaker))
    except InputError:
        if not options.trust_ids:
            raise
        with workspace.deciding("split") as add:
            add(confirmed.new_rows(IDS, pool_inputs.table.index, "keep"))


def _asks_for_another(
    options: SplitOptions, pool_inputs: PoolInputs, takes: PanelTakes, asked: Mapping[str, Any]
) -> bool:
    """Return whether another seed, metric or label is given for the same corpus, which means a new split.

    `asked` is the earlier split's request. A seed or metric that is left out is no change, and nor is
    dropping a balanced column. If the corpus has changed, the answer is always False.
    """
    return asked["corpus"] == pool_inputs.corpus_key and (
        options.seed not in (None, asked["seed"])
        or (bool(options.metrics) and list(pool_inputs.used_metrics) != asked["metrics"])
        or not set(takes.balanced) <= set(asked.get("balance", ()))
    )


def _excluded(
    options: SplitOptions, pool_inputs: PoolInputs, pins: Mapping[str, list[str]], choices: Choices
) -> tuple[list[str], dict[str, str]]:
    """Return every id to leave out, and the verdicts to record. An earlier exclusion lasts until a pin.

    The ids are sorted, and include the other ids of each excluded person. The verdicts are "excluded" for the
    ids that `--exclude` names, and "allowed" for pinned people. A warning names anyone who is still excluded
    from before.
    """
    ids = pool_inputs.table.index
    named = pool_inputs.resolver.speakers("--exclude", options.exclude)
    pinned = pool_inputs.persons(pool_inputs.mask([each for speakers in pins.values() for each in speakers]))
    now = pool_inputs.persons(pool_inputs.mask(named))
    still = pool_inputs.persons(pool_inputs.mask(choices.marked("excluded"))) & ~now & ~pinned
    if still.any():
        cure = "--pin brings one back" if pins else "`voicespace forget` withdraws a split and its exclusions"
        log.warning("Still excluded, as in the earlier split: %s. %s.", some(ids[still]), cure)
    verdicts = dict.fromkeys(ids[pinned], "allowed") | dict.fromkeys(named, "excluded")
    return sorted(ids[now | still]), verdicts


def _pinned(pool_inputs: PoolInputs, pins: Mapping[str, list[str]], excluded: list[str]) -> Integers:
    """Return the index of the panel that each speaker is pinned to, or -1. Conflicting pins are an error.

    InputError is raised if a speaker is pinned to two panels, or is both pinned and `excluded`.
    """
    inside = np.array([pool_inputs.mask(ids) for ids in pins.values()])
    times = inside.sum(axis=0)
    for fault, bad in {
        "to two panels": times > 1,
        "and excluded": (times > 0) & pool_inputs.mask(excluded),
    }.items():
        if bad.any():
            raise InputError(f"--pin: {some(pool_inputs.table.index[bad])} cannot be pinned {fault}.")
    return np.where(times > 0, inside.argmax(axis=0), -1)


def _changes(previous: _Previous, takes: PanelTakes, result: xr.Dataset) -> list[str]:
    """Return warnings about changes from the earlier split: moved speakers, lost panels and shared texts.

    A speaker has moved only if they are in a panel both before and now. The texts are mentioned if the
    earlier split kept them apart and this one does not. Nothing is logged here.
    """
    asked = previous.request
    now = result.panel.to_series()
    before = previous.placements.previous_panels(now.index, np.arange(len(now)), takes.frame)
    was = pd.Series(np.append(result.panel_name.values, "")[before], now.index)
    moved = (was != now) & (was != "") & (now != "")
    who = some(f"{each} ({was[each]} to {now[each]})" for each in now.index[moved])
    why = "" if previous.continues else "Another seed, metric or label makes a new split. "
    gone = [name for name, _ in asked.get("panels", ()) if name not in result.panel_name.values]
    undone = {
        f"{why}Changed panel: {who}. Do not test an earlier model on this split.": moved.any(),
        f"This replaces a split that had {some(gone)}. --name keeps several side by side.": bool(gone),
        "The earlier split kept the texts apart, and without --disjoint-prompts this one does not.": (
            asked.get("disjoint_prompts") and "prompt_panel" not in result
        ),
    }
    return [warning for warning, applies in undone.items() if applies]


def _speaker_variables(
    pool_inputs: PoolInputs, names: np.ndarray, inside: Any, eligible: Mask, match: Mapping[str, list[float]]
) -> dict[str, Any]:
    """Return the variables that count speakers and their groups. `inside` has shape (panels, speakers)."""
    groups = all_groups(pool_inputs.speakers, match)
    return {
        "speaker": pool_inputs.table.index,
        "panel_name": names,
        "panel_size": inside.sum(axis=1),
        "in_population": eligible,
        "not_speech": pool_inputs.mask(pool_inputs.not_speech),
        **group_variables(groups, eligible),
        "group_panel": inside.astype(float)
        @ np.reshape([group.inside for group in groups], (-1, len(eligible))).T,
    }


@dataclass(frozen=True)
class _Splitting:
    """The computation of one split, and of the decisions to record for it."""

    pool_inputs: PoolInputs
    rules: PanelRules
    takes: PanelTakes
    earlier: Placements
    seed: int

    def dataset(self, run: Run) -> xr.Dataset:
        """Assign speakers and takes to panels, and return the split's dataset with its statistics.

        The statistics are the panels' sizes, mismatches in percent, group counts and totals of takes. A size
        or rule that is missed is described in the attribute `cautions`, and raises no error.
        """
        pool_inputs = self.pool_inputs
        rules = self.rules
        eligible = self.rules.eligible
        pool = pool_inputs.pool(eligible.astype(np.float64), eligible, run)
        voices = embed_speakers(pool, pool_inputs.metric_weight)
        panel, earlier, placed = self._assign_panels(voices, run)

        names = np.array([*rules.sizes, ""], object)
        inside = one_hot(panel, len(rules.sizes)).T
        sizes = inside.sum(axis=1)
        mismatch = mismatches(pool, panel)
        random = np.broadcast_to(1 / sizes - 1 / eligible.sum(), mismatch.shape)
        # Non-Euclidean distances may give a negative mismatch. That of the embedded points is never negative.
        spread = np.einsum("ij,ij->i", voices, voices)[eligible].sum() / max(eligible.sum() - 1, 1)
        least = np.square(inside.astype(np.float32) @ voices).sum(axis=1) / sizes**2 / (spread or 1)
        values = {
            **_speaker_variables(pool_inputs, names[:-1], inside, eligible, rules.match),
            "metric": list(pool_inputs.used_metrics),
            "metric_weight": pool_inputs.metric_weight,
            "panel": names[panel],
            "is_arrival": (rules.previous_panel < 0) & (panel >= 0),
            "mismatch": 100 * mismatch,
            "random_mismatch": 100 * random,
            "supported_mismatch": 100
            * regress_to_mean(mismatch.clip(least), random, pool_inputs.reliability[:, None]),
            **self.takes.variables(placed, panel, eligible, names[:-1], earlier),
        }
        dataset = with_columns(schema.dataset("split", **values), pool_inputs.speakers)
        unmet = rules.unmet(panel, self._lengths(placed))
        has_previous = (rules.previous_panel >= 0).any()
        cure = " Everyone has kept their panel; --afresh would place them anew." if has_previous else ""
        cautions = [f"The split does not meet: {'; '.join(unmet)}.{cure}"] if unmet else []
        return dataset.assign_attrs(not_counted=pool_inputs.not_counted, cautions=cautions)

    def decisions(
        self,
        request: Mapping[str, Any],
        exclusions: Mapping[str, str],
        continues: bool,
        workspace: Workspace,
        result: Result,
    ) -> list[pd.DataFrame]:
        """Return the rows that record a computed split in the decision log: its request and its changes.

        The frames are, in order, the resets, the request, the exclusions, the new placements and the texts'
        panels. Earlier panels are reset unless the split `continues`. Earlier texts are also reset if a
        speaker moved or the texts are no longer kept apart.
        """
        ids = self.pool_inputs.table.index
        name = result.attrs["name"]
        choices = Choices(workspace, name, ids)
        panels = pd.Series(result.read("panel"), ids, "str")
        panel = pd.Index(result.read("panel_name")).get_indexer(pd.Index(panels))
        moved = (self.rules.previous_panel >= 0) & (panel >= 0) & (panel != self.rules.previous_panel)
        kept = (
            self.takes.frame[result.read("take_panel") >= 0] if result.has("take_panel") else self.takes.frame
        )
        keeps_texts = continues and not moved.any() and result.has("prompt_panel")
        texts = pd.DataFrame({"text": [], "verdict": []}, dtype="str")
        if result.has("prompt_panel"):
            texts = pd.DataFrame(
                {"text": column(result, "prompt"), "verdict": column(result, "prompt_panel")}
            )
            texts = texts[~text_keys(texts.text).isin(self.earlier.texts.index if keeps_texts else [])]
        return [
            choices.reset_rows(*[PANEL] * (not continues), *[TEXT] * (not keeps_texts)),
            choices.request_rows(request),
            choices.exclusion_rows(exclusions),
            self.earlier.new_rows(choices, panels, moved, kept),
            as_rows(texts.assign(question=TEXT, name=name)),
        ]

    def _assign_panels(self, voices: Floats, run: Run) -> tuple[Integers, Placements, pd.DataFrame]:
        """Return each speaker's panel, the earlier placements that still apply, and the takes with their
        panels.

        If the panels miss the requested lengths, the search is repeated, and the closest result is kept.
        There are at most `_MOST_ATTEMPTS` searches. If the sizes are new, the first repeat lets speakers
        leave their previous panel. Other repeats adjust the target lengths, and happen only if takes were
        dropped.
        """
        rules = self.rules
        takes = self.takes
        asked = self.rules.lengths
        points = np.hstack(
            [voices, takes.points(rules.eligible, "duration" if (asked > 0).any() else "speech")]
        )
        lengths = asked
        may_move = False
        best = None
        least_miss = np.inf
        for attempt in range(_MOST_ATTEMPTS):
            panel = divide(
                rules.problem(lengths, may_move=may_move), points, self.seed, run, f"search {attempt}"
            )
            moved = rules.eligible & (rules.previous_panel >= 0) & (panel != rules.previous_panel)
            earlier = self.earlier.without(moved, takes.frame)
            reached = self._lengths(placed := takes.assign_takes(panel, earlier))
            if (miss := np.nanmax(np.abs(reached / asked - 1), initial=0)) < least_miss:
                best = (panel, earlier, placed)
                least_miss = miss
            if miss <= LENGTH_TOLERANCE:
                break
            if not may_move and rules.sizes_are_new and (rules.previous_panel >= 0).any():
                may_move = True
            elif (placed.withheld | placed.other_words).any():
                lengths = lengths * (asked / reached.clip(asked / 4)) ** _DAMPING
            else:
                break
        assert best is not None
        return best

    def _lengths(self, placed: pd.DataFrame) -> Floats:
        """Return each panel's seconds of audio, from the takes with their panels."""
        return np.bincount(placed.panel + 1, placed.duration, len(self.rules.sizes) + 1)[1:].astype(float)
