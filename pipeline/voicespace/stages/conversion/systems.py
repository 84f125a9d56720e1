"""What `evaluate` scores, a model or a folder of audio, and the sentences on which it may be scored."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import soundfile
import soxr
from upath import UPath

from voicespace.acoustics.arrays import Floats
from voicespace.stages.conversion import written
from voicespace.stages.conversion.speaker_pair import SpeakerPair
from voicespace.stages.shared.pretrained import Pretrained
from voicespace.stages.shared.recordings import read_again
from voicespace.stages.shared.vocoder import Converter, encoder_of, read_for_vocoder
from voicestore.errors import InputError, some
from voicestore.files import PathLike, content_hash
from voicestore.inputs import audio
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.store.models import is_model, open_model
from voicestore.store.results import ROOT, Result, digest

# Gives the converted samples of a prompt at a rate, from the prompt and the source's take of it.
Hearing = Callable[[str, Clip, int], Floats]


@dataclass(frozen=True)
class System:
    """Converted speech for some prompts.

    Attributes:
        labels: What to call it, from the shortest name to one that no other system has.
        origin: A hash of where it is, seen from the workspace.
        content: A hash of the model or of the files.
        rates: The sample rates of its audio.
        prepare: Called once in each task.
        files: The user's files that it is read from.
    """

    labels: list[str]
    origin: str
    content: str
    prompts: list[str]
    rates: set[int]
    prepare: Callable[[], Hearing]
    files: list[UPath]
    inputs: dict[str, Result] = field(default_factory=dict)
    notices: Sequence[str] = ()


def system_at(path: UPath, pair: SpeakerPair, asked: Sequence[str], encoder: PathLike | None) -> System:
    if not path.is_dir():
        raise InputError(f"{path} is neither a model nor a folder of converted audio. Give one of those.")
    if (path / ROOT).exists():
        return _of_model(open_model(path), pair, asked, encoder)
    return _of_folder(path, pair, asked)


def _seen_from(pair: SpeakerPair, path: UPath) -> str:
    """A path that stays the same when the whole project moves."""
    return os.path.relpath(str(path), str(pair.workspace.root)).replace(os.sep, "/")


def _labels(place: str, shortest: str) -> list[str]:
    """For `runs/a/wavs`: `wavs`, `a-wavs`, `runs-a-wavs`, and `wavs` with a hash."""
    parts = [part for part in place.removesuffix(".zarr").split("/") if part != ".."]
    longer = ("-".join(parts[-count:]) or shortest for count in (1, 2, 3))
    return [shortest, *longer, f"{shortest}-{digest(place)[:6]}"]


def _of_model(model: Result, pair: SpeakerPair, asked: Sequence[str], encoder: PathLike | None) -> System:
    cure = "Train with --hold-out PROMPT..., which keeps those prompts for this."
    if not model.has("learned_key"):
        raise InputError(f"{model.path} is too old to say which sentences it learned from. {cure}")
    shared, trained = pair.shared(), model.attrs["options"]
    learned = _learned(model, shared)
    if refused := [prompt for prompt in asked if prompt in learned]:
        raise InputError(f"The model learned from {some(refused)}, so a score there would flatter it. {cure}")
    unseen = sorted(set(shared.prompt) - learned)
    if not (prompts := list(asked) or sorted(set(trained["hold_out"]).intersection(unseen)) or unseen):
        raise InputError(f"The model learned from every prompt that both speakers read. {cure}")
    notices = [
        f"The model was trained for the {role} {trained[role]}, and is scored with {speaker}."
        for role, speaker in zip(("source", "target"), pair.speakers, strict=True)
        if trained[role] not in (None, speaker)
    ]
    is_stored = pair.workspace.pointed(model.attrs["name"]) == model
    place = model.attrs["name"] if is_stored else _seen_from(pair, model.path)
    return System(
        _labels(place, model.attrs["backend"]),
        digest(place),
        model.key,
        prompts,
        {model.attrs["sample_rate"]},
        partial(_converting, model, encoder_of(model, encoder)),
        [] if is_stored else [model.path / ROOT],
        {model.attrs["name"]: model} if is_stored else {},
        notices,
    )


def _learned(model: Result, takes: pd.DataFrame) -> set[str]:
    """The prompts of these takes that a model met: as the same audio, or read by one of its speakers."""
    trained = model.attrs["options"]
    met = takes.key.isin(model.read("learned_key"))
    if takes.speaker.isin([trained["source"], trained["target"]]).any():
        met |= takes.prompt.isin(model.read("learned_prompt"))
    return set(takes.prompt[met])


def _converting(model: Result, encoder: Pretrained | None) -> Hearing:
    converter = Converter.load(model, encoder)

    def hear(prompt: str, source: Clip, rate: int) -> Floats:
        """Through the very file that `convert` would write."""
        data = written.wav_file(converter(read_again(source, converter.rate)), model)
        samples: Floats = soundfile.read(io.BytesIO(data), dtype="float32")[0]
        return samples if rate == converter.rate else np.asarray(soxr.resample(samples, converter.rate, rate))

    return hear


def _of_folder(folder: UPath, pair: SpeakerPair, asked: Sequence[str]) -> System:
    shared = pair.shared()
    of_source, of_target = (
        {
            prompt: [written.stem(path), f"{speaker} {prompt}"]
            for path, prompt in zip(takes.path, takes.prompt, strict=True)
        }
        for speaker, takes in zip(pair.speakers, pair.sides(shared), strict=True)
    )
    names = {prompt: [prompt] for prompt in of_source}
    files, others, unsure = written.files_by_prompt(folder, [of_source, names, of_target])
    wanted = asked or sorted(files) or list(names)
    if missing := [prompt for prompt in wanted if prompt not in files]:
        raise InputError(
            f"{folder} has no audio for {some(missing)}. Name files by their prompts, as {missing[0]}.wav."
        )
    files = {prompt: files[prompt] for prompt in wanted}
    notices = _flattered(pair, files)
    if unsure:
        notices.append(f"These name several prompts, and are scored on the first: {some(unsure)}.")
    if others and not asked:
        notices.append(f"Left out, as not named after a prompt that both speakers read: {some(others)}.")
    rates = set()
    for file, header in zip(
        files.values(), audio.probe_all([Clip(str(f)) for f in files.values()]), strict=True
    ):
        if isinstance(header, BadAudio):
            raise _unusable(file, header)
        rates.add(header.rate)
    content = digest({prompt: content_hash(str(file)) for prompt, file in files.items()})
    place = _seen_from(pair, folder)
    return System(
        _labels(place, folder.name),
        digest(place),
        content,
        list(files),
        rates,
        partial(_reading, files),
        [*files.values()],
        {},
        notices,
    )


def _flattered(pair: SpeakerPair, files: Mapping[str, UPath]) -> list[str]:
    """A notice if one of the workspace's models made some of the files, and had learned their prompts."""
    made_by = {prompt: written.model_key(file) for prompt, file in files.items()}
    learned = []
    for key in set(made_by.values()) - {None}:
        if is_model(path := pair.workspace.draft(f"model-{key}").path) and Result(path).has("learned_key"):
            learned += [p for p in _learned(Result(path), pair.shared()) if made_by.get(p) == key]
    cure = "so the scores flatter it. Train with --hold-out."
    return (
        [f"The model that made these files learned from {some(sorted(learned))}, {cure}"] if learned else []
    )


def _reading(files: Mapping[str, UPath]) -> Hearing:
    def hear(prompt: str, source: Clip, rate: int) -> Floats:
        try:
            return read_for_vocoder(Clip(str(files[prompt])), rate).samples
        except BadAudio as error:
            raise _unusable(files[prompt], error) from None

    return hear


def _unusable(file: UPath, error: BadAudio) -> InputError:
    return InputError(f"{file} cannot be scored ({error}). Replace it, or choose the others with --prompt.")
