"""When each take first came, and whose earlier takes it joined.

`ingest` keeps this table for every take that it has ever read. It lets a decision find a speaker whose
takes have all been replaced since, and it says which of two readings of a prompt is the newer one.
"""

import time
from contextlib import suppress

import numpy as np
import pandas as pd
from upath import UPath

from voicestore import ids
from voicestore.files import fetch, write_atomically
from voicestore.store.decisions import from_parquet, to_parquet


def audio_ids(takes: pd.Series) -> pd.Series:
    """Return take ids without the `-2` that tells identical takes apart, which depends on their order."""
    return takes.str.slice(0, 16)


def read_arrivals(root: UPath | None) -> pd.DataFrame:
    """Return a workspace's table of arrivals, indexed by audio id. It is empty if there is none.

    `arrival` is in nanoseconds since 1970, and is 0 for the first delivery. `person` is a number that a
    speaker keeps under any id. `speaker` is the id that the take was last filed under.
    """
    with suppress(FileNotFoundError, ValueError):
        if root is not None:
            return from_parquet(fetch(_file(root))).set_index("audio")
    table = pd.DataFrame({"audio": [], "arrival": [], "person": [], "speaker": []})
    return table.astype({"audio": "str", "arrival": int, "person": int, "speaker": "str"}).set_index("audio")


def write_arrivals(root: UPath, arrivals: pd.DataFrame) -> None:
    """Replace a workspace's table of arrivals."""
    write_atomically(_file(root), to_parquet(arrivals.reset_index()), durable=True)


def record_arrivals(root: UPath, takes: pd.Series, speakers: pd.Series) -> None:
    """Add the takes that are new, and note the id that each of the others is now filed under."""
    earlier = read_arrivals(root)
    now = pd.DataFrame({"audio": audio_ids(takes), "speaker": speakers}).drop_duplicates("audio")
    row = earlier.index.get_indexer(pd.Index(now.audio))
    is_new = row < 0
    now["person"] = np.append(earlier.person, -1)[row]
    now["arrival"] = np.append(earlier.arrival, 0)[row]
    if is_new.any():
        departed = earlier[~earlier.index.isin(now.audio)]
        now.loc[is_new, "person"] = now.speaker[is_new].map(_people(now, departed))
        now.loc[is_new, "arrival"] = max(time.time_ns(), earlier.arrival.max() + 1) if len(earlier) else 0
    updated = pd.concat([earlier, now.set_index("audio")])
    updated = updated[~updated.index.duplicated(keep="last")]
    if not updated.equals(earlier):
        write_arrivals(root, updated)


def _people(takes: pd.DataFrame, departed: pd.DataFrame) -> pd.Series:
    """Return the person behind each id.

    That is the person of most of its known takes. An id with only new takes continues whoever last had
    that id, unless that person is still here under another. Otherwise it is a new person.
    """
    known = takes[takes.person >= 0]
    commonest = known.value_counts(["speaker", "person"]).reset_index().drop_duplicates("speaker")
    people = commonest.set_index("speaker").person.reindex(takes.speaker.unique())
    unknown = people.index[people.isna()]
    gone = departed[~departed.person.isin(commonest.person)].drop_duplicates("person", keep="last")
    if len(gone):
        last_holder = dict(zip(map(ids.key, gone.speaker), gone.person, strict=True))
        people[unknown] = unknown.map(ids.key).map(last_holder)
    first_free = np.max(np.append(known.person, departed.person), initial=-1) + 1
    return people.fillna(people.isna().cumsum() + first_free - 1).astype(int)


def _file(root: UPath) -> UPath:
    return root / "watched" / "arrivals.parquet"
