"""From the takes' faults to the list of what to record: less what was replaced, and with what never came."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from voicespace.checking import tuning
from voicespace.checking.owed import missing_takes
from voicespace.stages.checking.findings import GRAVE, NO_SPEECH, readers_differ
from voicestore.store.results import Result, quick_digest
from voicestore.store.utterances import column

MISSING = "missing"
COLUMNS = ["speaker", "prompt", "text", "file", "start", "reason", "id", "utterance", "model"]


def listed(
    takes: pd.DataFrame, features: Result, overruled: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The takes with their final `flag` and `unused`, and the rows to list, some of them `is_overruled`.

    A prompt that most speakers read once needs one good take, and one that they read twice needs two. Faulty
    takes beyond that have been replaced. `takes` has the columns of `faults`.
    """
    faulty = takes[takes.reason != ""]
    is_grave = takes.reason.str.startswith(GRAVE)
    ids = pd.Series([_id(take) for take in faulty["take"]], faulty.index, "str")
    # To accept a take's sound says nothing of its words, but to accept its words is to have heard it all.
    takes = takes.assign(id=ids.where(is_grave[ids.index] | ids.isin(overruled), ids + "s"))
    takes["is_overruled"] = takes.id.isin(overruled)
    takes["flag"] = takes.reason.mask(takes.is_overruled, "")
    is_good = takes.flag == ""

    slots = [takes.speaker, takes["item"].where(takes["item"] != "", takes["take"])]
    counts = takes.groupby(slots).size()
    wanted = slots[1].map(counts.groupby(level=1).quantile(0.5, interpolation="lower"))
    # Of one reader's takes nothing is usual, so the corpus decides.
    readers = slots[1].map(counts.groupby(level=1).size())
    wanted = wanted.where(readers >= tuning.FEWEST_READERS, int(counts.quantile(0.5, interpolation="lower")))
    lacking = wanted - is_good.groupby(slots).transform("sum")
    better = takes.stored.where(is_good).groupby(slots).transform("last")
    takes["unused"] = takes.flag.where(takes.is_certain, "").mask(
        ~is_good & (lacking <= 0), "replaced: by " + better
    )
    newest = takes[~is_good].sort_values("arrival", kind="stable")[::-1]
    is_asked = newest.groupby(slots).cumcount().reindex(takes.index) < lacking

    rows = takes.assign(utterance=takes.index, path=takes.stored)[is_asked | takes.is_overruled]
    absent = _absent(takes, features)
    rows = pd.concat([rows, absent.assign(is_overruled=absent.id.isin(overruled))], ignore_index=True)
    typical = (
        takes[is_good & (takes["item"] != "")].sort_values("cost", kind="stable").drop_duplicates("item")
    )
    rows["model"] = rows["item"].map(pd.Series(typical.index, typical["item"])).fillna(-1)
    rows = rows.rename(columns={"path": "file"}).sort_values(["speaker", "prompt", "file", "start"])
    return takes, rows[[*COLUMNS, "is_overruled"]]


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
    ids = [_id(*each) for each in zip(rows.speaker, rows["item"], rows.path, strict=True)]
    text = rows["item"].map(lines.text.drop("", errors="ignore")).fillna("")
    return rows.assign(text=text, start=0.0, id=pd.Series(ids, rows.index, "str"), utterance=-1)


def _id(*parts: str) -> str:
    """It begins with a letter, so that no spreadsheet takes it for a number."""
    return f"r{quick_digest(' '.join(parts))[:12]}"
