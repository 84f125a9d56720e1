"""Audio to the result `features`. Utterances that the workspace has analysed before are only copied."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from voicespace.acoustics import audit
from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.acoustics.mfcc import COEFFICIENTS
from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicespace.engine.framing import write_frames
from voicespace.stages.corpus.analysis import Measured, analyse, read_headers
from voicespace.stages.corpus.audio_files import AudioFiles
from voicestore.errors import some
from voicestore.files import locate
from voicestore.inputs.audio import Clip, Raw, file_of
from voicestore.inputs.corpus import Corpus
from voicestore.store import schema
from voicestore.store.drafts import Part
from voicestore.store.frames import FrameReader, Packing
from voicestore.store.results import Result, digest, quick_digest, rows_in
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace, remove_own_files

LOWEST_RATE, HIGHEST_DEFAULT_RATE = 4000, 16000

_VERSION = 3
_FRAME_SHAPES = {"mfcc": (COEFFICIENTS,), "is_speech": ()}
# A task's audio. A small corpus is cut finer, so that it is shared among the workers all the same.
_MOST_CLIPS, _MOST_BYTES, _FEWEST_TASKS = 2000, 2**25, 16


class _Piece(NamedTuple):
    """Where an utterance's frames are: in a run of this ingest's analysis, or in the earlier result."""

    origin: Part | Result
    run: int
    start: int
    frames: int


@dataclass
class Extraction:
    """One corpus on its way to `features`.

    `check_loss` is given the paths left out, with their reasons, and raises if they are too many.
    """

    corpus: Corpus
    files: AudioFiles
    sample_rate: int | None
    channel: int | None
    raw: Raw | None
    synthetic: bool
    check_loss: Callable[[list[tuple[str, str]]], None]

    def __post_init__(self) -> None:
        self.clips = [
            Clip(u.path, self.channel if u.channel is None else u.channel, u.start, u.end, self.raw)
            for u in self.corpus.utterances
        ]
        self.contents = [self.files.content(clip.path) for clip in self.clips]
        self.paths = [self.files.relative(clip.path) for clip in self.clips]
        self.needs = [locate(file) for file in [f for f, seen in self.files.seen.items() if seen.content][:1]]
        # Why each utterance is left out, as that becomes known.
        self.reasons = np.full(len(self.clips), "", object)

    def result(self, workspace: Workspace, watched: Watched) -> Result:
        listing = [
            (u.speaker, u.prompt, u.name, u.text, u.channel, u.start, u.end, path, content)
            for u, path, content in zip(self.corpus.utterances, self.paths, self.contents, strict=True)
        ]
        options = {
            "listing": digest([listing, self._rejected(), self.synthetic]),
            "sample_rate": self.sample_rate,
            "channel": self.channel,
            "raw": self.raw and astuple(self.raw),
        }

        def accept(result: Result) -> None:
            self.check_loss([*zip(result.read("rejected_path"), result.read("rejected_reason"), strict=True)])

        recipe = Recipe("features", _VERSION, options, watched=watched)
        return build(workspace, recipe, self._compute, accept=accept)

    def _compute(self, job: Job) -> xr.Dataset:
        earlier = earlier_result(job)
        keys_at = cache(self._keys)
        before = (
            rows_in(earlier, "content_key", keys_at(earlier.attrs["sample_rate"]))
            if earlier
            else np.full(len(self.clips), -1)
        )
        rates = self._rates(job, earlier, before)
        rate = self.sample_rate or _analysis_rate(rates[self.reasons == ""])
        for k in np.flatnonzero((self.reasons == "") & (rates < rate)):
            self.reasons[k] = f"below the analysis rate: {rates[k]} Hz, not {rate}"
        # Checked now as well as at the end, so that a wrong option fails before the long part.
        self.check_loss(self._rejected())
        if not earlier or rate != earlier.attrs["sample_rate"]:
            before[:] = -1
        pieces, measured = self._analyse(job, earlier, before, rate)
        self.check_loss(self._rejected())
        if error := self.files.first_changed(self.clips[k].path for k in np.flatnonzero(before < 0)):
            remove_own_files(job.draft.scratch)
            raise error

        kept = np.array(sorted(pieces))
        packing = Packing.of(measured["frame_count"])
        keys = np.array(keys_at(rate), object)[kept]
        same = _same_chunks(packing, keys, earlier)

        def call_for(chunk: int, rows: Integers) -> Callable[[], Arrays] | Result:
            return earlier if earlier and chunk in same else partial(_gather, [pieces[k] for k in kept[rows]])

        write_frames(job, "packing", packing, _FRAME_SHAPES, call_for)
        self._notices(job, kept, measured)
        stored = {"frame_start": packing.starts, "content_key": keys, "audio_rate": rates[kept]}
        dataset = self._dataset(kept, measured | stored)
        return dataset.assign_attrs(sample_rate=rate, layout=self.corpus.layout, synthetic=self.synthetic)

    def _keys(self, rate: int) -> list[str]:
        """For each utterance, a hash of all that decides its frames."""
        shared = str((_VERSION, rate, self.raw))
        return [
            quick_digest(f"{content} {clip.channel} {float(clip.start)} {float(clip.end)} {shared}")
            for clip, content in zip(self.clips, self.contents, strict=True)
        ]

    def _rates(self, job: Job, earlier: Result | None, before: Integers) -> Integers:
        """Each file's own sample rate. Headers are read only for the utterances that are new."""
        rates = earlier.read("audio_rate")[before] if earlier else np.zeros(len(before), np.int32)
        if batches := self._batches(np.flatnonzero(before < 0), by_size=False):
            calls = [partial(read_headers, [self.clips[k] for k in batch]) for batch in batches]
            headers = join([part.load() for part in job.parts("headers", calls, needs=self.needs)])
            rows = np.concatenate(batches)
            rates[rows], self.reasons[rows] = headers["rate"], headers["reason"]
        return rates

    def _analyse(
        self, job: Job, earlier: Result | None, before: Integers, rate: int
    ) -> tuple[dict[int, _Piece], Arrays]:
        """The utterances that can be used, by position, and the columns of `Measured` in that order."""
        pieces, tables = {}, []
        if earlier and len(old := np.flatnonzero(before >= 0)):
            tables.append({name: earlier.read(name)[before[old]] for name in Measured._fields})
            spans = zip(
                earlier.read("frame_start")[before[old]].tolist(),
                tables[0]["frame_count"].tolist(),
                strict=True,
            )
            pieces = {k: _Piece(earlier, 0, *span) for k, span in zip(old.tolist(), spans, strict=True)}
        batches = self._batches(np.flatnonzero((before < 0) & (self.reasons == "")), by_size=True)
        # Utterances that follow one another in the corpus are one run.
        runs = [np.cumsum(np.diff(batch, prepend=batch[0]) > 1, dtype=np.int64) for batch in batches]
        calls = [
            partial(analyse, [self.clips[k] for k in batch], run, rate)
            for batch, run in zip(batches, runs, strict=True)
        ]
        for batch, run, part in zip(batches, runs, job.parts("MFCC", calls, needs=self.needs), strict=True):
            found = part.load([*Measured._fields, "reason"])
            self.reasons[batch] = reasons = found.pop("reason")
            good = reasons == ""
            tables.append({name: column[good] for name, column in found.items()})
            filled: Counter[int] = Counter()
            for k, own, count in zip(
                *(x[good].tolist() for x in (batch, run, found["frame_count"])), strict=True
            ):
                pieces[k] = _Piece(part, own, filled[own], count)
                filled[own] += count
        order = np.argsort(list(pieces))
        return pieces, {name: column[order] for name, column in join(tables).items()}

    def _batches(self, rows: Integers, *, by_size: bool) -> list[Integers]:
        """These utterances in tasks. Those of one file stay together, so that it is read once."""
        by_file = defaultdict(list)
        for k in rows.tolist():
            by_file[file_of(self.clips[k].path)[0]].append(k)
        sizes = [self.files.size(self.clips[own[0]].path) * by_size for own in by_file.values()]
        most_bytes = min(_MOST_BYTES, sum(sizes) / _FEWEST_TASKS)
        batches: list[list[int]] = []
        held = 0
        for own, size in zip(by_file.values(), sizes, strict=True):
            for first in range(0, len(own), _MOST_CLIPS):
                if not batches or held > most_bytes or len(batches[-1]) >= _MOST_CLIPS:
                    batches.append([])
                    held = 0
                batches[-1] += own[first : first + _MOST_CLIPS]
                held += size
        return [np.sort(batch) for batch in batches]

    def _rejected(self) -> list[tuple[str, str]]:
        unlisted = [(u.path, reason) for u, reason in self.corpus.rejected]
        unusable = [(self.clips[k].path, self.reasons[k]) for k in np.flatnonzero(self.reasons != "")]
        return [
            (self.files.relative(path), why.replace(self.files.folder or "\0", ""))
            for path, why in unlisted + unusable
        ]

    def _notices(self, job: Job, kept: Integers, measured: Arrays) -> None:
        if several := measured["several_speak"].sum():
            job.notice(f"{several} files have speech on several channels. The first is used: see --channel.")
        utterances = self.corpus.utterances
        everyone = {u.speaker for u in [*utterances, *(u for u, _ in self.corpus.rejected)]} - {""}
        if silent := sorted(everyone - {utterances[k].speaker for k in kept}):
            job.notice(f"No usable recording is left of {some(silent, 20)}.")

    def _dataset(self, kept: Integers, columns: Arrays) -> xr.Dataset:
        utterances, paths = [self.corpus.utterances[k] for k in kept], [self.paths[k] for k in kept]
        speakers, rejected = [u.speaker for u in utterances], self._rejected()
        spectrum = dict(zip(audit.Measures._fields, columns["spectrum"].T, strict=True))
        return schema.dataset(
            "features",
            **columns,
            speaker=sorted(set(speakers)),
            coefficient=np.arange(COEFFICIENTS),
            spectrum_measure=audit.Measures._fields,
            utterance_speaker=speakers,
            **{
                f"utterance_{name}": [getattr(u, name) for u in utterances]
                for name in ("name", "prompt", "text")
            },
            **{f"audio_{name}": [getattr(u, name) for u in utterances] for name in ("start", "end")},
            audio_path=paths,
            audio_stamp=[self.contents[k] for k in kept],
            flag=audit.flags(columns | spectrum, paths, speakers),
            rejected_path=[path for path, _ in rejected],
            rejected_reason=[reason for _, reason in rejected],
        )


def _analysis_rate(rates: Integers) -> int:
    """The highest that 95% of the files reach. Upsampled, the others would pass for unusual voices."""
    reached = np.sort(rates)[len(rates) // 20] if len(rates) else HIGHEST_DEFAULT_RATE
    return int(np.clip(reached, LOWEST_RATE, HIGHEST_DEFAULT_RATE))


def _same_chunks(packing: Packing, keys: np.ndarray, earlier: Result | None) -> set[int]:
    """The chunks that hold the same utterances as the earlier result's chunk of that number."""
    if not earlier or (old := Packing.of(earlier.read("frame_count"))).size != packing.size:
        return set()
    old_keys = earlier.read("content_key")
    pairs = enumerate(zip(packing.chunks(), old.chunks(), strict=False))
    return {chunk for chunk, (rows, old_rows) in pairs if np.array_equal(keys[rows], old_keys[old_rows])}


def _gather(pieces: Sequence[_Piece]) -> Arrays:
    """The frames of these utterances, end to end."""
    frames: dict[str, list[np.ndarray]] = {name: [np.empty(0)] * len(pieces) for name in _FRAME_SHAPES}
    by_origin = defaultdict(list)
    for k, piece in enumerate(pieces):
        by_origin[piece.origin].append((piece.start, piece.frames, piece.run, k))
    for origin, own in by_origin.items():
        for name, found in frames.items():
            if isinstance(origin, Result):
                read = FrameReader(origin, name)
                for start, count, _, k in sorted(own):
                    found[k] = read(start, count)
            else:
                runs = origin.load({f"{name}-{run}" for _, _, run, _ in own})
                for start, count, run, k in own:
                    found[k] = runs[f"{name}-{run}"][start : start + count]
    return {name: np.concatenate(found) for name, found in frames.items()}
