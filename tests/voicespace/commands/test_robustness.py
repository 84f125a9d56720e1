"""Default distances against what is not the voice: other sounds, rooms, and little or lopsided evidence."""

import shutil

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter, sawtooth
from scipy.stats import spearmanr

import voicespace as vs
from tests.oracles.rooms import in_own_rooms
from tests.support import link_crema, pairs


@pytest.mark.slow
def test_speakers_of_tones_buzzes_and_noise_are_flagged_and_never_chosen(data, tmp_path):
    root, rng = link_crema(data, tmp_path / "corpus", speakers=12), np.random.default_rng(0)
    vs.ingest(root, tmp_path / "w")
    before = vs.distances(tmp_path / "w", metrics="voice")
    time = np.arange(24_000) / 16_000
    sounds = {
        "buzz": lambda: sawtooth(2 * np.pi * rng.uniform(50, 200) * time),
        "noise": lambda: lfilter([0.2], [1, -0.9], rng.normal(size=len(time))),
        "tone": lambda: np.sin(2 * np.pi * rng.uniform(200, 2000) * time),
    }
    for name, sound in sounds.items():
        (root / name).mkdir()
        for file in (root / "1001").iterdir():
            samples = np.pad(0.2 * sound() * np.abs(np.sin(5 * time)), 6000)
            soundfile.write(root / name / file.name, samples + rng.normal(0, 3e-4, len(samples)), 16_000)
    features = vs.ingest(root, tmp_path / "w")
    flagged = [flag.startswith("not speech") for flag in features.flag.values]
    assert np.array_equal(flagged, np.isin(features.utterance_speaker, list(sounds)))

    after = vs.distances(tmp_path / "w", metrics="voice", refit=True)
    assert after.speaker.values[after.not_speech.values].tolist() == list(sounds)
    assert np.array_equal(after.distance[0, :12, :12], before.distance[0])
    assert not vs.select(tmp_path / "w", 12, random_lists=10).selected[12:].any()
    assert vs.select(tmp_path / "w", 3, include="tone", random_lists=10).selected.sel(speaker="tone")


@pytest.mark.slow
def test_a_prompt_that_few_share_gives_dtw_no_say(corpus, tmp_path):
    root = tmp_path / "corpus"
    for k, file in enumerate(sorted(corpus.glob("s000*/p00[123].wav"))):
        shared = file.stem == "p001" and file.parent.name < "s0004"
        (root / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file.parent.name / ("consent.wav" if shared else f"take{k}.wav"))
    vs.ingest(root, tmp_path / "w")
    distances = vs.distances(tmp_path / "w", metrics=["dtw", "voice"])
    assert distances.pair_coverage.values.tolist() == [3 / 36, 1]
    assert distances.metric_weight.values[0] == 0
    assert vs.select(tmp_path / "w", 3, random_lists=10).metric.values.tolist() == ["voice"]


def test_a_few_vowels_count_for_less_than_whole_sentences(crema):
    distances = vs.open_result(crema, "distances")
    assert distances.reliability.sel(metric="cv") < 0.75
    assert (distances.reliability.drop_sel(metric=["cv", "traits"]) > 0.85).all()
    assert distances.metric_weight.sel(metric="cv") < 0.6 * distances.metric_weight.max()


@pytest.mark.parametrize("pattern", ["{speaker}/{prompt}", "{speaker}/*"])
def test_reliability_is_measured_on_one_recording_a_speaker(data, tmp_path, pattern):
    root = link_crema(data, tmp_path / "corpus", lambda s, p: (s, p) if p == "IWW" else None, speakers=20)
    vs.ingest(root, tmp_path / "w", pattern=pattern)
    reliability = vs.distances(tmp_path / "w").reliability.drop_sel(metric="traits")
    assert ((reliability >= 0) & (reliability < 0.9)).all()


def test_published_distances_count_in_full_and_stand_alone(workspace):
    distances = vs.distances(workspace, metrics="cv", published=True)
    assert distances.metric_weight.item() == 1
    assert "voice" not in vs.open_result(workspace, "distances").metric
    with pytest.raises(vs.InputError, match="do not include voice"):
        vs.distances(workspace, metrics="voice", published=True)


@pytest.mark.slow
def test_expressive_takes_are_not_set_aside(data, tmp_path):
    features = vs.ingest(data / "crema-d-again", tmp_path / "w", pattern="**/{speaker}_{prompt}_*")
    assert vs.distances(tmp_path / "w", metrics="dtw").sizes["set_aside"] < 0.02 * features.sizes["utterance"]


@pytest.mark.slow
def test_short_noisy_words_pass_for_parallel_and_shuffled_ones_do_not(data, tmp_path):
    vs.ingest(data / "speech-commands", tmp_path / "w", pattern="{prompt}/{speaker}_nohash_*")
    assert "dtw" in vs.distances(tmp_path / "w").metric
    files, rng = sorted((data / "speech-commands").glob("*/*_0.flac")), np.random.default_rng(0)
    for file in files:
        (folder := tmp_path / "shuffled" / file.name[:8]).mkdir(parents=True, exist_ok=True)
        if not (link := folder / f"{rng.integers(10)}.flac").exists():
            link.symlink_to(file)
    vs.ingest(tmp_path / "shuffled", tmp_path / "w2")
    assert "dtw" not in vs.distances(tmp_path / "w2").metric


@pytest.mark.slow
def test_own_rooms_change_the_default_distances_less_than_the_published(data, crema, tmp_path):
    takes = [(file, *file.name.split("_")[:2]) for file in (data / "crema-d/audio").glob("*.flac")]
    vs.ingest(in_own_rooms(takes, tmp_path / "rooms", seed=7), tmp_path / "w")
    clean = shutil.copytree(crema, tmp_path / "clean")

    def agreement(metric, **options):
        both = (vs.distances(each, metrics=metric, **options) for each in (clean, tmp_path / "w"))
        return spearmanr(*(pairs(distances, metric) for distances in both)).statistic

    assert min(agreement("dtw"), agreement("voice")) > 0.88
    assert agreement("dtw", published=True) < 0.8
