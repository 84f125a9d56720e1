import math

import openpyxl
import pytest
from upath import UPath

from voicespace.commands.ingest.command import apply_to_listing, try_corrections
from voicestore.errors import InputError
from voicestore.inputs.corpus import Listing, take_frame
from voicestore.inputs.corrections import read_answers
from voicestore.store.decisions import Decisions, as_rows
from voicestore.store.filing import DROPPED

HEADER = "apply,action,speaker,to,path,start,end,channel,score,why,note\n"


def listing(speakers=("1001", "1002", "1003"), root="/data/corpus"):
    speaker, path = zip(*((s, f"{root}/{s}/{p}.wav") for s in speakers for p in "ab"), strict=True)
    return Listing("folders", UPath(root), take_frame(speaker=speaker, path=path))


def apply(corpus, table):
    apply_to_listing(
        corpus, try_corrections(corpus, read_answers(UPath(table)), Decisions(as_rows()), None, None)
    )


def corrected(tmp_path, text, corpus=None):
    (tmp_path / "c.csv").write_text(text)
    apply(corpus := corpus or listing(), tmp_path / "c.csv")
    return corpus, corpus.notices


def owners(corpus):
    return {take.path.split("/", 3)[3]: take.speaker for take in corpus.takes.itertuples()}


def test_only_the_rows_marked_yes_apply(tmp_path):
    rows = "yes,merge,1003,1002\nYes,move,1001,1003,1001/a.wav\nyes,drop,,,1002/b.wav,,,,,a copy\n"
    corpus, notices = corrected(tmp_path, HEADER + rows + "no,merge,1001,1002\nmaybe,drop,,,1001/b.wav\n")
    assert list(owners(corpus).items()) == [
        ("1001/b.wav", "1001"),
        *((path, "1002") for path in ("1001/a.wav", "1002/a.wav", "1003/a.wav", "1003/b.wav")),
    ]
    assert corpus.left_out[["path", "reason"]].to_numpy().tolist() == [
        ["/data/corpus/1002/b.wav", f"{DROPPED}: a copy"]
    ]
    assert notices == []


@pytest.mark.parametrize(
    "pairs",
    ["1001,1002 1002,1003", "1002,1003 1001,1002", "1001,1002 1001,1003", "1001,1003 1003,1001 1002,1001"],
)
def test_chains_and_circles_of_merges_end_under_one_id(tmp_path, pairs):
    corpus, _ = corrected(tmp_path, "action,speaker,to\n" + "".join(f"merge,{p}\n" for p in pairs.split()))
    assert set(owners(corpus).values()) == {"1003"}


def test_a_merged_id_keeps_what_either_said_of_itself(tmp_path):
    corpus = listing()
    corpus.attributes = {"age": {"1001": "30", "1002": "31"}, "sex": {"1001": "f"}}
    corrected(tmp_path, "action,speaker,to\nmerge,1001,1002\n", corpus)
    assert corpus.attributes == {"age": {"1002": "31"}, "sex": {"1002": "f"}}


def test_the_table_survives_spreadsheets_and_a_moved_corpus(tmp_path):
    text = "Action;To;Speaker;Path;Apply\nMerge;1002.0;'1003;;TRUE\nmove;'-x;;.\\1001\\a.wav;1.0\n"
    corpus, notices = corrected(tmp_path, text, listing(root="/elsewhere/renamed"))
    assert (owners(corpus)["1003/a.wav"], owners(corpus)["1001/a.wav"]) == ("1002", "-x")
    assert notices == ["The corrections move takes to new speakers: -x."]

    book = openpyxl.Workbook()
    for row in (["apply", "action", "speaker", "to"], [True, "merge", 1003, 1002.0]):
        book.active.append(row)
    book.save(tmp_path / "c.xlsx")
    apply(corpus := listing(), tmp_path / "c.xlsx")
    assert set(owners(corpus).values()) == {"1001", "1002"}


def test_a_span_and_a_channel_name_one_take_of_a_file(tmp_path):
    spans = {"channel": [0, 0, 1], "start": [0, 1.234, 1.234], "end": [1.234, math.nan, 3]}
    takes = take_frame(speaker="aab", path=["/data/corpus/call.wav"] * 3, **spans)
    row = 'yes,move,a,b,call.wav,"1,23",,0\n'
    corpus, _ = corrected(tmp_path, HEADER + row, Listing("kaldi", UPath("/data/corpus"), takes))
    assert [(u.speaker, u.channel, u.start) for u in corpus.takes.itertuples()] == [
        ("a", 0, 0.0),
        ("b", 0, 1.234),
        ("b", 1, 1.234),
    ]


def test_a_suggestion_about_someone_who_left_is_passed_over(tmp_path):
    rows = "yes,merge,1009,1001,,,,,7.5\nyes,merge,1003,1002,,,,,6.1\n"
    corpus, notices = corrected(tmp_path, HEADER + rows)
    assert set(owners(corpus).values()) == {"1001", "1002"}
    assert "speaker 1009" in notices[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("perhaps,merge,1001,1002", "line 2: apply is perhaps"),
        ("yes,join,1001,1002", "Write merge, move, drop, keep, retake or cut"),
        ("yes,move,1001,1002", "a move needs a cell under path"),
        ("yes,merge,1001,10O2", "has no speaker 10O2"),
        ("yes,drop,,,1001/c.wav", "has no take 1001/c.wav"),
        ("yes,drop,,,001/a.wav", "has no take"),
        ("yes,drop,,,other/corpus.wav,,,,5.0", "has no take"),
        ("yes,drop,,,a.wav", "Add its folders"),
        ("yes,move,,7,1001/a.wav", "read the id as a number"),
        ('yes,merge,"1,001",1002,,,,,5.0', "read the id as a number"),
        ("yes,move,,1.23E+71,1001/a.wav", "read the id as a number"),
        ("yes,drop,,,1001/a.wav,,,left", "not a channel"),
    ],
)
def test_a_row_that_cannot_be_followed_is_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        corrected(tmp_path, f"{HEADER}{row}\n", listing(("007", "1001", "1002")))
