"""Applying corrections to a corpus's listing.

They add up from one `ingest` to the next. A new row is matched by its path and ids. From then on it is bound
to the audio that it named, so that it follows a new name, and never falls on a namesake or a retake.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from voicespace.stages.shared.corrections import Decision
from voicestore.errors import InputError, some
from voicestore.ids import CORPUS_MARK, Ids, key, tidy
from voicestore.inputs.corpus import Listing
from voicestore.inputs.corrections import Correction, TakeFinder, merged_ids
from voicestore.store.results import digest

# How the reason begins for which a dropped take is left out.
DROPPED = "dropped by the corrections"

_EXPONENT = re.compile(r"\d([.,]\d+)?E[+-]\d+")
# A speaker is known again by any of so many of their takes.
_TAKES_KEPT = 8
# How an error names a stored row. Only one of format 2 can be ambiguous, and only until the next `ingest`.
_STORED = "An earlier correction (ingest the earlier corpus alone once, to bind it to its audio)"


class _Found(NamedTuple):
    """A decision in the corpus's present names, with the `takes` that it is about, or what is `missing`."""

    decision: Decision
    takes: tuple[int, ...] = ()
    missing: str = ""

    @property
    def subject(self) -> object:
        row = self.decision.row
        if row.action == "merge":
            return frozenset((row.speaker, row.to))
        return self.takes or (row.path, row.start, row.channel)


def apply_corrections(
    corpus: Listing,
    table: Mapping[str, Correction],
    earlier: Sequence[Decision],
    contents: pd.Series,
    folder: str,
    *,
    audited: bool = False,
) -> list[Decision]:
    """Change a listing, in place, as the rows marked `yes` say. Of two moves of one take, the later holds.

    Args:
        table: The rows given now. One replaces what was decided `earlier` about the same take or ids.
        contents: The hash of each take's file, or "" if that is not known.
        folder: The one that holds the audio, with its final slash.
        audited: Whether the rows that `audit` suggested can be about this corpus, even if all have left it.

    Returns:
        All the decisions that now hold, to be stored.

    Raises:
        InputError: A new row is ambiguous, or one that a person added names nothing in the corpus.
    """
    answered = {where: row for where, row in table.items() if row.apply != "maybe"}
    by_wording = {
        wording: each for each in earlier for wording in (_wording(each.row), *each.wordings.split())
    }
    given = {
        where: known._replace(row=replace(known.row, apply=row.apply))
        if (known := by_wording.get(_wording(row)))
        else Decision(row)
        for where, row in answered.items()
    }
    finder = _Finder(corpus, contents, folder, [*((_STORED, each) for each in earlier), *given.items()])
    now = {where: finder.find(each, where) for where, each in given.items()}
    new = {
        where: now[where]
        for where, row in answered.items()
        if row.apply == "yes" and _wording(row) not in by_wording
    }
    # What `audit` suggested was once in the corpus, and may have left. What a person typed may be a slip.
    is_foreign = not audited and all(each.missing for each in new.values())
    for where, each in new.items():
        if each.missing and (each.decision.row.score is None or is_foreign):
            raise InputError(
                f"{where}: the corpus has no {each.missing}. Mend the row, or write no under apply."
            )
    repeated = {id(by_wording.get(_wording(row))) for row in answered.values()}
    others = [finder.find(each, _STORED) for each in earlier if id(each) not in repeated]
    held = _not_overruled(others, list(now.values()))
    everything = [*held, *now.values()]
    accepted = [each for each in everything if each.decision.row.apply == "yes"]
    _relist(corpus, [each for each in accepted if not each.missing])

    if count := sum(each.decision.row.apply == "yes" for each in held):
        corpus.notices.append(
            f"{count} earlier corrections still apply. To undo one, give its row again with no under apply."
        )
    if gone := [each.missing for each in accepted if each.missing]:
        corpus.notices.append(
            f"Some corrections name what has left the corpus or been replaced: {some(gone)}."
        )
    if made := sorted(finder.new_ids.intersection(corpus.speakers)):
        corpus.notices.append(f"The corrections move takes to new speakers: {some(made)}.")
    return [each.decision for each in everything]


def count_corrections(decisions: Sequence[Decision]) -> str:
    """What the rows marked `yes` do, in words: `2 merged, 5 moved, 0 dropped`."""
    done = Counter(each.row.action for each in decisions if each.row.apply == "yes")
    return f"{done['merge']} merged, {done['move']} moved, {done['drop']} dropped"


def _wording(row: Correction) -> str:
    """A hash by which a row is recognised in a later table, whatever its answer."""
    times = [None if time is None else round(time, 2) for time in (row.start, row.end)]
    return digest([row.action, row.speaker, row.to, row.path, *times, row.channel, row.note])


def _not_overruled(earlier: Sequence[_Found], later: Sequence[_Found]) -> list[_Found]:
    """A later `no` ends the same action. A later `yes` ends any other for its take, or for its merged id."""
    same = {(each.subject, each.decision.row.action) for each in later}

    def about(found: _Found) -> object:
        return found.decision.row.speaker if found.decision.row.action == "merge" else found.subject

    changed = {about(each) for each in later if each.decision.row.apply == "yes"}
    return [
        each
        for each in earlier
        if (each.subject, each.decision.row.action) not in same
        and not (each.decision.row.apply == "yes" and about(each) in changed)
    ]


class _Finder:
    """Finds what decisions are about, among a corpus's takes and then those that its listing left out."""

    def __init__(
        self, corpus: Listing, contents: pd.Series, folder: str, decisions: Sequence[tuple[str, Decision]]
    ) -> None:
        takes = pd.concat(
            [corpus.takes[corpus.left_out.columns.drop("reason")], corpus.left_out], ignore_index=True
        )
        takes["content"] = contents.reindex(takes.index, fill_value="")
        self._paths, self._contents = takes.path.array, takes.content.array
        heard = takes[takes.content != ""]
        mark = heard.content + " " + heard.channel.astype("str") + " " + heard.start.astype("str")
        self._holding = _lookup(heard.content, heard.path)
        self._speakers_of, self._marks_of = _lookup(mark, heard.speaker), _lookup(heard.speaker, mark)
        self._folder, self._by_path = folder, TakeFinder(takes, folder)
        listed = set(takes.speaker.unique())
        self._ids = Ids(listed)
        moves = [
            (where, d.row.to)
            for where, d in decisions
            if (d.row.apply, d.row.action, d.to_takes) == ("yes", "move", "")
        ]
        # The speakers that only a move names.
        self.new_ids = set(
            {key(to): to for where, to in reversed(moves) if not self._named(to, where)}.values()
        )
        self._ids = Ids(listed | self.new_ids)

    def find(self, decision: Decision, where: str) -> _Found:
        """A row that was refused is not held to naming anything clearly."""
        try:
            found = (self._merge if decision.row.action == "merge" else self._take)(decision, where)
        except InputError:
            if decision.row.apply == "yes":
                raise
            return _Found(decision)
        wordings = sorted({*decision.wordings.split(), _wording(decision.row), _wording(found.decision.row)})
        return found._replace(decision=found.decision._replace(wordings=" ".join(wordings)))

    def _merge(self, decision: Decision, where: str) -> _Found:
        row = decision.row
        speaker = self._speaker(row.speaker, decision.speaker_takes, where)
        to = self._speaker(row.to, decision.to_takes, where)
        # One of the two may have been recorded afresh. If both have other audio, they are other people.
        if decision.speaker_takes and decision.to_takes:
            speaker, to = speaker or (to and self._ids(row.speaker)), to or (speaker and self._ids(row.to))
        if not (speaker and to):
            return _Found(decision, missing=f"speaker {row.to if speaker else row.speaker}")
        bound = decision._replace(speaker_takes=self._some_takes(speaker), to_takes=self._some_takes(to))
        return _Found(bound._replace(row=replace(row, speaker=speaker, to=to)))

    def _take(self, decision: Decision, where: str) -> _Found:
        row = decision.row
        if not decision.audio:
            takes = self._by_path(row)
        else:
            file = self._file(decision)
            takes = self._by_path(replace(row, path=file)) if file else []
            takes = [k for k in takes if self._contents[k] == decision.audio]
        if not takes:
            return _Found(decision, missing=f"take {row.path}" + (f" at {row.start} s" if row.start else ""))
        if len(files := sorted({self._paths[k] for k in takes})) > 1:
            raise InputError(f"{where}: the path could be {some(files, 3)}. Add its folders.")
        row, audio = replace(row, path=tidy(files[0].removeprefix(self._folder))), self._contents[takes[0]]
        if row.action == "move":
            row = replace(
                row, to=self._speaker(row.to, decision.to_takes, where) or self._ids(row.to) or row.to
            )
            decision = decision._replace(to_takes=self._some_takes(row.to))
        return _Found(decision._replace(row=row, audio=audio, copies=len(self._holding(audio))), tuple(takes))

    def _file(self, decision: Decision) -> str | None:
        """The file that holds the audio now. Copies are told apart by path, lest one stand for another."""
        files = [tidy(file).removeprefix(self._folder) for file in self._holding(decision.audio)]
        named = [file for file in files if f"/{self._folder}{file}".endswith(f"/{decision.row.path}")]
        return named[-1] if named else files[0] if len(files) == decision.copies == 1 else None

    def _speaker(self, name: str, takes: str, where: str) -> str | None:
        """The id that has some of these takes under the same name, or most of them under another."""
        if not takes:
            return self._named(name, where)
        marks = takes.split("\n")
        heard = Counter(speaker for mark in marks for speaker in self._speakers_of(mark))
        own = key(name.rpartition(CORPUS_MARK)[2])
        same = [each for each in heard if key(each.rpartition(CORPUS_MARK)[2]) == own]
        others = [each for each, count in heard.items() if 2 * count > len(marks)]
        return name if name in heard else same[0] if same else others[0] if len(others) == 1 else None

    def _named(self, cell: str, where: str) -> str | None:
        if len(found := self._ids.candidates(cell)) > 1:
            raise InputError(f"{where}: {cell} could be {some(found)}. Write the id in full.")
        digits = re.sub(r"[ ,.']", "", cell)
        is_mangled = digits.isdigit() and any(self._ids("0" * zeros + digits) for zeros in range(9))
        if not found and (is_mangled or _EXPONENT.fullmatch(cell)):
            raise InputError(
                f"{where}: the corpus has no speaker {cell}; a spreadsheet seems to have read the id as a "
                "number. Write it again as text. An .xlsx table from `voicespace audit` keeps ids as they "
                "are."
            )
        return found[0] if found else None

    def _some_takes(self, speaker: str) -> str:
        marks = self._marks_of(speaker)
        return "\n".join(marks[:: len(marks) // _TAKES_KEPT + 1])


def _lookup(keys: pd.Series, values: pd.Series) -> Callable[[str], list[str]]:
    """A function from a key to its distinct values, in order. It holds columns, and no dictionary."""
    pairs = pd.DataFrame({"key": keys, "value": values}).drop_duplicates().sort_values(["key", "value"])
    ordered, found = pairs.key.array, pairs.value.array
    return lambda wanted: list(found[bisect_left(ordered, wanted) : bisect_right(ordered, wanted)])


def _relist(corpus: Listing, accepted: Sequence[_Found]) -> None:
    """Dropped takes are left out with a reason that begins with `DROPPED`. A move follows its id's merges."""
    rows = [(each.decision.row, [k for k in each.takes if k < len(corpus.takes)]) for each in accepted]
    merged = merged_ids([(row.speaker, row.to) for row, _ in rows if row.action == "merge"])
    moves = {k: row.to for row, takes in rows if row.action == "move" for k in takes}
    drops = {
        k: f"{DROPPED}: {row.note or row.why or 'no reason given'}"
        for row, takes in rows
        if row.action == "drop"
        for k in takes
    }
    takes, filed = corpus.takes, corpus.takes.speaker.copy()
    takes.loc[list(moves), "speaker"] = list(moves.values())
    for table in (takes, corpus.left_out):
        table["speaker"] = table.speaker.map(merged).astype("str").fillna(table.speaker)
    takes["filed_as"] = takes.filed_as.where((takes.filed_as != "") | (takes.speaker == filed), filed)
    reasons = pd.Series(drops, dtype="str").reindex(takes.index)
    corpus.leave_out(reasons.notna(), reasons)
    corpus.sort()
    for cells in corpus.attributes.values():
        for old, new in merged.items():
            if old in cells and not cells.setdefault(new, cell := cells.pop(old)):
                cells[new] = cell
