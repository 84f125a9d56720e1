"""A selection as the table that is written for users."""

import numpy as np
import pandas as pd
import xarray as xr


def selection_table(selection: xr.Dataset) -> pd.DataFrame:
    """Every speaker, whether chosen, who stands for them, and who could take their place."""
    if "n" in selection.dims:
        tables = {n: selection_table(selection.sel(n=n)) for n in selection.n.values}
        return pd.DataFrame(pd.concat(tables, names=["n"]).reset_index(level="n"))
    columns = {
        "speaker": selection.speaker,
        "selected": selection.selected,
        "reference": selection.overall_reference,
    }
    if selection.sizes["metric"] > 1:
        columns |= {f"reference_{row.metric.item()}": row for row in selection.reference}
    columns["worth_a_listen"] = selection.worth_a_listen
    columns |= {name: selection[name] for name in selection.attrs["speaker_columns"]}
    later = {f"reserve_{row['rank'].item()}": row for row in selection.reserve.T}
    if "fresh_objective" in selection.data_vars:
        later["change"] = xr.DataArray(np.select([selection.added, selection.dropped], ["in", "out"], ""))
    if "left_out" in selection.data_vars:
        later["left_out"] = selection.left_out
    columns |= {f"{name}_" if name in columns else name: column for name, column in later.items()}
    return pd.DataFrame({name: column.values for name, column in columns.items()})
