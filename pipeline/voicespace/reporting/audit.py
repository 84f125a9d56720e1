"""The tables and summary of `audit`."""

import shlex
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.base import NEXT_JOB, Kind, Question, Questions, Summary, Table, frame_of, marked
from voicestore.errors import count_of, some
from voicestore.store.schema import table_of

# For each list: its title, and the headers of the variables that are shown.
_SHOWN = {
    "twin": (
        "Two ids that may be one person",
        {"speaker": "id", "other": "other id", "contradiction": "but"},
    ),
    "stray": (
        "Takes that may be under the wrong id",
        {"take": "take", "speaker": "filed under", "sounds_like": "sounds like"},
    ),
    "mixed": (
        "Ids that may hold two people",
        {"speaker": "id", "takes": "takes", "second_takes": "in the second voice"},
    ),
    "copy": (
        "Copies of one recording",
        {"take": "take", "speaker": "filed under", "of_take": "copy of", "of_speaker": "which is under"},
    ),
}
# The columns of the table of corrections.
COLUMNS = (
    *("apply", "suggestion", "action", "speaker", "to", "path", "start", "end", "channel"),
    *("score", "why", "note", "decided", "id"),
)
LISTS = tuple(_SHOWN)
_LEAKS = ("speaker", "twin", "copy", "text")
# The exit status for a split that leaks. 1 and 2 are for errors.
LEAKY = 3
# A panel is called unlike the pool if no random split is as far, and it is this many times their mean.
_SKEWED = 1.5


def likeliest(rows: pd.DataFrame, beyond: int = 0) -> pd.DataFrame:
    """Return the rows of one of the `LISTS` that are flagged, and the first `beyond` of the others."""
    return rows[rows.flagged | (np.cumsum(~rows.flagged) <= beyond)]


def suspects(audit: xr.Dataset, name: str, beyond: int = 0) -> Table:
    """Return a table of one of the audit's `LISTS`: the flagged rows, and the next `beyond` rows.

    The table's index is the position along the list's dimension.
    """
    title, headers = _SHOWN[name]
    rows = likeliest(table_of(audit, name), beyond)
    frame = rows[[*headers, "score"]].rename(columns=headers)
    if beyond:
        frame["flagged"] = np.where(rows.flagged, "yes", "no")
    return Table(f"audit-{name}", marked(title, audit), frame, digits=1 if name in ("twin", "stray") else 2)


def corrections_table(audit: xr.Dataset) -> Table:
    """Return the table of suggested corrections, which a person answers and `decide` reads.

    It has the `COLUMNS`. For a result of format 3 or earlier, suggestions are moved out of the column
    `apply`.
    """
    rows = table_of(audit, "row")
    if "suggestion" not in rows:
        # Up to format 3, the suggestion stood in place of the answer.
        decided = rows["apply"].where(rows["list"] == "", "")
        rows = rows.assign(
            suggestion=rows["apply"].where(decided == "", ""), apply=decided, decided=decided, id=""
        )
    rows = rows[list(COLUMNS)].astype({"channel": "Int64"})
    return Table("corrections", "Corrections", rows.round({"score": 2}))


def leak_table(leaks: xr.Dataset) -> Table:
    """Return a table of the speakers, recordings and texts that are in more than one panel."""
    rows = table_of(leaks, "leak")[["kind", "item", "panels", "takes"]]
    return Table("leaks", marked("In more than one panel", leaks), rows)


def overlaps(leaks: xr.Dataset) -> Table:
    """Return a table of the percentage of each panel's takes that leak, by kind of leak."""
    columns = {"panel": leaks.panel_name, "speakers": leaks.panel_speakers, "takes": leaks.panel_takes}
    shares = {f"{kind} %": 100 * leaks.touched.sel(overlap=kind) for kind in _LEAKS}
    title = marked("Takes whose speaker, twin, copy or text is in another panel", leaks)
    return Table("overlaps", title, frame_of(columns | shares))


def skews(leaks: xr.Dataset) -> Table:
    """Return a table of each panel's distance from the pool, beside that of random splits."""
    headers = {"skew": "distance", "random_skew": "of random splits", "skew_chance": "share of them as far"}
    rows = leaks[list(headers)].to_dataframe(["panel_name", "aspect"]).rename_axis(["panel", "in"])
    frame = rows.reset_index().rename(columns=headers)
    return Table("skews", marked("Each panel's distance from the pool", leaks), frame, digits=3)


def audit(result: xr.Dataset) -> Summary:
    """Summarise `audit`: give the leaks of a split, the suspect ids and takes, or both.

    The exit status is `LEAKY` if a split leaks a person or a recording, or its ids are not people. Suspects
    alone give 0.
    """
    if "leak_kind" not in result:
        return _suspects(result)
    leaks = _leaks(result)
    if "twin_score" not in result:
        return leaks
    found = _suspects(result)
    return Summary(
        [*leaks.answer, *found.answer],
        [*leaks.attention, *found.attention],
        leaks.next_step or found.next_step,
        [*leaks.details, *found.details],
        {**leaks.data, **found.data},
        leaks.status,
    )


def _leaks(result: xr.Dataset) -> Summary:
    """Summarise the audit of a split: say whether it leaks, what is shared, and which panels are skewed.

    A shared text is listed but does not fail the audit, since many corpora are meant to repeat their words.

    A leak, or ids that are not people, give the exit status `LEAKY`. The headline names the worst test or
    eval panel if one leaks, and otherwise the worst panel. A panel is skewed if no random split is as far
    from the pool, and it is more than `_SKEWED` times as far as their mean.
    """
    listed = leak_table(result)
    touched = result.touched.to_pandas()
    items = listed.frame.groupby("kind")["item"].agg(list)
    nouns = {"speaker": "speaker", "twin": "person", "copy": "recording", "text": "text"}
    titles = {"twin": "Under two ids", "copy": "Copied"}
    opening = marked(f"The split by {result.split_column.item()}", result)
    leaking = touched.loc["any"]
    tested = leaking[leaking.index.str.casefold().str.startswith(("test", "eval"))]
    worst = (tested if tested.any() else leaking).idxmax()
    # The results of earlier releases lack this variable.
    not_people = result.not_people.item() if "not_people" in result else ""
    verdict = "is clean: no person or recording was found in two panels."
    if touched.loc["speaker"].any():
        verdict = "is clean: it divides each speaker's takes, and no recording was found in two panels."
    next_step = ""
    if not_people:
        verdict = f"cannot be trusted, because its ids are not people. {not_people}"
        next_step = "ingest the corpus again with an id for each person"
    elif leaking.any():
        verdict = (
            f"leaks: {100 * leaking[worst]:.3g}% of the takes of {worst} share a person or "
            "a recording with another panel."
        )
        next_step = NEXT_JOB
    answer: list[str | Table] = [
        f"{opening} {verdict}",
        *(
            f"  {titles.get(kind, 'Shared')}, {count_of(len(items[kind]), noun)}: "
            + some(items[kind], 2 if kind in ("copy", "text") else 8)
            for kind, noun in nouns.items()
            if kind in items
        ),
        overlaps(result),
    ]
    is_skewed = ((result.skew_chance == 0) & (result["skew"] > _SKEWED * result.random_skew)).to_pandas()
    times = (result["skew"] / result.random_skew).to_pandas()
    attention = [
        f"{panel} is further from the pool than in any random split: "
        + some([f"{times[panel][name]:.1f} times as far in {name}" for name in far.index[far]], 4)
        + "."
        for panel, far in is_skewed.items()
        if far.any()
    ]
    return Summary(
        answer,
        attention,
        next_step,
        [listed, skews(result)],
        {"leaks": listed.frame.to_dict("records"), "touched": touched.to_dict()},
        LEAKY if leaking.any() or not_people else 0,
    )


def _suspects(result: xr.Dataset) -> Summary:
    """Summarise the audit of a corpus: count and name the suspect ids and takes of each kind.

    Only flagged rows count. The details add the next ten rows of each list, and the notes count the takes
    that could not be checked.
    """
    found = {name: likeliest(table_of(result, name)) for name in LISTS}
    twins, strays, mixed, copies = found.values()
    pairs = [
        f"{t.speaker} = {t.other}" + f" (but {t.contradiction})" * bool(t.contradiction)
        for t in twins.itertuples()
    ]
    lines = [
        ("One person under two ids", "pair", pairs, 8),
        ("Under the wrong id", "take", [f"{s.take} (like {s.sounds_like})" for s in strays.itertuples()], 2),
        ("Two people under one id", "id", list(mixed.speaker), 8),
        ("Copies of another recording", "take", list(copies["take"]), 2),
    ]
    takes = result.attrs["take_count"]
    suspected = sum(map(len, found.values()))
    opening = f"Audited {count_of(result.attrs['speaker_count'], 'speaker')} and {count_of(takes, 'take')}"
    verdict = f"{count_of(suspected, 'suspect')} to listen to" if suspected else "nothing is flagged"
    answer = [
        f"{marked(opening, result)}: {verdict}.",
        *(
            f"  {title}: " + (f"{count_of(len(names), noun)}: {some(names, most)}" if names else "none")
            for title, noun, names, most in lines
        ),
    ]
    attention = [
        f"{count_of(count, 'take')} could not be checked: {'each' if count > 1 else 'it'} {cause}."
        for cause, count in result.attrs["unjudged"].items()
        if count
    ]
    if len(twins):
        attention.append(
            "Until twins are merged, split keeps them in one panel and select chooses at most one."
        )
    next_step = "voicespace audit WORKSPACE --output corrections.csv"
    if output := result.attrs.get("output"):
        answer.append(f"The suggestions are in {output}. Nothing else was changed.")
        next_step = (
            "listen in `voicespace report WORKSPACE`, answer yes or no under apply, and run "
            f"voicespace decide WORKSPACE {shlex.quote(output)}"
        )
    return Summary(
        answer,
        attention,
        next_step if suspected else NEXT_JOB,
        [
            f"Compared by: {', '.join(result.attrs['evidence'])}.",
            *(suspects(result, name, 10) for name in LISTS),
        ],
        {name: rows.to_dict("records") for name, rows in found.items()},
    )


def _questions(result: xr.Dataset) -> Questions:
    """Return a question for the report for each suspect that has rows in the table of corrections."""
    if "row_list" not in result:
        # An earlier release kept no such table.
        return Questions(Table("corrections", "", pd.DataFrame()), pd.DataFrame(), [])
    lists = {name: table_of(result, name) for name in LISTS}
    by_suspect: Any = table_of(result, "row").groupby(["list", "entry"], sort=False)
    asked = [
        _describe_suspect(name, lists[name].iloc[entry], own) for (name, entry), own in by_suspect if name
    ]
    table = corrections_table(result)
    return Questions(table, table.frame, asked)


def _describe_suspect(name: str, one: pd.Series, rows: pd.DataFrame) -> Question:
    """Return the question about one suspect, who has the row `one` in the list `name`.

    `rows` are the suspect's rows of the table of corrections.
    """
    may = "is probably" if one.flagged else "may be"
    if name == "twin":
        what = f"{one.speaker} {may} the same person as {one.other}"
        what += f", although {one.contradiction}" * bool(one.contradiction)
        action = f"merge {one.speaker} into {one.other}"
        takes = [(one.speaker, one.utterance), (one.other, one.other_utterance)]
    elif name == "stray":
        what = f"{one['take']} {may} not by {one.speaker}, and is most like {one.sounds_like}"
        action = f"move it to {one.sounds_like}" if rows.action.iloc[0] == "move" else "drop it"
        takes = [
            ("This take", one.utterance),
            (one.speaker, one.own_utterance),
            (one.sounds_like, one.match_utterance),
        ]
    elif name == "mixed":
        what = f"{one.speaker} {may} two people"
        action = f"drop the second voice, which has {one.second_takes} of the {one.takes} takes"
        takes = [("First voice", one.utterance), ("Second voice", one.second_utterance)]
    else:
        what = f"{one['take']}, of {one.speaker}, is a copy of {one.of_take}, of {one.of_speaker}"
        action = "drop the copy"
        takes = [("Copy", one.utterance), ("Original", one.of_utterance)]
    return Question(rows.index.tolist(), what, action, takes)


KINDS = [Kind("leaks", "Leaks", place=44), Kind("audit", "Audit", place=45, questions=_questions)]
