import json

import pytest

import voicespace as vs
from tests.support import assert_same_bits

NAMES = ("features", "labels", "distances", "selection", "experiment")
EXPERIMENT = {"source": "s0001", "target": "s0002", "splits": 3, "components": [2], "protocol": "disjoint"}


@pytest.fixture
def study_file(corpus, tmp_path):
    """Both studies, into the folder `work` beside the file."""
    experiment = "".join(f"{key} = {json.dumps(value)}\n" for key, value in EXPERIMENT.items())
    (tmp_path / "study.toml").write_text(
        f'workspace = "work"\n[ingest]\ncorpus = "{corpus}"\n[distances]\n[select]\nn = 8\nrandom_lists = 60_000\n'
        f"[experiment]\n{experiment}[report]\naudio = false\n"
    )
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
