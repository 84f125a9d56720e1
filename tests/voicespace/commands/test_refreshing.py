"""Commands compute the results that they need, with the bits that running each command by hand gives."""

import shutil

import numpy as np
import pandas as pd
import pytest

import voicespace as vs
from tests.support import assert_same_bits

SIZES = {"train": 5, "test": 3}


@pytest.fixture
def voices(corpus, tmp_path):
    for folder in corpus.glob("s000[1-8]"):
        shutil.copytree(
            folder, tmp_path / "voices" / folder.name, ignore=shutil.ignore_patterns("*.TextGrid")
        )
    return tmp_path / "voices"


@pytest.fixture
def work(voices, tmp_path):
    vs.ingest(voices, tmp_path / "work")
    return tmp_path / "work"


def states(work):
    return vs.status(work).query("state != 'superseded'").set_index("name").state


def metrics(work):
    return [name.partition("/")[2] for name in states(work).index if name.startswith("distances/")]


@pytest.mark.slow
@pytest.mark.parametrize("is_audited_first", [False, True])
def test_split_alone_gives_the_bits_of_each_command_by_hand(work, tmp_path, is_audited_first):
    by_hand = shutil.copytree(work, tmp_path / "by-hand")
    vs.distances(by_hand)
    vs.audit(by_hand)
    if is_audited_first:
        vs.audit(work)
    assert_same_bits(vs.split(work, SIZES), vs.split(by_hand, SIZES))
    assert vs.open_result(work, "audit").attrs["key"] == vs.open_result(by_hand, "audit").attrs["key"]


@pytest.mark.slow
def test_lost_and_stale_results_come_back_with_their_options(work, voices):
    first = vs.distances(work, metrics="voice", subtract_mean=False, seed=3).load()
    vs.audit(work, seed=4)
    vs.check(work, min_duration=0.01)
    for kind in ("distances", "audit", "check"):
        for folder in work.glob(f"results/{kind}-*"):
            shutil.rmtree(folder)
    assert_same_bits(vs.open_result(work, "distances"), first)
    assert vs.open_result(work, "check").attrs["options"]["min_duration"] == 0.01

    shutil.rmtree(voices / "s0008")
    vs.ingest(voices, work)
    assert vs.open_result(work, "audit").attrs["seed"] == 4
    assert vs.open_result(work, "distances/voice").attrs["options"]["subtract_mean"] is False
    assert metrics(work) == ["voice"]
    assert set(states(work)) == {"current"}
    assert vs.decisions(work).empty


@pytest.mark.slow
def test_results_follow_a_take_that_check_sets_aside(work, voices):
    shutil.copy(voices / "s0003/p005.wav", voices / "s0002/p001.wav")
    vs.ingest(voices, work)
    before = vs.distances(work, metrics="voice").usable_frames.sel(speaker="s0002").item()
    assert "is not in use" not in vs.audit(work).attrs["unjudged"]
    vs.check(work)
    assert states(work)["distances/voice"] == states(work)["audit"] == "stale"
    vs.select(work, 3, random_lists=10)
    assert set(states(work)) == {"current"}
    assert vs.open_result(work, "distances").usable_frames.sel(speaker="s0002").item() < before
    assert vs.open_result(work, "audit").attrs["unjudged"]["is not in use"] == 1


@pytest.mark.slow
def test_what_was_forgotten_stays_so_until_it_is_asked_for(work, voices, caplog):
    vs.distances(work, metrics=["voice", "gmm"])
    vs.forget(work, "gmm")
    vs.forget(work, "audit")
    (voices / "s0008/p001.wav").unlink()
    vs.ingest(voices, work)
    vs.split(work, SIZES)
    assert metrics(work) == ["voice"]
    assert "audit" not in states(work)
    assert f"voicespace audit {work}" in caplog.text
    audit = vs.audit(work)
    assert vs.split(work, SIZES).attrs["inputs"]["audit"] == audit.attrs["key"]


@pytest.mark.slow
def test_own_embeddings_start_no_other_metric(work):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 4)), vs.speakers(work).index)
    vs.split(work, SIZES, embeddings={"mine": vectors})
    vs.select(work, 3, random_lists=10)
    assert metrics(work) == ["mine"]
    assert states(work)["split"] == "current"
