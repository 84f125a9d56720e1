"""`--keep`: find the earlier list, and go on with the goal and the rules that it was chosen under."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import xarray as xr

from voicespace.engine.checks import several
from voicespace.engine.options import declared, is_path
from voicespace.stages.choosing.evidence import PoolEvidence
from voicespace.stages.choosing.naming import Naming, is_file
from voicespace.stages.choosing.options import SelectOptions
from voicespace.stages.choosing.rules import matched_columns, quota_list
from voicestore.errors import InputError, some
from voicestore.ids import Ids, key
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# A weight or a cost that came as values, and not as a column, is recorded as a hash after this.
VALUES = "values:"


class KeptList(NamedTuple):
    """An earlier list. `gone` are no longer in the pool, and `options` are known only of a stored list."""

    speakers: list[str]
    gone: list[str]
    options: dict[str, Any]


def kept_list(source: Any, naming: Naming, workspace: Workspace | None) -> KeptList:
    """From a selection, a stored one's name, a file, or ids. A stored one may be out of date."""
    if not isinstance(source, xr.Dataset) and len(entries := several(source)) == 1:
        source = _stored_or_file(entries[0], naming, workspace)
    options = {}
    if isinstance(source, xr.Dataset):
        if "selected" not in source or source.selected.ndim != 1:
            raise InputError("--keep: give one selection, of one size.")
        options, ids = source.attrs.get("options", {}), source.speaker.values[source.selected.values]
    elif is_path(source):
        ids = naming.read(source)
        # The table of a stored list stands for that list.
        options = next(_options_of(ids, workspace), {}) if workspace else {}
    else:
        ids = naming.speakers("--keep", several(source))
    found = {name: naming.find(name) for name in ids}
    speakers = sorted({speaker for speaker in found.values() if speaker})
    if not speakers:
        raise InputError(f"--keep: nobody on that list ({some(found) or 'it is empty'}) is in the pool.")
    return KeptList(speakers, sorted(name for name, speaker in found.items() if not speaker), options)


def inherited(
    options: SelectOptions, kept: KeptList, evidence: PoolEvidence, naming: Naming
) -> SelectOptions:
    """The options, and where they are silent, those of the kept list.

    A new `--match` or `--quota` joins the earlier ones, and replaces only one on the same column or value.
    Those who dropped out stay out, even with `--reset`: they would be the first to be asked again.
    """
    table, before = evidence.table, {} if options.reset else kept.options
    include, exclude = (
        naming.speakers("--include", options.include),
        naming.speakers("--exclude", options.exclude),
    )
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
                f"The kept list was chosen with values of {name}. Give them again, or use reset."
            )
    match, quotas = matched_columns(options.match, table), quota_list(options.quotas, table)
    old_match = {name: edges for name, edges in before.get("match", {}).items() if name not in match}
    given = {(each.column, key(each.value)) for each in quotas}
    old_quotas = [each for each in before.get("quotas", []) if (each[0], key(each[1])) not in given]
    still_out = evidence.mask(kept.options.get("exclude", [])) & ~evidence.mask([*include, *exclude])
    still_in = evidence.mask(before.get("include", [])) & ~evidence.persons(
        evidence.mask([*include, *exclude])
    )

    labels = {option.name: option.label for option in declared(SelectOptions)}
    said = [f"{labels[name]} {' '.join(several(value))}" for name, value in old.items() if value != "cover"]
    length = before.get("length") if options.n is None and options.budget is None else None
    said += [f"-n {length}"] if length else []
    said += [f"--match {name}" for name in old_match]
    said += [
        f"--quota {name}={value}:{low}-{'' if high is None else high}"
        for name, value, low, high in old_quotas
    ]
    said += [f"--include {some(table.index[still_in])}"] if still_in.any() else []
    if said:
        log.warning("As for the kept list: %s. --reset forgets these.", "; ".join(said))
    if still_out.any():
        who = some(table.index[still_out])
        log.warning("Still excluded, as for the kept list: %s. --include brings one back.", who)
    amounts: dict[str, dict[str, tuple[int, int | None]]] = {}
    for column, value, least, most in (*old_quotas, *quotas):
        amounts.setdefault(column, {})[value] = least, most
    # The size was the budget's to decide only if it was for the kept list too.
    is_sized = "budget" in old and options.n is None and before.get("n") is not None
    return replace(
        options,
        **old,
        n=len(kept.speakers + kept.gone) if is_sized else length or options.n,
        match=old_match | match,
        quotas=amounts,
        include=[*include, *table.index[still_in]],
        exclude=[*exclude, *table.index[still_out]],
        # Nothing is left to inherit, so the options must now be complete.
        reset=True,
    )


def _is_silent(options: SelectOptions, name: str) -> bool:
    value = getattr(options, name)
    return value is None or (isinstance(value, list | tuple) and not value)


def _stored_or_file(entry: str, naming: Naming, workspace: Workspace | None) -> xr.Dataset | str | list[str]:
    stored = workspace.names("selection") if workspace else []
    name = workspace.latest(entry) if workspace and entry == "selection" else entry
    for each in (name, f"selection/{name}"):
        if workspace and each in stored and (result := workspace.pointed(each)):
            result.check()
            return result.open()
    if is_file(entry):
        return entry
    if naming.find(entry) or "," in entry or "=" in entry:
        return [entry]
    names = some((name.partition("/")[2] for name in stored), 12) or "none"
    raise InputError(f"--keep: {entry} is no stored list, file or speaker. The stored lists are: {names}.")


def _options_of(ids: list[str], workspace: Workspace) -> Iterator[dict[str, Any]]:
    """The options of each stored list that has just these speakers, the latest list first."""
    for name in sorted(workspace.names("selection"), key=workspace.latest("selection").__ne__):
        if (state := workspace.state(name)).result and state.word != "damaged":
            members = state.result.read("speaker")[state.result.read("selected")]
            if set(map(Ids(members), ids)) == set(members):
                yield state.result.attrs["options"]
