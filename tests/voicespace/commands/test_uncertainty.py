import shutil

import numpy as np
import pytest
import soundfile
import soxr
from scipy.stats import entropy

import voicespace as vs
from tests.models import tiny_model
from voicespace.commands.distances import command as uncertainty
from voicespace.data.models import Pretrained, ctc_entropy

pytestmark = pytest.mark.slow


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "model", "CTC")


def test_it_is_the_entropy_of_the_librarys_output_and_its_count_of_symbols(model, small):
    import torch
    import transformers

    samples = soxr.resample(*soundfile.read(small / "s0001/p001.wav", dtype="float32"), 16000)
    heard = transformers.AutoFeatureExtractor.from_pretrained(model)(samples, sampling_rate=16000)
    network = transformers.AutoModelForCTC.from_pretrained(model)
    chances = network(torch.tensor(np.array(heard.input_values))).logits[0].softmax(1).detach()
    bits, symbols = ctc_entropy(Pretrained.find(model), samples, 16000)
    assert bits == pytest.approx(entropy(chances, base=2, axis=1).sum(), rel=1e-4)
    assert symbols == torch.unique_consecutive(chances.argmax(1)).count_nonzero() > 0


def test_a_recogniser_hears_15_s_of_each_once_and_serves_until_it_is_forgotten(
    model, small, corpus, tmp_path, monkeypatch
):
    study, seconds = tmp_path / "study", []

    def counted(model, samples, rate):
        seconds.append(len(samples) / rate)
        return ctc_entropy(model, samples, rate)

    monkeypatch.setattr(uncertainty, "ctc_entropy", counted)
    vs.ingest(small, study)
    with pytest.raises(vs.InputError, match="--recogniser NAME"):
        vs.distances(study, metrics="uncertainty")
    vs.distances(study, metrics="voice", recogniser=model)
    heard = vs.takes(study).dropna(subset="uncertainty")
    assert heard.groupby("speaker").duration.sum().between(9, 15).tolist() == [True] * 4
    assert len(seconds) == len(heard)
    assert vs.speakers(study).uncertainty.tolist() == heard.groupby("speaker").uncertainty.median().tolist()
    for goal, counts in (("mirror", True), ("cover", False)):
        weights = vs.select(study, 2, goal=goal, random_lists=100).metric_weight.to_series()
        assert (weights.get("uncertainty", 0) > 0) == counts

    seconds.clear()
    shutil.copytree(corpus / "s0005", small / "s0005")
    vs.ingest(small, study)
    assert "uncertainty" in vs.distances(study).metric
    assert 0 < sum(seconds) <= 15
    vs.forget(study, "uncertainty")
    assert "uncertainty" not in vs.distances(study).metric
    assert "stale" not in vs.status(study).query("name.str.contains('uncertainty')").state.values
