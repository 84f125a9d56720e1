"""The options of `ingest`, and how a workspace remembers them."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any

import pandas as pd
from pydantic import Field, PlainValidator, TypeAdapter

from voicespace.data.corpus import Language, closest_language
from voicespace.engine.options import (
    Count,
    Location,
    Locations,
    Names,
    Option,
    Options,
    declared,
    listed,
    option,
)
from voicestore.errors import DamagedResult, InputError
from voicestore.files import PathLike, locate
from voicestore.inputs.audio import Raw
from voicestore.inputs.corpus import LAYOUTS
from voicestore.store.decisions import FILING, MERGE, RESET
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

LOWEST_RATE = 4000

_USUAL_LOSS = 0.1
# Forgetting the result ends the option too.
_RESULT_OF = {"speakers": "speakers", "labels": "labels", "align": "labels"}


def _corpora(value: object) -> list[object]:
    several = value if isinstance(value, list | tuple) and value else [value]
    as_paths: Any = TypeAdapter(Locations, config={"arbitrary_types_allowed": True}).validate_python
    return [each for one in several for each in ([one] if isinstance(one, pd.DataFrame) else as_paths(one))]


Corpora = Annotated[PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame], PlainValidator(_corpora)]
_Table = Location | None
_Channel = Annotated[int, Field(ge=0)]
_Rate = Annotated[int, Field(ge=LOWEST_RATE, le=96000)]
_Share = Annotated[float, Field(ge=0, le=1)]


class IngestOptions(Options):
    corpus: Corpora = option(
        (),
        "A folder or a listing, or in Python a DataFrame. Several make one pool.",
        "CORPUS...",
        positional=True,
        path=True,
    )
    workspace: Location | None = option(
        None, "A new or empty folder, or a workspace. A preview needs none.", "WORKSPACE", positional=True
    )
    _: KW_ONLY
    preview: bool = option(False, "Show how the corpus would be read, and compute nothing.", keyed=False)
    reset: bool = option(False, "Forget the options and corrections given before.", keyed=False)
    layout: str | None = option(None, "The corpus's layout. Default: recognised.", "NAME", choices=LAYOUTS)
    pattern: str | None = option(None, "How paths name things, as in '{speaker}_{prompt}_*'.", "PATTERN")
    ignore: Names = option((), "Leave out the files and folders that match.", "GLOB...")
    speakers: _Table = option(None, "A row for each speaker. Default: the corpus's own.", "TABLE", path=True)
    prompts: _Table = option(
        None, "Columns `prompt` and `text`. Default: the corpus's own.", "TABLE", path=True
    )
    corrections: _Table = option(None, "A table of answers, to apply as `decide` does.", "TABLE", path=True)
    labels: _Table = option(None, "Label files. Default: those beside the audio.", "DIR", path=True)
    language: Language | None = option(
        None, "The language of takes whose listing names none, such as fr or French.", "L"
    )
    align: Language | None = option(None, "Align the English takes that have a text and no labels.", "en")
    channel: _Channel | None = option(
        None, "Counted from 0. Default: the listing's, or the one with speech.", "K"
    )
    sample_rate: _Rate | None = option(
        None, "Default: the highest, up to 16000, that 95% of files reach.", "HZ"
    )
    raw_encoding: str | None = option(None, "For files with no header.", "alaw|ulaw|pcm16")
    raw_rate: Count | None = option(None, "The rate of those files.", "HZ")
    encoding: str | None = option(None, "Of text files. Default: UTF-8, UTF-16 or cp1252.", "NAME")
    strict: bool = option(False, "Fail if any file has to be left out.", keyed=False)
    max_loss: _Share | None = option(
        None, f"Fail if more than this share has. Default: {_USUAL_LOSS}.", "SHARE"
    )

    @property
    def allowed_loss(self) -> float:
        return 0.0 if self.strict else _USUAL_LOSS if self.max_loss is None else self.max_loss

    @property
    def raw(self) -> Raw | None:
        return (
            Raw(self.raw_encoding or "", self.raw_rate or 0) if self.raw_encoding or self.raw_rate else None
        )

    def check(self) -> None:
        given = [bool(self.corpus), self.workspace is not None]
        if not (any(given) if self.preview else all(given)):
            raise InputError("`ingest` needs a corpus, and then a workspace.")
        if self.align and not closest_language(self.align, ["en"]):
            raise InputError(
                f"--align {self.align}: only en is built in. For others, label one take of each prompt."
            )
        _ = self.raw

    def results(self) -> list[str]:
        return [] if self.preview else ["features"]


def remembering(options: IngestOptions, workspace: Workspace, earlier: Watched) -> IngestOptions:
    """The options, with those of the last `ingest` where none is given.

    What is to be ignored adds up, until an empty glob starts it anew.
    """
    last = {name: paths[0] for name, paths in earlier.places.items() if paths} | dict(earlier.settings)
    # Earlier releases kept these in the results alone.
    for name in ("features", "labels"):
        with suppress(DamagedResult):
            if (result := workspace.pointed(name)) and "layout" not in earlier.settings:
                stored = result.attrs["options"]
                last |= {
                    field: stored[field] for field in ("channel", "sample_rate", "align") if field in stored
                }
                last |= dict(zip(("raw_encoding", "raw_rate"), stored.get("raw") or (), strict=False))
    rows = workspace.decisions.rows
    if rows.verdict[rows.question.isin([MERGE, FILING])][-1:].eq(RESET).any():
        last |= {"corrections": None}
    # These say the same thing in two ways, so either replaces both.
    if options.layout is not None or options.pattern is not None:
        last |= {"layout": None, "pattern": None}
    if "" in options.ignore:
        options, last = replace(options, ignore=list(filter(None, options.ignore))), last | {"ignore": ()}
    held: dict[str, Any] = {}
    words: list[str] = []
    value: Any
    for field in _remembered():
        name, given = field.name, getattr(options, field.name)
        if name == "ignore":
            value = [glob for glob in last.get(name, ()) if glob not in given] or None
        else:
            value = last.get(name) if given is None else None
        if value in (None, "") or (name in _RESULT_OF and _RESULT_OF[name] not in workspace.names()):
            continue
        if _is_path(field) and not locate(value).exists():
            # The workspace has its answers in the log.
            if name == "corrections":
                continue
            raise InputError(
                f"{value} was given as {field.label} before, and is no longer there. Give its new place, or "
                "forget all earlier options with --reset."
            )
        held[name] = [*value, *given] if name == "ignore" else value
        words += [field.label, *map(str, listed(value))]
    if words:
        log.warning("As before: %s. --reset forgets earlier options and corrections.", shlex.join(words))
    return replace(options, **held)


def to_remember(options: IngestOptions) -> Watched:
    """As places and settings, so that the paths follow a project that moves."""
    values = {field: getattr(options, field.name) for field in _remembered()}
    return Watched(
        places={o.name: [str(locate(value))] for o, value in values.items() if _is_path(o) and value},
        settings={o.name: value for o, value in values.items() if not _is_path(o)},
    )


def _remembered() -> list[Option]:
    return [o for o in declared(IngestOptions) if o.flag and o.flag.keyed and not o.flag.positional]


def _is_path(field: Option) -> bool:
    return bool(field.flag and field.flag.path)
