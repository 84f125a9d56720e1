"""Each stored variable, declared once. Datasets, their attributes and docs/results.md derive from this.

A file of this package is found by being here. Its `KINDS` has the variables of each kind of result. It may
also give `POSITION`, its place in lists, and by kind: `MADE_BY`, the command that makes it if their names
differ, and `ROWS`, a variable of its main table if the first is not one.
"""

import importlib
import pkgutil
from typing import Any

import numpy as np
import xarray as xr

from voicestore.store.schema.variable import Variable

_FILES = sorted(
    (importlib.import_module(file.name) for file in pkgutil.iter_modules(__path__, f"{__name__}.")),
    key=lambda file: getattr(file, "POSITION", 50),
)
SCHEMA: dict[str, dict[str, Variable]] = {k: v for f in _FILES for k, v in getattr(f, "KINDS", {}).items()}
MADE_BY: dict[str, str] = {k: v for f in _FILES for k, v in getattr(f, "MADE_BY", {}).items()}
ROWS: dict[str, str] = {k: v for f in _FILES for k, v in getattr(f, "ROWS", {}).items()}


def variable_of(kind: str, name: str, values: Any) -> xr.Variable:
    """An array with the dimensions, type and attributes that are declared for its name."""
    variable = SCHEMA[kind][name]
    array = np.asarray(values, variable.dtype)
    if variable.dtype is object and array.size:
        array = np.array(list(map(str, array.flat)), object).reshape(array.shape)
    return xr.Variable(variable.dims, array, variable.attrs)


def dataset(kind: str, /, **values: Any) -> xr.Dataset:
    """Arrays as a dataset of their declared variables."""
    return xr.Dataset({name: variable_of(kind, name, each) for name, each in values.items()})
