"""Common Voice: a folder for each language, with its clips and several tables that overlap."""

from collections import defaultdict

from voicestore.files import locate
from voicestore.inputs.corpus import manifest
from voicestore.inputs.corpus.source import Source, folder_of, name_of, named
from voicestore.inputs.corpus.utterances import Corpus
from voicestore.inputs.tables import Table, read_table

# The first of these to list anything is used. A delta release may have nothing validated yet.
_CHOICES = (r"validated\.tsv", r"ss-corpus-.*\.tsv", r"(train|dev|test)\.tsv", r"other\.tsv")


def read(source: Source, files: list[str]) -> list[Corpus]:
    folders = defaultdict(list)
    for file in named(files, "|".join(_CHOICES)):
        folders[folder_of(file)].append(file)
    corpora = []
    for own in folders.values():
        for choice in _CHOICES:
            if tables := [table for file in named(own, choice) if (table := _table(source, file))]:
                # In Spontaneous Speech a prompt is a question to answer, and no text to read.
                corpora += [manifest.from_table(source, table, "Common Voice", prompt=()) for table in tables]
                break
    return corpora


def _table(source: Source, file: str) -> Table | None:
    if "client_id" not in source.text(file).partition("\n")[0].lower() and name_of(file) != "validated.tsv":
        return None
    table = read_table(locate(file), source.encoding, expect=manifest.PATH, may_be_empty=True)
    return table if table.rows else None
