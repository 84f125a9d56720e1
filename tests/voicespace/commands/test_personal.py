import base64
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import voicespace as vs
from voicespace.data.personal import is_safe

FIRST = ["Anna", "Bram", "Chloé", "Dmitri", "Eero", "Fatma", "Goran", "Hana", "Iker", "Joana", "Kofi", "Lena"]
PERSONAL = {
    "full name": lambda k: f"{FIRST[k]} {FIRST[-k]}sen",
    "shared full name": lambda k: ["Ann Berg", "Jean de la TOUR"][k % 2],
    "first name": lambda k: FIRST[k],
    "Chinese name": lambda k: "王李张刘陈杨赵黄周吴徐孙"[k] + "伟",
    "e-mail": lambda k: f"p{k}@example.org",
    "household": lambda k: f"{k // 2 + 1} Mill Lane",
    "telephone": lambda k: f"+44 20 7946 {k // 4:04}",
    "telephone as a number": lambda k: 612345678 + 1371 * k,
    "date": lambda k: f"{k + 1}/3/85",
    "date in words": lambda k: f"{k + 1} mars 1985",
    "spreadsheet date": lambda k: 31118 + 397 * k,
    "postal code": lambda k: 75011 + k // 3,
    "staff number": lambda k: 101 + k,
    "account": lambda k: f"ab{k}x",
    "latitude": lambda k: round(48.85661 + 0.01237 * k, 5),
    "mostly a placeholder": lambda k: f"{FIRST[k]} Berg" if k < 2 else "none",
}
SAFE = {
    "sex": lambda k: ["male", "female"][k % 2],
    "region": lambda k: ["Nord", "Süd"][k % 2],
    "room": lambda k: f"Studio {'AB'[k % 2]}",
    "height": lambda k: 160 + 3 * k,
    "score": lambda k: 0.25 * k,
    "rate": lambda k: [16000, 44100][k % 2],
}


@pytest.mark.parametrize("count", [4, 12])
@pytest.mark.parametrize("takes_each", [1, 5])
def test_values_decide_under_a_header_that_says_nothing(count, takes_each):
    speakers = pd.Series(np.repeat(range(count), takes_each))
    delivered = {
        name for name, value in (PERSONAL | SAFE).items() if is_safe("x", speakers.map(value), speakers)
    }
    assert delivered == set(SAFE)


def test_labels_and_transcripts_of_takes_are_delivered():
    speakers = pd.Series([0, 0, 0, 1, 1, 1])
    texts = pd.Series(["Call 555 0199.", "Yes!", "It is late.", "Go home.", "Who is it?", "Thank you."])
    columns = {
        "mood": ["sad", "calm", "angry"] * 2,
        "transcript": texts.str.lower().str.strip(".!?"),
        "translation": [f"il est déjà tard, {name}" for name in "abcdef"],
        "samples": [48211, 51730, 9934, 120455, 77001, 64010],
        "callee": [f"{name} Berg" for name in FIRST[:6]],
        "origin": [f"/home/me/{k}.wav" for k in range(6)],
    }
    withheld = [name for name, each in columns.items() if not is_safe("x", pd.Series(each), speakers, texts)]
    assert withheld == ["callee", "origin"]


def test_a_header_keeps_unique_attributes_but_no_dates():
    speakers = pd.Series(["a", "b"])
    assert is_safe("Akzent", pd.Series(["Wien", "Bern"]), speakers)
    assert not is_safe("age", pd.Series(["1985-03-12", "1990-01-30"]), speakers)


@pytest.mark.parametrize("file", ["accents/speakers.csv", "crema-d/VideoDemographics.csv"])
def test_published_attributes_are_delivered_and_their_ids_are_not(data, file):
    table = pd.read_csv(data / file)
    ids = table.iloc[:, 0]
    assert [name for name, values in table.items() if not is_safe("x", values, ids)] == [ids.name]


@pytest.mark.slow
def test_neither_an_export_nor_the_report_holds_a_personal_value(corpus, tmp_path, caplog):
    ids = [f"s{k:04}" for k in range(1, 9)]
    for name in ids:
        shutil.copytree(corpus / name, tmp_path / "c" / name, ignore=shutil.ignore_patterns("p00[3-9]*"))
    names, sites = [f"{name} Quist" for name in FIRST[:8]], ["Ynys", "Ynys", *FIRST[:6]]
    table = {"speaker": ids, "kto?": names, "panel": names, "sex": ["f", "m"] * 4, "site": sites}
    table["tel"] = [*range(5550100, 5550107), "ask Mrs Quist"]
    pd.DataFrame(table).to_csv(tmp_path / "c/speakers.csv", index=False)
    vs.ingest(tmp_path / "c", work := tmp_path / "w")
    vs.distances(work, metrics="voice")
    vs.select(work, 2, candidates={"kto_": names[:4]}, random_lists=20)
    vs.split(work, {"train": 6, "test": 2}, match="site")
    vs.diagnose(work, pd.DataFrame({"speaker": ids, "wer": np.linspace(0.1, 0.4, 8)}))

    def delivered(folder, **options):
        vs.export(work, "split", output=folder, **options)
        vs.report(work, output=folder / "report.html", tables=folder, audio=False, **options)
        text = "".join(file.read_text() for file in folder.rglob("*.*") if file.is_file())
        embedded = re.findall(r"data:(?:text/csv|image/svg\+xml);base64,([\w+/=]+)", text)
        return text + "".join(base64.b64decode(each).decode() for each in embedded)

    text = delivered(tmp_path / "default")
    assert ("Quist" in text, "Ynys" in text) == (False, True)
    assert caplog.text.count("may identify a person: kto?, panel, tel.") == 2
    assert json.loads((tmp_path / "default/test/manifest.jsonl").read_text().splitlines()[0])["sex"] in "fm"
    text = delivered(tmp_path / "named", columns="KTO?")
    assert ("Quist" in text, "Ynys" in text) == (True, False)
    assert "Quist" not in delivered(tmp_path / "none", columns="none")
    with pytest.raises(vs.InputError, match=r"--columns: sx is unknown\. Did you mean sex"):
        vs.export(work, columns="sx", output=tmp_path / "out")
