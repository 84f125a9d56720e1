"""`decide`, and the tables that it reads."""

import os
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
import soundfile

import voicespace as vs
from tests.support import assert_same_bits


class Study:
    """Eight synthetic speakers with three prompts. s0001's first take is clipped."""

    def __init__(self, voices, root):
        self.voices, self.root, self.corpus, self.work = voices, root, root / "corpus", root / "work"
        for speaker in range(1, 9):
            for prompt in ("p001", "p002", "p003"):
                self.record(f"s000{speaker}/{prompt}_a.wav", 30 if (speaker, prompt) == (1, "p001") else 1)
        self.ingest()

    def record(self, path, gain=0.9):
        """A gain under 1 also changes the tempo, so that the take is no copy of the earlier one."""
        samples, rate = soundfile.read(self.voices / f"{path.partition('_')[0]}.wav")
        if gain < 1:
            samples = np.interp(
                np.arange(0, len(samples), 1 + (1 - gain) / 5), np.arange(len(samples)), samples
            )
        (self.corpus / path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(self.corpus / path, np.clip(gain * samples, -1, 1), rate)

    def ingest(self):
        return vs.ingest(self.corpus, self.work, pattern="{speaker}/{prompt}_*")

    def decide(self, *rows, name="typed.csv", header="action,path,speaker,to"):
        (self.root / name).write_text("\n".join([header, *rows]))
        return vs.decide(self.work, self.root / name)

    def takes(self):
        takes = vs.takes(self.work)
        return takes.set_axis(takes.path.str.removeprefix(f"{self.corpus}/"))

    def used(self, start):
        takes = self.takes()
        return takes.index[takes.used & takes.index.str.startswith(start)].tolist()

    def answer(self, name, word, column="retake"):
        table = pd.read_csv(self.root / name, dtype=str)
        table.assign(**{column: word}).to_csv(self.root / name, index=False)
        return self.root / name


@pytest.fixture
def study(corpus, tmp_path):
    return Study(corpus, tmp_path)


@pytest.mark.slow
def test_answers_apply_at_once_without_audio_and_can_be_undone(study):
    study.record("s0009/p001_a.wav")
    shutil.move(study.corpus, study.root / "away")
    study.decide("merge,,s0002,s0001", "drop,s0003/p001_a.wav", "move,s0004/p001_a.wav,,s0005", "drop,,s0006")
    counts = study.takes().speaker.value_counts().to_dict()
    assert counts == {"s0001": 6, "s0003": 2, "s0004": 2, "s0005": 4, "s0007": 3, "s0008": 3}
    assert vs.decisions(study.work).verdict.tolist() == ["merge", "drop", "move", "drop"]
    study.decide(
        "keep,,s0002", "keep,s0003/p001_a.wav", "keep,,s0006", "keep,s0004/p001_a.wav", name="undo.csv"
    )
    assert study.takes().speaker.value_counts()[lambda n: n != 3].to_dict() == {"s0005": 4, "s0004": 2}


@pytest.mark.slow
def test_corrections_give_the_distances_of_a_corpus_that_was_filed_so(corpus, tmp_path):
    for name in ("decided", "filed"):
        for speaker in range(1, 8):
            shutil.copytree(corpus / f"s000{speaker}", tmp_path / name / f"s000{speaker}")
    shutil.rmtree(tmp_path / "filed/s0007")
    for file in (tmp_path / "filed/s0002").glob("p002.*"):
        file.unlink()
    (tmp_path / "filed/s0001").rename(tmp_path / "filed/s0009")
    moves = [f"move,s0001/p00{k}.wav,,s0009" for k in range(1, 7)]
    (tmp_path / "t.csv").write_text(
        "\n".join(["action,path,speaker,to", "drop,,s0007", "drop,s0002/p002.wav", *moves])
    )
    for name in ("decided", "filed"):
        vs.ingest(tmp_path / name, tmp_path / f"{name}-work")
    vs.decide(tmp_path / "decided-work", tmp_path / "t.csv")
    decided, filed = (vs.distances(tmp_path / f"{name}-work") for name in ("decided", "filed"))
    assert {"cv", "hmm", "dtw"} < set(filed.metric.values)
    assert_same_bits(decided[["distance"]], filed[["distance"]])


@pytest.mark.slow
def test_tables_start_unanswered_and_then_decide_nothing(study):
    shutil.copy(study.corpus / "s0002/p001_a.wav", study.corpus / "s0003/p001_b.wav")
    study.ingest()
    for command, answer in (("check", "retake"), ("audit", "apply")):
        getattr(vs, command)(study.work, output=study.root / f"{command}.csv")
        table = pd.read_csv(study.root / f"{command}.csv")
        assert table[answer].isna().all()
        assert "yes" in set(table.suggestion)
        assert vs.decide(study.work, study.root / f"{command}.csv").empty
    assert vs.decisions(study.work).empty
    assert study.takes().used.sum() == 25


@pytest.mark.slow
def test_an_older_copy_undoes_nothing_and_the_same_file_may_change_its_mind(study):
    def is_kept():
        return study.takes().flag["s0001/p001_a.wav"] == ""

    vs.check(study.work, output=study.root / "r.csv")
    blank = shutil.copy(study.root / "r.csv", study.root / "blank.csv")
    never_loaded = shutil.copy(study.answer("r.csv", "yes"), study.root / "never.csv")
    os.utime(never_loaded, (1e9, 1e9))
    vs.decide(study.work, study.answer("r.csv", "no"))
    assert is_kept()
    assert vs.decide(study.work, [blank, never_loaded]).empty
    refused = (study.root / "r.csv").read_bytes()
    vs.decide(study.work, study.answer("r.csv", "yes"))
    (study.root / "copy.csv").write_bytes(refused)
    assert vs.decide(study.work, study.root / "copy.csv").empty
    assert not is_kept()
    vs.check(study.work, output=study.root / "later.csv")
    vs.decide(study.work, study.answer("later.csv", "no"))
    assert is_kept()


@pytest.mark.slow
def test_answers_find_their_audio_after_the_ids_were_swapped(study):
    for number in (1, 2, 3):
        study.record(f"s0002/p00{number}_b.wav", 0.95)
        (study.corpus / f"s0002/p00{number}_b.wav").replace(study.corpus / f"s0008/p00{number}_a.wav")
    study.ingest()
    vs.check(study.work, output=study.root / "r.csv")
    vs.audit(study.work, output=study.root / "a.csv")
    table = pd.read_csv(study.root / "a.csv", dtype=str).query("action == 'merge'")[:1]
    table.assign(apply="yes").to_csv(study.root / "a.csv", index=False)
    before = vs.takes(study.work).set_index("take")
    for number in range(8, 0, -1):
        (study.corpus / f"s000{number}").rename(study.corpus / f"s000{number + 1}")
    study.ingest()
    vs.decide(study.work, [study.root / "a.csv", study.answer("r.csv", "no")])
    after = vs.takes(study.work).set_index("take").loc[before.index]
    merged = before.speaker.replace(table.speaker.item(), table.to.item())
    assert after.speaker.tolist() == [f"s000{int(each[1:]) + 1}" for each in merged]
    assert after.flag[before.flag.str.startswith("clipping")].tolist() == [""]


@pytest.mark.slow
@pytest.mark.parametrize("is_checked", [True, False])
def test_a_requested_retake_replaces_its_take_and_the_newest_good_one_wins(study, is_checked):
    if is_checked:
        vs.check(study.work)
    study.decide("retake,s0002/p002_a.wav,a cough", header="action,path,note")
    assert study.takes().flag["s0002/p002_a.wav"] == "retake requested: a cough"
    weeks = [("z", 30, ["a", "z"]), ("y", 0.9, ["y"]), ("b", 0.8, ["b"]), ("c", 40, ["b"])]
    for name, gain, used in weeks:
        study.record(f"s0002/p002_{name}.wav", gain)
        study.ingest()
        assert study.used("s0002/p002") == [f"s0002/p002_{each}.wav" for each in used]
        if is_checked:
            assert ("s0002" in vs.check(study.work).retake_speaker.values) == (name == "z")


@pytest.mark.slow
def test_a_repetition_that_nobody_asked_for_replaces_nothing_until_its_row_is_answered(study):
    vs.check(study.work, output=study.root / "r.csv")
    study.record("s0001/p001_b.wav")
    study.ingest()
    assert "s0001" not in vs.check(study.work, output=study.root / "r.csv").retake_speaker.values
    assert len(study.used("s0001/p001")) == 2
    vs.decide(study.work, study.answer("r.csv", "yes"))
    assert study.used("s0001/p001") == ["s0001/p001_b.wav"]


@pytest.mark.slow
def test_a_typed_row_spares_the_retake_unless_it_is_typed_again(study):
    study.decide("drop,s0002/p001_a.wav")
    study.record("s0002/p001_a.wav")
    study.ingest()
    assert vs.decide(study.work, study.root / "typed.csv").empty
    assert len(study.decide("drop,s0002/p001_a.wav", "drop,s0003/p001_a.wav")) == 1
    assert study.used("s0002/p001") == ["s0002/p001_a.wav"]
    study.decide("drop,s0002/p001_a.wav", name="again.csv")
    assert study.used("s0002/p001") == []


@pytest.mark.slow
@pytest.mark.parametrize("is_loaded_between", [True, False])
def test_the_later_row_of_a_growing_table_holds_however_often_it_is_loaded(study, is_loaded_between):
    rows = ["drop,s0002/p001_a.wav", "merge,,s0004,s0003"]
    if is_loaded_between:
        study.decide(*rows)
    study.decide(*rows, "keep,s0002/p001_a.wav", "keep,,s0004")
    assert vs.decide(study.work, study.root / "typed.csv").empty
    assert set(study.takes().speaker.value_counts()) == {3}


@pytest.mark.slow
def test_answers_about_missing_takes_outlast_a_second_corpus(study):
    for path in ("s0002/p001_a.wav", "s0003/p002_a.wav"):
        (study.corpus / path).unlink()
    shutil.copy(study.voices / "prompts.tsv", study.corpus)
    study.ingest()
    vs.check(study.work, output=study.root / "r.csv")
    vs.decide(study.work, study.answer("r.csv", ["no", "yes", "no"]))
    study.record("s0002/p001_a.wav")
    second = Study(study.voices, study.root / "second").corpus.rename(study.root / "other")
    for folder in sorted(second.iterdir())[1:]:
        shutil.rmtree(folder)
    shutil.copy(study.voices / "prompts.tsv", second)
    vs.ingest([study.corpus, second], study.work)
    found = vs.check(study.work)
    assert not [why for why in found.retake_reason.values if why.startswith("missing")]
    assert "corpus:s0003" in found.overruled_speaker.values


def test_a_mistake_in_any_row_records_nothing(study):
    with pytest.raises(vs.InputError, match="line 3: the corpus has no take s0002/p9"):
        study.decide("drop,s0002/p001_a.wav", "drop,s0002/p9.wav")
    with pytest.raises(vs.InputError, match="every take"):
        study.decide(*(f"drop,,s000{k}" for k in range(1, 9)))
    assert vs.decisions(study.work).empty


def add_sheet(book):
    book.create_sheet("Bookings").append(["s0001", "Monday"])


def edit_cell(book):
    book.active["F2"] = "ask her to sit further away"


def add_comment(book):
    book.active["C2"].comment = openpyxl.comments.Comment("called twice", "")


def add_row(book):
    book.active.append([None, None, "s0004", None, None, "book the studio"])


@pytest.mark.parametrize("edit", [add_sheet, edit_cell, add_comment, add_row])
def test_check_replaces_no_table_that_holds_more_than_answers(study, edit):
    vs.check(study.work, output=(path := study.root / "r.xlsx"))
    edit(book := openpyxl.load_workbook(path))
    book.save(path)
    edited = path.read_bytes()
    with pytest.raises(vs.InputError, match="a new table would lose"):
        vs.check(study.work, output=path)
    assert path.read_bytes() == edited


@pytest.mark.slow
def test_a_note_outlasts_its_row(study):
    vs.check(study.work, output=study.root / "r.csv")
    study.answer("r.csv", "paid on Monday", column="fee")
    study.record("s0001/p001_a.wav")
    study.ingest()
    for _ in range(2):
        vs.check(study.work, output=study.root / "r.csv")
        table = pd.read_csv(study.root / "r.csv")
        assert table[["speaker", "suggestion", "fee"]].values.tolist() == [
            ["s0001", "done", "paid on Monday"]
        ]


def test_another_studys_table_is_neither_replaced_nor_applied(study):
    vs.check(study.work, output=study.root / "r.csv")
    answered = study.answer("r.csv", "no").read_bytes()
    shutil.rmtree(study.corpus / "s0001")
    vs.ingest(study.corpus, other := study.root / "other", pattern="{speaker}/{prompt}_*")
    with pytest.raises(vs.InputError, match="did not write it"):
        vs.check(other, output=study.root / "r.csv")
    with pytest.raises(vs.InputError, match="the corpus has no take"):
        vs.decide(other, study.root / "r.csv")
    assert (study.root / "r.csv").read_bytes() == answered


@pytest.mark.slow
def test_select_keeps_its_speakers_until_afresh_or_another_goal(tmp_path):
    voices = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), [f"s{k:02}" for k in range(60)])
    table = pd.DataFrame({"sex": ["F"] * 10 + ["M"] * 50}, voices.index)

    def select(count, **options):
        given = {"embeddings": voices[:count], "speakers": table[:count], "random_lists": 10}
        result = vs.select(tmp_path / "work", 6, **given, **options)
        return set(result.speaker.values[result.selected.values])

    first = select(20, match="sex")
    assert select(60) == select(60) == select(60, match="sex") == first
    assert first - select(60, match="sex", exclude=[min(first)]) == {min(first)}
    fresh = select(60, match="sex", afresh=True)
    assert len(fresh - first) > 1
    assert min(first) not in fresh | select(60, goal="worst")
    assert min(first) in select(60, goal="worst", include=[min(first)])


@pytest.mark.slow
def test_a_retake_is_still_asked_for_after_its_take_is_dropped(study):
    study.decide("retake,s0001/p001_a.wav", "drop,s0001/p001_a.wav")
    rows = vs.check(study.work).to_dataframe().query("retake_speaker == 's0001'")
    assert rows[["retake_prompt", "retake_decided"]].values.tolist() == [["p001", "yes"]]


@pytest.mark.slow
@pytest.mark.parametrize(("awaited", "rows"), [(1, 3), (20, 0)])
def test_a_speaker_who_has_sent_nothing_is_listed_once_most_have_delivered(study, awaited, rows):
    names = [f"s{number:04}" for number in range(1, 9 + awaited)]
    (study.corpus / "speakers.csv").write_text("speaker,sex\n" + "".join(f"{name},F\n" for name in names))
    study.ingest()
    found = vs.check(study.work, output=study.root / "retakes.csv")
    assert found.attrs["absent"] == names[8:]
    assert found.completeness.sel(speaker="s0009") == 0
    assert (pd.read_csv(study.root / "retakes.csv").speaker == "s0009").sum() == rows

    # The answers about missing takes do not ask for those takes again once they have come.
    vs.decide(study.work, study.answer("retakes.csv", "yes"))
    for prompt in ("p001", "p002", "p003"):
        study.record(f"s0009/{prompt}_a.wav", 1)
    study.ingest()
    assert "s0009" not in vs.check(study.work, output=study.root / "retakes.csv").retake_speaker
