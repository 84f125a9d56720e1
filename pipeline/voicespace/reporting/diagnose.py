"""The tables and summary of `diagnose`."""

import math

import pandas as pd
import xarray as xr

from voicespace.reporting.base import Kind, Summary, Table, marked
from voicestore.errors import some

_MOST_FINDINGS = 8
_MOST_NAMED = 5
_MOST_IN_HEADLINE = 3


def diagnose(result: xr.Dataset) -> Summary:
    """Summarise `diagnose`: give the mean score, the groups that do worse, and whom to collect more of.

    The answer shows at most `_MOST_FINDINGS` groups, the strongest first, and one band of each numeric
    column. The details have every group, and the speakers without a score.
    """
    groups = _groups(result)
    options = result.attrs["options"]
    digits = _digits(result)
    mean, low, high = (f"{groups[name].iloc[0]:.{digits}f}" for name in ("mean", "low", "high"))
    found = groups[groups.finding].sort_values("strength", ascending=False)
    # For a numeric column, show only the worst band, since its neighbours add nothing.
    shown = found[~(found.group.str.contains("..", regex=False) & found.group_column.duplicated())]
    rows = result.attrs["rows"]
    people = result.attrs["people"]
    overall = (
        f"{marked('Mean ' + options['score'], result)} is {mean} (95% interval {low} to {high}), over "
        f"{f'{rows:,} scores of ' * (rows > people)}{people:,} speakers. "
        f"{options['better'].capitalize()} is better."
    )
    answer: list[str | Table]
    waiting = unscored(result)
    details = [_table("groups", "Every group", groups, digits), waiting]
    if len(found):
        top = shown.head(_MOST_IN_HEADLINE)
        worst = (
            f"{name}, at {mean:.{digits}f} against {others:.{digits}f} for the rest"
            for name, mean, others in zip(_describe(top), top["mean"], top.others, strict=True)
        )
        answer = [
            f"The model does significantly worse for {'; '.join(worst)}.",
            f"It does so in {len(found)} of the {len(groups) - 1} groups tested. "
            "Groups overlap, so several may have one cause.",
            overall,
            _table("findings", "", shown.head(_MOST_FINDINGS), digits),
        ]
        details.append(_table("findings", "Every finding", found, digits))
    else:
        answer = [
            f"The model is not significantly worse in any of the {len(groups) - 1} groups tested.",
            overall,
        ]
    return Summary(
        [*answer, *_voices(result, groups, waiting)],
        [],
        "voicespace report WORKSPACE",
        details,
        {
            "name": result.attrs["name"],
            **{name: groups[name].iloc[0] for name in ("mean", "low", "high")},
            "explained": result.explained.item(),
            "voices_matter": result.voices_matter.item(),
            "findings": found.group.tolist(),
            "groups": groups.to_dict("records"),
            "unscored": waiting.frame.to_dict("records"),
        },
    )


def _voices(result: xr.Dataset, groups: pd.DataFrame, waiting: Table) -> list[str]:
    """Return sentences on how much of the scores' variance the voices explain, and whom to collect.

    If the voices explain no significant part, there is only a line that says so. Otherwise a last line names
    the likely hardest speakers in `waiting`, the table of those without a score, if it has any.
    """
    chance = result.chance_share.item()
    noise = f" About {chance:.0%} of that variance is noise from having few scores per speaker." * (
        chance >= 0.1
    )
    if not result.voices_matter:
        return [f"Voices and traits explain no significant part of the variance among speakers.{noise}"]
    lines = [
        f"Voices and traits explain {result.explained.item():.0%} of the variance among speakers, "
        f"on speakers held out.{noise}"
    ]
    kinds = _describe(groups[groups.collect > 0].sort_values("collect"))
    like = some(_hardest_first(result).dropna().index[:_MOST_NAMED])
    lines.append(f"Collect more speakers{' with ' * bool(kinds)}{'; '.join(kinds)}. They sound like: {like}.")
    if len(waiting.frame):
        lines.append(
            f"Likely the hardest of those with no score: {some(waiting.frame.speaker, _MOST_NAMED)}."
        )
    return lines


def _describe(groups: pd.DataFrame) -> list[str]:
    """Return each group's name, after its description in words if it has any."""
    pairs = zip(groups.group, groups.group_about, strict=True)
    return [f"{about} ({name})" if about else name for name, about in pairs]


def unscored(result: xr.Dataset) -> Table:
    """Return a table of the speakers who have no score, with predicted scores, the hardest first.

    It is empty unless the voices predict the scores.
    """
    ranked = _hardest_first(result)
    ranked = ranked[ranked.score.isna() & ranked.expected.notna()]
    return Table("unscored", "Speakers with no score", ranked.expected.reset_index(), _digits(result))


def _hardest_first(result: xr.Dataset) -> pd.DataFrame:
    """Return each speaker's score and predicted score, sorted with the worst prediction first."""
    table = result[["score", "expected"]].to_dataframe()
    return table.sort_values(
        "expected", ascending=result.attrs["options"]["better"] == "higher", kind="stable"
    )


def _groups(result: xr.Dataset) -> pd.DataFrame:
    """Return the result's variables along `group` as a DataFrame."""
    return pd.DataFrame(
        {name: each.values for name, each in result.variables.items() if each.dims == ("group",)}
    )


def _table(name: str, title: str, groups: pd.DataFrame, digits: int) -> Table:
    """Return a table of groups with their mean scores and intervals, under readable headers."""
    headers = {"group": "group", "group_about": "in words", "group_speakers": "speakers"}
    headers |= {"mean": "mean", "low": "95% from", "high": "to", "others": "all others"}
    return Table(name, title, groups[list(headers)].rename(columns=headers), digits)


def _digits(result: xr.Dataset) -> int:
    """Return how many decimals show the width of the mean's interval to two significant figures.

    The result is at most 8, and is 2 if the interval has no width.
    """
    width = result.high.values[0] - result.low.values[0]
    return min(8, max(0, 1 - math.floor(math.log10(width)))) if width > 0 else 2


def _tables(result: xr.Dataset) -> list[Table]:
    """Return the tables of groups and of speakers that `report --tables` writes for a diagnosis."""
    speakers = _hardest_first(result).join(result.region.to_series()).reset_index()
    return [Table("", "", _groups(result)), Table("speakers", "", speakers)]


def _colours(result: xr.Dataset) -> dict[str, pd.Series]:
    """Return each speaker's score, predicted score and region, by which the report's map can be coloured."""
    named = result.attrs["name"].partition("/")[2]
    score = result.attrs["options"]["score"] + f" of {named}" * bool(named)
    return {
        score: result.score.to_series(),
        f"expected {score}": result.expected.to_series(),
        "region of voices": result.region.to_series(),
    }


KINDS = [Kind("diagnosis", "Where the model fails", place=35, tables=_tables, colours=_colours)]
