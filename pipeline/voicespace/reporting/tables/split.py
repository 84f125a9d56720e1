"""Tables of a split."""

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.tables.base import Table, frame_of, marked
from voicespace.reporting.tables.choosing import overall


def random_equivalents(split: xr.Dataset) -> np.ndarray:
    """For each panel, how many random speakers would mirror the pool as well, on average.

    A random panel's mismatch is in proportion to 1 ÷ its size − 1 ÷ the pool's.
    """
    split = split if "supported_mismatch" in split else split.assign(supported_mismatch=split.mismatch)
    pool, expected = int(split.in_population.sum()), overall(split, "random_mismatch").values
    ratio = np.maximum(overall(split, "supported_mismatch").values, 0) / np.where(
        expected > 0, expected, np.inf
    )
    return np.asarray(np.rint(1 / (ratio * (1 / split.panel_size.values - 1 / pool) + 1 / pool)), int)


def panels(split: xr.Dataset) -> Table:
    columns = {"panel": split.panel_name, "speakers": split.panel_size}
    if "label_takes" in split.data_vars:
        columns["takes"] = split.panel_takes
    if "panel_speech" in split.data_vars:
        unit, seconds = ("hours", 3600) if split.panel_speech.sum() > 5 * 3600 else ("minutes", 60)
        if any(isinstance(size, str) for _, size in split.attrs["options"]["panels"]):
            columns[f"{unit} of audio"] = split.panel_duration / seconds
        columns[f"{unit} of speech"] = split.panel_speech / seconds
        columns["% of speech"] = 100 * split.panel_speech / (split.panel_speech.sum().item() or 1)
    if "prompt_panel" in split.data_vars:
        columns["prompts"] = (split.prompt_panel == split.panel_name).sum("prompt")
    frame = frame_of({**columns, "as representative as N random speakers": random_equivalents(split)})
    return Table("panels", marked("Panels", split), frame)


def panel_groups(split: xr.Dataset) -> Table:
    columns = {"attribute": split.group_attribute, "group": split.group_value, "pool": split.group_pool}
    frame = _by_panel(columns, split.group_panel)
    return Table("panel-groups", marked("Groups of speakers in each panel", split), frame)


def label_shares(split: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Each class's percentage of its column's takes: in the pool, and in each panel."""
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
    overall_share, by_panel = label_shares(split)
    columns = {"column": split.label_column, "class": split.label_value, "all": overall_share}
    return Table(
        "panel-labels", marked("Labels, in % of each panel's takes", split), _by_panel(columns, by_panel)
    )


def _by_panel(columns: dict[str, xr.DataArray], values: xr.DataArray) -> pd.DataFrame:
    """Some columns, and then one for each panel."""
    names = (f"{name} panel" if name in columns else name for name in values.panel_name.values)
    return frame_of(columns | dict(zip(names, values, strict=True)))


def split_table(split: xr.Dataset) -> pd.DataFrame:
    """Every speaker, their panel, and their attributes."""
    return pd.DataFrame(
        {name: split[name].values for name in ("speaker", "panel", *split.attrs["speaker_columns"])}
    )
