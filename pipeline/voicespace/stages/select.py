"""`select`: choose the reference speakers, and rank the list against random ones."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace import cluster
from voicespace.acoustics.arrays import Arrays, Floats, Integers
from voicespace.selection import candidates, heuristics
from voicespace.selection.constraints import Constraints
from voicespace.stages import matrices as own_matrices
from voicespace.stages.building import Job, Recipe, build
from voicespace.stages.evidence import Evidence, SharedPool, in_memory, in_workspace
from voicespace.stages.options import counts, known, several
from voicespace.stages.rules import LITTLE_DATA, Rules, grouped, little_data, weights
from voicestore import schema
from voicestore.errors import InputError, some, tally
from voicestore.exports import selection_table
from voicestore.files import PathLike, locate
from voicestore.results import digest
from voicestore.speakers import join_speakers
from voicestore.tables import write_csv

log = logging.getLogger("voicespace")

MAX_RANDOM_LISTS = 10_000_000

_BLOCKS_A_TASK = 5
_MOST_GROUPS = 40

_Gather = Callable[[str, Sequence[Callable[[], Arrays]]], list[Arrays]]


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
        selections.append(_Selection(evidence, pool, rules, each, recipe).result())
        if (selections[-1].fom < min_fom).any():
            log.warning(
                "No list of %d reaches a FOM of %g under every metric. This is the best.", each.n, min_fom
            )
    selection = selections[0] if np.ndim(n) == 0 else along_n(selections)
    if output is not None:
        write_csv(selection_table(selection), locate(output))
    return selection


def along_n(selections: Sequence[xr.Dataset]) -> xr.Dataset:
    """Selections of several sizes as one dataset, without their candidates."""
    sizes = [selection.attrs["options"]["n"] for selection in selections]
    n = xr.DataArray(sizes, dims="n", name="n", attrs={"long_name": "speakers chosen", "units": "1"})
    parts = [selection.drop_dims("candidate") for selection in selections]
    joined = xr.concat(parts, n, data_vars="all", coords="minimal", compat="override", join="exact")
    return joined.assign_attrs(stores={size: s.attrs for size, s in zip(sizes, selections, strict=True)})


@dataclass(frozen=True)
class _Selection:
    evidence: Evidence
    pool: SharedPool
    rules: Rules
    constraints: Constraints
    recipe: Recipe

    def result(self) -> xr.Dataset:
        def on_workers(job: Job) -> xr.Dataset:
            return self._compute(lambda step, calls: [part.load() for part in job.parts(step, calls)])

        if self.evidence.workspace:
            return build(self.evidence.workspace, self.recipe, on_workers).open()
        dataset = self._compute(partial(cluster.run, on_threads=True))
        return dataset.assign_attrs(self.recipe.attrs | dataset.attrs)

    def _compute(self, gather: _Gather) -> xr.Dataset:
        options = self.recipe.options
        firsts = range(0, options["random_lists"], candidates.DRAWS_A_BLOCK)
        blocks = list(
            enumerate(min(candidates.DRAWS_A_BLOCK, options["random_lists"] - first) for first in firsts)
        )
        draw = partial(self.pool.apply, candidates.random_qualities, self.constraints, self.recipe.seed)
        drawn = gather(
            "random lists",
            [
                partial(draw, dict(blocks[k : k + _BLOCKS_A_TASK]))
                for k in range(0, len(blocks), _BLOCKS_A_TASK)
            ],
        )
        random = np.hstack([part["quality"] for part in drawn])
        lists, bound = self._propose(gather, candidates.scale_of(random))
        (judged,) = gather(
            "scoring",
            [partial(self.pool.apply, candidates.judge, list(lists.values()), random, options["min_fom"])],
        )

        objective, method = float(judged["objective"]), list(lists)[int(judged.pop("best"))]
        bound = float(np.minimum(bound, objective))
        ids = np.array([*self.evidence.table.index, ""], object)
        judged |= {name: ids[judged[name]] for name in ("reference", "overall_reference")}
        dataset = schema.dataset(
            "selection",
            speaker=ids[:-1],
            metric=options["metrics"],
            candidate=list(lists),
            percentile=candidates.PERCENTILES,
            random_quality=random,
            lower_bound=bound,
            gap=0.0 if bound == objective else 100 * (objective / bound - 1) if bound else np.inf,
            little_data=little_data(self.evidence.usable_frames) < LITTLE_DATA,
            worth_a_listen=self._doubts(judged),
            **judged,
            **self._groups(judged),
        )
        return join_speakers(dataset, self.evidence.speakers).assign_attrs(method=method)

    def _propose(self, gather: _Gather, scale: Floats) -> tuple[dict[str, Integers], float]:
        """The candidates that meet the constraints, by name, and the lower bound."""
        methods, metrics, seed = (
            self.recipe.options["methods"],
            self.recipe.options["metrics"],
            self.recipe.seed,
        )
        calls = {}
        if "optimal" in methods:
            calls[""] = partial(self.pool.apply, candidates.propose_optimal, self.constraints, scale, seed)
        views = dict(zip((f" on {metric}" for metric in metrics), np.eye(len(metrics)), strict=True))
        for view, part in (views | ({" stacked": scale} if len(metrics) > 1 else {})).items():
            tree = self.evidence.pool_tree if view == " on hmm" else None
            if methods != ["optimal"]:
                calls[view] = partial(
                    self.pool.apply,
                    candidates.propose_heuristics,
                    self.constraints,
                    part,
                    seed,
                    methods,
                    tree,
                )
        proposed = dict(zip(calls, gather("candidates", list(calls.values())), strict=True))
        lists = {}
        for method in methods:
            for view, found in proposed.items():
                if method in found:
                    lists[method + (view if method != "hmm-pools" and len(metrics) > 1 else "")] = found[
                        method
                    ]
            if method == "focal":
                good = np.stack([proposed[view]["good"] for view in views], axis=1)
                lists["focal"] = heuristics.focal(
                    list(good.reshape(-1, self.constraints.n)), self.constraints.n
                )
        if not (
            lists := {name: members for name, members in lists.items() if self.constraints.met_by(members)}
        ):
            raise InputError(f"No list from {some(methods)} meets the constraints. Use --method optimal.")
        return lists, float(proposed.get("", {}).get("lower_bound", np.nan))

    def _doubts(self, judged: Arrays) -> list[str]:
        """Selection is drawn to broken recordings, since they look like rare voices."""
        served = pd.Series(judged["overall_reference"]).value_counts()
        doubts = []
        for speaker, chosen in zip(self.evidence.table.index, judged["selected"], strict=True):
            reasons = [f"flagged: {tally(flags)}"] if (flags := self.evidence.flags.get(speaker)) else []
            if served.get(speaker, 0) <= 1:
                reasons.append("stands only for themselves")
            doubts.append("; ".join(reasons) if chosen else "")
        return doubts

    def _groups(self, judged: Arrays) -> dict[str, Any]:
        """Each attribute's distribution in the pool and on the list, and how well its groups are served."""
        groups = []
        for name, column in self.evidence.table.items():
            codes, values = grouped(column, self.rules.match.get(str(name)))
            if len(values) <= _MOST_GROUPS:
                groups += [(name, value, codes == code) for code, value in enumerate(values)]
        coverage = [judged["speaker_coverage"][:, inside].mean(axis=1) for _, _, inside in groups]
        return {
            "group_attribute": [name for name, _, _ in groups],
            "group_value": [value for _, value, _ in groups],
            "group_pool": [inside.sum() for _, _, inside in groups],
            "group_selected": [judged["selected"][inside].sum() for _, _, inside in groups],
            "group_coverage": np.reshape(coverage, (len(groups), len(self.evidence.matrices))).T,
        }
