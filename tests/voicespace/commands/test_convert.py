import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import pyworld
import soundfile
import soxr
import xarray as xr

import voicespace as vs
from tests.models import tiny_model
from tests.oracles.listening import listen, mcd, median_f0
from tests.support import ROOT, snapshot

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


@pytest.mark.slow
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


def buzz(f0, rate=8000):
    """Six syllables of a vowel."""
    t = np.arange(3 * rate) / rate
    phase = 2 * np.pi * np.cumsum(f0 * (1 + 0.04 * np.sin(5 * t))) / rate
    vowel = sum(np.sin(h * phase) / h for h in range(1, 25)) * np.sin(2 * np.pi * t) ** 2
    return 0.15 * vowel + np.random.default_rng(0).normal(0, 3e-4, len(t))


def test_a_deep_voice_comes_out_voiced_and_in_the_targets_range(model, tmp_path):
    soundfile.write(tmp_path / "a.wav", buzz(65), 8000)
    f0, _ = pyworld.dio(*soundfile.read(*vs.convert(model, tmp_path / "a.wav", output=tmp_path / "out")), 40)
    target = xr.open_zarr(model).sel(side="target").load()
    assert (f0 > 0).mean() > 0.7
    assert abs(np.log(np.median(f0[f0 > 0])) - target.log_f0_mean) < 2.5 * target.log_f0_deviation


def test_the_channel_that_holds_the_voice_is_converted(model, small, tmp_path, caplog):
    samples, other = (soundfile.read(small / f"s0001/{name}.wav")[0] for name in ("p001", "p002"))
    hiss = np.random.default_rng(0).normal(0, 1e-4, len(samples))
    soundfile.write(tmp_path / "right.wav", np.c_[hiss, samples], 8000)
    soundfile.write(tmp_path / "both.wav", np.c_[samples, np.resize(other, len(samples))], 8000)
    files = [small / "s0001/p001.wav", tmp_path / "right.wav", tmp_path / "both.wav"]
    mono, right, both = (
        Path(file).read_bytes() for file in vs.convert(model, files, output=tmp_path / "out")
    )
    assert mono == right == both
    assert "both.wav" in caplog.text
    assert "right.wav" not in caplog.text


def test_nothing_but_an_untouched_conversion_is_replaced_without_force(model, small, tmp_path):
    before, file = snapshot(small), small / "s0001/p001.wav"
    (tmp_path / "link").symlink_to(small / "s0001")
    with pytest.raises(vs.InputError, match="is an input"):
        vs.convert(model, small / "s0001", output=tmp_path / "link", force=True)
    with pytest.raises(vs.InputError, match="voicespace did not write it"):
        vs.convert(model, file, output=small / "s0002")
    assert snapshot(small) == before
    (first,), (again,) = (vs.convert(model, file, output=tmp_path / "out") for _ in range(2))
    written = Path(again).read_bytes()
    Path(first).write_bytes(written[:-200] + bytes(200))
    with pytest.raises(vs.InputError, match="edited since"):
        vs.convert(model, file, output=tmp_path / "out")
    vs.convert(model, file, output=tmp_path / "out", force=True)
    assert Path(first).read_bytes() == written


@pytest.mark.slow
def test_a_model_replaces_no_folder_of_other_things_and_no_input(small, tmp_path):
    vs.ingest(small, work := tmp_path / "w")
    before, notes = snapshot(small), tmp_path / "notes.txt"
    notes.write_text("mine")
    for output, force, message in (
        (small, True, "is not a voicespace model"),
        (small / "s0003/p001.wav", True, "is an input"),
        (work / "results/model.zarr", True, "a workspace's own files"),
        (notes, False, "--force"),
    ):
        with pytest.raises(vs.InputError, match=message):
            vs.train(work, **PAIR, output=output, force=force)
    assert (snapshot(small), notes.read_text()) == (before, "mine")
    vs.train(work, **PAIR, output=notes, force=True, components=2)
    assert vs.train(work, **PAIR, output=notes, components=1).sizes["component"] == 1
    with pytest.raises(vs.InputError, match="is an input"):
        vs.convert(
            vs.open_result(work, "model"), small / "s0001/p001.wav", output=small / "s0003", force=True
        )


@pytest.mark.slow
def test_other_speakers_and_a_move_recompute_nothing_but_the_pairs_own_speech_does(small, tmp_path):
    shutil.move(small / "s0004", tmp_path / "later")
    vs.ingest(small, tmp_path / "w")
    first = vs.train(tmp_path / "w", **PAIR)
    shutil.move(tmp_path / "later", small / "s0000")
    moved = Path(shutil.move(small, tmp_path / "moved"))
    vs.ingest(moved, work := shutil.move(tmp_path / "w", tmp_path / "w2"))
    assert vs.open_result(work, "model").attrs["key"] == first.attrs["key"]
    assert vs.train(work, **PAIR).attrs["key"] == first.attrs["key"]
    (moved / "s0002/p001.wav").unlink()
    vs.ingest(moved, work)
    states = vs.status(work).set_index("name").state
    assert states[["world/s0001", "world/s0002", "model/s0001-s0002"]].tolist() == [
        "current",
        "stale",
        "stale",
    ]


def test_a_model_of_format_1_still_converts(small, tmp_path):
    shutil.unpack_archive(ROOT / "tests/format-1.zip", tmp_path)
    old = vs.open_result(tmp_path / "workspace", "model")
    f0, _ = pyworld.dio(*soundfile.read(*vs.convert(old, small / "s0001/p001.wav", output=tmp_path / "out")))
    assert np.median(f0[f0 > 0]) == pytest.approx(np.exp(old.log_f0_mean[1].item()), rel=0.2)
    with pytest.raises(vs.InputError, match="too old to say"):
        vs.evaluate(tmp_path / "workspace", old, **{role: old.attrs["options"][role] for role in PAIR})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": None, "backend": "mixture"}, "Give --source"),
        ({"source": None, "pairing": "dtw"}, "need a source's speech"),
        ({"model": "some/encoder"}, "uses no pretrained model"),
        ({"backend": "neighbors"}, "Did you mean neighbours"),
        ({"hold_out": ["q*"]}, r"--hold-out: q\* is unknown"),
        ({"hold_out": ["p*"]}, "Hold out fewer"),
    ],
)
def test_options_that_do_not_fit_are_named(study, options, message):
    with pytest.raises(vs.InputError, match=message):
        vs.train(study, **PAIR | options)


@pytest.mark.slow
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
    # The bursts of noise are not speech, and are used only because a person keeps them.
    (tmp_path / "kept.csv").write_text("action,speaker\nkeep,whisper")
    vs.decide(tmp_path / "w", tmp_path / "kept.csv")
    for speaker, message in (
        ("brief", "too little to train on"),
        ("whisper", "whisper has no voiced speech"),
    ):
        with pytest.raises(vs.InputError, match=message):
            vs.train(tmp_path / "w", source=speaker, target="s0002")
    assert np.isfinite(vs.train(tmp_path / "w", source="one", target="s0002").covariance).all()


@pytest.mark.slow
def test_a_model_finds_its_encoder_again_and_takes_no_other(small, tmp_path):
    vs.ingest(small, work := tmp_path / "w")
    model = vs.train(work, target="s0002", model=tiny_model(tmp_path / "encoder", "CTC"))
    assert (model.attrs["name"], model.attrs["backend"]) == ("model/any-s0002", "neighbours")
    soundfile.write(tmp_path / "blip.wav", buzz(100)[2000:2300], 8000)
    convert = partial(
        vs.convert, model, [small / "s0003/p001.wav", tmp_path / "blip.wav"], output=tmp_path / "o"
    )
    before = snapshot(Path(convert()[0]).parent)
    (tmp_path / "encoder").rename(tmp_path / "moved")
    with pytest.raises(vs.InputError, match="--encoder"):
        convert()
    with pytest.raises(vs.InputError, match="is not the encoder"):
        convert(encoder=tiny_model(tmp_path / "other", "CTC", seed=1))
    convert(encoder=tmp_path / "moved")
    assert snapshot(tmp_path / "o") == before
    assert vs.train(work, target="s0002", model=tmp_path / "moved").attrs["key"] == model.attrs["key"]


def arctic_pair(data, folder, source, target):
    """A corpus of these sentences of bdl and slt."""
    for speaker, chosen in (("bdl", source), ("slt", target)):
        files = sorted((data / f"arctic/cmu_us_{speaker}_arctic/wav").iterdir())
        (folder / speaker).mkdir(parents=True)
        for k in chosen:
            (folder / speaker / files[k].name).symlink_to(files[k])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "step"), [("mixture", 10), pytest.param("neighbours", 30, marks=pytest.mark.slow)]
)
def test_bdl_converted_without_parallel_data_sounds_like_slt(data, tmp_path, backend, step):
    # From all over the corpus, since slt's pitch falls by an eighth from its start to its end.
    tested = range(2, 300, 60)
    corpus = arctic_pair(
        data, tmp_path / "c", [*range(0, 300, step), *tested], [*range(1, 300, step), *tested]
    )
    prompts = [f"arctic_a{k + 1:04}" for k in tested]
    vs.ingest(corpus, tmp_path / "w")
    model = vs.train(tmp_path / "w", source="bdl", target="slt", backend=backend, hold_out=prompts)
    source, target = (
        [corpus / speaker / f"{prompt}.flac" for prompt in prompts] for speaker in ("bdl", "slt")
    )
    written = vs.convert(model, source, output=tmp_path / "out")
    # Measured with other libraries alone. Two people are about 8.5 dB apart.
    converted, source, target = ([listen(file) for file in files] for files in (written, source, target))
    to_target, to_source = (np.mean(list(map(mcd, converted, other))) for other in (target, source))
    assert to_target < 7 < to_source
    assert median_f0(converted) == pytest.approx(median_f0(target), rel=0.1)
    if backend == "neighbours":
        scores = vs.evaluate(tmp_path / "w", model, source="bdl", target="slt").mean("prompt")
        assert scores.character_error.sel(system="converted") < 10
