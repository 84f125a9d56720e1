# Written by `make docs` from the commands' options. Do not edit.
"""Design, check, choose and split speech corpora, and convert voices, on Dask, xarray and Zarr.

import voicespace as vs

vs.ingest("corpus/", "study/")
vs.distances("study/")
chosen = vs.select("study/", n=200)
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from numpy import ndarray
from pandas import DataFrame, Series
from upath import UPath
from xarray import DataArray, Dataset

from voicespace.engine.cluster.connection import connect as connect
from voicespace.engine.cluster.settings import Cluster as Cluster
from voicespace.engine.cluster.settings import Slurm as Slurm
from voicespace.folds import Folds as Folds
from voicespace.reading import audio as audio
from voicespace.reading import decisions as decisions
from voicespace.reading import frames as frames
from voicespace.reading import open_result as open_result
from voicespace.reading import speakers as speakers
from voicespace.reading import takes as takes
from voicespace.reporting import figures as figures
from voicestore.errors import ClusterError as ClusterError
from voicestore.errors import DamagedResult as DamagedResult
from voicestore.errors import InputError as InputError
from voicestore.errors import StaleResult as StaleResult
from voicestore.version import __version__ as __version__

def audit(
    workspace: str | PathLike[str] | UPath,
    *,
    output: str | PathLike[str] | UPath | None = None,
    split: str | None = None,
    model: str | None = None,
    embeddings: str | PathLike[str] | UPath | None = None,
    force: bool = False,
    seed: int = 0,
) -> Dataset:
    """Rank the ids that may be one person, and the takes that may be under the wrong id. It changes nothing.

    Args:
        workspace: The study's folder, or an s3:// address.
        output: Write the suggestions as a .csv or .xlsx table, for `decide`.
        split: Check the split in this column for leaks, and exit with 3 if it has any. `panel` is the
            workspace's own. Default: the one checked last, or else `subset`; `none` checks none.
        model: A trained speaker model: `wespeaker`, an ONNX file, a folder, or a name on the Hugging Face
            hub. Default: the one used last; `none` uses none.
        embeddings: Your own vector for each utterance, named by its name or path.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.

    Returns:
        Four lists, likeliest first: `twin`, `stray`, `mixed` (an id that may hold two people) and `copy`.
        In each, `_flagged` marks the entries that pass a threshold set on this corpus.
        With a split, also `leak_kind` and `leak_item` for each thing that several panels have.
        `to_dataframe()` has a row for each flagged entry and each leak, with its `kind`.

    Examples:
        >>> found = vs.audit("study")
        >>> int(found.copy_flagged.sum())
        0
    """

def check(
    workspace: str | PathLike[str] | UPath,
    *,
    min_snr: float | None = None,
    min_level: float | None = None,
    max_level: float | None = None,
    min_duration: float | None = None,
    max_duration: float | None = None,
    min_margin: float | None = None,
    max_margin: float | None = None,
    min_bandwidth: float | None = None,
    recogniser: str | None = None,
    language: str | None = None,
    output: str | PathLike[str] | UPath | None = None,
    force: bool = False,
) -> Dataset:
    """List the takes to record again, and those that are missing. Only new takes are analysed.

    Args:
        workspace: The study's folder, or an s3:// address.
        min_snr: The lowest signal-to-noise ratio. Default: relative to the corpus.
        min_level: The lowest level of speech, such as -35. Default: relative to the corpus.
        max_level: The highest level of speech.
        min_duration: The shortest take.
        max_duration: The longest take.
        min_margin: The shortest silence before and after the speech.
        max_margin: The longest such silence.
        min_bandwidth: The lowest bandwidth. Default: what the analysis rate needs.
        recogniser: A CTC model, which finds misread words, or a Whisper model, on the hub or in a folder.
            Default: the one given last; `none` uses none.
        language: For Whisper: the language of takes that have none. Default: guessed.
        output: Write the list as a .csv or .xlsx table. Answers that it already holds are applied first.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        `retake_speaker`, `retake_prompt`, `retake_text`, `retake_path`, `retake_reason`, `retake_time` and
        `retake_new` for each fault of a take to record, and each speaker's `completeness`.

    Examples:
        >>> found = vs.check("study")
        >>> found.sizes["speaker"], "retake_reason" in found
        (36, True)
    """

def clean(
    workspace: str | PathLike[str] | UPath, *, dry_run: bool = False, only: set[str] | None = None
) -> DataFrame:
    """Delete the workspace's superseded, unfinished and damaged results, to free disk space.

    With `only`, just those paths from a dry run are deleted. Files that voicespace did not write are kept,
    and so is a draft that another run is using.

    Args:
        workspace: The study's folder, or an s3:// address.
        dry_run: List what would be removed, and remove nothing.

    Returns:
        The `path`, `state` and `bytes` of each deleted result.

    Examples:
        >>> _ = vs.forget("study", "selection")
        >>> vs.clean("study").state.tolist()
        ['superseded']
    """

def convert(
    model: Dataset | str | PathLike[str] | UPath,
    inputs: str | PathLike[str] | UPath | Sequence[str | PathLike[str] | UPath],
    *,
    output: str | PathLike[str] | UPath,
    encoder: str | None = None,
    force: bool = False,
) -> list[str]:
    """Convert audio to the target's voice, and return the paths written: 16-bit WAV at the model's rate.

    Args:
        model: What `train` saved, or in Python what it returned.
        inputs: Audio files or folders, at any sample rate.
        output: The folder for the WAV files.
        encoder: Where the model's encoder is, if it has moved since training.
        force: Replace a file that voicespace did not write, unless it is an input.

    Examples:
        >>> model = vs.train("study", source="s0001", target="s0002", components=2, output="model.zarr")
        >>> vs.convert("model.zarr", "corpus/s0001/p001.wav", output="converted")
        ['...converted/p001.wav']
    """

def decide(
    workspace: str | PathLike[str] | UPath,
    tables: str | PathLike[str] | UPath | Sequence[str | PathLike[str] | UPath],
    *,
    encoding: str | None = None,
) -> DataFrame:
    """Record the answers in these tables. They take effect at once, and apply until they are changed.

    Args:
        workspace: The study's folder, or an s3:// address.
        tables: Tables from `check`, `audit` or the report, or your own rows with the columns `action` (merge,
            move, drop, keep, retake or cut) and `path` or `speaker`.
        encoding: The tables' encoding. Default: UTF-8, UTF-16 or cp1252.

    Returns:
        The new rows of `vs.decisions`. An unanswered row, or an answer that already stands, adds none.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("answers.csv").write_text("action,path,note\\nretake,s0001/p002.wav,a cough")
        >>> vs.decide("study", "answers.csv")[["verdict", "path", "note"]].to_numpy().tolist()
        [['retake', 's0001/p002.wav', 'a cough']]
    """

def demo(
    workspace: str | PathLike[str] | UPath = "voicespace-demo", *, seed: int = 0
) -> list[tuple[str, Any]]:
    """Synthesise 40 speakers; audit, choose and split them; convert one voice; and write the report.

    It runs synth, ingest, distances, audit, select, split, export (as Lhotse manifests), experiment and
    report. It refuses a workspace that holds real speech.

    Args:
        workspace: The study's folder, or an s3:// address.
        seed: Seed of all random choices.

    Returns:
        Each stage's name and result.

    Examples:
        >>> int(dict(vs.demo("demo"))["select"].selected.sum())
        8
    """

def diagnose(
    workspace: str | PathLike[str] | UPath,
    scores: str | PathLike[str] | UPath | DataFrame | Series,
    *,
    score: str | None = None,
    better: Literal["lower", "higher"] | None = None,
    weight: str | None = None,
    name: str | None = None,
    output: str | PathLike[str] | UPath | None = None,
    force: bool = False,
    seed: int = 0,
) -> Dataset:
    """Find the groups, traits and regions of the voice space where a model does worse, beyond chance.

    Args:
        workspace: The study's folder, or an s3:// address.
        scores: A table of a model's scores, by take or by speaker.
        score: The column of scores. Default: the only one.
        better: Which scores are better. Default: by the column's name. Choose from lower, higher.
        weight: Weigh each row by this column, such as its number of words.
        name: Store the result under this name, beside others.
        output: Write the speakers who have no score, the hardest first.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.

    Returns:
        The diagnosis. `mean`, `low` and `high` are by `group`, of which the first is `all`, and `finding`
        marks those where the model does worse. `explained` is the share of the speakers' variance that
        voices account for, and `expected` the score that each speaker's voice predicts.

    Examples:
        >>> errors = vs.speakers("study").pitch.rank().rename("errors")
        >>> result = vs.diagnose("study", errors)
        >>> result["mean"].sel(group="all").item(), result.finding.sel(group="sex=Female").item()
        (18.5, True)
    """

def distances(
    workspace: str | PathLike[str] | UPath,
    *,
    metrics: Literal["dtw", "gmm", "cv", "hmm", "voice", "neural", "traits", "uncertainty"]
    | Sequence[Literal["dtw", "gmm", "cv", "hmm", "voice", "neural", "traits", "uncertainty"]] = (),
    published: bool = False,
    refit: bool = False,
    model: str | None = None,
    recogniser: str | None = None,
    prompts: Sequence[str] = (),
    wrong: str | PathLike[str] | UPath | None = None,
    screen: bool = True,
    vowels: Mapping[str, Sequence[str]] | None = None,
    subtract_mean: bool = True,
    seed: int = 0,
) -> Dataset:
    """Compute the distance between every two speakers, by each metric that the corpus allows.

    After speakers arrive, leave or change, only their own rows are computed.

    Args:
        workspace: The study's folder, or an s3:// address.
        metrics: The metrics to compute. Default: all that the corpus allows. Choose from dtw, gmm, cv, hmm,
            voice, neural, traits, uncertainty.
        published: Use the Neologos paper's metrics, with no correction for rooms, hubs or reliability.
        refit: Fit each metric again to the current speakers, as a new workspace would.
        model: A trained speaker model: `wespeaker`, an ONNX file, a folder, or a name on the Hugging Face
            hub. It adds the metric `neural`, and `none` removes it.
        recogniser: A CTC speech recogniser, such as facebook/wav2vec2-base-960h. It adds `uncertainty`, and
            `none` removes it.
        prompts: Use only these prompts.
        wrong: A table of `speaker` and `unit`: takes that dtw must leave out.
        screen: Set aside takes that are unlike other speakers' takes of their unit.
        vowels: The phones that cv counts as a, i or u.
        subtract_mean: Normalise each speaker's cepstra, to remove the effect of the microphone.
        seed: Seed of all random choices.

    Returns:
        `distance(metric, speaker, other)`, with each metric's `reliability` and `metric_weight`.
        A vector metric also has `NAME_vector(speaker, NAME_dimension)`. Large arrays are lazy.

    Examples:
        >>> vs.distances("study", metrics="voice").distance.shape
        (1, 36, 36)
    """

def evaluate(
    workspace: str | PathLike[str] | UPath,
    converted: Dataset | str | PathLike[str] | UPath | Sequence[Dataset | str | PathLike[str] | UPath],
    *,
    source: str,
    target: str,
    prompts: Sequence[str] = (),
    name: str | None = None,
    output: str | PathLike[str] | UPath | None = None,
    recogniser: str | None = None,
    model: str | None = None,
    encoder: str | None = None,
    force: bool = False,
) -> Dataset:
    """Score models, or any systems' audio, on sentences that both speakers read.

    Args:
        workspace: The study's folder, or an s3:// address.
        converted: Models, or folders of audio from any system, with each file named after its prompt.
        source: Whose voice was converted.
        target: Whose voice it should have become.
        prompts: Default: those that the model held out, or that the folder has.
        name: Store the scores under this name. Default: the speakers' and the systems' names.
        output: A table of each sentence's scores.
        recogniser: A CTC or Whisper model for character error, or none. Default for English:
            facebook/wav2vec2-base-960h.
        model: A trained speaker model: `wespeaker`, an ONNX file, a folder, or a name on the Hugging Face
            hub. It measures similarity. Default: the one used last, or none.
        encoder: Where the model's encoder is, if it has moved since training.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        `mcd`, `f0_rmse`, `voicing_error`, `similarity` and `character_error`, by system and prompt. One
        system is called `converted`, and several go by their names; `source` is the same sentences
        unconverted. `others_similarity` and `own_similarity` are two baselines for similarity: the
        nearest other person's speech, and the target's own.

    Examples:
        >>> scores = vs.evaluate("study", "corpus/s0002", source="s0001", target="s0002", prompts="p001")
        >>> scores.mcd.sel(system="converted").item()
        0.0
    """

def experiment(
    workspace: str | PathLike[str] | UPath,
    *,
    source: str,
    target: str,
    protocol: Literal["paper", "disjoint"] = "paper",
    splits: int = 16,
    pairings: Literal[
        "none", "mean_variance", "dtw", "svqtree_c", "svqtree_t", "inca", "context", "dtw_iterated"
    ]
    | Sequence[
        Literal["none", "mean_variance", "dtw", "svqtree_c", "svqtree_t", "inca", "context", "dtw_iterated"]
    ] = (),
    components: int | Sequence[int] = ...,
    features: Literal["mfcc", "world"] = "mfcc",
    seed: int = 0,
) -> Dataset:
    """Compare ways of pairing frames: train a conversion with each, and score it on held-out sentences.

    Args:
        workspace: The study's folder, or an s3:// address.
        source: Whose voice is converted.
        target: Whose voice it becomes.
        protocol: Whether both speakers learn from the same prompts. Choose from paper, disjoint.
        splits: Random divisions into learning and test prompts.
        pairings: Default: the first five under paper, and all under disjoint. Choose from none,
            mean_variance, dtw, svqtree_c, svqtree_t, inca, context, dtw_iterated.
        components: The sizes of the joint mixture.
        features: With world, distortion is MCD in dB. Choose from mfcc, world.
        seed: Seed of all random choices.

    Examples:
        >>> result = vs.experiment("study", source="s0001", target="s0002", splits=2, components=2)
        >>> result.sizes["split"]
        2
    """

def export(
    workspace: str | PathLike[str] | UPath,
    result: str | None = None,
    *,
    output: str | PathLike[str] | UPath,
    format: Literal["jsonl", "csv", "kaldi", "lhotse", "ljspeech", "nemo"] = "jsonl",
    where: Sequence[str] | Mapping[str, object] = (),
    columns: Sequence[str] | None = None,
    keep_flagged: bool = False,
    copy: bool = False,
    audio_format: Literal["flac", "wav"] | None = None,
    sample_rate: int | None = None,
    trim: float | None = None,
    level: float | None = None,
    force: bool = False,
) -> DataFrame:
    """Write the takes of a corpus, a selection or a split as manifests, and with `copy` their audio too.

    Args:
        workspace: The study's folder, or an s3:// address.
        result: `split` or `selection`, or the name of one, such as wave-1. Default: the whole corpus.
        output: The folder to write. A split gets a folder in it for each panel.
        format: The kind of manifest. Choose from jsonl, csv, kaldi, lhotse, ljspeech, nemo.
        where: Write only such takes, as in duration=1..20 or flag=none.
        columns: Deliver just these of your columns, or `none`. Default: those that cannot identify a person.
        keep_flagged: Also write the takes that hold the wrong text or no speech.
        copy: Write a corpus that stands alone: the audio, relative paths, checksums and a datasheet.
        audio_format: With --copy: the audio's format. Default: flac, or wav for Kaldi and LJ Speech. Choose
            from flac, wav.
        sample_rate: With --copy: the audio's rate. Default: the highest that nearly all takes have.
        trim: With --copy: leave this much silence before and after each take's speech.
        level: With --copy: bring each take's speech to this level, such as -23, without clipping.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        A row for each folder: its `panel`, its path, and its speakers, utterances and seconds; how many takes
        were left out as `not_speech`, `set_aside` by `check`, another panel's `other_prompts`, a recording
        that is `repeated` in another panel, or `filtered` by `where`; and how many were written though
        `flagged`.

    Examples:
        >>> written = vs.export("study", "selection", output="manifests")
        >>> written[["speakers", "utterances"]]
           speakers  utterances
        0         8          47
    """

def forget(
    workspace: str | PathLike[str] | UPath,
    result: str | None = None,
    *,
    speaker: Sequence[str] = (),
    yes: bool = False,
    output: str | PathLike[str] | UPath | None = None,
) -> Any:
    """Stop using a result, or remove speakers from the workspace and from what voicespace wrote.

    What was made from a forgotten result goes out of date. Its files stay until `clean`. To forget a split,
    a selection, `corrections` or `overruled` also withdraws the decisions in it.

    Speakers are removed only with `yes`. Without it, the receipt says what would be done.

    Args:
        workspace: The study's folder, or an s3:// address.
        result: A name that `status` lists, such as distances/ecapa, or a whole kind, such as selection.
        speaker: Remove these people from the workspace and its outputs, for good.
        yes: With --speaker: remove them without asking.
        output: With --speaker: write the receipt here.

    Returns:
        The names that were forgotten. For speakers, the receipt: a dict with `removed`, `speakers`, `takes`,
        `decisions`, `results`, `outputs`, `remaining` and `twins`.

    Examples:
        >>> vs.forget("study", "gmm")
        ['distances/gmm']
    """

def group(
    corpus: str | PathLike[str] | UPath | DataFrame | Sequence[str | PathLike[str] | UPath | DataFrame],
    *,
    model: str = "wespeaker",
    output: str | PathLike[str] | UPath | None = None,
    workspace: str | PathLike[str] | UPath | None = None,
    layout: Literal[
        "folders",
        "kaldi",
        "lhotse",
        "commonvoice",
        "manifest",
        "nemo",
        "huggingface",
        "speechbrain",
        "fleurs",
        "ljspeech",
        "piper",
        "rttm",
        "arctic",
        "librispeech",
        "libritts",
        "multilinguallibrispeech",
        "vctk",
        "timit",
        "voxceleb",
        "speechcommands",
    ]
    | None = None,
    pattern: str | None = None,
    ignore: Sequence[str] = (),
    force: bool = False,
) -> Dataset:
    """Find who speaks in each take, and how many people there are. Unclear cases are given one id.

    An RTTM file's ids are linked across recordings. If only some takes have ids, those ids are kept. If all
    takes have ids, they are assumed to be wrong, and are replaced.

    Args:
        corpus: A folder of audio, a listing or RTTM files.
        model: A trained speaker model: `wespeaker`, an ONNX file, a folder, or a name on the Hugging Face
            hub.
        output: Write the takes with their ids, as a manifest for ingest.
        workspace: Also ingest them here. It keeps the model's vectors, and lets a stopped run go on.
        layout: The corpus's layout. Default: detected. Choose from folders, kaldi, lhotse, commonvoice,
            manifest, nemo, huggingface, speechbrain, fleurs, ljspeech, piper, rttm, arctic, librispeech,
            libritts, multilinguallibrispeech, vctk, timit, voxceleb, speechcommands.
        pattern: The fields in each path, as in '{prompt}/*'.
        ignore: Leave out the files and folders that match.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        `path(take)` and `speaker(take)`.

    Examples:
        >>> takes = vs.group("corpus", model="model.onnx", output="manifest.csv")
        >>> takes.sizes["take"], str(takes.speaker.values[0])
        (215, 'speaker001')
    """

def ingest(
    corpus: str | PathLike[str] | UPath | DataFrame | Sequence[str | PathLike[str] | UPath | DataFrame] = (),
    workspace: str | PathLike[str] | UPath | None = None,
    *,
    preview: bool = False,
    reset: bool = False,
    layout: Literal[
        "folders",
        "kaldi",
        "lhotse",
        "commonvoice",
        "manifest",
        "nemo",
        "huggingface",
        "speechbrain",
        "fleurs",
        "ljspeech",
        "piper",
        "rttm",
        "arctic",
        "librispeech",
        "libritts",
        "multilinguallibrispeech",
        "vctk",
        "timit",
        "voxceleb",
        "speechcommands",
    ]
    | None = None,
    pattern: str | None = None,
    ignore: Sequence[str] = (),
    cut: Sequence[str] = (),
    speakers: str | PathLike[str] | UPath | None = None,
    prompts: str | PathLike[str] | UPath | None = None,
    corrections: str | PathLike[str] | UPath | None = None,
    labels: str | PathLike[str] | UPath | None = None,
    language: str | None = None,
    align: str | None = None,
    channel: int | None = None,
    sample_rate: int | None = None,
    raw_encoding: str | None = None,
    raw_rate: int | None = None,
    encoding: str | None = None,
    strict: bool = False,
    max_loss: float | None = None,
) -> Dataset:
    """Read a corpus, check and measure its recordings, and store their MFCCs. Only new audio is analysed.

    A workspace remembers its options and corrections, until others are given or `reset` forgets them.

    Args:
        corpus: A folder or a listing, or in Python a DataFrame. Several are combined.
        workspace: A new or empty folder, or a workspace. A preview needs none.
        preview: Show how the corpus would be read, and compute nothing.
        reset: Forget the options and corrections given before.
        layout: The corpus's layout. Default: detected. Choose from folders, kaldi, lhotse, commonvoice,
            manifest, nemo, huggingface, speechbrain, fleurs, ljspeech, piper, rttm, arctic, librispeech,
            libritts, multilinguallibrispeech, vctk, timit, voxceleb, speechcommands.
        pattern: The fields in each path, as in '{speaker}_{prompt}_*'.
        ignore: Leave out the files and folders that match.
        cut: Cut the long recordings that match into a take for each prompt.
        speakers: A row for each speaker. Default: the corpus's own.
        prompts: Columns `prompt` and `text`. Default: the corpus's own.
        corrections: A table of answers, to apply as `decide` does.
        labels: Label files. Default: those beside the audio.
        language: The language of takes whose listing names none, such as fr or French.
        align: Align the English takes that have a text and no labels.
        channel: The channel to read, from 0. Default: the listing's, or the one with speech.
        sample_rate: The analysis rate. Default: the highest, up to 16000, that 95% of files reach.
        raw_encoding: The encoding of audio files with no header.
        raw_rate: The sample rate of audio files with no header.
        encoding: The encoding of text files. Default: UTF-8, UTF-16 or cp1252.
        strict: Fail if any file has to be left out.
        max_loss: Fail if more than this fraction of the files is unusable. Default: 0.1.

    Returns:
        `features`, with the speaker table's columns. For a preview, only the listing's variables.

    Examples:
        >>> features = vs.ingest("corpus", "smaller", ignore=["s00[123]*"])
        >>> features.sizes["speaker"], vs.ingest("corpus", "smaller").sizes["speaker"]
        (9, 9)
    """

def report(
    workspace: str | PathLike[str] | UPath,
    *,
    output: str | PathLike[str] | UPath | None = None,
    audio: bool = True,
    embed_audio: bool = False,
    tables: str | PathLike[str] | UPath | None = None,
    columns: Sequence[str] | None = None,
    force: bool = False,
) -> str:
    """Write an HTML report on a workspace, which works offline. By default the page itself holds no audio.

    Args:
        workspace: The study's folder, or an s3:// address.
        output: Default: report.html in the workspace.
        audio: Write short clips of the voices, in a folder beside the page.
        embed_audio: Put the clips in the page itself, so that it carries the voices.
        tables: Also write every table as CSV, here.
        columns: Deliver just these of your columns, or `none`. Default: those that cannot identify a person.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        The page's path.

    Examples:
        >>> vs.report("study", output="report.html", audio=False)
        '.../report.html'
    """

def run(
    study: str | PathLike[str] | UPath,
    *,
    dry_run: bool = False,
    seed: int | None = None,
    cluster: Cluster | None = None,
) -> list[tuple[str, Any]] | DataFrame:
    """Run the stages that a study file names, on `cluster` if that is given, or else on the file's.

    Args:
        study: The study file.
        dry_run: Compute nothing, and list what is done and what is not.
        seed: Use this seed instead of the file's.

    Returns:
        Each stage's name and result. For a dry run, each result's `name` and `state`: done or to compute.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("study.toml").write_text('workspace = "study"\\n[select]\\nn = 5')
        >>> [stage for stage, result in vs.run("study.toml")]
        ['select', 'report']
    """

def script(
    sentences: str | PathLike[str] | UPath | DataFrame | Sequence[str],
    *,
    language: str = "en-us",
    n: int | None = None,
    length: int | None = None,
    unit: Literal["phone", "diphone", "triphone"] = "diphone",
    times: int = 1,
    balance: bool = False,
    keep: Dataset | str | PathLike[str] | UPath | DataFrame | Sequence[str] | None = None,
    exclude: str | PathLike[str] | UPath | DataFrame | Sequence[str] | None = None,
    raw: bool = False,
    output: str | PathLike[str] | UPath | None = None,
    encoding: str | None = None,
    seed: int = 0,
    force: bool = False,
) -> Dataset:
    """Choose sentences to record: the shortest script that holds every unit, or the most in a given size.

    Args:
        sentences: A file with one sentence a line, or a table with `text`, and `phones` or `cost` if known.
        language: A code or a name, such as fr, pt-BR or German.
        n: How many sentences. Default: the shortest script with every unit.
        length: At most this many phones, in place of -n.
        unit: What to cover. Choose from phone, diphone, triphone.
        times: How often each unit should occur.
        balance: Also follow the pool's distribution of phones.
        keep: An earlier script to extend. Its prompts keep their ids.
        exclude: Sentences, words or prompt ids to strike, one a line.
        raw: Take any sentence, however hard to read, and require every unit.
        output: The table for `ingest`, such as prompts.tsv.
        encoding: The sentences' encoding, such as cp1251.
        seed: Seed of all random choices.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        Each prompt's `text` and `phones`; each unit's `count` in the script and `pool_count`; the script's
        `cost`, and for a full cover the `bound` under which none can go.

    Examples:
        >>> import pandas as pd
        >>> pool = pd.DataFrame({"text": ["tea", "eat", "teat"], "phones": ["t i", "i t", "t i t"]})
        >>> chosen = vs.script(pool)
        >>> chosen.text.item(), chosen.cost.item(), chosen.bound.item()
        ('teat', 3.0, 3.0)
    """

def select(
    source: str
    | PathLike[str]
    | UPath
    | ndarray
    | DataFrame
    | DataArray
    | Mapping[str, str | PathLike[str] | UPath | ndarray | DataFrame | DataArray]
    | Dataset
    | None = None,
    n: int | Sequence[int] | str | None = None,
    *,
    name: str | None = None,
    metrics: Sequence[str] = (),
    match: str | Sequence[str] | Mapping[str, Sequence[float] | None] | None = None,
    quotas: Mapping[str, Mapping[Any, Any]] | None = None,
    exclude: Sequence[str] = (),
    embeddings: str
    | PathLike[str]
    | UPath
    | DataFrame
    | DataArray
    | Mapping[str, ndarray | Sequence[float]]
    | Sequence[str | PathLike[str] | UPath]
    | Mapping[
        str, str | PathLike[str] | UPath | DataFrame | DataArray | Mapping[str, ndarray | Sequence[float]]
    ]
    | None = None,
    matrices: str
    | PathLike[str]
    | UPath
    | ndarray
    | DataFrame
    | DataArray
    | Sequence[str | PathLike[str] | UPath]
    | Mapping[str, str | PathLike[str] | UPath | ndarray | DataFrame | DataArray]
    | None = None,
    speakers: str | PathLike[str] | UPath | DataFrame | None = None,
    output: str | PathLike[str] | UPath | None = None,
    force: bool = False,
    seed: int = 0,
    goal: Literal["cover", "mirror", "worst"] | None = None,
    include: Sequence[str] = (),
    keep: str | PathLike[str] | UPath | Sequence[str] | Dataset | None = None,
    reset: bool = False,
    afresh: bool = False,
    max_changes: int | None = None,
    reserves: int = 3,
    cost: str | Sequence[float] | ndarray | Series | Mapping[str, float] | None = None,
    budget: float | None = None,
    population: Sequence[str] | Mapping[str, object] = (),
    candidates: Sequence[str] | Mapping[str, object] = (),
    weight: str | Sequence[float] | ndarray | Series | Mapping[str, float] | None = None,
    method: Literal["optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools", "swaps"]
    | Sequence[
        Literal["optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools", "swaps"]
    ] = (),
    random_lists: int | None = None,
    min_fom: float = 95.0,
) -> Dataset:
    """Choose the speakers who best represent all speakers.

    When it is run again after the corpus has changed, the selected speakers stay selected.

    Args:
        source: The study's folder. In Python also a square array, DataFrame or DataArray, a dict of them, or
            what `distances` returned: then nothing is stored.
        name: Store the result under this name, beside others.
        metrics: Use these metrics, with equal weights. Default: every current metric, weighted by
            reliability.
        match: Keep the proportions of these columns of the speakers or takes. Age=30,45,60 sets bands.
        quotas: Limit a group's count: Sex=Female:90-110 or Age=60..:20-. For one panel: test:Sex=Female:5-.
        exclude: Leave these people out, under any of their ids: ids, a file of ids, or COLUMN=VALUE.
        embeddings: Speaker embeddings, as a further metric.
        matrices: A ready matrix, as a further metric.
        speakers: Add this table's columns to the speaker table.
        output: Write a row for every speaker to this table.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.
        n: How many to choose, or how much audio, as in 10h or 30min. Several counts give a curve. Default:
            the kept selection's size, or the best within the budget; with --population and --candidates, all
            the candidates; else 200.
        goal: cover is near everyone on average, mirror is distributed like the pool, and worst leaves nobody
            far away. Default: cover, or the kept selection's goal. Choose from cover, mirror, worst.
        include: These speakers must be selected: ids, a file of ids, or COLUMN=VALUE.
        keep: Start from an earlier selection, with its goal and rules, and replace the fewest speakers. Give
            its name, its table, or ids.
        reset: Forget the goal and rules of the kept selection.
        afresh: Choose anew. By default, the earlier selection of this name is continued.
        max_changes: Allow this many speakers of the kept selection to be replaced.
        reserves: How many replacements to rank for each selected speaker.
        cost: The column that says what each speaker costs.
        budget: The most that the selected speakers may cost in total.
        population: Who is to be represented.
        candidates: Who may be chosen.
        weight: The column that says how much each speaker counts.
        method: The search methods to try. Default: all that suit the goal; in a large pool, the first. Choose
            from optimal, kmedians, agglomerative, divisive, focal, hmm-pools, swaps.
        random_lists: Random selections to compare with. Default: 100,000, or fewer in a large pool or for
            mirror.
        min_fom: The Figure of Merit to reach under every main metric.

    Returns:
        The selection. With several sizes it has an `n` dimension.

    Examples:
        >>> chosen = vs.select("study", 6, match="sex", name="wave-1")
        >>> table = chosen.to_dataframe()
        >>> first = table.index[table.selected][0]
        >>> later = vs.select("study", keep="wave-1", exclude=[first])
        >>> int(later.selected.sum()), int(later.added.sum())
        (6, 1)
    """

def similar(
    workspace: str | PathLike[str] | UPath,
    voice: str | PathLike[str] | UPath,
    n: int = 10,
    *,
    model: str | None = None,
) -> Dataset:
    """List the speakers who sound most like one of them, or like a recording.

    Args:
        workspace: The study's folder, or an s3:// address.
        voice: A speaker's id, or an audio file.
        n: How many speakers to list.
        model: A trained speaker model: `wespeaker`, an ONNX file, a folder, or a name on the Hugging Face
            hub. Default: the one used last; `none` uses none.

    Returns:
        `distance(speaker)`, nearest first, with each one's traits and the speaker table's columns.
        `own_as_far` and `strangers_as_near` say how near that is, beside one person's takes and strangers'.

    Examples:
        >>> near = vs.similar("study", "corpus/s0007/p001.wav", 3)
        >>> near.sizes["speaker"], str(near.speaker.values[0])
        (3, 's0007')
    """

def split(
    source: str
    | PathLike[str]
    | UPath
    | ndarray
    | DataFrame
    | DataArray
    | Mapping[str, str | PathLike[str] | UPath | ndarray | DataFrame | DataArray]
    | Dataset
    | None = None,
    panels: Mapping[str, int | float | str] | None = None,
    *,
    name: str | None = None,
    metrics: Sequence[str] = (),
    match: str | Sequence[str] | Mapping[str, Sequence[float] | None] | None = None,
    quotas: Mapping[str, Mapping[Any, Any]] | None = None,
    exclude: Sequence[str] = (),
    embeddings: str
    | PathLike[str]
    | UPath
    | DataFrame
    | DataArray
    | Mapping[str, ndarray | Sequence[float]]
    | Sequence[str | PathLike[str] | UPath]
    | Mapping[
        str, str | PathLike[str] | UPath | DataFrame | DataArray | Mapping[str, ndarray | Sequence[float]]
    ]
    | None = None,
    matrices: str
    | PathLike[str]
    | UPath
    | ndarray
    | DataFrame
    | DataArray
    | Sequence[str | PathLike[str] | UPath]
    | Mapping[str, str | PathLike[str] | UPath | ndarray | DataFrame | DataArray]
    | None = None,
    speakers: str | PathLike[str] | UPath | DataFrame | None = None,
    output: str | PathLike[str] | UPath | None = None,
    force: bool = False,
    seed: int | None = None,
    by: Literal["speaker", "take"] | None = None,
    folds: int | None = None,
    balance: Sequence[str] = (),
    pin: Mapping[str, Sequence[str]] | None = None,
    disjoint_prompts: bool = False,
    afresh: bool = False,
    trust_ids: bool = False,
) -> Dataset:
    """Divide the speakers into panels, such as train, dev and test, so that each mirrors the pool.

    When it is run again, everyone keeps their panel, and only new speakers are assigned. With
    `by="take"`, which suits a single voice, the same is true of takes.

    Args:
        source: The study's folder. In Python also a square array, DataFrame or DataArray, a dict of them, or
            what `distances` returned: then nothing is stored.
        name: Store the result under this name, beside others.
        metrics: Use these metrics, with equal weights. Default: every current metric, weighted by
            reliability.
        match: Keep the proportions of these columns of the speakers or takes. Age=30,45,60 sets bands.
        quotas: Limit a group's count: Sex=Female:90-110 or Age=60..:20-. For one panel: test:Sex=Female:5-.
        exclude: Leave these people out, under any of their ids: ids, a file of ids, or COLUMN=VALUE.
        embeddings: Speaker embeddings, as a further metric.
        matrices: A ready matrix, as a further metric.
        speakers: Add this table's columns to the speaker table.
        output: Write a row for every speaker to this table.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Another seed gives another split. Default: the earlier split's, or 0.
        panels: Each panel's count of speakers, its share, its length, or `rest`: train=rest dev=10% test=2h.
        by: With `take`, every speaker is in every panel, no text is in two, and sizes count takes. Default:
            as in the earlier split, or speaker. Choose from speaker, take.
        folds: Make this many equal panels, fold0, fold1 and so on, from the speakers in no other panel.
        balance: Keep the distribution of these columns of the takes in every panel.
        pin: Put speakers in a given panel: comma-separated ids, a file of ids, or COLUMN=VALUE.
        disjoint_prompts: Give each text to one panel, and drop the other panels' takes of it.
        afresh: Forget the earlier panels of this name, and assign every speaker again.
        trust_ids: Confirm that each id is one person, although the audio suggests otherwise.

    Returns:
        The split. Its `panel` names each speaker's panel, and is empty for speakers in none. `vs.takes`
        has each take's panel.

    Examples:
        >>> result = vs.split("study", {"train": "rest", "test": 6}, match=["sex"])
        >>> result.to_dataframe().panel.value_counts().to_dict()
        {'train': 30, 'test': 6}
    """

def status(workspace: str | PathLike[str] | UPath) -> DataFrame:
    """List the workspace's results and their states, in the order in which the commands make them.

    Args:
        workspace: The study's folder, or an s3:// address.

    Returns:
        Each one's `name`, `state` and `path`, and a `note`. The state is current, waiting (still of use,
        but the corpus has gained or lost files), stale (an input has changed), damaged, superseded or
        unfinished.

    Examples:
        >>> vs.status("study").set_index("name").state["features"]
        'current'
    """

def synth(
    folder: str | PathLike[str] | UPath,
    *,
    speakers: int = 40,
    prompts: int = 12,
    script: str | PathLike[str] | UPath | None = None,
    sample_rate: int = 8000,
    seed: int = 0,
) -> DataFrame:
    """Write a synthetic corpus that `ingest` reads with no options, and return its speaker table.

    Speakers read the same invented sentences, and differ in vocal-tract length, pitch, rate and
    accent. One take in a hundred is missing. The Neologos shape is 1000 speakers and 45 prompts.

    Args:
        folder: A new or empty folder.
        speakers: How many speakers. The Neologos corpus has 1000.
        prompts: How many sentences each reads. The Neologos corpus has 45.
        script: Read these prompts instead: a table from `script`, in the invented phones.
        sample_rate: The sample rate.
        seed: Seed of all random choices.

    Examples:
        >>> vs.synth("two", speakers=2, prompts=1).index.tolist()
        ['s0001', 's0002']
    """

def train(
    workspace: str | PathLike[str] | UPath,
    *,
    source: str | None = None,
    target: str,
    backend: Literal["mixture", "neighbours"] | None = None,
    hold_out: Sequence[str] = (),
    output: str | PathLike[str] | UPath | None = None,
    pairing: Literal["dtw", "dtw_iterated", "svqtree_t", "inca", "context"] | None = None,
    components: int | None = None,
    model: str | None = None,
    force: bool = False,
    seed: int = 0,
) -> Dataset:
    """Train a model that turns the source's voice, or any voice, into the target's.

    Args:
        workspace: The study's folder, or an s3:// address.
        source: Whose voice is converted. Without one, the model converts any voice.
        target: Whose voice it becomes.
        backend: Default: mixture with a source, else neighbours. Choose from mixture, neighbours.
        hold_out: Prompts to keep for `evaluate`, and not learn from. A * matches anything.
        output: Where to save a copy of the model.
        pairing: Default: dtw_iterated where half of the speech is parallel, else context. Choose from dtw,
            dtw_iterated, svqtree_t, inca, context.
        components: The size of the joint mixture. Default: up to 32, by the amount of speech.
        model: A speech encoder, on the hub or in a folder. Default: facebook/wav2vec2-base-960h.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.

    Examples:
        >>> vs.train("study", source="s0001", target="s0002", components=2).attrs["backend"]
        'mixture'
    """
