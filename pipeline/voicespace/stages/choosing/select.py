"""`select`: choose the reference speakers, and rank the list against random ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from voicespace.acoustics.arrays import Floats, Mask
from voicespace.engine.building import Recipe
from voicespace.engine.options import command, listed
from voicespace.selection.appraisal import falls_short
from voicespace.selection.constraints import Budget
from voicespace.selection.goals import GOALS
from voicespace.selection.quality import Run, SpeakerPool
from voicespace.stages.choosing.attributes import amounts, meeting
from voicespace.stages.choosing.evidence import PoolEvidence
from voicespace.stages.choosing.keeping import (
    VALUES,
    KeptList,
    asks_for_another,
    given_options,
    inherited,
    kept_list,
    selection_rows,
    with_standing_people,
)
from voicespace.stages.choosing.lengths import of_length
from voicespace.stages.choosing.naming import Naming
from voicespace.stages.choosing.options import DEFAULT_SIZE, SelectOptions
from voicespace.stages.choosing.panel_takes import PanelTakes
from voicespace.stages.choosing.rules import Rules, matched_columns, quota_list
from voicespace.stages.choosing.search import Search
from voicespace.stages.choosing.storing import Work
from voicespace.stages.shared.choices import Choices
from voicestore.errors import InputError, some
from voicestore.inputs.embeddings import MAX_MATRIX_SPEAKERS
from voicestore.outputs.selections import selection_table
from voicestore.outputs.writer import Writer
from voicestore.store.results import digest
from voicestore.store.selections import along_n
from voicestore.store.watching import Watched

log = logging.getLogger("voicespace")


@command(SelectOptions)
def select(options: SelectOptions) -> xr.Dataset:
    """Choose the speakers who stand best for all.

    When it is run again after the corpus has changed, those who were selected stay selected.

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
    evidence = options.evidence()
    naming, workspace, ids = Naming(evidence.table), evidence.storing.workspace, evidence.table.index
    given = given_options(options, evidence)
    kept = None if options.keep is None else kept_list(options.keep, naming, evidence)
    first_size = options.n if options.n is not None or options.budget is not None else DEFAULT_SIZE
    earlier = Choices(workspace, options.stored_as(listed(first_size)[0]), ids)
    continues = not (kept or options.afresh or not earlier.request)
    continues = continues and not asks_for_another(given, earlier.request, evidence)
    kept = KeptList.of(earlier) if continues else kept
    forgets_rules = options.reset
    if kept:
        asked, options = options, inherited(options, kept, evidence)
        if options.metrics != asked.metrics:
            evidence = options.evidence()
    evidence = replace(evidence, mirrors=options.chosen_goal == "mirror")
    table, storing = evidence.table, evidence.storing
    durations = None
    if options.length:
        if not evidence.features:
            raise InputError(f"-n {options.length} needs a corpus. Run `voicespace ingest`, or give a count.")
        takes = PanelTakes.of(evidence, (), disjoint=False)
        storing = replace(storing, inputs={**storing.inputs, **takes.inputs})
        durations = takes.amount("duration")
    rules, fee = _rules(options, evidence, naming, kept)
    weight = _weight(options, evidence, rules.population)
    if "hmm-pools" in options.method and all(layer.tree is None for layer in evidence.layers.values()):
        raise InputError("--method hmm-pools needs the hmm metric, which needs phone labels.")
    if (square := set(options.method) & set(GOALS["cover"].methods[1:])) and len(table) > MAX_MATRIX_SPEAKERS:
        raise InputError(
            f"--method {min(square)} needs a whole matrix, and so at most {MAX_MATRIX_SPEAKERS:,} speakers. "
            "Leave --method out."
        )
    writer = Writer(workspace, [*storing.files, *naming.files], options.force)
    if options.output is not None:
        writer.check_table(options.output)

    key = options.key(
        goal=options.chosen_goal,
        length=options.length,
        named_metrics=list(options.metrics),
        metrics=list(evidence.layers),
        metric_weight=evidence.metric_weight.tolist(),
        match=rules.match,
        quotas=rules.quotas,
        twins=evidence.twins,
        weight=_name_or_hash(options.weight, weight),
        cost=_name_or_hash(options.cost, fee),
    )
    # Lists of several sizes share one pool, and so its graph.
    pools: dict[bool, SpeakerPool] = {}

    def selection_of(n: int | None, own: Rules, run: Run) -> xr.Dataset:
        if (is_stored := bool(evidence.storing.stored)) not in pools:
            pools[is_stored] = evidence.pool(weight, rules.population, run)
        pools[is_stored].run = run
        return Search(options, evidence, pools[is_stored], own, n, fee).selection()

    work, watched, replaced = [], Watched.of(naming.files), []
    for n in _sizes(options, rules, kept):
        choices = Choices(workspace, options.stored_as(n), ids)
        before = KeptList.of(choices) if choices.request else None
        own_kept = before if continues else kept
        if own_kept and forgets_rules:
            own_kept = own_kept._replace(options={"exclude": own_kept.options.get("exclude", [])})
        people = with_standing_people(options, evidence, naming, own_kept, choices)
        own = _rules(people, evidence, naming, own_kept, continues)[0]
        if options.length and durations is not None:
            own, n = of_length(own, options.length, durations)
        own.check(n)
        own_key = key | {
            "n": n,
            "include": list(ids[own.required]),
            "exclude": list(ids[own.excluded]),
            "keep": own_kept and [*own_kept.speakers, *own_kept.gone],
        }
        if own_kept:
            own = _holding(own, n, own_kept, options.max_changes, continues)
        recipe = Recipe(choices.name, 3, own_key, seed=options.seed, watched=watched)
        request = own_key | {"seed": options.seed, "given": given, "corpus": evidence.corpus_key}
        decisions = partial(selection_rows, request, ids)
        work.append(Work(recipe, partial(selection_of, n, own), decisions, ["keep"] * continues))
        replaced.append(None if options.afresh or options.keep is not None else before)
    # The paper's methods ignore most constraints, so they may find no allowed list.
    may_fail = bool(options.method) and GOALS[options.chosen_goal].methods[0] not in options.method
    selections = storing.results(work, "select", may_fail=may_fail)

    for each, before in zip(selections, replaced, strict=True):
        _warn_of_changes(before, each, continues)
        if falls_short(each.fom.values, evidence.metric_weight, options.min_fom):
            message = "No list of %d reaches a FOM of %g under every metric, among those found."
            log.warning(message, each.selected.sum(), options.min_fom)
    selection = (
        along_n(selections) if isinstance(options.n, Sequence) and not options.length else selections[0]
    )
    if options.output is not None:
        writer = replace(writer, workspace=evidence.storing.opened())
        writer.write_table(options.output, selection_table(selection))
    return selection


def _holding(rules: Rules, n: int | None, kept: KeptList, max_changes: int | None, continues: bool) -> Rules:
    """Return the rules with places reserved for the kept list."""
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
    """Say what has become of an earlier selection that the user neither named nor asked to replace."""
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
    evidence: PoolEvidence,
    naming: Naming,
    kept: KeptList | None,
    continues: bool = False,
) -> tuple[Rules, Floats | None]:
    """Return the rules, with no place yet reserved for the kept list, and each speaker's cost.

    If the selection `continues`, nobody leaves it on a suspicion of being a twin or of not being speech.
    """
    table = evidence.table
    settled = evidence.mask(kept.speakers if kept and continues else [])
    required = evidence.mask(naming.speakers("--include", options.include))
    excluded = evidence.mask(naming.speakers("--exclude", options.exclude))
    same_person = evidence.persons(excluded) & ~excluded & ~required
    candidates = meeting("--candidates", list(options.candidates), table)
    not_speech = evidence.mask(evidence.not_speech) & ~required & ~settled
    twins = [evidence.places(ids) for ids in evidence.twins]
    for pair in (table.index[each[settled[each]]] for each in twins if settled[each].sum() > 1):
        log.warning(
            "%s are selected, and may be one person. If so, merge them or --exclude one.", " and ".join(pair)
        )
    # Each set keeps one of its selected ids, so that no further id of that person can join.
    twins = [np.setdiff1d(each, each[settled[each]][1:]) for each in twins]
    open_to = required | (candidates & ~excluded & ~same_person & ~not_speech)
    fee = None if options.cost is None else amounts("--cost", options.cost, table, open_to)
    rules = Rules(
        table,
        required,
        excluded,
        population=meeting("--population", list(options.population), table) & ~not_speech,
        data=evidence.data,
        barred={
            f"excluding {some(table.index[same_person])}, the same person as one excluded": same_person,
            f"choosing among the {candidates.sum()} with {' '.join(options.candidates)}": ~candidates,
            f"passing over {some(evidence.not_speech)}, whose takes are not speech": not_speech,
        },
        match=matched_columns(options.match, table),
        quotas=quota_list(options.quotas, table),
        twins=twins,
        budget=None if fee is None or options.budget is None else Budget(fee, options.budget),
        kept=evidence.mask(kept.speakers) if kept else None,
        size_is_free=options.n is None and options.budget is not None,
    )
    return rules, fee


def _weight(options: SelectOptions, evidence: PoolEvidence, population: Mask) -> Floats:
    given = np.ones(len(population)) if options.weight is None else options.weight
    weight = amounts("--weight", given, evidence.table, population)
    if not weight.any():
        raise InputError("--weight: there is no usable weight for anyone who is to be represented.")
    return weight


def _sizes(options: SelectOptions, rules: Rules, kept: KeptList | None) -> list[int | None]:
    """None is a size that the budget decides."""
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
    if values is None or source is None or isinstance(source, str):
        return None if source is None else str(source)
    return VALUES + digest(values.tolist())
