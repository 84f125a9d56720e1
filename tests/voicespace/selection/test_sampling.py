import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from voicespace.selection import sampling
from voicespace.selection.constraints import Column, Constraints, proportional

SEX = proportional(np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1]), 4)
REGION = proportional(np.array([0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0]), 4)
OLD = Column(np.array([1, 0, 0, 0, 1, 0, 0, 1, 0, 1, 0]), np.array([0, 1]), np.array([4, 2]))


@pytest.mark.parametrize(
    ("columns", "by_chain"),
    [
        ((), False),
        ((REGION,), False),
        ((SEX, REGION, OLD), False),
        ((SEX, REGION), True),
        ((SEX, REGION, OLD), True),
    ],
)
@pytest.mark.parametrize("fixed", [False, True])
def test_random_lists_are_uniform_over_the_feasible_ones(columns, fixed, by_chain, monkeypatch):
    speakers = np.arange(11)
    constraints = Constraints(4, (speakers == 1) & fixed, ~((speakers == 9) & fixed), columns)

    def is_feasible(members):
        counts = [np.bincount(column.group[list(members)], minlength=len(column.low)) for column in columns]
        within = all(((c.low <= n) & (n <= c.high)).all() for c, n in zip(columns, counts, strict=True))
        return within and (not fixed or (1 in members and 9 not in members))

    feasible = set(filter(is_feasible, itertools.combinations(range(11), 4)))
    if by_chain:
        # The test assumes independent draws, which a chain gives only far apart.
        monkeypatch.setattr(sampling, "_CELLS_A_LIST", 0)
        lists = sampling.random_lists(constraints, 1_000_000, np.random.default_rng(0))[::500]
    else:
        lists = sampling.random_lists(constraints, 50_000, np.random.default_rng(0))
    drawn = Counter(map(tuple, np.sort(lists).tolist()))
    assert drawn.keys() == feasible
    assert chisquare(list(drawn.values())).pvalue > 0.001
