"""Remove a person from a workspace's log and results. No audio is needed.

Each step can be repeated. `features` is replaced last, since it says which takes are the person's.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from voicestore.errors import DamagedResult
from voicestore.files import fetch, walk, write_atomically
from voicestore.store import decisions as log
from voicestore.store.decisions import id_hash
from voicestore.store.drafts import Draft, fill_value
from voicestore.store.people import Person, has_takes, known_ids
from voicestore.store.results import Result, chunk_shape, digest
from voicestore.store.schema import Variable
from voicestore.store.subjects import audio_ids, read_arrivals, split_lists, write_arrivals
from voicestore.store.utterances import FrameReader, Packing, column, files_of
from voicestore.store.watching import Files, load_watched, save_watched
from voicestore.store.workspace import Workspace, remove_own_files

# A result is kept as it is, rewritten without the person, emptied of all but its options, or deleted.
Fate = Literal["kept", "rewritten", "emptied", "deleted"]

# The kinds that are made from the speech of one or two speakers.
_CONVERSION_KINDS = ("world", "model", "experiment", "evaluation")
# The kinds that have a row for each take of `features`, in its order.
_ALONG_FEATURES = ("features", "measures", "columns", "labels")
# The kinds that are computed from each take or file alone, with the variable that names it.
_BY_CONTENT = {"embeddings": "content_key", "transcripts": "pair", "cuts": "cut_key"}
# The attributes in which an id could occur only by chance.
_STRUCTURAL = ("name", "kind", "inputs", "coordinates", "speaker_columns", "take_columns")


@dataclass(frozen=True)
class Removal:
    """The removal that a `row` of the log describes. The `workspace` gives its results as filed."""

    workspace: Workspace
    row: Any

    @cached_property
    def features(self) -> Result | None:
        """The workspace's `features` result, if it has one."""
        return self.workspace.pointed("features")

    @cached_property
    def ids(self) -> set[str]:
        """The speaker ids in the workspace whose hashes the removal's row lists."""
        hashes = set(self.row.text.split())
        return {name for name in known_ids(self.workspace) if id_hash(name) in hashes}

    @cached_property
    def takes(self) -> pd.DataFrame:
        """The takes and then the rejected files. The column `theirs` marks those of the person.

        A take is theirs if it is filed under one of their ids, or the removal lists its id or its file's
        hash. The column `file` has the full path of each take's file.
        """
        subjects = self.workspace.subjects()
        takes = subjects.takes
        is_theirs = takes.speaker.isin(self.ids) | has_takes(self.row, takes["take"], takes.audio)
        return takes.assign(theirs=is_theirs, file=files_of(subjects.folder + takes.path))

    @cached_property
    def person(self) -> Person:
        """The person's ids, audio files and identifying values from the speaker tables.

        A file that also holds someone else's take is left out. A value identifies the person if nobody else
        has it, and its column is not numeric and has more distinct values than half its rows.
        """
        takes = self.takes
        details = set()
        for name in self.workspace.names("speakers"):
            if result := self.workspace.state(name).intact:
                table = result.open().reset_coords().to_dataframe().select_dtypes(exclude="number")
                for _, values in table.loc[:, table.nunique() > len(table) / 2].items():
                    is_own = values.index.isin(self.ids)
                    details |= set(values[is_own].dropna()) - {"", *values[~is_own]}
        files = set(takes.file[takes.theirs]) - set(takes.file[~takes.theirs])
        return Person(self.ids, known_ids(self.workspace) - self.ids, files, set(map(str, details)))

    @cached_property
    def fates(self) -> dict[str, Fate]:
        """What becomes of each named result. `features` comes last."""
        return {name: self._fate(name) for name in sorted(self.workspace.names(), key="features".__eq__)}

    def involves(self, result: Result) -> bool:
        """Return whether a result of one or two speakers may hold the person's voice.

        It may if it names the person, names no speaker, or was compared with other speakers. It also may if
        it is out of date and one of its speakers has left the corpus, had a take of the person's, or is in a
        decision about the person.
        """
        attrs = result.attrs
        takes = self.takes
        speakers = {*attrs.get("speakers", ()), *map(attrs["options"].get, ("source", "target"))} - {None, ""}
        if not speakers or not speakers.isdisjoint(self.ids) or attrs.get("others"):
            return True
        # A speaker may have had a stray take of the person's, or be the person under an earlier id.
        doubted = {*takes.speaker[takes.theirs], *self.decided.speaker, *self.decided.other}
        is_plain = speakers <= set(takes.speaker) - doubted
        return not is_plain and Workspace(self.workspace.root).staleness(result) is not None

    def _fate(self, name: str) -> Fate:
        """Decide whether the named result is kept, rewritten, emptied or deleted.

        A result that this removal has already rewritten is kept, and so is a conversion result that does not
        involve the person. Results with a row for each present take, and the user's own tables and matrices,
        are rewritten. Other conversion results, damaged results, old corrections and results of earlier
        features are deleted. The rest are emptied. Raise `DamagedResult` if `features` is damaged.
        """
        if not (result := self.workspace.state(name).intact):
            if name == "features":
                self.workspace.require(name)
            return "deleted"
        kind = result.attrs["kind"]
        inputs = result.attrs["inputs"]
        if result.attrs.get("removal") == self.row.key:
            return "kept"
        if kind in _CONVERSION_KINDS:
            return "deleted" if self.involves(result) else "kept"
        if kind in ("corrections", "overruled"):
            return "deleted"
        if kind in _ALONG_FEATURES:
            is_aligned = self.features and inputs.get("features", self.features.key) == self.features.key
            return "rewritten" if is_aligned else "deleted"
        # A speaker table and a matrix of the user's own are made from no other result.
        is_users = kind in ("speakers", "distances") and not inputs
        return "rewritten" if is_users or kind in _BY_CONTENT else "emptied"

    @cached_property
    def decided(self) -> pd.DataFrame:
        """The rows of the log that are about the person.

        A row is theirs if it is about one of their takes or files, or lists more of their takes than of other
        people's. On a tie, it is theirs if it names one of their ids. Rows that record removals are left out.
        """
        rows = self.workspace.decisions.rows
        rows = rows[rows.question != log.REMOVAL]
        others = audio_ids(self.takes["take"][~self.takes.theirs])
        is_theirs = has_takes(self.row, rows["take"], rows.audio) | rows.path.isin(
            self.takes.path[self.takes.theirs & ~self.takes.file.isin(self.takes.file[~self.takes.theirs])]
        )
        for role in ("speaker", "other"):
            listed = audio_ids(split_lists(rows[f"{role}_takes"]))
            votes = listed.isin(self.row.speaker_takes.split()).astype(int) - listed.isin(others)
            balance = votes.groupby(level=0).sum().reindex(rows.index, fill_value=0)
            is_theirs |= (balance > 0) | (rows[role].isin(self.ids) & (balance == 0))
        return rows[is_theirs]

    def perform(self) -> None:
        """Remove the person from the log and from every result, and delete what no name points to.

        The person also leaves the table of arrivals. Each named result is treated as `fates` says. A run that
        was interrupted can be repeated.
        """
        # Compute both cached properties now, since the steps below change what they read.
        fates = self.fates
        _ = self.person
        # Once the log is rewritten, it no longer says whose the conversion results are.
        for name in (name for name, fate in fates.items() if fate == "deleted"):
            self.workspace.forget(name)
        self._rewrite_log()
        arrivals = read_arrivals(self.workspace.root)
        is_theirs = arrivals.speaker.isin(self.ids) | arrivals.index.isin(self.row.speaker_takes.split())
        write_arrivals(self.workspace.root, arrivals[~is_theirs])
        for name, fate in fates.items():
            if fate in ("rewritten", "emptied") and (result := self.workspace.pointed(name)):
                self.workspace.repoint(name, self._rewrite(result, is_emptied=fate == "emptied"))
        self._sweep()

    def _rewrite_log(self) -> None:
        """Blank the person's rows. They stay in the log, since rows are known by their numbers.

        A blanked row keeps its time, command and key. In other rows, any id, path, note or requested option
        that names the person is blanked too. The files are rewritten in place.
        """
        with self.workspace.lock("decisions"):
            first = 0
            for file in log.log_files(self.workspace.root / "decisions"):
                before = log.from_parquet(fetch(file))
                rows = before.set_axis(first + np.arange(len(before)))
                first += len(rows)
                is_theirs = rows.index.isin(self.decided.index)
                for name in log.COLUMNS.keys() - {"time", "command", "key"}:
                    rows.loc[is_theirs, name] = log.COLUMNS[name]
                for name in ("speaker", "other", "path", "note", "why", "table"):
                    rows[name] = rows[name].mask(rows[name].map(self.person.is_in).astype(bool), "")
                is_request = (rows.question == log.REQUEST) & (rows.text != "")
                requests = map(self.person.scrub, map(json.loads, rows.text[is_request]))
                rows.loc[is_request, "text"] = [json.dumps(each, sort_keys=True) for each in requests]
                if not rows.reset_index(drop=True).equals(before):
                    write_atomically(file, log.to_parquet(rows), durable=True)

    def _rewrite(self, result: Result, *, is_emptied: bool) -> Result:
        """Store a result without the person's rows, or without any rows, and return it.

        The copy has a new key, and is reused if it exists already. The person is also scrubbed from its
        attributes and its list of tracked files. The old store stays, and no pointer is changed.
        """
        attrs = self._new_attrs(result, is_emptied)
        dataset = result.open()
        store = f"{attrs['kind']}-{attrs['key']}"
        draft = self.workspace.draft(store)
        with self.workspace.lock(store):
            if not Result(draft.path).is_committed:
                if is_emptied:
                    dataset = dataset.isel(dict.fromkeys(dataset.dims, slice(0)))
                    dataset = dataset.drop_vars([name for name, each in dataset.items() if not each.dims])
                else:
                    dataset = self._without_person(result, dataset)
                declared = [] if is_emptied else list(self._write_chunked(result, dataset, draft))
                draft.commit(dataset.drop_vars(declared).drop_attrs(deep=False).assign_attrs(attrs), declared)
            watched = load_watched(result)
            files = watched.files.table
            folder = self.workspace.watched("features").folder
            is_theirs = [self.person.owns(path, folder) for path in files.index]
            places = dict(watched.places) | {"dropped": self.person.scrub(watched.places.get("dropped", []))}
            settings = self.person.scrub(dict(watched.settings))
            rest = Files(files[~np.array(is_theirs, bool)])
            save_watched(Result(draft.path), replace(watched, files=rest, places=places, settings=settings))
        return Result(draft.path)

    def _new_attrs(self, result: Result, is_emptied: bool) -> dict[str, Any]:
        """Return the attributes for a rewritten result: with a new key, and no mention of the person.

        `removal` records the removal's row. The input keys of the kinds in `_ALONG_FEATURES` change to match
        their rewritten inputs. An emptied result is marked `emptied`, and loses its notices and algorithm
        version.
        """
        attrs = result.attrs
        number = int(self.row.key)
        structural = {name: attrs[name] for name in _STRUCTURAL if name in attrs}
        attrs = dict(self.person.scrub(attrs), **structural)
        attrs |= {"key": digest([result.key, number]), "removal": number}
        if attrs["kind"] in _ALONG_FEATURES:
            attrs["inputs"] = {name: digest([key, number]) for name, key in attrs["inputs"].items()}
        # No algorithm has version 0, so nothing is reused from an emptied result.
        return attrs | ({"emptied": True, "algorithm_version": 0, "notices": []} if is_emptied else {})

    @cached_property
    def _stays(self) -> NDArray[np.bool_]:
        """A mask of the takes of `features` that are not the person's."""
        return ~self.takes.theirs[self.takes["take"] != ""].to_numpy(bool)

    @cached_property
    def _frames(self) -> tuple[NDArray[np.int64], NDArray[np.int64], Packing]:
        """The old starts and the lengths of the takes that stay, and their new packing."""
        assert self.features
        starts, counts = (self.features.read(f"frame_{name}")[self._stays] for name in ("start", "count"))
        return starts, counts, Packing.of(counts)

    def _without_person(self, result: Result, dataset: xr.Dataset) -> xr.Dataset:
        """Return a result's dataset without the person's rows. Variables along `frame` are left whole.

        Flags and reasons that name the person are blanked. Indices of takes and frames are renumbered for the
        takes that stay. In `features`, a speaker who has no take left is dropped too.
        """
        kind = result.attrs["kind"]
        stays = self._stays
        keep = {
            name: ~column(result, name).isin(self.ids) for name in ("speaker", "other") if name in dataset
        }
        if kind in _BY_CONTENT:
            identity = "audio_stamp" if kind == "cuts" else "content_key"
            staying = self.features.read(identity)[stays] if self.features else np.empty(0)
            keys = column(result, _BY_CONTENT[kind]).str.extract(r"^([0-9a-f/]+)", expand=False)
            keep[result.dims(_BY_CONTENT[kind])[0]] = keys.isin(staying)
        elif kind in _ALONG_FEATURES:
            keep |= dict.fromkeys(("utterance", "take"), pd.Series(stays))
        if kind == "features":
            rejected = self.takes[len(stays) :]
            keep["rejected"] = ~(rejected.theirs | rejected.path.map(self.person.owns).astype(bool))
            keep["speaker"] = column(result, "speaker").isin(result.read("utterance_speaker")[stays])
        for owner in filter(result.has, ("group_utterance", "problem_utterance") * (kind == "labels")):
            keep[result.dims(owner)[0]] = pd.Series(stays[result.read(owner)])
        dataset = dataset.isel({name: np.flatnonzero(keep[name]) for name in keep if name in dataset.dims})

        changed: dict[str, Any] = {}
        for name in {"flag", "rejected_reason", "problem_reason"} & set(dataset.data_vars):
            changed[name] = np.array(list(map(self.person.scrub, dataset[name].values)), object)
        if kind == "features":
            changed["frame_start"] = self._frames[2].starts
        if kind == "labels":
            for owner in filter(result.has, ("group_utterance", "problem_utterance")):
                changed[owner] = (np.cumsum(stays) - 1)[dataset[owner].values]
            shift = self._frames[2].starts - self._frames[0]
            changed["group_start"] = dataset.group_start.values + shift[changed["group_utterance"]]
        return dataset.assign({name: dataset[name].copy(data=values) for name, values in changed.items()})

    def _write_chunked(self, result: Result, dataset: xr.Dataset, draft: Draft) -> Iterator[str]:
        """Write the variables that have several chunks, one chunk at a time, and yield their names.

        Every variable along `frame` is written, repacked with only the takes that stay. Nothing is written
        until the generator is consumed.
        """
        for key, values in dataset.data_vars.items():
            name = str(key)
            rest = values.shape[1:]
            variable = Variable(tuple(map(str, values.dims)), values.dtype, **values.attrs)
            if values.dims[:1] == ("frame",):
                starts, counts, packing = self._frames
                draft.declare(name, variable, (packing.length, *rest), (packing.size, *rest))
                reader = FrameReader(result, name)
                for number, rows in enumerate(packing.chunks()):
                    chunk = np.full((packing.size, *rest), fill_value(values.dtype), values.dtype)
                    chunk[: counts[rows].sum()] = reader.joined(starts[rows], counts[rows])
                    draft.write_chunk(name, (number, *[0] * len(rest)), chunk)
                yield name
            elif values.chunks and (size := chunk_shape(result.metadata(name))[0]) < len(values):
                draft.declare(name, variable, values.shape, (size, *rest))
                for number, first in enumerate(range(0, len(values), size)):
                    draft.write_chunk(name, (number, *[0] * len(rest)), values[first : first + size].values)
                yield name

    def _sweep(self) -> None:
        """Delete the superseded and damaged results, the drafts, and what killed writers left behind.

        The lists of tracked files of the results that no name points to are deleted too.
        """
        workspace = self.workspace
        current = set()
        for name in workspace.names():
            with suppress(DamagedResult):
                current.add(getattr(workspace.pointed(name), "path", None))
        for store, folder in workspace.stores():
            if folder not in current:
                with workspace.lock(store):
                    remove_own_files(folder)
        needed = {"arrivals", *(path.stem for path in current if path)}
        for area in ("watched", "current", "decisions", "written"):
            for name in walk(workspace.root / area):
                if name.endswith(".partial") or (area == "watched" and name.partition(".")[0] not in needed):
                    (workspace.root / area / name).unlink(missing_ok=True)
