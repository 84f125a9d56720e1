import shutil

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter
from scipy.stats import spearmanr

import voicespace as vs
from tests.support import link_crema, nearest, pairs, utterance_frames
from tests.voicespace.acoustics.test_dtw import by_librosa
from voicespace.commands.distances import inputs
from voicestore.files import locate
from voicestore.inputs.labels import read_labels, textgrid_text

PROMPTS = ["DFA", "IEO", "IOM", "ITH", "ITS", "IWL", "IWW", "MTI", "TAI", "TIE", "TSI", "WSI"]


def test_every_matrix_is_exactly_symmetric_with_a_zero_diagonal(study):
    distances = vs.open_result(study, "distances")
    assert distances.metric.values.tolist() == ["dtw", "gmm", "cv", "hmm", "voice", "traits"]
    for matrix in distances.distance.values:
        assert np.array_equal(matrix, matrix.T)
        assert np.array_equal(matrix > 0, ~np.eye(36, dtype=bool))


@pytest.mark.slow
def test_published_dtw_is_librosas_mean_over_the_shared_prompts(small, tmp_path):
    (small / "s0002/p003.wav").unlink()
    features = vs.ingest(small, tmp_path / "w")
    frames, speech = utterance_frames(features), utterance_frames(features, "is_speech")

    def spans(speaker):
        own = [take for take in frames if take[0] == speaker]
        mean = np.concatenate([frames[take][speech[take]] for take in own]).mean(axis=0)
        ends = {take: np.flatnonzero(speech[take]) for take in own}
        return {take[1]: (frames[take] - mean)[at[0] : at[-1] + 1, 1:] for take, at in ends.items()}

    a, b = spans("s0001"), spans("s0002")
    pair = vs.distances(tmp_path / "w", metrics="dtw", published=True).sel(speaker="s0001", other="s0002")
    costs = [by_librosa(a[prompt], b[prompt])[0] for prompt in a.keys() & b.keys()]
    assert pair.shared_units == len(costs) == 5
    assert pair.distance.item() == pytest.approx(np.mean(costs), rel=1e-4)


def test_cv_tracks_the_planted_vocal_tract_length(study):
    distances = vs.open_result(study, "distances")
    length = np.log(distances.tract_length.values)
    apart = np.abs(length[:, None] - length)[np.triu_indices(36, 1)]
    assert spearmanr(pairs(distances, "cv"), apart).statistic > 0.8


@pytest.mark.slow
def test_without_labels_it_says_what_cv_and_hmm_need(small, tmp_path, caplog):
    vs.ingest(small, tmp_path / "w")
    assert vs.distances(tmp_path / "w").metric.values.tolist() == ["dtw", "gmm", "voice", "traits"]
    assert "hmm is left out: it needs phone labels" in caplog.text
    with pytest.raises(vs.InputError, match=r"cv cannot be computed.*--align en"):
        vs.distances(tmp_path / "w", metrics="cv")


@pytest.mark.slow
def test_speakers_who_share_no_prompt_have_no_distance_and_do_not_stop_the_study(small, tmp_path):
    for speaker, prompts in (("s0001", "p00[123].wav"), ("s0002", "p00[456].wav")):
        for file in (small / speaker).glob(prompts):
            file.unlink()
    vs.ingest(small, tmp_path / "w")
    matrix = vs.distances(tmp_path / "w").distance.sel(metric="dtw").values
    assert np.argwhere(np.isnan(matrix)).tolist() == [[0, 1], [1, 0]]
    chosen = vs.select(tmp_path / "w", 1, include=["s0001"], random_lists=10).sel(metric="dtw")
    assert chosen.reference.values.tolist() == ["s0001", "", "s0001", "s0001"]
    assert chosen.quality == pytest.approx(np.nansum(matrix[0]) + 2 * np.nanmax(matrix))


@pytest.mark.slow
def test_with_no_shared_prompts_gmm_and_voice_still_work(small, tmp_path, caplog):
    vs.ingest(small, tmp_path / "w", pattern="{speaker}/*")
    assert vs.distances(tmp_path / "w").metric.values.tolist() == ["gmm", "voice", "traits"]
    assert "no two speakers share a prompt" in caplog.text
    assert vs.select(tmp_path / "w", 2, random_lists=10).selected.sum() == 2


@pytest.mark.slow
def test_listed_wrong_units_are_not_compared(workspace, tmp_path):
    (tmp_path / "wrong.csv").write_text("speaker,unit\ns0001,p001/2\n")
    every, fewer = (
        vs.distances(workspace, metrics="dtw", screen=False, wrong=wrong).shared_units.values
        for wrong in (None, tmp_path / "wrong.csv")
    )
    assert np.all((every - fewer)[0] == 1)
    assert not (every - fewer)[1:, 1:].any()


def test_units_over_the_limit_are_left_out_before_any_is_aligned(small, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_FRAMES", 100)
    vs.ingest(small, tmp_path / "w")
    with pytest.raises(vs.InputError, match="over the limit of 1 s for a unit under --published"):
        vs.distances(tmp_path / "w", metrics="dtw", published=True)


@pytest.mark.slow
def test_speakers_short_of_vowels(corpus, tmp_path, caplog):
    root = shutil.copytree(corpus, tmp_path / "corpus")
    for speaker, dropped in (("s0001", ["UW"]), ("s0002", ["UW"]), ("s0003", ["AA", "IY", "UW"])):
        for file in (root / speaker).glob("*.TextGrid"):
            said = read_labels(locate(file)).phones
            kept = [phone for phone in said if phone.label not in dropped]
            if file.parts[-2:] == ("s0002", "p001.TextGrid"):
                kept.insert(0, (0.1, 0.13, "UW"))
            file.write_text(textgrid_text({"phones": kept}, said[-1].end))
    vs.ingest(root, tmp_path / "w")
    distances = vs.distances(tmp_path / "w", metrics="cv")
    assert distances.vowel_frames.sel(vowel="u").values[:3].tolist() == [0, 3, 0]
    assert np.isfinite(distances.distance).all()
    assert "little or no /u/ from s0001, s0002, s0003" in caplog.text
    vs.forget(tmp_path / "w", "audit")  # Otherwise suspected twins decide who is left out of 35.
    assert not vs.select(tmp_path / "w", [1, 5, 35], random_lists=100).selected.sel(speaker="s0003").any()


@pytest.mark.parametrize(
    ("metric", "share"), [("dtw", 0.93), ("gmm", 0.93), ("cv", 0.9), ("hmm", 0.9), ("voice", 0.93)]
)
def test_the_nearest_neighbour_has_the_same_sex(crema, metric, share):
    distances = vs.open_result(crema, "distances")
    assert np.mean(distances.Sex.values[nearest(distances, metric)] == distances.Sex.values) >= share


def test_the_monte_carlo_error_is_under_two_per_cent(data, tmp_path):
    vs.ingest(link_crema(data, tmp_path / "corpus", speakers=12), tmp_path / "w")
    assert 0 < vs.distances(tmp_path / "w", metrics="gmm", published=True).standard_error < 2


@pytest.mark.slow
def test_a_published_list_chosen_on_six_prompts_holds_on_the_other_six(crema, tmp_path):
    workspace = shutil.copytree(crema, tmp_path / "w")
    first, second = (
        vs.distances(workspace, metrics=["dtw", "gmm"], prompts=half, published=True).load()
        for half in (PROMPTS[:6], PROMPTS[6:])
    )
    for metric in ("dtw", "gmm"):
        chosen = vs.select(first, 18, metrics=metric).selected.values
        matrix = second.distance.sel(metric=metric).values
        rng = np.random.default_rng(0)
        random = np.array([matrix[rng.permutation(91)[:18]].min(axis=0).sum() for _ in range(10_000)])
        assert np.mean(random > matrix[chosen].min(axis=0).sum()) >= 0.99


@pytest.mark.slow
def test_another_microphone_is_not_another_voice(data, tmp_path):
    root = link_crema(data, tmp_path / "corpus", speakers=30)
    (root / "copy").mkdir()
    for file in (root / "1017").iterdir():
        soundfile.write(
            root / "copy" / file.name, 0.5 * lfilter([1, -0.4], 1, soundfile.read(file)[0]), 16000
        )
    vs.ingest(root, tmp_path / "w")
    distances = vs.distances(tmp_path / "w")
    assert {distances.speaker.values[nearest(distances, m)[-1]] for m in ("dtw", "gmm", "voice")} == {"1017"}


@pytest.mark.slow
def test_a_speaker_cut_to_one_sentence_is_represented_and_not_chosen(data, tmp_path):
    root = link_crema(data, tmp_path / "corpus", lambda s, p: (s, p) if s != "1005" or p == "IEO" else None)
    vs.ingest(root, tmp_path / "w")
    distances = vs.distances(tmp_path / "w", metrics="gmm", published=True)
    # The trap is real: from the bare matrix, this speaker is chosen.
    assert vs.select(distances.distance, 18).selected.sel(speaker="1005")
    for source in (tmp_path / "w", distances):
        chosen = vs.select(source, 18).sel(speaker="1005")
        assert not chosen.candidate_selected.any()
        assert chosen.overall_reference != ""
        assert chosen.little_data


@pytest.mark.slow
def test_shuffled_prompt_names_are_noticed(data, tmp_path, caplog):
    def shuffled(speaker, prompt):
        return speaker, np.random.default_rng(int(speaker)).permutation(PROMPTS)[PROMPTS.index(prompt)]

    vs.ingest(link_crema(data, tmp_path / "corpus", shuffled, speakers=20), tmp_path / "w")
    assert vs.distances(tmp_path / "w").metric.values.tolist() == ["gmm", "voice", "traits"]
    assert "dtw is left out: takes with the same prompt name do not seem to say the same words" in caplog.text
    with pytest.raises(vs.InputError, match="do not seem to say the same words"):
        vs.experiment(tmp_path / "w", source="1001", target="1002")


@pytest.mark.slow
def test_swapped_files_are_set_aside_and_true_takes_are_not(data, tmp_path):
    rng, swaps = np.random.default_rng(0), {}
    for speaker in map(str, range(1010, 1090, 8)):
        a, b = rng.choice(PROMPTS, 2, replace=False).tolist()
        swaps |= {(speaker, a): (speaker, b), (speaker, b): (speaker, a)}
    features = vs.ingest(link_crema(data, tmp_path / "corpus", lambda *t: swaps.get(t, t)), tmp_path / "w")
    distances = vs.distances(tmp_path / "w", metrics="dtw")
    aside = set(zip(distances.set_aside_speaker.values, distances.set_aside_unit.values, strict=True))
    assert swaps.keys() <= aside
    assert len(aside - swaps.keys()) < 0.02 * features.sizes["utterance"]
