"""Results as users get them: xarray datasets that also read as one table."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from voicestore.store.schema import ROWS, SCHEMA, table_of

# The columns of the table of an audit's findings, and the other names that its lists have for them.
_FINDING = ["kind", "speaker", "other", "take", "other_take", "score", "leak", "item", "panels", "takes"]
_SYNONYMS = {"sounds_like": "other", "of_speaker": "other", "of_take": "other_take", "kind": "leak"}


class ResultDataset(xr.Dataset):  # type: ignore[no-untyped-call]
    """A dataset whose `to_dataframe` gives the result's main table.

    A result holds several unrelated tables, such as one of speakers and one of random lists. xarray would
    pair every row of each with every row of the others, and so give no rows or billions.
    """

    __slots__ = ()

    def to_dataframe(self, dim_order: Sequence[Hashable] | None = None) -> pd.DataFrame:
        """Return the main table, such as a row for each speaker. For another, select its variables first.

        An audit gives a row for each finding. With `dim_order`, or once a variable has been dropped, this is
        xarray's own `to_dataframe`.
        """
        main, names = self.encoding.get("table", ("", ()))
        if dim_order is not None or main not in self or not set(names) <= set(self.variables):
            return super().to_dataframe(dim_order)
        if self.attrs.get("kind") == "audit":
            return _findings(self)
        dims = self[main].dims
        others = [name for name, each in self.variables.items() if not set() < set(each.dims) <= set(dims)]
        return xr.Dataset.to_dataframe(self.drop_vars(others), dims)


def _findings(audit: xr.Dataset) -> pd.DataFrame:
    """Return a row for each flagged entry of an audit's lists, and for each leak.

    The rows are twins, strays, mixed ids, copies and leaks, in that order, with the columns `_FINDING`.
    """
    tables = []
    for kind in ("twin", "stray", "mixed", "copy", "leak"):
        rows = table_of(audit, kind).rename(columns=_SYNONYMS).assign(kind=kind)
        tables.append(rows[rows.flagged] if "flagged" in rows else rows)
    return pd.concat(tables, ignore_index=True).reindex(columns=_FINDING)


def speaker_panels(result: xr.Dataset) -> "pd.Series[str]":
    """Return each speaker's panel in a split, or "selected" in a selection, and "" for the other speakers.

    In a split by take, a speaker has the names of several panels, joined by commas.
    """
    panels = result.panel if result.attrs["kind"] == "split" else np.where(result.selected, "selected", "")
    return pd.Series(np.asarray(panels), pd.Index(result.speaker.values, dtype="str", name="speaker"), "str")


def as_result(dataset: xr.Dataset) -> xr.Dataset:
    """Return a stored dataset as a `ResultDataset`, whose `to_dataframe` gives its main table.

    The main table is the one with the variable named in `ROWS`, or else with the first variable of the
    result's kind. A dataset that has no table is returned unchanged.
    """
    kind = dataset.attrs.get("kind", "")
    declared = (ROWS.get(kind), *SCHEMA.get(kind, ()))
    main = next((name for name in declared if name in dataset and dataset[name].dims), None)
    if main is None:
        return dataset
    result = ResultDataset(dataset.data_vars, dataset.coords, dataset.attrs)
    result.encoding = {"table": (main, tuple(dataset.data_vars))}
    return result


def concat_sizes(selections: Sequence[xr.Dataset]) -> xr.Dataset:
    """Concatenate selections of several sizes along a new dimension `n`, without their candidates.

    `n` is the number of selected speakers. `random_quality` is padded with NaN to the most draws. The
    attribute `stores` has each selection's attributes, by size.
    """
    sizes = [int(selection.selected.sum()) for selection in selections]
    n = xr.DataArray(sizes, dims="n", name="n", attrs={"long_name": "speakers chosen", "units": "1"})
    # A large selection may have been ranked against fewer random selections.
    draws = max(selection.sizes["draw"] for selection in selections)
    parts = [
        each.drop_dims(["candidate", "draw"]).assign(
            random_quality=each.random_quality.pad(draw=(0, draws - each.sizes["draw"]), keep_attrs=True)
        )
        for each in selections
    ]
    joined = xr.concat(parts, n, data_vars="all", coords="minimal", compat="override", join="exact")
    return joined.assign_attrs(stores={size: s.attrs for size, s in zip(sizes, selections, strict=True)})
