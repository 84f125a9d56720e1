"""Check a split for leaks between its panels, and measure how far each panel is from the whole corpus."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from voicespace.acoustics.arrays import Arrays, Integers, stream
from voicespace.commands.audit.findings import NamedTakes
from voicespace.data.copies import find_ties
from voicespace.data.corpus import Corpus
from voicespace.data.crowds import find_suspect_ids
from voicespace.data.panels import classes, readings, take_panels, wordings
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import known
from voicespace.identity.leaks import SplitUnits
from voicestore.errors import InputError, some
from voicestore.ids import Ids, one_spelling
from voicestore.inputs.corpus.listing import SUBSET
from voicestore.store import schema
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result, digest
from voicestore.store.workspace import Workspace

# The column that stands for the workspace's own split, as in `vs.takes`.
OWN_SPLIT = "panel"

_MOST_PANELS = 100
_MOST_CLASSES = 50
# The number of tasks that draw random splits.
_TASKS = 4
# Enough random splits are drawn to assign this many units in total, within the bounds below.
_UNITS_DEALT = 2e7
_FEWEST_DRAWS = 100
_MOST_DRAWS = 1000


@dataclass(frozen=True)
class GivenSplit:
    """A split to check.

    Attributes:
        takes: `Corpus.takes`, with each take's `panel`, which is "" for a take in no panel.
        labels: The user's other columns of the takes.
        attributes: The speaker table's other columns, with a row for each take.
        texts_apart: Whether a text in several panels is listed as a leak. For the workspace's own split, it
            is only if the split divided the prompts.
        speakers_apart: Whether a person in several panels is a leak. It is not in the workspace's own split
            by take, or if there is only one speaker.
        inputs: The results that the split was read from.
    """

    column: str
    takes: pd.DataFrame
    labels: pd.DataFrame
    attributes: pd.DataFrame
    texts_apart: bool
    speakers_apart: bool
    inputs: Mapping[str, Result | None]

    @classmethod
    def find(cls, workspace: Workspace, corpus: Corpus, column: str | None) -> "GivenSplit | None":
        """Return the split that a column defines, or None if there is no split to check.

        By default the column is the one checked last, or else `subset` if the corpus has it.

        The column may be one of the takes' or of the speaker table, or `panel` for the workspace's own split.
        "none" gives None, unless a column has that name. A split needs 2 to `_MOST_PANELS` panels. An
        unsuitable `subset` gives None, not an error, if no column was requested or checked before.

        Raises:
            InputError: The requested column does not exist, or has too few or too many values.
        """
        last = workspace.state("leaks").result
        is_asked = column is not None or last is not None
        usual = last.attrs["options"]["column"] if last else SUBSET
        features = corpus.features
        labels = corpus.own_columns
        table = corpus.speaker_table
        described = [] if table is None else table.attrs["speaker_columns"]
        name = workspace.latest("split")
        columns = list(dict.fromkeys([*labels, *described]))
        # A split that is out of date only by a new audit still says where each take is.
        own = workspace.state(name).result
        own = own if own and own.attrs["inputs"].get("features") == features.key else None
        find = Ids([*columns, *[OWN_SPLIT] * bool(own)])
        if column is None and (column := find(usual)) is None:
            if not last:
                return None
            cause = f"the corpus no longer has that column (it has {some(columns, 12) or 'none'})"
            if usual == OWN_SPLIT:
                cause = "the workspace has no split of the present corpus (`voicespace split` makes one)"
            raise InputError(
                f"The last audit checked the split by {usual}, but {cause}. "
                "Name another column with --split COLUMN, or stop checking with --split none."
            )
        if column == "none" and not find(column):
            return None
        if column == OWN_SPLIT and not find(column):
            workspace.require(name)
        (chosen,) = [find(column)] if find(column) else known("--split", [column], columns)
        assert chosen

        takes = corpus.takes
        attributes = pd.DataFrame(index=takes.index)
        if table is not None:
            attributes = attributes.assign(**{n: takes.speaker.map(table[n].to_series()) for n in described})
        inputs = {"features": features} | {n: workspace.find(n) for n in ("columns", "speakers")}
        if chosen in columns:
            panel = _panel_names((labels if chosen in labels else attributes)[chosen])
            apart = True
            by_take = takes.speaker.nunique() == 1
        else:
            assert own
            panel = take_panels(takes, own.open())
            by_take = own.attrs["options"].get("by") == "take"
            apart = by_take or own.has("prompt_panel")
            inputs[name] = own
        if not 2 <= len(panels := sorted(set(panel.unique()) - {""})) <= _MOST_PANELS:
            if not is_asked:
                return None
            raise InputError(
                f"--split {chosen}: a split needs 2 to {_MOST_PANELS} panels, and this column has "
                f"{len(panels)} values ({some(panels, 3) or 'all blank'}). Name another, or --split none."
            )
        labels = labels.drop(columns=[chosen, *attributes], errors="ignore")
        attributes = attributes.drop(columns=chosen, errors="ignore")
        return cls(chosen, takes.assign(panel=panel), labels, attributes, apart, not by_take, inputs)

    def check_leaks(
        self,
        workspace: Workspace,
        audit: Result,
        named: NamedTakes,
        seed: int,
        confirmed: Collection[str] = (),
    ) -> Result:
        """Check the split, and return the stored `leaks` result.

        It is separate from the audit's result, so that checking a split makes nothing out of date.
        `confirmed` has the ids that the user has confirmed to be people.
        """
        columns = pd.util.hash_pandas_object(self.attributes.assign(panel=self.takes.panel)).sum()
        key = {"column": self.column, "values": int(columns), "confirmed": digest(sorted(confirmed))}
        recipe = Recipe("leaks", 4, key, {**self.inputs, "audit": audit}, seed)
        return build(workspace, recipe, partial(_compute_leaks, self, audit, named, confirmed))


def _panel_names(cells: "pd.Series[str | float]") -> "pd.Series[str]":
    """Return panel names as text, each in one spelling: `Test` becomes `test`, and 1.0 becomes `1`."""
    return pd.Series(one_spelling(cells.astype("str").fillna("").tolist()), cells.index, "str")


def _compute_leaks(
    split: GivenSplit, audit: Result, named: NamedTakes, confirmed: Collection[str], job: Job
) -> xr.Dataset:
    """Compute the `leaks` dataset: what the panels share, and their imbalance against random splits.

    A leak is a speaker, twin or copy in several panels, or a text if `split.texts_apart`. If most of the ids
    do not seem to be people, the suspect ids are listed first, unless `confirmed`. Takes in no panel are
    ignored.
    """
    tied = find_ties(job.workspace)
    person = {speaker: " = ".join(ids) for ids in tied.people for speaker in ids}
    takes = split.takes.assign(
        twin=split.takes.speaker.map(person),
        copy=tied.original,
        text=readings(split.takes).replace("", None),
        words=wordings(split.takes),
    )
    takes = takes[takes.panel != ""]
    takes["number"], panels = pd.factorize(takes.panel, sort=True)

    shared = {
        kind: takes.groupby(kind).number.transform("nunique") > 1
        for kind in ("speaker", "twin", "copy", "text")
    }
    # If only one of a person's ids is in any panel, the leak is a shared speaker and not a twin.
    shared["twin"] &= takes.groupby("twin").speaker.transform("nunique") > 1
    people = ["speaker", "twin"] * split.speakers_apart
    listed = [*people, "copy", *["text"] * split.texts_apart]
    leaks = pd.concat([_list_shared(kind, takes[shared[kind]], named) for kind in listed])
    suspects = find_suspect_ids(Corpus.open(job.workspace), confirmed)
    is_crowded = suspects.is_most and split.speakers_apart
    if is_crowded:
        crowded = takes[takes.speaker.isin(suspects.ids)]
        leaks = pd.concat([_list_shared("crowd", crowded.assign(crowd=crowded.speaker), named), leaks])
    shared["any"] = pd.concat([shared[kind] for kind in (*people, "copy")], axis=1).any(axis=1)

    # Prompts are labels where they recur, as the words of a keyword corpus do.
    labels = split.labels.assign(prompt=split.takes.prompt) if shared["text"].mean() > 0.5 else split.labels
    aspects, units = _describe_units(takes, split.attributes.loc[takes.index], labels.loc[takes.index], audit)
    draws = math.ceil(np.clip(_UNITS_DEALT / len(units["panel"]), _FEWEST_DRAWS, _MOST_DRAWS) / _TASKS)
    (part := job.part("units")).save(units)
    calls = [
        partial(_measure_skews, part, audit, draws, stream(job.recipe.seed, "skews", k))
        for k in range(_TASKS)
    ]
    found = [each.load() for each in job.parts("drawing random splits", calls)]
    skew = found[0]["given"]
    by_chance = np.concatenate([each["random"] for each in found])
    return schema.from_tables(
        "leaks",
        {"leak": leaks},
        split_column=split.column,
        not_people=suspects.message if is_crowded else "",
        panel_name=panels,
        panel_speakers=takes.groupby("number").speaker.nunique(),
        panel_takes=np.bincount(takes.number),
        overlap=list(shared),
        touched=[each.groupby(takes.number).mean() for each in shared.values()],
        aspect=aspects,
        skew=skew,
        random_skew=by_chance.mean(axis=0),
        skew_chance=np.mean(by_chance >= skew - 1e-6, axis=0),
    )


def _list_shared(kind: str, takes: pd.DataFrame, named: NamedTakes) -> pd.DataFrame:
    """Return a row for each speaker, twin, copy or text (`kind`) of these takes, most takes first.

    A row has the `item`, the `panels` that it is in, and its number of `takes`.

    The item is an id, a text's words, or a copy's takes joined by " = ". `kind` may also be "crowd". Rows are
    not filtered: the caller passes only the takes to list.
    """
    by_item = takes.groupby(kind)
    items = by_item.words.first() if kind == "text" else by_item.size().index.to_series()
    if kind == "copy":
        labels = pd.Series(named.labels(takes.index), takes.index, "str")
        items = labels.groupby(takes["copy"]).agg(" = ".join)
    sides = takes.drop_duplicates([kind, "number"]).sort_values("number").groupby(kind).panel.agg(", ".join)
    table = pd.DataFrame({"kind": kind, "item": items, "panels": sides, "takes": by_item.size()})
    return table.sort_values("takes", ascending=False, kind="stable")


def _describe_units(
    takes: pd.DataFrame, attributes: pd.DataFrame, labels: pd.DataFrame, audit: Result
) -> tuple[list[str], Arrays]:
    """Return the names of the aspects to test for imbalance, and the arrays that describe the units.

    A unit is what a random split assigns: a speaker's takes in one panel, or a single take if the split
    divides most speakers. A speaker attribute counts once for each unit, and a label once for each take.

    The aspects are "voices", and then each column that has 2 to `_MOST_CLASSES` classes and at least twice as
    many values. The arrays are each unit's `panel`, its `speaker` (from 1, or 0 for no voice vector), and a
    `tally-K` of units and classes for each further aspect.
    """
    unit: Integers = takes.groupby(["speaker", "number"]).ngroup().to_numpy()
    # A split that divides most speakers was made take by take, so the random splits must be too.
    if unit.max() + 1 > 1.5 * takes.speaker.nunique():
        unit = np.arange(len(takes))
    first = np.unique(unit, return_index=True)[1]

    def columns() -> Iterator[tuple[str, Integers, pd.Series]]:
        """Yield each attribute and label as its name, the unit of each value, and the values."""
        yield from ((str(name), unit[first], cells.iloc[first]) for name, cells in attributes.items())
        yield from ((str(name), unit, cells) for name, cells in labels.items())

    names = ["voices"]
    tallies = {}
    for name, rows, cells in columns():
        code, values = classes(cells)
        if 2 <= len(values) <= min(_MOST_CLASSES, len(code) // 2):
            tallies[f"tally-{len(names)}"] = np.array([rows, code])[:, code >= 0]
            names.append(name + "_" * (name in names))
    speaker = pd.Index(audit.read("voice_speaker")).get_indexer(pd.Index(takes.speaker.iloc[first]))
    return names, {"panel": takes.number.to_numpy()[first], "speaker": speaker + 1, **tallies}


def _measure_skews(part: Checkpoint, audit: Result, draws: int, rng: np.random.Generator) -> Arrays:
    """Return each panel's distance from the corpus, in the `given` split and in `draws` `random` splits.

    `part` holds the arrays that `_describe_units` returns.
    """
    panel, speaker, *cells = part.load().values()
    tallies = [
        sparse.csr_array((np.ones(len(rows), np.float32), (rows, code)), (len(panel), code.max() + 1))
        for rows, code in cells
    ]
    # The first row is for the speakers who have no voice vector.
    units = SplitUnits(panel, speaker, np.pad(audit.read("voice_vector"), ((1, 0), (0, 0))), tallies)
    return {"given": units.distances(panel), "random": units.random_distances(draws, rng)}
