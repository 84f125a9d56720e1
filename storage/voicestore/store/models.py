"""A conversion model outside its workspace: a copy of its store."""

from upath import UPath

from voicestore.errors import InputError
from voicestore.files import walk, write_atomically
from voicestore.store.results import ROOT, Result
from voicestore.store.schema import SCHEMA
from voicestore.store.workspace import own_files, remove_own_files


def check_destination(path: UPath) -> None:
    """A model may replace a model, or what an interrupted copy left of one, and nothing else."""
    files = walk(path)
    folders = {file.partition("/")[0] for file in files if not file.startswith(ROOT)}
    is_ours = ROOT not in files or b'"voicespace_version"' in (path / ROOT).read_bytes()
    if path.is_file() or (
        files and not (is_ours and folders <= SCHEMA["model"].keys() and len(own_files(path)) == len(files))
    ):
        raise InputError(f"--output {path} exists and is not a voicespace model. Give a new name.")


def save_model(model: Result, path: UPath) -> None:
    if path == model.path:
        return
    check_destination(path)
    remove_own_files(path)
    for file in sorted(walk(model.path), key=lambda file: file == ROOT):
        write_atomically(path / file, (model.path / file).read_bytes(), durable=True)


def open_model(path: UPath) -> Result:
    model = Result(path)
    if not model.is_committed or model.attrs["kind"] != "model":
        raise InputError(f"{path} is not a voicespace model. Make one with `voicespace train`.")
    model.check(whole=True)
    return model
