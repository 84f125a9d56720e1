"""Results as the tables that are written for users."""

import pandas as pd
import xarray as xr


def selection_table(selection: xr.Dataset) -> pd.DataFrame:
    """Every speaker, whether chosen, and who stands for them."""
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
    return pd.DataFrame({name: column.values for name, column in columns.items()})
