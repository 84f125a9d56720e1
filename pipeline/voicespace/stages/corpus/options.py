"""The options of `ingest`."""

from dataclasses import KW_ONLY
from typing import Annotated

from pydantic import Field

from voicespace.engine.options import Count, Flag, Location, Locations, Names, Options
from voicespace.stages.corpus.features import LOWEST_RATE
from voicestore.errors import InputError
from voicestore.inputs.audio import Raw

_Table = Location | None
_Channel = Annotated[int, Field(ge=0)]
_Rate = Annotated[int, Field(ge=LOWEST_RATE, le=96000)]


class IngestOptions(Options):
    corpus: Annotated[
        Locations,
        Flag("A folder or a listing. Several make one pool.", "CORPUS...", positional=True, path=True),
    ] = ()
    workspace: Annotated[
        Location | None,
        Flag(
            "A new or empty folder, or a workspace. A preview needs none.",
            "WORKSPACE",
            positional=True,
            path=True,
        ),
    ] = None
    _: KW_ONLY
    preview: Annotated[bool, Flag("Show how the corpus would be read, and compute nothing.")] = False
    pattern: Annotated[
        str | None, Flag("How paths name things, as in '{speaker}_{prompt}_*'.", "PATTERN")
    ] = None
    ignore: Annotated[Names, Flag("Leave out the files and folders that match.", "GLOB...")] = ()
    speakers: Annotated[
        _Table, Flag("A row for each speaker. Default: the corpus's own.", "TABLE", path=True)
    ] = None
    prompts: Annotated[
        _Table, Flag("Columns `prompt` and `text`. Default: the corpus's own.", "TABLE", path=True)
    ] = None
    corrections: Annotated[
        _Table, Flag("Merges, moves and drops, as `audit` writes them.", "TABLE", path=True)
    ] = None
    labels: Annotated[_Table, Flag("Label files. Default: those beside the audio.", "DIR", path=True)] = None
    align: Annotated[str | None, Flag("Align the English takes that have a text and no labels.", "en")] = None
    channel: Annotated[
        _Channel | None, Flag("Counted from 0. Default: the listing's, or the one with speech.", "K")
    ] = None
    sample_rate: Annotated[
        _Rate | None, Flag("Default: the highest, up to 16000, that 95% of files reach.", "HZ")
    ] = None
    raw_encoding: Annotated[str | None, Flag("For files with no header.", "alaw|ulaw|pcm16")] = None
    raw_rate: Annotated[Count | None, Flag("The rate of those files.", "HZ")] = None
    encoding: Annotated[str | None, Flag("Of text files. Default: UTF-8, UTF-16 or cp1252.", "NAME")] = None
    strict: Annotated[bool, Flag("Fail if any file has to be left out.")] = False
    max_loss: Annotated[float, Field(ge=0, le=1), Flag("Fail if more than this share has.", "SHARE")] = 0.1
    seed: Annotated[int, Flag("No effect: features do not depend on chance.", "N", keyed=False)] = 0

    @property
    def raw(self) -> Raw | None:
        return (
            Raw(self.raw_encoding or "", self.raw_rate or 0) if self.raw_encoding or self.raw_rate else None
        )

    def check(self) -> None:
        given = [bool(self.corpus), self.workspace is not None]
        if not (any(given) if self.preview else all(given)):
            raise InputError("`ingest` needs a corpus, and then a workspace.")
        if self.align not in (None, "en"):
            raise InputError(
                f"--align {self.align}: only en is built in. For others, label one take of each prompt."
            )
        _ = self.raw

    def results(self) -> list[str]:
        return [] if self.preview else ["features"]
