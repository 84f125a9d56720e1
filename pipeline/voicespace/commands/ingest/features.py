"""Store the features, measures and columns of the takes. Only new takes are analysed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import astuple
from functools import cache, partial

import numpy as np
import pandas as pd
import xarray as xr

from voicespace.acoustics import speech
from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.commands.ingest.audio import Analysed, AudioFiles, analyse, measure, read_headers
from voicespace.commands.ingest.options import LOWEST_RATE, IngestOptions
from voicespace.data.corpus import Corpus, measure_names
from voicespace.engine.building import Job, Recipe, build, earlier_result, same_chunks, write_frames
from voicestore.errors import InputError, some, tally
from voicestore.files import SYNTHETIC_MARKER, locate
from voicestore.inputs.corpus import Listing
from voicestore.inputs.tables import among
from voicestore.store import schema
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result, quick_digest
from voicestore.store.utterances import CLIP, FrameReader, Packing, column, raw_of, table_digest, take_ids
from voicestore.store.watching import Watched, system_names
from voicestore.store.workspace import Workspace, remove_own_files

_VERSION = 4
_HIGHEST_DEFAULT_RATE = 16000
_FRAME_SHAPES = {"mfcc": (COEFFICIENTS,), "is_speech": ()}
# The options that leave the features alone, or change them only by changing the listing.
NOT_IN_KEY = ("align", "language", "max_loss", "layout", "pattern", "ignore", "encoding")
# As the `origin` of a take's frames, in place of the number of a task of this run.
_EARLIER = -1
_LONGEST_RUN = 64


class Extraction:
    """Makes the `features` of one corpus.

    Attributes:
        takes: The corpus's, with each one's `content`, its `stored` path, and the `reason` why it is left
            out, once that is known.
        measured: The measures of the takes that had to be decoded, by their `content_key`.
    """

    def __init__(self, corpus: Listing, files: AudioFiles, options: IngestOptions) -> None:
        self.corpus, self.files, self.options = corpus, files, options
        takes = corpus.takes[["speaker", "prompt", "name", "text", *CLIP]]
        self.takes = takes.assign(
            content=files.contents(takes.path), stored=files.relative(takes.path), reason=""
        )
        if options.channel is not None:
            self.takes["channel"] = takes.channel.where(takes.channel >= 0, options.channel)
        self.measured = pd.DataFrame(columns=measure_names(), dtype=float)
        self._needs = [locate(file) for file in system_names(takes.path[self.takes.content != ""].iloc[:1])]
        folders = (folder for root in corpus.roots.values() for folder in (root, root.parent))
        self._synthetic = any((folder / SYNTHETIC_MARKER).exists() for folder in folders)

    def result(self, workspace: Workspace, watched: Watched) -> Result:
        key = self.options.key(
            listing=[table_digest(self.takes.drop(columns="path")), table_digest(self._rejected())],
            synthetic=self._synthetic,
            raw=self.options.raw and astuple(self.options.raw),
        )
        options = {name: value for name, value in key.items() if name not in NOT_IN_KEY}

        def accept(result: Result) -> None:
            rejected = pd.DataFrame({name: column(result, f"rejected_{name}") for name in ("path", "reason")})
            check_loss(rejected, self.corpus, self.options, self.files.folder)

        recipe = Recipe("features", _VERSION, options, watched=watched)
        return build(workspace, recipe, self._compute, accept=accept)

    def _compute(self, job: Job) -> xr.Dataset:
        takes, earlier, keys_at = self.takes, earlier_result(job), cache(self._keys)
        before = np.full(len(takes), -1)
        if earlier:
            known = column(earlier, "content_key").drop_duplicates()
            before = np.append(known.index, -1)[
                pd.Index(known).get_indexer(keys_at(earlier.attrs["sample_rate"]))
            ]
        headers = self._headers(job, earlier, before)
        rates = headers["audio_rate"]
        rate = self.options.sample_rate or _analysis_rate(rates[takes.reason == ""])
        low = (takes.reason == "") & (rates < rate)
        takes.loc[low, "reason"] = [f"below the analysis rate: {own} Hz, not {rate}" for own in rates[low]]
        # Checked now as well as at the end, so that a wrong option fails before the long part.
        check_loss(self._rejected(), self.corpus, self.options, self.files.folder)
        if not earlier or rate != earlier.attrs["sample_rate"]:
            before[:] = -1
        origins, found = self._analyse(job, earlier, before, rate)
        check_loss(self._rejected(), self.corpus, self.options, self.files.folder)
        if error := self.files.first_changed(takes.path[before < 0]):
            remove_own_files(job.draft.scratch)
            raise error

        kept, pieces = found.pop("row"), pd.DataFrame({n: found.pop(n) for n in ("origin", "run", "start")})
        pieces["frames"], keys = found["frame_count"], keys_at(rate).iloc[kept]
        measured = pd.DataFrame(found.pop("measures"), pd.Index(keys), self.measured.columns)
        self.measured = measured[before[kept] < 0]
        packing = Packing.of(found["frame_count"])
        same = same_chunks(packing, keys, earlier, "frame_count")

        def call_for(chunk: int, rows: Integers) -> Callable[[], Arrays] | Result:
            if earlier and chunk in same:
                return earlier
            own = pieces.iloc[rows].reset_index(drop=True)
            return partial(_gather, own, {origin: origins[origin] for origin in own.origin.unique()})

        write_frames(job, "packing", packing, _FRAME_SHAPES, call_for)
        self._notices(job, found["several_speak"].sum())
        stored = {"frame_start": packing.starts, "content_key": keys.to_numpy(), "listed_row": kept}
        stored |= {name: each[kept] for name, each in headers.items()}
        dataset = self._dataset(takes.iloc[kept], found | stored)
        return dataset.assign_attrs(sample_rate=rate, layout=self.corpus.layout, synthetic=self._synthetic)

    def _keys(self, rate: int) -> pd.Series:
        """For each take, a hash of all that decides its frames."""
        line = f"{{}} {{}} {{}} {{}} {(_VERSION, rate, self.options.raw)}"
        parts = (self.takes[name].tolist() for name in ("content", "channel", "start", "end"))
        return pd.Series(map(quick_digest, map(line.format, *parts)), dtype="str")

    def _headers(self, job: Job, earlier: Result | None, before: Integers) -> Arrays:
        """What each take's file says of itself. Headers are read only for the takes that are new."""
        headers: Arrays = {
            name: earlier.read(name)[before] if earlier else np.zeros(len(before), dtype)
            for name, dtype in (("audio_rate", "int32"), ("audio_access", "object"))
        }
        if batches := self.files.batches(self.takes.path[before < 0], by_size=False):
            calls = [
                partial(read_headers, self.takes[CLIP].iloc[batch], self.options.raw) for batch in batches
            ]
            loaded = [part.load() for part in job.parts("headers", calls, needs=self._needs)]
            for name, values in headers.items():
                values[np.concatenate(batches)] = np.concatenate([each[name] for each in loaded])
            self._refuse(batches, [each["reason"] for each in loaded])
        return headers

    def _analyse(
        self, job: Job, earlier: Result | None, before: Integers, rate: int
    ) -> tuple[dict[int, Checkpoint | Result], Arrays]:
        """The origins of frames, and arrays along the takes that can be used.

        Those are the columns of `Analysed`, the `measures`, each take's `row` in the corpus, and where its
        frames are: in which `origin`, in which `run` of it, and from which `start`.
        """
        measures, tables = list(self.measured.columns), []
        origins: dict[int, Checkpoint | Result] = {}
        if earlier and len(old := np.flatnonzero(before >= 0)):
            origins[_EARLIER] = earlier
            found = {name: earlier.read(name)[before[old]] for name in Analysed._fields}
            place = {"origin": np.full_like(old, _EARLIER), "run": np.zeros_like(old), "row": old}
            found |= {"start": earlier.read("frame_start")[before[old]]}
            tables.append(found | place | {"measures": np.full((len(old), len(measures)), np.nan)})
        batches = self.files.batches(self.takes.path[(before < 0) & (self.takes.reason == "")])
        # Takes that follow one another in the corpus are one run, up to a length that is quick to load.
        breaks = ((np.diff(batch, prepend=batch[0]) > 1) | (batch % _LONGEST_RUN == 0) for batch in batches)
        runs = [np.cumsum(each, dtype=np.int64) for each in breaks]
        calls = [
            partial(analyse, self.takes[CLIP].iloc[batch], self.options.raw, rate, measures, run)
            for batch, run in zip(batches, runs, strict=True)
        ]
        reasons = []
        for origin, part in enumerate(job.parts("MFCC", calls, needs=self._needs)):
            origins[origin], run = part, runs[origin]
            found = part.load([*Analysed._fields, "measures", "reason"])
            reasons.append(found.pop("reason"))
            starts = np.cumsum(found["frame_count"]) - found["frame_count"]
            found |= {"origin": np.full_like(run, origin), "run": run, "row": batches[origin]}
            found |= {"start": starts - starts[np.searchsorted(run, run)]}
            tables.append({name: each[reasons[-1] == ""] for name, each in found.items()})
        self._refuse(batches, reasons)
        found = join(tables)
        order = np.argsort(found["row"])
        return origins, {name: each[order] for name, each in found.items()}

    def _refuse(self, batches: list[Integers], reasons: list[np.ndarray]) -> None:
        for batch, why in zip(batches, reasons, strict=True):
            if (bad := why != "").any():
                self.takes.loc[batch[bad], "reason"] = why[bad]

    def _rejected(self) -> pd.DataFrame:
        """All that is left out so far, as it is stored."""
        both = pd.concat([self.corpus.left_out, self.takes[self.takes.reason != ""]], ignore_index=True)
        reason = both.reason.str.replace(self.files.folder, "") if self.files.folder else both.reason
        return both[["speaker", "prompt"]].assign(path=self.files.relative(both.path), reason=reason)

    def _notices(self, job: Job, several: int) -> None:
        if several:
            job.notice(f"{several} files have speech on several channels. The first is used: see --channel.")
        everyone = pd.concat([self.takes.speaker, self.corpus.left_out.speaker])
        silent = everyone[~among(everyone, self.takes.speaker[self.takes.reason == ""]) & (everyone != "")]
        if len(silent):
            job.notice(f"No usable recording is left of {some(sorted(silent.unique()), 20)}.")

    def _dataset(self, takes: pd.DataFrame, columns: Arrays) -> xr.Dataset:
        spectrum = dict(zip(speech.Measures._fields, columns["spectrum"].T, strict=True))
        speaker, speakers = takes.speaker.factorize(sort=True)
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
            flag=speech.flags(columns | spectrum, paths, speaker),
            **{f"rejected_{name}": values for name, values in self._rejected().items()},
        )


def check_loss(rejected: pd.DataFrame, corpus: Listing, options: IngestOptions, folder: str) -> None:
    """Raise `InputError` if so many recordings are lost that an option is probably wrong.

    Recordings that a person has dropped do not count. The paths in `rejected` are relative to `folder`.
    """
    lost = rejected[~rejected.path.isin(corpus.dropped.str.removeprefix(folder))]
    listed = len(corpus.takes) + len(corpus.left_out) - (len(rejected) - len(lost))
    if len(lost) == listed or len(lost) > options.allowed_loss * listed:
        shown = lost if len(lost) else rejected
        examples = some(shown.path + " (" + shown.reason + ")", 3)
        cure = (
            "That points to a wrong path or option; if it is expected, raise --max-loss."
            if options.allowed_loss
            else "Mend them, or go on without --strict."
        )
        raise InputError(
            f"{len(lost)} of {listed} recordings cannot be used: {tally(shown.reason)}. {examples}. {cure}"
        )


def _analysis_rate(rates: Integers) -> int:
    """The highest that 95% of the files reach. Upsampled, the others would pass for unusual voices."""
    reached = np.sort(rates)[len(rates) // 20] if len(rates) else _HIGHEST_DEFAULT_RATE
    return int(np.clip(reached, LOWEST_RATE, _HIGHEST_DEFAULT_RATE))


def _gather(pieces: pd.DataFrame, origins: Mapping[int, Checkpoint | Result]) -> Arrays:
    """The frames of these takes, end to end."""
    frames: dict[str, list[np.ndarray]] = {name: [np.empty(0)] * len(pieces) for name in _FRAME_SHAPES}
    for number, origin in origins.items():
        own = pieces[pieces.origin == number].sort_values("start")
        places = list(zip(own.index, own.run, own.start, own.frames, strict=True))
        for name, found in frames.items():
            if isinstance(origin, Result):
                read = FrameReader(origin, name)
                for k, _, start, count in places:
                    found[k] = read(start, count)
            else:
                runs = origin.load({f"{name}-{run}" for run in own.run})
                for k, run, start, count in places:
                    found[k] = runs[f"{name}-{run}"][start : start + count]
    return {name: np.concatenate(found) for name, found in frames.items()}


def store_measures(workspace: Workspace, features: Result, files: AudioFiles, fresh: pd.DataFrame) -> None:
    """Store every measure of every take, decoding only those that neither `fresh` nor the workspace has.

    Args:
        fresh: Measures that were taken along with the features, by `content_key`.
    """
    names = measure_names()

    def compute(job: Job) -> xr.Dataset:
        known, keys = fresh, column(features, "content_key")
        if (earlier := earlier_result(job)) and all(map(earlier.has, names)):
            index = pd.Index(column(earlier, "content_key"))
            known = pd.concat([known, pd.DataFrame({name: earlier.read(name) for name in names}, index)])
        values = known[~known.index.duplicated()].reindex(keys).to_numpy(float, copy=True)
        if not (is_known := among(keys, known.index.astype("str"))).all():
            clips = Corpus.as_ingested(workspace, features).takes[CLIP]
            how = (raw_of(features), features.attrs["sample_rate"], names)
            batches = files.batches(clips.path[~is_known])
            calls = [partial(measure, clips.iloc[batch], *how) for batch in batches]
            parts = job.parts("measuring", calls, needs=list(map(locate, system_names(clips.path.iloc[:1]))))
            values[np.concatenate(batches)] = np.concatenate([part.load()["measures"] for part in parts])
        columns = dict(zip(names, values.T, strict=True))
        return schema.dataset("measures", take=take_ids(features), content_key=keys, **columns)

    build(workspace, Recipe("measures", 2, {"measures": names}, {"features": features}), compute)


def store_own_columns(
    workspace: Workspace, features: Result, own: pd.DataFrame, language: str | None
) -> None:
    """Store the user's columns, a row for each take of `features`. Their headers are the `long_name`s.

    Args:
        language: The language of the takes for which no column names one.
    """
    if own.columns.empty and not language:
        workspace.forget("columns")
        return

    def compute(job: Job) -> xr.Dataset:
        dataset, names = schema.dataset("columns", take=take_ids(features)), ["take"]
        for header, values in own.items():
            # The name is a folder's too.
            name = re.sub(r"[^\w ()%+-]", "_", str(header))[:80].lstrip("_") or "column"
            while name.casefold() in map(str.casefold, names):
                name += "_"
            names.append(name)
            dataset[name] = ("take", values.to_numpy(), {"long_name": header, "units": "1"})
        return dataset.assign_attrs(take_columns=names[1:])

    options = {"content": table_digest(own)} | ({"language": language} if language else {})
    build(workspace, Recipe("columns", 1, options, {"features": features}), compute)
