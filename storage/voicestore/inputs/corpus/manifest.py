"""A table with a row for each utterance, Common Voice's included."""

import posixpath
from collections import Counter

from upath import UPath

from voicestore.errors import InputError
from voicestore.inputs.corpus.utterances import Corpus, Utterance, resolver, span, stem
from voicestore.inputs.tables import Table, number, read_table

PATH = ("path", "audio_path", "audio_filepath", "file_path", "file", "filename", "audio", "wav")
SPEAKER = ("speaker", "speaker_id", "client_id", "spk", "spk_id")
PROMPT = ("prompt", "prompt_id")
TEXT = ("text", "sentence", "transcript", "transcription")

_NAMES = ("manifest.csv", "manifest.tsv", "manifest.xlsx", "validated.tsv")
_ATTRIBUTES = ("age", "gender", "sex", "accent", "accents", "variant")


def read(path: UPath, encoding: str | None) -> Corpus | None:
    """A manifest, or a folder that holds one under a usual name."""
    files = (file for file in [path, *(path / name for name in _NAMES)] if file.is_file())
    file = next((file for file in files if file.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx")), None)
    if file is None:
        return None
    table = read_table(file, encoding, expect=PATH)
    paths, speakers = table.require(PATH), _one_spelling(table.require(SPEAKER))
    if table.column(["client_id"]):
        # The first releases of Common Voice list their clips without an extension.
        paths = [name if posixpath.splitext(name)[1] or not name else f"{name}.mp3" for name in paths]
    prompts, texts, starts, ends, channels = (
        table.column(names) or [""] * len(paths)
        for names in (PROMPT, TEXT, ("start", "start_time"), ("end", "end_time"), ("channel",))
    )
    prompts = _one_spelling(prompts)
    resolve = resolver(paths, file.parent)
    corpus = Corpus("manifest", file.parent, attributes=_attributes(table, speakers))
    for k, line in enumerate(table.lines):
        where = f"{file}, line {line}"
        if not paths[k] or not speakers[k]:
            entry = Utterance(speakers[k], paths[k] or where, "")
            corpus.rejected.append(
                (entry, f"no {'speaker' if paths[k] else 'path'}: {file.name}, line {line}")
            )
            continue
        start, end = span(starts[k], ends[k], where)
        channel = _channel(channels[k], where)
        audio = resolve(paths[k])
        corpus.utterances.append(
            Utterance(speakers[k], audio, stem(audio), prompts[k], texts[k], channel, start, end)
        )
    return corpus


def _one_spelling(ids: list[str]) -> list[str]:
    """Ids that differ only in case were typed by hand, and are one id."""
    usual = {name.casefold(): name for name, _ in reversed(Counter(sorted(ids)).most_common())}
    return [usual[name.casefold()] for name in ids]


def _channel(cell: str, where: str) -> int | None:
    if not cell:
        return None
    value = number(cell)
    if value is None or value < 0 or not value.is_integer():
        raise InputError(f"{where}: {cell} is not a channel. Count channels from 0.")
    return int(value)


def _attributes(table: Table, speakers: list[str]) -> dict[str, dict[str, str]]:
    columns = {name: table.column([name]) for name in _ATTRIBUTES}
    return {
        name: {speaker: cell for speaker, cell in zip(speakers, cells, strict=True) if cell}
        for name, cells in columns.items()
        if cells and any(cells)
    }
