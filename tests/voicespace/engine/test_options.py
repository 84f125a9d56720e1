import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import voicespace as vs
import voicestore
from voicespace import commands
from voicespace.cli.flags import build_command, flags_of

# A new command, in the files that docs/architecture.md names.
TOY = {
    "voicespace.commands": """
from dataclasses import KW_ONLY
from typing import Annotated

import xarray as xr

from voicespace.engine.building import Recipe, build
from voicespace.engine.options import Count, Names, Options, WorkspaceFolder, command, option
from voicestore.store import schema
from voicestore.store.workspace import Workspace


class ToyOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    colours: Names = option((), "Which.", "C...", name="--colour", choices=("red", "green"))
    times: Count = option(3, "How often.", "N")


@command(ToyOptions)
def toy(options: ToyOptions) -> xr.Dataset:
    workspace = Workspace.open(options.workspace)
    ids = (features := workspace.require("features")).read("speaker")
    teams = schema.dataset("teams", speaker=ids, team=[f"team{k % options.times}" for k in range(len(ids))])
    recipe = Recipe("teams", 1, options.key(), {"features": features})
    return build(workspace, recipe, lambda job: teams).open()
""",
    "voicespace.reporting": """
from voicespace.reporting.base import Kind, Summary


def toy(teams):
    return Summary([f"There are {len(set(teams.team.values))} teams."], data={"key": teams.attrs["key"]})


KINDS = [Kind("teams", "Teams")]
""",
}
LINES = [
    ("voicespace/commands/__init__.py", "COMMANDS = {", '"toy": Command("toy", "A toy."),'),
    (
        "voicestore/store/schema.py",
        "Variable]] = {",
        '"teams": {"team": text("speaker", "team"), **SPEAKER},',
    ),
    ("voicestore/store/schema.py", "MADE_BY = {", '"teams": "toy",'),
]


@pytest.mark.slow
def test_a_new_command_and_kind_of_result_are_two_files_and_three_lines(workspace, tmp_path):
    copy = tmp_path / "source"
    for package in (vs, voicestore):
        shutil.copytree(Path(package.__file__).parent, copy / package.__name__)
    for package, text in TOY.items():
        (copy / package.replace(".", "/") / "toy.py").write_text(text)
    for file, opening, line in LINES:
        (copy / file).write_text((copy / file).read_text().replace(opening, opening + line))
    (tmp_path / "use.py").write_text(USE)
    environment = os.environ | {"PYTHONPATH": str(copy)}
    subprocess.run([sys.executable, "use.py"], cwd=tmp_path, env=environment, check=True)


USE = """
import contextlib, inspect, io, json, pathlib
import numpy as np, pytest
import voicespace as vs
from voicespace.cli.flags import build_command

def said(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        build_command("toy").main(words, standalone_mode=False)
    return text.getvalue()

# One field is a keyword, a flag, a study key, a check and a part of the result's key.
assert str(inspect.signature(vs.toy).parameters["times"]) == "times: int = 3"
assert "times: How often." in vs.toy.__doc__ and "How often. Default: 3." in said("--help")
usual, other = vs.toy("workspace").attrs, vs.toy("workspace", times=np.int64(2), colours="RED").attrs
assert (usual["options"]["times"], other["options"]) == (3, {"colours": ["red"], "times": 2})
assert vs.toy("workspace", times=2).attrs["key"] != usual["key"]
assert json.loads(said("workspace", "--times", "2", "--colour", "red", "--json"))["key"] == other["key"]
with pytest.raises(vs.InputError, match="--colour: gren is unknown. Did you mean green"):
    vs.toy("workspace", colours=["red", "gren"])
study, head = pathlib.Path("s.toml"), 'workspace = "workspace"\\n[report]\\naudio = false\\n[toy]\\n'
study.write_text(head + "times = 0")
with pytest.raises(vs.InputError, match="toy.: times is 0. Input should be greater"):
    vs.run(study)
study.write_text(head + 'times = 2\\ncolours = ["red"]')
assert dict(vs.run(study))["toy"].attrs["key"] == other["key"]

# Its result is listed, opened and reported.
assert ["teams", "current"] in vs.status("workspace")[["name", "state"]].values.tolist()
assert vs.open_result("workspace", "teams").to_dataframe().team["s0002"] == "team1"
page = pathlib.Path("workspace/report.html").read_text()
assert "<h2>Teams</h2>" in page and "There are 2 teams." in page
vs.forget("workspace", "teams")
with pytest.raises(vs.InputError, match="Run `voicespace toy` first"):
    vs.open_result("workspace", "teams")
"""


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_every_command_has_its_function_its_summary_and_help_for_each_flag(name):
    assert getattr(vs, name) is commands.function(name)
    assert commands.summariser(name).__name__ == name
    assert all(option.help.endswith(".") for option in flags_of(name))
    assert build_command(name).params
