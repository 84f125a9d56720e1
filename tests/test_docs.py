"""Every example of the manual is run.

A page's `sh` and `python` blocks are run in order, as written. So is a `toml` block that the page then runs.
The other `console` and `toml` blocks need the reader's own files, a model, a cluster or a paper's corpus.
Each is run alone, with the small stand-ins of `tests/stand_ins.py`.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

from docs import variables
from docs.examples import EXAMPLE
from tests.stand_ins import STAND_INS, replaced
from tests.support import ROOT
from voicespace.cli import app
from voicespace.commands.run import read_study

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


# The README runs with the quick tests, and the other pages with the slow ones.
EXAMPLES = [
    pytest.param(page, marks=[pytest.mark.slow] * (page != PAGES[0]))
    for page in PAGES
    if EXAMPLE.search(page.read_text())
]


def run_shell(code):
    """Run voicespace's commands in this process, which is quicker, and anything else in Bash."""
    if " &\n" in code or "<<" in code:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-ec", code], env=os.environ | {"PATH": path}, check=True)
        return
    for line in code.splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "voicespace":
            assert not typer.main.get_command(app).main(words, standalone_mode=False)
        else:
            subprocess.run(line, shell=True, check=True)


def needs_stand_ins(example):
    if example["kind"] == "toml":
        later = (each for each in EXAMPLE.finditer(example.string, example.end()) if each["kind"] != "python")
        following = next(later, None)
        return not (following and following["kind"] == "sh" and "run study.toml" in following["code"])
    return example["kind"] == "console" and "voicespace " in example["code"]


WITH_STAND_INS = [
    pytest.param(example["kind"], example["code"], id=page.name)
    for page in PAGES
    for example in EXAMPLE.finditer(page.read_text())
    if needs_stand_ins(example)
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "code"), WITH_STAND_INS)
def test_an_example_with_stand_ins(kind, code, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    needed = [stand_in for words, stand_in in STAND_INS.items() if words in code]
    assert needed, "add this example to tests/stand_ins.py"
    with ExitStack() as stack:
        replacements = {}
        for stand_in in needed:
            replacements |= stack.enter_context(stand_in(data)) or {}
        if kind == "toml":
            Path("study.toml").write_text(replaced(code, replacements))
            code = "voicespace run study.toml"
        run_shell(replaced(code, replacements))


def openings(output):
    """The first words of each sentence. Numbers and warnings may differ between processors."""
    lines = [line for line in output.splitlines() if line.endswith(".") and not line.startswith("note:")]
    return {" ".join(re.sub(r"\d+", "0", line).split()[:3]) for line in lines}


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_and_code_of_a_page(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in EXAMPLE.finditer(page.read_text()):
        capfd.readouterr()
        if example["kind"] == "python":
            exec(example["code"], names)
        elif example["kind"] == "toml":
            Path("study.toml").write_text(example["code"])
            assert read_study("study.toml").steps
        elif example["kind"] == "sh":
            run_shell(example["code"])
        else:
            for target in re.findall(r"^make (\S+)", example["code"], re.M):
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        if example["output"] is not None and example["kind"] != "console":
            assert example["output"], "run `make examples`"
            assert openings(example["output"]) <= openings("".join(capfd.readouterr())), "run `make examples`"
    plt.close("all")


def test_the_results_page_is_the_schemas():
    assert variables.PAGE.read_text() == variables.page(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / file).exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
