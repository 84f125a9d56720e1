"""`export`: a selection or a split, as manifests for a training run."""

import logging
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, fields
from functools import partial
from typing import Annotated

import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.engine import cluster
from voicespace.engine.checks import suggestion
from voicespace.engine.options import Flag, Force, Location, Options, WorkspaceFolder, command
from voicespace.stages.shared.panels import take_panels
from voicespace.stages.shared.takes import take_table
from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.outputs.manifests import FORMATS
from voicestore.outputs.manifests.entries import Attributes, AudioFile, Format, ManifestRow, unique
from voicestore.outputs.writer import Writer
from voicestore.store.utterances import stored_clips
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_FILES_A_TASK = 2000


class ExportOptions(Options):
    workspace: WorkspaceFolder
    result: Annotated[
        str,
        Flag("`split` or `selection`, or the name of one, such as wave-1.", "RESULT", positional=True),
    ]
    _: KW_ONLY
    output: Annotated[
        Location, Flag("The folder to write. A split gets a folder in it for each panel.", "DIR", path=True)
    ]
    format: Annotated[str, Flag("The kind of manifest.", "FORMAT", choices=FORMATS)] = "csv"
    force: Force = False


@command(ExportOptions)
def export(options: ExportOptions) -> pd.DataFrame:
    """Write the utterances of a selection or a split as manifests. The audio stays where it is.

    Returns:
        A row for each folder: its `panel`, its path, and its speakers, utterances and seconds; and how many
        takes were left out as `not_speech`, or as another panel's `other_prompts`.
    """
    workspace, output = Workspace.open(options.workspace), locate(options.output)
    result = workspace.require(_stored_name(workspace, options.result)).open()
    if not (features := workspace.find("features")):
        raise InputError(
            f"{workspace} has no audio to list. `--output` of select or split writes the speakers."
        )
    writer, layout = Writer(workspace, force=options.force), FORMATS[options.format]
    writer.check_place(output / layout.names[0])

    takes = take_table(workspace, without=["columns"]).assign(
        name=features.read("utterance_name"), clip=pd.Series(stored_clips(features))
    )
    takes = _with_panels(_with_ids(takes), result)
    sounds, attributes = _sounds(takes["clip"][takes.kept].tolist()), _attributes(result)
    takes = takes.assign(sound=takes["clip"].map(lambda clip: sounds.get(clip.path)))
    files, rows = {}, []
    for panel in result.panel_name.values if "panel_name" in result.dims else [""]:
        own = takes[takes.panel == panel]
        columns = own[own.kept][[field.name for field in fields(ManifestRow)]]
        entries = [ManifestRow(*row) for row in columns.to_numpy().tolist()]
        if not entries:
            raise InputError(
                f"{panel or result.attrs['name']} has no utterances to write. Give it more speakers."
            )
        files[output / panel] = layout.files(entries, attributes)
        rows.append(
            {
                "panel": panel,
                "folder": str(output / panel),
                "speakers": own.speaker[own.kept].nunique(),
                "utterances": len(entries),
                "seconds": sum(entry.duration for entry in entries),
                "not_speech": int((~own.used).sum()),
                "other_prompts": int((own.used & ~own.kept).sum()),
            }
        )
    _write(writer, output, files, layout)
    written = pd.DataFrame(rows)
    written.attrs = {
        "name": result.attrs["name"],
        "format": options.format,
        "output": str(output),
        "rates": sorted({sound.rate for sound in sounds.values()}),
        "needs_ffmpeg": any(b"|\n" in each.get("wav.scp", b"") for each in files.values()),
    }
    return written


def _stored_name(workspace: Workspace, name: str) -> str:
    stored = [*workspace.names("selection"), *workspace.names("split")]
    if name in ("selection", "split"):
        return name if name in stored else workspace.latest(name)
    found = [each for each in stored if name in (each, each.partition("/")[2])]
    if len(found) > 1:
        raise InputError(f"{name} could be {' or '.join(found)}. Give one of those.")
    if not found:
        raise InputError(f"{workspace} has no selection or split called {name}.{suggestion(name, stored)}")
    return found[0]


def _with_ids(takes: pd.DataFrame) -> pd.DataFrame:
    """Ids that are unique over the whole corpus, so that manifests of its parts can be joined."""
    paths = list(dict.fromkeys(clip.path for clip in takes["clip"]))
    parts = [posixpath.splitext(path)[0].split("/") if path[-1] != "]" else [path] for path in paths]
    recordings = dict(
        zip(paths, unique(*(["-".join(each[-k:]) for each in parts] for k in (1, 2))), strict=True)
    )
    return takes.assign(
        id=unique(takes["name"].tolist(), (takes.speaker + "-" + takes["name"]).tolist()),
        recording=[recordings[clip.path] for clip in takes["clip"]],
    )


def _with_panels(takes: pd.DataFrame, result: xr.Dataset) -> pd.DataFrame:
    """The takes of the result's speakers, with their `panel` and whether they are `kept`."""
    if result.attrs["kind"] == "selection":
        chosen = takes[takes.speaker.isin(result.speaker.values[result.selected.values])]
        return chosen.assign(panel="", kept=chosen.used)
    takes = takes.assign(kept=take_panels(takes, result) != "")
    return takes.assign(panel=takes.speaker.map(result.panel.to_series())).query("panel != ''")


def _attributes(result: xr.Dataset) -> Attributes:
    """Each speaker's known attributes, under the headers that they came with."""
    columns = {
        result[name].attrs["long_name"]: result[name].values.tolist()
        for name in result.attrs["speaker_columns"]
    }
    return {
        speaker: {name: each[k] for name, each in columns.items() if pd.notna(each[k]) and each[k] != ""}
        for k, speaker in enumerate(result.speaker.values)
    }


def _sounds(clips: Sequence[Clip]) -> dict[str, AudioFile]:
    each = list({clip.path: clip for clip in clips}.values())
    calls = [partial(_measure, each[k : k + _FILES_A_TASK]) for k in range(0, len(each), _FILES_A_TASK)]
    return {path: sound for part in cluster.run("export: headers", calls) for path, sound in part.items()}


def _measure(clips: Sequence[Clip]) -> dict[str, AudioFile]:
    sounds = {}
    for clip in clips:
        try:
            sounds[clip.path] = AudioFile.of(clip)
        except BadAudio as error:
            raise InputError(
                f"{clip.path}: {error}. If the corpus has moved, give `voicespace ingest` its new place."
            ) from None
    return sounds


def _write(writer: Writer, output: UPath, files: Mapping[UPath, Mapping[str, bytes]], layout: Format) -> None:
    """Write all the files or none, and remove those of an earlier export that this one lacks."""
    every = ((folder / name, own.get(name)) for folder, own in files.items() for name in layout.names)
    paths = [(path, data) for path, data in every if data is not None or path.exists()]
    for path, _ in paths:
        writer.check(path)
    for path, data in paths:
        if data is None:
            path.unlink()
        else:
            writer.write(path, data)
    folders = [output, *(each for each in output.iterdir() if each.is_dir())]
    if others := [each for each in folders if each not in files and (each / layout.names[0]).exists()]:
        log.warning("Not of this export, and may share speakers with it: the manifests in %s.", some(others))
