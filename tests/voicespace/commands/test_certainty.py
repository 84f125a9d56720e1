"""Findings mark takes and remove only what is certain, and suggestions keep the better takes."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy import signal

import voicespace as vs
from tests.oracles import faults

RATE = 16000
PROMPTS = ("DFA", "IOM", "ITH", "ITS", "IWL")
SPEAKERS = ("1001", "1005", "1006", "1011", "1012", "1013", "1014", "1016")


@pytest.fixture
def sentences(data):
    return {
        (speaker, prompt): soundfile.read(data / f"crema-d/audio/{speaker}_{prompt}_NEU_XX.flac")[0]
        for speaker in SPEAKERS
        for prompt in PROMPTS
    }


def ingested(takes, folder, texts=None):
    vs.ingest(faults.write(takes, RATE, folder / "corpus", texts), folder / "study")
    return vs.takes(folder / "study").set_index(["speaker", "prompt"])


def checked(takes, folder, texts=None):
    ingested(takes, folder, texts)
    vs.check(folder / "study")
    return vs.takes(folder / "study").set_index(["speaker", "prompt"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["speech-commands", "common-voice", "librispeech"])
def test_a_published_corpus_stays_in_use(data, tmp_path, name):
    vs.ingest(data / name, tmp_path)
    vs.check(tmp_path)
    vs.audit(tmp_path, split="none")
    takes = vs.takes(tmp_path)
    removed = takes[~takes.used]
    assert len(removed) <= 0.01 * len(takes)
    assert (removed.speech == 0).all()


@pytest.mark.slow
def test_swapped_sentences_and_silence_are_removed_and_hints_are_only_marked(sentences, tmp_path):
    rng = np.random.default_rng(0)
    swapped = [("1005", "IOM"), ("1005", "ITS")]
    silent, backwards, brief, drowned = [(speaker, "DFA") for speaker in SPEAKERS[2:6]]
    takes = sentences | dict(zip(swapped, map(sentences.get, swapped[::-1]), strict=True))
    takes[silent] = rng.normal(0, 0.003, 2 * RATE)
    takes[backwards] = sentences[backwards][::-1]
    takes[brief] = rng.normal(0, 0.003, 2 * RATE)
    takes[brief][RATE : RATE + 1600] += sentences[brief][np.abs(sentences[brief]).argmax() - 800 :][:1600]
    takes[drowned] = sentences[drowned] + rng.normal(0, sentences[drowned].std(), len(sentences[drowned]))
    found = checked(takes, tmp_path)
    assert set(found.index[~found.used]) == {*swapped, silent}
    assert found.flag[brief] == "no speech: only a brief sound"
    assert found.flag[backwards].startswith("another text")
    assert found.flag[drowned].startswith("noise")


def test_a_text_of_one_word_is_only_marked_however_slowly_it_is_said(sentences, tmp_path):
    swapped = [("1005", "IOM"), ("1005", "IWL")]
    takes = sentences | dict(zip(swapped, map(sentences.get, swapped[::-1]), strict=True))
    found = checked(takes, tmp_path, pd.DataFrame({"prompt": PROMPTS, "text": PROMPTS}))
    assert found.flag[swapped[0]].startswith("another text: it sounds like")
    assert found.used[swapped[0]]


def test_ingest_uses_speech_under_hiss(sentences, tmp_path):
    rng = np.random.default_rng(0)
    noisy = {key: take + rng.normal(0, take.std(), len(take)) for key, take in sentences.items()}
    found = ingested(noisy | {("1001", "hiss"): rng.normal(0, 0.02, 3 * RATE)}, tmp_path)
    assert found.index[~found.used].tolist() == [("1001", "hiss")]


def test_ingest_uses_a_steady_word_that_a_speaker_repeats(data, tmp_path):
    steady = ["up/3f170018_nohash_0.flac", "up/3f170018_nohash_1.flac", "up/3f170018_nohash_2.flac"]
    files = [data / "speech-commands" / name for name in steady]
    files += sorted((data / "speech-commands/yes").glob("*.flac"))[:5]
    speakers = ["steady"] * len(steady) + ["other"] * 5
    vs.ingest(pd.DataFrame({"path": map(str, files), "speaker": speakers}), tmp_path)
    assert vs.takes(tmp_path).used.all()


def with_dropouts(take):
    take = take.copy()
    loudest = np.abs(take).argmax()
    take[loudest : loudest + 500] = 0
    return take


SPOILT = {
    "lost end": lambda take: take[: int(0.55 * len(take))],
    "lost start": lambda take: take[int(0.19 * len(take)) :],
    "clipping": lambda take: np.clip(take / np.quantile(np.abs(take), 0.99), -1, 1),
    "dropouts": with_dropouts,
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", SPOILT)
@pytest.mark.parametrize("weeks", [("week1", "week2"), ("week2", "week1")])
def test_the_best_version_of_a_recording_is_the_original(sentences, tmp_path, fault, weeks):
    key = ("1006", "ITH")
    corpus, study = tmp_path / "corpus", tmp_path / "study"
    spoilt, whole = weeks
    versions = {spoilt: SPOILT[fault](sentences[key]), whole: sentences[key]}
    faults.write(sentences, RATE, corpus / "week1")
    for week in sorted(weeks):
        faults.write({key: versions[week]}, RATE, corpus / week)
        vs.ingest(corpus, study, pattern="{speaker}/{prompt}")
        vs.check(study)
    flags = vs.takes(study).set_index("path").flag
    assert flags[str(corpus / whole / "1006/ITH.wav")] == ""
    assert flags[str(corpus / spoilt / "1006/ITH.wav")] == f"copy: the same recording as {whole}/1006/ITH.wav"
    if fault != "dropouts":  # Only `check` looks for dropouts.
        assert vs.audit(study).copy_of_take.values.tolist() == [f"{whole}/1006/ITH.wav"]


@pytest.mark.slow
def test_the_second_voice_is_the_smaller_part(tmp_path):
    vs.synth(tmp_path / "corpus", speakers=10, prompts=24)
    thin = sorted((tmp_path / "corpus/s0002").glob("*.wav"))[16:]
    for file in thin:
        samples, rate = soundfile.read(file)
        filtered = signal.sosfilt(signal.butter(2, 250, "high", fs=rate, output="sos"), samples)
        filtered = signal.lfilter([1, -0.9], 1, filtered)
        soundfile.write(file, 0.5 * filtered * samples.std() / filtered.std(), rate)
    vs.ingest(tmp_path / "corpus", tmp_path / "study")
    second = vs.audit(tmp_path / "study").second_voice_utterance.values
    assert vs.takes(tmp_path / "study").path[second].tolist() == list(map(str, thin))
