"""The prompt table: what each prompt says."""

from collections.abc import Sequence

from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import Ids
from voicestore.inputs.corpus.manifest import PROMPT, TEXT
from voicestore.inputs.tables import read_table


def read_prompts(path: UPath, prompts: Sequence[str], encoding: str | None) -> dict[str, str]:
    """The texts of the corpus's prompts, from a table with the columns `prompt` and `text`."""
    table = read_table(path, encoding, expect=(*PROMPT, *TEXT))
    find = Ids(prompts)
    texts: dict[str, str] = {}
    names = table.require((*PROMPT, "id", "name", "utterance"))
    for line, name, text in zip(table.lines, names, table.require(TEXT), strict=True):
        for prompt in find.candidates(name):
            if texts.setdefault(prompt, text) != text:
                raise InputError(f"{path}, line {line}: prompt {prompt} already has another text. Keep one.")
    if not texts:
        raise InputError(
            f"{path}: its prompts ({some(names, 3)}) are not the corpus's ({some(prompts, 3)}). "
            "Ids are text: 007 is not 7."
        )
    return texts
