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
from voicespace.stages.choosing.keeping import VALUES, KeptList, inherited, kept_list
from voicespace.stages.choosing.lengths import of_length
from voicespace.stages.choosing.naming import Naming
from voicespace.stages.choosing.options import DEFAULT_SIZE, SelectOptions
from voicespace.stages.choosing.panel_takes import PanelTakes
from voicespace.stages.choosing.rules import Rules, matched_columns, quota_list
from voicespace.stages.choosing.search import Search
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
    table, naming, workspace = evidence.table, Naming(evidence.table), evidence.storing.workspace
    kept = None if options.keep is None else kept_list(options.keep, naming, workspace)
    if kept:
        asked, options = options, inherited(options, kept, evidence, naming)
        if options.metrics != asked.metrics:
            evidence = options.evidence()
            table = evidence.table
    evidence = replace(evidence, mirrors=options.chosen_goal == "mirror")
    rules, fee = _rules(options, evidence, naming, kept)
    storing = evidence.storing
    if options.length:
        if not evidence.features:
            raise InputError(f"-n {options.length} needs a corpus. Run `voicespace ingest`, or give a count.")
        takes = PanelTakes.of(evidence, (), disjoint=False)
        storing = replace(storing, inputs={**storing.inputs, **takes.inputs})
        rules, size = of_length(rules, options.length, takes.amount("duration"))
    sizes = [size] if options.length else _sizes(options, rules, kept)
    weight = _weight(options, evidence, rules.population)
    if "hmm-pools" in options.method and all(layer.tree is None for layer in evidence.layers.values()):
        raise InputError("--method hmm-pools needs the hmm metric, which needs phone labels.")
    if (square := set(options.method) & set(GOALS["cover"].methods[1:])) and len(table) > MAX_MATRIX_SPEAKERS:
        raise InputError(
            f"--method {min(square)} needs a whole matrix, and so at most {MAX_MATRIX_SPEAKERS:,} speakers. "
            "Leave --method out."
        )
    writer = Writer(workspace, [*evidence.storing.files, *naming.files], options.force)
    if options.output is not None:
        writer.check_table(options.output)

    key = options.key(
        goal=options.chosen_goal,
        length=options.length,
        named_metrics=list(options.metrics),
        metrics=list(evidence.layers),
        metric_weight=evidence.metric_weight.tolist(),
        include=list(table.index[rules.required]),
        exclude=list(table.index[rules.excluded]),
        match=rules.match,
        quotas=rules.quotas,
        twins=evidence.twins,
        keep=kept and [*kept.speakers, *kept.gone],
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

    work, watched = [], Watched.of(naming.files)
    for n in sizes:
        rules.check(n)
        own = rules.keeping(n, len(kept.speakers + kept.gone), options.max_changes) if kept else rules
        recipe = Recipe(options.stored_as(n), 3, key | {"n": n}, seed=options.seed, watched=watched)
        work.append((recipe, partial(selection_of, n, own)))
    # The paper's methods ignore most constraints, so they may find no allowed list.
    may_fail = bool(options.method) and GOALS[options.chosen_goal].methods[0] not in options.method
    selections = storing.results(work, may_fail=may_fail)

    for each in selections:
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


def _rules(
    options: SelectOptions, evidence: PoolEvidence, naming: Naming, kept: KeptList | None
) -> tuple[Rules, Floats | None]:
    """The rules, with no place yet reserved for the kept list; and each speaker's fee."""
    table = evidence.table
    required = evidence.mask(naming.speakers("--include", options.include))
    excluded = evidence.mask(naming.speakers("--exclude", options.exclude))
    same_person = evidence.persons(excluded) & ~excluded & ~required
    candidates = meeting("--candidates", list(options.candidates), table)
    not_speech = evidence.mask(evidence.not_speech) & ~required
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
        twins=[evidence.places(ids) for ids in evidence.twins],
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
    if options.budget is not None:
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
