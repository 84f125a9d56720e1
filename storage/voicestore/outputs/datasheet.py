"""What makes a copied export a corpus of its own: a datasheet, tables for Hugging Face, and checksums."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from voicestore.errors import printable, some
from voicestore.files import fetch
from voicestore.outputs.exports import ExportFolder, name_in
from voicestore.outputs.manifests.base import Manifest, portable
from voicestore.version import __version__

_README, _SUMS, _METADATA = "README.md", "SHA256SUMS", "metadata.parquet"
# A column with more values than this is not counted value by value.
_MOST_VALUES = 12


def names(folders: Iterable[str]) -> list[str]:
    """The files that `completed` adds."""
    return [_README, _SUMS, *(name_in(folder, _METADATA) for folder in folders)]


def completed(
    manifests: Iterable[tuple[str, bytes]],
    manifest: Manifest,
    folder: ExportFolder,
    audio: str,
    method: Mapping[str, object],
    left_out: Mapping[str, int],
) -> Iterator[tuple[str, bytes]]:
    """The names and bytes of the manifests, then of the other files, and last of their checksums.

    Args:
        manifest: All the takes, each with its `panel` and `folder`, and its audio's `file` and `checksum`.
        audio: The format of the audio, in words.
        method: How the panels were made.
        left_out: What was left out, and how many of each.
    """
    takes = manifest.takes
    tables = (
        (name_in(str(home), _METADATA), _metadata(manifest.part(own)))
        for home, own in takes.groupby("folder")
    )
    sums = dict(zip(takes.file.tolist(), takes.checksum.tolist(), strict=True))
    for name, data in chain(manifests, tables):
        sums[name] = hashlib.sha256(data).hexdigest()
        yield name, data
    readme = _header(takes, sums) + _datasheet(manifest, audio, method, left_out)
    sums[_README] = hashlib.sha256(readme).hexdigest()
    yield _README, readme
    for name in folder.staying - {*sums, _SUMS}:
        if (file := folder.root / name).is_file():
            sums[name] = hashlib.sha256(fetch(file)).hexdigest()
    yield _SUMS, "".join(f"{sums[name]}  {name}\n" for name in sorted(sums)).encode()


def _metadata(manifest: Manifest) -> bytes:
    """One folder's table for Hugging Face. Parquet keeps each column's type the same in every folder."""
    takes = manifest.takes.rename(columns={"name": "utterance"})
    takes["file_name"] = takes.file.str.replace(".*/", "audio/", regex=True)
    fields = takes[["file_name", "speaker", "utterance", "prompt", "text", "duration"]]
    table = manifest.beside(fields, lambda name: name == "audio")
    # It would take these for the names of further audio files.
    table = table.rename(columns=lambda name: re.sub(r"(_file_names?|^file_names)$", r"\1_", name))
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    # Version 3 of `datasets` refuses a `file_name` of the type large_string.
    types = [each.with_type(pa.string()) if each.type == pa.large_string() else each for each in arrow.schema]
    pq.write_table(arrow.cast(pa.schema(types)), buffer := io.BytesIO())
    return buffer.getvalue()


def _header(takes: pd.DataFrame, sums: Mapping[str, str]) -> bytes:
    """Return the README's header, which tells Hugging Face where each panel is.

    `datasets` keys its cache on this header and not on the files, so the header holds their digest.
    """
    panels = takes.drop_duplicates("panel")
    titles = portable(re.sub(r"\W|(?<=^all)$", "_", name or "train") for name in panels.panel)
    splits = [
        {"split": title, "path": [name_in(folder, pattern) for pattern in (_METADATA, "audio/*")]}
        for title, folder in zip(titles, panels.folder, strict=True)
    ]
    contents = hashlib.sha256(json.dumps(sums, sort_keys=True).encode()).hexdigest()
    config = {"config_name": "default", "description": f"Contents {contents}", "data_files": splits}
    return f"---\nconfigs: {json.dumps([config])}\n---\n\n".encode()


def _datasheet(
    manifest: Manifest, audio: str, method: Mapping[str, object], left_out: Mapping[str, int]
) -> bytes:
    """Return the text of the README."""
    takes = manifest.takes
    panel = takes.panel.replace("", "all")
    sizes = takes.groupby(panel, sort=False).agg(
        speakers=("speaker", "nunique"), takes=("speaker", "size"), hours=("duration", "sum")
    )
    first = ~takes.speaker.duplicated()
    sections = {
        "Panels": [_markdown(sizes.assign(hours=(sizes.hours / 3600).round(3)))],
        "Speakers": _described(manifest.speaker_columns[first], panel[first]),
        "Takes": _described(
            pd.concat([manifest.take_columns, takes.flag.replace("", "none")], axis=1), panel
        ),
        "How the panels were made": [_list(method)],
        "What was left out": [_list(left_out) or "Nothing."],
    }
    parts = [
        "# Datasheet",
        f"{takes.duration.sum() / 3600:,.2f} hours in {len(takes):,} takes by {first.sum():,} speakers.\n"
        f"The audio is {audio}. Paths in a manifest start from its own folder.\n"
        "To check the files, run `sha256sum --check SHA256SUMS`.\n"
        f"Written by voicespace {__version__}.",
    ]
    for heading, paragraphs in sections.items():
        if own := list(paragraphs):
            parts += [f"## {heading}", *own]
    return ("\n\n".join(parts) + "\n").encode()


def _described(columns: pd.DataFrame, panel: pd.Series) -> Iterator[str]:
    """Each column by panel: the count of each value, or the range of a number."""
    for name, values in columns.items():
        if values.nunique() <= _MOST_VALUES:
            known = values.astype("str").where(values.notna() & (values != ""), "unknown")
            yield _markdown(pd.crosstab(known, panel).rename_axis(str(name)))
        elif values.dtype.kind in "iuf":
            yield _markdown(
                values.groupby(panel).agg(["min", "median", "max"]).T.round(2).rename_axis(str(name))
            )
        else:
            yield f"{_text(name)} has {values.nunique():,} different values."


def _markdown(table: pd.DataFrame) -> str:
    rows: list[Iterable[object]] = [
        [table.index.name, *table.columns],
        ["---"] * (table.shape[1] + 1),
        *table.itertuples(),
    ]
    return "\n".join(f"| {' | '.join(map(_text, row))} |" for row in rows)


def _list(items: Mapping[str, object]) -> str:
    return "\n".join(f"- {_text(name)}: {_text(value)}" for name, value in items.items())


def _text(value: object) -> str:
    """On one line, and with no sign that Markdown or HTML would act on."""
    text = some(value) if isinstance(value, list) else str(value)
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", printable(" ".join(text.split())))
