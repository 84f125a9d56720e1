"""From the takes' faults to the list of what to record: less what was replaced, and with what never came."""

import numpy as np
import pandas as pd

from voicespace.checking.owed import missing_takes
from voicespace.stages.checking.findings import readers_differ
from voicespace.stages.shared.retaking import GRAVE, NO_SPEECH, REQUESTED, apply_answers, wanted_readings
from voicestore.inputs.corrections import anchor, finding_id
from voicestore.store.decisions import QUALITY
from voicestore.store.results import Result
from voicestore.store.utterances import column
from voicestore.store.workspace import Workspace

MISSING = "missing"
COLUMNS = ["speaker", "prompt", "text", "file", "start", "reason", "id", "utterance", "model", "decided"]


def listed(takes: pd.DataFrame, features: Result, workspace: Workspace) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the takes with their final `flag` and `unused`, and the rows of the table.

    Each row is in one `list`. `retake` has what is to be recorded: the retakes that a person asked for,
    the faulty takes of a line that still lacks good ones, and what never came. `spare` has the faulty takes
    for which a good one has come unasked. `overruled` has the findings that a person has refused.

    Args:
        takes: With the columns that `faults` returns.
    """
    takes = takes.assign(flag=takes.reason, unused=takes.reason.where(takes.is_certain, ""))
    takes = apply_answers(takes, workspace)
    takes["reason"] = takes.reason.where(takes.reason != "", takes.flag)
    is_good = takes.flag == ""
    is_open = ~is_good & ~takes.unused.str.startswith("replaced")
    slots, wanted = wanted_readings(takes, takes["item"])
    lacking = wanted - is_good.groupby(slots).transform("sum")
    newest_first = takes[is_open].sort_values("arrival", kind="stable")[::-1]
    is_needed = newest_first.groupby(slots).cumcount().reindex(takes.index) < lacking
    has_later_take = takes.arrival.where(is_good, -1).groupby(slots).transform("max") > takes.arrival
    lists = {
        "retake": is_needed | (is_open & (takes.answer == "retake")),
        "spare": is_open & takes.used & (takes.unused == "") & has_later_take,
        "overruled": (takes.answer == "keep") & (takes.reason != ""),
    }
    rows = takes.assign(list=np.select(list(lists.values()), list(lists), ""), utterance=takes.index)
    rows = rows.assign(path=takes.stored)[rows.list != ""]
    # An id that ends in `s` is about the sound alone, so its answer says nothing of the take's words.
    rows["id"] = rows["take"].map(finding_id).astype("str") + np.where(
        rows.reason.str.startswith(GRAVE), "", "s"
    )
    rows = pd.concat([rows, _with_answers(_absent(takes, features), takes, workspace)], ignore_index=True)
    rows = rows[~rows["item"].isin(takes["item"][takes.is_struck]) | (rows.answer != "")]
    rows["decided"] = rows.answer.replace({"retake": "yes", "keep": "no"})
    typical = (
        takes[is_good & (takes["item"] != "")].sort_values("cost", kind="stable").drop_duplicates("item")
    )
    rows["model"] = rows["item"].map(pd.Series(typical.index, typical["item"])).fillna(-1)
    rows = rows.rename(columns={"path": "file"}).sort_values(["speaker", "prompt", "file", "start"])
    return takes, rows[[*COLUMNS, "list"]]


def _with_answers(absent: pd.DataFrame, takes: pd.DataFrame, workspace: Workspace) -> pd.DataFrame:
    """Return the rows of `_absent` with their `answer` and `list`, and the prompts that were ordered."""
    subjects = workspace.subjects()
    answers = workspace.decisions.standing(QUALITY).query("take == ''")
    files = subjects.find_takes(answers).map(subjects.takes.path)
    owed = (
        answers[answers.path == ""]
        .assign(speaker=subjects.find_person(answers), text=subjects.find_prompts(answers))
        .query("speaker != '' and text != ''")
    )
    line = absent.prompt.where(absent.prompt != "", absent.text)
    listed_or_read = {*zip(absent.speaker, line, strict=True), *zip(takes.speaker, takes.prompt, strict=True)}
    verdicts = dict(zip(zip(owed.speaker, owed.text, strict=True), owed.verdict, strict=True))
    verdicts |= dict(zip(files, answers.verdict[files.index], strict=True))
    # An earlier release kept only the ids of the rows.
    by_id = dict(zip(answers.wording, answers.verdict, strict=True))
    rows = zip(absent.speaker, line, absent.path, absent.id, strict=True)
    answer = [verdicts.get(path or (who, what), by_id.get(row, "")) for who, what, path, row in rows]
    ordered = [
        {"speaker": who, "prompt": what, "item": what, "id": finding_id(who, what, ""), "answer": "retake"}
        | {"text": "", "path": "", "start": 0.0, "utterance": -1, "reason": f"{MISSING}: {REQUESTED}"}
        for who, what, verdict in zip(owed.speaker, owed.text, owed.verdict, strict=True)
        if verdict == "retake"
        and (who, what) not in listed_or_read
        and what not in set(takes.text[takes.speaker == who])
    ]
    absent = pd.concat([absent.assign(answer=pd.Series(answer, absent.index, "str")), pd.DataFrame(ordered)])
    # These rows have no audio, so their ids name a take of the speaker and a take of the prompt.
    oldest = takes.sort_values(["arrival", "take"])
    of_speaker = oldest.groupby("speaker")["take"].first().str.slice(0, 16)
    of_line = oldest.groupby("item")["take"].first().str.slice(0, 16)
    absent["id"] = [
        f"{row['id']} {anchor(row['speaker'], of_speaker.get(row['speaker'], ''))} "
        f"{anchor(row['prompt'] or row['text'], of_line.get(row['item'], ''))}".strip()
        for row in absent.to_dict("records")
    ]
    absent["id"] = absent.id.astype("str").str.replace("  ", " ")
    return absent.assign(list=np.where(absent.answer == "keep", "overruled", "retake"))


def _absent(takes: pd.DataFrame, features: Result) -> pd.DataFrame:
    """The files that `ingest` could not use, and the takes that are owed and have not come."""
    names = ("speaker", "prompt", "path", "reason")
    left = pd.DataFrame({name: column(features, f"rejected_{name}").astype("str") for name in names})
    left = left[left.speaker != ""].assign(item=left.prompt)
    came = pd.MultiIndex.from_frame(takes[["speaker", "prompt"]])
    left = left[(left.prompt == "") | ~pd.MultiIndex.from_frame(left[["speaker", "prompt"]]).isin(came)]
    # What a person dropped is not asked for as a file, but its prompt may be owed.
    left = left[~left.reason.str.startswith("dropped")]
    is_silent = left.reason.str.startswith(("digitally silent", "empty", "shorter than a frame"))
    is_narrow = left.reason.str.startswith("below the analysis rate")
    kind = np.select([is_silent, is_narrow], [NO_SPEECH, "narrow band"], "unreadable")
    left["reason"] = [f"{a}: {b.replace(':', ',', 1)}" for a, b in zip(kind, left.reason, strict=True)]

    # Prompts whose readers say different things, such as files numbered in each folder, are no script.
    is_script = (takes["item"] != "") & ((takes.text != "") | ~readers_differ(takes))
    script = takes[is_script]
    read = pd.concat(
        [script[["speaker", "item"]], left[left["item"].isin(script["item"])][["speaker", "item"]]]
    )
    (speaker, speakers), (item, items) = read.speaker.factorize(sort=True), read["item"].factorize(sort=True)
    who, what = missing_takes(speaker, item)
    missing = pd.DataFrame({"speaker": speakers[who], "item": items[what], "path": ""})
    readers = missing["item"].map(script.groupby("item").speaker.nunique())
    missing["reason"] = [f"{MISSING}: {count:,} other speakers have read it" for count in readers]
    lines = takes.drop_duplicates("item").set_index("item")
    prompts = lines.prompt.where(lines.prompt == lines.index, "")
    rows = pd.concat([left, missing.assign(prompt=missing["item"].map(prompts))], ignore_index=True)
    rows = rows.drop_duplicates(["speaker", "item", "path"])
    ids = [finding_id(*each) for each in zip(rows.speaker, rows["item"], rows.path, strict=True)]
    text = rows["item"].map(lines.text.drop("", errors="ignore")).fillna("")
    return rows.assign(text=text, start=0.0, id=pd.Series(ids, rows.index, "str"), utterance=-1)
