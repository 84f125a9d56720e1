import csv
import io

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicestore.errors import InputError
from voicestore.files import locate, read_text
from voicestore.ids import tidy
from voicestore.inputs.speakers import read_speakers, speaker_dataset
from voicestore.inputs.tables import number, read_table
from voicestore.outputs.tables import csv_bytes

CLEAN = "speaker,Region,Height\n007,Rhône,1.75\nNA,Côte d’Or,1.6\nab,Rhône,1.8\n"
IDS = ["007", "NA", "ab"]
EXPECTED = [IDS, ["Rhône", "Côte d’Or", "Rhône"], [1.75, 1.6, 1.8]]


def columns(path, encoding=None):
    table = speaker_dataset(IDS, read_speakers(locate(path), IDS, encoding)[0])
    return [column.values.tolist() for column in table.coords.values()]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace("1.75", '"1,75"').encode(),
        CLEAN.replace("\n", "\n,,\n\n").encode(),
        ("Speakers of 2024,,\n\n" + CLEAN).encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        CLEAN.replace(",", " , ").replace("speaker", "SPEAKER").replace("ab", "AB").encode(),
        CLEAN.replace("ab,Rhône", "ab\0,rhône.").encode(),
        CLEAN.replace("1.6", "\uff11\uff0e\uff16").encode(),
        CLEAN.replace("ô", "o\u0302").encode(),
    ],
)
def test_a_table_as_spreadsheets_save_it(tmp_path, saved):
    (tmp_path / "t.csv").write_bytes(saved)
    assert columns(tmp_path / "t.csv") == EXPECTED


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Speakers"], ["speaker", "Region", "Height"], *zip(*EXPECTED, strict=True)):
        book.active.append(row)
    book.active["A3"].value, book.active["A3"].number_format = 7, "000"
    book.save(tmp_path / "t.xlsx")
    assert columns(tmp_path / "t.xlsx") == EXPECTED


def test_a_named_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes("speaker,Town\n007,Łódź\n".encode("cp1250"))
    assert columns(tmp_path / "t.csv", "cp1250")[1] == ["Łódź", "", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the table is empty"),
        ("id,Age\n", "a header .* and no rows"),
        ("Name,Age\nx,3\n", "no column holds the corpus's speaker ids"),
        ("id,Age\n7,3\n", "007 is not 7"),
        ("007,F\nNA,M\n", "Add a row that names the columns"),
        ("id,Age\n007,3\n007,4\n", "007 is listed twice, with other values, on lines 2 and 3"),
        ("id,Age,age\n007,3,4\n", "two columns are headed age"),
        ("id,Height\n007,1,75\n", "line 2: 3 cells under a header of 2"),
        ('id,Calls\n007,"1,250"\n', "may mark decimals or thousands"),
        ("id;Height;Calls\n007;1,75;1.250\n", "the point in 1.250 under Calls may mark thousands"),
        ('id,Town,Age\n007,"Lyon,3\nNA,Nice,4\nab,Metz,5\n', "swallows the rows below"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        columns(tmp_path / "t.csv")


def test_missing_and_repeated_speakers_are_reported(tmp_path):
    (tmp_path / "t.csv").write_text("id,Age\n007,3\n007,3\nab,5\n")
    twice, missing = read_speakers(locate(tmp_path / "t.csv"), IDS, None)[1]
    assert "twice, alike: 007" in twice
    assert "no row for NA" in missing


def test_a_stray_word_among_numbers_is_reported_and_an_error_cell_is_missing(tmp_path):
    (tmp_path / "t.csv").write_text("id,Age,Height\n007,about 30,#DIV/0!\nNA,4,1\nab,5,2\n")
    (notice,) = read_speakers(locate(tmp_path / "t.csv"), IDS, None)[1]
    assert "Age is read as text, since these are not numbers: about 30" in notice
    assert str(columns(tmp_path / "t.csv")[2]) == "[nan, 1.0, 2.0]"


CELLS = st.text("ab é;,\t\"'=07", max_size=6).map(lambda text: f"x{text}")


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_reads_back_what_the_csv_module_quotes(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    rows = [[cell.replace("\t", " ") for cell in row] for row in rows]
    csv.writer(text, delimiter=delimiter).writerows([["id", "b", "c"], *rows])
    (file := tmp_path_factory.getbasetemp() / "table.csv").write_text(text.getvalue(), newline="")
    cells = read_table(locate(file), expect=["id"]).tidied_cells()
    assert cells.to_numpy().tolist() == [[tidy(cell) for cell in row] for row in rows]


@given(st.integers(-(10**9), 10**9), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_in_each_locale(cents, marks):
    assert number(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))) == cents / 100


def test_exported_text_is_never_a_formula():
    frame = pd.DataFrame({"=a": ["=1+1", "+1", " @x", "-a", "ok"], "n": [-1, 2, 3, 4, 5]})
    rows = list(csv.reader(io.StringIO(csv_bytes(frame).decode())))
    assert [row[0] for row in rows] == ["'=a", "'=1+1", "'+1", "' @x", "'-a", "ok"]
    assert rows[1][1] == "-1"


def test_semicolons_in_free_text_do_not_part_the_cells(tmp_path):
    (tmp_path / "t.csv").write_text("id,note\n" + "".join(f"{k},one; two\n" for k in range(9)))
    assert read_table(locate(tmp_path / "t.csv")).cells.iloc[0].tolist() == ["0", "one; two"]


@pytest.mark.parametrize("encoding", ["utf_8", "utf_8_sig", "utf_16", "cp1252"])
def test_text_is_read_as_it_was_written_however_odd_it_looks(tmp_path, encoding):
    texts = ["°\n", "é,F\n" * 30, '"ñ"\n0.1\n' * 30, "id\ttext\n½ € “ø”"]
    if encoding != "cp1252":
        texts += ["id\ttext\nθ Søren ", 'id\ttext\nʃ "ʃ"\n0.1\n' + '"ʃ"\n0.1\n' * 30]
    for text in texts:
        (tmp_path / "a.txt").write_bytes(text.encode(encoding))
        assert read_text(str(tmp_path / "a.txt")) == text
