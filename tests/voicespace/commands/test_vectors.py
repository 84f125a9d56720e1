"""Vector metrics: how they are stored, and the blocks of distances that they give."""

import pickle
import shutil

import dask.array
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import voicespace as vs
from voicespace.commands.distances import command as stage
from voicespace.commands.distances import computing as writing
from voicespace.data import matrices
from voicespace.data.matrices import StoredMetric, vector_dataset, vectors_in
from voicespace.engine.building import Recipe, build
from voicespace.metrics.vectors import Vectors, mean_directions
from voicestore.store.results import digest
from voicestore.store.workspace import Workspace


@pytest.fixture
def large(monkeypatch):
    """Lets a pool of 36 count as large, in chunks of 10."""
    monkeypatch.setattr(matrices, "SMALL_POOL", 20)
    monkeypatch.setattr(matrices, "CHUNK_SPEAKERS", 10)


def stored(workspace, metric):
    return StoredMetric(Workspace.open(workspace).require(f"distances/{metric}"))


@pytest.mark.parametrize("power", [1, 0.5])
def test_a_block_follows_its_formula(power):
    rng = np.random.default_rng(0)
    values, scale = rng.normal(size=(30, 50)).astype(np.float32), rng.uniform(0.5, 2, 30)
    scale[4] = np.nan
    expected = np.nan_to_num(
        (cdist(values, values, "sqeuclidean") / 2) ** power * np.outer(scale, scale), nan=7
    )
    np.fill_diagonal(expected, 0)
    rows = np.array([9, 4, 9, 0])
    block = Vectors(values, scale, 7, power).block(rows, slice(2, 20))
    np.testing.assert_allclose(block, expected[rows, 2:20], rtol=1e-5, atol=0)


def test_a_small_pool_has_both_vectors_and_their_matrix(study):
    distances = vs.open_result(study, "distances")
    assert isinstance(distances.voice_vector.data, dask.array.Array)
    cosines = cdist(distances.voice_vector, distances.voice_vector, "cosine")
    np.testing.assert_allclose(distances.distance.sel(metric="voice"), cosines, atol=1e-6)
    matrix, rows = distances.distance.sel(metric="gmm").values, np.array([30, 2, 2])
    np.testing.assert_allclose(vectors_in(distances, "gmm").block(rows, slice(None)), matrix[rows], rtol=1e-5)
    assert np.array_equal(stored(study, "gmm").block(rows, rows[::-1]), matrix[np.ix_(rows, rows[::-1])])
    assert vectors_in(distances, "dtw") is None


@pytest.mark.slow
def test_a_large_pool_gets_the_same_distances_from_vectors_alone(study, workspace, large, caplog):
    for store in workspace.glob("results/distances-*"):
        shutil.rmtree(store)
    distances = vs.distances(workspace)
    assert "only the vector metrics are computed" in caplog.text
    assert vs.open_result(workspace, "distances").metric.values.tolist() == ["gmm", "voice", "traits"]
    plain = xr.open_zarr(distances.attrs["stores"]["gmm"]["path"])
    assert "distance" not in plain
    assert plain.vector.chunks[0] == (10, 10, 10, 6)
    expected = vs.open_result(study, "distances").distance.sel(metric=distances.metric).values
    np.testing.assert_allclose(distances.distance, expected, rtol=1e-4)
    sent, rows = pickle.dumps(stored(workspace, "gmm")), np.array([35, 0, 17, 0])
    assert len(sent) < 1000
    np.testing.assert_allclose(
        pickle.loads(sent).block(rows, slice(3, 33)), expected[0][rows, 3:33], rtol=1e-4
    )


@pytest.mark.slow
def test_a_large_pool_seeks_hubs_among_a_sample_and_grows(corpus, tmp_path, large, monkeypatch):
    monkeypatch.setattr(writing, "LANDMARKS", 18)
    root = shutil.copytree(corpus, tmp_path / "corpus", ignore=shutil.ignore_patterns("*.TextGrid"))
    vs.ingest(root, tmp_path / "w")
    first = vs.distances(tmp_path / "w", metrics="gmm").load()
    shutil.rmtree(root / "s0002")
    shutil.copytree(root / "s0007", root / "s0020b")
    vs.ingest(root, tmp_path / "w")
    grown = vs.distances(tmp_path / "w", metrics="gmm").load()
    assert grown.attrs["computed_speakers"] == 1
    same = [{"s0020b": "s0007"}.get(speaker, speaker) for speaker in grown.speaker.values]
    assert np.array_equal(grown.gmm_vector, first.gmm_vector.sel(speaker=same))
    sample = first.gmm_vector.sel(speaker=sorted(first.speaker.values, key=lambda s: digest([0, s]))[:18])
    squares = cdist(first.gmm_vector, sample, "sqeuclidean")
    radius = np.sort(np.where(squares > 0, squares, np.inf))[:, :5].mean(axis=1)
    np.testing.assert_allclose(first.gmm_hub_scale, np.sqrt(np.median(radius) / radius), rtol=1e-5)


def test_a_matrix_past_the_limit_is_refused(workspace, large, monkeypatch):
    monkeypatch.setattr(stage, "_LARGEST_MATRIX", 30)
    with pytest.raises(vs.InputError, match="dtw would compare every pair of 36 speakers"):
        vs.distances(workspace, metrics=["dtw", "voice"])


@pytest.mark.parametrize("speakers", [15, 25])
def test_a_users_embeddings_are_stored_as_vectors(tmp_path, large, speakers):
    embeddings = np.random.default_rng(0).normal(size=(speakers, 8))
    values, ids = mean_directions(embeddings, np.arange(speakers)), list(map(str, range(speakers)))
    recipe = Recipe("distances/own", 1)
    own = StoredMetric(
        build(Workspace.create(tmp_path), recipe, lambda j: vector_dataset(j, "own", ids, values))
    )
    assert own.has_matrix == (speakers == 15)
    expected = cdist(embeddings, embeddings, "cosine")
    np.testing.assert_allclose(own.block(slice(None), slice(None)), expected, atol=1e-6)
    np.testing.assert_allclose(vs.open_result(tmp_path, "distances").distance[0], expected, atol=1e-6)
