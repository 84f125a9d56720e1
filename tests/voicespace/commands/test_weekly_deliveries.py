"""A campaign whose deliveries are used as they come, with no file unpacked or renamed."""

import io
import json
import shutil
from itertools import product

import numpy as np
import pytest
import soundfile

import voicespace as vs
from tests.oracles.sessions import join, judge
from tests.support import snapshot
from tests.voicestore.test_deliveries import deliver
from tests.voicestore.test_listing import turn
from voicestore.inputs.audio import encode


def exported(folder):
    return [
        json.loads(line)
        for file in folder.glob("**/manifest.jsonl")
        for line in file.read_text().splitlines()
    ]


@pytest.mark.slow
def test_three_weekly_deliveries_become_a_corpus(data, tmp_path, caplog):
    table = (data / "crema-d/prompts.tsv").read_text().splitlines()
    texts = dict(line.split("\t") for line in table[1:] if line[:3] in ("DFA", "IOM", "ITH", "ITS", "IWL"))
    root, study = tmp_path / "project/corpus", tmp_path / "project/study"

    def samples(speaker, prompt):
        return soundfile.read(data / f"crema-d/audio/{speaker[1:]}_{prompt}_NEU_XX.flac", dtype="int16")[0]

    def wav(sound):
        buffer = io.BytesIO()
        soundfile.write(buffer, sound, 16000, format="WAV")
        return buffer.getvalue()

    def takes_of(speakers, form):
        return {form.format(s, p): wav(samples(s, p)) for s in speakers for p in texts}

    def retakes():
        found = vs.check(study, output=tmp_path / "retakes.csv")
        return found, set(zip(found.retake_speaker.values, found.retake_prompt.values, strict=True))

    # A zip file from a Mac, with a clipped take and a missing one. One speaker has yet to send anything.
    top = "Week 1.zip/Studio North"
    first = takes_of(["S1001", "S1005", "S1006", "S1011", "S1012"], top + "/{0}/{0}_{1}.wav")
    first[f"{top}/S1005/S1005_IOM.wav"] = wav(np.clip(samples("S1005", "IOM") / 800, -1, 1))
    del first[f"{top}/S1006/S1006_ITS.wav"]
    first[f"{top}/speakers.csv"] = "id,sex\nS1001,M\nS1005,M\nS1006,F\nS1011,M\nS1012,F\nS1017,M\n"
    first["Week 1.zip/__MACOSX/Studio North/S1001/._S1001_DFA.wav"] = "litter"
    deliver(root, **first, **{"prompts.tsv": "\n".join([table[0], *map("\t".join, texts.items())])})
    vs.ingest(root / "Week 1.zip", tmp_path / "alone")
    assert set(vs.status(tmp_path / "alone").state) == {"current"}
    vs.ingest(root, study)
    assert "nothing has come from S1017" in caplog.text
    found, asked = retakes()
    assert asked == {("S1005", "IOM"), ("S1006", "ITS"), *product(["S1017"], texts)}
    assert (found.completeness.sel(speaker="S1017"), found.missing.sel(speaker="S1017")) == (0, 5)
    (tmp_path / "answers.csv").write_text("action,path\nretake,S1005_IOM.wav\n")
    vs.decide(study, tmp_path / "answers.csv")

    # A folder with its own speaker table, the retake, and a zip file whose upload broke off.
    second = takes_of(["S1013", "S1014"], "week2/{}/{}.wav")
    second["week2/S1005/IOM_v2.wav"] = wav(samples("S1005", "IOM"))
    second["week2/speakers.csv"] = "Speaker;Sex\nS1013;F\nS1014;M\nS1016;M\n"
    deliver(root, **second, **takes_of(["S1016"], "week2/{}.zip/{}.wav"))
    whole = (root / "week2/S1016.zip").read_bytes()
    (root / "week2/S1016.zip").write_bytes(whole[: len(whole) // 2])
    assert "11 new recordings" in vs.status(study).set_index("name").note["features"]
    vs.ingest(root, study)
    assert "week2/S1016.zip is left out as truncated" in caplog.text
    found, asked = retakes()
    absent = ["S1016", "S1017"]
    assert (asked, found.attrs["absent"]) == ({("S1006", "ITS"), *product(absent, texts)}, absent)

    # That zip file again, the first week's again, the missing take, and a session in one recording.
    (root / "week2/S1016.zip").write_bytes(whole)
    shutil.copy(root / "Week 1.zip", root / "Week 1 (1).zip")
    third = {"week3.zip/retakes/S1006_ITS_take2.wav": wav(samples("S1006", "ITS"))}
    session = join({p: data / f"crema-d/audio/1017_{p}_NEU_XX.flac" for p in texts}, [], 0, mistakes=0)
    third["week3.zip/S1017/session.wav"] = wav(session.samples)
    deliver(root, **third)
    delivered = snapshot(root)
    vs.ingest(root, study, cut=["session.wav"])
    assert judge(session.sounds, vs.takes(study).query("speaker == 'S1017'")).right.sum() == 5
    # The cuts are right, so whoever listens to the doubtful cuts accepts them.
    assert {speaker for speaker, _ in retakes()[1]} <= {"S1017"}
    (tmp_path / "heard.csv").write_text("action,speaker\nkeep,S1017\n")
    vs.decide(study, tmp_path / "heard.csv")
    found, asked = retakes()
    assert (asked, set(found.completeness.values)) == (set(), {1})
    assert snapshot(root) == delivered

    study = shutil.move(tmp_path / "project", tmp_path / "moved") / "study"
    assert set(vs.status(study).state) <= {"current", "superseded"}
    vs.distances(study, metrics="voice")
    vs.split(study, {"train": "rest", "test": 2})
    vs.report(study, output=tmp_path / "report.html")
    assert len(list(tmp_path.glob("report*/*.mp3"))) >= 9
    for copy in (False, True):
        vs.export(study, "split", output=tmp_path / f"copy-{copy}", copy=copy)
        rows = exported(tmp_path / f"copy-{copy}")
        assert len({(row["speaker"], row["prompt"]) for row in rows}) == len(rows) == 9 * 5
        assert all(row["text"] == texts[row["prompt"]] and row["Sex"] in ("F", "M") for row in rows)
    for file in (tmp_path / "copy-False").glob("*/manifest.jsonl"):
        for row in map(json.loads, file.read_text().splitlines()):
            sound = soundfile.read(file.parent / row["path"], dtype="int16")[0]
            assert row["speaker"] == "S1017" or np.array_equal(sound, samples(row["speaker"], row["prompt"]))

    receipt = vs.forget(study, speaker=["S1011"], yes=True)
    assert f"{tmp_path}/moved/corpus/{top}/S1011/S1011_DFA.wav" in receipt["remaining"]
    caplog.clear()
    assert "S1011" not in vs.ingest(tmp_path / "moved/corpus", study).speaker
    assert "nothing has come" not in caplog.text


@pytest.mark.slow
def test_overlapping_turns_reach_one_panel(corpus, tmp_path):
    for call in range(4):
        voices = [sorted((corpus / f"s{2 * call + k:04}").glob("*.wav"))[:3] for k in (1, 2)]
        sounds = [soundfile.read(file) for own in voices for file in own]
        ends = np.cumsum([len(sound) / rate for sound, rate in sounds])
        starts = np.append(0, ends[:-1])
        starts[3] -= 0.3 * (call < 3)
        spans = zip(starts, ends - starts, "AAABBB", strict=True)
        audio = encode(np.concatenate([sound for sound, _ in sounds]), sounds[0][1], "FLAC")
        turns = "".join(turn("waveform", *span) for span in spans)
        deliver(tmp_path / "calls", **{f"{call}.flac": audio, f"{call}.rttm": turns})
    vs.ingest(tmp_path / "calls", tmp_path / "study")
    vs.distances(tmp_path / "study", metrics="voice")
    vs.forget(tmp_path / "study", "audit")
    vs.split(tmp_path / "study", {"train": 4, "test": 4}, pin={"test": [f"{call}/B" for call in range(4)]})
    vs.export(tmp_path / "study", "split", output=tmp_path / "out")
    train, test = (exported(tmp_path / "out" / panel) for panel in ("train", "test"))
    assert sorted(vs.takes(tmp_path / "study").overlap) == [0] * 18 + [0.3] * 6
    assert sorted(row["overlap"] for row in train + test) == [0] * 18 + [0.3] * 3
    for a, b in product(train, test):
        assert a["path"] != b["path"] or min(a["end"], b["end"]) - max(a["start"], b["start"]) < 0.001
