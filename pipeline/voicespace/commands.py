"""The commands, by name. Nothing is imported until one is used, so that `--help` does not wait."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple


class Command(NamedTuple):
    """A command's function is `NAME` in `voicespace.PACKAGE.NAME`."""

    package: str
    # The file in `reporting/summaries` that has its summary, also called `NAME`, and its `KINDS` of result.
    summaries: str
    purpose: str
    # Whether it runs tasks, and so takes the flags that say where.
    computes: bool = True
    # Whether a study file may hold it. They run in the order of this table.
    in_studies: bool = True


COMMANDS = {
    "demo": Command("study", "study", "Show the product on a built-in synthetic corpus.", in_studies=False),
    "script": Command("stages.scripts", "script", "Choose the sentences that speakers will read."),
    "synth": Command("stages.corpus", "corpus", "Write the synthetic corpus, with labels and tables."),
    "group": Command(
        "stages.corpus", "group", "Give speakers' ids to takes that have none.", in_studies=False
    ),
    "ingest": Command("stages.corpus", "corpus", "Read, check and analyse a corpus."),
    "check": Command(
        "stages.checking", "check", "List the takes to record again, and those that are missing."
    ),
    "distances": Command("stages.distances", "distances", "Compute the distance between every two speakers."),
    "audit": Command(
        "stages.identity", "identity", "Find one person under two ids, and takes under the wrong id."
    ),
    "decide": Command(
        "stages.upkeep", "upkeep", "Apply answers: merge, move, drop, keep or retake.", False, False
    ),
    "similar": Command(
        "stages.identity", "similar", "List the speakers who sound most like a voice.", in_studies=False
    ),
    "select": Command("stages.choosing", "choosing", "Choose the speakers who stand best for all."),
    "split": Command(
        "stages.choosing", "split", "Divide the speakers into panels, such as train, dev and test."
    ),
    "export": Command(
        "stages.choosing", "export", "Write a selection or split as manifests for a training run."
    ),
    "diagnose": Command(
        "stages.choosing", "diagnose", "Find for whom a model does worse, and whom to collect."
    ),
    "experiment": Command(
        "stages.conversion", "conversion", "Compare ways of pairing frames for voice conversion."
    ),
    "train": Command("stages.conversion", "conversion", "Train a voice conversion model."),
    "convert": Command(
        "stages.conversion", "conversion", "Convert recordings to the target's voice.", in_studies=False
    ),
    "evaluate": Command("stages.conversion", "conversion", "Score converted speech against the target's."),
    "report": Command(
        "stages.upkeep", "upkeep", "Write one HTML page about all that a workspace holds.", False
    ),
    "run": Command(
        "study", "study", "Run a whole study from a file, skipping what is done.", in_studies=False
    ),
    "status": Command(
        "stages.upkeep", "upkeep", "List a workspace's results, and what is waiting.", False, False
    ),
    "forget": Command("stages.upkeep", "upkeep", "Stop using a result, or remove a speaker.", False, False),
    "clean": Command(
        "stages.upkeep", "upkeep", "List drafts and superseded results, then remove them.", False, False
    ),
}


def function(name: str) -> Callable[..., Any]:
    return _find(f"voicespace.{COMMANDS[name].package}.{name}", name)


def refresher(name: str) -> Callable[..., Any]:
    """Return the function that computes a command's result again, with the options that it last had."""
    return _find(f"voicespace.{COMMANDS[name].package}.{name}", "refresh")


def summariser(name: str) -> Callable[..., Any]:
    """Return the function that makes a `Summary` of the command's result."""
    return _find(_summaries(name), name)


def reported_kinds() -> list[Any]:
    """Return the `KINDS` that the commands' files of summaries declare."""
    files = sorted(set(map(_summaries, COMMANDS)))
    return [kind for file in files for kind in getattr(import_module(file), "KINDS", ())]


def _summaries(name: str) -> str:
    return f"voicespace.reporting.summaries.{COMMANDS[name].summaries}"


def _find(module: str, name: str) -> Callable[..., Any]:
    found: Callable[..., Any] = getattr(import_module(module), name)
    return found
