"""`check`, on real speech with planted faults, and through the weeks of a campaign."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.signal import fftconvolve, resample_poly

import voicespace as vs
from tests.oracles import faults
from voicespace.checking import changed_run, missing_takes, worst_word
from voicespace.commands.check import measuring
from voicespace.reporting.base import kinds

PROMPTS = ("DFA", "IOM", "ITS", "IWW", "TAI")


@pytest.fixture(scope="module")
def clean(data):
    files = [f for f in sorted((data / "crema-d/audio").glob("*.flac")) if f.name.split("_")[1] in PROMPTS]
    return {tuple(file.name.split("_")[:2]): soundfile.read(file)[0] for file in files[-75:]}


@pytest.fixture
def campaign(clean, data, tmp_path):
    """Six speakers. Of the first, one take is clipped, two are swapped, and one has not come."""
    takes = dict(list(clean.items())[-30:])
    a, b, c, d = list(takes)[:4]
    takes |= {a: np.clip(40 * takes[a], -1, 1), b: takes[c], c: takes[b]}
    del takes[d]
    faults.write(takes, 16000, tmp_path / "corpus", pd.read_csv(data / "crema-d/prompts.tsv", sep="\t"))
    vs.ingest(tmp_path / "corpus", tmp_path / "study")
    return tmp_path / "corpus", tmp_path / "study", a[0]


def reasons(found):
    """The kind of each take's gravest fault."""
    found = found.isel(retake=slice(None, None, -1))
    keys = zip(found.retake_speaker.values, found.retake_prompt.values, strict=True)
    return {key: why.partition(":")[0] for key, why in zip(keys, found.retake_reason.values, strict=True)}


def of(speaker, found):
    return {prompt: why for (own, prompt), why in reasons(found).items() if own == speaker}


@pytest.mark.slow
def test_each_kind_of_fault_is_found_and_named(clean, tmp_path):
    takes, truth = faults.plant(clean, 16000, 1, seed=0)
    vs.ingest(faults.write(takes, 16000, tmp_path / "corpus"), tmp_path / "study")
    found = reasons(vs.check(tmp_path / "study"))
    assert {key: found.get(key) for key, kind in truth.items() if kind != "original"} == {
        key: kind for key, kind in truth.items() if kind != "original"
    }
    assert len(found.keys() - truth.keys()) <= 2


@pytest.mark.slow
def test_findings_reach_the_takes_the_export_and_the_report(campaign, tmp_path):
    corpus, study, speaker = campaign
    found = vs.check(study)
    assert of(speaker, found) == {
        "DFA": "clipping",
        "IOM": "another text",
        "ITS": "another text",
        "IWW": "missing",
    }
    rows = found.to_dataframe().query("retake_speaker == @speaker")
    rows = rows.drop_duplicates("retake_prompt").set_index("retake_prompt")
    assert rows.retake_path[["DFA", "IWW"]].tolist() == [str(corpus / speaker / "DFA.wav"), ""]
    assert rows.retake_text["IWW"] == "I wonder what this is about"
    assert "I think I've seen this before" in rows.retake_reason["IOM"]
    assert found.completeness.sel(speaker=speaker) == 1 / 5
    takes = vs.takes(study).query("speaker == @speaker").set_index("prompt")
    assert takes.used.to_dict() == {"DFA": True, "IOM": False, "ITS": False, "TAI": True}
    assert takes.flag["DFA"].startswith("clipping")
    vs.distances(study, metrics="voice")
    vs.split(study, {"all": "rest"})
    assert vs.export(study, "split", output=tmp_path / "out").utterances.sum() == 29 - 2
    questions = kinds()["check"].questions(found)
    assert len(questions.asked) == found.sizes["retake"]
    vs.report(study, output=tmp_path / "report.html")
    assert "record it again" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["retakes.csv", "retakes.xlsx"])
def test_an_overruled_row_holds_until_it_is_changed(campaign, tmp_path, name, caplog):
    corpus, study, speaker = campaign
    table, is_csv = tmp_path / name, name.endswith("csv")

    def read():
        if is_csv and table.read_bytes().startswith(b"\xff"):
            return pd.read_csv(table, dtype=str, sep=";", encoding="utf-16")
        return (pd.read_csv if is_csv else pd.read_excel)(table, dtype=str)

    def answer(word):
        rows = read()
        rows.loc[(rows.speaker == speaker) & rows.prompt.isin(["IOM", "IWW"]), ["retake", "note"]] = (
            word,
            "heard",
        )
        rows.to_csv(table, index=False, sep=";", encoding="utf-16") if is_csv else rows.to_excel(
            table, index=False
        )

    vs.check(study, output=table)
    old = shutil.copy(table, tmp_path / f"old-{name}")
    answer("No ")
    assert not vs.takes(study).query("speaker == @speaker and prompt == 'IOM'").used.item()
    assert f"{name} has answers that do not apply yet" in caplog.text
    left = {"DFA": "clipping", "ITS": "another text"}
    assert of(speaker, vs.check(study)) == of(speaker, vs.check(study, output=table)) == left
    assert read().query("retake == 'no'").note.tolist() == ["heard"] * 2
    assert vs.takes(study).query("speaker == @speaker and prompt == 'IOM'").used.item()
    answer("yes")
    assert len(of(speaker, vs.check(study))) == 4
    answer("no")
    assert of(speaker, vs.check(study, output=old)) == left
    table.unlink()
    vs.ingest(corpus.rename(tmp_path / "moved"), study)
    assert of(speaker, vs.check(study)) == left


@pytest.mark.slow
def test_a_retake_replaces_its_take_and_only_arrivals_are_examined(campaign, clean, monkeypatch, tmp_path):
    corpus, study, speaker = campaign
    assert vs.check(study, output=tmp_path / "retakes.csv").retake_new.all()
    pd.read_csv(tmp_path / "retakes.csv").assign(retake="yes").to_csv(tmp_path / "retakes.csv", index=False)
    vs.decide(study, tmp_path / "retakes.csv")
    faults.write({(speaker, p): clean[speaker, p] for p in ("IOM", "ITS")}, 16000, corpus)
    faults.write({(speaker, "IWW"): clean[speaker, "IWW"] / 50}, 16000, corpus)
    soundfile.write(corpus / speaker / "DFA.flac", clean[speaker, "DFA"], 16000)
    files = sorted(corpus.glob("*/*"))
    texts = pd.read_csv(corpus / "prompts.tsv", sep="\t")
    listing = pd.DataFrame(
        [(str(f), f.parent.name, f.stem) for f in files], columns=["path", "speaker", "prompt"]
    )
    vs.ingest(listing.merge(texts), study)
    seen = []
    for module, name in ((measuring, "examine"), (measuring.checking, "read_against")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given, real=real: seen.append(real.__name__) or real(*given)
        )
    found = vs.check(study)
    assert of(speaker, found) == {"IWW": "low level"}
    assert found.retake_prompt.values[found.retake_new.values].tolist() == ["IWW"]
    # The swapped takes' audio is known, and is only compared with other words.
    assert (seen.count("examine"), seen.count("read_against")) == (2, 4)
    takes = vs.takes(study).set_index("path")
    assert takes.unused[str(corpus / speaker / "DFA.wav")] == f"replaced: by {speaker}/DFA.flac"
    assert vs.check(study).attrs["unchanged"]


@pytest.mark.slow
def test_a_contracts_limits_are_kept_to_the_letter(campaign, tmp_path):
    _, study, _ = campaign
    (tmp_path / "study.toml").write_text('workspace = "study"\n[check]\nmin_snr = 13\nmax_duration = 2.6')
    found = reasons(dict(vs.run(tmp_path / "study.toml"))["check"])
    takes = vs.takes(study).query("speaker != @campaign[2]").set_index(["speaker", "prompt"])
    assert {key for key in takes.index if found.get(key) == "noise"} == set(takes.query("snr < 13").index)
    long = takes.query("snr >= 13 and duration > 2.6").index
    assert len(long)
    assert {found[key] for key in long} == {"too long"}
    with pytest.raises(vs.InputError, match="above --max-level"):
        vs.check(study, min_level=-10, max_level=-20)


def test_a_file_that_is_not_a_table_of_retakes_is_spared(campaign, tmp_path):
    (table := tmp_path / "notes.csv").write_text("speaker,note\n1001,late\n")
    with pytest.raises(vs.InputError, match="--force"):
        vs.check(campaign[1], output=table)
    table.write_text("retake,reason,id\nperhaps,noise,r1\n")
    with pytest.raises(vs.InputError, match="line 2: retake is perhaps"):
        vs.decide(campaign[1], table)


@pytest.mark.slow
def test_upsampling_above_the_analysis_rate_and_files_that_ingest_left_out(tmp_path, small):
    files = sorted(small.glob("*/*.wav"))
    rng = np.random.default_rng(0)
    for k, file in enumerate(files):
        samples, rate = soundfile.read(file)
        wide = resample_poly(samples, 48000, rate)
        wide += 0.3 * np.abs(wide) * rng.normal(size=len(wide))
        wide = resample_poly(resample_poly(wide, 1, 2), 2, 1) if k == 0 else wide
        soundfile.write(file, wide * (k != 1), 48000)
    vs.ingest(small, tmp_path / "study", max_loss=0.5)
    assert list(reasons(vs.check(tmp_path / "study")).values()) == ["no speech"]
    found = vs.check(tmp_path / "study", min_bandwidth=16000)
    listed = dict(zip(found.retake_path.values, reversed(reasons(found).values()), strict=True))
    assert listed == {str(files[0]): "narrow band", str(files[1]): "no speech"}


@pytest.mark.slow
def test_files_that_only_share_their_numbers_are_not_compared(clean, tmp_path):
    speakers = sorted({speaker for speaker, _ in clean})[-5:]
    takes = {
        (s, f"{n}"): clean[s, PROMPTS[(k + n) % 5]] for k, s in enumerate(speakers) for n in range(3 + k % 2)
    }
    vs.ingest(faults.write(takes, 16000, tmp_path / "corpus"), tmp_path / "study")
    found = vs.check(tmp_path / "study")
    assert not {"another text", "missing"} & set(reasons(found).values())
    assert found.attrs["unread"] == len(takes)


def test_who_owes_which_prompt():
    """All read ten prompts and a third forty more. Two groups have a script each, and a crowd has none."""
    rng = np.random.default_rng(0)
    takes = {(s, p) for s in range(30) for p in range(50 if s < 10 else 10)}
    takes |= {(s, 50 + p + 8 * (s % 2)) for s in range(30, 40) for p in range(8)}
    crowd = {
        (s, 100 + p) for s in range(40, 140) for p in rng.choice(400, rng.integers(1, 30), replace=False)
    }
    lost = {(0, 3), (0, 30), (20, 9), (31, 60), *((21, p) for p in range(9))}
    assert set(zip(*missing_takes(*np.array(sorted(takes - lost | crowd)).T), strict=True)) == lost


@pytest.mark.slow
@pytest.mark.parametrize("model", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_a_recogniser_finds_swapped_texts_and_goes_on_serving(model, data, tmp_path, monkeypatch):
    table = pd.read_csv(data / "learners/manifest.csv").query("age > 20").head(6).reset_index(drop=True)
    table["path"] = [str(data / "learners" / path) for path in table.path]
    table.loc[[0, 1], "text"] = table.text[[1, 0]].to_numpy()
    vs.ingest(table, tmp_path / "study")
    assert vs.check(tmp_path / "study").attrs["unread"] == 6
    found = vs.check(tmp_path / "study", recogniser=model)
    assert set(found.retake_path.values) == set(table.path[:2])
    assert all(why.startswith("another text: the recogniser heard") for why in found.retake_reason.values)
    monkeypatch.setattr(measuring, "read_again", None)
    assert vs.check(tmp_path / "study", min_duration=0.1).sizes["retake"] == 2
    assert vs.check(tmp_path / "study", recogniser="none").sizes["retake"] == 0


@pytest.mark.slow
def test_each_fault_of_a_take_has_its_own_place_and_answer(campaign, clean, tmp_path):
    corpus, study, speaker = campaign
    samples = clean[speaker, "TAI"].copy()
    loudest = np.abs(samples).argmax()
    samples[loudest : loudest + 800] = 0
    faults.write({(speaker, "TAI"): resample_poly(resample_poly(samples, 1, 2), 2, 1)}, 16000, corpus)
    vs.ingest(corpus, study)
    table = tmp_path / "retakes.csv"

    def answer(kind, word):
        vs.check(study, output=table)
        rows = pd.read_csv(table, dtype=str)
        rows.loc[(rows.prompt == "TAI") & rows.reason.str.startswith(kind), "retake"] = word
        rows.to_csv(table, index=False)
        vs.decide(study, table)
        return flag()

    def flag():
        return vs.takes(study).set_index(["speaker", "prompt"]).flag[speaker, "TAI"].partition(":")[0]

    found = vs.check(study)
    own = found.to_dataframe().query("retake_speaker == @speaker and retake_prompt == 'TAI'")
    assert own.retake_time.tolist() == pytest.approx([np.nan, loudest / 16000], abs=0.01, nan_ok=True)
    assert found.faulty.sel(speaker=speaker) == 4
    assert answer("narrow band", "no") == "dropouts"
    assert answer("dropouts", "no") == ""
    (tmp_path / "typed.csv").write_text(f"action,path\nretake,{speaker}/TAI.wav\n")
    vs.decide(study, tmp_path / "typed.csv")
    assert flag() == "narrow band"
    assert answer("narrow band", "no") == "dropouts"
    assert answer("dropouts", "no") == ""


@pytest.fixture(scope="module")
def studio(data):
    files = sorted(data.glob("vcc2016/*/1000[0-3]?.flac"))
    return {(file.parent.name, file.stem): soundfile.read(file)[0] for file in files}


@pytest.mark.slow
def test_studio_faults_of_one_speaker_and_one_answer_for_a_batch(studio, tmp_path):
    own = {key: samples for key, samples in studio.items() if key[0] == "TM1"}
    takes, truth = faults.plant_in_studio(own, 16000, 2, seed=0)
    study, table = tmp_path / "study", tmp_path / "retakes.csv"
    vs.ingest(faults.write(takes, 16000, tmp_path / "corpus"), study)
    found = reasons(vs.check(study, output=table))
    batch = [key for key, kind in truth.items() if kind == "changed setup"]
    assert found == {key: kind for key, kind in truth.items() if key not in batch[1:]}
    assert vs.takes(study).flag.str.startswith("changed setup").sum() == len(batch)
    rows = pd.read_csv(table, dtype=str)
    rows.loc[rows.reason.str.startswith("changed setup"), "retake"] = "no"
    rows.to_csv(table, index=False)
    vs.decide(study, table)
    assert (vs.takes(study).flag != "").sum() == len(truth) - len(batch)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["microphone", "room", "person"])
def test_the_audit_tells_a_changed_setup_from_a_second_voice(studio, data, tmp_path, change):
    rng = np.random.default_rng(0)
    taps = faults.microphone(16000, rng)
    others = iter(sorted(data.glob("arctic/*bdl*/wav/*")))
    spoil = {
        "microphone": lambda x: fftconvolve(fftconvolve(x, taps, "same"), taps, "same"),
        "room": lambda x: faults.reverberation(x, 16000, np.random.default_rng(0)),
        "person": lambda x: soundfile.read(next(others))[0],
    }[change]
    takes = studio | {key: spoil(studio[key]) for key in list(studio)[-12:]}
    vs.ingest(faults.write(takes, 16000, tmp_path / "corpus"), tmp_path / "study")
    suggested = vs.audit(tmp_path / "study").row_suggestion.values
    assert (suggested == "yes").sum() == (12 if change == "person" else 0)


@pytest.mark.slow
def test_a_dropped_word_is_placed_by_one_other_reader_and_margins_by_a_limit(studio, tmp_path):
    takes = {key: samples for key, samples in studio.items() if key[1] < "100007"}
    cut, padded = ("TM1", "100001"), ("TM1", "100004")
    takes[cut] = faults.without(takes[cut], 16000, 1.5, 2.0)
    takes[padded] = np.concatenate([np.random.default_rng(0).normal(0, 1e-4, 48000), takes[padded]])
    vs.ingest(faults.write(takes, 16000, tmp_path / "corpus"), tmp_path / "study")
    found = vs.check(tmp_path / "study", max_margin=2.5)
    assert reasons(found) == {cut: "skipped words", padded: "long margin"}
    assert found.retake_time.values == pytest.approx([1.5, 3.2], abs=0.3)


def test_the_worst_word_is_the_one_that_the_recogniser_did_not_spell():
    """The symbols are the blank, the space and three letters. The audio spells `23 33 42`."""
    logs = np.where(np.eye(5)[[0, 2, 3, 1, 3, 0, 3, 1, 4, 2, 1, 0]], 0.0, -10.0)
    assert worst_word(logs, [[2, 3], [3, 3], [4, 2]], 0, 1)[0] == 0
    assert worst_word(logs, [[2, 3], [], [4, 2]], 0, 1)[0] == 0
    assert worst_word(logs, [[2, 3], [3, 3], [4, 3]], 0, 1) == (pytest.approx(10 / 2**0.5), 2, 9)
    assert worst_word(logs, [[2, 3], [4, 2]], 0, 1)[0] > 7
    assert np.isnan(worst_word(logs[:3], [[2, 3], [4, 2]], 0, 1)[0])


def test_a_changed_run_is_found_to_the_take_and_noise_has_none():
    values = np.random.default_rng(0).normal(size=(1000, 3))
    assert changed_run(values, 2, 12) is None
    values[411:434] += 4
    assert changed_run(values, 2, 12) == slice(411, 434)
