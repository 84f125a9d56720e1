"""A copy of a conversion model outside its workspace, under the rule of `Writer`."""

from dataclasses import replace

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import walk, write_atomically
from voicestore.outputs.writer import Writer
from voicestore.store.results import ROOT, Result
from voicestore.store.schema import SCHEMA
from voicestore.store.workspace import own_files, remove_own_files


def check_destination(writer: Writer, path: UPath) -> None:
    """A model may replace a model, or what an interrupted copy left of one.

    With `force` it may also replace a file or another Zarr store, but never a folder of other things.
    """
    writer.check_place(path)
    if path.is_file():
        writer.check(path)
    elif files := walk(path):
        if not _holds_a_model(path, files) and not (writer.force and ROOT in files):
            cure = ", or --force to replace it" if ROOT in files else ""
            raise InputError(f"--output {path} exists and is not a voicespace model. Give a new name{cure}.")
        forced = replace(writer, force=True)
        for file in files:
            forced.check(path / file)


def save_model(writer: Writer, model: Result, path: UPath) -> None:
    """The root goes last, so that an interrupted copy is not taken for a model."""
    check_destination(writer, path)
    if path.is_file():
        path.unlink()
    remove_own_files(path)
    writer.remember(path)
    for file in sorted(walk(model.path), key=lambda file: file == ROOT):
        write_atomically(path / file, (model.path / file).read_bytes(), durable=True)


def _holds_a_model(path: UPath, files: list[str]) -> bool:
    variables = {file.partition("/")[0] for file in files if not file.startswith(ROOT)}
    is_ours = ROOT not in files or b'"voicespace_version"' in (path / ROOT).read_bytes()
    return is_ours and variables <= SCHEMA["model"].keys() and len(own_files(path)) == len(files)
