"""A workspace as format 1 wrote it. Never write format-1.zip again: it stands for what users have stored."""

import hashlib
import json
import shutil

import pytest

import voicespace as vs
from tests.support import ROOT


def fingerprint(variable):
    return hashlib.sha256(json.dumps([variable.dims, variable.values.tolist()]).encode()).hexdigest()[:16]


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(ROOT / "tests/format-1.zip", tmp_path)
    return tmp_path / "workspace"


def test_every_variable_of_every_result_opens_as_it_was_written(stored):
    expected = json.loads((stored.parent / "fingerprints.json").read_text())
    assert dict(vs.status(stored)[["name", "state"]].values) == dict.fromkeys(expected, "current")
    assert len({name.partition("/")[0] for name in expected}) == 8
    for name, variables in expected.items():
        result = vs.open_result(stored, name)
        assert {variable: fingerprint(result[variable]) for variable in variables} == variables, name


def test_work_can_go_on_from_it(stored):
    assert vs.select(stored, 1, random_lists=10).sizes["metric"] == 4
    assert vs.report(stored, audio=False) == str(stored / "report.html")
