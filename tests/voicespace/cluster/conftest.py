import numpy as np
import pytest

import voicespace as vs
from tests.support import assert_same_bits
from tests.voicespace.cluster import servers
from voicestore.files import locate

NAMES = ("features", "labels", "distances", "selection", "experiment")
STUDY = """
workspace = "work"
ingest.corpus = "CORPUS"
distances = {}
select = {n = 8, random_lists = 60_000}
experiment = {source = "s0001", target = "s0002", splits = 2, components = 2, pairings = ["dtw", "context"]}
report.audio = false
"""


@pytest.fixture
def study_file(corpus, tmp_path):
    """Both studies, into the folder `work` beside the file."""
    (tmp_path / "study.toml").write_text(STUDY.replace("CORPUS", str(corpus)))
    return tmp_path / "study.toml"


@pytest.fixture
def assert_undisturbed(once, study_file):
    """Checks that a workspace holds the bits of `study_file` run on threads, with nothing in its way."""

    def fill(folder):
        folder.mkdir()
        (folder / "study.toml").write_text(study_file.read_text())
        vs.run(folder / "study.toml")

    reference = once("undisturbed", fill) / "work"

    def check(workspace, names=NAMES):
        for name in names:
            assert_same_bits(vs.open_result(workspace, name), vs.open_result(reference, name))

    return check


@pytest.fixture
def short_study(small, tmp_path):
    """Four speakers as far as one matrix, in a folder whose name a shell would split."""
    (folder := tmp_path / "Ann's 100% study").mkdir()
    (folder / "study.toml").write_text(
        'workspace = "work"\ningest.corpus = "../small"\ndistances.metrics = "dtw"\n'
    )
    return folder / "study.toml"


@pytest.fixture
def assert_as_on_threads(small, tmp_path):
    """Checks the workspace of `short_study`."""

    def check(study):
        vs.ingest(small, tmp_path / "reference")
        expected = vs.distances(tmp_path / "reference", metrics="dtw")
        assert_same_bits(vs.open_result(study.parent / "work", "distances"), expected)

    return check


@pytest.fixture
def crowd_file(tmp_path):
    """A study that chooses among too many speakers to have a matrix."""
    vectors = np.random.default_rng(0).normal(size=(5100, 48)) / np.sqrt(np.arange(1, 49))
    np.savez(tmp_path / "voices.npz", ids=[f"s{k:04}" for k in range(5100)], vectors=vectors)
    (tmp_path / "crowd.toml").write_text(
        'workspace = "work"\nselect = {n = 100, embeddings = "voices.npz", random_lists = 500}\n'
    )
    return tmp_path / "crowd.toml"


@pytest.fixture
def assert_chosen_as_on_threads(once, crowd_file):
    """Checks the workspace of `crowd_file`."""
    embeddings = crowd_file.with_name("voices.npz")
    reference = once("crowd", lambda folder: vs.select(folder, 100, embeddings=embeddings, random_lists=500))

    def check():
        chosen = vs.open_result(crowd_file.with_name("work"), "selection")
        assert_same_bits(chosen, vs.open_result(reference, "selection"))
        assert chosen.gap < 2
        assert not list(crowd_file.parent.glob("work/results/distances-*/distance"))

    return check


@pytest.fixture(scope="session")
def s3_server():
    """One server and proxy for all the tests, since s3fs keeps its clients, and would drop them unclosed."""
    with servers.s3() as endpoint, servers.proxy(endpoint) as proxy:
        yield proxy


@pytest.fixture
def proxy(s3_server):
    """Lists the `requests` to the store, and fails those for which its `fault` returns a status."""
    s3_server.requests.clear()
    yield s3_server
    s3_server.fault = servers.no_fault


@pytest.fixture
def bucket(proxy, monkeypatch):
    for name, value in proxy.environment.items():
        monkeypatch.setenv(name, value)
    return locate("s3://bucket")
