"""`ingest --cut`, on real takes that are joined at known times."""

import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import voicespace as vs
from tests.oracles.sessions import RATE, join, judge, real_takes
from tests.support import cli
from voicespace.commands.ingest import cutting
from voicestore.errors import InputError
from voicestore.inputs.sentences import split_sentences


@pytest.fixture(scope="module")
def lines(data):
    takes = real_takes("arctic").query("speaker == 'slt'")[40:]
    return takes.set_axis([f"p{k:03}" for k in range(len(takes))])


@pytest.fixture(scope="module")
def session(lines):
    joined = join(lines.path[:14].to_dict(), list(lines.path[200:]), seed=3, mistakes=3)
    assert joined.sounds.kind.nunique() == 4
    assert (joined.sounds.kind == "final").sum() < 14
    return joined


@pytest.fixture
def delivery(session, lines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("c/ann/session.wav", session.samples)
    write_script(lines.text[:14])


def write(path, samples):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE)


def write_script(texts, path="c/prompts.csv"):
    texts.rename_axis("prompt").to_csv(path)


def assert_cut_right(sounds, takes):
    judged = judge(sounds, takes[["prompt", "start", "end", "flag"]])
    assert judged.right.all(), judged


def forbid_cutting(monkeypatch):
    monkeypatch.setattr(cutting, "cut", lambda *_: pytest.fail("A recording was cut again."))


def test_each_prompt_gets_its_last_reading_despite_false_starts_skips_and_chatter(delivery, session, lines):
    vs.ingest("c", "w", cut="session*")
    takes = vs.takes("w")
    assert_cut_right(session.sounds, takes)
    assert takes.text.tolist() == lines.text[takes.prompt].tolist()
    assert (takes.flag == "").all()
    np.testing.assert_allclose(takes.duration, takes.end - takes.start, atol=1e-3)


@pytest.mark.slow
def test_cuts_and_decisions_last_through_later_ingests(delivery, session, lines, monkeypatch):
    vs.ingest("c", "w", cut="session*", language="en")
    first = vs.takes("w").set_index("prompt")
    wrong, dropped = first.index[:2]
    skipped = lines.index[:14].difference(first.index)[0]
    Path("answers.csv").write_text(
        "action,path,prompt,start,end\n"
        f"cut,ann/session.wav,{wrong},0.25,0:02.5\n"
        f"cut,session.wav,{skipped},20,21\n"
        f"drop,session.wav,,{first.start[dropped]},\n"
    )
    assert len(vs.decide("w", "answers.csv")) == 3
    assert vs.decide("w", "answers.csv").empty

    def assert_decisions_apply():
        takes = vs.takes("w").set_index("prompt")
        assert takes.loc[[wrong, skipped], ["start", "end"]].to_numpy().tolist() == [[0.25, 2.5], [20, 21]]
        assert set(takes["take"].drop([wrong, skipped])) == set(first["take"].drop([wrong, dropped]))

    Path("c/ann").rename("c/anne")
    with monkeypatch.context() as patch:
        forbid_cutting(patch)
        vs.clean("w")
        vs.ingest("c", "w")
    assert_decisions_apply()
    write_script(lines.text[:20])
    vs.ingest("c", "w")
    assert_decisions_apply()
    assert set(vs.status("w").state) == {"current", "superseded"}

    Path("undo.csv").write_text(f"apply,action,path,prompt\nno,cut,session.wav,{wrong}\n")
    vs.ingest("c", "w", corrections="undo.csv")
    assert vs.takes("w").set_index("prompt")["take"][wrong] == first["take"][wrong]


@pytest.mark.slow
def test_a_later_session_of_scattered_prompts_is_cut_alone_and_outlasts_a_removal(
    delivery, session, lines, monkeypatch
):
    write_script(lines.text[:120])
    vs.ingest("c", "w", cut="session*")
    later = join(lines.path.iloc[[90, 91, 92, 17, 60, 110, 111, 3]].to_dict(), [], seed=0, mistakes=0)
    write("c/bob/pickups.wav", np.column_stack([np.zeros_like(later.samples), later.samples]))
    calls = []
    monkeypatch.setattr(cutting, "cut", lambda *args, cut=cutting.cut: calls.append(1) or cut(*args))
    vs.ingest("c", "w", cut="pickups.wav")
    takes = vs.takes("w")
    assert_cut_right(session.sounds, takes[takes.speaker == "ann"])
    assert_cut_right(later.sounds, takes[takes.speaker == "bob"])
    vs.forget("w", speaker="ann", yes=True)
    vs.ingest("c", "w")
    assert vs.takes("w")["take"].tolist() == takes["take"][takes.speaker == "bob"].tolist()
    assert len(calls) == 1


@pytest.mark.slow
def test_a_chapter_in_a_zip_file_is_cut_into_its_sentences_on_workers(lines, tmp_path):
    chapter = join(lines.path[20:28].to_dict(), [], seed=1, mistakes=0)
    write(tmp_path / "sent/ann/chapter.mp3", chapter.samples)
    (tmp_path / "sent/ann/chapter.txt").write_text(textwrap.fill(" ".join(lines.text[20:28]), 60))
    shutil.make_archive(tmp_path / "c/week1", "zip", tmp_path / "sent")
    cli("ingest", tmp_path / "c", tmp_path / "w", "--cut", "*.mp3", "--workers", 1)
    takes = vs.takes(tmp_path / "w")
    assert takes.text.tolist() == lines.text[20:28].str.strip().tolist()
    assert_cut_right(chapter.sounds, takes.assign(prompt=lines.index[20:28]))


@pytest.mark.slow
def test_check_lists_every_take_that_was_cut_by_the_wrong_script(delivery, lines):
    write_script(lines.text[100:114])
    vs.ingest("c", "w", cut="session*")
    takes = vs.takes("w")
    assert takes.flag.str.startswith("doubtful cut").all()
    reasons = pd.Series(vs.check("w").retake_reason.values)
    assert reasons.str.startswith("doubtful cut").sum() == len(takes)


@pytest.mark.slow
def test_a_recording_that_was_not_cut_is_reported(delivery, lines, caplog):
    for speaker, voice in (("bob", "bdl"), ("cat", "slt")):
        Path("c", speaker).mkdir()
        for prompt, path in lines.path[:14].items():
            shutil.copy(str(path).replace("slt", voice), f"c/{speaker}/{prompt}.flac")
    # Someone who has read every prompt may also have sent free speech.
    write("c/bob/story.wav", join(lines.path[30:40].to_dict(), [], seed=0).samples)
    vs.ingest("c", "w")
    assert "Far longer than one prompt: ann/session.wav." in caplog.text
    found = vs.check("w")
    assert found.completeness.sel(speaker="ann") == 0
    is_long = [reason.startswith("long recording") for reason in found.retake_reason.values]
    assert found.retake_file.values[is_long].tolist() == ["ann/session.wav"]


def test_errors_name_the_cure(delivery, monkeypatch):
    with pytest.raises(InputError, match="give --cut"):
        vs.ingest("c", "w")
    with pytest.raises(InputError, match=r"'\*.mp3' matches none .*ann/session.wav"):
        vs.ingest("c", "w", cut=["*.wav", "*.mp3"])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "espeakng_loader", None)
        with pytest.raises(InputError, match="the `script` extra"):
            vs.ingest("c", "w", cut="*.wav", language="en")
    Path("c/prompts.csv").unlink()
    with pytest.raises(InputError, match=r"needs the script .*--prompts .*ann/session.txt"):
        vs.ingest("c", "w", cut="*.wav")
    assert not Path("w").exists()


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("ONE LINE\nAND ANOTHER\n", ["ONE LINE", "AND ANOTHER"]),
        (
            'I\n\nMr. J. Smith paid 3.50\nfor it. "Why?" he\nasked. "So did I."\n\n* * *\n',
            ["I", "Mr. J. Smith paid 3.50 for it.", '"Why?" he asked.', '"So did I."'],
        ),
        ("« Viens ! » Il vint.", ["« Viens ! »", "Il vint."]),
        ("你好。再见。", ["你好。", "再见。"]),
    ],
)
def test_running_text_is_split_into_sentences(text, sentences):
    assert split_sentences(text) == sentences
