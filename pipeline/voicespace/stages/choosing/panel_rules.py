"""The sizes and rules of a split, in the user's words, as constraints on its panels."""

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers, Mask
from voicespace.engine.checks import known
from voicespace.selection.constraints import Column, Constraints, proportional, quota
from voicespace.selection.panels import Division
from voicespace.stages.choosing import flags
from voicespace.stages.choosing.attributes import grouped
from voicespace.stages.choosing.evidence import PoolEvidence
from voicespace.stages.choosing.rules import Quota, conflict, quota_list
from voicestore.errors import InputError, some
from voicestore.ids import key

REST, MOST_PANELS = "rest", 100


class _Rule(NamedTuple):
    """One of these: each panel's bounds on a column, a row of pins for each panel, or sets kept together."""

    columns: Sequence[Column] = ()
    pinned: Mask | bool = False
    together: Sequence[Integers] = ()


def checked_sizes(panels: Any) -> dict[str, int | float | str]:
    """Each panel's size as a count (an int), a share (a float), or `REST`."""
    if not isinstance(panels, Mapping):
        raise ValueError('Give each panel\'s name and size, as in {"train": 0.8, "test": 0.2}')
    sizes = {flags.plain_name(str(name)): _size(name, size) for name, size in panels.items()}
    if len(set(map(key, sizes))) < len(panels) or list(sizes.values()).count(REST) > 1:
        raise InputError(f"The panels are {some(panels)}. Name each once, and give only one the rest.")
    if len(sizes) > MOST_PANELS:
        raise InputError(f"There are {len(sizes)} panels, over the limit of {MOST_PANELS}.")
    if (total := sum(size for size in sizes.values() if isinstance(size, float))) > 1 + 1e-9:
        raise InputError(f"The panels' shares add up to {100 * total:g}%. Give at most 100%.")
    return sizes


def _size(name: str, size: Any) -> int | float | str:
    if isinstance(size, str) and (found := re.fullmatch(r"(\d{1,9})|(\d*\.?\d+)(%?)", size.strip())):
        size = int(found[1]) if found[1] else float(found[2]) / (100 if found[3] else 1)
    if isinstance(size, numbers.Integral) and int(size) > 0:
        return int(size)
    if isinstance(size, numbers.Real) and 0 < float(size) <= 1:
        return float(size)
    if str(size).casefold() == REST:
        return REST
    raise InputError(
        f"The panel {name} has size {size}. Give a count, a share such as 0.1 or 10%, or {REST}."
    )


def panel_counts(sizes: Mapping[str, Any], speakers: int) -> list[int]:
    """Shares are rounded so that their total is right: the largest remainders go up."""
    exact = np.array([size * speakers if isinstance(size, float) else 0.0 for size in sizes.values()])
    counts = np.floor(exact + 1e-9).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: round(exact.sum()) - counts.sum()]] += 1
    counts += [size if isinstance(size, int) else 0 for size in sizes.values()]
    if counts.sum() > speakers:
        raise InputError(
            f"The panels need {counts.sum()} speakers, and {speakers} can be placed. "
            f"Ask for fewer, or give shares, as in test=10%, or one panel the {REST}."
        )
    counts += [speakers - counts.sum() if size == REST else 0 for size in sizes.values()]
    if empty := [name for name, count in zip(sizes, counts, strict=True) if not count]:
        raise InputError(f"Of {speakers} speakers, {some(empty)} would get none. Give a count, such as 1.")
    return list(counts.tolist())


def panel_quotas(
    quotas: Mapping[str, Mapping[Any, Any]] | None, names: Sequence[str], table: pd.DataFrame
) -> list[tuple[str, Quota]]:
    """Each quota with the panel that it binds, written as PANEL:COLUMN, or with "" if it binds each."""
    found = []
    for column, amounts in (quotas or {}).items():
        panel, _, column = column.rpartition(":")
        panel = panel and known("--quota", [panel], names)[0]
        found += [(panel, each) for each in quota_list({column: amounts}, table)]
    return found


def division(
    evidence: PoolEvidence,
    counts: Mapping[str, int],
    eligible: Mask,
    pinned: Mask,
    match: Mapping[str, list[float]],
    quotas: Sequence[tuple[str, Quota]],
) -> Division:
    """`pinned` has a row for each panel. Rules that cannot be met together are an error that names them."""
    table, rules = evidence.table, {}
    times = pinned.sum(axis=0)
    for fault, bad in {"to two panels": times > 1, "and excluded": (times > 0) & ~eligible}.items():
        if bad.any():
            raise InputError(f"--pin: {some(table.index[bad])} cannot be pinned {fault}.")
    for name, own, row in zip(counts, pinned, np.eye(len(counts), dtype=bool), strict=True):
        if own.any():
            rules[f"pinning {some(table.index[own])} to {name}"] = _Rule(pinned=np.outer(row, own))
    for name, edges in match.items():
        codes = grouped(table[name], edges)[0]
        rules[f"matching {name}"] = _Rule([proportional(codes, n, eligible) for n in counts.values()])
    for panel, each in quotas:
        words, column = each.rule(table)
        loose = quota(column.group == 1, 0, None)
        bounds = [column if panel in ("", name) else loose for name in counts]
        rules[f"{words} in {panel or 'each panel'}"] = _Rule(bounds)
    if twins := [evidence.places(ids) for ids in evidence.twins]:
        sets = some(" and ".join(ids) for ids in evidence.twins)
        rules[f"keeping twins together ({sets})"] = _Rule(together=[each[eligible[each]] for each in twins])

    def under(some_rules: Sequence[_Rule]) -> Division:
        pins = sum((rule.pinned for rule in some_rules), np.zeros_like(pinned))
        together = []
        for speakers in (each for rule in some_rules for each in rule.together if len(each) > 1):
            # The others follow a twin who is pinned. Twins who are pinned apart are the user's choice.
            if (panels := np.flatnonzero(pins[:, speakers].any(axis=1))).size:
                pins[panels[0], speakers[~pins[:, speakers].any(axis=0)]] = True
            else:
                together.append(speakers)
        columns = [tuple(rule.columns[p] for rule in some_rules if rule.columns) for p in range(len(counts))]
        each = zip(counts.values(), pins, columns, strict=True)
        return Division([Constraints(n, own, eligible, bounds) for n, own, bounds in each], together)

    if not (whole := under(list(rules.values()))).can_be_met:
        sizes = ", ".join(f"{name} {n}" for name, n in counts.items())
        raise conflict(f"split into {sizes}", rules, lambda fewer: under(fewer).can_be_met)
    return whole
