"""`select`: choose the reference speakers, and rank the list against random ones."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from voicespace.engine.building import Recipe
from voicespace.engine.checks import counts, known, several
from voicespace.selection import candidates
from voicespace.stages.choosing import own_matrices
from voicespace.stages.choosing.evidence import SharedPool, in_memory, in_workspace
from voicespace.stages.choosing.rules import LITTLE_DATA, Rules, little_data, weights
from voicespace.stages.choosing.search import Selecting
from voicestore.errors import InputError, some
from voicestore.files import PathLike, locate
from voicestore.inputs.tables import write_csv
from voicestore.outputs.selections import selection_table
from voicestore.store.results import digest
from voicestore.store.selections import along_n

log = logging.getLogger("voicespace")

MAX_RANDOM_LISTS = 10_000_000


def select(
    source: Any = None,
    n: int | Sequence[int] = 200,
    *,
    metrics: str | Sequence[str] | None = None,
    method: str | Sequence[str] | None = None,
    random_lists: int = 100_000,
    min_fom: float = 95.0,
    include: Sequence[Any] | None = None,
    exclude: Sequence[Any] | None = None,
    match: str | Sequence[str] | Mapping[str, Sequence[float] | None] | None = None,
    quotas: Mapping[str, Mapping[Any, Any]] | None = None,
    weight: Any = None,
    embeddings: Any = None,
    matrices: Any = None,
    speakers: Any = None,
    output: PathLike | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Choose the n speakers who stand best for all.

    Args:
        source: A workspace; or a square array, DataFrame or DataArray, a dict of them, or what
            `distances` returned. From those nothing is stored, and the work stays in this process.
        n: How many to choose. Several values give a dataset with an `n` dimension.
        metrics: Default: every current matrix.
        method: Any of optimal, kmedians, agglomerative, divisive, focal and hmm-pools. Default: all.
        random_lists: How many to rank the list against.
        min_fom: The Figure of Merit that the list should reach under every metric.
        include: Speakers who must be on the list.
        exclude: Speakers who must not. They are still represented.
        match: Columns whose proportions the list keeps; as a dict, with the edges of their bands.
        quotas: Counts by column and value, such as ``{"Sex": {"Female": (90, 110)}}``.
        weight: The column that says how much each speaker counts, or a value for each.
        embeddings: Speaker embeddings as a further metric: a file, a DataFrame, or several by name.
        matrices: Ready distance matrices as further metrics, likewise.
        speakers: A speaker table, as a file or a DataFrame.
        output: A CSV file to write: every speaker, whether chosen, and who stands for them.
    """
    sizes, methods = counts("-n", n), known("--method", several(method), candidates.METHODS)
    if counts("--random-lists", random_lists)[0] > MAX_RANDOM_LISTS:
        raise InputError(f"--random-lists is {random_lists}, over the limit of {MAX_RANDOM_LISTS}.")
    if not 0 <= min_fom <= 100:
        raise InputError(f"--min-fom is {min_fom}. Give a percentage, from 0 to 100.")
    gather_evidence = in_workspace if own_matrices.is_path(source) else in_memory
    evidence = gather_evidence(
        source, several(metrics), own_matrices.evidence(embeddings, matrices), speakers
    )
    if "hmm-pools" in methods and not evidence.pool_tree:
        raise InputError("--method hmm-pools needs the hmm metric, which needs phone labels.")
    rules = Rules.of(evidence.table, include, exclude, match, quotas)
    data, weighting = little_data(evidence.usable_frames), weights(weight, evidence.table)
    constraints = [rules.constraints(size, data) for size in sizes]
    log.info("Selecting on %s.", ", ".join(evidence.matrices))
    if len(thin := evidence.table.index[data < LITTLE_DATA]):
        log.warning("Too little data, so represented but not chosen unless needed: %s.", some(thin, 20))

    methods = [name for name in candidates.METHODS if name in methods or not methods]
    options = {"metrics": list(evidence.matrices), "methods": methods, "random_lists": int(random_lists)}
    options |= rules.options | {"min_fom": float(min_fom)}
    options["weight"] = weight if weight is None or isinstance(weight, str) else digest(weighting.tolist())
    pool = SharedPool(list(evidence.matrices.values()), weighting)
    selections = []
    for each in constraints:
        recipe = Recipe(f"selection/{each.n}", 1, {"n": each.n, **options}, evidence.inputs, seed)
        selections.append(Selecting(evidence, pool, rules, each, recipe).result())
        if (selections[-1].fom < min_fom).any():
            log.warning(
                "No list of %d reaches a FOM of %g under every metric. This is the best.", each.n, min_fom
            )
    selection = selections[0] if np.ndim(n) == 0 else along_n(selections)
    if output is not None:
        write_csv(selection_table(selection), locate(output))
    return selection
