"""The sizes and rules of a split, in the user's words, as a division of the pool."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.engine.checks import known
from voicespace.selection.constraints import proportional, quota
from voicespace.selection.panels import FIRM, Division, Tally, apportion, one_hot
from voicespace.stages.choosing.attributes import grouped
from voicespace.stages.choosing.naming import Naming
from voicespace.stages.choosing.panel_sizes import REST, Sizes, are_as_stored, panel_counts, seconds_in
from voicespace.stages.choosing.rules import Quota, conflict, quota_list
from voicestore.errors import InputError, some

# What a breach costs, of the rules that may give way: by a speaker, but of a length by all of it.
_SIZE, _LENGTH, _STAYING, _STANDING_RULE, ABSENT_LABEL = 1e8, 1e7, 1e3, 1e2, 10.0
# A length is to be within the first share of what was asked. The search aims for the second.
LENGTH_TOLERANCE, _LENGTH_AIM = 0.02, 0.005
_TOGETHER = "keeping together the ids that are one person's or share a recording"


def panel_quotas(
    quotas: Mapping[str, Mapping[Any, Any]] | None, names: Sequence[str], naming: Naming
) -> list[tuple[str, Quota]]:
    """Each quota with the panel that it binds, written as PANEL:COLUMN, or with "" if it binds each."""
    found = []
    for column, amounts in (quotas or {}).items():
        panel, _, column = column.rpartition(":")
        panel = panel and known("--quota", [panel], names)[0]
        found += [(panel, each) for each in quota_list({column: amounts}, naming)]
    return found


def followed(panel: Integers, sets: Integers) -> Integers:
    """Give those whose panel is -1 that of another in their set. `sets` has a number for each speaker."""
    given = pd.Series(panel).where(panel >= 0)
    return given.fillna(given.groupby(sets).transform("first")).fillna(-1).to_numpy(int)


@dataclass(frozen=True, kw_only=True)
class PanelRules:
    """Each array has a value for each row of `table`. A panel is given by its place in `sizes`, or as -1.

    Attributes:
        home: The panel that a speaker had in the earlier split.
        group: A number that those share who are to be in one panel.
        duration: Of each speaker's takes, in seconds.
        aims: Further bounds, which may give way, given the smallest panel's share of the speakers.
        earlier: The options of the earlier split, and its `population`. What they already asked for gives
            way, so that nobody need move. What they did not ask for is firm.
    """

    table: pd.DataFrame
    sizes: Sizes
    eligible: Mask
    pinned: Integers
    home: Integers
    group: Integers
    duration: Floats
    match: Mapping[str, list[float]]
    quotas: Sequence[tuple[str, Quota]]
    aims: Callable[[float], list[Tally]]
    earlier: Mapping[str, Any]

    @cached_property
    def lengths(self) -> Floats:
        """The seconds of audio that each panel asks for, or NaN."""
        return np.array([seconds_in(size) or np.nan for size in self.sizes.values()])

    @cached_property
    def sizes_are_new(self) -> bool:
        """Whether the sizes are not the earlier split's, or a pin takes someone out of their panel."""
        is_moved = (self.pinned >= 0) & (self.home >= 0) & (self.pinned != self.home)
        stored, speakers = dict(self.earlier.get("panels", ())), self.earlier.get("population", 0)
        return bool(is_moved.any()) or not are_as_stored(self.sizes, stored, speakers)

    def division(self, lengths: Floats, *, may_move: bool = False) -> Division:
        """A division that can be met. Nobody leaves home unless new rules need it, or they `may_move`.

        Raises:
            InputError: It names the rules that cannot be met together.
        """
        wanted, total = np.nansum(self.lengths) / 60, self.duration[self.eligible].sum() / 60
        if self.sizes_are_new and wanted * (1 - LENGTH_TOLERANCE) > total:
            cure = "Ask for less." if total else "A size in hours or minutes needs an ingested corpus."
            raise InputError(
                f"The panels need {wanted:,.1f} minutes of audio, and there are {total:,.1f}. {cure}"
            )
        may_move = may_move or not (self.home >= 0).any()
        counts = self._counts(lengths, may_move)
        rules = self._rules(counts, may_move)

        def under(words: Collection[str]) -> Division:
            return self._division(counts, lengths, {each: rules[each] for each in words}, may_move)

        if (whole := under(rules)).some_way is not None:
            return whole
        if not may_move:
            return self.division(lengths, may_move=True)
        sizes = ", ".join(f"{name} {n}" for name, n in zip(self.sizes, counts, strict=True))
        raise conflict(
            f"split into {sizes}", {each: each for each in rules}, lambda x: under(x).some_way is not None
        )

    def unmet(self, panel: Integers, lengths: Floats) -> list[str]:
        """The sizes, proportions and quotas that a split misses, in words. `lengths` are its panels'."""
        inside, missed = one_hot(panel, len(self.sizes)).T, []
        sizes, counts = inside.sum(axis=1).astype(int), panel_counts(self.sizes, int(self.eligible.sum()))
        for p, (name, size) in enumerate(self.sizes.items()):
            if abs(lengths[p] / self.lengths[p] - 1) > LENGTH_TOLERANCE:
                missed.append(f"{size} in {name} (it has {lengths[p] / 60:,.1f} minutes)")
            elif not isinstance(size, str) and sizes[p] != counts[p]:
                missed.append(f"{counts[p]} speakers in {name} (it has {sizes[p]})")
        for words, tally in self._rules(sizes, True).items():
            if (
                tally
                and (((held := (inside @ tally.adds).toarray()) < tally.low) | (held > tally.high)).any()
            ):
                missed.append(words)
        return missed

    def _counts(self, lengths: Floats, may_move: bool) -> Integers:
        """How many speakers each panel gets. For one that asks for a length, that is an estimate."""
        speakers, placed = (
            int(self.eligible.sum()),
            np.where(may_move | (self.pinned >= 0), self.pinned, self.home),
        )
        placed = np.where(self.eligible, followed(placed, self.group), -1)
        inside, free = one_hot(placed, len(self.sizes)).T, self.eligible & (placed < 0)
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

    def _rules(self, counts: Integers, may_move: bool) -> dict[str, Tally | None]:
        """Each rule in words, with its bounds if it is that kind of rule."""
        earlier = {} if may_move else self.earlier
        rules: dict[str, Tally | None] = {self._pinning(p): None for p in np.unique(self.pinned) if p >= 0}
        for name, edges in self.match.items():
            codes, stands = grouped(self.table[name], edges)[0], earlier.get("match", {}).get(name) == edges
            columns = [proportional(codes, n, self.eligible) for n in counts]
            rules[f"matching {name}"] = Tally.of_groups(columns, _STANDING_RULE if stands else FIRM)
        for panel, each in self.quotas:
            (words, column), stands = each.rule(self.table), [panel, list(each)] in earlier.get("quotas", [])
            columns = [
                column if panel in ("", name) else quota(column.group == 1, 0, None) for name in self.sizes
            ]
            rules[f"{words} in {panel or 'each panel'}"] = Tally.of_groups(
                columns, _STANDING_RULE if stands else FIRM
            )
        return rules | {_TOGETHER: None}

    def _pinning(self, panel: int) -> str:
        return f"pinning {some(self.table.index[self.pinned == panel])} to {list(self.sizes)[panel]}"

    def _division(
        self, counts: Integers, lengths: Floats, rules: Mapping[str, Tally | None], may_move: bool
    ) -> Division:
        everyone = np.arange(len(self.table))
        group = self.group if _TOGETHER in rules else everyone
        is_pinned = np.isin(self.pinned, [p for p in range(len(counts)) if self._pinning(p) in rules])
        home = followed(np.where(is_pinned, self.pinned, self.home), group)
        # Those of one group who are pinned apart, or were placed apart, are units of their own.
        unit = np.full(len(everyone), -1)
        pairs = (group * (len(counts) + 1) + home + 1)[self.eligible]
        _, first, unit[self.eligible], size = np.unique(pairs, True, True, True)
        fixed = np.bincount(unit[self.eligible], (is_pinned if may_move else home >= 0)[self.eligible]) > 0

        tallies = [
            *self._size_bounds(counts, lengths, may_move, size.max() - 1),
            *filter(None, rules.values()),
        ]
        tallies += self.aims(counts.min() / len(everyone))
        if may_move and (self.home >= 0).any():
            homes = one_hot(np.where(self.eligible, self.home, -1), len(counts))
            tallies.append(Tally(homes, np.diag(homes.sum(axis=0)), np.inf, _STAYING))
        return Division(counts, unit, home[self.eligible][first], fixed, tallies)

    def _size_bounds(self, counts: Integers, lengths: Floats, may_move: bool, slack: int) -> list[Tally]:
        """`slack` is how far a panel's share of the speakers may be missed, so that sets stay whole."""
        sizes, is_timed = list(self.sizes.values()), np.isfinite(lengths)
        is_rest = np.array([size == REST for size in sizes])
        # The proportions of --match are for a known number of speakers, and several folds must be equal.
        is_open = (is_timed | is_rest) & (is_timed.any() and not self.match and is_rest.sum() < 2)
        play = np.where([isinstance(size, int) for size in sizes], 0, slack)
        play = np.where(is_open | (not (may_move or self.sizes_are_new)), np.inf, play)
        ones, leeway = np.ones(len(self.table)), np.where(is_open, np.inf, 0)
        bounds = [
            Tally.of_amount(ones, (counts - play).clip(1), counts + play),
            Tally.of_amount(ones, counts - leeway, counts + leeway, _SIZE),
        ]
        for p in np.flatnonzero(is_timed):
            margin = np.where(np.arange(len(counts)) == p, _LENGTH_AIM, np.inf)
            bounds.append(Tally.of_amount(self.duration / lengths[p], 1 - margin, 1 + margin, _LENGTH))
        return bounds
