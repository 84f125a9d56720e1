"""Deliveries as vendors send them: zip files, a folder for each week, and further takes."""

import io
import re
import zipfile

import pytest

from tests.voicestore.test_layouts import VOTES, make, read_corpus, said
from tests.voicestore.test_listing import turn
from voicestore import archives
from voicestore.errors import InputError
from voicestore.files import content_hash, locate, read_bytes, stamps
from voicestore.inputs.corpus import read_corpora

PROMPTS = "prompt\ttext\np1\tOne.\np2\tTwo.\n"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def packed(files):
    """The files at the top, where all that lie under a name that ends in `.zip` have become that zip file."""
    top = {}
    for name, data in files.items():
        archive, is_inside, member = name.partition(".zip/")
        if is_inside:
            top.setdefault(archive + ".zip", {})[member] = data
        else:
            top[name] = data.encode() if isinstance(data, str) else data
    return {name: zipped(packed(data)) if isinstance(data, dict) else data for name, data in top.items()}


def deliver(root, *names, **files):
    """Write the named files, each with its own name as its content, and the files with given contents."""
    for name, data in packed({name: name for name in names} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return locate(root)


@pytest.mark.parametrize(
    "places",
    [
        ("ann/", "sent.zip/bo/"),
        ("ann.zip/", "bo (1).zip/"),
        ("ann.zip/ann/", "bo.zip/wavs/"),
        ("audio/ann/", "sent.zip/Studio North/audio/bo/"),
        ("week1/ann/", "Week 10 final/bo/"),
        ("2027-01-04/ann/ann_", "2027-01-11/bo.zip/bo_"),
        ("North_2027-01-04/ann/", "bo_week2.zip/"),
        ("ann/week1/", "bo/retakes.zip/"),
        ("all.zip/top/ann.zip/", "all.zip/top/bo.zip/bo/"),
        ("ann/", "sent.zip/./top\\bo\\"),
        ("ann/", "sent.zip/../../bo/"),
    ],
)
def test_speakers_are_found_however_a_delivery_is_wrapped(tmp_path, places):
    litter = ["junk.zip/__MACOSX/ann/._p1.wav", "junk.zip/.DS_Store", "junk.zip/ann/"]
    root = deliver(
        tmp_path, *litter, *(f"{place}{prompt}.wav" for place in places for prompt in ("p1", "p2"))
    )
    corpus = read_corpus(root)
    assert said(corpus) == [(speaker, prompt, "") for speaker in ("ann", "bo") for prompt in ("p1", "p2")]
    assert read_bytes(corpus.takes.path[3]) == f"{places[1]}p2.wav".encode()
    assert corpus.notices == []


@pytest.mark.parametrize(
    "ids", [["2027-01-04_10-15", "2027-01-04_10-40"], ["ann", "bo_2027-01-04", "cy_week2"]]
)
def test_a_speakers_folder_may_hold_a_date(tmp_path, ids):
    assert read_corpus(make(tmp_path, *(f"all/{name}/wavs/p1.wav" for name in ids))).speakers == ids


def test_another_kind_of_archive_is_named(tmp_path):
    (notice,) = read_corpus(make(tmp_path, "ann/p1.wav", "week2.tar.gz")).notices
    assert notice == "1 file is skipped as packed in a format other than zip: week2.tar.gz."


def test_equal_ids_of_two_sites_are_not_joined(tmp_path):
    names = [f"{site}/week1.zip/{speaker}/p1.wav" for site in ("north", "south") for speaker in ("s1", "s2")]
    with pytest.raises(InputError, match="either level could be the speaker"):
        read_corpus(deliver(tmp_path, *names))


def test_a_zip_file_is_a_corpus_with_its_listing_and_tables(tmp_path):
    files = {
        "manifest.csv": "path,speaker,prompt\nwavs/Zoë.wav,zoe,p1\n",
        "wavs/Zoe\u0308.wav": "sound",
        "prompts.tsv": PROMPTS,
        "speakers.csv": "id,age\nzoe,30\n",
    }
    data = zipped({f"top/{name}": text for name, text in files.items()})
    # As macOS does, leave out the flag that says that the names are UTF-8.
    (tmp_path / "c.zip").write_bytes(data.replace(b"\x14\x00\x00\x08\x08\x00", b"\x14\x00\x00\x00\x08\x00"))
    for given in ("", "c.zip", "c.zip/top", "c.zip/top/manifest.csv"):
        corpus = read_corpus(locate(tmp_path / given))
        assert (said(corpus), corpus.attributes) == ([("zoe", "p1", "One.")], {"age": {"zoe": "30"}})
        assert read_bytes(corpus.takes.path[0]) == b"sound"


def test_a_member_has_the_hash_of_its_unpacked_file_and_a_signature_of_its_own(tmp_path):
    root = deliver(tmp_path, **{"a.wav": "one", "z.zip/a.wav": "one", "z.zip/b.wav": "two"})
    members = [f"{root}/z.zip/{name}.wav" for name in "abc"]
    assert content_hash(members[0]) == content_hash(f"{root}/a.wav") != content_hash(members[1])
    before = stamps(members)
    deliver(tmp_path, **{"z.zip/a.wav": "one", "z.zip/b.wav": "TWO", "z.zip/c.wav": ""})
    assert [then == now for then, now in zip(before, stamps(members), strict=True)] == [True, False, False]


def test_a_folder_may_be_named_as_a_zip_file(tmp_path):
    assert read_corpus(make(tmp_path / "c.zip", "ann/p1.wav", "bo/p1.wav")).speakers == ["ann", "bo"]


GOOD = zipped({"bo/p1.wav": "sound"})


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (GOOD[:-30], "truncated"),
        (b"", "truncated"),
        (GOOD.replace(b"\x14\x00\x00\x00\x08\x00", b"\x14\x00\x01\x00\x08\x00"), "unreadable.*encrypted"),
        (zipped({"bo/p1.wav": "sound"}, zipfile.ZIP_BZIP2), "unreadable.*Deflate"),
        (zipped({"bo/p1.wav": bytes(2**20)}), "over the limit.*1,048,576 bytes"),
    ],
    ids=["truncated", "empty", "encrypted", "bzip2", "too large"],
)
def test_a_zip_file_that_cannot_be_read_is_named(tmp_path, monkeypatch, data, reason):
    monkeypatch.setattr(archives, "ALLOWANCE_BYTES", 1000)
    root = deliver(tmp_path, **{"week2.zip": data})
    for given in (root, root / "week2.zip"):
        with pytest.raises(InputError, match=f"week2.zip.* {reason}"):
            read_corpus(given)
    corpus = read_corpus(deliver(tmp_path, "ann/p1.wav"))
    assert (corpus.speakers, list(corpus.left_out.path)) == (["ann"], [f"{root}/week2.zip"])
    assert re.match(f"week2.zip is left out as {reason}", *corpus.notices)
    assert read_corpus(root, ignore=["week2.zip"]).notices == []


def test_files_that_came_twice_are_used_once(tmp_path):
    first = {"ann/p1.wav": "a1", "ann/p2.wav": "a2", "bo/p1.wav": "b1", "cy/p1.wav": "b1"}
    places = {"sent.zip/North A/": first, "sent (1).zip/North A/": first | {"ann/p2.wav": "A2"}}
    root = deliver(
        tmp_path, **{top + name: data for top, own in places.items() for name, data in own.items()}
    )

    def paths():
        return [path.removeprefix(f"{root}/") for path in read_corpus(root).takes.path]

    mended = "sent (1).zip/North A/ann/p2.wav"
    assert paths() == [mended, *(f"sent.zip/North A/{name}" for name in first)]
    deliver(tmp_path / "North A", **first)
    assert sorted(paths()) == [*(f"North A/{name}" for name in first), mended]


def test_a_damaged_member_does_not_hide_its_good_copy(tmp_path):
    good = zipped({"ann/p1.wav": "sound"}, zipfile.ZIP_STORED)
    root = deliver(tmp_path, **{"week1.zip": good.replace(b"sound", b"noise"), "week2.zip": good})
    damaged, mended = read_corpus(root).takes.path
    assert read_bytes(mended) == b"sound"
    with pytest.raises(InputError, match="damaged in its zip file"):
        read_bytes(damaged)


def test_the_speaker_tables_of_all_weeks_are_joined(tmp_path):
    tables = {
        "week9/speakers.csv": "id,age\nann,30\nbo,40\ndee,50\nTotal,120\n",
        "week10.zip/top/speakers.csv": "Speaker;Age;sex\nBO;41;M\neve;20;F\nhal;9;M\n",
        "speakers_week11.tsv": "id\tsex\nann\tF\nflo\tF\n",
        "speakers_old.csv": "id,age\nann,99\n",
    }
    takes = ["week9/ann/p1.wav", "week9/bo/p1.wav", "week10.zip/top/Bo/p2.wav", "week9/cy/p1.wav"]
    corpus = read_corpus(deliver(tmp_path, *takes, "week9/hal/p1.wav", **tables), ignore=["hal"])
    ann, bo, _ = sorted(corpus.speakers, key=str.lower)
    assert corpus.attributes == {"Age": {ann: "30", bo: "41"}, "sex": {bo: "M", ann: "F"}}
    assert corpus.absent == {"dee", "eve", "flo"}
    changed, unlisted = corpus.notices
    assert f"earlier table says of {bo} Age" in changed
    assert "has no row for cy;" in unlisted


def test_each_week_has_its_own_texts(tmp_path):
    tables = {"week1/prompts.tsv": PROMPTS, "week2.zip/prompts.tsv": "prompt\ttext\np1\tUno.\n"}
    root = deliver(tmp_path, "week1/ann/p1.wav", "week2.zip/bo/p1.wav", "week2.zip/bo/p2.wav", **tables)
    assert list(read_corpus(root).takes.text) == ["One.", "Uno.", "Two."]


def test_weeks_that_are_given_as_corpora_share_their_people(tmp_path):
    root = deliver(tmp_path, "week1.zip/ann/p1.wav", "week2.zip/ann/p2.wav")
    corpus = read_corpora([root / "week1.zip", root / "week2.zip"])
    assert corpus.attributes["same_person"] == {"week1:ann": "ann", "week2:ann": "ann"}


@pytest.mark.parametrize("has_table", [False, True])
def test_further_takes_have_their_prompt(tmp_path, has_table):
    further = [
        "p1_v2",
        "p1-take2",
        "P1 Take 3",
        "p1 (1)",
        "p1_retake",
        "ann_p1_v3",
        "p1_ann_v4",
        "p1_v2_final",
    ]
    others = ["p2_v2", "p3_v2", "p1_part2"]
    names = [f"ann/{name}.wav" for name in ["p1", "p1_2", "p2", *further, *others]] + ["retakes/ann_p1.wav"]
    texts = {"prompts.tsv": PROMPTS + "p2_v2\tToo.\n"} if has_table else {"ann/p2_v2.txt": "Too."}
    texts |= {"ann/p1.txt": "One.", "ann/p2.txt": "Two."}
    takes = read_corpus(deliver(tmp_path, *names, **texts)).takes.set_index("name")
    assert set(takes.prompt[[*further, "ann_p1"]]) == {"p1"}
    assert set(takes.text[further]) == {"One."}
    assert list(takes.prompt[others]) == others
    assert takes.prompt["p1_2"] == ("p1" if has_table else "p1_2")


@pytest.mark.parametrize(
    "form",
    [
        "{site}/{speaker}/{speaker}_{prompt}",
        "{site}.zip/{speaker}/x/{prompt}-{speaker}",
        "{speaker}_{prompt}_NEU_XX",
        "{prompt}-{speaker}",
        "week1.zip/rec_{speaker}_{prompt}",
    ],
)
def test_every_offered_pattern_works_and_one_finds_the_speakers(tmp_path, form):
    sites = {"ann": "north", "bo": "north", "cy": "south", "dee": "south"}
    form = form.replace("{site}.zip", "{site}/a.zip") + ".wav"
    names = [form.format(site=sites[who], speaker=who, prompt=p) for who in sites for p in ("p1", "p2")]
    root = deliver(tmp_path, *names, **{"prompts.tsv": PROMPTS})
    with pytest.raises(InputError) as refusal:
        read_corpus(root)
    read = [read_corpus(root, pattern=text) for text in re.findall("--pattern '(.+?)'", str(refusal.value))]
    assert all(corpus.takes.text.ne("").all() for corpus in read)
    assert list(sites) in [corpus.speakers for corpus in read]


@pytest.mark.parametrize(
    ("audio", "file", "name", "speaker"),
    [
        ("call 2", "all", "call 2", "call 2/Ann Lee"),
        ("call 2", "all", "call_2", "call_2/Ann Lee"),
        ("talk", "talk", "waveform", "talk/Ann Lee"),
        ("m1.Mix-Headset", "m1", "m1", "m1/Ann Lee"),
        ("talk", "all", "talk.wav", "talk.wav/Ann Lee"),
    ],
)
def test_rttm_names_its_recording_as_diarisers_do(tmp_path, audio, file, name, speaker):
    root = make(tmp_path, f"{audio}.wav", "other.wav", **{f"{file}.rttm": turn(name, 1, 2, "Ann Lee")})
    (take,) = read_corpus(root).takes.itertuples()
    assert (take.speaker, take.path, take.start, take.end) == (speaker, f"{root}/{audio}.wav", 1, 3)


def test_rttm_recordings_of_one_name_have_their_own_speakers_and_overlaps(tmp_path):
    turns = {
        "mon": [(0, 10, "A"), (2, 1, "B"), (9.5, 2, "B"), (11.5, 1, "A")],
        "tue": [(0, 3, "A"), (3, 1, "B")],
    }
    for day, own in turns.items():
        make(tmp_path / day, "audio/call.wav", **{"rttm/call.rttm": "".join(turn("call", *t) for t in own)})
    takes = read_corpus(locate(tmp_path)).takes
    assert list(takes.speaker) == [
        f"{day}/audio/call/{who}" for day in turns for who in "AABB"[:: 4 // len(turns[day])]
    ]
    assert list(takes.overlap) == [1.5, 0, 1, 0.5, 0, 0]
    assert all(take.path.startswith(f"{tmp_path}/{take.speaker[:3]}") for take in takes.itertuples())


def test_a_stray_tab_in_common_voice_shifts_no_column(tmp_path):
    rows = [f"s{k}\t{k}.mp3\tGo on.\t2\t0\tteens\tmale\t\n" for k in range(3)]
    root = make(tmp_path, **{"validated.tsv": VOTES + "".join(rows).replace("Go on", "Go\ton", 1)})
    corpus = read_corpus(root)
    assert (set(corpus.takes.text), set(corpus.takes.age)) == ({"Go on."}, {"teens"})
    make(tmp_path, **{"validated.tsv": VOTES + "".join(rows).replace("teens", "\tteens", 1)})
    with pytest.raises(InputError, match="line 2: 9 cells under a header of 8"):
        read_corpus(root)
