import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicestore.files import locate, walk
from voicestore.inputs.corpus import Utterance
from voicestore.inputs.labels import (
    COLLECTION_SUFFIXES,
    SINGLE_SUFFIXES,
    BadLabels,
    Interval,
    Tiers,
    ctm,
    festival,
    htk,
    read_collection,
    read_labels,
    textgrid,
)
from voicestore.inputs.labels.groups import breath_groups
from voicestore.inputs.labels.matching import match_labels
from voicestore.inputs.labels.writing import textgrid_text

# Phones, words, and the first label with its start.
SAMPLES = {
    "ctm/supervision.ctm": (0, 5, "transcript", 0.1),
    "ctm/supervision_with_scores.ctm": (0, 5, "transcript", 0.1),
    "htk_lab/arctic_a0009_phone.lab": (38, 0, "hh", 0.13),
    "htk_lab/arctic_a0009_state.lab": (38, 0, "hh", 0.13),
    "mlf/french_align_excerpt.mlf": (20, 6, "t", 0.39),
    "textgrid/H.TextGrid": (46, 10, "j", 0.097),
    "textgrid/H_UTF16.TextGrid": (46, 10, "j", 0.097),
    "textgrid/H_short.TextGrid": (46, 10, "j", 0.097),
    "textgrid/bobby_phones.TextGrid": (13, 0, "B", 0.065),
    "textgrid/bobby_words_with_newlines.TextGrid": (0, 4, '"""BOBBY"""\nNoun', 0.065),
    "textgrid/bobby_words_with_newlines_longfile.TextGrid": (0, 4, '"""BOBBY"""\nNoun', 0.065),
    "textgrid/long_format.TextGrid": (88, 27, "R", 1361.8925),
    "textgrid/short_format.TextGrid": (88, 27, "R", 1361.8925),
    "textgrid/mary.TextGrid": (14, 4, "m", 0.315),
    "textgrid/mary_longfile.TextGrid": (14, 4, "m", 0.315),
    "textgrid/mfa_michael.TextGrid": (18, 3, "m", 0),
    "textgrid/utf8.TextGrid": (9, 0, "ʔ", 0.141),
    "xlabel/key.lab": (6, 0, "x", 0),
}
# Their tiers are named for speakers, and hold no phones.
WITHOUT_PHONES = {
    "textgrid/all_tiers_have_the_same_name.TextGrid": "its tiers are Mary, Mary, Mary",
    "textgrid/michaelandsickmichael_short_tg.TextGrid": "its tiers are michael, sickmichael",
}


def test_every_sample_label_file(data):
    root = locate(data / "formats")
    files = [name for name in walk(root) if name.lower().endswith(SINGLE_SUFFIXES + COLLECTION_SUFFIXES)]
    assert set(files) == {*SAMPLES, *WITHOUT_PHONES}
    for name, (phones, words, label, start) in SAMPLES.items():
        is_collection = name.endswith(COLLECTION_SUFFIXES)
        tiers = (
            next(iter(read_collection(root / name).values())) if is_collection else read_labels(root / name)
        )
        first = (tiers.phones or tiers.words)[0]
        assert (len(tiers.phones), len(tiers.words), first.label) == (phones, words, label), name
        assert first.start == pytest.approx(start, abs=1e-3), name
    for name, reason in WITHOUT_PHONES.items():
        with pytest.raises(BadLabels, match=reason):
            read_labels(root / name)


def test_states_join_into_the_phones_of_the_phone_file(data):
    phones, states = (
        locate(data / f"formats/htk_lab/arctic_a0009_{kind}.lab") for kind in ("phone", "state")
    )
    assert read_labels(states) == read_labels(phones)


WRITERS = {
    "htk": lambda said: htk.parse("".join(f"{a * 10**7:.0f} {b * 10**7:.0f} {p}\n" for a, b, p in said)),
    "phn": lambda said: htk.parse("".join(f"{a * 8000:.0f} {b * 8000:.0f} {p}\n" for a, b, p in said), 8000),
    "mlf": lambda said: htk.parse_master(
        '#!MLF!#\n"*/x.rec"\n'
        + "".join(f"{a * 10**7:.0f} {b * 10**7:.0f} {p} -3.5\n" for a, b, p in said)
        + ".\n"
    )["*/x.rec"],
    "festival": lambda said: festival.parse("#\n" + "".join(f"{b:.3f} 125 {p}\n" for _, b, p in said)),
    "ctm": lambda said: ctm.parse("".join(f"x 1 {a:.3f} {b - a:.3f} {p}\n" for a, b, p in said))["x"],
    "textgrid": lambda said: textgrid.parse(textgrid_text({"phones": said}, said[-1][1])),
}


@pytest.mark.parametrize("kind", WRITERS)
@given(
    st.lists(st.tuples(st.integers(1, 900), st.sampled_from(["AA1", "ɑ", "2:", "@", "{", "sil"])), max_size=8)
)
def test_each_format_reads_back_what_was_written(kind, segments):
    durations, names = zip((50, "t"), *segments, strict=True)
    times = (np.cumsum([0, *durations]) / 1000).tolist()
    said = list(zip(times, times[1:], names, strict=False))
    read = WRITERS[kind](said).phones
    assert [(round(a, 3), round(b, 3), p) for a, b, p in read] == [row for row in said if row[2] != "sil"]


@pytest.mark.parametrize("parse", [htk.parse, htk.parse_master, ctm.parse, textgrid.parse, festival.parse])
@given(st.text('01. \n"#a[]-', max_size=40))
def test_nonsense_is_read_or_refused_and_never_crashes(parse, text):
    try:
        assert isinstance(parse("#\n" + text if parse is festival.parse else text), Tiers | dict)
    except BadLabels as error:
        assert str(error)  # noqa: PT017


@pytest.mark.parametrize("text", ["she had your dark suit", "12 34 Main Street is near"])
def test_a_lab_file_of_words_is_a_transcript(tmp_path, text):
    (tmp_path / "a.lab").write_text(text + "\n")
    assert read_labels(locate(tmp_path / "a.lab")) == Tiers(transcript=text)


def test_breath_groups_from_bars_leave_out_one_that_was_misread():
    words = [Interval(k, k + 1, word) for k, word in enumerate(["Well", "she", "uh", "left", "at", "noon"])]
    assert breath_groups(Tiers(words=words), "Well, | she left | at noon.") == [(0, 1, "1"), (4, 6, "3")]


def test_labels_with_a_shared_name_go_to_the_speaker_whose_folder_holds_them():
    takes = [Utterance(speaker, f"/audio/{speaker}/p1.wav", "p1") for speaker in "abc"]
    found = match_labels(["/labels/b/p1.lab", "/labels/c_p1.lab", "/labels/p1.lab"], takes, None)
    assert [[source.path for source in own] for own in found] == [
        [],
        ["/labels/b/p1.lab"],
        ["/labels/c_p1.lab"],
    ]
