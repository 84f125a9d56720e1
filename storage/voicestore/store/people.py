"""Identify a person who is to be removed on request, and make the hashes that keep them out afterwards.

A removal starts with one row in the log, which holds only hashes. Everything else is derived from that row,
so a run that was killed can be completed.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from voicestore import ids
from voicestore.errors import DamagedResult, InputError, some
from voicestore.store.decisions import REMOVAL, as_rows, id_hash
from voicestore.store.filing import refile
from voicestore.store.results import Result
from voicestore.store.subjects import audio_ids, read_arrivals
from voicestore.store.workspace import Workspace

# A shorter id is looked for only as a whole value, since it occurs in other texts by chance.
_SHORTEST_IN_TEXT = 3


def removal_row(
    verdict: str, speakers: Iterable[str], takes: Iterable[str], files: Iterable[str]
) -> pd.DataFrame:
    """Return the log row that records the removal of a person with these ids, take ids and file hashes.

    The ids are stored only as hashes, in `text`. `verdict` is `started` or `removed`.
    """
    lists = {"text": map(id_hash, speakers), "speaker_takes": takes, "recordings": files}
    row = {name: " ".join(sorted(set(values) - {""})) for name, values in lists.items()}
    return as_rows([row | {"question": REMOVAL, "verdict": verdict}])


def find_removal(workspace: Workspace, asked: Sequence[str]) -> pd.DataFrame:
    """Return the row that starts the removal of these people, under all their merged ids.

    There is no row if they have all been removed already.

    The row also covers their earlier ids and the takes that have left the corpus. A recording that another
    speaker has too is not listed. Nothing is stored.

    Raises:
        InputError: An id was never in the workspace, or nobody would be left.
    """
    subjects = workspace.as_filed.subjects()
    arrivals = read_arrivals(workspace.root)
    known = ids.Ids(known_ids(workspace))
    was_removed = workspace.decisions.was_removed
    if unknown := [name for name in asked if not known(name) and not was_removed(name)]:
        choices = known.candidates(unknown[0]) or sorted(known_ids(workspace))
        raise InputError(
            f"{workspace} has no speaker {some(unknown)}. Give an id such as {some(choices, 3)}."
        )
    if not (names := set(filter(None, map(known, asked)))):
        return as_rows()
    filed = subjects.history
    now = filed.speaker
    if len(filed):
        filing = refile(subjects, workspace.decisions)
        now = filing.takes.speaker
        # An id that has left the corpus may be an earlier name of someone who is still in it.
        former = arrivals.person[arrivals.speaker.isin(names - {*filed.speaker, *now})]
        names |= set(filed.speaker[filed.person.isin(former)])
        names = {filing.merged.get(name, name) for name in names}
        names |= {source for source, target in filing.merged.items() if target in names}
        if (now.isin(names) | filed.speaker.isin(names))[filed["take"] != ""].all():
            raise InputError(f"{workspace} has no other speaker. Delete the whole workspace instead.")
    merges = workspace.decisions.standing("merge").query("verdict == 'merge'")
    for _ in merges.index:
        linked = merges[merges.speaker.isin(names) | merges.other.isin(names)]
        names |= {*linked.speaker, *linked.other} - {*filed.speaker, *now}
    own = filed[now.isin(names)]
    others = filed[~now.isin(names)]
    departed = arrivals[~arrivals.index.isin(filed.audio_id)]
    people = own.person[own.speaker.isin(names)]
    is_theirs = departed.speaker.isin(names) & ~departed.person.isin(others.person)
    departed = departed[is_theirs | departed.person.isin(people)]
    names |= set(departed.speaker) - set(others.speaker)
    # A recording that another speaker has too stays that speaker's.
    takes = {*own.audio_id, *departed.index} - set(others.audio_id)
    return removal_row("started", names, takes, set(own.audio) - set(others.audio))


def known_ids(workspace: Workspace) -> set[str]:
    """Return every id that the workspace holds, even if only in a superseded result or in the log.

    The table of arrivals and the rejected files count too. Damaged results are skipped.
    """
    rows = workspace.decisions.rows
    found = {*read_arrivals(workspace.root).speaker, *rows.speaker, *rows.other}
    for _, folder in workspace.stores():
        with suppress(DamagedResult):
            result = Result(folder)
            found.update(result.attrs.get("speakers", ()))
            for name in filter(result.has, ("speaker", "rejected_speaker")):
                found.update(result.read(name))
    return found - {""}


@dataclass(frozen=True)
class Person:
    """Recognises a person's ids, paths and details among other people's.

    Attributes:
        ids: The person's ids.
        others: Everyone else's ids.
        paths: The audio files that hold only this person's takes.
        details: Values of the speaker table that identify the person, such as an e-mail address.
    """

    ids: Collection[str]
    others: Collection[str]
    paths: Collection[str] = ()
    details: Collection[str] = ()

    @cached_property
    def _words(self) -> set[str]:
        """The texts that identify the person: their ids, with and without a corpus prefix, and details."""
        own_ids = {name.rpartition(ids.CORPUS_MARK)[2] for name in self.ids} - self._other_words
        return {*self.ids, *own_ids, *self.details}

    @cached_property
    def _other_words(self) -> set[str]:
        """Everyone else's ids, without their corpus prefixes."""
        return {name.rpartition(ids.CORPUS_MARK)[2] for name in self.others}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """A regular expression for the person's words, and for the longer ids that contain them."""
        words = [word for word in self._words if len(word) >= _SHORTEST_IN_TEXT]
        # Longer ids are tried first, so that `s1-b` is not taken for `s1`.
        longer = [name for name in self.others if any(word in name for word in words)]
        choices = "|".join(map(re.escape, sorted([*words, *longer], key=len, reverse=True))) or "(?!)"
        return re.compile(rf"(?<![^\W_])(?<!\d\.)(?:{choices})(?![^\W_]|\.\d)")

    @cached_property
    def _endings(self) -> set[str]:
        """The folder and stem of each of the person's audio files."""
        return set(map(_ending, self.paths))

    def is_in(self, text: str) -> bool:
        """Return whether a text names the person.

        It does if it is one of their ids or details, or contains one of at least `_SHORTEST_IN_TEXT`
        characters as a whole word. A match inside someone else's longer id does not count.
        """
        return text in self._words or not self._words.isdisjoint(self._pattern.findall(text))

    def owns(self, path: str, folder: str = "") -> bool:
        """Return whether a file is the person's audio, or is filed under their id and nobody else's.

        What the path shares with the corpus's `folder` does not count.

        A file with the same folder name and stem as one of their audio files, such as its labels, is theirs
        even if its path has another id too.
        """
        if path in self.paths or not self._words:
            return path in self.paths
        shared = posixpath.dirname(os.path.commonprefix([path, folder]))  # noqa: RUF071
        inner = path.removeprefix(shared)
        parts = {*inner.split("/"), *re.split(r"[\W_]+", inner)}
        is_named = self.is_in(inner) or not parts.isdisjoint(self._words)
        return is_named and (_ending(path) in self._endings or parts.isdisjoint(self._other_words))

    def without_files(self, paths: Iterable[str], folder: str) -> list[str]:
        """Return the paths that the person does not own."""
        return [path for path in paths if not self.owns(path, folder)]

    def scrub(self, value: Any) -> Any:
        """Return a JSON value without the entries and texts that name the person.

        At any depth, a dict loses the keys that name the person, and a list loses such texts. Any other such
        text becomes "". The value given is not changed.
        """
        if isinstance(value, dict):
            return {key: self.scrub(each) for key, each in value.items() if not self.is_in(key)}
        if isinstance(value, list):
            return [self.scrub(each) for each in value if not (isinstance(each, str) and self.is_in(each))]
        return "" if isinstance(value, str) and self.is_in(value) else value


def has_takes(row: Any, takes: pd.Series, files: pd.Series) -> pd.Series:
    """Return a mask of the takes that a removal's log row lists, by take id or by file hash."""
    return audio_ids(takes).isin(row.speaker_takes.split()) | files.isin(row.recordings.split())


def _ending(path: str) -> str:
    """Return a file's folder and name, without the extension, as its label files share them."""
    return "/".join(posixpath.splitext(path)[0].split("/")[-2:])
