"""Compute one selection: draw random selections, propose candidates, and choose the best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Floats, Integers, Mask, stream
from voicespace.choosing.attributes import all_groups, group_variables, with_columns
from voicespace.choosing.inputs import PoolInputs
from voicespace.choosing.options import SelectOptions
from voicespace.choosing.panels import LENGTH_TOLERANCE, seconds_in
from voicespace.choosing.rules import LITTLE_DATA, Rules
from voicespace.engine import cluster
from voicespace.papers import neologos_selection
from voicespace.selection import appraisal
from voicespace.selection.appraisal import best_size
from voicespace.selection.constraints import Constraints
from voicespace.selection.goals import GOALS, Goal
from voicespace.selection.pmedian import TOLERANCE
from voicespace.selection.quality import SpeakerPool
from voicestore.errors import InputError, some, tally
from voicestore.store import schema

# The most random selections that one task draws, and the most members in all of them.
_LISTS_PER_TASK = 25_000
_MEMBERS_PER_TASK = 10_000_000
# In a large pool, the random selections have this many members in all, unless the user asks for more.
_MEMBERS_IN_A_LARGE_POOL = 2_000_000
_PILOT_LISTS = 500
# A size that the budget decides is compared with sizes within `_NEAR`, at most `_MOST_RESCALINGS` times.
_NEAR = 3
_MOST_RESCALINGS = 4
_SHORT_LIST = 20


class Choice(NamedTuple):
    """The candidate selections by name, their scores, the index of the best, and a lower bound."""

    lists: dict[str, Integers]
    scores: appraisal.CandidateScores
    best: int
    # The best candidate's measures, estimated in the same way as those of the random selections.
    ranked: Floats
    lower_bound: float

    @property
    def members(self) -> Integers:
        """The sorted speaker indices of the best candidate."""
        return np.sort(list(self.lists.values())[self.best])

    @property
    def objective(self) -> float:
        """The objective of the best candidate."""
        return float(self.scores.objective[self.best])


@dataclass(frozen=True)
class Search:
    """The search for one selection of size `n`, which is None if the budget decides the size."""

    options: SelectOptions
    pool_inputs: PoolInputs
    pool: SpeakerPool
    rules: Rules
    n: int | None
    speaker_cost: Floats | None

    @property
    def goal(self) -> Goal:
        """The goal that the options name."""
        return GOALS[self.options.chosen_goal]

    def selection(self) -> xr.Dataset:
        """Choose the speakers, rank them against random selections, and return the result's dataset.

        The dataset also has every candidate's scores, the lower bound and gap, clusters, coverage and
        reserves. If a selection is kept, a fresh one is computed for comparison. With `--population`, the
        coverage by the population's own speakers is added.
        """
        everyone = np.arange(len(self.pool))
        fresh_rules = replace(self.rules, least_kept=0)
        n, random, random_quality = self._size_and_random_lists(fresh_rules)
        constraints = fresh_rules.at(n)
        scale = self.goal.scale(random, self.pool_inputs.metric_weight)
        choice = self._choose(self.rules.at(n), scale, random)
        members = choice.members
        bound = self._bound(choice, scale, random)
        lead = float(self.goal.objective(scale, random).mean()) - choice.objective

        scores = choice.scores._asdict() | {
            "selected": np.array([np.isin(everyone, x) for x in choice.lists.values()])
        }
        gap = 0.0 if bound == choice.objective else 100 * (choice.objective / bound - 1) if bound else np.inf
        steps: list[Callable[[], Any]] = [
            partial(self._random_equivalent, choice, constraints, scale, random),
            partial(self._appraisal, members, constraints, scale, random_quality, lead),
        ]
        random_equivalent, appraised = cluster.together("appraising", steps)
        values = {
            **{name: each[choice.best] for name, each in scores.items()},
            **{f"candidate_{name}": each for name, each in scores.items()},
            "candidate": list(choice.lists),
            "random_quality": random,
            "lower_bound": bound,
            "gap": gap,
            "random_equivalent": random_equivalent,
            **appraised,
        }
        if len(self.pool.counted) > len(self.pool.sample.counted):
            exact = choice.scores.quality[choice.best]
            values["ranking_error"] = 100 * (choice.ranked - exact) / np.where(exact, exact, 1)
        if self.speaker_cost is not None:
            values["total_cost"] = self.speaker_cost[members].sum()
        attrs: dict[str, object] = {"method": list(choice.lists)[choice.best]}
        if (asked := seconds_in(self.options.length)) and self.rules.budget:
            values["total_duration"] = seconds = self.rules.budget.speaker_cost[members].sum()
            attrs["misses_length"] = bool(abs(seconds / asked - 1) > LENGTH_TOLERANCE + 1e-9)
        if self.rules.kept is not None:
            size = self._best_size(fresh_rules, fresh_rules.sizes(self.n), scale)
            fresh = self._choose(fresh_rules.at(size), scale, random)
            values |= {"fresh_objective": fresh.objective, "fresh_selected": np.isin(everyone, fresh.members)}
        if self.options.population and self.rules.population.sum() > 1:
            weight = self.pool_inputs.metric_weight
            population = self.rules.population
            values |= appraisal.own_coverage(
                self.pool, weight, members, population, self._rng("own")
            )._asdict()
        dataset = with_columns(schema.dataset("selection", **values), self.pool_inputs.speakers)
        return dataset.assign_attrs(attrs, not_counted=self.pool_inputs.not_counted)

    @cached_property
    def _estimate(self) -> appraisal.Estimator:
        """The function that measures many selections for the goal. In a large pool it may estimate."""
        return self.goal.estimator(self.pool)

    def _random_equivalent(
        self, choice: Choice, constraints: Constraints, scale: Floats, random: Floats
    ) -> int:
        """Return how many random speakers would do as well as the choice, given the metrics' reliability.

        The result is -1 if no number of random speakers would.
        """
        reliable = appraisal.regress_to_mean(choice.ranked, random.mean(axis=1), self.pool_inputs.reliability)
        reached = float(self.goal.objective(scale, reliable[:, None])[0])
        draws = int(np.clip(self._most_draws(constraints.n) // 200, 10, 200))
        arguments = self.goal, self._estimate, scale, reached, constraints, draws, self._rng("equivalent")
        (found,) = self.pool.run("random equivalent", [partial(appraisal.random_equivalent, *arguments)])
        return int(found["size"])

    def _appraisal(
        self, members: Integers, constraints: Constraints, scale: Floats, random_quality: Floats, lead: float
    ) -> dict[str, Any]:
        """Return the variables that describe a selection: clusters, coverage, reserves and groups."""
        pool = self.pool
        pool_inputs = self.pool_inputs
        rules = self.rules
        clusters = appraisal.clusters(pool, pool_inputs.metric_weight, members, random_quality)
        coverage = appraisal.coverage(pool, members, constraints, random_quality, self._rng("unchosen"))
        swaps = self.goal.after_swaps(pool.replace(candidates=constraints.allowed), scale, members)
        reserves = appraisal.reserves(
            swaps,
            members,
            constraints,
            rules.twins,
            self.options.reserves,
            lead,
            rules.matched_groups.values(),
        )
        selected = np.isin(np.arange(len(pool.weight)), members)
        # The extra, empty id is for the index -1, which means nobody.
        ids = np.array([*pool_inputs.table.index, ""], object)
        kept = selected if rules.kept is None else rules.kept
        groups = all_groups(pool_inputs.speakers, rules.match)
        represented = pd.DataFrame(np.where(rules.population, coverage.speaker_coverage, np.nan).T)
        group_coverage = [represented[group.inside].mean() for group in groups]
        return {
            "speaker": ids[:-1],
            "metric": list(pool_inputs.used_metrics),
            "metric_weight": pool_inputs.metric_weight,
            "percentile": appraisal.PERCENTILES,
            **coverage._asdict(),
            **clusters._asdict(),
            "reference": ids[clusters.reference],
            "overall_reference": ids[clusters.overall_reference],
            "rank": np.arange(reserves.shape[1]) + 1,
            "reserve": ids[reserves],
            "added": selected & ~kept,
            "dropped": kept & ~selected,
            "in_population": rules.population,
            "little_data": pool_inputs.data < LITTLE_DATA,
            "not_speech": pool_inputs.mask(pool_inputs.not_speech),
            "worth_a_listen": _listening_warnings(
                pool_inputs, selected, rules.population, clusters.overall_reference
            ),
            **group_variables(groups, rules.population),
            "group_selected": [(group.inside & selected).sum() for group in groups],
            "group_coverage": np.reshape(group_coverage, (len(groups), len(pool_inputs.used_metrics))).T,
        }

    def _rng(self, *name: object) -> np.random.Generator:
        """Return the random generator for the step with this name, derived from the seed."""
        return stream(self.options.seed, *name)

    def _size_and_random_lists(self, fresh_rules: Rules) -> tuple[int, Floats, Floats]:
        """Decide the selection's size, and return it with the measures and Q of random selections of that
        size.

        The random selections obey `fresh_rules`, so that a kept selection is ranked among all that could be
        chosen. They also give the metrics' scales, which can change which size is best. So a size that the
        budget decides is checked under its own scales.
        """
        sizes = self.rules.sizes(self.n)
        weight = self.pool_inputs.metric_weight
        n = sizes[-1]
        if len(sizes) > 1:
            pilot = self._draw(fresh_rules.at(n), _PILOT_LISTS)[0]
            n = self._best_size(self.rules, sizes, self.goal.scale(pilot, weight))
        drawn: dict[int, tuple[Floats, Floats]] = {}
        while n not in drawn:
            drawn[n] = self._draw(fresh_rules.at(n), self.options.random_lists or self._most_draws(n))
            # A large selection's scales hardly change with its size, and in a large pool each search is
            # costly.
            is_settled = len(drawn) >= _MOST_RESCALINGS or (self.pool.is_large and n > _SHORT_LIST)
            if len(weight) > 1 and not is_settled:
                near = range(max(sizes.start, n - _NEAR), min(sizes.stop, n + _NEAR + 1))
                n = self._best_size(self.rules, near, self.goal.scale(drawn[n][0], weight), n)
        return n, *drawn[n]

    def _best_size(self, rules: Rules, sizes: range, scale: Floats, held: int = 0) -> int:
        """Return the size among `sizes` that gives the lowest objective. A tie goes to `held`."""
        return best_size(self.goal, self.pool, scale, rules.at, sizes, self.options.seed, held)

    def _most_draws(self, n: int) -> int:
        """Return the default number of random selections of size n, which is lower in a large pool.

        It is the goal's `most_draws`. In a large pool it is capped at about `_MEMBERS_IN_A_LARGE_POOL` / n,
        but the cap is at least 200.
        """
        most = self.goal.most_draws(n)
        return (
            min(most, max(200, int(round(_MEMBERS_IN_A_LARGE_POOL / n, -2)))) if self.pool.is_large else most
        )

    def _draw(self, constraints: Constraints, total: int) -> tuple[Floats, Floats]:
        """Draw `total` random selections, and return their measures and their Q: (metrics, total).

        The draws meet `constraints`, depend only on the seed and sizes, and run in checkpointed tasks. For
        the goal `cover`, the measure is Q.
        """
        estimate = None if self.goal is GOALS["cover"] else self._estimate
        each = min(
            _LISTS_PER_TASK,
            _MEMBERS_PER_TASK // constraints.n,
            -(-total // 2) if self.pool.is_large else total,
        )
        draw = partial(appraisal.draw, estimate, self.pool.sample, constraints)
        calls = [partial(draw, min(each, total - k), self._rng("lists", k)) for k in range(0, total, each)]
        drawn = list(
            self.pool.run(f"random selections of {constraints.n}", calls, f"lists-{total}-{constraints.n}")
        )
        return np.hstack([part["measure"] for part in drawn]), np.hstack([part["Q"] for part in drawn])

    def _choose(self, constraints: Constraints, scale: Floats, random: Floats) -> Choice:
        """Run each requested method, score its selection against the `random` measures, and pick the best.

        By default all of the goal's methods run, or only the first in a large pool. The lower bound is NaN
        unless the goal's own solver ran and proved one. InputError is raised if no method's selection meets
        the constraints.
        """
        pool = self.pool
        used_metrics = self.pool_inputs.used_metrics
        solver = self.goal.methods[0]
        wanted = self.options.method or self.goal.methods[: 1 if pool.is_large else None]
        methods = [name for name in self.goal.methods if name in wanted]
        calls = {}
        if methods != [solver]:
            # The paper's methods work on each metric alone, and on all of them stacked.
            propose = partial(
                neologos_selection.propose, pool.detached, constraints, self.options.seed, methods
            )
            calls = {
                f"on {name}": partial(propose, alone, metric.tree)
                for (name, metric), alone in zip(used_metrics.items(), np.eye(len(used_metrics)), strict=True)
            }
            calls |= {"stacked": partial(propose, scale, None)} if len(used_metrics) > 1 else {}
        steps: list[Callable[[], Any]] = [lambda: list(pool.run("the paper's methods", list(calls.values())))]
        if solver in methods:
            steps.append(partial(self.goal.solve, pool, scale, constraints, self._rng("optimal")))
        found, *solutions = cluster.together("selecting", steps)
        proposed = dict(zip(calls, found, strict=True))
        bound = np.nan
        if solutions:
            members, bound = solutions[0]
            proposed[""] = {solver: members}
        if not (lists := neologos_selection.name_candidates(methods, proposed, constraints)):
            raise InputError(
                f"No selection from {some(methods)} meets the constraints. Use --method {solver}."
            )
        stacked = np.array(list(lists.values()))
        quality = self.goal.measure(pool, stacked)
        ranked = self._estimate(stacked) if pool.is_large else quality
        scores = appraisal.score(self.goal, scale, quality, ranked, random)
        best = appraisal.choose(
            scores.fom, scores.objective, self.pool_inputs.metric_weight, self.options.min_fom
        )
        return Choice(lists, scores, best, ranked[:, best], bound)

    def _bound(self, choice: Choice, scale: Floats, random: Floats) -> float:
        """Return a lower bound on the objective of every feasible selection, of any size that is allowed.

        The bound is lowered to allow for rounding, and is NaN if the choice has none. RuntimeError is raised
        if it exceeds a candidate's objective.
        """
        bound = choice.lower_bound
        sizes = self.rules.sizes(self.n)
        if len(sizes) > 1 and np.isfinite(bound):
            any_size = self.rules.at(sizes[-1], sizes[0])
            bound = min(bound, self.goal.bound(self.pool, scale, any_size, choice.objective))
        bound = float(np.maximum(bound - self.pool.rounding * self.goal.objective(scale, random).mean(), 0))
        if bound > (least := choice.scores.objective.min()) * (1 + TOLERANCE):
            raise RuntimeError(
                f"A bug: the lower bound, {bound}, is above the objective of a selection, {least}."
            )
        return bound


def _listening_warnings(
    pool_inputs: PoolInputs, selected: Mask, population: Mask, reference: Integers
) -> list[str]:
    """Return, for each speaker, the reasons to listen to their audio, or "" if none or if not selected.

    The reasons are flagged takes and representing nobody else. Selection favours broken recordings, since
    they look like rare voices.
    """
    flags: dict[str, list[str]] = {}
    if features := pool_inputs.features:
        for speaker, flag in zip(features.read("utterance_speaker"), features.read("flag"), strict=True):
            flags.setdefault(speaker, []).extend([flag] if flag else [])
    alone = population & (np.bincount(reference[reference >= 0], minlength=len(selected)) <= 1)
    warnings = []
    for speaker, chosen, is_alone in zip(pool_inputs.table.index, selected, alone, strict=True):
        reasons = [f"flagged: {tally(flags[speaker])}"] if flags.get(speaker) else []
        reasons += ["stands only for themselves"] if is_alone else []
        warnings.append("; ".join(reasons) if chosen else "")
    return warnings
