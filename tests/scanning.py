"""Search every file for a person. This uses no code of voicespace's."""

import base64
import gzip
import io
import re
import zipfile
from pathlib import Path
from urllib.parse import unquote

import numcodecs
import pyarrow.parquet as pq


def decoded(data):
    """Yield a file's bytes, and all that they unpack to."""
    yield data
    if data[:2] == b"\x1f\x8b":
        yield from decoded(gzip.decompress(data))
    elif data[:4] == b"\x28\xb5\x2f\xfd":
        # A Zarr chunk ends in a checksum of four bytes.
        yield from decoded(bytes(numcodecs.Zstd().decode(data[:-4])))
    elif data[:4] == b"PAR1":
        table = pq.read_table(io.BytesIO(data))
        yield f"{table.to_pydict()} {table.schema.metadata}".encode()
    elif data[:4] == b"PK\x03\x04" and zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from decoded(archive.read(name))
    else:
        for inline in re.findall(rb"base64,([A-Za-z0-9+/]+=*)", data):
            yield base64.b64decode(inline)


def scan(folders, needles):
    """Return, for each named string of bytes that occurs, the files that have it in their name or content."""
    found = {}
    for file in (file for folder in folders for file in Path(folder).rglob("*") if file.is_file()):
        texts = [unquote(str(file)).encode(), *decoded(file.read_bytes())]
        for name, needle in needles.items():
            # NumPy stores text with four bytes for each letter.
            wide = needle.decode("latin-1").encode("utf-32-le")
            if any(needle in text or wide in text for text in texts):
                found.setdefault(name, []).append(str(file))
    return found
