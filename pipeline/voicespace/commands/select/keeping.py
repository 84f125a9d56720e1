"""Continue an earlier selection: find its speakers, and the goal and rules that it was chosen under."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from voicespace.choosing.attributes import NameResolver, is_file
from voicespace.choosing.inputs import PoolInputs
from voicespace.choosing.options import SelectOptions
from voicespace.choosing.rules import matched_columns, quota_list
from voicespace.data.placements import Choices
from voicespace.engine.options import declared, is_path, several
from voicestore.errors import InputError, some
from voicestore.ids import Ids, key
from voicestore.store.decisions import REQUEST, SELECTION, as_rows
from voicestore.store.results import Result, digest
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# A weight or a cost that came as values, and not as a column, is recorded as a hash after this.
VALUES = "values:"


# The options that define which selection is best, with the values that they have when they are not given.
_DEFINING = {
    "goal": "cover",
    "seed": 0,
    **dict.fromkeys(("method", "named_metrics", "population", "candidates", "quotas"), ()),
    **dict.fromkeys(("match", "cost", "budget", "weight")),
}


class KeptList(NamedTuple):
    """An earlier selection.

    Attributes:
        gone: Its speakers who are no longer in the pool.
        options: Its options, if they are known. `include` and `exclude` have the speakers' current ids.
    """

    speakers: list[str]
    gone: list[str]
    options: dict[str, Any]

    @classmethod
    def of(cls, choices: Choices) -> "KeptList":
        """Return a stored selection as the log has it, under the ids that its speakers have now.

        Speakers who have no id now are listed in `gone`. The options are the stored request, with the
        speakers who are now required and excluded.
        """
        roster = choices.selected()
        options = choices.request | {
            "include": choices.marked("required"),
            "exclude": choices.marked("excluded"),
        }
        return cls(sorted(roster.now[roster.now != ""]), sorted(roster.speaker[roster.now == ""]), options)


def kept_list(source: Any, pool_inputs: PoolInputs) -> KeptList:
    """Return the selection that `--keep` names: a dataset, a stored selection's name, a file, or ids.

    A dataset or file that has exactly the speakers of a stored selection stands for that selection, with its
    options. Ids that are not in the pool go in `gone`. InputError is raised if nobody is in the pool, or if a
    dataset is not one selection of one size.
    """
    workspace = pool_inputs.workspace
    resolver = pool_inputs.resolver
    names = workspace.decisions.names(REQUEST) if workspace else []
    stored = [
        Choices(workspace, name, pool_inputs.table.index) for name in names if name.startswith("selection/")
    ]
    if not isinstance(source, xr.Dataset) and len(entries := several(source)) == 1:
        source = _stored_or_file(entries[0], resolver, stored)
    if isinstance(source, Choices):
        return KeptList.of(source)
    options = {}
    if isinstance(source, xr.Dataset):
        if "selected" not in source or source.selected.ndim != 1:
            raise InputError("--keep: give one selection, of one size.")
        options = source.attrs.get("options", {})
        ids = source.speaker.values[source.selected.values]
    else:
        ids = resolver.read(source) if is_path(source) else resolver.speakers("--keep", several(source))
    for choices in stored if isinstance(source, xr.Dataset) or is_path(source) else ():
        # The table or dataset of a stored selection stands for it, even if its speakers have other ids now.
        roster = choices.selected()
        for members in (roster.speaker, roster.now):
            if set(map(Ids(members), ids)) == set(members):
                kept = KeptList.of(choices)
                # A dataset may have the same speakers as a selection of another name, and its own options.
                is_another = options and options.get("name") != kept.options.get("name")
                return kept._replace(options=options) if is_another else kept
    found = {name: resolver.find(name) for name in ids}
    speakers = sorted({speaker for speaker in found.values() if speaker})
    if not speakers:
        raise InputError(f"--keep: nobody in that selection ({some(found) or 'it is empty'}) is in the pool.")
    return KeptList(speakers, sorted(name for name, speaker in found.items() if not speaker), options)


def given_options(options: SelectOptions, pool_inputs: PoolInputs) -> dict[str, Any]:
    """Return the defining options that the user gave, in the form in which the log stores them.

    These are the options in `_DEFINING`. Any that is None, empty or 0 is left out. A cost or weight that came
    as values is replaced by a hash.
    """
    given = {name: getattr(options, name, None) for name in _DEFINING} | {
        "named_metrics": options.metrics,
        "match": matched_columns(options.match, pool_inputs.resolver),
        "quotas": quota_list(options.quotas, pool_inputs.resolver),
    }
    for name in ("cost", "weight"):
        if not isinstance(given[name], str | None):
            given[name] = VALUES + digest(pd.Series(given[name]).to_json())
    return {name: value for name, value in json.loads(json.dumps(given)).items() if value}


def asks_for_another(given: Mapping[str, Any], earlier: Mapping[str, Any], pool_inputs: PoolInputs) -> bool:
    """Return whether the `given` options ask for a different selection than the `earlier` request did.

    They do if an option has another value, or if there is a new metric. For the same corpus, they also do if
    an earlier option is now left out.
    """
    is_same_corpus = earlier["corpus"] == pool_inputs.corpus_key
    usual = {
        name: earlier[name] for name, value in _DEFINING.items() if (earlier.get(name) or value) != value
    }
    before = earlier.get("given", usual)
    for name, value in given.items():
        # Values for each speaker cannot stay the same when speakers come or go.
        may_differ = str(value).startswith(VALUES) and not is_same_corpus
        if value not in (before.get(name), earlier.get(name)) and not may_differ:
            return True
    has_new_metric = not pool_inputs.own.keys() <= set(earlier["metrics"]) and not given.get("named_metrics")
    return has_new_metric or (is_same_corpus and bool(usual.keys() & before.keys() - given.keys()))


def inherit_options(options: SelectOptions, kept: KeptList, pool_inputs: PoolInputs) -> SelectOptions:
    """Return the options, with any that were not given taken from the kept selection.

    A new `--match` or `--quota` joins the earlier ones, and replaces only one on the same column or value.
    The goal, cost, budget, weight, population, candidates, metrics and length of audio are inherited too, and
    a warning lists them. With `reset`, nothing is inherited. The returned options always have `reset` set. A
    cost or weight that came as values must be given again, or InputError is raised.
    """
    before = {} if options.reset else kept.options
    old: dict[str, Any] = {
        name: before.get(name) for name in ("goal", "cost", "budget", "weight", "population", "candidates")
    }
    old |= {"metrics": before.get("named_metrics")}
    old = {
        name: value for name, value in old.items() if value not in (None, []) and _is_silent(options, name)
    }
    for name in ("cost", "weight"):
        if old.get(name, "").startswith(VALUES):
            raise InputError(
                f"The kept selection was chosen with values of {name}. Give them again, or use reset."
            )
    match = matched_columns(options.match, pool_inputs.resolver)
    quotas = quota_list(options.quotas, pool_inputs.resolver)
    old_match = {name: edges for name, edges in before.get("match", {}).items() if name not in match}
    given = {(each.column, key(each.value)) for each in quotas}
    old_quotas = [each for each in before.get("quotas", []) if (each[0], key(each[1])) not in given]
    labels = {option.name: option.label for option in declared(SelectOptions)}
    said = [f"{labels[name]} {' '.join(several(value))}" for name, value in old.items() if value != "cover"]
    length = before.get("length") if options.n is None and options.budget is None else None
    said += [f"-n {length}"] if length else []
    said += [f"--match {name}" for name in old_match]
    said += [
        f"--quota {name}={value}:{low}-{'' if high is None else high}"
        for name, value, low, high in old_quotas
    ]
    if said:
        log.warning("As for the kept selection: %s. --reset forgets these.", "; ".join(said))
    amounts: dict[str, dict[str, tuple[int, int | None]]] = {}
    for column, value, least, most in (*old_quotas, *quotas):
        amounts.setdefault(column, {})[value] = least, most
    # The budget decides the size only if it also decided the size of the kept selection.
    is_sized = "budget" in old and options.n is None and before.get("n") is not None
    return replace(
        options,
        **old,
        n=len(kept.speakers + kept.gone) if is_sized else length or options.n,
        match=old_match | match,
        quotas=amounts,
        # Nothing is left to inherit, so the options must now be complete.
        reset=True,
    )


def _is_silent(options: SelectOptions, name: str) -> bool:
    """Return whether the user left this option unset or empty."""
    value = getattr(options, name)
    return value is None or (isinstance(value, list | tuple) and not value)


def with_standing_people(
    options: SelectOptions, pool_inputs: PoolInputs, kept: KeptList | None, choices: Choices
) -> SelectOptions:
    """Return the options with `include` and `exclude` resolved to ids, plus the ids named in earlier runs.

    An excluded speaker stays out until `--include` names them, even with `--reset` or `--afresh`. Someone who
    dropped out would otherwise be the first to be asked again. Earlier exclusions come from both `kept` and
    `choices`. Earlier inclusions come only from `kept`, and lapse if the person is now named or excluded.
    Warnings list the ids that were carried over.
    """
    ids = pool_inputs.table.index
    before = kept.options if kept else {}
    include = pool_inputs.resolver.speakers("--include", options.include)
    exclude = pool_inputs.resolver.speakers("--exclude", options.exclude)
    named = pool_inputs.mask([*include, *exclude])
    still_out = pool_inputs.mask([*before.get("exclude", []), *choices.marked("excluded")]) & ~named
    still_in = pool_inputs.mask(before.get("include", [])) & ~pool_inputs.persons(named | still_out)
    if still_in.any():
        log.warning("As for the kept selection: --include %s. --reset forgets this.", some(ids[still_in]))
    if still_out.any():
        log.warning("Still excluded, as before: %s. --include brings one back.", some(ids[still_out]))
    return replace(options, include=[*include, *ids[still_in]], exclude=[*exclude, *ids[still_out]])


def selection_rows(
    request: Mapping[str, Any], pool: pd.Index, workspace: Workspace, result: Result
) -> list[pd.DataFrame]:
    """Return the rows that record a computed selection in the decision log: its request and its changes.

    The frames are, in order, the request, the verdicts (allowed, required or excluded), the speakers who
    left, and the speakers who joined. Nothing is written.
    """
    choices = Choices(workspace, result.attrs["name"], pool)
    selected = pool[result.read("selected")]
    roster = choices.selected()
    left = roster[~roster.now.isin(selected)]
    verdicts = dict.fromkeys([*choices.marked("required"), *selected], "allowed")
    verdicts |= dict.fromkeys(request["include"], "required") | dict.fromkeys(request["exclude"], "excluded")
    return [
        choices.request_rows(request),
        choices.exclusion_rows(verdicts),
        as_rows(left.assign(verdict="left", known_until=0)),
        choices.new_rows(SELECTION, selected[~selected.isin(roster.now)], "selected"),
    ]


def _stored_or_file(
    entry: str, resolver: NameResolver, stored: Sequence[Choices]
) -> Choices | str | list[str]:
    """Resolve one `--keep` entry to a stored selection, a file's path, or a list with one speaker entry.

    They are tried in that order. The entry `selection` means the latest stored selection. An entry that is
    none of these raises InputError.
    """
    workspace = stored[0].workspace if stored else None
    name = workspace.latest(entry) if workspace and entry == "selection" else entry
    for choices in stored:
        if choices.name in (name, f"selection/{name}") or name == "selection":
            return choices
    if is_file(entry):
        return entry
    if resolver.find(entry) or "," in entry or "=" in entry:
        return [entry]
    names = some((each.name.partition("/")[2] for each in stored), 12) or "none"
    raise InputError(
        f"--keep: {entry} is no stored selection, file or speaker. The stored selections are: {names}."
    )
