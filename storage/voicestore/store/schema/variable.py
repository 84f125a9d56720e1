"""How a stored variable is declared, and the variables that several results share."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike


@dataclass(frozen=True)
class Variable:
    dims: tuple[str, ...]
    dtype: DTypeLike
    long_name: str
    units: str = "1"

    @property
    def attrs(self) -> dict[str, Any]:
        return {"long_name": self.long_name, "units": self.units}


def _of(dtype: DTypeLike) -> Any:
    return lambda dims, long_name, units="1": Variable(tuple(dims.split()), dtype, long_name, units)


text, flag, single, real = _of(object), _of(bool), _of("float32"), _of("float64")
short, count, index = _of("int16"), _of("int32"), _of("int64")

SPEAKER = {"speaker": text("speaker", "speaker id")}
METRIC = {"metric": text("metric", "distance metric")}
RAGGED = {
    "is_speech": flag("frame", "whether the frame is speech"),
    "frame_start": index("utterance", "first frame of the utterance", "frames"),
    "frame_count": index("utterance", "length of the utterance", "frames"),
    "utterance_prompt": text("utterance", "prompt read; empty if unknown"),
    "coefficient": count("coefficient", "order of the cepstral coefficient"),
}
