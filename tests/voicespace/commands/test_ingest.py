import gzip
import json
import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from scipy.signal import butter, sosfilt

import voicespace as vs
from tests.support import utterance_frames
from voicespace.acoustics.mfcc import mfcc
from voicestore.inputs import audio


def takes_of(small):
    return [(file.parent.name, file.stem, file) for file in sorted(small.glob("*/*.wav"))]


def as_pattern(root, takes):
    for speaker, prompt, file in takes:
        shutil.copy(file, root / f"{prompt}-{speaker}.WAV")
    return {"corpus": root, "pattern": "{prompt}-{speaker}"}


def as_arctic(root, takes):
    for speaker, _, file in takes:
        (folder := root / f"cmu_us_{speaker}_arctic/wav").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    return {"corpus": root}


def as_manifest(root, takes):
    rows = [f"{speaker};{prompt};..\\small\\{speaker}\\{prompt}.wav" for speaker, prompt, _ in takes[::-1]]
    (root / "list.csv").write_text("\n".join(["Speaker;Prompt;Path", *rows]))
    return {"corpus": root / "list.csv"}


def as_common_voice(root, takes):
    (root / "clips").mkdir()
    rows = ["client_id\tpath\tsentence"]
    for k, (speaker, prompt, file) in enumerate(takes):
        shutil.copy(file, root / f"clips/{k}.wav")
        rows.append(f"{speaker}\t{k}.wav\t" + (f'"{prompt.upper()}!' if k % 2 else prompt))
    (root / "validated.tsv").write_text("\n".join(rows))
    return {"corpus": root}


def one_recording(root, takes):
    """All the takes end to end, on the second channel. Returns where each starts and ends."""
    pieces = [soundfile.read(file, dtype="int16")[0] for _, _, file in takes]
    soundfile.write(root / "all.sph", np.concatenate(pieces)[:, None] * np.int16([0, 1]), 8000, format="NIST")
    ends = np.cumsum([0, *map(len, pieces)]) / 8000
    return [(*take[:2], *span) for take, span in zip(takes, pairwise(ends), strict=True)]


def as_segments(root, takes):
    rows = [f"all.sph,{s},{p},{start},{end},1" for s, p, start, end in one_recording(root, takes)]
    (root / "manifest.csv").write_text("\n".join(["path,speaker,prompt,start,end,channel", *rows]))
    return {"corpus": root}


def as_kaldi(root, takes):
    spans = one_recording(root, takes)
    (root / "wav.scp").write_text(f"all sph2pipe -f wav -c 2 {root}/all.sph |\n")
    (root / "segments").write_text("".join(f"{s}{p} all {start} {end}\n" for s, p, start, end in spans))
    (root / "utt2spk").write_text("".join(f"{s}{p} {s}\n" for s, p, *_ in spans))
    (root / "text").write_text("".join(f"{s}{p} {p}.\n" for s, p, *_ in spans))
    return {"corpus": root}


def as_lhotse(root, takes):
    shared = {"recording_id": "all", "channel": 1}
    supervisions = [
        {"id": s + p, "speaker": s, "text": p, "start": start, "duration": end - start, **shared}
        for s, p, start, end in one_recording(root, takes)
    ]
    recordings = [{"id": "all", "sources": [{"type": "file", "channels": [0, 1], "source": "all.sph"}]}]
    for name, entries in (("recordings", recordings), ("supervisions", supervisions)):
        (root / f"{name}.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, entries)).encode()))
    return {"corpus": root}


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout", [as_pattern, as_arctic, as_manifest, as_common_voice, as_segments, as_kaldi, as_lhotse]
)
def test_every_layout_gives_identical_features(small, tmp_path, layout):
    (tmp_path / "other").mkdir()
    found = utterance_frames(
        vs.ingest(workspace=tmp_path / "b", **layout(tmp_path / "other", takes_of(small)))
    )
    expected = utterance_frames(vs.ingest(small, tmp_path / "a"))
    assert found.keys() == expected.keys()
    assert all(found[take].tobytes() == frames.tobytes() for take, frames in expected.items())


def test_stored_frames_are_the_files_mfcc_with_nan_between(study, corpus):
    features = vs.open_result(study, "features").load()
    for (speaker, prompt), frames in utterance_frames(features).items():
        np.testing.assert_allclose(
            frames, mfcc(*soundfile.read(corpus / speaker / f"{prompt}.wav")), atol=1e-4
        )
    assert np.isfinite(features.mfcc[:, 0]).sum() == features.frame_count.sum()
    assert not features.is_speech[np.isnan(features.mfcc[:, 0])].any()


def plant_faults(folder, sources, rate):
    """One file for each fault, made from good recordings, and named as the fault is reported."""
    rng, good = np.random.default_rng(0), (soundfile.read(file)[0] for file in sources)

    def quiet(seconds):
        return rng.normal(0, 3e-4, round(seconds * rate))

    speech = next(good)
    loudest = np.abs(speech).argmax()
    written = {
        "empty": [],
        "digitally silent": np.zeros(rate),
        "not finite": np.append(speech, np.nan),
        "shorter than a frame": speech[:100],
        "truncated": speech,
        "clipping": np.clip(speech * 5 / speech.max(), -1, 1),
        "little speech": np.concatenate(
            [quiet(2), speech[loudest - rate // 20 : loudest + rate // 20], quiet(2)]
        ),
        "low signal-to-noise ratio": 0.3 * (speech + rng.normal(0, 0.8 * speech.std(), len(speech))),
        "narrow band": sosfilt(butter(12, 0.45, output="sos"), next(good)),
    }
    for name, samples in written.items():
        soundfile.write(folder / f"{name}.wav", samples, rate, "FLOAT" if name == "not finite" else "PCM_16")
    (folder / "truncated.wav").write_bytes((folder / "truncated.wav").read_bytes()[:9000])
    (folder / "unreadable.wav").write_text("<html>Not found</html>")
    soundfile.write(folder / "below the analysis rate.wav", speech[::2], rate // 2)
    soundfile.write(folder / "over the limit.wav", np.ones(8000), 1)
    soundfile.write(folder / "duplicate.wav", soundfile.read(sources[2], dtype="int16")[0], rate)


@pytest.mark.slow
@pytest.mark.parametrize("speech", ["synthetic", "real"])
def test_each_planted_fault_is_reported_once_and_harms_nothing_else(request, tmp_path, speech):
    root = tmp_path / "corpus"
    if speech == "real":
        for speaker in ("SM1", "TM1"):
            shutil.copytree(request.getfixturevalue("data") / "vcc2016" / speaker, root / speaker)
    else:
        shutil.copytree(request.getfixturevalue("corpus"), root, ignore=shutil.ignore_patterns("*.TextGrid"))
    clean = vs.ingest(root, tmp_path / "clean")
    (root / "zz").mkdir()
    plant_faults(root / "zz", clean.audio_path.values, clean.attrs["sample_rate"])
    features = vs.ingest(root, tmp_path / "faulty")

    paths = [*features.rejected_path.values, *features.audio_path.values]
    reasons = [*features.rejected_reason.values, *features.flag.values]
    reported = sorted(
        (path, reason.partition(":")[0]) for path, reason in zip(paths, reasons, strict=True) if reason
    )
    assert reported == sorted((str(file), file.stem) for file in (root / "zz").iterdir())
    assert (len(reported), features.sizes["rejected"]) == (13, 8)
    found = utterance_frames(features)
    assert all(found[take].tobytes() == frames.tobytes() for take, frames in utterance_frames(clean).items())


def test_strict_fails_on_one_bad_file_and_so_does_losing_a_tenth(small, tmp_path, caplog):
    (small / "gone").mkdir()
    (small / "gone/p001.wav").touch()
    with pytest.raises(vs.InputError, match=r"1 empty.*without --strict"):
        vs.ingest(small, tmp_path / "w", strict=True)
    assert "gone" not in vs.ingest(small, tmp_path / "w").speaker
    assert "No usable recording is left of gone" in caplog.text
    for k in range(3):
        soundfile.write(small / f"gone/{k}.wav", np.zeros(8000), 8000)
    with pytest.raises(vs.InputError, match=r"3 digitally silent.*points to a wrong path or option"):
        vs.ingest(small, tmp_path / "w")
    assert vs.open_result(tmp_path / "w", "features").sizes["rejected"] == 1


def test_mixed_rates_are_analysed_at_the_one_that_nearly_all_reach(small, tmp_path):
    expected = utterance_frames(vs.ingest(small, tmp_path / "a"))["s0001", "p001"]
    for file in (small / "s0001").iterdir():
        soundfile.write(file, soxr.resample(soundfile.read(file)[0], 8000, 44100), 44100, "FLOAT")
    features = vs.ingest(small, tmp_path / "b")
    assert features.attrs["sample_rate"] == 8000
    assert np.abs(utterance_frames(features)["s0001", "p001"] - expected).mean() < 0.2


@pytest.mark.slow
def test_of_several_channels_with_speech_the_first_is_used_with_a_notice(small, tmp_path, caplog):
    expected = utterance_frames(vs.ingest(small, tmp_path / "w"))["s0001", "p001"]
    for *_, file in takes_of(small):
        samples = soundfile.read(file, dtype="int16")[0]
        soundfile.write(file, np.column_stack([samples[::-1], samples]), 8000)
    assert not np.array_equal(utterance_frames(vs.ingest(small, tmp_path / "w"))["s0001", "p001"], expected)
    assert "several channels. The first is used" in caplog.text
    assert np.array_equal(
        utterance_frames(vs.ingest(small, tmp_path / "w", channel=1))["s0001", "p001"], expected
    )


def test_headerless_telephone_speech(small, tmp_path):
    for *_, file in takes_of(small):
        soundfile.write(file.with_suffix(".al"), soundfile.read(file)[0], 8000, "ALAW", format="RAW")
        soundfile.write(file, soundfile.read(file)[0], 8000, "ALAW")
    headed = vs.ingest(small, tmp_path / "a", pattern="{speaker}/{prompt}.wav")
    raw = vs.ingest(
        small, tmp_path / "b", pattern="{speaker}/{prompt}.al", raw_encoding="alaw", raw_rate=8000
    )
    assert raw.mfcc.equals(headed.mfcc)


def test_a_file_that_changes_while_it_is_read_stops_the_run(small, tmp_path, monkeypatch):
    read = audio.read_channels
    monkeypatch.setattr(
        audio, "read_channels", lambda *args: (small / "s0002/p001.wav").touch() or read(*args)
    )
    with pytest.raises(vs.StaleResult, match="changed while it was being read"):
        vs.ingest(small, tmp_path / "w")


@pytest.mark.slow
def test_too_many_speakers_are_refused_before_any_audio_is_opened(tmp_path):
    (tmp_path / "m.csv").write_text("path,speaker\n" + "".join(f"{k}.wav,{k}\n" for k in range(200_001)))
    with pytest.raises(vs.InputError, match="200001 speakers, over the limit of 200000"):
        vs.ingest(tmp_path / "m.csv", tmp_path / "w")
    assert not (tmp_path / "w").exists()


def test_speech_detection_finds_the_labelled_speech_in_room_noise(crema):
    detected = vs.open_result(crema, "features").is_speech.values
    labelled = vs.open_result(crema, "labels").phone.values >= 0
    assert detected[labelled].mean() > 0.9
    assert labelled[detected].mean() > 0.9


def test_a_preview_counts_only_the_files_that_exist(small):
    rows = [(str(file), file.parent.name) for file in sorted(small.glob("*/p001.*"))]
    takes = pd.DataFrame([*rows, (str(small / "gone.wav"), "nobody else")], columns=["path", "speaker"])
    listing = vs.ingest(takes, preview=True)
    assert (listing.sizes["utterance"], listing.sizes["speaker"]) == (4, 4)
    assert listing.rejected_path.values.tolist() == [str(small / "gone.wav")]


def test_a_synthetic_corpus_inside_a_delivery_is_called_synthetic(tmp_path):
    vs.synth(tmp_path / "deliveries/week1", speakers=2, prompts=2)
    assert vs.ingest(tmp_path / "deliveries", tmp_path / "w").attrs["synthetic"]
