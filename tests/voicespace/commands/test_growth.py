"""A pool that gains, loses and changes speakers."""

import shutil

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import voicespace as vs
from tests.support import assert_same_bits, flip_a_bit
from voicespace.commands.distances import computing
from voicespace.data import matrices
from voicespace.data.corpus import Corpus
from voicespace.data.speech import Speeches, make_plans
from voicespace.metrics.base import Metric
from voicespace.metrics.corrections import correct_hubs
from voicespace.metrics.registry import METRICS
from voicestore.store.workspace import Workspace


class MeanSpectrum(Metric):
    """A toy: the distance between speakers' mean cepstra."""

    def model(self, speech, background):
        mean = speech.cepstra[speech.is_speech].mean(axis=0, keepdims=True)
        return {"mean": mean, "usable_frames": speech.is_speech.sum(keepdims=True)}

    def compare(self, a, b, background):
        return {"distance": cdist(a["mean"], b["mean"])}


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(METRICS, "toy", MeanSpectrum)


@pytest.fixture
def with_speakers(corpus, tmp_path):
    """Makes the corpus hold the speakers with these numbers, ingests it, and returns the workspace."""

    def ingest(numbers, workspace="w"):
        root, names = tmp_path / "corpus", {f"s{number:04}" for number in numbers}
        for name in names ^ {folder.name for folder in root.glob("s*")}:
            shutil.copytree(corpus / name, root / name) if name in names else shutil.rmtree(root / name)
        vs.ingest(root, tmp_path / workspace)
        return tmp_path / workspace

    return ingest


def stored(distances, metric):
    return xr.open_zarr(distances.attrs["stores"][metric]["path"])


def computed(distances):
    return {attrs["computed_speakers"] for attrs in distances.attrs["stores"].values()}


def toy_oracle(workspace):
    corpus = Corpus.open(Workspace.open(workspace))
    features = corpus.features
    everyone = Speeches(features, "none", make_plans(features.read("speaker"), corpus.takes))
    means = [speech.cepstra[speech.is_speech].mean(axis=0) for speech in everyone]
    return cdist(means, means)


@pytest.mark.slow
def test_a_new_metric_is_one_class_and_one_line(toy, with_speakers):
    workspace = with_speakers(range(1, 11))
    distances = vs.distances(workspace, metrics="toy")
    np.testing.assert_allclose(distances.distance[0], correct_hubs(toy_oracle(workspace)), rtol=1e-5)
    assert distances.reliability.item() > 0.5
    assert vs.select(workspace, 2, random_lists=10).metric.values.tolist() == ["toy"]


@pytest.mark.slow
def test_rows_land_in_their_places_whoever_comes_and_goes(toy, with_speakers, monkeypatch):
    monkeypatch.setattr(matrices, "_BAND_CELLS", 100)
    monkeypatch.setattr(computing, "_SMALL_BLOCK", 3)
    vs.distances(with_speakers(range(2, 26, 2)), metrics="toy")
    workspace = with_speakers([1, 3, 13, 15, 31, *range(4, 26, 2)])
    grown = vs.distances(workspace, metrics="toy")
    assert computed(grown) == {5}
    np.testing.assert_allclose(stored(grown, "toy").uncorrected[0], toy_oracle(workspace), rtol=1e-6)
    np.testing.assert_allclose(grown.distance[0], correct_hubs(toy_oracle(workspace)), rtol=1e-5)


@pytest.mark.slow
def test_arrivals_cost_their_own_rows_and_a_refit_equals_a_new_workspace(with_speakers, tmp_path):
    first = vs.distances(with_speakers([2, 3, 4, 5, 7, 8, 9, 10]))
    # A copy of an old speaker arrives too. A right row for them is the original's.
    shutil.copytree(tmp_path / "corpus/s0004", tmp_path / "corpus/twin")
    workspace = with_speakers(range(1, 11))
    grown = vs.distances(workspace)
    assert computed(grown) == {3}
    old = {"speaker": first.speaker.values, "other": first.speaker.values}
    for metric in first.metric.values:
        now = stored(grown, metric).uncorrected[0]
        assert np.array_equal(now.sel(old), stored(first, metric).uncorrected[0])
        np.testing.assert_allclose(now.sel(speaker="twin"), now.sel(speaker="s0004"), rtol=1e-4, atol=1e-4)
    assert np.array_equal(grown.shared_units.sel(old), first.shared_units)
    assert vs.distances(workspace).attrs["stores"] == grown.attrs["stores"]
    refitted, new = vs.distances(workspace, refit=True), vs.distances(with_speakers(range(1, 11), "new"))
    assert_same_bits(refitted, new)
    assert not np.array_equal(refitted.distance, grown.distance)


@pytest.mark.slow
def test_departures_cost_nothing_and_a_change_its_own_row(toy, with_speakers, tmp_path):
    vs.distances(with_speakers(range(1, 9)), metrics="toy")
    assert computed(vs.distances(with_speakers(range(2, 9)), metrics="toy")) == {0}
    (tmp_path / "corpus/s0005/p002.wav").unlink()
    changed = vs.distances(workspace := with_speakers(range(2, 9)), metrics="toy")
    assert computed(changed) == {1}
    np.testing.assert_allclose(stored(changed, "toy").uncorrected[0], toy_oracle(workspace), rtol=1e-6)


@pytest.mark.slow
def test_the_background_is_kept_only_while_it_knows_most_of_the_pool(toy, with_speakers):
    counts = [computed(vs.distances(with_speakers(range(1, n + 1)), metrics="toy")) for n in (4, 6, 7, 8, 4)]
    assert counts == [{4}, {2}, {1}, {8}, {4}]


@pytest.mark.slow
def test_a_damaged_matrix_is_not_built_upon(toy, with_speakers, tmp_path):
    first = vs.distances(with_speakers(range(1, 6)), metrics="toy")
    flip_a_bit(tmp_path / first.attrs["stores"]["toy"]["path"] / "uncorrected/c/0/0/0")
    assert computed(vs.distances(with_speakers(range(1, 7)), metrics="toy")) == {6}


@pytest.mark.slow
def test_an_update_that_is_cut_short_keeps_its_models_and_tiles(toy, with_speakers, monkeypatch):
    vs.distances(with_speakers(range(1, 6)), metrics="toy")
    workspace = with_speakers(range(1, 8))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(computing, "write_corrected", lambda *_: 1 / 0)
        vs.distances(workspace, metrics="toy")
    monkeypatch.setattr(MeanSpectrum, "model", None)
    monkeypatch.setattr(MeanSpectrum, "compare", None)
    resumed = vs.distances(workspace, metrics="toy")
    np.testing.assert_allclose(stored(resumed, "toy").uncorrected[0], toy_oracle(workspace), rtol=1e-6)


@pytest.mark.slow
def test_a_pretrained_model_is_a_further_metric_that_grows_with_the_others(with_speakers, tmp_path):
    from tests.models import tiny_model
    from voicespace.data.models import Pretrained, x_vectors

    model = tiny_model(tmp_path / "model")
    first = vs.distances(with_speakers([1, 2, 3]), metrics="voice", model=model)
    assert first.metric.values.tolist() == ["voice", "neural"]
    assert str(tmp_path) not in str(first.attrs["stores"]["neural"]["options"])
    grown = vs.distances(workspace := with_speakers([1, 2, 3, 4]))
    assert grown.attrs["stores"]["neural"]["computed_speakers"] == 1
    ingested = Corpus.open(Workspace.open(workspace))
    vectors = x_vectors(Pretrained.find(model), ingested.clips(ingested.takes))
    means = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).reshape(4, 6, -1).mean(axis=1)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    means -= means[:3].sum(axis=0) / 4
    scatter = means[:3].T @ means[:3]
    values, axes = np.linalg.eigh(np.eye(24) + 3 * scatter / scatter.trace())
    means = means @ axes / np.sqrt(values)
    np.testing.assert_allclose(
        stored(grown, "neural").uncorrected[0], cdist(means, means, "cosine"), atol=1e-4
    )
