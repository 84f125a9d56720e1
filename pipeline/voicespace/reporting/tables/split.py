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
    pool, expected = int(split.in_population.sum()), overall(split, "random_mismatch").values
    ratio = np.maximum(overall(split, "mismatch").values, 0) / np.where(expected > 0, expected, np.inf)
    return np.asarray(np.rint(1 / (ratio * (1 / split.panel_size.values - 1 / pool) + 1 / pool)), int)


def panels(split: xr.Dataset) -> Table:
    columns = {"panel": split.panel_name, "speakers": split.panel_size}
    if "panel_speech" in split.data_vars:
        unit, seconds = ("hours", 3600) if split.panel_speech.sum() > 5 * 3600 else ("minutes", 60)
        columns[f"{unit} of speech"] = split.panel_speech / seconds
        columns["% of speech"] = 100 * split.panel_speech / (split.panel_speech.sum().item() or 1)
    if "prompt_panel" in split.data_vars:
        columns["prompts"] = (split.prompt_panel == split.panel_name).sum("prompt")
    frame = frame_of({**columns, "mirrors the pool like N random": random_equivalents(split)})
    return Table("panels", marked("Panels", split), frame)


def panel_groups(split: xr.Dataset) -> Table:
    columns = {"attribute": split.group_attribute, "group": split.group_value, "pool": split.group_pool}
    for row in split.group_panel:
        name = row.panel_name.item()
        columns[f"{name} panel" if name in columns else name] = row
    return Table("panel-groups", marked("Groups of speakers in each panel", split), frame_of(columns))


def split_table(split: xr.Dataset) -> pd.DataFrame:
    """Every speaker, their panel, and their attributes."""
    return pd.DataFrame(
        {name: split[name].values for name in ("speaker", "panel", *split.attrs["speaker_columns"])}
    )
