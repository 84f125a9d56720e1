import hashlib
import io
import json
import shutil
import subprocess
import sys
import tracemalloc
import wave
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

import voicespace as vs
from tests.recorders import record
from tests.support import snapshot
from voicespace.commands import export as export_audio
from voicespace.data.audio import read_clip
from voicestore.files import locate
from voicestore.inputs.audio import Clip, Raw
from voicestore.outputs.exports import lock_export
from voicestore.outputs.manifests import portable
from voicestore.store.workspace import Workspace

FORMATS = ["kaldi", "lhotse", "nemo", "csv", "jsonl"]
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
                rows.append(
                    {"path": path, **row, "Sex": ["Female", "Male"][k % 2], "age": 20 + k, "stop": p + 1}
                )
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


def rows_of(folder, name="manifest.jsonl"):
    return list(map(json.loads, Path(folder, name).read_text().splitlines()))


def split_in_two(workspace, test, **options):
    """With these speakers as the test panel, on made-up vectors."""
    ids = vs.speakers(workspace).index
    vectors = dict(zip(ids, np.random.default_rng(0).normal(size=(len(ids), 4)), strict=True))
    sizes = {"train": len(ids) - len(test), "test": len(test)}
    pins = {"train": sorted(set(ids) - set(test)), "test": test}
    return vs.split(workspace, sizes, embeddings=vectors, pin=pins, **options)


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", [pytest.param(each, marks=pytest.mark.slow) for each in FORMATS[:4]] + ["jsonl"]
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
    takes = vs.takes(tmp_path / "back")
    stop = takes["take_stop" if format == "nemo" else "stop"]
    assert set(zip(takes.prompt, stop.astype(float), strict=True)) == {("p0", 1), ("p1", 2), ("p2", 3)}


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


@pytest.mark.slow
def test_a_named_selection_goes_into_the_folder_itself(workspace, tmp_path):
    chosen = vs.select(workspace, 3, name="wave-1", random_lists=100)
    vs.export(workspace, "wave-1", format="nemo", output=tmp_path / "out")
    rows = list(map(json.loads, (tmp_path / "out/manifest.json").read_text().splitlines()))
    assert {row["speaker"] for row in rows} == set(chosen.speaker.values[chosen.selected.values])
    assert [row["duration"] for row in rows] == [soundfile.info(r["audio_filepath"]).duration for r in rows]


def test_with_disjoint_prompts_no_text_is_in_two_panels(workspace, tmp_path):
    result = vs.split(workspace, {"train": 24, "dev": 6, "test": 6}, disjoint_prompts=True)
    written = vs.export(workspace, "split", output=tmp_path / "out")
    texts = [{row["text"] for row in rows_of(folder)} for folder in written.folder]
    assert list(map(len, texts)) == [4, 1, 1]
    assert len(set.union(*texts)) == 6
    features = vs.open_result(workspace, "features")
    assert (written.utterances + written.other_prompts).sum() == features.sizes["utterance"]
    spoken = features.speech_frames.sum() / 100
    assert (result.panel_speech + result.dropped_speech).sum() == pytest.approx(spoken.item())
    assert result.dropped_speech.sum() / spoken == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_a_second_export_leaves_nothing_of_the_first_and_spares_what_was_edited(awkward, tmp_path):
    work = shutil.copytree(awkward.parent, tmp_path / "copy") / "w"
    export = lambda **more: vs.export(work, "split", format="kaldi", output=tmp_path / "out", **more)  # noqa: E731
    export()
    assert (tmp_path / "out/train/segments").exists()
    vs.split(work, {"train": 2, "dev": 4}, pin={"train": ["007", "x"]})
    export()
    assert not (tmp_path / "out/train/segments").exists()
    assert not (tmp_path / "out/test").exists()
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


def test_text_is_exact_by_default_and_csv_says_what_it_changed(awkward, tmp_path, caplog):
    vs.export(awkward, "split", output=tmp_path)
    rows = rows_of(tmp_path / "train")
    assert ({row["text"] for row in rows}, {row["speaker"] for row in rows}) == (
        set(TEXTS),
        set(SPEAKERS[:4]),
    )
    assert "apostrophe" not in caplog.text
    vs.export(awkward, "split", format="csv", output=tmp_path)
    assert "9 cells start with" in caplog.text
    assert pd.read_csv(tmp_path / "test/manifest.csv").text[1] == "'-three; four"
    # The same split in another format can leak nothing.
    assert rows_of(tmp_path / "train") == rows


def test_nemo_has_the_channel_on_every_row_of_every_panel(awkward, tmp_path):
    vs.export(awkward, "split", format="nemo", output=tmp_path)
    rows = rows_of(tmp_path / "train", "manifest.json") + rows_of(tmp_path / "test", "manifest.json")
    assert all(row["channel_selector"] == (row["speaker"] == "a") for row in rows)


def test_takes_without_speech_are_kept_only_on_request_and_then_marked(awkward, tmp_path):
    written = vs.export(awkward, "split", keep_flagged=True, output=tmp_path)
    assert written[["utterances", "not_speech", "flagged"]].values.tolist() == [[12, 0, 0], [7, 0, 1]]
    assert {row["utterance"]: row["flag"] for row in rows_of(tmp_path / "test") if row["flag"]} == {
        "tone": "not speech"
    }


@pytest.fixture
def four(corpus, tmp_path):
    """Four speakers of two takes, not yet ingested."""
    for k in range(1, 5):
        (tmp_path / f"c/s{k}").mkdir(parents=True)
        for name in ("p001.wav", "p002.wav"):
            shutil.copy(corpus / f"s{k:04}" / name, tmp_path / f"c/s{k}")
    return tmp_path / "c"


@pytest.mark.slow
@pytest.mark.parametrize("has_record", [True, False])
def test_another_split_in_another_format_removes_the_old_manifests_and_no_others(four, tmp_path, has_record):
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s1"])
    vs.export(work, "split", format="csv", output=(out := tmp_path / "out"))
    (out / "train/text").write_text("mine")
    if not has_record:
        for file in out.glob("*/.voicespace-export"):
            file.unlink()
    split_in_two(work, ["s2"])
    vs.export(work, "split", format="nemo", output=out, force=True)
    names = {str(file.relative_to(out)) for file in out.glob("*/[!.]*")}
    assert sorted(each.name for each in out.iterdir()) == ["test", "train"]
    assert names == {"test/manifest.json", "train/manifest.json", "train/text"}


@pytest.mark.slow
def test_a_recording_is_written_into_one_panel_even_if_its_speakers_are_pinned_apart(four, tmp_path):
    shutil.copy(four / "s1/p001.wav", four / "s4/p003.wav")
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s4"])
    written = vs.export(work, "split", output=tmp_path / "out")
    train, test = ({Path(row["path"]).read_bytes() for row in rows_of(each)} for each in written.folder)
    assert (len(train), len(test), train & test, written.repeated.tolist()) == (6, 2, set(), [0, 1])


def test_kaldi_gets_no_symbol_that_its_validator_refuses(four, tmp_path, caplog):
    rows = [(f"s{k}/p001.wav", f"s{k}", f"<s> word\u00a0{k} #0 </s>") for k in range(1, 5)]
    pd.DataFrame(rows, columns=["path", "speaker", "text"]).to_csv(four / "manifest.csv", index=False)
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s4"])
    vs.export(work, "split", format="kaldi", output=tmp_path / "out")
    assert (tmp_path / "out/test/text").read_text() == "s4-p001 word 4\n"
    assert "'<s>'" in caplog.text


@pytest.mark.slow
def test_each_fold_is_tested_against_the_others(workspace, tmp_path):
    panel = vs.split(workspace, {"held": 6}, folds=3).panel.to_series()
    written = vs.export(workspace, "split", output=tmp_path / "out").set_index("panel")
    speakers = {name: {row["speaker"] for row in rows_of(folder)} for name, folder in written.folder.items()}
    assert len(speakers) == 7
    assert speakers["held"] == set(panel.index[panel == "held"])
    for fold in ("fold0", "fold1", "fold2"):
        assert speakers[f"{fold}/test"] == set(panel.index[panel == fold])
        assert speakers[f"{fold}/train"] == set(panel.index[~panel.isin([fold, "held"])])


@pytest.mark.slow
def test_a_copy_of_folds_holds_each_take_once_and_reads_back_so(four, tmp_path):
    vs.ingest(four, work := tmp_path / "w")
    vs.split(work, folds=2, embeddings={f"s{k}": [1, k] for k in range(1, 5)})
    vs.export(work, "split", copy=True, output=tmp_path / "out")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    train, test = (
        {(moved / each / row["path"]).resolve() for row in rows_of(moved / each)}
        for each in ("fold0/train", "fold0/test")
    )
    assert (len(train), len(test), train | test) == (4, 4, set(moved.rglob("*.flac")))
    assert vs.ingest(moved, tmp_path / "back").sizes["utterance"] == 8


def test_a_copy_stands_alone_after_a_move_and_reads_back_to_the_same_takes(awkward, tmp_path):
    vs.export(awkward, "split", copy=True, output=tmp_path / "out")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    files = {str(file.relative_to(moved)): file.read_bytes() for file in moved.rglob("*") if file.is_file()}
    assert not [name for name, data in files.items() if b"/my audio" in data or bytes(tmp_path) in data]
    listed = dict(line.split("  ")[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert listed == {
        name: hashlib.sha256(data).hexdigest() for name, data in files.items() if ".voicespace" not in name
    }
    for line in (
        "| train | 4 | 12 |",
        "| Female | 1 | 2 |",
        "- takes (not speech): 1",
        "16-bit FLAC at 8000 Hz",
    ):
        assert line in files["README.md"].decode()
    vs.ingest(moved, tmp_path / "back")
    before, after = (
        {(*each[:4], each[5]) for each in utterances(w) if each[1] != "tone"}
        for w in (awkward, tmp_path / "back")
    )
    assert before == after


@pytest.mark.slow
def test_a_copy_writes_only_what_is_missing_and_spares_an_edited_file(four, tmp_path):
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s1"])
    vs.export(work, "split", copy=True, output=(out := tmp_path / "out"))
    lost, *others = sorted(out.glob("*/audio/*"))
    data, times = lost.read_bytes(), [file.stat().st_mtime_ns for file in others]
    lost.unlink()
    vs.export(work, "split", copy=True, output=out)
    assert (lost.read_bytes(), [file.stat().st_mtime_ns for file in others]) == (data, times)
    lost.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    split_in_two(work, ["s2"])
    before = snapshot(out)
    with pytest.raises(vs.InputError, match=f"{lost.name} exists"):
        vs.export(work, "split", copy=True, output=out)
    assert snapshot(out) == before
    vs.export(work, "split", copy=True, sample_rate=16000, output=out, force=True)
    assert [file.name for file in sorted(out.glob("test/audio/*"))] == ["s2-p001.flac", "s2-p002.flac"]
    assert [soundfile.info(file).samplerate for file in out.glob("*/audio/*")] == [16000] * 8


@pytest.mark.slow
def test_an_interrupted_copy_goes_on_where_it_stopped_and_its_wav_has_a_bare_header(
    four, tmp_path, monkeypatch
):
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s1"])
    put, done = export_audio.put, []

    def until_full(path, data):
        if path.name.startswith("s4") and not (tmp_path / "room").exists():
            raise OSError("No space left on device")
        put(path, data)
        done.append(path.name)

    monkeypatch.setattr(export_audio, "put", until_full)
    with pytest.raises(OSError, match="No space"):
        vs.export(work, "split", format="kaldi", copy=True, output=(out := tmp_path / "out"))
    assert done
    (tmp_path / "room").touch()
    vs.export(work, "split", format="kaldi", copy=True, output=out)
    assert len(done) == len(set(done)) == 8
    assert (out / "test/audio/s1-p001.wav").read_bytes()[36:] == (four / "s1/p001.wav").read_bytes()[36:]


@pytest.mark.slow
def test_an_export_spares_another_one_in_a_folder_below(four, tmp_path):
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s1"])
    vs.select(work, 2, embeddings={f"s{k}": [1, k] for k in range(1, 5)}, random_lists=10)
    vs.export(work, "selection", output=tmp_path / "out/wave")
    split_in_two(work, ["s2"])
    vs.export(work, "split", output=tmp_path / "out")
    assert len(rows_of(tmp_path / "out/wave")) == 4


@pytest.mark.slow
def test_a_whole_mp3_that_states_no_length_is_not_decoded_again(four, tmp_path, monkeypatch):
    for file in sorted(four.glob("*/*.wav")):
        record(
            file.with_suffix(".mp3"),
            soundfile.read(file, dtype="f4")[0],
            "mp3",
            "libmp3lame",
            piped=True,
            rate=8000,
        )
        file.unlink()
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s1"])
    lengths = [len(read_clip(Clip(str(file)), 8000).samples) / 8000 for file in sorted(four.glob("s1/*"))]
    monkeypatch.setattr(export_audio, "copy_audio", lambda takes, *_: (takes.iloc[:0], []))
    monkeypatch.setattr("av.AudioFifo", None)
    vs.export(work, "split", output=tmp_path / "out")
    assert [row["duration"] for row in rows_of(tmp_path / "out/test")] == lengths


@pytest.mark.slow
def test_a_copy_keeps_24_bits_and_no_path_of_this_machine(four, tmp_path):
    for file in four.glob("*/*.wav"):
        soundfile.write(file, 0.77 * soundfile.read(file)[0], 8000, "PCM_24")
    rows = [(f"s{k}/p001.wav", f"s{k}", f"/home/me/raw/{k}.dat") for k in range(1, 5)]
    pd.DataFrame(rows, columns=["path", "speaker", "origin"]).to_csv(four / "manifest.csv", index=False)
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s4"])
    vs.export(work, "split", copy=True, output=tmp_path / "out")
    (row,) = rows_of(tmp_path / "out/test")
    assert "origin" not in row
    ours, theirs = (
        soundfile.read(file)[0] for file in (tmp_path / "out/test" / row["path"], four / "s4/p001.wav")
    )
    assert np.array_equal(ours, theirs)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_moved_copy_loads_in_hugging_face_datasets_and_lhotse(awkward, tmp_path, monkeypatch):
    import datasets
    import lhotse

    # `datasets` imports this encoder even for files that it only points to, and its usual build needs CUDA.
    monkeypatch.setitem(sys.modules, "torchcodec.encoders", SimpleNamespace(AudioEncoder=None))

    vs.export(awkward, "split", format="lhotse", copy=True, output=tmp_path / "out")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    for place in ({"path": str(moved)}, {"path": "audiofolder", "data_dir": str(moved)}):
        panels = datasets.load_dataset(**place, cache_dir=str(tmp_path / "cache"))
        assert panels.num_rows == {"train": 12, "test": 6}
        for panel, rows in panels.items():
            manifests = (
                lhotse.load_manifest(moved / f"{panel}/{name}.jsonl.gz")
                for name in ("recordings", "supervisions")
            )
            cuts = lhotse.CutSet.from_manifests(*manifests).with_recording_path_prefix(moved / panel)
            loaded = {
                (cut.supervisions[0].speaker, cut.supervisions[0].text): cut.load_audio()[0] for cut in cuts
            }
            assert isinstance(rows.features["audio"], datasets.Audio)
            for row in rows.data.to_pylist():
                samples = soundfile.read(row["audio"]["path"], dtype="f4")[0]
                assert np.array_equal(samples, loaded[row["speaker"], row["text"]])
                assert row["age"] == 20 + SPEAKERS.index(row["speaker"])


def _stale_header(file, samples):
    soundfile.write(file, samples, 16000, "PCM_16", format="WAV")
    data = file.read_bytes()
    file.write_bytes(data[:40] + (16000).to_bytes(4, "little") + data[44:])


def _flac_of_no_length(file, samples):
    soundfile.write(file, samples, 16000)
    data = file.read_bytes()
    file.write_bytes(data[:22] + bytes(4) + data[26:])


def _joined(*kind):
    def write(file, samples):
        file.write_bytes(
            b"".join(record(file, half, *kind).read_bytes() for half in np.array_split(samples, 2))
        )

    return write


def _by_ffmpeg(*kind, **options):
    return lambda file, samples: record(file, samples, *kind, **options)


def _by_libsndfile(kind, subtype):
    return lambda file, samples: soundfile.write(file, samples, 16000, subtype, format=kind)


INTACT = {
    "plain.wav": _by_libsndfile("WAV", "PCM_16"),
    "deep.wav": _by_libsndfile("WAV", "PCM_24"),
    "alaw.wav": _by_libsndfile("WAV", "ALAW"),
    "long.wav": _by_libsndfile("RF64", "PCM_16"),
    "sphere.wav": _by_libsndfile("NIST", "PCM_16"),
    "piped.wav": _by_ffmpeg("wav", "pcm_s16le", piped=True),
    "g722.wav": _by_ffmpeg("wav", "g722"),
    "lossless.flac": _by_libsndfile("FLAC", "PCM_16"),
    "apple.aiff": _by_libsndfile("AIFF", "PCM_16"),
    "vorbis.ogg": _by_libsndfile("OGG", "VORBIS"),
    "ogg.opus": _by_ffmpeg("ogg", "libopus"),
    "lame.mp3": _by_ffmpeg("mp3", "libmp3lame"),
    "piped.mp3": _by_ffmpeg("mp3", "libmp3lame", piped=True),
    "phone.m4a": _by_ffmpeg("ipod", "aac"),
    "browser.webm": _by_ffmpeg("webm", "libopus", piped=True),
    "windows.wma": _by_ffmpeg("asf", "wmav2"),
    "core.caf": _by_ffmpeg("caf", "alac"),
}
REPAIRED = {
    "stale.wav": _stale_header,
    "piped.flac": _flac_of_no_length,
    "joined.mp3": _joined("mp3", "libmp3lame"),
    "chained.opus": _joined("ogg", "libopus"),
    "gap.webm": _by_ffmpeg("webm", "libopus", lost=(0.5, 0.9)),
    "gap.wma": _by_ffmpeg("asf", "wmav2", lost=(0.5, 0.9)),
    "headerless.raw": _by_libsndfile("RAW", "PCM_16"),
}


@pytest.fixture(scope="module")
def containers(once, data):
    """A speaker for each kind of file, with the whole file and a span of it as takes."""

    def fill(folder):
        folder.mkdir()
        sentences = sorted((data / "vcc2016/SM1").iterdir(), key=lambda file: -file.stat().st_size)
        rows = []
        for (name, write), sentence in zip((INTACT | REPAIRED).items(), sentences, strict=False):
            write(folder / name, soundfile.read(sentence, 48000, dtype="f4")[0])
            rows += [(name, name, "whole", None, None), (name, name, "span", 1.25, 2.5)]
        pd.DataFrame(rows, columns=["path", "speaker", "text", "start", "end"]).to_csv(
            folder / "manifest.csv", index=False
        )
        vs.ingest(folder / "manifest.csv", folder / "w", raw_encoding="pcm16", raw_rate=16000, max_loss=0)
        split_in_two(folder / "w", list(REPAIRED))

    return once("containers", fill)


def heard_by_lhotse(folder):
    import lhotse

    recordings, supervisions = (
        lhotse.load_manifest(f"{folder}/{name}.jsonl.gz") for name in ("recordings", "supervisions")
    )
    lhotse.validate_recordings_and_supervisions(recordings, supervisions)
    for each in supervisions:
        yield (
            each.speaker,
            each.text,
            recordings[each.recording_id].load_audio(each.channel, each.start, each.duration)[0],
        )


def heard_by_kaldi(folder):
    """Kaldi takes only 16-bit PCM, and believes the length in its header."""
    scp, text, speaker, names = (
        dict(line.split(maxsplit=1) for line in Path(folder, name).read_text().splitlines())
        for name in ("wav.scp", "text", "utt2spk", "spk2name")
    )
    sounds = {}
    for name, source in scp.items():
        data = (
            subprocess.check_output(source[:-1], shell=True)
            if source[-1] == "|"
            else Path(source).read_bytes()
        )
        with wave.open(io.BytesIO(data)) as file:
            assert file.getparams()[:3] == (1, 2, 16000)
            sounds[name] = np.frombuffer(file.readframes(10**6), "<i2") / 2**15
    spans = {name: sounds.get(name) for name in text}
    if (segments := Path(folder, "segments")).exists():
        for name, recording, *times in map(str.split, segments.read_text().splitlines()):
            spans[name] = sounds[recording][slice(*(round(16000 * float(time)) for time in times))]
    return [(names[speaker[name]], text[name], samples) for name, samples in spans.items()]


def heard_by_nemo(folder):
    """NeMo tries libsndfile, and then FFmpeg."""
    for row in rows_of(folder, "manifest.json"):
        try:
            samples, rate = soundfile.read(row["audio_filepath"])
        except soundfile.LibsndfileError:
            command = ["ffmpeg", "-v", "error", "-i", row["audio_filepath"], "-f", "wav", "-"]
            samples, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
        first = round(16000 * row.get("offset", 0))
        yield (
            row["speaker"],
            row["text"],
            soxr.resample(samples, rate, 16000)[first:][: round(16000 * row["duration"])],
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("format", "hear"), [("lhotse", heard_by_lhotse), ("kaldi", heard_by_kaldi), ("nemo", heard_by_nemo)]
)
def test_each_kind_of_file_gives_its_tool_the_samples_that_ingest_read(containers, format, hear, tmp_path):
    written = vs.export(containers / "w", "split", format=format, output=tmp_path)
    assert written.utterances.tolist() == [2 * len(INTACT), 2 * len(REPAIRED)]
    assert [len(list(Path(folder).glob("audio/*"))) for folder in written.folder] == [0, 2 * len(REPAIRED)]
    wrong = []
    for name, text, theirs in (each for folder in written.folder for each in hear(folder)):
        span = (1.25, 2.5) if text == "span" else (0, np.nan)
        ours = read_clip(Clip(str(containers / name), 0, *span, Raw("pcm16", 16000)), 16000).samples
        count = min(len(ours), len(theirs))
        # Decoders of lossy formats differ a little, and by a frame at the end.
        error, missing = np.std(ours[:count] - theirs[:count]) / np.std(ours), abs(len(ours) - len(theirs))
        if error > 0.05 or missing > 1024:
            wrong.append((name, text, error, missing))
    assert not wrong


@pytest.mark.slow
def test_whole_mono_files_are_described_without_being_opened_unless_one_has_gone(four, tmp_path, monkeypatch):
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s1"])
    opened, describe = [], export_audio._describe
    monkeypatch.setattr(export_audio, "_describe", lambda *given: opened.append(given) or describe(*given))
    vs.export(work, "split", format="lhotse", output=tmp_path / "out")
    recordings = pd.read_json(tmp_path / "out/test/recordings.jsonl.gz", lines=True)
    files = sorted(four.glob("s1/*"))
    assert recordings.num_samples.tolist() == [soundfile.info(file).frames for file in files]
    assert not opened
    files[0].unlink()
    with pytest.raises(vs.InputError, match=f"{files[0].name}: unreadable: no such file"):
        vs.export(work, "split", output=tmp_path / "again")


@pytest.mark.slow
def test_a_whole_corpus_is_filtered_and_its_datasheet_gives_each_reason(four, tmp_path):
    (four / "s1/p003.wav").write_bytes(b"no audio at all")
    pd.DataFrame({"speaker": ["s1", "s2", "s3", "s4"], "age": [20, 35, 50, 65]}).to_csv(
        four / "speakers.csv", index=False
    )
    vs.ingest(four, work := tmp_path / "w", max_loss=1)
    (tmp_path / "fix.csv").write_text("action,path,note\ndrop,s2/p001.wav,Ann asked\n")
    vs.decide(work, tmp_path / "fix.csv")
    written = vs.export(
        work, where=["age=30..", "speaker=s2", "speaker=s3"], copy=True, output=tmp_path / "out"
    )
    assert written[["utterances", "filtered"]].values.tolist() == [[3, 4]]
    assert [row["path"] for row in rows_of(tmp_path / "out")] == [
        f"audio/{name}.flac" for name in ("s2-p002", "s3-p001", "s3-p002")
    ]
    sheet = (tmp_path / "out/README.md").read_text()
    assert sorted(sheet.partition("## What was left out")[2].strip().splitlines()) == [
        "- takes (dropped by the corrections): 1",
        "- takes (filtered out by --where): 4",
        "- takes (unreadable): 1",
    ]
    assert "filtered by: age=30.., speaker\n" in sheet
    lengths = {str(file): soundfile.info(file).duration for file in four.glob("s[34]/*.wav")}
    limit = np.median(list(lengths.values()))
    vs.export(work, where={"duration": f"..{limit}", "age": "50..", "flag": "none"}, output=tmp_path / "out")
    assert {row["path"] for row in rows_of(tmp_path / "out")} == {k for k, v in lengths.items() if v <= limit}
    with pytest.raises(vs.InputError, match="no take has duration=900"):
        vs.export(work, where="duration=900..", output=tmp_path / "out")


@pytest.mark.slow
def test_names_stay_distinct_on_macos_and_windows(four, tmp_path):
    names = ["a", "A", "a_2", "한", "\u1112\u1161\u11ab", "nul", "COM1.x", "console"]
    assert portable(names) == ["a", "A_3", "a_2", "한", "\u1112\u1161\u11ab_2", "nul_", "COM1_.x", "console"]
    vs.ingest(four, work := tmp_path / "w")
    vectors = {f"s{k}": [1, k] for k in range(1, 5)}
    vs.split(work, {"aux": 1, "a-b": 1, "a.b": 1, "readme.md": 1}, embeddings=vectors)
    written = vs.export(work, "split", copy=True, output=tmp_path / "out")
    assert [Path(folder).name for folder in written.folder] == ["aux_", "a-b", "a.b", "readme.md_2"]
    (config,) = json.loads((tmp_path / "out/README.md").read_text().splitlines()[1].removeprefix("configs: "))
    assert len({each["split"] for each in config["data_files"]}) == 4
    assert str(pq.read_schema(tmp_path / "out/a-b/metadata.parquet").field("file_name").type) == "string"


@pytest.mark.slow
def test_the_header_that_keys_the_cache_of_datasets_changes_with_the_split(four, tmp_path):
    vs.ingest(four, work := tmp_path / "w")
    headers = []
    for speaker in ("s2", "s3", "s2"):
        split_in_two(work, [speaker])
        vs.export(work, "split", copy=True, output=tmp_path / "out")
        headers.append((tmp_path / "out/README.md").read_text().splitlines()[1])
    assert headers[0] == headers[2] != headers[1]


def test_a_second_export_to_a_folder_waits_for_the_first(four, tmp_path):
    vs.ingest(four, work := tmp_path / "w")
    with ThreadPoolExecutor() as pool:
        with lock_export(locate(tmp_path / "out"), Workspace.open(work)):
            second = pool.submit(vs.export, work, output=tmp_path / "out")
            assert not wait([second], 1).done
        assert second.result().utterances.item() == 8


KILLED_EXPORT = """
import os, pathlib, sys, voicespace as vs
replace = pathlib.Path.replace
pathlib.Path.replace = lambda new, to: os._exit(9) if to.endswith(sys.argv[3]) else replace(new, to)
vs.export(sys.argv[1], "split", format="kaldi", copy=True, output=sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.parametrize("last_file", ["s3-p001.wav", "test/wav.scp", "SHA256SUMS"])
def test_a_killed_export_leaves_no_unlisted_file_after_the_next(four, tmp_path, last_file):
    vs.ingest(four, work := tmp_path / "w")
    split_in_two(work, ["s1"])
    out = tmp_path / "out"
    assert subprocess.call([sys.executable, "-c", KILLED_EXPORT, work, out, last_file]) == 9
    assert list(out.rglob("*.partial"))
    vs.export(work, copy=True, output=out)
    listed = {line.split()[1] for line in (out / "SHA256SUMS").read_text().splitlines()}
    found = {str(path.relative_to(out)) for path in out.rglob("*")}
    assert found == {*listed, "audio", "SHA256SUMS", ".voicespace-export"}


def test_a_long_take_is_copied_exactly_in_no_more_memory_than_a_short_one(tmp_path):
    encoding = export_audio.CopySettings("audio", "wav", None, None, None)
    peaks = []
    for minutes in (3, 12):
        samples = np.random.default_rng(0).integers(-9000, 9000, minutes * 60 * 16000, np.int16)
        soundfile.write(source := tmp_path / "long.wav", samples, 16000)
        take = {"path": str(source), "channel": 0, "start": 0.0, "end": np.nan}
        takes = pd.DataFrame([take | {"rate": rate, "file": f"{rate}.wav"} for rate in (16000, 8000)])
        tracemalloc.start()
        found = export_audio._copy(locate(tmp_path), None, encoding, takes)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found.samples.tolist() == [len(samples), len(samples) // 2]
        assert np.array_equal(soundfile.read(tmp_path / "16000.wav", dtype="i2")[0], samples)
    halved = soxr.resample(samples / 2**15, 16000, 8000)
    assert np.abs(soundfile.read(tmp_path / "8000.wav")[0] - halved).max() < 2**-15
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.slow
def test_the_datasheet_states_bands_and_quotas_in_words(workspace, tmp_path):
    rules = {"match": {"age": [40]}, "quotas": {"test:sex": {"Female": (2, None)}}}
    vs.split(workspace, {"train": "rest", "test": 8}, **rules)
    vs.export(workspace, "split", where="prompt=p001", copy=True, output=tmp_path / "out")
    lines = (tmp_path / "out/README.md").read_text().splitlines()
    assert "- Attributes matched to the pool: age (divided at 40)" in lines
    assert "- Quotas: at least 2 with sex Female in test" in lines
