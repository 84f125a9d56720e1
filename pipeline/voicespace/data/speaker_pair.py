"""Two speakers for voice conversion: their shared sentences, WORLD features and converted files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from voicespace.acoustics import world
from voicespace.acoustics.arrays import Arrays, Floats, Integers, join
from voicespace.acoustics.dtw import MAX_FRAMES
from voicespace.acoustics.mfcc import WINDOW_SECONDS, frame_count
from voicespace.conversion import backends
from voicespace.conversion.backends import BACKENDS, Backend
from voicespace.data.audio import read_again, read_clip
from voicespace.data.corpus import Corpus, one_take_each
from voicespace.data.models import ModelName, Pretrained, encode
from voicespace.data.speech import why_not_parallel
from voicespace.engine.building import Job, Recipe, build, write_frames
from voicespace.engine.options import Flag, known
from voicestore import ids
from voicestore.errors import InputError, require
from voicestore.files import PathLike, fetch, locate, walk
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip, Recording, file_of
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import FrameReader, Packing, speaker_keys
from voicestore.store.workspace import Workspace

# The vocoder holds three spectra for every frame: 750 MB at this length.
MAX_VOCODER_SECONDS = 600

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
        utterance = backends.analyse(samples, self.rate)
        if self.encoder:
            frames, times = encode(self.encoder, samples, self.rate, self.backend.layers)
            utterance = utterance._replace(encoding=frames, encoded_at=times)
        return backends.convert(self.backend, utterance, samples, self.rate)


def read_for_vocoder(clip: Clip, rate: int) -> Recording:
    """The channel that holds the voice. Raises `BadAudio` if it is too long or too short to analyse."""
    recording = read_clip(clip, rate, longest=MAX_VOCODER_SECONDS)
    if not frame_count(len(recording.samples), rate):
        raise BadAudio("shorter than a frame")
    return recording


def converted(model: Result, clip: Clip) -> Floats:
    """One clip in the target's voice, at the model's rate."""
    converter = Converter.load(model, encoder_of(model))
    return converter(read_for_vocoder(clip, converter.rate).samples)


@dataclass(frozen=True)
class SpeakerPair:
    corpus: Corpus
    # The source and the target, or for a model of any source the target alone.
    speakers: tuple[str, ...]
    # Both speakers' takes, used or not. `position` is a take's index in its speaker's WORLD features.
    takes: pd.DataFrame

    @classmethod
    def of(cls, path: PathLike, source: str | None, target: str) -> "SpeakerPair":
        corpus = Corpus.open(Workspace.open(path))
        ids = corpus.features.read("speaker").tolist()
        speakers = (
            *known("--source", [] if source is None else [source], ids),
            *known("--target", [target], ids),
        )
        if len(set(speakers)) < len(speakers):
            raise InputError(f"--source and --target are both {speakers[0]}. Name two different speakers.")
        takes = corpus.takes[corpus.takes.speaker.isin(speakers)]
        takes = takes.assign(
            key=corpus.content_keys[takes.index], position=takes.groupby("speaker").cumcount()
        )
        return cls(corpus, speakers, takes)

    @property
    def workspace(self) -> Workspace:
        return self.corpus.workspace

    @property
    def features(self) -> Result:
        return self.corpus.features

    @property
    def used(self) -> pd.DataFrame:
        """The takes that may be learned from or scored on."""
        return self.takes[self.takes.used & (self.takes.speech_frames > 0)]

    @property
    def verdict_key(self) -> dict[str, str]:
        return self.corpus.verdict_key_of(self.speakers)

    @property
    def source(self) -> str | None:
        return self.speakers[0] if len(self.speakers) > 1 else None

    @property
    def target(self) -> str:
        return self.speakers[-1]

    @property
    def name(self) -> str:
        return pair_name(self.source, self.target)

    @cached_property
    def keys(self) -> dict[str, str]:
        """A result keyed by these is not computed again when other speakers come or go."""
        keys = speaker_keys(self.features)
        return {speaker: keys[speaker] for speaker in self.speakers}

    def sides(self, takes: pd.DataFrame) -> list[pd.DataFrame]:
        return [takes[takes.speaker == speaker] for speaker in self.speakers]

    def shared(self, among: pd.DataFrame | None = None) -> pd.DataFrame:
        """One take from each of every prompt that both read, by prompt."""
        takes = self.used if among is None else among
        takes = one_take_each(takes[takes.frames <= MAX_FRAMES])
        return takes[takes.duplicated("prompt", keep=False)].sort_values("prompt", kind="stable")

    def doubt(self, shared: pd.DataFrame, seed: int) -> str | None:
        """Why takes that share a prompt's name do not seem to share its words, if they do not."""
        return why_not_parallel(self.features, shared, seed)

    def world(self) -> dict[str, Result]:
        """Both speakers' WORLD features, computed if need be, by name."""
        return {
            f"world/{speaker}": analyse_speaker(self.corpus, speaker, key)
            for speaker, key in self.keys.items()
        }


def pair_name(source: str | None, target: str) -> str:
    return f"{source or 'any'}-{target}"


def spans_in(result: Result, takes: pd.DataFrame) -> Integers:
    """The first frame and length of one speaker's takes, in `features` or in their WORLD features."""
    rows = takes.index if result.attrs["kind"] == "features" else takes.position
    return np.column_stack([result.read("frame_start"), result.read("frame_count")])[rows.to_numpy()]


def analyse_speaker(corpus: Corpus, speaker: str, key: str) -> Result:
    """Return the WORLD features of a speaker's takes, in the order of `features`. `key` stands for the takes.

    Unused takes are analysed too, so that the result stays valid when a verdict changes.
    """
    features = corpus.features
    rate = features.attrs["sample_rate"]

    def compute(job: Job) -> xr.Dataset:
        require_vocoder(rate)
        own = corpus.takes[corpus.takes.speaker == speaker]
        if not (first := locate(file_of(own.path.iloc[0])[0])).exists():
            raise InputError(
                f"{first} is gone, and WORLD features need the audio. Restore it, or ingest again."
            )
        packing = Packing.of(own.frames.to_numpy())
        spans = own[["first_frame", "frames"]].to_numpy()
        write_frames(
            job,
            "analysis",
            packing,
            {"mcep": (world.COEFFICIENTS,), "f0": (), "is_speech": ()},
            lambda _, rows: partial(_analyse, features, corpus.clips(own.iloc[rows]), spans[rows]),
            needs=[first],
        )
        return schema.dataset(
            "world",
            frame_start=packing.starts,
            frame_count=own.frames,
            utterance_prompt=own.prompt,
            coefficient=np.arange(world.COEFFICIENTS),
        ).assign_attrs(synthetic=features.attrs["synthetic"])

    return build(corpus.workspace, Recipe(f"world/{speaker}", 2, speakers={speaker: key}), compute)


def read_aligned(clip: Clip, rate: int) -> Floats:
    """An utterance from the centre of its first MFCC frame on, where WORLD centres its own first frame."""
    return read_again(clip, rate)[round(rate * WINDOW_SECONDS / 2) :]


def _analyse(features: Result, clips: Sequence[Clip], spans: Integers) -> Arrays:
    rate, speech_of = features.attrs["sample_rate"], FrameReader(features, "is_speech")
    frames: list[Arrays] = []
    for clip, (start, count) in zip(clips, spans, strict=True):
        f0, mcep = world.analyse(read_aligned(clip, rate), rate)
        frames.append({"mcep": mcep[:count], "f0": f0[:count], "is_speech": speech_of(start, count)})
    return join(frames)


_TAG = "Synthetic voice, converted by voicespace"
_TAGGED = re.compile(rf"{_TAG} \(model (\w{{16}}),.*")
_WORD = re.compile(r"[^\W_]+")


def wav_file(samples: Floats, model: Result) -> bytes:
    """16-bit WAV, tagged as synthetic."""
    return audio.encode(samples, model.attrs["sample_rate"], seal=(_TAG, f"model {model.key}"))


def is_conversion(file: UPath) -> bool:
    """Whether `convert` wrote this file, and nobody has edited it since."""
    return file.is_file() and audio.is_sealed(fetch(file), _TAG)


def model_key(file: UPath) -> str | None:
    """The key of the model that made a file, if it says so."""
    tag = _TAGGED.fullmatch(audio.comment_of(str(file)))
    return tag[1] if tag else None


def stem(path: str) -> str:
    return posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])[0]


def files_by_prompt(
    folder: UPath, names: Sequence[Mapping[str, Iterable[str]]]
) -> tuple[dict[str, UPath], list[str], list[str]]:
    """Find each prompt's file. A name must stand in the file's as whole words, as `a01` does in `x_a01.wav`.

    A file may name two prompts, since zero-shot systems add the name of their reference clip.

    Args:
        folder: Where the files are.
        names: For each kind of name, the surest first, the names that each prompt may go by.

    Returns:
        The files by prompt; the files of no prompt; and those that were taken for the first of several.
    """
    meanings: dict[tuple[str, ...], list[tuple[int, str]]] = defaultdict(list)
    for kind, each in enumerate(names):
        for prompt, own in each.items():
            for name in own:
                meanings[_words(name)].append((kind, prompt))
    # A name that two prompts share tells nothing. One that both speakers' files have is as sure as a prompt.
    meaning = {
        name: (float(np.mean([kind for kind, _ in set(own)])), own[0][1])
        for name, own in meanings.items()
        if len({prompt for _, prompt in own}) == 1
    }
    named = {
        file: _named(stem(file), meaning) or _named(posixpath.splitext(file)[0], meaning)
        for file in filter(audio.is_audio, walk(folder))
    }
    # A prompt that every file names is the reference's.
    counts = Counter(prompt for own in named.values() for prompt in own)
    everywhere = {p for p, count in counts.items() if count == sum(map(bool, named.values())) > 1}
    found: dict[str, UPath] = {}
    unsure = []
    for file, prompts in named.items():
        prompts = [prompt for prompt in prompts if prompt not in everywhere] or prompts
        unsure += [file] * (len(prompts) > 1)
        if prompts and found.setdefault(prompts[0], folder / file) != folder / file:
            raise InputError(
                f"{found[prompts[0]]} and {folder / file} both seem to hold the prompt {prompts[0]}. "
                "Give a folder with one system's file for each prompt."
            )
    return found, [file for file, prompts in named.items() if not prompts], unsure


def _named(file: str, meaning: Mapping[tuple[str, ...], tuple[float, str]]) -> list[str]:
    """The prompts that a file's name holds in the surest way, in order. No word counts in two names."""
    words, taken, found = _words(file), set[int](), {}
    for size in range(len(words), 0, -1):
        for start in range(len(words) - size + 1):
            if (name := words[start : start + size]) in meaning and taken.isdisjoint(
                range(start, start + size)
            ):
                taken.update(range(start, start + size))
                found[start] = meaning[name]
    surest = min((kind for kind, _ in found.values()), default=0)
    return list(dict.fromkeys(prompt for _, (kind, prompt) in sorted(found.items()) if kind == surest))


def _words(name: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(ids.key(name)))
