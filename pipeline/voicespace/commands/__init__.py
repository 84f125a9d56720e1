"""The commands, by name. Nothing is imported until one is used, so that `--help` does not wait."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple


class Command(NamedTuple):
    """A command's function is `NAME` in `commands/NAME.py`, or in `commands/NAME/command.py`."""

    # The file in `reporting` that has its summary, also called `NAME`, and its `KINDS` of result.
    summaries: str
    purpose: str
    # Whether it runs tasks, and so takes the flags that say where.
    computes: bool = True
    # Whether a study file may hold it. They run in the order of this table.
    in_studies: bool = True


COMMANDS = {
    "demo": Command("workspace", "Show the product on a built-in synthetic corpus.", in_studies=False),
    "script": Command("corpus", "Choose the sentences that speakers will read."),
    "synth": Command("corpus", "Write the synthetic corpus, with labels and tables."),
    "group": Command("corpus", "Give speakers' ids to takes that have none.", in_studies=False),
    "ingest": Command("corpus", "Read, check and analyse a corpus."),
    "check": Command("check", "List the takes to record again, and those that are missing."),
    "distances": Command("distances", "Compute the distance between every two speakers."),
    "audit": Command("audit", "Find one person under two ids, and takes under the wrong id."),
    "decide": Command("workspace", "Apply answers: merge, move, drop, keep or retake.", False, False),
    "similar": Command("distances", "List the speakers who sound most like a voice.", in_studies=False),
    "select": Command("select", "Choose the speakers who stand best for all."),
    "split": Command("split", "Divide the speakers into panels, such as train, dev and test."),
    "export": Command("corpus", "Write a selection or split as manifests for a training run."),
    "diagnose": Command("diagnose", "Find for whom a model does worse, and whom to collect."),
    "experiment": Command("conversion", "Compare ways of pairing frames for voice conversion."),
    "train": Command("conversion", "Train a voice conversion model."),
    "convert": Command("conversion", "Convert recordings to the target's voice.", in_studies=False),
    "evaluate": Command("conversion", "Score converted speech against the target's."),
    "report": Command("workspace", "Write one HTML page about all that a workspace holds.", False),
    "run": Command("workspace", "Run a whole study from a file, skipping what is done.", in_studies=False),
    "status": Command("workspace", "List a workspace's results, and what is waiting.", False, False),
    "forget": Command("workspace", "Stop using a result, or remove a speaker.", False, False),
    "clean": Command("workspace", "List drafts and superseded results, then remove them.", False, False),
}


def function(name: str) -> Callable[..., Any]:
    return _find(_module(name), name)


def refresher(name: str) -> Callable[..., Any]:
    """Return the function that computes a command's result again, with the options that it last had."""
    return _find(_module(name), "refresh")


def summariser(name: str) -> Callable[..., Any]:
    """Return the function that makes a `Summary` of the command's result."""
    return _find(_summaries(name), name)


def reported_kinds() -> list[Any]:
    """Return the `KINDS` that the commands' files of summaries declare."""
    files = sorted(set(map(_summaries, COMMANDS)))
    return [kind for file in files for kind in getattr(import_module(file), "KINDS", ())]


def _module(name: str) -> str:
    module = f"voicespace.commands.{name}"
    return f"{module}.command" if hasattr(import_module(module), "__path__") else module


def _summaries(name: str) -> str:
    return f"voicespace.reporting.{COMMANDS[name].summaries}"


def _find(module: str, name: str) -> Callable[..., Any]:
    found: Callable[..., Any] = getattr(import_module(module), name)
    return found
