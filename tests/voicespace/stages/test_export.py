import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

import voicespace as vs
from tests.support import snapshot

FORMATS = ["kaldi", "lhotse", "nemo", "csv"]
SPEAKERS = ["Zoë O'Neil", "a", "a-b", "=1+1", "007", "x"]
TEXTS = ["One, “two”.", "-three; four", "five six"]


@pytest.fixture(scope="module")
def awkward(once, corpus):
    """Spans of stereo files and whole WAV and FLAC files, with spaces, repeated names and a tone."""

    def fill(folder):
        (folder / "my audio").mkdir(parents=True)
        rows = []
        for k, speaker in enumerate(SPEAKERS):
            takes = [soundfile.read(corpus / f"s{k + 1:04}/p{p:03}.wav")[0] for p in (1, 2, 3)]
            ends = np.cumsum([len(take) for take in takes]) / 8000
            for p, take in enumerate(takes):
                row = {"speaker": speaker, "utterance": f"take {p}", "prompt": f"p{p}", "text": TEXTS[p]}
                if k < 2:
                    whole, path = np.concatenate(takes), f"my audio/call {k}.wav"
                    soundfile.write(folder / path, np.roll(np.c_[whole, whole[::-1]], k, axis=1), 8000)
                    row |= {"channel": k, "start": ends[p - 1] if p else 0, "end": ends[p]}
                else:
                    path = f"my audio/{k}'s $take {p}.{'flac' if k % 2 else 'wav'}"
                    soundfile.write(folder / path, take, 8000)
                rows.append({"path": path, **row, "Sex": ["Female", "Male"][k % 2], "age": 20 + k})
        time = np.arange(16000) / 8000
        soundfile.write(
            folder / "tone.wav",
            0.3 * np.sin(2000 * time) * (abs(time - 1) < 0.6) + 1e-4 * np.sin(1e4 * time**2),
            8000,
        )
        rows.append(rows[-1] | {"path": "tone.wav", "utterance": "tone", "prompt": "p9", "text": "beep"})
        pd.DataFrame(rows).to_csv(folder / "listing.csv", index=False)
        vs.ingest(folder / "listing.csv", folder / "w")
        vs.distances(folder / "w", metrics="gmm")
        vs.split(folder / "w", {"train": 4, "test": 2}, pin={"train": ["a", "a-b"], "test": ["007", "x"]})

    return once("awkward", fill) / "w"


def utterances(workspace):
    """Each with a fingerprint of its features, which differ if the span or the channel does."""
    features = vs.open_result(workspace, "features")
    names = ("utterance_speaker", "utterance_name", "utterance_prompt", "utterance_text", "audio_path")
    mfcc, spans = (
        features.mfcc.values,
        zip(features.frame_start.values, features.frame_count.values, strict=True),
    )
    prints = [mfcc[start : start + count].tobytes() for start, count in spans]
    return set(zip(*(features[name].values for name in names), prints, strict=True))


@pytest.mark.parametrize(
    "format", [pytest.param(each, marks=pytest.mark.slow) for each in FORMATS[:3]] + ["csv"]
)
def test_ingest_reads_an_export_back_to_the_same_utterances(awkward, format, tmp_path):
    written = vs.export(awkward, "split", format=format, output=tmp_path / "out")
    assert written[["panel", "utterances", "not_speech"]].values.tolist() == [
        ["train", 12, 0],
        ["test", 6, 1],
    ]
    spoken = {each for each in utterances(awkward) if each[1] != "tone"}
    for folder, speakers in (("", SPEAKERS), ("test", ["007", "x"])):
        back = vs.ingest(tmp_path / "out" / folder, tmp_path / f"back{folder}")
        assert utterances(tmp_path / f"back{folder}") == {each for each in spoken if each[0] in speakers}
        assert back.age.sel(speaker=speakers).values.tolist() == [20 + SPEAKERS.index(s) for s in speakers]
        assert back.Sex.sel(speaker="x") == "Male"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["kaldi", "lhotse"])
def test_lhotse_loads_and_validates_it_and_hears_the_right_samples(awkward, corpus, format, tmp_path):
    import lhotse
    from lhotse.kaldi import load_kaldi_data_dir

    heard = []
    for folder in vs.export(awkward, "split", format=format, output=tmp_path).folder:
        if format == "kaldi":
            recordings, supervisions, _ = load_kaldi_data_dir(folder, 8000)
        else:
            recordings, supervisions = (
                lhotse.load_manifest(f"{folder}/{name}.jsonl.gz") for name in ("recordings", "supervisions")
            )
        lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
        for each in supervisions:
            samples = recordings[each.recording_id].load_audio(each.channel, each.start, each.duration)[0]
            heard.append((each.text, each.gender, samples.tobytes()))
    said = [
        (
            TEXTS[p],
            "fm"[k % 2],
            soundfile.read(corpus / f"s{k + 1:04}/p{p + 1:03}.wav", dtype="f4")[0].tobytes(),
        )
        for k in range(6)
        for p in range(3)
    ]
    assert sorted(heard) == sorted(said)


def test_a_kaldi_directory_is_sorted_by_utterance_and_by_speaker_alike(awkward, tmp_path):
    vs.export(awkward, "split", format="kaldi", output=tmp_path)
    for file in set(tmp_path.glob("*/*")) - set(tmp_path.glob("*/*.csv")):
        keys = [line.split()[0] for line in file.read_bytes().splitlines()]
        assert keys == sorted(set(keys)), file
    speakers = [line.split()[1] for line in (tmp_path / "train/utt2spk").read_bytes().splitlines()]
    assert speakers == sorted(speakers)


def test_a_named_selection_goes_into_the_folder_itself(workspace, tmp_path):
    chosen = vs.select(workspace, 3, name="wave-1", random_lists=100)
    vs.export(workspace, "wave-1", format="nemo", output=tmp_path / "out")
    rows = list(map(json.loads, (tmp_path / "out/manifest.json").read_text().splitlines()))
    assert {row["speaker"] for row in rows} == set(chosen.speaker.values[chosen.selected.values])
    assert [row["duration"] for row in rows] == [soundfile.info(r["audio_filepath"]).duration for r in rows]


def test_with_disjoint_prompts_no_text_is_in_two_panels(workspace, tmp_path):
    result = vs.split(workspace, {"train": 24, "dev": 6, "test": 6}, disjoint_prompts=True)
    written = vs.export(workspace, "split", output=tmp_path / "out")
    texts = [set(pd.read_csv(f"{folder}/manifest.csv").text) for folder in written.folder]
    assert list(map(len, texts)) == [4, 1, 1]
    assert len(set.union(*texts)) == 6
    features = vs.open_result(workspace, "features")
    assert (written.utterances + written.other_prompts).sum() == features.sizes["utterance"]
    spoken = features.speech_frames.sum() / 100
    assert (result.panel_speech + result.dropped_speech).sum() == pytest.approx(spoken.item())
    assert result.dropped_speech.sum() / spoken == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_a_second_export_leaves_nothing_of_the_first_and_spares_what_was_edited(awkward, tmp_path, caplog):
    work = shutil.copytree(awkward.parent, tmp_path / "copy") / "w"
    export = lambda **more: vs.export(work, "split", format="kaldi", output=tmp_path / "out", **more)  # noqa: E731
    export()
    assert (tmp_path / "out/train/segments").exists()
    vs.split(work, {"train": 2, "dev": 4}, pin={"train": ["007", "x"]})
    export()
    assert not (tmp_path / "out/train/segments").exists()
    assert f"may share speakers with it: the manifests in {tmp_path}/out/test" in caplog.text
    (tmp_path / "out/dev/text").write_text("corrected by me")
    before = snapshot(tmp_path / "out")
    vs.split(work, {"train": 3, "dev": 3})
    with pytest.raises(vs.InputError, match="text exists"):
        export()
    assert snapshot(tmp_path / "out") == before
    assert export(force=True).speakers.tolist() == [3, 3]


def test_what_cannot_be_exported_is_named(awkward, tmp_path):
    with pytest.raises(vs.InputError, match="no selection or split called splt"):
        vs.export(awkward, "splt", output=tmp_path)
    with pytest.raises(vs.InputError, match="has no selection"):
        vs.export(awkward, "selection", output=tmp_path)
    vs.select(tmp_path / "w", 1, embeddings={"a": [1, 0], "b": [1, 1]}, random_lists=10)
    with pytest.raises(vs.InputError, match="no audio to list"):
        vs.export(tmp_path / "w", "selection", output=tmp_path / "out")
