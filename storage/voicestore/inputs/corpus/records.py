"""Read JSON, Parquet, DataFrames and headerless file lists as tables of text."""

import csv
import json
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from voicestore.errors import InputError, StoreError
from voicestore.files import locate, read_text
from voicestore.ids import tidy
from voicestore.inputs.audio import BadAudio, path_of
from voicestore.inputs.audio.reading import open_file
from voicestore.inputs.corpus.listing import stack_frames, stem
from voicestore.inputs.corpus.source import filter_names, name_of
from voicestore.inputs.tables import Table, batches, each, read_table, repeat_text, text_column

JSON = r"\.(jsonl?|ndjson)(\.gz)?"

# A line that starts with a quote, or has a whole cell in quotes that holds a doubled quote or a bar.
_CSV_QUOTED = re.compile(r'^"|\|"[^"|]*(""|\|)([^"]|"")*"(\||$)')

Record = dict[str, Any]


def read_any_table(file: str, encoding: str | None, expect: Sequence[str]) -> Table:
    """Read a Parquet, JSON, CSV, TSV or `.xlsx` file as a table of text, according to its extension.

    `expect` names headers that mark the header row of a CSV, TSV or workbook. `encoding` applies to text
    files, and None means that it is detected.
    """
    if file.lower().endswith(".parquet"):
        return _parquet_table(file)
    if filter_names([file], f".*{JSON}"):
        return _json_table(file, encoding)
    return read_table(locate(file), encoding, expect=expect)


def json_records(file: str, encoding: str | None) -> Iterator[tuple[int, Record]]:
    """Yield each object in a JSON file, with its line or entry number.

    The file may hold JSON lines, an array of objects, or an object that holds them by id.

    In the last case each key becomes the field `id`. Items are (number, object), counted from 1. Invalid
    JSON, or an entry that is no object, raises an InputError.
    """
    text = read_text(file, "utf_8" if file.lower().endswith(".gz") else encoding)
    rows = enumerate((match[0] for match in re.finditer("(?m)^.*$", text)), 1)
    lines = ((line, row) for line, row in rows if row.strip())
    top = list(islice(lines, 2))
    records: Iterable[tuple[int, Any]] = (
        (line, _parse_json(file, line, row)) for line, row in chain(top, lines)
    )
    if top and not (len(top) > 1 and re.fullmatch(r"\s*\{.*\}\s*", top[0][1])):
        whole = _parse_json(file, 0, text)
        if isinstance(whole, dict) and all(isinstance(value, dict) for value in whole.values()):
            whole = [{"id": name, **value} for name, value in whole.items()]
        records = enumerate(whole if isinstance(whole, list) else [whole], 1)
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{file}: entry {line} is not an object with named fields.")
        yield line, record


def _parse_json(file: str, line: int, text: str) -> Any:
    """Parse JSON text, or raise an InputError with the file and line. A `line` of 0 means the whole file."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {line or error.lineno}: not JSON ({error.msg}).") from error


def _json_table(file: str, encoding: str | None) -> Table:
    """Read a JSON file as a table with a row for each object."""
    frames = [pd.DataFrame()]
    lines = [np.zeros(0, int)]
    for batch in batches(json_records(file, encoding)):
        frames.append(
            pd.DataFrame(field_columns([_flatten_audio(record) for _, record in batch]), range(len(batch)))
        )
        lines.append(np.array([line for line, _ in batch]))
    return Table(file, stack_frames(frames), np.concatenate(lines))


def field_columns(records: Sequence[Record]) -> dict[str, pd.Series]:
    """Convert records to columns of text, with a column for each field that any record has."""
    names = dict.fromkeys(name for record in records for name in record)
    return {tidy(name): text_column(cell_text(record.get(name)) for record in records) for name in names}


def _flatten_audio(record: Record) -> Record:
    """Move the fields of a nested `audio` or `wav` object to the top of the record, except the samples.

    Hugging Face has `{"audio": {"path": ...}}`, and SpeechBrain `{"wav": {"file": ..., "start": ...}}`.
    """
    for name in ("audio", "wav"):
        if isinstance(record.get(name), dict):
            inner = record.pop(name)
            return {**{field: inner[field] for field in inner if field not in ("array", "bytes")}, **record}
    return record


def frame_table(frame: pd.DataFrame) -> Table:
    """Return a DataFrame as a table of text. A named index counts as a column. Rows are counted from 1.

    An `audio` column of Hugging Face dicts is reduced to their paths. Two columns with one header raise an
    InputError.
    """
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise InputError(f"DataFrame: two columns are headed {twice[0]}. Rename one.")
    if "audio" in frame and len(frame) and isinstance(frame["audio"].iloc[0], dict):
        frame = frame.assign(audio=[cell.get("path") for cell in frame["audio"]])
    return _table("DataFrame", dict(frame.items()), np.arange(len(frame)) + 1)


def _parquet_table(file: str) -> Table:
    """Read a Parquet file's scalar columns as a table of text.

    Embedded audio is not read. Its rows get paths such as `train.parquet#audio[17]`.

    The file names that are stored with embedded audio become the column `utterance`, unless there is one. If
    the audio column holds no bytes, its stored paths are used. Hugging Face class numbers are replaced by
    their names.
    """
    import pyarrow
    import pyarrow.parquet

    try:
        with open_file(file, whole=False) as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            leaves = [leaf.path for leaf in parquet.schema]
            sounds = [k for k, leaf in enumerate(leaves) if leaf.endswith(".bytes")]
            plain = [f.name for f in parquet.schema_arrow if f.name in leaves and "binary" not in str(f.type)]
            names = [leaf for leaf in leaves if leaf.endswith(".path")]
            stored = parquet.read([*plain, *names], use_threads=False).flatten()
    except StoreError:
        raise
    except (pyarrow.ArrowException, OSError, BadAudio) as error:
        raise InputError(f"{file}: not readable as Parquet ({error}).") from error
    columns: dict[str, Any] = dict(stored.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True).items())
    rows = range(parquet.metadata.num_rows)
    described = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in described.get("info", {}).get("features", {}).items():
        if name in columns and isinstance(feature, dict) and (classes := feature.get("names")):
            columns[name] = columns[name].map(dict(enumerate(classes)))
    if sounds:
        leaf = next((k for k in sounds if leaves[k] == "audio.bytes"), sounds[0])
        column = leaves[leaf].removesuffix(".bytes")
        paths = _as_text(columns.pop(f"{column}.path", repeat_text("", len(rows))))
        groups = [parquet.metadata.row_group(k).column(leaf) for k in range(parquet.num_row_groups)]
        if all(group.statistics and group.statistics.null_count == group.num_values for group in groups):
            columns["path"] = paths
        else:
            columns["path"] = (path_of(name_of(file), f"{column}[{row}]") for row in rows)
            columns.setdefault(
                "utterance", (stem(path) or f"{stem(file)}-{row}" for row, path in enumerate(each(paths)))
            )
    return _table(file, columns, np.arange(len(rows)) + 1)


def fleurs_table(file: str, text: str) -> Table | None:
    """Parse the text of a FLEURS listing, or return None if it is in another format.

    FLEURS has no header. A row has a text's id, the file, the text in three forms, the samples and the
    gender.
    """
    if not re.match(r"\d+\t\d+\.wav\t(.*\t){3}\d+\t[A-Z]+\n", text[:8192] + "\n"):
        return None
    header = ["prompt", "path", "text", "normalized", "letters", "num_samples", "gender"]
    rows = {line: row.split("\t") + [""] * 7 for line, row in enumerate(text.split("\n"), 1) if row.strip()}
    return _table(
        file, {name: [row[k] for row in rows.values()] for k, name in enumerate(header)}, list(rows)
    )


def bar_table(file: str, text: str, layout: str = "") -> Table:
    """Parse headerless lines such as `path|speaker|text`, as speech synthesis recipes write them.

    The table has `path` and `text`, and may have `speaker`, `language` and `written` (LJ Speech's text before
    normalisation). The meaning of three columns is inferred from their contents, unless `layout` is
    `ljspeech` or `piper`.
    """
    lines = {line: cells for line, row in enumerate(text.split("\n"), 1) if any(cells := _split_bars(row))}
    if all(len(cells) > 2 and re.fullmatch(r"\d+( \d+)+", cells[-1]) for cells in lines.values()):
        # Piper may end each line with the ids of its phonemes.
        lines = {line: cells[:-1] for line, cells in lines.items()}
    # A text may hold bars of its own, so a fourth field counts only after a language's code.
    widths = [4 if _has_language(cells) else min(3, len(cells)) for cells in lines.values()]
    width = max(2, statistics.median_low(widths))
    rows = [[*cells[: width - 1], "|".join(cells[width - 1 :]), "", ""][:width] for cells in lines.values()]
    header = ["path", *["speaker", "language"][: width - 2], "text"]
    if width == 3 and layout != "piper":
        _, seconds, thirds = zip(*rows, strict=True)
        second, third = (np.mean(list(map(_is_sentence, cells))) for cells in (seconds, thirds))
        # LJ Speech has each text twice: as written, and with its numbers spelt out.
        is_twice = np.mean([written == spoken for _, written, spoken in rows]) > 0.1 or not any(seconds)
        if layout == "ljspeech" or is_twice or (second > 0.5 and third > 0.1):
            header = ["path", "written", "text"]
            rows = [[path, written, spoken or written] for path, written, spoken in rows]
        elif second > 0.5 or (all(map(str.isdigit, thirds)) and " " in "".join(seconds)):
            header = ["path", "text", "speaker"]
    return _table(file, dict(zip(header, zip(*rows, strict=True), strict=True)), list(lines))


def _split_bars(row: str) -> list[str]:
    """Split a line into cells at `|`. Quotes belong to the text, unless a CSV writer has clearly put them."""
    row = row.strip().rstrip("|")
    cells = next(csv.reader([row], delimiter="|")) if _CSV_QUOTED.search(row) else row.split("|")
    return [cell.strip() for cell in cells]


def _has_language(cells: list[str]) -> bool:
    """Return whether a line has a language's code between its speaker and its text."""
    return len(cells) > 3 and bool(re.fullmatch(r"[A-Za-z]{2,3}([_-]\w+)?", cells[2]))


def _is_sentence(cell: str) -> bool:
    """Return whether a cell looks like a sentence: it has over three words, or ends in punctuation."""
    return len(cell.split()) > 3 or bool(re.search(r"\w\w[.!?,;\u3002\uff01\uff1f]\W*$", cell))


def _table(name: str, columns: Mapping[Any, Iterable[object]], lines: Sequence[int] | np.ndarray) -> Table:
    """Build a table from columns of any type, by converting the headers and cells to text."""
    cells = {tidy(str(header)): _as_text(values) for header, values in columns.items()}
    return Table(name, pd.DataFrame(cells, copy=False), np.asarray(lines))


def _as_text(values: Iterable[object]) -> pd.Series:
    """Convert values to a column of text, with "" for a missing value."""
    if (
        isinstance(values, pd.Series)
        and values.dtype != object
        and pd.api.types.is_string_dtype(values.dtype)
    ):
        return values.astype("str").fillna("").reset_index(drop=True)
    return text_column(map(cell_text, values))


def cell_text(value: object) -> str:
    """Convert a value to text: "" if it is missing, and JSON if it is a dict or a list.

    A list of one item is treated as that item.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if pd.isna(value) is True else str(value)
