"""Find, remember and run pretrained models.

Speaker models in ONNX files are run by `onnxruntime`, and all others by `transformers`. Only ONNX,
safetensors and JSON files are fetched or read, and no code of a model's own is run.
"""

import hashlib
import json
import logging
import os
import re
import threading
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
import soxr
from pydantic import BeforeValidator
from upath import UPath

from voicespace.acoustics.arrays import Floats
from voicespace.checking import AMPLE_SUPPORT, worst_word
from voicespace.data.audio import read_all_again
from voicespace.data.corpus import closest_language
from voicespace.identity.vectors import BINS, RATE, Family, filterbank
from voicestore.errors import DamagedResult, InputError, MissingFiles, require, some
from voicestore.files import PathLike, fetch, locate, stamps, walk
from voicestore.inputs.audio import Clip
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

# An English recogniser, whose lower layers serve as an encoder too.
WAV2VEC2 = "facebook/wav2vec2-base-960h"

# The default speaker model: WeSpeaker's ResNet34 (CC BY 4.0), and the commit of its repository on the hub.
WESPEAKER = "wespeaker"
_PINNED = {
    WESPEAKER: (
        "Wespeaker/wespeaker-voxceleb-resnet34-LM/voxceleb_resnet34_LM.onnx",
        "f0c48c298fd835726c27956a5d617bad7115627e",
    )
}

# The name that turns a model off.
NO_MODEL = "none"

# An option that names a model: on the hub, or as a folder or file.
ModelName = Annotated[
    str, BeforeValidator(lambda name: str(name) if isinstance(name, os.PathLike | UPath) else name)
]

_SUFFIXES = (".json", ".safetensors")
_WHISPER = "WhisperForConditionalGeneration"
_USES = {
    _WHISPER: "Whisper recogniser",
    "AutoModel": "speech encoder",
    "AutoModelForAudioXVector": "speaker-verification model",
    "AutoModelForCTC": "speech recogniser with a CTC head",
}
# The time and memory of attention grow with the square of the length, so longer audio is run in pieces.
_PIECE_SECONDS = 20
_CONTEXT_SECONDS = 1
# The layers of an x-vector model span a third of a second.
_SHORTEST_SECONDS = 0.5
# Whisper transcribes this many seconds at a time.
_WHISPER_SECONDS = 30
# Whisper can repeat itself without end, so its output is limited.
_FEW_TOKENS = 8
_TOKENS_A_SECOND = 12

_LOADING = threading.Lock()
# On a worker: the models that the client has sent, by their weights.
_received: dict[str, TemporaryDirectory[str]] = {}

# The results that remember the speaker model.
SPEAKER_RESULTS = ("embeddings", "distances/neural")


@dataclass(frozen=True)
class Pretrained:
    """A handle on a model, cheap to send to a worker.

    Attributes:
        name: The model's name on the Hugging Face hub, or its folder or file, which may be on S3.
        weights: A hash of its weights and settings. A result's key holds this, and not the name.
    """

    name: str
    weights: str

    @classmethod
    def find(cls, name: PathLike) -> "Pretrained":
        """Return a handle on the model in this folder or file, or else of this name on the hub.

        A model from the hub is downloaded once. Raises `InputError` if the model or its library is missing.
        """
        if name == NO_MODEL:
            raise InputError("This command cannot work without a model. Name one, or leave the option out.")
        path = os.path.expanduser(str(name))
        name = os.path.abspath(path) if os.path.exists(path) and name not in _PINNED else str(name)
        if (location := _locate_model(name)).is_file():
            require("onnxruntime", extra="speaker")
        else:
            require("transformers", extra="neural")
        return cls(name, _hash_model(location))


class Encoding(NamedTuple):
    """An encoder's `frames` (frames, dims), with layers side by side, and their centre `times` in seconds."""

    frames: Floats
    times: Floats


def chosen_model(
    workspace: Workspace, results: Sequence[str], name: str | None, *, forget: bool = True
) -> Pretrained | None:
    """Return the model of this name, or else the one that made the first of these results, if any did.

    Such a result has the model's weights as its option `model`, and `track_model(model)` in its recipe.

    The name `none` returns None. So does `name=None` if none of the results has a model.

    Args:
        forget: Whether the name `none` also forgets the results, so that later commands use no model.
    """
    if name == NO_MODEL:
        for result in results if forget else ():
            workspace.forget(result)
        return None
    if name is not None:
        return Pretrained.find(name)
    remembered = list(_stored_models(workspace, results))
    # Only some results have a path that follows a project when it moves.
    same = [model for model in remembered if model.weights == remembered[0].weights]
    return max(same, key=lambda model: os.path.exists(model.name), default=None)


def _stored_models(workspace: Workspace, results: Sequence[str]) -> Iterator[Pretrained]:
    """Yield the model of each of these results that has one.

    Results that are out of date count too. A damaged result is skipped with a warning.
    """
    for name in results:
        try:
            attrs = result.attrs if (result := workspace.pointed(name)) else {}
        except DamagedResult:
            log.warning("%s is damaged, so its model is not known. Name the model again.", name)
            continue
        if model := attrs.get("model"):
            # Distances store both the model's name and its weights.
            stored = (
                model if isinstance(model, dict) else {"name": model, "weights": attrs["options"]["model"]}
            )
            watched = workspace.watched(name)
            places = watched.places.get("model") or [watched.settings.get("model") or stored["name"]]
            yield Pretrained(places[0], stored["weights"])


def track_model(model: Pretrained) -> Watched:
    """Return a record of the model's path or hub name, so that it is found after the project has moved."""
    is_local = os.path.isabs(model.name)
    return Watched(places={"model": [model.name]}) if is_local else Watched(settings={"model": model.name})


def x_vectors(model: Pretrained, clips: Sequence[Clip]) -> Floats:
    """Read each ingested clip, and return its speaker embedding, not normalised. Shape (clips, dims)."""
    rate = _speaker_network(model)[1]
    vectors = {k: x_vector(model, samples, rate) for k, samples in read_all_again(clips, rate)}
    return np.array([vectors[k] for k in range(len(clips))])


def x_vector(model: Pretrained, samples: Floats, rate: int) -> Floats:
    """Return the speaker embedding (dims,) of some audio. For long audio it is the mean over equal pieces.

    The audio is resampled from `rate` Hz, and repeated if it is shorter than `_SHORTEST_SECONDS`. A piece
    lasts at most `_PIECE_SECONDS`. The embedding is not normalised.
    """
    embed, own_rate = _speaker_network(model)
    samples = _resample(samples, rate, own_rate)
    samples = np.resize(samples, max(len(samples), round(_SHORTEST_SECONDS * own_rate)))
    pieces = np.array_split(samples, -(-len(samples) // (_PIECE_SECONDS * own_rate)))
    return np.asarray(np.mean([embed(piece) for piece in pieces], axis=0))


def encode(model: Pretrained, samples: Floats, rate: int, layers: Sequence[int]) -> Encoding:
    """Run a speech encoder on audio, and return the frames of these layers with their times.

    Layers are counted from 1. The layers above the highest are not run.
    """
    loaded = _load(model, "AutoModel", max(layers))

    def chosen(piece: Floats) -> Floats:
        states = loaded.run(piece, output_hidden_states=True).hidden_states
        return np.hstack([states[layer][0].numpy() for layer in layers])

    frames = loaded.by_frame(chosen, samples, rate)
    return Encoding(frames, (np.arange(len(frames)) * loaded.hop + loaded.window / 2) / loaded.rate)


def transcribe(model: Pretrained, samples: Floats, rate: int, language: str = "") -> str:
    """Return the text that a CTC or Whisper recogniser transcribes from audio, by greedy decoding.

    A multilingual Whisper model detects the language itself if it does not know `language`.

    A CTC model ignores `language`. Long audio is transcribed in pieces, which are joined.
    """
    if not is_whisper(model):
        return _transcript(model, np.asarray(samples, np.float32).tobytes(), rate)
    loaded = _load(model, _WHISPER)
    texts = []
    samples = _resample(samples, rate, loaded.rate)
    how = {"language": model_language(model, language), "task": "transcribe"} if _languages(loaded) else {}
    for piece in np.array_split(samples, -(-len(samples) // (_WHISPER_SECONDS * loaded.rate))):
        with _single_threaded():
            most = _TOKENS_A_SECOND * (2 + len(piece) // loaded.rate)
            tokens = loaded.network.generate(loaded.prepare_input(piece), max_length=most, **how)[0]
        texts.append(
            loaded.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )
    return " ".join(map(str.strip, texts))


class TextFit(NamedTuple):
    """How well a recogniser finds a text in audio."""

    # The text's log-likelihood above a baseline, in nats per token. The wrong text scores about 0.
    support: float = np.nan
    # For a CTC model, the `worst_word`: its score, its spelling, and its time in seconds.
    misread: float = np.nan
    misread_word: str = ""
    misread_at: float = np.nan


def fit_text(model: Pretrained, samples: Floats, rate: int, text: str, language: str) -> TextFit:
    """Score a text against audio. `language` is from `model_language`.

    For Whisper, the baseline is the same text given silence. For a CTC model it is the text backwards. The
    scores are NaN if the model can spell none of the text.
    """
    import torch

    if is_whisper(model):
        return TextFit(_whisper_support(model, samples, rate, text, language))
    loaded = _load(model, "AutoModelForCTC")
    letters = loaded.tokenizer

    def spell(words: str) -> list[int]:
        """Return the model's symbols for these words, in whichever case it knows."""
        cases = (letters(each, add_special_tokens=False).input_ids for each in (words.upper(), words.lower()))
        return max(([k for k in each if k != letters.unk_token_id] for each in cases), key=len)

    words = re.findall(r"\w+(?:'\w+)*", unicodedata.normalize("NFC", text).replace("’", "'"))
    if len(set(ids := spell(text))) < 2:
        return TextFit()
    logs = loaded.by_frame(lambda piece: loaded.run(piece).logits[0].log_softmax(1).numpy(), samples, rate)
    both = torch.from_numpy(logs)[:, None].expand(-1, 2, -1), torch.tensor([ids, ids[::-1]])
    # A text that is too long for the audio has no loss either way.
    own, backwards = torch.nn.functional.ctc_loss(
        *both, [len(logs)] * 2, [len(ids)] * 2, letters.pad_token_id, "none", zero_infinity=True
    )
    # A word that the model cannot spell in full, such as a number, is not judged.
    spelt = [symbols if len(symbols := spell(word)) >= len(word) else [] for word in words]
    space = getattr(letters, "word_delimiter_token_id", None) or -1
    score, word, frame = worst_word(logs, spelt, letters.pad_token_id, space)
    return TextFit(float(backwards - own) / len(ids), score, words[word], frame * loaded.hop / loaded.rate)


def _whisper_support(model: Pretrained, samples: Floats, rate: int, text: str, language: str) -> float:
    """Return Whisper's mean log-probability of a text's tokens given the audio, minus that given silence.

    Long audio is divided into Whisper's windows. Each window takes the next tokens that it supports, and the
    last takes the rest. The result is that of the worst window with more than a few tokens.
    """
    import torch

    loaded = _load(model, _WHISPER)
    settings = loaded.network.generation_config
    known = _languages(loaded)
    task = [known[language], settings.task_to_id["transcribe"]] if known else []
    opening = [settings.decoder_start_token_id, *task, settings.no_timestamps_token_id]
    left = loaded.tokenizer.encode(
        f" {text.capitalize() if text.isupper() else text}", add_special_tokens=False
    )
    few = min(len(left), _FEW_TOKENS)
    samples = _resample(samples, rate, loaded.rate)
    windows = np.array_split(samples, -(-len(samples) // (_WHISPER_SECONDS * loaded.rate)))
    supports = []
    for window in windows:
        if not (ids := left[: _WHISPER_SECONDS * _TOKENS_A_SECOND]):
            break
        with _single_threaded():
            encoded = loaded.network.get_encoder()(loaded.prepare_input(window))
            given = {"decoder_input_ids": torch.tensor([opening + ids[:-1]]), "use_cache": False}
            logits = (
                loaded.network(encoder_outputs=each, **given).logits for each in (encoded, _silence(model))
            )
            own, chance = (each[0, -len(ids) :].log_softmax(1)[range(len(ids)), ids] for each in logits)
        gains = (own - chance).numpy()
        count = len(ids) if window is windows[-1] else np.cumsum([0, *gains - AMPLE_SUPPORT]).argmax()
        supports += [float(gains[:count].mean())] if count >= few else []
        left = left[count:]
    return min(supports, default=np.nan)


@lru_cache(maxsize=1)
def _silence(whisper: Pretrained) -> Any:
    """Return the output of Whisper's encoder for silence."""
    loaded = _load(whisper, _WHISPER)
    return loaded.network.get_encoder()(loaded.prepare_input(np.zeros(loaded.rate, np.float32)))


@cache
def model_language(model: Pretrained, language: str) -> str | None:
    """Return a recogniser's code for a language: None if it lacks the language, "" if it takes no code.

    The code is the closest that a multilingual Whisper model knows. CTC and English-only models give "".
    """
    known = _languages(_load(model, _WHISPER)) if is_whisper(model) else {}
    return closest_language(language, known) if known else ""


def spoken_language(model: Pretrained, samples: Floats, rate: int) -> str:
    """Return the code of the language that a multilingual recogniser detects."""
    loaded = _load(model, _WHISPER)
    with _single_threaded():
        token = loaded.network.detect_language(
            loaded.prepare_input(_resample(samples, rate, loaded.rate))
        ).item()
    return next(code for code, own in _languages(loaded).items() if own == token)


@lru_cache(maxsize=3)
def is_whisper(model: Pretrained) -> bool:
    """Return whether the model's `config.json` says that it is a Whisper model."""
    settings = _verified_path(model) / "config.json"
    with suppress(OSError, ValueError, KeyError):
        return bool(json.loads(settings.read_bytes())["model_type"] == "whisper")
    return False


def _languages(whisper: "_Loaded") -> dict[str, int]:
    """Return a Whisper model's token id for each language code. An English-only model has none."""
    settings = whisper.network.generation_config
    tokens = settings.lang_to_id if getattr(settings, "is_multilingual", False) else {}
    return {name.strip("<|>"): token for name, token in tokens.items()}


# Cached, because every system that is scored is compared with the same sentences of the source.
@lru_cache(maxsize=128)
def _transcript(model: Pretrained, data: bytes, rate: int) -> str:
    """Return a CTC model's greedy transcript of audio that is given as the bytes of float32 samples."""
    loaded = _load(model, "AutoModelForCTC")
    samples = np.frombuffer(data, np.float32)
    symbols = loaded.by_frame(lambda piece: loaded.run(piece).logits[0].numpy().argmax(axis=1), samples, rate)
    return str(loaded.tokenizer.decode(symbols.tolist()))


def ctc_entropy(model: Pretrained, samples: Floats, rate: int) -> tuple[float, int]:
    """Return a CTC recogniser's entropy in bits, summed over frames, and the number of symbols it emits."""
    loaded = _load(model, "AutoModelForCTC")
    logs = loaded.by_frame(lambda piece: loaded.run(piece).logits[0].log_softmax(1).numpy(), samples, rate)
    best = logs.argmax(axis=1)
    emitted = (best != loaded.tokenizer.pad_token_id) & (np.diff(best, prepend=-1) != 0)
    return float(-(np.exp(logs) * logs).sum(dtype=np.float64) / np.log(2)), int(emitted.sum())


@dataclass(frozen=True)
class _Loaded:
    """A network in memory. Its frames are `hop` samples apart and `window` samples long, at `rate` Hz."""

    network: Any
    extractor: Any
    tokenizer: Any
    rate: int
    hop: int
    window: int

    def prepare_input(self, samples: Floats) -> Any:
        """Convert samples at the model's rate to the network's input tensor, as a batch of one."""
        inputs = self.extractor(samples, sampling_rate=self.rate, return_tensors="pt")
        return inputs[self.network.main_input_name]

    def run(self, samples: Floats, **options: bool) -> Any:
        """Run the network on samples at the model's rate, on one thread, and return its output."""
        with _single_threaded():
            return self.network(self.prepare_input(samples), **options)

    def by_frame(self, function: Callable[[Floats], Floats], samples: Floats, rate: int) -> Floats:
        """Apply `function` to successive pieces of the audio, and concatenate the frames that it returns.

        The audio is resampled first. Each piece has some context on both sides, whose frames are discarded.
        """
        samples = _resample(samples, rate, self.rate)
        samples = np.pad(samples, (0, max(0, self.window + self.hop - len(samples))))
        piece, context = (seconds * self.rate // self.hop for seconds in (_PIECE_SECONDS, _CONTEXT_SECONDS))
        joined = []
        for first in range(0, (len(samples) - self.window) // self.hop + 1, piece):
            before = min(first, context)
            with_context = samples[(first - before) * self.hop : (first + piece + context) * self.hop]
            joined.append(function(with_context)[before : before + piece])
        return np.concatenate(joined)


@contextmanager
def _single_threaded() -> Iterator[None]:
    """Run torch in inference mode on one thread, so that results do not depend on the number of cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(threads)


def _resample(samples: Floats, rate: int, to: int) -> Floats:
    """Return the samples as float32, resampled from `rate` to `to` Hz."""
    samples = np.asarray(samples, np.float32)
    return samples if rate == to else np.asarray(soxr.resample(samples, rate, to))


@lru_cache(maxsize=2)
def _speaker_network(model: Pretrained) -> tuple[Callable[[Floats], Floats], int]:
    """Load a speaker model, and return a function that embeds samples, and the sample rate that it needs.

    A file is loaded as an ONNX model, and a folder as an x-vector model of `transformers`.
    """
    if _verified_path(model).is_file():
        with _LOADING:
            return _read_onnx(model), RATE
    loaded = _load(model, "AutoModelForAudioXVector")
    return lambda samples: loaded.run(samples).embeddings[0].numpy(), loaded.rate


@lru_cache(maxsize=2)
def _read_onnx(model: Pretrained) -> Callable[[Floats], Floats]:
    """Load and check an ONNX speaker model, and return a function that embeds 16 kHz samples.

    Raises `InputError` if the file has changed, or does not turn filterbank frames into one vector.
    """
    runtime = require("onnxruntime", extra="speaker")
    data = _verified_path(model).read_bytes()
    settings = runtime.SessionOptions()
    # One thread, so that the bits do not depend on the machine's cores; and no log beside the exception.
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    try:
        session = runtime.InferenceSession(data, settings, ["CPUExecutionProvider"])
        first, *others = session.get_inputs()
        if others or len(first.shape) != 3 or first.shape[2] != BINS or isinstance(first.shape[1], int):
            raise ValueError(f"it does not take any number of frames of {BINS} filterbank energies")
        # Files from sherpa-onnx state their family. In others, the names that WeSpeaker's exports use tell.
        stated = session.get_modelmeta().custom_metadata_map.get("framework")
        is_wespeaker = stated == "wespeaker" if stated else first.name in ("feats", "input_features")
        family: Family = "wespeaker" if is_wespeaker else "3d-speaker"

        def embed(samples: Floats) -> Floats:
            return np.asarray(session.run(None, {first.name: filterbank(samples, family)[None]})[-1][0])

        if embed(np.zeros(RATE)).ndim != 1:
            raise ValueError("it gives no single vector for a recording")
    except Exception as error:  # The runtime has no one type for a file that it cannot use.
        raise _unusable_error(model, "WeSpeaker or 3D-Speaker model", error) from error
    return embed


def _load(model: Pretrained, kind: str, depth: int | None = None) -> _Loaded:
    """Return the model, loaded once per process as the `transformers` class `kind`. This is thread-safe.

    With `depth`, only that many layers are loaded.
    """
    with _LOADING:
        return _read_transformers(model, kind, depth)


@lru_cache(maxsize=3)
def _read_transformers(model: Pretrained, kind: str, depth: int | None) -> _Loaded:
    """Load a model from its folder as the `transformers` class `kind`, with at most `depth` layers.

    Raises `InputError` if the model is of another kind, lacks weights, or has changed.
    """
    if (folder := _verified_path(model)).is_file():
        raise InputError(
            f"{model.name} is an ONNX file, and cannot be used as a {_USES[kind]}. Name another."
        )
    torch = require("torch", extra="neural")
    library = require("transformers", extra="neural")
    safe = {"local_files_only": True, "trust_remote_code": False}
    try:
        with _quiet(library):
            settings = library.AutoConfig.from_pretrained(folder, **safe)
            if kind != _WHISPER and not hasattr(settings, "conv_stride"):
                raise ValueError(f"it is a {settings.model_type} model, not one like wav2vec 2.0 or WavLM")
            if depth and depth > settings.num_hidden_layers:
                raise ValueError(f"it has {settings.num_hidden_layers} layers, and {depth} are needed")
            settings.num_hidden_layers = depth or settings.num_hidden_layers
            network, report = getattr(library, kind).from_pretrained(
                folder, config=settings, use_safetensors=True, output_loading_info=True, **safe
            )
            # The library fills missing weights with random numbers. `masked_spec_embed` is only for training.
            if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
                raise ValueError(f"it has no weights for {missing[0]}")
            extractor = library.AutoFeatureExtractor.from_pretrained(folder, **safe)
            spells = kind in ("AutoModelForCTC", _WHISPER)
            tokenizer = library.AutoTokenizer.from_pretrained(folder, **safe) if spells else None
    except Exception as error:  # The library has no one type for a file that it cannot use.
        raise _unusable_error(model, _USES[kind], error) from error
    network = _on_onednn(network.to(torch.float32).eval(), torch)
    if kind == _WHISPER:
        # The library warns of how its own Whisper code calls it.
        library.utils.logging.get_logger("transformers.generation.utils").setLevel("ERROR")
        return _Loaded(
            network, extractor, tokenizer, extractor.sampling_rate, extractor.hop_length, extractor.n_fft
        )
    hops = np.cumprod([1, *settings.conv_stride])
    window = 1 + int(hops[:-1] @ (np.array(settings.conv_kernel) - 1))
    return _Loaded(network, extractor, tokenizer, extractor.sampling_rate, int(hops[-1]), window)


def _on_onednn(network: Any, torch: Any) -> Any:
    """Send the linear layers to oneDNN, which on AMD processors is twice as fast as torch's usual BLAS.

    The network is changed in place and returned. It is unchanged if oneDNN is not available.
    """
    for layer in network.modules() if torch.backends.mkldnn.is_available() else ():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda _, given: (given[0].to_mkldnn(),))
            layer.register_forward_hook(lambda _, given, made: made.to_dense())
    return network


@contextmanager
def _quiet(library: Any) -> Iterator[None]:
    """Silence the progress bars and warnings of `transformers`, such as those about omitted layers."""
    logs = library.utils.logging
    level = logs.get_verbosity()
    bars = logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


def _unusable_error(model: Pretrained, use: str, error: Exception) -> InputError:
    """Return the `InputError` that says why a model cannot serve for this `use`."""
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return InputError(f"{model.name} cannot be used as a {use}: {cause}. Name another.")


def _verified_path(model: Pretrained) -> Path:
    """Return a model's local path. Raise `MissingFiles` unless its files have the hash of its weights."""
    try:
        location = _locate_model(_received[model.weights].name if model.weights in _received else model.name)
        if _hash_model(location) != model.weights:
            raise InputError(
                f"{model.name} no longer holds the weights that this work began with. "
                "Restore them, or run the command that first used them again."
            )
    except (InputError, OSError) as error:
        missing = MissingFiles(str(error))
        missing.pack = partial(_pack, model)
        raise missing from error
    return location


def _pack(model: Pretrained) -> Callable[[], None]:
    """Read a model's files on the client, and return a function that writes them on a worker."""
    location = _verified_path(model)
    files = {
        file.name if file != location else "model.onnx": file.read_bytes() for file in _files_of(location)
    }
    return partial(_receive, model.weights, files)


def _receive(weights: str, files: dict[str, bytes]) -> None:
    """Keep the files of a model that the client has sent, until this process ends."""
    _received[weights] = _temporary_copy(files.items())


def _temporary_copy(files: Iterable[tuple[str, bytes]]) -> TemporaryDirectory[str]:
    """Write named files to a folder that is deleted with the returned object."""
    folder = TemporaryDirectory(prefix="voicespace-")
    for name, data in files:
        Path(folder.name, name).write_bytes(data)
    return folder


@cache
def _download(files: tuple[str, ...], signatures: tuple[str, ...]) -> TemporaryDirectory[str]:
    """Download files from an object store, unless this process has them with the same signatures."""
    return _temporary_copy((file.name, fetch(file)) for file in map(locate, files))


def _remote_copy(name: str) -> Path:
    """Return a local copy of a model's file or folder in an object store."""
    place = locate(name)
    names = (file for file in walk(place) if "/" not in file and file.endswith((*_SUFFIXES, ".onnx")))
    files = tuple(f"{place}/{file}" for file in names)
    if not files and not place.is_file():
        raise InputError(f"{name} holds no model. Check the model's address.")
    wanted = files or (name,)
    return Path(_download(wanted, tuple(stamps(wanted))).name, "" if files else place.name)


def _locate_model(name: str) -> Path:
    """Return the path of a model's folder of safetensors, or else of its ONNX file. Download it if needed.

    A name that is no address or absolute path is looked up on the hub. Raises `InputError` if a folder
    without safetensors has no ONNX file, or several.
    """
    if "://" in name:
        location = _remote_copy(name)
    else:
        location = Path(name if os.path.isabs(name) and os.path.exists(name) else _fetch(name))
    if location.is_file() or ((location / "config.json").is_file() and any(location.glob("*.safetensors"))):
        return location
    if len(files := sorted(location.glob("[!.]*.onnx"))) > 1:
        raise InputError(f"{name} has several models: {some(file.name for file in files)}. Name one file.")
    if not files:
        raise InputError(
            f"{name} has no .onnx file and no config.json with safetensors weights, and no other kind is "
            "loaded. If you trust the model, load it with transformers, call save_pretrained on it and on "
            "its feature extractor, and give that folder."
        )
    return files[0]


@cache
def _fetch(name: str) -> str:
    """Download OWNER/MODEL or OWNER/MODEL/FILE.onnx from the hub, and return its local path.

    Without a connection, the hub's cache is used.

    A name in `_PINNED` stands for a fixed file and commit. Of a repository, only the top-level JSON and
    safetensors files are fetched, or its ONNX files if it has no safetensors. Raises `InputError` for an
    absolute path or a failed download.
    """
    address, revision = _PINNED.get(name, (name, None))
    *repository, file = address.split("/", 2)
    is_onnx = file.endswith(".onnx")
    if os.path.isabs(name) or (is_onnx and len(repository) < 2):
        raise InputError(f"{name} is not a folder or a file. Check the model's path.")
    hub = require("huggingface_hub", extra="speaker")
    utils = require("huggingface_hub.utils", extra="speaker")
    bars = not utils.are_progress_bars_disabled()
    utils.disable_progress_bars()
    try:
        if is_onnx:
            return str(hub.hf_hub_download("/".join(repository), file, revision=revision))
        folder = hub.snapshot_download(
            name, allow_patterns=[f"*{end}" for end in _SUFFIXES], ignore_patterns="*/*"
        )
        if not any(Path(folder).glob("*.safetensors")):
            folder = hub.snapshot_download(name, allow_patterns="*.onnx", ignore_patterns="*/*")
        return str(folder)
    except Exception as error:  # The client passes on the errors of its HTTP library.
        raise InputError(
            f"{name} is not a folder or a file, and the Hugging Face hub did not give {address} "
            f"({type(error).__name__}). Check the name and the connection, or give the model's path."
        ) from error
    finally:
        if bars:
            utils.enable_progress_bars()


def _files_of(location: Path) -> list[Path]:
    """Return a model's file, or the weights and JSON files in its folder."""
    if location.is_file():
        return [location]
    return sorted(path for end in _SUFFIXES for path in location.glob(f"[!.]*{end}"))


def _hash_model(location: Path) -> str:
    """Return a short SHA-256 hash of a model's files."""
    total = hashlib.sha256()
    for path in _files_of(location):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]
