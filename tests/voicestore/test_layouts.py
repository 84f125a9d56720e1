"""A miniature of each layout, with its names and tables as the corpus or the tool documents them."""

import json
import math

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from voicestore.errors import InputError
from voicestore.files import locate
from voicestore.inputs import audio
from voicestore.inputs.corpus import Listing, folders, read_corpora, reading, take_frame
from voicestore.inputs.corpus.source import filter_names

SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, 8000 * 10)


def read_corpus(path, **options):
    return read_corpora([path], **options)


def make(root, *names, **texts):
    """Empty files, and files by their names with their texts."""
    for name, text in {**dict.fromkeys(names, ""), **texts}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return locate(root)


def said(corpus):
    return [(u.speaker, u.prompt, u.text) for u in corpus.takes.itertuples()]


def placed(corpus):
    return [
        (u.speaker, None if u.channel < 0 else u.channel, u.start, None if math.isnan(u.end) else u.end)
        for u in corpus.takes.itertuples()
    ]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_librispeech_whole_or_one_subset(tmp_path):
    root = make(
        tmp_path,
        "dev-clean/84/121123/84-121123-0000.flac",
        "test-clean/60/7/60-7-0001.flac",
        **{
            "dev-clean/84/121123/84-121123.trans.txt": "84-121123-0000 GO DO YOU HEAR\n84-121123-0001 BUT\n",
            "test-clean/60/7/60-7.trans.txt": "60-7-0001 AT THIS MOMENT\n",
            "SPEAKERS.TXT": "; reader_id: the ID of the reader\n;\n"
            ";ID  |SEX| SUBSET           |MINUTES| NAME\n"
            "60   | M | test-clean       | 20.18 | |CBW|Simon\n"
            "84   | F | dev-clean        | 8.02  | Chris N\n",
        },
    )
    corpus = read_corpus(root)
    assert said(corpus) == [
        ("60", "at this moment", "AT THIS MOMENT"),
        ("84", "go do you hear", "GO DO YOU HEAR"),
    ]
    assert (corpus.layout, corpus.attributes["NAME"]) == (
        "LibriSpeech",
        {"60": "|CBW|Simon", "84": "Chris N"},
    )
    assert (len(corpus.listings), corpus.notices) == (3, [])
    assert read_corpus(root / "dev-clean").attributes["SEX"] == {"84": "F"}


def test_libritts(tmp_path):
    root = make(
        tmp_path,
        "dev-clean/14/208/14_208_000001_000000.wav",
        "dev-clean/16/9/16_9_000001_000002.wav",
        **{
            "dev-clean/14/208/14_208.trans.tsv": '14_208_000001_000000\t"Mr. X"\t"mister X"\n',
            "dev-clean/16/9/16_9_000001_000002.normalized.txt": "Chapter one.",
            "speakers.tsv": "READER\tGENDER\tSUBSET NAME\n14\tF\tdev-clean\tKris L\n16\tM\tdev-clean\tAl\n",
        },
    )
    corpus = read_corpus(root)
    assert said(corpus) == [("14", "mister x", '"mister X"'), ("16", "chapter one", "Chapter one.")]
    assert corpus.attributes["NAME"] == {"14": "Kris L", "16": "Al"}


def test_multilingual_librispeech(tmp_path):
    root = make(tmp_path, "dev/audio/7/8/7_8_000000.opus", **{"dev/transcripts.txt": "7_8_000000\tle soir\n"})
    assert said(read_corpus(root)) == [("7", "le soir", "le soir")]


@pytest.mark.parametrize(
    ("folder", "endings", "letter"),
    [("wav48_silence_trimmed", ["_mic1.flac", "_mic2.flac"], "p"), ("wav48", [".wav"], "")],
)
def test_vctk_has_each_take_once_and_prompts_by_their_texts(tmp_path, folder, endings, letter):
    texts = {"p225_001": "Call Stella.", "p225_100": "One.", "p226_001": "Call Stella.", "p226_100": "Two."}
    root = make(
        tmp_path,
        *(f"{folder}/{name[:4]}/{name}{ending}" for name in [*texts, "p315_100"] for ending in endings),
        **{f"txt/{name[:4]}/{name}.txt": f"{text}\n" for name, text in texts.items()},
        **{
            "speaker-info.txt": "ID  AGE  GENDER  ACCENTS  REGION COMMENTS \n"
            f"{letter}225  23  F    English    "
            f"Southern  England\n{letter}226  22  M    French   (mic2 files unavailable)\n"
        },
    )
    corpus = read_corpus(root)
    assert [u.prompt for u in corpus.takes.itertuples()] == ["call stella", "one", "call stella", "two", ""]
    assert all(u.path.endswith(endings[0]) for u in corpus.takes.itertuples())
    assert sum(map(len, corpus.skipped.values())) == 5 * (len(endings) - 1)
    assert corpus.attributes["REGION"] == {"p225": "Southern England", "p226": ""}
    assert said(read_corpus(root / folder)) == said(corpus)
    if len(endings) > 1:
        assert [
            u.path[-10:] for u in read_corpus(root, ignore=["*_mic1.flac"]).takes.itertuples()
        ] == 5 * endings[1:]


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit(tmp_path, case):
    files = {
        "TRAIN/DR1/FCJF0/SA1.WAV": "",
        "TRAIN/DR1/FCJF0/SA1.WAV.wav": "",
        "TRAIN/DR1/FCJF0/SA1.TXT": "0 46797 She had your dark suit.\n",
        "TEST/DR2/MABW0/SX134.WAV": "",
        "DOC/SPKRINFO.TXT": ";ID - Speaker initials\n;\n"
        ";ID  Sex DR Use  RecDate    BirthDate  Ht    Race Edu\n"
        "CJF0  F  1  TRN  01/08/86  04/20/57  5'7\"   WHT  BS\n"
        "ABW0  M  2  TST  01/20/86  03/01/61  6'0\"   WHT  HS\n",
    }
    corpus = read_corpus(make(tmp_path, **{case(name): text for name, text in files.items()}))
    woman, man = case("FCJF0"), case("MABW0")
    assert said(corpus) == [(woman, case("SA1"), "She had your dark suit."), (man, case("SX134"), "")]
    assert corpus.attributes["Sex"] == {woman: "F", man: "M"}
    assert corpus.attributes["Ht"] == {woman: "5'7\"", man: "6'0\""}


def test_voxceleb_shares_no_prompts(tmp_path):
    root = make(
        tmp_path,
        "wav/id10001/1zcIwhmdeo4/00001.wav",
        "wav/id10001/7gWzIy6yIIk/00001.wav",
        "dev/aac/id00012/21Uxsk56VDQ/00001.m4a",
        **{
            "vox1_meta.csv": "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet\n"
            "id10001\tA\tm\tIreland\tdev\n",
            "vox2_meta.csv": "VoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set \r\nid00012 ,n000012 ,f ,dev \r\n",
            "veri_test.txt": "1 id10001/1zcIwhmdeo4/00001.wav id10001/7gWzIy6yIIk/00001.wav\n",
        },
    )
    corpus = read_corpus(root)
    assert said(corpus) == [("id00012", "", ""), ("id10001", "", ""), ("id10001", "", "")]
    assert corpus.attributes["Gender"] == {"id10001": "m", "id00012": "f"}
    assert read_corpus(root / "wav").attributes["Gender"] == {"id10001": "m"}


def test_speech_commands_has_no_phantom_speakers(tmp_path):
    root = make(
        tmp_path,
        "yes/0a7c2a8d_nohash_0.wav",
        "_unknown_/backward_0c540988_nohash_0.wav.wav",
        "_silence_/1024.wav",
        "_silence_/deadbeef_nohash_0.wav",
        "_background_noise_/pink_noise.wav",
        **{"testing_list.txt": "yes/0a7c2a8d_nohash_0.wav\n"},
    )
    corpus = read_corpus(root)
    assert said(corpus) == [("0a7c2a8d", "yes", "yes"), ("0c540988", "backward", "backward")]
    assert (sum(map(len, corpus.skipped.values())), list(corpus.left_out.path)) == (3, [])


def test_the_published_samples(data):
    commands, arctic = (read_corpus(locate(data / name)) for name in ("speech-commands", "arctic"))
    assert (len(commands.speakers), len(commands.takes), commands.notices) == (118, 1948, [])
    assert len({u.prompt for u in commands.takes.itertuples()}) == 10
    assert (arctic.speakers, said(arctic)[0][1]) == (["bdl", "jmk", "slt"], "arctic_a0001")
    assert arctic.takes.text[0].startswith("Author of the danger trail")


VOTES = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccent\n"
ROW = 'ab\t{}\t"Go," he said.\t2\t0\tteens\tmale\t\n'


@pytest.mark.parametrize(
    ("clips", "tables"),
    [
        ("clips", {"validated.tsv": VOTES + ROW.format("x"), "train.tsv": VOTES + ROW.format("x")}),
        ("clips", {"validated.tsv": VOTES, "other.tsv": VOTES + ROW.format("x.mp3")}),
        ("clips", {"train.tsv": VOTES + ROW.format("x.mp3"), "test.tsv": VOTES}),
        (
            "clips",
            {
                "validated.tsv": "client_id\tpath\tsentence_id\tsentence\tsentence_domain\tup_votes"
                "\tdown_votes\t"
                "age\tgender\taccents\tvariant\tlocale\tsegment\n"
                'ab\tx.mp3\t1f\t"Go," he said.\t\t2\t0\tteens\tmale'
                "\t\t\ten\t\n",
                "clip_durations.tsv": "clip\tduration[ms]\nx.mp3\t5000\n",
            },
        ),
        (
            "audios",
            {
                "ss-corpus-en.tsv": "client_id\taudio_id\taudio_file\tduration_ms\tprompt_id\tprompt"
                "\ttranscription"
                "\tvotes\tage\tgender\n"
                'ab\t1\tx.mp3\t5000\t7\tWhat did he say?\t"Go," he said.\t1\tteens\tmale\n'
            },
        ),
    ],
)
def test_common_voice_by_language_or_whole(tmp_path, clips, tables):
    for language in ("en", "cy"):
        make(tmp_path / language, f"{clips}/x.mp3", **tables)
    one, both = read_corpus(locate(tmp_path / "en")), read_corpus(locate(tmp_path))
    assert 2 * said(one) == said(both) == 2 * [("ab", "go he said", '"Go," he said.')]
    assert [u.path for u in both.takes.itertuples()] == [
        f"{tmp_path}/{code}/{clips}/x.mp3" for code in ("cy", "en")
    ]
    assert (both.layout, both.attributes["age"], both.notices) == ("Common Voice", {"ab": "teens"}, [])
    assert set(both.attributes) <= {"age", "gender", "locale"}


def test_a_hugging_face_audiofolder(tmp_path):
    root = make(
        tmp_path,
        "train/1.wav",
        "train/2.wav",
        "test/1.wav",
        **{
            "train/metadata.csv": "file_name,transcription,speaker_id,sex,mood\n1.wav,Hi,7,F,a\n"
            "2.wav,Ho,7,F,b\n",
            "test/metadata.jsonl": lines({"file_name": "1.wav", "transcription": "Hi!", "speaker_id": 8}),
        },
    )
    corpus = read_corpus(root)
    assert said(corpus) == [("7", "hi", "Hi"), ("7", "ho", "Ho"), ("8", "hi", "Hi!")]
    assert corpus.attributes == {"sex": {"7": "F"}, "subset": {"7": "train", "8": "test"}}


def test_parquet_with_the_audio_inside(tmp_path):
    sounds = [SOUND[800 * k :][:800] for k in range(5)]
    table = pyarrow.table(
        {
            "audio": [
                {"bytes": audio.encode(x, 8000, "FLAC"), "path": f"u{k}.flac"} for k, x in enumerate(sounds)
            ],
            "speaker_id": [0, 1, 0, 1, 0],
            "text": list("abcde"),
        }
    )
    features = {"info": {"features": {"speaker_id": {"names": ["ann", "bo"], "_type": "ClassLabel"}}}}
    table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    (tmp_path / "data").mkdir()
    pyarrow.parquet.write_table(table, tmp_path / "data/train-00000-of-00001.parquet", row_group_size=2)
    utterances = list(read_corpus(locate(tmp_path)).takes.itertuples())
    assert [u.speaker + u.name + u.text for u in utterances] == [
        "annu0a",
        "annu2c",
        "annu4e",
        "bou1b",
        "bou3d",
    ]
    assert audio.file_of(utterances[1].path) == (f"{tmp_path}/data/train-00000-of-00001.parquet", "audio[2]")
    found = dict(audio.read_channels([audio.Clip(u.path) for u in utterances], 8000))
    for k, u in enumerate(utterances):
        np.testing.assert_allclose(found[k][0].samples, sounds[int(u.name[1])], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "wavs/1.wav|a|Well, it was.\nwavs/2.wav|b|No | yes.\n"),
        ("saved.csv", '"1.wav"|"a"|"Well, it was."|\n||\n"2.wav"|"b"|"No yes."|\n'),
        ("train.txt", "1.wav|Well, it was.|a\n2.wav|No yes.|b\n"),
        ("voices.list", "/old/place/wavs/1.wav|a|EN|Well, it was.\n/old/place/wavs/2.wav|b|EN|No yes.\n"),
        ("metadata.csv", "audio_file|text|speaker_name\nwavs/1.wav|Well, it was.|a\nwavs/2.wav|No yes.|b\n"),
        (
            "all.csv",
            "ID,wav,spk_id,wrd\nu,$data_root/wavs/1.wav,a,WELL IT WAS\nv,$data_root/wavs/2.wav,b,NO YES\n",
        ),
        (
            "all.json",
            json.dumps(
                {
                    n: {"wav": f"{{data_root}}/wavs/{n}.wav", "spk_id": s, "words": t}
                    for n, s, t in [(1, "a", "well it was"), (2, "b", "no yes")]
                },
                indent=1,
            ),
        ),
    ],
)
def test_a_listing_of_any_name_given_or_found(tmp_path, name, text):
    root = make(tmp_path, "wavs/1.wav", "wavs/2.wav", **{name: text})
    for corpus in (read_corpus(root), read_corpus(root / name)):
        assert [(u.speaker, u.prompt, u.path) for u in corpus.takes.itertuples()] == [
            ("a", "well it was", f"{root}/wavs/1.wav"),
            ("b", "no yes", f"{root}/wavs/2.wav"),
        ]


QUOTED = ['"Go," said Dr. No.', '"It opens a quote']


@pytest.mark.parametrize(
    ("text", "layout", "speakers"),
    [
        ('1|"Go," said Dr. 0.|{0}\nb|{1}|{1}\n', "LJ Speech", ["ann", "ann"]),
        ("1|{0}|{0}\nb|{1}|\nc|Lost.|Lost.\n", "LJ Speech", ["ann", "ann"]),
        ("1|Go, said Dr. 0.|{0}\nb|It opens 1 quote.|{1}\nc|No. 1|One\n", "LJ Speech", ["ann", "ann"]),
        ("1||{0}\nb||{1}\n", "LJ Speech", ["ann", "ann"]),
        ("\ufeff1|{0}\r\nb|{1}\r\n", "Piper", ["ann", "ann"]),
        ("b|{1}\n1|{0}\n", "Piper", ["ann", "ann"]),
        ("1.wav|{0}|1 0 7 2\nb.wav|{1}|1 9 2\n", "Piper", ["ann", "ann"]),
        ('1|"""Go,"" said Dr. No."\nb|"""It opens a quote"\n', "Piper", ["ann", "ann"]),
        ("id|text\n1|{0}\nb|{1}\n", "Piper", ["ann", "ann"]),
        ("1|al|{0}\nb|bo|{1}\n", "Piper", ["al", "bo"]),
    ],
)
def test_lj_speech_and_piper_keep_the_quotes_of_their_texts(tmp_path, text, layout, speakers):
    files = ["wavs/1.wav", "wavs/b.wav", "wavs_16k/1.wav"]
    root = make(tmp_path / "ann", *files, **{"metadata.csv": text.format(*QUOTED)})
    for corpus in (read_corpus(root), read_corpus(root / "metadata.csv"), read_corpus(root, layout=layout)):
        takes = corpus.takes[corpus.takes.name != "c"]
        assert (corpus.layout, list(takes.speaker), list(takes.text)) == (layout, speakers, QUOTED)
        assert list(takes.path) == [f"{root}/{file}" for file in files[:2]]


def test_voices_with_the_same_file_names_keep_their_own_audio_and_texts(tmp_path):
    for voice, names in (("al", "12"), ("bo", "123")):
        text = "".join(f"{k}|{voice} says {k}.\n" for k in "123")
        make(tmp_path / voice / "train", *(f"wav/{k}.wav" for k in names), **{"metadata.csv": text})
    for pattern in (None, "{speaker}/train/wav/*"):
        takes = read_corpus(locate(tmp_path), pattern=pattern).takes
        assert list(takes.text) == [f"{u.speaker} says {u.name}." for u in takes.itertuples()]
        assert all(u.path.startswith(f"{tmp_path}/{u.speaker}/") for u in takes.itertuples())


@pytest.fixture
def long(tmp_path):
    """A folder with ten seconds of sound at 8 kHz."""
    soundfile.write(tmp_path / "long.wav", SOUND, 8000)
    return tmp_path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("start,end", "2,5"),
        ("start,stop", "2.0,5.0"),
        ("start,stop", "16000,40000"),
        ("start,stop,duration", "2000,5000,3"),
        ("offset,duration", "2,3"),
        ("onset,offset", "2,5"),
        ("Begin Time (s),End Time (s)", "0:02,0:05"),
        ("start_ms,duration_ms", "2000,3000"),
        ("start_sample,end_sample", "16000,40000"),
        ("start,end,start_frame", "2,5,200"),
    ],
)
def test_times_under_any_header_and_in_any_unit(long, header, row):
    root = make(long, **{"manifest.csv": f"path,speaker,{header}\nlong.wav,a,{row}\n"})
    assert placed(read_corpus(root)) == [("a", None, 2, 5)]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("start,end", "2000,5000", "start and end are too large to be seconds"),
        ("start_frame,end_frame", "200,500", "start_frame is in an unknown unit"),
        (
            "start,stop,duration",
            '"16,000","40,000",3',
            "in 40,000, the mark may be for decimals or thousands",
        ),
        ("start,offset", "1,2", "both start and offset give the start"),
        ("start,end", "5,2", "line 2: a span cannot run"),
        ("channel", "average", "average is not one channel"),
    ],
)
def test_times_and_channels_that_are_open_to_doubt_are_refused(long, header, row, message):
    with pytest.raises(InputError, match=message):
        read_corpus(make(long, **{"manifest.csv": f"path,speaker,{header}\nlong.wav,a,{row}\n"}))


def test_nemo(long):
    def nemo(*records):
        rows = lines(*({"audio_filepath": "long.wav", **record} for record in records))
        return placed(read_corpus(make(long, **{"manifest.json": rows}) / "manifest.json"))

    segment = {"offset": 3, "duration": 2.5, "label": "b", "channel_selector": 1}
    assert nemo({"offset": 0, "duration": None, "label": "a"}, segment) == [
        ("a", None, 0, None),
        ("b", 1, 3, 5.5),
    ]
    assert nemo({"duration": 9.99, "speaker": 0}) == [("0", None, 0, None)]
    assert nemo({"duration": 4.5, "speaker": 0}) == [("0", None, 0, 4.5)]


def recording(name, file, **more):
    return {
        "id": name,
        "sources": [{"type": "file", "channels": [0, 1], "source": file}],
        "duration": 9,
        **more,
    }


def test_lhotse_sets_that_reuse_ids_keep_their_own_audio(tmp_path):
    entry = {"id": "s", "recording_id": "r", "start": 0, "duration": 9, "channel": [0, 1], "speaker": "a"}
    resampled = {"transforms": [{"name": "Resample", "kwargs": {}}]}
    files = {
        f"ami-{mic}_recordings.jsonl": lines(recording("r", f"{mic}.wav", **resampled))
        for mic in ("ihm", "sdm")
    }
    files |= {f"ami-{mic}_supervisions.jsonl": lines(entry | {"text": mic}) for mic in ("ihm", "sdm")}
    corpus = read_corpus(make(tmp_path, **files))
    assert [(u.path[-7:], u.text) for u in corpus.takes.itertuples()] == [
        ("ihm.wav", "ihm"),
        ("sdm.wav", "sdm"),
    ]
    assert placed(corpus) == 2 * [("a", None, 0, None)]
    with pytest.raises(InputError, match="r is the id of several recordings"):
        read_corpus(make(tmp_path, **{"more_supervisions.jsonl": lines(entry)}))


def test_a_lhotse_cut_bounds_its_supervisions(tmp_path):
    inside = {
        "id": "s",
        "start": 1,
        "duration": 1,
        "speaker": "a",
        "text": "all",
        "custom": {"prompt": "p", "age": 9},
    }
    beyond = {"id": "t", "start": -1, "duration": 2, "speaker": "b", "text": "half"}
    cut = {"id": "c", "start": 4, "duration": 3, "channel": 1, "recording": recording("r", "r.wav")}
    corpus = read_corpus(make(tmp_path, **{"cuts.jsonl": lines(cut | {"supervisions": [inside, beyond]})}))
    assert placed(corpus) == [("a", 1, 5, 6), ("b", 1, 4, 5)]
    assert (said(corpus), corpus.attributes) == ([("a", "p", "all"), ("b", "", "")], {"age": {"a": "9"}})


def test_kaldi_directories_that_overlap_with_a_channel_in_segments(tmp_path):
    files = {"wav.scp": "r /r.wav\n", "segments": "u r 1 2 1\nv r 3 -1 0\n", "utt2spk": "u a\nv b\nw b\n"}
    for part in ("train", "train_copy"):
        make(tmp_path / part, spk2accent="a north\n", **files)
    corpus = read_corpus(locate(tmp_path))
    assert (placed(corpus), corpus.attributes) == (
        [("a", 1, 1, 2), ("b", 0, 3, None)],
        {"accent": {"a": "north"}},
    )
    assert corpus.left_out.reason[0] == "not in segments: utt2spk, line 3"


@pytest.mark.parametrize(
    ("files", "texts", "message"),
    [
        (
            ["x/1.wav", "y/2.wav"],
            {"metadata.csv": "file_name,label\nx/1.wav,a\ny/2.wav,b\n"},
            "headed speaker",
        ),
        (["x/1.wav", "y/2.wav"], {"who.txt": "x/1.wav ann\ny/2.wav bo\n"}, "who.txt.*not taken for speakers"),
        (
            ["wavs/x/1.wav", "wavs/y/2.wav"],
            {"metadata.csv": "x/1|Printing in part 1|Printing in part one\ny/2|It was.|It was.\n"},
            "headed speaker",
        ),
        (
            ["cv-train/s-0.mp3"],
            {"cv-train.csv": "filename,text,age\ncv-train/s-0.mp3,go,\n"},
            "headed speaker",
        ),
        (["a_1.wav", "b_1.wav"], {"old/manifest.csv": "path,speaker\nx.wav,x\n"}, "leaves out 2 of its 2"),
        (["audio/a_1.wav"], {}, "not in a folder for each speaker"),
        (["train/1.wav", "test/2.wav"], {}, "test, train do not seem to be speakers"),
        (["angry/ann_1.wav", "sad/ann_2.wav"], {}, "do not seem to be speakers"),
        (["S01/1.wav", "s01/1.wav"], {}, "'S01' and 's01' are the same id"),
        (["Zoe\u0308/1.wav", "Zoë/2.wav"], {}, "are the same id"),
        (["a/ann/1/p.wav", "b/bo/2/p.wav", "b/cy/3/p.wav"], {}, r"'{speaker}/\*/{prompt}' gives ann, bo, cy"),
    ],
)
def test_folders_are_not_taken_for_speakers_against_the_evidence(tmp_path, files, texts, message):
    with pytest.raises(InputError, match=message):
        read_corpus(make(tmp_path, *files, **texts))


def test_other_tables_and_a_small_export_leave_the_folders_as_speakers(tmp_path):
    root = make(
        tmp_path,
        *(f"{name}/{prompt}.wav" for name in ("ann", "bo") for prompt in ("prompt1", "prompt2")),
        **{
            "metadata.csv": "speaker,age\nann,3\nbo,4\n",
            "texts.csv": "prompt,text\nprompt1,a\nprompt2,b\n",
            "md5sums.txt": "1f ann/prompt1.wav\n",
            "chosen/manifest.csv": "path,speaker\n../ann/prompt1.wav,ann\n",
        },
    )
    assert (read_corpus(root).layout, len(read_corpus(root).takes)) == ("folders", 4)


def test_every_audio_file_is_used_or_counted(tmp_path):
    root = make(tmp_path, "a/1.wav", "a/2.xyz", "a/old/3.wav", "b/1.wav", "b/1_bad.wav")
    corpus = read_corpus(root, ignore=["old", "*_bad.wav", "typo"])
    assert said(corpus) == [("a", "1", ""), ("b", "1", "")]
    assert {reason: list(paths) for reason, paths in corpus.skipped.items()} == {
        "not named as audio": [f"{root}/a/2.xyz"],
        "left out by --ignore": [f"{root}/a/old/3.wav", f"{root}/b/1_bad.wav"],
    }
    assert corpus.notices[-1] == "--ignore typo matches no file."
    make(tmp_path, **{"manifest.csv": "path,speaker\na/1.wav,x\nb/1.wav,y\n"})
    corpus = read_corpus(root, ignore=["b/"])
    assert (corpus.speakers, [len(paths) for paths in corpus.skipped.values()]) == (["x"], [1, 2])


def test_a_listed_path_keeps_its_spaces_and_ids_get_one_spelling(tmp_path):
    root = make(
        tmp_path, "a  b.wav", **{"manifest.csv": "path,speaker,prompt\na  b.wav,1001.0,P1\nc.wav,1001,p1\n"}
    )
    corpus = read_corpus(root)
    assert (corpus.takes.path[0], said(corpus)) == (f"{root}/a  b.wav", 2 * [("1001", "P1", "")])


def test_several_corpora_share_only_equal_texts(tmp_path):
    takes = ["s1/p1.wav", "s1/p2.wav", "s1/p3.wav"]
    old = make(tmp_path / "old/audio", *takes, **{"prompts.tsv": "prompt\ttext\np1\tYes.\np2\tNo.\n"})
    new = make(tmp_path / "new/audio", *takes, **{"prompts.tsv": "prompt\ttext\np1\tMaybe\np2\tyes\n"})
    flat = make(tmp_path / "flat", "s2_p1.wav", **{"speakers.csv": "id,sex\ns2,F\n"})
    make(
        tmp_path,
        **{"ages.csv": "corpus,id,age\nold,s1,30\nnew,s1,40\n,s2,50\n", "bare.csv": "id,age\ns1,3\n"},
    )
    corpus = read_corpora(
        [old, new, flat], pattern="{speaker}_{prompt}", speakers=locate(tmp_path / "ages.csv")
    )
    assert [u.prompt for u in corpus.takes.itertuples()] == [
        "flat:p1",
        "new:p1",
        "yes",
        "new:p3",
        "yes",
        "old:p2",
        "old:p3",
    ]
    assert corpus.attributes == {
        "sex": {"flat:s2": "F"},
        "age": {"old:s1": "30", "new:s1": "40", "flat:s2": "50"},
        "corpus": {"old:s1": "old", "new:s1": "new", "flat:s2": "flat"},
    }
    assert read_corpora([old]).speakers == ["s1"]
    with pytest.raises(InputError, match="s1 could be new:s1 or old:s1"):
        read_corpora([old, new], speakers=locate(tmp_path / "bare.csv"))
    with pytest.raises(InputError, match="is given twice"):
        read_corpora([old, old])


def test_a_new_layout_is_one_entry_or_one_function(tmp_path, monkeypatch):
    toy = folders.Published("toy", r"(?P<prompt>\w+)-by-(?P<speaker>\w+)", (("{name}.txt", "(?P<text>.+)"),))
    monkeypatch.setattr(folders, "PUBLISHED", (*folders.PUBLISHED, toy))
    root = make(tmp_path, "p1-by-ann.wav", **{"p1-by-ann.txt": "Hello"})
    assert said(read_corpus(root)) == [("ann", "p1", "Hello")]

    def read(source, files):
        ids = [source.text(file) for file in filter_names(files, "who")]
        takes = take_frame(speaker=ids, path=[f"{root}/p1-by-ann.wav"] * len(ids))
        return [Listing("toy listing", source.root, takes)] if ids else []

    monkeypatch.setitem(reading.LISTINGS, "toy", read)
    corpus = read_corpus(make(tmp_path, who="bo"))
    assert (corpus.speakers, corpus.listings) == (["bo"], [f"{root}/who"])


def test_each_panel_of_an_export_is_read(tmp_path):
    for panel in ("train", "test"):
        rows = f"path,speaker\n/{panel}.wav,{panel}er\n"
        make(tmp_path / panel, **{"manifest.csv": rows, "manifest.tsv": "path\tspeaker\n/old.wav\tx\n"})
    assert read_corpus(locate(tmp_path)).speakers == ["tester", "trainer"]
