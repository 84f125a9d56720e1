"""`convert`: convert recordings to the target's voice, and write them as WAV files."""

import logging
import posixpath
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Annotated

import xarray as xr
from upath import UPath

from voicespace.data.models import Pretrained
from voicespace.data.speaker_pair import (
    Converter,
    EncoderPath,
    encoder_of,
    is_conversion,
    model_path,
    read_for_vocoder,
    require_vocoder,
    wav_file,
)
from voicespace.engine import cluster
from voicespace.engine.building import batches
from voicespace.engine.options import Flag, Force, Location, Locations, Options, command, listed
from voicestore.errors import InputError, some
from voicestore.files import PathLike, is_local, locate, walk
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.outputs.writer import Writer, put
from voicestore.store.drafts import open_model
from voicestore.store.results import ROOT, Result
from voicestore.store.workspace import MARKER, Workspace

log = logging.getLogger("voicespace")


class ConvertOptions(Options):
    """The options of `convert`."""

    model: Annotated[
        xr.Dataset | Location,
        Flag("What `train` saved, or in Python what it returned.", "MODEL", positional=True, path=True),
    ]
    inputs: Annotated[
        Locations, Flag("Audio files or folders, at any sample rate.", "IN...", positional=True, path=True)
    ]
    _: KW_ONLY
    output: Annotated[Location, Flag("The folder for the WAV files.", "DIR", path=True)]
    encoder: EncoderPath = None
    force: Force = False


@command(ConvertOptions)
def convert(options: ConvertOptions) -> list[str]:
    """Convert audio to the target's voice, and return the paths written: 16-bit WAV at the model's rate.

    Examples:
        >>> model = vs.train("study", source="s0001", target="s0002", components=2, output="model.zarr")
        >>> vs.convert("model.zarr", "corpus/s0001/p001.wav", output="converted")
        ['...converted/p001.wav']
    """
    model = open_model(model_path(options.model))
    output = locate(options.output)
    require_vocoder(model.attrs["sample_rate"])
    inputs: list[PathLike] = listed(options.inputs)
    files = _plan_destinations([locate(path) for path in inputs], output)
    # A model that lies in its workspace shows which other recordings are a study's inputs.
    model_workspace = model.path.parent.parent
    workspace = Workspace.open(model_workspace) if (model_workspace / MARKER).is_file() else None
    writer = Writer(workspace, [file for file, _ in files], options.force)
    # The record of a converted file is the checksum in its tag, since a model need have no workspace.
    forced = replace(writer, force=True)
    for _, destination in files:
        (forced if is_conversion(destination) else writer).check(destination)
    task = partial(_convert_files, model, encoder_of(model, options.encoder))
    output.mkdir(parents=True, exist_ok=True)
    writer.remember(output)
    outcomes = cluster.run(
        "converting",
        [partial(task, batch) for batch in batches(files, 10)],
        needs=[model.path / ROOT, files[0][0], *([output] if is_local(output) else [])],
    )
    if multichannel := [name for names, _ in outcomes for name in names]:
        log.warning(
            "Several channels hold different speech, and only the first was converted: %s.",
            some(multichannel),
        )
    if failures := [failure for _, failed in outcomes for failure in failed]:
        raise InputError(
            f"{len(files) - len(failures)} of {len(files)} files were converted. Not these: {some(failures)}."
        )
    return [str(destination) for _, destination in files]


def _plan_destinations(inputs: Sequence[UPath], output: UPath) -> list[tuple[UPath, UPath]]:
    """Return each input audio file with its WAV path in `output`. A folder's files keep their subfolders.

    If `output` is inside an input folder, the files in it are skipped. Raises `InputError` if `output` is a
    file, an input is missing, no audio is found, or two files would get the same path.
    """
    if output.is_file():
        raise InputError(f"--output {output} is a file. Give a folder.")
    planned: dict[UPath, UPath] = {}
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given}: no such file or folder.")
        found = (
            {name: given / name for name in walk(given) if audio.is_audio(name)}
            if given.is_dir()
            else {given.name: given}
        )
        for name, file in found.items():
            if given in output.parents and output in file.parents:
                continue
            destination = output / f"{posixpath.splitext(name)[0]}.wav"
            if planned.setdefault(destination, file) != file:
                raise InputError(
                    f"{planned[destination]} and {file} would both become {destination}. "
                    "Convert them separately."
                )
    if not planned:
        raise InputError(f"No audio found in {some(inputs)}.")
    return [(file, destination) for destination, file in planned.items()]


def _convert_files(
    model: Result, encoder: Pretrained | None, files: Sequence[tuple[UPath, UPath]]
) -> tuple[list[str], list[str]]:
    """Convert each (file, destination) pair with the model, and write the WAV files.

    Return the files whose channels hold different speech, and the files that failed, with the reasons.
    """
    converter = Converter.load(model, encoder)
    multichannel = []
    failures = []
    for file, destination in files:
        try:
            recording = read_for_vocoder(Clip(str(file)), converter.rate)
        except BadAudio as error:
            failures.append(f"{file} ({error})")
            continue
        put(destination, wav_file(converter(recording.samples), model))
        if recording.several_speak:
            multichannel.append(str(file))
    return multichannel, failures
