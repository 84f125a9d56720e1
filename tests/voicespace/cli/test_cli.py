import subprocess
import sys

import pandas as pd
import pytest

import voicespace as vs
from tests.support import CREMA_PATTERN, assert_same_bits, cli, snapshot
from voicestore.errors import require


def test_help_imports_nothing_heavy():
    code = (
        "import sys, voicespace.cli; print({'numpy', 'dask', 'numba', 'xarray', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert "--show-completion" in cli("--help").stdout
    assert cli("--version").stdout == f"voicespace {vs.__version__}\n"


def test_the_shell_completes_commands(monkeypatch):
    for name, value in (
        ("_VOICESPACE_COMPLETE", "complete_bash"),
        ("COMP_WORDS", "x dis"),
        ("COMP_CWORD", "1"),
    ):
        monkeypatch.setenv(name, value)
    assert cli().stdout == "distances\n"


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyworld", None)
    with pytest.raises(vs.InputError, match=r"pip install '\.\[vocoder\]'"):
        require("pyworld", extra="vocoder")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ingest", "{}/current", "{}/new"], "no audio found"),
        (["select", "{}", "-n", "37"], "the pool has 36 speakers"),
        (["select", "{}", "-n", "3", "--quota", "sex"], "write it as in Sex=Female:90-110"),
        (["status", "{}/results"], "is not a voicespace workspace"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(workspace, arguments, message):
    before = snapshot(workspace)
    done = cli(*(word.format(workspace) for word in arguments), code=2)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert not done.stdout
    assert snapshot(workspace) == before


def test_options_reach_the_selection(workspace, tmp_path):
    rules = ["--quota", "sex=Female:4-", "--include", "s0001", "s0003", "--metric", "cv", "hmm"]
    done = cli("select", workspace, "-n", 6, *rules, "--random-lists=500", "--output", tmp_path / "c.csv")
    chosen = pd.read_csv(tmp_path / "c.csv").query("selected")
    assert chosen.speaker[chosen.sex == "Male"].tolist() == ["s0001", "s0003"]
    assert f"Chosen (synthetic): {' '.join(chosen.speaker)}" in done.stdout
    assert "above the best possible list" in done.stdout
    assert "Selecting on cv, hmm." in done.stderr


def test_clean_lists_first_and_removes_only_when_told(workspace):
    old = vs.open_result(workspace, "selection").attrs["path"]
    vs.select(workspace, 8, random_lists=10)
    assert old in cli("clean", workspace, stdin=subprocess.DEVNULL).stdout
    assert old in cli("status", workspace).stdout
    assert "Freed" in cli("clean", workspace, "--yes").stdout
    assert set(vs.status(workspace).state) == {"current"}


@pytest.mark.slow
def test_crema_d_through_a_local_cluster_gives_the_bits_of_a_script(data, crema, tmp_path):
    cli("ingest", data / "crema-d/audio", tmp_path, "--pattern", CREMA_PATTERN)
    cli("distances", tmp_path)
    assert "18 of 91 speakers" in cli("select", tmp_path, "-n", 18).stdout
    expected = vs.open_result(crema, "distances").distance.sel(metric=["dtw", "gmm"])
    found = vs.open_result(tmp_path, "distances").distance
    assert_same_bits(*(matrices.reset_coords(drop=True).to_dataset() for matrices in (found, expected)))
