"""The tables and summary of `split`."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.base import Kind, Remark, Summary, Table, frame_of, marked
from voicespace.reporting.select import counted, ids_of, overall, stored_at, twin_note
from voicestore.errors import some
from voicestore.store.datasets import speaker_panels

# A larger table is left out of the answer, and shown with `--verbose`.
_MOST_GROUPS = 8
_MOST_LABELS = 12
_MOST_PANELS = 10
_EQUIVALENTS = "as representative as N random speakers"


def random_equivalents(split: xr.Dataset) -> np.ndarray:
    """Return for each panel how many random speakers would be as representative, on average.

    A random panel's mismatch is in proportion to 1 ÷ its size − 1 ÷ the pool's.
    """
    split = split if "supported_mismatch" in split else split.assign(supported_mismatch=split.mismatch)
    pool = int(split.in_population.sum())
    expected = overall(split, "random_mismatch").values
    ratio = np.maximum(overall(split, "supported_mismatch").values, 0) / np.where(
        expected > 0, expected, np.inf
    )
    return np.asarray(np.rint(1 / (ratio * (1 / split.panel_size.values - 1 / pool) + 1 / pool)), int)


def panel_table(split: xr.Dataset) -> Table:
    """Return a table of each panel's speakers, amount of speech and representativeness.

    Takes, speech and prompts are shown only if the split has them. Amounts are in hours if there are more
    than five hours of speech, and otherwise in minutes.
    """
    columns: dict[str, object] = {"panel": split.panel_name, "speakers": split.panel_size}
    if "label_takes" in split or _is_by_take(split):
        columns["takes"] = split.panel_takes
    if "panel_speech" in split:
        unit, seconds = ("hours", 3600) if split.panel_speech.sum() > 5 * 3600 else ("minutes", 60)
        if any(isinstance(size, str) for _, size in split.attrs["options"]["panels"]):
            columns[f"{unit} of audio"] = split.panel_duration / seconds
        columns[f"{unit} of speech"] = split.panel_speech / seconds
        columns["% of speech"] = 100 * split.panel_speech / (split.panel_speech.sum().item() or 1)
    if "prompt_panel" in split:
        columns["prompts"] = (split.prompt_panel == split.panel_name).sum("prompt")
    if not _is_by_take(split):
        columns[_EQUIVALENTS] = random_equivalents(split)
    return Table("panels", marked("Panels", split), frame_of(columns))


def _is_by_take(split: xr.Dataset) -> bool:
    """Return whether a split divides the takes, and not the speakers."""
    return bool(split.attrs["options"].get("by") == "take")


def panel_groups(split: xr.Dataset) -> Table:
    """Return a table of how many speakers of each group are in the pool and in each panel."""
    columns = {"attribute": split.group_attribute, "group": split.group_value, "pool": split.group_pool}
    frame = _by_panel(columns, split.group_panel)
    return Table("panel-groups", marked("Groups of speakers in each panel", split), frame)


def label_shares(split: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Return each class's percentage of the takes: in the pool, and in each panel.

    The percentages add up to 100 within each label column.
    """
    same = xr.DataArray(
        split.label_column.values[:, None] == split.label_column.values, dims=["all", "label"]
    )
    # An earlier release stored only the takes of the panels.
    pool = split.get("label_pool", split.label_takes.sum("panel_name"))
    overall_share, by_panel = (
        100 * takes / xr.dot(takes.rename(label="all"), same).clip(1) for takes in (pool, split.label_takes)
    )
    return overall_share, by_panel


def panel_labels(split: xr.Dataset) -> Table:
    """Return a table of each class's percentage of the takes, in the corpus and in each panel."""
    overall_share, by_panel = label_shares(split)
    columns = {"column": split.label_column, "class": split.label_value, "all": overall_share}
    return Table(
        "panel-labels", marked("Labels, in % of each panel's takes", split), _by_panel(columns, by_panel)
    )


def _by_panel(columns: dict[str, xr.DataArray], values: xr.DataArray) -> pd.DataFrame:
    """Return a DataFrame of `columns`, followed by a column of `values` for each panel.

    A panel whose name is already a column is headed "NAME panel".
    """
    names = (f"{name} panel" if name in columns else name for name in values.panel_name.values)
    return frame_of(columns | dict(zip(names, values, strict=True)))


def split_table(split: xr.Dataset) -> pd.DataFrame:
    """Return a row for each speaker, with their panel and attributes."""
    return pd.DataFrame(
        {name: split[name].values for name in ("speaker", "panel", *split.attrs["speaker_columns"])}
    )


def split(result: xr.Dataset) -> Summary:
    """Summarise `split`: give the panels' sizes and balance, and warn of speakers or takes left out.

    It also notes twins, and classes that a panel lacks. The tables of groups and labels are part of the
    answer only if they are small (`_MOST_GROUPS`, `_MOST_LABELS`, `_MOST_PANELS`), and are always among the
    details.
    """
    names = result.panel_name.values.tolist()
    options = result.attrs["options"]
    panels = speaker_panels(result).str.split(", ").explode()
    members = {name: panels.index[panels == name].tolist() for name in names}
    makeup = panel_groups(result)
    matched = makeup.frame[makeup.frame.attribute.isin(options["match"])]
    labels = _labels(result)
    # A column that the table of groups already shows is not repeated among the labels.
    unmatched_labels = [
        replace(each, frame=each.frame[~each.frame.column.isin(matched.attribute)]) for each in labels
    ]
    are_few = len(names) <= _MOST_PANELS
    answer: list[str | Table] = [
        *_opening(result),
        *([replace(makeup, frame=matched)] if 0 < len(matched) <= _MOST_GROUPS and are_few else []),
        *(each for each in unmatched_labels if 0 < len(each.frame) <= _MOST_LABELS and are_few),
        *_largest_imbalance(result),
        *_prompts_apart(result),
        *([] if _is_by_take(result) else filter(None, [counted(result)])),
    ]
    attention = [*_twins_together(result), *_absent_labels(result)]
    if silent := ids_of(result, result.not_speech & (result.panel == "")):
        attention.append(f"In no panel, since their takes are not speech: {some(silent)}.")
    if "speaker_speech" in result and (
        empty := ids_of(result, (result.speaker_speech == 0) & (result.panel != ""))
    ):
        attention.append(f"Left with no speech, and so in no manifest: {some(empty)}.")
    if "withheld_takes" in result and (holders := ids_of(result, result.withheld_takes > 0)):
        attention.append(
            f"{result.withheld_takes.sum().item()} takes of {some(holders)} are left out, since the same "
            "recording is in another panel, or was in an earlier split."
        )
    if unprompted := int(result.get("unprompted", 0)):
        attention.append(
            f"{unprompted} takes have no prompt or text. They are kept, and may share their words."
        )
    how = (
        "--copy --format ljspeech --output voice"
        if len(panels.index.unique()) == 1
        else "--format lhotse --output manifests"
    )
    return Summary(
        answer,
        attention,
        f"voicespace export WORKSPACE {shlex.quote(result.attrs['name'])} {how}"
        if result.attrs["inputs"].get("features")
        else "voicespace report WORKSPACE",
        [*(f"{name}: {' '.join(ids)}" for name, ids in members.items()), makeup, *labels, *stored_at(result)],
        {
            "name": result.attrs["name"],
            "panels": members,
            "table": panel_table(result).frame.to_dict("records"),
            "labels": [row for each in labels for row in each.frame.to_dict("records")],
        },
    )


def _opening(result: xr.Dataset) -> list[Table | str]:
    """Return what was divided, the table of panels, and how representative the panels of speakers are."""
    table = replace(panel_table(result), title="")
    unit, whole = ("takes", "utterance") if _is_by_take(result) else ("speakers", "speaker")
    counts = table.frame[unit]
    sizes = some(table.frame.panel + " " + counts.astype(str), _MOST_PANELS)
    headline = f"{marked('Split', result)} {counts.sum()} of {result.sizes[whole]} {unit}: {sizes}."
    if _is_by_take(result):
        return [
            headline,
            table,
            "No text or recording is in two panels. Takes keep their panel when you repeat this.",
        ]
    equivalents = some(map(str, table.frame[_EQUIVALENTS]), _MOST_PANELS)
    return [
        headline,
        *_arrivals(result),
        replace(table, frame=table.frame.drop(columns=_EQUIVALENTS)),
        f"They are as representative as {equivalents} random speakers.",
    ]


def _arrivals(result: xr.Dataset) -> list[str]:
    """Return a line that names the newly assigned speakers, if the split continues an earlier one."""
    if not result.attrs["options"].get("continues"):
        return []
    new = ids_of(result, "is_arrival")
    who = f"{len(new)} ({some(new)})" if new else "nobody"
    return [f"This continues the earlier split, and assigns {who} for the first time. --afresh starts anew."]


def _largest_imbalance(result: xr.Dataset) -> list[str]:
    """Return a line on the class whose percentage in a panel differs most from the pool's, if there is any.

    The classes are the matched groups of speakers, and the labels of the takes.
    """
    found = []
    matched = result.isel(group=np.isin(result.group_attribute, list(result.attrs["options"]["match"])))
    pool = 100 * matched.group_pool / result.in_population.sum()
    aspects = [
        (
            "speakers",
            matched.group_attribute,
            matched.group_value,
            pool,
            100 * matched.group_panel / result.panel_size,
        )
    ]
    if "label" in result.dims:
        aspects.append(("takes", result.label_column, result.label_value, *label_shares(result)))
    for unit, column, value, pool, by_panel in aspects:
        shares = by_panel.transpose("panel_name", ...).values
        if (errors := np.abs(shares - pool.values)).size:
            panel, k = np.unravel_index(errors.argmax(), errors.shape)
            line = (
                f"Largest imbalance: {column.values[k]}={value.values[k]} is {shares[panel, k]:.1f}% of "
                f"the {unit} in {result.panel_name.values[panel]} and {pool.values[k]:.1f}% in the corpus."
            )
            found.append((errors.max().round(6), line))
    return [line for _, line in sorted(found)[-1:]]


def _absent_labels(result: xr.Dataset) -> list[str]:
    """Return a warning that names the balanced classes of which some panel has no takes."""
    if "label" not in result.dims:
        return []
    absent = [
        f"{result.label_column.values[k]} {result.label_value.values[k]} in {result.panel_name.values[p]}"
        for k, p in np.argwhere(result.label_takes.values.T == 0)
        if result.label_column.values[k] in result.attrs["options"]["balance"]
    ]
    return [f"Some classes are too rare to reach every panel. Missing: {some(absent)}."] * bool(absent)


def _twins_together(result: xr.Dataset) -> list[str]:
    """Return notes on ids that may be one person: whether they share a panel or were pinned apart."""
    twins = result.attrs["options"]["twins"]
    panel = dict(zip(result.speaker.values, result.panel.values, strict=True))
    panels = [(ids, {panel.get(each, "") for each in ids} - {""}) for ids in twins]
    joined = [ids for ids, own in panels if len(own) == 1]
    parted = [ids for ids, own in panels if len(own) > 1]
    return [
        *map(Remark, twin_note("Kept together, as they may be one person", joined)),
        *twin_note("Pinned apart though they are one person", parted),
    ]


def _prompts_apart(result: xr.Dataset) -> list[str]:
    """Return a line that says how much speech is dropped to give each panel its own prompts.

    There is no line if the prompts were not split.
    """
    if "prompt_panel" not in result:
        return []
    dropped = result.dropped_speech.sum().item()
    kept = result.panel_speech.sum().item()
    share = dropped / (dropped + kept or 1)
    return [f"Keeping the prompts apart drops {dropped / 60:,.1f} minutes of speech, {share:.0%} of it."]


def _labels(result: xr.Dataset) -> list[Table]:
    """Return the table of classes by panel in a list, which is empty if the split has no labels."""
    return [panel_labels(result)] if "label" in result.dims else []


def _tables(result: xr.Dataset) -> list[Table]:
    """Return the tables that `report --tables` writes for a split."""
    everyone = Table("", "", split_table(result))
    return [everyone, panel_table(result), *_labels(result), panel_groups(result)]


KINDS = [Kind("split", "Panels", place=30, template="panels.html", tables=_tables)]
