import numpy as np
import pytest

import voicespace as vs
from tests.support import snapshot
from voicespace import synthetic


def test_forty_five_prompts_have_the_160_breath_groups_of_neologos(study):
    assert sum(len(synthetic.prompt(0, number)) for number in range(45)) == 160
    assert vs.open_result(study, "labels").group_count.mean() / 100 == pytest.approx(0.9, abs=0.05)


def test_a_few_takes_are_missing_and_none_is_faulty(study):
    features = vs.open_result(study, "features")
    assert 0.95 * 36 * 6 < features.sizes["utterance"] < 36 * 6
    assert not features.sizes["rejected"]
    assert np.all(features.flag == "")


def test_a_take_depends_on_the_seed_and_not_on_the_size_of_the_corpus(corpus, tmp_path):
    for seed in (0, 1):
        vs.synth(tmp_path / str(seed), speakers=2, prompts=1, seed=seed)
    same, other, large = (
        (root / "s0002/p001.wav").read_bytes() for root in (tmp_path / "0", tmp_path / "1", corpus)
    )
    assert large == same != other


def test_it_writes_into_no_folder_of_other_files(small):
    before = snapshot(small)
    with pytest.raises(vs.InputError, match="holds other files"):
        vs.synth(small)
    assert snapshot(small) == before


def test_speakers_read_a_given_script_and_refuse_phones_that_they_lack(tmp_path):
    (script := tmp_path / "script.tsv").write_text("prompt\ttext\tphones\na\tSee me\tS IY M IY\n")
    vs.synth(tmp_path / "corpus", speakers=1, script=script)
    vs.ingest(tmp_path / "corpus", tmp_path / "study")
    assert vs.takes(tmp_path / "study")[["prompt", "text"]].values.tolist() == [["a", "See me"]]
    assert {"S", "IY", "M"} == set(vs.open_result(tmp_path / "study", "labels").phone_name.values)
    script.write_text("prompt\ttext\tphones\na\tBee\tB IY\n")
    with pytest.raises(vs.InputError, match="cannot say B"):
        vs.synth(tmp_path / "other", script=script)
