"""A split or selection as it stands now, whatever has changed since it was made.

Who is in it comes from the log of decisions. Nothing here assigns a new speaker or adds a decision.
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics.arrays import Integers, Mask
from voicespace.data.copies import find_ties
from voicespace.data.corpus import Corpus
from voicespace.data.panels import panels_by_speaker, readings, take_panels
from voicespace.data.placements import Choices, Placements, panel_names, recording_keys, take_keys, take_units
from voicespace.data.refreshing import refresh
from voicestore.errors import DamagedResult, some
from voicestore.store import schema
from voicestore.store.datasets import speaker_panels
from voicestore.store.decisions import PANEL, REQUEST, SELECTION
from voicestore.store.results import Result
from voicestore.store.utterances import column
from voicestore.store.workspace import State, Workspace

log = logging.getLogger("voicespace")

# Why a take is left out, although its speaker is in a panel.
REPEATED = "a recording that another panel has"
TWIN = "a suspected twin of a speaker in another panel"
OTHER_TEXT = "another panel's text"
NEW_TEXT = "a text that no panel has yet"


def standing_names(workspace: Workspace, *kinds: str) -> list[str]:
    """Return the names of the workspace's selections and splits, or only of these `kinds`.

    Within a kind, the default comes first: the unnamed result, or else the latest.
    """
    found = []
    for kind in kinds or ("selection", "split"):
        decided = [name for name in workspace.decisions.names(REQUEST) if name.partition("/")[0] == kind]
        found += sorted(decided, key=lambda name: (name != kind, name != workspace.latest(kind)))
    return found


@dataclass(frozen=True)
class Standing:
    """The present state of the split or selection with this `name`. A selection has one panel, "selected".

    Attributes:
        corpus: None if the pool has no audio, or if the audio must be ingested again.
    """

    workspace: Workspace
    name: str
    corpus: Corpus | None

    @property
    def is_split(self) -> bool:
        """Whether this is a split, and not a selection."""
        return self.name.partition("/")[0] == "split"

    @cached_property
    def _choices(self) -> Choices:
        """The log's standing decisions about this split or selection.

        Their `pool`, which serves a workspace without audio, is the speakers whom those decisions name.
        """
        choices = Choices(self.workspace, self.name)
        return replace(choices, pool=choices.rows(PANEL if self.is_split else SELECTION).speaker.unique())

    @cached_property
    def _state(self) -> State:
        """The state of the stored result, such as current, stale or damaged."""
        return self.workspace.state(self.name)

    @cached_property
    def _stored(self) -> Result | None:
        """The stored result, or None if it is absent or damaged itself. Damage to an input does not count."""
        word, _, result = self._state
        try:
            if result and word == "damaged":
                result.check()
        except DamagedResult:
            return None
        return result

    @cached_property
    def _placements(self) -> Placements:
        """The panels that the log gives to this split's speakers, recordings and texts."""
        return Placements.of(self._choices, panel_names(self._choices))

    @cached_property
    def _members(self) -> pd.DataFrame:
        """The log's row for each assigned or selected speaker, with their present id, or "", as `now`."""
        if not self.is_split:
            return self._choices.selected()
        rows = self._choices.rows(PANEL)
        return rows.assign(now=self._choices.subjects.find_person(rows))

    @cached_property
    def speakers(self) -> pd.Series:
        """The panel of each speaker, by id. It is "" for a speaker who is in none."""
        if self._state.word == "current" and self._stored:
            return speaker_panels(self._stored.open())
        if self._choices.is_by_take:
            names = panel_names(self._choices)
            if not self.corpus:
                return panels_by_speaker(self._members.speaker, self._members.verdict, names)
            own = self._known_panels.where(self.corpus.takes.used, "")
            return panels_by_speaker(self.corpus.takes.speaker, own, names)
        takes = pd.DataFrame({"speaker": [], "used": np.zeros(0, bool), "recording": np.zeros(0, int)})
        ids = pd.Index(sorted(set(self._members.now) - {""}), name="speaker", dtype="str")
        if self.corpus:
            takes = self.corpus.takes.assign(recording=recording_keys(self.corpus))
            ids = pd.Index(column(self.corpus.features, "speaker"), name="speaker")
        if self.is_split:
            takes = takes.assign(owner=ids.get_indexer(pd.Index(takes.speaker)))
            panel = self._placements.previous_panels(ids, np.arange(len(ids)), takes)
            panels = np.array([*panel_names(self._choices), ""], object)[panel]
        else:
            panels = np.where(ids.isin(self._members.now), "selected", "")
        return pd.Series(panels, ids, "str").mask(ids.isin(self._choices.marked("excluded")), "")

    @cached_property
    def _known_panels(self) -> pd.Series:
        """Each take's panel in a split by take, without what only an audit finds."""
        assert self.corpus
        return self._by_take(self.corpus, np.arange(len(self.corpus.takes)))[0]

    def _by_take(self, corpus: Corpus, original: Integers) -> tuple[pd.Series, Mask]:
        """Return each take's panel in a split by take, and whether it is withheld. See `Ties.original`."""
        keys = take_keys(corpus)
        panel, is_withheld = self._placements.panels_of_takes(keys, take_units(keys, original))
        names = pd.Series(np.array([*panel_names(self._choices), ""], object)[panel], keys.index, "str")
        return names.mask(corpus.takes.speaker.isin(self._choices.marked("excluded")), ""), is_withheld

    def takes(self, *, keep_unused: bool = False) -> pd.DataFrame:
        """Return, for each row of `Corpus.takes`, its `panel`, or else the `reason` that it has none.

        `speaker_panel` is the panel that the take would be in without that reason. No recording is in two
        panels, and nor is a person, or in a split by take a text, even if that was found after the split.

        A stale audit is first refreshed, if this is a split. The corpus must not be None.

        Args:
            keep_unused: Give a panel to the takes that are not in use too.
        """
        assert self.corpus
        takes = self.corpus.takes
        if self.is_split:
            refresh(self.corpus, "audit")
        if self._choices.is_by_take:
            original = find_ties(self.workspace, corpus=self.corpus).original
            panel, is_withheld = self._by_take(self.corpus, original)
        else:
            panel = takes.speaker.map(self.speakers).astype("str").fillna("")
        outside = pd.Series(
            "a speaker who " + ("arrived later" if self.is_split else "is not selected"), takes.index
        )
        outside[takes.speaker.isin(self.corpus.speakers_without_speech)] = "a speaker without speech"
        outside[takes.speaker.isin(self._choices.marked("excluded"))] = "a speaker who is excluded"
        reason = outside.where(panel == "", "" if keep_unused else takes.unused).astype("str")
        if self._choices.is_by_take:
            reason = reason.mask((reason == "") & is_withheld, REPEATED)
        elif self.is_split:
            reason = self._with_leaks(self.corpus, panel, reason)
        return pd.DataFrame(
            {"panel": panel.where(reason == "", ""), "speaker_panel": panel, "reason": reason}
        )

    def _with_leaks(self, corpus: Corpus, panel: pd.Series, given: pd.Series) -> pd.Series:
        """Return the `given` reasons, and a reason for each further take that would leak between panels.

        The reasons are `REPEATED`, `TWIN` and, if the split keeps texts apart, `NEW_TEXT` and `OTHER_TEXT`. A
        pinned speaker is never left out as a twin. If the split is current, its
        stored choice of takes decides; otherwise twins who are left out cause a warning.
        """
        takes = corpus.takes
        placements = self._placements
        request = self._choices.request
        tied = find_ties(self.workspace, corpus=corpus)
        own = pd.Index(panel_names(self._choices)).get_indexer(pd.Index(panel))
        first_id = {each: ids[0] for ids in tied.people for each in ids}
        person = takes.speaker.map(lambda each: first_id.get(each, each)).to_numpy()
        is_pinned = takes.speaker.isin([each for ids in (request.get("pin") or {}).values() for each in ids])
        before = placements.recordings.reindex(recording_keys(corpus), fill_value=-1).to_numpy()
        before = placements.most_held_out(before, tied.original)
        texts = readings(takes) if request.get("disjoint_prompts") else pd.Series("", takes.index)
        text_panel = texts.map(placements.texts.panel).mask(texts == "", own)
        leaks = {
            REPEATED: (before >= 0) & (before != own),
            TWIN: (own != placements.most_held_out(own, person)) & ~is_pinned,
            NEW_TEXT: text_panel.isna(),
            OTHER_TEXT: text_panel != own,
        }
        reason = given
        for words, applies in leaks.items():
            reason = reason.mask((reason == "") & applies, words)
        # The audit may have been refreshed, so the state is read anew.
        if stored := self.workspace.state(self.name).current:
            is_kept = take_panels(takes, stored.open()) != ""
            reason = reason.mask(is_kept, given).mask(takes.used & ~is_kept & (reason == ""), REPEATED)
        elif len(twins := takes.speaker[reason == TWIN].unique()):
            message = "Left out of %s, as each may be the same person as a speaker in another panel: %s."
            log.warning(message, self.name, some(twins))
        return reason.mask(tied.repeated(np.where(reason == "", own, -1)), REPEATED)

    @cached_property
    def changes(self) -> list[str]:
        """Sentences that say what has changed since the result was made. They contain no path."""
        word, cause, _ = self._state
        if word == "current":
            return []
        then = speaker_panels(self._stored.open()) if self._stored else None
        members = self._members
        if then is not None:
            members = members[members.speaker.isin(then.index[then != ""])]
        known = [
            *self._choices.marked("excluded"),
            *(self.corpus.speakers_without_speech if self.corpus else ()),
        ]
        if not self.is_split:
            known += list(self.speakers.index if then is None else then.index)
        renamed = members[(members.now != "") & (members.now != members.speaker)]
        arrivals = "In no panel until you repeat the split" if self.is_split else "New, and not considered"
        people = {
            arrivals: self.speakers.index[self.speakers == ""].difference(known).tolist(),
            "No longer in the corpus": members.speaker[members.now == ""].tolist(),
            "Under another id": (renamed.speaker + " is now " + renamed.now).tolist(),
        }
        if self._choices.is_by_take and self.corpus:
            takes = self.corpus.takes
            panel = self._known_panels
            people[arrivals] = takes["name"][takes.used & (panel == "") & ~takes.speaker.isin(known)].tolist()
        cause = cause.partition(" since it was read")[0] if word == "stale" else "a stored result was lost"
        return [
            f"{self.name} still stands, but since it was made, {cause}.",
            *(f"{what}: {some(dict.fromkeys(ids))}." for what, ids in people.items() if ids),
        ]

    def warn(self) -> None:
        """Log a warning of what has changed since the result was made, if anything has."""
        if self.changes:
            log.warning("%s", " ".join(self.changes))

    @property
    def has_statistics(self) -> bool:
        """Whether a stored result exists, and is current or was computed from the present `features`."""
        if self._stored is None or self._state.word == "current":
            return self._stored is not None
        return bool(self.corpus and self._stored.attrs["inputs"].get("features") == self.corpus.features.key)

    def dataset(self) -> xr.Dataset:
        """Return the result, with its `changes` as an attribute if there are any.

        The statistics are as they were when it was made. If the corpus has changed, the dataset has
        today's speakers, and no statistics of single speakers.

        If the stored result is lost, the dataset is rebuilt from the log, without statistics.
        """
        kind = self.name.partition("/")[0]
        if self._stored:
            dataset = self._stored.open()
            if dataset.attrs.get("emptied"):  # `forget` left arrays of length 0.
                dataset = xr.Dataset(attrs=dataset.attrs)
        else:
            options = self._choices.request
            dataset = xr.Dataset(
                attrs={"kind": kind, "name": self.name, "options": options, "seed": options.get("seed", 0)}
            )
        if not self.changes:
            return dataset
        values: dict[str, object] = {"speaker": self.speakers.index, "selected": self.speakers != ""}
        if self.is_split:
            names = pd.Index(panel_names(self._choices))
            sizes = self.speakers.str.split(", ").explode().value_counts().reindex(names, fill_value=0)
            values = {
                "speaker": self.speakers.index,
                "panel": self.speakers,
                "panel_name": names,
                "panel_size": sizes,
            }
            if self.corpus:
                values["take_panel"] = names.get_indexer(pd.Index(self.takes().panel))
        if not self.has_statistics:
            dataset = dataset.drop_dims(["speaker", "utterance"], errors="ignore")
            dataset.attrs.pop("speaker_columns", None)
        return dataset.assign(schema.dataset(kind, **values).variables).assign_attrs(changes=self.changes)
