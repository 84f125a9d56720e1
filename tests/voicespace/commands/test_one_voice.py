"""`split --by take`, and exports for training a voice."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

import voicespace as vs
from voicespace.acoustics.speech import trim_and_level
from voicespace.commands import summariser
from voicespace.selection.panels import deal_takes

SIZES = {"train": "rest", "dev": 2, "test": "20%"}
TEXTS = ['"Unclosed, she said.', "One | two.", "Line\u2028break.", 'Ça va, "friend"?']


@pytest.fixture(scope="module")
def audio(once):
    """Synthetic: three speakers with 30 different takes each."""
    return once("three-voices", lambda folder: vs.synth(folder, speakers=3, prompts=30))


def takes_of(audio, speaker, numbers, text="Sentence {k} of {speaker}."):
    return [
        {
            "path": audio / speaker / f"p{k:03}.wav",
            "speaker": speaker,
            "text": text.format(k=k, speaker=speaker),
        }
        for k in numbers
    ]


def ingest(folder, rows):
    pd.DataFrame(rows).to_csv(folder / "takes.csv", index=False)
    vs.ingest(folder / "takes.csv", folder / "study")
    return folder / "study"


def panels(study):
    return vs.takes(study).set_index("take").panel


@pytest.fixture(scope="module")
def voice(once, audio):
    def fill(folder):
        folder.mkdir()
        rows = takes_of(audio, "s0001", range(1, 21))
        for row, text in zip(rows, [*TEXTS, ""], strict=False):
            row["text"] = text
        vs.split(ingest(folder, rows), SIZES, by="take")

    return once("one-voice", fill) / "study"


def test_dealing_meets_sizes_and_strata():
    speaker = np.repeat([0, 1, 2, 3], [600, 300, 97, 3])
    for seed in range(5):
        nobody, rng = np.full(1000, -1), np.random.default_rng(seed)
        targets = np.array([50, 100, np.nan])
        panel = deal_takes(np.arange(1000), speaker, speaker, np.ones((3, 1000)), targets, nobody, False, rng)
        counts = pd.crosstab(speaker, panel)
        assert counts.sum().tolist() == [50, 100, 850]
        assert counts.loc[3].tolist() == [1, 1, 1]
        assert np.abs(counts[1][:3] - [60, 30, 9.7]).max() <= 2
        targets[1] = 120
        more = deal_takes(np.arange(1000), speaker, speaker, np.ones((3, 1000)), targets, panel, True, rng)
        assert (more != panel).sum() == 20


def test_a_small_panel_gets_a_text_that_everyone_has_read():
    unit, speaker = np.array([(u, s) for u in range(10) for s in range(20) if s != u or u > 6]).T
    sizes, targets = np.tile(np.bincount(unit), (2, 1)), np.array([20, np.nan])
    for seed in range(5):
        rng = np.random.default_rng(seed)
        panel = deal_takes(unit, speaker, speaker, sizes, targets, np.full(10, -1), False, rng)
        assert speaker[panel[unit] == 0].tolist() == list(range(20))


def test_one_voice_is_split_and_other_requests_say_what_to_do(voice):
    assert vs.takes(voice).panel.value_counts().to_dict() == {"train": 14, "test": 4, "dev": 2}
    assert vs.speakers(voice).panel.tolist() == ["train, dev, test"]
    assert "20 of 20 takes" in summariser("split")(vs.open_result(voice, "split")).answer[0]
    refused = {
        "split --by take": {"name": "other"},
        "not by speaker": {"by": "speaker"},
        "no use for --pin": {"pin": {"test": ["s0001"]}},
    }
    for message, options in refused.items():
        with pytest.raises(vs.InputError, match=message):
            vs.split(voice, SIZES, **options)
    with pytest.raises(vs.InputError, match="more than the 20 takes"):
        vs.split(voice, {"train": "rest", "test": "1h"}, by="take", name="long")


@pytest.mark.slow
def test_takes_that_share_words_or_audio_share_a_panel(audio, tmp_path):
    rows = [row | {"prompt": f"p{k}"} for k, row in enumerate(takes_of(audio, "s0001", range(1, 21)))]
    samples, rate = soundfile.read(rows[0]["path"])
    soundfile.write(tmp_path / "quiet.flac", samples / 2, rate)
    other = takes_of(audio, "s0002", range(1, 13))
    rows += [
        {"path": tmp_path / "quiet.flac", "speaker": "s0001", "text": "A copy."},
        other[0] | {"text": "SENTENCE 2, of s0001"},
        {"path": audio / "s0001/p021.wav", "speaker": "s0001", "text": "A retake.", "prompt": "p2"},
        other[1] | {"start": 0, "end": 1.0, "text": "First span."},
        other[1] | {"start": 0.6, "end": 1.6, "text": "Second span."},
        *other[2:],
    ]
    study = ingest(tmp_path, rows)
    pairs = [
        ("A copy.", rows[0]["text"]),
        ("SENTENCE 2, of s0001", rows[1]["text"]),
        ("A retake.", rows[2]["text"]),
        ("First span.", "Second span."),
    ]
    for seed in range(3):
        vs.split(study, folds=5, by="take", seed=seed)
        takes = vs.takes(study).set_index("text")
        assert all(takes.panel[a] == takes.panel[b] != "" for a, b in pairs)
        assert takes.groupby("speaker").panel.nunique().tolist() == [5, 5]
    with pytest.raises(vs.InputError, match="is by take"):
        vs.Folds(study, 5)


@pytest.mark.slow
def test_a_split_by_take_holds_through_growth_corrections_and_removal(audio, tmp_path, caplog):
    rows = takes_of(audio, "s0001", range(1, 16)) + takes_of(audio, "s0002", range(1, 6))
    study = ingest(tmp_path, rows)
    vs.split(study, SIZES, by="take")
    first = vs.takes(study)
    decided = len(vs.decisions(study))
    vs.split(study, SIZES)
    vs.split(study, SIZES)
    assert panels(study).tolist() == first.panel.tolist()
    assert (vs.decisions(study)[decided:].question != "panel").all()
    assert summariser("audit")(vs.audit(study, split="panel")).status == 0

    # A test take leaves and a newcomer reads its text. A training take turns out to have a test text.
    gone, kept = first.text[first.panel == "test"][:2]
    wrong = first[first.panel == "train"].iloc[0]
    rows = [row | {"text": kept} if row["text"] == wrong.text else row for row in rows if row["text"] != gone]
    rows += takes_of(audio, "s0003", [1], gone.upper()) + takes_of(audio, "s0003", range(2, 12))
    ingest(tmp_path, rows)
    takes = vs.takes(study)
    assert takes.panel[takes.speaker == "s0003"].value_counts().to_dict() == {"": 10, "test": 1}
    assert panels(study)[wrong["take"]] == ""
    assert "In no panel until you repeat" in vs.status(study).set_index("name").note["split"]
    assert vs.export(study, "split", output=tmp_path / "out").repeated.sum() == 1
    vs.report(study, audio=False)

    before = panels(study)
    vs.split(study, SIZES)
    after = panels(study)
    assert after[before != ""].equals(before[before != ""])
    assert after.index[after == ""].tolist() == [wrong["take"]]
    assert vs.speakers(study).panel["s0003"] == "train, dev, test"
    assert "changed panel" not in caplog.text
    folds = vs.Folds(study, 2)
    assert set(after[folds.take_fold >= 0]) <= {"train", ""}

    vs.export(study, "split", output=tmp_path / "out", copy=True, format="ljspeech")
    assert "|s0002|" in (tmp_path / "out/train/metadata.csv").read_text()
    vs.forget(study, speaker=["s0002"], yes=True)
    assert panels(study).equals(after[panels(study).index])
    assert "s0002" not in vs.decisions(study).to_csv()
    for folder in ("train", "dev", "test"):
        lines = [
            line.split("|") for line in (tmp_path / "out" / folder / "metadata.csv").read_text().splitlines()
        ]
        assert {line[0] for line in lines} == {
            file.stem for file in (tmp_path / "out" / folder).glob("wavs/*")
        }
        assert "s0002" not in {line[1] for line in lines}
    assert vs.export(study, "split", output=tmp_path / "out").utterances.sum() == (panels(study) != "").sum()
    vs.report(study, audio=False)


def test_ljspeech_is_read_as_trainers_parse_it(voice, tmp_path):
    with pytest.raises(vs.InputError, match="--copy"):
        vs.export(voice, format="ljspeech", output=tmp_path)
    written = vs.export(voice, format="ljspeech", copy=True, sample_rate=22050, output=tmp_path / "voice")
    assert written.attrs["left_out"] == {"no text": 1}
    expected = {'"Unclosed, she said.', "One two.", "Line break.", TEXTS[3]}
    # Piper's reader knows quotes. Those of torchaudio and Coqui do not.
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        with (tmp_path / "voice/metadata.csv").open(encoding="utf-8") as file:
            rows = list(csv.reader(file, delimiter="|", quoting=quoting))
        assert [len(row) for row in rows] == [3] * 19
        assert expected <= {row[2].strip() for row in rows if row[1] == row[2]}
    headers = [soundfile.info(tmp_path / f"voice/wavs/{row[0]}.wav") for row in rows]
    assert {(each.samplerate, each.channels, each.subtype) for each in headers} == {(22050, 1, "PCM_16")}
    vs.ingest(tmp_path / "voice", tmp_path / "again")
    assert vs.takes(tmp_path / "again").speaker.tolist() == ["s0001"] * 19


@pytest.mark.slow
def test_lhotse_reads_each_panel_and_a_new_level_replaces_the_audio(voice, tmp_path):
    from lhotse.recipes import prepare_ljspeech

    study = shutil.copytree(voice, voice.with_name("copy"))
    takes = vs.takes(study).query("text != ''").set_index("name")
    power = []
    for level in (-30, -36):
        vs.export(study, "split", format="ljspeech", copy=True, trim=0.5, level=level, output=tmp_path)
        for panel, own in takes.groupby("panel"):
            found = prepare_ljspeech(tmp_path / panel)
            assert {each.id for each in found["supervisions"]} == set(own.index)
            assert all(
                each.text.split()[-1] == own.text[each.id].split()[-1] for each in found["supervisions"]
            )
        samples = found["recordings"][0].load_audio()[0]
        assert not samples[:100].any()
        power.append(10 * np.log10(samples.var()))
    assert power[0] - power[1] == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_planted_margins_and_level(rate):
    time = np.arange(rate) / rate
    sound = 0.02 * np.sin(2 * np.pi * 440 * time)
    samples = np.concatenate([np.zeros(rate), sound, np.zeros(rate // 2), sound, np.zeros(rate // 10)])
    samples = (samples + np.random.default_rng(0).normal(0, 1e-4, len(samples))).astype(np.float32)
    edited, is_limited = trim_and_level(samples, rate, 0.25, -20)
    loud = np.flatnonzero(np.abs(edited) > 0.05)
    assert [loud[0] / rate, (len(edited) - loud[-1]) / rate] == pytest.approx([0.25, 0.25], abs=0.04)
    assert 10 * np.log10(edited[loud[0] : loud[0] + rate].var()) == pytest.approx(-20, abs=0.4)
    assert not is_limited
    edited, is_limited = trim_and_level(samples, rate, None, -2)
    assert is_limited
    assert 20 * np.log10(np.abs(edited).max()) == pytest.approx(-1, abs=0.01)
    for silence in (np.zeros(rate, np.float32), samples[:10]):
        assert trim_and_level(silence, rate, 0.25, -20)[0] is silence
