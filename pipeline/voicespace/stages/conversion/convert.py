"""`convert`: recordings of the source speaker, as WAV files in the target's voice."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import xarray as xr
from upath import UPath

from voicespace.engine import cluster
from voicespace.engine.options import (
    Flag,
    Location,
    Locations,
    Options,
    command,
    listed,
)
from voicespace.stages.shared.vocoder import converted, require_vocoder
from voicestore.errors import InputError, some
from voicestore.files import is_local, locate, walk, write_atomically
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.store.models import open_model
from voicestore.store.results import ROOT, Result

_COMMENT = "Synthetic voice, converted by voicespace"
_FILES_A_TASK = 10


class ConvertOptions(Options):
    model: Annotated[
        xr.Dataset | Location,
        Flag("What `train` saved, or in Python what it returned.", "MODEL", positional=True, path=True),
    ]
    inputs: Annotated[
        Locations, Flag("Audio files or folders, at any sample rate.", "IN...", positional=True, path=True)
    ]
    _: KW_ONLY
    output: Annotated[Location, Flag("The folder for the WAV files.", "DIR", path=True)]
    seed: Annotated[int, Flag("No effect: conversion does not depend on chance.", "N", keyed=False)] = 0


@command(ConvertOptions)
def convert(options: ConvertOptions) -> list[str]:
    """Convert audio, and return the paths written: 16-bit WAV at the model's rate."""
    stored = open_model(
        locate(options.model.attrs["path"] if isinstance(options.model, xr.Dataset) else options.model)
    )
    require_vocoder(stored.attrs["sample_rate"])
    files = _plan([locate(path) for path in listed(options.inputs)], locate(options.output))
    batches = [files[k : k + _FILES_A_TASK] for k in range(0, len(files), _FILES_A_TASK)]
    locate(options.output).mkdir(parents=True, exist_ok=True)
    needs = [
        stored.path / ROOT,
        files[0][0],
        *([locate(options.output)] if is_local(locate(options.output)) else []),
    ]
    outcomes = cluster.run("converting", [partial(_convert, stored, batch) for batch in batches], needs=needs)
    if failures := [failure for outcome in outcomes for failure in outcome]:
        raise InputError(
            f"{len(files) - len(failures)} of {len(files)} files were converted. Not these: {some(failures)}."
        )
    return [str(destination) for _, destination in files]


def _plan(inputs: Sequence[UPath], output: UPath) -> list[tuple[UPath, UPath]]:
    """Each file with its destination. A folder's files keep their paths within it."""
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
                    f"{planned[destination]} and {file} would both become {destination}. Convert them apart."
                )
    if not planned:
        raise InputError(f"No audio found in {some(inputs)}.")
    sources = {os.path.realpath(str(file)) for file in planned.values()}
    for destination in filter(lambda path: path.exists(), planned):
        if os.path.realpath(str(destination)) in sources:
            raise InputError(f"{destination} is an input, and is never overwritten. Give another --output.")
        if audio.comment_of(str(destination)) != _COMMENT:
            raise InputError(f"{destination} exists and is not an earlier conversion. Give another --output.")
    return [(file, destination) for destination, file in planned.items()]


def _convert(model: Result, files: Sequence[tuple[UPath, UPath]]) -> list[str]:
    failures = []
    for file, destination in files:
        try:
            samples = converted(model, Clip(str(file)))
            write_atomically(destination, audio.encode(samples, model.attrs["sample_rate"], comment=_COMMENT))
        except BadAudio as error:
            failures.append(f"{file} ({error})")
    return failures
