import pytest
import soundfile
import soxr

import voicespace as vs
from voicespace import synthetic
from voicespace.acoustics.arrays import stream
from voicespace.data import copies as copying
from voicespace.data import descriptions
from voicespace.identity import copies
from voicespace.identity.tuning import LEAST_WAVEFORM_MATCH
from voicespace.synthetic import read_aloud, speaker

RATE = 8000


def reading(number):
    return read_aloud(speaker(0, number), synthetic.prompt(0, 0)[:1], RATE, stream(0, number)).samples


def pairs(audit):
    return {
        frozenset(pair) for pair in zip(audit.copy_speaker.values, audit.copy_of_speaker.values, strict=True)
    }


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Eight readings of one text, a re-cut copy of the first, and frames so lax that the readings pass."""
    monkeypatch.setattr(copies, "LEAST_SIMILARITY", {0: 0.1})
    monkeypatch.setattr(copying, "LEAST_FINGERPRINT_COSINE", 0.0)
    takes = {f"s{number}": reading(number) for number in range(8)}
    takes["copy"] = -0.3 * takes["s0"][777:-500]
    for name, samples in takes.items():
        (tmp_path / "corpus" / name).mkdir(parents=True)
        soundfile.write(tmp_path / "corpus" / name / "a.wav", soxr.resample(samples, RATE, 22050), 22050)
    vs.ingest(tmp_path / "corpus", tmp_path / "work")
    return tmp_path / "corpus"


@pytest.mark.parametrize("cut", [slice(None), slice(1234, None), slice(2001, -3000)])
def test_waveforms_match_at_any_gain_and_cut_but_two_readings_do_not(cut):
    first, second = reading(0), reading(1)
    assert copies.waveform_match(first, -0.1 * first[cut]) > 0.9
    assert copies.waveform_match(first[cut], first) > 0.9
    assert copies.waveform_match(first, second[cut]) < LEAST_WAVEFORM_MATCH


def test_without_the_audio_the_frames_decide_until_it_returns(corpus, tmp_path, caplog):
    corpus.rename(tmp_path / "away")
    assert len(pairs(vs.audit(tmp_path / "work"))) > 1
    assert "out of reach" in caplog.text
    (tmp_path / "away").rename(corpus)
    assert pairs(vs.audit(tmp_path / "work")) == {frozenset({"copy", "s0"})}
    corpus.rename(tmp_path / "away")
    assert pairs(vs.audit(tmp_path / "work")) == {frozenset({"copy", "s0"})}


@pytest.mark.slow
def test_check_and_audit_share_one_search_and_describe_only_new_takes(corpus, tmp_path, monkeypatch):
    work, described = tmp_path / "work", []
    vs.check(work)
    monkeypatch.setattr(
        descriptions,
        "modulation_fingerprint",
        lambda mfcc: described.append(mfcc) or copies.modulation_fingerprint(mfcc),
    )
    vs.audit(work)
    assert vs.status(work).name.tolist().count("copies") == 1
    assert not described

    (corpus / "new").mkdir()
    soundfile.write(corpus / "new/a.wav", soxr.resample(reading(3), RATE, 44100) / 2, 44100)
    vs.ingest(corpus, work)
    assert pairs(vs.audit(work)) == {frozenset({"copy", "s0"}), frozenset({"new", "s3"})}
    assert len(described) == 1
