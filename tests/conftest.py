import os
import shutil
from pathlib import Path

import filelock
import pytest
from hypothesis import settings

import voicespace as vs
from tests.oracles import DATA
from tests.support import CREMA_PATTERN

NO_DATA = "the test data is absent: set VOICESPACE_TEST_DATA"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "agg"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("VOICESPACE_NO_SKIPS") and NO_DATA not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Skipped, which CI does not allow: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_record_of_outputs(tmp_path_factory, monkeypatch):
    """Outputs without a workspace are recorded in the user's cache folder, which tests leave alone."""
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setattr("voicestore.outputs.writer.user_cache_dir", lambda name: folder)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(NO_DATA)
    return DATA


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Fills a named folder once for all test processes. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def make(name, fill):
        with filelock.FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return make


@pytest.fixture(scope="session")
def corpus(once):
    """Synthetic: 36 speakers, so that a matrix has several tiles, and 6 prompts."""
    return once("corpus", lambda folder: vs.synth(folder, speakers=36, prompts=6))


@pytest.fixture(scope="session")
def study(once, corpus):
    def fill(folder):
        vs.ingest(corpus, folder)
        vs.distances(folder)
        # Some synthetic voices are alike enough to be suspected twins, which would limit every choice.
        vs.forget(folder, "audit")
        vs.select(folder, 8, random_lists=2000)

    return once("study", fill)


@pytest.fixture
def workspace(study, tmp_path):
    """A copy of `study` that a test may change."""
    return Path(shutil.copytree(study, tmp_path / "workspace"))


@pytest.fixture
def small(corpus, tmp_path):
    """Four speakers' audio alone, which a test may change."""
    for speaker in ("s0001", "s0002", "s0003", "s0004"):
        shutil.copytree(
            corpus / speaker, tmp_path / "small" / speaker, ignore=shutil.ignore_patterns("*.TextGrid")
        )
    return tmp_path / "small"


@pytest.fixture(scope="session")
def crema(once, data):
    """CREMA-D with its labels and all four matrices."""

    def fill(folder):
        vs.ingest(
            data / "crema-d/audio",
            folder,
            pattern=CREMA_PATTERN,
            speakers=data / "crema-d/VideoDemographics.csv",
            labels=data / "crema-d-labels",
        )
        vs.distances(folder)

    return once("crema", fill)


@pytest.fixture(scope="session")
def arctic(once, data):
    """Tests add results of their own to it, under names that no other test uses."""
    return once("arctic", lambda folder: vs.ingest(data / "arctic", folder))
