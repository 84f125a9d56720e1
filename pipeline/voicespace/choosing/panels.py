"""The sizes and rules of a split's panels, and the takes that each panel keeps."""

import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from voicespace.acoustics.arrays import Floats, Integers, Mask, stream
from voicespace.choosing import attributes
from voicespace.choosing.attributes import MOST_GROUPS, NameResolver, group_codes
from voicespace.choosing.inputs import PoolInputs
from voicespace.choosing.rules import Quota, conflict, quota_list
from voicespace.data.copies import Ties, find_ties
from voicespace.data.corpus import Corpus, measure_names
from voicespace.data.panels import classes, holds_numbers, text_keys, wordings
from voicespace.data.placements import Placements, recording_keys
from voicespace.engine.options import known
from voicespace.selection.constraints import proportional, quota
from voicespace.selection.panels import (
    FIRM,
    LinearConstraint,
    PartitionProblem,
    amount_points,
    apportion,
    deal_takes,
    label_points,
    one_hot,
    share_prompts,
)
from voicestore.errors import InputError, some
from voicestore.ids import key
from voicestore.store.results import Result

REST = "rest"
MOST_PANELS = 100

Sizes = Mapping[str, int | float | str]

# The penalties of the soft constraints: per speaker, or for a length, per unit of relative error.
_SIZE = 1e8
_LENGTH = 1e7
_STAYING = 1e3
_STANDING_RULE = 1e2
ABSENT_LABEL = 10.0
# A length must be within `LENGTH_TOLERANCE` of the request. The search aims for `_LENGTH_AIM`.
LENGTH_TOLERANCE = 0.02
_LENGTH_AIM = 0.005
_TOGETHER = "keeping together the ids that are one person's or share a recording"

# Columns, each with the edges of its bands if the user gave any.
Edges = Mapping[str, Sequence[float]]

MOST_CLASSES = 1000
# A class needs no constraint if the smallest panel would get this many of its speakers by chance.
_SURELY_PRESENT = 30

_COLUMNS = {
    "take": str,
    "speaker": str,
    "owner": int,
    "recording": np.int64,
    "used": bool,
    "duration": float,
    "speech": float,
}


def parse_sizes(panels: object) -> Sizes:
    """Validate the panels' names and sizes, and return the sizes by name.

    A size is a count (an int), a share (a float), a length such as `2h`, or `REST`. InputError is raised for
    a repeated name, more than one `REST`, more than `MOST_PANELS` panels, or shares above 100% in all.
    Anything but a mapping raises ValueError.
    """
    if not isinstance(panels, Mapping):
        raise ValueError('Give each panel\'s name and size, as in {"train": 0.8, "test": 0.2}')
    sizes = {attributes.plain_name(str(name)): _size(name, size) for name, size in panels.items()}
    if len(set(map(key, sizes))) < len(panels) or list(sizes.values()).count(REST) > 1:
        raise InputError(f"The panels are {some(panels)}. Name each once, and give only one the rest.")
    if len(sizes) > MOST_PANELS:
        raise InputError(f"There are {len(sizes)} panels, over the limit of {MOST_PANELS}.")
    if (total := sum(size for size in sizes.values() if isinstance(size, float))) > 1 + 1e-9:
        raise InputError(f"The panels' shares add up to {100 * total:g}%. Give at most 100%.")
    return sizes


def seconds_in(size: object) -> float | None:
    """Return the seconds in a length such as `2h`, `1.5 hours` or `30min`, or None for anything else."""
    found = re.fullmatch(r"(\d*\.?\d+) ?(?:(h|hrs?|hours?)|m|mins?|minutes?)", str(size).strip().casefold())
    return float(found[1]) * (3600 if found[2] else 60) if found else None


def _size(name: str, size: object) -> int | float | str:
    """Parse one panel's size into a count (an int), a share (a float), or a length or `REST` (a string).

    A count is above 0. A share is above 0 and at most 1, and may be written as `10%`. Anything else raises
    InputError.
    """
    if isinstance(size, str) and (found := re.fullmatch(r"(\d{1,9})|(\d*\.?\d+)(%?)", size.strip())):
        size = int(found[1]) if found[1] else float(found[2]) / (100 if found[3] else 1)
    if isinstance(size, numbers.Integral) and int(size) > 0:
        return int(size)
    if isinstance(size, numbers.Real) and 0 < float(size) <= 1:
        return float(size)
    if isinstance(size, str) and (size.casefold() == REST or seconds_in(size)):
        return size.strip().casefold()
    raise InputError(
        f"The panel {name} has size {size}. "
        f"Give a count, a share such as 0.1 or 10%, a length such as 2h or 30min, or {REST}."
    )


def panel_counts(sizes: Sizes, speakers: int) -> Integers:
    """Return how many speakers each panel asks for. The panels of size `REST` share what is left.

    Shares are of `speakers`, rounded by largest remainder. A panel that is given as a length gets 0.
    """
    exact = np.array([size * speakers if isinstance(size, float) else 0.0 for size in sizes.values()])
    counts = apportion(exact, round(exact.sum())) + [s if isinstance(s, int) else 0 for s in sizes.values()]
    has_rest = np.array([size == REST for size in sizes.values()], int)
    return np.asarray(counts + apportion(has_rest, int(max(speakers - counts.sum(), 0) * has_rest.any())))


def _lengths(sizes: Sizes) -> Floats:
    """Return the seconds of audio that each panel asks for, or NaN."""
    return np.array([seconds_in(size) or np.nan for size in sizes.values()])


def unmet_by_take(sizes: Sizes, takes: pd.DataFrame) -> list[str]:
    """Return warnings of the sizes that a split by take misses, and of speakers whom a panel lacks."""
    warnings = []
    for p, ((name, size), count) in enumerate(
        zip(sizes.items(), panel_counts(sizes, len(takes)), strict=True)
    ):
        own = takes[takes.panel == p]
        reached = own.duration.sum() / length if (length := seconds_in(size)) else len(own) / max(count, 1)
        if size != REST and abs(reached - 1) > LENGTH_TOLERANCE:
            warnings.append(
                f"{name} has {reached:.0%} of the size that you asked for. Takes that share a text or a "
                "recording stay together, each speaker needs one, and placed takes stay without --afresh."
            )
        if absent := sorted(set(takes.speaker) - set(own.speaker)):
            warnings.append(f"Not in {name}, since all their texts are in other panels: {some(absent)}.")
    return warnings


def stored_sizes(sizes: Sizes, speakers: int) -> list[tuple[str, int | float | str]]:
    """Return the (panel, size) pairs to store. A size is a count of speakers, except as follows.

    If any panel asks for a length, the lengths and `REST` are stored as they were given.
    """
    is_timed = any(map(seconds_in, sizes.values()))
    each = zip(sizes.items(), panel_counts(sizes, speakers).tolist(), strict=True)
    return [(name, size if is_timed and isinstance(size, str) else count) for (name, size), count in each]


def are_as_stored(sizes: Sizes, stored: Sizes, speakers: int) -> bool:
    """Return whether `sizes` agree with the sizes `stored` by an earlier split of this many speakers.

    The panels' names must be the same. `REST` agrees with any size, a share must be less than one speaker
    from the stored count, and a count or length must be equal.
    """
    return sizes.keys() == stored.keys() and all(
        size in (REST, stored[name])
        if not isinstance(size, float)
        else isinstance(before := stored[name], int) and abs(size * speakers - before) < 1
        for name, size in sizes.items()
    )


def panel_quotas(
    quotas: Mapping[str, Mapping[Any, Any]] | None, names: Sequence[str], resolver: NameResolver
) -> list[tuple[str, Quota]]:
    """Return (panel, quota) pairs. The panel comes from PANEL:COLUMN, or is "" for every panel."""
    found = []
    for column, amounts in (quotas or {}).items():
        panel, _, column = column.rpartition(":")
        panel = panel and known("--quota", [panel], names)[0]
        found += [(panel, each) for each in quota_list({column: amounts}, resolver)]
    return found


def fill_from_group(panel: Integers, sets: Integers) -> Integers:
    """Return `panel` with each -1 replaced by the panel of the first assigned speaker in the same set.

    `sets` has a set number for each speaker.
    """
    given = pd.Series(panel).where(panel >= 0)
    return given.fillna(given.groupby(sets).transform("first")).fillna(-1).to_numpy(int)


@dataclass(frozen=True, kw_only=True)
class PanelRules:
    """The sizes and constraints of a split.

    Each array has a value for each row of `table`. A panel is its index in `sizes`, or -1 for none.

    Attributes:
        previous_panel: The panel that each speaker had in the earlier split.
        group: A number shared by the speakers who must be in one panel.
        duration: The total duration of each speaker's takes, in seconds.
        aims: Returns further soft constraints, given the smallest panel's fraction of the speakers.
        earlier: The options of the earlier split, and its `population`. Rules that it already had are soft,
            so that nobody need move. New rules are hard.
    """

    table: pd.DataFrame
    sizes: Sizes
    eligible: Mask
    pinned: Integers
    previous_panel: Integers
    group: Integers
    duration: Floats
    match: Mapping[str, list[float]]
    quotas: Sequence[tuple[str, Quota]]
    aims: Callable[[float], list[LinearConstraint]]
    earlier: Mapping[str, Any]

    @cached_property
    def lengths(self) -> Floats:
        """The seconds of audio that each panel asks for, or NaN."""
        return _lengths(self.sizes)

    @cached_property
    def sizes_are_new(self) -> bool:
        """Whether the sizes are not the earlier split's, or a pin takes someone out of their panel."""
        is_moved = (self.pinned >= 0) & (self.previous_panel >= 0) & (self.pinned != self.previous_panel)
        stored = dict(self.earlier.get("panels", ()))
        speakers = self.earlier.get("population", 0)
        return bool(is_moved.any()) or not are_as_stored(self.sizes, stored, speakers)

    def problem(self, lengths: Floats, *, may_move: bool = False) -> PartitionProblem:
        """Return a feasible partition problem for these rules, aiming at `lengths` in seconds.

        Speakers keep their previous panel unless new rules require a move, or `may_move` is set.

        Raises:
            InputError: Some rules cannot be met together. The message names them.
        """
        wanted = np.nansum(self.lengths) / 60
        total = self.duration[self.eligible].sum() / 60
        if self.sizes_are_new and wanted * (1 - LENGTH_TOLERANCE) > total:
            cure = "Ask for less." if total else "A size in hours or minutes needs an ingested corpus."
            raise InputError(
                f"The panels need {wanted:,.1f} minutes of audio, and there are {total:,.1f}. {cure}"
            )
        may_move = may_move or not (self.previous_panel >= 0).any()
        counts = self._counts(lengths, may_move)
        rules = self._rules(counts, may_move)

        def under(words: Collection[str]) -> PartitionProblem:
            """Return the problem with only the rules that have these descriptions."""
            return self._build_problem(counts, lengths, {each: rules[each] for each in words}, may_move)

        if (whole := under(rules)).feasible_assignment is not None:
            return whole
        if not may_move:
            return self.problem(lengths, may_move=True)
        sizes = ", ".join(f"{name} {n}" for name, n in zip(self.sizes, counts, strict=True))
        raise conflict(
            f"split into {sizes}",
            {each: each for each in rules},
            lambda x: under(x).feasible_assignment is not None,
        )

    def unmet(self, panel: Integers, lengths: Floats) -> list[str]:
        """Describe each size, proportion and quota that a split misses.

        `panel` is each speaker's panel, and `lengths` is each panel's audio in seconds. A length is missed if
        it is off by more than `LENGTH_TOLERANCE`. A count or share must be met exactly. Pins and groups are
        not checked.
        """
        inside = one_hot(panel, len(self.sizes)).T
        missed = []
        sizes = inside.sum(axis=1).astype(int)
        counts = panel_counts(self.sizes, int(self.eligible.sum()))
        for p, (name, size) in enumerate(self.sizes.items()):
            if abs(lengths[p] / self.lengths[p] - 1) > LENGTH_TOLERANCE:
                missed.append(f"{size} in {name} (it has {lengths[p] / 60:,.1f} minutes)")
            elif not isinstance(size, str) and sizes[p] != counts[p]:
                missed.append(f"{counts[p]} speakers in {name} (it has {sizes[p]})")
        for words, bound in self._rules(sizes, True).items():
            if not bound:
                continue
            held = (inside @ bound.adds).toarray()
            if ((held < bound.low) | (held > bound.high)).any():
                missed.append(words)
        return missed

    def _counts(self, lengths: Floats, may_move: bool) -> Integers:
        """Return how many speakers each panel gets. For a panel given as a length, this is an estimate.

        If nobody may move and the sizes are the earlier split's, each panel keeps its speakers, and new
        speakers are shared out by what each panel lacks. InputError is raised if there are too few speakers,
        or if a panel would be empty.
        """
        speakers = int(self.eligible.sum())
        placed = np.where(may_move | (self.pinned >= 0), self.pinned, self.previous_panel)
        placed = np.where(self.eligible, fill_from_group(placed, self.group), -1)
        inside = one_hot(placed, len(self.sizes)).T
        free = self.eligible & (placed < 0)
        held = inside.sum(axis=1).astype(int)
        usual = self.duration[free].mean() if self.duration[free].any() else np.inf
        more = np.rint((lengths - inside @ self.duration) / usual).clip(0, free.sum())
        each = zip(self.sizes.items(), held + more, strict=True)
        sizes = {name: size if np.isnan(n) else max(int(n), 1) for (name, size), n in each}
        counts = panel_counts(sizes, speakers)
        if not (may_move or self.sizes_are_new):
            lacking = (counts - held).clip(0)
            counts = held + apportion(lacking, min(lacking.sum(), free.sum()))
        elif (needed := counts[np.isnan(lengths)].sum()) > speakers:
            raise InputError(
                f"The panels need {needed} speakers, and {speakers} can be placed. "
                f"Ask for fewer, or give shares, as in test=10%, or one panel the {REST}."
            )
        if empty := [name for name, count in zip(self.sizes, counts, strict=True) if not count]:
            cure = (
                "Give a count, such as 1." if may_move else "Pin someone to it, or start anew with --afresh."
            )
            raise InputError(f"Of {speakers} speakers, {some(empty)} would get none. {cure}")
        return counts

    def _rules(self, counts: Integers, may_move: bool) -> dict[str, LinearConstraint | None]:
        """Return each rule's constraint by its description. It is None for pins and for keeping groups.

        The other rules are the matched columns and the quotas. They are hard, except that a rule of the
        earlier split is soft unless speakers `may_move`.
        """
        earlier = {} if may_move else self.earlier
        rules: dict[str, LinearConstraint | None] = {
            self._pinning(p): None for p in np.unique(self.pinned) if p >= 0
        }
        for name, edges in self.match.items():
            codes = group_codes(self.table[name], edges)[0]
            stands = earlier.get("match", {}).get(name) == edges
            columns = [proportional(codes, n, self.eligible) for n in counts]
            rules[f"matching {name}"] = LinearConstraint.of_groups(
                columns, _STANDING_RULE if stands else FIRM
            )
        for panel, each in self.quotas:
            words, column = each.rule(self.table)
            stands = [panel, list(each)] in earlier.get("quotas", [])
            columns = [
                column if panel in ("", name) else quota(column.group == 1, 0, None) for name in self.sizes
            ]
            rules[f"{words} in {panel or 'each panel'}"] = LinearConstraint.of_groups(
                columns, _STANDING_RULE if stands else FIRM
            )
        return rules | {_TOGETHER: None}

    def _pinning(self, panel: int) -> str:
        """Describe the rule that pins speakers to this panel."""
        return f"pinning {some(self.table.index[self.pinned == panel])} to {list(self.sizes)[panel]}"

    def _build_problem(
        self, counts: Integers, lengths: Floats, rules: Mapping[str, LinearConstraint | None], may_move: bool
    ) -> PartitionProblem:
        """Return the partition problem with these panel sizes and only these rules. It may be infeasible.

        The sizes and `aims` always apply. Without `may_move`, speakers are fixed in their previous panel.
        With it, only pinned speakers are fixed, and each move costs `_STAYING`.
        """
        everyone = np.arange(len(self.table))
        group = self.group if _TOGETHER in rules else everyone
        is_pinned = np.isin(self.pinned, [p for p in range(len(counts)) if self._pinning(p) in rules])
        previous_panel = fill_from_group(np.where(is_pinned, self.pinned, self.previous_panel), group)
        # If a group is pinned or was assigned to several panels, each part is a unit of its own.
        unit = np.full(len(everyone), -1)
        pairs = (group * (len(counts) + 1) + previous_panel + 1)[self.eligible]
        _, first, unit[self.eligible], size = np.unique(pairs, True, True, True)
        fixed = (
            np.bincount(unit[self.eligible], (is_pinned if may_move else previous_panel >= 0)[self.eligible])
            > 0
        )

        bounds = [
            *self._size_bounds(counts, lengths, may_move, size.max() - 1),
            *filter(None, rules.values()),
        ]
        bounds += self.aims(counts.min() / len(everyone))
        if may_move and (self.previous_panel >= 0).any():
            was_in = one_hot(np.where(self.eligible, self.previous_panel, -1), len(counts))
            bounds.append(LinearConstraint(was_in, np.diag(was_in.sum(axis=0)), np.inf, _STAYING))
        return PartitionProblem(counts, unit, previous_panel[self.eligible][first], fixed, bounds)

    def _size_bounds(
        self, counts: Integers, lengths: Floats, may_move: bool, slack: int
    ) -> list[LinearConstraint]:
        """Return the hard and soft constraints on the panels' speaker counts and lengths.

        A size that is not a count may be missed by `slack` speakers, so that groups stay whole.
        """
        sizes = list(self.sizes.values())
        is_timed = np.isfinite(lengths)
        is_rest = np.array([size == REST for size in sizes])
        # The proportions of --match are for a known number of speakers, and several folds must be equal.
        is_open = (is_timed | is_rest) & (is_timed.any() and not self.match and is_rest.sum() < 2)
        play = np.where([isinstance(size, int) for size in sizes], 0, slack)
        play = np.where(is_open | (not (may_move or self.sizes_are_new)), np.inf, play)
        ones = np.ones(len(self.table))
        leeway = np.where(is_open, np.inf, 0)
        bounds = [
            LinearConstraint.of_amount(ones, (counts - play).clip(1), counts + play),
            LinearConstraint.of_amount(ones, counts - leeway, counts + leeway, _SIZE),
        ]
        for p in np.flatnonzero(is_timed):
            margin = np.where(np.arange(len(counts)) == p, _LENGTH_AIM, np.inf)
            bounds.append(
                LinearConstraint.of_amount(self.duration / lengths[p], 1 - margin, 1 + margin, _LENGTH)
            )
        return bounds


class Label(NamedTuple):
    """A column to balance: each take's class or -1, and the classes' names."""

    code: Integers
    names: list[str]

    @classmethod
    def of(cls, code: Integers, names: list[str], used: Mask) -> "Label":
        """Return the label of the takes that are used, without the classes that none of them has.

        The remaining classes are renumbered from 0, and an unused take gets -1.
        """
        present = np.unique(code[used & (code >= 0)])
        return cls(
            pd.Index(present).get_indexer(pd.Index(np.where(used, code, -1))), [names[k] for k in present]
        )


@dataclass(frozen=True)
class PanelTakes:
    """The takes of the speakers to split, with the labels to balance. A pool without audio has no takes.

    Attributes:
        frame: A row for each take. `owner` is its speaker's index in the pool, and `recording` a hash of its
            samples. If the texts are kept apart, it has `words` and their key, `reading`.
        balanced: The columns that are kept in proportion in the takes only.
        matched: The columns that are kept in proportion in the speakers, and in the takes too.
        inputs: The results, other than the features, from which the takes were read.
    """

    frame: pd.DataFrame
    speakers: int
    balanced: Mapping[str, Label]
    matched: Mapping[str, Label]
    together: Ties | None
    inputs: Mapping[str, Result | None]

    @classmethod
    def of(cls, pool_inputs: PoolInputs, balance: Edges, match: Edges, disjoint: bool) -> "PanelTakes":
        """Read the corpus's takes with the columns to `balance` and `match`, and with texts if `disjoint`.

        Without a corpus the frame is empty. InputError is raised if `balance` or `disjoint` is then given, or
        if `disjoint` is given and no take has a text.
        """
        speakers = len(pool_inputs.table)
        corpus = pool_inputs.corpus
        if corpus is None:
            if balance or disjoint:
                flag = "--balance" if balance else "--disjoint-prompts"
                raise InputError(f"{flag} needs a corpus. Run `voicespace ingest` first.")
            return cls(pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS), speakers, {}, {}, None, {})
        takes = corpus.takes
        owner = pool_inputs.table.index.get_indexer(pd.Index(takes.speaker))
        frame = takes.assign(owner=owner, recording=recording_keys(corpus))[list(_COLUMNS)]
        if disjoint:
            frame = frame.assign(words=(words := wordings(takes)), reading=text_keys(words))
            if (frame.reading == "").all():
                raise InputError("--disjoint-prompts needs a corpus whose utterances have prompts or texts.")
        return cls(
            frame,
            speakers,
            _balanced_labels(pool_inputs.resolver, corpus, owner, balance, match) if balance else {},
            _matched_labels(pool_inputs.resolver, owner, takes.used.to_numpy(), match),
            find_ties(corpus.workspace, pool_inputs.speakers, corpus),
            {**corpus.measured_by, **corpus.inputs} if balance else corpus.inputs,
        )

    @property
    def labels(self) -> dict[str, Label]:
        """The matched and the balanced columns, by name."""
        return {**self.matched, **self.balanced}

    def amount(self, name: str, among: Mask | bool = True) -> Floats:
        """Return each speaker's total of a column of `frame`, over the used takes marked in `among`."""
        values = self.frame[name] * (self.frame.used & among)
        return np.bincount(self.frame.owner, values, self.speakers).astype(float)

    @cached_property
    def _counts(self) -> dict[str, Floats]:
        """For each label, the number of takes of shape (speakers, classes)."""
        owner = self.frame.owner.to_numpy()
        return {name: _count_takes(owner, self.speakers, label) for name, label in self.labels.items()}

    def points(self, eligible: Mask, amount: str) -> Floats:
        """Return extra coordinates, (speakers, dimensions), that balance `amount` and the labels across
        panels.

        `amount` names a column of `frame`. If there are labels, the number of used takes is balanced too.
        Speakers who are not `eligible` get zeros.
        """
        each = [
            amount_points(self.amount(name)[eligible]) for name in [amount, *["used"] * bool(self.labels)]
        ]
        own = np.hstack([*each, *(label_points(counts[eligible]) for counts in self._counts.values())])
        points = np.zeros((self.speakers, own.shape[1]), np.float32)
        points[eligible] = own
        return points

    def every_class(self, smallest_share: float) -> list[LinearConstraint]:
        """Return soft constraints that ask for each rare class of a balanced column in every panel.

        A class is rare if its number of speakers times `smallest_share`, the smallest panel's fraction of the
        speakers, is below `_SURELY_PRESENT`. Each absence costs `ABSENT_LABEL`.
        """
        holders = (self._counts[name] > 0 for name in self.balanced)
        rare = (each[:, each.sum(axis=0) * smallest_share < _SURELY_PRESENT] for each in holders)
        return [
            LinearConstraint(sparse.csr_array(each, dtype=float), 1, np.inf, ABSENT_LABEL) for each in rare
        ]

    def assign_takes(self, panel: Integers, earlier: Placements) -> pd.DataFrame:
        """Return `frame` with each take's `panel`, or -1, given each speaker's panel.

        A take gets its speaker's panel, with two exceptions. It is `withheld` if its recording is or was in
        another panel. It has `other_words` if its text belongs to another panel, its `text_panel`. Such takes
        get -1, as do unused takes. Texts are considered only if `frame` has `reading`, and a text stays in
        the panel that it had `earlier`.
        """
        frame = self.frame
        own = np.where(frame.used, panel[frame.owner], -1)
        kept = own >= 0
        if self.together:
            before = earlier.recordings.reindex(frame.recording, fill_value=-1).to_numpy()
            before = earlier.most_held_out(before, self.together.original)
            kept &= (before < 0) | (before == own)
            kept &= ~self.together.repeated(np.where(kept, own, -1))
        frame = frame.assign(withheld=(own >= 0) & ~kept, other_words=False)
        if "reading" in frame:
            is_read = kept & (frame.reading != "").to_numpy()
            text, keys = pd.factorize(frame.reading[is_read], sort=True)
            speech = np.zeros((len(keys), panel.max() + 1))
            sizes = np.bincount(panel[panel >= 0])
            np.add.at(speech, (text, own[is_read]), frame.speech[is_read])
            settled = earlier.texts.panel.reindex(keys, fill_value=-1).to_numpy()
            text_panel = np.full(len(frame), -1)
            text_panel[is_read] = share_prompts(speech, sizes / sizes.sum(), settled)[text]
            frame = frame.assign(text_panel=text_panel, other_words=is_read & (text_panel != own))
        return frame.assign(panel=np.where(kept & ~frame.other_words, own, -1))

    def deal(
        self, sizes: Sizes, unit: Integers, is_open: Mask, before: Integers, may_move: bool, seed: int
    ) -> Integers:
        """Return the panel of each take in a split by take, or -1. Only the takes that are `is_open` get one.

        The sizes count used takes, and a unit that has none goes to the largest panel. Takes stay in the
        panel that they had `before`, unless they `may_move`. Raise InputError if a panel would be empty.
        """
        counted = self.frame[is_open & self.frame.used]
        number, units = pd.factorize(unit[counted.index])
        lengths = _lengths(sizes)
        targets = np.where(np.isnan(lengths), panel_counts(sizes, len(counted)), lengths)
        amounts = np.array(
            [np.bincount(number, None if np.isnan(x) else counted.duration) for x in lengths], float
        )
        shares = targets / amounts.sum(axis=1).clip(1e-9)
        is_rest = np.array([size == REST for size in sizes.values()])
        if (needed := shares[~is_rest].sum()) > 1 + 1e-9 and (before < 0).all():
            raise InputError(
                f"The panels need more than the {len(counted):,} takes and "
                f"{counted.duration.sum() / 60:,.1f} minutes that there are. Ask for less, or give shares."
            )
        if not is_rest.any() and np.isclose(needed, 1):
            is_rest[shares.argmax()] = True
        order = np.lexsort((shares, is_rest))
        previous = np.append(np.argsort(order), -1)[before[counted.index]]
        labels = [label.code[counted.index] for label in self.labels.values()]
        dealt = deal_takes(
            number,
            counted.owner.to_numpy(),
            counted.groupby(["owner", *labels]).ngroup().to_numpy(),
            amounts[order],
            np.where(is_rest, np.nan, targets)[order],
            previous[np.unique(number, return_index=True)[1]],
            may_move,
            stream(seed, "split"),
        )
        if empty := [list(sizes)[p] for k, p in enumerate(order) if k not in dealt]:
            raise InputError(
                f"{some(empty)} would get no take. Takes that share a text or a recording stay together, and "
                f"form {len(units):,} groups. Ask for fewer panels, or start anew with --afresh."
            )
        panel = pd.Series(np.append(order, -1)[dealt], units).reindex(unit)
        unused = np.where(before >= 0, before, order[-1])
        return np.where(is_open, np.where(panel.isna(), unused, panel), -1).astype(int)

    def variables(
        self, placed: pd.DataFrame, panel: Integers, eligible: Mask, names: np.ndarray, earlier: Placements
    ) -> dict[str, Any]:
        """Return the split's stored variables about takes, texts and labels, from the result of
        `assign_takes`.

        The result is empty if there are no takes. The texts, which include the `earlier` ones, appear only if
        texts are kept apart. The label counts appear only if there are labels.
        """
        if placed.empty:
            return {}
        inside = one_hot(placed.panel.to_numpy(), len(names)).T
        kept = placed.panel.to_numpy() >= 0
        values = {
            "take_panel": placed.panel,
            "speaker_speech": self.amount("speech", kept),
            "panel_speech": inside @ placed.speech,
            "panel_duration": inside @ placed.duration,
            "panel_takes": inside.sum(axis=1),
            "dropped_speech": one_hot(panel, len(names)).T
            @ self.amount("speech", placed.other_words.to_numpy()),
            "withheld_takes": self.amount("used", placed.withheld.to_numpy()),
        }
        if "reading" in placed:
            texts = placed[placed.text_panel >= 0].set_index("reading")[["text_panel", "words"]]
            texts = pd.concat([texts.rename(columns={"text_panel": "panel"}), earlier.texts])
            texts = texts[~texts.index.duplicated()].sort_index()
            unprompted = (kept & (placed.reading == "")).sum()
            values |= {"prompt": texts.words, "prompt_panel": names[texts.panel], "unprompted": unprompted}
        if self.labels:
            counts = [
                _count_takes(placed.panel.to_numpy(), len(names), label) for label in self.labels.values()
            ]
            values |= {
                "label_column": [name for name, label in self.labels.items() for _ in label.names],
                "label_value": [value for label in self.labels.values() for value in label.names],
                "label_takes": np.hstack(counts),
                "label_pool": np.hstack([each[eligible].sum(axis=0) for each in self._counts.values()]),
            }
        return values


def _balanced_labels(
    resolver: NameResolver, corpus: Corpus, owner: Integers, balance: Edges, match: Edges
) -> dict[str, Label]:
    """Return a `Label` for each column of `--balance`, from the takes or else from the speaker table.

    InputError is raised for an unknown column, or unless the used takes have 1 to `MOST_CLASSES` classes of
    it. Takes with no value form a class only if the column has band edges or is also in `match`.
    """
    takes = corpus.public_takes()
    labels = {}
    # A column of the user's keeps its name, even if it is in the speaker table and a trait has the same.
    taken = [n for n in measure_names() if n in resolver.described and f"measured_{n}" not in takes]
    takes = takes.rename(columns={name: f"measured_{name}" for name in taken})
    names = known("--balance", balance, list(dict.fromkeys([*takes, *resolver.table])))
    for name, edges in zip(names, balance.values(), strict=True):
        values = (
            takes[name] if name in takes else resolver.table[resolver.column("--balance", name)].take(owner)
        )
        # A matched column counts the takes with no value too.
        classify = group_codes if edges or name in match else classes
        labels[name] = Label.of(*classify(values, edges or match.get(name), owner), takes.used.to_numpy())
        if not 0 < len(labels[name].names) <= MOST_CLASSES:
            raise InputError(
                f"--balance {name}: the takes have {len(labels[name].names)} different values of it. "
                f"Give a column of numbers, or one of 1 to {MOST_CLASSES} classes."
            )
    return labels


def _matched_labels(resolver: NameResolver, owner: Integers, used: Mask, match: Edges) -> dict[str, Label]:
    """Return a `Label` for each column of `--match` that has at most `MOST_GROUPS` classes.

    A take has its speaker's value, or its own if the column of the takes varies within that speaker. Takes
    with no value form a class.
    """
    labels = {}
    for name, edges in match.items():
        values = resolver.table[name].take(owner).reset_index(drop=True)
        own = resolver.take_column(name)
        if own is not None and holds_numbers(own) == holds_numbers(values):
            # The speaker table may correct the listing, so it decides for speakers whose takes all agree.
            values = values.mask(own.groupby(owner).transform("nunique") > 1, own)
        labels[name] = Label.of(*group_codes(values, edges, owner), used)
    return {name: label for name, label in labels.items() if 0 < len(label.names) <= MOST_GROUPS}


def _count_takes(row: Integers, rows: int, label: Label) -> Floats:
    """Return the number of takes in each row and class, (rows, classes). Takes with -1 are skipped."""
    cells = (row * len(label.names) + label.code)[(row >= 0) & (label.code >= 0)]
    return np.bincount(cells, minlength=rows * len(label.names)).reshape(rows, -1).astype(np.float32)
