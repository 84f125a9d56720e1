"""What `select` says, and its section of the report."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.kinds import Kind
from voicespace.reporting.summaries.base import Remark, Summary
from voicespace.reporting.tables import choosing as tables
from voicespace.reporting.tables.base import Table, marked
from voicespace.reporting.tables.choosing import overall
from voicestore.errors import some
from voicestore.outputs.selections import selection_table

_MOST_IDS = 40
_FIGURES = (
    "objective",
    "lower_bound",
    "gap",
    "random_equivalent",
    "total_cost",
    "total_duration",
    "fresh_objective",
)
_BY_METRIC = ("fom", "coverage", "unchosen_coverage", "metric_weight")
_AIMS = {
    "cover": "cover the pool as well",
    "mirror": "mirror the pool as well",
    "worst": "leave nobody farther away",
}


def select(selection: xr.Dataset) -> Summary:
    if "n" in selection.dims:
        return _several_sizes(selection)
    chosen, name = ids_of(selection, "selected"), selection.attrs["name"]
    heading = f"{marked('Chosen', selection)}, {len(chosen)} of {selection.sizes['speaker']}"
    answer = [
        f"{heading}: {_listing(chosen)}",
        *_changes(selection),
        *_population(selection),
        gain(selection),
        _length(selection),
        _cost(selection),
        tables.ranking(selection),
        counted(selection),
    ]
    shown = (tables.call_sheet, tables.scores, tables.groups, tables.worst_served, tables.candidates)
    reserves = selection.reserve.values[selection.selected.values]
    data = {
        "name": name,
        "chosen": chosen,
        **{
            each: ids_of(selection, each)
            for each in ("added", "dropped", "left_out")
            if each in selection.data_vars
        },
        **{each: selection[each].to_series().to_dict() for each in _BY_METRIC},
        **{each: selection[each].item() for each in _FIGURES if each in selection.data_vars},
        "reserves": {speaker: list(filter(None, row)) for speaker, row in zip(chosen, reserves, strict=True)},
    }
    return Summary(
        list(filter(None, answer)),
        [*_passed_over(selection), *_twins_apart(selection), *_doubts(selection)],
        "voicespace report WORKSPACE",
        [*(table(selection) for table in shown), *stored_at(selection)],
        data,
    )


def gain(selection: xr.Dataset) -> str:
    """What the list is worth, in speakers and in how well the others are covered."""
    if not selection.random_equivalent or np.isnan(selection.fom).all():
        return ""
    size, aim = selection.random_equivalent.item(), _AIMS.get(tables.goal_of(selection), "do as well")
    aim = aim.replace("pool", "population") if "own_size" in selection.data_vars else aim
    text = (
        f"It would take about {size} random speakers to {aim}."
        if size > 0
        else f"No number of random speakers would {aim}."
    )
    own, random = (
        overall(selection, name).item() for name in ("unchosen_coverage", "random_unchosen_coverage")
    )
    if np.isfinite(own):
        text += f" Those not chosen are covered {own:.1f}%, against {random:.1f}% by a random list."
    return text


def counted(result: xr.Dataset) -> str:
    """Which metrics counted, and how much."""
    left_out = result.attrs.get("not_counted", [])
    if result.sizes["metric"] == 1 and not left_out:
        return ""
    shares = (result.metric_weight / result.metric_weight.sum()).to_series().sort_values(ascending=False)
    text = "Counted: " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return text + (f". Too unreliable or too sparse to count: {', '.join(left_out)}." if left_out else ".")


def _several_sizes(selections: xr.Dataset) -> Summary:
    each = {
        int(n): selections.sel(n=int(n)).assign_attrs(attrs)
        for n, attrs in selections.attrs["stores"].items()
    }
    last = each[max(each)]
    return Summary(
        [tables.curve(selections), *filter(None, [counted(last)])],
        _passed_over(last),
        "voicespace report WORKSPACE",
        [f"{n}: {' '.join(ids_of(one, 'selected'))}. {tables.ranking(one)}" for n, one in each.items()],
        {"chosen": {n: ids_of(one, "selected") for n, one in each.items()}},
    )


def _changes(selection: xr.Dataset) -> list[str]:
    if "fresh_objective" not in selection.data_vars:
        return []
    before, pool = selection.attrs["options"]["keep"], set(selection.speaker.values)
    out = ids_of(selection, "dropped") + [speaker for speaker in before if speaker not in pool]
    new = ids_of(selection, "added")
    stay = int((selection.selected & ~selection.added).sum())
    fresh_stay = len(set(ids_of(selection, "fresh_selected")) & set(before))
    fresh, own = selection.fresh_objective.item(), selection.objective.item()
    if own <= fresh + 1e-9 * abs(fresh):
        cost = "Keeping costs nothing against a fresh list"
    else:
        amount = f"{100 * (own / fresh - 1):.1f}%" if fresh > 0 else f"{own - fresh:.3g}"
        cost = f"Keeping costs {amount} in {tables.measure_of(selection)} against a fresh list"
    return [
        f"In: {_listing(new) or 'nobody'}. Out: {_listing(out) or 'nobody'}. {stay} stay.",
        f"{cost}, on which {fresh_stay} would stay.",
    ]


def _population(selection: xr.Dataset) -> list[str]:
    if "own_size" not in selection.data_vars:
        return []
    coverage, random, best = (
        overall(selection, name).item() for name in ("coverage", "own_random_coverage", "own_coverage")
    )
    is_as_many = selection.own_size == selection.selected.sum()
    who = " ".join(selection.attrs["options"]["population"])
    order = np.argsort(overall(selection, "speaker_coverage").values, kind="stable")
    left_out = ids_of(selection.isel(speaker=order), "left_out")
    return [
        f"The {selection.in_population.sum().item()} with {who} are covered {coverage:.1f}%. "
        f"{selection.own_size.item()} of their own, drawn at random, would cover the others {random:.1f}%"
        + (f"; chosen for it, and counting themselves, {best:.1f}%." if is_as_many else "."),
        f"Left out, the farthest first: {some(left_out, 12)}."
        if left_out
        else "No voice of theirs is left out.",
    ]


def _length(selection: xr.Dataset) -> str:
    if "total_duration" not in selection.data_vars:
        return ""
    seconds = selection.total_duration.item()
    text = f"{seconds / 3600:,.2f} hours" if seconds >= 3600 else f"{seconds / 60:.1f} minutes"
    missed = f" Whole speakers cannot make {selection.attrs['options']['length']} to within 2%."
    return f"They have {text} of audio." + missed * bool(selection.attrs["misses_length"])


def _cost(selection: xr.Dataset) -> str:
    if "total_cost" not in selection.data_vars:
        return ""
    budget = selection.attrs["options"]["budget"]
    return f"It costs {selection.total_cost.item():,.10g}" + (
        "." if budget is None else f" of the budget of {budget:,.10g}."
    )


def _passed_over(selection: xr.Dataset) -> list[str]:
    notes, not_speech = [], selection.not_speech
    if silent := ids_of(selection, not_speech & ~selection.selected):
        notes.append(f"Not speech, so neither represented nor chosen unless included: {some(silent)}.")
    if thin := ids_of(selection, selection.little_data & ~not_speech):
        notes.append(
            Remark(f"Too little data, so represented but not chosen unless needed: {some(thin, 10)}.")
        )
    return notes


def _twins_apart(selection: xr.Dataset) -> list[str]:
    twins, chosen = selection.attrs["options"].get("twins", []), set(ids_of(selection, "selected"))
    both = [ids for ids in twins if len(chosen.intersection(ids)) > 1]
    apart = [ids for ids in twins if ids not in both]
    return [
        *([Remark(f"At most one is chosen of ids that may be one person: {equated(apart)}.")] * bool(apart)),
        *([f"Included though they are one person: {equated(both)}."] * bool(both)),
    ]


def _doubts(selection: xr.Dataset) -> list[str]:
    reasons = selection.worth_a_listen.values
    flagged = ids_of(selection, np.array([reason.startswith("flagged") for reason in reasons]))
    alone = ids_of(selection, np.array([reason.endswith("themselves") for reason in reasons]))
    parts = [
        f"{some(ids)} ({why})"
        for ids, why in ((flagged, "flagged takes"), (alone, "standing for nobody else"))
        if ids
    ]
    return [f"Worth a listen: {'; '.join(parts)}."] if parts else []


def ids_of(result: xr.Dataset, which: str | xr.DataArray | np.ndarray) -> list[str]:
    return list(result.speaker.values[np.asarray(result[which] if isinstance(which, str) else which)])


def _listing(ids: Sequence[str]) -> str:
    rest = f" and {len(ids) - _MOST_IDS} more (--output writes all)" if len(ids) > _MOST_IDS else ""
    return " ".join(ids[:_MOST_IDS]) + rest


def equated(sets: Sequence[Sequence[str]]) -> str:
    return some(" = ".join(ids) for ids in sets)


def stored_at(result: xr.Dataset) -> list[str]:
    return [f"{result.attrs['name']}: {result.attrs['path']}"] if "path" in result.attrs else []


def _tables(selection: xr.Dataset) -> list[Table]:
    shown = tables.call_sheet, tables.scores, tables.candidates, tables.groups, tables.worst_served
    return [Table("", "", selection_table(selection)), *(table(selection) for table in shown)]


KINDS = [
    Kind(
        "selection",
        "Call sheet",
        place=10,
        template="list.html",
        tables=_tables,
        members=lambda result: pd.Series("", result.speaker.values[result.selected.values]),
    )
]
