"""One recording, passed through a stored conversion model."""

from dataclasses import dataclass, fields
from typing import Annotated

import xarray as xr
from upath import UPath

from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.mfcc import frame_count
from voicespace.conversion import voice
from voicespace.conversion.backends import BACKENDS
from voicespace.conversion.backends.base import Backend
from voicespace.engine.options import Flag
from voicespace.stages.shared.pretrained import ModelName, Pretrained, encode
from voicespace.stages.shared.recordings import read_clip
from voicestore.errors import InputError, require
from voicestore.files import PathLike, locate
from voicestore.inputs.audio import BadAudio, Clip, Recording
from voicestore.store.results import Result
from voicestore.store.workspace import Workspace

# The vocoder holds three spectra for every frame: 750 MB at this length.
MAX_SECONDS = 600

EncoderPlace = Annotated[
    ModelName | None,
    Flag("Where the model's encoder is, if it has moved since training.", "NAME", keyed=False),
]


def require_vocoder(rate: int) -> None:
    require("pyworld", extra="vocoder")
    if rate < 8000:
        raise InputError(f"The vocoder needs 8000 Hz or more, and the analysis rate is {rate}.")


def place_of(given: xr.Dataset | PathLike, workspace: Workspace | None = None) -> UPath:
    """Where a model is, given as `train` returned it, as a path, or by its name in the workspace."""
    if isinstance(given, xr.Dataset):
        if "path" not in given.attrs:
            raise InputError("This dataset does not say where it is stored. Give the model's path instead.")
        return locate(given.attrs["path"])
    if workspace and not locate(given).exists() and str(given) in workspace.names("model"):
        return workspace.require(str(given)).path
    return locate(given)


def encoder_of(model: Result, place: PathLike | None = None) -> Pretrained | None:
    """The encoder that a model was trained with, if it has one. `place` says where that is now."""
    if not (trained := model.attrs.get("encoder")):
        return None
    cure = "Give its name or folder with --encoder."
    try:
        found = Pretrained.find(place or trained["name"])
    except InputError as error:
        raise InputError(f"The model needs the encoder that it was trained with. {error} {cure}") from error
    if found.weights != trained["weights"]:
        raise InputError(f"{found.name} is not the encoder that the model was trained with. {cure}")
    return found


@dataclass(frozen=True)
class Converter:
    """A model in memory, with the rate that it works at."""

    backend: Backend
    rate: int
    encoder: Pretrained | None

    @classmethod
    def load(cls, model: Result, encoder: Pretrained | None) -> "Converter":
        if (kind := BACKENDS.get(model.attrs["backend"])) is None:
            raise InputError(f"{model.path} needs a back end that this voicespace lacks. Upgrade to use it.")
        backend = kind(**{field.name: model.read(field.name) for field in fields(kind)})
        return cls(backend, model.attrs["sample_rate"], encoder)

    def __call__(self, samples: Floats) -> Floats:
        utterance = voice.analyse(samples, self.rate)
        if self.encoder:
            frames, times = encode(self.encoder, samples, self.rate, self.backend.layers)
            utterance = utterance._replace(encoding=frames, encoded_at=times)
        return voice.convert(self.backend, utterance, samples, self.rate)


def read_for_vocoder(clip: Clip, rate: int) -> Recording:
    """The channel that holds the voice. Raises `BadAudio` if it is too long or too short to analyse."""
    recording = read_clip(clip, rate, longest=MAX_SECONDS)
    if not frame_count(len(recording.samples), rate):
        raise BadAudio("shorter than a frame")
    return recording


def converted(model: Result, clip: Clip) -> Floats:
    """One clip in the target's voice, at the model's rate."""
    converter = Converter.load(model, encoder_of(model))
    return converter(read_for_vocoder(clip, converter.rate).samples)
