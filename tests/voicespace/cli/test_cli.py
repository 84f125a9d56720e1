import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import typer

import voicespace as vs
from tests.support import CREMA_PATTERN, assert_same_bits, cli, snapshot
from voicespace.cli import app
from voicespace.cli.flags import build_command, flags_of, spellings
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


@pytest.mark.slow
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
    if arguments[0] == "select":
        vs.audit(workspace)
    before = snapshot(workspace)
    done = cli(*(word.format(workspace) for word in arguments), code=2)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert not done.stdout
    assert snapshot(workspace) == before


@pytest.mark.slow
def test_options_reach_the_selection(workspace, tmp_path):
    rules = ["--quota", "sex=Female:4-", "--include", "s0001", "s0003", "--metric", "cv", "hmm"]
    done = cli("select", workspace, "-n", 6, *rules, "--random-lists=500", "--output", tmp_path / "c.csv")
    chosen = pd.read_csv(tmp_path / "c.csv").query("selected")
    assert chosen.speaker[chosen.sex == "Male"].tolist() == ["s0001", "s0003"]
    assert done.stdout.splitlines()[0] == f"Chosen (synthetic), 6 of 36: {' '.join(chosen.speaker)}"
    assert vs.open_result(workspace, "selection").metric.values.tolist() == ["cv", "hmm"]


def said(capsys, *words):
    """A command's output, from this process."""
    typer.main.get_command(app).main(list(map(str, words)), standalone_mode=False)
    return capsys.readouterr()


def test_the_answer_comes_first_and_flags_give_more_less_or_json(small, tmp_path, capsys):
    (small / "s0001/empty.wav").touch()
    (small / "speakers.csv").write_text("speaker,age\ns0001,30\n")
    words = "ingest", small, tmp_path / "my study"
    plain, verbose, quiet, machine = (
        said(capsys, *words, *flag) for flag in ([], ["--verbose"], ["--quiet"], ["--json"])
    )
    lines = plain.out.splitlines()
    assert lines[0].startswith("24 utterances from 4 speakers")
    assert lines[-2].startswith("note: Left out: 1 empty.")
    assert lines[-1] == f"Next: voicespace report '{tmp_path}/my study'"
    assert (
        plain.err == "note: speakers.csv has no row for s0002, s0003, s0004; their columns are left empty.\n"
    )
    assert verbose.out.startswith(plain.out)
    assert "features: " in verbose.out
    assert tuple(quiet) == ("", "")
    answer = json.loads(machine.out)
    assert (answer["speakers"], answer["rejected"][0]["reason"], len(answer["attention"])) == (4, "empty", 2)


def test_a_preview_shows_the_listing_and_writes_nothing(small, tmp_path, capsys):
    other = shutil.copytree(small, tmp_path / "other")
    before = snapshot(tmp_path)
    shown = said(capsys, "ingest", small, "--preview", "--ignore", "s0004", "p006.*").out
    assert shown.startswith("15 utterances from 3 speakers.")
    assert "s0003/p001.wav" in shown
    assert said(capsys, "ingest", small, tmp_path / "new", "--preview").out.startswith("24 utterances from 4")
    assert said(capsys, "ingest", small, other, "--preview").out.startswith("48 utterances from 8")
    assert snapshot(tmp_path) == before


@pytest.mark.slow
def test_no_control_character_reaches_the_terminal(small, tmp_path, capsys):
    (small / "s0001/a\x1b[31m.wav").touch()
    shown = "".join(said(capsys, "ingest", small, tmp_path / "w", "--verbose"))
    shown += cli("status", "\x1b[31m", code=2).stderr
    assert "\x1b" not in shown
    assert shown.count(r"\x1b[31m") == 3


@pytest.mark.slow
def test_each_answer_on_crema_d_fits_a_screen(crema, tmp_path, capsys):
    work = shutil.copytree(crema, tmp_path / "work")
    for words, answer in (
        (["audit", work], "Audited 91 speakers"),
        (["select", work, "-n", 18, "--match", "Sex"], "Chosen, 18 of 91: "),
        (["split", work, "train=67", "dev=12", "test=12", "--match", "Sex"], "Split 91 of 91 speakers"),
    ):
        lines = "".join(said(capsys, *words)).splitlines()
        assert lines[0].startswith(answer)
        assert sum(-(-max(len(line), 1) // 80) for line in lines) <= 25


@pytest.mark.slow
def test_the_demo_fits_a_screen_and_ends_with_its_report(tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert len((done.stdout + done.stderr).splitlines()) <= 25
    assert done.stdout.splitlines()[-1] == "report: voicespace-demo/report.html"
    assert (tmp_path / "voicespace-demo/manifests/test").is_dir()


@pytest.mark.slow
def test_clean_lists_first_and_removes_only_when_told(workspace):
    old = vs.open_result(workspace, "selection").attrs["path"]
    vs.select(workspace, 8, random_lists=10)
    assert old in cli("clean", workspace, stdin=subprocess.DEVNULL).stdout
    assert old in cli("status", workspace).stdout
    assert "Freed" in cli("clean", workspace, "--yes").stdout
    assert set(vs.status(workspace).state) == {"current"}


@pytest.mark.slow
def test_crema_d_through_a_local_cluster_gives_the_bits_of_a_script(data, crema, tmp_path):
    cli("ingest", data / "crema-d/audio", tmp_path, "--pattern", CREMA_PATTERN, "--workers=2")
    cli("distances", tmp_path, "--workers=2")
    assert "Chosen, 18 of 91" in cli("select", tmp_path, "-n", 18).stdout
    expected = vs.open_result(crema, "distances").distance.sel(metric=["dtw", "gmm", "voice", "traits"])
    found = vs.open_result(tmp_path, "distances").distance
    assert_same_bits(*(matrices.reset_coords(drop=True).to_dataset() for matrices in (found, expected)))


@pytest.mark.parametrize(
    ("name", "common", "rare"), [("select", "--quota", "--min-fom"), ("ingest", "--pattern", "--raw-rate")]
)
def test_help_lists_every_option_once_and_the_rarely_needed_ones_last(name, common, rare):
    command = build_command(name)
    before, after = command.get_help(command.make_context(name, ["study"])).split("Rarely needed:")
    assert f"\n  {common} " in before
    assert f"\n  {rare} " in after
    flags = [spellings(option)[0].split("/")[0] for option in flags_of(name) if not option.flag.positional]
    assert [flag for flag in flags if (before + after).count(f"\n  {flag} ") != 1] == []
