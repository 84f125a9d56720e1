import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from voicestore.files import locate, walk
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip, Raw

TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(32000) / 16000)
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 64000)


def read(path, rate=16000, **clip):
    return audio.read(Clip(str(path), **clip), rate).samples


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
