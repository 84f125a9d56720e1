"""The table of corrections that `audit` suggests, a person edits, and `ingest` applies to a listing."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from upath import UPath

from voicestore.errors import InputError, some
from voicestore.ids import Ids, key, tidy
from voicestore.inputs.corpus import Corpus, Utterance
from voicestore.inputs.corpus.utterances import span
from voicestore.inputs.tables import number, read_table

# How the reason begins for which a dropped take is left out.
DROPPED = "dropped by the corrections"

_NEEDS = {"merge": ("speaker", "to"), "move": ("path", "to"), "drop": ("path",)}
# A spreadsheet may turn the answers into booleans.
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "x", "true", "1"), "yes"),
    **dict.fromkeys(("no", "n", "false", "0"), "no"),
    **dict.fromkeys(("maybe", "?"), "maybe"),
}
# A spreadsheet may round a time to two decimals.
_SAME_TIME = 0.0051
_EXPONENT = re.compile(r"\d([.,]\d+)?E[+-]\d+")


@dataclass(frozen=True)
class Correction:
    """One row of the table. The fields are its columns, in order.

    Attributes:
        apply: `yes`; `no`, which `audit` remembers; or `maybe`, which does nothing.
        action: `merge` gives all takes of `speaker` to `to`, `move` gives it one take, `drop` leaves one out.
        path: The take's audio file, relative to the corpus.
        start: With `end` and `channel`, which take of the file. None stands for all.
        score: That of the audit which suggested the row. A row that a person added has none.
    """

    apply: str
    action: str
    speaker: str = ""
    to: str = ""
    path: str = ""
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    score: float | None = None
    why: str = ""
    note: str = ""


@dataclass(frozen=True)
class Corrections:
    path: UPath
    rows: list[Correction]
    lines: list[int]


def read_corrections(path: UPath, encoding: str | None = None) -> Corrections:
    """Read the table. Without an `apply` column, every row applies."""
    table = read_table(path, encoding, expect=("action",), may_be_empty=True)
    table.require(["action"])
    columns = {
        name: table.column([name]) or ["yes" if name == "apply" else ""] * len(table.rows)
        for name in Correction.__annotations__
    }
    rows = [
        _row({name: _unguarded(cells[k]) for name, cells in columns.items()}, f"{path}, line {line}")
        for k, line in enumerate(table.lines)
    ]
    return Corrections(path, rows, table.lines)


def _unguarded(cell: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from reading it as a formula or a number."""
    return re.sub(r"^'(?=[-=+@\d])", "", cell)


def _row(cells: dict[str, str], where: str) -> Correction:
    answer, action = _ANSWERS.get(key(cells["apply"])), cells["action"].casefold()
    if answer is None:
        raise InputError(f"{where}: apply is {cells['apply'] or 'blank'}. Write yes, no or maybe.")
    if action not in _NEEDS:
        raise InputError(f"{where}: the action is {cells['action'] or 'blank'}. Write merge, move or drop.")
    if answer == "yes" and (blank := [name for name in _NEEDS[action] if not cells[name]]):
        raise InputError(f"{where}: a {action} needs a cell under {' and one under '.join(blank)}.")
    start, end = span(cells["start"], cells["end"], where)
    channel = number(cells["channel"])
    if cells["channel"] and (channel is None or channel < 0 or not channel.is_integer()):
        raise InputError(f"{where}: {cells['channel']} is not a channel. Count channels from 0.")
    return Correction(
        answer,
        action,
        cells["speaker"],
        cells["to"],
        cells["path"].replace("\\", "/"),
        start if cells["start"] else None,
        None if math.isnan(end) else end,
        None if channel is None else int(channel),
        number(cells["score"]),
        cells["why"],
        cells["note"],
    )


class TakeFinder:
    """Finds the takes that a row names. Paths are matched by their ends, so a corpus may move."""

    def __init__(self, takes: Sequence[Utterance], root: str) -> None:
        self._takes, self._root = takes, tidy(root)
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        for k, take in enumerate(takes):
            self._by_name[tidy(take.path).rpartition("/")[2]].append(k)

    def __call__(self, row: Correction) -> list[int]:
        """Positions among the takes. They are of several files only if the row's path is ambiguous."""
        tail = "/" + re.sub(r"^(\.{0,2}/)+", "", row.path)
        paths = {k: tidy(self._takes[k].path) for k in self._by_name.get(tail.rpartition("/")[2], [])}
        found = [k for k, path in paths.items() if path.endswith(tail) and _is_at(self._takes[k], row)]
        found = [k for k in found if paths[k] == self._root + tail] or found
        if len(found) > 1 and row.speaker:
            speakers = Ids(self._takes[k].speaker for k in found).candidates(row.speaker)
            found = [k for k in found if self._takes[k].speaker in speakers] or found
        return found


def _is_at(take: Utterance, row: Correction) -> bool:
    return (
        (row.start is None or abs(take.start - row.start) < _SAME_TIME)
        and (row.end is None or abs(take.end - row.end) < _SAME_TIME)
        and (row.channel is None or take.channel in (None, row.channel))
    )


def apply_corrections(corpus: Corpus, corrections: Corrections) -> list[str]:
    """Change a listing, in place, as the rows marked `yes` say. Returns notices for the user.

    Dropped takes join `corpus.rejected`, with a reason that begins with `DROPPED`. Of two moves of one
    take the later holds, and a take moved to an id follows that id's merges.

    Raises:
        InputError: A row is ambiguous, or a row that a person added names nothing in the corpus.
    """
    takes = [*corpus.utterances, *(take for take, _ in corpus.rejected)]
    accepted = [
        (row, f"{corrections.path}, line {line}")
        for row, line in zip(corrections.rows, corrections.lines, strict=True)
        if row.apply == "yes"
    ]
    listed = {take.speaker for take in takes}
    new = _new_ids(accepted, Ids(listed))
    ids, find = Ids(listed | new), TakeFinder(takes, str(corpus.root))
    moves: dict[int, str] = {}
    drops: dict[int, str] = {}
    merges: list[tuple[str, str]] = []
    gone = []
    for row, where in accepted:
        if row.action == "merge":
            speaker, to = _one_id(row.speaker, ids, where), _one_id(row.to, ids, where)
            if speaker and to:
                merges.append((speaker, to))
            else:
                gone.append((row, where, f"speaker {row.to if speaker else row.speaker}"))
        elif not (found := _one_file(find(row), takes, where)):
            gone.append((row, where, f"take {row.path}" + (f" at {row.start} s" if row.start else "")))
        elif row.action == "move":
            moves |= dict.fromkeys(found, ids(row.to) or row.to)
        else:
            drops |= dict.fromkeys(found, row.note or row.why)

    # What `audit` suggested was once in the corpus, and may have left. What a person typed may be a slip.
    for row, where, what in gone:
        if row.score is None or len(gone) == len(accepted):
            raise InputError(f"{where}: the corpus has no {what}. Mend the row, or write no under apply.")
    _relist(corpus, merged_ids(merges), moves, drops)
    notices = []
    if gone:
        notices.append(f"Some corrections name what has left the corpus: {some(what for *_, what in gone)}.")
    if made := sorted(new & {take.speaker for take in corpus.utterances}):
        notices.append(f"The corrections move takes to new speakers: {some(made)}.")
    return notices


def count_corrections(rows: Sequence[Correction]) -> str:
    """What the rows marked `yes` do, in words: `2 merged, 5 moved, 0 dropped`."""
    done = Counter(row.action for row in rows if row.apply == "yes")
    return f"{done['merge']} merged, {done['move']} moved, {done['drop']} dropped"


def _new_ids(rows: Sequence[tuple[Correction, str]], ids: Ids) -> set[str]:
    """The speakers that only a move names."""
    moves = [(row.to, where) for row, where in rows if row.action == "move"]
    return set({key(to): to for to, where in reversed(moves) if not _one_id(to, ids, where)}.values())


def _one_id(cell: str, ids: Ids, where: str) -> str | None:
    if len(found := ids.candidates(cell)) > 1:
        raise InputError(f"{where}: {cell} could be {some(found)}. Write the id in full.")
    digits = re.sub(r"[ ,.']", "", cell)
    is_mangled = digits.isdigit() and any(ids("0" * zeros + digits) for zeros in range(9))
    if not found and (is_mangled or _EXPONENT.fullmatch(cell)):
        raise InputError(
            f"{where}: the corpus has no speaker {cell}; a spreadsheet seems to have read the id as a "
            "number. Write it again as text. An .xlsx table from `voicespace audit` keeps ids as they are."
        )
    return found[0] if found else None


def _one_file(found: list[int], takes: Sequence[Utterance], where: str) -> list[int]:
    if len(files := sorted({takes[k].path for k in found})) > 1:
        raise InputError(f"{where}: the path could be {some(files, 3)}. Add its folders.")
    return found


def merged_ids(merges: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The id that each merged id ends under, through chains and whatever circles they make."""
    final: dict[str, str] = {}
    for speaker, to in merges:
        old, new = final.get(speaker, speaker), final.get(to, to)
        final = {name: new if under == old else under for name, under in (final | {old: old}).items()}
    return final


def _relist(corpus: Corpus, merged: dict[str, str], moves: dict[int, str], drops: dict[int, str]) -> None:
    kept = []
    for k, take in enumerate(corpus.utterances):
        speaker = moves.get(k, take.speaker)
        if (speaker := merged.get(speaker, speaker)) != take.speaker:
            take = replace(take, speaker=speaker, filed_as=take.filed_as or take.speaker)
        if k in drops:
            corpus.rejected.append((take, f"{DROPPED}: {drops[k] or 'no reason given'}"))
        else:
            kept.append(take)
    corpus.utterances = sorted(kept, key=lambda u: (u.speaker, u.path, u.start, u.channel or 0, u.name))
    corpus.rejected = [
        (replace(take, speaker=merged.get(take.speaker, take.speaker)), why) for take, why in corpus.rejected
    ]
    for cells in corpus.attributes.values():
        for old, new in merged.items():
            if old != new and old in cells:
                cells.setdefault(new, cells.pop(old))
