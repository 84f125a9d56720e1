"""The work of one selection: draw random lists, propose candidates, judge them, and describe the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, Integers
from voicespace.engine import cluster
from voicespace.engine.building import Job, Recipe, build
from voicespace.selection import candidates, heuristics
from voicespace.selection.constraints import Constraints
from voicespace.stages.choosing.evidence import Evidence, SharedPool
from voicespace.stages.choosing.rules import LITTLE_DATA, Rules, grouped, little_data
from voicestore.errors import InputError, some, tally
from voicestore.inputs.speakers import join_speakers
from voicestore.store import schema

_BLOCKS_A_TASK = 5
_MOST_GROUPS = 40

_Gather = Callable[[str, Sequence[Callable[[], Arrays]]], list[Arrays]]


@dataclass(frozen=True)
class Selecting:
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
        random = self._draw(gather)
        lists, bound = self._propose(gather, candidates.scale_of(random))
        judge = partial(self.pool.apply, candidates.judge, list(lists.values()), random, options["min_fom"])
        (judged,) = gather("scoring", [judge])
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

    def _draw(self, gather: _Gather) -> Floats:
        """Q of the random lists. Shape (metrics, draws)."""
        total, each = self.recipe.options["random_lists"], candidates.DRAWS_A_BLOCK
        blocks = list(enumerate(min(each, total - first) for first in range(0, total, each)))
        draw = partial(self.pool.apply, candidates.random_qualities, self.constraints, self.recipe.seed)
        firsts = range(0, len(blocks), _BLOCKS_A_TASK)
        drawn = gather("random lists", [partial(draw, dict(blocks[k : k + _BLOCKS_A_TASK])) for k in firsts])
        return np.hstack([part["quality"] for part in drawn])

    def _propose(self, gather: _Gather, scale: Floats) -> tuple[dict[str, Integers], float]:
        """The candidates that meet the constraints, by name, and the lower bound."""
        methods, metrics = self.recipe.options["methods"], self.recipe.options["metrics"]
        n, seed = self.constraints.n, self.recipe.seed
        calls = {}
        if "optimal" in methods:
            calls[""] = partial(self.pool.apply, candidates.propose_optimal, self.constraints, scale, seed)
        # The other methods work on each metric alone, and on all of them stacked.
        views = dict(zip((f" on {metric}" for metric in metrics), np.eye(len(metrics)), strict=True))
        if methods != ["optimal"]:
            propose = partial(self.pool.apply, candidates.propose_heuristics, self.constraints)
            for view, part in (views | ({" stacked": scale} if len(metrics) > 1 else {})).items():
                tree = self.evidence.pool_tree if view == " on hmm" else None
                calls[view] = partial(propose, part, seed, methods, tree)
        proposed = dict(zip(calls, gather("candidates", list(calls.values())), strict=True))

        lists: dict[str, Integers] = {}
        for method in methods:
            found = {view: each[method] for view, each in proposed.items() if method in each}
            lists |= {method + view if len(found) > 1 else method: each for view, each in found.items()}
            if method == "focal":
                good = np.stack([proposed[view]["good"] for view in views], axis=1)
                lists["focal"] = heuristics.focal(list(good.reshape(-1, n)), n)
        lists = {name: members for name, members in lists.items() if self.constraints.met_by(members)}
        if not lists:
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
