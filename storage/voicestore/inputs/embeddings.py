"""Read a user's own embeddings or distance matrix, as rows of numbers with speaker ids."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from upath import UPath

from voicestore.errors import InputError
from voicestore.files import read_text, walk
from voicestore.ids import tidy
from voicestore.inputs.speakers import ID_HEADERS, MAX_SPEAKERS
from voicestore.inputs.tables import read_table

# A distance matrix of this many speakers takes 1.6 GB in single precision.
MAX_MATRIX_SPEAKERS = 20_000

_UTTERANCE_HEADERS = ("utterance", "utterance_id", "utt", "utt_id", "path", "file")
_LONGEST_HEADER = 2**24


class LabelledRows(NamedTuple):
    """A matrix with an id for each row. `columns` holds a table's headers, and is None for an array."""

    ids: list[str]
    values: NDArray[Any]
    columns: list[str] | None = None


def read_rows(path: UPath, *, square: bool = False, whole_names: bool = False) -> LabelledRows:
    """Read a table, an `.npz`, an `.npy` with its ids in a `.txt` beside it, or a folder of `ID.npy`.

    Return the ids, which may repeat, and a matrix with a row for each. A missing or malformed file, or one
    with too many speakers, raises an InputError.

    Args:
        square: Whether it is a distance matrix. One that is too large is refused before it is loaded.
        whole_names: Whether the ids are those of utterances, so that `A/B.npy` has the id `A/B`, not `A`.
    """
    if path.is_dir():
        names = [name.removesuffix(".npy") for name in walk(path) if name.endswith(".npy")]
        ids = names if whole_names else [name.split("/")[0] for name in names]
        check_count(0 if whole_names else len(set(ids)), path)
        rows = rows_by_id(
            [(own, _load(path / f"{name}.npy")) for own, name in zip(ids, names, strict=True)], path
        )
    elif not path.is_file():
        raise InputError(f"{path}: no such file.")
    elif path.suffix.lower() == ".npz":
        rows = _from_archive(_load(path, square), path)
    elif path.suffix.lower() != ".npy":
        rows = _from_table(path, square, (*_UTTERANCE_HEADERS * whole_names, *ID_HEADERS))
    elif (listing := path.with_suffix(".txt")).is_file():
        ids = [line for line in read_text(listing).split("\n") if line.strip()]
        check_count(0 if whole_names else len(set(ids)), path)
        rows = _label_rows(ids, _load(path, square), path)
    else:
        raise InputError(f"{path} has no speaker ids. List them, one on each line, in {listing.name}.")
    if square:
        check_square(rows.values.shape, path)
    return rows


def check_count(speakers: int, where: object, most: int = MAX_SPEAKERS) -> None:
    """Raise an InputError if the number of speakers is over the limit `most`."""
    if speakers > most:
        raise InputError(f"{where} has {speakers} speakers, over the limit of {most}. Give fewer.")


def check_square(shape: tuple[int, ...], where: object) -> None:
    """Raise an InputError unless the shape is that of a non-empty square matrix within the size limit.

    The limit is `MAX_MATRIX_SPEAKERS`. The message begins with `where`.
    """
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(f"{where}: a distance matrix must be square, and this has shape {shape}.")
    check_count(shape[0], where, MAX_MATRIX_SPEAKERS)


def rows_by_id(vectors: list[tuple[Any, Any]], where: object) -> LabelledRows:
    """Stack pairs of (id, vectors) into one matrix. An id with several vectors gets a row for each.

    Axes of length one are dropped first, and the ids are tidied. No vectors, or vectors of different lengths,
    raise an InputError that begins with `where`.
    """
    stacks = [(name, np.atleast_2d(np.squeeze(stack))) for name, stack in vectors]
    if len({stack.shape[1:] for _, stack in stacks}) != 1:
        raise InputError(f"{where}: there must be a vector for each speaker, all of one length.")
    return _label_rows(
        [name for name, stack in stacks for _ in stack], np.concatenate([s for _, s in stacks]), where
    )


def _load(path: UPath, square: bool = False) -> Any:
    """Load the array in an `.npy` file, or the arrays in an `.npz` file by name. Pickles are refused.

    With `square`, a matrix over `MAX_MATRIX_SPEAKERS` is refused before it is loaded. Refusals and damaged
    files raise an InputError.
    """
    try:
        with path.open("rb") as file:
            if path.suffix.lower() != ".npz":
                return _read_array(file, path.stat().st_size, path, square)
            with zipfile.ZipFile(file) as archive:
                return {
                    entry.filename.removesuffix(".npy"): _read_array(
                        archive.open(entry), entry.file_size, path, square
                    )
                    for entry in archive.infolist()
                }
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise InputError(
            f"{path}: not plain NumPy arrays. Pickles are never loaded: save ids with np.array(ids, str)."
        ) from error


def _read_array(file: IO[bytes], size: int, path: UPath, square: bool) -> NDArray[Any]:
    """Read one `.npy` array from an open file of `size` bytes.

    The shape in the header is checked first, since NumPy allocates whatever the header claims.

    Raise an InputError if the file is too short for that shape, or if `square` is set and the matrix is over
    `MAX_MATRIX_SPEAKERS`.
    """
    is_first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
    if square and len(shape) == 2:
        check_count(max(shape), path, MAX_MATRIX_SPEAKERS)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"{path} is cut short: it holds less than an array of shape {shape}. Save it again.")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _from_archive(arrays: Mapping[str, NDArray[Any]], path: UPath) -> LabelledRows:
    """Return the rows of an `.npz` file, which holds either ids and a matrix, or an array under each id."""
    lists = [array for array in arrays.values() if array.ndim == 1 and array.dtype.kind in "USiu"]
    matrices = [array for array in arrays.values() if array.ndim == 2]
    if len(arrays) == 2 and len(lists) == len(matrices) == 1:
        return _label_rows(lists[0].astype(str).tolist(), matrices[0], path)
    return rows_by_id(list(arrays.items()), path)


def _from_table(path: UPath, square: bool, id_headers: Sequence[str]) -> LabelledRows:
    """Read a table with a column of ids, by default the first, and numbers in every other column.

    `id_headers` are the headers that the id column may have. With `square`, a text file with over
    `MAX_MATRIX_SPEAKERS` columns is refused before it is read. A missing value raises an InputError.
    """
    if square and path.suffix.lower() != ".xlsx":
        with path.open("rb") as file:
            header = file.readline(_LONGEST_HEADER).partition(b"\r")[0]
        check_count(max(map(header.count, b",;\t")), path, MAX_MATRIX_SPEAKERS)
    table = read_table(path)
    id_header = table.find(id_headers) or table.cells.columns[0]
    columns = [header for header in table.headers if header != id_header]
    values = np.ascontiguousarray(table.numbers(columns).T)
    for row, column in np.argwhere(np.isnan(values))[:1]:
        raise InputError(f"{table.location(row)}: {columns[column]} has no value. Give a finite number.")
    return _label_rows(table.cells[id_header].tolist(), values, path)._replace(columns=columns)


def _label_rows(ids: list[Any], values: NDArray[Any], where: object) -> LabelledRows:
    """Pair tidied ids with the rows of a numeric matrix, or raise an InputError if they do not match."""
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu" or len(ids) != len(values):
        raise InputError(
            f"{where}: {len(ids)} ids need as many rows of numbers, not {values.dtype} {values.shape}."
        )
    return LabelledRows([tidy(str(name)) for name in ids], values)
