"""The searches for scripts, beside exact solvers, and the rules for what can be read aloud."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from voicespace.selection import readability
from voicespace.selection.scripts import (
    Terms,
    balance_script,
    count_units,
    excess_of,
    fullest_script,
    shortest_cover,
)


def instance(seed, sentences, units):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(0.8 / np.arange(1, units + 1) ** 0.7, (sentences, units))
    return csr_array(counts), counts, rng


@pytest.mark.parametrize("size", [1, 2, 3])
def test_units_are_the_runs_within_each_sentence(size):
    sentences = ["t iː t iː", "", "a", "iː t", "ɑ̃ t a t a"]
    units, holds = count_units(sentences, size)
    for sentence, row in zip(sentences, holds.toarray(), strict=True):
        phones = sentence.split()
        runs = Counter(" ".join(phones[k : k + size]) for k in range(len(phones) - size + 1))
        assert {unit: count for unit, count in zip(units, row, strict=True) if count} == runs


@pytest.mark.parametrize(
    ("seed", "times", "whole"), [(0, 1, True), (1, 1, False), (2, 3, True), (3, 5, False)]
)
def test_a_cover_is_the_integer_programmes_and_its_bound_the_linear_ones(seed, times, whole):
    holds, counts, rng = instance(seed, 60, 40)
    cost = counts.sum(axis=1) + (rng.integers(1, 9, 60) if whole else rng.uniform(1, 9, 60))
    need = np.minimum(times, counts.sum(axis=0))
    rules = {"constraints": LinearConstraint(np.minimum(counts, need).T, need), "bounds": Bounds(0, 1)}
    optimum, relaxed = milp(cost, integrality=1, **rules).fun, milp(cost, **rules).fun
    cover = shortest_cover(holds, np.full(40, times), cost.astype(float), rng)
    assert (counts[cover.chosen].sum(axis=0) >= need).all()
    assert cost[cover.chosen].sum() == pytest.approx(optimum)
    assert 0.995 * relaxed <= cover.bound <= optimum + 1e-6


@pytest.mark.parametrize("by_length", [False, True])
def test_a_script_of_a_given_size_is_the_best_of_all(by_length):
    holds, counts, rng = instance(4, 22, 60)
    size, room = (counts.sum(axis=1) + 3, 32) if by_length else (np.ones(22, int), 4)
    kept, terms = np.arange(22) == 0, Terms(size, np.zeros(22), np.zeros((22, 0), np.float32))
    chosen = fullest_script(holds, np.ones(60, int), terms, size.astype(float), room, kept, rng)
    scripts = ([0, *others] for count in range(6) for others in combinations(range(1, 22), count))
    best = max(counts[rows].any(axis=0).sum() for rows in scripts if size[rows].sum() <= room)
    assert chosen[0]
    assert size[chosen].sum() <= room
    assert counts[chosen].any(axis=0).sum() == best


def test_balancing_adds_until_the_phones_follow_the_pool():
    holds, counts, _ = instance(5, 400, 12)
    pool, length = counts.sum(axis=0) / counts.sum(), counts.sum(axis=1)
    start = counts[:, -1] > 0
    chosen = balance_script(start, excess_of(holds, pool), length, length + 1.0)
    before, after = (
        np.abs(counts[s].sum(axis=0) / counts[s].sum() - pool).sum() / 2 for s in (start, chosen)
    )
    assert chosen[start].all()
    assert chosen.sum() < 400
    assert before > 0.1 > 0.02 >= after


def faults_of(texts):
    found = readability.faults(texts, readability.words_of(texts), np.full(len(texts), 30))
    return [next((reason for reason, has in found.items() if has[row]), "") for row in range(len(texts))]


def test_each_fault_is_named():
    sentences = {
        "The dog sat on the mat.": "",
        "“Is it,” I asked, “all that you’ve got?”": "",
        "Où est-il allé, à la fin ?": "",
        "The dog sat on the mat!": "same words as another",
        "The dog sat on 2 mats.": "digits or symbols",
        "The dog & the cat sat down.": "digits or symbols",
        "The dog sat on the ковёр all day.": "another alphabet",
        "The dog sat.": "too short",
        "The dog sat" + " and sat" * 7 + ".": "too long",
        "The dog sat on the TV.": "abbreviation",
        "The dog sat on the mat..": "not one whole sentence",
        "and the dog sat on the mat.": "not one whole sentence",
        'The dog sat on the mat," he said.': "not one whole sentence",
        "The dog sat next to Miriam.": "name",
        "Miriam sat next to the dog.": "name",
    }
    assert faults_of(list(sentences)) == list(sentences.values())


@pytest.mark.parametrize(
    "texts",
    [
        ["Der Hund liegt auf der Matte.", "Die Katze sitzt auf dem Dach.", "Wir gehen heute nach Hause."],
        ["left", "right", "stop"],
        ["THE DOG SAT ON THE MAT", "WE WENT HOME AT LAST"],
        ["我们今天晚上一起回家吧。", "这只狗坐在垫子上。"],
        ["मैं आज शाम को घर जाऊँगा।", "कुत्ता चटाई पर बैठा हुआ है।"],
    ],
)
def test_a_pools_own_style_is_no_fault(texts):
    assert not any(faults_of(texts))


def test_a_word_is_charged_by_how_rare_it_is():
    words = [["The", "dog"]] * 10_000 + [["the", "ferret"]] * 4 + [["the", "dgo"]]
    assert readability.charges(words)[[0, -2, -1]].tolist() == [0, 10, 20]
    assert not readability.charges(words[-100:]).any()
