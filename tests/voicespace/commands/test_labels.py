import shutil

import numpy as np
import pytest
from scipy.stats import spearmanr

import voicespace as vs
from tests.support import CREMA_PATTERN, link_crema, pairs
from voicestore.files import locate
from voicestore.inputs.labels import read_labels, textgrid_text


def phones(workspace):
    labels = vs.open_result(workspace, "labels")
    return np.append(labels.phone_name.values, "")[labels.phone.values]


def given(corpus, small):
    for file in sorted(small.glob("*/*.wav")):
        yield file, read_labels(locate(corpus / file.relative_to(small).with_suffix(".TextGrid")))


def test_a_frame_has_the_phone_at_its_centre(study, corpus):
    features = vs.open_result(study, "features").isel(utterance=7)
    tiers = read_labels(locate(features.audio_path.item()).with_suffix(".TextGrid"))
    centres = np.arange(features.frame_count) / 100 + 0.015 + 1e-7
    expected = [next((name for start, end, name in tiers.phones if start <= t < end), "") for t in centres]
    assert phones(study)[features.frame_start.item() :][: len(centres)].tolist() == expected


@pytest.mark.slow
def test_every_format_gives_the_same_phones_and_relabelling_keeps_the_features(small, corpus, tmp_path):
    expected = vs.ingest(small, workspace := tmp_path / "w", labels=corpus), phones(workspace)
    for kind in ("lab", "phn", "mlf", "ctm"):
        (folder := tmp_path / kind).mkdir()
        for file, tiers in given(corpus, small):
            name, unit = f"{file.parent.name}_{file.stem}", 8000 if kind == "phn" else 10**7
            body = "".join(f"{a * unit:.0f} {b * unit:.0f} {phone.lower()}\n" for a, b, phone in tiers.phones)
            if kind == "ctm":
                body = "".join(f"{name} 1 {a} {b - a} {phone}1_I\n" for a, b, phone in tiers.phones)
            with (folder / f"{'all' if kind in ('mlf', 'ctm') else name}.{kind}").open("a") as out:
                out.write(f'"*/{name}.lab"\n{body}.\n' if kind == "mlf" else body)
        assert vs.ingest(small, workspace, labels=folder).attrs["key"] == expected[0].attrs["key"]
        assert np.array_equal(phones(workspace), expected[1]), kind


def test_bars_in_the_text_give_the_groups_of_the_tier(small, corpus, tmp_path):
    vs.ingest(small, tmp_path / "tier", labels=corpus)
    for file, tiers in given(corpus, small):
        file.with_suffix(".TextGrid").write_text(textgrid_text({"words": tiers.words}, tiers.words[-1].end))
    vs.ingest(small, tmp_path / "bars", prompts=corpus / "prompts.tsv")
    tier, bars = (vs.open_result(tmp_path / name, "labels") for name in ("tier", "bars"))
    assert tier.sizes["breath_group"] > 70
    for name in ("group_name", "group_speaker", "group_start", "group_count"):
        assert bars[name].equals(tier[name])


@pytest.mark.slow
def test_one_speakers_labels_are_carried_to_the_others(small, corpus, tmp_path):
    vs.ingest(small, tmp_path / "all", labels=corpus)
    shutil.copytree(corpus / "s0001", tmp_path / "labels/s0001")
    features = vs.ingest(small, tmp_path / "one", labels=tmp_path / "labels")
    true, carried = (vs.open_result(tmp_path / name, "labels") for name in ("all", "one"))
    sources = np.where(features.utterance_speaker == "s0001", "given", "carried").tolist()
    assert carried.phone_source.values.tolist() == carried.group_source.values.tolist() == sources
    assert np.mean((phones(tmp_path / "one") == phones(tmp_path / "all"))[true.phone >= 0]) > 0.6
    assert np.median(np.abs(carried.group_start - true.group_start)) <= 3


def test_labels_that_run_past_their_audio_are_reported(small, tmp_path, caplog):
    (small / "s0001/p001.lab").write_text("0 10000000 aa\n10000000 990000000 iy\n")
    vs.ingest(small, tmp_path / "w")
    assert "labels run past the audio: to 99.00 s" in caplog.text
    assert vs.open_result(tmp_path / "w", "labels").problem_path.item() == str(small / "s0001/p001.wav")


def test_labels_that_match_no_recording_are_an_error(small, tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/other.lab").write_text("0 10000000 aa\n")
    with pytest.raises(vs.InputError, match="is named after a recording"):
        vs.ingest(small, tmp_path / "w", labels=tmp_path / "labels")


@pytest.mark.slow
def test_cv_from_one_speakers_labels_follows_the_fully_labelled_one(data, crema, tmp_path):
    (tmp_path / "labels").mkdir()
    for file in (data / "crema-d-labels").rglob("1001_*"):
        shutil.copy(file, tmp_path / "labels")
    vs.ingest(data / "crema-d/audio", tmp_path / "w", pattern=CREMA_PATTERN, labels=tmp_path / "labels")
    carried, full = vs.distances(tmp_path / "w", metrics="cv"), vs.open_result(crema, "distances")
    assert spearmanr(pairs(carried, "cv"), pairs(full, "cv")).statistic >= 0.85


@pytest.mark.slow
def test_aligning_names_what_it_cannot_do_and_goes_on(data, tmp_path, caplog):
    root = link_crema(data, tmp_path / "corpus", speakers=2)
    texts = (
        (data / "crema-d/prompts.tsv").read_text().replace("jacket", "jacketz").replace("eleven", "| eleven")
    )
    (root / "prompts.tsv").write_text(texts)
    features = vs.ingest(root, tmp_path / "w", align="en")
    labels = vs.open_result(tmp_path / "w", "labels")
    assert "not in the dictionary: jacketz" in caplog.text
    assert set(labels.phone_source.values[features.utterance_prompt == "DFA"]) == {"none"}
    assert (labels.phone_source == "aligned").sum() >= 20
    assert set(labels.group_name.values) == {"IEO/1", "IEO/2"}


@pytest.mark.slow
def test_aligning_gives_every_metric_from_audio_and_texts_alone(data, crema, tmp_path):
    root = link_crema(data, tmp_path / "corpus", speakers=20)
    vs.ingest(root, tmp_path / "w", prompts=data / "crema-d/prompts.tsv", align="en")
    aligned = vs.distances(tmp_path / "w")
    full = vs.open_result(crema, "distances").isel(speaker=slice(20), other=slice(20))
    assert aligned.metric.values.tolist() == ["dtw", "gmm", "cv", "hmm", "voice", "traits"]
    for metric in ("cv", "hmm"):
        assert spearmanr(pairs(aligned, metric), pairs(full, metric)).statistic > 0.95
