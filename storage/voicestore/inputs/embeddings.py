"""A user's own embeddings or distance matrix, as rows of numbers with speaker ids."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError
from voicestore.files import read_bytes, read_text, walk
from voicestore.inputs.speakers import ID_HEADERS
from voicestore.inputs.tables import fold, number, read_table, tidy


class LabelledRows(NamedTuple):
    """`columns` are a table's headers; an array has none."""

    ids: list[str]
    values: NDArray[Any]
    columns: list[str] | None = None


def read_rows(path: UPath) -> LabelledRows:
    """From a table, an `.npz`, an `.npy` with its ids in a `.txt` beside it, or a folder of `ID.npy`."""
    if path.is_dir():
        files = [name for name in walk(path) if name.endswith(".npy")]
        return rows_by_id(
            [(name.removesuffix(".npy").split("/")[0], _load(path / name)) for name in files], path
        )
    if path.suffix.lower() == ".npz":
        return _from_archive(_load(path), path)
    if path.suffix.lower() != ".npy":
        return _from_table(path)
    values, listing = _load(path), path.with_suffix(".txt")
    if not listing.is_file():
        raise InputError(
            f"{path} does not say whose each row is. List the ids, one a line, in {listing.name}."
        )
    return _checked([line for line in read_text(listing).split("\n") if line.strip()], values, path)


def rows_by_id(vectors: list[tuple[Any, Any]], where: object) -> LabelledRows:
    """From one vector, or a stack of them, for each id."""
    stacks = [(name, np.atleast_2d(np.squeeze(stack))) for name, stack in vectors]
    if len({stack.shape[1:] for _, stack in stacks}) != 1:
        raise InputError(f"{where}: there must be a vector for each speaker, all of one length.")
    return _checked(
        [name for name, stack in stacks for _ in stack], np.concatenate([s for _, s in stacks]), where
    )


def _load(path: UPath) -> Any:
    try:
        loaded = np.load(io.BytesIO(read_bytes(path)), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path}: not plain NumPy arrays. Pickles are never loaded: save ids with np.array(ids, str)."
        ) from error


def _from_archive(arrays: Mapping[str, NDArray[Any]], path: UPath) -> LabelledRows:
    """Either a list of ids and a matrix, or an array under each id."""
    lists = [array for array in arrays.values() if array.ndim == 1 and array.dtype.kind in "USiu"]
    matrices = [array for array in arrays.values() if array.ndim == 2]
    if len(arrays) == 2 and len(lists) == len(matrices) == 1:
        return _checked(lists[0].astype(str).tolist(), matrices[0], path)
    return rows_by_id(list(arrays.items()), path)


def _from_table(path: UPath) -> LabelledRows:
    table = read_table(path)
    key = next((k for k, name in enumerate(table.header) if fold(name) in map(fold, ID_HEADERS)), 0)
    columns = [k for k, name in enumerate(table.header) if k != key and name]
    values = np.empty((len(table.rows), len(columns)))
    for k, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
        numbers = [number(row[column]) for column in columns]
        if None in numbers:
            column = columns[numbers.index(None)]
            raise InputError(
                f"{path}, line {line}: '{row[column]}' under {table.header[column]} is not a number."
            )
        values[k] = numbers
    return _checked([row[key] for row in table.rows], values, path)._replace(
        columns=[table.header[k] for k in columns]
    )


def _checked(ids: list[Any], values: NDArray[Any], where: object) -> LabelledRows:
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu" or len(ids) != len(values):
        raise InputError(
            f"{where}: {len(ids)} ids need as many rows of numbers, not {values.dtype} {values.shape}."
        )
    return LabelledRows([tidy(str(name)) for name in ids], values)
