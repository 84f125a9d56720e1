"""`report`: one page about whatever a workspace holds."""

import logging
import re
from dataclasses import KW_ONLY, replace
from typing import Annotated

import soxr
import xarray as xr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import speech_span
from voicespace.engine.options import (
    Flag,
    Location,
    Options,
    WorkspaceFolder,
    command,
)
from voicespace.reporting.page import Contents, render
from voicespace.stages.shared.matrices import join_matrices
from voicespace.stages.shared.vocoder import converted, require_vocoder
from voicestore.errors import InputError
from voicestore.files import locate, write_atomically
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.inputs.tables import write_csv
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result
from voicestore.store.selections import along_n
from voicestore.store.utterances import one_take_each, stored_clips, utterance_table
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_CLIP_SECONDS, _EXAMPLE_SECONDS = 3, 10
_MOST_CLIPS = 300
_CLIP_RATE = 16000


class ReportOptions(Options):
    workspace: WorkspaceFolder
    _: KW_ONLY
    output: Annotated[Location | None, Flag("Default: report.html in the workspace.", "HTML", path=True)] = (
        None
    )
    audio: Annotated[bool, Flag("Include short clips of the voices.")] = True
    tables: Annotated[Location | None, Flag("Also write every table as CSV, here.", "DIR", path=True)] = None


@command(ReportOptions)
def report(options: ReportOptions) -> str:
    """Write a self-contained HTML page, and return its path."""
    store = Workspace.open(options.workspace)
    contents = Contents(store.root.name)
    results = {}
    for name in store.names():
        try:
            results[name] = store.require(name)
        except InputError as error:
            contents.omissions.append(f"Not shown: {error}")
    if not results:
        raise InputError(
            " ".join([f"{options.workspace} has no current result to report on.", *contents.omissions[:1]])
        )
    _gather(contents, store, results)
    if options.audio and "features" in results:
        try:
            _add_sounds(contents, store, results)
        except (BadAudio, InputError) as error:
            contents.omissions.append(f"Some sounds are left out: {error}")
    for omission in contents.omissions:
        log.warning("%s", omission)
    path = store.root / "report.html" if options.output is None else locate(options.output)
    write_atomically(path, render(contents).encode())
    if options.tables is not None:
        for name, frame in contents.exports():
            write_csv(frame, locate(options.tables) / (re.sub(r"[^\w-]", "-", name) + ".csv"))
    return str(path)


def _gather(contents: Contents, workspace: Workspace, results: dict[str, Result]) -> None:
    def of_kind(kind: str) -> list[Result]:
        return [result for result in results.values() if result.attrs["kind"] == kind]

    contents.provenance = [result.attrs for result in results.values()]
    contents.features = results["features"].open() if "features" in results else None
    contents.experiments = [result.open() for result in of_kind("experiment")]
    matrices = of_kind("distances")
    if selections := of_kind("selection"):
        latest = results.get(workspace.latest("selection"), selections[-1])
        contents.selection = latest.open()
        matrices = [results[f"distances/{metric}"] for metric in latest.attrs["options"]["metrics"]]
        alike = [s for s in selections if s.attrs["options"] | {"n": 0} == latest.attrs["options"] | {"n": 0}]
        if len(alike) > 1:
            contents.curve = along_n([s.open() for s in sorted(alike, key=lambda s: s.attrs["options"]["n"])])
    if matrices:
        contents.distances = join_matrices(workspace, matrices)


def _add_sounds(contents: Contents, workspace: Workspace, results: dict[str, Result]) -> None:
    features = results["features"]
    clips = stored_clips(features)
    if contents.selection:
        contents.clips = _voices(features, clips, contents.selection)
    for model in (result for result in results.values() if result.attrs["kind"] == "model"):
        require_vocoder(rate := model.attrs["sample_rate"])
        pair = model.attrs["options"]["source"], model.attrs["options"]["target"]
        spoken = utterance_table(features).query("speech > 0 and speaker in @pair")
        shared = one_take_each(spoken).sort_values("prompt", kind="stable")
        shared = shared[shared.duplicated("prompt", keep=False)]
        takes = [
            side[side.speaker == speaker] for speaker in pair for side in [shared if len(shared) else spoken]
        ]
        source, target = (
            _part(clips[side.index[0]], side.frames.iloc[0], 0, _EXAMPLE_SECONDS) for side in takes
        )
        contents.conversions[" → ".join(pair)] = {
            f"Source: {pair[0]}": _mp3(source),
            "Converted": audio.encode(
                soxr.resample(converted(model, source), rate, _CLIP_RATE), _CLIP_RATE, "MP3"
            ),
            f"Target: {pair[1]}": _mp3(target),
        }


def _voices(features: Result, clips: list[Clip], selection: xr.Dataset) -> dict[str, bytes]:
    """A few seconds of each chosen speaker, the doubtful ones first, from a flagged take if there is one."""
    chosen = selection.isel(speaker=selection.selected.values)
    speakers = chosen.speaker.sortby(chosen.worth_a_listen == "").values[:_MOST_CLIPS]
    takes = (
        utterance_table(features)
        .sort_values("flag", ascending=False, kind="stable")
        .drop_duplicates("speaker")
    )
    takes = takes[takes.speaker.isin(speakers)].sort_index()
    is_speech = FrameReader(features, "is_speech")
    return {
        speaker: _mp3(
            _part(clips[k], frames, max(0, speech_span(is_speech(start, frames)).start - 10), _CLIP_SECONDS)
        )
        for k, speaker, start, frames in zip(
            takes.index, takes.speaker, takes.start, takes.frames, strict=True
        )
    }


def _part(clip: Clip, frames: int, first_frame: int, seconds: float) -> Clip:
    start = clip.start + first_frame / FRAME_RATE
    return replace(clip, start=start, end=min(start + seconds, clip.start + (frames + 2) / FRAME_RATE))


def _mp3(clip: Clip) -> bytes:
    try:
        return audio.encode(audio.read(clip, _CLIP_RATE).samples, _CLIP_RATE, "MP3")
    except BadAudio as error:
        raise BadAudio(f"{clip.path} is {error}") from None
