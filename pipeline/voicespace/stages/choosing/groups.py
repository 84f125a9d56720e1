"""The groups in which `diagnose` looks for worse scores, and how they are put in words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from voicespace.acoustics.arrays import Floats, Integers, unit_length
from voicespace.diagnosis.means import Scores, intervals
from voicespace.diagnosis.significance import LEVEL, Contrasts, contrasts, corrected_p
from voicespace.selection.panels import one_hot
from voicespace.stages.shared.panels import classes

REGION = "voices"
# A group needs so many speakers. Of a column's groups, only the largest are tried.
FEWEST_SPEAKERS, _MOST_GROUPS = 5, 40
# A description names so many groups, each of which correlates at least so much with what is described.
_MOST_NAMED, _LEAST_CORRELATION = 3, 0.3

# The lowest and the highest band of each measure.
_IN_WORDS = {
    "pitch": ("low pitch", "high pitch"),
    "pitch_range": ("flat intonation", "lively intonation"),
    "rate": ("slow speech", "fast speech"),
    "pause_share": ("few pauses", "many pauses"),
    "snr": ("noisy recordings", "clean recordings"),
    "level": ("quiet recordings", "loud recordings"),
    "bandwidth": ("narrow bandwidth", "wide bandwidth"),
    "duration": ("short takes", "long takes"),
    "uncertainty": ("speech that a recogniser is sure of", "speech that a recogniser is unsure of"),
}


@dataclass(frozen=True)
class Grouping:
    """The groups of one column.

    Attributes:
        groups: A row for each, with the variables that name it in the result.
        inside: 1 where a row of scores is in a group. Shape (rows, groups).
        tested: Those columns and then, for numbers, their ranks downward and upward.
        speaks_for: The group of each tested column. A trend counts for the band at its worse end.
    """

    groups: pd.DataFrame
    inside: sparse.csc_array
    tested: sparse.csc_array
    speaks_for: Integers


def grouping(name: str, column: pd.Series, person: Integers, measure: str = "") -> Grouping | None:
    """A column's classes, or its quartiles. None if it has no group of enough speakers that is not everyone.

    Args:
        person: Each row's speaker, as a number.
        measure: The measure that the column holds, if it is one of ours.
    """
    is_number = pd.api.types.is_numeric_dtype(column)
    column = column.astype(float) if is_number else column
    if measure and (largest := column.abs().max()) > 0:
        # Three digits are enough for a band's name.
        column = column.round(2 - int(np.floor(np.log10(largest))))
    codes, values = classes(column, speaker=person)
    is_known = codes >= 0
    pairs = np.unique(codes[is_known] * (person.max() + 1) + person[is_known])
    speakers = np.bincount(pairs // (person.max() + 1), minlength=len(values))
    most = np.sort(np.argsort(-speakers, kind="stable")[:_MOST_GROUPS])
    kept = most[speakers[most] >= FEWEST_SPEAKERS]
    if not len(kept) or (len(values) == 1 and is_known.all()):
        return None
    inside = one_hot(codes, len(values)).tocsc()[:, kept]
    groups = pd.DataFrame({"group": [f"{name}={values[k]}" for k in kept], "group_column": name})
    groups = groups.assign(group_about="", group_speakers=speakers[kept])
    ends = [0, len(kept) - 1]
    if is_number and len(kept) > 1:
        groups.loc[ends, "group_about"] = _IN_WORDS.get(measure, ("", ""))
    if not is_number or len(kept) < 3:
        return Grouping(groups, inside, inside, np.arange(len(kept)))
    rank = column.rank(pct=True).fillna(0.5).to_numpy()
    tested = sparse.hstack([inside, sparse.csc_array(np.column_stack([1 - rank, rank]))], format="csc")
    return Grouping(groups, inside, tested, np.array([*range(len(kept)), *ends]))


def compared(
    scores: Scores,
    worse: int,
    groupings: Iterable[Grouping],
    blocks: Sequence[Floats],
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, Floats, float]:
    """Estimate and test every group. `worse` is 1 if higher scores are worse, and -1 if lower ones are.

    Returns:
        A row for each group, after one for `all`; their `shares`, for `most_alike`; and the corrected p-value
        of the `blocks` of features.
    """
    faults, ones = (
        replace(scores, value=worse * scores.value),
        sparse.csc_array(np.ones((len(scores.value), 1))),
    )
    names = {"group": ["all"], "group_column": "", "group_about": "", "group_speakers": len(scores.totals)}
    tables: list[pd.DataFrame] = []
    parts, speaks_for = [], []
    for each in chain([Grouping(pd.DataFrame(names), ones, ones, np.zeros(1, int))], groupings):
        mean, low, high = intervals(scores, each.inside)
        sizes = scores.weight @ each.inside
        rest = scores.weight.sum() - sizes
        others = (scores.weight @ scores.value - sizes * mean) / np.where(rest > 1e-6, rest, np.nan)
        speaks_for += list(each.speaks_for + sum(map(len, tables)))
        tables.append(each.groups.assign(mean=mean, low=low, high=high, others=others))
        parts.append(contrasts(faults, each.tested))
    tried = Contrasts(*map(np.hstack, zip(*parts, strict=True)))
    p, z, overall = corrected_p(faults, tried, blocks, rng)
    tests = pd.DataFrame({"p": p, "strength": z}, speaks_for)
    groups = pd.concat(tables, ignore_index=True).join(
        tests.groupby(level=0).agg({"p": "min", "strength": "max"})
    )
    groups["finding"] = (groups.p <= LEVEL) & (worse * (groups["mean"] - groups.others) > 0)

    # A group that all speakers have a part in, such as a prompt, describes nobody.
    shares = (tried.shares * tried.between)[:, ~tests.index.duplicated()]
    for k in groups.index[is_region := groups.group_column == REGION]:
        alike = groups.loc[most_alike(shares[:, k], shares, groups[~is_region])]
        groups.loc[k, "group_about"] = ", ".join(
            alike.group_about.where(alike.group_about != "", alike.group)
        )
    return groups, shares, overall


def most_alike(values: Floats, shares: Floats, groups: pd.DataFrame) -> list[int]:
    """Of these groups, the few that best describe the speakers with high values: one at most of a column.

    Args:
        shares: How much of each speaker is in each group. Shape (speakers, groups), by the index of `groups`.
    """
    centred = shares[:, groups.index].T - shares[:, groups.index].mean(axis=0)[:, None]
    alike = groups.assign(correlation=unit_length(centred) @ unit_length((values - values.mean())[None])[0])
    alike = alike[alike.correlation >= _LEAST_CORRELATION].sort_values("correlation", ascending=False)
    return alike.drop_duplicates("group_column").index[:_MOST_NAMED].tolist()
