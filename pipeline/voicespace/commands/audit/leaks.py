"""Check a split: what is on both sides of it, and how far each panel is from the pool."""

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

_MOST_PANELS, _MOST_CLASSES = 100, 50
# Random splits are drawn in so many tasks: as many as deal out this many units in all, within these bounds.
_TASKS, _UNITS_DEALT, _FEWEST_DRAWS, _MOST_DRAWS = 4, 2e7, 100, 1000


@dataclass(frozen=True)
class GivenSplit:
    """A split to check.

    Attributes:
        takes: `Corpus.takes`, with each one's `panel`. That is empty for a take in none.
        labels: The user's other columns of the takes.
        attributes: The speaker table's other columns, with a row for each take.
        texts_apart: Whether a shared text is listed. Our own split says if it meant to keep them apart.
        inputs: The results that it was read from.
    """

    column: str
    takes: pd.DataFrame
    labels: pd.DataFrame
    attributes: pd.DataFrame
    texts_apart: bool
    inputs: Mapping[str, Result | None]

    @classmethod
    def find(cls, workspace: Workspace, corpus: Corpus, column: str | None) -> "GivenSplit | None":
        """The split under this column. By default: the one checked last, or else any `subset`."""
        last = workspace.state("leaks").result
        is_asked = column is not None or last is not None
        usual = last.attrs["options"]["column"] if last else SUBSET
        features, labels, table = corpus.features, corpus.own_columns, corpus.speaker_table
        described = [] if table is None else table.attrs["speaker_columns"]
        name, columns = workspace.latest("split"), list(dict.fromkeys([*labels, *described]))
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
            panel, apart = _names((labels if chosen in labels else attributes)[chosen]), True
        else:
            assert own
            panel, apart = take_panels(takes, own.open()), own.has("prompt_panel")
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
        return cls(chosen, takes.assign(panel=panel), labels, attributes, apart, inputs)

    def checked(
        self,
        workspace: Workspace,
        audit: Result,
        named: NamedTakes,
        seed: int,
        confirmed: Collection[str] = (),
    ) -> Result:
        """The `leaks` result. It stands apart from the audit, so that checking a split outdates nothing.

        `confirmed` has the ids that the user has confirmed to be people.
        """
        columns = pd.util.hash_pandas_object(self.attributes.assign(panel=self.takes.panel)).sum()
        key = {"column": self.column, "values": int(columns), "confirmed": digest(sorted(confirmed))}
        recipe = Recipe("leaks", 3, key, {**self.inputs, "audit": audit}, seed)
        return build(workspace, recipe, partial(_check, self, audit, named, confirmed))


def _names(cells: "pd.Series[str | float]") -> "pd.Series[str]":
    """Panels' names as text, each in one spelling: `Test` is `test`, and the fold 1.0 is 1."""
    return pd.Series(one_spelling(cells.astype("str").fillna("").tolist()), cells.index, "str")


def _check(
    split: GivenSplit, audit: Result, named: NamedTakes, confirmed: Collection[str], job: Job
) -> xr.Dataset:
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
    # Where only one of a person's ids is in a panel at all, that is a shared speaker and no more.
    shared["twin"] &= takes.groupby("twin").speaker.transform("nunique") > 1
    listed = [kind for kind in shared if kind != "text" or split.texts_apart]
    leaks = pd.concat([_listed(kind, takes[shared[kind]], named) for kind in listed])
    doubt = find_suspect_ids(Corpus.open(job.workspace), confirmed)
    if doubt.is_most:
        crowded = takes[takes.speaker.isin(doubt.ids)]
        leaks = pd.concat([_listed("crowd", crowded.assign(crowd=crowded.speaker), named), leaks])
    shared["any"] = shared["speaker"] | shared["twin"] | shared["copy"]

    # Prompts are labels where they recur, as the words of a keyword corpus do.
    labels = split.labels.assign(prompt=split.takes.prompt) if shared["text"].mean() > 0.5 else split.labels
    aspects, units = _units(takes, split.attributes.loc[takes.index], labels.loc[takes.index], audit)
    draws = math.ceil(np.clip(_UNITS_DEALT / len(units["panel"]), _FEWEST_DRAWS, _MOST_DRAWS) / _TASKS)
    (part := job.part("units")).save(units)
    calls = [partial(_skews, part, audit, draws, stream(job.recipe.seed, "skews", k)) for k in range(_TASKS)]
    found = [each.load() for each in job.parts("drawing random splits", calls)]
    skew, by_chance = found[0]["given"], np.concatenate([each["random"] for each in found])
    return schema.from_tables(
        "leaks",
        {"leak": leaks},
        split_column=split.column,
        not_people=doubt.message if doubt.is_most else "",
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


def _listed(kind: str, takes: pd.DataFrame, named: NamedTakes) -> pd.DataFrame:
    """A row for each thing of this kind that these takes share, with the most takes first."""
    by_item = takes.groupby(kind)
    items = by_item.words.first() if kind == "text" else by_item.size().index.to_series()
    if kind == "copy":
        labels = pd.Series(named.labels(takes.index), takes.index, "str")
        items = labels.groupby(takes["copy"]).agg(" = ".join)
    sides = takes.drop_duplicates([kind, "number"]).sort_values("number").groupby(kind).panel.agg(", ".join)
    table = pd.DataFrame({"kind": kind, "item": items, "panels": sides, "takes": by_item.size()})
    return table.sort_values("takes", ascending=False, kind="stable")


def _units(
    takes: pd.DataFrame, attributes: pd.DataFrame, labels: pd.DataFrame, audit: Result
) -> tuple[list[str], Arrays]:
    """The names of what is compared, and what `_skews` makes `SplitUnits` of.

    An attribute counts once for each unit, and a label once for each take.
    """
    unit: Integers = takes.groupby(["speaker", "number"]).ngroup().to_numpy()
    # A split that divides most speakers dealt out takes, so random splits must too.
    if unit.max() + 1 > 1.5 * takes.speaker.nunique():
        unit = np.arange(len(takes))
    first = np.unique(unit, return_index=True)[1]

    def columns() -> Iterator[tuple[str, Integers, pd.Series]]:
        yield from ((str(name), unit[first], cells.iloc[first]) for name, cells in attributes.items())
        yield from ((str(name), unit, cells) for name, cells in labels.items())

    names, tallies = ["voices"], {}
    for name, rows, cells in columns():
        code, values = classes(cells)
        if 2 <= len(values) <= min(_MOST_CLASSES, len(code) // 2):
            tallies[f"tally-{len(names)}"] = np.array([rows, code])[:, code >= 0]
            names.append(name + "_" * (name in names))
    speaker = pd.Index(audit.read("voice_speaker")).get_indexer(pd.Index(takes.speaker.iloc[first]))
    return names, {"panel": takes.number.to_numpy()[first], "speaker": speaker + 1, **tallies}


def _skews(part: Checkpoint, audit: Result, draws: int, rng: np.random.Generator) -> Arrays:
    panel, speaker, *cells = part.load().values()
    tallies = [
        sparse.csr_array((np.ones(len(rows), np.float32), (rows, code)), (len(panel), code.max() + 1))
        for rows, code in cells
    ]
    # The first row is for the speakers of whom nothing was heard.
    units = SplitUnits(panel, speaker, np.pad(audit.read("voice_vector"), ((1, 0), (0, 0))), tallies)
    return {"given": units.distances(panel), "random": units.random_distances(draws, rng)}
