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
from voicestore.files import PathLike, locate, stamps
from voicestore.inputs.audio import Raw
from voicestore.inputs.corpus import LAYOUTS
from voicestore.store.decisions import FILING, MERGE, RESET
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

LOWEST_RATE = 4000

_DEFAULT_MAX_LOSS = 0.1
_GLOBS = ("ignore", "cut")
# The result that each option produces. Once that result is forgotten, so is the option.
_RESULT_OF = {"speakers": "speakers", "labels": "labels", "align": "labels"}


def _parse_corpora(value: object) -> list[object]:
    """Return the corpus argument as a flat list of validated paths and DataFrames."""
    several = value if isinstance(value, list | tuple) and value else [value]
    as_paths: Any = TypeAdapter(Locations, config={"arbitrary_types_allowed": True}).validate_python
    return [each for one in several for each in ([one] if isinstance(one, pd.DataFrame) else as_paths(one))]


Corpora = Annotated[
    PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame], PlainValidator(_parse_corpora)
]
_Table = Location | None
_Channel = Annotated[int, Field(ge=0)]
_Rate = Annotated[int, Field(ge=LOWEST_RATE, le=96000)]
_Share = Annotated[float, Field(ge=0, le=1)]


class IngestOptions(Options):
    """The options of `ingest`."""

    corpus: Corpora = option(
        (),
        "A folder or a listing, or in Python a DataFrame. Several are combined.",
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
    layout: str | None = option(None, "The corpus's layout. Default: detected.", "NAME", choices=LAYOUTS)
    pattern: str | None = option(None, "The fields in each path, as in '{speaker}_{prompt}_*'.", "PATTERN")
    ignore: Names = option((), "Leave out the files and folders that match.", "GLOB...")
    cut: Names = option((), "Cut the long recordings that match into a take for each prompt.", "GLOB...")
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
        None, "The channel to read, from 0. Default: the listing's, or the one with speech.", "K"
    )
    sample_rate: _Rate | None = option(
        None, "The analysis rate. Default: the highest, up to 16000, that 95% of files reach.", "HZ"
    )
    raw_encoding: str | None = option(None, "The encoding of audio files with no header.", "alaw|ulaw|pcm16")
    raw_rate: Count | None = option(None, "The sample rate of audio files with no header.", "HZ")
    encoding: str | None = option(
        None, "The encoding of text files. Default: UTF-8, UTF-16 or cp1252.", "NAME"
    )
    strict: bool = option(False, "Fail if any file has to be left out.", keyed=False)
    max_loss: _Share | None = option(
        None,
        f"Fail if more than this fraction of the files is unusable. Default: {_DEFAULT_MAX_LOSS}.",
        "SHARE",
    )

    @property
    def allowed_loss(self) -> float:
        """The largest fraction of the recordings that may be unusable.

        It is 0 with --strict, and otherwise --max-loss, or `_DEFAULT_MAX_LOSS` if that is not given.
        """
        if self.strict:
            return 0.0
        return _DEFAULT_MAX_LOSS if self.max_loss is None else self.max_loss

    @property
    def raw(self) -> Raw | None:
        """The encoding and rate of headerless audio files, or None if neither is given."""
        return (
            Raw(self.raw_encoding or "", self.raw_rate or 0) if self.raw_encoding or self.raw_rate else None
        )

    def check(self) -> None:
        """Raise `InputError` if a path is missing, or if --align or the raw format is invalid.

        Both a corpus and a workspace must be given, but one path is enough for a preview. Whether the paths
        exist is not checked. --align must name English.
        """
        given = [bool(self.corpus), self.workspace is not None]
        if not (any(given) if self.preview else all(given)):
            raise InputError("`ingest` needs a corpus, and then a workspace.")
        if self.align and not closest_language(self.align, ["en"]):
            raise InputError(
                f"--align {self.align}: only en is built in. For others, label one take of each prompt."
            )
        _ = self.raw

    def results(self) -> list[str]:
        """Return the names of the results that this run stores. A preview stores none."""
        return [] if self.preview else ["features"]


def fill_from_last_run(options: IngestOptions, workspace: Workspace, earlier: Watched) -> IngestOptions:
    """Return the options, with each one that is not given taken from the last `ingest`.

    The globs of --ignore and --cut accumulate across runs. An empty glob clears the earlier globs.

    Giving --layout or --pattern replaces both. An option is not inherited once its result is forgotten, nor
    is --corrections after a reset. A warning lists the inherited options. `InputError` is raised if an
    inherited path no longer exists, except that a missing corrections table is skipped.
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
    for name in _GLOBS:
        if "" in (globs := getattr(options, name)):
            kept: Any = list(filter(None, globs))
            options = replace(options, **{name: kept})
            last = last | {name: ()}
    inherited: dict[str, Any] = {}
    words: list[str] = []
    value: Any
    for field in _remembered_options():
        name = field.name
        given = getattr(options, field.name)
        if name in _GLOBS:
            value = [glob for glob in last.get(name, ()) if glob not in given] or None
        else:
            value = last.get(name) if given is None else None
        if value in (None, "") or (name in _RESULT_OF and _RESULT_OF[name] not in workspace.names()):
            continue
        if _is_path(field) and not (locate(value).exists() or stamps([value])[0]):
            # The table is no longer needed, because its answers are in the decision log.
            if name == "corrections":
                continue
            raise InputError(
                f"{value} was given as {field.label} before, and is no longer there. Give its new path, or "
                "forget all earlier options with --reset."
            )
        inherited[name] = [*value, *given] if name in _GLOBS else value
        words += [field.label, *map(str, listed(value))]
    if words:
        log.warning(
            "As before: %s. --reset forgets earlier options, merges, moves and drops.", shlex.join(words)
        )
    return replace(options, **inherited)


def options_to_store(options: IngestOptions) -> Watched:
    """Return the options that the workspace stores for the next `ingest`.

    Paths are kept apart from other settings, so that they stay valid when the project moves.

    Paths that were given go in `places`, and all other values in `settings`. The corpus, the workspace,
    --preview, --reset and --strict are not included.
    """
    values = {field: getattr(options, field.name) for field in _remembered_options()}
    return Watched(
        places={o.name: [str(locate(value))] for o, value in values.items() if _is_path(o) and value},
        settings={o.name: value for o, value in values.items() if not _is_path(o)},
    )


def _remembered_options() -> list[Option]:
    """Return the declarations of the options that carry over from one `ingest` to the next.

    These are all options but the positional arguments, --preview, --reset and --strict.
    """
    return [o for o in declared(IngestOptions) if o.flag and o.flag.keyed and not o.flag.positional]


def _is_path(field: Option) -> bool:
    """Return whether an option's value is a path."""
    return bool(field.flag and field.flag.path)
