"""The tables and summary of `check`."""

import shlex
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.reporting.base import NEXT_JOB, Excerpt, Kind, Question, Questions, Summary, Table, marked
from voicestore.errors import count_of, some, tally
from voicestore.store.schema import table_of

# The column in which a person answers whether a take is to be recorded again.
ANSWER = "retake"
_SHOWN = ("speaker", "prompt", "text", "reason", "file", "start", "new", "decided", "id")
HEADERS = (ANSWER, "suggestion", *_SHOWN)
_EXAMPLES = 6
# In seconds: the most that the report plays of a take, and what it plays on each side of a fault or a cut.
_LONGEST_CLIP = 30
_AROUND = 2


def rows_of(result: xr.Dataset) -> pd.DataFrame:
    """Return the takes to record, then those for which a good take has come, then the overruled rows.

    Each row also has the suggestion "yes", and the answer that stands in the column `ANSWER`.
    """
    parts = []
    for name in (name for name in ("retake", "spare", "overruled") if f"{name}_id" in result):
        rows = table_of(result, name)
        if "decided" not in rows:
            rows["decided"] = "no" * (name == "overruled")
        if name == "spare":
            rows["reason"] = (
                rows.reason.astype("str") + ". A good take has come since: yes lets it replace this one"
            )
        parts.append(rows.assign(**{ANSWER: rows.decided}, suggestion="yes"))
    return pd.concat(parts, ignore_index=True)


def retake_table(result: xr.Dataset) -> Table:
    """Return the table that a vendor is sent, and that `decide` reads.

    It has the rows of `rows_of` under `HEADERS`. `start` is left out if every take starts at 0.
    """
    rows = rows_of(result)[list(HEADERS)]
    rows["new"] = rows.new.map({True: "new", False: ""})
    return Table("retakes", "Takes to record", rows if rows.start.any() else rows.drop(columns="start"), 2)


def completeness(result: xr.Dataset) -> Table:
    """Return a table of each speaker's good, faulty and missing takes, the least complete first."""
    frame = result[["good", "faulty", "missing"]].to_dataframe().reset_index()
    frame["complete (%)"] = 100 * result.completeness.values
    return Table(
        "completeness", "Speakers, least complete first", frame.sort_values("complete (%)", kind="stable"), 0
    )


def check(result: xr.Dataset) -> Summary:
    """Summarise `check`: count the takes to record again by reason, and name the least complete speakers.

    The summary also says what changed since the last check. It warns of takes whose words were not checked,
    and of faulty takes that are still used beside a good one.
    """
    table = retake_table(result)
    speakers = completeness(result)
    rows = table.frame.head(result.sizes["retake"])
    short = speakers.frame[speakers.frame["complete (%)"] < 100]
    absent = result.attrs.get("absent", [])
    readers = count_of(result.sizes["speaker"] - len(absent), "speaker")
    opening = marked(f"Checked {count_of(result.sizes['take'], 'take')} by {readers}", result)
    answer: list[str | Table] = [
        f"{opening}: {int((result.faulty + result.missing).sum()):,} to record ({tally(rows.reason)})."
        if len(rows)
        else f"{opening}: all are good."
    ]
    if result.attrs.get("unchanged"):
        answer.append("Nothing has changed since the last check.")
    elif since := result.attrs["since"]:
        answer.append(
            f"Since the last check: {since['more_takes']:+,} takes, {int(result.retake_new.sum()):,} new on "
            f"the list, and {since['settled']:,} off it."
        )
    if absent:
        answer.append(f"Missing, though in the speaker table: nothing has come from {some(absent)}.")
    if len(short) and len(rows):
        shares = (f"{name} ({share:.0f}%)" for name, share in short[["speaker", "complete (%)"]].to_numpy())
        answer.append(
            f"Complete: {count_of(len(speakers.frame) - len(short), 'speaker')}. "
            f"Least complete: {some(shares)}."
        )
        first = rows.sort_values("new", ascending=False, kind="stable").head(_EXAMPLES)
        answer.append(
            Table("retakes", "", first[["speaker", "prompt" if first.prompt.any() else "file", "reason"]])
        )
    unused = [why for why in result.unused.values if why]
    if unused:
        answer.append(f"Takes that no command will use: {tally(unused)}.")
    if result.sizes["overruled"]:
        answer.append(f"You have accepted {count_of(result.sizes['overruled'], 'finding')}.")
    if languages := result.attrs.get("languages"):
        answer.append(languages)
    attention = []
    if unread := result.attrs["unread"]:
        cure = (
            "give --recogniser" if result.attrs["has_texts"] else "ingest their texts, and give --recogniser"
        )
        if languages:
            cure = "ingest their texts, and give a --recogniser that knows their language"
        attention.append(
            f"The words of {unread:,} takes were not checked, as too few others read the same text: {cure}."
        )
    if spare := result.sizes.get("spare", 0):
        attention.append(
            f"{spare:,} faulty takes are still used beside a later good take, because nobody asked for a "
            "retake. To replace one, answer its row with yes."
        )
    next_step = NEXT_JOB
    if len(rows) or spare:
        output = result.attrs.get("output")
        next_step = (
            f"answer under `retake` in {output}, and run voicespace decide WORKSPACE {shlex.quote(output)}"
            if output
            else "voicespace check WORKSPACE --output retakes.xlsx"
        )
    usual = "The median take has speech at {level:.0f} dBFS, {snr:.0f} dB over its noise."
    return Summary(
        answer,
        attention,
        next_step,
        [usual.format_map(result.attrs["usual"]), table, speakers],
        {"retakes": rows.to_dict("records"), "speakers": speakers.frame.to_dict("records")},
    )


def _questions(result: xr.Dataset) -> Questions:
    """Return a question for the report for each row of the table.

    The undecided rows come first, and among them the takes that can be heard, and then the new rows.
    """
    rows = rows_of(result)
    order = np.lexsort((~rows.new, rows.utterance < 0, rows.decided != ""))
    asked = []
    row: Any
    for row in rows.iloc[order].itertuples():
        what = f"{row.file or row.prompt or 'A take'}, of {row.speaker}"
        what += f', should say "{row.text}"' * bool(row.text)
        action = "record it again" if row.file else "record it"
        asked.append(Question([row.Index], f"{what}. Found: {row.reason}", action, _clips(row)))
    table = retake_table(result)
    corrections = table.frame.rename(columns={"file": "path", "reason": "why"})
    prompts = rows.prompt.where(rows.prompt != "", rows.text)
    return Questions(table, corrections.assign(action="retake", prompt=prompts), asked)


def _clips(row: Any) -> list[tuple[str, Excerpt]]:
    """Return what to play for a row: the place of its fault if it has any, the take, and a good take."""
    clips = []
    if row.reason.startswith("doubtful cut"):
        clips.append(("With what surrounds it", Excerpt(row.utterance, 0, _LONGEST_CLIP, _AROUND)))
    # The results of earlier releases have no times.
    elif (time := getattr(row, "time", np.nan)) >= 0:
        clips.append((f"At {time:.1f} s", Excerpt(row.utterance, max(time - _AROUND, 0), time + _AROUND)))
    for caption, take in (("This take", row.utterance), ("A good take", row.model)):
        clips += [(caption, Excerpt(take, 0, _LONGEST_CLIP))] * (take >= 0)
    return clips


KINDS = [Kind("check", "Retakes", place=42, questions=_questions)]
