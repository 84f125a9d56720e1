from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicespace.conversion.backends import VoiceFrames
from voicespace.conversion.scores import character_error, compare, concordance

FRAMES = np.random.default_rng(0).normal(size=(200, 25))


def test_planted_errors_are_measured_through_a_change_of_tempo_and_gain():
    f0 = np.where(np.arange(200) < 150, 100.0, 0)
    target = VoiceFrames(FRAMES, f0, np.ones(200, bool))
    wrong = FRAMES + np.r_[5, 0.3, 0.4, np.zeros(22)]
    semitone_up = np.where(np.arange(200) < 130, f0 * 2 ** (1 / 12), 0)
    pause = np.arange(420) >= 400
    slow = VoiceFrames(
        np.resize(wrong.repeat(2, axis=0), (420, 25)), np.resize(semitone_up.repeat(2), 420), ~pause
    )
    assert compare(slow, target)[:3] == pytest.approx((10 / np.log(10) * np.sqrt(2 * 0.25), 100, 10))


def test_a_whisper_without_speech_frames_is_still_scored():
    target = VoiceFrames(FRAMES, np.full(200, 100.0), np.ones(200, bool))
    scores = compare(VoiceFrames(FRAMES, np.zeros(200), np.zeros(200, bool)), target)
    assert np.isnan(scores.f0_rmse)
    assert scores.voicing_error == 100


def test_concordance_falls_with_smoothing_and_with_a_shift_as_lins_formula_says():
    standard = (FRAMES - FRAMES.mean(axis=0)) / FRAMES.std(axis=0)
    assert concordance(standard / 2, standard) == pytest.approx(2 * 0.5 / (1 + 0.25))
    assert concordance(standard + 1, standard) == pytest.approx(2 / 3)
    assert concordance(-standard, standard) == pytest.approx(-1)


@given(st.text("abc", max_size=8), st.text("abc", min_size=1, max_size=8))
def test_character_error_is_the_edit_distance(heard, meant):
    @cache
    def edits(a, b):
        if not a or not b:
            return len(a + b)
        return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))

    assert character_error(heard, meant) == pytest.approx(100 * edits(heard, meant) / len(meant))


def test_case_and_punctuation_do_not_count():
    assert character_error("IT'S ELEVEN O'CLOCK", "It’s eleven,  o'clock.") == 0
    assert np.isnan(character_error("A", "..."))
