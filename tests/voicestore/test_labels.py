import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from praatio.utilities.textgrid_io import parseTextgridStr

from voicespace.commands.ingest.labels import Aligner
from voicestore.files import locate, read_text, walk
from voicestore.inputs import labels as ctm
from voicestore.inputs import labels as htk
from voicestore.inputs import labels as textgrid
from voicestore.inputs.corpus import take_frame
from voicestore.inputs.corpus.listing import stem
from voicestore.inputs.labels import (
    COLLECTION_SUFFIXES,
    SINGLE_SUFFIXES,
    BadLabels,
    Interval,
    Tiers,
    breath_groups,
    read_collection,
    read_labels,
    textgrid_text,
)
from voicestore.inputs.labels.matching import label_files, match_labels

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
        tiers = read_collection(root / name)[0].tiers if is_collection else read_labels(root / name)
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
    "htk": lambda said: htk.parse_htk("".join(f"{a * 10**7:.0f} {b * 10**7:.0f} {p}\n" for a, b, p in said)),
    "phn": lambda said: htk.parse_htk(
        "".join(f"{a * 8000:.0f} {b * 8000:.0f} {p}\n" for a, b, p in said), 8000
    ),
    "mlf": lambda said: (
        htk.parse_master(
            '#!MLF!#\n"*/x.rec"\n'
            + "".join(f"{a * 10**7:.0f} {b * 10**7:.0f} {p} -3.5\n" for a, b, p in said)
            + ".\n"
        )[0].tiers
    ),
    "festival": lambda said: htk.parse_festival("#\n" + "".join(f"{b:.3f} 125 {p}\n" for _, b, p in said)),
    "ctm": lambda said: ctm.parse_ctm("".join(f"x 1 {a:.3f} {b - a:.3f} {p}\n" for a, b, p in said))[0].tiers,
    "textgrid": lambda said: textgrid.parse_textgrid(textgrid_text({"phones": said}, said[-1][1])),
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


@pytest.mark.parametrize(
    "parse", [htk.parse_htk, htk.parse_master, ctm.parse_ctm, textgrid.parse_textgrid, htk.parse_festival]
)
@given(st.text('01. \n"#a[]-', max_size=40))
def test_nonsense_is_read_or_refused_and_never_crashes(parse, text):
    try:
        assert isinstance(parse("#\n" + text if parse is htk.parse_festival else text), Tiers | list)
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
    takes = take_frame(speaker="abc", path=[f"/audio/{s}/p1.wav" for s in "abc"], name=["p1"] * 3)
    found = match_labels(["/labels/b/p1.lab", "/labels/c_p1.lab", "/labels/p1.lab"], takes, None)
    assert [[source.path for source in own] for own in found] == [
        [],
        ["/labels/b/p1.lab"],
        ["/labels/c_p1.lab"],
    ]


def matched(audio, labels):
    """Each recording is `SPEAKER:PATH`."""
    speakers, paths = zip(*(a.split(":", 1) for a in audio), strict=True)
    takes = take_frame(speaker=speakers, path=paths, name=map(stem, paths))
    return [[source.path for source in own] for own in match_labels(labels, takes, None)]


@pytest.mark.parametrize(
    ("audio", "labels", "expected"),
    [
        # Everyone has labels for every prompt, and audio for only one.
        (
            ["alice:/c/alice/p1.wav", "bob:/c/bob/p2.wav"],
            ["/l/alice/p1.lab", "/l/alice/p2.lab", "/l/bob/p1.lab", "/l/bob/p2.lab"],
            [[0], [3]],
        ),
        (["alice:/c/alice/p1.wav", "bob:/c/bob/p2.wav"], ["/l/alice/p1.lab", "/l/alice/p2.lab"], [[0], []]),
        (["alice:/c/alice/p1.wav", "bob:/c/bob/p2.wav"], ["/l/alice/p1.lab", "/l/carol/p2.lab"], [[0], []]),
        (["alice:/c/alice/p1.wav", "bob:/c/bob/p2.wav"], ["/c/alice/p1.lab", "/c/alice/p2.lab"], [[0], []]),
        (["alice:/c/alice/p1.wav", "bob:/c/bob/p2.wav"], ["/bob/l/p1.lab", "/bob/l/p2.lab"], [[0], [1]]),
        (["Alice:/c/Alice/p1.wav", "bob:/c/bob/p1.wav"], ["/l/ALICE/P1.lab", "/l/bob/p1.lab"], [[0], [1]]),
        # Sessions, one of them numbered as another speaker is.
        (
            ["1:/c/1/2/p.wav", "1:/c/1/3/p.wav", "2:/c/2/5/p.wav"],
            ["/l/1/2/p.lab", "/l/2/5/p.lab"],
            [[0], [], [1]],
        ),
        (["a:/c/x/wav/p.wav", "b:/c/y/wav/p.wav"], ["/c/x/lab/p.lab", "/c/y/lab/p.lab"], [[0], [1]]),
        (["a:C:\\c\\a\\p.wav", "b:C:\\c\\b\\p.wav"], ["C:/c/a/p.lab", "C:/c/b/p.lab"], [[0], [1]]),
    ],
)
def test_nobody_gets_the_labels_of_another(audio, labels, expected):
    assert matched(audio, labels) == [[labels[k] for k in own] for own in expected]


def test_corpora_that_share_an_id_keep_their_own_labels():
    paths = ["/a/s1/p.wav", "/b/s1/p.wav"]
    takes = take_frame(speaker=["a:s1", "b:s1"], path=paths, name="pp", corpus="ab", filed_as=["s1"] * 2)
    found = match_labels(["/l/b/s1/p.lab", "/l/x/s1/p.lab"], takes, None)
    assert [[source.path for source in own] for own in found] == [[], ["/l/b/s1/p.lab"]]


def test_labels_beside_audio_with_a_windows_path_are_found(tmp_path, monkeypatch):
    (tmp_path / "C:/corpus/anna").mkdir(parents=True)
    (tmp_path / "C:/corpus/anna/a1.lab").touch()
    monkeypatch.chdir(tmp_path)
    take = take_frame(path=["C:\\corpus\\anna\\a1.wav"])
    assert label_files(None, [], take) == ["C:/corpus/anna/a1.lab"]


@pytest.mark.parametrize("sides", ["AB", "12", "01"])
def test_each_side_of_a_call_gets_its_own_lines_of_a_ctm(tmp_path, sides):
    soundfile.write(call := tmp_path / "call.wav", np.zeros((80, 2)), 8000)
    soundfile.write(half := tmp_path / "half.wav", np.zeros((80, 2)), 8000)
    soundfile.write(mono := tmp_path / "mono.wav", np.zeros(80), 8000)
    lines = [("call", 0, "AA"), ("call", 1, "IY"), ("half", 1, "K"), ("mono", 1, "T")]
    (tmp_path / "a.ctm").write_text("".join(f"{name} {sides[k]} 0 1 {phone}\n" for name, k, phone in lines))
    places = [(call, 0), (call, 1), (half, 0), (half, 1), (mono, 0)]
    paths, channels = [str(file) for file, _ in places], [k for _, k in places]
    takes = take_frame(speaker=map(str, channels), path=paths, name=map(stem, paths), channel=channels)
    found = match_labels([f"{tmp_path}/a.ctm"], takes, None)
    assert [[s.tiers.phones[0].label for s in own] for own in found] == [["AA"], ["IY"], [], ["K"], ["T"]]


@pytest.mark.parametrize("state", ["s{k}", "{phone}[{k}]"])
def test_the_states_that_hvite_writes_join_into_phones_and_words(state):
    lines, tick = [], 0
    for phone, word in [("sil", "SENT-START"), ("aa", "ODD"), ("d", ""), ("d", "DO")]:
        for k in (2, 3, 4):
            above = f" {phone} -30.2 {word}" if k == 2 else ""
            lines.append(f"{tick} {(tick := tick + 10**7)} {state.format(phone=phone, k=k)} -10.1{above}")
    assert htk.parse_htk("\n".join(lines)) == Tiers(
        [(3, 6, "aa"), (6, 9, "d"), (9, 12, "d")], [(3, 9, "ODD"), (9, 12, "DO")]
    )


def test_sample_textgrids_read_as_praatio_reads_them(data):
    for name in (name for name in SAMPLES if name.startswith("textgrid")):
        ours = read_labels(data / "formats" / name)
        tiers = parseTextgridStr(read_text(locate(data / "formats" / name)) + "\n")["tiers"]
        theirs = {(*map(float, entry[:-1]), entry[-1]) for tier in tiers for entry in tier["entries"]}
        assert {*ours.phones, *ours.words} <= theirs, name


def test_a_textgrid_with_an_exponent_is_read_and_a_cut_one_is_not():
    text = textgrid_text({"phones": [(0.25, 1, "AA"), (1, 3, 'I"Y')]}, 3).replace("0.25", "6.25e-05")
    assert textgrid.parse_textgrid(text).phones == [(6.25e-05, 1, "AA"), (1, 3, 'I"Y')]
    with pytest.raises(BadLabels, match="2 of the 3 intervals"):
        textgrid.parse_textgrid(text[:-6])


def test_silence_is_a_word_only_where_the_text_has_it():
    tiers = textgrid.parse_textgrid(
        textgrid_text({"words": [(0, 1, "in"), (1, 2, "silence"), (2, 3, "then")]}, 3)
    )
    assert breath_groups(tiers, "In silence, | then") == [(0, 2, "1"), (2, 3, "2")]
    assert breath_groups(tiers, "In then |") == [(0, 3, "1")]


def test_a_text_with_the_word_silence_aligns(data):
    samples, _ = soundfile.read(next((data / "arctic").glob("*slt*/wav/arctic_a0005.flac")))
    said = Aligner()(samples, "Will we ever silence it").words
    assert [word.label for word in said] == ["will", "we", "ever", "silence", "it"]
