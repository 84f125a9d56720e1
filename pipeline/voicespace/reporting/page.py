"""Gather the report's contents and its speakers' cards, and render the page."""

import base64
import csv
import datetime
import hashlib
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import bdtr

from voicespace.reporting import conversion, corpus, distances, figures, select
from voicespace.reporting.base import Excerpt, Kind, Questions, Table, kinds, ruled_columns
from voicestore.inputs.tables import name_key
from voicestore.outputs.tables import csv_bytes
from voicestore.outputs.withdrawing import clip_name
from voicestore.store.datasets import speaker_panels
from voicestore.version import __version__

# The page shows at most this many questions of a table, with their clips.
MOST_QUESTIONS = 150

_SCRIPTS = ("cards", "map", "answers", "tables")
_MAP_SIZE = np.array([1000, 640])
_MAP_MARGIN = 24
_SHORT_DESCRIPTION = 3
# A column with more values than this, such as a name, cannot be told apart by colour.
_MOST_COLOURS = 40
# The spaces and punctuation that can surround an id in a sentence.
_BETWEEN_WORDS = re.compile(r"([\s,;:()=]+|\.(?:\s|$))")
# A group's share of a selection or panel gets a remark if it differs from the pool's by this much,
_SKEW = 0.1
# and if the probability of that by chance is under this.
_CHANCE = 0.1


@dataclass
class Contents:
    """Everything that the report shows. Audio is held as MP3 bytes.

    Attributes:
        results: The current ones, by kind, with the one last asked for first. The metrics are joined as one.
        changed: By kind, the splits and selections that were made for an earlier corpus, as they stand now.
        speakers: What is known of each speaker, indexed by id.
        curve: The selections that differ from the first only in size, joined along `n`.
        voices: For a speaker, the position of the take to play.
        clips: The audio of takes, by the take's position in `features` or by an `Excerpt`.
        conversions: For each model's name, sounds by their captions.
        withheld: The user's columns that are left out.
        workspace_key: Keeps this workspace's answers apart from other workspaces' in a browser's storage.
        decided_at: The time of the latest decision on each speaker's takes, in nanoseconds since 1970.
    """

    title: str
    workspace_key: str
    decided_at: dict[Any, int]
    results: dict[str, list[xr.Dataset]] = field(default_factory=dict)
    changed: dict[str, list[xr.Dataset]] = field(default_factory=dict)
    speakers: pd.DataFrame = field(default_factory=pd.DataFrame)
    curve: xr.Dataset | None = None
    voices: Mapping[str, int] = field(default_factory=dict)
    clips: dict[int | Excerpt, bytes] = field(default_factory=dict)
    conversions: dict[str, Mapping[str, bytes]] = field(default_factory=dict)
    provenance: list[dict[str, Any]] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)

    def first(self, kind: str) -> xr.Dataset | None:
        """Return the most recently requested current result of a kind, or None."""
        return next(iter(self.results.get(kind, ())), None)

    @cached_property
    def questions(self) -> dict[str, Questions]:
        """The questions that a reader can answer in the report, by the name of their result."""
        return {
            result.attrs["name"]: kind.questions(result)
            for kind, result in self.with_kinds()
            if kind.questions
        }

    @property
    def sounds(self) -> list[bytes]:
        """Every MP3 clip in the report, once: the takes, and then the conversion examples."""
        examples = (example.values() for example in self.conversions.values())
        return list(dict.fromkeys(chain(self.clips.values(), *examples)))

    def with_kinds(self) -> Iterator[tuple[Kind, xr.Dataset]]:
        """Yield each current result with its kind, in the order of the report."""
        return ((kinds()[name], result) for name, results in self.results.items() for result in results)

    def exports(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield the CSV file name and the data of every table in the report.

        A `changed` result gives only its table of speakers. The curve, if any, comes last as `coverage.csv`.
        """
        for kind, result in self.with_kinds():
            yield from ((self.file_name(result, each), each.frame) for each in kind.all_tables(result))
        for result in chain(*self.changed.values()):
            yield self.file_name(result, table := self.members_table(result)), table.frame
        if self.curve:
            yield "coverage.csv", select.curve(self.curve).frame

    def members_table(self, result: xr.Dataset) -> Table:
        """Return every speaker of a `changed` result, with their panel or whether they are selected."""
        name = "panel" if result.attrs["kind"] == "split" else "selected"
        return Table("", "", result[name].to_series().reset_index())

    def file_name(self, result: xr.Dataset, table: Table) -> str:
        """Return a table's CSV file name. It starts with the result's name, unless that is a main result.

        A main result is the curve, or the first features, distances, audit or selection. Characters other
        than letters, digits, `_` and `-` become `-`, and only the last 200 are kept.
        """
        kind = result.attrs["kind"]
        is_main = kind in ("features", "distances", "audit", "selection") and (
            result is self.curve or result is (self.results.get(kind) or self.changed[kind])[0]
        )
        parts = [table.name or kind] if is_main else [result.attrs["name"], table.name]
        return re.sub(r"[^\w-]", "-", "-".join(filter(None, parts)))[-200:] + ".csv"


class Person(NamedTuple):
    """A speaker's card.

    Attributes:
        facts: Each known column's name and value: the matched columns first, and then the user's own.
        matched: Their values in the columns that the selection matches.

    The other fields are the columns of `select.roles`.
    """

    speaker: str
    facts: list[str]
    matched: list[str]
    in_population: bool | None = None
    is_chosen: bool = False
    reference: str = ""
    stands_for: int = 0
    reserves: Iterable[str] = ()
    reserve_for: Iterable[str] = ()
    doubt: str = ""

    @property
    def about(self) -> str:
        """The first facts about the speaker, on one line. It has all the matched columns."""
        return " · ".join(self.facts[: max(_SHORT_DESCRIPTION, len(self.matched))])


class People:
    """The speakers' cards by id. Each is made when the page first names it, so a large pool costs little."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._selection = contents.first("selection")
        attrs = (self._selection or contents.first("distances") or xr.Dataset()).attrs
        self._matched = attrs.get("options", {}).get("match", ())
        # The user's columns come last in the table, and say more of who a speaker is.
        own = attrs.get("speaker_columns", ())
        names = sorted(contents.speakers, key=lambda name: (name not in self._matched, name not in own))
        self._columns = {name: contents.speakers[name].to_numpy() for name in names}
        self._roles = select.roles(self._selection) if self._selection else pd.DataFrame()
        self.named: dict[str, Person] = {}

    def __contains__(self, speaker: object) -> bool:
        return speaker in self._contents.speakers.index

    def __getitem__(self, speaker: str) -> Person:
        if speaker not in self.named:
            row = self._contents.speakers.index.get_loc(speaker)
            values = {name: _text(column[row]) for name, column in self._columns.items()}
            facts = [f"{name} {value}" for name, value in values.items() if value]
            matched = [value or "unknown" for name, value in values.items() if name in self._matched]
            role: Any = self._roles.loc[speaker].to_dict() if speaker in self._roles.index else {}
            self.named[speaker] = Person(speaker, facts, matched, **role)
        return self.named[speaker]

    def words(self, sentence: str, *, after_colon: bool = True) -> list[str]:
        """Split a sentence into pieces, of which every second one is a speaker's id.

        Summaries list ids after a colon. Before it, a number is a count even where it could be an id.

        With `after_colon`, ids are recognised only from a colon to the next full stop. Without it, they are
        recognised anywhere. The first piece is always plain text.
        """
        pieces = [""]
        may_be_id = not after_colon
        for word in _BETWEEN_WORDS.split(sentence):
            if may_be_id and word in self:
                pieces += [word, ""]
            else:
                pieces[-1] += word
                may_be_id = ":" in word or (may_be_id and not (after_colon and word.startswith(". ")))
        return pieces

    @cached_property
    def points(self) -> dict[str, list[float]]:
        """The (x, y) position of each speaker on the map, in the picture's units, from left to right.

        It is empty without distances, and has only a sample of a large pool. Each speaker gets a card.
        """
        if (distances := self._contents.first("distances")) is None:
            return {}
        shown, points = figures.layout(distances, self._selection)
        extent = np.ptp(points, axis=0)
        scale = np.min((_MAP_SIZE - 2 * _MAP_MARGIN) / np.maximum(extent, 1e-9))
        places = _MAP_SIZE / 2 + (points - points.min(axis=0) - extent / 2) * scale
        pairs = sorted(zip(places.round(1).tolist(), shown.speaker.values, strict=True))
        return {self[speaker].speaker: place for place, speaker in pairs}

    @cached_property
    def colours(self) -> dict[str, list[Any]]:
        """For each column, trait or score that can colour the map: its value at each of the `points`.

        A column is left out if it has one value, or is not numeric and has more than `_MOST_COLOURS`. Numbers
        have four significant figures, and a missing value is None.
        """
        columns: dict[str, pd.Series] = dict(self._contents.speakers)
        for kind, result in self._contents.with_kinds():
            columns |= kind.colours(result) if kind.colours else {}
        found: dict[str, list[Any]] = {}
        for name, column in columns.items():
            values = column.reindex(list(self.points))
            is_number = pd.api.types.is_any_real_numeric_dtype(values)
            cells = [float(f"{v:.4g}") if is_number and _text(v) else _text(v) or None for v in values]
            if 1 < len(set(cells)) <= (len(cells) if is_number else _MOST_COLOURS):
                found[name] = cells
        return found


def _text(value: Any) -> str:
    """Format a value for a speaker's card: a float to about three figures, and a missing value as ""."""
    if pd.isna(value):
        return ""
    is_real = isinstance(value, float | np.floating)
    return (f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}") if is_real else str(value)


def render(contents: Contents, clip_folder: str | None) -> str:
    """Return the report as HTML. Its clips are linked in `clip_folder`, or embedded if that is None.

    Nothing is written: the caller saves the page and any linked clips.
    """
    environment = jinja2.Environment(
        loader=(loader := jinja2.PackageLoader("voicespace.reporting", "templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sounds = {clip: number for number, clip in enumerate(contents.sounds)}
    # A summary is made once, and only if the page shows it.
    summaries = {id(result): cache(partial(kind.summary, result)) for kind, result in contents.with_kinds()}
    environment.filters |= {
        "zip": zip,
        "speaker_panels": speaker_panels,
        "csv": lambda frame: _data_url("text/csv", csv_bytes(frame)),
        "cells": _cells,
        "setting": partial(json.dumps, ensure_ascii=False),
        "summary": lambda result: summaries[id(result)](),
    }
    script = "\n".join(loader.get_source(environment, f"{name}.js")[0] for name in _SCRIPTS)
    environment.globals |= {
        "contents": contents,
        "people": People(contents),
        "kinds": kinds().values(),
        "sound_of": sounds.get,
        "voice_of": lambda speaker: sounds.get(contents.clips.get(contents.voices.get(speaker, -1), b"")),
        "sounds": [
            f"{quote(clip_folder)}/{clip_name(clip)}" if clip_folder else _data_url("audio/mpeg", clip)
            for clip in sounds
        ],
        "clip_folder": clip_folder,
        "most_questions": MOST_QUESTIONS,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "version": __version__,
        "today": datetime.date.today(),
        "tables": {"select": select, "conversion": conversion, "corpus": corpus, "distances": distances},
        "figures": figures,
        "draw": _draw,
        "skews": _skews,
    }
    return environment.get_template("report.html").render()


def _cells(frame: pd.DataFrame) -> list[dict[str, str]]:
    """Return a table's rows as text by header, exactly as its CSV file has them."""
    return list(csv.DictReader(io.StringIO(csv_bytes(frame).decode("utf-8-sig"), newline="")))


def _skews(result: xr.Dataset, name: str, counts: np.ndarray) -> list[str]:
    """Return remarks on the attributes whose distribution in a selection or panel is unlike the pool's.

    `counts` has its number of speakers in each group. An attribute is skipped if `--match`, a quota or
    `--candidates` names it, since its distribution was asked for.

    An attribute gets one remark, on its most unequal group, if that group's share differs by at least `_SKEW`
    with a binomial probability under `_CHANCE`. `name` is what the remark calls the selection or panel.
    """
    asked = [*ruled_columns(result), *result.attrs["options"].get("candidates", ())]
    deliberate = {name_key(each.partition("=")[0]) for each in asked}
    attributes = result.group_attribute.values
    groups = pd.DataFrame({"pool": result.group_pool, "own": counts}, result.group_value.values)
    remarks = []
    for column, rows in groups.groupby(attributes, sort=False):
        size = rows.own.sum()
        shares = rows / rows.sum().clip(1)
        gaps = (shares.own - shares.pool).abs()
        value = str(gaps.idxmax())
        count = rows.own[value]
        pool = shares.pool[value]
        chance = min(bdtr(count, size, pool), bdtr(size - count, size, 1 - pool))
        if name_key(str(column)) not in deliberate and size and gaps.max() >= _SKEW and chance < _CHANCE:
            remarks.append(
                f"{column} was not matched, and {value} is {count / size:.0%} of {name} against "
                f"{pool:.0%} of the pool. If that matters, add --match {column}."
            )
    return remarks


def _draw(
    figure: Callable[..., Any], *results: Any, width: float = 4.2, height: float = 3.0, **options: Any
) -> dict[str, str]:
    """Draw a plot, narrow enough for a phone, and return its SVG data URL and its title.

    `figure` is called with the `results` and `options`. The size is in inches, and the keys are `image` and
    `title`.
    """
    canvas = Figure(figsize=(width, height), layout="constrained")
    buffer = io.BytesIO()
    # The browser sets the text, so a glyph that Matplotlib's font lacks does not matter.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "voicespace"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|constrained_layout")
        ax = figure(*results, ax=canvas.subplots(), **options)
        canvas.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return {"image": _data_url("image/svg+xml", buffer.getvalue()), "title": ax.get_title("left")}


def _data_url(kind: str, data: bytes) -> str:
    """Return bytes as a base64 data URL of this media type."""
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
