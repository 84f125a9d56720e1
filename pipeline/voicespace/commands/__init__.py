"""The commands, by name. Nothing is imported until one is used, so that `--help` does not wait."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple


class Command(NamedTuple):
    """Describes one command. Its function is `NAME` in `commands/NAME.py` or `commands/NAME/command.py`."""

    # The module in `reporting` that defines its summary function, also called `NAME`, and its `KINDS`.
    summaries: str
    purpose: str
    # Whether it runs tasks, and so accepts the cluster options.
    computes: bool = True
    # Whether a study file may contain it. A study's commands run in the order of this table.
    in_studies: bool = True


COMMANDS = {
    "demo": Command("workspace", "Show the product on a built-in synthetic corpus.", in_studies=False),
    "script": Command("corpus", "Choose the sentences that speakers will read."),
    "synth": Command("corpus", "Write the synthetic corpus, with labels and tables."),
    "group": Command("corpus", "Assign speaker ids to takes that have none.", in_studies=False),
    "ingest": Command("corpus", "Read, check and analyse a corpus."),
    "check": Command("check", "List the takes to record again, and those that are missing."),
    "distances": Command("distances", "Compute the distance between every two speakers."),
    "audit": Command("audit", "Find one person under two ids, and takes under the wrong id."),
    "decide": Command("workspace", "Apply answers: merge, move, drop, keep or retake.", False, False),
    "similar": Command("distances", "List the speakers who sound most like a voice.", in_studies=False),
    "select": Command("select", "Choose the speakers who best represent the corpus."),
    "split": Command("split", "Divide the speakers into panels, such as train, dev and test."),
    "export": Command("corpus", "Write a selection or split as manifests for a training run."),
    "diagnose": Command("diagnose", "Find for whom a model does worse, and whom to collect."),
    "experiment": Command("conversion", "Compare ways of pairing frames for voice conversion."),
    "train": Command("conversion", "Train a voice conversion model."),
    "convert": Command("conversion", "Convert recordings to the target's voice.", in_studies=False),
    "evaluate": Command("conversion", "Score converted speech against the target's."),
    "report": Command("workspace", "Write one HTML page about a workspace's results.", False),
    "run": Command("workspace", "Run a whole study from a file, skipping what is done.", in_studies=False),
    "status": Command("workspace", "List a workspace's results, and what is waiting.", False, False),
    "forget": Command("workspace", "Stop using a result, or remove a speaker.", False, False),
    "clean": Command("workspace", "List drafts and superseded results, then remove them.", False, False),
}


def function(name: str) -> Callable[..., Any]:
    """Import and return the function of the command with this name."""
    return _import_function(_command_module(name), name)


def refresher(name: str) -> Callable[..., Any]:
    """Return the function that recomputes a command's result with the options that it last had.

    This is the `refresh` function of the command's module, which takes a workspace, options and a result's
    name. `AttributeError` is raised for a command that has none.
    """
    return _import_function(_command_module(name), "refresh")


def summariser(name: str) -> Callable[..., Any]:
    """Return the function that makes a `Summary` of the command's result."""
    return _import_function(_summary_module(name), name)


def reported_kinds() -> list[Any]:
    """Return the kinds of result that the commands' modules in `reporting` declare in `KINDS`."""
    files = sorted(set(map(_summary_module, COMMANDS)))
    return [kind for file in files for kind in getattr(import_module(file), "KINDS", ())]


def _command_module(name: str) -> str:
    """Return the dotted name of the module that defines a command.

    That is `voicespace.commands.NAME`, or its `command` submodule if it is a package. The module or package
    is imported to find out.
    """
    module = f"voicespace.commands.{name}"
    return f"{module}.command" if hasattr(import_module(module), "__path__") else module


def _summary_module(name: str) -> str:
    """Return the dotted name of the module that summarises a command's result."""
    return f"voicespace.reporting.{COMMANDS[name].summaries}"


def _import_function(module: str, name: str) -> Callable[..., Any]:
    """Import a module, and return its function with this name."""
    found: Callable[..., Any] = getattr(import_module(module), name)
    return found
