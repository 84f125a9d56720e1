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
from voicestore.files import PathLike, fetch, locate, stamps, walk
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip, Recording, file_of
from voicestore.inputs.corpus.listing import stem
from voicestore.store import schema
from voicestore.store.results import Result
from voicestore.store.utterances import FrameReader, Packing, speaker_keys
from voicestore.store.workspace import Workspace

# The vocoder holds three spectra for every frame: 750 MB at this length.
MAX_VOCODER_SECONDS = 600

EncoderPath = Annotated[
    ModelName | None,
    Flag("Where the model's encoder is, if it has moved since training.", "NAME", keyed=False),
]

_TAG = "Synthetic voice, converted by voicespace"
_TAGGED = re.compile(rf"{_TAG} \(model (\w{{16}}),.*")
_WORD = re.compile(r"[^\W_]+")


def require_vocoder(rate: int) -> None:
    """Raise `InputError` unless the WORLD vocoder is installed and `rate` is at least 8000 Hz."""
    require("pyworld", extra="vocoder")
    if rate < 8000:
        raise InputError(f"The vocoder needs 8000 Hz or more, and the analysis rate is {rate}.")


def model_path(given: xr.Dataset | PathLike, workspace: Workspace | None = None) -> UPath:
    """Return the path of a conversion model, given as a dataset, a path, or a name in the workspace.

    An existing path is preferred to a name. Raises `InputError` for a dataset without the attribute `path`.
    """
    if isinstance(given, xr.Dataset):
        if "path" not in given.attrs:
            raise InputError("This dataset does not say where it is stored. Give the model's path instead.")
        return locate(given.attrs["path"])
    if workspace and not locate(given).exists() and str(given) in workspace.names("model"):
        return workspace.require(str(given)).path
    return locate(given)


def encoder_of(model: Result, path: PathLike | None = None) -> Pretrained | None:
    """Return the encoder that a conversion model was trained with, or None if it uses none.

    `path` gives the encoder's present path or name. Raises `InputError` if the weights differ.
    """
    if not (trained := model.attrs.get("encoder")):
        return None
    cure = "Give its name or folder with --encoder."
    try:
        found = Pretrained.find(path or trained["name"])
    except InputError as error:
        raise InputError(f"The model needs the encoder that it was trained with. {error} {cure}") from error
    if found.weights != trained["weights"]:
        raise InputError(f"{found.name} is not the encoder that the model was trained with. {cure}")
    return found


@dataclass(frozen=True)
class Converter:
    """A conversion model in memory. Call it on samples at `rate` Hz to get them in the target's voice."""

    backend: Backend
    rate: int
    encoder: Pretrained | None

    @classmethod
    def load(cls, model: Result, encoder: Pretrained | None) -> "Converter":
        """Read a stored conversion model into memory. Raise `InputError` if its back end is unknown."""
        if (kind := BACKENDS.get(model.attrs["backend"])) is None:
            raise InputError(f"{model.path} needs a back end that this voicespace lacks. Upgrade to use it.")
        backend = kind(**{field.name: model.read(field.name) for field in fields(kind)})
        return cls(backend, model.attrs["sample_rate"], encoder)

    def __call__(self, samples: Floats) -> Floats:
        utterance = backends.analyse(samples, self.rate)
        if self.encoder:
            frames, times = encode(self.encoder, samples, self.rate, self.backend.layers)
            utterance = utterance._replace(encoding=frames, encoded_at=times)
        original = world.Analysis(utterance.f0, utterance.mcep)
        return world.resynthesise(samples, self.rate, original, self.backend.convert(utterance))


def read_for_vocoder(clip: Clip, rate: int) -> Recording:
    """Read a clip as mono audio at `rate` Hz. Raise `BadAudio` if it is too long or too short to analyse."""
    recording = read_clip(clip, rate, longest=MAX_VOCODER_SECONDS)
    if not frame_count(len(recording.samples), rate):
        raise BadAudio("shorter than a frame")
    return recording


def convert_clip(model: Result, clip: Clip) -> Floats:
    """Convert one clip to the target's voice, and return the samples at the model's rate."""
    converter = Converter.load(model, encoder_of(model))
    return converter(read_for_vocoder(clip, converter.rate).samples)


@dataclass(frozen=True)
class SpeakerPair:
    """The source and target speakers of a voice conversion, with their takes."""

    corpus: Corpus
    # The source and the target, or for a model of any source the target alone.
    speakers: tuple[str, ...]
    # Both speakers' takes, used or not. `position` is a take's index in its speaker's WORLD features.
    takes: pd.DataFrame

    @classmethod
    def of(cls, path: PathLike, source: str | None, target: str) -> "SpeakerPair":
        """Open the workspace at `path`, and return the pair of these speakers. The source may be None.

        Raises `InputError` if a speaker is unknown, or if both are the same.
        """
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
        """The workspace that holds the corpus."""
        return self.corpus.workspace

    @property
    def features(self) -> Result:
        """The corpus's `features` result."""
        return self.corpus.features

    @property
    def used(self) -> pd.DataFrame:
        """The pair's takes that are in use and have speech, for training or scoring."""
        return self.takes[self.takes.used & (self.takes.speech_frames > 0)]

    @property
    def verdict_key(self) -> dict[str, str]:
        """Recipe options that change when other takes of these speakers are in use."""
        return self.corpus.verdict_key_of(self.speakers)

    @property
    def source(self) -> str | None:
        """The source speaker's id, or None for a model that converts any voice."""
        return self.speakers[0] if len(self.speakers) > 1 else None

    @property
    def target(self) -> str:
        """The target speaker's id."""
        return self.speakers[-1]

    @property
    def name(self) -> str:
        """The pair's part in the names of results: `SOURCE-TARGET`, or `any-TARGET`."""
        return pair_name(self.source, self.target)

    @cached_property
    def keys(self) -> dict[str, str]:
        """A hash of each speaker's takes, by id. It does not change when other speakers come or go."""
        keys = speaker_keys(self.features)
        return {speaker: keys[speaker] for speaker in self.speakers}

    def sides(self, takes: pd.DataFrame) -> list[pd.DataFrame]:
        """Split takes by speaker, and return the source's takes, if there is a source, then the target's."""
        return [takes[takes.speaker == speaker] for speaker in self.speakers]

    def shared(self, among: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return one take by each speaker of every prompt that both read, sorted by prompt.

        The takes come from `among`, or by default from the used takes. Takes too long for DTW are skipped.
        """
        takes = self.used if among is None else among
        takes = one_take_each(takes[takes.frames <= MAX_FRAMES])
        return takes[takes.duplicated("prompt", keep=False)].sort_values("prompt", kind="stable")

    def why_not_parallel(self, shared: pd.DataFrame, seed: int) -> str | None:
        """Return why takes with the same prompt name seem to have different words, or None if they agree."""
        return why_not_parallel(self.features, shared, seed)

    def world(self) -> dict[str, Result]:
        """Return each speaker's WORLD features by result name, and compute them first if needed."""
        return {
            f"world/{speaker}": analyse_speaker(self.corpus, speaker, key)
            for speaker, key in self.keys.items()
        }


def pair_name(source: str | None, target: str) -> str:
    """Return `SOURCE-TARGET` for use in a result's name, or `any-TARGET` without a source."""
    return f"{source or 'any'}-{target}"


def spans_in(result: Result, takes: pd.DataFrame) -> Integers:
    """Return the (first frame, frame count) of one speaker's takes in a result, with shape (takes, 2).

    The result is `features`, or the speaker's WORLD features.
    """
    rows = takes.index if result.attrs["kind"] == "features" else takes.position
    return np.column_stack([result.read("frame_start"), result.read("frame_count")])[rows.to_numpy()]


def analyse_speaker(corpus: Corpus, speaker: str, key: str) -> Result:
    """Compute or reuse the WORLD features of a speaker's takes. `key` is a hash of the takes.

    Unused takes are analysed too, so that the result stays valid when a verdict changes.

    The result is stored as `world/SPEAKER`. Raises `InputError` if the vocoder or the audio is missing.
    """
    features = corpus.features
    rate = features.attrs["sample_rate"]

    def compute(job: Job) -> xr.Dataset:
        """Analyse the speaker's takes in parallel, and return the rest of the dataset."""
        require_vocoder(rate)
        own = corpus.takes[corpus.takes.speaker == speaker]
        if not stamps([first := file_of(own.path.iloc[0])[0]])[0]:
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
            lambda _, rows: partial(_analyse_clips, features, corpus.clips(own.iloc[rows]), spans[rows]),
            needs=[locate(first)],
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
    """Return a clip's samples from the centre of its first MFCC frame, so that WORLD's frames align."""
    return read_again(clip, rate)[round(rate * WINDOW_SECONDS / 2) :]


def _analyse_clips(features: Result, clips: Sequence[Clip], spans: Integers) -> Arrays:
    """Run WORLD on these clips, and return `mcep`, `f0` and `is_speech` with the frames end to end.

    `spans` has each clip's (first frame, frame count) in `features`.
    """
    rate = features.attrs["sample_rate"]
    speech_of = FrameReader(features, "is_speech")
    frames: list[Arrays] = []
    for clip, (start, count) in zip(clips, spans, strict=True):
        f0, mcep = world.analyse(read_aligned(clip, rate), rate)
        frames.append({"mcep": mcep[:count], "f0": f0[:count], "is_speech": speech_of(start, count)})
    return join(frames)


def wav_file(samples: Floats, model: Result) -> bytes:
    """Encode samples at the model's rate as 16-bit WAV, tagged as synthetic and with the model's key."""
    return audio.encode(samples, model.attrs["sample_rate"], seal=(_TAG, f"model {model.key}"))


def is_conversion(file: UPath) -> bool:
    """Return whether `convert` wrote this file, and nobody has edited it since."""
    return file.is_file() and audio.is_sealed(fetch(file), _TAG)


def model_key(file: UPath) -> str | None:
    """Return the key of the model that made an audio file, from the file's tag, or None without a tag."""
    tag = _TAGGED.fullmatch(audio.comment_of(str(file)))
    return tag[1] if tag else None


def files_by_prompt(
    folder: UPath, names: Sequence[Mapping[str, Iterable[str]]]
) -> tuple[dict[str, UPath], list[str], list[str]]:
    """Match the audio files in a folder to prompts, by the files' names.

    A prompt's name must appear in the file's name as whole words, as `a01` does in `x_a01.wav`. A file may
    name two prompts, since zero-shot systems add the name of their reference clip.

    A prompt that every file names is taken to be the reference's, and is ignored where a file names another.
    Raises `InputError` if two files match one prompt.

    Args:
        folder: Where the files are.
        names: For each kind of name, the surest first, the names that each prompt may go by.

    Returns:
        The file of each prompt, the files that name no prompt, and the files that name several prompts.
        A file that names several is matched to the first.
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
        file: _prompts_in_name(stem(file), meaning) or _prompts_in_name(posixpath.splitext(file)[0], meaning)
        for file in filter(audio.is_audio, walk(folder))
    }
    # A prompt that every file names is the reference's.
    counts = Counter(prompt for own in named.values() for prompt in own)
    everywhere = {p for p, count in counts.items() if count == sum(map(bool, named.values())) > 1}
    found: dict[str, UPath] = {}
    unsure = []
    for file, prompts in named.items():
        prompts = [prompt for prompt in prompts if prompt not in everywhere] or prompts
        if len(prompts) > 1:
            unsure.append(file)
        if prompts and found.setdefault(prompts[0], folder / file) != folder / file:
            raise InputError(
                f"{found[prompts[0]]} and {folder / file} both seem to hold the prompt {prompts[0]}. "
                "Give a folder with one system's file for each prompt."
            )
    return found, [file for file, prompts in named.items() if not prompts], unsure


def _prompts_in_name(file: str, meaning: Mapping[tuple[str, ...], tuple[float, str]]) -> list[str]:
    """Return the prompts that a file's name contains, in order, keeping only the surest kind of match.

    `meaning` maps the words of a name to its rank (lower is surer) and its prompt. Longer names are matched
    first, and no word counts in two names.
    """
    words = _words(file)
    taken = set[int]()
    found = {}
    for size in range(len(words), 0, -1):
        for start in range(len(words) - size + 1):
            name = words[start : start + size]
            span = range(start, start + size)
            if name in meaning and taken.isdisjoint(span):
                taken.update(span)
                found[start] = meaning[name]
    surest = min((kind for kind, _ in found.values()), default=0)
    return list(dict.fromkeys(prompt for _, (kind, prompt) in sorted(found.items()) if kind == surest))


def _words(name: str) -> tuple[str, ...]:
    """Split a name into its normalised words of letters and digits."""
    return tuple(_WORD.findall(ids.key(name)))
