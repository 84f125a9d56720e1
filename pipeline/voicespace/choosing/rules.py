"""Turn the user's rules for a selection into constraints, and name the rules that conflict."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Floats, Integers, Mask
from voicespace.choosing.attributes import NameResolver, group_codes, holders
from voicespace.engine.options import several
from voicespace.selection.appraisal import possible_sizes
from voicespace.selection.constraints import (
    Budget,
    Column,
    Constraints,
    merge_columns,
    one_of_each,
    proportional,
    quota,
)
from voicestore.errors import InputError, some

# A speaker with less than this share of the median speaker's data looks like the average voice.
LITTLE_DATA = 0.25

Rule = TypeVar("Rule")


class Quota(NamedTuple):
    """The minimum and maximum number of selected speakers who have one value of a column."""

    column: str
    value: str
    least: int
    most: int | None

    def __str__(self) -> str:
        amount = f"at least {self.least}" if self.most is None else f"{self.least} to {self.most}"
        return f"{amount} with {self.column} {self.value}"

    def rule(self, table: pd.DataFrame) -> tuple[str, Column]:
        """Return the quota's description for messages, and its bounds on the speakers of `table`."""
        inside = holders("--quota", table[self.column], self.value)
        return f"{self} (the pool has {inside.sum()})", quota(inside, self.least, self.most)


@dataclass(frozen=True)
class Rules:
    """The user's rules for a selection. Each mask and array has a value for each row of `table`.

    Attributes:
        barred: The speakers who may not be chosen unless `required`, by a description of the reason.
        data: Each speaker's amount of data, relative to the median speaker's.
        population: The speakers whose proportions `match` keeps.
        least_kept: How many of the `kept` speakers the selection must contain.
        size_is_free: Whether the rules decide the size. Speakers with little data then never fill it up.
    """

    table: pd.DataFrame
    required: Mask
    excluded: Mask
    population: Mask
    data: Floats
    barred: Mapping[str, Mask] = field(default_factory=dict)
    match: Mapping[str, list[float]] = field(default_factory=dict)
    quotas: Sequence[Quota] = ()
    twins: Sequence[Integers] = ()
    budget: Budget | None = None
    kept: Mask | None = None
    least_kept: int = 0
    size_is_free: bool = False

    def at(self, n: int, fewest: int | None = None) -> Constraints:
        """Return the constraints on selections of size n, or of any size from `fewest` to n."""
        return _combine(self._unconstrained(n, fewest), list(self._by_rule(n, fewest).values()))

    def sizes(self, n: int | None) -> range:
        """Return the feasible sizes: n alone, or the whole range if n is None. The range may be empty.

        The range runs from the smallest to the largest feasible size, and a size in between may be
        infeasible.
        """
        if n is None:
            return possible_sizes(self.at, len(self.table))
        return range(n, n + self.at(n).can_be_met)

    def check(self, n: int | None) -> None:
        """Raise an `InputError` that names the rules which cannot be met together, if any.

        With n None, any size will do. An n above the size of the pool also raises.
        """
        if n and n > len(self.table):
            raise InputError(f"-n is {n}, and the pool has {len(self.table)} speakers. Ask for fewer.")
        if not self.sizes(n):
            size = (n, None) if n else (len(self.table), 1)
            raise conflict(
                f"selection of {n}" if n else "selection",
                self._by_rule(*size),
                lambda rules: _combine(self._unconstrained(*size), rules).can_be_met,
            )

    def allowing_twins(self, n: int | None) -> "Rules":
        """Return the rules without as few sets of twins as a selection of size n needs to be feasible.

        Twins are usually only suspected, and a suspicion must not make a request impossible. Sets are dropped
        from the front of `twins`. The rules are unchanged if they are already feasible, or if dropping every
        set would not help.
        """
        if not self.twins or self.sizes(n) or not replace(self, twins=()).sizes(n):
            return self
        counts = range(1, len(self.twins) + 1)
        fewest = 1 + bisect_left(
            counts, True, key=lambda k: bool(replace(self, twins=self.twins[k:]).sizes(n))
        )
        return replace(self, twins=self.twins[fewest:])

    def keeping(self, n: int | None, size_before: int, max_changes: int | None) -> "Rules":
        """Return the rules with as many kept speakers required as is feasible, or all but `max_changes`.

        `size_before` is the size of the kept selection. Changes are counted from the smaller of it and n.
        InputError is raised if the rules need more than `max_changes`.
        """
        assert self.kept is not None
        counts = range(1, int(self.kept.sum()) + 1)
        most = bisect_left(counts, True, key=lambda least: not replace(self, least_kept=least).sizes(n))
        slots = min(size_before, n or size_before)
        if max_changes is not None and slots - most > max_changes:
            raise InputError(
                f"--max-changes is {max_changes}, but the constraints need {slots - most} of the kept "
                "selection to be replaced. Allow as many."
            )
        return replace(self, least_kept=most if max_changes is None else max(0, slots - max_changes))

    def continuing(self, n: int | None, size_before: int) -> tuple["Rules", list[str]]:
        """Return rules that keep every kept speaker who is still allowed, and the options dropped to do so.

        The pool's proportions shift as it changes. That alone must not remove anyone from a selection. If
        necessary `--match` is dropped, and then `--quota` too. If that is not enough, nothing is dropped, and
        as many speakers are kept as is feasible.
        """
        assert self.kept is not None
        may_stay = (
            self.kept & ~np.any([self.excluded, *self.barred.values()], axis=0) | self.kept & self.required
        )
        staying = min(int(may_stay.sum()), n or size_before)
        relaxed = {
            "": self,
            "--match": replace(self, match={}),
            "--quota": replace(self, match={}, quotas=()),
        }
        for k, rules in enumerate(relaxed.values()):
            if (held := replace(rules, least_kept=staying)).sizes(n):
                return held, [name for name in list(relaxed)[1 : k + 1] if name != "--match" or self.match]
        return self.keeping(n, size_before, None), []

    def _unconstrained(self, n: int, fewest: int | None) -> Constraints:
        """Return constraints that fix only the size: n, or from `fewest` to n."""
        return replace(Constraints.none(n, len(self.table)), fewest=fewest)

    def _by_rule(self, n: int, fewest: int | None) -> dict[str, Constraints]:
        """Return the constraints that each rule imposes alone, by the rule's description."""
        free = self._unconstrained(n, fewest)
        ids = self.table.index
        barred = {words: mask & ~self.required for words, mask in self.barred.items()}
        barred = {f"excluding {some(ids[self.excluded])}": self.excluded, **barred}
        open_to = ~np.any(list(barred.values()), axis=0)
        thin = self._too_little_data(open_to, 1 if self.size_is_free else n)
        barred[f"passing over {some(ids[thin])}, who have too little data"] = thin

        rules = {f"including {some(ids[self.required])}": replace(free, required=self.required)}
        rules |= {words: replace(free, allowed=~mask) for words, mask in barred.items()}
        columns = {
            f"matching {name}": proportional(codes, n, self.population, fewest)
            for name, codes in self.matched_groups.items()
        }
        columns |= self._fixed_columns
        rules |= {words: replace(free, columns=(column,)) for words, column in columns.items()}
        if self.budget:
            words = "the length asked for" if self.budget.least else f"a budget of {self.budget.limit:g}"
            rules[words] = replace(free, budget=self.budget)
        if self.kept is not None and self.least_kept:
            staying = self.kept & open_to
            rules[f"keeping {self.least_kept} of the earlier selection"] = (
                replace(free, required=staying)
                if staying.sum() == self.least_kept
                else replace(free, columns=(quota(self.kept, self.least_kept, None),))
            )
        return rules

    def _too_little_data(self, open_to: Mask, n: int) -> Mask:
        """Return which speakers to pass over for having too little data.

        If a selection of size n needs some of them, the speakers with the most data are allowed. Too little
        is below `LITTLE_DATA`. Only speakers in `open_to` are marked, and never required or kept speakers.
        """
        settled = self.required if self.kept is None else self.required | self.kept
        thin = np.flatnonzero((self.data < LITTLE_DATA) & open_to & ~settled)
        doubles = sum(max(0, open_to[each].sum() - max(1, self.required[each].sum())) for each in self.twins)
        spare = max(0, int(open_to.sum() - doubles) - n)
        return np.isin(np.arange(len(open_to)), thin[np.argsort(self.data[thin], kind="stable")][:spare])

    @cached_property
    def matched_groups(self) -> dict[str, Integers]:
        """Each speaker's group number, for each matched column."""
        return {name: group_codes(self.table[name], edges)[0] for name, edges in self.match.items()}

    @cached_property
    def _fixed_columns(self) -> dict[str, Column]:
        """The bounds that do not depend on the size, by description: the quotas and the rule for twins."""
        columns = dict(each.rule(self.table) for each in self.quotas)
        if self.twins:
            sets = some(" and ".join(self.table.index[each]) for each in self.twins)
            columns[f"at most one of each set of twins ({sets})"] = one_of_each(self.twins, self.required)
        return columns


def conflict(what: str, rules: Mapping[str, Rule], can_be_met: Callable[[list[Rule]], bool]) -> InputError:
    """Return an error that names a minimal set of the rules that cannot be met together.

    `rules` are keyed by their descriptions, and `can_be_met` tests a list of them. `what` is the thing
    sought, such as "selection of 20". The error is not raised.
    """
    needed = dict(rules)
    for words in rules:
        if not can_be_met([rule for other, rule in needed.items() if other != words]):
            del needed[words]
    named = "; ".join(needed or rules)
    return InputError(f"No {what} can meet {'this' if len(needed) == 1 else 'these together'}: {named}.")


def match_edges(match: Any) -> dict[str, list[float]]:
    """Return each name in `--match`, with the edges of its bands if they were given.

    `match` is a name, several names, or a mapping from names to edges. A name without edges gets an empty
    list. Edges that are not numbers raise InputError.
    """
    bands = match if isinstance(match, Mapping) else dict.fromkeys(several(match))
    try:
        return {name: [] if each is None else list(map(float, each)) for name, each in bands.items()}
    except (TypeError, ValueError):
        raise InputError(f"match is {match}. Give columns, or each with a list of its band edges.") from None


def matched_columns(match: Any, resolver: NameResolver) -> dict[str, list[float]]:
    """Return `match_edges` under the names that the columns have in the speaker table.

    The edges of names that mean one column are merged and sorted. The resolver records the columns' use, and
    raises InputError for an unknown name.
    """
    columns: dict[str, list[float]] = {}
    for name, each in match_edges(match).items():
        name = resolver.column("--match", name)
        columns[name] = sorted({*columns.get(name, []), *each})
    return columns


def quota_list(quotas: Mapping[str, Mapping[Any, Any]] | None, resolver: NameResolver) -> list[Quota]:
    """Flatten {column: {value: amount}} into a list of `Quota`, with the speaker table's column names."""
    return [
        _quota(resolver.column("--quota", name), *item)
        for name, each in (quotas or {}).items()
        for item in each.items()
    ]


def _quota(column: str, value: Any, amount: Any) -> Quota:
    """Validate one quota. `value` may be a (low, high) range, and `amount` a count or (least, most).

    Return it as a `Quota`. A single count is exact, and None leaves an end open. An amount that is negative
    or not an integer raises InputError.
    """
    if isinstance(value, tuple):
        value = "..".join("" if end is None else str(end) for end in value)
    ends = list(amount) if isinstance(amount, tuple | list) else [amount, amount]
    if len(ends) != 2 or not all(
        end is None or (isinstance(end, int | np.integer) and end >= 0) for end in ends
    ):
        raise InputError(
            f"The quota for {column} {value} is {amount}. Give a count, or the least and the most."
        )
    return Quota(column, str(value), int(ends[0] or 0), None if ends[1] is None else int(ends[1]))


def _combine(free: Constraints, rules: Sequence[Constraints]) -> Constraints:
    """Return the constraints `free` with those of all the rules added.

    A speaker is required if any rule requires them, and allowed if every rule allows them. The first budget
    applies.
    """
    return replace(
        free,
        required=np.any([free.required, *(rule.required for rule in rules)], axis=0),
        allowed=np.all([free.allowed, *(rule.allowed for rule in rules)], axis=0),
        columns=merge_columns([column for rule in rules for column in rule.columns]),
        budget=next((rule.budget for rule in rules if rule.budget), None),
    )
