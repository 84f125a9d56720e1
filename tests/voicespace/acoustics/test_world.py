import numpy as np
import pysptk
import pytest
import pyworld
import soundfile

from voicespace.acoustics import world


def test_mel_cepstrum_agrees_with_sptk(data):
    samples, rate = soundfile.read(data / "arctic/cmu_us_bdl_arctic/wav/arctic_a0001.flac")
    f0, times = pyworld.dio(samples, rate, frame_period=10)
    power = pyworld.cheaptrick(samples, f0, times, rate)
    np.testing.assert_allclose(world.mel_cepstrum(power, rate), pysptk.sp2mc(power, 24, 0.42), atol=1e-3)


def test_spectrum_inverts_the_mel_cepstrum():
    mcep = np.random.default_rng(0).normal(0, 0.2, (4, world.COEFFICIENTS))
    np.testing.assert_allclose(world.mel_cepstrum(world.spectrum(mcep, 8000, 257), 8000), mcep, atol=1e-9)


@pytest.mark.parametrize(
    ("pitch", "rate"), [(48, 48000), (65, 8000), (65, 44100), (130, 16000), (850, 16000)]
)
def test_any_voice_keeps_its_pitch_and_envelope_through_the_vocoder(pitch, rate):
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.03 * np.sin(np.linspace(0, 6, rate)))) / rate
    samples = 0.1 * sum(np.sin(h * phase) / h for h in range(1, 3800 // pitch))
    before = world.analyse(samples, rate)
    after = world.analyse(world.resynthesise(samples, rate, before, before), rate)
    for f0, mcep in (before, after):
        np.testing.assert_allclose(f0[15:-15], pitch, rtol=0.06)
        # A window too short for the period would make the level beat.
        assert mcep[15:-15, 0].std() < 0.3


def test_mains_hum_is_not_taken_for_a_deep_voice(data):
    samples, rate = soundfile.read(data / "arctic/cmu_us_slt_arctic/wav/arctic_a0001.flac")
    hum = 0.1 * samples.std() * np.sin(2 * np.pi * 60 * np.arange(len(samples)) / rate)
    clean, hummed = (world.analyse(each, rate).f0 for each in (samples, samples + hum))
    assert np.mean(np.isclose(hummed, clean, rtol=0.02)[clean > 0]) > 0.85


def test_a_voice_whose_fundamental_is_lost_in_rumble_stays_voiced():
    phase = 2 * np.pi * 110 * np.arange(16000) / 16000
    noise = np.fft.rfft(np.random.default_rng(0).normal(size=16000))[:140]
    samples = 0.02 * sum(np.sin(h * phase) for h in range(2, 20)) + 0.3 * np.fft.irfft(noise, 16000)
    assert np.mean(np.isclose(world.analyse(samples, 16000).f0, 110, rtol=0.15)) > 0.8
