"""Store the features, measures and columns of the takes. Only new takes are analysed."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cache, partial

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.acoustics import speech
from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.commands.ingest.audio import (
    AudioFiles,
    TakeAnalysis,
    analyse,
    analysis_rate,
    measure,
    read_headers,
    runs_of,
)
from voicespace.commands.ingest.options import IngestOptions
from voicespace.commands.ingest.remote import AnalysedBatch
from voicespace.data.corpus import Corpus, measure_names
from voicespace.engine.building import Job, Recipe, build, earlier_result, same_chunks, write_frames
from voicestore.errors import AccessRefused, InputError, some, tally
from voicestore.files import SYNTHETIC_MARKER, locate, stamps
from voicestore.inputs.corpus import Listing
from voicestore.inputs.tables import among
from voicestore.store import schema
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result, quick_digest
from voicestore.store.utterances import CLIP, FrameReader, Packing, column, raw_of, table_digest, take_ids
from voicestore.store.watching import Watched, system_names
from voicestore.store.workspace import Workspace, remove_own_files

VERSION = 4
_FRAME_SHAPES = {"mfcc": (COEFFICIENTS,), "is_speech": ()}
# The options that do not affect the features, or affect them only through the listing.
NOT_IN_KEY = ("align", "language", "max_loss", "layout", "pattern", "ignore", "cut", "encoding")
# The `origin` of frames that are in the earlier result. Other origins are the numbers of tasks.
_EARLIER = -1


class Extraction:
    """Computes the `features` result of one corpus.

    Attributes:
        takes: The corpus's takes, each with its `content` hash and its `stored` path. `reason` says why a
            take is left out, once that is known.
        measured: The measures of the takes that had to be decoded, indexed by `content_key`.
        analysed: The remote takes that were analysed as they were hashed.
    """

    def __init__(
        self,
        corpus: Listing,
        files: AudioFiles,
        options: IngestOptions,
        analysed: Sequence[AnalysedBatch] = (),
    ) -> None:
        self.analysed = analysed
        self.corpus, self.files, self.options = corpus, files, options
        takes = corpus.takes[["speaker", "prompt", "name", "text"]].join(clips_to_analyse(corpus, options))
        self.takes = takes.assign(
            content=files.contents(takes.path), stored=files.relative(takes.path), reason=""
        )
        if corpus.doubts is not None:
            self.takes["doubt"] = corpus.doubts
        self.measured = pd.DataFrame(columns=measure_names(), dtype=float)
        self._needs = [locate(file) for file in system_names(takes.path[self.takes.content != ""].iloc[:1])]
        folders = {folder for root in corpus.roots.values() for folder in (root, root.parent)}
        # A synthetic corpus may also be one delivery in a larger folder. `synth` gives it a table of prompts.
        folders |= {locate(table).parent for table in corpus.listings if table.endswith("/prompts.tsv")}
        self._synthetic = any(map(_is_marked_synthetic, folders))

    def result(self, workspace: Workspace, watched: Watched) -> Result:
        """Return the corpus's `features`, computing and storing them unless the workspace has them.

        `watched` holds the files and options to record with the result. The limit on unusable recordings
        applies to a stored result too.

        Raises:
            InputError: Too many recordings cannot be used.
        """
        key = self.options.key(
            listing=[table_digest(self.takes.drop(columns="path")), table_digest(self._rejected_table())],
            synthetic=self._synthetic,
            raw=self.options.raw and astuple(self.options.raw),
        )
        options = {name: value for name, value in key.items() if name not in NOT_IN_KEY}

        def accept(result: Result) -> None:
            """Raise `InputError` if a stored result has lost too many recordings for the current options."""
            rejected = pd.DataFrame({name: column(result, f"rejected_{name}") for name in ("path", "reason")})
            check_loss(rejected, self.corpus, self.options, self.files.folder)

        recipe = Recipe("features", VERSION, options, watched=watched)
        return build(workspace, recipe, self._compute, accept=accept)

    def _compute(self, job: Job) -> xr.Dataset:
        """Analyse the new takes, write all takes' frames, and return the other variables of `features`.

        Takes with a sample rate below the analysis rate are left out. If that rate has changed, every take is
        analysed again. The new takes' measures are kept in `self.measured`. An error is raised if too many
        takes are unusable, or if a file changes while it is read.
        """
        takes = self.takes
        earlier = earlier_result(job)
        if self.analysed:
            # These batches decide which takes are left for the tasks, whose checkpoints must not be confused.
            job.extends += f"{self.analysed[0].checkpoint.path.parent.name}.{len(self.analysed)}"
        keys_at = cache(self._content_keys)
        before = np.full(len(takes), -1)
        if earlier:
            known = column(earlier, "content_key").drop_duplicates()
            positions = pd.Index(known).get_indexer(keys_at(earlier.attrs["sample_rate"]))
            before = np.append(known.index, -1)[positions]
        headers = self._read_headers(job, earlier, before)
        rates = headers["audio_rate"]
        rate = self.options.sample_rate or analysis_rate(rates[takes.reason == ""])
        low = (takes.reason == "") & (rates < rate)
        takes.loc[low, "reason"] = [f"below the analysis rate: {own} Hz, not {rate}" for own in rates[low]]
        # Checked now as well as at the end, so that a wrong option fails before the long part.
        check_loss(self._rejected_table(), self.corpus, self.options, self.files.folder)
        if not earlier or rate != earlier.attrs["sample_rate"]:
            before[:] = -1
        origins, found = self._analyse(job, earlier, before, rate)
        check_loss(self._rejected_table(), self.corpus, self.options, self.files.folder)
        if error := self.files.first_changed(takes.path[before < 0]):
            remove_own_files(job.draft.scratch)
            raise error

        kept = found.pop("row")
        pieces = pd.DataFrame({n: found.pop(n) for n in ("origin", "run", "start")})
        pieces["frames"] = found["frame_count"]
        keys = keys_at(rate).iloc[kept]
        measured = pd.DataFrame(found.pop("measures"), pd.Index(keys), self.measured.columns)
        self.measured = measured[before[kept] < 0]
        packing = Packing.of(found["frame_count"])
        same = same_chunks(packing, keys, earlier, "frame_count")

        def call_for(chunk: int, rows: Integers) -> Callable[[], Arrays] | Result:
            """Return the earlier result if this chunk is unchanged, or else a task that builds it."""
            if earlier and chunk in same:
                return earlier
            own = pieces.iloc[rows].reset_index(drop=True)
            return partial(_gather_frames, own, {origin: origins[origin] for origin in own.origin.unique()})

        write_frames(job, "packing", packing, _FRAME_SHAPES, call_for)
        self._warn(job, found["several_speak"].sum())
        stored = {"frame_start": packing.starts, "content_key": keys.to_numpy(), "listed_row": kept}
        stored |= {name: each[kept] for name, each in headers.items()}
        dataset = self._make_dataset(takes.iloc[kept], found | stored)
        return dataset.assign_attrs(sample_rate=rate, layout=self.corpus.layout, synthetic=self._synthetic)

    def _content_keys(self, rate: int) -> pd.Series:
        """Return for each take a hash of everything that determines its frames at this sample rate.

        That is the file's content, the channel, the start and end, the raw format and `VERSION`.
        """
        line = f"{{}} {{}} {{}} {{}} {(VERSION, rate, self.options.raw)}"
        parts = (self.takes[name].tolist() for name in ("content", "channel", "start", "end"))
        return pd.Series(map(quick_digest, map(line.format, *parts)), dtype="str")

    def _read_headers(self, job: Job, earlier: Result | None, before: Integers) -> Arrays:
        """Return each take's `audio_rate` and `audio_access`, and reject takes with unreadable headers.

        `before` is each take's row in the earlier result, or -1. Only the new takes' headers are read.
        """
        headers: Arrays = {
            name: earlier.read(name)[before] if earlier else np.zeros(len(before), dtype)
            for name, dtype in (("audio_rate", "int32"), ("audio_access", "object"))
        }
        is_unread = before < 0
        for each in self.analysed:
            is_unread[each.rows] = False
        batches = self.files.batches(self.takes.path[is_unread], by_size=False)
        calls = [
            self.files.task(read_headers, self.takes[CLIP].iloc[batch], self.options.raw) for batch in batches
        ]
        loaded = [part.load() for part in job.parts("headers", calls, needs=self._needs)]
        batches += [each.rows for each in self.analysed]
        loaded += [each.headers for each in self.analysed]
        for batch, found in zip(batches, loaded, strict=True):
            for name, values in headers.items():
                values[batch] = found[name]
        self._reject(batches, [each["reason"] for each in loaded])
        return headers

    def _analyse(
        self, job: Job, earlier: Result | None, before: Integers, rate: int
    ) -> tuple[dict[int, Checkpoint | Result], Arrays]:
        """Analyse the new takes on the workers, and combine them with the takes of the earlier result.

        `before` is each take's row in `earlier`, or -1 for a new take. Reused takes have NaN measures. New
        takes that cannot be used get a `reason` in `self.takes`.

        Returns:
            The checkpoints and results that hold frames, by origin number, and arrays with one entry for each
            usable take. The arrays are the fields of `TakeAnalysis`, the `measures`, the take's `row` in the
            corpus, and the location of its frames: `origin`, `run` and `start`.
        """
        measures = list(self.measured.columns)
        tables = []
        origins: dict[int, Checkpoint | Result] = {}
        if earlier and len(old := np.flatnonzero(before >= 0)):
            origins[_EARLIER] = earlier
            found = {name: earlier.read(name)[before[old]] for name in TakeAnalysis._fields}
            location = {"origin": np.full_like(old, _EARLIER), "run": np.zeros_like(old), "row": old}
            found |= {"start": earlier.read("frame_start")[before[old]]}
            tables.append(found | location | {"measures": np.full((len(old), len(measures)), np.nan)})
        is_wanted = (before < 0) & (self.takes.reason == "").to_numpy()
        done = [each for each in self.analysed if each.rate == rate]
        is_left = is_wanted.copy()
        for each in done:
            is_left[each.rows] = False
        batches = self.files.batches(self.takes.path[is_left])
        how = (self.options.raw, rate, measures)
        calls = [
            self.files.task(analyse, self.takes[CLIP].iloc[rows], *how, runs_of(rows)) for rows in batches
        ]
        parts = [*job.parts("MFCC", calls, needs=self._needs), *(each.checkpoint for each in done)]
        batches += [each.rows for each in done]
        reasons = []
        for origin, (rows, part) in enumerate(zip(batches, parts, strict=True)):
            origins[origin] = part
            run = runs_of(rows)
            found = part.load([*TakeAnalysis._fields, "measures", "reason"])
            reasons.append(np.where(is_wanted[rows], found.pop("reason"), ""))
            starts = np.cumsum(found["frame_count"]) - found["frame_count"]
            found |= {"origin": np.full_like(run, origin), "run": run, "row": rows}
            found |= {"start": starts - starts[np.searchsorted(run, run)]}
            tables.append({name: each[is_wanted[rows] & (reasons[-1] == "")] for name, each in found.items()})
        self._reject(batches, reasons)
        found = join(tables)
        order = np.argsort(found["row"])
        return origins, {name: each[order] for name, each in found.items()}

    def _reject(self, batches: list[Integers], reasons: list[np.ndarray]) -> None:
        """Record in `self.takes` the reason for each take of these batches that cannot be used.

        `batches` holds rows of `self.takes`, and `reasons` a matching array for each batch. "" means usable.
        """
        for batch, why in zip(batches, reasons, strict=True):
            if (bad := why != "").any():
                self.takes.loc[batch[bad], "reason"] = why[bad]

    def _rejected_table(self) -> pd.DataFrame:
        """Return the speaker, prompt, relative path and reason of every recording left out so far."""
        both = pd.concat([self.corpus.left_out, self.takes[self.takes.reason != ""]], ignore_index=True)
        reason = both.reason.str.replace(self.files.folder, "") if self.files.folder else both.reason
        return both[["speaker", "prompt"]].assign(path=self.files.relative(both.path), reason=reason)

    def _warn(self, job: Job, several: int) -> None:
        """Warn about `several` files with speech on several channels, and speakers with no usable take."""
        if several:
            job.notice(f"{several} files have speech on several channels. The first is used: see --channel.")
        everyone = pd.concat([self.takes.speaker, self.corpus.left_out.speaker])
        silent = everyone[~among(everyone, self.takes.speaker[self.takes.reason == ""]) & (everyone != "")]
        if len(silent):
            job.notice(f"No usable recording is left of {some(sorted(silent.unique()), 20)}.")

    def _make_dataset(self, takes: pd.DataFrame, columns: Arrays) -> xr.Dataset:
        """Assemble the `features` dataset from the usable takes, their columns and the rejected files.

        The speakers are sorted, and each take's quality `flag` is computed here.
        """
        spectrum = dict(zip(speech.Measures._fields, columns["spectrum"].T, strict=True))
        speaker, speakers = takes.speaker.factorize(sort=True)
        doubts = takes.get("doubt", "")
        return schema.dataset(
            "features",
            **columns,
            speaker=speakers,
            coefficient=np.arange(COEFFICIENTS),
            spectrum_measure=speech.Measures._fields,
            **{f"utterance_{name}": takes[name] for name in ("name", "speaker", "prompt", "text")},
            **{f"audio_{name}": takes[name] for name in ("start", "end")},
            audio_path=(paths := takes.stored.to_numpy()),
            audio_stamp=takes.content,
            flag=np.where(doubts != "", doubts, speech.flags(columns | spectrum, paths, speaker)),
            **{f"rejected_{name}": values for name, values in self._rejected_table().items()},
        )


def clips_to_analyse(corpus: Listing, options: IngestOptions) -> pd.DataFrame:
    """Return the columns `CLIP` of the corpus's takes, with --channel where the listing names no channel."""
    clips = corpus.takes[CLIP]
    if options.channel is None:
        return clips
    return clips.assign(channel=clips.channel.where(clips.channel >= 0, options.channel))


def _is_marked_synthetic(folder: UPath) -> bool:
    """Return whether a folder has the marker of `synth`. One above the corpus may be closed to the keys."""
    with suppress(AccessRefused):
        return bool(stamps([f"{folder}/{SYNTHETIC_MARKER}"])[0])
    return False


def check_loss(rejected: pd.DataFrame, corpus: Listing, options: IngestOptions, folder: str) -> None:
    """Raise `InputError` if more recordings are unusable than --max-loss or --strict allows.

    Recordings that a person has dropped do not count. The paths in `rejected` are relative to `folder`.

    It is also raised if no recording is usable, whatever the limit.
    """
    lost = rejected[~rejected.path.isin(corpus.dropped.str.removeprefix(folder))]
    listed = len(corpus.takes) + len(corpus.left_out) - (len(rejected) - len(lost))
    if len(lost) == listed or len(lost) > options.allowed_loss * listed:
        shown = lost if len(lost) else rejected
        examples = some(shown.path + " (" + shown.reason + ")", 3)
        cure = (
            "That points to a wrong path or option; if it is expected, raise --max-loss."
            if options.allowed_loss
            else "Fix them, or run without --strict."
        )
        raise InputError(
            f"{len(lost)} of {listed} recordings cannot be used: {tally(shown.reason)}. {examples}. {cure}"
        )


def _gather_frames(pieces: pd.DataFrame, origins: Mapping[int, Checkpoint | Result]) -> Arrays:
    """Read the `mfcc` and `is_speech` frames of these takes, and concatenate them in order.

    `pieces` has each take's `origin`, `run`, `start` and number of `frames`.

    `origins` maps each origin number to the checkpoint or earlier result that holds the frames.
    """
    frames: dict[str, list[np.ndarray]] = {name: [np.empty(0)] * len(pieces) for name in _FRAME_SHAPES}
    for number, origin in origins.items():
        own = pieces[pieces.origin == number].sort_values("start")
        spans = list(zip(own.index, own.run, own.start, own.frames, strict=True))
        for name, found in frames.items():
            if isinstance(origin, Result):
                read = FrameReader(origin, name)
                for k, _, start, count in spans:
                    found[k] = read(start, count)
            else:
                runs = origin.load({f"{name}-{run}" for run in own.run})
                for k, run, start, count in spans:
                    found[k] = runs[f"{name}-{run}"][start : start + count]
    return {name: np.concatenate(found) for name, found in frames.items()}


def store_measures(workspace: Workspace, features: Result, files: AudioFiles, fresh: pd.DataFrame) -> None:
    """Store the `measures` result. Only takes whose measures are not yet known are decoded.

    Args:
        fresh: The measures that were computed along with the features, indexed by `content_key`.
    """
    names = measure_names()

    def compute(job: Job) -> xr.Dataset:
        """Combine the known measures with those of newly decoded takes."""
        known = fresh
        keys = column(features, "content_key")
        if (earlier := earlier_result(job)) and all(map(earlier.has, names)):
            index = pd.Index(column(earlier, "content_key"))
            known = pd.concat([known, pd.DataFrame({name: earlier.read(name) for name in names}, index)])
        values = known[~known.index.duplicated()].reindex(keys).to_numpy(float, copy=True)
        if not (is_known := among(keys, known.index.astype("str"))).all():
            clips = Corpus.as_ingested(workspace, features).takes[CLIP]
            how = (raw_of(features), features.attrs["sample_rate"], names)
            batches = files.batches(clips.path[~is_known])
            calls = [files.task(measure, clips.iloc[batch], *how) for batch in batches]
            parts = job.parts("measuring", calls, needs=list(map(locate, system_names(clips.path.iloc[:1]))))
            values[np.concatenate(batches)] = np.concatenate([part.load()["measures"] for part in parts])
        columns = dict(zip(names, values.T, strict=True))
        return schema.dataset("measures", take=take_ids(features), content_key=keys, **columns)

    build(workspace, Recipe("measures", 2, {"measures": names}, {"features": features}), compute)


def store_own_columns(
    workspace: Workspace, features: Result, own: pd.DataFrame, language: str | None
) -> None:
    """Store the user's own columns as the `columns` result, with a row for each take.

    Each header is kept as its variable's `long_name`.

    A variable's name is its header, made safe as a folder name and unique. With no columns and no `language`,
    nothing is stored and any earlier `columns` result is forgotten.

    Args:
        language: The language of the takes for which no column names one.
    """
    if own.columns.empty and not language:
        workspace.forget("columns")
        return

    def compute(job: Job) -> xr.Dataset:
        """Return the columns as a dataset, under unique names that are safe as folder names."""
        dataset = schema.dataset("columns", take=take_ids(features))
        names = ["take"]
        for header, values in own.items():
            # The variable's name is also used as a folder name.
            name = re.sub(r"[^\w ()%+-]", "_", str(header))[:80].lstrip("_") or "column"
            while name.casefold() in map(str.casefold, names):
                name += "_"
            names.append(name)
            dataset[name] = ("take", values.to_numpy(), {"long_name": header, "units": "1"})
        return dataset.assign_attrs(take_columns=names[1:])

    options = {"content": table_digest(own)} | ({"language": language} if language else {})
    build(workspace, Recipe("columns", 1, options, {"features": features}), compute)
