"""What a listing keeps beside speakers and files: own columns, subsets, turns, and who is not a speaker."""

import hashlib
import math
from pathlib import Path

import pandas as pd
import pytest

from tests.voicestore.test_layouts import make, placed, read_corpus, said
from voicestore.errors import InputError
from voicestore.inputs import tables
from voicestore.inputs import tables as columns
from voicestore.inputs import tables as sheets
from voicestore.inputs.corpus import read_corpora

ROWS = {
    "path": ["a1.wav", "a2.wav", "b1.wav"],
    "speaker": ["ann", "ann", "bo"],
    "emotion": ["sad", "", "calm"],
    "score": [1.5, None, 3],
    "room": ["007", "008", "007"],
    "age": [30, 30, 41],
}


@pytest.mark.parametrize("form", ["csv", "xlsx", "jsonl", "parquet", "frame"])
def test_every_column_is_kept_in_any_form(tmp_path, monkeypatch, form):
    root, frame = make(tmp_path, *ROWS["path"]), pd.DataFrame(ROWS)
    monkeypatch.chdir(tmp_path)
    {
        "csv": lambda: frame.to_csv("all.csv", index=False),
        "xlsx": lambda: frame.to_excel("all.xlsx", index=False),
        "jsonl": lambda: frame.to_json("all.jsonl", orient="records", lines=True),
        "parquet": lambda: frame.to_parquet("all.parquet"),
        "frame": lambda: None,
    }[form]()
    corpus = read_corpus(frame if form == "frame" else root)
    assert corpus.takes.path.tolist() == [f"{root}/{name}" for name in ROWS["path"]]
    pd.testing.assert_frame_equal(corpus.takes[corpus.columns], frame.iloc[:, 2:])
    assert corpus.attributes["age"] == {"ann": "30", "bo": "41"}
    assert "room" not in corpus.attributes


def test_a_pattern_names_further_columns(tmp_path):
    root = make(tmp_path, "f/1_IEO_SAD_XX.wav", "f/1_IEO_NEU_XX.wav", "m/2_TIE_SAD_HI.wav")
    corpus = read_corpus(root, pattern="{sex}/{speaker}_{prompt}_{emotion}_*")
    assert corpus.takes.emotion.tolist() == ["NEU", "SAD", "SAD"]
    assert corpus.attributes == {"sex": {"1": "f", "2": "m"}}


def test_a_named_layout_is_used_or_refused(tmp_path):
    root = make(
        tmp_path, "yes/1.wav", "no/2.wav", **{"manifest.csv": "path,speaker\nyes/1.wav,x\nno/2.wav,x\n"}
    )
    assert read_corpus(root).speakers == ["x"]
    assert read_corpus(root, layout="folders").speakers == ["no", "yes"]
    for layout in ("kaldi", "librispeech", "rttm"):
        with pytest.raises(InputError, match=f"no takes are found in the layout {layout}"):
            read_corpus(root, layout=layout)


@pytest.mark.parametrize(
    ("separator", "text"),
    [(",", '"Yes, she ""said"""'), (";", "'- Who?"), ("\t", '"Open, and never closed'), ("\t", '"a ""b"""')],
)
def test_a_large_table_has_the_cells_of_a_small_one(tmp_path, monkeypatch, separator, text):
    rows = [["path", "speaker", "text"], *([f"{k}  x.wav", f"Zoë {k}", text] for k in range(9)), ["", "", ""]]
    file = make(tmp_path, t="\ufeff" + "".join(separator.join(row) + "\r\n" for row in rows)) / "t"
    small = tables.read_table(file, None, expect=["path"])
    monkeypatch.setattr(sheets, "_LARGE_BYTES", 150)
    monkeypatch.delattr(sheets, "read_rows")
    large = tables.read_table(file, None, expect=["path"])
    pd.testing.assert_frame_equal(large.cells, small.cells)
    assert large.lines.tolist() == small.lines.tolist()


def test_membership_is_the_same_among_few_values_and_many(monkeypatch):
    cells, values = (columns.text_column(f"é{k}" for k in range(0, 99, step)) for step in (2, 3))
    expected = [k % 3 == 0 for k in range(0, 99, 2)]
    assert columns.among(cells, values).tolist() == expected
    monkeypatch.setattr(columns, "_BATCH", 7)
    assert columns.among(cells, values).tolist() == expected


@pytest.mark.parametrize("name", ["unknown", "UNK", "<unk>", "N/A", "-1", "nan", "speaker_unknown", "?"])
def test_a_placeholder_is_no_speaker(tmp_path, name):
    root = make(tmp_path, **{"manifest.csv": f"path,speaker\n1.wav,Nan\n2.wav,{name}\n3.wav,{name}\n"})
    corpus = read_corpus(root)
    assert corpus.speakers == ["Nan"]
    assert corpus.notices[0].startswith(f"2 files are skipped as by an unknown speaker ({name})")
    assert read_corpus(root, need_speakers=False).takes.speaker.tolist() == ["", "", "Nan"]


def test_the_suitcase_corpus_goes_to_its_speakers(tmp_path):
    own = [f"{name}/wav/arctic_a0001.wav" for name in ("ABA", "SKA", "LXC")]
    corpus = read_corpus(make(tmp_path, *own, *(f"suitcase_corpus/wav/{n}.wav" for n in ("aba", "lxc"))))
    assert [take[:2] for take in said(corpus)] == [
        ("ABA", "arctic_a0001"),
        ("ABA", ""),
        ("LXC", "arctic_a0001"),
        ("LXC", ""),
        ("SKA", "arctic_a0001"),
    ]


@pytest.mark.parametrize("given", ["", "metadata.csv"])
def test_names_without_extensions(tmp_path, given):
    listing = {"metadata.csv": "take-0001|ann|Here is one line.\ntake-0002|bo|And here is another.\n"}
    root = make(tmp_path, "wavs/take-0001.wav", "wavs/take-0002.flac", **listing)
    paths = read_corpus(root / given).takes.path.tolist()
    assert paths == [f"{root}/wavs/take-0001.wav", f"{root}/wavs/take-0002.flac"]


def test_the_table_of_mls_has_a_row_for_each_chapter(tmp_path):
    table = "SPEAKER | GENDER | PARTITION | MINUTES | BOOK ID | TITLE | CHAPTER\n" + "".join(
        f"  {who}  |  {sex}  |  train  |  {book}.5  |  {book}  | Book {book} | One | two\n"
        for who, sex in ((10, "M"), (11, "F"))
        for book in (7, 8)
    )
    files = "train/audio/10/7/10_7_000000.flac", "train/audio/11/8/11_8_000000.flac"
    root = make(tmp_path, *files, **{"metainfo.txt": table})
    for corpus in (read_corpus(root), read_corpus(root / "train", speakers=root / "metainfo.txt")):
        assert corpus.attributes["GENDER"] == {"10": "M", "11": "F"}
        assert "MINUTES" not in corpus.attributes


def test_fleurs_names_no_speakers(tmp_path):
    row = "7\t9001.wav\tOne hat.\tone hat\to n e | h a t |\t32000\tMALE\n"
    root = make(tmp_path, "audio/dev/9001.wav", **{"dev.tsv": row})
    with pytest.raises(InputError, match=r"FLEURS names no speakers.*voicespace group"):
        read_corpus(root)
    takes = read_corpus(root, need_speakers=False).takes
    assert takes[["path", "text", "gender"]].values.tolist() == [
        [f"{root}/audio/dev/9001.wav", "One hat.", "MALE"]
    ]


def test_a_contributor_to_two_languages_is_one_person(tmp_path):
    ids = [hashlib.sha512(bytes([k])).hexdigest() for k in range(3)]
    languages = [
        make(
            tmp_path / name, **{"validated.tsv": f"client_id\tpath\n{one}\t1.mp3\n{other}\t2.mp3\n1\t3.mp3\n"}
        )
        for name, (one, other) in {"en": ids[:2], "de": ids[1:]}.items()
    ]
    assert read_corpora(languages).attributes["same_person"] == {
        f"{n}:{ids[1]}": ids[1] for n in ("en", "de")
    }


@pytest.mark.parametrize(
    ("files", "texts"),
    [
        (["train/ann/1.wav", "test/bo/2.wav"], {}),
        (
            ["1.wav", "2.wav"],
            {"train.csv": "path,speaker\n1.wav,ann\n", "test.csv": "path,speaker\n2.wav,bo\n"},
        ),
        (
            ["1.wav", "2.wav"],
            {"data/train/wav.scp": "u 1.wav\n", "data/train/utt2spk": "u ann\n"}
            | {"data/test/wav.scp": "u 2.wav\n", "data/test/utt2spk": "u bo\n"},
        ),
        (
            ["clips/1.mp3", "clips/2.mp3"],
            {"validated.tsv": "client_id\tpath\nann\t1.mp3\nbo\t2.mp3\n"}
            | {"train.tsv": "client_id\tpath\nann\t1.mp3\n", "test.tsv": "client_id\tpath\nbo\t2.mp3\n"},
        ),
        (
            ["yes/a0_nohash_0.wav", "no/b0_nohash_0.wav"],
            {"testing_list.txt": "no/b0_nohash_0.wav\n", "validation_list.txt": ""},
        ),
    ],
)
def test_train_and_test_become_the_column_subset(tmp_path, files, texts):
    assert read_corpus(make(tmp_path, *files, **texts)).takes.subset.tolist() == ["train", "test"]


def test_a_recording_in_train_and_test_is_listed_in_both(tmp_path):
    tables = {f"{name}.csv": "path,speaker\n1.wav,ann\n" for name in ("train", "test", "all")}
    assert sorted(read_corpus(make(tmp_path, "1.wav", **tables)).takes.subset) == ["test", "train"]


def turn(recording, start, length, speaker, channel=1):
    return f"SPEAKER {recording} {channel} {start} {length} <NA> <NA> {speaker} <NA> <NA>\n"


@pytest.mark.parametrize("given", ["", "all.rttm"])
def test_the_ids_of_rttm_hold_within_one_recording(tmp_path, given):
    turns = [
        ";; a comment\nSPKR-INFO call 1 <NA> <NA> <NA> unknown A <NA>\n",
        turn("call", 0.5, 2, "A") + turn("call", 1, 2.25, "B", channel=2) + turn("talk", 3, 1, "A"),
        turn("talk", 5, 1, "unknown"),
    ]
    root = make(tmp_path, "audio/call.wav", "audio/talk.flac", **{"all.rttm": "".join(turns)})
    corpus = read_corpus(root / given)
    assert placed(corpus) == [("call/A", 0, 0.5, 2.5), ("call/B", 1, 1, 3.25), ("talk/A", None, 3, 4)]
    assert corpus.takes.path.tolist() == [f"{root}/audio/call.wav"] * 2 + [f"{root}/audio/talk.flac"]


def test_rttm_in_each_speakers_folder_only_marks_their_speech(tmp_path):
    marks = {"ann/a.rttm": turn("a", 0, 1, "speech"), "bo/b.rttm": turn("b", 0, 1, "speech")}
    corpus = read_corpus(make(tmp_path, "ann/a.wav", "bo/b.wav", **marks))
    assert corpus.speakers == ["ann", "bo"]
    assert all(map(math.isnan, corpus.takes.end))


def test_files_are_found_by_the_ends_of_their_paths(tmp_path):
    for name in ("x/ann/1.wav", "x/bo/1.flac", "y/bo/2.wav"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    listed = ["ann/1", "./ann/1", "bo/1.flac", "2", "1"]
    (tmp_path / "manifest.csv").write_text(
        "path,speaker\n" + "".join(f"{path},s{k}\n" for k, path in enumerate(listed))
    )
    takes = read_corpus(make(tmp_path)).takes
    found = [Path(path).relative_to(tmp_path).as_posix() for path in takes.path]
    # Two files end in the last name, so it is not guessed.
    assert found == ["x/ann/1.wav", "x/ann/1.wav", "x/bo/1.flac", "y/bo/2.wav", "1"]
