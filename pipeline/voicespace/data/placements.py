"""Read and extend the log's decisions on a split or selection: who is in it, in which panel, or excluded."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers, Mask, components
from voicespace.data.corpus import Corpus
from voicespace.data.panels import readings, text_keys
from voicestore.store.decisions import EXCLUSION, PANEL, REQUEST, RESET, SELECTION, TEXT, as_rows
from voicestore.store.migration import request_row
from voicestore.store.subjects import Subjects, join_by, split_lists
from voicestore.store.workspace import Workspace


@dataclass(frozen=True)
class Choices:
    """The standing decisions about the result of this `name`. Without a workspace there are none.

    Attributes:
        pool: The speakers' ids, for a pool that has no audio.
    """

    workspace: Workspace | None
    name: str
    pool: Sequence[str] | pd.Index = ()

    def rows(self, question: str) -> pd.DataFrame:
        """Return the standing rows about a question."""
        return self.workspace.decisions.standing(question, name=self.name) if self.workspace else as_rows()

    @cached_property
    def subjects(self) -> Subjects:
        """The present takes and speakers, for finding what the log's rows refer to."""
        assert self.workspace
        return self.workspace.subjects(self.pool)

    @cached_property
    def request(self) -> dict[str, Any]:
        """The options that the result was last asked for with. It is empty if there is no such result."""
        return dict(*map(json.loads, self.rows(REQUEST).text[-1:]))

    @property
    def is_by_take(self) -> bool:
        """Whether this is a split that divides the takes, and not the speakers."""
        return self.request.get("by") == "take"

    def people(self, question: str) -> pd.DataFrame:
        """Return a row for each present id that a standing decision on this question applies to.

        The columns are `speaker`, `by_audio`, and the decision's `verdict` and `key`.
        """
        rows = self.rows(question)
        if rows.empty:
            return rows[["speaker", "verdict", "key"]].assign(by_audio=True)
        return self.subjects.find_people(rows).join(rows[["verdict", "key"]])

    def selected(self) -> pd.DataFrame:
        """Return the log's row for each selected speaker, with the speaker's present id, or "", as `now`.

        `now` is "" if the speaker has left, or if an earlier row has the same present id.
        """
        rows = self.rows(SELECTION).query("verdict == 'selected'")
        now = self.subjects.find_person(rows) if len(rows) else rows.speaker
        return rows.assign(now=now.mask(now.duplicated(), ""))

    @cached_property
    def exclusions(self) -> pd.DataFrame:
        """A row for each id that is excluded, required or allowed, with its `verdict` and `key`."""
        return self.people(EXCLUSION)

    def marked(self, verdict: str) -> list[str]:
        """Return the sorted ids that are `excluded`, or that are `required` and not excluded.

        `verdict` chooses between the two. An id with both verdicts counts as excluded.
        """
        people = self.exclusions
        barred = set(people.speaker[people.verdict == "excluded"])
        return sorted(
            barred if verdict == "excluded" else set(people.speaker[people.verdict == verdict]) - barred
        )

    def new_rows(self, question: str, speakers: Any, verdict: Any, key: Any = -1) -> pd.DataFrame:
        """Return rows for the log that give these speakers a verdict on a question.

        A `key` names the earlier row that each overrides, and is -1 for none.
        """
        ids = pd.Index(speakers, dtype="str")
        rows = pd.DataFrame({"speaker": ids, "speaker_takes": self.subjects.takes_of(ids).array})
        return as_rows(rows.assign(question=question, name=self.name, verdict=verdict, key=key))

    def exclusion_rows(self, verdicts: Mapping[str, str]) -> pd.DataFrame:
        """Return the rows that make these speakers `excluded`, `required` or `allowed`, where that is new.

        `verdicts` maps each id to its verdict. A changed verdict overrides the earlier row. To allow a
        speaker who has no row adds nothing.
        """
        people = self.exclusions[self.exclusions.speaker.isin(list(verdicts))]
        changed = people[people.verdict != people.speaker.map(verdicts)]
        known = set(people.speaker)
        first = [
            speaker for speaker, verdict in verdicts.items() if verdict != "allowed" and speaker not in known
        ]
        speakers = [*changed.speaker, *first]
        keys = [*changed.key, *[-1] * len(first)]
        return self.new_rows(EXCLUSION, speakers, [verdicts[speaker] for speaker in speakers], keys)

    def request_rows(self, options: Mapping[str, Any]) -> pd.DataFrame:
        """Return the row that records these options, unless they are the standing ones."""
        row = request_row(self.name, options)
        earlier = self.rows(REQUEST)
        if row["text"] in earlier.text.tolist():
            return as_rows([])
        return as_rows([row | {"key": next(iter(earlier.key), -1)}])

    def reset_rows(self, *questions: str) -> pd.DataFrame:
        """Return the rows that withdraw all standing rows about these questions."""
        answered = [question for question in questions if len(self.rows(question))]
        return as_rows([{"question": each, "name": self.name, "verdict": RESET} for each in answered])


def recording_keys(corpus: Corpus) -> Integers:
    """Return a hash of each take's samples, which a copy in another file format shares."""
    return pd.util.hash_array(corpus.fingerprints.to_numpy(object), categorize=False).view(np.int64)


def take_keys(corpus: Corpus) -> pd.DataFrame:
    """Return the hashes by which a split by take remembers each take, with 0 where there is none.

    They are those of its `recording`, its `text`, and its speaker's `prompt`, which a retake shares.
    """
    takes = corpus.takes
    names = {
        "text": readings(takes),
        "prompt": (takes.speaker + "\n" + takes.prompt).where(takes.prompt != "", ""),
    }
    keys = {
        name: pd.util.hash_array(each.to_numpy(object)).view(np.int64) * (each != "")
        for name, each in names.items()
    }
    return pd.DataFrame({"recording": recording_keys(corpus), **keys})


def take_units(keys: pd.DataFrame, original: Integers) -> Integers:
    """Return a number for each take, shared by the takes that a split by take must put in one panel.

    Takes are tied by any of their `take_keys`, and by `Ties.original`, which joins copies and overlaps.
    """
    takes = keys.index.to_series()
    firsts = [takes.groupby(key).transform("first").where(key != 0, takes) for _, key in keys.items()]
    return components(len(takes), np.tile(takes, len(firsts) + 1), np.hstack([*firsts, original]))


def purpose(panel: str) -> int:
    """Return 2 for a panel to test on, 0 for one to train on, and 1 for any other, as its name tells.

    A name that contains `test` or `eval` gives 2, and otherwise one that contains `train` gives 0. Case is
    ignored.
    """
    if re.search("test|eval", panel, re.I):
        return 2
    return 0 if re.search("train", panel, re.I) else 1


def panel_names(choices: Choices) -> list[str]:
    """Return the panels of a stored split, in the order in which they were asked for."""
    return [name for name, _ in choices.request.get("panels", ())]


@dataclass(frozen=True)
class Placements:
    """The panels that earlier splits gave to speakers, recordings and texts.

    A panel is given by its index among the next split's panels, or as -1 for none.

    Attributes:
        rank: For each panel, how far it is held out from training. `test` has the highest rank.
        people: A line for each earlier decision that applies to an id: its `speaker` and `panel`.
        recordings: The panel of each recording, by its key. Those that have left the corpus are here too.
            A split by take has all of `take_keys` here.
        texts: By `text_keys`, each text's `panel` and its `words`.
    """

    rank: Integers
    people: pd.DataFrame
    recordings: pd.Series
    texts: pd.DataFrame

    @classmethod
    def of(cls, choices: Choices, names: Sequence[str]) -> "Placements":
        """Read from the log the earlier assignments of speakers, recordings and texts to the named panels.

        Panels are ranked by `purpose`, and then a smaller panel is more held out. A recording with several
        panels keeps the last, and a text keeps the most held-out. Recordings and texts of panels that are not
        in `names` are omitted.
        """
        index_of: Any = pd.Index(names).get_indexer
        rows = choices.rows(PANEL)
        people = choices.people(PANEL)
        text_rows = choices.rows(TEXT)
        sizes = people.verdict.value_counts()
        order = sorted(names, key=lambda name: (purpose(name), -sizes.get(name, 0)))
        people = people.assign(panel=index_of(people.verdict))
        keys = split_lists(rows.recordings)
        recordings = pd.Series(index_of(rows.verdict[keys.index]), keys.astype("int64[pyarrow]").to_numpy())
        recordings = recordings[~recordings.index.duplicated(keep="last") & (recordings >= 0)]
        texts = pd.DataFrame({"panel": index_of(text_rows.verdict), "words": text_rows.text.array})
        found = cls(pd.Index(order).get_indexer(pd.Index(names)), people, recordings, texts)
        keys = text_keys(texts.words)
        text_panels = found.most_held_out(texts.panel.to_numpy(), keys.to_numpy())
        texts = texts.assign(panel=text_panels).set_index(keys)
        return replace(found, texts=texts[~texts.index.duplicated() & (texts.panel >= 0)])

    def most_held_out(self, panel: Integers, sets: np.ndarray) -> Integers:
        """Return, for each item, the most held-out panel of any item with its label in `sets`, or -1.

        `panel` has each item's panel index, or -1. The most held-out panel has the highest `rank`.
        """
        rank = pd.Series(np.append(self.rank, -1)[panel]).groupby(sets).transform("max")
        return np.asarray(np.append(np.argsort(self.rank), -1)[rank.to_numpy(int)])

    def previous_panels(self, ids: pd.Index, person: Integers, takes: pd.DataFrame) -> Integers:
        """Return the index of each speaker's panel in the earlier split, or -1 for an unassigned speaker.

        An id that no decision applies to has the panels of its recordings. So has an id whose files were all
        replaced by files with the same samples. A person with several panels gets the most held-out panel.

        Args:
            person: A number for each id, which the ids of one person share.
            takes: Each take's `owner`, as an index into `ids`, its `recording`, and whether it is `used`.
        """
        claims = self.people.assign(owner=ids.get_indexer(pd.Index(self.people.speaker))).query("owner >= 0")
        unsure = takes[takes.used & ~takes.owner.isin(claims.owner[claims.by_audio])]
        held = unsure.assign(panel=self.recordings.reindex(unsure.recording, fill_value=-1).to_numpy())
        is_mostly_known = (held.panel >= 0).groupby(held.owner).transform("mean") > 0.5
        held = held[is_mostly_known | ~held.owner.isin(claims.owner)]
        claims = pd.concat([claims[~claims.owner.isin(held.owner)], held])
        panels = np.append(np.full(len(ids), -1), claims.panel.to_numpy(int))
        return self.most_held_out(panels, np.append(person, person[claims.owner.to_numpy(int)]))[: len(ids)]

    def panels_of_takes(self, keys: pd.DataFrame, unit: Integers) -> tuple[Integers, Mask]:
        """Return each take's panel in a split by take, or -1, and whether the take must be withheld.

        A unit has the most held-out panel of its recordings and texts, or else of its prompts. A take whose
        recording was in another panel than its unit's is withheld, and keeps that other panel.
        """
        recording, text, prompt = (
            self.recordings.reindex(keys[name], fill_value=-1).to_numpy() for name in keys
        )
        panel = self.most_held_out(np.append(recording, text), np.tile(unit, 2))[: len(unit)]
        panel = np.where(panel >= 0, panel, self.most_held_out(prompt, unit))
        is_withheld = (recording >= 0) & (recording != panel)
        return np.where(is_withheld, recording, panel), is_withheld

    def take_rows(
        self, choices: Choices, keys: pd.DataFrame, speaker: pd.Series, panel: pd.Series
    ) -> pd.DataFrame:
        """Return a row of the log for each speaker and `panel` that has takes with new `take_keys`."""
        is_new = (panel != "") & ~keys.isin([0, *self.recordings.index]).all(axis=1)
        listed = keys.assign(owner=panel + "/" + speaker)[is_new].melt("owner").query("value != 0")
        joined = join_by(listed.value.astype("str"), listed.owner)
        owners = [owner.partition("/") for owner in joined.index]
        rows = choices.new_rows(PANEL, [each[2] for each in owners], [each[0] for each in owners])
        return as_rows(rows.assign(recordings=joined.array))

    def without(self, moved: Mask, takes: pd.DataFrame) -> "Placements":
        """Return the placements without the recordings of speakers who have `moved`, and without all texts.

        If nobody has moved, the placements are unchanged.
        """
        if not moved.any():
            return self
        recordings = self.recordings.drop(takes.recording[moved[takes.owner]], errors="ignore")
        return replace(self, recordings=recordings, texts=self.texts[:0])

    def new_rows(self, choices: Choices, panels: pd.Series, moved: Mask, kept: pd.DataFrame) -> pd.DataFrame:
        """Return the log's rows for a split that continues these placements.

        A speaker gets a row if they are new, have moved, or have new recordings.

        Args:
            panels: The name of each speaker's panel, by id. It is empty for those in none.
            moved: Whether each speaker was put in another panel than their previous one.
            kept: The takes that the panels keep, with their `take`, `speaker` and `recording`.
        """
        people = self.people
        standing = choices.rows(PANEL)
        has_moved = people.speaker.isin(panels.index[moved]) | (people.panel < 0)
        is_same = people.verdict == people.speaker.map(panels)
        has_more = people.speaker.isin(kept.speaker[~kept.recording.isin(self.recordings.index)])
        overridden = people[
            (has_moved | (is_same & has_more)) & people.speaker.isin(panels.index[panels != ""])
        ]
        # Where one earlier id has become two, only one of them can take over its row.
        overridden = overridden[~overridden.key.duplicated()]
        unchanged = people.speaker[is_same & ~people.key.isin(overridden.key)]
        first = panels.index[(panels != "") & ~panels.index.isin([*overridden.speaker, *unchanged])]
        speakers = pd.Index(overridden.speaker, dtype="str").append(first)
        rows = choices.new_rows(
            PANEL, speakers, panels[speakers].array, [*overridden.key, *[-1] * len(first)]
        )
        # A take that is withheld stays with the row of the panel that had it.
        own = kept[kept.speaker.isin(speakers)]
        rows["speaker_takes"] = (
            rows.speaker.map(join_by(own["take"], own.speaker)).astype("str").fillna(rows.speaker_takes)
        )
        earlier = split_lists(standing.recordings[overridden.index].set_axis(overridden.speaker))
        recordings = pd.concat([earlier, own.recording.astype("str").set_axis(own.speaker)]).reset_index(
            name="key"
        )
        recordings = recordings.drop_duplicates()
        return as_rows(rows.assign(recordings=rows.speaker.map(join_by(recordings.key, recordings.speaker))))
