"""Columns from `--speakers` reach later arrivals, and follow ids that gain or lose a corpus's name."""

import shutil

import pandas as pd
import pytest

import voicespace as vs
from voicespace.data.speakers import speaker_table
from voicestore.store.workspace import Workspace

AGES = {f"s{number:04}": 20 + number for number in range(1, 8)}


def ages_after(corpora, work):
    vs.ingest(corpora, work)
    return speaker_table(Workspace.open(work)).age.to_series().dropna().to_dict()


def add_ages(corpora, work, table):
    vs.ingest(corpora, work)
    vs.distances(work, metrics=["voice"])
    vs.select(work, 2, speakers=table, random_lists=10)


@pytest.fixture
def signed(tmp_path):
    pd.Series(AGES, name="age").rename_axis("speaker").to_csv(tmp_path / "signed.csv")
    return tmp_path / "signed.csv"


@pytest.mark.slow
def test_arrivals_get_their_values_and_an_unlisted_arrival_is_named(corpus, small, signed, tmp_path, caplog):
    add_ages(small, tmp_path / "work", signed)
    for speaker in ("s0005", "s0009"):
        shutil.copytree(corpus / speaker, small / speaker, ignore=shutil.ignore_patterns("*.TextGrid"))
    assert ages_after(small, tmp_path / "work") == dict(list(AGES.items())[:5])
    assert "age has no value for s0009, who came later" in caplog.text
    signed.unlink()
    assert ages_after(small, tmp_path / "work") == dict(list(AGES.items())[:4])
    assert "age has no value for s0005, s0009" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "listed"), [(["s0001", "s0006"], {}), (["s0007", "x"], {"other:s0007": 27})]
)
def test_values_follow_their_speakers_when_a_corpus_joins(corpus, small, signed, tmp_path, names, listed):
    add_ages(small, tmp_path / "work", signed)
    for source, name in zip(("s0020", "s0021"), names, strict=True):
        shutil.copytree(corpus / source, tmp_path / "other" / name)
    shutil.copytree(corpus / "s0005", small / "s0005")
    expected = {f"small:{name}": age for name, age in list(AGES.items())[:5]}
    assert ages_after([small, tmp_path / "other"], tmp_path / "work") == expected | listed


@pytest.mark.slow
def test_values_follow_their_speakers_when_a_corpus_leaves(corpus, small, tmp_path):
    shutil.copytree(corpus / "s0020", tmp_path / "other/s0001")
    table = pd.DataFrame({"age": [30, 60]}, ["small:s0001", "other:s0001"])
    add_ages([small, tmp_path / "other"], tmp_path / "work", table)
    assert ages_after(small, tmp_path / "work") == {"s0001": 30}
