"""Every reader of tables gives an awkward cell the same meaning."""

import csv
import math

import pandas as pd
import pytest

from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.ids import Ids
from voicestore.inputs import tables
from voicestore.inputs.corpus import read_corpora
from voicestore.inputs.corpus.listing import take_frame
from voicestore.inputs.corrections import read_answers
from voicestore.inputs.embeddings import read_rows
from voicestore.inputs.scores import read_scores
from voicestore.inputs.sentences import read_sentences
from voicestore.inputs.speakers import read_ids, read_speakers, speaker_dataset

NUMBERS = {"1,5": 1.5, " 2.5 ": 2.5, "1 200": 1200, "1.200,5": 1200.5, "1,200.5": 1200.5, "1'200": 1200}
NUMBERS |= {"1e2": 100, "+3": 3, "'+3": 3, "'12": 12, "\uff11\uff12": 12, "4\u200b": 4, ".5": 0.5}
TRUTHS = {"TRUE": True, "Wahr": True, "x": True, " Yes ": True, "1.0": True, "FAUX": False, "n": False}
IDS = {"007": "007", "'007": "007", "'=a": "=a", "' @a": "@a", " Zoe\u0308 ": "Zoë", "'t Hooft": "'t Hooft"}


@pytest.fixture(params=[",", ";", "\t", "large"])
def write(request, tmp_path, monkeypatch):
    """Return a function that saves a table of two speakers. The first row's other cells are given."""
    if request.param == "large":
        monkeypatch.setattr(tables, "_LARGE_BYTES", 40)

    def save(speaker="a", **cells):
        others = {"path": "b.wav", "text": "Two.", "action": "drop"}
        with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=request.param.replace("large", ",")).writerows(
                [
                    ["speaker", *cells],
                    [speaker, *cells.values()],
                    ["b", *(others.get(name, "1") for name in cells)],
                ]
            )
            file.write((request.param.replace("large", ",") * len(cells) + "\r\n") * 20)
        return locate(tmp_path / "t.csv")

    return save


def scores(path, speaker="a"):
    rows = read_scores(path, None, None, pd.Index([speaker, "b"]), take_frame().assign(take="")).rows
    return dict(zip(rows.speaker, rows.value, strict=True))


def speaker_value(path):
    return speaker_dataset(["a", "b"], read_speakers(path, ["a", "b"], None)[0]).v.values[0]


NUMBER_READERS = {
    "speakers": lambda write, cell: speaker_value(write(v=cell)),
    "scores": lambda write, cell: scores(write(v=cell)).get("a", math.nan),
    "sentences": lambda write, cell: read_sentences(write(text="One.", cost=cell)).cost[0],
    "embeddings": lambda write, cell: read_rows(write(v=cell)).values[0, 0],
}


@pytest.mark.parametrize("reader", NUMBER_READERS)
def test_numbers(write, reader):
    assert {cell: NUMBER_READERS[reader](write, cell) for cell in NUMBERS} == NUMBERS
    with pytest.raises(InputError, match="in 1,200, the comma may mark decimals or thousands"):
        NUMBER_READERS[reader](write, "1,200")


@pytest.mark.parametrize("cell", ["", "N/A", "#DIV/0!", "<NA>", "?"])
def test_a_missing_number_is_missing_or_refused(write, cell):
    assert math.isnan(NUMBER_READERS["speakers"](write, cell))
    assert math.isnan(NUMBER_READERS["scores"](write, cell))
    for reader in ("sentences", "embeddings"):
        with pytest.raises(InputError, match=r"Give a .*number"):
            NUMBER_READERS[reader](write, cell)


def test_times(write):
    for cell, value in NUMBERS.items():
        assert read_corpora([write(path="a.wav", start_s=cell)]).takes.start[0] == value
        assert next(iter(read_answers(write(action="drop", start=cell)).rows.values())).start == value


def test_yes_and_no(write):
    for cell, value in TRUTHS.items():
        assert ("a" in read_ids(write(selected=cell), Ids("ab"))[0]) == value
        assert scores(write(v=cell))["a"] == value
        answer = next(iter(read_answers(write(action="drop", apply=cell)).rows.values()))
        assert answer.apply == ("yes" if value else "no")


def test_ids(write):
    for cell, name in IDS.items():
        path = write(cell, v="5")
        assert read_speakers(path, [name], None)[0] == {"v": {name: "5"}}
        assert read_ids(path, Ids([name, "b"]))[0] == [name, "b"]
        assert scores(path, name)[name] == 5
        assert read_rows(path).ids == [name, "b"]
        assert next(iter(read_answers(write(cell, action="drop")).rows.values())).speaker == name
        assert name in read_corpora([write(cell, path="a.wav")]).speakers
