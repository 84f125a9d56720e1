import numpy as np
import pytest
import soundfile

from tests.oracles.peers import librosa_mfcc
from voicespace.acoustics.mfcc import frame_count, mel_power, mfcc
from voicespace.acoustics.speech import detect_speech


@pytest.mark.parametrize("rate", [8000, 16000])
def test_agrees_with_librosa(rate):
    samples = np.random.default_rng(0).normal(0, 0.1, 3 * rate).astype(np.float32)
    np.testing.assert_allclose(mfcc(samples, rate)[1:], librosa_mfcc(samples, rate)[1:], atol=2e-3)


def test_agrees_with_librosa_on_real_speech(data):
    samples, rate = soundfile.read(data / "arctic/cmu_us_slt_arctic/wav/arctic_a0001.flac", dtype="float32")
    np.testing.assert_allclose(mfcc(samples, rate)[1:], librosa_mfcc(samples, rate)[1:], atol=2e-3)


def test_gain_changes_c0_alone():
    samples = np.random.default_rng(0).normal(0, 0.1, 8000)
    change = mfcc(samples / 100, 8000) - mfcc(samples, 8000)
    np.testing.assert_allclose(change[:, 0], np.sqrt(26) * np.log(1e-4), rtol=1e-5)
    np.testing.assert_allclose(change[:, 1:], 0, atol=1e-4)


@pytest.mark.parametrize(("samples", "frames"), [(239, 0), (240, 1), (319, 1), (320, 2)])
def test_only_whole_windows_count(samples, frames):
    assert frame_count(samples, 8000) == len(mfcc(np.ones(samples), 8000)) == frames


@pytest.mark.parametrize("floor", [1e-4, 1e-2])
def test_speech_detection_follows_the_noise_floor(floor):
    rng = np.random.default_rng(0)
    samples = rng.normal(0, floor, 24000)
    samples[8000:16000] += rng.normal(0, 0.1, 8000)
    speech = detect_speech(mel_power(samples, 8000))
    assert speech.mask[101:197].all()
    assert 98 <= speech.mask.sum() <= 104
    assert speech.snr == pytest.approx(20 * np.log10(0.1 / floor), abs=2)


def test_steady_noise_is_not_speech():
    assert not detect_speech(mel_power(np.random.default_rng(0).normal(0, 0.1, 16000), 8000)).mask.any()
