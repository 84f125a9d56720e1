import inspect
import json
import sys
import types
from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np
import pytest
import xarray as xr

import voicespace as vs
from voicespace import commands
from voicespace.cli.flags import build_command, flags_of
from voicespace.engine.building import Recipe, build
from voicespace.engine.options import Count, Flag, Names, Options, WorkspaceFolder, command
from voicespace.reporting.summaries.base import Summary
from voicespace.study import files
from voicestore.store.workspace import Workspace


class Plain(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    colours: Annotated[Names, Flag("Which.", "C...", name="--colour", choices=("red", "green"))] = ()


class OneFieldMore(Plain):
    _: KW_ONLY
    times: Annotated[Count, Flag("How often.", "N")] = 3


@command(OneFieldMore)
def toy(options) -> dict:
    """Store nothing."""
    recipe = Recipe("speakers", 1, options.key())
    return build(Workspace.create(options.workspace), recipe, lambda job: xr.Dataset()).attrs


@pytest.fixture
def registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(commands.COMMANDS, "toy", commands.Command("toys", "A toy."))
    monkeypatch.setattr(files, "STAGES", ["toy"])
    monkeypatch.setitem(sys.modules, "voicespace.toys.toy", types.SimpleNamespace(toy=toy))
    summaries = types.SimpleNamespace(toy=lambda attrs: Summary(["done"], data=attrs))
    monkeypatch.setitem(sys.modules, "voicespace.reporting.summaries.toys", summaries)


def test_one_field_is_a_keyword_a_flag_a_study_key_a_check_and_part_of_the_key(registered, tmp_path, capsys):
    assert str(inspect.signature(toy).parameters["times"]) == "times: int = 3"
    assert "times: How often." in toy.__doc__
    usual, other = toy("w"), toy("w", times=np.int64(5), colours="RED")
    assert (usual["options"]["times"], other["options"]) == (3, {"colours": ["red"], "times": 5})
    assert toy("w", times=5)["key"] != usual["key"]

    build_command("toy").main(["w", "--times", "5", "--colour", "red", "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["key"] == other["key"]
    build_command("toy").main(["--help"], standalone_mode=False)
    assert "How often. Default: 3." in capsys.readouterr().out

    (tmp_path / "s.toml").write_text('workspace = "w"\n[toy]\ntimes = 5\ncolours = ["red"]')
    assert vs.run("s.toml")[0][1]["key"] == other["key"]
    (tmp_path / "s.toml").write_text('workspace = "w"\n[toy]\ntimes = 0')
    with pytest.raises(vs.InputError, match=r"\[toy\]: times is 0. Input should be greater"):
        vs.run("s.toml")
    with pytest.raises(vs.InputError, match=r"--colour: gren is unknown\. Did you mean green"):
        toy("w", colours=["red", "gren"])


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_every_command_has_its_function_its_summary_and_help_for_each_flag(name):
    assert getattr(vs, name) is commands.function(name)
    assert commands.summariser(name).__name__ == name
    assert all(option.help.endswith(".") for option in flags_of(name))
    assert build_command(name).params
