import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import voicespace as vs
from tests.models import tiny_model, tiny_onnx
from tests.oracles.listening import listen, mcd
from tests.support import CREMA_PATTERN, assert_same_bits, cli
from voicespace.data.models import Pretrained, x_vector
from voicespace.data.speaker_pair import files_by_prompt
from voicespace.data.speech import take_vectors
from voicespace.reporting.conversion import evaluate as summary
from voicestore.files import locate
from voicestore.store.workspace import Workspace

PAIR = {"source": "s0001", "target": "s0002"}
HELD_OUT = ["p002", "p005"]


@pytest.fixture(scope="session")
def trained(once, corpus):
    """A corpus of two speakers, and a workspace with a model of them."""

    def fill(folder):
        for speaker in PAIR.values():
            shutil.copytree(corpus / speaker, folder / "c" / speaker)
        shutil.copytree(
            corpus, folder / "c", dirs_exist_ok=True, ignore=shutil.ignore_patterns("s0*", "*.csv")
        )
        vs.ingest(folder / "c", folder / "w")
        vs.train(folder / "w", **PAIR, hold_out=HELD_OUT, output=folder / "model.zarr")

    return once("held-out", fill)


@pytest.fixture
def work(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "project") / "w"


@pytest.mark.slow
def test_a_model_is_scored_on_its_held_out_prompts_as_its_files_are(work, tmp_path):
    scores = vs.evaluate(work, "model/s0001-s0002", **PAIR, output=tmp_path / "scores.csv")
    assert scores.prompt.values.tolist() == HELD_OUT
    converted, source = (scores.sel(system=system) for system in ("converted", "source"))
    assert (converted.mcd < source.mcd).all()
    assert (converted.similarity > source.similarity).all()
    assert scores.character_error.isnull().all()
    table = pd.read_csv(tmp_path / "scores.csv", index_col=["system", "prompt"])
    assert table.mcd["source", "p005"] == pytest.approx(source.mcd[1].item(), rel=1e-4)
    files = [work.parent / f"c/s0001/{prompt}.wav" for prompt in HELD_OUT]
    vs.convert(work.parent / "model.zarr", files, output=tmp_path / "out")
    assert_same_bits(vs.evaluate(work, tmp_path / "out", **PAIR), scores)
    vs.train(work, **PAIR, components=2)
    assert vs.status(work).set_index("name").state[scores.attrs["name"]] == "stale"


def test_held_out_prompts_leave_no_trace_in_the_model(work, tmp_path):
    held_out = vs.open_result(work, "model")
    for file in work.parent.glob("c/*/p00[25].*"):
        file.unlink()
    vs.ingest(work.parent / "c", tmp_path / "without")
    assert_same_bits(vs.train(tmp_path / "without", **PAIR), held_out)


@pytest.mark.slow
def test_what_a_model_learned_from_is_not_scored(work, tmp_path, caplog):
    model = work.parent / "model.zarr"
    with pytest.raises(vs.InputError, match="learned from p001, so"):
        vs.evaluate(work, model, **PAIR, prompts=["p001", "p002"])
    with pytest.raises(vs.InputError, match="learned from every prompt"):
        vs.evaluate(work, vs.train(work, **PAIR, components=1), **PAIR)
    for old, new in zip(PAIR.values(), "ab", strict=True):
        (tmp_path / "renamed" / new).mkdir(parents=True)
        shutil.copy(work.parent / f"c/{old}/p001.wav", tmp_path / f"renamed/{new}/other.wav")
    vs.ingest(tmp_path / "renamed", tmp_path / "w")
    with pytest.raises(vs.InputError, match="learned from every prompt"):
        vs.evaluate(tmp_path / "w", model, source="a", target="b")
    vs.convert(model, work.parent / "c/s0001/p001.wav", output=tmp_path / "out")
    vs.evaluate(work, tmp_path / "out", **PAIR)
    assert "learned from p001, so the scores flatter it" in caplog.text


@pytest.mark.slow
def test_the_targets_own_files_score_perfectly_and_mcd_agrees_with_other_libraries(data, tmp_path):
    for speaker in ("SM1", "TM1"):
        (tmp_path / "c" / speaker).mkdir(parents=True)
        for file in sorted((data / "vcc2016" / speaker).iterdir())[:6]:
            shutil.copy(file, tmp_path / "c" / speaker)
    vs.ingest(tmp_path / "c", tmp_path / "w")
    scores = vs.evaluate(tmp_path / "w", tmp_path / "c/TM1", source="SM1", target="TM1", recogniser="none")
    own = scores.sel(system="converted")
    assert (own.mcd.max(), own.f0_rmse.max(), own.voicing_error.max(), own.similarity.min()) == (0, 0, 0, 1)
    files = [sorted((tmp_path / "c" / speaker).iterdir()) for speaker in ("SM1", "TM1")]
    theirs = [mcd(listen(a), listen(b)) for a, b in zip(*files, strict=True)]
    assert scores.mcd.sel(system="source").mean() == pytest.approx(np.mean(theirs), rel=0.02)


def test_files_are_matched_to_prompts_by_whole_words(tmp_path):
    names = {"1": ["1"], "10": ["10", "S_10_take"], "a_1": ["a_1"], "2": ["2"], "3": ["3"]}
    for name in ("1.wav", "s_10_TAKE.flac", "x-A_1-converted.wav", "run_3/2.wav", "100.wav", "3.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found, others, _ = files_by_prompt(locate(tmp_path), [names])
    expected = {"1": "1.wav", "10": "s_10_TAKE.flac", "a_1": "x-A_1-converted.wav", "2": "2.wav"}
    assert ({prompt: file.name for prompt, file in found.items()}, others) == (expected, ["100.wav"])
    (tmp_path / "again_1.wav").touch()
    with pytest.raises(vs.InputError, match="both seem to hold the prompt 1"):
        files_by_prompt(locate(tmp_path), [names])


@pytest.mark.parametrize(
    ("files", "unsure"),
    [
        (["vc_a_p1_b_p3_1.0_30", "vc_a_p2_b_p3_1.0_30"], 0),
        (["b_p2-says-a_p1", "b_p1-says-p2"], 0),
        (["ref_p3_p1", "ref_p3_p2"], 0),
        (["vc_p1_p3", "vc_p2_p4"], 2),
    ],
)
def test_the_reference_clip_in_a_files_name_is_not_its_prompt(tmp_path, files, unsure):
    for name in files:
        (tmp_path / f"{name}.wav").touch()
    names = [{f"p{k}": [f"{speaker}p{k}"] for k in (1, 2, 3, 4)} for speaker in ("a_", "", "b_")]
    found, _, doubted = files_by_prompt(locate(tmp_path), names)
    assert ([found["p1"].stem, found["p2"].stem], len(doubted)) == (files, unsure)


@pytest.mark.slow
def test_namesakes_are_kept_apart_and_compared_on_the_sentences_that_all_have(work, tmp_path, caplog):
    folders = [tmp_path / name / "wavs" for name in "ab"]
    for folder, speaker, prompts in zip(folders, ("s0002", "s0001"), ("123", "12"), strict=True):
        folder.mkdir(parents=True)
        for k in prompts:
            shutil.copy(work.parent / f"c/{speaker}/p00{k}.wav", folder)
    names = [vs.evaluate(work, folder, **PAIR, prompts="p001").attrs["name"] for folder in folders * 2]
    assert names == 2 * ["evaluation/s0001-s0002-wavs", "evaluation/s0001-s0002-b-wavs"]
    both = vs.evaluate(work, folders, **PAIR, name="both")
    assert both.system.values.tolist() == ["a-wavs", "b-wavs", "source"]
    assert "not every system has them: p003" in caplog.text
    assert (vs.status(work).set_index("name").state[[*names, "evaluation/both"]] == "current").all()
    # The first is the target itself and the second the source, so they differ by the source's distortion.
    mcd, (difference,) = both.mcd.sel(system="source").values, summary(both).data["differences"]
    margin = np.tan(0.475 * np.pi) * np.ptp(mcd) / 2
    assert difference["mcd"] == pytest.approx({"mean": -mcd.mean(), "margin": margin})


@pytest.mark.slow
def test_a_stranger_of_the_targets_sex_is_no_success_and_the_target_is(data, tmp_path):
    for folder, speakers in (("c", range(1001, 1019)), ("stranger", [1019]), ("own", [1001])):
        (tmp_path / folder).mkdir()
        for speaker in speakers:
            for file in (data / "crema-d/audio").glob(f"{speaker}_*"):
                (tmp_path / folder / file.name).symlink_to(file)
    vs.ingest(tmp_path / "c", tmp_path / "w", pattern=CREMA_PATTERN)
    prompts = ["DFA", "IEO", "IOM", "IWL"]
    systems = [tmp_path / "stranger", tmp_path / "own"]
    scores = vs.evaluate(
        tmp_path / "w", systems, source="1002", target="1001", prompts=prompts, recogniser="none"
    )
    assert scores.similarity.sel(system="stranger").mean() > scores.similarity.sel(system="source").mean()
    assert summary(scores).data["like_target"] == {"stranger": False, "own": True}


@pytest.mark.slow
def test_digits_and_signs_in_a_text_are_not_counted_as_errors(work, tmp_path):
    texts = ["room eleven", "room 11", "ten %", "a", "b", "c"]
    lines = [f"p00{k}\t{text}\n" for k, text in enumerate(texts, 1)]
    (work.parent / "c/prompts.tsv").write_text("prompt\ttext\n" + "".join(lines))
    vs.ingest(work.parent / "c", work)
    options = {**PAIR, "prompts": ["p001", "p002", "p003"], "recogniser": tiny_model(tmp_path / "m", "CTC")}
    scores = vs.evaluate(work, work.parent / "c/s0002", **options)
    assert scores.character_error.isnull().values.tolist() == 2 * [[False, True, True]]


@pytest.mark.slow
def test_the_workspaces_speaker_model_judges_and_its_stored_vectors_give_the_same_scores(
    small, tmp_path, monkeypatch
):
    vs.ingest(small, work := tmp_path / "w")
    other = shutil.copytree(work, tmp_path / "other")
    model, options = tiny_onnx(tmp_path / "model.onnx"), {**PAIR, "prompts": ["p001", "p002"]}
    heard = vs.evaluate(other, small / "s0003", **options, model=model)
    store = Workspace.open(work)
    take_vectors(store, store.require("features"), Pretrained.find(model))
    calls = []
    counting = lambda *given: calls.append(1) or x_vector(*given)  # noqa: E731
    monkeypatch.setattr("voicespace.commands.evaluate.x_vector", counting)
    stored = vs.evaluate(work, small / "s0003", **options)
    assert len(calls) == 2
    for name in ("similarity", "others_similarity", "own_similarity"):
        np.testing.assert_allclose(stored[name], heard[name], atol=1e-5)


@pytest.mark.slow
def test_a_folder_at_another_rate_is_scored_and_its_faults_are_named(work, tmp_path):
    (folder := tmp_path / "other").mkdir()
    with pytest.raises(vs.InputError, match="has no audio for p001"):
        vs.evaluate(work, folder, **PAIR)
    samples = soundfile.read(work.parent / "c/s0002/p001.wav")[0]
    soundfile.write(folder / "p001.flac", 0.5 * soxr.resample(samples, 8000, 22050), 22050)
    scores = vs.evaluate(work, folder, **PAIR)
    assert scores.mcd.sel(system="converted") < 0.3
    assert scores.attrs["band"] == 3600
    for options, message in (
        ({"prompts": ["p002"]}, "has no audio for p002"),
        ({"prompts": ["p02"]}, "--prompt: p02 is unknown"),
        ({"output": tmp_path / "scores.pdf"}, r"\.csv"),
    ):
        with pytest.raises(vs.InputError, match=message):
            vs.evaluate(work, folder, **PAIR, **options)
    soundfile.write(folder / "p002.wav", np.zeros(8000), 8000)
    with pytest.raises(vs.InputError, match=r"p002\.wav cannot be scored \(digitally silent"):
        vs.evaluate(work, folder, **PAIR)
    with pytest.raises(vs.InputError, match="neither a model nor a folder"):
        vs.evaluate(work, folder / "p002.wav", **PAIR)


@pytest.mark.slow
def test_the_table_replaces_only_itself_unless_forced(work, tmp_path):
    (table := tmp_path / "scores.csv").write_text("mine")
    options = {**PAIR, "prompts": "p002", "output": table}
    with pytest.raises(vs.InputError, match="--force"):
        vs.evaluate(work, work.parent / "model.zarr", **options)
    vs.evaluate(work, work.parent / "model.zarr", **options, force=True)
    vs.evaluate(work, work.parent / "model.zarr", **options)
    table.unlink()
    table.symlink_to(work.parent / "c/s0001/p001.wav")
    with pytest.raises(vs.InputError, match="is an input"):
        vs.evaluate(work, work.parent / "model.zarr", **options, force=True)


@pytest.mark.slow
def test_the_command_leads_with_its_answer(work):
    command = ["evaluate", work, work.parent / "model.zarr", "--source=s0001", "--target=s0002"]
    lines = cli(*command).stdout.splitlines()
    assert lines[0].startswith("Whether conversion comes nearer to s0002")
    assert len(lines) <= 25
    stored = vs.open_result(work, "evaluation").mcd.sel(system="converted").values
    # With two values, the t-interval has a closed form.
    expected = {"mean": stored.mean(), "margin": np.tan(0.475 * np.pi) * np.ptp(stored) / 2}
    assert json.loads(cli(*command, "--json").stdout)["mcd"]["converted"] == pytest.approx(expected)


@pytest.mark.slow
def test_pretrained_models_give_similarity_and_character_error(work, tmp_path):
    verifier, recogniser = tiny_model(tmp_path / "verifier"), tiny_model(tmp_path / "recogniser", "CTC")
    options = {**PAIR, "prompts": "p001", "recogniser": recogniser}
    scores = vs.evaluate(work, work.parent / "c/s0002", **options, model=verifier)
    sounds = (soundfile.read(work.parent / f"c/{speaker}/p001.wav") for speaker in PAIR.values())
    a, b = (x_vector(Pretrained.find(verifier), *sound) for sound in sounds)
    np.testing.assert_allclose(
        scores.similarity[:, 0], [1, a @ b / np.linalg.norm(a) / np.linalg.norm(b)], 1e-5
    )
    c = x_vector(Pretrained.find(verifier), *soundfile.read(work.parent / "c/s0002/p002.wav"))
    assert scores.own_similarity.item() == pytest.approx(b @ c / np.linalg.norm(b) / np.linalg.norm(c), 1e-5)
    assert scores.character_error.sel(system="converted") > 0
    assert str(tmp_path) not in json.dumps(scores.attrs["options"])
