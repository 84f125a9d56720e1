"""Find, remember and run pretrained models.

Speaker models in ONNX files are run by `onnxruntime`, and all others by `transformers`. Only ONNX,
safetensors and JSON files are fetched or read, and no code of a model's own is run.
"""

import hashlib
import json
import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import soxr
from pydantic import BeforeValidator

from voicespace.acoustics.arrays import Floats
from voicespace.data.audio import read_again, read_clips
from voicespace.data.corpus import closest_language
from voicespace.identity.vectors import BINS, RATE, Family, filterbank
from voicestore.errors import DamagedResult, InputError, require, some
from voicestore.files import PathLike
from voicestore.inputs.audio import BadAudio, Clip
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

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
    str, BeforeValidator(lambda name: os.fspath(name) if isinstance(name, os.PathLike) else name)
]

_FILES = ("*.json", "*.safetensors")
_WHISPER = "WhisperForConditionalGeneration"
_USES = {
    _WHISPER: "Whisper recogniser",
    "AutoModel": "speech encoder",
    "AutoModelForAudioXVector": "speaker-verification model",
    "AutoModelForCTC": "speech recogniser with a CTC head",
}
# Attention takes time and memory by the square of the length, so longer audio goes in pieces.
_PIECE_SECONDS, _CONTEXT_SECONDS = 20, 1
# The layers of an x-vector model span a third of a second.
_SHORTEST_SECONDS = 0.5
# Whisper hears so many seconds at a time. It can repeat itself without end, so its tokens are limited.
_WHISPER_SECONDS, _TOKENS_A_SECOND = 30, 12

_LOADING = threading.Lock()


@dataclass(frozen=True)
class Pretrained:
    """A handle on a model, cheap to send to a worker.

    Attributes:
        name: The model's name on the Hugging Face hub, or its folder or file.
        weights: A hash of its weights and settings. A result's key holds this, and not the name.
    """

    name: str
    weights: str

    @classmethod
    def find(cls, name: PathLike) -> "Pretrained":
        """The model in this folder or file, or else the one of this name on the hub, fetched once."""
        if name == NO_MODEL:
            raise InputError("This command cannot work without a model. Name one, or leave the option out.")
        path = os.path.expanduser(str(name))
        name = os.path.abspath(path) if os.path.exists(path) and name not in _PINNED else str(name)
        if (place := _place(name)).is_file():
            require("onnxruntime", extra="speaker")
        else:
            require("transformers", extra="neural")
        return cls(name, _hash(place))


class Encoding(NamedTuple):
    """`frames` is (frames, dims), with the layers side by side. `times` are their centres in seconds."""

    frames: Floats
    times: Floats


def x_vectors(model: Pretrained, clips: Sequence[Clip]) -> Floats:
    """A speaker vector for each utterance of a corpus, not normalised. Shape (clips, dims)."""
    rate, vectors = _speaker_network(model)[1], {}
    # A recording that holds many takes is decoded once. For a take that fails, `read_again` says why.
    for k, heard in read_clips(clips, rate):
        samples = read_again(clips[k], rate) if isinstance(heard, BadAudio) else heard.samples
        vectors[k] = x_vector(model, samples, rate)
    return np.array([vectors[k] for k in range(len(clips))])


def x_vector(model: Pretrained, samples: Floats, rate: int) -> Floats:
    """The speaker vector of some audio. For long audio it is the mean over equal pieces."""
    embed, own_rate = _speaker_network(model)
    samples = _resampled(samples, rate, own_rate)
    samples = np.resize(samples, max(len(samples), round(_SHORTEST_SECONDS * own_rate)))
    pieces = np.array_split(samples, -(-len(samples) // (_PIECE_SECONDS * own_rate)))
    return np.asarray(np.mean([embed(piece) for piece in pieces], axis=0))


def encode(model: Pretrained, samples: Floats, rate: int, layers: Sequence[int]) -> Encoding:
    """The outputs of some of an encoder's layers, counted from 1. The layers above them are not run."""
    loaded = _load(model, "AutoModel", max(layers))

    def chosen(piece: Floats) -> Floats:
        states = loaded.run(piece, output_hidden_states=True).hidden_states
        return np.hstack([states[layer][0].numpy() for layer in layers])

    frames = loaded.by_frame(chosen, samples, rate)
    return Encoding(frames, (np.arange(len(frames)) * loaded.hop + loaded.window / 2) / loaded.rate)


def transcribe(model: Pretrained, samples: Floats, rate: int, language: str = "") -> str:
    """What a CTC or Whisper recogniser hears, by the likeliest symbol at each step.

    A Whisper model that knows several languages detects the `language` if it is not one of them.
    """
    if not _is_whisper(model):
        return _transcript(model, np.asarray(samples, np.float32).tobytes(), rate)
    loaded, heard = _load(model, _WHISPER), []
    samples = _resampled(samples, rate, loaded.rate)
    how = {"language": model_language(model, language), "task": "transcribe"} if _languages(loaded) else {}
    for piece in np.array_split(samples, -(-len(samples) // (_WHISPER_SECONDS * loaded.rate))):
        with _alone():
            most = _TOKENS_A_SECOND * (2 + len(piece) // loaded.rate)
            tokens = loaded.network.generate(loaded.prepared(piece), max_length=most, **how)[0]
        heard.append(
            loaded.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )
    return " ".join(map(str.strip, heard))


def support(model: Pretrained, samples: Floats, rate: int, text: str, language: str) -> float:
    """How much likelier the audio makes a text than chance would, in nats a token. Other words give about 0.

    For Whisper, chance is the same text after silence. For a CTC model it is the text backwards. It is NaN if
    the model can spell none of the text. `language` is from `model_language`.
    """
    import torch

    if _is_whisper(model):
        return _whisper_support(model, samples, rate, text, language)
    loaded = _load(model, "AutoModelForCTC")
    spelt = (
        loaded.tokenizer(each, add_special_tokens=False).input_ids for each in (text.upper(), text.lower())
    )
    ids = max(([k for k in each if k != loaded.tokenizer.unk_token_id] for each in spelt), key=len)
    if len(set(ids)) < 2:
        return np.nan
    logs = loaded.by_frame(lambda piece: loaded.run(piece).logits[0].log_softmax(1).numpy(), samples, rate)
    both = torch.from_numpy(logs)[:, None].expand(-1, 2, -1), torch.tensor([ids, ids[::-1]])
    # A text that is too long for the audio has no loss either way.
    own, backwards = torch.nn.functional.ctc_loss(
        *both, [len(logs)] * 2, [len(ids)] * 2, loaded.tokenizer.pad_token_id, "none", zero_infinity=True
    )
    return float(backwards - own) / len(ids)


def _whisper_support(model: Pretrained, samples: Floats, rate: int, text: str, language: str) -> float:
    import torch

    loaded = _load(model, _WHISPER)
    settings, known = loaded.network.generation_config, _languages(loaded)
    task = [known[language], settings.task_to_id["transcribe"]] if known else []
    opening = [settings.decoder_start_token_id, *task, settings.no_timestamps_token_id]
    ids = loaded.tokenizer.encode(
        f" {text.capitalize() if text.isupper() else text}", add_special_tokens=False
    )
    # Of a long take, only the words that surely lie in the part that is heard.
    share = _WHISPER_SECONDS * rate / len(samples)
    ids = ids[: int(len(ids) * (1 if share >= 1 else 0.8 * share)) + 1][: _WHISPER_SECONDS * _TOKENS_A_SECOND]
    with _alone():
        heard = loaded.network.get_encoder()(loaded.prepared(_resampled(samples, rate, loaded.rate)))
        given = {"decoder_input_ids": torch.tensor([opening + ids[:-1]]), "use_cache": False}
        logits = (loaded.network(encoder_outputs=each, **given).logits for each in (heard, _silence(model)))
        own, chance = (each[0, -len(ids) :].log_softmax(1)[range(len(ids)), ids].mean() for each in logits)
    return float(own - chance)


@lru_cache(maxsize=1)
def _silence(whisper: Pretrained) -> Any:
    loaded = _load(whisper, _WHISPER)
    return loaded.network.get_encoder()(loaded.prepared(np.zeros(loaded.rate, np.float32)))


@cache
def model_language(model: Pretrained, language: str) -> str | None:
    """Return a recogniser's code for a language: None if it lacks the language, "" if it takes no code."""
    known = _languages(_load(model, _WHISPER)) if _is_whisper(model) else {}
    return closest_language(language, known) if known else ""


def spoken_language(model: Pretrained, samples: Floats, rate: int) -> str:
    """Return the code of the language that a multilingual recogniser detects."""
    loaded = _load(model, _WHISPER)
    with _alone():
        token = loaded.network.detect_language(loaded.prepared(_resampled(samples, rate, loaded.rate))).item()
    return next(code for code, own in _languages(loaded).items() if own == token)


@lru_cache(maxsize=3)
def _is_whisper(model: Pretrained) -> bool:
    with suppress(OSError, ValueError, KeyError):
        return bool(json.loads((_place(model.name) / "config.json").read_bytes())["model_type"] == "whisper")
    return False


def _languages(whisper: "_Loaded") -> dict[str, int]:
    """The token of each language's code. A model for English alone has none."""
    settings = whisper.network.generation_config
    tokens = settings.lang_to_id if getattr(settings, "is_multilingual", False) else {}
    return {name.strip("<|>"): token for name, token in tokens.items()}


# Each system that is scored is set beside the same sentences of the source.
@lru_cache(maxsize=128)
def _transcript(model: Pretrained, data: bytes, rate: int) -> str:
    loaded, samples = _load(model, "AutoModelForCTC"), np.frombuffer(data, np.float32)
    symbols = loaded.by_frame(lambda piece: loaded.run(piece).logits[0].numpy().argmax(axis=1), samples, rate)
    return str(loaded.tokenizer.decode(symbols.tolist()))


def hesitation(model: Pretrained, samples: Floats, rate: int) -> tuple[float, int]:
    """A CTC recogniser's entropy in bits, summed over the frames, and the number of symbols that it emits."""
    loaded = _load(model, "AutoModelForCTC")
    logs = loaded.by_frame(lambda piece: loaded.run(piece).logits[0].log_softmax(1).numpy(), samples, rate)
    best = logs.argmax(axis=1)
    emitted = (best != loaded.tokenizer.pad_token_id) & (np.diff(best, prepend=-1) != 0)
    return float(-(np.exp(logs) * logs).sum(dtype=np.float64) / np.log(2)), int(emitted.sum())


@dataclass(frozen=True)
class _Loaded:
    """A network, and the samples between its frames (`hop`) and under each of them (`window`)."""

    network: Any
    extractor: Any
    tokenizer: Any
    rate: int
    hop: int
    window: int

    def prepared(self, samples: Floats) -> Any:
        """The network's input, as a batch of one."""
        inputs = self.extractor(samples, sampling_rate=self.rate, return_tensors="pt")
        return inputs[self.network.main_input_name]

    def run(self, samples: Floats, **options: bool) -> Any:
        with _alone():
            return self.network(self.prepared(samples), **options)

    def by_frame(self, function: Callable[[Floats], Floats], samples: Floats, rate: int) -> Floats:
        """Join the frames that `function` gives for pieces of the audio, each heard in its context."""
        samples = _resampled(samples, rate, self.rate)
        samples = np.pad(samples, (0, max(0, self.window + self.hop - len(samples))))
        piece, context = (seconds * self.rate // self.hop for seconds in (_PIECE_SECONDS, _CONTEXT_SECONDS))
        joined = []
        for first in range(0, (len(samples) - self.window) // self.hop + 1, piece):
            before = min(first, context)
            heard = samples[(first - before) * self.hop : (first + piece + context) * self.hop]
            joined.append(function(heard)[before : before + piece])
        return np.concatenate(joined)


@contextmanager
def _alone() -> Iterator[None]:
    """Inference on one thread, so that the bits do not depend on the machine's cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(threads)


def _resampled(samples: Floats, rate: int, to: int) -> Floats:
    samples = np.asarray(samples, np.float32)
    return samples if rate == to else np.asarray(soxr.resample(samples, rate, to))


def _speaker_network(model: Pretrained) -> tuple[Callable[[Floats], Floats], int]:
    """A function from samples to their speaker vector, and the sample rate that it takes."""
    if _place(model.name).is_file():
        with _LOADING:
            return _read_onnx(model), RATE
    loaded = _load(model, "AutoModelForAudioXVector")
    return lambda samples: loaded.run(samples).embeddings[0].numpy(), loaded.rate


@lru_cache(maxsize=2)
def _read_onnx(model: Pretrained) -> Callable[[Floats], Floats]:
    runtime, data = require("onnxruntime", extra="speaker"), _unchanged(model).read_bytes()
    settings = runtime.SessionOptions()
    # One thread, so that the bits do not depend on the machine's cores; and no log beside the exception.
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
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
        raise _unusable(model, "WeSpeaker or 3D-Speaker model", error) from error
    return embed


def _load(model: Pretrained, kind: str, depth: int | None = None) -> _Loaded:
    """Each process loads a model once, however many threads ask. `depth` leaves out the layers above it."""
    with _LOADING:
        return _read(model, kind, depth)


@lru_cache(maxsize=3)
def _read(model: Pretrained, kind: str, depth: int | None) -> _Loaded:
    if (folder := _unchanged(model)).is_file():
        raise InputError(
            f"{model.name} is an ONNX file, and cannot be used as a {_USES[kind]}. Name another."
        )
    torch, library = require("torch", extra="neural"), require("transformers", extra="neural")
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
            # The library fills missing weights with random numbers. This one serves training alone.
            if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
                raise ValueError(f"it has no weights for {missing[0]}")
            extractor = library.AutoFeatureExtractor.from_pretrained(folder, **safe)
            spells = kind in ("AutoModelForCTC", _WHISPER)
            tokenizer = library.AutoTokenizer.from_pretrained(folder, **safe) if spells else None
    except Exception as error:  # The library has no one type for a file that it cannot use.
        raise _unusable(model, _USES[kind], error) from error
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
    """Send the linear layers to oneDNN, which on AMD processors is twice as fast as torch's usual BLAS."""
    for layer in network.modules() if torch.backends.mkldnn.is_available() else ():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda _, given: (given[0].to_mkldnn(),))
            layer.register_forward_hook(lambda _, given, made: made.to_dense())
    return network


@contextmanager
def _quiet(library: Any) -> Iterator[None]:
    """Without progress bars, and without the library's report of the layers that were left out on purpose."""
    logs = library.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


def _unusable(model: Pretrained, use: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return InputError(f"{model.name} cannot be used as a {use}: {cause}. Name another.")


def _unchanged(model: Pretrained) -> Path:
    if _hash(place := _place(model.name)) != model.weights:
        raise InputError(
            f"{model.name} no longer holds the weights that this work began with. "
            "Restore them, or run the command that first used them again."
        )
    return place


def _place(name: str) -> Path:
    """A model's folder of safetensors, or else its ONNX file."""
    place = Path(name if os.path.isabs(name) and os.path.exists(name) else _fetch(name))
    if place.is_file() or ((place / "config.json").is_file() and any(place.glob("*.safetensors"))):
        return place
    if len(files := sorted(place.glob("[!.]*.onnx"))) > 1:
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
    """OWNER/MODEL or OWNER/MODEL/FILE.onnx from the hub. Without a connection, its cache answers."""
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
        folder = hub.snapshot_download(name, allow_patterns=list(_FILES), ignore_patterns="*/*")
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


def _hash(place: Path) -> str:
    total = hashlib.sha256()
    files = [place] if place.is_file() else [path for each in _FILES for path in place.glob(f"[!.]{each}")]
    for path in sorted(files):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


log = logging.getLogger("voicespace")

# The results that remember the speaker model.
SPEAKER_RESULTS = ("embeddings", "distances/neural")


def chosen_model(
    workspace: Workspace, results: Sequence[str], name: str | None, *, forget: bool = True
) -> Pretrained | None:
    """Return the model of this name, or else the one that made the first of these results, if any did.

    Such a result has the model's weights as its option `model`, and `watching(model)` in its recipe.

    Args:
        forget: Whether the name `none` also forgets the results, so that later commands use no model.
    """
    if name == NO_MODEL:
        for result in results if forget else ():
            workspace.forget(result)
        return None
    if name is not None:
        return Pretrained.find(name)
    remembered = list(_remembered(workspace, results))
    # Only some results have a path that follows a project when it moves.
    same = [model for model in remembered if model.weights == remembered[0].weights]
    return max(same, key=lambda model: os.path.exists(model.name), default=None)


def _remembered(workspace: Workspace, results: Sequence[str]) -> Iterator[Pretrained]:
    """Yield the model of each of these results that has one."""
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


def watching(model: Pretrained) -> Watched:
    """Return where the model is, so that it is found again after the project has moved."""
    is_local = os.path.isabs(model.name)
    return Watched(places={"model": [model.name]}) if is_local else Watched(settings={"model": model.name})
