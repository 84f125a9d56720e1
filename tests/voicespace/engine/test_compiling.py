import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numba
import pytest

from voicespace.engine import compiling

COUNTING = """
import json, sys
from numba.core import event
import voicespace as vs
from voicespace.engine import compiling

compiling.cores = lambda: 1
with event.install_recorder("numba:compile") as recorder:
    vs.ingest(sys.argv[1], "study")
    vs.distances("study")
    vs.audit("study")
    vs.select("study", 5)
functions = [each.data["dispatcher"].py_func for _, each in recorder.buffer if each.is_start]
print(json.dumps([f"{function.__module__}.{function.__qualname__}" for function in functions]))
"""


def compiled_by_a_study(corpus, folder):
    env = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    return json.loads(subprocess.check_output([sys.executable, "-c", COUNTING, corpus], env=env, cwd=folder))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(compiling, "cores", lambda: 2)


def test_a_cache_is_filled_once_and_in_silence(empty_cache, monkeypatch, capfd):
    monkeypatch.setattr(compiling, "_PROGRAM", "print('out'); raise SystemExit('error')")
    assert compiling.compile_ahead().wait() == 1
    assert compiling.compile_ahead() is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("target", "value"),
    [
        ("voicespace.engine.compiling.cores", lambda: 1),
        ("voicespace.engine.compiling.kernel", numba.njit),
        ("voicespace.engine.compiling.kernel", lambda _: SimpleNamespace()),
        ("sys.executable", "no-such-python"),
    ],
    ids=["one core", "no writable cache", "no compiler", "no interpreter"],
)
def test_no_process_starts_where_it_cannot_help(empty_cache, monkeypatch, target, value):
    monkeypatch.setattr(target, value)
    assert compiling.compile_ahead() is None


@pytest.mark.slow
def test_a_first_run_compiles_few_functions(corpus, tmp_path):
    """A NumPy function in a kernel is compiled too, with all that it calls."""
    compiled = compiled_by_a_study(corpus, tmp_path)
    assert 20 < len(compiled) <= 75, compiled


@pytest.mark.slow
def test_compiling_ahead_leaves_nothing_to_compile(empty_cache, corpus, tmp_path):
    assert compiling.compile_ahead().wait() == 0
    assert compiled_by_a_study(corpus, tmp_path) == []
