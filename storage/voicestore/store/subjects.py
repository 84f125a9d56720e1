"""Find the people and takes that decisions are about, whatever they are called now.

`ingest` keeps a table of arrivals, with a row for every take that it has ever read. The table lets a decision
find a speaker whose takes have all been replaced since, and says which of two readings of a prompt is newer.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from voicestore import ids
from voicestore.files import fetch, write_atomically
from voicestore.ids import CORPUS_MARK, Ids
from voicestore.inputs.corrections import SAME_TIME, Correction, TakeFinder
from voicestore.store.decisions import QUALITY, from_parquet, to_parquet


def audio_ids(takes: pd.Series) -> pd.Series:
    """Return take ids without the `-2` that tells identical takes apart, which depends on their order."""
    return takes.str.slice(0, 16)


def read_arrivals(root: UPath | None) -> pd.DataFrame:
    """Return a workspace's table of arrivals, indexed by audio id. It is empty if there is none.

    `arrival` is in nanoseconds since 1970, and is 0 for the first delivery. `person` is a number that a
    speaker keeps under any id. `speaker` is the id that the take was last filed under.

    The table is also empty if `root` is None or the file cannot be parsed.
    """
    with suppress(FileNotFoundError, ValueError):
        if root is not None:
            return from_parquet(fetch(_arrivals_file(root))).set_index("audio")
    table = pd.DataFrame({"audio": [], "arrival": [], "person": [], "speaker": []})
    return table.astype({"audio": "str", "arrival": int, "person": int, "speaker": "str"}).set_index("audio")


def write_arrivals(root: UPath, arrivals: pd.DataFrame) -> None:
    """Replace a workspace's table of arrivals."""
    write_atomically(_arrivals_file(root), to_parquet(arrivals.reset_index()), durable=True)


def record_arrivals(root: UPath, takes: pd.Series, speakers: pd.Series) -> None:
    """Update the table of arrivals: add the new takes, and record the present speaker id of each take.

    A new take gets the present time, or 0 if the table was empty, and a person number from `_assign_people`.
    Takes that have left keep their rows. Nothing is written if nothing has changed.
    """
    earlier = read_arrivals(root)
    now = pd.DataFrame({"audio": audio_ids(takes), "speaker": speakers}).drop_duplicates("audio")
    row = earlier.index.get_indexer(pd.Index(now.audio))
    is_new = row < 0
    now["person"] = np.append(earlier.person, -1)[row]
    now["arrival"] = np.append(earlier.arrival, 0)[row]
    if is_new.any():
        departed = earlier[~earlier.index.isin(now.audio)]
        now.loc[is_new, "person"] = now.speaker[is_new].map(_assign_people(now, departed))
        now.loc[is_new, "arrival"] = max(time.time_ns(), earlier.arrival.max() + 1) if len(earlier) else 0
    updated = pd.concat([earlier, now.set_index("audio")])
    updated = updated[~updated.index.duplicated(keep="last")]
    if not updated.equals(earlier):
        write_arrivals(root, updated)


def _assign_people(takes: pd.DataFrame, departed: pd.DataFrame) -> pd.Series:
    """Return the person number for each speaker id.

    That is the person of most of its known takes. An id with only new takes continues whoever last had
    that id, unless that person is still here under another. Otherwise it is a new person.
    """
    known = takes[takes.person >= 0]
    commonest = known.value_counts(["speaker", "person"]).reset_index().drop_duplicates("speaker")
    people = commonest.set_index("speaker").person.reindex(takes.speaker.unique())
    gone = departed[~departed.person.isin(commonest.person)].drop_duplicates("person", keep="last")
    if len(gone):
        last_holder = dict(zip(map(ids.key, gone.speaker), gone.person, strict=True))
        former = [last_holder.get(ids.key(speaker), np.nan) for speaker in people.index]
        people = people.fillna(pd.Series(former, people.index, float))
    first_free = np.max(np.append(known.person, departed.person), initial=-1) + 1
    return people.fillna(people.isna().cumsum() + first_free - 1).astype(int)


def _arrivals_file(root: UPath) -> UPath:
    """Return the path of a workspace's table of arrivals."""
    return root / "watched" / "arrivals.parquet"


def join_by(values: pd.Series, owners: pd.Series) -> pd.Series:
    """Group values by owner, and join each group with spaces, which is how the log stores a list.

    The result is indexed by owner, and each list keeps the order of `values`.
    """
    table = pa.table({"owner": pa.array(owners, pa.string()), "value": pa.array(values, pa.string())})
    lists = table.group_by("owner", use_threads=False).aggregate([("value", "list")])
    joined = pc.binary_join(lists["value_list"], " ")
    return pd.Series(joined, pd.Index(lists["owner"].to_pandas(), dtype="str"), "str")


def split_lists(lists: pd.Series) -> pd.Series:
    """Split space-separated lists into one value per entry, each indexed by the row that it came from.

    An empty list gives no entry.
    """
    lists = lists[lists != ""]
    split = pc.split_pattern(pa.array(lists.to_numpy(object), pa.string()), " ")
    return pd.Series(pc.list_flatten(split), lists.index[pc.list_parent_indices(split).to_numpy()], "str")


@dataclass(frozen=True, eq=False)
class Subjects:
    """The takes and speakers that a corpus has now.

    Attributes:
        takes: With the columns `take`, `speaker`, `audio` (the hash of the file), `path`, `start`, `end`,
            `channel` and `refiled_by` (merge, move or nothing). A file that was left out has no `take`.
        arrivals: What `read_arrivals` returns.
        others: Further ids, which have no audio.
        folder: The folder that the takes' paths are relative to, with its final slash.
    """

    takes: pd.DataFrame
    arrivals: pd.DataFrame
    others: Iterable[str] = ()
    folder: str = ""

    @classmethod
    def without_audio(cls, speakers: Iterable[str], arrivals: pd.DataFrame) -> "Subjects":
        """Return the subjects of a pool that has only ids.

        The result has no takes and no arrivals: only the columns of `arrivals` are used.
        """
        texts = dict.fromkeys(("take", "speaker", "prompt", "audio", "path", "refiled_by"), "str")
        types = texts | dict.fromkeys(("start", "end", "channel"), "float")
        return cls(pd.DataFrame(columns=list(types)).astype(types), arrivals[:0], speakers)

    @cached_property
    def ids(self) -> Ids:
        """A lookup from any spelling of a speaker id to the id in the corpus."""
        return Ids({*self.takes.speaker.unique(), *self.others} - {""})

    @cached_property
    def history(self) -> pd.DataFrame:
        """The takes, with their `audio_id`, their `arrival` time and the `person` they arrived under.

        A take that is not in the table of arrivals has arrival 0 and person -1.
        """
        audio_id = audio_ids(self.takes["take"])
        row = self.arrivals.index.get_indexer(pd.Index(audio_id))
        return self.takes.assign(
            audio_id=audio_id,
            arrival=np.append(self.arrivals.arrival, 0)[row],
            person=np.append(self.arrivals.person, -1)[row],
        )

    def takes_of(self, speakers: Any) -> pd.Series:
        """Return each speaker's take ids, joined by spaces. A decision finds the speaker again by these.

        The result is indexed by `speakers`, in their order. A speaker without takes has "".
        """
        wanted = pd.Index(speakers, dtype="str")
        own = self.takes[self.takes.speaker.isin(wanted) & (self.takes["take"] != "")]
        return join_by(own["take"], own.speaker).reindex(wanted, fill_value="")

    def find_people(self, rows: pd.DataFrame, role: str = "speaker") -> pd.DataFrame:
        """Return the ids that the person in each row has now, indexed by row and with the best match first.

        The result has the columns `speaker` and `by_audio`. A person may have no id now, or several.
        They are whoever has their takes. Failing that, they are whoever has the takes that replaced
        theirs. Where no audio is known, the name decides.

        Args:
            rows: Rows of the log.
            role: The column that names the person: `speaker` or `other`.
        """
        rows = rows[rows[role] != ""]
        listed = audio_ids(split_lists(rows[f"{role}_takes"])).rename_axis("row").reset_index(name="audio_id")
        listed = listed.drop_duplicates()
        found = self._find_holders(listed, rows[role], rows.known_until).to_frame().assign(by_audio=True)
        if len(lost := rows.drop(found.index)):
            listed = listed[listed.row.isin(lost.index)].join(
                self.arrivals.person, on="audio_id", how="inner"
            )
            successors = self._find_successors(listed, lost.known_until)
            by_name = lost[role].drop(listed.row).map(self.ids).dropna().astype("str").rename("speaker")
            has_only_a_name = (lost[f"{role}_takes"] == "") & (lost.recordings == "")
            by_name = by_name[~by_name.isin(found.speaker) | has_only_a_name[by_name.index]]
            found = pd.concat([found, pd.concat([successors, by_name]).to_frame().assign(by_audio=False)])
        return found.sort_index(kind="stable")

    def find_person(self, rows: pd.DataFrame, role: str = "speaker") -> pd.Series:
        """Return the one id that best matches the person in each row, or "" if there is none.

        The result has an entry for every row. `role` is the column that names the person, as in
        `find_people`.
        """
        found = self.find_people(rows, role).speaker
        return found[~found.index.duplicated()].reindex(rows.index, fill_value="")

    def with_readings(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return log rows in which each row about a missing prompt lists up to 8 takes of that prompt.

        The takes go in `other_takes`. They identify the prompt if its id changes.
        """
        is_owed = (rows.question == QUALITY) & (rows.path == "") & (rows["take"] == "") & (rows.text != "")
        readings = self.takes[self.takes.prompt.isin(rows.text[is_owed]) & (self.takes["take"] != "")]
        readings = readings.groupby("prompt").head(8)
        tied = rows.text.map(join_by(readings["take"], readings.prompt)).astype("str").fillna("")
        return rows.assign(other_takes=rows.other_takes.mask(is_owed, tied))

    def find_prompts(self, rows: pd.DataFrame) -> pd.Series:
        """Return each row's `text`, or the present id of its prompt if `with_readings` has tied it to one."""
        readings = audio_ids(split_lists(rows.other_takes[rows.question == QUALITY]))
        takes = self.history[self.history.audio_id.isin(readings)].drop_duplicates("audio_id")
        prompts = readings.map(takes.set_index("audio_id").prompt).astype("str").groupby(level=0).first()
        return prompts.reindex(rows.index).fillna(rows.text)

    def find_takes(self, rows: pd.DataFrame) -> pd.Series:
        """Return the position in `takes` of what each row is about, indexed by row.

        A take that has left the corpus, or whose file now holds other audio, is not found.

        A row is matched by its take id, or else by its file's hash and span, or else by its path. A match by
        path leaves out takes that arrived after the row's `known_until`. A row may match several takes.
        """
        takes = self.history.reset_index(names="position")
        wanted = rows.assign(audio_id=audio_ids(rows["take"])).reset_index(names="row")
        has_id = wanted["take"] != ""
        by_id = wanted[has_id].merge(takes, on="audio_id", suffixes=("", "_now"))
        by_file = wanted[~has_id & (wanted.audio != "")].merge(takes, on="audio", suffixes=("", "_now"))
        for name in ("start", "end", "channel"):
            by_file = by_file[
                by_file[name].isna() | ((by_file[name] - by_file[f"{name}_now"]).abs() < SAME_TIME)
            ]
        pairs = self._resolve_copies(pd.concat([by_id, by_file], ignore_index=True), rows)
        found = list(zip(pairs.row, pairs.position, strict=True))
        for row in wanted[~has_id & (wanted.audio == "") & (wanted.path != "")].to_dict("records"):
            span = {name: row[name] for name in ("start", "end", "channel") if not np.isnan(row[name])}
            positions = self.by_path(Correction("yes", "drop", row["speaker"], path=row["path"], **span))
            found += [(row["row"], k) for k in positions if takes.arrival[k] <= row["known_until"]]
        return pd.Series([k for _, k in found], [row for row, _ in found], int).sort_index(kind="stable")

    @cached_property
    def by_path(self) -> TakeFinder:
        """A lookup of takes by their path and span."""
        return TakeFinder(self.takes.assign(path=self.folder + self.takes.path), self.folder)

    def _find_holders(self, listed: pd.DataFrame, names: pd.Series, known_until: pd.Series) -> pd.Series:
        """Return the speaker ids that now have each log row's listed takes, ignoring a few strays.

        An id counts if most of its takes, now or at the row's `known_until`, are listed. If no id does, the
        id with most of the listed takes counts, as after a merge. The result is indexed by row, and the ids
        that share most takes come first.
        """
        takes = self.history[["audio_id", "speaker", "refiled_by", "arrival"]]
        held = listed.merge(takes.drop_duplicates(["audio_id", "speaker"]), on="audio_id")
        if held.duplicated(["row", "audio_id"]).any():
            # Identical takes under several ids count for the id with most of the others, or the same name.
            held["shared"] = held.groupby(["row", "speaker"]).row.transform("size")
            held["same_name"] = _own_names(held.speaker) == _own_names(held.row.map(names))
            held = held.sort_values(["shared", "same_name"], ascending=False, kind="stable")
            held = held.drop_duplicates(["row", "audio_id"])
        # One take among another speaker's may be a stray. One that a person moved there certainly is.
        held["weight"] = np.select([held.refiled_by == "move", held.refiled_by == "merge"], [0, 2], 1)
        claims = held.groupby(["row", "speaker"]).weight.agg(shared="size", weight="sum").reset_index()
        # An id continues the person if most of the takes that it had at the time were theirs.
        continues = 2 * claims.shared > takes.speaker.value_counts()[claims.speaker].to_numpy()
        doubtful = claims[~continues].reset_index().merge(takes, on="speaker")
        had = (doubtful.arrival <= doubtful.row.map(known_until)).groupby(doubtful["index"]).sum()
        continues |= 2 * claims.shared > had.reindex(claims.index)
        # If no id does, the person may have been merged into a larger one.
        has_most = 2 * claims.shared > claims.groupby("row").shared.transform("sum")
        is_enough = (claims.weight >= 2) | (claims.weight == claims.row.map(listed.row.value_counts()))
        is_continued = (continues & (claims.weight > 0)).groupby(claims.row).transform("any")
        claims = claims[continues | (has_most & is_enough & ~is_continued)]
        return claims.sort_values("shared", ascending=False, kind="stable").set_index("row").speaker

    def _find_successors(self, listed: pd.DataFrame, known_until: pd.Series) -> pd.Series:
        """Return the id that has most of the takes that a row's person has sent since, by row.

        The person is whoever most of the row's listed takes arrived under. A row is left out if no take of
        that person has arrived after its `known_until`.
        """
        people = listed.value_counts(["row", "person"]).reset_index().drop_duplicates("row")
        later = people.merge(self.history[["person", "speaker", "arrival"]], on="person")
        later = later[later.arrival > later.row.map(known_until)]
        commonest = later.value_counts(["row", "speaker"]).reset_index().drop_duplicates("row")
        return commonest.set_index("row").speaker

    def _resolve_copies(self, pairs: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
        """Filter matches of log rows to takes, so that a row does not match copies of its take.

        Identical takes are told apart by their speaker and path.

        A row whose take has no copies keeps its matches. Any other row keeps only the closest matches among
        its own speaker's takes, or at its own path if that speaker has left. It may keep none.
        """
        files = pairs.groupby("row").path_now.transform("nunique")
        if not (is_copied := (files > 1) | (pairs.copies > 1)).any():
            return pairs
        owners = self.find_person(rows.loc[pairs.row[is_copied].unique()])
        same_path = [
            f"/{now}".endswith(f"/{then}") for then, now in zip(pairs.path, pairs.path_now, strict=True)
        ]
        same_owner = pairs.speaker_now == pairs.row.map(owners)
        same_file_name = _file_names(pairs.path) == _file_names(pairs.path_now)
        is_meant = same_owner & (same_file_name | (pairs.copies == 1))
        is_meant |= np.array(same_path) & (pairs.row.map(owners) == "")
        closeness = is_meant * (1 + same_file_name + np.array(same_path))
        is_closest = closeness == closeness.groupby(pairs.row).transform("max")
        return pd.DataFrame(pairs[~is_copied | (is_meant & is_closest)])


def _own_names(speakers: pd.Series) -> pd.Series:
    """Return ids without the name of their corpus."""
    return speakers.str.replace(f".*{CORPUS_MARK}", "", regex=True)


def _file_names(paths: pd.Series) -> pd.Series:
    """Return the last component of each path."""
    return paths.str.replace(".*/", "", regex=True)
