"""Listings that are not spreadsheets, as tables: JSON, JSON lines, Parquet and `path|speaker|text`."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from voicestore.errors import InputError
from voicestore.files import locate, read_bytes
from voicestore.ids import tidy
from voicestore.inputs.audio import BadAudio, is_audio, path_of
from voicestore.inputs.audio.places import opened
from voicestore.inputs.corpus.source import CorpusFiles, name_of
from voicestore.inputs.corpus.utterances import stem
from voicestore.inputs.tables import TextTable

JSON = r"\.(jsonl?|ndjson)(\.gz)?"

Record = dict[str, Any]


def json_records(source: CorpusFiles, file: str) -> list[tuple[int, Record]]:
    """The objects of JSON lines, an array, or an object that holds them by id; each with its number."""
    if file.lower().endswith(".gz"):
        source.listings.append(file)
        try:
            text = gzip.decompress(read_bytes(locate(file))).decode("utf-8-sig")
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{file}: not readable as gzipped JSON ({error}).") from error
    else:
        text = source.text(file)
    lines = [(line, row) for line, row in enumerate(text.split("\n"), 1) if row.strip()]
    by_line = len(lines) > 1 and re.fullmatch(r"\s*\{.*\}\s*", lines[0][1])
    records = []
    for line, row in lines if by_line else [(0, text)] * bool(lines):
        try:
            records.append((line, json.loads(row)))
        except json.JSONDecodeError as error:
            raise InputError(f"{file}, line {line or error.lineno}: not JSON ({error.msg}).") from error
    if not by_line and records:
        whole = records[0][1]
        if isinstance(whole, dict) and all(isinstance(value, dict) for value in whole.values()):
            whole = [{"id": name, **value} for name, value in whole.items()]
        records = list(enumerate(whole if isinstance(whole, list) else [whole], 1))
    if odd := [line for line, record in records if not isinstance(record, dict)]:
        raise InputError(f"{file}: entry {odd[0]} is not an object with named fields.")
    return records


def json_table(file: str, records: Sequence[tuple[int, Record]]) -> TextTable:
    flat = [_flat(record) for _, record in records]
    header = list(dict.fromkeys(name for record in flat for name in record))
    columns = {name: [record.get(name) for record in flat] for name in header}
    return _table(file, columns, [line for line, _ in records])


def _flat(record: Record) -> Record:
    """Hugging Face has `{"audio": {"path": ...}}`, and SpeechBrain `{"wav": {"file": ..., "start": ...}}`."""
    inner = [value for name in ("audio", "wav") if isinstance(value := record.get(name), dict)]
    return {**inner[0], **record, "audio": None, "wav": None} if inner else record


def parquet_table(source: CorpusFiles, file: str) -> TextTable:
    """Every column of plain values. Audio that is stored in the file is named, and not read."""
    import pyarrow
    import pyarrow.parquet

    source.listings.append(file)
    try:
        with opened(file, whole=False) as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            leaves = [leaf.path for leaf in parquet.schema]
            sounds = [k for k, leaf in enumerate(leaves) if leaf.endswith(".bytes")]
            plain = [f.name for f in parquet.schema_arrow if f.name in leaves and "binary" not in str(f.type)]
            names = [leaf for leaf in leaves if leaf.endswith(".path")]
            columns: Record = parquet.read([*plain, *names], use_threads=False).flatten().to_pydict()
    except (pyarrow.ArrowException, OSError, BadAudio) as error:
        raise InputError(f"{file}: not readable as Parquet ({error}).") from error
    rows = range(parquet.metadata.num_rows)
    described = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in described.get("info", {}).get("features", {}).items():
        if name in columns and isinstance(feature, dict) and (classes := feature.get("names")):
            columns[name] = [classes[k] if k in range(len(classes)) else None for k in columns[name]]
    if sounds:
        leaf = next((k for k in sounds if leaves[k] == "audio.bytes"), sounds[0])
        column = leaves[leaf].removesuffix(".bytes")
        paths = columns.pop(f"{column}.path", [None] * len(rows))
        groups = [parquet.metadata.row_group(k).column(leaf) for k in range(parquet.num_row_groups)]
        if all(group.statistics and group.statistics.null_count == group.num_values for group in groups):
            columns["path"] = paths
        else:
            columns["path"] = [path_of(name_of(file), f"{column}[{row}]") for row in rows]
            columns.setdefault(
                "utterance", [stem(path or "") or f"{stem(file)}-{row}" for row, path in enumerate(paths)]
            )
    return _table(file, columns, [row + 1 for row in rows])


def bar_table(file: str, text: str) -> TextTable | None:
    """Lines of `path|speaker|text` without a header, as speech synthesis recipes keep them."""
    if "|" not in text[:4096]:
        return None
    lines = [
        (line, cells) for line, row in enumerate(text.split("\n"), 1) if any(cells := _between_bars(row))
    ]
    if (
        not lines
        or len(lines[0][1]) < 2
        or not (is_audio(lines[0][1][0].strip()) or re.search(r"[\d/]", lines[0][1][0]))
    ):
        return None
    width = min(4, *(len(cells) for _, cells in lines[:50]))
    if width < 2:
        return None
    # A text may hold bars of its own, so a fourth field counts only after a language's code.
    if width == 4 and not all(re.fullmatch(r"[A-Za-z]{2,3}([_-]\w+)?", cells[2]) for _, cells in lines[:50]):
        width = 3
    rows = [[*cells[: width - 1], "|".join(cells[width - 1 :]), "", ""][:width] for _, cells in lines]
    header = {
        2: ["path", "text"],
        3: ["path", "speaker", "text"],
        4: ["path", "speaker", "language", "text"],
    }[width]
    if width == 3:
        second, third = (sum(_is_sentence(row[k]) for row in rows) / len(rows) for k in (1, 2))
        numbered = all(row[2].strip().isdigit() for row in rows) and any(
            " " in row[1].strip() for row in rows
        )
        # LJ Speech has each text twice: as written, and with its numbers spelt out.
        if 2 * sum(row[1] == row[2] for row in rows) > len(rows) or min(second, third) > 0.5:
            header = ["path", "written", "text"]
        elif second > 0.5 or numbered:
            header = ["path", "text", "speaker"]
    return _table(file, dict(zip(header, zip(*rows, strict=True), strict=True)), [line for line, _ in lines])


def _between_bars(row: str) -> list[str]:
    """Quotes belong to the text, unless even the path has them, as a spreadsheet saves it."""
    row = row.strip().rstrip("|")
    return next(csv.reader([row], delimiter="|")) if row.startswith('"') else row.split("|")


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or bool(re.search(r"\w\w[.!?,;\u3002\uff01\uff1f]\W*$", cell))


def _table(file: str, columns: Mapping[str, Sequence[object]], lines: list[int]) -> TextTable:
    used = {tidy(name): cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    verbatim = [list(map(cell_text, row)) for row in zip(*used.values(), strict=True)]
    return TextTable(locate(file), list(used), [list(map(tidy, row)) for row in verbatim], lines, verbatim)


def cell_text(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None or value != value else str(value)
