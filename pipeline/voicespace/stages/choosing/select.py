"""`select`: choose the reference speakers, and rank the list against random ones."""

import logging
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from voicespace.engine.building import Recipe
from voicespace.engine.checks import several
from voicespace.engine.options import (
    Count,
    Counts,
    Flag,
    Location,
    Names,
    Options,
    Seed,
    command,
    listed,
    whole_numbers,
)
from voicespace.selection import candidates
from voicespace.stages.choosing import flags, own_matrices
from voicespace.stages.choosing.evidence import SharedPool, in_memory, in_workspace
from voicespace.stages.choosing.rules import LITTLE_DATA, Rules, little_data, weights
from voicespace.stages.choosing.search import Selecting
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.inputs.tables import write_csv
from voicestore.outputs.selections import selection_table
from voicestore.store.results import digest
from voicestore.store.selections import along_n

log = logging.getLogger("voicespace")

MAX_RANDOM_LISTS = 10_000_000


class SelectOptions(Options):
    source: Annotated[
        Any,
        Flag(
            "The study's folder. In Python also a square array, DataFrame or DataArray, "
            "a dict of them, or what `distances` returned: then nothing is stored.",
            "WORKSPACE",
            positional=True,
            path=True,
        ),
    ] = None
    n: Annotated[
        Counts, Flag("How many to choose. Several give a curve.", "N...", name="-n", parse=whole_numbers)
    ] = 200
    _: KW_ONLY
    metrics: Annotated[Names, Flag("Default: every current matrix.", "M...", name="--metric")] = ()
    method: Annotated[Names, Flag("Default: all.", "M...", choices=candidates.METHODS)] = ()
    random_lists: Annotated[
        Count, Field(le=MAX_RANDOM_LISTS), Flag("How many to rank the list against.", "K")
    ] = 100_000
    min_fom: Annotated[
        float, Field(ge=0, le=100), Flag("The Figure of Merit to reach under every metric.", "PERCENT")
    ] = 95.0
    include: Annotated[Names, Flag("Must be on the list.", "SPEAKER...")] = ()
    exclude: Annotated[Names, Flag("Must not be, but are still represented.", "SPEAKER...")] = ()
    match: Annotated[
        Any, Flag("Keep these columns' proportions. Age=30,45,60 sets bands.", "COLUMN...", parse=flags.match)
    ] = None
    quotas: Annotated[
        Mapping[str, Mapping[Any, Any]] | None,
        Flag(
            "As in Sex=Female:90-110 or Age=60..:20-.",
            "COLUMN=VALUE:LEAST-MOST...",
            name="--quota",
            parse=flags.quotas,
        ),
    ] = None
    weight: Annotated[Any, Flag("The column that says how much each speaker counts.", "COLUMN")] = None
    embeddings: Annotated[
        Any,
        Flag("Speaker embeddings, as a further metric.", "[NAME=]FILE...", parse=flags.by_name, path=True),
    ] = None
    matrices: Annotated[
        Any,
        Flag(
            "A ready matrix, as a further metric.",
            "[NAME=]FILE...",
            name="--matrix",
            parse=flags.by_name,
            path=True,
        ),
    ] = None
    speakers: Annotated[Any, Flag("A speaker table, in place of the one ingested.", "TABLE", path=True)] = (
        None
    )
    output: Annotated[
        Location | None, Flag("Write every speaker and who stands for them.", "TABLE", path=True, keyed=False)
    ] = None
    seed: Seed = 0

    def results(self) -> list[str]:
        return [f"selection/{n}" for n in listed(self.n)]


@command(SelectOptions)
def select(options: SelectOptions) -> xr.Dataset:
    """Choose the n speakers who stand best for all."""
    sizes, methods = sorted(set(listed(options.n))), list(options.method)
    gather_evidence = in_workspace if own_matrices.is_path(options.source) else in_memory
    evidence = gather_evidence(
        options.source,
        several(options.metrics),
        own_matrices.evidence(options.embeddings, options.matrices),
        options.speakers,
    )
    if "hmm-pools" in methods and not evidence.pool_tree:
        raise InputError("--method hmm-pools needs the hmm metric, which needs phone labels.")
    rules = Rules.of(evidence.table, options.include, options.exclude, options.match, options.quotas)
    data, weighting = little_data(evidence.usable_frames), weights(options.weight, evidence.table)
    constraints = [rules.constraints(size, data) for size in sizes]
    log.info("Selecting on %s.", ", ".join(evidence.matrices))
    if len(thin := evidence.table.index[data < LITTLE_DATA]):
        log.warning("Too little data, so represented but not chosen unless needed: %s.", some(thin, 20))

    methods = [name for name in candidates.METHODS if name in methods or not methods]
    key = {"metrics": list(evidence.matrices), "methods": methods, "random_lists": int(options.random_lists)}
    key |= rules.options | {"min_fom": float(options.min_fom)}
    key["weight"] = (
        options.weight
        if options.weight is None or isinstance(options.weight, str)
        else digest(weighting.tolist())
    )
    pool = SharedPool(list(evidence.matrices.values()), weighting)
    selections = []
    for each in constraints:
        recipe = Recipe(f"selection/{each.n}", 1, {"n": each.n, **key}, evidence.inputs, options.seed)
        selections.append(Selecting(evidence, pool, rules, each, recipe).result())
        if (selections[-1].fom < options.min_fom).any():
            log.warning(
                "No list of %d reaches a FOM of %g under every metric. This is the best.",
                each.n,
                options.min_fom,
            )
    selection = selections[0] if np.ndim(options.n) == 0 else along_n(selections)
    if options.output is not None:
        write_csv(selection_table(selection), locate(options.output))
    return selection
