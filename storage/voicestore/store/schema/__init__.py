"""Each stored variable, declared once. Datasets, their attributes and docs/results.md derive from this."""

from typing import Any

import numpy as np
import xarray as xr

from voicestore.store.schema import choosing, conversion, corpus, distances, identity

# The variables of each kind of result, with the kinds in the order in which the stages make them.
SCHEMA = corpus.KINDS | distances.KINDS | identity.KINDS | choosing.KINDS | conversion.KINDS


def dataset(kind: str, /, **values: Any) -> xr.Dataset:
    """Arrays as a dataset, each with the dimensions, type and attributes declared for its name."""
    variables = {}
    for name, value in values.items():
        variable = SCHEMA[kind][name]
        array = np.asarray(value, variable.dtype)
        if variable.dtype is object and array.size:
            array = np.array(list(map(str, array.flat)), object).reshape(array.shape)
        variables[name] = xr.Variable(variable.dims, array, variable.attrs)
    return xr.Dataset(variables)
