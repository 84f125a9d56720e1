import pytest

import voicespace as vs
from tests.support import assert_same_bits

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
