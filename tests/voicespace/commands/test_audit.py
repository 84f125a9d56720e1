import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import voicespace as vs
from tests.support import assert_same_bits, cli, link_crema
from voicespace.commands.audit.findings import twin_list
from voicespace.data.copies import find_ties
from voicespace.identity.twins import RankedPairs
from voicespace.reporting.base import kinds
from voicestore.outputs.tables import csv_bytes
from voicestore.store.workspace import Workspace

STRAYS = {"1010/ITS-late.flac": "1003", "1020/IEO-late.flac": "1015"}


@pytest.fixture(scope="module")
def planted(once, data):
    """30 speakers of CREMA-D, with one fault of each kind, and their workspace."""

    def place(speaker, prompt):
        if (speaker, prompt) in (("1003", "ITS"), ("1015", "IEO")):
            return {"1003": "1010", "1015": "1020"}[speaker], f"{prompt}-late"
        if speaker == "1031":
            return ("1012", f"guest-{prompt}") if prompt[0] == "I" else None
        return speaker, prompt

    def fill(folder):
        corpus = link_crema(data, folder / "corpus", place, speakers=31)
        (corpus / "again").mkdir()
        for file in (data / "crema-d-again").glob("1005_*"):
            (corpus / "again" / f"{file.name.split('_')[1]}.flac").symlink_to(file)
        samples, rate = soundfile.read(corpus / "1007/TIE.flac")
        soundfile.write(
            corpus / "1025/extra.mp3", soxr.resample(np.pad(samples, (777, 0)) / 3, rate, 22050), 22050
        )
        vs.ingest(corpus, folder / "work")

    return once("planted", fill)


@pytest.fixture
def project(planted, tmp_path, monkeypatch):
    """A copy in another place, which is also the working directory."""
    monkeypatch.chdir(shutil.copytree(planted, tmp_path / "project", symlinks=True))


def flagged(audit, name, *variables):
    columns = (audit[f"{name}_{variable}"].values[audit[f"{name}_flagged"]] for variable in variables)
    return list(zip(*columns, strict=True))


def takes_under(features):
    paths = ("/".join(path.split("/")[-2:]) for path in features.audio_path.values)
    return dict(zip(paths, features.utterance_speaker.values, strict=True))


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_each_planted_fault_is_found_and_the_table_mends_it():
    audit = vs.audit("work", output="corrections.csv")
    assert flagged(audit, "twin", "speaker", "other")[0] == ("again", "1005")
    assert set(STRAYS.items()) <= set(flagged(audit, "stray", "take", "sounds_like"))
    assert flagged(audit, "mixed", "speaker", "second_takes") == [("1012", 6)]
    assert flagged(audit, "copy", "take", "of_take") == [("1025/extra.mp3", "1007/TIE.flac")]
    findings = audit.to_dataframe().set_index("kind")
    assert len(findings) == sum(audit[f"{kind}_flagged"].sum() for kind in ("twin", "stray", "mixed", "copy"))
    assert findings.loc["copy", ["take", "other", "other_take"]].tolist() == [
        "1025/extra.mp3",
        "1007",
        "1007/TIE.flac",
    ]
    assert findings.speaker["mixed"] == "1012"
    for name in ("twin", "stray"):
        assert np.all(np.diff(audit[f"{name}_score"]) <= 0)
        assert not audit[f"{name}_flagged"][10:].any()
    assert ["1005", "again"] in find_ties(Workspace.open("work")).people

    before = vs.open_result("work", "features")
    speaker, prompt = before.utterance_speaker.values, before.utterance_prompt.values
    assert np.array_equal(before.audio_path.values[audit.stray_utterance], audit.stray_path)
    assert np.array_equal(speaker[audit.stray_match_utterance], audit.stray_sounds_like)
    assert np.array_equal(speaker[audit.stray_own_utterance], audit.stray_speaker)
    assert not np.any(audit.stray_own_utterance == audit.stray_utterance)
    assert np.array_equal(speaker[audit.twin_other_utterance], audit.twin_other)
    assert np.array_equal(prompt[audit.twin_utterance], prompt[audit.twin_other_utterance])

    table = pd.read_csv("corrections.csv", dtype=str)
    assert table["apply"].isna().all()
    table["apply"] = table.suggestion
    table.to_csv("corrections.csv", index=False)
    under = takes_under(vs.ingest("corpus", "work", corrections="corrections.csv", strict=True))
    assert {path: under[path] for path in STRAYS} == STRAYS
    assert under["again/DFA.flac"] == "1005"
    gone = set(takes_under(before)) - set(under)
    unwanted = {"1025/extra.mp3", *(path for path in takes_under(before) if "guest" in path)}
    assert unwanted <= gone
    assert len(gone - unwanted) <= 0.01 * len(under)
    with pytest.raises(vs.StaleResult, match=r"audit .* is out of date"):
        find_ties(Workspace.open("work"))


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_a_second_round_keeps_the_answers_and_does_not_ask_again():
    vs.audit("work", output="first.xlsx")
    table = pd.read_excel("first.xlsx", dtype=str)
    refused = (table.speaker == "again") | table.path.isin(["1010/ITS-late.flac", "1025/extra.mp3"])
    table["apply"] = table.suggestion.mask(table.action == "merge", "maybe")
    table.loc[refused, ["apply", "note"]] = "no", "listened"
    table.to_excel("first.xlsx", index=False)
    with pytest.raises(vs.InputError, match="edited"):
        vs.audit("work", output="first.xlsx")
    under = takes_under(vs.ingest("corpus", "work", corrections="first.xlsx"))
    assert (under["1010/ITS-late.flac"], under["1020/IEO-late.flac"]) == ("1010", "1015")

    audit = vs.audit("work", output="second.csv")
    assert audit.twin_speaker[0] == "again"
    assert audit.twin_score[0] > audit.twin_threshold
    assert not audit.twin_flagged[0]
    assert not audit.copy_flagged.item()
    assert ("1010/ITS-late.flac",) not in flagged(audit, "stray", "take")
    second, answered = pd.read_csv("second.csv", dtype=str), table[table["apply"] != "maybe"]
    columns = ["apply", "action", "speaker", "to", "path", "note"]
    assert second[columns][: len(answered)].equals(answered[columns].reset_index(drop=True))
    assert list(second.path).count("1010/ITS-late.flac") == 1
    again = takes_under(vs.ingest("corpus", "work", corrections="second.csv"))
    assert (again["1010/ITS-late.flac"], again["1020/IEO-late.flac"]) == ("1010", "1015")


@pytest.mark.usefixtures("project")
def test_a_users_embeddings_find_what_the_spectra_cannot():
    takes = takes_under(vs.open_result("work", "features"))
    # To these embeddings 1001 and 1002, a man and a woman, are one person, and one take of 1004 is 1009's.
    heard = {path: speaker.replace("1002", "1001") for path, speaker in takes.items()} | {
        "1004/DFA.flac": "1009"
    }
    rng = np.random.default_rng(0)
    voices = {speaker: rng.normal(size=128) for speaker in takes.values()}
    np.savez(
        "mine.npz",
        **{f"/old/{p[:-5]}": voices[s] + rng.normal(0, 0.3, 128) for p, s in heard.items() if "flac" in p},
    )
    audit = vs.audit("work", embeddings="mine.npz")
    assert set(flagged(audit, "twin", "speaker", "other")[0]) == {"1001", "1002"}
    assert ("1004/DFA.flac", "1009") in flagged(audit, "stray", "take", "sounds_like")
    crowd, missing = audit.attrs["notices"]
    assert crowd.startswith("1012 may not be one speaker")
    assert missing == "No embedding was found for 1 of the takes, which are judged without one."

    np.savez("speakers.npz", **voices)
    with pytest.raises(vs.InputError, match="name speakers"):
        vs.audit("work", embeddings="speakers.npz")


@pytest.mark.usefixtures("project")
def test_the_means_of_a_large_corpus_find_the_planted_faults_too(monkeypatch):
    for name, value in {
        "commands.audit.command.SIDE": 16,
        "commands.audit.scoring._FEWEST_TAKES_A_BLOCK": 16,
        "commands.audit.scoring._MOST_PAIRS": 1,
        "commands.audit.scoring._FAIR_SAMPLE": 100,
        "data.copies._MOST_IN_ONE_CELL": 16,
    }.items():
        monkeypatch.setattr(f"voicespace.{name}", value)
    audit = vs.audit("work")
    assert (audit.twin_speaker[0], audit.twin_other[0]) == ("again", "1005")
    assert audit.sizes["stray"] < audit.attrs["judged_count"] / 2
    assert set(STRAYS.items()) <= set(flagged(audit, "stray", "take", "sounds_like"))
    assert flagged(audit, "copy", "take", "of_take") == [("1025/extra.mp3", "1007/TIE.flac")]


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_the_speaker_table_counts_against_a_pair_that_it_contradicts():
    def audited(sexes, ages):
        table = pd.DataFrame({"speaker": ["1005", "again"], "Sex": sexes, "Age": ages})
        table.to_csv("speakers.csv", index=False)
        vs.ingest("corpus", "work", speakers="speakers.csv")
        twins = vs.audit("work", output="corrections.csv")
        return twins.isel(twin=np.argmax(twins.twin_speaker.values == "again"))

    agreeing, differing = audited(["M", "male"], [21, 22]), audited(["male", "other"], [21, 42])
    assert (agreeing.twin_contradiction, differing.twin_contradiction) == ("", "Age is 42 and 21")
    assert (differing.twin_speaker, differing.twin_other) == ("again", "1005")
    assert differing.twin_score == pytest.approx(0.75 * agreeing.twin_score.item())
    assert pd.read_csv("corrections.csv").why.str.contains("although Age is 42 and 21").sum() == 1


def test_a_contradiction_unflags_a_pair_that_only_just_passed_and_not_a_plain_one():
    details = pd.DataFrame(
        {"gender": ["male_masculine", "female", ""], "age": ["teens", "", "teens"]}, [*"abc"]
    )
    pairs = RankedPairs(np.array([0, 1, 0]), np.array([1, 0, 2]), np.array([9.0, 5, 4.5]), 3)
    twins = twin_list(pairs, 4, details.index, details, ())
    assert twins[["score", "flagged"]].values.tolist() == [[6.75, True], [4.5, True], [3.75, False]]


@pytest.mark.slow
def test_matrices_are_used_but_a_later_one_leaves_the_audit_current(workspace):
    audit = vs.audit(workspace)
    assert {"dtw", "gmm"} < set(audit.attrs["evidence"])
    vs.forget(workspace, "distances/gmm")
    assert find_ties(Workspace.open(workspace)).audit.key == audit.attrs["key"]
    assert not np.array_equal(vs.audit(workspace).twin_score[:5], audit.twin_score[:5])


@pytest.mark.slow
def test_segments_of_one_file_are_moved_one_by_one(data, tmp_path):
    files = sorted((data / "crema-d/audio").glob("100[1-7]_*"))
    pieces = [soundfile.read(file)[0] for file in files]
    ends = np.cumsum([len(piece) for piece in pieces]) / 16000
    soundfile.write(tmp_path / "all.wav", np.concatenate(pieces), 16000)
    truth = [file.name[:4] for file in files]
    table = pd.DataFrame({"path": "all.wav", "speaker": truth, "start": np.r_[0, ends[:-1]], "end": ends})
    table.loc[15, "speaker"] = "1001"
    table.to_csv(tmp_path / "manifest.csv", index=False)
    vs.ingest(tmp_path / "manifest.csv", tmp_path / "work")
    vs.audit(tmp_path / "work", output=tmp_path / "corrections.csv")
    table = pd.read_csv(tmp_path / "corrections.csv", dtype=str)
    table.assign(apply=table.suggestion).to_csv(tmp_path / "corrections.csv", index=False)
    features = vs.ingest(
        tmp_path / "manifest.csv", tmp_path / "work", corrections=tmp_path / "corrections.csv"
    )
    assert features.utterance_speaker.values[np.argsort(features.audio_start.values)].tolist() == truth


@pytest.mark.parametrize("pattern", ["s0001/*", "*/*1.*", "*/*"])
def test_a_tiny_corpus_is_audited_and_nothing_is_flagged(small, tmp_path, pattern):
    for file in set(small.glob("*/*")) - set(small.glob(pattern)):
        file.unlink()
    vs.ingest(small, tmp_path / "work", pattern="{speaker}/{prompt}")
    audit = vs.audit(tmp_path / "work", output=tmp_path / "corrections.csv")
    assert not any(audit[f"{name}_flagged"].any() for name in ("twin", "stray", "mixed", "copy"))
    # One speaker can have no twin, so there is nothing to warn of.
    assert any("plainest twins" in notice for notice in audit.attrs["notices"]) == (pattern != "s0001/*")
    causes = {cause for cause, count in audit.attrs["unjudged"].items() if count}
    expected = {
        "s0001/*": {"has no other speaker to be compared with"},
        "*/*1.*": {"is its speaker's only take"},
    }
    assert causes == expected.get(pattern, set())
    vs.ingest(
        small, tmp_path / "work", pattern="{speaker}/{prompt}", corrections=tmp_path / "corrections.csv"
    )


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_blocks_and_workers_do_not_change_the_findings(monkeypatch):
    whole = vs.audit("work")
    shutil.rmtree(whole.attrs["path"])
    vs.forget("work", "audit")
    lines = cli("audit", "work", "--workers=2").stdout.splitlines()
    assert len(lines) <= 25
    assert "again = 1005" in lines[1]
    assert_same_bits(vs.open_result("work", "audit"), whole)

    monkeypatch.setattr("voicespace.commands.audit.scoring._FEWEST_TAKES_A_BLOCK", 16)
    cut = vs.audit("work", seed=1)
    for name in ("twin_score", "stray_score", "mixed_score", "copy_score", "stray_utterance"):
        np.testing.assert_allclose(cut[name][:10], whole[name][:10], atol=0.02)


@pytest.mark.slow
def test_a_twin_and_a_stray_are_found_among_three_people(data, tmp_path):
    for speaker in ("bdl", "slt", "jmk"):
        for k, file in enumerate(sorted(data.glob(f"arctic/*{speaker}*/**/*.flac"))[:80]):
            filed = (
                "bob" if speaker == "bdl" and k >= 50 else "slt" if (speaker, k) == ("jmk", 0) else speaker
            )
            (tmp_path / "corpus" / filed).mkdir(parents=True, exist_ok=True)
            (tmp_path / "corpus" / filed / f"{speaker}{k}.flac").symlink_to(file)
    vs.ingest(tmp_path / "corpus", tmp_path / "work")
    audit = vs.audit(tmp_path / "work")
    assert flagged(audit, "twin", "speaker", "other") == [("bob", "bdl")]
    assert flagged(audit, "stray", "take", "sounds_like") == [("slt/jmk0.flac", "jmk")]


@pytest.mark.slow
def test_untouched_speech_is_hardly_flagged(crema, tmp_path):
    audit = vs.audit(shutil.copytree(crema, tmp_path / "work"))
    assert audit.twin_flagged.sum() <= 2
    assert audit.stray_flagged.sum() <= 10
    assert not audit.mixed_flagged.any()
    assert not audit.sizes["copy"]


@pytest.mark.usefixtures("project")
def test_the_report_asks_about_every_row_of_the_table_with_the_right_takes():
    vs.audit("work", output="corrections.csv")
    questions = kinds()["audit"].questions(vs.open_result("work", "audit"))
    with open("corrections.csv", "rb") as written:
        assert csv_bytes(questions.table.frame) == written.read()
    table = questions.table.frame
    assert sorted(row for each in questions.asked for row in each.rows) == list(table.index)
    assert set(table.suggestion) == {"yes", "maybe"}
    paths = list(takes_under(vs.open_result("work", "features")))
    asked = {each.action: (each, [paths[take] for _, take in each.takes]) for each in questions.asked}
    for action, owners in {
        "merge again into 1005": ["again", "1005"],
        "move it to 1003": ["1010", "1010", "1003"],
        "drop the copy": ["1025", "1007"],
    }.items():
        assert [path.split("/")[0] for path in asked[action][1]] == owners
    second, heard = asked["drop the second voice, which has 6 of the 18 takes"]
    assert table.path[second.rows].str.contains("guest").tolist() == [True] * 6
    assert ["guest" in path for path in heard] == [False, True]


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_twins_fail_a_split_only_after_the_distances_are_used():
    takes = vs.takes("work").query("speaker < '1012' or speaker == 'again'")[["path", "speaker", "prompt"]]

    def audit(*tested):
        vs.ingest(takes.assign(subset=np.where(takes.speaker.isin(tested), "test", "train")), "w")
        found = vs.audit("w")
        return "twin" in found.leak_kind, "dtw" in found.attrs["evidence"]

    assert audit("1005", "again") == (False, False)
    assert audit("1005") == (True, True)
    vs.forget("w", "distances")
    assert audit("1005") == (True, False)
