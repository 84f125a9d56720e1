"""Long prompts with no labels, which dtw cuts into breath groups."""

import numpy as np
import pytest
import soundfile

import voicespace as vs
from voicespace.acoustics.alignment import (
    DownsampledTake,
    average_frames,
    carry_groups,
    fit_template,
    group_edges,
    warping_path,
)
from voicespace.acoustics.mfcc import cepstra, mel_power
from voicespace.acoustics.speech import detect_speech
from voicestore.inputs.labels import textgrid_text


@pytest.fixture(scope="module")
def readers(data, tmp_path_factory):
    """Twenty people read the paragraph. Three are there again: with a skip, a repeat and a stumble."""
    root = tmp_path_factory.mktemp("readers")
    for k, file in enumerate(sorted(data.glob("accents/*/stella.opus"))[7::50]):
        samples, rate = soundfile.read(file)
        start, middle, end = np.split(samples, [8 * rate, 9 * rate + rate // 2])
        faults = {"skip": [], "repeat": [middle, middle], "stumble": [middle[::-1], middle]}
        takes = {f"s{k:02}": [middle]} | dict(list(faults.items())[k : k + 1])
        for speaker, pieces in takes.items():
            (root / speaker).mkdir()
            soundfile.write(root / speaker / "stella.wav", np.concatenate([start, *pieces, end]), rate)
    vs.ingest(root, root.with_name("readers-workspace"))
    return root


def test_a_reader_who_skips_repeats_or_stumbles_loses_a_group_and_not_the_take(readers):
    distances = vs.distances(readers.with_name("readers-workspace"), metrics="dtw")
    groups = distances.shared_units.max()
    assert 10 <= groups <= 20
    # In the Neologos corpus, two readers shared 150 of 160 groups.
    assert distances.shared_units.median() >= 0.85 * groups
    for faulty, true in (("skip", "s00"), ("repeat", "s01"), ("stumble", "s02")):
        pair = distances.sel(speaker=faulty, other=true)
        assert 1 <= distances.shared_units.sel(speaker=true, other=true) - pair.shared_units <= 3
        assert pair.distance < 0.01 * distances.distance.median()


@pytest.mark.slow
def test_the_paper_aligns_such_takes_whole(readers):
    distances = vs.distances(readers.with_name("readers-workspace"), metrics="dtw", published=True)
    assert np.all(distances.shared_units == 1)


def test_a_found_group_can_be_listed_as_wrong(readers, tmp_path):
    (tmp_path / "wrong.csv").write_text("speaker,unit\ns05,stella/2\n")
    every, fewer = (
        vs.distances(readers.with_name("readers-workspace"), metrics="dtw", screen=False, wrong=wrong)
        for wrong in (None, tmp_path / "wrong.csv")
    )
    lost = every.shared_units.values.diagonal() - fewer.shared_units.values.diagonal()
    assert lost.tolist() == [speaker == "s05" for speaker in every.speaker.values]


@pytest.mark.slow
def test_given_groups_win(readers, tmp_path):
    (tmp_path / "labels/s00").mkdir(parents=True)
    tiers = {"groups": [(0, 7, "first"), (7, 14, "second")]}
    (tmp_path / "labels/s00/stella.TextGrid").write_text(textgrid_text(tiers, 14))
    vs.ingest(readers, tmp_path / "w", labels=tmp_path / "labels", ignore=["s1*"])
    assert vs.distances(tmp_path / "w", metrics="dtw").shared_units.max() == 2


@pytest.mark.slow
def test_groups_of_takes_over_three_minutes_hold_the_same_sentences(data, tmp_path):
    outlines, sentences = [], []
    for speaker in ("bdl", "slt"):
        said = [soundfile.read(file)[0] for file in sorted(data.glob(f"arctic/*{speaker}*/wav/*"))[:70]]
        (tmp_path / "corpus" / speaker).mkdir(parents=True)
        soundfile.write(tmp_path / "corpus" / speaker / "story.wav", samples := np.concatenate(said), 16_000)
        power = mel_power(samples, 16_000)
        assert len(power) > 18_000
        outlines.append(DownsampledTake.of(cepstra(power), detect_speech(power).mask))
        sentences.append(np.cumsum(list(map(len, said))) / 160)
    template, holding = fit_template(outlines), []
    for outline, ends in zip(outlines, sentences, strict=True):
        start, count, _ = carry_groups(outline, outline.path_to(template), group_edges(template))
        holding.append(ends.searchsorted(start + count / 2))
    assert np.mean(holding[0] == holding[1]) > 0.97
    vs.ingest(tmp_path / "corpus", tmp_path / "w")
    assert vs.distances(tmp_path / "w", metrics="dtw").shared_units.min() > 0.9 * len(holding[0])


def test_a_path_found_by_windows_is_the_whole_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 6))
    y = x.repeat(rng.integers(0, 4, 900), axis=0)
    y += rng.normal(0, 0.3, y.shape)
    for found, expected in zip(warping_path(x, y, whole=100), warping_path(x, y), strict=True):
        assert np.array_equal(found, expected)


def test_frames_are_averaged_within_each_span():
    frames = np.arange(10, dtype=np.float32)[:, None]
    assert average_frames(frames, np.array([1, 6]), np.array([3, 4]), 2).ravel().tolist() == [
        1.5,
        3,
        6.5,
        8.5,
    ]
