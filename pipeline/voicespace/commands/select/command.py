"""`select`: choose the reference speakers, and rank the selection against random ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from voicespace.acoustics.arrays import Floats, Mask
from voicespace.choosing.inputs import Compute, PoolInputs, Work, compute_in_memory, on_threads
from voicespace.choosing.options import DEFAULT_SIZE, SelectOptions
from voicespace.choosing.panels import LENGTH_TOLERANCE, PanelTakes, seconds_in
from voicespace.choosing.rules import Rules, matched_columns, quota_list
from voicespace.commands.select.keeping import (
    VALUES,
    KeptList,
    asks_for_another,
    given_options,
    inherit_options,
    kept_list,
    selection_rows,
    with_standing_people,
)
from voicespace.commands.select.search import Search
from voicespace.data.placements import Choices
from voicespace.engine.building import Recipe
from voicespace.engine.options import command, listed
from voicespace.selection.appraisal import falls_short
from voicespace.selection.constraints import Budget
from voicespace.selection.goals import GOALS
from voicespace.selection.quality import Run
from voicestore.errors import InputError, some
from voicestore.inputs.embeddings import MAX_MATRIX_SPEAKERS
from voicestore.outputs.tables import selection_table
from voicestore.store.datasets import concat_sizes
from voicestore.store.results import digest

# The tolerance doubles until whole speakers can meet it.
_TOLERANCES = LENGTH_TOLERANCE * 2.0 ** np.arange(6)
# The sizes to try for a length of audio, as offsets from the expected size.
_STEPS = (0, *(sign * round(1.5**k) for k in (0, *range(2, 29)) for sign in (1, -1)))

log = logging.getLogger("voicespace")


def rules_for_length(rules: Rules, length: str, seconds: Floats) -> tuple[Rules, int]:
    """Return the rules for a selection whose speakers' `seconds` add up to `length`, and its size.

    The size is that at which speakers of mean duration would fill the length, or the nearest size that the
    rules allow. So the selection does not favour the speakers who said least, or most. The returned rules
    have a budget in seconds, within `LENGTH_TOLERANCE` of the length. The tolerance doubles, up to five
    times, until it can be met. InputError is raised if it never can, or if the allowed speakers have too
    little audio.
    """
    asked = seconds_in(length) or 0.0
    open_to = rules.at(len(seconds)).allowed
    if seconds[open_to].sum() < asked * (1 - LENGTH_TOLERANCE):
        raise InputError(
            f"-n is {length}, and those who may be chosen have {seconds[open_to].sum() / 60:,.1f} minutes of "
            "audio in all. Ask for less."
        )
    staying = open_to & (rules.required if rules.kept is None else rules.required | rules.kept)
    usual = rules.at(1).allowed & ~staying
    # The seconds that each further speaker adds: first those who stay, and last those with little data.
    adds = [np.full(each.sum(), seconds[each].sum() / max(each.sum(), 1)) for each in (staying, usual)]
    expected = np.concatenate([*adds, -np.sort(-seconds[open_to & ~staying & ~usual])]).cumsum()
    natural = int(np.abs(expected - asked).argmin()) + 1
    if rules.kept is not None and abs(seconds[staying].sum() / asked - 1) <= LENGTH_TOLERANCE:
        natural = int(staying.sum())
    sizes = [natural + step for step in _STEPS if 1 <= natural + step <= len(expected)]
    kept_counts = [0] if rules.kept is None else [int((rules.kept & open_to).sum()), 0]
    for tolerance in _TOLERANCES:
        timed = replace(rules, budget=Budget(seconds, asked * (1 + tolerance), asked * (1 - tolerance)))
        for least_kept in kept_counts:
            for n in sizes:
                if replace(timed, least_kept=least_kept).at(n).can_be_met:
                    return timed, n
    rules.check(natural)
    raise InputError(
        f"-n is {length}, and no selection of whole speakers that meets the rules comes near to that."
    )


@command(SelectOptions)
def select(options: SelectOptions) -> xr.Dataset:
    """Choose the speakers who best represent all speakers.

    When it is run again after the corpus has changed, the selected speakers stay selected.

    Returns:
        The selection. With several sizes it has an `n` dimension.

    Examples:
        >>> chosen = vs.select("study", 6, match="sex", name="wave-1")
        >>> table = chosen.to_dataframe()
        >>> first = table.index[table.selected][0]
        >>> later = vs.select("study", keep="wave-1", exclude=[first])
        >>> int(later.selected.sum()), int(later.added.sum())
        (6, 1)
    """
    pool_inputs = options.gather_inputs()
    start = _Start.of(options, pool_inputs)
    options, pool_inputs = _with_inherited(options, pool_inputs, start.kept)
    pool_inputs, durations = _with_durations(options, pool_inputs)
    rules, cost = _rules(options, pool_inputs, start.kept)
    weight = _weight(options, pool_inputs, rules.population)
    _check_methods(options, pool_inputs)
    pool_inputs.writer(options.force).check_table(options.output)

    key = _key(options, pool_inputs, rules, weight, cost)
    plans = [
        _plan(options, pool_inputs, start, key, durations, n) for n in _sizes(options, rules, start.kept)
    ]
    pool_inputs, searches = _prepare_searches(options, pool_inputs, plans, rules.population, weight, cost)
    selections = []
    for plan, search in zip(plans, searches, strict=True):
        request = {
            **plan.recipe.options,
            "seed": options.seed,
            "given": start.given,
            "corpus": pool_inputs.corpus_key,
        }
        decisions = partial(selection_rows, request, pool_inputs.table.index)
        selections.append(
            pool_inputs.result(Work(plan.recipe, search, decisions, ["keep"] * start.continues), "select")
        )
        _warn_of_changes(plan.replaces, selections[-1], start.continues)
        if falls_short(selections[-1].fom.values, pool_inputs.metric_weight, options.min_fom):
            message = "No selection of %d reaches a FOM of %g under every metric, among those found."
            log.warning(message, selections[-1].selected.sum(), options.min_fom)

    selection = (
        concat_sizes(selections) if isinstance(options.n, Sequence) and not options.length else selections[0]
    )
    if options.output is not None:
        pool_inputs.writer(options.force).write_table(options.output, selection_table(selection))
    return selection


class _Start(NamedTuple):
    """What a selection starts from.

    Attributes:
        given: The defining options as the user gave them, before any are inherited.
        kept: The selection that `--keep` names, or the earlier selection of this name if it `continues`.
    """

    given: dict[str, Any]
    kept: KeptList | None
    continues: bool
    forgets_rules: bool

    @classmethod
    def of(cls, options: SelectOptions, pool_inputs: PoolInputs) -> Self:
        """Find the selection to start from: that of `--keep`, the earlier one of this name, or none.

        The earlier selection is not continued under `--afresh`, or if `asks_for_another` is true. With
        several sizes, the first size's selection decides.
        """
        given = given_options(options, pool_inputs)
        if options.keep is not None:
            return cls(given, kept_list(options.keep, pool_inputs), False, options.reset)
        first_size = options.n if options.n is not None or options.budget is not None else DEFAULT_SIZE
        earlier = Choices(
            pool_inputs.workspace, options.stored_as(listed(first_size)[0]), pool_inputs.table.index
        )
        if options.afresh or not earlier.request or asks_for_another(given, earlier.request, pool_inputs):
            return cls(given, None, False, options.reset)
        return cls(given, KeptList.of(earlier), True, options.reset)


class _Plan(NamedTuple):
    """The selection of one size. `replaces` is an earlier selection that the user did not ask to replace."""

    n: int | None
    rules: Rules
    recipe: Recipe
    replaces: KeptList | None


def _with_inherited(
    options: SelectOptions, pool_inputs: PoolInputs, kept: KeptList | None
) -> tuple[SelectOptions, PoolInputs]:
    """Return the options completed from the kept selection, and the inputs that they need.

    The inputs are read again if metrics were inherited, and `mirrors` is set from the goal. If `kept` is
    None, the options are unchanged.
    """
    completed = inherit_options(options, kept, pool_inputs) if kept else options
    if completed.metrics != options.metrics:
        files = pool_inputs.resolver.files
        pool_inputs = completed.gather_inputs()
        pool_inputs.resolver.files += files
    return completed, replace(pool_inputs, mirrors=completed.chosen_goal == "mirror")


def _with_durations(options: SelectOptions, pool_inputs: PoolInputs) -> tuple[PoolInputs, Floats | None]:
    """If the size is a length of audio, add the takes to the inputs and return each speaker's seconds.

    Otherwise return the inputs unchanged, and None. A length without an ingested corpus raises InputError.
    """
    if not options.length:
        return pool_inputs, None
    if not pool_inputs.features:
        raise InputError(f"-n {options.length} needs a corpus. Run `voicespace ingest`, or give a count.")
    takes = PanelTakes.of(pool_inputs, {}, {}, disjoint=False)
    return replace(pool_inputs, inputs={**pool_inputs.inputs, **takes.inputs}), takes.amount("duration")


def _check_methods(options: SelectOptions, pool_inputs: PoolInputs) -> None:
    """Raise InputError if a `--method` needs a missing hmm metric, or a matrix that would be too large.

    Every method of `cover` but `optimal` needs a whole matrix, of at most `MAX_MATRIX_SPEAKERS` speakers.
    """
    if "hmm-pools" in options.method and all(
        metric.tree is None for metric in pool_inputs.used_metrics.values()
    ):
        raise InputError("--method hmm-pools needs the hmm metric, which needs phone labels.")
    square = set(options.method) & set(GOALS["cover"].methods[1:])
    if square and len(pool_inputs.table) > MAX_MATRIX_SPEAKERS:
        raise InputError(
            f"--method {min(square)} needs a whole matrix, and so at most {MAX_MATRIX_SPEAKERS:,} speakers. "
            "Leave --method out."
        )


def _key(
    options: SelectOptions, pool_inputs: PoolInputs, rules: Rules, weight: Floats, cost: Floats | None
) -> dict[str, Any]:
    """Return the options that every size shares, as the result stores them.

    The goal, metrics, matched columns, quotas and twins are resolved. A weight or cost is recorded by its
    column's name, or by a hash of its values.
    """
    return options.key(
        goal=options.chosen_goal,
        length=options.length,
        named_metrics=list(options.metrics),
        metrics=list(pool_inputs.used_metrics),
        metric_weight=pool_inputs.metric_weight.tolist(),
        match=rules.match,
        quotas=rules.quotas,
        twins=pool_inputs.twins,
        weight=_name_or_hash(options.weight, weight),
        cost=_name_or_hash(options.cost, cost),
    )


def _plan(
    options: SelectOptions,
    pool_inputs: PoolInputs,
    start: _Start,
    key: dict[str, Any],
    durations: Floats | None,
    n: int | None,
) -> _Plan:
    """Return the rules and recipe for size n, including the earlier decisions under the selection's name.

    A length of audio is turned into a count. The rule against twins is relaxed, with a warning, if the size
    needs it. As many kept speakers are required as the rules and `--max-changes` imply. Rules that cannot be
    met raise InputError.
    """
    ids = pool_inputs.table.index
    choices = Choices(pool_inputs.workspace, options.stored_as(n), ids)
    earlier = KeptList.of(choices) if choices.request else None
    kept = earlier if start.continues else start.kept
    if kept and start.forgets_rules:
        kept = kept._replace(options={"exclude": kept.options.get("exclude", [])})
    people = with_standing_people(options, pool_inputs, kept, choices)
    rules, _ = _rules(people, pool_inputs, kept, start.continues)
    if options.length and durations is not None:
        rules, n = rules_for_length(rules, options.length, durations)
    twins = rules.twins
    rules = rules.allowing_twins(n)
    if allowed := twins[: len(twins) - len(rules.twins)]:
        names = some(" and ".join(ids[each]) for each in allowed)
        log.warning(
            "There are too few others, so ids that may be one person can both be selected: %s.", names
        )
    rules.check(n)
    key = key | {
        "n": n,
        "include": list(ids[rules.required]),
        "exclude": list(ids[rules.excluded]),
        "keep": kept and [*kept.speakers, *kept.gone],
    }
    if kept:
        rules = _reserve_kept(rules, n, kept, options.max_changes, start.continues)
    replaces = None if options.afresh or options.keep is not None else earlier
    return _Plan(n, rules, Recipe(choices.name, 5, key, seed=options.seed), replaces)


def _prepare_searches(
    options: SelectOptions,
    pool_inputs: PoolInputs,
    plans: Sequence[_Plan],
    population: Mask,
    weight: Floats,
    cost: Floats | None,
) -> tuple[PoolInputs, list[Compute]]:
    """Store the user's metrics and columns, and return the updated inputs and each plan's search function.

    The paper's methods ignore most constraints, and may find no feasible selection. They search before
    anything is stored, so that a failure stores nothing.
    """
    may_fail = options.method and GOALS[options.chosen_goal].methods[0] not in options.method
    searches_first = may_fail and (pool_inputs.own or pool_inputs.added)
    source = pool_inputs if searches_first else pool_inputs.store_given()
    # The sizes share one pool, and so its graph of neighbours.
    pool = cache(lambda: source.pool(weight, population, on_threads))
    found: dict[str, xr.Dataset] = {}

    def search(plan: _Plan, run: Run) -> xr.Dataset:
        """Return the selection for a plan. It is computed only once."""
        if plan.recipe.name not in found:
            pool().run = run
            found[plan.recipe.name] = Search(options, source, pool(), plan.rules, plan.n, cost).selection()
        return found[plan.recipe.name]

    searches: list[Compute] = [partial(search, plan) for plan in plans]
    if not searches_first:
        return source, searches
    for each in searches:
        compute_in_memory(each)
    return pool_inputs.store_given(), searches


def _reserve_kept(
    rules: Rules, n: int | None, kept: KeptList, max_changes: int | None, continues: bool
) -> Rules:
    """Return the rules with a minimum number of the kept selection's speakers required.

    If the selection `continues`, everyone who is still allowed stays, and `--match` and `--quota` give way
    with a warning if necessary. Otherwise as many stay as is feasible, or all but `max_changes` if that is
    given.
    """
    size_before = len(kept.speakers + kept.gone)
    if not continues:
        return rules.keeping(n, size_before, max_changes)
    rules, gave_way = rules.continuing(n, size_before)
    if gave_way:
        log.warning(
            "So that nobody leaves the selection, it no longer follows %s. With --keep and its name, as few "
            "leave as those rules need.",
            " or ".join(gave_way),
        )
    return rules


def _warn_of_changes(before: KeptList | None, selection: xr.Dataset, continues: bool) -> None:
    """Warn that an earlier selection of this name was continued or replaced, and say who left it.

    Nothing is logged if `before` is None, or if a replaced selection lost nobody.
    """
    if before is None:
        return
    now = selection.speaker.values[selection.selected.values]
    left = sorted({*before.speakers} - {*now}) + before.gone
    if continues and "fresh_objective" in selection:
        changes = (
            f" {some(left)} left it, and {some(sorted({*now} - {*before.speakers})) or 'nobody'} joined."
        )
        log.warning("The earlier selection is kept.%s --afresh chooses anew.", changes * bool(left))
    elif left:
        log.warning(
            "These options ask for another selection, which replaces the earlier one: %s left it. "
            "`vs.decisions` still lists them, and --name keeps several side by side.",
            some(left),
        )


def _rules(
    options: SelectOptions,
    pool_inputs: PoolInputs,
    kept: KeptList | None,
    continues: bool = False,
) -> tuple[Rules, Floats | None]:
    """Return the rules that the options give, and each speaker's cost. No kept speaker is required yet.

    If the selection `continues`, nobody leaves it on a suspicion of being a twin or of not being speech. The
    cost is None without `--cost`. Unless included, a speaker is barred if they are another id of an excluded
    person, are outside `--candidates`, or have takes that are not speech. A warning names twins who both
    stay.
    """
    table = pool_inputs.table
    resolver = pool_inputs.resolver
    settled = pool_inputs.mask(kept.speakers if kept and continues else [])
    required = pool_inputs.mask(resolver.speakers("--include", options.include))
    excluded = pool_inputs.mask(resolver.speakers("--exclude", options.exclude))
    same_person = pool_inputs.persons(excluded) & ~excluded & ~required
    candidates = resolver.rows_matching("--candidates", list(options.candidates))
    not_speech = pool_inputs.mask(pool_inputs.not_speech) & ~required & ~settled
    twins = [pool_inputs.indices(ids) for ids in pool_inputs.twins]
    for pair in (table.index[each[settled[each]]] for each in twins if settled[each].sum() > 1):
        log.warning(
            "%s are selected, and may be one person. If so, merge them or --exclude one.", " and ".join(pair)
        )
    # Each set keeps one of its selected ids, so that no further id of that person can join.
    twins = [np.setdiff1d(each, each[settled[each]][1:]) for each in twins]
    open_to = required | (candidates & ~excluded & ~same_person & ~not_speech)
    cost = None if options.cost is None else resolver.amounts("--cost", options.cost, open_to)
    rules = Rules(
        table,
        required,
        excluded,
        population=resolver.rows_matching("--population", list(options.population)) & ~not_speech,
        data=pool_inputs.data,
        barred={
            f"excluding {some(table.index[same_person])}, the same person as one excluded": same_person,
            f"choosing among the {candidates.sum()} with {' '.join(options.candidates)}": ~candidates,
            f"passing over {some(pool_inputs.not_speech)}, whose takes are not speech": not_speech,
        },
        match=matched_columns(options.match, resolver),
        quotas=quota_list(options.quotas, resolver),
        twins=twins,
        budget=None if cost is None or options.budget is None else Budget(cost, options.budget),
        kept=pool_inputs.mask(kept.speakers) if kept else None,
        size_is_free=options.n is None and options.budget is not None,
    )
    return rules, cost


def _weight(options: SelectOptions, pool_inputs: PoolInputs, population: Mask) -> Floats:
    """Return each speaker's weight from `--weight`, or 1. It is 0 outside the population.

    InputError is raised if every weight is 0.
    """
    given = np.ones(len(population)) if options.weight is None else options.weight
    weight = pool_inputs.resolver.amounts("--weight", given, population)
    if not weight.any():
        raise InputError("--weight: there is no usable weight for anyone who is to be represented.")
    return weight


def _sizes(options: SelectOptions, rules: Rules, kept: KeptList | None) -> list[int | None]:
    """Return the sizes to select. None stands for a size that a budget or a length of audio decides.

    Given counts are sorted, without repeats. With no size or budget, the size is that of the kept selection,
    including speakers who are gone. Failing that, it is the largest feasible size if both `--population` and
    `--candidates` are given, and otherwise `DEFAULT_SIZE`.
    """
    if options.n is not None and not isinstance(options.n, str):
        return [*sorted(set(listed(options.n)))]
    if options.budget is not None or options.length:
        return [None]
    if kept:
        return [len(kept.speakers + kept.gone)]
    if options.population and options.candidates:
        rules.check(None)
        return [rules.sizes(None)[-1]]
    return [DEFAULT_SIZE]


def _name_or_hash(source: Any, values: Floats | None) -> str | None:
    """Return how a weight or cost is recorded: its column's name, a hash of its values, or None.

    The result is None if `source` is None. A hash is of `values`, and starts with `VALUES`.
    """
    if values is None or source is None or isinstance(source, str):
        return None if source is None else str(source)
    return VALUES + digest(values.tolist())
