"""`sh`, `python` and `toml` blocks are run, in order. `console` blocks need more, and are only parsed."""

import re
import shlex
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

from docs import variables
from tests.support import ROOT
from voicespace.cli import app
from voicespace.cli.flags import build_command
from voicespace.commands.run import read_study

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|console|python|toml)\n(.*?)^```", page.read_text(), re.M | re.S)


# The README runs with the quick tests, and the other pages with the slow ones.
EXAMPLES = [
    pytest.param(page, marks=[pytest.mark.slow] * (page != PAGES[0])) for page in filter(blocks, PAGES)
]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_and_code_of_a_page(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        Path("recordings").symlink_to(request.getfixturevalue("corpus"))
    command, names = typer.main.get_command(app), {}
    for kind, text in blocks(page):
        if kind == "python":
            exec(text, names)
        elif kind == "toml":
            Path("study.toml").write_text(text)
            assert read_study("study.toml").steps
        for program, *words in (
            shlex.split(line, True) for line in text.splitlines() if kind in ("sh", "console")
        ):
            if kind == "sh" and program in ("cp", "mv"):
                subprocess.check_call([program, *words])
            elif kind == "sh":
                assert program == "voicespace"
                assert not command.main(words, standalone_mode=False)
            elif program == "voicespace":
                assert build_command(words[0]).make_context(words[0], words[1:]).params
            elif program == "make":
                assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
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
