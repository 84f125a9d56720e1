"""What every format of manifest is written from."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from voicestore.errors import InputError
from voicestore.inputs.audio import BadAudio, Clip, file_of, probe, read_channels, stated_seconds

Attributes = Mapping[str, Mapping[str, str | int | float]]

_GENDERS = {
    **dict.fromkeys(("m", "male", "man", "male_masculine"), "m"),
    **dict.fromkeys(("f", "female", "woman", "female_feminine"), "f"),
}


class AudioFile(NamedTuple):
    """A whole recording."""

    rate: int
    channels: int
    samples: int

    @classmethod
    def of(cls, clip: Clip) -> "AudioFile":
        """Of the clip's file, which is decoded only if its header cannot tell. It may raise `BadAudio`."""
        header = probe(clip)
        rate = header.rate
        if not (seconds := stated_seconds(clip.path)):
            ((_, channels),) = read_channels([Clip(clip.path, clip.channel, raw=clip.raw)], rate)
            if isinstance(channels, BadAudio):
                raise channels
            seconds = channels[0].seconds
        return cls(rate, header.channels, round(seconds * rate))

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One utterance. `id` and `recording` are unique in the whole corpus, which `name` need not be."""

    id: str
    name: str
    speaker: str
    prompt: str
    text: str
    clip: Clip
    recording: str
    sound: AudioFile

    @property
    def is_whole(self) -> bool:
        return self.clip.start == 0 and math.isnan(self.clip.end)

    @property
    def end(self) -> float:
        """A listing may put it a little past the end of the file, which training tools refuse."""
        return self.sound.seconds if math.isnan(self.clip.end) else min(self.clip.end, self.sound.seconds)

    @property
    def duration(self) -> float:
        return round(self.end - self.clip.start, 9)

    @property
    def channel(self) -> int:
        return self.clip.channel or 0

    @property
    def file(self) -> str:
        """For a format that can refer only to an audio file with a header."""
        file, cell = file_of(self.clip.path)
        if cell or self.clip.raw:
            kind = "inside a Parquet file" if cell else "audio with no header"
            raise InputError(f"{self.clip.path} is {kind}, which only --format csv can refer to.")
        return file


class Format(NamedTuple):
    """`files` gives each file's bytes by name. `names` are all that it can give, the chief one first."""

    files: Callable[[Sequence[ManifestRow], Attributes], dict[str, bytes]]
    names: tuple[str, ...]


def unique(*choices: Sequence[str]) -> list[str]:
    """The first of these lists in which no name repeats, or else the last with its repeats numbered."""
    names = next((each for each in choices if len(set(each)) == len(each)), choices[-1])
    taken, seen, found = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        found.append(f"{name}_{seen[name]}" if seen[name] > 1 else name)
        taken.add(found[-1])
    return found


def beside(own: Mapping[str, Any], fields: Collection[str]) -> dict[str, Any]:
    """A speaker's attributes, with `speaker_` before any name that a format uses for something else."""
    return {f"speaker_{name}" if name.casefold() in fields else name: value for name, value in own.items()}


def gender_of(own: Mapping[str, Any]) -> str:
    """`m` or `f`, or empty where the attributes say neither."""
    values = (str(value).casefold() for name, value in own.items() if re.fullmatch("(?i)sex|gender", name))
    return next((_GENDERS[value] for value in values if value in _GENDERS), "")


def json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    # A byte of a file name that is not UTF-8 stays an escape, which Python's readers turn back into it.
    text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return text.encode("utf-8", "backslashreplace")
