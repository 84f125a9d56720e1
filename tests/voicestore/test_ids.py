import pytest

from voicestore.errors import InputError
from voicestore.ids import Ids, distinct, one_spelling

SAME = [
    ("S01", "s01"),
    ("Zoë", "Zoe\u0308"),
    ("Ann Lee", " Ann\u00a0 Lee"),
    ("1001", "1001.0"),
    ("ab", "a\x1bb\u200b"),
    ("café", "caf\udce9"),
]


@pytest.mark.parametrize(("name", "other"), SAME)
def test_two_spellings_are_one_id_everywhere(name, other):
    assert Ids([name, "x"])(other) == name
    assert one_spelling([other, name, "x", name]) == [name, name, "x", name]
    with pytest.raises(InputError, match=r"here: .* and .* are the same id") as caught:
        distinct([name, "x", other], "here")
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(("name", "other"), [("007", "7"), ("1.1", "1.10"), ("e", "é"), ("a b", "ab")])
def test_other_spellings_are_other_ids(name, other):
    assert Ids([name])(other) is None
    assert distinct([name, other], "here") == [name, other]


def test_a_bare_id_is_found_if_one_corpus_has_it():
    find = Ids(["a:1", "a:2", "b:2"])
    assert [find(name) for name in ("1", "2", "B:2")] == ["a:1", None, "b:2"]
    assert find.candidates("2") == ["a:2", "b:2"]
