import numpy as np
import pytest

from voicespace.acoustics.mfcc import Bank, band_powers


@pytest.mark.parametrize(("length", "size", "windows"), [(240, 256, 1), (331, 512, 16), (2048, 2048, 37)])
def test_agrees_with_numpy_in_double_precision(length, size, windows):
    rng = np.random.default_rng(0)
    samples, window = rng.normal(size=5000).astype(np.float32), rng.random(length)
    filters = np.vstack([np.eye(size // 2 + 1)[[0, 1, size // 4, -2, -1]], rng.random(size // 2 + 1)])
    starts = np.append(rng.integers(0, 5000 - length, windows - 1), 5000 - length)
    emphasised = samples - 0.9 * np.append(samples[0], samples[:-1]).astype(float)
    pieces = emphasised[starts[:, None] + np.arange(length)] * window
    expected = np.abs(np.fft.rfft(pieces, size)) ** 2 @ filters.T
    np.testing.assert_allclose(
        band_powers(samples, starts, 0.9, Bank.of(window, filters)), expected, 1e-4, 1e-4
    )


def test_a_window_has_the_same_bits_in_any_lane_and_silence_has_no_power():
    samples = np.append(np.zeros(300), np.random.default_rng(0).normal(size=700)).astype(np.float32)
    bank, starts = Bank.of(np.hamming(240), np.eye(129)), np.arange(0, 760, 20)
    power = band_powers(samples, starts, 0.97, bank)
    np.testing.assert_array_equal(band_powers(samples, starts[::-3].copy(), 0.97, bank), power[::-3])
    assert not power[:4].any()
    assert power[4:].all()
