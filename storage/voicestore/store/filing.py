"""The corpus as people have corrected it, with their merges, moves and drops.

`ingest` stores the takes as they were filed. The corrections are applied as its results are read, so a
decision takes effect at once, needs no audio, and can be undone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from voicestore.inputs.corrections import merged_ids
from voicestore.store.decisions import FILING, MERGE, Decisions
from voicestore.store.results import Result, digest
from voicestore.store.subjects import Subjects, read_arrivals
from voicestore.store.utterances import column, table_digest, take_ids
from voicestore.store.watching import load_watched

# The start of the reason that is recorded for a dropped take.
DROPPED = "dropped by the corrections"
_DUPLICATE = "duplicate: the same audio as "
# For the dimensions of `labels` whose rows belong to a take, the variable that says to which.
_OWNED_BY_A_TAKE = {"breath_group": "group_utterance", "problem": "problem_utterance"}


def subjects_of(features: Result) -> Subjects:
    """Return a `Subjects` table of the takes in `features`, followed by the files that `ingest` left out.

    A file that was left out has an empty `take` and `audio`. The workspace's table of arrivals and the
    corpus's present folder are read too.
    """
    stored = {"speaker": "utterance_speaker", "prompt": "utterance_prompt", "audio": "audio_stamp"}
    stored |= {name: f"audio_{name}" for name in ("path", "start", "end", "channel")}
    takes = pd.DataFrame({name: column(features, variable) for name, variable in stored.items()})
    takes["take"] = take_ids(features)
    takes["refiled_by"] = features.read("refiled_by") if isinstance(features, Refiled) else ""
    left_out = pd.DataFrame(
        {name: column(features, f"rejected_{name}") for name in ("speaker", "prompt", "path")}
    )
    left_out = left_out.assign(take="", audio="", refiled_by="", start=0.0, end=np.nan, channel=-1)
    both = pd.concat([takes, left_out.astype(takes.dtypes)], ignore_index=True)
    return Subjects(both, read_arrivals(features.path.parent.parent), folder=load_watched(features).folder)


class Filing(NamedTuple):
    """The effect of the corrections on each take and speaker id.

    Attributes:
        takes: For each row of the subjects' takes: its `speaker` now, what it was `refiled_by`, and the
            reason for which it is `dropped`, or "".
        merged: For each id that is merged into another, the id that it ends under.
    """

    takes: pd.DataFrame
    merged: Mapping[str, str]


def refile(subjects: Subjects, decisions: Decisions) -> Filing:
    """Apply the standing merges, moves and drops to the takes as they were filed.

    Moves apply first, then merges, then drops, so dropping a speaker drops every id merged with them. A move
    may create a speaker: if its target has left and someone else has that id, the id gets `-earlier` added. A
    merge whose target has left is ignored. Nothing is stored.
    """
    rows = decisions.standing(MERGE, FILING)
    rows = rows[rows.verdict != "keep"]
    takes = subjects.takes
    positions = subjects.find_takes(rows)
    targets = subjects.find_person(rows, "other")
    # A move may create a speaker. If its target has left and someone else has that id now, use a new id.
    is_taken = (rows.other_takes != "") & rows.other.isin(takes.speaker)
    move_targets = targets.where(targets != "", rows.other.mask(is_taken, rows.other + "-earlier"))
    moves = positions[rows.verdict[positions.index].to_numpy() == "move"]
    speaker = takes.speaker.copy()
    speaker.loc[moves.tolist()] = move_targets[moves.index].tolist()
    is_moved = speaker != takes.speaker

    with_new_ids = replace(subjects, others=speaker[is_moved].unique())
    merges = rows[rows.verdict == "merge"]
    sources = with_new_ids.find_people(merges).speaker
    targets = with_new_ids.find_person(merges, "other")[sources.index]
    merged = merged_ids([(source, to) for source, to in zip(sources, targets, strict=True) if to])
    is_merged = speaker.isin(list(merged))
    speaker = speaker.mask(is_merged, speaker.map(merged))

    drops = rows[rows.verdict == "drop"]
    reasons = f"{DROPPED}: " + drops.note.where(drops.note != "", drops.why).replace("", "no reason given")
    people = with_new_ids.find_people(drops[drops.path == ""]).speaker
    dropped = speaker.map({merged.get(name, name): reasons[row] for row, name in people.items()})  # type: ignore[call-overload]
    dropped = dropped.astype("str").fillna("")
    single = positions[positions.index.isin(drops.index)]
    dropped.update(reasons[single.index].set_axis(single.tolist()).groupby(level=0).last())
    refiled_by = np.select([is_moved, is_merged], ["move", "merge"], "")
    return Filing(pd.DataFrame({"speaker": speaker, "refiled_by": refiled_by, "dropped": dropped}), merged)


@dataclass(frozen=True)
class Correcting:
    """The corrections of one `features` result, in the order of the corrected takes."""

    key: str
    # For each corrected take, its position as filed.
    order: NDArray[np.intp]
    variables: Mapping[str, NDArray[Any]]
    merged: Mapping[str, str]

    @classmethod
    def of(cls, features: Result, decisions: Decisions) -> "Correcting | None":
        """Return what the decisions change in these features, or None if they change nothing.

        The takes that stay are sorted by speaker, path, start and channel. Dropped takes are added to the
        rejected files, with their reasons.
        """
        if (decisions.standing(MERGE, FILING).verdict == "keep").all():
            return None
        subjects = subjects_of(features)
        changes, merged = refile(subjects, decisions)
        if (changes.refiled_by == "").all() and (changes.dropped == "").all():
            return None
        takes = subjects.takes.assign(**{str(name): changes[name] for name in changes})
        is_analysed = takes["take"] != ""
        kept = takes[is_analysed & (takes.dropped == "")].sort_values(["speaker", "path", "start", "channel"])
        rejected = pd.concat([takes[~is_analysed], takes[is_analysed & (takes.dropped != "")]])
        reasons = column(features, "rejected_reason").set_axis(takes.index[~is_analysed])
        variables = {
            "speaker": kept.speaker.drop_duplicates(),
            "utterance_speaker": kept.speaker,
            "take": kept["take"],
            "refiled_by": kept.refiled_by,
            "flag": _corrected_flags(features, kept),
            "rejected_reason": rejected.dropped.mask(rejected.dropped == "", reasons),
            **{f"rejected_{name}": rejected[name] for name in ("speaker", "prompt", "path")},
        }
        arrays = {name: values.to_numpy(object) for name, values in variables.items()}
        return cls(table_digest(changes[["speaker", "dropped"]]), kept.index.to_numpy(), arrays, merged)


def _corrected_flags(features: Result, kept: pd.DataFrame) -> pd.Series:
    """Return the takes' flags. A take whose identical copies are all dropped is no longer a duplicate."""
    flags, samples = (column(features, name)[kept.index] for name in ("flag", "fingerprint"))
    return flags.mask(flags.str.startswith(_DUPLICATE) & ~samples.duplicated(keep=False), "")


@dataclass(frozen=True, eq=False)
class Refiled(Result):
    """A result of `ingest`, read as if the corrections had been made in the corpus itself.

    A worker receives only the frames, which the corrections leave where they are.
    """

    correcting: Correcting | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Refiled) and (self.path, self.key) == (other.path, other.key)

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return Refiled, (self.path,)

    @cached_property
    def _as_filed(self) -> Result:
        """The stored result, without the corrections."""
        return Result(self.path)

    @property
    def attrs(self) -> dict[str, Any]:
        """The stored attributes, with a key that also depends on the corrections."""
        stored = self._as_filed.attrs
        return stored | {"key": digest([stored["key"], self.correcting and self.correcting.key])}

    def has(self, name: str) -> bool:
        """Return whether the corrected result has a variable of this name.

        Corrected features always have `take`.
        """
        return self._as_filed.has(name) or (name == "take" and self.attrs["kind"] == "features")

    def read(self, name: str) -> NDArray[Any]:
        """Return a whole variable, with dropped takes removed and moved or merged takes reassigned.

        Rows come in the order of the corrected takes, and indices of takes are renumbered to match. Blanks in
        the speaker table are filled from merged ids. Variables along other dimensions, such as frames, are
        returned as stored.
        """
        kind = self.attrs["kind"]
        correcting = self.correcting
        if correcting and kind == "features" and name in correcting.variables:
            return correcting.variables[name].copy()
        values = self._as_filed.read(name)
        dimension = next(iter(self.dims(name)), "")
        if dimension not in ("utterance", "take", "speaker", *_OWNED_BY_A_TAKE):
            return values
        assert correcting, f"{name} must be read by the client, which knows the corrections"
        if dimension == "speaker":
            return values if name == "speaker" else self._fill_blanks(values, correcting.merged)
        if dimension not in _OWNED_BY_A_TAKE:
            return values[correcting.order]
        owners = pd.Index(correcting.order).get_indexer(
            pd.Index(self._as_filed.read(_OWNED_BY_A_TAKE[dimension]))
        )
        rows = np.argsort(owners, kind="stable")[np.sum(owners < 0) :]
        if name == "group_speaker":
            return correcting.variables["utterance_speaker"][owners[rows]]
        return owners[rows] if name in _OWNED_BY_A_TAKE.values() else values[rows]

    def _fill_blanks(self, values: NDArray[Any], merged: Mapping[str, str]) -> NDArray[Any]:
        """Return a column of the speaker table, with each blank filled from the ids merged into its own."""
        speakers = column(self._as_filed, "speaker")
        given = pd.Series(values).replace("", None)
        filled = given.fillna(given.groupby(speakers.replace(dict(merged))).transform("first"))
        return np.where(filled.isna(), values, filled).astype(values.dtype)
