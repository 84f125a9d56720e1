"""Audio to MFCC: probe the headers, plan the chunks, analyse, and audit."""

import os
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from voicespace.acoustics import audit
from voicespace.acoustics.arrays import Arrays, Integers, join
from voicespace.acoustics.mfcc import COEFFICIENTS, cepstra, frame_count, mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.engine.building import Job, Recipe, Task, build
from voicestore.errors import StaleResult, some
from voicestore.files import locate, stamps
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip, Raw
from voicestore.inputs.corpus import Corpus, Utterance
from voicestore.store import schema
from voicestore.store.frames import by_chunk, pack
from voicestore.store.results import Result, digest
from voicestore.store.workspace import Workspace

LOWEST_RATE, HIGHEST_DEFAULT_RATE = 4000, 16000

_PROBES_A_TASK = 2000
_MEASURES = ("frame_count", "speech_frames", "snr", "treble", "share_at_peak", "fingerprint", "reason")

# Given the rejected paths with their reasons and the number listed, raises if too many are lost.
LossCheck = Callable[[list[tuple[str, str]], int], None]


def extract(
    workspace: Workspace,
    corpus: Corpus,
    *,
    sample_rate: int | None,
    channel: int | None,
    raw: Raw | None,
    synthetic: bool,
    check_loss: LossCheck,
) -> Result:
    utterances = corpus.utterances
    clips = [
        Clip(u.path, (channel or 0) if u.channel is None else u.channel, u.start, u.end, raw)
        for u in utterances
    ]
    states = stamps(clip.path for clip in clips)
    listing = [
        # Whether a file may be read is no part of its stamp, but it decides what is left out.
        (u.speaker, u.prompt, u.name, u.path, u.channel, u.start, u.end, state, os.access(u.path, os.R_OK))
        for u, state in zip(utterances, states, strict=True)
    ]
    unlisted = [(u.path, reason) for u, reason in corpus.rejected]
    listed = len(utterances) + len(unlisted)
    options = {
        "corpus": str(corpus.root),
        "listing": digest([listing, unlisted, synthetic]),
        "sample_rate": sample_rate,
        "channel": channel,
        "raw": raw and astuple(raw),
    }
    needs = [locate(path) for path in [c.path for c, state in zip(clips, states, strict=True) if state][:1]]

    def compute(job: Job) -> xr.Dataset:
        if not clips:
            check_loss(unlisted, listed)
        batches = [clips[k : k + _PROBES_A_TASK] for k in range(0, len(clips), _PROBES_A_TASK)]
        probed = job.parts("headers", [partial(_probe, batch) for batch in batches], needs=needs)
        headers = join([part.load() for part in probed])
        rate = sample_rate or _analysis_rate(headers["rate"][headers["reason"] == ""])
        reasons, counts = _plan(headers, rate)

        def rejected() -> list[tuple[str, str]]:
            return unlisted + [(clips[k].path, reasons[k]) for k in np.flatnonzero(reasons != "")]

        # Checked now as well as at the end, so that a wrong option fails before the long part.
        check_loss(rejected(), listed)
        planned = np.flatnonzero(reasons == "")
        starts, size = pack(counts[planned])
        tasks = []
        for chunk, rows in enumerate(by_chunk(starts, size)):
            chosen = [(clips[k], states[k]) for k in planned[rows]]
            call = partial(_analyse, chosen, starts[rows] % size, counts[planned[rows]], rate, size, chunk)
            chunks = [("mfcc", (chunk, 0)), ("is_speech", (chunk,))]
            tasks.append(Task(call, job.draft.part(f"audit-{chunk}"), chunks))
        job.declare("mfcc", (len(tasks) * size, COEFFICIENTS), (size, COEFFICIENTS))
        job.declare("is_speech", (len(tasks) * size,), (size,))
        job.run("MFCC", tasks, needs=needs)

        measures = join([task.part.load() for task in tasks if task.part])
        reasons[planned] = measures["reason"]
        good = measures["reason"] == ""
        kept = planned[good]
        several = sum(headers["channels"][k] > 1 and utterances[k].channel is None for k in kept)
        if several and channel is None:
            job.notice(
                f"{several} files have several channels: the first, 0, is used. --channel picks another."
            )
        everyone = {u.speaker for u in [*utterances, *(u for u, _ in corpus.rejected)]} - {""}
        if silent := sorted(everyone - {utterances[k].speaker for k in kept}):
            job.notice(f"No usable recording is left of {some(silent, 20)}.")
        table = _table(
            [(utterances[k], clips[k], states[k]) for k in kept], {n: m[good] for n, m in measures.items()}
        )
        rest = schema.dataset(
            "features",
            frame_start=starts[good],
            coefficient=np.arange(COEFFICIENTS),
            rejected_path=[path for path, _ in rejected()],
            rejected_reason=[reason for _, reason in rejected()],
        )
        return table.merge(rest).assign_attrs(sample_rate=rate, layout=corpus.layout, synthetic=synthetic)

    def accept(result: Result) -> None:
        check_loss(
            list(zip(result.read("rejected_path"), result.read("rejected_reason"), strict=True)), listed
        )

    return build(workspace, Recipe("features", 1, options), compute, accept=accept)


def _probe(clips: Sequence[Clip]) -> Arrays:
    rows = []
    for clip in clips:
        try:
            rows.append((*audio.probe(clip), ""))
        except BadAudio as error:
            rows.append((1, 0, 0, str(error)))
    return _columns(("rate", "channels", "samples", "reason"), rows)


def _analysis_rate(rates: Integers) -> int:
    """The highest that 95% of the files reach. Upsampled, the others would pass for unusual voices."""
    reached = np.sort(rates)[len(rates) // 20] if len(rates) else HIGHEST_DEFAULT_RATE
    return int(np.clip(reached, LOWEST_RATE, HIGHEST_DEFAULT_RATE))


def _plan(headers: Arrays, rate: int) -> tuple[Any, Any]:
    """Why each clip is left out, if it is, and how many frames to keep for it."""
    reasons = headers["reason"].astype(object)
    counts = np.array([frame_count(n, rate) for n in (headers["samples"] * rate // headers["rate"]).tolist()])
    for k in np.flatnonzero((reasons == "") & ((headers["rate"] < rate) | (counts == 0))):
        below = f"below the analysis rate: {headers['rate'][k]} Hz, not {rate}"
        reasons[k] = below if headers["rate"][k] < rate else "shorter than a frame"
    return reasons, counts


def _analyse(
    clips: Sequence[tuple[Clip, str]], offsets: Integers, counts: Integers, rate: int, size: int, chunk: int
) -> dict[Any, Any]:
    mfcc, is_speech = np.full((size, COEFFICIENTS), np.nan, np.float32), np.zeros(size, bool)
    rows: list[tuple[Any, ...]] = []
    for (clip, _), offset, count in zip(clips, offsets, counts, strict=True):
        try:
            recording = audio.read(clip, rate)
            if not len(power := mel_power(recording.samples, rate)[:count]):
                raise BadAudio("shorter than a frame")
        except BadAudio as error:
            rows.append((0, 0, 0.0, 0.0, 0.0, "", str(error)))
            continue
        speech = detect_speech(power)
        place = slice(offset, offset + len(power))
        mfcc[place], is_speech[place] = cepstra(power), speech.mask
        measured = len(power), speech.mask.sum(), speech.snr, audit.treble(power, speech.mask)
        rows.append((*measured, recording.share_at_peak, recording.fingerprint, ""))
    for (clip, then), now in zip(clips, stamps(clip.path for clip, _ in clips), strict=True):
        if now != then:
            raise StaleResult(f"{clip.path} changed while it was being read. Run `voicespace ingest` again.")
    return {("mfcc", (chunk, 0)): mfcc, ("is_speech", (chunk,)): is_speech, **_columns(_MEASURES, rows)}


def _columns(names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> Arrays:
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def _table(kept: Sequence[tuple[Utterance, Clip, str]], measures: Arrays) -> xr.Dataset:
    paths = [clip.path for _, clip, _ in kept]
    return schema.dataset(
        "features",
        speaker=sorted({u.speaker for u, _, _ in kept}),
        **{
            f"utterance_{name}": [getattr(u, name) for u, _, _ in kept]
            for name in ("name", "speaker", "prompt")
        },
        **{
            f"audio_{name}": [getattr(c, name) for _, c, _ in kept]
            for name in ("path", "channel", "start", "end")
        },
        **{name: measures[name] for name in ("frame_count", "speech_frames", "snr")},
        audio_stamp=[state for _, _, state in kept],
        flag=audit.flags(measures, paths),
    )
