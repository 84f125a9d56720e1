import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import voicespace as vs
from tests.support import assert_same_bits
from voicespace.cli.flags import build_command
from voicespace.diagnosis import LEVEL, Scores, contrasts, corrected_p, intervals, predict
from voicestore.files import locate
from voicestore.inputs.corpus import take_frame
from voicestore.inputs.scores import read_scores


def whole(scores):
    return intervals(scores, sparse.csc_array(np.ones((len(scores.value), 1))))[:, 0]


def test_symmetric_scores_get_students_interval_however_often_each_speaker_is_repeated():
    values = stats.norm.ppf(np.arange(0.5, 30) / 30)
    expected = [0, *stats.ttest_1samp(values, 0).confidence_interval()]
    for takes in (1, 40):
        scores = Scores(values.repeat(takes), np.ones(30 * takes), np.arange(30).repeat(takes))
        assert whole(scores) == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_intervals_cover_and_tests_stay_quiet_with_rare_errors_and_uneven_speakers():
    rng, covered, found = np.random.default_rng(0), [], []
    takes = np.repeat([2, 6, 40], 15)
    speaker = np.arange(45).repeat(takes)
    # Those with few takes are a group, whose means are the noisiest. The rest are words.
    inside = sparse.csc_array(np.column_stack([takes[speaker] == 2, np.eye(6)[np.arange(len(speaker)) % 6]]))
    for _ in range(200):
        scores = Scores(
            1.0 * (rng.random(len(speaker)) < rng.beta(1, 9, 45)[speaker]), np.ones(len(speaker)), speaker
        )
        covered.append((ends := whole(scores))[1] <= 0.1 <= ends[2])
        found.append(corrected_p(scores, contrasts(scores, inside), [], rng)[0].min() <= LEVEL)
    assert 0.92 <= np.mean(covered) <= 0.985
    assert np.mean(found) <= 0.05


def test_the_explained_share_is_the_planted_one_and_nothing_for_noise():
    rng = np.random.default_rng(0)
    blocks, scored = [rng.normal(size=(900, 5)), rng.normal(size=(900, 30))], np.arange(800)
    signal, noise = blocks[0][:, 0], rng.normal(size=800)
    expected, explained = predict(blocks, scored, 7 + signal[scored] + noise, np.ones(800), rng)
    assert explained == pytest.approx(0.5, abs=0.05)
    assert expected[800:] == pytest.approx(7 + signal[800:], abs=0.4)
    assert predict(blocks, scored, noise, np.ones(800), rng)[1] < 0.01


def findings(result):
    return set(result.group.values[result.finding.values])


@pytest.mark.slow
def test_a_weakness_is_found_and_those_with_no_score_are_ranked(workspace, tmp_path, capsys):
    speakers = vs.speakers(workspace)
    is_hard = speakers.sex == "Female"
    scores = (90 - 20 * is_hard + np.random.default_rng(0).normal(0, 3, 36)).rename("accuracy")
    scores[:28].to_csv(tmp_path / "scores.csv")
    words = [
        workspace,
        tmp_path / "scores.csv",
        "--score",
        "accuracy",
        "--output",
        tmp_path / "next.csv",
        "--json",
    ]
    build_command("diagnose").main(list(map(str, words)), standalone_mode=False)
    said = json.loads(capsys.readouterr().out)
    assert "sex=Female" in said["findings"]
    assert "sex=Male" not in said["findings"]
    assert (said["mean"], said["explained"] > 0.5) == (pytest.approx(scores[:28].mean()), True)
    assert "sex=Female" in next(line for line in said["answer"] if line.startswith("Collect"))
    ranked = pd.read_csv(tmp_path / "next.csv").speaker
    assert is_hard[ranked].tolist() == sorted(is_hard[28:], reverse=True)

    vs.report(workspace, audio=False)
    page = (workspace / "report.html").read_text()
    assert "sex=Female" in page.partition('class="findings"')[2].partition("</ul>")[0]
    assert all(words in page for words in ("Where the model fails", "expected accuracy", "sex=Female"))
    assert "sex=Male" in findings(vs.diagnose(workspace, scores, better="lower", name="other"))
    (tmp_path / "scores.csv").write_text("changed")
    states = dict(vs.status(workspace)[["name", "state"]].values)
    assert (states["diagnosis"], states["diagnosis/other"]) == ("stale", "current")


@pytest.mark.slow
def test_a_hard_prompt_is_found_though_voices_explain_nothing_and_any_key_finds_the_takes(
    workspace, tmp_path
):
    takes, rng = vs.takes(workspace), np.random.default_rng(0)
    takes["wer"] = rng.normal(rng.normal(20, 5, 36)[takes.speaker.factorize()[0]]) + 4 * (
        takes.prompt == "p003"
    )
    result = vs.diagnose(workspace, takes, score="wer")
    # That prompt is the longest.
    assert {name for name in findings(result) if not name.startswith("duration=")} == {"prompt=p003"}
    assert not result.voices_matter
    assert result.expected.isnull().all()
    assert result.to_dataframe()["mean"]["prompt=p003"] == pytest.approx(
        takes.wer[takes.prompt == "p003"].mean()
    )

    elsewhere = "D:\\copy\\" + takes.speaker + "\\" + takes.prompt + ".opus"
    for columns in (
        {"audio_filepath": elsewhere},
        {"Speaker": takes.speaker.str.upper(), "prompt": takes.prompt},
        {"utt_id": takes.speaker + "-" + takes["name"]},
    ):
        pd.DataFrame({**columns, "WER": takes.wer})[::-1].to_csv(tmp_path / "s.csv", sep=";", decimal=",")
        assert_same_bits(vs.diagnose(workspace, tmp_path / "s.csv"), result)


@pytest.mark.slow
def test_rows_are_weighed_and_two_ids_of_one_person_count_once(corpus, tmp_path):
    files = sorted(corpus.glob("s000[1-7]/p001.[wf]*"))
    ids = [file.parent.name for file in files]
    vs.ingest(
        pd.DataFrame({"path": files, "speaker": ids, "same_person": ["x", "x", *[""] * 5]}), tmp_path / "w"
    )
    scores = pd.DataFrame(
        {"speaker": [*ids, "stranger"], "wer": [1, 3, 0, 0, 0, 0, None, 9], "words": [3, 1, *[1] * 6]}
    )
    result = vs.diagnose(tmp_path / "w", scores, score="wer", weight="words")
    assert (result["mean"].values[0], result.group_speakers.values[0]) == (pytest.approx(6 / 8), 5)
    assert result.score.values[:2] == pytest.approx([1.5, 1.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speaker,cer,loss\ns0001,1,2\n", "no column is headed wer. Give --score one of cer, loss"),
        ("speaker,wer\ns0001,1\ns0002,bad\n", "line 3: wer is bad"),
        ("speaker,wer\ns0001,inf\n", "line 2: wer is inf"),
        ("speaker,wer\ns0001,10%\ns0002,0.1\n", "% sign in some cells"),
        ("who,wer\nann,1\n", "no column holds the corpus's speakers"),
        ("utterance,wer\np001,1\n", "or tells its takes apart"),
        ("speaker,wer\ns0001,1\ns0002,2\n", "scores for 2 speakers"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(workspace, tmp_path, text, message):
    (tmp_path / "scores.csv").write_text(text)
    with pytest.raises(vs.InputError, match=message):
        vs.diagnose(workspace, tmp_path / "scores.csv", score="wer")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        # Row numbers are no takes' names, and segments of one file go by their starts.
        (",speaker,wer\n0,bo,1\n1,bo,2\n2,ann,3\n", [("ann", -1, 3), ("bo", -1, 1), ("bo", -1, 2)]),
        ("path,offset,wer\nx/2.flac,1.5,TRUE\nx/2.flac,,FALSE\n", [("bo", 2, 0), ("bo", 3, 1)]),
        (",wer\nann,12.5 %\n", [("ann", -1, 12.5)]),
    ],
)
def test_rows_find_their_takes_and_speakers(tmp_path, text, expected):
    takes = take_frame(
        speaker=["ann", "ann", "bo", "bo"],
        name="0122",
        start=[0, 0, 0, 1.5],
        path=[f"/{k}.wav" for k in "0122"],
    )
    (tmp_path / "s.csv").write_text(text)
    rows = read_scores(
        locate(tmp_path / "s.csv"), None, None, pd.Index(["ann", "bo"]), takes.assign(take=list("abcd"))
    ).rows
    assert list(zip(rows.speaker, rows["take"], rows.value, strict=True)) == expected
