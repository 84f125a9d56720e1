"""The options that `select` and `split` share."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated, Any

from pydantic import AfterValidator

from voicespace.engine.options import Flag, Force, Location, Names, Options, Seed, is_path
from voicespace.stages.choosing import flags
from voicespace.stages.choosing.evidence import Evidence, in_memory, in_workspace
from voicespace.stages.choosing.own_matrices import own_matrices


class ChoosingOptions(Options):
    source: Annotated[
        Any,
        Flag(
            "The study's folder. In Python also a square array, DataFrame or DataArray, "
            "a dict of them, or what `distances` returned: then nothing is stored.",
            "WORKSPACE",
            positional=True,
            path=True,
        ),
    ] = None
    _: KW_ONLY
    name: Annotated[
        Annotated[str, AfterValidator(flags.plain_name)] | None,
        Flag("Store the result under this name, beside others.", "NAME"),
    ] = None
    metrics: Annotated[
        Names,
        Flag(
            "Use these, and count them alike. Default: every current matrix, as far as it is reliable.",
            "M...",
            name="--metric",
        ),
    ] = ()
    match: Annotated[
        Any, Flag("Keep these columns' proportions. Age=30,45,60 sets bands.", "COLUMN...", parse=flags.match)
    ] = None
    quotas: Annotated[
        Mapping[str, Mapping[Any, Any]] | None,
        Flag(
            "As in Sex=Female:90-110 or Age=60..:20-. In a split, test:Sex=Female:5- binds one panel only.",
            "COLUMN=VALUE:LEAST-MOST...",
            name="--quota",
            parse=flags.quotas,
        ),
    ] = None
    exclude: Annotated[
        Names, Flag("Leave these out: ids, a file of ids, or COLUMN=VALUE.", "SPEAKER...")
    ] = ()
    embeddings: Annotated[
        Any,
        Flag("Speaker embeddings, as a further metric.", "[NAME=]FILE...", parse=flags.by_name, path=True),
    ] = None
    matrices: Annotated[
        Any,
        Flag(
            "A ready matrix, as a further metric.",
            "[NAME=]FILE...",
            name="--matrix",
            parse=flags.by_name,
            path=True,
        ),
    ] = None
    speakers: Annotated[Any, Flag("A speaker table, in place of the one ingested.", "TABLE", path=True)] = (
        None
    )
    output: Annotated[
        Location | None, Flag("Write a row for every speaker to this table.", "TABLE", path=True, keyed=False)
    ] = None
    force: Force = False
    seed: Seed = 0

    def evidence(self) -> Evidence:
        gather = in_workspace if is_path(self.source) else in_memory
        return gather(self.source, self.metrics, own_matrices(self.embeddings, self.matrices), self.speakers)
