import os

import av
import numpy as np
import pytest
import soundfile
import soxr
from scipy.io import wavfile

from tests.recorders import record
from voicespace.acoustics.mfcc import mfcc
from voicespace.data.audio import read_clip, read_clips
from voicestore.files import locate, walk
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip, Raw
from voicestore.inputs.audio.formats import decoder_for

TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(32000) / 16000)
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 64000)


def read(path, rate=16000, **clip):
    return read_clip(Clip(str(path), **clip), rate).samples


@pytest.mark.parametrize(
    ("name", "kind", "subtype"),
    [
        ("a.wav", "WAV", "ALAW"),
        ("a.WAV", "WAV", "ULAW"),
        ("a.wav", "NIST", "PCM_16"),
        ("a.sph", "NIST", "ULAW"),
        ("é b.flac", "FLAC", "PCM_24"),
        ("a.aiff", "AIFF", "PCM_16"),
        ("a.ogg", "OGG", "VORBIS"),
        ("a.mp3", "MP3", "MPEG_LAYER_III"),
    ],
)
def test_each_encoding_gives_back_the_tone(tmp_path, name, kind, subtype):
    soundfile.write(tmp_path / name, TONE, 16000, subtype, format=kind)
    assert np.std(read(tmp_path / name) - TONE) < 0.02
    assert np.std(read(tmp_path / name, 8000) - TONE[::2]) < 0.02


@pytest.mark.parametrize("encoding", ["alaw", "ulaw"])
def test_headerless_audio_needs_its_encoding_and_rate(tmp_path, encoding):
    soundfile.write(tmp_path / "a.raw", TONE, 16000, encoding.upper(), format="RAW")
    assert np.std(read(tmp_path / "a.raw", raw=Raw(encoding, 16000)) - TONE) < 0.01
    with pytest.raises(BadAudio, match="--raw-encoding"):
        read(tmp_path / "a.raw")


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "NIST", "FLAC", "AIFF", "AU", "W64", "RF64", "OGG", "MP3"])
def test_a_cut_file_is_truncated(tmp_path, kind):
    file = tmp_path / "a.wav"
    soundfile.write(file, NOISE, 16000, format=kind)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(BadAudio, match=r"^truncated"):
        read(file)


def test_a_wav_written_to_a_pipe_is_whole(tmp_path):
    soundfile.write(file := tmp_path / "a.wav", TONE, 16000)
    data = file.read_bytes()
    file.write_bytes(data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:])
    assert len(read(file)) == len(TONE)


def test_a_header_that_claims_days_is_refused_before_reading(tmp_path):
    soundfile.write(file := tmp_path / "a.flac", TONE, 16000)
    data = bytearray(file.read_bytes())
    data[21] |= 0x0F
    file.write_bytes(data)
    with pytest.raises(BadAudio, match="over the limit"):
        read(file)


def test_a_span_of_a_channel(tmp_path):
    soundfile.write(file := tmp_path / "a.wav", np.column_stack([TONE, NOISE[:32000]]), 16000, "FLOAT")
    assert np.array_equal(read(file, channel=1, start=0.5, end=1.0), NOISE[8000:16000].astype(np.float32))
    with pytest.raises(BadAudio, match="no channel 2"):
        read(file, channel=2)
    with pytest.raises(BadAudio, match="span outside the file"):
        read(file, start=1.0, end=5.0)


def test_a_signal_that_would_clip_is_turned_down(tmp_path):
    (tmp_path / "a.wav").write_bytes(audio.encode(6 * TONE, 16000))
    np.testing.assert_allclose(read(tmp_path / "a.wav"), 1.9 * TONE, atol=1e-4)


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
def test_every_sample_recording_reads_whole_and_as_scipy_reads_it(data):
    files = [data / "formats" / name for name in walk(locate(data / "formats")) if audio.is_audio(name)]
    compared = 0
    for file in files:
        info = soundfile.info(file)
        samples = read(file, info.samplerate)
        assert len(samples) == pytest.approx(info.frames, rel=0.005 * (info.format == "MP3")), file
        if info.format.startswith("WAV") and "LAW" not in info.subtype:
            theirs = wavfile.read(file)[1].reshape(info.frames, -1)[:, 0]
            assert np.corrcoef(samples, theirs)[0, 1] == pytest.approx(1), file
            compared += 1
    assert (len(files), compared) == (23, 17)


@pytest.fixture(scope="module")
def voice():
    """Two seconds of syllables, at 16 kHz."""
    time = np.arange(32000) / 16000
    buzz = sum(np.sin(2 * np.pi * 130 * k * (time + 0.005 * np.sin(5 * time))) / k for k in range(1, 50))
    return (0.15 * buzz * np.sin(2 * np.pi * time) ** 2 + 0.002 * NOISE[:32000]).astype(np.float32)


def decoded_by_ffmpeg(path):
    with av.open(str(path)) as container:
        floats = av.AudioResampler("flt")
        frames = [frame for packed in container.decode(audio=0) for frame in floats.resample(packed)]
    return soxr.resample(np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].rate, 16000)


CONTAINERS = [
    ("ipod", "aac"),
    ("ipod", "alac"),
    ("mp4", "aac"),
    ("3gp", "aac"),
    ("webm", "libopus"),
    ("matroska", "flac"),
    ("ogg", "libopus"),
    ("ogg", "flac"),
    ("asf", "wmav2"),
    ("caf", "alac"),
    ("avi", "pcm_s16le"),
    ("wav", "g722"),
    ("mp3", "libmp3lame"),
    ("adts", "aac"),
]
PIPED = [
    ("webm", "libopus"),
    ("flac", "flac"),
    ("mp3", "libmp3lame"),
    ("caf", "pcm_s16le"),
    ("wav", "pcm_s24le"),
]


@pytest.mark.parametrize(
    ("container", "codec", "piped"), [*((*c, False) for c in CONTAINERS), *((*c, True) for c in PIPED)]
)
def test_what_ffmpeg_writes_gives_the_mfccs_of_its_decoded_samples(tmp_path, voice, container, codec, piped):
    # Named as an upload often is, whatever it holds.
    file = record(tmp_path / "a.wav", voice, container, codec, piped=piped)
    ours, theirs = read(file), decoded_by_ffmpeg(file)
    assert len(voice) - 2048 <= len(ours) == pytest.approx(len(theirs), abs=1)
    if (container, codec) == ("ogg", "libopus"):
        # libsndfile's decoder is another one than FFmpeg's, and is the one that Lhotse uses.
        assert np.corrcoef(ours, theirs)[0, 1] > 0.999
        theirs = soundfile.read(file, dtype="float32")[0]
    np.testing.assert_allclose(mfcc(ours, 16000), mfcc(theirs, 16000), atol=0.02)


@pytest.mark.parametrize(
    ("container", "codec", "piped"), [*((*c, False) for c in CONTAINERS), *((*c, True) for c in PIPED[:2])]
)
def test_a_file_of_ffmpeg_that_lost_its_end_is_truncated(tmp_path, voice, container, codec, piped):
    file = record(tmp_path / "a.wav", voice, container, codec, piped=piped)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 4 // 5])
    with pytest.raises(BadAudio, match=r"^truncated"):
        read(file)


@pytest.mark.parametrize("container", ["ogg", "webm"])
@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_opus_has_the_rate_that_it_was_encoded_from(tmp_path, voice, container, rate):
    samples = soxr.resample(voice, 16000, rate)
    recording = read_clip(Clip(str(record(tmp_path / "a", samples, container, "libopus", rate=rate))), rate)
    assert (recording.own_rate, recording.seconds) == (rate, pytest.approx(2, abs=0.02))
    assert np.corrcoef(recording.samples[: len(samples)], samples)[0, 1] > 0.95


def test_opus_whose_clock_starts_late_has_no_gap_and_no_delay(data):
    file = data / "learners/audio/0001/000010011.opus"
    with open(file, "rb") as opened:
        assert decoder_for(opened, file.name) is None
    ours, theirs = read(file), decoded_by_ffmpeg(file)
    assert len(ours) == len(theirs)
    assert np.corrcoef(ours, theirs)[0, 1] > 0.999
    assert audio.describe_all([Clip(str(file))], [np.nan])[0].access == "ffmpeg"


@pytest.fixture(scope="module")
def bursts():
    """Twelve seconds. Second k holds a tone of 300 + 100 k Hz."""
    time = np.arange(12 * 16000) / 16000
    return (0.3 * np.sin(2 * np.pi * (300 + 100 * np.floor(time)) * time)).astype(np.float32)


def second_heard(file, second):
    spectrum = np.abs(np.fft.rfft(read(file, start=second + 0.25, end=second + 0.75)))
    return (2 * spectrum.argmax() - 300) / 100


@pytest.mark.parametrize("lost", [(3, 5), (3, 3.4)])
@pytest.mark.parametrize("kind", [("webm", "libopus"), ("ogg", "libopus"), ("asf", "wmav2"), ("mp4", "aac")])
def test_a_gap_between_packets_keeps_its_time(tmp_path, bursts, kind, lost):
    whole = record(tmp_path / "whole", bursts, *kind)
    file = record(tmp_path / "a", bursts, *kind, lost=lost)
    assert [second_heard(file, k) for k in (1, 7, 10)] == [1, 7, 10]
    assert len(read(file)) == pytest.approx(len(read(whole)), abs=600)
    intact, repaired = audio.describe_all([Clip(str(whole)), Clip(str(file))], [np.nan] * 2)
    assert intact.access != repaired.access == "repaired"


@pytest.mark.parametrize("at", [0.02, 0.3])
@pytest.mark.parametrize(
    "kind", [("webm", "libopus"), ("ogg", "libopus"), ("ogg", "flac"), ("asf", "wmav2")], ids=str
)
def test_a_hole_in_a_file_moves_no_later_span(tmp_path, bursts, kind, at):
    data = bytearray((file := record(tmp_path / "a", bursts, *kind)).read_bytes())
    data[int(at * len(data)) : int(at * len(data)) + 8000] = bytes(8000)
    file.write_bytes(data)
    if kind[0] == "ogg":
        with pytest.raises(BadAudio, match=r"^damaged"):
            read(file, start=10, end=11)
    else:
        assert second_heard(file, 10) == 10


def test_a_decoders_delay_is_no_gap(tmp_path, voice):
    file = record(tmp_path / "a", voice, "asf", "wmav2", rate=8000)
    assert len(read(file)) == len(decoded_by_ffmpeg(file))


def test_an_ogg_file_that_lost_a_whole_page_is_damaged(tmp_path, bursts):
    pages = (file := record(tmp_path / "a", bursts, "ogg", "libopus")).read_bytes().split(b"OggS")
    file.write_bytes(b"OggS".join(pages[:6] + pages[7:]))
    with pytest.raises(BadAudio, match=r"^damaged"):
        read(file)


def test_amr(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (50, 32), np.uint8)
    frames[:, 0] = 7 << 3 | 4  # 12.2 kbit/s, and a good frame.
    (file := tmp_path / "a.amr").write_bytes(b"#!AMR\n" + frames.tobytes())
    assert audio.probe(Clip(str(file))).rate == 8000
    np.testing.assert_allclose(read(file), decoded_by_ffmpeg(file), atol=1e-4)


def test_sphere_with_shorten(tmp_path):
    def rice(value, bits):
        return "0" * (value >> bits) + "1" + f"{value % 2**bits + 2**bits:b}"[1:]

    samples = (TONE[:2560] * 2000).astype(int)
    # Signed 16 bits, one channel and blocks of 256; then blocks without prediction, and the end.
    code = "".join(rice(n.bit_length(), 2) + rice(n, n.bit_length()) for n in (5, 1, 256, 0, 0, 0))
    for block in samples.reshape(-1, 256).tolist():
        code += rice(0, 2) + rice(9, 3) + "".join(rice(~(2 * n) if n < 0 else 2 * n, 10) for n in block)
    code += rice(4, 2)
    packed = b"ajkg\2" + np.packbits(list(map(int, code + "0" * (-len(code) % 32)))).tobytes()
    header = (
        "NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 16000\nsample_n_bytes -i 2\n"
        "sample_count -i 2560\n"
        "sample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    (file := tmp_path / "a.sph").write_bytes(header.encode().ljust(1024) + packed)
    assert np.array_equal(read(file) * 2**15, samples)
    file.write_bytes(file.read_bytes()[:-999])
    with pytest.raises(BadAudio, match=r"^truncated"):
        read(file)


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
@pytest.mark.parametrize("declared", [lambda size: 0, lambda size: size, lambda size: 4096])
def test_a_wav_whose_length_was_never_filled_in_or_counts_the_header_is_whole(tmp_path, declared, subtype):
    soundfile.write(file := tmp_path / "a.wav", TONE, 16000, subtype)
    whole, data = read(file), file.read_bytes()
    at = data.index(b"data") + 4
    file.write_bytes(data[:at] + declared(len(data)).to_bytes(4, "little") + data[at + 4 :])
    assert np.array_equal(read(file), whole)


def test_what_follows_the_samples_of_a_wav_is_not_sound(tmp_path):
    soundfile.write(file := tmp_path / "a.wav", TONE, 16000)
    expected = soundfile.read(file, dtype="float32")[0]
    file.write_bytes(file.read_bytes() + b"iXML" + (4000).to_bytes(4, "little") + b"x" * 4000)
    assert np.array_equal(read(file), expected)


def test_joined_mp3s_are_read_to_the_end(tmp_path, voice):
    file = record(tmp_path / "a.mp3", voice, "mp3", "libmp3lame")
    file.write_bytes(2 * file.read_bytes())
    assert len(read(file)) == pytest.approx(2 * len(voice), abs=2400)


def test_a_playlist_is_not_followed(tmp_path, voice):
    record(tmp_path / "real.aac", voice, "adts", "aac")
    for name in ("a.m4a", "a.mp3", "a.wav"):
        (tmp_path / name).write_text("ffconcat version 1.0\nfile real.aac\n")
        with pytest.raises(BadAudio, match=r"^unreadable"):
            read(tmp_path / name)


@pytest.mark.parametrize(
    "kind", [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("mp4", "aac")]
)
def test_the_spans_of_a_file_are_the_same_together_and_alone(tmp_path, voice, kind):
    file = str(record(tmp_path / "a.wav", np.tile(voice, 10), *kind))
    times = [(17.0, 19.0), (0.5, 1.0), (0.75, 18.0), (19.0, np.nan), (19.0, 25.0)]
    clips = [Clip(file, 0, *span) for span in times]
    together, whole = dict(read_clips(clips, 16000)), read(file)
    assert "span outside the file" in str(together.pop(4))
    for k, recording in together.items():
        assert np.array_equal(recording.samples, read_clip(clips[k], 16000).samples)
        first, last = (None if np.isnan(time) else round(time * 16000) for time in times[k])
        # After a seek, an MP3 decoder takes a few frames to settle.
        settled = 3200 * (kind[0] == "mp3")
        np.testing.assert_allclose(recording.samples[settled:], whole[first:last][settled:], atol=1e-6)


@pytest.mark.parametrize("kind", [("wav", "pcm_s16le"), ("webm", "libopus")])
def test_a_clip_over_the_limit_is_refused(tmp_path, voice, kind):
    clip = Clip(str(record(tmp_path / "a.wav", voice, *kind)))
    assert read_clip(clip, 16000, longest=2.1).seconds == pytest.approx(2, abs=0.02)
    with pytest.raises(BadAudio, match="over the limit"):
        read_clip(clip, 16000, longest=1.9)


@pytest.mark.parametrize(
    ("left", "channel", "several"),
    [
        (lambda speech, other: 0 * speech, 1, False),
        (lambda speech, other: 1e-4 * NOISE[:32000], 1, False),
        (lambda speech, other: NOISE[:32000], 1, False),
        (lambda speech, other: 0.3 * np.sin(np.arange(32000) / 51), 1, False),
        (lambda speech, other: 0.03 * speech + 1e-5 * NOISE[:32000], 1, False),
        (lambda speech, other: 0.5 * speech, 0, False),
        (lambda speech, other: other, 0, True),
    ],
    ids=["silence", "faint hiss", "loud hiss", "hum", "leak", "the same voice", "another voice"],
)
def test_the_channel_that_holds_speech_is_used(tmp_path, data, left, channel, several):
    speech, other = (
        soundfile.read(data / f"vcc2016/{name}", 32000)[0] for name in ("SM1/100001.flac", "TM1/100004.flac")
    )
    soundfile.write(file := tmp_path / "a.wav", np.column_stack([left(speech, other), speech]), 16000)
    recording = read_clip(Clip(str(file)), 16000)
    assert (recording.channel, recording.several_speak) == (channel, several)
    assert np.array_equal(recording.samples, read(file, channel=channel))


@pytest.mark.parametrize("kind", [("flac", "flac"), ("matroska", "flac"), ("wav", "pcm_s16le")])
def test_a_name_that_is_not_utf8_has_a_path_that_is(tmp_path, voice, kind):
    file = str(record(tmp_path / os.fsdecode(b"caf\xe9.wav"), voice, *kind))
    path = audio.path_of(file).encode().decode()
    assert audio.file_of(path) == (file, "")
    np.testing.assert_allclose(read(path), voice, atol=1e-4)


def test_a_remote_file_is_fetched_once_for_all_its_spans(monkeypatch):
    file = locate("memory://corpus/long.wav")
    file.write_bytes(audio.encode(NOISE, 16000))
    opened, open_file = [], type(file.fs)._open
    monkeypatch.setattr(type(file.fs), "_open", lambda *a, **k: opened.append(a) or open_file(*a, **k))
    found = dict(read_clips([Clip(str(file), 0, k, k + 1) for k in range(4)], 16000))
    np.testing.assert_allclose(np.concatenate([found[k].samples for k in range(4)]), NOISE, atol=1e-4)
    assert len(opened) == 1
