"""The commands, by name. Nothing is imported until one is used, so that `--help` does not wait."""

import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple


class Command(NamedTuple):
    """A command's function is `NAME` in `voicespace.PACKAGE.NAME`. Its summary has that name too."""

    package: str
    purpose: str
    # Whether it runs tasks, and so takes the flags that say where.
    computes: bool = True
    # Whether a study file may hold it. They run in the order of this table.
    in_studies: bool = True


COMMANDS = {
    "demo": Command("study", "Show the product on a built-in synthetic corpus.", in_studies=False),
    "script": Command("stages.scripts", "Choose the sentences that speakers will read."),
    "synth": Command("stages.corpus", "Write the synthetic corpus, with labels and tables."),
    "group": Command("stages.corpus", "Give speakers' ids to takes that have none.", in_studies=False),
    "ingest": Command("stages.corpus", "Read, check and analyse a corpus."),
    "check": Command("stages.checking", "List the takes to record again, and those that are missing."),
    "distances": Command("stages.distances", "Compute the distance between every two speakers."),
    "audit": Command("stages.identity", "Find one person under two ids, and takes under the wrong id."),
    "decide": Command("stages.upkeep", "Apply answers: merge, move, drop, keep or retake.", False, False),
    "similar": Command("stages.identity", "List the speakers who sound most like a voice.", in_studies=False),
    "select": Command("stages.choosing", "Choose the speakers who stand best for all."),
    "split": Command("stages.choosing", "Divide the speakers into panels, such as train, dev and test."),
    "export": Command("stages.choosing", "Write a selection or split as manifests for a training run."),
    "diagnose": Command("stages.choosing", "Find for whom a model does worse, and whom to collect."),
    "experiment": Command("stages.conversion", "Compare ways of pairing frames for voice conversion."),
    "train": Command("stages.conversion", "Train a voice conversion model."),
    "convert": Command("stages.conversion", "Convert recordings to the target's voice.", in_studies=False),
    "evaluate": Command("stages.conversion", "Score converted speech against the target's."),
    "report": Command("stages.upkeep", "Write one HTML page about all that a workspace holds.", False),
    "run": Command("study", "Run a whole study from a file, skipping what is done.", in_studies=False),
    "status": Command("stages.upkeep", "List a workspace's results, and what is waiting.", False, False),
    "forget": Command("stages.upkeep", "Stop using a result, such as a metric.", False, False),
    "clean": Command("stages.upkeep", "List drafts and superseded results, then remove them.", False, False),
}


def function(name: str) -> Callable[..., Any]:
    return _find(f"voicespace.{COMMANDS[name].package}.{name}", name)


def refresher(name: str) -> Callable[..., Any]:
    """Return the function that computes a command's result again, with the options that it last had."""
    return _find(f"voicespace.{COMMANDS[name].package}.{name}", "refresh")


def summariser(name: str) -> Callable[..., Any]:
    """The function that makes a `Summary` of the command's result, in its own file or its package's."""
    files = (
        f"voicespace.reporting.summaries.{each}" for each in (name, COMMANDS[name].package.split(".")[-1])
    )
    return _find(next(filter(importlib.util.find_spec, files)), name)


def _find(module: str, name: str) -> Callable[..., Any]:
    found: Callable[..., Any] = getattr(importlib.import_module(module), name)
    return found
