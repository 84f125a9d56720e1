import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import voicespace as vs
from voicestore.files import locate
from voicestore.inputs.corpus import read_corpora
from voicestore.inputs.corpus.listing import span, words
from voicestore.inputs.corpus.source import compile_pattern
from voicestore.inputs.corpus.toolkits import decoded_file


def read_corpus(path, **options):
    return read_corpora([path], **options)


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return locate(root)


def listed(root, **options):
    return [(u.speaker, u.prompt) for u in read_corpus(root, **options).takes.itertuples()]


def test_folders_with_litter_links_and_odd_names(tmp_path):
    touch(tmp_path, "elsewhere/p1.flac")
    root = touch(
        tmp_path / "c", "Zoe\u0308 B/p 1.WAV", "007/007_p1.wav", "007/._p1.wav", ".DS_Store", "007/a.txt"
    )
    (root / "NA").symlink_to(tmp_path / "elsewhere")
    (root / "007/loop").symlink_to(tmp_path / "c")
    assert listed(root) == [("007", "p1"), ("NA", "p1"), ("Zoë B", "p 1")]


@pytest.mark.parametrize(
    ("files", "pattern", "message"),
    [
        (["a.txt"], None, "no audio found. It holds a.txt"),
        (["a_1.wav"], None, "for example with --pattern"),
        (["x/a/1.wav", "x/b/1.wav", "y/c/1.wav"], None, "either level could be the speaker"),
        (["a_1.wav"], "{speaker}-{prompt}", "matches none"),
        (["a_1.wav"], "{spk}_{prompt}", "has no {speaker}"),
        (["a_1.wav"], "{speaker}_{the prompt}", "{the prompt} is not a field"),
        (["a_1.wav"], "*_{prompt}", "has no {speaker}"),
    ],
)
def test_a_layout_that_cannot_be_told_is_refused(tmp_path, files, pattern, message):
    with pytest.raises(vs.InputError, match=message):
        listed(touch(tmp_path, *files), pattern=pattern)


NAMES = st.text("ab1 .é(+", min_size=1, max_size=5)


@given(NAMES, NAMES, NAMES)
def test_a_pattern_gives_back_its_fields(speaker, prompt, rest):
    match = compile_pattern("{speaker}_{prompt}_*").fullmatch(f"x_y_z/{speaker}_{prompt}_{rest}_{rest}")
    assert (match["speaker"], match["prompt"]) == (speaker, prompt)


@given(
    st.text("a é'$;|\"", min_size=1, max_size=5),
    st.sampled_from(["flac -c -d -s {} |", "/opt/sph2pipe -f wav {} |", "flac -cds {}|"]),
)
def test_a_decoding_command_is_the_file_it_names(name, form):
    assert decoded_file(form.format(shlex.quote(f"/d/{name}"))) == (f"/d/{name}", None)


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("/usr/bin/sox F -r 16000 -c 1 -b 16 -t wav - |", None),
        ("sox -V1 -t flac F -t wav -r 16k -e signed-integer - remix 2 rate -v 16k |", 1),
        ("flac -cds F | sox -t wav - -r 8000 -t wav - |", None),
        ("ffmpeg -v 8 -i F -f wav -acodec pcm_s16le -ar 16000 -ac 1 - 2>/dev/null |", None),
        ("ffmpeg -threads 1 -i F -ar 16000 -map_channel 0.0.1  -f wav -threads 1 pipe:1 |", 1),
        ("ffmpeg -nostdin -i F -af 'pan=mono|c0=c1' -f wav - |", 1),
        ("sph2pipe F -f wav -c 2 -p | ffmpeg -threads 1 -i pipe:0 -ar 8000 -f wav -threads 1 pipe:1 |", 1),
    ],
)
def test_steps_that_only_decode_resample_or_pick_a_channel(command, channel):
    assert decoded_file(command) == ("F", channel)


@pytest.mark.parametrize(
    "command",
    [
        "sox a.wav -t wav - trim 1 2 |",
        "sox -r 8000 a.wav -t wav - |",
        "sox a.wav b.wav -t wav - |",
        "sox a.wav -t wav - remix 1,2 |",
        "ffmpeg -ss 3 -i a.mp3 -f wav - |",
        "ffmpeg -i a.mp3 -t 3 -f wav - |",
        "sph2pipe -f wav -t 1:2 a.sph |",
        "cat a.wav | cat b.wav |",
        "sox a.wav -t wav - speed 0.9 |",
        "flac -cds a.flac | sox - |",
        "flac -cds $(ls) |",
        "rm a |",
        "|",
    ],
)
def test_any_other_command_is_no_file(command):
    assert decoded_file(command) is None


def test_a_command_is_refused_by_line_and_never_run(tmp_path):
    (tmp_path / "wav.scp").write_text(f"u1 sph2pipe -f wav -c 2 a.sph |\nu2 touch {tmp_path}/ran |\n")
    (tmp_path / "utt2spk").write_text("u1 a\nu2 a\n")
    corpus = read_corpus(locate(tmp_path))
    assert [(u.path, u.channel) for u in corpus.takes.itertuples()] == [(f"{tmp_path}/a.sph", 1)]
    assert corpus.left_out.reason.tolist() == ["a command, which is never run: wav.scp, line 2"]
    assert not (tmp_path / "ran").exists()


def test_equal_texts_are_one_prompt():
    assert words("Don’t forget  a JACKET!") == words("dont forget, a jacket") != words("forget a jacket")


@given(st.integers(0, 10**7))
def test_times_in_seconds_or_on_the_clock(ms):
    clock = f"{ms // 3600000}:{ms // 60000 % 60:02}:{ms // 1000 % 60:02},{ms % 1000:03}"
    assert span(clock, "", "")[0] == pytest.approx(ms / 1000)


@pytest.mark.parametrize(
    ("name", "utterances", "first", "reason"),
    [
        ("commonvoice/audiomate", 1, ("90a", "es"), "no such file"),
        ("commonvoice/audiomate/dev.tsv", 4, ("5ec", "sonnensystem"), "no such file"),
        ("commonvoice/audiomate/train.tsv", 5, ("17e", "man sollte"), "no such file"),
        ("kaldi/audiomate", 5, ("speaker-1", "who am i"), "2 of 5 .* span outside the file"),
        ("kaldi/mini_librispeech", 0, None, "never run: wav.scp, line 1"),
        ("lhotse/recordings.jsonl.gz", 0, None, "38 a command, which is never run"),
        ("lhotse/audio.json", 1, ("Norman Dyhrentfurth", "transcript of the first segment"), "3 no speaker"),
        ("lhotse/cuts.json", 1, ("libri-spk1", "example of text"), "no such file"),
    ],
)
def test_sample_listings_are_read_and_refused_for_a_true_reason(
    data, tmp_path, name, utterances, first, reason
):
    found = listed(locate(data / "formats" / name))
    assert (len(found), next(iter(found), None)) == (utterances, first)
    with pytest.raises(vs.InputError, match=reason):
        vs.ingest(data / "formats" / name, tmp_path)


def test_cuts_without_a_recording_are_refused(data):
    with pytest.raises(vs.InputError, match="no 'recording'"):
        listed(locate(data / "formats/lhotse/cuts.000000.jsonl.gz"))


def test_the_sound_part_of_the_kaldi_sample_is_ingested(data, tmp_path):
    features = vs.ingest(data / "formats/kaldi/audiomate", tmp_path, max_loss=0.5)
    assert features.utterance_name.values.tolist() == ["utt-1", "utt-2", "utt-5"]
    assert features.gender.values.tolist() == ["m", "f"]
