"""Compute the results that a command needs, if they are missing, damaged or out of date.

The module of each command whose results can be refreshed has a function `refresh(workspace, options, name)`.
It computes the named result, writes no table and adds no decision.
"""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from voicespace import commands
from voicespace.data.matrices import BUILT_IN_METRICS, metric_weight
from voicespace.engine.options import declared, options_of, running_with
from voicestore.errors import InputError
from voicestore.store.results import Result
from voicestore.store.schema import MADE_BY
from voicestore.store.workspace import State, Workspace

if TYPE_CHECKING:
    from voicespace.data.corpus import Corpus

log = logging.getLogger("voicespace")
progress = logging.getLogger("voicespace.progress")

# The kinds of result that depend on which takes are used: on all takes, or on those of two speakers.
_OF_ALL_TAKES = ("distances", "uncertainty", "audit", "diagnosis")
_OF_A_PAIR = ("model", "experiment", "evaluation")
# The kinds that `refresh` computes again, in the order in which they build on each other.
REFRESHED = ("check", "distances", "audit", "leaks", "model")


def state_of(corpus: "Corpus", name: str) -> State:
    """Return the state of a result. It is also stale if other takes are in use than when it was computed."""
    state = corpus.workspace.state(name)
    if state.current and _used_other_takes(corpus, state.current):
        return State("stale", "other takes are in use now", state.result)
    return state


def _used_other_takes(corpus: "Corpus", result: Result) -> bool:
    """Return whether a result was computed from other takes than those that are in use now.

    For a result about a pair of speakers, only their takes count. The answer is no for kinds that do not
    depend on which takes are used, for published distances, and for results made without audio.
    """
    kind = result.attrs["kind"]
    options = result.attrs["options"]
    if kind in _OF_A_PAIR:
        now = corpus.verdict_key_of([options[side] for side in ("source", "target") if options.get(side)])
    elif kind in _OF_ALL_TAKES and result.attrs["inputs"].get("features") and not options.get("published"):
        now = corpus.verdict_key
    else:
        return False
    return bool(now.get("left_out", "") != options.get("left_out", ""))


def refresh_check(workspace: Workspace) -> None:
    """Run `check` again, if it has been run and its result is no longer current."""
    _recompute(workspace, "check", workspace.state("check"))


def refresh(corpus: "Corpus", name: str) -> None:
    """Bring a stored result up to date, or all those of a kind. A result that is absent stays absent.

    Only the kinds in `REFRESHED` are updated, and never a metric that the user gave. An audit first refreshes
    the distances, and `leaks` first refreshes the audit. Raises `InputError` if an update fails.
    """
    workspace = corpus.workspace
    kind = name.partition("/")[0]
    if kind not in REFRESHED:
        return
    names = [each for each in workspace.names(kind) if name in (each, kind) and _is_computable(each)]
    if names and kind in ("audit", "leaks"):
        refresh(corpus, REFRESHED[REFRESHED.index(kind) - 1])
    for each in names:
        _recompute(workspace, each, state_of(corpus, each))


def try_refresh(corpus: "Corpus", name: str) -> None:
    """Bring a stored result up to date, but only warn if that fails. Use it for optional results."""
    try:
        refresh(corpus, name)
    except (InputError, OSError) as error:
        log.warning("%s", error)


def prepare_choice(corpus: "Corpus", metrics: Sequence[str], *, brings_metrics: bool) -> None:
    """Compute or update the distances and the audit that a split or selection needs.

    Stored distances are refreshed, and missing `metrics` are computed. With no stored distances, the default
    metrics are computed. The audit is run if it is absent, out of date or lacks a new metric. If the user has
    forgotten the audit, there is only a warning.

    Args:
        metrics: The stored or built-in metrics that the user named.
        brings_metrics: Whether the user gave embeddings or a matrix. Then no metric is added unasked.
    """
    workspace = corpus.workspace
    refresh(corpus, "distances")
    stored = workspace.names("distances")
    missing = [name for name in metrics if f"distances/{name}" not in stored]
    if missing or not (stored or brings_metrics):
        progress.info("Computing the distances between the speakers first.")
        _compute(workspace, "distances", {"metrics": missing})

    if workspace.is_declined("audit"):
        log.warning(
            "The audit was forgotten, so nothing checks for one person under two ids. "
            "`voicespace audit %s` turns it on again.",
            workspace.quoted,
        )
    elif (state := state_of(corpus, "audit")).word == "absent":
        progress.info("Auditing first, to find one person under two ids and copied recordings.")
        _compute(workspace, "audit", {})
    elif state.current and _has_other_metrics(workspace, state.current):
        _recompute(workspace, "audit", State("stale", "there are new distances", state.result))
    else:
        _recompute(workspace, "audit", state)


def _has_other_metrics(workspace: Workspace, audit: Result) -> bool:
    """Return whether the workspace has built-in metrics of nonzero weight that this audit did not use."""
    results = {name: workspace.pointed(f"distances/{name}") for name in BUILT_IN_METRICS}
    now = {name: result.key for name, result in results.items() if result and metric_weight(result) > 0}
    return not now.items() <= audit.attrs["options"].get("matrices", now).items()


def _is_computable(name: str) -> bool:
    """Return whether voicespace can compute the named result. It cannot for a metric that the user gave."""
    kind, _, metric = name.partition("/")
    return kind != "distances" or metric in BUILT_IN_METRICS


def _recompute(workspace: Workspace, name: str, state: State) -> None:
    """Recompute a result with its last options and log why, if its `state` is stale or damaged.

    An `InputError` is raised again with the result's name and the advice to forget it.
    """
    if state.word not in ("stale", "damaged"):
        return
    cause = state.cause if state.word == "stale" else f"it is damaged ({state.cause})"
    progress.warning("Updating %s, because %s.", name, cause)
    try:
        _compute(workspace, name, workspace.last_options(name))
    except InputError as error:
        raise type(error)(
            f"{name} could not be updated. {error} "
            f"To do without it, run `voicespace forget {workspace.quoted} {name}`."
        ) from error


def _compute(workspace: Workspace, name: str, values: dict[str, Any]) -> None:
    """Compute the named result by calling its command's `refresh`, with these option values.

    Options that name files or pretrained models are ignored, since the workspace tracks those itself.
    """
    kind = name.partition("/")[0]
    command = MADE_BY.get(kind, kind)
    options_class = options_of(commands.function(command))
    fields = {each.name for each in declared(options_class) if each.flag and not each.flag.path}
    given = {key: value for key, value in values.items() if key in fields - {"model"}}
    options = options_class(workspace.root, **given)  # type: ignore[call-arg]
    with running_with(options):
        commands.refresher(command)(workspace, options, name)
