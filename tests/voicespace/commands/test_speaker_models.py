import shutil

import kaldi_native_fbank
import numpy as np
import pytest
import soundfile

import voicespace as vs
from tests.models import tiny_onnx
from voicespace.data import speech as embeddings
from voicespace.data.models import Pretrained, transcribe, x_vector
from voicespace.identity.vectors import filterbank


@pytest.fixture
def speech(data):
    return soundfile.read(data / "arctic/cmu_us_slt_arctic/wav/arctic_a0005.flac", dtype="float32")[0]


def by_kaldi(samples, window, scale):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, window, 80
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(16000, scale * samples)
    bank.input_finished()
    frames = np.array([bank.get_frame(k) for k in range(bank.num_frames_ready)])
    return frames - frames.mean(axis=0)


@pytest.mark.parametrize(
    ("family", "window", "scale"), [("wespeaker", "hamming", 2**15), ("3d-speaker", "povey", 1)]
)
def test_the_filterbank_is_kaldis_even_over_digital_silence(speech, family, window, scale):
    samples = np.pad(speech, 1000)
    np.testing.assert_allclose(filterbank(samples, family), by_kaldi(samples, window, scale), atol=5e-3)


@pytest.mark.parametrize(
    ("name", "metadata", "window", "scale"),
    [
        ("feats", {}, "hamming", 2**15),
        ("feature", {}, "povey", 1),
        ("x", {"framework": "wespeaker"}, "hamming", 2**15),
    ],
)
def test_a_file_gets_the_front_end_of_its_family(speech, tmp_path, name, metadata, window, scale):
    model = Pretrained.find(tiny_onnx(tmp_path / "model.onnx", name, **metadata))
    expected = np.abs(by_kaldi(speech, window, scale)).mean(axis=0) - 1
    np.testing.assert_allclose(x_vector(model, speech, 16000), expected, atol=1e-3)
    assert Pretrained.find(tmp_path).weights == model.weights


def test_what_is_no_speaker_model_is_refused_with_the_cause(tmp_path):
    silence = np.zeros(100), 8000
    with pytest.raises(vs.InputError, match="80 filterbank energies"):
        x_vector(Pretrained.find(tiny_onnx(tmp_path / "narrow.onnx", bins=40)), *silence)
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "narrow.onnx").read_bytes()[:50])
    with pytest.raises(vs.InputError, match="cannot be used as a WeSpeaker or 3D-Speaker model"):
        x_vector(Pretrained.find(tmp_path / "cut.onnx"), *silence)
    with pytest.raises(vs.InputError, match=r"several models: cut.onnx, narrow.onnx"):
        Pretrained.find(tmp_path)
    with pytest.raises(vs.InputError, match="is not a folder or a file"):
        Pretrained.find("absent.onnx")
    with pytest.raises(vs.InputError, match="speech recogniser"):
        transcribe(Pretrained.find(tiny_onnx(tmp_path / "good.onnx")), *silence)


def test_wespeaker_is_one_file_at_one_commit(tmp_path, monkeypatch):
    asked, file = [], tiny_onnx(tmp_path / "model.onnx", "feats")
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *place, revision: asked.append((*place, revision)) or file
    )
    assert Pretrained.find("wespeaker").weights == Pretrained.find(file).weights
    assert asked[0][:2] == ("Wespeaker/wespeaker-voxceleb-resnet34-LM", "voxceleb_resnet34_LM.onnx")
    assert len(asked[0][2]) == 40


def test_each_take_is_heard_once_whatever_asks_and_however_the_project_grows_or_moves(
    small, tmp_path, monkeypatch
):
    heard, x_vectors = [], embeddings.x_vectors
    monkeypatch.setattr(
        embeddings, "x_vectors", lambda model, clips: heard.extend(clips) or x_vectors(model, clips)
    )
    project = tmp_path / "project"
    shutil.copytree(small, project / "corpus", ignore=shutil.ignore_patterns("s0001"))
    vs.ingest(project / "corpus", project / "work")
    vs.audit(project / "work", model=tiny_onnx(project / "model.onnx"))
    assert len(heard) == 18

    project = project.rename(tmp_path / "moved")
    shutil.copytree(small / "s0001", project / "corpus/s0001")
    features = vs.ingest(project / "corpus", project / "work")
    assert any("speaker model" in source for source in vs.audit(project / "work").attrs["evidence"])
    assert len(heard) == 24
    vs.distances(project / "work", metrics="neural")
    assert vs.similar(project / "work", "s0002").attrs["by_model"]
    assert len(heard) == 24
    model = Pretrained.find(project / "model.onnx")
    expected = np.array([x_vector(model, *soundfile.read(path)) for path in features.audio_path.values])
    stored = vs.open_result(project / "work", "embeddings").embedding.values
    np.testing.assert_allclose(stored, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-3)


@pytest.mark.slow
def test_none_turns_the_model_off_until_one_is_named_again(tmp_path):
    study, model = tmp_path / "study", tiny_onnx(tmp_path / "model.onnx", "feats")
    vs.synth(tmp_path / "corpus", speakers=6, prompts=2)
    vs.ingest(tmp_path / "corpus", study)
    assert "neural" in vs.distances(study, metrics="voice", model=model).metric
    assert not vs.similar(study, "s0001", model="none").attrs["by_model"]
    assert vs.similar(study, "s0001").attrs["by_model"]
    assert "neural" not in vs.distances(study, metrics="voice", model="none", recogniser="none").metric
    assert not vs.similar(study, "s0001").attrs["by_model"]
    vs.audit(study, model=model)
    vs.audit(study, model="none")
    assert not any("speaker model" in source for source in vs.audit(study).attrs["evidence"])
    with pytest.raises(vs.InputError, match="cannot work without a model"):
        vs.group(tmp_path / "corpus", model="none", output=tmp_path / "manifest.csv")
