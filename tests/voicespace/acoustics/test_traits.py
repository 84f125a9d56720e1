import numpy as np
import pytest
import soundfile
import soxr

from tests.oracles.traits import praat, snr_error
from voicespace.acoustics import traits
from voicespace.data.corpus import measure_names


def vowels(rate, f0, syllables=12, pause=0.0):
    """Four syllables a second, each a burst of harmonics, between silences and with one pause."""
    t = np.arange(syllables * rate // 4) / rate
    sound = sum(np.sin(2 * np.pi * k * f0 * t) / k for k in range(1, int(3000 / f0)))
    first, second = np.split(0.1 * sound * (0.6 - 0.4 * np.cos(8 * np.pi * t)), 2)
    whole = np.concatenate([np.zeros(rate // 2), first, np.zeros(int(pause * rate)), second, np.zeros(rate)])
    return whole + np.random.default_rng(0).normal(0, 1e-5, len(whole)), np.append(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [8000, 16000, 22050])
@pytest.mark.parametrize("f0", [80, 210, 440])
def test_planted_traits_are_found(rate, f0):
    samples, speech = vowels(rate, f0, pause=1)
    signal = traits.Signal(samples, rate)
    assert traits.pitch(signal) == pytest.approx(f0, rel=0.01)
    assert traits.pitch_range(signal) < 0.5
    assert traits.rate(signal) == pytest.approx(12 / 4, rel=0.03)
    assert traits.pause_share(signal) == pytest.approx(1 / 4, abs=0.02)
    assert traits.level(signal) == pytest.approx(10 * np.log10(speech.var()), abs=0.7)


def test_a_glide_of_an_octave_has_four_fifths_of_it_as_its_range():
    phase = 2 * np.pi * np.cumsum(120 * 2 ** np.linspace(0, 1, 32000)) / 16000
    samples = np.pad(0.1 * (np.sin(phase) + np.sin(2 * phase)), 8000)
    noisy = samples + np.random.default_rng(0).normal(0, 1e-4, len(samples))
    assert traits.pitch_range(traits.Signal(noisy, 16000)) == pytest.approx(9.6, abs=0.4)


@pytest.mark.parametrize("length", [240, 400, 8000])
def test_noise_and_silence_have_no_traits(length):
    for samples in (np.zeros(length), np.random.default_rng(0).normal(0, 0.1, length)):
        values = {name: getattr(traits, name)(traits.Signal(samples, 8000)) for name in measure_names()}
        assert values.pop("snr") == 0
        assert np.isnan(list(values.values())).all()


def test_telephone_speech_has_its_bandwidth_at_any_rate(data):
    samples, rate = soundfile.read(data / "vcc2016/SM1/100001.flac")
    narrow = soxr.resample(soxr.resample(samples, rate, 8000), 8000, rate)
    assert traits.bandwidth(traits.Signal(samples, rate)) > 6500
    assert 3400 < traits.bandwidth(traits.Signal(narrow, rate)) <= 4000


@pytest.mark.parametrize("snr", [5, 15, 30])
def test_the_snr_of_real_speech_in_white_noise(data, snr):
    files = [file for own in ("SM1", "TM1") for file in sorted((data / "vcc2016" / own).iterdir())[:10]]
    errors = np.array([snr_error(file, snr, seed) for seed, file in enumerate(files)])
    assert abs(np.median(errors)) < 1
    assert np.mean(np.abs(errors) < 2) >= 0.9


@pytest.mark.slow
def test_pitch_agrees_with_praat_for_children_and_adults(data):
    for folder in sorted((data / "learners/audio").iterdir())[1::21]:
        files = sorted(folder.iterdir())[:8]
        ours = np.median([traits.pitch(traits.Signal(*soundfile.read(file))) for file in files])
        assert ours == pytest.approx(np.median([np.median(praat(file)[0]) for file in files]), rel=0.03)
