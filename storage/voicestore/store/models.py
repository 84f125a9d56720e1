"""A stored conversion model, in a workspace or copied out of one."""

from upath import UPath

from voicestore.errors import InputError
from voicestore.store.results import Result


def is_model(path: UPath) -> bool:
    return path.is_dir() and Result(path).is_committed and Result(path).attrs["kind"] == "model"


def open_model(path: UPath) -> Result:
    if not is_model(path):
        raise InputError(f"{path} is not a voicespace model. Make one with `voicespace train`.")
    model = Result(path)
    model.check(whole=True)
    return model
