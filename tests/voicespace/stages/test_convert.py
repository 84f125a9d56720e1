import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import xarray as xr

import voicespace as vs
from benchmarks.listening import analysed, mcd
from tests.support import snapshot

PAIR = {"source": "s0001", "target": "s0002"}


@pytest.fixture(scope="session")
def model(once, study):
    def fill(folder):
        vs.train(shutil.copytree(study, folder.with_name("trained")), **PAIR, output=folder)

    return once("model", fill)


def test_the_model_is_a_labelled_dataset_with_the_planted_pitches(model, study):
    stored = xr.open_zarr(model)
    assert stored.attrs["pairing"] == "dtw_iterated"
    np.testing.assert_allclose(
        np.exp(stored.log_f0_mean), vs.open_result(study, "speakers").pitch[:2], rtol=0.05
    )


def test_without_shared_prompts_the_pairing_is_context(small, tmp_path):
    vs.ingest(small, tmp_path / "w", pattern="{speaker}/*")
    assert vs.train(tmp_path / "w", **PAIR).attrs["pairing"] == "context"
    with pytest.raises(vs.InputError, match="needs parallel sentences"):
        vs.train(tmp_path / "w", **PAIR, pairing="dtw")


def test_any_rate_is_converted_and_loud_input_does_not_clip(model, small, tmp_path):
    samples = soundfile.read(small / "s0001/p001.wav")[0]
    (tmp_path / "in/deep").mkdir(parents=True)
    loud = soxr.resample(samples * 4 / samples.max(), 8000, 44100)
    soundfile.write(tmp_path / "in/deep/loud.wav", loud, 44100, "FLOAT")
    (written,) = vs.convert(model, tmp_path / "in", output=tmp_path / "out")
    converted, rate = soundfile.read(written)
    assert (written, rate) == (str(tmp_path / "out/deep/loud.wav"), 8000)
    assert len(converted) == pytest.approx(len(samples), abs=1)
    assert 0.5 < np.abs(converted).max() < 0.96


@pytest.mark.parametrize("name", ["noise", "short", "near silence"])
def test_odd_audio_gives_finite_audio(model, tmp_path, name):
    noise = np.random.default_rng(0).normal(0, 0.1, 8000)
    samples = {"noise": noise, "short": noise[:300], "near silence": 1e-3 * (np.arange(8000) == 9)}[name]
    soundfile.write(tmp_path / "a.wav", samples, 8000)
    converted = soundfile.read(*vs.convert(model, tmp_path / "a.wav", output=tmp_path / "out"))[0]
    assert len(converted) == len(samples)
    assert converted.std() < 3 * samples.std()


def test_silence_is_named_and_the_other_files_are_converted(model, small, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    with pytest.raises(vs.InputError, match=r"1 of 2 files were converted.*a\.wav \(digitally silent\)"):
        vs.convert(model, [tmp_path / "a.wav", small / "s0001/p001.wav"], output=tmp_path / "out")
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["p001.wav"]


def test_nothing_but_an_earlier_conversion_is_overwritten(model, small, tmp_path):
    before = snapshot(small)
    (tmp_path / "link").symlink_to(small / "s0001")
    for output, message in (
        (tmp_path / "link", "is an input"),
        (small / "s0002", "not an earlier conversion"),
    ):
        with pytest.raises(vs.InputError, match=message):
            vs.convert(model, small / "s0001", output=output)
    with pytest.raises(vs.InputError, match="is not a voicespace model"):
        vs.train(model.with_name("trained"), **PAIR, output=small)
    assert snapshot(small) == before
    first, again = (vs.convert(model, small / "s0001/p001.wav", output=tmp_path / "out") for _ in range(2))
    assert first == again


def test_training_on_too_little_or_unvoiced_speech(small, tmp_path):
    rng, samples = np.random.default_rng(0), soundfile.read(small / "s0001/p001.wav")[0]
    bursts = rng.normal(0, 0.1, 48000) * np.where(np.arange(48000) // 8000 % 2, 1, 0.001)
    for speaker, audio in (
        ("brief", samples[:6000]),
        ("whisper", np.diff(bursts, 2) / 4),
        ("one", samples[::-1]),
    ):
        (small / speaker).mkdir()
        soundfile.write(small / speaker / "x.wav", audio, 8000)
    vs.ingest(small, tmp_path / "w")
    for speaker, message in (
        ("brief", "too little to train on"),
        ("whisper", "whisper has no voiced speech"),
    ):
        with pytest.raises(vs.InputError, match=message):
            vs.train(tmp_path / "w", source=speaker, target="s0002")
    assert np.isfinite(vs.train(tmp_path / "w", source="one", target="s0002").covariance).all()


def test_bdl_converted_without_parallel_data_sounds_like_slt(data, tmp_path):
    bdl, slt = (sorted((data / f"arctic/cmu_us_{name}_arctic/wav").iterdir()) for name in ("bdl", "slt"))
    # From all over the corpus, since slt's pitch falls by an eighth from its start to its end.
    for speaker, files in (("bdl", bdl[::10]), ("slt", slt[1::10])):
        (tmp_path / "corpus" / speaker).mkdir(parents=True)
        for file in files:
            (tmp_path / "corpus" / speaker / file.name).symlink_to(file)
    vs.ingest(tmp_path / "corpus", tmp_path / "w")
    model = vs.train(tmp_path / "w", source="bdl", target="slt")
    written = map(Path, vs.convert(model, bdl[2::60], output=tmp_path / "out"))
    converted, source, target = (analysed(files) for files in (written, bdl[2::60], slt[2::60]))
    assert mcd(converted, target) < mcd(converted, source)
    assert converted.median_f0 == pytest.approx(target.median_f0, rel=0.1)
    assert mcd(target, target) == 0
