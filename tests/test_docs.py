"""`sh`, `python` and `toml` blocks are run, in order.

A `console` block needs the reader's own files, which real ones stand in for here, or else a pretrained model,
a remote cluster or a paper's whole corpus. Those of the second kind are only parsed.
"""

import lzma
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import soundfile
import typer

import voicespace as vs
from docs import variables
from docs.examples import EXAMPLE
from tests.oracles.sessions import join, real_takes
from tests.support import ROOT
from voicespace.cli import app
from voicespace.cli.flags import build_command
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


def parse_shell(code):
    for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
        if program == "voicespace":
            assert build_command(words[0]).make_context(words[0], words[1:]).params
        elif program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()


def write_sentences(data):
    lines = lzma.decompress((data / "sentences/en.txt.xz").read_bytes()).splitlines(keepends=True)
    Path("sentences.txt").write_bytes(b"".join(lines[::30]))


def write_book(data):
    takes = real_takes("arctic").query("speaker == 'slt'").head(8)
    chapter = join(dict(zip(takes.text, takes.path, strict=True)), [], 0, mistakes=0)
    Path("book/anna").mkdir(parents=True)
    soundfile.write("book/anna/chapter1.wav", chapter.samples, 16000)
    Path("book/anna/chapter1.txt").write_text(" ".join(takes.text))


READERS_FILES = {" sentences.txt ": write_sentences, "ingest book ": write_book}
WITH_READERS_FILES = [
    pytest.param(example["code"], write, id=page.name)
    for page in PAGES
    for example in EXAMPLE.finditer(page.read_text())
    for words, write in READERS_FILES.items()
    if example["kind"] == "console" and words in example["code"]
]


@pytest.mark.slow
@pytest.mark.parametrize(("code", "write"), WITH_READERS_FILES)
def test_an_example_that_needs_the_readers_own_files(code, write, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(data)
    run_shell(code)
    made = vs.takes("study") if write is write_book else pd.read_csv("prompts.tsv", sep="\t")
    assert made.text.nunique() >= 8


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
            parse_shell(example["code"])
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
