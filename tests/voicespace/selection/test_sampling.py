import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from voicespace.selection import constraints as sampling
from voicespace.selection.constraints import Budget, Constraints, proportional, quota, random_lists

SEX = proportional(np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1]), 4)
REGION = proportional(np.array([0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0]), 4)
OLD = quota(np.isin(np.arange(11), [0, 4, 7, 9]), 1, 2)
FEES = Budget(np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5]) / 10, 1.4)
WINDOW = Budget(FEES.speaker_cost, 1.65, 1.45)


def allowed_lists(constraints):
    def is_allowed(members):
        members, budget = list(members), constraints.budget
        counts = [np.bincount(c.group[members], minlength=len(c.low)) for c in constraints.columns]
        return (
            all(
                ((c.low <= n) & (n <= c.high)).all() for c, n in zip(constraints.columns, counts, strict=True)
            )
            and set(np.flatnonzero(constraints.required)) <= set(members)
            and constraints.allowed[members].all()
            and (not budget or budget.least <= budget.speaker_cost[members].sum() <= budget.limit + 1e-9)
        )

    return set(filter(is_allowed, itertools.combinations(range(len(constraints.allowed)), constraints.n)))


def assert_uniform(constraints, lists):
    drawn = Counter(map(tuple, np.sort(lists).tolist()))
    assert drawn.keys() == allowed_lists(constraints)
    assert chisquare(list(drawn.values())).pvalue > 0.001


@pytest.fixture(params=["counted", "chain"])
def draw(request, monkeypatch):
    """The test of uniformity assumes independent draws, which a chain gives only some way apart."""
    if request.param == "chain":
        monkeypatch.setattr(sampling, "counting_table", lambda cells: None)
    apart = 10 if request.param == "chain" else 1
    return lambda constraints: random_lists(constraints, 6000 * apart, np.random.default_rng(0))[::apart]


@pytest.mark.parametrize(
    ("columns", "budget"),
    [((), None), ((REGION,), None), ((SEX, REGION, OLD), None), ((SEX,), FEES), ((SEX,), WINDOW)],
)
@pytest.mark.parametrize("fixed", [False, True])
def test_random_lists_are_uniform_over_the_allowed_ones(columns, budget, fixed, draw):
    speakers = np.arange(11)
    constraints = Constraints(4, (speakers == 1) & fixed, ~((speakers == 9) & fixed), columns, budget)
    assert_uniform(constraints, draw(constraints))


def test_so_they_are_under_three_columns_that_few_single_swaps_keep(draw):
    rng = np.random.default_rng(121)
    columns = tuple(proportional(rng.integers(groups, size=16), 6) for groups in (2, 4, 4))
    constraints = Constraints(6, np.zeros(16, bool), np.ones(16, bool), columns)
    assert_uniform(constraints, draw(constraints))


def test_in_a_larger_pool_the_chain_draws_each_speaker_as_often_as_counting_does(monkeypatch):
    rng = np.random.default_rng(0)
    columns = tuple(proportional(rng.integers(groups, size=90), 18) for groups in (2, 4, 5))
    constraints = Constraints(18, np.zeros(90, bool), np.ones(90, bool), columns)
    assert sampling.counting_table(constraints.cells) is not None
    exact = np.bincount(random_lists(constraints, 40_000, rng).ravel()) / 40_000
    monkeypatch.setattr(sampling, "counting_table", lambda cells: None)
    by_chain = np.bincount(random_lists(constraints, 40_000, rng).ravel()) / 40_000
    assert np.ptp(exact) > 0.04
    np.testing.assert_allclose(by_chain, exact, atol=0.012)
