import pytest

from voicespace.acoustics.phones import canonical, cardinal_vowels


def test_arpabet_loses_case_and_stress():
    assert canonical(["aa1", "AA0", "iy", "T"]) == ["AA", "AA", "IY", "T"]


def test_sampa_keeps_its_case_and_its_digits():
    assert canonical(["i", "I", "2", "a", "OY"]) == ["i", "I", "2", "a", "OY"]


@pytest.mark.parametrize(
    ("names", "vowels"),
    [
        (["AA", "AE", "IY", "IH", "UW", "UH"], [["AA"], ["IY"], ["UW"]]),
        (["ɑ", "iː", "i", "ɪ", "uː"], [["ɑ"], ["iː", "i"], ["uː"]]),
        (["A:", "a", "i:", "I", "U", "2"], [["a"], ["i:"], []]),
    ],
)
def test_cardinal_vowels_are_known_in_each_alphabet(names, vowels):
    assert list(cardinal_vowels(names).values()) == vowels
