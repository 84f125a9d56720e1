"""What a Python user meets: signatures, types, examples, and results as tables."""

import doctest
import inspect
import shutil
import subprocess
import sys

import pytest

import voicespace as vs
from docs import signatures
from tests.models import tiny_onnx
from tests.support import ROOT

PUBLIC = [name for name in vs.__all__ if inspect.isfunction(getattr(vs, name))]


def test_the_stub_for_editors_is_the_options():
    assert signatures.STUB.read_text() == signatures.stub(), "run `make docs`"


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_has_a_real_type(name):
    for parameter in inspect.signature(getattr(vs, name)).parameters.values():
        assert parameter.annotation is not parameter.empty
        assert str(parameter.annotation) not in ("typing.Any", "typing.Optional[typing.Any]"), parameter


@pytest.mark.slow
def test_mypy_refuses_a_wrong_choice_name_or_keyword(tmp_path):
    calls = [
        'select("w", 3, goal="mirror", metrics="dtw", match=["sex"])',
        'select("w", goal="covr")',
        'selct("w")',
        'split("w", {"train": 0.8, "test": "rest"}, seed=1)',
        'ingest("c", "w", patern="x")',
        'export("w", "split", format="kaldy")',
    ]
    (tmp_path / "use.py").write_text("import voicespace as vs\n" + "\n".join(f"vs.{call}" for call in calls))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    lines = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.splitlines()
    assert {int(line.split(":")[1]) for line in lines if ": error:" in line} == {3, 4, 6, 7}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_function_has_an_example(name):
    assert doctest.DocTestParser().get_examples(getattr(vs, name).__doc__)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, corpus, study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(corpus, "corpus")
    shutil.copytree(study, "study")
    tiny_onnx(tmp_path / "model.onnx")
    test = doctest.DocTestParser().get_doctest(getattr(vs, name).__doc__, {"vs": vs}, name, None, None)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test)
    assert outcome.attempted
    assert not outcome.failed


def test_a_result_reads_as_its_main_table(workspace):
    split = vs.split(workspace, {"train": 30, "test": 6})
    for result in (split, vs.open_result(workspace, "split"), split.compute()):
        table = result.to_dataframe()
        assert table.index.name == "speaker"
        assert table.groupby("panel").sex.count().to_dict() == {"test": 6, "train": 30}
    assert split[["panel_size"]].to_dataframe().panel_size.to_dict() == {"train": 30, "test": 6}
    assert vs.open_result(workspace, "selection").to_dataframe().selected.sum() == 8
    features = vs.open_result(workspace, "features")
    assert features.to_dataframe().frame_count.tolist() == features.frame_count.values.tolist()
    pairs = vs.open_result(workspace, "distances/voice").to_dataframe()
    assert pairs.distance["voice", "s0001", "s0002"] == pairs.distance["voice", "s0002", "s0001"] > 0
