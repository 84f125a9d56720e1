"""Where a recording's bytes are: on a disk, on S3, or in a cell of a Parquet file.

A recording's *path* is text that can be stored and printed. It differs from its file's name in two cases:
`train.parquet#audio[17]` is row 17 of the column `audio`, and a byte of a name that is not UTF-8
stands as a private-use character.
"""

import io
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from typing import Any, BinaryIO

from voicestore.files import locate
from voicestore.inputs.audio.clips import BadAudio

_STORED = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_RESTORED = {stored: surrogate for surrogate, stored in _STORED.items()}
_IN_PARQUET = re.compile(r"(.+\.parquet)#([^#/]+\[\d+\])", re.IGNORECASE)

# A remote file is fetched in one request if most of it is wanted and it is no larger than this.
_WHOLE_BYTES = 2**28
_BLOCK_BYTES, _BLOCKS_KEPT = 2**19, 128


def path_of(file: str, member: str = "") -> str:
    """The path of a file, or of a cell in it."""
    path = file if file.isascii() else file.translate(_STORED)
    return f"{path}#{member}" if member else path


def file_of(path: str) -> tuple[str, str]:
    """The file as the system names it, and the cell that holds the audio, or "" if the whole file does."""
    file = path if path.isascii() else path.translate(_RESTORED)
    match = _IN_PARQUET.fullmatch(file) if file.endswith("]") else None
    return (match[1], match[2]) if match else (file, "")


@contextmanager
def opened(file: str, *, whole: bool) -> Iterator[BinaryIO]:
    """A file to read and seek in. `whole` says that most of it will be read."""
    try:
        if "://" not in file:
            with open(file, "rb") as local:
                yield local
            return
        place = locate(file)
        # Left to itself, s3fs reads 50 MiB ahead of every seek.
        cache = {"cache_type": "blockcache", "cache_options": {"maxblocks": _BLOCKS_KEPT}}
        with place.fs.open(place.path, "rb", block_size=_BLOCK_BYTES, **cache) as remote:
            fetch_all = whole and remote.size <= _WHOLE_BYTES
            yield io.BytesIO(place.fs.cat_file(place.path)) if fetch_all else remote
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise BadAudio("unreadable: no such file") from None
    except PermissionError:
        raise BadAudio("unreadable: permission denied") from None


def row_of(member: str) -> tuple[str, int]:
    """The column and the row of a Parquet cell."""
    column, _, row = member.removesuffix("]").rpartition("[")
    return column, int(row or 0)


def parquet_cells(file: BinaryIO) -> Callable[[str], BinaryIO]:
    """A function from a cell's name to its audio. Ask in the order of rows: one row group is kept."""
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadAudio(f"unreadable: not Parquet ({error})") from None
    firsts = [0, *accumulate(table.metadata.row_group(k).num_rows for k in range(table.num_row_groups))]

    @lru_cache(maxsize=1)
    def cells(column: str, group: int) -> Any:
        return table.read_row_group(group, [column], use_threads=False)[column]

    def audio(member: str) -> BinaryIO:
        column, row = row_of(member)
        group = bisect_right(firsts, row) - 1
        try:
            cell = cells(column, group)[row - firsts[group]].as_py()
        except (pyarrow.ArrowException, OSError, LookupError) as error:
            raise BadAudio(f"unreadable: the Parquet file has no cell {member} ({error})") from None
        return io.BytesIO((cell.get("bytes") if isinstance(cell, dict) else cell) or b"")

    return audio
