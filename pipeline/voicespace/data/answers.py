"""Turn the answers in a table into rows of the log of decisions.

A table may be loaded again, or may be an old copy. Its answers are therefore compared with the log: an
answer that already stands adds nothing, and one that was overridden since stays overridden.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import Ids, key
from voicestore.inputs.corrections import AnswerTable, Correction, anchored_take, finding_id, read_answers
from voicestore.outputs.writer import Writer
from voicestore.store.decisions import CUT, FILING, MERGE, QUALITY, RESET, Decisions, as_rows
from voicestore.store.filing import refile
from voicestore.store.subjects import Subjects
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# In a row's `text`: the person accepted the take's sound, and said nothing of its words.
SOUND_ONLY = "sound"
_EXPONENT = re.compile(r"\d([.,]\d+)?E[+-]\d+")
Row = dict[Hashable, Any]


class Subject(NamedTuple):
    """What an answer is about: a take, a pair of ids, a speaker, or a prompt that a speaker owes."""

    position: int = -1
    speaker: str = ""
    other: str = ""
    prompt: str = ""
    # Limits an answer about a take's quality to one kind of fault.
    fault: str = ""

    def key_for(self, question: str) -> Hashable:
        """Return the key that all answers to this question about this subject share.

        A merge is keyed by its two ids, in either order. Any other question is keyed by the take's position
        and the fault or, without a take, by the speaker and prompt.
        """
        if question == MERGE:
            return question, frozenset((self.speaker, self.other))
        return question, (self.position, self.fault) if self.position >= 0 else (self.speaker, self.prompt)


def record_answers(
    workspace: Workspace, tables: Sequence[AnswerTable], command: str, *, may_be_retyped: bool = True
) -> pd.DataFrame:
    """Add the new answers in these tables to the log of decisions, and return the added rows.

    If any table has an error, no answer is added.

    Skipped and doubtful rows cause warnings. Raises `InputError` if the answers would drop every take.
    `command` is recorded with the rows. See `AnswerLoader` for `may_be_retyped`.
    """
    with workspace.deciding(command) as add:
        before = len(workspace.decisions.rows)
        for table in tables:
            loading = AnswerLoader(
                table, workspace, workspace.as_filed.subjects(), workspace.decisions, may_be_retyped
            )
            add(loading.new_rows())
            for notice in loading.notices():
                log.warning("%s", notice)
        if not len(workspace.require("features").read("frame_count")):
            raise InputError("These answers would drop every take, so none of them was applied.")
        return workspace.decisions.rows[before:]


def warn_of_unread_answers(workspace: Workspace) -> None:
    """Warn if the table that `check` last wrote has answers that nobody has applied yet.

    A table that is missing, unedited or invalid causes no warning.
    """
    for path in map(locate, workspace.watched("check").places.get("table", [])):
        with suppress(InputError):
            if not path.is_file() or Writer(workspace).is_ours(path):
                continue
            loading = AnswerLoader(
                read_answers(path), workspace, workspace.as_filed.subjects(), workspace.decisions
            )
            if len(loading.new_rows()):
                log.warning("%s has answers that do not apply yet. Run `voicespace decide` on it.", path.name)


@dataclass
class AnswerLoader:
    """Converts one table of answers into new rows for the log of decisions.

    Attributes:
        subjects: The takes as they were filed.
        may_be_retyped: Whether a table that was saved again, and only repeats earlier rows, means the audio
            that has those names now. Otherwise a row keeps the subject that it had when it was first loaded.
    """

    table: AnswerTable
    workspace: Workspace | None
    subjects: Subjects
    decisions: Decisions
    may_be_retyped: bool = False
    # The merge or drop of each speaker in the table's rows so far, which a later `keep` undoes.
    _undoable: dict[str, list[Subject]] = field(default_factory=dict)
    _warnings: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def new_rows(self) -> pd.DataFrame:
        """Return the rows to add to the log.

        Of several answers to one question about one subject, the last counts. An answer that already stands,
        or that a later decision has overridden, adds no row. Warnings are collected for `notices`.

        Raises:
            InputError: A row is ambiguous, or one that a person typed names nothing in the corpus.
        """
        # Of a table's rows about one subject, only the last counts.
        last: dict[Hashable, tuple[str, Correction, Subject, str, str]] = {}
        wordings: defaultdict[Hashable, list[str]] = defaultdict(list)
        for where, (row, subjects) in self._resolve_answers().items():
            for subject in subjects:
                for question, verdict in self._verdicts(row, subject):
                    for each in self._with_answered_faults(subject, question):
                        about = each.key_for(question)
                        if not row.id and not each.fault:
                            wordings[about].append(row.wording)
                        if not (about in last and last[about][-1] == verdict == "merge"):
                            last[about] = where, row, each, question, verdict
        entries = {about: self._log_row(*answer) for about, answer in last.items()}
        rows = as_rows(
            [each | {"wording": " ".join(wordings[about])} for about, each in entries.items() if each]
        )
        # Two merges of one id in one table make a chain, so only the first replaces an earlier merge.
        rows["key"] = rows.key.mask(rows.key.duplicated(), -1)
        for role in ("speaker", "other"):
            rows[f"{role}_takes"] = self.subjects.takes_of(rows[role]).to_numpy()
        return pd.concat([self.subjects.with_readings(rows), self.cut_rows()], ignore_index=True)

    def cut_rows(self) -> pd.DataFrame:
        """Return the log's new rows for the corrected cuts, each tied to its file's hash and its line.

        Raises:
            InputError: A row's path names no recording, or several.
        """
        earlier = self.decisions.rows[self.decisions.rows.question == CUT]
        standing = {(row["audio"], key(row["text"])): row for row in earlier.to_dict("records")}
        entries = {}
        for where, row in self.table.rows.items():
            if row.action != "cut" or not row.apply or self._names_removed(row, []):
                continue
            takes = self.subjects.takes.iloc[self.subjects.by_path(replace(row, start=None, end=None))]
            files = takes[takes.audio != ""].drop_duplicates("audio")
            # A row that was loaded before does not apply to a new recording under the old name.
            before = earlier.audio[(earlier.wording == row.wording) & (earlier.table == self._source)]
            if len(before) and not files.audio.isin(before).any():
                continue
            if len(files) != 1:
                raise InputError(f"{where}: {row.path} names {len(files)} recordings. Correct the path.")
            entry: Row = {name: files[name].item() for name in ("speaker", "path", "audio")}
            entry |= {"verdict": "cut" if row.apply == "yes" else "auto", "start": row.start, "end": row.end}
            entry |= {"question": CUT, "action": "cut", "text": row.prompt, "note": row.note}
            entry |= {"table": self._source, "saved": self.table.saved, "wording": row.wording}
            entries[entry["audio"], key(row.prompt)] = entry
        return as_rows(
            [
                entry | {"key": old["key"] if old else -1}
                for about, entry in entries.items()
                if not (old := standing.get(about))
                or (
                    old["saved"] <= entry["saved"] and any(old[n] != entry[n] for n in ("verdict", "wording"))
                )
            ]
        )

    def _with_answered_faults(self, subject: Subject, question: str) -> list[Subject]:
        """Return the subject and, for a whole take's quality, each of its faults that has its own answer."""
        is_whole = question == QUALITY and not subject.fault
        faults = self._answered_faults.get(subject.position, []) if is_whole else []
        return [subject, *(subject._replace(fault=fault) for fault in faults)]

    def notices(self) -> list[str]:
        """Return warnings about the table's rows that were skipped or may not do what was meant."""
        return [remark.format(some(dict.fromkeys(items))) for remark, items in self._warnings.items()]

    def _resolve_answers(self) -> dict[str, tuple[Correction, list[Subject]]]:
        """Return each answered row with the subjects that it names, keyed by its location in the table.

        A row that was loaded before keeps its earlier subjects. A row that names nothing raises `InputError`
        if a person typed it or the table is for another corpus, and otherwise causes a warning.

        Rows about people whom `forget` removed are omitted. See `may_be_retyped` for the one case in which
        earlier subjects are not kept.
        """
        rows = {where: row for where, row in self.table.rows.items() if row.apply and row.action != "cut"}
        named = {}
        for where, row in rows.items():
            named[where] = self._resolve_subjects(row, where)
            if row.apply == "yes" and row.action in ("merge", "drop") and not row.path:
                self._undoable |= {subject.speaker: [subject] for subject in named[where]}
        rows = {where: row for where, row in rows.items() if not self._names_removed(row, named[where])}
        earlier = {
            where: self._loaded_before[row.wording]
            for where, row in rows.items()
            if not row.id and row.wording in self._loaded_before
        }
        shifted = [where for where, (_, then) in earlier.items() if named[where] and named[where] != then]
        is_saved_again = all(self.table.saved > saved for saved, _ in earlier.values())
        if self.may_be_retyped and is_saved_again and len(shifted) == len(rows):
            earlier = {}
            shifted = []
        for where in shifted:
            remark = "Some rows still refer to the take or speaker that they first named: {}."
            self._warnings[remark].append(where)
        named |= {where: then for where, (_, then) in earlier.items()}
        is_foreign = not any(named.values()) and not earlier and not self._knows_table()
        for where, row in rows.items():
            if named[where] or (row.apply == "no" and not (row.id and is_foreign)):
                continue
            missing = f"take {row.path}" if row.path else f"speaker {self._unknown_id(row)}"
            if is_foreign or not (row.id or row.score is not None or where in earlier):
                raise InputError(
                    f"{where}: the corpus has no {missing}. Correct the row, or clear its answer."
                )
            self._warnings[
                "Some answers no longer matter, as their subject has been replaced or has left: {}."
            ].append(missing)
        return {where: (row, named[where]) for where, row in rows.items()}

    def _names_removed(self, row: Correction, subjects: list[Subject]) -> bool:
        """Return whether a row is about a person whom `forget` has removed.

        That is so if its `speaker` or `to` is a removed id that the corpus does not have again. If the row
        has no `subjects`, the parts of its path are tested too.
        """
        names = [
            row.speaker,
            row.to,
            *([] if subjects else [*row.path.split("/"), *re.split(r"[\W_]", row.path)]),
        ]
        return any(self.decisions.was_removed(name) and not self.subjects.ids(name) for name in names)

    def _verdicts(self, row: Correction, subject: Subject) -> Iterator[tuple[str, str]]:
        """Yield each question that a row answers about its subject, with the verdict.

        A retake, or a prompt that is owed, answers `QUALITY`. A merge, move or drop yields its action for
        yes. For no it yields `keep`, unless another action stands. An accepted `keep` yields `keep`, for a
        take also on `QUALITY`, but only warns instead of undoing a move.
        """
        question = MERGE if subject.other and subject.position < 0 else FILING
        stands = self._standing.get(subject.key_for(question), {}).get("verdict", "keep")
        is_owed = subject.position < 0 and subject.prompt
        if row.action == "retake" or is_owed:
            yield QUALITY, "retake" if (row.action == "retake") == (row.apply == "yes") else "keep"
        elif row.action != "keep":
            # To refuse a drop does not undo a move.
            if row.apply == "yes" or stands in (row.action, "keep"):
                yield question, row.action if row.apply == "yes" else "keep"
        elif row.apply == "yes":
            if stands == "move":
                self._warnings[
                    "A kept take stays where it was moved: {}. To undo a move, answer it with no."
                ].append(row.path or row.speaker)
            else:
                yield question, "keep"
            if subject.position >= 0:
                yield QUALITY, "keep"

    def _log_row(
        self, where: str, row: Correction, subject: Subject, question: str, verdict: str
    ) -> Row | None:
        """Return the log's row for one verdict, or None if the verdict is not new.

        The result is also None, usually with a warning, if the verdict may not override the standing
        decision. The row's `key` is that of the decision it overrides, or -1. A move to an unknown speaker
        adds a warning.
        """
        entry: Row = {
            "question": question,
            "verdict": verdict,
            "speaker": subject.speaker,
            "other": subject.other or row.to,
            "text": SOUND_ONLY if verdict == "keep" and re.fullmatch(r"r\w*s", row.id) else subject.prompt,
            "fault": subject.fault,
            "note": row.note,
            "action": row.action,
            "why": row.why,
            "table": self._source,
            # A browser's clock may be ahead, but no answer is newer than its file.
            "saved": min(row.answered or self.table.saved, self.table.saved),
        }
        stands = self._standing.get(subject.key_for(question))
        if stands is None and verdict == "merge":
            stands = self._merges_by_source.get(subject.speaker)
        overridden = -1 if stands is None else stands["key"]
        # An answer about one fault must be newer than the answer about the whole take, which stays in force.
        stands = stands or self._standing.get(subject._replace(fault="").key_for(question))
        if stands and _says_the_same(entry, stands):
            return None
        if stands and not self._may_override(row, entry, stands):
            if row.answered or row.apply != row.decided:
                remark = (
                    "A later decision stands, and was not undone by {}. To change it, answer in a new table."
                )
                self._warnings[remark].append(where)
            return None
        if subject.position >= 0:
            take = self.subjects.history.iloc[subject.position]
            entry |= {name: take[name] for name in ("speaker", "take", "path", "audio", "end")}
            entry |= {
                "start": take.start,
                "copies": self._copy_counts.get(take.audio_id, 0) * bool(take["take"]),
            }
            if verdict == "retake" and row.id:
                entry["text"] = take.prompt
                # The table may have gone to the vendor, and its retake come, before its answers are loaded.
                entry["known_until"] = take.arrival + 1
        if verdict == "move" and not self.subjects.ids(subject.other):
            self._warnings["The corrections move takes to new speakers: {}."].append(subject.other)
        return entry | {"key": overridden}

    def _may_override(self, row: Correction, entry: Row, stands: Row) -> bool:
        """Return whether an answer may replace the standing decision that it contradicts, by being newer.

        An answer that is older than the decision never may. Otherwise the decision's own table always may, as
        may an answer whose time the report recorded. Another table may not if it only shows what was decided
        when it was written, or is a copy that repeats an overridden answer.
        """
        if entry["saved"] < stands["saved"]:
            return False
        if self._source == stands["table"] or row.answered:
            return True
        if row.apply == row.decided:
            return False
        repeats = [each for each in self._rows_by_key[stands["key"]] if _says_the_same(entry, each)]
        if not repeats or row.decided:
            return True
        # It repeats an answer that was overridden. Only a row typed into another file can mean it again.
        return not row.id and row.score is None and all(each["table"] != self._source for each in repeats)

    def _resolve_subjects(self, row: Correction, where: str) -> list[Subject]:
        """Return the takes, speakers or pairs that a row's id or cells name in the present corpus.

        The list is empty if nothing matches. An ambiguous name raises `InputError` only in a row that is
        answered yes and was not loaded before.
        """
        try:
            if row.action == "merge" or (row.action == "keep" and row.to and not row.path):
                speaker, other = (self._find_speaker(row, cell, where) for cell in (row.speaker, row.to))
                return [Subject(-1, speaker, other)] if speaker and other else []
            target = ""
            if row.action == "move" and row.apply == "yes":
                target = self._find_speaker(row, row.to, where) or self._new_ids.setdefault(
                    key(row.to), row.to
                )
            take, fault = row.finding
            if take in self._findings:
                return [Subject(self._findings[take], other=target, fault=fault * (row.action == "retake"))]
            if row.path:
                return [Subject(position, other=target) for position in self._find_takes(row, where)]
            return self._speaker_subjects(row, self._find_speaker(row, row.speaker, where))
        except InputError:
            # A refused suggestion need not name anything clearly.
            if row.apply == "yes" and row.wording not in self._loaded_before:
                raise
            return []

    def _find_takes(self, row: Correction, where: str) -> list[int]:
        """Return the positions of the takes that a row names: by its audio id, or else by its path.

        If the row has an audio id, its path matches only takes with that audio. A row without an id raises
        `InputError` if its path fits several files.
        """
        takes = self.subjects.history
        audio_id = anchored_take(row, row.path)
        if audio_id and self._copy_counts.get(audio_id) == 1:
            return [self._positions[audio_id]]
        found = self.subjects.by_path(row)
        if audio_id or row.id.startswith("r"):
            # The path alone might name a retake. An unreadable file, which has no id, is known by it alone.
            return [k for k in found if takes.audio_id[k] == audio_id[:16]]
        if len(files := sorted(set(takes.path[found]))) > 1:
            raise InputError(f"{where}: the path could be {some(files, 3)}. Add its folders.")
        return found

    def _speaker_subjects(self, row: Correction, speaker: str) -> list[Subject]:
        """Return the subjects of a row without a path: a speaker, a prompt that they owe, or their takes.

        Without a prompt, `drop` means the speaker, and `keep` means the speaker's merge or drop if there is
        any. A row with a prompt means the owed prompt if it has an id, or if it is no drop and the speaker
        lacks that prompt. Other rows mean the speaker's takes, of the prompt if given. The list is empty if
        `speaker` is "".
        """
        if not speaker:
            return []
        person = Subject(-1, speaker)
        if not row.prompt and row.action == "drop":
            return [person]
        if not row.prompt and row.action == "keep":
            merge = self._merges_by_source.get(speaker)
            undone = [Subject(-1, speaker, merge["other_now"])] if merge else []
            if self._standing.get(person.key_for(FILING), {}).get("verdict") == "drop":
                undone.append(person)
            if undone or speaker in self._undoable:
                return undone or self._undoable[speaker]
        takes = self.subjects.takes[(self._refiled_speakers == speaker) & (self.subjects.takes["take"] != "")]
        reading = anchored_take(row, row.prompt)
        if reading and reading in self._positions:
            row = replace(row, prompt=self.subjects.takes.prompt[self._positions[reading]] or row.prompt)
        if row.prompt:
            takes = takes[takes.prompt.map(key) == key(row.prompt)]
            if row.id or (takes.empty and row.action != "drop"):
                return [Subject(-1, speaker, prompt=row.prompt)]
        return [Subject(position) for position in takes.index]

    def _find_speaker(self, row: Correction, cell: str, where: str) -> str:
        """Return the present speaker id that a cell names, or "" if there is no such speaker.

        Raises `InputError` if the cell is ambiguous, or if a spreadsheet has turned the id into a number.

        If the row's id ties the cell to a take, the speaker is found by that take. New speakers that this
        table's moves name are found too.
        """
        if take := anchored_take(row, cell):
            return str(self.subjects.find_person(as_rows([{"speaker": cell, "speaker_takes": take}])).item())
        if len(found := self._ids.candidates(cell)) > 1:
            raise InputError(f"{where}: {cell} could be {some(found)}. Write the id in full.")
        digits = re.sub(r"[ ,.']", "", cell)
        is_mangled = digits.isdigit() and any(self._ids("0" * zeros + digits) for zeros in range(9))
        if not found and (is_mangled or _EXPONENT.fullmatch(cell)):
            raise InputError(
                f"{where}: the corpus has no speaker {cell}; a spreadsheet seems to have read the id as a "
                "number. Write it again as text. An .xlsx table from voicespace keeps ids as they are."
            )
        return found[0] if found else self._new_ids.get(key(cell), "")

    def _unknown_id(self, row: Correction) -> str:
        """Return the row's id that the corpus lacks: `to` if its `speaker` exists, or else `speaker`."""
        return row.to if row.to and self._ids(row.speaker) else row.speaker

    def _knows_table(self) -> bool:
        """Return whether any of the table's rows can be about audio that this workspace has had.

        Rows are recognised by their ids. A table without ids counts as known if the workspace has an audit.
        """
        rows = self.table.rows.values()
        known = self.subjects.arrivals.index
        if not any(row.id for row in rows):
            return bool(self.workspace and self.workspace.names("audit"))
        anchors = {part[5:21] for row in rows for part in row.id.split()}
        findings = {row.finding[0] for row in rows}
        return bool(known.isin(anchors).any()) or not findings.isdisjoint(map(finding_id, known))

    @cached_property
    def _source(self) -> str:
        """The table's path, relative to the workspace so that it stays the same if the project moves."""
        path = str(self.table.path)
        if self.workspace is None or "://" in path + str(self.workspace):
            return path
        return os.path.relpath(path, str(self.workspace))

    @cached_property
    def _refiled_speakers(self) -> pd.Series:
        """The speaker of each take, after the standing merges and moves."""
        return refile(self.subjects, self.decisions).takes.speaker

    @cached_property
    def _ids(self) -> Ids:
        """A lookup of all speaker ids, from both before and after the standing merges and moves."""
        return Ids({*self.subjects.takes.speaker.unique(), *self._refiled_speakers.unique()} - {""})

    @cached_property
    def _new_ids(self) -> dict[str, str]:
        """The speakers that only this table's moves name, under the key of their id."""
        moves = (row.to for row in self.table.rows.values() if (row.apply, row.action) == ("yes", "move"))
        return {key(to): to for to in reversed(list(moves)) if not self._ids.candidates(to)}

    @cached_property
    def _copy_counts(self) -> dict[Hashable, int]:
        """The number of takes, past or present, that have each audio id."""
        return self.subjects.history.audio_id.value_counts().to_dict()

    @cached_property
    def _positions(self) -> dict[str, int]:
        """The position in the history of takes of each audio id."""
        return {audio_id: k for k, audio_id in enumerate(self.subjects.history.audio_id)}

    @cached_property
    def _findings(self) -> dict[str, int]:
        """The position of each take, by the id that its row has in a table of retakes."""
        if not any(row.id.startswith("r") for row in self.table.rows.values()):
            return {}
        return {finding_id(take): k for k, take in enumerate(self.subjects.takes["take"]) if take}

    @cached_property
    def _earlier(self) -> list[tuple[Row, list[Subject]]]:
        """Every earlier answer in the log, with the subjects that it names now."""
        rows = self.decisions.rows
        rows = rows[rows.question.isin([MERGE, FILING, QUALITY]) & (rows.verdict != RESET)]
        subjects = replace(self.subjects, others=self._refiled_speakers.unique())
        positions = subjects.find_takes(rows)
        rows = rows.assign(
            text=subjects.find_prompts(rows),
            speaker_now=subjects.find_person(rows),
            other_now=subjects.find_person(rows, "other"),
        )
        by_row = positions.groupby(level=0).agg(list)
        found = []
        for number, row in zip(rows.index, rows.to_dict("records"), strict=True):
            row |= {"number": number, "other": row["other_now"] or row["other"]}
            if row["path"] or row["take"]:
                about = [Subject(k, other=row["other"], fault=row["fault"]) for k in by_row.get(number, [])]
            elif row["speaker_now"] and (row["other_now"] or row["question"] != MERGE):
                about = [Subject(-1, row["speaker_now"], row["other_now"], row["text"])]
            else:
                about = []
            found.append((row, about))
        return found

    @cached_property
    def _standing(self) -> dict[Hashable, Row]:
        """The log's standing answers, by the key of their question and subject."""
        numbers = set(self.decisions.standing_rows.index[self.decisions.standing_rows["name"] == ""])
        return {
            subject.key_for(row["question"]): row
            for row, subjects in self._earlier
            if row["number"] in numbers
            for subject in subjects
        }

    @cached_property
    def _answered_faults(self) -> dict[int, list[str]]:
        """The kinds of fault that have a standing answer of their own, by the position of their take."""
        faults = defaultdict(list)
        for row, subjects in self._earlier:
            for subject in subjects:
                if subject.fault and self._standing.get(subject.key_for(QUALITY)) is row:
                    faults[subject.position].append(subject.fault)
        return faults

    @cached_property
    def _merges_by_source(self) -> dict[str, Row]:
        """The standing merges, by the id of the speaker who is merged into another."""
        return {row["speaker_now"]: row for row in self._standing.values() if row["verdict"] == "merge"}

    @cached_property
    def _rows_by_key(self) -> dict[int, list[Row]]:
        """The earlier answers, grouped by their `key`, which an answer shares with those that override it."""
        by_key = defaultdict(list)
        for row, _ in self._earlier:
            by_key[row["key"]].append(row)
        return by_key

    @cached_property
    def _loaded_before(self) -> dict[str, tuple[int, list[Subject]]]:
        """The time of the last save and the subjects of each typed row in the log, by the row's wording."""
        loaded: dict[str, tuple[int, list[Subject]]] = {}
        for row, subjects in self._earlier:
            for wording in row["wording"].split():
                saved, others = loaded.get(wording, (np.iinfo(np.int64).min, []))
                together = [*others, *subjects] if saved == row["saved"] else subjects
                loaded[wording] = row["saved"], list(dict.fromkeys(together))
        return loaded


def _says_the_same(entry: Row, earlier: Row) -> bool:
    """Return whether a new row adds nothing to the verdict of an earlier row about the same subject.

    The verdicts must be equal, and so must the target of a merge or move. A full `keep` adds to an earlier
    `keep` of the sound alone.
    """
    if entry["verdict"] != earlier["verdict"]:
        return False
    if entry["verdict"] == "keep":
        return bool(earlier["text"] != SOUND_ONLY or entry["text"] == SOUND_ONLY)
    return bool(entry["verdict"] not in ("merge", "move") or entry["other"] == earlier["other"])
