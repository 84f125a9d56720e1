"""The tables and summary of `select`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from voicespace.reporting.base import Kind, Remark, Summary, Table, frame_of, marked
from voicestore.errors import some
from voicestore.outputs.tables import selection_table

_WORST_SERVED = 5
_MEASURES = {"cover": "Q", "mirror": "energy distance", "worst": "largest distance"}
# A gap under this percentage is rounding.
_NO_GAP = 1e-4
# The measures again, for a sentence.
_MEASURES_IN_WORDS = _MEASURES | {"cover": "total distance to the nearest chosen speaker"}
_MAX_IDS = 40
# The variables that `--json` gives as single numbers, and for each metric.
_STATISTICS = (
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
    "mirror": "be as representative of the pool",
    "worst": "serve the worst-served speaker as well",
}


def goal_of(selection: xr.Dataset) -> str:
    """Return the name of the goal that a selection was made for, such as `cover`.

    A selection that records no goal gives `cover`.
    """
    return str(selection.attrs.get("options", {}).get("goal", "cover"))


def measure_of(selection: xr.Dataset) -> str:
    """Return the name of the measure that a selection's `quality` holds, such as "energy distance"."""
    return _MEASURES.get(goal_of(selection), "quality")


def overall(result: xr.Dataset, name: str) -> xr.DataArray:
    """Return a variable's weighted mean over the metrics."""
    return result[name].weighted(result.metric_weight).mean("metric")


def ranking(selection: xr.Dataset) -> str:
    """Return sentences that compare a selection with random selections and with the best possible.

    The percentage beaten is the lowest over the metrics, rounded down. The gap to the best possible is given
    only if it is known. The text is empty if there is no comparison with random selections.
    """
    sentences = []
    if np.isfinite(fom := selection.fom.values).any():
        # Rounded down and the gap up, so that neither claims more than holds.
        share = np.floor(100 * np.nanmin(fom)) / 100
        draws = int(selection.random_quality[0].count())
        each = " under every metric" if len(fom) > 1 else ""
        least = "at least " if len(fom) > 1 and share < 100 else ""
        sentences.append(f"The selection beats {least}{share:g}% of {draws:,} random selections{each}.")
        if "ranking_error" in selection:
            error = np.abs(selection.ranking_error.values).max()
            sentences.append(
                f"The comparison used a sample of the pool, with an error of {error:.1f}% for this selection."
            )
    if sentences and np.isfinite(gap := selection.gap.item()):
        relation = "is" if gap < _NO_GAP else f"is at most {np.ceil(1000 * gap) / 1000:g}% worse than"
        sentences.append(f"It {relation} the best possible selection under the given constraints.")
    return " ".join(sentences)


def roles(selection: xr.Dataset) -> pd.DataFrame:
    """Return each speaker's part in a selection, indexed by speaker.

    `stands_for` counts the speakers of the population whom a speaker represents. `reserves` has a selected
    speaker's reserves, best first, and `reserve_for` has the selected speakers whose reserve a speaker is.
    """
    table = selection[["selected", "overall_reference", "in_population", "worth_a_listen"]].to_dataframe()
    reference = table.overall_reference.where(table.in_population | table.selected, "")
    pairs = selection.reserve[selection.selected.values].to_dataframe().reset_index().query("reserve != ''")
    # Without any reserve, these would keep the type of text.
    reserves = pairs.groupby("speaker").reserve.agg(tuple).astype(object)
    reserve_for = pairs.groupby("reserve").speaker.agg(tuple).astype(object)
    columns = {
        "is_chosen": table.selected,
        "in_population": table.in_population,
        "reference": reference,
        "stands_for": reference[table.in_population].value_counts().reindex(table.index, fill_value=0),
        "reserves": reserves.reindex(table.index, fill_value=()),
        "reserve_for": reserve_for.reindex(table.index, fill_value=()),
        "doubt": table.worth_a_listen,
    }
    return pd.DataFrame(columns)


def call_sheet(selection: xr.Dataset) -> Table:
    """Return a table of the chosen speakers, with how many each represents, attributes and reserves.

    The attributes are the matched columns and the first three of the speaker table. Further columns mark the
    reserves that several places share.
    """
    chosen = roles(selection).query("is_chosen")
    columns: dict[str, object] = {"speaker": chosen.index, "stands for": chosen.stands_for}
    for k, name in enumerate(selection.attrs["speaker_columns"]):
        if k < 3 or name in selection.attrs["options"].get("match", ()):
            columns[name] = selection[name][selection.selected.values]
    columns["reserves"] = chosen.reserves.map(", ".join)
    first = chosen.reserves.str[0]
    if (places := first.map(first.value_counts())).max() > 1:
        columns["first reserve is shared"] = [f"by {k:.0f} places" if k > 1 else "" for k in places]
    if (places := chosen.reserves.explode().value_counts()).max() > 1:
        columns["places of each reserve"] = [some(map(places.get, row), len(row)) for row in chosen.reserves]
    return Table("call-sheet", marked("Chosen speakers and their reserves", selection), frame_of(columns))


def scores(selection: xr.Dataset) -> Table:
    """Return a table of the selection's quality and coverage under each metric, beside random selections."""
    columns = {
        "metric": selection.metric,
        "weight": selection.metric_weight,
        measure_of(selection): selection.quality,
        "of random selections": selection.random_quality.mean("draw"),
        "FOM %": np.floor(100 * selection.fom) / 100,
        "z-score": selection.z_score,
        "coverage %": selection.coverage,
        "isolated": selection.isolated,
    }
    digits = 2 if goal_of(selection) == "cover" else 3
    return Table("scores", marked("The selection under each metric", selection), frame_of(columns), digits)


def candidates(selection: xr.Dataset) -> Table:
    """Return a table of each method's candidate selection, with its Figures of Merit, the best first.

    The last column is the percentage by which a candidate's objective exceeds the selection's.
    """
    columns = {f"FOM {fom.metric.item()}": np.floor(100 * fom) / 100 for fom in selection.candidate_fom.T}
    excess = 100 * (selection.candidate_objective / (selection.objective.item() or 1) - 1)
    frame = frame_of({"method": selection.candidate, **columns, "% above the chosen": excess})
    return Table(
        "candidates",
        marked("Every method's selection", selection),
        frame.sort_values(frame.columns[-1], kind="stable"),
        2,
    )


def groups(selection: xr.Dataset) -> Table:
    """Return a table of each group of speakers: its size in the pool, the number chosen, and its coverage."""
    columns = {
        "attribute": selection.group_attribute,
        "group": selection.group_value,
        "pool": selection.group_pool,
        "chosen": selection.group_selected,
        "coverage %": overall(selection, "group_coverage"),
    }
    return Table("groups", marked("Groups of speakers", selection), frame_of(columns))


def worst_served(selection: xr.Dataset) -> Table:
    """Return a table of the five unchosen speakers whom the selection covers worst.

    Only speakers in the population count. Each row has the speaker's reference and coverage, the worst first.
    """
    columns = {
        "speaker": selection.speaker,
        "reference": selection.overall_reference,
        "coverage %": overall(selection, "speaker_coverage"),
    }
    waiting = ~selection.selected & selection.in_population
    worst = frame_of(columns)[waiting.values].nsmallest(_WORST_SERVED, "coverage %")
    return Table("worst-served", marked("Worst-served speakers", selection), worst)


def curve(selections: xr.Dataset) -> Table:
    """Return a table of coverage against the number chosen, from selections concatenated along `n`.

    Each row also has the range of random selections, the coverage of the unchosen speakers, and the number of
    random speakers that would do as well.
    """
    band = overall(selections, "random_coverage")
    sizes = selections.random_equivalent
    columns = {
        "N": selections.n,
        "coverage %": overall(selections, "coverage"),
        "random selections from": band.isel(percentile=0),
        "to": band.isel(percentile=-1),
        "unchosen %": overall(selections, "unchosen_coverage"),
        "as good as N random": sizes if (sizes > 0).all() else sizes.where(sizes > 0),
    }
    return Table(
        "coverage",
        marked("Coverage against N, beside 95% of random selections", selections),
        frame_of(columns),
    )


def select(selection: xr.Dataset) -> Summary:
    """Summarise `select`: list the chosen speakers, and say how much better they are than random ones.

    It also notes speakers who were passed over, possible twins, and chosen speakers who are worth a listen.
    Selections of several sizes get a table of coverage against size instead.
    """
    if "n" in selection.dims:
        return _several_sizes(selection)
    chosen = ids_of(selection, "selected")
    answer = [
        f"{marked('Chosen', selection)}, {len(chosen)} of {selection.sizes['speaker']}: {_listing(chosen)}",
        *_changes(selection),
        *_population(selection),
        gain(selection),
        _length(selection),
        _cost(selection),
        ranking(selection),
        counted(selection),
    ]
    data = {
        "name": selection.attrs["name"],
        "chosen": chosen,
        **{each: ids_of(selection, each) for each in ("added", "dropped", "left_out") if each in selection},
        **{each: selection[each].to_series().to_dict() for each in _BY_METRIC},
        **{each: selection[each].item() for each in _STATISTICS if each in selection},
        "reserves": roles(selection).reserves[chosen].map(list).to_dict(),
    }
    return Summary(
        list(filter(None, answer)),
        [*_passed_over(selection), *_twins_apart(selection), *_worth_a_listen(selection)],
        "voicespace report WORKSPACE",
        [*_details(selection), *stored_at(selection)],
        data,
    )


def gain(selection: xr.Dataset) -> str:
    """Return sentences on how many random speakers the selection is worth, and how it covers the rest.

    The text is empty if the selection was not compared with random selections.
    """
    if not selection.random_equivalent or np.isnan(selection.fom).all():
        return ""
    size = selection.random_equivalent.item()
    aim = _AIMS.get(goal_of(selection), "do as well")
    aim = aim.replace("pool", "population") if "own_size" in selection else aim
    text = (
        f"It would take about {size} random speakers to {aim}."
        if size > 0
        else f"No number of random speakers would {aim}."
    )
    own, random = (
        overall(selection, name).item() for name in ("unchosen_coverage", "random_unchosen_coverage")
    )
    if np.isfinite(own):
        text += (
            f" Coverage of the other speakers is {own:.1f}%, against {random:.1f}% for a random selection."
        )
    return text


def counted(result: xr.Dataset) -> str:
    """Return a sentence with each metric's weight and the unused metrics, or "" for a single metric.

    Weights are percentages of their sum, the largest first. A single metric is described if others were left
    out.
    """
    left_out = result.attrs.get("not_counted", [])
    if result.sizes["metric"] == 1 and not left_out:
        return ""
    shares = (result.metric_weight / result.metric_weight.sum()).to_series().sort_values(ascending=False)
    text = "Weights of the metrics: " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return text + (
        f". Not used, as too unreliable or incomplete: {', '.join(left_out)}." if left_out else "."
    )


def _several_sizes(selections: xr.Dataset) -> Summary:
    """Summarise selections of several sizes, with a table of coverage against size.

    The weights and the notes are those of the largest selection.
    """
    each = {
        int(n): selections.sel(n=int(n)).assign_attrs(attrs)
        for n, attrs in selections.attrs["stores"].items()
    }
    last = each[max(each)]
    return Summary(
        [curve(selections), *filter(None, [counted(last)])],
        _passed_over(last),
        "voicespace report WORKSPACE",
        [f"{n}: {' '.join(ids_of(one, 'selected'))}. {ranking(one)}" for n, one in each.items()],
        {"chosen": {n: ids_of(one, "selected") for n, one in each.items()}},
    )


def _changes(selection: xr.Dataset) -> list[str]:
    """Return lines on who joined and left a kept selection, and how it compares with a fresh one.

    There are no lines unless the selection kept an earlier one. Speakers who left the pool count as out.
    """
    if "fresh_objective" not in selection:
        return []
    before = selection.attrs["options"]["keep"]
    out = ids_of(selection, "dropped") + [
        each for each in before if each not in selection.get_index("speaker")
    ]
    new = ids_of(selection, "added")
    stay = selection.selected.values.sum() - len(new)
    fresh_stay = len(set(ids_of(selection, "fresh_selected")) & set(before))
    fresh = selection.fresh_objective.item()
    own = selection.objective.item()
    if own <= fresh + 1e-9 * abs(fresh):
        cost = "Keeping the earlier speakers loses nothing against a fresh selection"
    else:
        amount = f"{100 * (own / fresh - 1):.1f}%" if fresh > 0 else f"{own - fresh:.3g}"
        measure = _MEASURES_IN_WORDS.get(goal_of(selection), "quality")
        cost = f"Keeping the earlier speakers adds {amount} to the {measure}, against a fresh selection"
    return [
        f"In: {_listing(new) or 'nobody'}. Out: {_listing(out) or 'nobody'}. {stay} stay.",
        f"{cost}. A fresh selection would keep {fresh_stay} of them.",
    ]


def _population(selection: xr.Dataset) -> list[str]:
    """Return lines that say how well a selection covers the speakers named by `--population`.

    The second line names those far from every chosen speaker. There are no lines without a population.
    """
    if "own_size" not in selection:
        return []
    coverage, random, best = (
        overall(selection, name).item() for name in ("coverage", "own_random_coverage", "own_coverage")
    )
    is_as_many = selection.own_size == selection.selected.sum()
    who = " ".join(selection.attrs["options"]["population"])
    left_out = ids_of(selection[["left_out"]].sortby(overall(selection, "speaker_coverage")), "left_out")
    return [
        f"Coverage of the {selection.in_population.sum().item()} speakers with {who} is {coverage:.1f}%. "
        f"A random {selection.own_size.item()} of them would give the rest a coverage of {random:.1f}%"
        + (
            f", and the best {selection.own_size.item()} would give all of them {best:.1f}%."
            if is_as_many
            else "."
        ),
        f"Far from every chosen speaker, the farthest first: {some(left_out, 12)}."
        if left_out
        else "None of them is far from every chosen speaker.",
    ]


def _length(selection: xr.Dataset) -> str:
    """Return a sentence with the chosen speakers' total length of audio, or "" if none was asked for.

    A second sentence says so if the length that was asked for is missed by more than 2%.
    """
    if "total_duration" not in selection:
        return ""
    seconds = selection.total_duration.item()
    text = f"{seconds / 3600:,.2f} hours" if seconds >= 3600 else f"{seconds / 60:.1f} minutes"
    missed = f" Whole speakers cannot make {selection.attrs['options']['length']} to within 2%."
    return f"They have {text} of audio." + missed * bool(selection.attrs["misses_length"])


def _cost(selection: xr.Dataset) -> str:
    """Return a sentence with the selection's total cost and its budget, or "" if there are no costs."""
    if "total_cost" not in selection:
        return ""
    budget = selection.attrs["options"]["budget"]
    limit = "" if budget is None else f" of the budget of {budget:,.10g}"
    return f"It costs {selection.total_cost.item():,.10g}{limit}."


def _passed_over(selection: xr.Dataset) -> list[str]:
    """Return notes on the speakers who were passed over for having no speech or too little data."""
    notes = []
    if silent := ids_of(selection, selection.not_speech & ~selection.selected):
        notes.append(
            f"Ignored, because their takes are not speech (--include overrides this): {some(silent)}."
        )
    if thin := ids_of(selection, selection.little_data & ~selection.not_speech):
        notes.append(Remark(f"Too little data, so chosen only if they are needed: {some(thin, 10)}."))
    return notes


def _twins_apart(selection: xr.Dataset) -> list[str]:
    """Return notes on ids that may be one person: whether at most one was chosen, or several included."""
    twins = selection.attrs["options"].get("twins", [])
    chosen = set(ids_of(selection, "selected"))
    both = [ids for ids in twins if len(chosen.intersection(ids)) > 1]
    apart = [ids for ids in twins if ids not in both]
    return [
        *map(Remark, twin_note("At most one is chosen of ids that may be one person", apart)),
        *twin_note("Included though they are one person", both),
    ]


def _worth_a_listen(selection: xr.Dataset) -> list[str]:
    """Return a note that names the chosen speakers who have flagged takes or represent nobody else."""
    reasons = selection.worth_a_listen.to_series()
    patterns = {"flagged takes": "^flagged", "standing for nobody else": "themselves$"}
    found = {why: ids_of(selection, reasons.str.contains(pattern)) for why, pattern in patterns.items()}
    parts = [f"{some(ids)} ({why})" for why, ids in found.items() if ids]
    return [f"Worth a listen: {'; '.join(parts)}."] if parts else []


def ids_of(result: xr.Dataset, which: ArrayLike) -> list[str]:
    """Return the ids of the speakers where a mask, or the boolean variable of this name, is true."""
    return list(result.speaker.values[np.asarray(result[which] if isinstance(which, str) else which)])


def _listing(ids: Sequence[str]) -> str:
    """Join the first 40 ids with spaces, and say how many more there are."""
    rest = f" and {len(ids) - _MAX_IDS} more (--output writes all)" if len(ids) > _MAX_IDS else ""
    return " ".join(ids[:_MAX_IDS]) + rest


def twin_note(heading: str, twins: Sequence[Sequence[str]]) -> list[str]:
    """Return a line on sets of ids that are one person, as in "HEADING: a = b, c = d.", if there are any."""
    return [f"{heading}: {some(map(' = '.join, twins))}."] if twins else []


def stored_at(result: xr.Dataset) -> list[str]:
    """Return a line with a result's name and path, or no line if it is not stored."""
    return [f"{result.attrs['name']}: {result.attrs['path']}"] if "path" in result.attrs else []


def _details(selection: xr.Dataset) -> list[Table]:
    """Return the tables that `--verbose` prints for a selection."""
    return [table(selection) for table in (call_sheet, scores, groups, worst_served, candidates)]


KINDS = [
    Kind(
        "selection",
        "Call sheet",
        place=10,
        template="list.html",
        tables=lambda result: [Table("", "", selection_table(result)), *_details(result)],
    )
]
