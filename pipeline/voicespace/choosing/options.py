"""The options of `select`, and those that it shares with `split`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError

from voicespace.choosing import attributes
from voicespace.choosing.inputs import PoolInputs, gather, own_matrices
from voicespace.choosing.panels import seconds_in
from voicespace.engine.options import (
    Count,
    Counts,
    Force,
    Location,
    Names,
    Options,
    Seed,
    listed,
    option,
    whole_numbers,
)
from voicespace.selection.goals import GOALS
from voicestore.errors import InputError
from voicestore.files import PathLike

DEFAULT_SIZE = 200
MAX_RANDOM_LISTS = 10_000_000
METHODS = tuple(dict.fromkeys(method for goal in GOALS.values() for method in goal.methods))

Conditions = Annotated[Sequence[str] | Mapping[str, object], BeforeValidator(attributes.conditions)]
Matrix = PathLike | np.ndarray | pd.DataFrame | xr.DataArray
Embeddings = PathLike | pd.DataFrame | xr.DataArray | Mapping[str, np.ndarray | Sequence[float]]
# A column's name, or a number for each speaker.
Amounts = str | Sequence[float] | np.ndarray | pd.Series | Mapping[str, float]

# For a value that is checked as it is read, where the message can name the speaker or the line at fault.
_CHECKED_LATER = PlainValidator(lambda value: value)


class ChoosingOptions(Options):
    """The options that `select` and `split` share."""

    source: Annotated[Matrix | Mapping[str, Matrix] | xr.Dataset | None, _CHECKED_LATER] = option(
        None,
        "The study's folder. In Python also a square array, DataFrame or DataArray, "
        "a dict of them, or what `distances` returned: then nothing is stored.",
        "WORKSPACE",
        positional=True,
        path=True,
    )
    _: KW_ONLY
    name: Annotated[str, AfterValidator(attributes.plain_name)] | None = option(
        None, "Store the result under this name, beside others.", "NAME"
    )
    metrics: Names = option(
        (),
        "Use these metrics, with equal weights. Default: every current metric, weighted by reliability.",
        "M...",
        name="--metric",
    )
    match: Annotated[str | Sequence[str] | Mapping[str, Sequence[float] | None] | None, _CHECKED_LATER] = (
        option(
            None,
            "Keep the proportions of these columns of the speakers or takes. Age=30,45,60 sets bands.",
            "COLUMN...",
            parse=attributes.match,
        )
    )
    quotas: Mapping[str, Mapping[Any, Any]] | None = option(
        None,
        "Limit a group's count: Sex=Female:90-110 or Age=60..:20-. For one panel: test:Sex=Female:5-.",
        "COLUMN=VALUE:LEAST-MOST...",
        name="--quota",
        parse=attributes.quotas,
    )
    exclude: Names = option(
        (),
        "Leave these people out, under any of their ids: ids, a file of ids, or COLUMN=VALUE.",
        "SPEAKER...",
    )
    embeddings: Annotated[
        Embeddings | Sequence[PathLike] | Mapping[str, Embeddings] | None, _CHECKED_LATER
    ] = option(
        None,
        "Speaker embeddings, as a further metric.",
        "[NAME=]FILE...",
        parse=attributes.by_name,
        path=True,
    )
    matrices: Annotated[Matrix | Sequence[PathLike] | Mapping[str, Matrix] | None, _CHECKED_LATER] = option(
        None,
        "A ready matrix, as a further metric.",
        "[NAME=]FILE...",
        name="--matrix",
        parse=attributes.by_name,
        path=True,
    )
    speakers: Annotated[PathLike | pd.DataFrame | None, _CHECKED_LATER] = option(
        None, "Add this table's columns to the speaker table.", "TABLE", path=True
    )
    output: Location | None = option(
        None, "Write a row for every speaker to this table.", "TABLE", keyed=False
    )
    force: Force = False
    seed: Seed = 0

    def gather_inputs(self) -> PoolInputs:
        """Read the metrics, speaker table and corpus that these options name."""
        return gather(self.source, self.metrics, own_matrices(self.embeddings, self.matrices), self.speakers)


def _size(value: object) -> object:
    """Validate `-n`, and return its counts, or its length of audio in a normal form such as `10h`."""
    if isinstance(value, str) and seconds_in(value):
        return value.replace(" ", "").casefold()
    try:
        return TypeAdapter(Counts).validate_python(value)
    except ValidationError:
        raise ValueError("Give one count above 0 or several, or one length such as 10h or 30min") from None


class SelectOptions(ChoosingOptions):
    """The options of `select`."""

    n: Annotated[int | Sequence[int] | str | None, PlainValidator(_size)] = option(
        None,
        "How many to choose, or how much audio, as in 10h or 30min. Several counts give a curve. "
        "Default: the kept selection's size, or the best within the budget; with --population and "
        f"--candidates, all the candidates; else {DEFAULT_SIZE}.",
        "N...",
        name="-n",
        parse=whole_numbers,
    )
    _: KW_ONLY
    goal: str | None = option(
        None,
        "cover is near everyone on average, mirror is distributed like the pool, and worst leaves nobody "
        "far away. "
        "Default: cover, or the kept selection's goal.",
        "GOAL",
        choices=GOALS,
    )
    include: Names = option(
        (), "These speakers must be selected: ids, a file of ids, or COLUMN=VALUE.", "SPEAKER..."
    )
    keep: Annotated[PathLike | Sequence[str] | xr.Dataset | None, _CHECKED_LATER] = option(
        None,
        "Start from an earlier selection, with its goal and rules, and replace the fewest speakers. "
        "Give its name, its table, or ids.",
        "LIST...",
    )
    reset: bool = option(False, "Forget the goal and rules of the kept selection.", keyed=False)
    afresh: bool = option(
        False, "Choose anew. By default, the earlier selection of this name is continued.", keyed=False
    )
    max_changes: Annotated[int, Field(ge=0)] | None = option(
        None, "Allow this many speakers of the kept selection to be replaced.", "K"
    )
    reserves: Annotated[int, Field(ge=1, le=100)] = option(
        3, "How many replacements to rank for each selected speaker.", "K"
    )
    cost: Annotated[Amounts | None, _CHECKED_LATER] = option(
        None, "The column that says what each speaker costs.", "COLUMN"
    )
    budget: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = option(
        None, "The most that the selected speakers may cost in total.", "X"
    )
    population: Conditions = option((), "Who is to be represented.", "COLUMN=VALUE...")
    candidates: Conditions = option((), "Who may be chosen.", "COLUMN=VALUE...")
    weight: Annotated[Amounts | None, _CHECKED_LATER] = option(
        None, "The column that says how much each speaker counts.", "COLUMN"
    )
    method: Names = option(
        (),
        "The search methods to try. Default: all that suit the goal; in a large pool, the first.",
        "M...",
        choices=METHODS,
    )
    random_lists: Annotated[Count, Field(le=MAX_RANDOM_LISTS)] | None = option(
        None,
        "Random selections to compare with. Default: 100,000, or fewer in a large pool or for mirror.",
        "K",
    )
    min_fom: Annotated[float, Field(ge=0, le=100)] = option(
        95.0, "The Figure of Merit to reach under every main metric.", "PERCENT"
    )

    @property
    def chosen_goal(self) -> str:
        """The goal that was given, or `cover`."""
        return self.goal or "cover"

    @property
    def length(self) -> str | None:
        """The size, if it was given as a length of audio."""
        return self.n if isinstance(self.n, str) else None

    def check(self) -> None:
        """Raise InputError if the options contradict each other, or if one needs another that is missing.

        A length excludes `--budget`, and `--afresh` excludes `--keep`. `--max-changes` needs `--keep`.
        `--budget` needs `--cost`, and `--method` must suit the goal, unless the cost or goal may yet come
        from the kept selection.
        """
        if self.length and self.budget is not None:
            raise InputError("A selection has a length of audio or a --budget, not both. Give -n a count.")
        if self.budget is not None and self.cost is None and (self.keep is None or self.reset):
            raise InputError("--budget needs --cost, the column that says what each speaker costs.")
        if self.afresh and self.keep is not None:
            raise InputError("--afresh and --keep contradict each other. Give one.")
        if self.max_changes is not None and self.keep is None:
            raise InputError("--max-changes needs --keep, the selection that may change.")
        goal = self.chosen_goal
        unfit = [name for name in self.method if name not in GOALS[goal].methods]
        if unfit and (self.goal or self.keep is None or self.reset):
            raise InputError(f"--method {unfit[0]} does not serve --goal {goal}. Leave --method out.")

    def results(self) -> list[str]:
        """Return the names of the results that the command stores, one for each size.

        With neither a size nor a name, this is just `selection`.
        """
        if self.n is None and not self.name:
            return ["selection"]
        return [self.stored_as(n) for n in listed(self.n)]

    def stored_as(self, n: int | str | None) -> str:
        """Return the name under which the selection of size n is stored, such as `selection/200`.

        A length of audio takes the place of n, and None gives `selection/budget`. With a `name` it is
        `selection/NAME`, or `selection/NAME-n` if there are several sizes.
        """
        if not self.name:
            return f"selection/{self.length or n or 'budget'}"
        return f"selection/{self.name}" + (f"-{n}" if len(listed(self.n)) > 1 else "")
