"""Every goal against exhaustive search. Measures and constraints are worked out here from definitions."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import voicespace as vs
from tests.support import euclidean
from voicespace.selection.appraisal import reserves
from voicespace.selection.constraints import Budget, Constraints, proportional
from voicespace.selection.goals import GOALS, Cover
from voicespace.selection.pmedian import Solution, root_bound
from voicespace.selection.quality import SpeakerPool

COLUMNS = {"sex": "FM", "region": "NSE", "age": "yo"}


def measure(goal, matrix, weight, members):
    members = list(members)
    if goal == "mirror":
        excess = np.bincount(members, minlength=len(matrix)) / len(members) - weight / weight.sum()
        return -excess @ matrix @ excess
    terms = weight * matrix[:, members].min(axis=1)
    return terms.sum() if goal == "cover" else terms.max()


@dataclass
class Problem:
    matrices: dict
    n: int | None
    options: dict
    feasible: list

    def objectives(self, goal, chosen, lists=None):
        scale = 1 / chosen.random_quality.mean("draw").values if len(self.matrices) > 1 else np.ones(1)
        weight = self.options["speakers"]["count"].to_numpy()
        return {
            members: (max if goal == "worst" else sum)(
                scale * [measure(goal, matrix, weight, members) for matrix in self.matrices.values()]
            )
            for members in lists or self.feasible
        }


def random_problem(seed, budget=None):
    """`budget` is None, "given n" or "free n"."""
    rng = np.random.default_rng(seed)
    speakers, n = int(rng.integers(9, 13)), int(rng.integers(2, 6))
    matrices = {
        f"m{k}": euclidean(speakers, rng)
        if rng.random() < 0.5
        else (1 + rng.random((speakers, speakers))) * (1 - np.eye(speakers))
        for k in range(rng.integers(1, 4))
    }
    table = pd.DataFrame({name: rng.choice(list(values), speakers) for name, values in COLUMNS.items()})
    table["count"], table["fee"] = rng.integers(1, 6, speakers), rng.integers(1, 40, speakers) / 10
    include, exclude = np.split(rng.permutation(speakers)[: rng.integers(4)], [rng.integers(2)])
    match = [name for name in ("sex", "region") if rng.random() < 0.6]
    low = int(rng.integers(3))
    high, limit = low + int(rng.integers(1, 3)), 1.8 * n if budget else np.inf
    columns = {name: table[name].to_numpy() for name in table}
    shares = [(columns[name] == value) for name in match for value in set(columns[name])]

    def is_feasible(members):
        members = list(members)
        return (
            set(include) <= set(members)
            and not set(exclude) & set(members)
            and columns["fee"][members].sum() <= limit + 1e-9
            and low <= np.sum(columns["age"][members] == columns["age"][0]) <= high
            and all(abs(each[members].sum() - len(members) * each.mean()) < 1 - 1e-9 for each in shares)
        )

    options = {"include": include, "exclude": exclude, "match": match, "speakers": table, "weight": "count"}
    options |= {"quotas": {"age": {table.age[0]: (low, high)}}, "random_lists": 100}
    options |= {"cost": "fee", "budget": limit} if budget else {}
    sizes = range(1, speakers + 1) if budget == "free n" else [n]
    lists = itertools.chain(*(itertools.combinations(range(speakers), size) for size in sizes))
    return Problem(matrices, None if budget == "free n" else n, options, list(filter(is_feasible, lists)))


def lead_of(goal, chosen):
    random = chosen.random_quality.values
    scaled = random / random.mean(axis=1, keepdims=True) if len(random) > 1 else random
    return (np.max if goal == "worst" else np.sum)(scaled, axis=0).mean() - chosen.objective.item()


def members_of(chosen):
    return tuple(np.flatnonzero(chosen.selected))


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, "given n", "free n"])
@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("is_large", [False, True])
def test_it_agrees_with_exhaustive_search_under_overlapping_constraints(goal, budget, is_large, large_pools):
    if is_large:
        large_pools(whole=8, depth=8)
    optimal, problems = [], 40
    for seed in range(problems, 2 * problems):
        problem = random_problem(seed, budget)
        options = problem.options | {"goal": goal, "method": GOALS[goal].methods[0]}
        if not problem.feasible:
            with pytest.raises(vs.InputError, match="No selection"):
                vs.select(problem.matrices, problem.n, **options)
            continue
        chosen = vs.select(problem.matrices, problem.n, **options)
        objectives = problem.objectives(goal, chosen)
        assert chosen.objective == pytest.approx(objectives[members_of(chosen)])
        least = min(objectives.values())
        assert np.isnan(chosen.lower_bound) if goal == "mirror" else chosen.lower_bound <= least
        optimal.append(chosen.objective <= least + 1e-9 * abs(least))
    assert len(optimal) > problems / 2
    assert np.mean(optimal) >= 0.95


@pytest.mark.parametrize("seed", range(12))
def test_the_raw_bounds_hold_before_anything_has_closed_the_gap(seed):
    """The relaxation alone, aimed far too high, so that no list found can cap it."""
    rng = np.random.default_rng(seed)
    matrix, weight, fee = rng.random((12, 12)), 1 + rng.random(12), rng.random(12)
    column = proportional(np.arange(12) % 3, 4, fewest=2)
    constraints = Constraints(4, np.zeros(12, bool), np.ones(12, bool), (column,), Budget(fee, 1.3), fewest=2)
    lists = [
        each
        for size in (2, 3, 4)
        for each in map(list, itertools.combinations(range(12), size))
        if fee[each].sum() <= 1.3 and np.bincount(np.array(each) % 3).max() <= 2
    ]
    pool = SpeakerPool([matrix], weight)
    cover, worst = (min(measure(goal, matrix, weight, each) for each in lists) for goal in ("cover", "worst"))
    assert 0.7 * cover < root_bound(pool.weighted(pool.graph(4), np.ones(1)), constraints, 2 * cover) <= cover
    assert 0.6 * worst < GOALS["worst"].bound(pool, np.ones(1), constraints, 2 * worst) <= worst


def test_a_bound_above_the_objective_is_an_error(monkeypatch):
    monkeypatch.setattr(Cover, "solve", lambda *arguments: Solution(np.arange(3), 1e30))
    with pytest.raises(RuntimeError, match="lower bound"):
        vs.select(euclidean(10), 3, random_lists=10)


@pytest.mark.parametrize("goal", GOALS)
def test_reserves_are_the_best_replacements_that_keep_the_constraints(goal):
    compared = 0
    for problem in (random_problem(seed, "given n") for seed in range(4)):
        if not problem.feasible:
            continue
        chosen = vs.select(problem.matrices, problem.n, goal=goal, **problem.options)
        members, objectives = set(members_of(chosen)), problem.objectives(goal, chosen)
        assert not chosen.reserve.values[~chosen.selected.values].any()
        for leaving in members - set(problem.options["include"]):
            after = {
                min(set(each) - members): value
                for each, value in objectives.items()
                if members - set(each) == {leaving}
            }
            reserves = [int(speaker) for speaker in chosen.reserve.values[leaving] if speaker]
            matched = problem.options["speakers"][problem.options["match"]]
            unshared = (matched != matched.iloc[leaving]).sum(axis=1).to_numpy()
            ranks = {speaker: (unshared[speaker], value) for speaker, value in after.items()}
            found, best = np.array([ranks[each] for each in reserves]), np.array(sorted(ranks.values()))
            assert len(found) == min(3, len(after))
            assert np.array(sorted(map(tuple, found[1:]))).ravel() == pytest.approx(found[1:].ravel())
            assert np.array(sorted(map(tuple, found))[:2]) == pytest.approx(best[:2])
            if reserves:
                assert found[0, 0] == best[0, 0]
                assert found[0, 1] <= best[0, 1] + 0.0501 * max(lead_of(goal, chosen), 0) + 1e-9
            compared += len(reserves)
    assert compared > 5


@pytest.mark.parametrize("goal", GOALS)
def test_each_goal_is_ranked_on_its_own_measure(goal):
    matrix, weight = euclidean(11), np.ones(11)
    every = {
        size: np.array(
            [measure(goal, matrix, weight, each) for each in itertools.combinations(range(11), size)]
        )
        for size in range(1, 12)
    }
    chosen = vs.select(matrix, 3, goal=goal, random_lists=20_000).squeeze("metric")
    assert chosen.fom == pytest.approx(100 * np.mean(every[3] > every[3].min() + 1e-9), abs=0.3)
    assert chosen.random_quality.mean() == pytest.approx(every[3].mean(), rel=0.02)
    assert chosen.random_equivalent == min(size for size in every if every[size].mean() <= every[3].min())


def test_the_goals_differ_as_they_should_on_a_crowd_and_an_outlier():
    points = np.r_[np.linspace(0, 1, 15), np.linspace(3, 3.5, 5), 4.9]
    where = {
        goal: points[vs.select(np.abs(points[:, None] - points), 4, goal=goal, random_lists=10).selected]
        for goal in GOALS
    }
    assert np.histogram(where["mirror"], [0, 2, 4, 5])[0].tolist() == [3, 1, 0]
    assert 4.9 in where["worst"]


@pytest.mark.parametrize("seed", range(4))
def test_no_candidate_breaks_a_constraint(seed):
    problem = next(each for each in map(random_problem, range(100 * seed, 999)) if each.feasible)
    chosen = vs.select(problem.matrices, problem.n, **problem.options)
    assert {tuple(np.flatnonzero(row)) for row in chosen.candidate_selected.values} <= set(problem.feasible)


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize(
    "matrix",
    [euclidean(4).repeat(3, axis=0).repeat(3, axis=1), 1 - np.eye(12), np.zeros((12, 12))],
    ids=["duplicated", "tied", "identical"],
)
def test_degenerate_pools_give_n_distinct_speakers(matrix, goal):
    chosen = vs.select(matrix, [1, 7, 12], goal=goal, random_lists=100)
    assert chosen.selected.sum("speaker").values.tolist() == [1, 7, 12]
    assert np.isnan(chosen.fom.sel(n=12))


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_unit_of_distance_does_not_change_the_list(goal, unit):
    plain, scaled = (vs.select(euclidean(20) * each, 4, goal=goal, random_lists=100) for each in (1, unit))
    assert members_of(scaled) == members_of(plain)
    assert scaled.objective / unit == pytest.approx(plain.objective.item())


@pytest.mark.parametrize("apart", [1e18, 1e90])
def test_a_huge_distance_between_groups_gives_each_its_medoid(apart):
    matrix, group = euclidean(24), np.arange(24) % 4
    within = np.where(group[:, None] == group, matrix, 0).sum(axis=0)
    matrix[group[:, None] != group] = apart
    chosen = vs.select(matrix, 4, random_lists=200)
    assert set(members_of(chosen)) == {4 * within[k::4].argmin() + k for k in range(4)}
    assert vs.select(matrix, 3, random_lists=200).objective == pytest.approx(6 * apart)


@pytest.mark.parametrize("goal", GOALS)
def test_a_cost_between_two_limits_agrees_with_exhaustive_search(goal):
    optimal = []
    for seed in range(12):
        rng, matrix, weight = np.random.default_rng(seed), euclidean(12, seed), np.ones(12)
        fee, column = rng.lognormal(0, 0.5, 12), proportional(rng.integers(2, size=12), 4)
        budget = Budget(fee, 4.2 * fee.mean(), 3.8 * fee.mean())
        constraints = Constraints(4, np.zeros(12, bool), np.ones(12, bool), (column,), budget)
        objectives = {
            each: measure(goal, matrix, weight, each)
            for each in itertools.combinations(range(12), 4)
            if budget.least <= fee[list(each)].sum() <= budget.limit
            and column.low[1] <= column.group[list(each)].sum() <= column.high[1]
        }
        members, bound = GOALS[goal].solve(SpeakerPool([matrix], weight), np.ones(1), constraints, rng)
        assert not bound > min(objectives.values())
        optimal.append(objectives[tuple(members)] == min(objectives.values()))
    assert sum(optimal) >= 11


def test_an_allowed_list_is_found_among_twenty_thousand_different_fees():
    rng = np.random.default_rng(0)
    fee, group = rng.lognormal(size=20_000), np.arange(20_000) % 4
    cheapest = sum(np.sort(fee[group == each])[:50].sum() for each in range(4))
    for limits, exists in (((cheapest,), True), ((0.999 * cheapest,), False), ((340, 330), True)):
        free = Constraints.none(200, 20_000)
        constraints = replace(free, columns=(proportional(group, 200),), budget=Budget(fee, *limits))
        assert constraints.can_be_met == exists
        assert not exists or constraints.met_by(constraints.feasible_selection(rng))


def test_a_longer_mirror_list_is_ranked_against_fewer_random_ones(monkeypatch):
    monkeypatch.setattr("voicespace.selection.goals._READS_OF_RANDOM_LISTS", 20_000)
    chosen = vs.select(euclidean(20), [5, 10], goal="mirror")
    assert chosen.random_quality.count("draw").values.ravel().tolist() == [800, 200]


def test_for_the_worst_goal_a_metric_of_half_the_weight_counts_in_full():
    scale = GOALS["worst"].scale(np.array([[2.0], [4], [1]]), np.array([1, 0.5, 0.1]))
    assert scale.tolist() == [0.5, 0.25, 0.2]


@pytest.mark.parametrize("goal", ["cover", "worst"])
def test_a_search_that_is_cut_short_claims_no_more_than_it_proved(goal, monkeypatch):
    monkeypatch.setattr("voicespace.selection.pmedian._ROOT_STEPS", 0)
    give_up = lambda self, radius, start, *rest: Solution(start, 0.0)  # noqa: E731
    monkeypatch.setattr("voicespace.selection.goals._Radii.serve_all", give_up)
    lists, missed = np.array(list(itertools.combinations(range(24), 4))), 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        matrix = rng.random((24, 24))
        values = (np.sum if goal == "cover" else np.max)(matrix[:, lists].min(axis=2), axis=0)
        found = GOALS[goal].solve(
            SpeakerPool([matrix], np.ones(24)), np.ones(1), Constraints.none(4, 24), rng, 0
        )
        assert found.lower_bound <= values.min()
        missed += measure(goal, matrix, 1, found.members) > values.min() * (1 + 1e-9)
    assert missed


@pytest.mark.parametrize("goal", GOALS)
def test_every_replacement_is_ranked_by_the_list_that_it_makes(goal):
    rng = np.random.default_rng(0)
    matrix, weight, members = rng.random((30, 30)), rng.random(30), np.arange(4)
    for leaving, values in enumerate(
        GOALS[goal].after_swaps(SpeakerPool([matrix], weight), np.ones(1), members)
    ):
        after = [measure(goal, matrix, weight, [*np.delete(members, leaving), new]) for new in range(4, 30)]
        assert values[4:] - values[4] == pytest.approx(after - after[0], abs=1e-6)


def test_places_get_different_first_reserves_where_that_costs_little():
    """Among unrelated voices, the most typical one is the best reserve for many places."""
    matrix = euclidean(120, dims=40)
    members = np.arange(20)
    best = [
        20
        + np.argmin(
            [matrix[:, [*np.delete(members, place), new]].min(axis=1).sum() for new in range(20, 120)]
        )
        for place in members
    ]
    assert np.bincount(best).max() > 10
    constraints, swaps = Constraints.none(20, 120), GOALS["cover"].after_swaps
    pool = SpeakerPool([matrix], np.ones(120))
    for lead, different in ((1e-9, len(set(best))), (1e3, 20)):
        table = reserves(swaps(pool, np.ones(1), members), members, constraints, [], 3, lead)
        assert len(set(table[members, 0])) == different
        assert all(first in row[:2] for first, row in zip(best, table, strict=False))
