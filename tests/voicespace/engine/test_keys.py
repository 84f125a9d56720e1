"""An option that is declared to decide a result must change that result's key. test_takes has `ingest`."""

import pytest

from voicespace import commands
from voicespace.engine import building
from voicespace.engine.options import declared, options_of

PAIR = {"source": "s0001", "target": "s0002"}
CHOOSING = {
    "name": "mine",
    "metrics": "voice",
    "match": "sex",
    "quotas": {"sex": {"Male": (1, None)}},
    "exclude": "s0001",
}

# For each command: the kind of its result, a usual call, and another value for each keyed option.
# A dict under a name that starts with + is several keywords, of which that option needs the others.
CASES = {
    "check": (
        "check",
        {},
        {
            "min_snr": 5,
            "min_level": -70,
            "max_level": -1,
            "min_duration": 1,
            "max_duration": 9,
            "min_bandwidth": 99,
            "min_margin": 0.1,
            "max_margin": 5,
        },
    ),
    "distances": (
        "distances",
        {},
        {
            "published": True,
            "prompts": "p001",
            "screen": False,
            "vowels": {"a": ["AE"]},
            "subtract_mean": False,
        },
    ),
    "select": (
        "selection",
        {"n": 8, "random_lists": 2000},
        {
            **CHOOSING,
            "n": 7,
            "goal": "mirror",
            "include": "s0001",
            "keep": "8",
            "+max_changes": {"keep": "8", "max_changes": 1},
            "reserves": 1,
            "+cost": {"cost": "age", "budget": 900},
            "+budget": {"cost": "age", "budget": 800},
            "population": "sex=Male",
            "candidates": "sex=Male",
            "weight": "age",
            "method": "kmedians",
            "random_lists": 100,
            "min_fom": 50,
        },
    ),
    "split": (
        "split",
        {"panels": {"train": "rest", "test": 6}, "afresh": True},
        {
            **CHOOSING,
            "panels": {"train": "rest", "test": 7},
            "+folds": {"panels": None, "folds": 2},
            "balance": "prompt",
            "pin": {"test": "s0001"},
            "disjoint_prompts": True,
        },
    ),
    "experiment": (
        "experiment",
        {**PAIR, "splits": 2, "pairings": "dtw", "components": 1},
        {
            "source": "s0003",
            "target": "s0003",
            "protocol": "disjoint",
            "splits": 3,
            "pairings": "none",
            "components": 2,
            "features": "world",
        },
    ),
    "train": (
        "model",
        {**PAIR, "pairing": "dtw", "components": 1},
        {"source": "s0003", "target": "s0003", "hold_out": "p001", "pairing": "context", "components": 2},
    ),
}
# These make no result of their own, choose which results to make, or need a model. They have their own tests.
ELSEWHERE = {
    "distances": {"metrics", "refit", "model"},
    "train": {"backend", "model"},
}


class NewKey(Exception):
    """A result was about to be computed, so none of its key was stored."""


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_keyed_option_changes_the_key(name, workspace, monkeypatch):
    (kind, usual, others), function = CASES[name], commands.function(name)
    keyed = {o.name for o in declared(options_of(function)) if o.flag and o.flag.keyed and not o.flag.path}
    assert {each.lstrip("+") for each in others} | ELSEWHERE.get(name, set()) == keyed

    def call(**options):
        return function(workspace, **(usual | options))

    def stop(workspace, recipe, draft, job=building.Job):
        if recipe.kind == kind:
            raise NewKey(recipe.attrs["key"])
        return job(workspace, recipe, draft)

    call()
    monkeypatch.setattr(building, "Job", stop)
    call()
    keys = {}
    for option, value in others.items():
        with pytest.raises(NewKey) as raised:
            call(**(value if option.startswith("+") else {option: value}))
        keys[option] = str(raised.value)
    assert len(set(keys.values())) == len(others), keys
