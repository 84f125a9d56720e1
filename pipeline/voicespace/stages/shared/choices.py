"""What the log says of one split or selection: who is in it, who is excluded, and how it was asked for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from voicestore.store.decisions import EXCLUSION, REQUEST, RESET, SELECTION, as_rows
from voicestore.store.migration import request_row
from voicestore.store.subjects import Subjects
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
        assert self.workspace
        return self.workspace.subjects(self.pool)

    @cached_property
    def request(self) -> dict[str, Any]:
        """The options that the result was last asked for with. It is empty if there is no such result."""
        return dict(*map(json.loads, self.rows(REQUEST).text[-1:]))

    def people(self, question: str) -> pd.DataFrame:
        """Return a line for each id that a standing row applies to, with the row's `verdict` and `key`."""
        rows = self.rows(question)
        if rows.empty:
            return rows[["speaker", "verdict", "key"]].assign(by_audio=True)
        return self.subjects.find_people(rows).join(rows[["verdict", "key"]])

    def selected(self) -> pd.DataFrame:
        """Return the log's row for each selected speaker, with the id that holds the place `now`, or ""."""
        rows = self.rows(SELECTION).query("verdict == 'selected'")
        now = self.subjects.find_person(rows) if len(rows) else rows.speaker
        return rows.assign(now=now.mask(now.duplicated(), ""))

    @cached_property
    def exclusions(self) -> pd.DataFrame:
        return self.people(EXCLUSION)

    def marked(self, verdict: str) -> list[str]:
        """Return the ids that are `excluded`, or those that are `required`. An exclusion comes first."""
        people = self.exclusions
        barred = set(people.speaker[people.verdict == "excluded"])
        return sorted(
            barred if verdict == "excluded" else set(people.speaker[people.verdict == verdict]) - barred
        )

    def new_rows(self, question: str, speakers: Any, verdict: Any, key: Any = -1) -> pd.DataFrame:
        """Return rows that give these speakers a verdict. A `key` names the row that each overrides."""
        ids = pd.Index(speakers, dtype="str")
        rows = pd.DataFrame({"speaker": ids, "speaker_takes": self.subjects.takes_of(ids).array})
        return as_rows(rows.assign(question=question, name=self.name, verdict=verdict, key=key))

    def exclusion_rows(self, verdicts: Mapping[str, str]) -> pd.DataFrame:
        """Return the rows that make these speakers `excluded`, `required` or `allowed`, where that is new."""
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
        row, earlier = request_row(self.name, options), self.rows(REQUEST)
        is_new = row["text"] not in earlier.text.tolist()
        return as_rows([row | {"key": next(iter(earlier.key), -1)}] * is_new)

    def reset_rows(self, *questions: str) -> pd.DataFrame:
        """Return the rows that withdraw all standing rows about these questions."""
        answered = [question for question in questions if len(self.rows(question))]
        return as_rows([{"question": each, "name": self.name, "verdict": RESET} for each in answered])
