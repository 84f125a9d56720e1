import json
import shutil

import numpy as np
import pytest
import soundfile

import voicespace as vs
from tests.models import tiny_model
from voicespace.data.models import Pretrained, encode, transcribe, x_vector, x_vectors
from voicestore.inputs.audio import Clip

pytestmark = pytest.mark.slow

NOISE = np.random.default_rng(0).normal(0, 0.1, 45 * 16000).astype(np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


def by_the_library(folder, kind, samples, **options):
    import torch
    import transformers

    inputs = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        samples, sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        return getattr(transformers, kind).from_pretrained(folder)(**inputs, **options)


def test_x_vectors_are_the_librarys_own(folder, tmp_path):
    soundfile.write(tmp_path / "a.wav", NOISE[:24000], 16000, "FLOAT")
    expected = by_the_library(folder, "AutoModelForAudioXVector", NOISE[8000:24000]).embeddings
    found = x_vectors(Pretrained.find(folder), [Clip(str(tmp_path / "a.wav"), start=0.5)])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4 * np.abs(found).max())


@pytest.mark.parametrize("length", [100, 45 * 8000])
def test_audio_of_any_length_has_a_vector(folder, length):
    assert np.isfinite(x_vector(Pretrained.find(folder), NOISE[:length], 8000)).all()


def test_an_encoder_cut_short_gives_the_whole_ones_layers(folder):
    states = by_the_library(folder, "AutoModel", NOISE[:16000], output_hidden_states=True).hidden_states
    frames, times = encode(Pretrained.find(folder), NOISE[:16000], 16000, (1, 3))
    np.testing.assert_allclose(frames, np.hstack([states[1][0], states[3][0]]), atol=1e-4)
    np.testing.assert_allclose(times[:2], [0.0125, 0.0325])


def test_the_pieces_of_long_audio_join_on_the_right_frames(folder):
    whole = by_the_library(folder, "AutoModel", NOISE, output_hidden_states=True).hidden_states[1][0].numpy()
    frames = encode(Pretrained.find(folder), NOISE, 16000, (1,)).frames
    assert frames.shape == whole.shape
    error, shifted = (np.linalg.norm(frames - other, axis=1) for other in (whole, np.roll(whole, 1, axis=0)))
    assert error.max() < np.median(shifted) / 2


def test_the_hash_follows_the_weights_and_not_the_folder(folder, tmp_path):
    copy = Pretrained.find(shutil.copytree(folder, tmp_path / "copy"))
    assert copy.weights == Pretrained.find(folder).weights
    assert copy.weights != Pretrained.find(tiny_model(tmp_path / "copy", seed=1)).weights
    with pytest.raises(vs.InputError, match="no longer holds the weights"):
        x_vector(copy, NOISE[:8000], 16000)


def test_a_model_without_the_head_is_refused_and_not_given_a_random_one(tmp_path):
    recogniser = Pretrained.find(tiny_model(tmp_path, "CTC"))
    with pytest.raises(vs.InputError, match="speaker-verification model: it has no weights for"):
        x_vector(recogniser, NOISE[:8000], 16000)


def test_pickles_damaged_weights_and_a_models_own_code_are_refused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(vs.InputError, match="safetensors"):
        Pretrained.find(copy)
    (copy / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(vs.InputError, match="cannot be used"):
        x_vector(Pretrained.find(copy), NOISE[:8000], 16000)
    (copy / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (copy / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}})
    )
    with pytest.raises(vs.InputError, match="custom code"):
        x_vector(Pretrained.find(copy), NOISE[:8000], 16000)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(vs.InputError, match="is not a folder"):
        Pretrained.find(tmp_path / "absent")


def test_a_recogniser_from_the_hub_hears_a_sentence(data):
    samples, rate = soundfile.read(data / "arctic/cmu_us_slt_arctic/wav/arctic_a0005.flac")
    assert (
        transcribe(Pretrained.find("facebook/wav2vec2-base-960h"), samples, rate) == "WILL WE EVER FORGET IT"
    )
