import numpy as np
import pysptk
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
