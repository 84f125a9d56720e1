import numpy as np
import pytest
import scipy.fft
import scipy.signal
import soundfile

from voicespace.acoustics import speech
from voicespace.acoustics.mfcc import cepstra, mel_power
from voicespace.acoustics.normalising import band_limit, normalise, normalise_on_16k_bands
from voicespace.acoustics.speech import detect_speech


def smooth_cepstra(rng):
    return rng.normal(size=(300, 14)).astype(np.float32), rng.random(300) < 0.7


@pytest.mark.parametrize("rate", [4000, 8000, 16_000, 48_000])
def test_a_fixed_filter_and_each_utterances_gain_change_nothing(rate):
    rng, lengths = np.random.default_rng(0), np.array([100, 120, 80])
    frames, is_speech = smooth_cepstra(rng)
    other = frames + rng.normal(0, 3, 14).astype(np.float32)
    other[:, 0] += np.repeat([5, -20, 9], lengths)
    found = normalise(frames, is_speech, lengths, rate)
    np.testing.assert_allclose(normalise(other, is_speech, lengths, rate), found, atol=1e-3)
    assert 0.9 < np.square(found[is_speech]).mean() < 1.1


def test_narrowed_frames_are_the_cepstra_of_the_low_bands():
    frames, is_speech = smooth_cepstra(np.random.default_rng(1))
    bands = scipy.fft.idct(frames, n=26, norm="ortho")
    expected = scipy.fft.dct(bands[:, :19], norm="ortho")[:, 1:11]
    expected -= expected[is_speech].mean(axis=0)
    np.testing.assert_allclose(band_limit(frames, is_speech, 16_000), expected, atol=1e-4)


def test_losing_the_treble_moves_normalised_frames_less_than_plain_ones(data):
    samples, rate = soundfile.read(data / "crema-d/audio/1001_DFA_NEU_XX.flac")
    power = mel_power(samples, rate)
    is_speech, dull = detect_speech(power).mask, power.copy()
    dull[:, 21:] = power[:, 21:].min()
    plain = [(each := cepstra(p)[is_speech, 1:]) - each.mean(axis=0) for p in (power, dull)]
    robust = [normalise(cepstra(p), is_speech, np.array([len(p)]), rate)[is_speech] for p in (power, dull)]
    assert (
        np.std(robust[0] - robust[1]) / robust[0].std() < 0.6 * np.std(plain[0] - plain[1]) / plain[0].std()
    )


def test_telephone_speech_has_like_frames_at_either_rate(data):
    narrow, _ = soundfile.read(data / "accents/dutch1/stella.opus")
    powers = {
        8000: mel_power(narrow, 8000),
        16_000: mel_power(scipy.signal.resample_poly(narrow, 2, 1), 16_000),
    }
    is_speech = detect_speech(powers[8000]).mask
    low, high = (
        normalise_on_16k_bands(cepstra(p), is_speech, np.array([len(p)]), rate) for rate, p in powers.items()
    )
    assert np.corrcoef(low.ravel(), high.ravel())[0, 1] > 0.95


def test_a_loud_beep_does_not_make_a_sentence_look_steady(data):
    samples, rate = soundfile.read(data / "crema-d/audio/1001_DFA_NEU_XX.flac")
    samples[16_000:19_000] += 30 * samples.std() * np.sin(np.arange(3000))
    power = mel_power(samples, rate)
    measures = speech.measure(power, detect_speech(power).mask)
    assert measures.change > 0.15
    assert measures.breadth > 0.15
